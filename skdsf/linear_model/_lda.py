"""Linear discriminant analysis, calibrated on held-out subjects."""

from numbers import Real
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.covariance import shrunk_covariance
from sklearn.utils import check_scalar

from skdsf.linear_model._base import CalibratedLinearClassifier
from skdsf.model_selection import ClassWeight, assign_folds, compute_scan_weights

N_FOLDS = 20  # each fold's model has 95% of the subjects, so it overfits as the final one does


class SubjectLDAClassifier(CalibratedLinearClassifier):
    """Shrunken linear discriminant analysis (LDA), with calibrated probabilities.

    The discriminant is that of ``LinearDiscriminantAnalysis("lsqr", shrinkage)``, whose own
    probabilities are overconfident in a small study. Here Platt's method calibrates them on 20
    subject-wise folds. Subjects have equal weight. Time is cubic in the number of features, so
    reduce them first, or use `SubjectRidgeClassifier`.

    Parameters
    ----------
    shrinkage : float, default=0.002
        The weight, from 0 to 1, of a spherical covariance in the within-class covariance.
    class_weight : dict or "balanced", optional
        A factor for each class's rows; "balanced" gives the classes equal weight. The
        probabilities are those of a population so weighted.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels.
    coef_ : ndarray of shape (n_classes, n_features)
    intercept_ : ndarray of shape (n_classes,)
        The probabilities are ``softmax(X @ coef_.T + intercept_)``.
    calibration_scores_ : ndarray of shape (n_samples,) or (n_samples, n_classes)
        Each training row's `decision_function` from the LDA fitted without its fold. They are
        optimistic if an earlier step used the labels.

    Examples
    --------
    >>> X, y, subjects = [[0], [1], [2], [7], [8], [9]], list("FFFMMM"), [1, 1, 2, 3, 4, 4]
    >>> SubjectLDAClassifier().fit(X, y, subjects).predict([[2], [7]]).tolist()
    ['F', 'M']
    """

    def __init__(self, shrinkage: float = 0.002, *, class_weight: ClassWeight = None) -> None:
        self.shrinkage = shrinkage
        self.class_weight = class_weight

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Fit and calibrate.

        `y` has two or more classes. The other parameters are as in `SubjectRidgeRegressor.fit`.
        """
        check_scalar(self.shrinkage, "shrinkage", Real, min_val=0, max_val=1)
        table, labels, subjects = self._encode_inputs(X, y, groups)
        targets = self.classes_[labels]
        weights = compute_scan_weights(subjects, sample_weight, self.class_weight, targets)
        folds = assign_folds(targets, subjects, N_FOLDS)
        if np.ptp(folds[weights > 0]) == 0:
            raise ValueError("X has only one subject; cross-validation requires at least 2.")

        held_out = np.empty((len(table), len(self.classes_)))
        for fold in np.unique(folds):
            coef, intercept = self._solve_discriminant(table, labels, weights * (folds != fold))
            held_out[folds == fold] = table[folds == fold] @ coef.T + intercept
        solution = *self._solve_discriminant(table, labels, weights), held_out
        self._calibrate_coefficients(solution, labels, subjects, weights)
        return self

    def _solve_discriminant(
        self, X: np.ndarray, labels: np.ndarray, weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the coefficients and intercepts for equal priors; 0 for a class of weight 0."""
        centre = np.average(X, axis=0, weights=weights)
        memberships = np.eye(len(self.classes_))[labels].T * weights
        totals = memberships.sum(axis=1, keepdims=True)
        means = memberships @ (X - centre) / np.where(totals > 0, totals, 1)
        residuals = X - centre - means[labels]
        covariance = (residuals.T * weights) @ residuals / weights.sum()
        coef = np.linalg.lstsq(shrunk_covariance(covariance, self.shrinkage), means.T)[0].T
        # Overfitting inflates the scale by a different factor in each fold, so normalize it.
        coef /= np.vdot(coef, totals * means) / weights.sum() or 1.0
        return coef, -np.vecdot(coef, centre + means / 2)
