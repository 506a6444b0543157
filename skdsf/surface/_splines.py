"""Symmetric bicubic B-splines over a template's lattice coordinates."""

import numpy as np
from scipy import sparse
from scipy.interpolate import BSpline

from skdsf.surface._template import MIRROR_SIGNS

_DEGREE = 3


def build_spline_basis(
    coordinates: np.ndarray, x_knots: np.ndarray, y_knots: np.ndarray
) -> sparse.csr_array:
    """Return each vertex's weights on a column-major grid of control points.

    `x_knots` cover the left half, and are mirrored. `coordinates` are clipped to the knots' range.
    """
    all_knots = np.union1d(-x_knots, x_knots), y_knots
    columns, rows = (
        BSpline.design_matrix(axis.clip(*knots[[0, -1]]), np.pad(knots, _DEGREE, "edge"), _DEGREE)
        for axis, knots in zip(coordinates.T, all_knots, strict=True)
    )
    by_column, by_row = (-1, _DEGREE + 1, 1), (-1, 1, _DEGREE + 1)
    weights = columns.data.reshape(by_column) * rows.data.reshape(by_row)
    controls = columns.indices.reshape(by_column) * rows.shape[1] + rows.indices.reshape(by_row)
    starts = np.arange(len(coordinates) + 1) * (_DEGREE + 1) ** 2
    shape = (len(coordinates), columns.shape[1] * rows.shape[1])
    return sparse.csr_array((weights.ravel(), controls.ravel(), starts), shape)


def mirror_control_points(controls: np.ndarray, y_knots: np.ndarray) -> np.ndarray:
    """Return a symmetric spline's control points, given its columns from the midline leftwards."""
    left = controls.reshape(-1, len(y_knots) + _DEGREE - 1, 3)
    return np.concatenate([left[:0:-1] * MIRROR_SIGNS, left]).reshape(-1, 3)
