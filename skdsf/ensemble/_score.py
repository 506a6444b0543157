"""A calibrated, continuous score from any two-class classifier."""

from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit, logit
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, _safe_indexing, check_array, check_scalar, indexable
from sklearn.utils.validation import check_is_fitted

from skdsf.ensemble._fusion import MaxVoteFusion
from skdsf.model_selection import (
    ClassWeight,
    GroupsConsumerMixin,
    assign_folds,
    check_labels,
    compute_scan_weights,
    encode_groups,
    fit_calibration,
    fit_with_groups,
    group_lookalikes,
    merge_class_weight,
    predict_held_out,
)

VOTE_SMOOTHING = 0.01  # one vote in a hundred for each side keeps unanimous log-odds finite


class DimorphismScore(GroupsConsumerMixin, ClassifierMixin, BaseEstimator):
    r"""A signed, continuous score of how far a face lies towards either of two classes.

    The score is the calibrated log-odds of ``classes_[1]`` ("M", of "F" and "M"),

    .. math:: s(x) = a f(x) + b, \qquad P(\text{classes\_[1]} \mid x) = 1 / (1 + e^{-s(x)}),

    where :math:`f` is the classifier's decision value, or the log-odds of its votes. Platt's
    method fits :math:`a \ge 0` and :math:`b` on values from models fitted without the subject,
    with equal weight for all subjects. A score of 0 is even odds, and +2.2 is 9 to 1, in a
    population like the training one.

    Parameters
    ----------
    estimator : classifier
        Anything with `decision_function` or `predict_proba`, such as a pipeline from scans.
        Put every step that learns from the labels inside it.
    n_folds : int, default=5
        Subject-wise folds for the held-out values.
    class_weight : dict or "balanced", optional
        A factor for each class's rows; "balanced" gives the classes equal weight, by subjects.
        The odds are those of a population so weighted.

    Attributes
    ----------
    classes_ : ndarray of shape (2,)
        The labels of negative and of positive scores.
    estimator_ : classifier
        Fitted on all rows.
    slope_, intercept_ : float
        :math:`a` and :math:`b`.
    calibration_scores_ : ndarray of shape (n_samples,)
        The training rows' scores, each from a model fitted without its fold. They are optimistic
        if a step before this estimator used the labels, or if repeat scans have no `groups`.
    held_out_scores_ : ndarray of shape (n_samples,)
        The same scores, present only where neither can apply: if `fit` got scans and `groups`.
    repeatability_ : float
        The `intraclass_correlation` of those scores across each subject's scans. NaN unless
        `fit` was given `groups` with repeat scans.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from sklearn.linear_model import RidgeClassifier
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> model = DimorphismScore(RidgeClassifier()).fit(X, y)
    >>> (model.decision_function(X[[0, 20]]) > 0).tolist(), y[[0, 20]].tolist()
    ([False, True], [0, 1])
    """

    def __init__(
        self, estimator: BaseEstimator, *, n_folds: int = 5, class_weight: ClassWeight = None
    ) -> None:
        self.estimator = estimator
        self.n_folds = n_folds
        self.class_weight = class_weight

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Fit the classifier, calibrate it on held-out subjects, and return self.

        Parameters
        ----------
        X : array-like or list of scans
            Any input that the classifier accepts.
        y : array-like of shape (n_samples,)
            Labels of two classes.
        groups : array-like of shape (n_samples,), optional
            Each row's subject. Without it, similar rows are held out together.
        sample_weight : array-like of shape (n_samples,), optional
            Weights the calibration, and is passed to every step that takes it.
        """
        check_scalar(self.n_folds, "n_folds", Integral, min_val=2)
        if not any(hasattr(self.estimator, m) for m in ("decision_function", "predict_proba")):
            raise TypeError(
                f"estimator must have decision_function or predict_proba; got {self.estimator!r}."
            )
        targets = check_labels(y)
        X, targets = indexable(X, targets)
        self.classes_, labels = np.unique(targets, return_inverse=True)
        if len(self.classes_) != 2:
            raise ValueError(
                "Only binary classification is supported. A signed score needs two classes; "
                f"y has {len(self.classes_)} class(es)."
            )
        codes = None if groups is None else encode_groups(groups, len(labels))
        fit_weights = merge_class_weight(sample_weight, self.class_weight, targets, codes)
        self.estimator_ = fit_with_groups(
            clone(self.estimator), X, targets, codes, sample_weight=fit_weights
        )
        subjects = (
            group_lookalikes(_as_table(self.estimator_, X), labels) if codes is None else codes
        )

        weights = compute_scan_weights(subjects, sample_weight, self.class_weight, targets)
        folds = assign_folds(labels, subjects, self.n_folds)
        for c, name in enumerate(self.classes_.tolist()):
            if len(np.unique(folds[(labels == c) & (weights > 0)])) < 2:
                raise ValueError(f"The class {name!r} has too few subjects to hold one out.")
        # The folds' models get the groups that `estimator_` got, or their values would differ.
        values = predict_held_out(
            self.estimator, X, targets, codes, folds, _compute_decisions, fit_weights
        )
        self.slope_, offsets = fit_calibration(np.outer(values, [0, 1]), labels, subjects, weights)
        self.intercept_ = float(offsets[1] - offsets[0])
        self.calibration_scores_ = self.slope_ * values + self.intercept_
        self.__dict__.pop("held_out_scores_", None)
        if codes is not None and np.ndim(_safe_indexing(X, [0])) == 1:  # scans, not features
            self.held_out_scores_ = self.calibration_scores_
        self.repeatability_ = (
            np.nan if codes is None else intraclass_correlation(self.calibration_scores_, codes)
        )
        return self

    def decision_function(self, X: Any) -> NDArray[np.float64]:
        """Return the score: the log-odds of ``classes_[1]``, as (n_samples,)."""
        check_is_fitted(self)
        return self.slope_ * _compute_decisions(self.estimator_, X) + self.intercept_

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Return the calibrated probabilities of the two classes, as (n_samples, 2)."""
        return expit(np.outer(self.decision_function(X), [-1, 1]))

    def predict(self, X: Any) -> np.ndarray:
        """Return the class given by the score's sign."""
        positive = self.decision_function(X) > 0
        return self.classes_[positive.astype(int)]

    @property
    def n_features_in_(self) -> int:
        """Number of features seen in `fit`, if `X` was a table."""
        return self.estimator_.n_features_in_

    @property
    def feature_names_in_(self) -> np.ndarray:
        """Names of the features seen in `fit`, if `X` was a table that had names."""
        return self.estimator_.feature_names_in_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


