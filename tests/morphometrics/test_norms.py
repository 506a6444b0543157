"""Norms, on meshes with a planted growth, dimorphism and variance."""

import zipfile

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.utils import Bunch

from skdsf import ConfoundError, NormativeModel, Scan, Study, load_model, save_model
from skdsf.morphometrics._norm_covariance import Sites, choose_sites, fit_covariance, whiten
from skdsf.surface import face_template

pytestmark = pytest.mark.compiled

TEMPLATE = face_template()
FACE = TEMPLATE.vertices


def compute_bump(x, y, width=15):
    """Return a forward displacement of 1 mm at the point (x, y)."""
    return np.outer(np.exp(-np.square(FACE[:, :2] - [x, y]).sum(axis=1) / width**2 / 2), [0, 0, 1])


def compute_mean_face(age, sex):
    dimorphism = 4 * (sex == "M") * compute_bump(0, 45)
    return (0.8 + age / 100) * (FACE + age / 5 * compute_bump(0, -70) + dimorphism)


def make_study(meshes, table, **options):
    return Study.from_meshes(meshes, TEMPLATE.triangles, table, **options)


@pytest.fixture(scope="module")
def cohort(draw_meshes):
    """Meshes whose variation doubles from age 5 to 25; the first 100 are the reference."""
    rng = np.random.default_rng(0)
    ages, sexes = np.r_[5, 25, rng.uniform(5, 25, 158)], ["F", "M"] * 80
    scales = (0.8 + ages / 100) * 2 ** ((ages - 15) / 20)
    variation = (draw_meshes(160) - FACE) * scales[:, None, None]
    meshes = np.array(list(map(compute_mean_face, ages, sexes, strict=True))) + variation
    names = [f"person{k}" for k in range(160)]
    table = pd.DataFrame({"file": names, "subject": names, "age": ages, "sex": sexes})
    return Bunch(meshes=meshes * rng.normal(1, 0.02, (160, 1, 1)), table=table)


@pytest.fixture(scope="module")
def norms(cohort):
    return NormativeModel("sex + age").fit(make_study(cohort.meshes[:100], cohort.table[:100]))


@pytest.fixture(scope="module")
def controls(norms, cohort):
    return norms.assess(make_study(cohort.meshes[100:], cohort.table[100:]))


def test_z_scores_are_standard_at_every_age(controls):
    for is_old in False, True:
        z = [a.map["z_score"] for a in controls if (a.covariates["age"] > 15) == is_old]
        assert np.std(z) == pytest.approx(1, abs=0.15)
    table = controls.table
    assert table[["size_z", "asymmetry_z", "dimorphism_z"]].std().between(0.6, 1.4).all()
    assert 25 < table["shape_percentile"].median() < 75
    assert (table["significant_fraction"] > 0).mean() < 0.2


def test_dimorphism_score_runs_from_female_to_male(controls, cohort):
    means = controls.table["dimorphism_score"].groupby(cohort.table["sex"][100:].to_numpy()).mean()
    assert means.tolist() == pytest.approx([0, 1], abs=0.15)


def test_predict_face_has_planted_size_and_shape(norms):
    actual, expected = norms.predict_face(age=20, sex="male"), compute_mean_face(20, "M")
    errors = actual - expected
    assert np.linalg.norm(errors - errors.mean(axis=0), axis=1).mean() < 0.8
    with pytest.raises(ValueError, match="outside the range"):
        norms.predict_face(age=26, sex="M")


def test_assess_locates_planted_deviation(norms, cohort):
    mesh = cohort.meshes[100] + 8 * compute_bump(35, -15, 10)
    (assessment,) = norms.assess(make_study(mesh[None], cohort.table[100:101]))
    significant = assessment.map.query("p <= 0.05 and deviation_mm > 0")
    assert np.abs(significant[["x", "y"]].median() - [35, -15]).max() < 10
    assert assessment.scores["shape_percentile"] > 99


def test_assess_ignores_estimated_vertices(norms, cohort):
    measured = np.tile(compute_bump(35, -15)[:, 2] < 0.3, (2, 1))
    meshes = cohort.meshes[[100, 100]]
    meshes[1, ~measured[1], 2] += 10
    table = cohort.table.iloc[[100, 100]].assign(file=["a", "b"])
    first, second = norms.assess(make_study(meshes, table, measured=measured))
    assert second.map["z_score"].isna().tolist() == (~measured[1]).tolist()
    assert second.scores["shape_percentile"] == pytest.approx(first.scores["shape_percentile"], 0.2)
    np.testing.assert_allclose(second.map["z_score"], first.map["z_score"], atol=0.01)


