import csv
import shutil
import subprocess
import tracemalloc
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy.io import loadmat

from skdsf.io import check_export, mesh_file_names, read_scan, write_features, write_meshes

SCANS = ["José.ply", 'Şahin/a, "b".ply', "007"]
TRIANGLES = [[0, 1, 2], [1, 3, 2]]
MEASURED = np.arange(12).reshape(3, 4) % 5 > 0


def make_values(*shape, dtype=np.float32):
    return np.random.default_rng(0).normal(0, 50, shape).astype(dtype)


def load_arrays(path):
    if path.suffix == ".mat":
        return loadmat(path, squeeze_me=True)
    with np.load(path) as arrays:
        return dict(arrays)


@pytest.mark.parametrize("suffix", [".npz", ".mat", ".csv"])
@pytest.mark.parametrize(
    ("shape", "dtype", "names", "last_name"),
    [
        ((3, 2), np.float64, ["é", "avg_curve0_point1"], "avg_curve0_point1"),
        ((3, 2, 3), np.float64, ["nasion", "pogonion"], "pogonion_z"),
        ((3, 5, 3), np.float32, None, "vertex4_z"),
        ((3, 4, 5, 3), np.float32, None, "curve3_point4_z"),
    ],
)
def test_write_features_round_trips_values_and_names(
    tmp_path, suffix, shape, dtype, names, last_name
):
    values, path = make_values(*shape, dtype=dtype), tmp_path / f"f{suffix}"
    write_features(path, values, SCANS, names=names)
    if suffix == ".csv":
        table = pd.read_csv(path, dtype=str).set_index("scan")
        actual = {"features": table.to_numpy(dtype), "scans": table.index}
        actual |= {"feature_names": table.columns, "shape": shape}
    else:
        actual = load_arrays(path)
    assert_array_equal(actual["features"], values.reshape(3, -1), strict=True)
    assert list(actual["shape"]) == list(shape)
    assert list(actual["scans"]) == SCANS
    assert (len(actual["feature_names"]), actual["feature_names"][-1]) == (
        values[0].size,
        last_name,
    )


@pytest.mark.parametrize(("suffix", "first_index"), [(".npz", 0), (".mat", 1)])
def test_write_features_stores_triangles_and_measured_mask(tmp_path, suffix, first_index):
    path = tmp_path / f"f{suffix}"
    write_features(path, make_values(3, 4, 3), SCANS, triangles=TRIANGLES, measured=MEASURED)
    assert_array_equal(load_arrays(path)["triangles"] - first_index, TRIANGLES)
    assert_array_equal(load_arrays(path)["measured"], MEASURED)


def test_mat_stores_many_feature_names_as_matrix(tmp_path):
    write_features(tmp_path / "f.mat", make_values(3, 40, 20, 3), ["a\U0001f600", "b\udcff", "é"])
    actual = load_arrays(tmp_path / "f.mat")
    assert actual["feature_names"][64].tobytes().strip() == b"curve1_point1_y"
    assert list(actual["scans"]) == ["a%F0%9F%98%80", "b\\udcff", "é"]
    assert list(map(unquote, actual["scans_escaped"])) == ["a\U0001f600", "b\\udcff", "é"]


@pytest.mark.parametrize("n_features", [16_383, 16_384])
def test_csv_respects_column_limit_and_escapes_formulas(tmp_path, n_features):
    values = make_values(2, n_features)
    values[1, 0] = np.nan
    write_features(tmp_path / "f.csv", values, ["=1+1", "a;@b"])
    with (tmp_path / "f.csv").open(encoding="utf-8-sig") as file:
        cells = np.array(list(csv.reader(file)))
    assert cells.shape[1] <= 16_384
    cells = cells if cells[0, 0] == "scan" else cells.T
    assert cells[1:, :2].tolist() == [["'=1+1", f"{values[0, 0]:.9g}"], ["a;'@b", ""]]
    assert_array_equal(cells[1:, 2:].astype(np.float32), values[:, 1:])


def test_tps_escapes_scan_names(tmp_path):
    values = [[[0, 1.5, -2], [3, 4, 5]], [[np.nan] * 3, [6, 7, 8]]]
    write_features(tmp_path / "f.tps", values, ["José 1.ply", "Chaine\nLM=5%"])
    assert (tmp_path / "f.tps").read_text("utf-8").splitlines() == [
        *["LM3=2", "0.0 1.5 -2.0", "3.0 4.0 5.0", "ID=José 1.ply", "SCALE=1"],
        *["LM3=2", "NA NA NA", "6.0 7.0 8.0", "ID=%43haine%0A%4CM%3D5%25", "SCALE=1"],
    ]


