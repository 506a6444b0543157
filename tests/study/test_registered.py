from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from scipy.spatial.transform import Rotation

import skdsf
from skdsf import Scan, Study
from skdsf.datasets import load_scans, make_faces
from skdsf.geometry import centroid_size
from skdsf.io import read_tps, write_features, write_mesh
from skdsf.surface import LANDMARKS, ScanError, face_template, place_landmarks

pytestmark = pytest.mark.compiled

FACE = face_template()
TABLE = pd.DataFrame({"subject": list("abcdef"), "sex": list("FMFMFM")})


@pytest.fixture(scope="module")
def meshes(draw_meshes):
    return draw_meshes(6) * np.linspace(0.97, 1.03, 6)[:, None, None]


@pytest.fixture(scope="module")
def landmarks(meshes):
    return np.stack(list(place_landmarks(meshes).values()), axis=1)


def move_randomly(meshes):
    rotations = Rotation.random(len(meshes), rng=0).as_matrix()
    return meshes @ rotations + np.arange(len(meshes))[:, None, None]


def test_exported_meshes_give_the_study_of_their_scans(tmp_path):
    names = ["1/a.ply", "2/a.ply", "=3.ply"]
    for name, scan in zip(
        names, make_faces(3, random_state=0, n_triangles=5000).scans, strict=True
    ):
        (tmp_path / "scans" / name).parent.mkdir(parents=True, exist_ok=True)
        write_mesh(tmp_path / "scans" / name, scan)
    labels = TABLE[:3].assign(file=names)
    original = load_scans(tmp_path / "scans", labels, template="full").check()
    assert not original.measured.all()
    for output in tmp_path / "meshes.npz", tmp_path / "meshes":
        skdsf.extract(original, output, "mesh")
        study = load_scans(output, labels, registered=True).check()
        assert study.template == face_template("full")
        assert_array_equal(study.meshes, original.meshes)
        assert_array_equal(study.measured, original.measured)
        assert_frame_equal(study.table, original.table)
    assert_frame_equal(*(s.quality.drop(columns="content") for s in (study, original)))
    assert study.findings == original.findings
    renamed = labels.assign(file=["1_a.ply", "2_a.ply", "3.ply"])
    assert list(load_scans(output, renamed, registered=True).names) == list(renamed["file"])


def test_foreign_meshes_get_landmarks_in_any_pose_and_unit(meshes):
    order = np.random.default_rng(0).permutation(len(FACE.vertices))
    triangles = np.argsort(order)[FACE.triangles]
    study = Study.from_meshes(move_randomly(meshes[:, order]) / 10, triangles, TABLE).check()
    assert_allclose(centroid_size(study.meshes, FACE.areas[order]), centroid_size(meshes), 1e-5)
    nose_tips = place_landmarks(study.meshes, template=study.template)["pronasale"]
    assert np.abs(nose_tips).max() < 5
    assert "could not be audited" in study.findings[-1]


def test_size_ignores_estimated_vertices(meshes):
    measured = np.broadcast_to(FACE.vertices[:, 1] < 40, meshes.shape[:2])
    distorted = np.where(measured[..., None], meshes, meshes + np.array([0, 6, 0]))
    first, second = (
        Study.from_meshes(values, FACE.triangles, TABLE, measured=measured).check().quality["size"]
        for values in (meshes, distorted)
    )
    assert_allclose(first, second)
    assert_allclose(first, centroid_size(meshes), rtol=0.02)


def shuffle(mesh, step):
    shuffled = mesh.copy()
    shuffled[::step] = np.random.default_rng(0).permutation(mesh[::step])
    return shuffled


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda mesh: mesh[:-1], "5,940 vertices, but scan 1 has 5,941"),
        (lambda mesh: mesh * [-1, 1, 1], "mirror image"),
        (lambda mesh: mesh[FACE.mirror], "mirror image"),
        (lambda mesh: shuffle(mesh, 1), "do not correspond.*shuffled"),
        (lambda mesh: shuffle(mesh, 500), "far from their neighbours"),
        (lambda mesh: mesh * np.nan, "fewer than 4"),
    ],
)
def test_mesh_without_correspondence_is_rejected(meshes, change, message):
    changed = [change(meshes[0]), *meshes[1:]]
    with pytest.raises(ScanError, match=f"(?s)1 of 6.*scan 0: .*{message}"):
        Study.from_meshes(changed, FACE.triangles, TABLE)
    study = Study.from_meshes(changed, FACE.triangles, TABLE, skip_bad=True).check()
    assert list(study.subjects) == list("bcdef")


