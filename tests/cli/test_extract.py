import os
import shlex
import subprocess
import sys
import weakref
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import loadmat

import skdsf
from skdsf.cli import main
from skdsf.datasets import make_faces
from skdsf.io import read_scan, write_mesh
from skdsf.study import _export
from skdsf.surface import LANDMARKS, face_template, place_landmarks

pytestmark = pytest.mark.compiled

NAMES = ["a/1.ply", "Şahin.ply"]


@pytest.fixture(scope="module")
def faces():
    return make_faces(2, random_state=0, n_triangles=5000).scans


@pytest.fixture
def meshes(faces, tmp_path, monkeypatch):
    """Write the scans, and return their face meshes."""
    monkeypatch.chdir(tmp_path)
    Path("scans/a").mkdir(parents=True)
    for name, scan in zip(NAMES, faces, strict=True):
        write_mesh(f"scans/{name}", scan)
    return skdsf.FaceMeshExtractor().transform([f"scans/{name}" for name in NAMES])


def run_command(command, code=0):
    result = CliRunner().invoke(main, [*shlex.split(command), "-j1"], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


def test_extract_writes_meshes_to_directory_or_file(meshes):
    run_command("extract scans --features mesh --out meshes")
    index = pd.read_csv("meshes/scans.csv")
    assert index["scan"].tolist() == NAMES
    for file, vertices in zip(index["file"], meshes, strict=True):
        written = read_scan(f"meshes/{file}")
        assert_array_equal(written.vertices, vertices)
        assert_array_equal(written.triangles, face_template().triangles)
    assert "--force" in run_command("extract scans --features mesh --out meshes", 1)
    run_command("extract scans --features mesh --out meshes --force")

    run_command("extract scans --features mesh --out meshes.npz")
    with np.load("meshes.npz") as arrays:
        assert_array_equal(arrays["features"].reshape(arrays["shape"]), meshes)
        assert arrays["measured"].shape == meshes.shape[:2]


@pytest.mark.usefixtures("meshes")
def test_extract_never_overwrites_scans():
    assert "inside the scan directory" in run_command(
        "extract scans --features mesh --out scans --force", 1
    )
    study = skdsf.datasets.load_scans("scans", target=None)
    with pytest.raises(ValueError, match="inside the scan directory"):
        skdsf.extract(study, "scans/meshes", "mesh")
    with pytest.raises(ValueError, match="inside the scan directory"):
        skdsf.extract(skdsf.Study(study.scans), "scans", "mesh")


@pytest.mark.usefixtures("meshes")
def test_extract_deletes_stale_meshes(faces):
    run_command("extract scans --features mesh --out meshes")
    write_mesh("meshes/user.ply", faces[0])
    with Path("meshes/scans.csv").open("a") as index:
        index.write("user.ply,user\n")
    Path("scans/a/1.ply").unlink()
    run_command("extract scans --features mesh --out meshes --force")
    assert {path.name for path in Path("meshes").iterdir()} == {"scans.csv", "user.ply", NAMES[1]}


@pytest.mark.usefixtures("meshes")
def test_check_warns_when_quiet():
    Path("scans/copy.ply").write_bytes(Path("scans/a/1.ply").read_bytes())
    assert "copy.ply" in run_command("check scans --quiet")


def test_extract_writes_landmarks_and_distances(meshes):
    expected = place_landmarks(meshes, {"metopion": (0, 70, -29)})
    run_command(
        "extract scans --features landmarks --landmark metopion 0 70 -29 --out landmarks.csv"
    )
    table = pd.read_csv("landmarks.csv")
    for name, points in expected.items():
        assert_allclose(table[[f"{name}_{axis}" for axis in "xyz"]], points, atol=1e-4)

    run_command("extract scans --features landmarks --out landmarks.tps")
    lines = Path("landmarks.tps").read_text("utf-8").splitlines()
    assert [line[3:] for line in lines if line.startswith("ID=")] == NAMES
    points = np.loadtxt([line for line in lines if "=" not in line]).reshape(2, -1, 3)
    assert_allclose(points, np.stack([expected[name] for name in LANDMARKS], axis=1), atol=1e-4)

    run_command("extract scans --features distances --out distances.csv")
    widths = np.linalg.norm(expected["alare_left"] - expected["alare_right"], axis=1)
    assert_allclose(pd.read_csv("distances.csv")["nose_width"], widths, atol=1e-4)


@pytest.mark.usefixtures("meshes")
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--features fields --out f.tps", "only points"),
        ("--curves 2000 --points 1000 --out f.csv", "do not fit a spreadsheet"),
        ("--features landmarks --landmark x 0 0 50 --out f.csv", "off the template"),
        ("--landmark x 0 0 0 --out f.csv", "the features are curves"),
    ],
)
def test_extract_validates_output_before_reading_scans(monkeypatch, options, message):
    monkeypatch.setattr(skdsf.Study, "check", Mock(side_effect=AssertionError))
    assert message in run_command(f"extract scans {options}", 1)


@pytest.mark.usefixtures("meshes")
def test_extract_reads_each_file_once(monkeypatch):
    Path("scans/b.fbx").touch()
    monkeypatch.setattr(skdsf.io, "read_bytes", read := Mock(wraps=skdsf.io.read_bytes))
    output = run_command("extract scans --features fields --curves 8 --points 11 --out f.npz")
    assert read.call_count == len(NAMES)
    assert "b.fbx: .fbx files cannot be read" in output
    assert pd.read_csv("f.npz.excluded.csv")["name"].tolist() == ["b.fbx"]