def intraclass_correlation(scores: ArrayLike, groups: ArrayLike) -> float:
    r"""Return the fraction of the scores' variance that is between subjects.

    This is the one-way ICC(1), :math:`(B - W) / (B + (k - 1) W)`, with mean squares :math:`B`
    between and :math:`W` within subjects. For :math:`g` subjects with :math:`n_i` scans each
    and :math:`n` in all, :math:`k = (n - \sum n_i^2 / n) / (g - 1)`.

    Parameters
    ----------
    scores : array-like of shape (n_samples,)
        A value for each scan.
    groups : array-like of shape (n_samples,)
        Each scan's subject.

    Returns
    -------
    float
        1 if a subject's scans always agree, and about 0 if they are as variable as unrelated scans.
        NaN without repeat scans, a second subject or any variance.

    Examples
    --------
    >>> round(intraclass_correlation([1, 2, 5, 6, 9, 10], ["a", "a", "b", "b", "c", "c"]), 3)
    0.969
    """
    values = np.asarray(scores, dtype=np.float64)
    subjects = encode_groups(groups, len(values))
    counts = np.bincount(subjects)
    n, g = len(values), len(counts)
    if not 1 < g < n or np.ptp(values) == 0:
        return np.nan
    means = np.bincount(subjects, values) / counts
    between = counts @ (means - values.mean()) ** 2 / (g - 1)
    within = np.sum((values - means[subjects]) ** 2) / (n - g)
    k = (n - counts @ counts / n) / (g - 1)
    return float((between - within) / (between + (k - 1) * within))


def _compute_decisions(classifier: Any, X: Any) -> NDArray[np.float64]:
    if hasattr(classifier, "decision_function"):
        return np.asarray(classifier.decision_function(X), dtype=np.float64)
    probability = classifier.predict_proba(X)[:, 1].astype(np.float64)
    return logit((probability + VOTE_SMOOTHING) / (1 + 2 * VOTE_SMOOTHING))


def _as_table(fitted: Any, X: Any) -> np.ndarray:
    """Return the first numeric representation of `X` within `fitted`, one row per scan."""
    try:
        return check_array(X, dtype=np.float32, allow_nd=True).reshape(len(X), -1)
    except TypeError, ValueError:  # scans, or a table that needs encoding or imputing
        pass
    if isinstance(fitted, MaxVoteFusion):
        return _as_table(next(iter(fitted.named_estimators_.values())), X)
    if isinstance(fitted, Pipeline) and len(fitted) > 1:
        return _as_table(
            fitted[1:], X if fitted[0] in (None, "passthrough") else fitted[0].transform(X)
        )
    inner = fitted[0] if isinstance(fitted, Pipeline) else getattr(fitted, "best_estimator_", None)
    if inner is None:
        raise ValueError(
            "X is not a table of finite numbers, so fit needs groups to hold subjects out."
        )
    return _as_table(inner, X)
