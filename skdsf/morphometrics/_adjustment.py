"""Adjustment of any subject's values for the terms of a design, fitted on other subjects."""

from collections.abc import Iterable

import numpy as np

from skdsf.morphometrics._design import Design
from skdsf.morphometrics._terms import Term

# A negligible ridge penalty on standardised columns. It resolves collinear columns, and gives a
# category that the training subjects lack no effect.
_PENALTY = 1e-8
_CONSTANT_TOLERANCE = 1e-10  # a column's standard deviation, relative to its maximum magnitude


def encode_subjects(design: Design, terms: Iterable[Term]) -> np.ndarray:
    """Return standardised columns that span `terms`, with a row for every subject.

    A blank value, or a category that is not in the model, is encoded as the modelled subjects'
    mean, so that the subject is not adjusted for that variable.
    """
    blocks = [design.subject_blocks[term] for term in terms]
    columns = np.hstack([np.empty((len(design.is_modelled), 0)), *blocks])
    modelled = columns[design.is_modelled]
    std = modelled.std(axis=0)
    varies = std > _CONSTANT_TOLERANCE * np.abs(modelled).max(axis=0)
    return (columns - modelled.mean(axis=0))[:, varies] / std[varies]


def build_solver(columns: np.ndarray) -> np.ndarray:
    """Return the (n_columns, n_rows) matrix from values to their slopes, beside an intercept."""
    left, singular_values, right = np.linalg.svd(columns - columns.mean(0), full_matrices=False)
    return (right.T * (singular_values / (singular_values**2 + _PENALTY))) @ left.T


def compute_leverages(columns: np.ndarray, solver: np.ndarray) -> np.ndarray:
    """Return each row's weight in its own fitted value. The penalty keeps it below 1."""
    return 1 / len(columns) + np.vecdot(columns - columns.mean(axis=0), solver.T)


def fit_covariate_slopes(
    covariates: np.ndarray, class_codes: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """Return the slopes of `values` within the classes, so that they spare the class difference."""
    return build_solver(np.column_stack([covariates, class_codes]))[:-1] @ values
