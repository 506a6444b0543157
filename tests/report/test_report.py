import csv
import re

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline

from skdsf import FaceMeshExtractor, Procrustes, Study, make_dsf_classifier
from skdsf.datasets import make_faces
from skdsf.evaluation import _details, evaluate
from skdsf.io import write_csv
from skdsf.report import _figures, write_report
from skdsf.surface import face_template

pytestmark = pytest.mark.compiled


def test_write_csv_escapes_formulas(tmp_path):
    cells = {
        "=1+1": "'=1+1",
        " @SUM(A1)": "' @SUM(A1)",
        "-1+cmd|x": "'-1+cmd|x",
        "a;+b": "a;'+b",
        "-1": "-1",
        "a-b é": "a-b é",
    }
    write_csv(tmp_path / "t.csv", pd.DataFrame({"=x": list(cells), "number": -1.5}))
    with (tmp_path / "t.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.reader(file))
    assert rows == [["'=x", "number"], *([cell, "-1.5"] for cell in cells.values())]


@pytest.fixture(scope="module")
def scans():
    return make_faces(12, random_state=0, n_triangles=5000).scans


def test_report_shows_balanced_accuracy_if_imbalanced(scans, tmp_path):
    table = pd.DataFrame({"y": list("aaaaaaaaaabb"), "subject": [*range(11), 0]})
    study = Study(scans, table, target="y", confirm=[scans[-1].name])  # subject 0 has two faces
    result = evaluate(make_dsf_classifier("best"), study)
    write_report(tmp_path / "r.html", result, study)
    page = (tmp_path / "r.html").read_text("utf-8")
    balanced = result.scores["estimate"]["balanced_accuracy"]
    assert f"balanced accuracy is <strong>{balanced:.1%}" in page
    assert "a and b have too few subjects" in page
    assert page.count("<img") == 4  # ROC and calibration, the score, the bands, the score map


def test_report_escapes_text_and_is_self_contained(scans, tmp_path, monkeypatch):
    markup = '<img src="other.png">'
    table = pd.DataFrame({"y": ["<b>x</b>", "$\\nosuch$", "z"] * 4, markup: [markup, None] * 6})
    study = Study(scans, table.assign(subject=range(12)), target="y", by=[markup])
    result = evaluate(
        make_pipeline(FaceMeshExtractor(), Procrustes(), RidgeClassifier()), study, cv=2
    )
    monkeypatch.setattr(Study, "findings", [markup])
    options = {"title": markup, "settings": {markup: markup}, "others": {markup: result}}
    write_report(tmp_path / "r.html", result, study, **options)
    page = (tmp_path / "r.html").read_text("utf-8")
    assert f"<strong>{result.accuracy:.1%}</strong>" in page
    assert all(text in page for text in ("&lt;b&gt;x&lt;/b&gt;", "(blank)"))
    assert page.count("&lt;img") == 8
    assert page.index('class="finding"') < page.index('class="lead">')
    assert not re.search(r"<b>|<script|url\(|@import", page)
    assert set(re.findall(r'(?:src|href)="(.{5})', page)) == {"data:"}
    assert page.count("<img") == 3  # two contrasts, and the score map

    with pytest.raises(ValueError, match="Pass the Study"):
        write_report(tmp_path / "r.html", result, study.meshes)
    with pytest.raises(ValueError, match="not of this study"):
        write_report(tmp_path / "r.html", result, Study(scans, study.table[::-1], target="y"))


def test_maps_recover_planted_bump(mesh_study, draw_meshes, monkeypatch):
    calls = []
    monkeypatch.setattr(
        _figures, "_render_views", lambda _, *arguments, **__: calls.append(arguments)
    )
    meshes, dose = draw_meshes(40), np.tile([0, 20], 20)
    distances = np.linalg.norm(face_template().vertices[:, :2] - [0, 55], axis=1)
    meshes[..., 2] += 0.3 * dose[:, None] * np.exp(-(distances**2) / 128)
    study = mesh_study(meshes, {"dose": dose}, target="dose")
    result = evaluate(DummyClassifier(), dose[:, None], dose, range(40), cv=2)
    _figures.render_contrast(*_details.compute_contrasts(result, study, None), study.template)
    _figures.render_slope_map(*_details.compute_slope_map(study, None), "dose", study.template)
    (difference, classes), (slope, step) = calls
    assert (classes, step) == (
        "20 \N{MINUS SIGN} 0 (mm, outwards)",
        "mm outwards, for 10.1 more of dose",
    )
    assert difference[distances.argmin()] == pytest.approx(0.3 * 20, rel=0.15)
    assert slope[distances.argmin()] == pytest.approx(0.3 * 10.1, rel=0.15)


def test_maps_count_twins_once(mesh_study, draw_meshes):
    """With no true effect, counting each face six times would make most of it significant."""
    family = np.arange(12).repeat(6)
    meshes = draw_meshes(12)[family]
    columns = {"family": family, "sex": family % 2, "age": 20.5 + family}
    by_sex, by_age = (mesh_study(meshes, columns, target=y, twins="family") for y in ("sex", "age"))
    result = evaluate(DummyClassifier(), family[:, None], by_sex.target, by_sex.groups, cv=2)
    result.predictions["subject"] = by_sex.subjects
    (contrast,) = _details.compute_contrasts(result, by_sex, None)
    slopes, _ = _details.compute_slope_map(by_age, None)
    assert contrast.effect.significant(0.05).mean() < 0.01
    assert (slopes["p"] <= 0.05).mean() < 0.01


@pytest.mark.parametrize(
    ("scans", "expected", "paired"),
    [
        ("a1 b1 a2 b2 a3 a4 a5 b6 c1", "a1 b1 a2 b2", True),
        ("a1 b1 a2 a2 a3 b4 b5 c6", "a2 a2 a3 b4 b5", False),
        ("a1 b1 a2 a3 b4", "", False),
    ],
)
def test_contrast_selects_larger_design_subset(scans, expected, paired):
    scans = np.array(scans.split())
    tested = pd.DataFrame(map(list, scans), columns=["label", "subject"])
    rows, is_paired = _details._select_comparable_scans(tested, "a", "b")
    assert (scans[rows].tolist(), is_paired) == (expected.split(), paired)
