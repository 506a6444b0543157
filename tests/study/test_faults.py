"""One fault at a time is planted in an otherwise valid study."""

import re

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from skdsf import ConfoundError, Scan, Study, analyze, evaluate, make_dsf_classifier
from skdsf.cli import main
from skdsf.datasets import make_faces
from skdsf.io import write_mesh
from skdsf.morphometrics import check_model
from skdsf.report import write_analysis
from skdsf.surface import compute_expression_modes

pytestmark = pytest.mark.compiled

N = 24
IS_CASE = np.arange(N) % 2 == 0


@pytest.fixture(scope="module")
def cohort():
    return make_faces(N, 2, random_state=1, n_triangles=6000)


@pytest.fixture
def scans(cohort):
    return cohort.scans[::2]


@pytest.fixture
def table(cohort):
    return pd.DataFrame(
        {
            "file": [f"{k}.ply" for k in range(N)],
            "subject": range(N),
            "sex": cohort.sex[::2],
            "age": cohort.age[::2],
            "status": np.where(IS_CASE, "case", "control"),
        }
    )


def scale_scan(scan, factor):
    return Scan(scan.vertices * factor, scan.triangles)


def add_repeats(table, subjects, **columns):
    files = [f"repeat{k}.ply" for k in range(len(subjects))]
    return pd.concat([table, table.iloc[subjects].assign(file=files, **columns)])


def check_formula(study, formula, contrast=None):
    return study.check(audit=check_model(study, formula, contrast))


def test_check_accepts_repeats_with_expressions(cohort, table):
    rows = table.iloc[cohort.subjects].drop(columns="file")
    study = Study(cohort.scans, rows, target="status").check()
    assert (len(study.scans), study.findings) == (2 * N, [])


@pytest.mark.parametrize("factor", [0.72, 0.8 / 25.4, 1.33])
def test_check_names_scan_at_wrong_scale(scans, table, factor):
    scans[3] = scale_scan(scans[3], factor)
    with pytest.raises(ValueError, match=r"result:\n  3.ply: [^\n]*times[^\n]*\nCorrect"):
        Study(scans, table, skip_bad=True).check()
    (finding,) = Study(scans, table, confirm=["3.ply"]).check().findings
    assert "confirmed" in finding
    assert "3.ply" in finding


@pytest.mark.parametrize(("column", "per_year"), [("age", 1), ("Age (months)", 12)])
def test_check_judges_size_by_age(scans, table, column, per_year):
    scans[3] = scale_scan(scans[3], 0.72)
    ages = table.pop("age").mask(table.index == 3, 2.5) * per_year
    assert not Study(scans, table.assign(**{column: ages})).check().findings


def test_analyze_names_cell_until_confirmed(scans, table):
    table.loc[5, "age"] = 190
    with pytest.raises(ValueError, match=r"5\.ply:age: age is 190"):
        analyze(Study(scans, table), "age")
    for name in "5.ply:age", "age":
        assert "age is 190" in check_formula(Study(scans, table, confirm=name), "age").findings[0]
    assert not check_formula(Study(scans, table), "status").findings


def test_command_line_confirms_misspelt_class(scans, table, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "scans").mkdir()
    for name, scan in zip(table["file"][:10], scans, strict=False):
        write_mesh(tmp_path / "scans" / name, scan)
    table.loc[[1, 3], "status"] = "contorl"
    table[:10].to_csv("labels.csv", index=False)
    command = (
        "train scans --labels labels.csv --target status --out model.skdsf --confirm 1.ply:status"
    )
    result = CliRunner().invoke(main, command)
    assert result.exit_code == 1
    assert "result:\n  3.ply:status: status is 'contorl'" in result.output
    result = CliRunner().invoke(main, f"{command} --confirm 3.ply:status")
    assert result.exit_code == 0
    assert "were confirmed" in result.output


def test_check_names_other_person_among_repeats(cohort, scans, table):
    scans, table = [*scans[:-1], cohort.scans[-2]], add_repeats(table[:-1], [4])
    with pytest.raises(ValueError, match=r"repeat0\.ply: .* same person as 4\.ply"):
        Study(scans, table).check()
    assert len(Study(scans, table, confirm=["4.ply"]).check().scans) == N


def test_check_counts_exports_of_one_capture_once(cohort, scans, table):
    mesh = scans[0]
    corners = mesh.vertices[mesh.triangles].reshape(-1, 3)
    unwelded = Scan(corners.round(2) / 1000, np.arange(len(corners)).reshape(-1, 3))
    cloud = Scan(Rotation.from_rotvec([0.2, 0.1, 0]).apply(np.array(mesh.vertices)))
    scans = [cloud, *scans[1:], mesh, unwelded, cohort.scans[1]]
    study = Study(scans, add_repeats(table, [0, 0, 0])).check()
    assert study.excluded["name"].tolist() == ["0.ply", "repeat1.ply"]
    assert study.names[study.subjects == 0].tolist() == ["repeat0.ply", "repeat2.ply"]
    assert len(study.meshes) == N + 1


