import json
import pickle
import tracemalloc
from collections import Counter
from itertools import combinations, pairwise
from math import log, log2, sqrt

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_wine
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline

from skdsf import CFSSelector
from skdsf.feature_selection import _columns, _search, _uncertainty
from skdsf.feature_selection._discretise import compute_best_gains, discretise_columns

SEARCHES = [(search, local) for search in ("best_first", "greedy") for local in (False, True)]
TABLES = "breast_cancer duplicates_constants heavy_ties iris smooth_field_300x1000 wine".split()  # noqa: SIM905


def compute_entropy(*columns):
    n = len(columns[0])
    return -sum(k / n * log2(k / n) for k in Counter(zip(*columns, strict=True)).values())


def find_reference_cuts(x, y):
    def compute_split_entropy(cut):
        total = 0.0
        for side in y[x <= cut], y[x > cut]:
            for count in np.unique(side, return_counts=True)[1]:
                total += count * log(count)
            total -= len(side) * log(len(side))
        return -total / (len(x) * log(2))

    candidates = [(a + b) / 2 for a, b in pairwise(np.unique(x).tolist())]
    if not candidates:
        return []
    cut = min(candidates, key=compute_split_entropy)
    left = x <= cut
    k, k_left, k_right = (len(set(part)) for part in (y, y[left], y[~left]))
    cost = log2(len(candidates)) + log2(3**k - 2) - k * compute_entropy(y)
    cost += k_left * compute_entropy(y[left]) + k_right * compute_entropy(y[~left])
    if k == 1 or compute_entropy(y) - compute_split_entropy(cut) <= cost / len(x):
        return []
    return [*find_reference_cuts(x[left], y[left]), cut, *find_reference_cuts(x[~left], y[~left])]


def compute_reference_uncertainty(a, b):
    value = 2 - 2 * compute_entropy(a, b) / (compute_entropy(a) + compute_entropy(b))
    return float(np.float32(value)) if value >= 1e-6 else 0.0


def run_reference_search(relevance, redundancy, search, local):
    def compute_merit(subset):
        pairs = sum(redundancy[pair] for pair in combinations(sorted(subset), 2))
        return sum(relevance[j] for j in subset) / sqrt(len(subset) + 2 * pairs) if subset else 0

    def list_children(subset):
        return [[*subset, j] for j in relevance if j not in subset]

    best, open_list, stale = [], [[]], 0
    while search == "best_first" and open_list and stale < 5:
        stale += 1
        for child in list_children(open_list.pop(0)):
            open_list = sorted([*open_list, child], key=lambda s: -compute_merit(s))[:5]
            if compute_merit(child) - compute_merit(best) > 1e-5:
                best, stale = child, 0
    while (
        search == "greedy"
        and (child := max([best, *list_children(best)], key=compute_merit)) != best
    ):
        best = child
    for j in sorted(relevance, key=lambda j: -relevance[j]) if local else ():
        if j not in best and all(redundancy[min(i, j), max(i, j)] <= relevance[j] for i in best):
            best = [*best, j]
    return sorted(best), compute_merit(best)


def make_table(seed, n_rows=150, n_features=24):
    """Correlated columns of varying relevance; some are tied, signed, duplicated or constant."""
    rng = np.random.default_rng(seed)
    y = rng.integers(2 + seed % 3, size=n_rows)
    X = rng.normal(size=(n_rows, n_features)) + rng.normal(size=(y.max() + 1, n_features))[y]
    X[:, 1:] += X[:, :-1] * rng.uniform(0, 1, n_features - 1)
    X[:, ::3] = X[:, ::3].round(seed % 2)
    X[:, 5], X[:, 7] = X[:, 4], 3.0
    return X.astype(np.float32 if seed % 4 < 2 else np.float64), y


