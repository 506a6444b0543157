"""Ridge models that choose their penalty by leaving each subject out in closed form."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from skdsf.linear_model._base import DTYPES, CalibratedLinearClassifier, LinearModel
from skdsf.linear_model._path import RidgePath
from skdsf.model_selection import (
    MAX_SCANS_PER_MEDIAN,
    ClassWeight,
    compute_scan_weights,
    encode_groups,
    group_lookalikes,
)

DEFAULT_ALPHAS = np.logspace(-4, 3, 22)  # three to a decade
# Fitting is cubic in n_samples. A subject has total weight 1, so a subsample this large suffices.
MAX_SCANS = 200


class _SubjectRidge(LinearModel):
    """The tuning and fitting that the classifier and the regressor share."""

    alphas: ArrayLike | None

    def _fit_ridge(
        self, X: np.ndarray, targets: np.ndarray, subjects: np.ndarray, weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Set `alpha_`; return the coefficients, intercepts and held-out predictions."""
        alphas = DEFAULT_ALPHAS if self.alphas is None else self.alphas
        alphas = check_array(np.ravel(alphas), ensure_2d=False, input_name="alphas")
        if alphas.min() <= 0:
            raise ValueError(f"alphas must be positive, not {self.alphas!r}.")
        fit_weights = _subsample_scans(subjects, targets, weights)
        rows = slice(None) if fit_weights.all() else fit_weights > 0
        if np.ptp(subjects[rows]) == 0:
            raise ValueError("X has only one subject; cross-validation requires at least 2.")

        path = RidgePath(X[rows], targets[rows], fit_weights[rows])
        penalties = alphas * path.variance
        errors = path.compute_held_out_errors(penalties, subjects[rows])
        best = np.einsum("aic,aic,i->a", errors, errors, fit_weights[rows]).argmin()
        self.alpha_ = float(alphas[best])
        held_out = np.full(targets.shape, np.nan)
        held_out[rows] = targets[rows] - errors[best]
        is_unsampled = (weights > 0) & (fit_weights == 0)  # these rows also need a prediction
        for subject in np.unique(subjects[is_unsampled]):
            # Excluding a subject is equivalent to replacing its targets by its held-out values.
            is_subject = subjects == subject
            replaced = np.where(is_subject[:, None], held_out, targets)[rows]
            coef, intercept = path.replace_targets(replaced).solve(penalties[[best]])
            missing = is_subject & is_unsampled
            held_out[missing] = X[missing] @ coef[0].T + intercept[0]
        coef, intercept = path.solve(penalties[[best]])
        return coef[0], intercept[0], held_out


class SubjectRidgeRegressor(RegressorMixin, _SubjectRidge):
    r"""Ridge regression on a numeric target, such as age, with automatic penalty selection.

    The penalty is the one with the least squared error when each subject is left out in turn.
    One fit gives those errors exactly: with hat matrix :math:`H` and residuals :math:`r`, a
    subject's are :math:`(I - H_{ss})^{-1} r_s`. `RidgeCV` leaves out scans instead, so repeat
    scans make its penalty too small. Subjects have equal weight. A subject is subsampled to at
    most 200 scans or four times the median scan count, whichever is larger.

    Parameters
    ----------
    alphas : array-like, optional
        The penalties to try, as multiples of the features' total variance. By default 22, from
        0.0001 to 1,000. Features are not scaled: give them in one unit.

    Attributes
    ----------
    alpha_ : float
        The selected value of `alphas`.
    coef_ : ndarray of shape (n_features,)
    intercept_ : float
        The predictions are ``X @ coef_ + intercept_``.
    loo_predictions_ : ndarray of shape (n_samples,)
        Each training row's prediction by the ridge fitted without its subject, at the chosen
        penalty. NaN for a row of weight 0. They are optimistic if an earlier step used the
        targets, or if `groups` is omitted and repeat scans differ much.

    Examples
    --------
    >>> X, age = [[2], [2.1], [3], [4], [5], [6]], [20, 21, 30, 40, 50, 60]
    >>> model = SubjectRidgeRegressor().fit(X, age, groups=list("aabcde"))
    >>> model.predict([[4.5]]).round(1), model.loo_predictions_.round(1)
    (array([45.]), array([20., 21., 30., 40., 50., 60.]))
    """

    def __init__(self, alphas: ArrayLike | None = None) -> None:
        self.alphas = alphas

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Select the penalty and fit.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Features.
        y : array-like of shape (n_samples,)
            Numeric targets.
        groups : array-like of shape (n_samples,), optional
            Each row's subject. By default, near-duplicate rows are grouped as one subject.
        sample_weight : array-like of shape (n_samples,), optional
            Multiplies each row's fraction of its subject's weight.
        """
        table, y = validate_data(self, X, y, dtype=DTYPES, y_numeric=True, ensure_min_samples=2)
        subjects = group_lookalikes(table) if groups is None else encode_groups(groups, len(table))
        weights = compute_scan_weights(subjects, sample_weight)
        targets = np.asarray(y, dtype=np.float64)[:, None]
        coef, intercept, held_out = self._fit_ridge(table, targets, subjects, weights)
        self.coef_, self.intercept_ = coef[0], float(intercept[0])
        self.loo_predictions_ = held_out[:, 0]
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the predicted target for each row."""
        return self._predict_linear(X)


