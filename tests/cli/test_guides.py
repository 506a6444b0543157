import json
import shlex
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal

import skdsf
from skdsf.cli import main
from skdsf.datasets import add_guides, load_scans, make_faces
from skdsf.io import read_landmarks, read_scan, write_landmarks, write_mesh
from skdsf.surface import FaceFrame, register_face

pytestmark = pytest.mark.compiled


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def scan():
    """Write two scans of one name, in metres and on their side, and return the nested one."""
    Path("scans/b").mkdir(parents=True)
    faces = make_faces(2, random_state=0, n_triangles=5000).scans
    for path, face in zip(["scans/a.ply", "scans/b/a.ply"], faces, strict=True):
        write_mesh(path, skdsf.Scan(face.vertices[:, [1, 2, 0]] / 1000, face.triangles))
    return read_scan(path)


def run_command(command, code=0):
    result = CliRunner().invoke(main, [*shlex.split(command), "-j1"], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


@pytest.mark.parametrize("suffix", ["mrk.json", "pp"])
def test_corrected_landmarks_pull_the_mesh(scan, suffix):
    extract = f"extract scans --features landmarks --format {suffix}"
    run_command(f"{extract} --out points")
    points, expected = read_landmarks(f"points/b_a.{suffix}"), register_face(scan).landmarks
    assert len(points) > 15
    assert_allclose(list(points.values()), [expected[name] for name in points], atol=1e-6)
    unguided = load_scans("scans", target=None).check().meshes
    assert_array_equal(load_scans("scans", target=None, guides="points").check().meshes, unguided)

    points["cheilion_left"] += 0.1 * (points["stomion"] - points["cheilion_left"])
    write_landmarks(f"points/b_a.{suffix}", points)
    run_command(f"{extract} --guides points --out guided")
    guided = read_landmarks(f"guided/b_a.{suffix}")
    assert_allclose(list(guided.values()), list(points.values()), atol=5e-5)
    assert Path(f"guided/a.{suffix}").read_text() == Path(f"points/a.{suffix}").read_text()
    assert "may hold your corrections" in run_command(f"{extract} --out points --force", 1)


def test_guides_correct_a_wrong_location(scan):
    mesh = register_face(scan)
    guides = {name: mesh.landmarks[name] for name in ("pronasale", "cheilion_left", "nasion")}
    upside_down = FaceFrame(mesh.frame.nose_tip, mesh.frame.forward, -mesh.frame.up, 1000)
    (frame,) = skdsf.Study([scan.with_face(upside_down).with_guides(guides)]).check().frames
    assert frame.up @ mesh.frame.up > 0.9


def test_guides_are_matched_to_one_scan():
    Path("guides").mkdir()
    write_landmarks("guides/A_picked_points.pp", {"stomion": [1, 2, 3]})
    scans = add_guides(["scans/b/a.ply", "scans/a.obj.gz"], "guides")
    assert [scan.guides is not None for scan in scans] == [False, True]
    with pytest.raises(ValueError, match="could guide"):
        add_guides(["scans/b/a.ply", "scans/c/a.ply"], "guides")
    with pytest.raises(ValueError, match="named after one of these scans"):
        add_guides(["b.ply"], "guides")
    write_landmarks("guides/typo.pp", {})
    with pytest.warns(UserWarning, match="match no scan.*typo.pp"):
        add_guides(["a.ply"], "guides")
    write_landmarks("guides/a.mrk.json", {})
    with pytest.raises(ValueError, match="both guide"):
        add_guides(["a.ply"], "guides")


def test_slicer_points_are_converted_to_the_scan_system():
    points = [{"label": "stomion", "position": [1, 2, 3]}, {"positionStatus": "undefined"}]
    markup = {"type": "Fiducial", "coordinateSystem": "RAS", "controlPoints": points}
    Path("a.mrk.json").write_text(json.dumps({"markups": [markup]}))
    Path("a.obj").write_text("# 3D Slicer output. SPACE=RAS\n")
    assert_array_equal(read_landmarks("a.mrk.json")["stomion"], [-1, -2, 3])
    assert_array_equal(read_landmarks("a.mrk.json", "a.obj")["stomion"], [1, 2, 3])
    write_landmarks("b.mrk.json", {"stomion": np.array([1, 2, 3])}, "a.obj")
    assert_array_equal(read_landmarks("b.mrk.json")["stomion"], [-1, -2, 3])


@pytest.mark.parametrize("name", ["a.pp", "a.mrk.json"])
@pytest.mark.parametrize("text", ["", "[]", "<a/>", '<PickedPoints><point x="1"/></PickedPoints>'])
def test_invalid_landmark_file_is_rejected(name, text):
    Path(name).write_text(text)
    with pytest.raises(ValueError, match=f"{name}: not a list of points"):
        read_landmarks(name)