def test_model_rejects_number_that_varies_within_few_subjects(table):
    table = add_repeats(table.assign(month=0), [0, 1, 2], month=[6, 12, 0])
    table["age"] += table["month"] > 0
    study = Study(table["file"], table)
    with pytest.raises(ValueError, match="'month' differs between the scans of subject 0"):
        check_model(study, "month", None)
    assert check_model(study, "age", None).columns == (("age", "number"),)
    study.table["age"] += study.month
    with pytest.raises(ValueError, match="'age' differs"):
        check_model(study, "age", None)


def convert_units(scans, mask):
    """Return the scans of a second scanner, which writes metres, where `mask` is true."""
    return [scale_scan(s, 0.001) if m else s for s, m in zip(scans, mask, strict=True)]


def test_audit_compares_only_modelled_subjects(scans, table):
    scans, is_other = convert_units(scans, IS_CASE), np.arange(N) >= 16
    contrast = "control", "case"
    table["status"] = table["status"].mask(is_other, "relative")
    with pytest.raises(ConfoundError, match="Unit"):
        check_formula(Study(scans, table), "status", contrast)
    table["status"] = np.where(IS_CASE, "relative", np.resize(np.repeat(contrast, 2), N))
    (finding,) = check_formula(Study(scans, table), "status", contrast).findings
    assert "too small to audit status" in finding


def test_audit_allows_scanner_as_term(scans, table):
    is_second = IS_CASE ^ (np.arange(N) < 2)
    study = Study(convert_units(scans, is_second), table.assign(scanner=is_second))
    with pytest.raises(ConfoundError, match="named scanner or site"):
        check_formula(study, "status")
    analysis = analyze(study, "scanner + status", n_permutations=3)
    assert analysis.dimorphism.column == "status"
    assert "adjusts for scanner" in analysis.findings[0]
    study.table["scanner"] = np.arange(N) < N // 2  # does not explain the recording
    with pytest.raises(ConfoundError, match="tell status"):
        check_formula(study, "scanner + status")
    study.table["scanner"] = IS_CASE
    with pytest.raises(ValueError, match="collinear"):
        check_formula(study, "scanner + status")


def test_audit_detects_smile_unless_it_is_target(cohort, scans, table):
    for k in np.flatnonzero(IS_CASE):
        points = cohort.frames[2 * k].to_face(scans[k].vertices)
        points = points + compute_expression_modes(points)["smile"]
        scans[k] = Scan(points, scans[k].triangles)
    with pytest.raises(ConfoundError, match=r"Smile.* of scans with status case"):
        Study(scans, table, target="status").check()
    table = table.rename(columns={"status": "expression"})
    assert not Study(scans, table, target="expression").check().findings


def test_audit_detects_posture_unless_it_is_target(scans, table):
    table["posture"] = np.where(IS_CASE, "supine", "seated")
    with pytest.raises(ConfoundError, match="posture: supine in 100%"):
        Study(scans, table, target="status").check()
    scans[::2] = [Scan(s.vertices[:, [0, 2, 1]] * [1, 1, -1], s.triangles) for s in scans[::2]]
    with pytest.raises(ConfoundError, match="lying down"):
        Study(scans, table.drop(columns="posture"), target="status").check()
    assert not Study(scans, table.drop(columns="status"), target="posture").check().findings


def test_shape_only_analysis_ignores_each_scale(scans, table, tmp_path, no_saved_figures):
    scans, table = scans[:8], table[:8]
    factors = [0.72, 1.3, 3.7, 0.0042, 1, 0.3, 40, 0.001]
    study = Study(
        list(map(scale_scan, scans, factors, strict=True)), table, target="status", shape_only=True
    )
    analysis = analyze(study, "status", n_permutations=3)
    expected = analyze(Study(scans, table), "status", n_permutations=3)
    assert_allclose(analysis.terms["r2"], expected.terms["r2"], atol=0.02)
    distances = expected.subject_distances.set_index("subject")
    percentages = 100 * distances.div(expected.subjects["size"], axis=0)
    lengths = analysis.distances.query("unit == '% of size'")["measure"]
    assert_allclose(analysis.subject_distances[lengths], percentages[lengths], rtol=0.05)
    assert analysis.subjects["size"].isna().all()
    assert analysis.dimorphism.size.isna().all()
    assert "Size of" not in str(analysis)
    write_analysis(tmp_path, analysis)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "percentages of centroid size, and not mm" in page
    assert not re.search(r"times the size|Allometry|size \(mm\)", page)
    with pytest.raises(ValueError, match="size is not measured"):
        analyze(study, "status + size")
    with pytest.raises(ValueError, match="only to analyze"):
        evaluate(make_dsf_classifier("best"), study, cv=2)
