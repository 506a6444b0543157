"""Geodesic shooting, and geodesics between curves."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from skdsf.geometry._align import align_curves
from skdsf.geometry._sampling import compute_inverse_warp, curve_length, resample_curves
from skdsf.geometry._srvf import compute_exp, compute_unit_srvf, integrate_srvf
from skdsf.geometry._validation import (
    broadcast_batches,
    check_array,
    check_curves,
    check_lengths,
    check_rotations,
    check_tangent_vectors,
    check_warps,
)


def shoot(
    a: ArrayLike,
    vector: ArrayLike,
    *,
    length: ArrayLike,
    rotation: ArrayLike,
    warp: ArrayLike | None = None,
) -> np.ndarray:
    """Rebuild the curve b from `a` and the fields of ``align_curves(a, b)``.

    Parameters
    ----------
    a : array-like of shape (..., n_points, 3)
        The curves to start from. The leading axes of all the arguments broadcast.
    vector : array-like of shape (..., n_points - 1, 3)
        Shooting vectors, tangent at the SRVF of `a`.
    length : array-like of shape (...)
        The length of b.
    rotation : array-like of shape (..., 3, 3)
        The proper rotation to undo.
    warp : array-like of shape (..., n_points), optional
        The warp to undo. Without it, each point of the result matches that point of `a`.

    Returns
    -------
    ndarray of shape (..., n_points, 3)
        Curves that start at the origin.

    Examples
    --------
    >>> line, bend = [[0, 0, 0], [1, 0, 0], [2, 0, 0]], [[0, 0, 0], [1, 0, 0], [1, 1, 0]]
    >>> result = align_curves(line, bend)
    >>> rebuilt = shoot(line, result.shooting_vector, length=2, rotation=result.rotation)
    >>> np.allclose(rebuilt, bend)
    True
    """
    a = check_curves(a, "a")
    vector = check_tangent_vectors(vector, compute_unit_srvf(a), "a")
    length, rotation = check_lengths(length), check_rotations(rotation)
    warp = None if warp is None else check_warps(warp, a.shape[-2])
    broadcast_batches(
        a=a.shape[:-2],
        vector=vector.shape[:-2],
        length=length.shape,
        rotation=rotation.shape[:-2],
        warp=() if warp is None else warp.shape[:-1],
    )
    return rebuild_curves(a, vector, length=length, rotation=rotation, warp=warp)


def rebuild_curves(
    a: np.ndarray,
    vector: np.ndarray,
    *,
    length: np.ndarray,
    rotation: np.ndarray,
    warp: np.ndarray | None,
) -> np.ndarray:
    """Return `shoot` without validation, so that it also accepts averages of fields."""
    curves = integrate_srvf(compute_exp(vector, compute_unit_srvf(a)), length) @ rotation
    return curves if warp is None else resample_curves(curves, compute_inverse_warp(warp))


def geodesic(
    a: ArrayLike, b: ArrayLike, t: ArrayLike, *, sides: ArrayLike | None = None
) -> np.ndarray:
    r"""Return the curves at times `t` on the elastic geodesic from `a` to `b`.

    The shape is :math:`\exp_{q_a}(t v)`, for the shooting vector :math:`v`. Position, length,
    rotation and warp are each interpolated linearly, so the path ends at `b`.

    Parameters
    ----------
    a, b : array-like of shape (..., n_points, 3)
        Polylines. The leading axes broadcast.
    t : float or array-like of shape (n_times,)
        From 0, at `a`, to 1, at `b`. Other values extrapolate, and raise ValueError where the
        length would not be positive or the warp would decrease.
    sides : array-like of shape (..., 3), optional
        A vector out of the plane of both curves; see `align_curves`.

    Returns
    -------
    ndarray of shape (n_times, ..., n_points, 3)
        Without the first axis if `t` is a scalar.

    Examples
    --------
    >>> line, bend = [[0, 0, 0], [1, 0, 0], [2, 0, 0]], [[0, 0, 0], [1, 0, 0], [1, 1, 0]]
    >>> geodesic(line, bend, 0.5)[-1].round(2) + 0
    array([1.71, 0.71, 0.  ])
    """
    a, b = check_curves(a, "a"), check_curves(b, "b")
    t = check_array(t, "t")
    result = align_curves(a, b, sides=None if sides is None else (sides, sides))
    rotvec = Rotation.from_matrix(result.rotation.reshape(-1, 3, 3)).as_rotvec()
    identity = np.linspace(0, 1, a.shape[-2])

    def compute_curve(time: float) -> np.ndarray:
        length = (1 - time) * curve_length(a) + time * curve_length(b)
        warp = (1 - time) * identity + time * result.warp
        if (length <= 0).any() or (np.diff(warp) < 0).any():
            raise ValueError(f"t={time:g} is too far outside [0, 1]: a length would be negative.")
        curve = rebuild_curves(
            a,
            time * result.shooting_vector,
            length=length,
            rotation=Rotation.from_rotvec(time * rotvec).as_matrix().reshape(result.rotation.shape),
            warp=warp,
        )
        return curve + (1 - time) * a[..., :1, :] + time * b[..., :1, :]

    path = np.array([compute_curve(time) for time in np.ravel(t)])
    return path.reshape(np.shape(t) + path.shape[1:])
