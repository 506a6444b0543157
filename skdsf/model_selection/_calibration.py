"""Probability calibration of held-out decision values."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from skdsf.runtime import limit_library_threads


@limit_library_threads()
def fit_calibration(
    values: np.ndarray, labels: np.ndarray, subjects: np.ndarray, weights: np.ndarray
) -> tuple[float, np.ndarray]:
    """Return a and b such that ``softmax(a * values + b)`` best predicts the labels.

    This is Platt's method, for `values` of shape (n_samples, n_classes) and the rows' `weights`.
    Its smoothed targets, (n + 1) / (n + 2) for a class of n subjects, keep separable classes from
    giving an infinite slope. The slope is never negative: a model that is worse than chance on
    held-out subjects gives no evidence for another class.
    """
    n_classes = values.shape[1]
    class_masks = [(labels == c) & (weights > 0) for c in range(n_classes)]
    n_subjects = [len(np.unique(subjects[rows])) for rows in class_masks]
    counts = np.diag(n_subjects) + 1.0
    targets = (counts / counts.sum(axis=1, keepdims=True))[labels]
    centre = np.average(values, axis=0, weights=weights)
    scale = np.sqrt(np.average((values - centre) ** 2, axis=0, weights=weights).mean()) or 1.0
    standardized = (values - centre) / scale

    def compute_loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        log_p = log_softmax(parameters[0] * standardized + parameters[1:], axis=1)
        error = weights[:, None] * (np.exp(log_p) - targets)
        loss = -weights @ np.vecdot(targets, log_p)
        return loss, np.append(np.vdot(error, standardized), error.sum(axis=0))

    bounds = [(0, None)] + [(None, None)] * n_classes
    solution = minimize(compute_loss, np.zeros(1 + n_classes), jac=True, bounds=bounds, tol=1e-12)
    slope = solution.x[0] / scale
    return float(slope), solution.x[1:] - slope * centre
