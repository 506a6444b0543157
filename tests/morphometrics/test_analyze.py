"""Tests that the analysis recovers effects planted in simulated meshes."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import skdsf
from skdsf.morphometrics._linear_model import Hypothesis
from skdsf.morphometrics._measures import compute_cohens_d, compute_repeatability
from skdsf.morphometrics._scores import SCORES
from skdsf.surface import face_template, place_landmarks

FACE = face_template().vertices
N_SUBJECTS = 60
IS_MALE = np.arange(N_SUBJECTS) % 2
SEX = np.array(["F", "M"])[IS_MALE]


def compute_distance(x, y):
    return np.linalg.norm(FACE[:, :2] - [x, y], axis=1)


def make_bump(x, y):
    """Return a forward displacement of 1 mm at a point and at its mirror image."""
    return np.exp(-(np.minimum(compute_distance(x, y), compute_distance(-x, y)) ** 2) / 128)[
        :, None
    ] * [0, 0, 1]


def compute_rms(displacements):
    return np.sqrt(np.square(displacements).sum(axis=-1).mean(axis=-1))


def scale_field(displacements, amplitudes):
    return np.multiply.outer(amplitudes, displacements)


BROW, CHIN, CHEEK = make_bump(25, 50), make_bump(0, -62), make_bump(45, -10)


@pytest.fixture(scope="module")
def truth():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "sex": SEX,
            "age": rng.uniform(20, 60, N_SUBJECTS) + 10 * IS_MALE,
            "scale": np.exp(0.07 * (IS_MALE - 0.5) + rng.normal(0, 0.03, N_SUBJECTS)),
            "masculinity": IS_MALE + rng.normal(0, 0.25, N_SUBJECTS),
        }
    )


@pytest.fixture(scope="module")
def meshes(draw_meshes, truth):
    """Meshes whose brow depends on masculinity, chin on age, and cheeks on size."""
    shapes = (draw_meshes(N_SUBJECTS) + 3 * FACE) / 4 + scale_field(
        4 * BROW, truth["masculinity"].to_numpy()
    )
    shapes += scale_field(0.1 * CHIN, truth["age"].to_numpy() - 45)
    shapes += scale_field(40 * CHEEK, truth["scale"].to_numpy() - 1)
    return shapes * truth["scale"].to_numpy()[:, None, None]


@pytest.fixture(scope="module")
def analysis(mesh_study, meshes, truth):
    return skdsf.analyze(mesh_study(meshes, dict(truth)), "sex + age", n_permutations=99)


def test_maps_recover_planted_effects(analysis):
    sex, age = analysis.maps["sex"], analysis.maps["age"]
    brow, chin = compute_distance(25, 50).argmin(), compute_distance(0, -62).argmin()
    assert sex["effect_mm"][brow] == pytest.approx(4, rel=0.3)
    assert age["effect_mm"][chin] == pytest.approx(0.1, rel=0.3)
    assert sex["p"][brow] == age["p"][chin] == 0.01
    assert abs(sex["effect_mm"][chin]) < 0.5
    assert analysis.terms["p"].tolist() == [0.01, 0.01]
    assert_allclose(sex.loc[sex["z"].idxmax(), ["x", "y", "z"]].tolist(), 0, atol=2)


def test_dimorphism_separates_size_and_allometry(analysis, truth):
    dimorphism, log_sizes = analysis.dimorphism, np.log(analysis.subjects["size"])
    assert np.corrcoef(analysis.subjects["size"], truth["scale"])[0, 1] > 0.99
    design = np.c_[IS_MALE, truth["age"], np.ones(N_SUBJECTS)]
    assert np.log(dimorphism.size["ratio"]) == pytest.approx(
        np.linalg.lstsq(design, log_sizes)[0][0]
    )
    assert dimorphism.size["low"] < np.exp(0.07) < dimorphism.size["high"]
    maps = dimorphism.maps
    assert_allclose(maps["allometric_mm"] + maps["nonallometric_mm"], maps["total_mm"], atol=1e-4)
    brow, cheek = compute_distance(25, 50).argmin(), compute_distance(45, -10).argmin()
    assert maps["allometric_mm"][cheek] > 1 > abs(maps["nonallometric_mm"][cheek])
    assert maps["nonallometric_mm"][brow] > 2.5 > 1.5 > abs(maps["allometric_mm"][brow])


def test_scores_span_unit_interval_and_track_masculinity(analysis, truth):
    table = analysis.subjects
    for score in "vector_score", "discriminant_score":
        assert_allclose(table.groupby("sex")[score].mean(), [0, 1], atol=0.08)
    for _, one_sex in table.groupby("sex"):
        assert one_sex["discriminant_score"].corr(one_sex["masculinity"]) > 0.6
        size_correlations = one_sex[list(SCORES)].corrwith(one_sex["size"])
        assert (
            size_correlations["vector_score"]
            > 0.45
            > abs(size_correlations["vector_score_nonallometric"])
        )


def test_distances_match_landmarks_and_t_test(analysis, meshes, mesh_study):
    landmarks = place_landmarks(meshes)
    widths = np.linalg.norm(landmarks["alare_left"] - landmarks["alare_right"], axis=1)
    assert_allclose(analysis.subject_distances["nose_width"], widths, rtol=1e-5)
    study = mesh_study(meshes, {"sex": SEX})
    table = skdsf.analyze(study, "sex", n_permutations=1).distances
    row = table.set_index("measure").loc["nose_width"]
    assert_allclose(
        row[["mean_F", "sd_F"]].tolist(), [widths[::2].mean(), widths[::2].std(ddof=1)], 1e-4
    )
    t = stats.ttest_ind(widths[1::2], widths[::2]).statistic
    assert row["cohens_d"] == pytest.approx(t * np.sqrt(4 / N_SUBJECTS), rel=1e-3)
    assert row["low"] > 0
    assert row["p"] < 0.01


def test_distance_comparison_matches_statsmodels(analysis, truth):
    api = pytest.importorskip("statsmodels.api")
    design = np.c_[IS_MALE, truth["age"], np.ones(N_SUBJECTS)]
    table = analysis.distances
    fits = [
        api.OLS(analysis.subject_distances[name].to_numpy(float), design).fit(
            "pinv", "HC2", use_t=True
        )
        for name in table["measure"]
    ]
    assert_allclose(table["difference"], [fit.params[0] for fit in fits], atol=1e-4)
    assert_allclose(table["mean_M"] - table["mean_F"], table["difference"], atol=1e-4)
    means = [fit.predict([0, truth["age"].mean(), 1])[0] for fit in fits]
    assert_allclose(table["mean_F"], means, atol=1e-4)
    stds = np.sqrt([fit.scale for fit in fits])
    assert_allclose(table["cohens_d"], table["difference"] / stds, atol=1e-4)
    assert_allclose(np.hypot(table["sd_F"], table["sd_M"]) / np.sqrt(2), stds, rtol=2e-3)
    # The degrees of freedom here are Satterthwaite's, which are fewer than the residual ones.
    assert_allclose(
        table[["low", "high"]], [fit.conf_int()[0] for fit in fits], rtol=0.02, atol=0.01
    )
    holm = api.stats.multipletests([fit.pvalues[0] for fit in fits], method="holm")[1]
    assert_allclose(np.log(table["p"]), np.log(holm), rtol=0.15, atol=0.02)


def test_cohens_d_interval_matches_noncentral_t():
    first = pd.Series(stats.norm.ppf(np.linspace(0.02, 0.98, 25)))
    hypothesis = Hypothesis(np.repeat([[0.0], [1], [1]], 25, axis=0), np.ones((75, 1)))
    d, low, high = compute_cohens_d(hypothesis, np.r_[first, first + 1, first + 1])
    to_t = np.sqrt(25 * 50 / 75)
    tails = stats.nct.sf(d * to_t, 73, np.array([low, high]) * to_t)
    assert_allclose(tails, [0.025, 0.975], atol=0.005)


def test_analyze_finds_no_shape_effect_of_pure_scaling(mesh_study, draw_meshes):
    meshes = draw_meshes(N_SUBJECTS // 2).repeat(2, axis=0) + 0.1 * (
        draw_meshes(N_SUBJECTS, seed=1) - FACE
    )
    meshes *= 1 + 0.07 * IS_MALE[:, None, None]
    result = skdsf.analyze(mesh_study(meshes, {"sex": SEX}), "sex", n_permutations=19)
    assert result.dimorphism.size["ratio"] == pytest.approx(1.07, abs=0.002)
    assert result.maps["sex"]["effect_mm"].abs().max() < 0.15
    assert result.terms["p"][0] > 0.5


def test_scores_are_cross_validated(mesh_study):
    # With thousands of independent coordinates, a model trained on all subjects has d near 50.
    meshes = FACE + np.random.default_rng(0).normal(0, 0.3, (N_SUBJECTS, *FACE.shape))
    result = skdsf.analyze(mesh_study(meshes, {"sex": SEX}), "sex", n_permutations=19)
    assert result.scores.set_index("measure").loc[list(SCORES), "cohens_d"].max() < 1.2
    assert result.subjects[list(SCORES)].stack().between(-1, 2).all()


def test_analyze_is_invariant_to_duplicate_scans(mesh_study, meshes, truth, analysis):
    rows = np.r_[:N_SUBJECTS, [3] * 40]
    columns = {"subject": rows} | dict(truth.iloc[rows].reset_index())
    duplicated = skdsf.analyze(mesh_study(meshes[rows], columns), "sex + age", n_permutations=99)
    assert_allclose(duplicated.terms[["r2", "f", "p"]], analysis.terms[["r2", "f", "p"]], rtol=1e-4)
    assert duplicated.subjects["n_scans"][3] == 41
    assert_allclose(duplicated.subjects["size"], analysis.subjects["size"])


def test_analyze_scores_third_class_with_reversed_contrast(mesh_study, meshes, truth):
    labels = np.where(np.arange(N_SUBJECTS) < 4, "other", SEX)
    study = mesh_study(meshes, {"sex": labels, "n_scans": 7})
    result = skdsf.analyze(study, "sex", contrast=("M", "F"), n_permutations=19)
    assert result.unmodelled["name"].tolist() == [0, 1, 2, 3]
    assert_allclose(
        result.subjects["discriminant_score"][:4], 1 - truth["masculinity"][:4], atol=0.5
    )
    assert result.maps["sex"]["effect_mm"][compute_distance(25, 50).argmin()] < -2.5
    assert result.dimorphism.size["ratio"] < 1
    assert result.subjects.loc[0, ["n_scans_in_table", "n_scans"]].tolist() == [7, 1]


def test_group_differences_recover_lengths_and_angles(mesh_study, draw_meshes):
    # Noise as large as the effects inflates the vectors' lengths; the correction removes that.
    group = np.arange(120) // 40
    ripples = np.sin(FACE[:, :1] / 3) * [[[0, 0, 1]], [[0, 1, 0]]]
    effects = np.array([ripples[0], 2 * ripples[0], ripples[1]]) * 0.5
    meshes = draw_meshes(120) + np.tile(IS_MALE, 2)[:, None, None] * effects[group]
    study = mesh_study(meshes, {"sex": np.tile(SEX, 2), "group": np.array(list("abc"))[group]})
    result = skdsf.analyze(study, "sex + group", n_permutations=19).dimorphism
    assert_allclose(result.groups["corrected_mm"], compute_rms(effects), rtol=0.25)
    assert (result.groups["length_mm"] > result.groups["corrected_mm"] + 0.03).all()
    parallel, *orthogonal = result.angles["corrected_degrees"]
    assert_allclose(orthogonal, 90, atol=15)
    assert np.cos(np.radians(parallel)) > 0.88  # 0.78 without the correction


def test_asymmetry_recovers_variance_components(mesh_study):
    rng, subjects = np.random.default_rng(0), np.arange(N_SUBJECTS) // 2
    directional = 0.5 * np.sin(FACE[:, :1] / 3) * [0, 0, 1]
    fluctuating = 0.4 * np.sin(FACE[:, :1] / 2) * [0, 0, 1]
    amplitudes = np.resize([-1.0, 1.0], N_SUBJECTS // 2)[subjects]
    meshes = (
        FACE
        + directional
        + scale_field(fluctuating, amplitudes)
        + rng.normal(0, 0.3, (N_SUBJECTS, *FACE.shape))
    )
    study = mesh_study(meshes, {"subject": subjects, "age": subjects**2})
    result = skdsf.analyze(study, "age", n_permutations=19)
    expected = [2 * compute_rms(directional), 2 * compute_rms(fluctuating), 0.3 * np.sqrt(6)]
    assert_allclose(result.asymmetry["rms_mm"], expected, rtol=0.08)
    expected_per_subject = 2 * compute_rms(directional + scale_field(fluctuating, amplitudes[::2]))
    assert_allclose(result.subjects["asymmetry_mm"], expected_per_subject, rtol=0.05)
    assert result.dimorphism is None
    assert result.subjects["vector_score"].isna().all()


def test_asymmetry_test_clusters_families(mesh_study, draw_meshes):
    meshes, age = draw_meshes(10), 20 + np.arange(10) ** 2
    family = np.arange(10).repeat(4)
    singletons = mesh_study(meshes, {"age": age})
    twins = mesh_study(meshes[family], {"age": age[family], "family": family}, twins="family")
    expected, result = (
        skdsf.analyze(study, "age", n_permutations=99) for study in (singletons, twins)
    )
    assert result.asymmetry["p"][0] == pytest.approx(expected.asymmetry["p"][0], abs=0.02)
    assert_allclose(result.asymmetry_map["p"], expected.asymmetry_map["p"], atol=0.03)


def test_asymmetry_map_detects_nose_deviation_off_midline(mesh_study, draw_meshes):
    meshes = draw_meshes(20) + 3 * make_bump(0, 0)[:, ::-1]
    result = skdsf.analyze(mesh_study(meshes, {"sex": SEX[:20]}), "sex", n_permutations=99)
    table, is_midline = result.asymmetry_map, FACE[:, 0] == 0
    assert table["effect_mm"][compute_distance(8, 0).argmin()] > 1
    assert table["p"][compute_distance(8, 0).argmin()] == 0.01
    assert table["p"][is_midline].unique().tolist() == [1]


def test_methods_count_excluded_scans(mesh_study, meshes):
    rows = [("scan", "a.ply", "damaged"), ("choice", "b.ply", "beard"), ("row", "c", "no scan")]
    excluded = pd.DataFrame(rows, columns=["kind", "name", "reason"])
    study = mesh_study(meshes[:8], {"sex": SEX[:8]}, excluded=excluded)
    methods = skdsf.analyze(study, "sex", n_permutations=9).methods
    assert "8 scans of 8 subjects" in methods
    assert "after 2 had been left out" in methods
    assert "cropped" not in methods


def test_analyze_skips_estimated_vertices(mesh_study, meshes):
    chin = compute_distance(0, -70) < 20
    measured = ~((IS_MALE[:, None] == 1) & chin)
    study = mesh_study(meshes + scale_field(8 * CHIN, IS_MALE), {"sex": SEX}, measured)
    result = skdsf.analyze(study, "sex", n_permutations=19)
    assert_array_equal(result.maps["sex"]["measured"], ~chin)
    assert (result.maps["sex"]["p"][chin] == 1).all()
    assert_array_equal(result.subject_distances["face_height"].isna(), IS_MALE == 1)


def test_repeatability_matches_intraclass_correlation():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(30, 1)) + rng.normal(0, 0.7, (30, 3))
    f, subjects = stats.f_oneway(*values).statistic, np.arange(90) // 3
    repeatability = compute_repeatability(pd.Series(values.ravel()), subjects, np.zeros(30))
    assert repeatability == pytest.approx((f - 1) / (f + 2))
    class_codes = np.arange(30) % 2.0
    shifted = pd.Series(values.ravel() + 50 * class_codes[subjects])
    assert compute_repeatability(shifted, subjects, class_codes) == pytest.approx(
        repeatability, abs=0.05
    )