class SubjectRidgeClassifier(CalibratedLinearClassifier, _SubjectRidge):
    """Ridge regression on the classes, with calibrated probabilities and automatic tuning.

    The penalty is chosen as in `SubjectRidgeRegressor`, by leaving each subject out in closed
    form. The same held-out values calibrate the output, by Platt's method. Subjects have equal
    weight, in the fit and in the calibration.

    Parameters
    ----------
    alphas : array-like, optional
        The penalties to try, as multiples of the features' total variance. By default 22, from
        0.0001 to 1,000. Features are not scaled: give them in one unit.
    class_weight : dict or "balanced", optional
        A factor for each class's rows; "balanced" gives the classes equal weight. The
        probabilities are those of a population so weighted.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels.
    alpha_ : float
        The selected value of `alphas`.
    coef_ : ndarray of shape (n_classes, n_features)
    intercept_ : ndarray of shape (n_classes,)
        The probabilities are ``softmax(X @ coef_.T + intercept_)``.
    calibration_scores_ : ndarray of shape (n_samples,) or (n_samples, n_classes)
        Each training row's `decision_function` from the ridge fitted without its subject. The
        penalty and the calibration are those fitted on all subjects. NaN for a row of weight 0.
        They are optimistic in the same cases as `SubjectRidgeRegressor.loo_predictions_`.

    Examples
    --------
    >>> X, y, subjects = [[0], [1], [2], [7], [8], [9]], list("FFFMMM"), [1, 1, 2, 3, 4, 4]
    >>> SubjectRidgeClassifier().fit(X, y, subjects).predict([[3], [6]]).tolist()
    ['F', 'M']
    """

    def __init__(
        self, alphas: ArrayLike | None = None, *, class_weight: ClassWeight = None
    ) -> None:
        self.alphas = alphas
        self.class_weight = class_weight

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Select the penalty, fit and calibrate.

        `y` has two or more classes. The other parameters are as in `SubjectRidgeRegressor.fit`.
        """
        table, labels, subjects = self._encode_inputs(X, y, groups)
        weights = compute_scan_weights(
            subjects, sample_weight, self.class_weight, self.classes_[labels]
        )
        solution = self._fit_ridge(table, np.eye(len(self.classes_))[labels], subjects, weights)
        self._calibrate_coefficients(solution, labels, subjects, weights)
        return self


def _subsample_scans(subjects: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return weights that reduce each subject above the scan limit to a systematic sample."""
    counts, fit_weights = np.bincount(subjects, weights > 0), weights.copy()
    limit = int(max(MAX_SCANS, MAX_SCANS_PER_MEDIAN * np.median(counts[counts > 0])))
    for subject in np.flatnonzero(counts > limit):
        rows = np.flatnonzero(subjects == subject)
        rows = rows[np.lexsort(targets[rows].T)]  # stratify by target
        cumulative = np.cumsum(weights[rows])
        sampled = np.searchsorted(cumulative, (np.arange(limit) + 0.5) / limit * cumulative[-1])
        fit_weights[rows] = np.bincount(sampled, minlength=len(rows)) * cumulative[-1] / limit
    return fit_weights
