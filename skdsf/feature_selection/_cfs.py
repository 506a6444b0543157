"""Hall's correlation-based feature selection, as a scikit-learn selector."""

import warnings
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn import config_context
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import Tags, check_scalar
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from skdsf.feature_selection._discretise import compute_best_gains, discretise_columns
from skdsf.feature_selection._search import SubsetSearch
from skdsf.feature_selection._uncertainty import BinnedTable, compute_symmetrical_uncertainty
from skdsf.model_selection import MAX_SCANS_PER_MEDIAN, GroupsConsumerMixin, encode_groups


class CFSSelector(GroupsConsumerMixin, SelectorMixin, BaseEstimator):
    r"""Select features with high class relevance and low mutual redundancy.

    Each feature is cut into bins by Fayyad and Irani's description length rule. Association is the
    symmetrical uncertainty :math:`U(A, B) = 2 I(A; B) / (H(A) + H(B))` of the bins. A forward
    search looks for the subset :math:`S` with the highest merit :footcite:p:`hall1999`,

    .. math:: \sum_{f \in S} U(f, y) \Big/ \sqrt{\sum_{f, g \in S} U(f, g)}.

    Selections are those of Weka's ``CfsSubsetEval``, except that independent features are not
    treated as duplicates. If no feature is informative, it warns and selects the best column.

    No features-by-features matrix is built: the time is one sort per column, plus a comparison of
    each selected feature with every candidate. The folds of a cross-validation share the sort.

    Parameters
    ----------
    search : {"best_first", "greedy"}, default="best_first"
        Best-first search stops after five consecutive expansions without improvement; greedy
        search stops at the first.
    locally_predictive : bool, default=True
        Then add each feature associated with the class at least as much as with any selected one.
    n_jobs : int, optional
        Threads; None means one and -1 all.

    Attributes
    ----------
    support_ : ndarray of bool of shape (n_features,)
        The selection.
    merit_ : float
        Its merit, locally predictive features included.
    scores_ : ndarray of shape (n_features,)
        Each feature's symmetrical uncertainty with the class; 0 if it has no cut.
    cut_features_, cut_points_ : ndarray of shape (n_cuts,)
        Every cut's feature and value: feature j has ``cut_points_[cut_features_ == j]``.
    n_features_in_ : int
        Number of features seen in `fit`.

    References
    ----------
    .. footbibliography::

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> CFSSelector().fit(X, y).get_feature_names_out().tolist()
    ['petal length (cm)', 'petal width (cm)']
    """

    def __init__(
        self,
        search: str = "best_first",
        locally_predictive: bool = True,
        *,
        n_jobs: int | None = None,
    ) -> None:
        self.search = search
        self.locally_predictive = locally_predictive
        self.n_jobs = n_jobs

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Select features.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Finite values.
        y : array-like of shape (n_samples,)
            Class labels.
        groups : array-like of shape (n_samples,), optional
            Each row's subject. Then no subject counts for more than four times the median
            subject's rows. Without it every row counts, as in Weka.
        """
        if self.search not in ("best_first", "greedy"):
            raise ValueError(f"search must be 'best_first' or 'greedy'; got {self.search!r}.")
        check_scalar(self.locally_predictive, "locally_predictive", (bool, np.bool_))
        table, targets = validate_data(self, X, y, dtype=[np.float64, np.float32])
        check_classification_targets(targets)
        if groups is not None:
            rows = _select_rows(encode_groups(groups, len(table)), targets)
            table, targets = table[rows], targets[rows]
        classes, labels = np.unique(targets, return_inverse=True)
        if len(classes) == 1:
            raise ValueError("y has 1 class; feature selection requires at least 2.")

        self.cut_features_, self.cut_points_, below = discretise_columns(table, labels, self.n_jobs)
        self.scores_ = np.zeros(table.shape[1], np.float32)
        self.support_ = np.zeros(table.shape[1], bool)
        candidates, n_cuts = np.unique(self.cut_features_, return_counts=True)
        if not len(candidates):
            gains = compute_best_gains(table, labels, self.n_jobs)
            self.support_[_select_fallback_feature(gains)], self.merit_ = True, 0.0
            return self

        features = BinnedTable.from_cuts(below, n_cuts, len(table))
        target = BinnedTable.from_labels(labels)
        relevance = compute_symmetrical_uncertainty(target, np.array([0]), features, self.n_jobs)[0]
        search = SubsetSearch(features, relevance, self.n_jobs)
        subset = search.search_greedy() if self.search == "greedy" else search.search_best_first()
        members, merit = list(subset.members), subset.merit
        if self.locally_predictive:
            members, merit = search.add_locally_predictive(subset)
        self.scores_[candidates] = relevance
        self.support_[candidates[members]], self.merit_ = True, float(merit)
        return self

    def fit_transform(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Any:
        """Select features as `fit` does, and return those columns of `X`."""
        self.fit(X, y, groups)
        with config_context(assume_finite=True):  # `fit` validated X
            return self.transform(X)

    def _get_support_mask(self) -> NDArray[np.bool_]:
        check_is_fitted(self)
        return self.support_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _select_rows(subjects: NDArray[np.intp], y: np.ndarray) -> NDArray[np.bool_] | slice:
    """Return the rows to count: each subject's first ones of each class, up to the limit."""
    # The description length rule counts whole rows, so subjects cannot be weighted instead.
    scan_indices = pd.Series(subjects).groupby([subjects, y]).cumcount().to_numpy()
    rows = scan_indices < MAX_SCANS_PER_MEDIAN * np.median(np.bincount(subjects))
    return slice(None) if rows.all() else rows  # a slice avoids a copy


def _select_fallback_feature(gains: NDArray[np.float64]) -> int:
    if gains.max() < 0:
        raise ValueError("Every column of X is constant, so there is no feature to select.")
    warnings.warn(
        "No feature is informative about y; CFSSelector keeps the one with the best single split.",
        stacklevel=3,
    )
    return int(gains.argmax())