def test_assess_gives_reason_instead_of_figures(norms, cohort):
    table = cohort.table[100:104].assign(age=[30, None, 10, 10], sex=["F", "F", "other", "F"])
    result = norms.assess(make_study(cohort.meshes[100:104], table)).table
    for row, reason in enumerate(["age is 30, outside", "age is blank", "sex is 'other'"]):
        assert reason in result["note"][row]
    assert result.drop(columns=["scan", "note"]).notna().any(axis=1).tolist() == [0, 0, 0, 1]


def test_saved_model_holds_no_name_and_gives_same_result(norms, cohort, controls, tmp_path):
    save_model(norms, tmp_path / "norms.skdsf")
    with zipfile.ZipFile(tmp_path / "norms.skdsf") as archive:
        assert not any(b"person" in archive.read(name) for name in archive.namelist())
    study = make_study(cohort.meshes[100:102], cohort.table[100:102])
    actual = load_model(tmp_path / "norms.skdsf").assess(study).table
    pd.testing.assert_frame_equal(actual, controls.table[:2], atol=1e-4)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("age + size", "cannot be a term"),
        ("site", "need 5 in each category"),
        ("sex * spline(age, 5)", "needs 22 subjects"),
        ("age + months", "collinear"),
    ],
)
def test_fit_rejects_unfit_formula(cohort, formula, message):
    table = cohort.table[:20].assign(site=list("aaa" + 17 * "b"), months=12 * cohort.table["age"])
    with pytest.raises(ValueError, match=message):
        NormativeModel(formula).fit(make_study(cohort.meshes[:20], table))


def test_held_out_whitening_equals_refit():
    sites = Sites(choose_sites(TEMPLATE, FACE[:, 1] > 78), FACE, TEMPLATE)
    samples = np.random.default_rng(0).normal(0, 1e-3, (2, 12, len(sites.indices) // 2))
    residuals = samples - samples.mean(axis=1, keepdims=True)
    model, whitened, _ = fit_covariance(residuals, np.full(12, 1 / 12), sites)
    mean = samples[:, 1:].mean(axis=1, keepdims=True)
    ridge = np.linalg.inv(model.precisions) - residuals.mT @ residuals
    scatter = (samples[:, 1:] - mean).mT @ (samples[:, 1:] - mean)
    expected = (samples[:, :1] - mean) @ np.linalg.inv(scatter + ridge) / np.sqrt(1 + 1 / 11)
    np.testing.assert_allclose(whitened[:, :1], expected, rtol=1e-6)


def test_whiten_marginalises_missing_sites():
    rng = np.random.default_rng(0)
    factors, heights = rng.normal(size=(2, 9, 4)), rng.normal(size=8)
    model, mask = Bunch(precisions=factors.mT @ factors), np.array([1, 0, 1, 0, 1, 0, 0, 1], bool)
    blocks = np.kron([[1, 1], [1, -1]], np.eye(4)).reshape(2, 4, 8) / np.sqrt(2)
    covariance = (blocks.mT @ np.linalg.inv(model.precisions) @ blocks).sum(axis=0)
    samples = (blocks @ heights)[:, None]
    expected = heights[mask] @ np.linalg.solve(covariance[mask][:, mask], heights[mask])
    assert np.vdot(samples, whiten(samples, mask[None], model)) == pytest.approx(expected)


@pytest.fixture(scope="module")
def scan_table(faces):
    return pd.DataFrame({"scan": faces.scans, "age": faces.age})


def test_pipeline_classifies_z_scores(scan_table, faces):
    model = make_pipeline(NormativeModel("age"), LogisticRegression()).fit(scan_table, faces.sex)
    z_scores = model[0].transform(scan_table)
    assert np.abs(np.corrcoef(faces.age, z_scores[:, 0])[0, 1]) < 0.1
    assert model.score(scan_table, faces.sex) == 1
    assert len(model.predict(scan_table[:1].assign(age=faces.age.max() + 1))) == 1
    with pytest.raises(ValueError, match="outside the range"):
        model.predict(scan_table[:1].assign(age=300))


def test_assess_audits_recording(scan_table):
    norms = NormativeModel("age").fit(scan_table)
    clouds = scan_table.assign(scan=[Scan(scan.vertices) for scan in scan_table["scan"]])
    (assessment,) = norms.assess(clouds[:1])
    assert assessment.map is None
    assert "it is a cloud, not a mesh" in assessment.note
    assert norms.assess(clouds[:1], allow_confounds=True)[0].map is not None
    with pytest.raises(ConfoundError, match="Kind of scan"):
        norms.assess(clouds[:6])
