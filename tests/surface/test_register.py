import csv
from dataclasses import replace

import numpy as np
import pytest
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from skdsf.datasets import make_faces
from skdsf.geometry import centroid_size, superimpose
from skdsf.io import read_scan
from skdsf.surface import (
    OCCLUDED_SHARE,
    FaceFrame,
    Scan,
    ScanError,
    face_template,
    locate_face,
    register_face,
)
from skdsf.surface._template import compute_triangle_normals
from skdsf.surface.registration import _frame

pytestmark = pytest.mark.compiled

IDENTITY_FRAME = FaceFrame([0, 0, 0], [0, 0, 1], [0, 1, 0])
MIRROR_SIGNS = np.array([-1, 1, 1])
seeds = st.integers(0, 2**32 - 1)
few_examples = settings(max_examples=4)


def compute_rms(vertices, reference):
    return np.sqrt(face_template().areas @ ((vertices - reference) ** 2).sum(axis=1))


def is_folded(vertices):
    template = face_template()
    normals = compute_triangle_normals(superimpose(vertices, template.vertices), template.triangles)
    return (
        np.vecdot(normals, compute_triangle_normals(template.vertices, template.triangles)) <= 0
    ).any()


def make_upright_scan(n_triangles):
    """Return a parametric face, independent of the template, in its own frame."""
    faces = make_faces(1, random_state=3, n_triangles=n_triangles, noise=0)
    return Scan(faces.frames[0].to_face(faces.scans[0].vertices), faces.scans[0].triangles)


@pytest.fixture(scope="module")
def scan():
    return make_upright_scan(20_000)


@pytest.fixture(scope="module")
def mesh(scan):
    return register_face(scan)


def test_register_fits_surface(scan, mesh):
    surface = trimesh.Trimesh(scan.vertices, scan.triangles, process=False)
    nearest = KDTree(surface.triangles_center).query(mesh.vertices)[1]
    offsets = mesh.vertices - surface.triangles_center[nearest]
    assert np.abs(np.vecdot(offsets, surface.face_normals[nearest])).mean() < 0.1
    assert mesh.measured.mean() > 0.97
    assert mesh.unexplained == 0
    assert 0 < mesh.residual < 0.3
    assert np.linalg.norm(mesh.landmarks["pronasale"]) < 3
    assert mesh.landmarks["cheilion_left"][0] > 15 > -15 > mesh.landmarks["cheilion_right"][0]


# The prior holds these faces' own modes, and the correction was trained on none of them.
@pytest.mark.parametrize(("refine", "max_ratio"), [(False, 0.65), (True, 0.8)])
def test_register_recovers_correspondence(refine, max_ratio):
    faces = make_faces(8, random_state=1, n_triangles=8000, noise=0)
    meshes = np.array([register_face(scan, refine=refine).vertices for scan in faces.scans])
    # These scans share their vertices. Transfer the first mesh through its nearest vertices.
    truths = np.array([scan.vertices for scan in faces.scans])
    anchors = KDTree(truths[0]).query(meshes[0])[1]
    errors, unfitted = [], []
    for fitted, truth in zip(meshes[1:], truths[1:], strict=True):
        ideal = truth[anchors] + superimpose(meshes[0], fitted)
        ideal -= superimpose(truths[0, anchors], fitted)
        errors.append(compute_rms(superimpose(fitted, ideal), ideal))
        unfitted.append(compute_rms(superimpose(meshes[0], ideal), ideal))
    assert np.mean(errors) < max_ratio * np.mean(unfitted)
    assert np.corrcoef(centroid_size(meshes), faces.size)[0, 1] > 0.9


@few_examples
@given(seeds, st.sampled_from([1.0, 25.4, 1000.0]))
def test_register_invariant_to_pose_and_unit(scan, mesh, seed, unit):
    rng = np.random.default_rng(seed)
    _, up, forward = Rotation.from_quat(rng.normal(size=4)).as_matrix()
    frame = FaceFrame(rng.normal(0, 300, 3) / unit, forward, up, unit)
    moved = register_face(Scan(frame.to_scan(scan.vertices), scan.triangles))
    assert compute_rms(frame.to_face(moved.vertices), mesh.vertices) < 0.4


