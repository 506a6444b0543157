import numpy as np
import pandas as pd
import pytest
import trimesh
from numpy.testing import assert_array_equal
from scipy.spatial.transform import Rotation

from skdsf.datasets import make_faces
from skdsf.io import read_scan
from skdsf.surface import FaceFrame, Scan, ScanError, locate_face, slice_face
from skdsf.surface._face_model import compute_trait_modes
from skdsf.surface.location._protrusions import CELL_MM, find_protrusions, sample_surface

compiled = pytest.mark.compiled


def make_random_frame(seed, unit=1.0):
    rng = np.random.default_rng(seed)
    _, up, forward = Rotation.from_quat(rng.normal(size=4)).as_matrix()
    return FaceFrame(rng.normal(0, 1e5, 3) / unit, forward, up, unit)


def assert_near(actual, truth, mm, degrees):
    assert np.linalg.norm(truth.to_face(actual.nose_tip)) < mm
    assert min(actual.forward @ truth.forward, actual.up @ truth.up) > np.cos(np.radians(degrees))


def compute_curve_rms(scan, located):
    curves = slice_face(scan, n_curves=24, n_points=40).curves
    return np.sqrt(((curves - located.curves) ** 2).sum(axis=-1).mean())


def test_locate_recovers_true_frame(face, located):
    assert_near(located.frame, face.frame, 3, 4)
    assert located.frame.mm_per_unit == 1
    assert 0 < located.frame.residual < 1


@compiled
@pytest.mark.parametrize(("seed", "unit"), list(enumerate([1, 10, 25.4, 1000])))
def test_locate_invariant_to_pose_unit_and_winding(face, located, seed, unit):
    scan = Scan(make_random_frame(seed, unit).to_scan(face.vertices), face.triangles[:, ::-1])
    assert locate_face(scan).mm_per_unit == unit
    assert compute_curve_rms(scan, located) < 0.05


@compiled
def test_locate_handles_clouds_and_coarse_meshes(face, located):
    mesh = trimesh.Trimesh(face.vertices, face.triangles, process=False)
    assert (
        compute_curve_rms(
            Scan(trimesh.sample.sample_surface(mesh, int(mesh.area), seed=0)[0]), located
        )
        < 0.3
    )
    assert compute_curve_rms(Scan(face.vertices), located) < 0.7
    assert (
        compute_curve_rms(
            make_faces(1, random_state=0, n_triangles=3000, noise=0).scans[0], located
        )
        < 0.7
    )


@compiled
def test_locate_handles_expressions():
    faces = make_faces(10, 3, random_state=1, n_triangles=8000)
    for scan, truth in zip(faces.scans, faces.frames, strict=True):
        assert_near(locate_face(scan), truth, 3, 5)


@compiled
@pytest.mark.parametrize(("size", "flatness"), [(0.72, 0), (1.25, 0), (1, 3.5), (1, -3)])
def test_locate_handles_extreme_sizes_and_noses(face, size, flatness):
    displacements = compute_trait_modes(face.vertices)
    vertices = face.vertices - flatness * (
        displacements["nose projection"] + displacements["nose bridge"]
    )
    nose = vertices[np.linalg.norm(face.vertices, axis=1) < 12]
    vertices -= nose[nose[:, 2].argmax()]
    frame = make_random_frame(0)
    assert_near(
        locate_face(Scan(frame.to_scan(size * vertices), face.triangles)), frame, 4 * size, 6
    )


@compiled
def test_locate_ignores_background_clutter(face, located):
    positions = np.random.default_rng(0).uniform([-900, -900, -900], [900, 900, -300], (80, 3))
    objects = [trimesh.creation.cone(20, 50).apply_translation(position) for position in positions]
    objects.append(trimesh.creation.box([3000, 3000, 10]).apply_translation([0, 0, -1000]))
    room = trimesh.util.concatenate([trimesh.Trimesh(face.vertices, face.triangles), *objects])
    assert compute_curve_rms(Scan(room.vertices, room.faces), located) < 0.1


@compiled
@pytest.mark.parametrize("unit", [None, 1.0])
@pytest.mark.parametrize("name", ["sphere", "plane", "torus", "back of a head", "noise", "speck"])
def test_locate_rejects_non_faces(name, unit):
    shapes = trimesh.creation
    skull = shapes.icosphere(4).apply_scale([75, 110, 95])
    ears = [
        shapes.icosphere(2).apply_scale([12, 30, 8]).apply_translation([x, 0, 0]) for x in (-80, 80)
    ]
    neck = shapes.cylinder(55, segment=[[0, -60, 0], [0, -190, 0]])
    mesh = {
        "sphere": shapes.icosphere(4, 90),
        "plane": shapes.box([200, 200, 0.01]).subdivide_to_size(8),
        "torus": shapes.torus(70, 25),
        "back of a head": trimesh.util.concatenate([skull, neck, *ears]),
        "noise": trimesh.PointCloud(np.random.default_rng(0).normal(0, 40, (3000, 3))),
        "speck": trimesh.PointCloud(np.zeros((1, 3))),
    }[name]
    scan = Scan(mesh.vertices, getattr(mesh, "faces", None), name=name)
    with pytest.raises(ScanError, match=f"{name}: no face was found.*mm_per_unit"):
        locate_face(scan, mm_per_unit=unit)