@pytest.mark.parametrize("seed", range(8))
def test_selection_matches_reference_implementation(seed, monkeypatch):
    monkeypatch.setattr(_columns, "VALUES_PER_BLOCK", 1)
    monkeypatch.setattr(_search, "BATCH_SIZE", 3)
    X, y = make_table(seed, n_rows=300 if seed == 0 else 120)
    cuts = [find_reference_cuts(x, y) for x in X.T.astype(np.float64)]
    bins = {j: np.searchsorted(c, X[:, j]).tolist() for j, c in enumerate(cuts) if c}
    relevance = {j: compute_reference_uncertainty(bins[j], y) for j in bins}
    redundancy = {
        (i, j): compute_reference_uncertainty(bins[i], bins[j]) for i, j in combinations(bins, 2)
    }
    for search, local in SEARCHES:
        selector = CFSSelector(search, local).fit(X, y)
        members, merit = run_reference_search(relevance, redundancy, search, local)
        assert selector.get_support(indices=True).tolist() == members
        assert selector.merit_ == pytest.approx(merit)
    assert [selector.cut_points_[selector.cut_features_ == j].tolist() for j in range(24)] == cuts
    assert_allclose(selector.scores_, [relevance.get(j, 0) for j in range(24)], rtol=1e-6)


@pytest.mark.parametrize("name", TABLES)
@pytest.mark.compiled
def test_selection_matches_weka(shared, name):
    data_directory = shared / "data" / "cfs"
    expected = json.loads((data_directory / "expected.json").read_text())["tables"][name]
    with np.load(data_directory / expected["file"]) as data:
        X, y = data["X"], data["y"]
    for search, local in SEARCHES:
        key = search + "_local" * local
        selector = CFSSelector(search, local).fit(X, y)
        assert selector.get_support(indices=True).tolist() == expected["skdsf"][key]
        if name != "heavy_ties":  # where Weka treats independent features as duplicates
            assert selector.merit_ == pytest.approx(expected[key]["merit"], abs=1e-9)
    for j, cuts in enumerate(expected["cut_points"]):
        assert selector.cut_points_[selector.cut_features_ == j].tolist() == cuts
    assert_allclose(selector.scores_, expected["su_class"], rtol=1e-6)


def test_weka_noise_table_has_no_cut(shared):
    with np.load(shared / "data" / "cfs" / "pure_noise.npz") as data:
        X, y = data["X"], data["y"]
    with pytest.warns(UserWarning, match="No feature is informative"):
        selector = CFSSelector().fit(X, y)
    assert selector.cut_points_.size == 0
    assert X[:, selector.support_].std(axis=0).item() > 0


def test_duplicate_feature_is_selected_once_in_any_order():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(200, 50)), rng.integers(2, size=200)
    X[:, 37] = X[:, 12] = y + rng.normal(0, 0.3, 200)
    X[:, [0, 20]] = 1.0
    selected = set(CFSSelector().fit(X, y).get_support(indices=True))
    assert selected & {12, 37} == {12}
    assert not selected & {0, 20}
    order = rng.permutation(50)
    shuffled = set(order[CFSSelector().fit(X[:, order], y).get_support()])
    assert {12 if j == 37 else j for j in shuffled} == selected


def test_independent_features_are_not_redundant():
    X = np.tile([[0, 0], [0, 1], [1, 0], [1, 1]], (50, 1))
    selector = CFSSelector(locally_predictive=False).fit(X, X.all(axis=1))
    assert selector.support_.all()
    assert selector.merit_ == pytest.approx(selector.scores_.sum() / sqrt(2))


def test_uninformative_input_warns_and_selects_best_split():
    X = np.column_stack([np.ones(8), [0, 0, 1, 1, 0, 0, 1, 1], [0, 1, 0, 1, 0, 1, 1, 0]])
    with pytest.warns(UserWarning, match="No feature is informative"):
        selector = CFSSelector().fit(X, [0, 1] * 4)
    assert selector.get_support(indices=True).tolist() == [2]
    assert selector.merit_ == 0


def test_cut_points_preserve_float64_precision():
    y = np.arange(40) // 20
    assert CFSSelector().fit(1e9 + np.arange(40.0)[:, None], y).cut_points_ == [1e9 + 19.5]


@pytest.mark.compiled
def test_selection_is_independent_of_n_jobs_layout_and_label_dtype(monkeypatch):
    X, y = make_table(0, n_features=900)
    expected = CFSSelector().fit(X, y)
    monkeypatch.setattr(_uncertainty, "WORDS_PER_THREAD", 1)
    X = np.asfortranarray(X)
    X.flags.writeable = False
    selector = CFSSelector(n_jobs=2).fit(X, pd.Series(y).map({0: "F", 1: "M"}))
    assert_array_equal(selector.support_, expected.support_)
    assert selector.merit_ == expected.merit_