@few_examples
@given(st.sampled_from([0.7, 1.2]) | st.floats(0.7, 1.2))
def test_register_invariant_to_size(scan, mesh, size):
    scaled = register_face(Scan(size * scan.vertices, scan.triangles), mm_per_unit=1)
    assert compute_rms(scaled.vertices / size, mesh.vertices) < 0.3


@few_examples
@given(seeds)
def test_register_commutes_with_reflection(seed):
    scan = make_faces(1, random_state=seed, n_triangles=8000).scans[0]
    mirrored = register_face(Scan(scan.vertices * MIRROR_SIGNS, scan.triangles)).vertices
    assert (
        compute_rms(mirrored[face_template().mirror] * MIRROR_SIGNS, register_face(scan).vertices)
        < 0.4
    )


@few_examples
@given(st.integers(12_000, 60_000))
def test_register_invariant_to_triangulation(mesh, n_triangles):
    remeshed = register_face(
        make_upright_scan(n_triangles)
    ).vertices  # its origin is its own foremost vertex
    assert compute_rms(superimpose(remeshed, mesh.vertices, scale=False), mesh.vertices) < 0.4


@few_examples
@given(seeds)
def test_register_cloud_matches_mesh(scan, mesh, seed):
    surface = trimesh.Trimesh(scan.vertices, scan.triangles, process=False)
    points, _ = trimesh.sample.sample_surface(surface, int(surface.area), seed=seed)
    cloud = register_face(Scan(points))
    assert compute_rms(cloud.vertices, mesh.vertices) < 0.4
    assert cloud.unexplained == 0


def test_register_measures_sparse_cloud():
    mesh = register_face(Scan(make_upright_scan(8000).vertices))
    assert mesh.unexplained == 0
    assert mesh.measured.mean() > 0.9


def test_register_supplied_frame_matches_estimated(scan, mesh):
    framed = register_face(Scan(scan.vertices, scan.triangles, frame=locate_face(scan)))
    np.testing.assert_array_equal(framed.vertices, mesh.vertices)


@few_examples
@given(seeds)
def test_register_tolerates_approximate_frame_or_tip(scan, mesh, seed):
    direction, axis = Rotation.from_quat(np.random.default_rng(seed).normal(size=4)).as_matrix()[:2]
    _, up, forward = Rotation.from_rotvec(15 * axis, degrees=True).as_matrix()
    for hint in ({"frame": FaceFrame(5 * direction, forward, up)}, {"nose_tip": 8 * direction}):
        rough = register_face(Scan(scan.vertices, scan.triangles, **hint))
        assert compute_rms(rough.vertices, mesh.vertices) < 0.4


def test_register_tolerates_noise(scan, mesh):
    noise = np.random.default_rng(0).normal(0, 0.5, scan.vertices.shape)
    noisy = register_face(Scan(scan.vertices + noise, scan.triangles))
    assert compute_rms(noisy.vertices, mesh.vertices) < 0.8
    assert noisy.residual > mesh.residual
    assert noisy.unexplained == 0


def test_register_interpolates_and_masks_hole(scan, mesh):
    def compute_hole_distance(points):
        return np.linalg.norm(points[:, :2] - [40, -10], axis=1)

    selected = scan.triangles[
        (compute_hole_distance(scan.vertices) > 14)[scan.triangles].all(axis=1)
    ]
    holed, distance = (
        register_face(Scan(scan.vertices, selected)),
        compute_hole_distance(mesh.vertices),
    )
    assert not holed.measured[distance < 9].any()
    assert holed.measured[distance > 22].mean() > 0.97
    assert np.linalg.norm(holed.vertices - mesh.vertices, axis=1)[distance < 9].mean() < 1.5
    assert holed.unexplained == 0


