import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn import config_context
from sklearn.dummy import DummyClassifier
from sklearn.model_selection import GridSearchCV, cross_val_predict
from sklearn.naive_bayes import GaussianNB

from skdsf.evaluation import evaluate
from skdsf.model_selection import SubjectKFold
from skdsf.model_selection._outcome import infer_design, infer_target_kind, permute_target


@pytest.mark.parametrize("n_splits", [None, 4])
def test_subject_kfold_matches_evaluate(make_cohort, n_splits):
    X, y, subjects = make_cohort(15, 2)
    names = [f"s{subject}" for subject in subjects]
    cv = SubjectKFold(n_splits, random_state=3)
    votes = cross_val_predict(GaussianNB(), X, y, groups=names, cv=cv, method="predict_proba")
    result = evaluate(GaussianNB(), X, y, names, cv=n_splits, random_state=3)
    assert_array_equal(votes, result.votes)
    for routing in False, True:
        with config_context(enable_metadata_routing=routing):
            search = GridSearchCV(GaussianNB(), {}, cv=cv).fit(X, y, groups=names)
        by_fold = result.predictions.groupby("fold")["correct"].mean()
        assert search.best_score_ == pytest.approx(by_fold.mean())


@pytest.mark.parametrize("counts", [(10, 2), (7, 6), (9, 4, 3)])
@pytest.mark.parametrize("n_splits", [None, 3, 5])
def test_subject_kfold_equalizes_training_class_counts(counts, n_splits):
    y = np.repeat(np.arange(len(counts)), counts)
    folds = list(SubjectKFold(n_splits).split(y, y, range(len(y))))
    assert len({tuple(np.bincount(y[train])) for train, _ in folds}) == 1
    assert sorted(np.concatenate([test for _, test in folds])) == list(range(len(y)))


def test_subject_kfold_stays_balanced_with_mixed_label_subject():
    subjects, y = np.arange(42) // 2, np.arange(42) // 2 % 2
    y[-1] = 1
    result = evaluate(DummyClassifier(), np.zeros((42, 1)), y, subjects)
    assert result.accuracy == 0.5


def test_subject_kfold_stratifies_numeric_target_without_dropping():
    age = np.arange(20, 50).repeat(3)
    for train, test in SubjectKFold(5).split(age, age, range(90)):
        assert len(train) + len(test) == 90
        assert age[test].mean() == pytest.approx(age.mean(), abs=1)


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (["F", "M", "other"], "classes"),
        ([True, False], "classes"),
        ([7, -1], "classes"),
        ([1.0, 2.0, 3.0, np.nan], "classes"),
        (pd.Categorical(range(20, 40)), "classes"),
        (range(5, 18), "number"),
        (np.array([*range(20, 40)], object), "number"),
        ([0.5, 1.5], "number"),
        ([6, 7, 8], None),
    ],
)
def test_infer_target_kind_classifies_values(values, kind):
    assert infer_target_kind(values) == kind


def test_infer_design_classifies_label_patterns():
    subjects = np.array([0, 0, 1, 1])
    designs = [infer_design(list(y), subjects) for y in ("aabb", "abab", "abbb")]
    assert designs == ["between", "paired", "mixed"]


def test_permute_target_preserves_design_and_moves_all_labels():
    rng = np.random.default_rng(0)
    subjects = rng.permutation(np.r_[np.arange(60) % 20, np.arange(20, 40), 39, 39])
    y = np.where(subjects < 10, rng.integers(3, size=len(subjects)), subjects % 3)

    def list_patterns(labels):
        by_subject = pd.Series(labels).groupby(subjects).agg(sorted)
        return sorted(values if len(set(values)) > 1 else values[:1] for values in by_subject)

    permutations = np.array([permute_target(y, subjects, rng) for _ in range(30)])
    assert all(list_patterns(labels) == list_patterns(y) for labels in permutations)
    assert (permutations != y).any(axis=0).all()


@pytest.mark.parametrize("n_rare_classes", [1, 2, 12])
def test_subject_kfold_stratifies_classes_of_later_scans(n_rare_classes):
    n_subjects = max(40, 5 * n_rare_classes)
    y = np.full((n_subjects, 3), "neutral", object)
    y[: 5 * n_rare_classes, 2] = [f"rare{k // 5}" for k in range(5 * n_rare_classes)]
    y[::2, 1] = "smile"
    y, subjects = y.ravel(), np.arange(n_subjects).repeat(3)
    for seed in range(10):
        for train, test in SubjectKFold(random_state=seed).split(y, y, subjects):
            assert set(y[test]) == set(y[train]) == set(y)
            assert len(test) == pytest.approx(len(y) / 5, abs=3)
            assert set(subjects[train]).isdisjoint(subjects[test])


def test_subject_kfold_stratifies_by_mean_of_numeric_target():
    score = np.column_stack([np.zeros(30), np.arange(1, 31)]).ravel()
    for _, test in SubjectKFold(5).split(score, score, np.arange(60) // 2):
        assert score[test].mean() == pytest.approx(score.mean(), abs=1.01)
