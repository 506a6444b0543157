"""A random forest whose bootstrap samples subjects."""

import math
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.callback import CallbackSupportMixin, with_callbacks
from sklearn.utils import check_random_state, check_scalar
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from skdsf.ensemble._trees import TREES_PER_TASK, count_votes, grow_trees
from skdsf.model_selection import (
    ClassWeight,
    GroupsConsumerMixin,
    check_groups,
    compute_scan_weights,
    report_fit,
    report_subtask,
)
from skdsf.runtime import wait_for_earlier_jobs


class SubjectForestClassifier(
    GroupsConsumerMixin, CallbackSupportMixin, ClassifierMixin, BaseEstimator
):
    """A random forest that bootstraps subjects, and gives out-of-bag votes for each.

    Each tree draws each subject a Poisson(1) number of times. The trees that do not draw a
    subject, 37% of them, are then a forest trained without it, so one fit gives
    leave-one-person-out votes for all subjects. They are unbiased only if no earlier step used
    the labels. Each draw adds as many rows as the median subject has, on average, so that
    all subjects have equal weight.

    Trees use Gini impurity and cast hard votes. A node compares features by their cuts between 16
    equal-width bins of the ranks, and then refines the cut of the best feature.

    Parameters
    ----------
    n_estimators : int, default=100
        Number of trees; the default is the paper's.
    max_features : {"sqrt", "log2"}, int, float or None, default="sqrt"
        Features tried at each node: a function of their number, a count, a fraction, or all.
    max_depth : int, optional
        Maximum depth of a tree. By default trees grow until their leaves are pure.
    min_samples_leaf : int, default=1
        Minimum number of rows in a leaf, counting a row as often as it was drawn.
    class_weight : dict or "balanced", optional
        A factor for each class's rows; "balanced" gives the classes equal weight, by subjects.
    random_state : int, RandomState or None, default=None
        Seeds the draws. The forest does not depend on `n_jobs`.
    n_jobs : int, optional
        Threads; None means one and -1 all.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, in the order of every column of votes.
    oob_votes_ : ndarray of shape (n_samples, n_classes)
        Each training row's vote fractions among the trees trained without its subject. NaN
        where there is no such tree, which requires a single subject or very few trees. They are
        optimistic if an earlier step used the labels, or if repeat scans have no `groups`.
    feature_importances_ : ndarray of shape (n_features,)
        Each feature's fraction of the forest's total decrease in Gini impurity.
    subjects_ : ndarray of shape (n_subjects,)
        The training subjects, in their order of appearance.
    subject_weights_ : ndarray of shape (n_estimators, n_subjects)
        How often each tree drew each subject.
    trees_ : tuple of ndarray
        The trees' root indices, then every node's feature, threshold and left child.
    n_features_in_ : int
        Number of features seen in `fit`.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> forest = SubjectForestClassifier(random_state=0).fit(X, y)
    >>> bool((forest.oob_votes_.argmax(axis=1) == y).mean() > 0.95)
    True
    """

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        max_features: str | float | None = "sqrt",
        max_depth: int | None = None,
        min_samples_leaf: int = 1,
        class_weight: ClassWeight = None,
        random_state: int | np.random.RandomState | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_estimators = n_estimators
        self.max_features = max_features
        self.max_depth = max_depth
        self.min_samples_leaf = min_samples_leaf
        self.class_weight = class_weight
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Grow the trees, and return self.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Finite values, compared in single precision.
        y : array-like of shape (n_samples,)
            Class labels.
        groups : array-like of shape (n_samples,), optional
            Each row's subject. By default every row is a subject of its own.
        sample_weight : array-like of shape (n_samples,), optional
            Multiplies how often a tree draws the row.
        """
        table, y = validate_data(self, X, y, dtype=np.float32, order="C")
        check_classification_targets(y)
        return self._fit_table(table, y, groups, sample_weight)

    @with_callbacks
    def _fit_table(
        self,
        table: NDArray[np.float32],
        y: np.ndarray,
        groups: ArrayLike | None,
        sample_weight: ArrayLike | None,
    ) -> Self:
        """Fit to a table and labels that are already validated."""
        self.n_features_in_ = table.shape[1]
        check_scalar(self.n_estimators, "n_estimators", Integral, min_val=1)
        limits = self._resolve_limits(*table.shape)
        names = np.arange(len(table)) if groups is None else check_groups(groups, len(table))
        subjects, self.subjects_ = pd.factorize(names)
        self.classes_, labels = np.unique(y, return_inverse=True)

        if self.random_state is None:  # so that numpy.random.seed also applies on threads
            wait_for_earlier_jobs()
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31 - 1))
        weights = compute_scan_weights(subjects, sample_weight, self.class_weight, y)
        has_weight = np.bincount(subjects, weights) > 0
        self.subject_weights_ = _sample_subjects(self.n_estimators, has_weight, rng)
        draws = self.subject_weights_.take(subjects, axis=1)
        seeds = rng.integers(1, 2**31 - 1, self.n_estimators)
        median_scans = np.median(np.bincount(subjects, weights > 0)[has_weight])
        bags = _sample_rows(draws, median_scans * weights, rng)
        n_batches = math.ceil(self.n_estimators / TREES_PER_TASK)
        with report_fit(self, table, y, n_batches) as context:
            tasks = [
                report_subtask(context.subcontext("grow-trees"), self, table, y)
                for _ in range(n_batches)
            ]
            self.trees_, gains = grow_trees(
                table, labels, bags, seeds, limits, self.n_jobs, tasks.__getitem__
            )
            self.feature_importances_ = gains / (gains.sum() or 1.0)
            self.oob_votes_ = self._predict_votes(table, draws)
        return self

    def predict_proba(self, X: ArrayLike) -> NDArray[np.float64]:
        """Return the fraction of trees that vote for each class, as (n_samples, n_classes)."""
        return self._predict_votes(self._check_table(X))

    def predict_oob_votes(self, X: ArrayLike, groups: ArrayLike) -> NDArray[np.float64]:
        """Return vote fractions for any rows, from the trees trained without their subjects.

        `groups` names each row's subject as in `fit`. All trees vote on a new subject.
        """
        table = self._check_table(X)
        subjects = pd.Index(self.subjects_).get_indexer(check_groups(groups, len(table)))
        draws = self.subject_weights_.take(subjects, axis=1) * (subjects >= 0)
        return self._predict_votes(table, draws)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the class with the most votes."""
        indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[indices]

    def _check_table(self, X: ArrayLike) -> NDArray[np.float32]:
        check_is_fitted(self)
        return validate_data(self, X, dtype=np.float32, order="C", reset=False)

    def _predict_votes(self, X: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        votes = count_votes(self.trees_, X, len(self.classes_), self.n_jobs, weights)
        with np.errstate(invalid="ignore"):
            return votes / votes.sum(axis=1, keepdims=True)

    def _resolve_limits(self, n_samples: int, n_features: int) -> tuple[int, int, int]:
        max_features: Any = self.max_features
        named_counts = {"sqrt": n_features**0.5, "log2": np.log2(n_features), None: n_features}
        if max_features in ("sqrt", "log2", None):
            count = named_counts[max_features]
        elif isinstance(max_features, Integral) and int(max_features) >= 1:
            count = max_features
        elif isinstance(max_features, Real) and 0 < float(max_features) <= 1:
            count = max_features * n_features
        else:
            raise ValueError(
                "max_features must be 'sqrt', 'log2', a count, a fraction in (0, 1] or None; "
                f"got {max_features!r}."
            )
        depth = n_samples if self.max_depth is None else self.max_depth
        check_scalar(depth, "max_depth", Integral, min_val=1)
        check_scalar(self.min_samples_leaf, "min_samples_leaf", Integral, min_val=1)
        return max(int(count), 1), int(depth), int(self.min_samples_leaf)


def _sample_subjects(
    n_trees: int, has_weight: NDArray[np.bool_], rng: np.random.Generator
) -> NDArray[np.uint8]:
    """Draw Poisson(1) counts for the subjects with weight, redrawing any empty sample."""
    draws = np.zeros((n_trees, len(has_weight)), np.uint8)
    while (empty := ~draws.any(axis=1)).any():
        draws[empty] = rng.poisson(size=(empty.sum(), len(has_weight))) * has_weight
    return draws


def _sample_rows(
    draws: NDArray[np.uint8], rates: NDArray[np.float64], rng: np.random.Generator
) -> NDArray[np.uint16]:
    """Return each row's count in each tree: its subject's `draws` times the row's rate.

    Counts are integers, so a fraction is rounded up with that probability.
    """
    bags = draws.astype(np.uint16)
    if np.allclose(rates, 1):
        return bags
    for start in range(0, len(bags), TREES_PER_TASK):
        batch = bags[start : start + TREES_PER_TASK]
        expected = np.minimum(batch * rates, np.iinfo(np.uint16).max - 1)
        batch[:] = np.floor(expected + rng.random(batch.shape))
        is_empty = ~batch.any(axis=1)  # a tree needs a row
        batch[is_empty] = np.ceil(expected[is_empty])
    return bags
