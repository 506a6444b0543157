"""The paper's High-SD and Low-SD forests."""

from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.callback import CallbackContext, CallbackSupportMixin, with_callbacks
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.utils import check_random_state, check_scalar
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from skdsf.ensemble._forest import SubjectForestClassifier
from skdsf.model_selection import (
    ClassWeight,
    GroupsConsumerMixin,
    assign_folds,
    compute_scan_weights,
    encode_groups,
    fit_with_groups,
    group_lookalikes,
    merge_class_weight,
    predict_held_out,
    report_fit,
    report_subtask,
)

type Mask = NDArray[np.bool_]

STRATEGIES = ("intra", "low", "inter")
MIN_SUBJECTS_PER_CLASS = 5  # not in the paper: with fewer, many trees draw no subject of a class
N_FOLDS = 10  # for the out-of-bag votes of a forest that has none of its own


class SDGroupedForest(GroupsConsumerMixin, CallbackSupportMixin, ClassifierMixin, BaseEstimator):
    """Classify each face with a forest trained on faces of a chosen sexual dimorphism (SD).

    A face's SD magnitude is the winning class's fraction of the votes in the pooled forest, which
    is trained on all subjects. A training face is High-SD if that fraction, among trees trained
    without its subject, is above `threshold`, and otherwise Low-SD. A forest is fitted on each
    group. A new face's magnitude assigns it to a group, and `strategy` selects the forest that
    labels it :footcite:p:`xia`.

    Parameters
    ----------
    estimator : classifier, optional
        The forest; by default a `SubjectForestClassifier`. scikit-learn's forests, and other
        classifiers with `predict_proba`, get their out-of-bag votes from 10 subject-wise folds.
    threshold : float, default=0.8
        The maximum magnitude that is Low-SD; the default is the paper's.
    strategy : {"intra", "low", "inter"}, default="intra"
        Label a face with its own group's forest, the Low-SD forest, or the other group's.
    quantile : float, optional
        If given, this quantile of the training magnitudes replaces `threshold`. All subjects
        have equal weight in it.
    class_weight : dict or "balanced", optional
        A factor for each class's rows; "balanced" gives the classes equal weight in each forest.
    random_state : int, RandomState or None, default=None
        If given, seeds the three forests and overrides the estimator's seed.
    n_jobs : int, optional
        If given, overrides each forest's `n_jobs`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, in the order of every column of votes.
    estimator_ : classifier
        The pooled forest, trained on all rows.
    low_estimator_, high_estimator_ : classifier or None
        The groups' forests. None, with `estimator_` as fallback, where a group has fewer than 5
        subjects of some class or `strategy` does not use it.
    oob_votes_ : ndarray of shape (n_samples, n_classes)
        Each training row's vote fractions among the trees trained without its subject. They are
        optimistic if an earlier step used the labels, or if repeat scans have no `groups`.
    threshold_ : float
        The threshold in use.
    high_sd_ : ndarray of bool of shape (n_samples,)
        Which training rows are High-SD.
    n_features_in_ : int
        Number of features seen in `fit`.

    References
    ----------
    .. footbibliography::

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> model = SDGroupedForest(random_state=0).fit(X[100:], y[100:])
    >>> is_high = model.is_high_sd(X[:100])
    >>> model.score(X[:100][is_high], y[:100][is_high]) > model.score(X[:100], y[:100])
    True
    """

    def __init__(
        self,
        estimator: BaseEstimator | None = None,
        threshold: float = 0.8,
        strategy: str = "intra",
        *,
        quantile: float | None = None,
        class_weight: ClassWeight = None,
        random_state: int | np.random.RandomState | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.estimator = estimator
        self.threshold = threshold
        self.strategy = strategy
        self.quantile = quantile
        self.class_weight = class_weight
        self.random_state = random_state
        self.n_jobs = n_jobs

    @with_callbacks
    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Compute each row's out-of-bag magnitude, fit the groups' forests, and return self.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Finite values.
        y : array-like of shape (n_samples,)
            Class labels.
        groups : array-like of shape (n_samples,), optional
            Each row's subject. Without it, similar rows are treated as one subject.
        sample_weight : array-like of shape (n_samples,), optional
            Passed to the forests.
        """
        self._check_parameters()
        table, targets = validate_data(
            self, X, y, dtype=np.float32, order="C", ensure_min_samples=2
        )
        check_classification_targets(targets)
        self.classes_, labels = np.unique(targets, return_inverse=True)
        subjects = (
            group_lookalikes(table, labels) if groups is None else encode_groups(groups, len(table))
        )
        if subjects.max() == 0:
            raise ValueError("groups names one subject; out-of-bag votes require at least two.")
        with report_fit(self, X, y, max_subtasks=3) as context:
            self._fit_forests(table, labels, subjects, sample_weight, context)
        return self

    def _fit_forests(
        self,
        table: NDArray[np.float32],
        labels: NDArray[np.intp],
        subjects: NDArray[np.intp],
        sample_weight: ArrayLike | None,
        context: CallbackContext,
    ) -> None:
        forests, targets = self._make_forests(), self.classes_[labels]
        weights = compute_scan_weights(subjects, sample_weight, self.class_weight, targets)

        def fit_forest(name: str, rows: Mask | slice) -> BaseEstimator:
            y_rows, codes = targets[rows], subjects[rows]
            factors = None if sample_weight is None else np.asarray(sample_weight)[rows]
            factors = merge_class_weight(factors, self.class_weight, y_rows, codes)
            forest, X_rows = forests[name], table[rows]
            with report_subtask(context.subcontext(f"fit-{name}"), self, X_rows, y_rows, forest):
                if self.estimator is None:
                    return forest._fit_table(X_rows, y_rows, codes, factors)
                return fit_with_groups(forest, X_rows, y_rows, codes, sample_weight=factors)

        self.estimator_ = fit_forest("pooled", slice(None))
        if isinstance(self.estimator_, SubjectForestClassifier):
            self.oob_votes_ = self.estimator_.oob_votes_
        else:
            folds = assign_folds(targets, subjects, N_FOLDS)
            fit_weights = merge_class_weight(sample_weight, self.class_weight, targets, subjects)
            self.oob_votes_ = predict_held_out(
                forests["pooled"], table, targets, subjects, folds, self._predict_votes, fit_weights
            )
        self.threshold_ = self._choose_threshold(weights)
        self.high_sd_ = is_high_sd(self.oob_votes_, self.threshold_)

        group_data = labels, subjects, weights > 0
        self.low_estimator_ = fit_group(partial(fit_forest, "low"), ~self.high_sd_, *group_data)
        self.high_estimator_ = None
        if self.strategy != "low":
            self.high_estimator_ = fit_group(
                partial(fit_forest, "high"), self.high_sd_, *group_data
            )

    def is_high_sd(self, X: ArrayLike) -> Mask:
        """Return which new faces the pooled forest assigns to the High-SD group.

        For the training rows, on which that forest was fitted, use `high_sd_`.
        """
        return is_high_sd(self._predict_pooled_votes(X), self.threshold_)

    def sd_magnitude(self, X: ArrayLike) -> NDArray[np.float64]:
        """Return the winning class's fraction of the pooled forest's votes, up to 1.

        It is not the confidence in `predict`: a group's forest labels the face, and the High-SD
        forest is nearly unanimous even on random labels.
        """
        return self._predict_pooled_votes(X).max(axis=1)

    def predict_proba(self, X: ArrayLike) -> NDArray[np.float64]:
        """Return the vote fractions of the forest that labels each row."""
        table = self._check_table(X)
        low_votes, high_votes = (
            None if forest is None else self._predict_votes(forest, table)
            for forest in (self.low_estimator_, self.high_estimator_)
        )
        pooled_votes = self._predict_votes(self.estimator_, table)
        return choose_votes(self.strategy, self.threshold_, pooled_votes, low_votes, high_votes)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the class with the most votes in the forest that labels each row."""
        indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[indices]

    @property
    def feature_importances_(self) -> NDArray[np.float64]:
        """The pooled forest's feature importances, of shape (n_features,)."""
        check_is_fitted(self)
        return self.estimator_.feature_importances_

    def _predict_pooled_votes(self, X: ArrayLike) -> NDArray[np.float64]:
        table = self._check_table(X)
        return self._predict_votes(self.estimator_, table)

    def _check_parameters(self) -> None:
        if self.strategy not in STRATEGIES:
            raise ValueError(f"strategy must be 'intra', 'low' or 'inter'; got {self.strategy!r}.")
        name = "threshold" if self.quantile is None else "quantile"
        if not 0 <= check_scalar(getattr(self, name), name, Real) <= 1:
            raise ValueError(f"{name} must be from 0 to 1; got {getattr(self, name)}.")
        if self.estimator is not None and not hasattr(self.estimator, "predict_proba"):
            raise TypeError(f"estimator must have predict_proba; got {self.estimator!r}.")

    def _choose_threshold(self, weights: NDArray[np.float64]) -> float:
        if self.quantile is None:
            return float(self.threshold)
        magnitudes = np.nan_to_num(self.oob_votes_.max(axis=1))
        return float(np.quantile(magnitudes, self.quantile, method="inverted_cdf", weights=weights))

    def _check_table(self, X: ArrayLike) -> NDArray[np.float32]:
        check_is_fitted(self)
        return validate_data(self, X, dtype=np.float32, order="C", reset=False)

    def _make_forests(self) -> dict[str, BaseEstimator]:
        base = SubjectForestClassifier() if self.estimator is None else self.estimator
        forests = {name: clone(base) for name in ("pooled", "low", "high")}
        rng = check_random_state(self.random_state)
        for name in base.get_params():
            for forest in forests.values():
                if name.endswith("random_state") and self.random_state is not None:
                    forest.set_params(**{name: rng.randint(2**31 - 1)})
                elif name.endswith("n_jobs") and self.n_jobs is not None:
                    forest.set_params(**{name: self.n_jobs})
        return forests

    def _predict_votes(self, forest: Any, X: NDArray[np.float32]) -> NDArray[np.float64]:
        """Return hard votes in `classes_` order, also if `forest` was fitted without a class."""
        if isinstance(forest, RandomForestClassifier | ExtraTreesClassifier):
            # Their predict_proba averages the leaves' class fractions, which are not votes.
            predictions = [tree.predict(X, check_input=False) for tree in forest.estimators_]
            fractions = np.equal.outer(predictions, np.arange(forest.n_classes_)).mean(axis=0)
        elif type(forest) is SubjectForestClassifier:
            fractions = forest._predict_votes(X)  # X is already validated
        else:
            fractions = forest.predict_proba(X)
        votes = np.zeros((len(X), len(self.classes_)))
        votes[:, np.searchsorted(self.classes_, forest.classes_)] = fractions
        return votes


def is_high_sd(votes: np.ndarray, threshold: float) -> Mask:
    """Return whether each row's maximum of `votes` is above `threshold`; False for NaN."""
    return votes.max(axis=1) > threshold


def fit_group[Forest](
    fit: Callable[[Mask], Forest],
    members: Mask,
    labels: np.ndarray,
    subjects: np.ndarray,
    counted: Mask,
) -> Forest | None:
    """Return ``fit(members)``, or None if their `counted` rows have too few subjects of a class."""
    sizes = [len(np.unique(subjects[members & counted & (labels == c)])) for c in np.unique(labels)]
    return fit(members) if min(sizes) >= MIN_SUBJECTS_PER_CLASS else None


def choose_votes(
    strategy: str,
    threshold: float,
    pooled_votes: np.ndarray,
    low_votes: np.ndarray | None,
    high_votes: np.ndarray | None,
) -> np.ndarray:
    """Return each row's votes from the forest that `strategy` selects for its group.

    `pooled_votes` assign the rows to groups, and are the fallback for a missing forest.
    """
    high = is_high_sd(pooled_votes, threshold)[:, None]
    use_high = {"intra": high, "low": np.zeros_like(high), "inter": ~high}[strategy]
    return np.where(
        use_high,
        pooled_votes if high_votes is None else high_votes,
        pooled_votes if low_votes is None else low_votes,
    )
