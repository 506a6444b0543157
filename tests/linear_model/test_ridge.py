import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.linear_model import Ridge, RidgeClassifierCV
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict

from skdsf import SubjectRidgeClassifier, SubjectRidgeRegressor
from skdsf.linear_model import _path


def make_repeat_scans(n_subjects, n_scans, n_features, seed, shift=2.0):
    """Return rows whose true log-odds is `shift` times the first feature."""
    rng = np.random.default_rng(seed)
    sex = np.arange(n_subjects) % 2
    faces = rng.normal(size=(n_subjects, n_features))
    faces[:, 0] += shift * (sex - 0.5)
    subjects = np.repeat(np.arange(n_subjects), n_scans)
    X = faces[subjects] + rng.normal(0, 0.05, (len(subjects), n_features))
    return X, sex[subjects], subjects


@pytest.mark.parametrize("n_features", [5, 60, 400])
@pytest.mark.parametrize("n_extra_scans", [0, 150], ids=["closed form", "one subject refitted"])
def test_held_out_errors_equal_refitting(n_features, n_extra_scans, monkeypatch):
    monkeypatch.setattr(_path, "VALUES_PER_BLOCK", 100)
    rng = np.random.default_rng(0)
    subjects = np.r_[rng.integers(12, size=30), np.full(n_extra_scans, 3)]
    n = len(subjects)
    X, targets = rng.normal(3, 2, (n, n_features)), rng.normal(1, size=(n, 3))
    weights, penalties = rng.uniform(0.2, 1, n), np.array([0.01, 3, 500.0])
    path = _path.RidgePath(X, targets, weights)
    assert path._is_cheaper_to_refit(np.bincount(subjects).max(), 3) == bool(n_extra_scans)
    assert path.variance == pytest.approx(np.trace(np.cov(X.T, aweights=weights, ddof=0)))
    actual = path.compute_held_out_errors(penalties, subjects), *path.solve(penalties)
    for penalty, errors, coef, intercept in zip(penalties, *actual, strict=True):
        reference = Ridge(penalty).fit(X, targets, weights)
        assert_allclose(
            np.c_[coef, intercept], np.c_[reference.coef_, reference.intercept_], atol=1e-7
        )
        for is_held_out in subjects == np.unique(subjects)[:, None]:
            reference.fit(X[~is_held_out], targets[~is_held_out], weights[~is_held_out])
            assert_allclose(
                errors[is_held_out],
                targets[is_held_out] - reference.predict(X[is_held_out]),
                atol=1e-6,
            )


def test_loo_predictions_match_leave_one_group_out():
    X, y, subjects = make_repeat_scans(20, 3, 8, seed=0)
    regressor = SubjectRidgeRegressor().fit(X, y, subjects)
    reference = Ridge(regressor.alpha_ * X.var(axis=0).sum() * 3)
    expected = cross_val_predict(reference, X, y, groups=subjects, cv=LeaveOneGroupOut())
    assert_allclose(regressor.loo_predictions_, expected, atol=1e-9)
    assert_allclose(regressor.predict(X), reference.fit(X, y).predict(X), atol=1e-9)

    classifier = SubjectRidgeClassifier().fit(X, y, subjects)
    calibration = np.polyfit(regressor.predict(X), classifier.decision_function(X), 1)
    assert_allclose(classifier.calibration_scores_, np.polyval(calibration, expected), atol=1e-7)


@pytest.mark.parametrize("n_features", [30, 3000])
def test_float32_matches_float64(n_features):
    """X is ill-conditioned (large offset, low rank, duplicate rows) and residuals are small."""
    rng = np.random.default_rng(0)
    modes = rng.normal(size=(300, 20)) / np.arange(1, 21)
    X = (100 + modes @ rng.normal(size=(20, n_features))).astype(np.float32)
    subjects = np.r_[:200, :50]
    y = modes[:, 10] / modes[:, 10].std() + rng.normal(0, 0.05, 300)
    single, double = (
        SubjectRidgeRegressor().fit(X[subjects].astype(dtype), y[subjects], subjects)
        for dtype in (np.float32, np.float64)
    )
    assert_allclose(single.predict(X), double.predict(X), atol=0.01)
    assert_allclose(single.loo_predictions_, double.loo_predictions_, atol=0.01)


