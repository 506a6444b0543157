import numpy as np
import pytest
from numpy.testing import assert_equal
from sklearn.model_selection import KFold, LeaveOneOut, ShuffleSplit

from skdsf import CFSSelector
from skdsf.feature_selection import _shared_order
from skdsf.runtime import process_cache


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch):
    monkeypatch.setattr(_shared_order, "MIN_VALUES", 0)
    process_cache.clear()


def make_table(n_classes=2, dtype=np.float32):
    rng, y = np.random.default_rng(0), np.arange(60) % n_classes
    X = rng.normal(size=(60, 50)) + y[:, None] * rng.uniform(0, 3, 50)
    X[:, :20] = X[:, :20].round()  # ties, with both signs of zero
    return X.astype(dtype), y


def fit_afresh(X, y, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(_shared_order, "MIN_VALUES", np.inf)
        return vars(CFSSelector().fit(X, y))


@pytest.mark.compiled
@pytest.mark.parametrize("cv", [LeaveOneOut(), KFold(10), ShuffleSplit(12, random_state=0)])
@pytest.mark.parametrize(("n_classes", "dtype"), [(2, np.float32), (3, np.float64)])
def test_folds_match_fresh_fits(cv, n_classes, dtype, monkeypatch):
    X, y = make_table(n_classes, dtype)
    for train, _ in cv.split(X):
        actual = vars(CFSSelector().fit(X[train], y[train]))
        assert_equal(actual, fit_afresh(X[train], y[train], monkeypatch))


def test_order_is_shared_from_third_fold_and_only_by_equal_rows():
    X, _ = make_table()
    orders = [_shared_order.find_shared_order(np.delete(X, row, 0), None) for row in range(20)]
    assert sum(order is None for order in orders) <= 3  # one fold may omit the key's row
    X[:30, -1] += 1e-3
    assert _shared_order.find_shared_order(X, None) is None


def test_shared_order_holds_no_label(monkeypatch):
    X, y = make_table()
    for _ in range(3):
        CFSSelector().fit(X, y)
    assert _shared_order.find_shared_order(X[1:], None) is not None
    relabelled = (X[1:, 30] > 0).astype(int)
    actual = vars(CFSSelector().fit(X[1:], relabelled))
    assert_equal(actual, fit_afresh(X[1:], relabelled, monkeypatch))


def test_disabled_cache_stores_no_order(monkeypatch):
    monkeypatch.setenv("SKDSF_CACHE_MB", "0")
    X, _ = make_table()
    assert [_shared_order.find_shared_order(X, None) for _ in range(4)] == [None] * 4
