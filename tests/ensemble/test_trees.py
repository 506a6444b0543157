import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import rankdata

from skdsf.ensemble._trees import count_votes, grow_trees
from skdsf.feature_selection import rank_columns


def compute_impurity(y, weights):
    counts = np.bincount(y, weights)
    return counts.sum() - counts @ counts / counts.sum()


def iter_cut_gains(X, y, weights, min_leaf):
    """Yield the impurity decrease of every admissible threshold, by exhaustive search."""
    for column in X.T:
        for value in np.unique(column):
            sides = column <= value, column > value
            if min(weights[side].sum() for side in sides) >= min_leaf:
                yield compute_impurity(y, weights) - sum(
                    compute_impurity(y[s], weights[s]) for s in sides
                )


def predict_reference(trees, tree, row):
    roots, feature, threshold, child = trees
    node = roots[tree]
    while child[node]:
        node = roots[tree] + child[node] + (row[feature[node]] > threshold[node])
    return feature[node]


def make_problem(n_classes, n_trees):
    rng = np.random.default_rng(n_classes)
    y = rng.integers(n_classes, size=90)
    X = (rng.normal(size=(90, 4)) + y[:, None] / 2).astype(np.float32)
    X[:, 1], X[:, 2] = X[:, 1].round(), 7
    weights = rng.poisson(size=(n_trees, 90)).astype(np.uint8)
    return X, y, weights, rng.integers(1, 2**31 - 1, n_trees)


@pytest.mark.parametrize(
    ("n_classes", "max_depth", "min_leaf"), [(2, 99, 1), (4, 99, 3), (3, 2, 1)]
)
def test_grow_trees_approximates_exhaustive_search(n_classes, max_depth, min_leaf):
    X, y, weights, seeds = make_problem(n_classes, 2)
    trees, gains = grow_trees(X, y, weights, seeds, (4, max_depth, min_leaf), None)
    roots, feature, threshold, child = trees
    ratios, expected_gains = [], np.zeros(4)
    for root, w in zip(roots, weights.astype(int), strict=True):
        pending = [(root, np.flatnonzero(w), 0)]
        while pending:
            node, rows, depth = pending.pop()
            options = list(iter_cut_gains(X[rows], y[rows], w[rows], min_leaf))
            is_terminal = depth == max_depth or np.ptp(y[rows]) == 0
            if not child[node]:
                assert feature[node] == np.bincount(y[rows], w[rows]).argmax()
                assert is_terminal or min_leaf > 1  # no bin edge may satisfy min_leaf
                continue
            assert not is_terminal
            x = X[:, feature[node]]
            left, right = rows[x[rows] <= threshold[node]], rows[x[rows] > threshold[node]]
            gain = compute_impurity(y[rows], w[rows]) - sum(
                compute_impurity(y[s], w[s]) for s in (left, right)
            )
            assert gain <= max(options) + 1e-9
            ratios.append(gain / max(options) if max(options) else 1)
            assert min(w[left].sum(), w[right].sum()) >= min_leaf
            assert threshold[node] == pytest.approx((x[left].max() + x[right].min()) / 2)
            expected_gains[feature[node]] += gain
            pending += [(root + child[node] + i, s, depth + 1) for i, s in enumerate((left, right))]
    assert_allclose(gains, expected_gains)
    assert np.mean(ratios) > 0.7  # binning makes the search approximate


@pytest.mark.parametrize("n_classes", [2, 4])
def test_grow_trees_finds_optimal_cut_in_small_node(n_classes):
    X, y, weights, seeds = make_problem(n_classes, 1)
    for rows in np.arange(90).reshape(-1, 10):
        bags = weights[:, rows] + 1
        _, gains = grow_trees(X[rows], y[rows], bags, seeds, (4, 1, 1), None)
        assert gains.sum() == pytest.approx(max(iter_cut_gains(X[rows], y[rows], bags[0], 1)))


@pytest.mark.parametrize("n_left", [5, 333, 1001, 1990])
def test_refinement_finds_exact_cut(n_left):
    X = np.arange(2000, dtype=np.float32)[:, None]
    y = (X[:, 0] >= n_left).astype(np.intp)
    trees, _ = grow_trees(X, y, np.ones((1, 2000), np.uint8), np.ones(1, int), (1, 1, 1), None)
    assert trees[2][0] == n_left - 0.5


def test_count_votes_matches_reference_traversal(monkeypatch):
    monkeypatch.setattr("skdsf.ensemble._trees.ROWS_PER_TASK", 32)
    X, y, weights, seeds = make_problem(3, 12)
    trees, _ = grow_trees(X, y, weights, seeds, (1, 99, 1), None)
    X[0] = trees[2][0]  # exactly on a threshold
    predictions = np.array([[predict_reference(trees, t, row) for row in X] for t in range(12)])
    one_hot = predictions[..., None] == np.arange(3)
    assert_array_equal(count_votes(trees, X, 3, None), one_hot.sum(axis=0))
    held_out = one_hot & (weights == 0)[..., None]
    assert_array_equal(count_votes(trees, X, 3, 2, weights), held_out.sum(axis=0))


def test_grow_trees_samples_features_uniformly():
    X = np.tile(np.arange(2, dtype=np.float32)[:, None], 5)
    seeds = np.random.default_rng(0).integers(1, 2**31 - 1, 1000)
    _, gains = grow_trees(X, np.arange(2), np.ones((1000, 2), np.uint8), seeds, (1, 9, 1), None)
    assert_allclose(gains, 200, atol=45)


def test_rank_columns_returns_dense_ranks():
    X = np.random.default_rng(0).normal(size=(300, 500)).round(1).astype(np.float32)
    X[:4, 0] = 0.0, -0.0, -3e38, 1e-45
    assert_array_equal(rank_columns(X, 2), rankdata(X, "dense", axis=0).T - 1)


def test_rank_columns_preserves_order_of_long_columns():
    X = np.arange(70_000, dtype=np.float32)[:, None]
    assert_array_equal(rank_columns(X, None)[0], np.arange(70_000) // 2)