def test_fit_does_not_copy_wide_input(monkeypatch):
    monkeypatch.setattr(_path, "VALUES_PER_BLOCK", 2**16)
    X = np.random.default_rng(0).normal(size=(100, 30_000)).astype(np.float32)
    tracemalloc.start()
    SubjectRidgeRegressor().fit(X, X[:, 0], range(100))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 2


@pytest.mark.parametrize("with_groups", [True, False])
def test_repeat_scans_do_not_bias_penalty_or_calibration(with_groups):
    X, y, subjects = make_repeat_scans(120, 5, 100, seed=0)
    new_X, new_y, _ = make_repeat_scans(4000, 1, 100, seed=1)
    model = SubjectRidgeClassifier().fit(X, y, subjects if with_groups else None)
    accuracy = model.score(new_X, new_y)
    assert accuracy > RidgeClassifierCV().fit(X, y).score(new_X, new_y) + 0.05
    assert model.predict_proba(new_X).max(axis=1).mean() == pytest.approx(accuracy, abs=0.06)


def test_decision_function_estimates_log_odds():
    X, y, subjects = make_repeat_scans(4000, 1, 2, seed=0)
    model = SubjectRidgeClassifier().fit(X, y, subjects)
    queries = [[-1, 0], [0, 1], [0.5, -1]]
    assert_allclose(model.decision_function(queries), [-2, 0, 1], atol=0.2)
    assert_allclose(model.predict_proba(queries)[:, 1], expit(model.decision_function(queries)))


def test_noise_gives_near_uniform_probabilities():
    X, y, subjects = make_repeat_scans(60, 3, 200, seed=0, shift=0)
    new_X = make_repeat_scans(500, 1, 200, seed=1, shift=0)[0]
    model = SubjectRidgeClassifier().fit(X, y, subjects)
    assert model.predict_proba(new_X).max(axis=1).mean() < 0.62


def test_decision_function_is_scale_invariant():
    X, y, subjects = make_repeat_scans(40, 1, 10, seed=0)
    model = SubjectRidgeClassifier().fit(X, y, subjects)
    in_metres = clone(model).fit(X / 1000, y, subjects)
    assert_allclose(in_metres.decision_function(X / 1000), model.decision_function(X), atol=1e-4)


@pytest.mark.parametrize("ridge", [SubjectRidgeClassifier, SubjectRidgeRegressor])
def test_fit_is_invariant_to_duplicate_scans(ridge):
    X, y, subjects = make_repeat_scans(80, 1, 10, seed=0)
    rows = np.r_[:80, [0] * 200]
    original, repeated = ridge().fit(X, y, subjects), ridge().fit(X[rows], y[rows], subjects[rows])
    assert_allclose(repeated.coef_, original.coef_, atol=1e-5)
    assert_allclose(repeated.intercept_, original.intercept_, atol=1e-5)


@pytest.mark.parametrize("n_features", [8, 600])
def test_subsampled_subject_has_loo_predictions(n_features):
    rng = np.random.default_rng(0)
    subjects = np.r_[:40, [0] * 999]
    X = rng.normal(size=(40, n_features))[subjects] + rng.normal(0, 0.2, (1039, n_features))
    y, weights = X[:, 0], 1 / np.bincount(subjects)[subjects]
    model = SubjectRidgeRegressor([0.1]).fit(X, y, subjects)
    reference = Ridge(0.1 * np.trace(np.cov(X.T, aweights=weights, ddof=0)))
    assert_allclose(model.predict(X), reference.fit(X, y, weights).predict(X), atol=0.01)
    is_subject = subjects == 0
    expected = reference.fit(X[~is_subject], y[~is_subject]).predict(X[is_subject])
    assert_allclose(model.loo_predictions_[is_subject], expected, atol=1e-3)


def test_classifier_supports_multiclass():
    X, y = load_iris(return_X_y=True)
    model = SubjectRidgeClassifier().fit(X, y, np.arange(150))
    assert model.decision_function(X).shape == (150, 3)
    assert model.score(X, y) > 0.8


@pytest.mark.parametrize(
    ("alphas", "y", "groups", "message"),
    [
        ([0, 1], "FFMM", None, "alphas must be positive"),
        (None, "FFFF", None, "1 class"),
        (None, "FFMM", "aaaa", "one subject"),
    ],
)
def test_fit_rejects_invalid_input(alphas, y, groups, message):
    with pytest.raises(ValueError, match=message):
        SubjectRidgeClassifier(alphas).fit(np.eye(4), list(y), groups and list(groups))