@pytest.mark.parametrize(
    ("centre", "radii", "base"),
    [((0, -45), (55, 30), -12), ((32, 35), (25, 22), -24)],
    ids=["hand", "hair"],
)
def test_register_excludes_occluders(scan, mesh, centre, radii, base):
    def compute_squared_radius(points):
        return (((points[:, :2] - centre) / radii) ** 2).sum(axis=1)

    covered, is_under = scan.vertices.copy(), compute_squared_radius(scan.vertices) < 1
    covered[is_under, 2] = base + 12 * np.sqrt(1 - compute_squared_radius(scan.vertices)[is_under])
    fitted = register_face(Scan(covered, scan.triangles, frame=IDENTITY_FRAME))
    assert fitted.unexplained > OCCLUDED_SHARE
    assert fitted.measured[compute_squared_radius(mesh.vertices) < 0.6].mean() < 0.05
    displacements = np.linalg.norm(fitted.vertices - mesh.vertices, axis=1)
    assert displacements[fitted.measured].mean() < 2
    assert displacements[~fitted.measured].mean() < 7  # the occluder is 12 to 35 mm in front


def test_register_fits_expressions_without_folds_or_occlusion():
    faces = make_faces(2, 8, random_state=0, n_triangles=6000)
    assert len(set(faces.expression)) > 3
    for scan in np.array(faces.scans)[faces.expression != "neutral"]:
        mesh = register_face(scan)
        assert mesh.unexplained < OCCLUDED_SHARE
        assert not is_folded(mesh.vertices)


def test_register_follows_open_jaw(scan, mesh):
    x, y, _ = scan.vertices.T
    lips = mesh.landmarks["stomion"][1]
    blend = 0.5 + np.maximum(np.abs(x) - 20, 0)
    drop = np.clip(0.5 + (lips - y) / (2 * blend), 0, 1)
    is_torn = (np.ptp(drop[scan.triangles], axis=1) > 0.3) & (np.abs(x[scan.triangles[:, 0]]) < 22)
    opened = scan.vertices + drop[:, None] * [0, -18, -12]
    fitted = register_face(Scan(opened, scan.triangles[~is_torn]))
    for name, displacement in (("pogonion", [0, -18, -12]), ("labiale_superius", 0)):
        assert np.linalg.norm(fitted.landmarks[name] - mesh.landmarks[name] - displacement) < 6
    assert not is_folded(fitted.vertices)


def test_register_uses_reordered_template(scan, select_vertices):
    mesh = register_face(scan, refine=False)
    order = np.random.default_rng(0).permutation(len(mesh.vertices))
    template = select_vertices(order)
    actual = register_face(scan, template=template)
    np.testing.assert_array_equal(actual.triangles, template.triangles)
    np.testing.assert_allclose(actual.vertices, mesh.vertices[order], atol=0.1)
    np.testing.assert_array_equal(register_face(scan, refine=False).vertices, mesh.vertices)


def test_register_uses_only_supplied_template(scan, select_vertices, monkeypatch):
    mesh = register_face(scan, refine=False)
    indices = np.flatnonzero(face_template().rings <= 38)
    position = face_template().vertices[indices[2000]]
    template = replace(
        select_vertices(indices), landmark_names=("site",), landmark_positions=position[None]
    )
    monkeypatch.delattr("skdsf.surface.registration._scan_fit.face_template")
    actual = register_face(scan, template=template)
    assert actual.measured.shape == indices.shape
    assert np.linalg.norm(actual.vertices - mesh.vertices[indices], axis=1).mean() < 1.5
    assert list(actual.landmarks) == ["site"]
    np.testing.assert_allclose(actual.landmarks["site"], actual.vertices[2000])


def test_register_rejects_invalid_template(scan):
    with pytest.raises(TypeError, match="a Scan or a FaceTemplate, not ndarray"):
        register_face(scan, template=scan.vertices)


def test_register_rejects_ellipsoid():
    ball = trimesh.creation.icosphere(4, 80)
    egg = (ball.vertices - [0, 0, 80]) * [0.85, 1.3, 1]
    with pytest.raises(ScanError, match=r"egg: .*without distortion. Check its nose tip"):
        register_face(Scan(egg, ball.faces, name="egg", frame=IDENTITY_FRAME))