@pytest.mark.parametrize(
    ("predicate", "message"),
    [
        (lambda x, y, z: x**2 + (y - 8) ** 2 < 36**2, "not a whole face"),
        pytest.param(lambda x, y, z: np.hypot(x, y) > 8, "nose tip is missing", marks=compiled),
        pytest.param(lambda x, y, z: np.hypot(x, y - 8) > 28, "Rescan|rescan", marks=compiled),
    ],
)
def test_locate_rejects_partial_face(crop_face, predicate, message):
    with pytest.raises(ScanError, match=message):
        locate_face(crop_face(predicate), mm_per_unit=1)


@compiled
def test_locate_accepts_half_face_that_slice_rejects(face, crop_face):
    half = crop_face(lambda x, y, z: x < 15)
    assert_near(locate_face(half), face.frame, 3, 6)
    with pytest.raises(ScanError, match="left cheek"):
        slice_face(half)


@compiled
def test_locate_requires_nonstandard_unit(face, located):
    scan = Scan(face.vertices * 1.7, face.triangles)
    with pytest.raises(ScanError, match=r"1\.[678] times the size.*mm_per_unit"):
        locate_face(scan)
    frame = locate_face(scan, mm_per_unit=1 / 1.7)
    assert compute_curve_rms(Scan(scan.vertices, scan.triangles, frame=frame), located) < 0.05


@compiled
@pytest.mark.parametrize("seed", range(8))
def test_locate_rejects_chin_under_wrong_unit(face, seed):
    scan = Scan(make_random_frame(seed, 25.4).to_scan(face.vertices), face.triangles)
    with pytest.raises(ScanError, match="mm_per_unit"):
        locate_face(scan, mm_per_unit=10)


def test_locate_uses_supplied_frame_or_tip(face):
    assert locate_face(face) is face.frame
    frame = locate_face(Scan(face.vertices, face.triangles, nose_tip=[2, 6, -1]))
    assert_array_equal(frame.nose_tip, [2, 6, -1])
    assert_near(frame, face.frame, 7, 4)
    with pytest.raises(ScanError, match=r"nose_tip is .* mm from the nose"):
        locate_face(Scan(face.vertices, face.triangles, nose_tip=[0, -33, -12]))


def test_sample_surface_covers_large_triangles():
    square = Scan([[0, 0, 1], [70, 0, 1], [0, 70, 1], [70, 70, 1]], [[0, 1, 2], [1, 2, 3]])
    points = sample_surface(square, np.zeros(3), 1.0)
    cells = {(int(x), int(y)) for x, y, _ in points / CELL_MM}
    assert cells >= set(np.ndindex(10, 10))
    np.testing.assert_allclose(points[:, 2], 1)


@compiled
def test_sample_surface_grows_hash_table():
    grid = CELL_MM * (np.indices((40, 40, 40)).reshape(3, -1).T + 0.5)
    assert len(sample_surface(Scan(grid), np.zeros(3), 1.0)) == len(grid)


def test_find_protrusions_ranks_nose_first(face):
    tips, directions = find_protrusions(sample_surface(face, np.zeros(3), 1.0), 10)
    assert np.linalg.norm(tips[0]) < 8
    assert directions[0, 2] > 0.8
    assert (np.linalg.norm(tips - tips[:, None], axis=2) + 99 * np.eye(10)).min() > 12


@compiled
def test_locate_matches_reference_scans(shared):
    directory = shared / "data" / "scans"
    for row in pd.read_csv(directory / "index.csv").dropna().itertuples():
        vectors = [np.array(text.split(), float) for text in (row.nose_tip, row.forward, row.up)]
        stored, truth = (
            read_scan(directory / row.file),
            make_random_frame(row.Index, row.mm_per_unit),
        )
        vertices = FaceFrame(*vectors, row.mm_per_unit).to_face(stored.vertices)
        scan = Scan(truth.to_scan(vertices), stored.triangles, name=row.file)
        if row.expected.startswith("refuse"):
            with pytest.raises(ScanError, match="not a whole face"):
                locate_face(scan)
            continue
        frame = locate_face(scan)
        assert_near(frame, truth, 4, 20)
        framed = Scan(scan.vertices, scan.triangles, frame=frame)
        if "then refuse" in row.expected:
            with pytest.raises(ScanError, match="missing"):
                slice_face(framed)
        else:
            assert np.isfinite(slice_face(framed).curves).all()


@compiled
@pytest.mark.parametrize(("identity", "expression"), [(514, 295), (482, 501)])
def test_locate_handles_flat_noses_in_broad_smiles(shared, identity, expression):
    with np.load(shared / "data" / "population" / "gnm_population.npz") as model:
        vertices, triangles = model["mean"].astype(float), model["faces"]
        for name, row in (("identity", identity), ("expression", expression)):
            vertices += np.tensordot(model[name][row], model[f"{name}_basis"].astype(float), 1)
        vertices -= vertices[model["nose_tip"]]
    for seed in range(6):
        truth = make_random_frame(seed)
        noisy = vertices + np.random.default_rng(seed).normal(0, 0.2, vertices.shape)
        assert_near(locate_face(Scan(truth.to_scan(noisy), triangles)), truth, 5, 10)
