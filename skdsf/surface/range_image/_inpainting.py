"""Filling the holes of a range image with a spline in tension, by multigrid relaxation."""

import numpy as np

from skdsf.runtime import kernel
from skdsf.surface.range_image._morphology import dilate
from skdsf.surface.range_image._projection import SIZE

_STIFFNESS_PIXELS = 5.0  # the distance over which a fill keeps the slope of its boundary
_N_SWEEPS = 12  # of relaxation, at each level of detail
# Pixels further than this from a boundary keep the coarser level's value. The two coarsest levels,
# whose pixels are at least _COARSE_PIXELS wide, are relaxed everywhere.
_BOUNDARY_PIXELS, _COARSE_PIXELS = 4, 8


def fill_holes(image: np.ndarray, is_measured: np.ndarray) -> np.ndarray:
    """Return `image` with the pixels outside `is_measured` interpolated.

    A fill matches the slope at its boundary, and flattens with distance from it.
    """
    # Each level holds the sum and the number of the known pixels that each of its pixels covers.
    levels = [np.array([image * is_measured, is_measured], np.float32)]
    while levels[-1].shape[1] % 2 == 0:
        rows = levels[-1][:, ::2] + levels[-1][:, 1::2]
        levels.append(rows[..., ::2] + rows[..., 1::2])
    total, count = levels[-1]
    coarse = np.full(total.shape, total.sum() / count.sum(), np.float32)
    for values, count in reversed(levels):
        pixel = SIZE / len(values)
        is_near = dilate(count > 0, _BOUNDARY_PIXELS if pixel < _COARSE_PIXELS else len(values))
        free = np.empty((2, values.size), np.uint32)
        n_free = _initialize_level(values, count, coarse, is_near, free)
        _relax_pixels(values, free[0, :n_free], free[1, :n_free], (pixel / _STIFFNESS_PIXELS) ** 2)
        coarse = values
    return coarse


@kernel
def _initialize_level(
    values: np.ndarray, count: np.ndarray, coarse: np.ndarray, is_near: np.ndarray, free: np.ndarray
) -> int:
    """Turn the sums in `values` into means, and interpolate the unknown ones from `coarse`.

    Writes the row and column of each unknown pixel near a boundary to `free`; returns the count.
    """
    n, last, n_free = len(values), len(coarse) - 1, 0
    for i in range(n):
        # Bilinear weights, on the coarse pixel that holds this one and on its nearest neighbours.
        a, c = np.uint32(i // 2), np.uint32(min(max(i // 2 + 2 * (i % 2) - 1, 0), last))
        for j in range(n):
            if count[i, j] > 0:
                values[i, j] /= count[i, j]
                continue
            b, d = np.uint32(j // 2), np.uint32(min(max(j // 2 + 2 * (j % 2) - 1, 0), last))
            adjacent = coarse[a, d] + coarse[c, b]
            values[i, j] = (9 * coarse[a, b] + 3 * adjacent + coarse[c, d]) / 16
            if is_near[i, j]:
                free[0, n_free], free[1, n_free] = i, j
                n_free += 1
    return n_free


@kernel
def _relax_pixels(
    values: np.ndarray, rows: np.ndarray, columns: np.ndarray, tension: float
) -> None:
    """Sweep (L^2 - tension L) u = 0 over the pixels listed, where L is the Laplacian."""
    n, v = len(values), values
    centre = 20 + 4 * tension
    side_weight, outer_weight = np.float32((8 + tension) / centre), np.float32(-1 / centre)
    for _ in range(_N_SWEEPS):
        for pixel in range(len(rows)):
            i, j = rows[pixel], columns[pixel]
            down, up = np.uint32(max(i - 1, 0)), np.uint32(min(i + 1, n - 1))
            left, right = np.uint32(max(j - 1, 0)), np.uint32(min(j + 1, n - 1))
            corners = v[down, left] + v[down, right] + v[up, left] + v[up, right]
            outer = v[np.uint32(max(i - 2, 0)), j] + v[np.uint32(min(i + 2, n - 1)), j]
            outer += v[i, np.uint32(min(j + 2, n - 1))] + v[i, np.uint32(max(j - 2, 0))]
            sides = v[down, j] + v[up, j] + v[i, right]
            partial = outer_weight * (corners + corners + outer) + side_weight * sides
            v[i, j] = partial + side_weight * v[i, left]  # last: it was just written
