"""Validation of groups, and per-subject sample weights."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import assert_all_finite, column_or_1d

type ClassWeight = dict[Any, float] | str | None

# A subject with more scans, as a multiple of the median subject's, is an outlier.
MAX_SCANS_PER_MEDIAN = 4
MISSING_GROUPS_MESSAGE = (
    "groups must give each scan's subject. If every scan is of a different person, "
    "pass groups=range(len(y))."
)


def check_labels(y: ArrayLike) -> np.ndarray:
    """Return class labels as a vector, for estimators that delegate the validation of `X`."""
    labels = column_or_1d(y, warn=True)
    assert_all_finite(labels, input_name="y")
    check_classification_targets(labels)
    return labels


def check_groups(groups: ArrayLike, n_samples: int) -> np.ndarray:
    """Return the rows' subjects, of any type, as a vector."""
    # numpy would turn a NaN in a list of strings into a subject called "nan".
    names = np.asarray(groups, dtype=None if hasattr(groups, "dtype") else object)
    if names.shape not in {(n_samples,), (n_samples, 1)}:
        raise ValueError(
            f"groups must name one subject for each of the {n_samples} rows; "
            f"got shape {names.shape}."
        )
    if (missing := pd.isna(names)).any():
        raise ValueError(f"groups names no subject for row {missing.argmax()}.")
    return names.ravel()


def encode_groups(groups: ArrayLike, n_samples: int) -> NDArray[np.intp]:
    """Return the rows' subjects as 0, 1, ... in their order of appearance."""
    return pd.factorize(check_groups(groups, n_samples))[0]


def check_sample_weight(sample_weight: ArrayLike | None, n_samples: int) -> NDArray[np.float64]:
    """Return a finite weight of 0 or more for each row; by default, ones."""
    if sample_weight is None:
        return np.ones(n_samples)
    weights = np.asarray(sample_weight, dtype=np.float64)
    if weights.shape != (n_samples,):
        raise ValueError(
            f"sample_weight must have one value for each of the {n_samples} rows; "
            f"got shape {weights.shape}."
        )
    if not np.isfinite(weights).all() or weights.min() < 0:
        raise ValueError("sample_weight must be finite and not negative.")
    if not weights.any():
        raise ValueError("sample_weight is zero for every row; at least one must be positive.")
    return weights


def compute_scan_weights(
    subjects: NDArray[np.intp],
    sample_weight: ArrayLike | None = None,
    class_weight: ClassWeight = None,
    y: ArrayLike | None = None,
) -> NDArray[np.float64]:
    """Return the rows' weights: the weights of each subject's scans sum to 1.

    Each weight is multiplied by its `sample_weight`, and by the `class_weight` of its label in
    `y`. Rows of weight 0 are not counted. The result sums to the number of weighted subjects.

    Examples
    --------
    >>> compute_scan_weights(np.array([0, 0, 0, 0, 1]))
    array([0.25, 0.25, 0.25, 0.25, 1.  ])
    """
    weights = check_sample_weight(sample_weight, len(subjects))
    n_scans = np.bincount(subjects, weights > 0)
    weights = weights / np.maximum(n_scans, 1)[subjects]
    if y is not None:
        weights = weights * _compute_class_factors(class_weight, np.asarray(y), weights)
    if not weights.any():
        raise ValueError("class_weight leaves no row with a positive weight.")
    return weights * np.count_nonzero(np.bincount(subjects, weights)) / weights.sum()


def merge_class_weight(
    sample_weight: ArrayLike | None,
    class_weight: ClassWeight,
    y: np.ndarray,
    groups: ArrayLike | None,
) -> NDArray[np.float64] | None:
    """Return the product of sample and class weights to forward, or None if both are None."""
    if sample_weight is None and class_weight is None:
        return None
    subjects = np.arange(len(y)) if groups is None else encode_groups(groups, len(y))
    factors = _compute_class_factors(class_weight, y, compute_scan_weights(subjects, sample_weight))
    return check_sample_weight(sample_weight, len(y)) * factors


def _compute_class_factors(
    class_weight: ClassWeight, y: np.ndarray, weights: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return each row's factor for its class; "balanced" equalizes the classes' `weights`."""
    classes, labels = np.unique(y, return_inverse=True)
    if class_weight is None:
        return np.ones(len(y))
    if class_weight == "balanced":
        totals = np.bincount(labels, weights)
        return (totals.mean() / np.where(totals > 0, totals, np.inf))[labels]
    if not isinstance(class_weight, dict):
        raise ValueError(f"class_weight must be a dict, 'balanced' or None; got {class_weight!r}.")
    factors = compute_class_weight(class_weight, classes=classes, y=y)
    if not np.isfinite(factors).all() or factors.min() < 0:
        raise ValueError(f"class_weight must be finite and not negative; got {class_weight!r}.")
    return factors[labels]
