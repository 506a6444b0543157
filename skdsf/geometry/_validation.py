"""Checks of the public functions' arguments. Each error names the argument.

The functions take lists and arrays of any real dtype, and broadcast leading axes. They raise
ValueError for NaN, mismatched shapes, an SRVF that is not of unit norm, a vector that is not
tangent, a matrix that is not a rotation, a decreasing warp, and the log of an antipodal point.
"""

import numpy as np
from numpy.typing import ArrayLike

MAX_POINTS = 2000
TOLERANCE = 1e-5  # for unit norm, tangency, orthogonality and warp limits; float32 input passes
_MIN_ANTIPODE_DISTANCE = 1e-4  # radians; nearer than this, rounding error dominates the log map


def check_curves(curves: ArrayLike, name: str) -> np.ndarray:
    """Return `curves` as an array of finite polylines of nonzero length, or raise ValueError.

    Examples
    --------
    >>> check_curves([[1, 1, 1], [1, 1, 1]], "the profile")
    Traceback (most recent call last):
    ValueError: the profile has zero length: all its points are the same.
    """
    points = convert_to_floats(curves, name)
    if points.ndim < 2 or points.shape[-1] != 3 or not 2 <= points.shape[-2] <= MAX_POINTS:
        raise ValueError(
            f"{name} must have shape (..., n_points, 3) with 2 to {MAX_POINTS:,} points, "
            f"not {points.shape}."
        )
    if points.size == 0:
        raise ValueError(f"{name} contains no curves: its shape is {points.shape}.")
    reject_curves(~np.isfinite(points).all(axis=(-2, -1)), name, "has NaN or infinite coordinates")
    reject_zero_length(points, name)
    return points


def convert_to_floats(value: ArrayLike, name: str) -> np.ndarray:
    """Return `value` as a float array, without copying float32 or float64 arrays."""
    try:
        array = np.asarray(value)
        if array.dtype.kind not in "biufO":
            raise TypeError(f"its dtype is {array.dtype}")
        return array if array.dtype == np.float32 else array.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a rectangular array of real numbers: {error}") from error


def check_array(value: ArrayLike, name: str, *axes: int | str) -> np.ndarray:
    """Return `value` as finite float64 of shape ``(..., *axes)``; a named axis has any size."""
    array = convert_to_floats(value, name).astype(np.float64, copy=False)
    sizes = array.shape[array.ndim - len(axes) :]
    if array.ndim < len(axes) or any(
        isinstance(axis, int) and axis != size for axis, size in zip(axes, sizes, strict=True)
    ):
        expected = ", ".join(map(str, axes))
        raise ValueError(f"{name} must have shape (..., {expected}), not {array.shape}.")
    if array.size == 0:
        raise ValueError(f"{name} is empty: its shape is {array.shape}.")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} has NaN or infinite values.")
    return array


def broadcast_batches(**shapes: tuple[int, ...]) -> tuple[int, ...]:
    """Return the broadcast of the arguments' leading axes, given by argument name."""
    try:
        return np.broadcast_shapes(*shapes.values())
    except ValueError:
        listed = " and ".join(f"{name} {shape}" for name, shape in shapes.items() if shape)
        raise ValueError(f"The leading axes of {listed} do not broadcast.") from None


def check_polylines(curves: ArrayLike) -> np.ndarray:
    """Return `curves` as finite polylines, with no limit on their length or point count."""
    points = check_array(curves, "curves", "n_points", 3)
    if points.shape[-2] < 2:
        raise ValueError(f"curves must have at least 2 points each, not shape {points.shape}.")
    return points


def check_unit_srvfs(q: ArrayLike, name: str, n_segments: int | None = None) -> np.ndarray:
    """Return `q`, which must have unit norm within `TOLERANCE`, without its rounding error."""
    q = check_array(q, name, n_segments or "n_points - 1", 3)
    norms = np.linalg.norm(q, axis=(-2, -1))
    reject_curves(abs(norms - 1) > TOLERANCE, name, "is not a unit SRVF: its norm must be 1")
    return q / norms[..., None, None]


