import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import train_test_split

from skdsf import SubjectForestClassifier


@pytest.mark.parametrize("load", [load_breast_cancer, load_digits])
@pytest.mark.compiled
def test_forest_matches_sklearn_accuracy(load):
    X, X_test, y, y_test = train_test_split(*load(return_X_y=True), test_size=0.7, random_state=0)
    score, reference_score = (
        forest(random_state=0).fit(X, y).score(X_test, y_test)
        for forest in (SubjectForestClassifier, RandomForestClassifier)
    )
    assert score > reference_score - 0.015


@pytest.mark.compiled
def test_oob_votes_do_not_leak_identity(make_cohort):
    X, y, subjects = make_cohort(100, 4, effect=0)

    def compute_accuracy(groups):
        forest = SubjectForestClassifier(random_state=0).fit(X, y, groups)
        return np.mean(forest.classes_[forest.oob_votes_.argmax(axis=1)] == y)

    assert compute_accuracy(subjects) < 0.6 < 0.9 < compute_accuracy(None)


def test_oob_votes_ignore_own_label(make_cohort):
    X, y, subjects = make_cohort(30, 2)
    rows = subjects == 0
    first, second = (
        SubjectForestClassifier(random_state=0).fit(X, labels, subjects).oob_votes_
        for labels in (y, np.where(rows, "M", y))
    )
    assert_array_equal(first[rows], second[rows])
    assert (first[~rows] != second[~rows]).any()


def test_oob_votes_accept_any_rows(make_cohort):
    X, y, subjects = make_cohort(200, 2, n_features=1)
    names = [f"s{subject}" for subject in subjects]
    forest = SubjectForestClassifier(max_depth=2, random_state=0).fit(X, y, names)
    assert_array_equal(forest.predict_oob_votes(X[::-1], names[::-1]), forest.oob_votes_[::-1])
    assert_array_equal(forest.predict_oob_votes(X, ["new"] * 400), forest.predict_proba(X))
    weights = forest.subject_weights_
    assert_allclose(
        [weights.mean(), weights.var(), np.mean(weights == 0)], [1, 1, 0.368], rtol=0.04
    )


def test_forest_depends_on_seed_not_n_jobs(make_cohort):
    X, y, _ = make_cohort(80, 1)
    serial, threaded, reseeded = (
        SubjectForestClassifier(random_state=seed, n_jobs=n_jobs).fit(X, y)
        for seed, n_jobs in [(0, None), (0, 2), (1, None)]
    )
    assert_array_equal(serial.predict_proba(X + 1), threaded.predict_proba(X + 1))
    assert_array_equal(serial.feature_importances_, threaded.feature_importances_)
    assert (serial.oob_votes_ != reseeded.oob_votes_).any()


@pytest.mark.compiled
def test_forest_detects_rare_class_in_tail():
    X = np.exp(3 * np.random.default_rng(0).normal(size=(2000, 3)))
    y = X[:, 1] > np.sort(X[:, 1])[-9]
    forest = SubjectForestClassifier(30, max_features=None, random_state=0).fit(X, y)
    assert np.sum(forest.oob_votes_.argmax(axis=1) != y) <= 2
    assert forest.feature_importances_[1] > 0.8
    assert forest.feature_importances_.sum() == pytest.approx(1)


def test_forest_splits_adjacent_floats():
    low = np.nextafter(np.float32(1), np.float32(2))
    X = np.repeat([[low], [np.nextafter(low, np.float32(2))]], 10, axis=0)
    y = np.repeat([0, 1], 10)
    assert SubjectForestClassifier(random_state=0).fit(X, y).score(X, y) == 1


def test_forest_keeps_column_of_single_subject_class(make_cohort):
    X, y, subjects = make_cohort(20, 2, effect=3)
    y = np.where(subjects == 0, "G", y)
    forest = SubjectForestClassifier(random_state=0).fit(X, y, subjects)
    assert forest.classes_.tolist() == ["F", "G", "M"]
    assert (forest.oob_votes_[y == "G", 1] == 0).all()
    assert (forest.oob_votes_[y == "M"].argmax(axis=1) == 2).all()


def test_oob_votes_are_nan_for_single_subject():
    forest = SubjectForestClassifier().fit([[0], [1]], [0, 1], ["a", "a"])
    assert np.isnan(forest.oob_votes_).all()
    assert_array_equal(forest.predict_proba([[0], [1]]), np.eye(2))


@pytest.mark.parametrize(
    ("max_features", "count"), [("sqrt", 8), ("log2", 6), (0.5, 32), (None, 64)]
)
def test_max_features_resolves_to_count(make_cohort, max_features, count):
    X, y, _ = make_cohort(30, 1, n_features=64)
    first, second, third = (
        SubjectForestClassifier(5, max_features=m, random_state=0).fit(X, y).feature_importances_
        for m in (max_features, count, count - 1)
    )
    assert_array_equal(first, second)
    assert (first != third).any()


@pytest.mark.parametrize(
    ("params", "data", "message"),
    [
        ({"n_estimators": 0}, {}, "n_estimators"),
        ({"max_features": "auto"}, {}, "max_features"),
        ({"max_features": 1.5}, {}, "max_features"),
        ({"max_depth": 0}, {}, "max_depth"),
        ({"min_samples_leaf": 0}, {}, "min_samples_leaf"),
        ({}, {"X": [[0], [np.nan]]}, "X contains NaN"),
        ({}, {"groups": ["a"]}, "one subject for each of the 2 rows"),
        ({}, {"groups": ["a", np.nan]}, "no subject for row 1"),
    ],
)
def test_forest_rejects_invalid_input(params, data, message):
    with pytest.raises(ValueError, match=message):
        SubjectForestClassifier(**params).fit(**{"X": [[0], [1]], "y": [0, 1]} | data)
