import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.model_selection import cross_val_score

from skdsf import FaceMeshExtractor, SubjectRidgeClassifier, make_dsf_classifier
from skdsf.datasets import make_faces
from skdsf.model_selection import find_lookalikes, group_lookalikes


def compute_pair_recall(blocks, subjects):
    pairs = np.triu(np.equal.outer(subjects, subjects), 1)
    return np.equal.outer(blocks, blocks)[pairs].mean()


@pytest.mark.parametrize(
    ("n_subjects", "n_scans", "n_features"),
    [(150, 2, 20), (60, 6, 20), (12, 25, 20), (8, 2, 99), (30, 4, 2100)],
)
def test_group_lookalikes_recovers_subjects(make_cohort, n_subjects, n_scans, n_features):
    X, y, subjects = make_cohort(n_subjects, n_scans, n_features=n_features, noise=0.1)
    blocks = group_lookalikes(X, y)
    assert compute_pair_recall(blocks, subjects) > 0.98
    assert_array_equal(np.unique(blocks), np.arange(blocks.max() + 1))
    assert blocks.max() > n_subjects / 2


def test_group_lookalikes_numbers_blocks_by_first_row(make_cohort):
    """Block indices determine the folds, so they must not depend on a processor's rounding."""
    X, y, _ = make_cohort(100, 3, n_features=60)
    first_rows = np.unique(group_lookalikes(X, y), return_index=True)[1]
    assert (np.diff(first_rows) > 0).all()


def test_group_lookalikes_separates_distinct_subjects(make_cohort):
    X, y, _ = make_cohort(300, 1, effect=1)
    assert group_lookalikes(X, y).max() > 280


def test_group_lookalikes_detects_sparse_repeats(make_cohort):
    X, y, _ = make_cohort(300, 1)
    X[-3:], y[-3:] = X[1:4] + 0.05, y[1:4]
    blocks = group_lookalikes(X, y)
    assert_array_equal(blocks[-3:], blocks[1:4])
    assert len(set(blocks)) > 240


def test_group_lookalikes_merges_duplicates_in_one_column(make_cohort):
    X, y, subjects = make_cohort(50, 2, n_features=1, noise=0)
    blocks = group_lookalikes(X, y)
    assert compute_pair_recall(blocks, subjects) == 1
    assert len(set(blocks)) > 30


def test_group_lookalikes_tolerates_strong_expression(make_cohort):
    X, y, subjects = make_cohort(80, 4, n_features=60)
    rng = np.random.default_rng(1)
    X += rng.normal(size=(len(X), 1)) * rng.normal(size=60)
    assert compute_pair_recall(group_lookalikes(X, y), subjects) > 0.8


def test_group_lookalikes_ignores_units_and_constant_columns(make_cohort):
    X, y, _ = make_cohort(40, 3)
    blocks = group_lookalikes(X, y)
    assert_array_equal(group_lookalikes(X * 10.0 ** np.arange(-10, 10) + 1, y), blocks)
    assert_array_equal(group_lookalikes(np.pad(X, [(0, 0), (5, 5)]), y), blocks)


@pytest.mark.parametrize("spread", [1, 0.01, 0])
@pytest.mark.parametrize("n_minority", [3, 15])
def test_group_lookalikes_does_not_merge_minority_class(spread, n_minority):
    y = np.arange(60) < n_minority
    X = np.random.default_rng(0).normal(size=(60, 100))
    X[y] = 30 + spread * X[y]
    assert len(np.unique(group_lookalikes(X, y)[y])) > n_minority / 2
    assert SubjectRidgeClassifier().fit(X, y).score(X, y) == 1


@pytest.mark.compiled
def test_best_preset_separates_minority_class_without_groups():
    meshes = FaceMeshExtractor().transform(make_faces(60, 1, 0, n_triangles=3000).scans)
    is_small = np.arange(60) < 15
    meshes[is_small] *= 0.7
    scores = cross_val_score(
        make_dsf_classifier("best")[1:], meshes, is_small, scoring="balanced_accuracy"
    )
    assert scores.tolist() == [1] * 5


@pytest.mark.parametrize("X", [np.ones((2, 1)), np.eye(2), np.ones((9, 3))])
def test_group_lookalikes_returns_at_least_two_blocks(X):
    assert group_lookalikes(X, np.zeros(len(X))).max() >= 1


def test_group_lookalikes_avoids_full_distance_matrix(make_cohort):
    X, y, subjects = make_cohort(2000, 3, noise=0.2)
    tracemalloc.start()
    blocks = group_lookalikes(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(set(zip(subjects, blocks, strict=True))) < 2100
    assert peak < 6000**2  # an eighth of the full distance matrix


def make_unrelated_rows(n_subjects, seed):
    """Return rows whose variance decreases from component to component, as that of faces does."""
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n_subjects, 60)) / np.arange(1, 61) @ rng.normal(size=(60, 100))


@pytest.mark.parametrize(("n_subjects", "n_studies"), [(9, 50), (40, 50), (1000, 2)])
def test_find_lookalikes_ignores_distinct_subjects(n_subjects, n_studies):
    pairs = [
        find_lookalikes(make_unrelated_rows(n_subjects, k), range(n_subjects))
        for k in range(n_studies)
    ]
    assert sum(map(bool, pairs)) <= n_studies // 50


@pytest.mark.parametrize("n_scans", [1, 3])
@pytest.mark.parametrize("n_duplicates", [1, 40])
def test_find_lookalikes_pairs_all_duplicate_ids(n_scans, n_duplicates):
    identities = np.r_[:40, :n_duplicates].repeat(n_scans)
    X = make_unrelated_rows(40, 0)[identities] + np.random.default_rng(1).normal(
        0, 0.1, (len(identities), 100)
    )
    ids = np.arange(40 + n_duplicates).repeat(n_scans)
    assert find_lookalikes(X, ids) == [(k, 40 + k) for k in range(n_duplicates)]
    assert find_lookalikes(X, identities) == []


def test_find_lookalikes_ignores_shared_outlier_trait():
    X = make_unrelated_rows(100, 0)
    X[:2] += 50
    X[2:6, ::2] -= 50
    assert find_lookalikes(X, range(100)) == []


def test_find_lookalikes_is_empty_for_degenerate_input():
    assert find_lookalikes(np.eye(3)[[0, 0, 1, 2]], ["a", "b", "c", "d"]) == []
    assert find_lookalikes(np.ones((20, 3)), range(20)) == []