@pytest.mark.skipif(not shutil.which("Rscript"), reason="needs R")
def test_rds_loads_in_r(tmp_path):
    values = np.arange(36, dtype=np.float32).reshape(3, 4, 3) / 2
    write_features(tmp_path / "m.rds", values, SCANS, triangles=TRIANGLES, measured=MEASURED)
    write_features(tmp_path / "c.rds", values.reshape(3, 2, 2, 3), SCANS)
    write_features(tmp_path / "f.rds", values.reshape(3, 12), SCANS)
    script = """m <- readRDS("m.rds"); name <- "Jos\\u00e9.ply"
        stopifnot(
            m$scans[1] == name, m$features["vertex1", "z", "007"] == 14.5,
            m$triangles[2, ] == c(2, 4, 3), which(!m$measured) == c(1, 6, 11),
            readRDS("c.rds")$features["curve1", "point0", "y", name] == 3.5,
            readRDS("f.rds")$features["007", "feature1"] == 12.5)"""
    (tmp_path / "check.R").write_text(script)
    assert subprocess.run(["Rscript", "check.R"], cwd=tmp_path, check=False).returncode == 0


def test_rds_stores_scans_on_last_axis(tmp_path):
    values = make_values(3, 4, 3)
    write_features(tmp_path / "f.rds", values, SCANS)
    content = (tmp_path / "f.rds").read_bytes()
    assert values.transpose(0, 2, 1).astype(">f8").tobytes() in content
    assert "José.ply".encode() in content


@pytest.mark.parametrize("suffix", [".npz", ".mat", ".rds"])
def test_write_features_bounds_peak_memory(tmp_path, suffix):
    values = make_values(300, 40, 50, 3)
    tracemalloc.start()
    try:
        write_features(tmp_path / f"f{suffix}", values, map(str, range(300)))
        assert tracemalloc.get_traced_memory()[1] < 0.5 * values.nbytes
    finally:
        tracemalloc.stop()


def test_npz_compresses_feature_names(tmp_path):
    values = make_values(2, 100, 100, 3)
    write_features(tmp_path / "f.npz", values, "ab")
    assert (tmp_path / "f.npz").stat().st_size < 1.6 * values.nbytes


@pytest.mark.parametrize(
    ("name", "shape", "message"),
    [
        ("f.xlsx", (2, 3), "must end in"),
        ("f.npz", (2, 5, 2), "must have shape"),
        ("f.npz", (0, 5), "must have shape"),
        ("f.tps", (2, 60), "only points"),
        ("f.MAT", (9000, 200, 100, 3), "limit is 2 GB"),
        ("f.rds", (40_000, 200, 100, 3), "Write .npz"),
        ("f.csv", (2, 1000, 1000, 3), "spreadsheet"),
        ("f.csv", (17_000, 17_000), "spreadsheet"),
    ],
)
def test_check_export_rejects_unsupported_suffix_or_shape(name, shape, message):
    with pytest.raises(ValueError, match=f"{name}: .*{message}"):
        check_export(name, shape)


@pytest.mark.parametrize(
    "invalid_arguments",
    [{"scans": ["a"]}, {"names": ["a"]}, {"triangles": [[0, 1, 4]]}, {"measured": [True]}],
    ids=str,
)
def test_write_features_preserves_existing_file_on_error(tmp_path, invalid_arguments):
    (tmp_path / "f.npz").write_text("old")
    with pytest.raises(ValueError, match=f"{next(iter(invalid_arguments))} must"):
        write_features(
            tmp_path / "f.npz", make_values(3, 4, 3), **({"scans": SCANS} | invalid_arguments)
        )
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_mesh_file_names_are_safe_and_unique():
    names = {
        "a.obj": "a.ply",
        "A.stl": "A-3.ply",
        "a-2.ply": "a-2.ply",
        "../../x/y.ply": "x_y.ply",
        "C:\\x\\y.ply.gz": "C_x_y.ply",
        "-rf $(x).ply": "rf_x_.ply",
        "nul.obj": "scan_nul.ply",
        "1.5 Jose\u0301": "1.5_José.ply",
        "..": "scan.ply",
        "é" * 300: "é" * 100 + ".ply",
    }
    assert mesh_file_names(names) == list(names.values())


def test_write_meshes_round_trips_and_does_not_overwrite(tmp_path):
    meshes = make_values(3, 4, 3)
    paths = write_meshes(tmp_path / "new", meshes, TRIANGLES, SCANS)
    assert_array_equal([read_scan(path).vertices for path in paths], meshes)
    assert read_scan(paths[0]).triangles.tolist() == TRIANGLES
    with pytest.raises(FileExistsError, match=r"007\.ply"):
        write_meshes(tmp_path / "new", meshes[:2], TRIANGLES, ["other", "007.obj"])
    assert sorted((tmp_path / "new").iterdir()) == sorted(paths)