def check_tangent_vectors(vector: ArrayLike, base: np.ndarray, base_name: str) -> np.ndarray:
    """Return `vector`, which must be tangent to the sphere at the unit SRVFs `base`."""
    vector = check_array(vector, "vector", *base.shape[-2:])
    broadcast_batches(vector=vector.shape[:-2], **{base_name: base.shape[:-2]})
    limit = TOLERANCE * np.maximum(np.linalg.norm(vector, axis=(-2, -1)), 1)
    is_invalid = abs((vector * base).sum(axis=(-2, -1))) > limit
    reject_curves(is_invalid, "vector", f"is not tangent at {base_name}")
    return vector


def check_log_arguments(
    q: ArrayLike, base: ArrayLike, name: str, base_name: str
) -> tuple[np.ndarray, np.ndarray]:
    """Return unit SRVFs that broadcast, and between which the shortest geodesic is unique."""
    q = check_unit_srvfs(q, name)
    base = check_unit_srvfs(base, base_name, q.shape[-2])
    broadcast_batches(**{name: q.shape[:-2], base_name: base.shape[:-2]})
    is_antipodal = np.linalg.norm(q + base, axis=(-2, -1)) < _MIN_ANTIPODE_DISTANCE
    reject_curves(is_antipodal, name, f"is antipodal to {base_name}, so the log map is undefined")
    return q, base


def check_lengths(length: ArrayLike) -> np.ndarray:
    """Return `length`, which must be positive."""
    length = check_array(length, "length")
    reject_curves(length <= 0, "length", "must be positive")
    return length


def check_rotations(rotation: ArrayLike) -> np.ndarray:
    """Return `rotation`, whose matrices must be orthogonal with determinant 1."""
    rotation = check_array(rotation, "rotation", 3, 3)
    error = abs(rotation @ rotation.mT - np.eye(3)).max(axis=(-2, -1))
    is_invalid = (error > TOLERANCE) | (np.linalg.det(rotation) < 0)
    reject_curves(is_invalid, "rotation", "must be orthogonal, with determinant 1")
    return rotation


def check_warps(warp: ArrayLike, n_points: int | None = None) -> np.ndarray:
    """Return `warp`, which must not decrease, and must start at 0 and end at 1."""
    warp = check_array(warp, "warp", n_points or "n_points")
    is_invalid = (abs(warp[..., [0, -1]] - [0, 1]) > TOLERANCE).any(axis=-1)
    is_invalid |= (np.diff(warp) < -TOLERANCE).any(axis=-1)
    reject_curves(is_invalid, "warp", "must increase from 0 to 1")
    return warp


def check_sides(sides: ArrayLike, batch: tuple[int, ...]) -> np.ndarray:
    """Return `sides` broadcast to ``(*batch, 3)``."""
    sides = check_array(sides, "sides", 3)
    try:
        return np.broadcast_to(sides, (*batch, 3))
    except ValueError:
        raise ValueError(f"sides must broadcast to {(*batch, 3)}, not be {sides.shape}.") from None


def reject_zero_length(points: np.ndarray, name: str) -> None:
    """Raise ValueError if all the points of a curve are equal."""
    flat = points.reshape(*points.shape[:-2], -1)
    is_constant = (flat[..., 3:] == flat[..., :-3]).all(axis=-1)
    reject_curves(is_constant, name, "has zero length: all its points are the same")


def reject_curves(is_invalid: np.ndarray, name: str, message: str) -> None:
    """Raise ValueError with the argument's name and the first index in `is_invalid`, if any."""
    if is_invalid.any():
        index = ", ".join(map(str, np.argwhere(is_invalid)[0]))
        raise ValueError(f"{name}{f', curve {index},' if index else ''} {message}.")
