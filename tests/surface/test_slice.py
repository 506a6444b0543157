import numpy as np
import pytest
import trimesh
from numpy.testing import assert_allclose

from skdsf.io import read_scan
from skdsf.surface import FaceFrame, Scan, ScanError, curves_to_scan, slice_face
from skdsf.surface._face_model import triangulate_grid

IDENTITY_FRAME = FaceFrame([0, 0, 0], [0, 0, 1], [0, 1, 0])


def slice_arrays(vertices, triangles=None, frame=IDENTITY_FRAME, **parameters):
    scan = Scan(vertices, triangles, frame=frame)
    return slice_face(scan, **{"n_curves": 24, "n_points": 40} | parameters)


def compute_max_distance(a, b):
    return np.linalg.norm(a.curves - b.curves, axis=-1).max()


def compute_height(x, y):
    return 0.1 * x - x**2 / 150 - y**2 / 250


def make_dome(spacing):
    """Return a regular grid with the tip on a vertex, and curves along its edges and diagonals."""
    x, y = np.meshgrid(*[np.arange(-96, 97, spacing)] * 2)
    return np.stack([x, y, compute_height(x, y)], axis=-1).reshape(-1, 3), triangulate_grid(
        *x.shape
    )


@pytest.fixture(scope="module")
def reference(face):
    return slice_arrays(face.vertices, face.triangles)


@pytest.mark.parametrize("is_mesh", [True, False])
def test_slice_follows_analytic_surface(is_mesh):
    vertices, triangles = make_dome(2)
    curves, _, filled, missing = slice_arrays(vertices, triangles if is_mesh else None, radius=80)
    x, y, z = np.moveaxis(curves, -1, 0)
    assert np.abs(z - compute_height(x, y)).max() < (0.1 if is_mesh else 0.3)
    assert not curves[:, 0].any()
    assert_allclose(np.linalg.norm(curves[:, -1], axis=1), 80, atol=1e-3)
    angles = np.radians(15 * np.arange(24))[:, None]  # up first, then clockwise
    assert_allclose(x, np.hypot(x, y) * np.sin(angles), atol=1e-4)
    assert_allclose(y, np.hypot(x, y) * np.cos(angles), atol=1e-4)
    steps = np.linalg.norm(np.diff(curves, axis=1), axis=-1)
    assert_allclose(steps / steps.mean(axis=1, keepdims=True), 1, atol=0.005)
    assert (filled, missing) == pytest.approx((0, 0), abs=1e-6)


def test_slice_is_stable_along_grid_edges():
    perturbed = FaceFrame([1e-9, -1e-9, 0], [0, 0, 1], [0, 1, 0])
    before, after = slice_arrays(*make_dome(4)), slice_arrays(*make_dome(4), frame=perturbed)
    assert before.filled == after.filled == 0
    assert compute_max_distance(before, after) < 1e-4


def test_slice_invariant_to_file_format(face, reference, tmp_path):
    mesh = trimesh.Trimesh(face.vertices, face.triangles, process=False)
    mesh.export(tmp_path / "face.ply")
    mesh.export(tmp_path / "face.stl")
    lines = [f"v {x} {y} {z}" for x, y, z in face.vertices] + ["vt 0 0", "vt 1 1"]
    for number, corners in enumerate(face.triangles + 1):
        lines.append("f " + " ".join(f"{corner}/{number % 2 + 1}" for corner in corners))
    (tmp_path / "face.obj").write_text("\n".join(lines) + "\n")
    for scan in map(read_scan, tmp_path.iterdir()):
        assert compute_max_distance(slice_arrays(scan.vertices, scan.triangles), reference) < 0.01


@pytest.mark.parametrize("is_mesh", [True, False])
def test_slice_fills_hole_from_boundary(is_mesh):
    vertices, triangles = make_dome(2)
    keep_mask = np.hypot(vertices[:, 0] - 35, vertices[:, 1]) > 9
    behind = vertices - [0, 0, 14]
    if is_mesh:
        both = np.r_[triangles[keep_mask[triangles].all(axis=1)], triangles + len(vertices)]
        result = slice_arrays(np.r_[vertices, behind], both)
    else:
        result = slice_arrays(np.r_[vertices[keep_mask], behind])
    x, y, z = np.moveaxis(result.curves, -1, 0)
    assert np.abs(z - compute_height(x, y)).max() < 1.5
    assert 0.005 < result.filled < 0.05


def test_slice_uses_outer_layer_of_cloud():
    vertices, _ = make_dome(1)
    single, layered = slice_arrays(vertices), slice_arrays(np.r_[vertices - [0, 0, 8], vertices])
    assert np.linalg.norm(layered.curves - single.curves, axis=-1).mean() < 0.3


