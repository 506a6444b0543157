"""The morph command, and the colour options of analyze and check."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from PIL import Image

import skdsf
from skdsf.cli import main
from skdsf.datasets import make_faces
from skdsf.io import read_colored_scan, write_mesh

pytestmark = pytest.mark.compiled


def run_command(arguments):
    return CliRunner().invoke(main, arguments.split(), catch_exceptions=False)


@pytest.fixture
def scan(tmp_path, monkeypatch, mesh_study, draw_meshes):
    monkeypatch.chdir(tmp_path)
    for name in "scans", "shape/faces":
        (tmp_path / name).mkdir(parents=True)
    study = mesh_study(draw_meshes(6), {"sex": list("FMFMFM")})
    skdsf.analyze(study, "sex", n_permutations=1).model.write("shape/faces/model.npz")
    write_mesh("scans/a.ply", make_faces(1, random_state=0, n_triangles=5000, color=True).scans[0])
    return read_colored_scan("scans/a.ply")


def test_morph_writes_and_replaces_files(scan, tmp_path):
    command = "morph scans --analysis shape --term sex --out out"
    assert run_command(f"{command} --amount -0.5 --amount 0 --view front").exit_code == 0
    table = pd.read_csv("out/morphs.csv")
    assert table["file"].tolist() == ["a_sex_-0.5.obj", "a_sex_+0.obj"]
    morph, unchanged = (read_colored_scan(f"out/{name}") for name in table["file"])
    expected = skdsf.morph_scan("scans/a.ply", "shape", "sex", -0.5)
    np.testing.assert_allclose(morph.vertices, expected.vertices, atol=1e-6)
    np.testing.assert_allclose(unchanged.vertices, scan.vertices, atol=1e-6)
    assert np.array_equal(morph.colors, scan.colors)
    first, second = (np.asarray(Image.open(f"out/{name}"), int) for name in table["front"])
    assert 0 < np.abs(first - second).mean() < 3
    assert first[500, 400, 0] > first[500, 400, 2] + 20  # skin, not grey

    assert "--force" in run_command(f"{command} --view none").stderr
    (tmp_path / "out/notes.txt").touch()
    assert run_command(f"{command} --view none --format glb --force").exit_code == 0
    names = {path.name for path in (tmp_path / "out").iterdir()}
    assert names == {"a_sex_+1.glb", "morphs.csv", "notes.txt"}


def test_morph_writes_nothing_after_error(scan, tmp_path):
    command = "morph scans --analysis shape --term sex --view none"
    result = run_command(f"{command} --amount 1 --amount 500 --out out")
    assert result.exit_code == 3
    assert "would fold" in result.stderr
    assert "inside the scan directory" in run_command(f"{command} --out scans/out").stderr
    (tmp_path / "scans/b.ply").write_text("ply")
    assert "--skip-bad" in run_command(f"{command} --out out").stderr
    assert not (tmp_path / "out").exists()
    assert run_command(f"{command} --out out --skip-bad").exit_code == 0
    assert pd.read_csv("out/morphs.csv")["file"].isna().tolist() == [False, True]


def test_check_draws_colors(scan, tmp_path):
    def count_skin_pixels(options):
        run_command(f"check scans --curves 8 --points 20 --out quality --force {options}")
        image = np.asarray(Image.open("quality/contact-sheet-01.png"), int)
        return (image[..., 0] > image[..., 2] + 20).sum()

    assert count_skin_pixels("--color") > 10 * count_skin_pixels("")