@pytest.mark.usefixtures("meshes")
def test_check_escapes_names_in_legacy_encoding():
    command = [sys.executable, "-m", "skdsf", "check", "scans", "--out", "Şq", "-j1"]
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    log = subprocess.run(command, env=environment, capture_output=True, check=True)
    assert rb"\u015eahin.ply" in log.stdout
    assert b"%|" not in log.stderr
    assert pd.read_csv("Şq/quality.csv")["scan"].tolist() == NAMES


def test_commands_load_bu3dfe_without_labels(faces, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = ["F0001_NE00WH_F3D.wrl", "M0001_NE00WH_F3D.wrl"]
    for name, scan in zip(names, faces, strict=True):
        points = " ".join(map(str, scan.vertices.ravel()))
        corners = " -1 ".join(" ".join(map(str, triangle)) for triangle in scan.triangles)
        surface = f"coord Coordinate {{ point [{points}] }} coordIndex [{corners}]"
        Path(name).write_text(f"#VRML V2.0 utf8\nIndexedFaceSet {{ {surface} }}")
        Path(name.replace("F3D", "RAW")).touch()
    assert "RAW and F3D are two forms" in run_command("extract . --features landmarks --out f.csv")
    assert pd.read_csv("f.csv")["scan"].tolist() == names
    monkeypatch.setattr(
        "skdsf.cli._context.Context.prepare_model", check := Mock(side_effect=ValueError)
    )
    run_command("train . --out model.skdsf", 1)
    assert check.call_args.args[0].target.tolist() == ["F", "M"]


@pytest.mark.parametrize("features", ["landmarks", "distances"])
def test_extract_blanks_same_values_as_analyze(features, mesh_study, draw_meshes, tmp_path):
    meshes = draw_meshes(8)
    measured = np.ones(meshes.shape[:2], bool)
    measured[0, face_template().vertices[:, 1] < -50] = False  # the chin
    study = mesh_study(meshes, {"sex": ["F", "M"] * 4}, measured)
    extra = {"jaw": (10, -65, -22), "metopion": (0, 70, -29)} if features == "landmarks" else None
    for suffix in "csv", "npz", "mat", "rds":
        skdsf.extract(study, tmp_path / f"f.{suffix}", features, landmarks=extra)
    table = pd.read_csv(tmp_path / "f.csv", index_col="scan")
    is_missing = table.isna().to_numpy()
    assert is_missing.any(axis=1).tolist() == [True] + [False] * 7
    with np.load(tmp_path / "f.npz") as npz:
        for arrays in npz, loadmat(tmp_path / "f.mat"):
            assert_array_equal(np.isnan(arrays["features"]), is_missing)
    r_na = bytes.fromhex("7ff00000000007a2")
    assert (tmp_path / "f.rds").read_bytes().count(r_na) == is_missing.sum()
    if extra:
        assert table.iloc[0][["jaw_x", "metopion_x"]].isna().tolist() == [True, False]
        skdsf.extract(study, tmp_path / "f.tps", features, landmarks=extra)
        assert (tmp_path / "f.tps").read_text().count("NA NA NA") == is_missing.sum() // 3
    else:
        expected = skdsf.analyze(study, "sex", n_permutations=1).subject_distances
        columns = expected.columns.drop("subject")
        assert_allclose(table[columns], expected[columns], 1e-5)


@pytest.mark.usefixtures("meshes")
def test_extract_frees_curves_before_loading_fields(monkeypatch):
    references, write_fields = [], _export._write_fields

    def record_curves(file, curves, *arguments):
        references.append(weakref.ref(curves))
        return write_fields(file, curves, *arguments)

    def write_features(path, *arguments, **options):
        path.write_text(str(references[0]() is None))

    monkeypatch.setattr(_export, "_write_fields", record_curves)
    monkeypatch.setattr(_export, "write_features", write_features)
    run_command("extract scans --features fields --curves 8 --points 11 --out f.npz")
    assert Path("f.npz").read_text() == "True"


@pytest.mark.usefixtures("meshes", "no_saved_figures")
@pytest.mark.parametrize("separator", [",", ";"])
def test_check_refreshes_quality_table_without_losing_edits(separator):
    Path("scans/refused.ply").write_text("ply")
    run_command("check scans --out q", 3)
    edited = pd.read_csv("q/quality.csv", index_col="scan").astype({"reason": object})
    edited.loc[NAMES[0], ["verdict", "reason", "mm_per_unit"]] = "exclude", "beard", 1.25
    edited.loc[NAMES[1], "reason"] = "seen twice"
    edited.loc["refused.ply", ["tip_x", "tip_y", "tip_z"]] = 0, -1e-5, 2.5
    edited.loc["absent.ply", ["verdict", "reason", "mm_per_unit"]] = "exclude", "moved", 0.5
    edited["rater"] = ["a", "b", "007", "d"]
    edited.to_csv("q/quality.csv", sep=separator, decimal="." if separator == "," else ",")
    edited.loc[NAMES[0], "verdict"] = "excluded"
    columns = ["verdict", "reason", "mm_per_unit", "tip_x", "tip_y", "rater"]
    for _ in range(2):
        run_command("check scans --quality q/quality.csv --out q --force", 3)
        refreshed = pd.read_csv("q/quality.csv", index_col="scan")
        pd.testing.assert_frame_equal(refreshed[columns], edited[columns], check_dtype=False)
