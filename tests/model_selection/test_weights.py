"""Subjects have equal weight, unless sample_weight or class_weight is passed."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from skdsf import (
    CFSSelector,
    DimorphismScore,
    MaxVoteFusion,
    SDGroupedForest,
    SubjectForestClassifier,
    SubjectRidgeClassifier,
)
from skdsf.model_selection._subjects import compute_scan_weights

pytestmark = pytest.mark.compiled

FOREST = SubjectForestClassifier(200, min_samples_leaf=20, random_state=0)
parametrize_classifiers = pytest.mark.parametrize(
    "classifier",
    [
        SubjectRidgeClassifier(),
        FOREST,
        SDGroupedForest(FOREST, threshold=1),
        MaxVoteFusion([("forest", FOREST), ("ridge", SubjectRidgeClassifier())], "mean"),
        DimorphismScore(SubjectRidgeClassifier()),
    ],
    ids=lambda classifier: type(classifier).__name__,
)


@parametrize_classifiers
def test_classifier_is_invariant_to_repeated_scans(classifier, make_cohort):
    X, y, subjects = make_cohort(80, 1, effect=1.2, n_features=4)
    X_new, y_new, _ = make_cohort(2000, 1, effect=1.2, n_features=4, seed=1)
    outlier = np.where(y == "F", X.sum(axis=1), -np.inf).argmax()  # the F row nearest to class M
    rows = np.r_[:80, [outlier] * 200]
    jitter = np.random.default_rng(0).normal(0, 0.05, X[rows].shape) * (rows == outlier)[:, None]
    baseline = clone(classifier).fit(X, y, subjects)
    repeated = clone(classifier).fit(X[rows] + jitter, y[rows], subjects[rows])
    assert baseline.score(X_new, y_new) > 0.75
    assert repeated.score(X_new, y_new) == pytest.approx(baseline.score(X_new, y_new), abs=0.03)
    assert np.abs(repeated.predict_proba(X_new) - baseline.predict_proba(X_new)).mean() < 0.05


@parametrize_classifiers
def test_balanced_weights_centre_decision_boundary(classifier):
    rng = np.random.default_rng(0)
    y = np.arange(1000) < 150
    X, subjects = rng.normal(y - 0.5, 1)[:, None], np.arange(1000)
    X_new = rng.normal(0, 1, (2000, 1))  # half on each side of the midpoint
    assert clone(classifier).fit(X, y, subjects).predict(X_new).mean() < 0.2
    for model in (
        clone(classifier).set_params(class_weight="balanced").fit(X, y, subjects),
        clone(classifier).set_params(class_weight={True: 17, False: 3}).fit(X, y, subjects),
        clone(classifier).fit(X, y, subjects, sample_weight=np.where(y, 17, 3)),
    ):
        assert model.predict(X_new).mean() == pytest.approx(0.5, abs=0.15)


@parametrize_classifiers
def test_classifier_ignores_zero_weight_rows(classifier, make_cohort):
    X, y, subjects = make_cohort(400, 1, effect=3, n_features=4)
    is_wrong = np.arange(400) >= 120
    corrupted = np.where(is_wrong, np.where(y == "F", "M", "F"), y)
    assert clone(classifier).fit(X, corrupted, subjects, sample_weight=~is_wrong).score(X, y) > 0.9


def test_selector_is_robust_to_repeated_scans(make_cohort):
    X, y, subjects = make_cohort(80, 1, effect=0)
    X[:, 3] += 4 * (y == "M")
    rows = np.r_[:80, [0] * 200]
    assert CFSSelector().fit(X[rows], y[rows]).scores_.astype(bool).sum() > 10
    selector = CFSSelector().fit(X[rows], y[rows], subjects[rows])
    assert selector.scores_.argmax() == 3
    assert selector.support_.sum() <= 3


def test_balanced_weights_count_subjects():
    subjects, y = np.array([0, 0, 0, 0, 1, 2]), list("FFFFMM")
    assert_allclose(compute_scan_weights(subjects, None, "balanced", y), [0.375] * 4 + [0.75] * 2)
    assert_array_equal(compute_scan_weights(subjects, [1, 0, 0, 0, 1, 1]), [1, 0, 0, 0, 1, 1])


@pytest.mark.parametrize(
    ("sample_weight", "class_weight", "message"),
    [
        ([1, 1], None, "one value for each of the 4 rows"),
        ([1, 1, 1, -1], None, "not negative"),
        ([1, 1, 1, np.nan], None, "finite"),
        ([0, 0, 0, 0], None, "zero for every row"),
        (None, "even", "class_weight must be a dict"),
        (None, {"F": -1, "M": 1}, "not negative"),
    ],
)
@parametrize_classifiers
def test_classifier_rejects_invalid_weights(classifier, sample_weight, class_weight, message):
    model = clone(classifier).set_params(class_weight=class_weight)
    with pytest.raises(ValueError, match=message):
        model.fit(np.eye(4), list("FFMM"), range(4), sample_weight)
