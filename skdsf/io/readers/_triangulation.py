"""Triangulation of polygons and triangle strips."""

import numpy as np

from skdsf.io.readers._limits import MAX_TRIANGLES
from skdsf.io.readers._validation import check_count


def concatenate_ranges(sizes: np.ndarray) -> np.ndarray:
    """Return ``0, 1, ..., size - 1`` for each of `sizes`, concatenated."""
    return np.arange(sizes.sum()) - np.repeat(np.cumsum(sizes) - sizes, sizes)


def triangulate_polygons(starts: np.ndarray, sizes: np.ndarray, step: int = 1) -> np.ndarray:
    """Return triangle fans as indices of shape (n_triangles, 3) into the array of corners.

    Polygon ``i`` has ``sizes[i]`` corners, from index ``starts[i]`` with stride `step`.
    """
    if (sizes == 3).all():
        return starts[:, None] + step * np.arange(3)
    n_triangles = np.maximum(sizes - 2, 0)
    check_count(n_triangles.sum(), "triangles")
    first = np.repeat(starts, n_triangles)
    second = first + step * (concatenate_ranges(n_triangles) + 1)
    return np.column_stack([first, second, second + step])


def triangulate_strips(corners: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return the triangles of strips of length `sizes`, concatenated in `corners`.

    A corner of -1 restarts a strip. Degenerate triangles, which only join strips, are dropped.
    """
    check_count(len(corners), "strip corners", 2 * MAX_TRIANGLES)
    is_end = corners == -1
    is_first = (concatenate_ranges(sizes) == 0) | np.roll(is_end, 1)
    positions = np.arange(len(corners))
    rank = positions - np.maximum.accumulate(np.where(is_first, positions, 0))
    last = positions[(rank >= 2) & ~is_end]
    is_odd = rank[last] % 2  # the winding order alternates along a strip
    triangles = corners[np.column_stack([last - 2 + is_odd, last - 1 - is_odd, last])]
    return triangles[(triangles != np.roll(triangles, 1, axis=1)).all(axis=1)]