@pytest.mark.compiled
def test_peak_memory_is_below_pairwise_matrix_size():
    rng = np.random.default_rng(0)
    y = np.arange(60) % 2
    X = (rng.normal(size=(60, 8000)) + 3 * (y + rng.normal(0, 0.4, 60))[:, None]).astype("f4")
    CFSSelector().fit(X[:, :5], y)
    tracemalloc.start()
    selector = CFSSelector().fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.count_nonzero(selector.scores_) > 7000
    assert peak < 8000**2 / 4


def test_grid_search_and_pickle():
    X, y = load_wine(return_X_y=True, as_frame=True)
    grid = {"cfsselector__search": ["best_first", "greedy"]}
    search = GridSearchCV(make_pipeline(CFSSelector(), GaussianNB()), grid, cv=3).fit(X, y)
    assert search.best_score_ > 0.9
    selector = pickle.loads(pickle.dumps(search.best_estimator_[0]))
    assert selector.set_output(transform="pandas").transform(X).equals(X.loc[:, selector.support_])


@pytest.mark.parametrize(
    ("params", "X", "y", "message"),
    [
        ({"search": "backward"}, [[0], [1]], [0, 1], "search must be"),
        ({"locally_predictive": "no"}, [[0], [1]], [0, 1], "locally_predictive"),
        ({}, np.empty((0, 2)), [], "0 sample"),
        ({}, [[0], [np.nan]], [0, 1], "X contains NaN"),
        ({}, np.ones((2, 3, 4)), [0, 1], "dim 3"),
        ({}, [[0], [1]], [0.5, 1.7], "continuous"),
        ({}, [[0], [1]], [1, 1], "y has 1 class"),
        ({}, [[2], [2]], [0, 1], "Every column of X is constant"),
    ],
)
def test_fit_rejects_invalid_input(params, X, y, message):
    with pytest.raises((TypeError, ValueError), match=message):
        CFSSelector(**params).fit(X, y)


@pytest.mark.parametrize(("n_rows", "n_ones"), [(3, 1), (12, 6), (60, 7), (201, 100)])
@pytest.mark.parametrize("is_signed", [False, True])
@pytest.mark.compiled
def test_float32_and_float64_give_equal_cuts(n_rows, n_ones, is_signed):
    rng = np.random.default_rng(0)
    y = rng.permutation(n_rows) < n_ones
    X = rng.normal(size=(n_rows, 3000)) + np.outer(y, rng.normal(0, 6 / n_rows**0.5, 3000))
    X[:, :300] = X[:, :300].round()  # ties, among them 0 and -0
    X[:, 300:600] = 1 + X[:, 300:600] * 1e-6  # values that differ in their last bit
    X = (X if is_signed else abs(X + 2)).astype(np.float32)
    single, double = CFSSelector("greedy").fit(X, y), CFSSelector("greedy").fit(X.astype(float), y)
    for name in "cut_features_", "cut_points_", "support_":
        assert_array_equal(getattr(single, name), getattr(double, name))


@pytest.mark.parametrize("n_rows", [2, 16, 17, 33, 130])
@pytest.mark.parametrize("n_classes", [2, 5])
@pytest.mark.compiled
def test_pruning_preserves_all_cuts(n_rows, n_classes):
    """The effect sizes put many cuts near the description length threshold."""
    rng = np.random.default_rng(0)
    y = np.arange(n_rows) % n_classes
    X = rng.normal(size=(n_rows, 60)) + np.outer(y == 0, rng.uniform(3, 15, 60) / n_rows**0.5)
    X[:, ::2] = X[:, ::2].round(1)
    cuts = discretise_columns(X, y, None)
    for j, gain in enumerate(compute_best_gains(X, y, None)):
        assert cuts.values[cuts.features == j].tolist() == find_reference_cuts(X[:, j], y)
        sides = [X[:, j] <= value for value in np.unique(X[:, j])[:-1]]
        gains = [
            compute_entropy(y) + compute_entropy(side) - compute_entropy(y, side) for side in sides
        ]
        assert gain == pytest.approx(max(gains, default=-1))
