import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn import metrics
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier

from skdsf import MaxVoteFusion
from skdsf.evaluation import _scores, evaluate
from skdsf.evaluation._result import assign_sd_bands


@pytest.fixture
def fusion(make_table):
    model = MaxVoteFusion([("bayes", GaussianNB()), ("near", KNeighborsClassifier(10))])
    return evaluate(model, *make_table(), cv=4)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_weighted_scores_match_sklearn(n_classes):
    rng = np.random.default_rng(0)
    labels, weights = rng.integers(n_classes, size=80), rng.poisson(size=(3, 80)).astype(float)
    votes = rng.multinomial(6, np.full(n_classes, 1 / n_classes), 80) / 6  # with many ties
    predicted, truth = votes.argmax(axis=1), np.eye(n_classes)[labels]
    for score, reference, arguments in [
        (_scores.make_accuracy(labels, predicted), metrics.accuracy_score, (labels, predicted)),
        (
            _scores.make_balanced_accuracy(labels, predicted),
            metrics.balanced_accuracy_score,
            (labels, predicted),
        ),
        (_scores.make_auc(labels, votes), metrics.roc_auc_score, (truth, votes)),
    ]:
        assert_allclose(
            score.weighted(weights), [reference(*arguments, sample_weight=w) for w in weights]
        )


def test_interval_matches_wilson_for_independent_scans():
    labels = np.arange(400) % 2
    predicted = np.where(np.arange(400) < 320, labels, 1 - labels)
    actual = _scores.compute_interval(
        _scores.make_accuracy(labels, predicted), np.arange(400), overlap=0
    )
    expected = stats.binomtest(320, 400).proportion_ci(method="wilson")
    assert_allclose(actual, [0.8, *expected], atol=0.002)


def test_intervals_ignore_duplicate_scans(make_table):
    X, y, subjects = make_table(repeats=1)
    original = evaluate(GaussianNB(), X, y, subjects, cv=4)
    duplicated = evaluate(GaussianNB(), X.repeat(5, axis=0), y.repeat(5), subjects.repeat(5), cv=4)
    assert_allclose(original.scores, duplicated.scores, atol=0.005)


@pytest.mark.parametrize("value", [0.5, 0.7, 0.9])
def test_dependence_matches_squared_correlation(value):
    margins = stats.norm.ppf(np.linspace(0, 1, 200_001)[1:-1])
    signs = margins + stats.norm.ppf(value) > 0
    ranks = stats.norm.cdf(margins + np.sqrt(2) * stats.norm.ppf(value))
    actual = _scores._compute_sign_dependence(value), _scores._compute_rank_dependence(value)
    assert_allclose(actual, np.corrcoef([margins, signs, ranks])[0, 1:] ** 2, atol=0.002)


@pytest.mark.parametrize(("n_rare", "repeats"), [(2, 1), (2, 4), (3, 1), (5, 2)])
def test_intervals_cover_chance_for_rare_class(n_rare, repeats):
    subjects, n_misses = np.arange(30).repeat(repeats), 0
    for seed in range(8):
        X = np.random.default_rng(seed).normal(size=(30, 5))[subjects]
        scores = evaluate(LogisticRegression(), X, subjects < n_rare, subjects, cv=5).scores
        n_misses += (~((scores["low"] < 0.5) & (scores["high"] > 0.5)))[1:].any()
    assert n_misses <= 2


def test_headline_is_balanced_accuracy_if_imbalanced():
    sex = np.repeat(["F", "M"], [73, 13])
    result = evaluate(DummyClassifier(), np.zeros((86, 1)), sex, range(86), cv=5)
    lines = [" ".join(line.split()) for line in str(result).splitlines()]
    assert lines[1].startswith("balanced accuracy 50.0%")
    assert lines[4].startswith("recall of F 100.0%")
    assert lines[5].startswith("recall of M 0.0%")
    assert lines[6] == "majority rate 84.9%"


def test_accuracy_by_bins_numeric_column(fusion):
    by_age = fusion.accuracy_by(np.arange(20, 60).repeat(3))
    assert by_age.index.tolist() == ["20 to 29", "30 to 39", "40 to 49", "50 to 59"]
    assert by_age["n_subjects"].tolist() == [10] * 4
    assert len(fusion.accuracy_by("subject")) == 40