@pytest.mark.parametrize("size", [-25, -4, 4, 25])
def test_slice_removes_spikes_and_pits(size):
    vertices, triangles = make_dome(2)
    clean = slice_arrays(vertices, triangles, smoothing=0)
    vertices[(vertices[:, 0] == 0) & (vertices[:, 1] == 30), 2] += size
    assert compute_max_distance(slice_arrays(vertices, triangles, smoothing=0), clean) < 0.7


def test_smoothing_lowers_noise(face):
    noisy = face.vertices + np.random.default_rng(0).normal(0, 0.3, face.vertices.shape)
    rough, smooth = (slice_arrays(noisy, face.triangles, smoothing=mm).curves for mm in (0, 3))
    assert np.diff(smooth, 2, axis=1).std() < 0.7 * np.diff(rough, 2, axis=1).std()


@pytest.mark.parametrize(
    "occluder",
    [
        trimesh.creation.icosphere(2, 12).apply_translation([35, -30, 5]),
        trimesh.creation.torus(21, 1.5).apply_translation([33, 35, -12]),
    ],
    ids=["ball", "spectacle frame"],
)
def test_slice_ignores_occluders(face, reference, occluder):
    triangles = np.r_[face.triangles, occluder.faces + len(face.vertices)]
    result = slice_arrays(np.r_[face.vertices, occluder.vertices], triangles)
    assert compute_max_distance(result, reference) < 3
    assert 0 < result.filled < 0.07


def test_slice_extrapolates_cropped_face(crop_face, reference):
    scan = crop_face(lambda x, y, z: x**2 + y**2 + z**2 < 85**2)
    result = slice_arrays(scan.vertices, scan.triangles)
    assert np.sqrt(((result.curves - reference.curves) ** 2).sum(axis=-1).mean()) < 0.7
    assert 0.04 < result.missing < 0.1


def test_slice_bridges_open_mouth(crop_face, reference):
    scan = crop_face(lambda x, y, z: (np.abs(x) > 18) | (y > -32))
    lining = trimesh.creation.icosphere(2, 25).apply_translation([0, 0, -80])
    triangles = np.r_[scan.triangles, lining.faces + len(scan.vertices)]
    result = slice_arrays(np.r_[scan.vertices, lining.vertices], triangles)
    assert compute_max_distance(result, reference) < 12
    assert 0.05 < result.filled + result.missing < 0.1


@pytest.mark.parametrize(
    ("predicate", "message"),
    [
        (lambda x, y, z: x < 25, "towards the left cheek"),
        (lambda x, y, z: y > -30, "towards the chin"),
        (lambda x, y, z: np.hypot(x, y) > 25, "no surface at the nose tip"),
        (lambda x, y, z: (np.abs(np.hypot(x, y) - 35) > 17) | (np.abs(x) < 8), "holes"),
    ],
)
def test_slice_rejects_low_coverage(crop_face, predicate, message):
    with pytest.raises(ScanError, match=f"anna: .*{message}"):
        slice_face(crop_face(predicate, name="anna", frame=IDENTITY_FRAME), n_curves=24)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("n_curves", 2),
        ("n_points", 10.0),
        ("radius", np.nan),
        ("radius", 151),
        ("smoothing", -1),
        ("mm_per_unit", "mm"),
    ],
)
def test_slice_rejects_invalid_parameters(face, name, value):
    with pytest.raises(ValueError, match=f"^{name} .*must be"):
        slice_face(face, **{name: value})


def test_curves_to_scan_round_trip(face):
    first = slice_arrays(face.vertices, face.triangles, n_curves=96, smoothing=0)
    scan = curves_to_scan(first.curves)
    mesh = trimesh.Trimesh(scan.vertices, scan.triangles, process=False)
    assert (np.vecdot(mesh.face_normals, mesh.triangles_center - [0, 0, -80]) > 0).all()
    again = slice_arrays(scan.vertices, scan.triangles, n_curves=96, smoothing=0)
    assert np.linalg.norm(again.curves - first.curves, axis=-1).mean() < 0.4
    with pytest.raises(ValueError, match="curves must have shape"):
        curves_to_scan(first.curves[0])


@pytest.mark.parametrize("depth", [4, 12])
def test_slice_invariant_to_nostril_depth(depth):
    vertices, triangles = make_dome(1)
    x, y, _ = vertices.T
    pitted = vertices.copy()
    pitted[:, 2] -= depth * np.exp(-((((np.abs(x) - 9) ** 2 + (y + 9) ** 2) / 16) ** 2))
    assert (
        compute_max_distance(slice_arrays(pitted, triangles), slice_arrays(vertices, triangles))
        < 0.6
    )
    unfilled = (
        slice_arrays(points, triangles, fill_nostrils=False) for points in (pitted, vertices)
    )
    assert compute_max_distance(*unfilled) > 1.5
