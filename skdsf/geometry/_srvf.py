"""Curves, their square-root velocity functions (SRVFs), and the sphere on which those lie."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from skdsf.geometry._geomstats import get_sphere_metric, get_srv_transform
from skdsf.geometry._validation import (
    broadcast_batches,
    check_curves,
    check_lengths,
    check_log_arguments,
    check_tangent_vectors,
    check_unit_srvfs,
)
from skdsf.runtime import kernel


def srvf(curves: ArrayLike) -> np.ndarray:
    r"""Return the unit square-root velocity function of each curve.

    :math:`q = \dot\beta / \sqrt{\|\dot\beta\|}`, one vector per segment, scaled so that the
    squares of its entries sum to 1. That discards position and size :footcite:p:`srivastava2011`.

    Parameters
    ----------
    curves : array-like of shape (..., n_points, 3)
        Polylines of 2 to 2,000 points. A repeated point gives a zero vector.

    Returns
    -------
    ndarray of shape (..., n_points - 1, 3)

    References
    ----------
    .. footbibliography::

    Examples
    --------
    >>> srvf([[0, 0, 0], [9, 0, 0], [9, 16, 0]])
    array([[0.6, 0. , 0. ],
           [0. , 0.8, 0. ]])
    """
    return compute_unit_srvf(check_curves(curves, "curves"))


def inverse_srvf(q: ArrayLike, length: ArrayLike = 1.0) -> np.ndarray:
    r"""Return the curves of unit SRVFs: :math:`\beta(t) = L \int_0^t q \|q\|`.

    Parameters
    ----------
    q : array-like of shape (..., n_points - 1, 3)
        Unit SRVFs.
    length : float or array-like of shape (...), default=1.0
        The length of each curve, which is positive. It broadcasts with the leading axes of `q`.

    Returns
    -------
    ndarray of shape (..., n_points, 3)
        Curves that start at the origin.

    Examples
    --------
    >>> inverse_srvf([[0.6, 0, 0], [0, 0.8, 0]], length=25)
    array([[ 0.,  0.,  0.],
           [ 9.,  0.,  0.],
           [ 9., 16.,  0.]])
    """
    q, length = check_unit_srvfs(q, "q"), check_lengths(length)
    broadcast_batches(q=q.shape[:-2], length=length.shape)
    return integrate_srvf(q, length)


def sphere_log(q: ArrayLike, base: ArrayLike) -> np.ndarray:
    r"""Return the shooting vector from `base` to `q`.

    :math:`v = \theta / \sin\theta \, (q - \cos\theta \, q_0)`, the paper's equation 2.

    Parameters
    ----------
    q, base : array-like of shape (..., n_points - 1, 3)
        Unit SRVFs, used without alignment. The leading axes broadcast.

    Returns
    -------
    ndarray of shape (..., n_points - 1, 3)
        Tangent at `base`; its norm is the angle between the two.

    Raises
    ------
    ValueError
        If a norm differs from 1 by over 1e-5, or `q` is within 1e-4 of ``-base``, to which
        every direction is equally short.

    Examples
    --------
    >>> along_x, along_y = srvf([[0, 0, 0], [1, 0, 0]]), srvf([[0, 0, 0], [0, 1, 0]])
    >>> np.degrees(sphere_log(along_y, along_x)).round() + 0
    array([[ 0., 90.,  0.]])
    """
    return compute_log(*check_log_arguments(q, base, "q", "base"))


def sphere_exp(vector: ArrayLike, base: ArrayLike) -> np.ndarray:
    """Return the unit SRVF reached from `base` along `vector`; the inverse of `sphere_log`.

    Parameters
    ----------
    vector, base : array-like of shape (..., n_points - 1, 3)
        Shooting vectors, and the unit SRVFs at which they are tangent. The leading axes broadcast.

    Returns
    -------
    ndarray of shape (..., n_points - 1, 3)

    Raises
    ------
    ValueError
        If `base` is not of unit norm, or `vector` is not tangent at it, within 1e-5.

    Examples
    --------
    >>> along_x = srvf([[0, 0, 0], [1, 0, 0]])
    >>> sphere_exp(np.radians([[0, 90, 0]]), along_x).round(6) + 0
    array([[0., 1., 0.]])
    """
    base = check_unit_srvfs(base, "base")
    return compute_exp(check_tangent_vectors(vector, base, "base"), base)


def integrate_srvf(q: np.ndarray, length: ArrayLike = 1.0) -> np.ndarray:
    """Return `inverse_srvf` of arguments that are already validated."""
    n_segments = q.shape[-2]
    points = get_srv_transform(n_segments + 1).inverse(q)
    return np.insert(points * (n_segments * np.asarray(length))[..., None, None], 0, 0.0, axis=-2)


def compute_log(q: np.ndarray, base: np.ndarray) -> np.ndarray:
    """Return `sphere_log` of arguments that are already validated."""
    return _apply_flattened(get_sphere_metric(base.shape[-2] + 1).log, q, base)


def compute_exp(vector: np.ndarray, base: np.ndarray) -> np.ndarray:
    """Return `sphere_exp` of the part of `vector` that is tangent at `base`, without validation."""
    return _apply_flattened(get_sphere_metric(base.shape[-2] + 1).exp, vector, base)


def compute_unit_srvf(curves: np.ndarray) -> np.ndarray:
    """Return `srvf` of curves that are already validated."""
    # numpy is several times faster when the short coordinate axis is not the innermost in memory.
    planes = curves.swapaxes(-1, -2)
    from_origin = np.subtract(planes[..., 1:], planes[..., :1], dtype=np.float64, order="C")
    with np.errstate(divide="ignore", invalid="ignore"):
        q = get_srv_transform(curves.shape[-2])(from_origin.swapaxes(-1, -2))
    unit, n_segments = np.empty(q.shape), q.shape[-2]
    q_planes = np.ascontiguousarray(q.swapaxes(-1, -2)).reshape(-1, 3, n_segments)
    _scale_to_unit_norm(q_planes, unit.reshape(-1, n_segments, 3))
    return unit


@kernel
def _scale_to_unit_norm(planes: np.ndarray, unit: np.ndarray) -> None:
    """Write SRVFs of shape (n_curves, 3, n_segments) to `unit`, with their coordinates last."""
    for curve in range(len(planes)):
        x, y, z = planes[curve, 0], planes[curve, 1], planes[curve, 2]
        squared_norm = 0.0
        for k in range(len(x)):
            if np.isnan(x[k]):  # 0 / 0 at a repeated point, where the limit is 0
                x[k] = y[k] = z[k] = 0.0
            squared_norm += x[k] * x[k] + y[k] * y[k] + z[k] * z[k]
        scale = 1 / np.sqrt(squared_norm)
        for k in range(len(x)):
            unit[curve, k, 0] = scale * x[k]
            unit[curve, k, 1] = scale * y[k]
            unit[curve, k, 2] = scale * z[k]


def _apply_flattened(function: Callable[..., np.ndarray], *arrays: np.ndarray) -> np.ndarray:
    """Call a geomstats function, which takes one batch axis, on arrays (..., n_segments, 3)."""
    arrays = np.broadcast_arrays(*arrays)
    shape = arrays[0].shape
    return function(*(x.reshape(-1, 3 * shape[-2]) for x in arrays)).reshape(shape)