@pytest.mark.parametrize(
    "frame",
    [
        FaceFrame([0, 0, 0], [0, 0, 1], [0, -1, 0]),
        FaceFrame([0, -65, -18], [0, 0, 1], [0, 1, 0]),
        FaceFrame([0, 0, 900], [0, 0, 1], [0, 1, 0]),
    ],
    ids=["upside down", "on the chin", "in the air"],
)
def test_register_rejects_wrong_frame(scan, frame):
    with pytest.raises(ScanError, match=r"distortion|measured area fraction"):
        register_face(Scan(scan.vertices, scan.triangles, frame=frame))


def test_register_accepts_cropped_large_face(scan, mesh):
    large = Scan(1.25 * scan.vertices, scan.triangles)
    cropped = register_face(large, radius=70)
    assert face_template().areas @ cropped.measured < 0.5  # the minimum for a whole scan
    assert np.linalg.norm(cropped.vertices[cropped.measured], axis=1).max() < 78
    errors = np.linalg.norm(cropped.vertices - 1.25 * mesh.vertices, axis=1)
    assert errors[cropped.measured].mean() < 1.5


def test_register_rejects_isolated_nose(scan):
    selected = scan.triangles[
        (np.linalg.norm(scan.vertices, axis=1) < 40)[scan.triangles].all(axis=1)
    ]
    with pytest.raises(
        ScanError, match=r"measured area fraction 0\.\d+ is below the minimum of 0\.50"
    ):
        register_face(Scan(scan.vertices, selected, frame=IDENTITY_FRAME))


def test_register_fits_reference_scans(shared):
    directory = shared / "data" / "scans"
    with (directory / "index.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["expected"] == "extract"]
    for row in rows:
        unit = float(row["mm_per_unit"])
        mesh = register_face(read_scan(directory / row["file"]), mm_per_unit=unit)
        error = mesh.landmarks["pronasale"] - np.array(row["nose_tip"].split(), float)
        assert unit * np.linalg.norm(error) < 6, row["file"]
        assert mesh.unexplained < OCCLUDED_SHARE / 2, row["file"]
        assert not is_folded(mesh.vertices), row["file"]


def test_landmarks_match_ict_facekit(shared):
    model = np.load(shared / "data" / "population" / "ict_facekit.npz")
    # Point 8 lies on the front of the chin, where no anthropometric landmark is defined.
    indices_68 = {"sellion": 27, "pronasale": 30, "subnasale": 33}
    indices_68 |= {"labiale_superius": 51, "labiale_inferius": 57}
    indices_68 |= {"endocanthion_right": 39, "endocanthion_left": 42, "cheilion_right": 48}
    indices_68 |= {"exocanthion_right": 36, "exocanthion_left": 45, "cheilion_left": 54}
    identities = np.random.default_rng(100).normal(size=(6, 100))
    errors = []
    for face in model["mean"] + np.tensordot(identities, model["identity_basis"], 1):
        actual = register_face(Scan(face, model["faces"]), template="full").landmarks
        errors += [actual[name] - face[model["landmarks68"][i]] for name, i in indices_68.items()]
    assert np.linalg.norm(errors, axis=1).mean() < 2.5


def test_register_retries_at_adult_size(monkeypatch):
    scan = make_faces(1, random_state=0, n_triangles=5000).scans[0]
    expected = register_face(scan).vertices
    monkeypatch.setattr("skdsf.surface.registration._fitting._INITIAL_SIZES", (0.15,))
    assert np.linalg.norm(register_face(scan).vertices - expected, axis=1).mean() < 1


def test_fit_mean_face_rejects_small_start_that_wins_only_without_traits(monkeypatch):
    faces = make_faces(1, random_state=0, n_triangles=5000)
    image = _frame.render_closed_image(faces.scans[0], faces.frames[0])
    expected = _frame.fit_mean_face(image, np.array([1.0])).size

    def favour_first_start(*arguments, refine_poses=_frame.refine_poses):
        fits, inliers = refine_poses(*arguments)
        inliers.matched[1:] = 0
        return fits, inliers

    monkeypatch.setattr(_frame, "refine_poses", favour_first_start)
    assert _frame.fit_mean_face(image, np.array([0.3])).size < 0.8 * expected
    assert _frame.fit_mean_face(image, np.array([0.3, 1.0])).size == pytest.approx(expected)
