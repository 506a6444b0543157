"""Arc length and resampling of polylines."""

import numpy as np
from numpy.typing import ArrayLike

from skdsf.geometry._validation import (
    TOLERANCE,
    broadcast_batches,
    check_array,
    check_polylines,
    check_warps,
    reject_curves,
    reject_zero_length,
)
from skdsf.runtime import kernel


def curve_length(curves: ArrayLike) -> np.ndarray:
    """Return the length of each polyline.

    Parameters
    ----------
    curves : array-like of shape (..., n_points, 3)
        Polylines.

    Returns
    -------
    ndarray of shape (...)

    Examples
    --------
    >>> print(curve_length(np.array([[0, 0, 0], [3, 4, 0], [3, 4, 2]])))
    7.0
    """
    return _compute_segment_lengths(check_polylines(curves)).sum(axis=-1)


def warp_curves(curves: ArrayLike, warp: ArrayLike) -> np.ndarray:
    """Return ``curve(warp(t))``, interpolating linearly between points.

    Parameters
    ----------
    curves : array-like of shape (..., n_points, 3)
        Polylines, whose points lie at equal steps of t from 0 to 1.
    warp : array-like of shape (..., n_samples)
        Values of t from 0 to 1, in any order. The leading axes broadcast.

    Returns
    -------
    ndarray of shape (..., n_samples, 3)

    Examples
    --------
    >>> warp_curves(np.array([[0.0, 0, 0], [2, 0, 0], [2, 2, 0]]), np.array([0.25, 1.0]))
    array([[1., 0., 0.],
           [2., 2., 0.]])
    """
    curves, warp = check_polylines(curves), check_array(warp, "warp", "n_samples")
    broadcast_batches(curves=curves.shape[:-2], warp=warp.shape[:-1])
    is_outside = (abs(warp - 0.5) > 0.5 + TOLERANCE).any(axis=-1)
    reject_curves(is_outside, "warp", "has values outside [0, 1]")
    return resample_curves(curves, warp)


def invert_warp(warp: ArrayLike) -> np.ndarray:
    """Return the inverse of each warp, sampled at the same equal steps.

    Parameters
    ----------
    warp : array-like of shape (..., n_points)
        Values that increase from 0 to 1.

    Returns
    -------
    ndarray of shape (..., n_points)

    Examples
    --------
    >>> invert_warp(np.array([0, 0.8, 1]))
    array([0.    , 0.3125, 1.    ])
    """
    return compute_inverse_warp(check_warps(warp))


def space_equally(curves: ArrayLike) -> np.ndarray:
    """Return the curves with their points at equal steps of arc length.

    Parameters
    ----------
    curves : array-like of shape (..., n_points, 3)
        Polylines.

    Returns
    -------
    ndarray of shape (..., n_points, 3)

    Examples
    --------
    >>> space_equally(np.array([[0, 0, 0], [1, 0, 0], [8, 0, 0]]))[:, 0].round(6)
    array([0., 4., 8.])
    """
    curves = check_polylines(curves)
    reject_zero_length(curves, "curves")
    arc_length = np.insert(np.cumsum(_compute_segment_lengths(curves), axis=-1), 0, 0.0, axis=-1)
    return resample_curves(curves, compute_inverse_warp(arc_length / arc_length[..., -1:]))


def resample_curves(curves: np.ndarray, warp: np.ndarray) -> np.ndarray:
    """Return `warp_curves` of arguments that are already validated."""
    batch = np.broadcast_shapes(curves.shape[:-2], warp.shape[:-1])
    curves, warp = _flatten_batch(curves, batch, 2), _flatten_batch(warp, batch, 1)
    warped = np.empty((*warp.shape, 3))
    _interpolate_curves(curves, warp, warped)
    return warped.reshape(*batch, *warped.shape[1:])


def compute_inverse_warp(warp: np.ndarray) -> np.ndarray:
    """Return `invert_warp` of warps that are already validated."""
    t = np.linspace(0, 1, warp.shape[-1])
    inverses = [np.interp(t, values, t) for values in warp.reshape(-1, len(t))]
    return np.reshape(inverses, warp.shape)


def _flatten_batch(array: np.ndarray, batch: tuple[int, ...], item_ndim: int) -> np.ndarray:
    """Broadcast to `batch` and flatten it, as writable C-order float64: one kernel signature."""
    item = array.shape[array.ndim - item_ndim :]
    if array.shape != (*batch, *item):
        array = np.broadcast_to(array, (*batch, *item))
    return np.require(array.reshape(-1, *item), np.float64, ["C", "W"])


def _compute_segment_lengths(curves: np.ndarray) -> np.ndarray:
    steps = np.diff(curves, axis=-2)
    return np.sqrt(np.einsum("...i,...i->...", steps, steps))


@kernel
def _interpolate_curves(curves: np.ndarray, warp: np.ndarray, warped: np.ndarray) -> None:
    n_segments = curves.shape[1] - 1
    for row in range(len(warp)):
        for sample in range(warp.shape[1]):
            position = warp[row, sample] * n_segments
            segment = max(0, min(int(position), n_segments - 1))
            fraction = position - segment
            for axis in range(3):
                start, end = curves[row, segment, axis], curves[row, segment + 1, axis]
                warped[row, sample, axis] = start + fraction * (end - start)
