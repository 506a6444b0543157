import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from skdsf import RadialCurveExtractor
from skdsf.evaluation import compare, evaluate, permutation_test
from skdsf.feature_extraction import CurveCoordinates


@pytest.mark.parametrize("score", ["accuracy", "balanced_accuracy", "auc"])
def test_compare_detects_better_model_in_either_order(make_table, score):
    data = make_table(60, signal=1.5)
    informative, dummy = (
        evaluate(model, *data, cv=3) for model in (GaussianNB(), DummyClassifier())
    )
    forward, reverse = (
        compare(informative, dummy, score=score),
        compare(dummy, informative, score=score),
    )
    assert forward.difference == pytest.approx(informative.scores.loc[score, "estimate"] - 0.5)
    assert 0 < forward.low < forward.difference < forward.high
    assert forward.p_value < 0.001
    assert reverse.high == pytest.approx(-forward.low)


def test_compare_is_paired(make_table):
    result = evaluate(GaussianNB(), *make_table(100, signal=0.5), cv=3)
    same = compare(result, result)
    assert (same.difference, same.p_value) == (0, 1)
    assert 0 < same.high < 0.025 < result.scores.loc["accuracy", "high"] - result.accuracy


def test_compare_rejects_other_scans_and_unknown_score(make_table):
    one, other = (evaluate(GaussianNB(), *make_table(seed=seed), cv=2) for seed in (0, 1))
    with pytest.raises(ValueError, match="same scans"):
        compare(one, other)
    with pytest.raises(ValueError, match="score must be"):
        compare(one, one, score="f1")


def test_compare_defaults_to_balanced_accuracy_if_imbalanced():
    y = np.arange(400) < 60
    data = np.random.default_rng(0).normal(size=(400, 1)) + 1.2 * y[:, None], y, range(400)
    balanced = evaluate(GaussianNB(priors=[0.5, 0.5]), *data, cv=5)
    dummy = evaluate(DummyClassifier(), *data, cv=5)
    assert compare(balanced, dummy, score="accuracy").difference < 0
    assert compare(balanced, dummy).low > 0.05


def test_permutation_test_detects_signal_and_ignores_identity(make_table):
    model, options = KNeighborsClassifier(1), {"cv": 2, "n_permutations": 19}
    data = make_table(signal=3)
    result = permutation_test(model, *data, **options)
    assert result.score == evaluate(model, *data, cv=2).scores.loc["balanced_accuracy", "estimate"]
    assert result.p_value == 0.05
    assert result.null_scores.mean() == pytest.approx(0.5, abs=0.06)
    assert permutation_test(model, *make_table(signal=0), **options).p_value > 0.1
    assert permutation_test(DummyClassifier(), *data, **options).p_value == 1


def test_permutation_test_accepts_scans_in_parallel(repeat_faces):
    model = make_pipeline(RadialCurveExtractor(12, 12), CurveCoordinates(), KNeighborsClassifier())
    options = {"y": repeat_faces.sex, "groups": repeat_faces.subjects, "cv": 2, "n_permutations": 3}
    from_scans = permutation_test(model, repeat_faces.scans, n_jobs=2, **options)
    from_curves = permutation_test(model[1:], repeat_faces.curves, **options)
    assert_array_equal(from_scans.null_scores, from_curves.null_scores)


@pytest.mark.parametrize("n_mixed", [1, 10])
def test_permutation_test_handles_mixed_design(make_table, n_mixed):
    X, y, subjects = make_table(signal=4)
    y[: 3 * n_mixed : 3] = np.where(y[: 3 * n_mixed : 3] == "F", "M", "F")
    test = permutation_test(GaussianNB(), X, y, subjects, cv=2, n_permutations=19)
    assert test.p_value == 0.05
    assert test.null_scores.mean() < 0.65


def test_significance_tests_support_regression(make_table):
    X, _, subjects = make_table(60)
    age = 40 + 10 * X[::3, 0].repeat(3) + np.tile([0, 1, 2], 60)  # a visit each year
    test = permutation_test(Ridge(), X, age, subjects, cv=2, n_permutations=19)
    assert test.score > 0.8 > 0.1 > test.null_scores.mean()
    assert test.p_value == 0.05
    informative, dummy = (evaluate(m, X, age, subjects, cv=3) for m in (Ridge(), DummyRegressor()))
    comparison = compare(informative, dummy)
    assert comparison.low < comparison.difference < comparison.high < -3
    assert compare(informative, dummy, score="r2").low > 0.5
    assert compare(informative, informative).p_value == 1
