from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.spatial import Delaunay, KDTree

import skdsf
from skdsf.io import read_scan
from skdsf.report import _analysis, _print_figures, write_analysis
from skdsf.surface import assemble_template, face_template

CLASSES = ["=1+1", "<i>$20k_$40k 男 \ue000" + " long" * 30]
MARKUP = "../<b>$x^$</b>"


@pytest.fixture(scope="module")
def study(mesh_study, draw_meshes):
    rows = np.arange(24)
    columns = {"sex": np.array(CLASSES)[rows % 2], "age": 20 + rows**2 % 37}
    study = mesh_study(draw_meshes(24), columns | {MARKUP: np.array(["<u>", "b"])[rows // 12]})
    study.excluded.loc[0] = "scan", "a.ply", "damaged"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(type(study), "findings", ["The <scanner> is a confound."])
        yield study


@pytest.fixture(scope="module")
def analysis(study):
    return skdsf.analyze(study, f"sex + {MARKUP}", n_permutations=19)


def test_write_analysis_saves_results_and_escapes_text(analysis, tmp_path, monkeypatch):
    monkeypatch.setattr(_print_figures, "_DPI", 30)
    out = tmp_path / "out"
    write_analysis(out, analysis, title="<script>")
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    assert {path.name for path in out.iterdir()} == set(_analysis.ANALYSIS_ENTRIES)
    subjects = pd.read_csv(out / "subjects.csv")
    assert subjects.columns[0] == "subject"
    assert subjects["sex"][0] == "'=1+1"
    assert pd.read_csv(out / "terms.csv").columns[:5].tolist() == ["term", "df", "r2", "f", "p"]
    table = pd.read_csv(out / "maps" / "sex.csv")
    assert_allclose(table["effect_mm"], analysis.maps["sex"]["effect_mm"])
    assert_allclose(read_scan(out / "maps" / "sex.ply").vertices, table[["x", "y", "z"]], atol=1e-4)
    assert (out / "figures" / "map_sex.pdf").read_bytes().startswith(b"%PDF")

    page = (out / "report.html").read_text("utf-8")
    assert not any(tag in page for tag in ("<b>", "<u>", "<script>", "<scanner>"))
    assert page.index("is a confound") < page.index("24 scans of 24 subjects")
    assert page.index("left out</a>: 1") < page.index("What explains shape")
    assert "19 random sign flips" in page
    assert "as [U+E000]" in page
    assert "url(data:font/otf;base64,T1RUT" in page


@pytest.mark.usefixtures("no_saved_figures")
def test_write_analysis_deletes_only_stale_outputs(analysis, study, tmp_path):
    write_analysis(tmp_path, analysis)
    (tmp_path / "figures" / "user.png").touch()
    write_analysis(tmp_path, skdsf.analyze(study, "age", n_permutations=19))
    assert {path.name for path in (tmp_path / "maps").iterdir()} == {"age.csv", "age.ply"}
    assert not list((tmp_path / "faces").glob("*_[FM].ply"))
    assert (tmp_path / "figures" / "user.png").exists()


@pytest.mark.usefixtures("no_saved_figures")
@pytest.mark.parametrize("points", ["landmarks", "foreign mesh"])
def test_write_analysis_reports_visits_and_groups_of_any_points(points, mesh_study, tmp_path):
    template = face_template()
    vertices = template.landmark_positions[: 20 if points == "landmarks" else 13]
    template = assemble_template(vertices, Delaunay(vertices[:, :2]).simplices)
    if points == "landmarks":
        mirror = KDTree(vertices).query(vertices * [-1, 1, 1])[1]
        template = replace(template, triangles=np.empty((0, 3), int), mirror=mirror)
    subjects, visits = np.divmod(np.arange(48), 3)
    columns = {"subject": subjects, "month": 6 * visits, "sex": np.array(["F", "M"])[subjects % 2]}
    meshes = vertices + np.random.default_rng(0).normal(0, 0.2, (48, *vertices.shape))
    meshes[:, 0, 1] += 2 * visits
    study = mesh_study(meshes, columns | {"site": np.array(["<u>", "b"])[subjects // 8]})
    study.template = template
    analysis = skdsf.analyze(study, "sex * poly(month, 2) + site", n_permutations=19)
    write_analysis(tmp_path, analysis, color_by="site")

    page = (tmp_path / "report.html").read_text("utf-8")
    assert "<u>" not in page
    assert ("<h2>Asymmetry" in page) == (points == "landmarks")
    assert all(f"figures/{name}.pdf" in page for name in ("trajectory_month", "groups_site", "r2"))
    assert len(pd.read_csv(tmp_path / "tables" / "scans.csv")) == 48
    table = pd.read_csv(tmp_path / "tables" / "displacements.csv").set_index(["effect", "vertex"])
    assert table["dy"]["poly(month, 2)[month 0 to 6]", 0] == pytest.approx(2, abs=0.6)
