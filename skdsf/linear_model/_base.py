"""The predictions that the linear models share."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from skdsf.model_selection import (
    GroupsConsumerMixin,
    encode_groups,
    fit_calibration,
    group_lookalikes,
)

DTYPES = [np.float64, np.float32]  # float32 input is not copied


class LinearModel(GroupsConsumerMixin, BaseEstimator):
    """Base class of the models that have `coef_` and `intercept_`."""

    def _predict_linear(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        return validate_data(self, X, reset=False) @ self.coef_.T + self.intercept_


class CalibratedLinearClassifier(ClassifierMixin, LinearModel):
    """Base class of the classifiers whose logits are calibrated on held-out subjects."""

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Return the log-odds of ``classes_[1]``; with more classes, a logit for each."""
        return _convert_to_scores(self._predict_linear(X))

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Return the calibrated probabilities, as (n_samples, n_classes)."""
        return softmax(self._predict_linear(X), axis=1)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the most probable class of each row."""
        class_indices = self._predict_linear(X).argmax(axis=1)
        return self.classes_[class_indices]

    def _encode_inputs(
        self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Set `classes_`; return the table, and each row's class index and subject index."""
        table, y = validate_data(self, X, y, dtype=DTYPES)
        check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError(f"y has 1 class, {self.classes_[0]!r}, but at least 2 are required.")
        if groups is None:
            return table, labels, group_lookalikes(table, labels)
        return table, labels, encode_groups(groups, len(table))

    def _calibrate_coefficients(
        self,
        solution: tuple[np.ndarray, np.ndarray, np.ndarray],
        labels: np.ndarray,
        subjects: np.ndarray,
        weights: np.ndarray,
    ) -> None:
        """Set the fitted attributes from the coefficients, intercepts and held-out values."""
        coef, intercept, held_out = solution
        slope, shift = fit_calibration(np.nan_to_num(held_out), labels, subjects, weights)
        self.coef_, self.intercept_ = slope * coef, slope * intercept + shift
        self.calibration_scores_ = _convert_to_scores(slope * held_out + shift)


def _convert_to_scores(logits: np.ndarray) -> np.ndarray:
    return logits[:, 1] - logits[:, 0] if logits.shape[1] == 2 else logits