def test_regression_scores_match_sklearn_and_ignore_duplicates(make_table):
    X, _, subjects = make_table(100, repeats=1)
    age = np.round(40 + 10 * X[:, 0] + np.random.default_rng(1).normal(0, 5, 100))
    result = evaluate(LinearRegression(), X, age, subjects, cv=5)
    predicted = result.predictions["predicted"]
    references = metrics.mean_absolute_error, metrics.root_mean_squared_error, metrics.r2_score
    assert_allclose(result.scores["estimate"], [score(age, predicted) for score in references])
    errors = np.abs(predicted - age)
    expected = stats.t.interval(0.95, 99, errors.mean(), stats.sem(errors))
    assert_allclose(result.scores.loc["mae", ["low", "high"]], expected, rtol=0.03)
    duplicated = evaluate(
        LinearRegression(), *(a.repeat(3, axis=0) for a in (X, age, subjects)), cv=5
    )
    assert_allclose(duplicated.scores, result.scores)
    assert result.error_by("label")["n_scans"].sum() == 100
    assert "mean absolute error" in str(result)


@pytest.mark.parametrize(
    ("error", "expected"), [(2500, " 2,500 "), (7.5, " 7.50 "), (0.02, " 0.0200 ")]
)
def test_regression_summary_has_no_exponent(error, expected):
    labels = error * np.tile([-1.0, 1.0], 10)
    dummy = DummyRegressor(strategy="constant", constant=0)
    result = evaluate(dummy, np.zeros((20, 1)), labels, range(20), cv=2)
    assert expected in str(result).splitlines()[1]


def test_intervals_widen_only_for_cross_validation(make_table):
    result = evaluate(GaussianNB(), *make_table(100, signal=0), cv=4)
    one_split = type(result)(result.predictions.assign(fold=0), result.classes, (), result.n_scans)
    widths = [item.scores["high"] - item.scores["low"] for item in (result, one_split)]
    assert (widths[0] > 1.15 * widths[1]).all()


def test_perfect_score_has_nonzero_interval(make_table):
    scores = evaluate(GaussianNB(), *make_table(20, signal=30), cv=2).scores
    assert (scores[["estimate", "high"]] == 1).all(axis=None)
    assert scores["low"].between(0.8, 0.85).all()


def test_summary_shows_counts_and_scores(fusion):
    assert "120 held-out scans of 40 subjects, in 4 folds" in str(fusion)
    assert f"{fusion.accuracy:.1%}" in str(fusion)
    area = metrics.roc_auc_score(fusion.predictions["label"], fusion.predictions["vote_M"])
    assert fusion.scores.loc["auc", "estimate"] == pytest.approx(area)


def test_accuracy_by_accepts_column_or_values(fusion):
    table = fusion.predictions
    assert_allclose(fusion.accuracy_by("label")["accuracy"], table.groupby("label").correct.mean())
    site = pd.Series(["b"] * 60 + ["a"] * 57 + [None] * 3, index=range(120, 0, -1), name="site")
    by_site = fusion.accuracy_by(site)
    assert (by_site.index.name, *by_site.index[:2]) == ("site", "a", "b")
    assert by_site[["n_scans", "n_subjects"]].to_numpy().tolist() == [[57, 19], [60, 20], [3, 1]]
    assert by_site.loc["b", "accuracy"] == pytest.approx(table["correct"][:60].mean())
    assert by_site.iloc[-1][["low", "high"]].tolist() == [0, 1]


def test_accuracy_by_aligns_values_with_tested_scans(make_table):
    X, y, subjects = make_table()
    result = evaluate(GaussianNB(), X, y, subjects, cv=[(np.arange(90), np.arange(90, 120))])
    assert list(result.accuracy_by(subjects).index) == list(range(30, 40))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_sd_bands_include_upper_edge(dtype):
    bands = assign_sd_bands(pd.Series(np.array([40, 50, 60, 61, 70, 80, 81, 90, 100], dtype) / 100))
    assert bands.cat.codes.tolist() == [0, 1, 1, 2, 2, 3, 4, 4, 5]


def test_views_have_accuracy_bands_and_error_correlation(fusion):
    table = fusion.predictions
    errors = [table[f"predicted_{view}"] != table["label"] for view in fusion.views]
    assert_allclose(fusion.accuracy_by_view()["accuracy"], 1 - np.mean(errors, axis=1))
    assert_allclose(fusion.error_correlation(), np.corrcoef(errors))
    is_confident = table["sd_magnitude_near"] > 0.95
    top = fusion.accuracy_by_sd("near").loc["(0.9, 1.0]"]
    assert_allclose(
        top[["n_scans", "accuracy"]], [is_confident.sum(), 1 - errors[1][is_confident].mean()]
    )
    assert fusion.accuracy_by_sd()["n_scans"].sum() == 120


def test_result_rejects_invalid_arguments(fusion, make_table):
    with pytest.raises(ValueError, match="no column 'age'"):
        fusion.accuracy_by("age")
    with pytest.raises(ValueError, match="each of the 120 scans"):
        fusion.accuracy_by([1, 2])
    with pytest.raises(ValueError, match="view must be"):
        fusion.accuracy_by_sd("avg")
    with pytest.raises(ValueError, match="no probabilities"):
        evaluate(RidgeClassifier(), *make_table(), cv=2).accuracy_by_sd()