def test_mesh_with_other_triangles_is_rejected(meshes, tmp_path):
    order = np.roll(np.arange(len(FACE.vertices)), 1)
    write_mesh(tmp_path / "a.ply", Scan(meshes[0][order], np.argsort(order)[FACE.triangles]))
    write_mesh(tmp_path / "b.ply", Scan(meshes[1], FACE.triangles))
    write_mesh(tmp_path / "c.ply", Scan(meshes[2], FACE.triangles[::-1, ::-1]))
    with pytest.raises(ScanError, match=r"(?s)1 of 3.*a.ply: its triangles differ from .* b.ply"):
        load_scans(tmp_path, TABLE[:3], registered=True)


def test_invalid_arguments_name_the_cause(meshes):
    with pytest.raises(ValueError, match="Subtract 1"):
        Study.from_meshes(meshes, FACE.triangles + 1)
    with pytest.raises(ValueError, match="Omit template"):
        Study.from_meshes(meshes, FACE.triangles, template="full")
    with pytest.raises(ValueError, match="not in mm, cm"):
        Study.from_meshes(meshes / 100, FACE.triangles)
    scaled = meshes / centroid_size(meshes, np.ones(meshes.shape[1]))[:, None, None]
    with pytest.raises(ValueError, match="one centroid size"):
        Study.from_meshes(scaled, FACE.triangles)
    study = Study.from_meshes(scaled, FACE.triangles, shape_only=True).check()
    assert_allclose(centroid_size(study.meshes), centroid_size(FACE.vertices), rtol=0.01)

    study = Study.from_meshes(meshes, FACE.triangles, TABLE, target="sex")
    with pytest.raises(ValueError, match="need the original scans"):
        study.check(skdsf.RadialCurveExtractor())
    with pytest.raises(ValueError, match="Train it on the scans"):
        skdsf.train(skdsf.make_dsf_classifier("best"), study)


def test_exported_landmarks_are_recognised_with_their_missing_values(landmarks, tmp_path):
    points = landmarks.copy()
    points[2, 5] = np.nan
    write_features(tmp_path / "f.tps", points, [f"{name} LM.ply" for name in TABLE["subject"]])
    study = load_scans(tmp_path / "f.tps", TABLE, registered=True).check()
    assert study.names[0] == "a LM.ply"
    assert study.template.landmark_names == LANDMARKS
    assert_array_equal(study.measured, np.isfinite(points[..., 0]))
    assert_allclose(study.meshes[study.measured], points[study.measured], atol=1e-4)
    assert np.linalg.norm(study.meshes[2, 5] - landmarks[2, 5]) < 5


def test_foreign_landmarks_are_paired_and_turned_upright(landmarks):
    points = move_randomly(landmarks[:, 3:])
    template = Study.from_meshes(points, None, TABLE).check().template
    assert template.mirror.tolist() == [*range(7), 8, 7, 10, 9, 12, 11, 14, 13, 16, 15]
    expected = landmarks[:, 3:].mean(axis=0)
    assert np.corrcoef(template.vertices.ravel(), (expected - expected.mean(0)).ravel())[0, 1] > 0.9
    points[4, [7, 9]] = points[4, [9, 7]]
    with pytest.raises(ScanError, match=r"scan 4: its landmarks 8, 10 .* another order"):
        Study.from_meshes(points, None, TABLE)


def test_tps_reader_applies_scale_and_skips_curves(tmp_path):
    path = Path(tmp_path, "f.tps")
    path.write_bytes(
        b"lm3=2\r\n1,5\t2 3\r\n-1 -1 -1\r\nCURVES=1\r\nPOINTS=1\r\n7 8 9\r\n"
        b"IMAGE=C:\\scans\\Jos\xe9.ply\r\nSCALE=2\r\n\r\n"
    )
    assert_array_equal(read_tps(path)["José.ply"], [[3, 4, 6], [np.nan] * 3])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("LM=1\n1 2\nID=a", "must be 3D"),
        ("LM3=2\n1 2 3\nID=a", "has 1 landmarks, not 2"),
        ("LM3=1\n1 2 3\nID=a\nLM3=1\n1 2 3\nID=a", "ID of its own"),
        ("LM3=1\n1 2 3\nID=a\nSCALE=2\nLM3=1\n1 2 3\nID=b", "line 5 has no positive SCALE"),
        ("LM3=1\n1 x 3\nID=a", "'x' is not a number"),
        ("", "not a TPS file"),
    ],
)
def test_tps_reader_rejects_invalid_file(tmp_path, text, message):
    (tmp_path / "f.tps").write_text(text)
    with pytest.raises(ValueError, match=message):
        read_tps(tmp_path / "f.tps")
