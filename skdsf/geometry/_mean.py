"""The Karcher mean of curves."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.interpolate import CubicSpline

from skdsf.geometry._align import FINE_POINTS, align_curves
from skdsf.geometry._rotation import find_best_rotations
from skdsf.geometry._sampling import compute_inverse_warp, curve_length, resample_curves
from skdsf.geometry._srvf import compute_exp, compute_unit_srvf, integrate_srvf
from skdsf.geometry._validation import check_curves, check_sides
from skdsf.runtime import map_threads

_MAX_ITERATIONS = 20
_TOLERANCE = 0.03  # convergence threshold for a mean's update, relative to the mean distance
_PAIRS_PER_BLOCK = 800  # per thread; smaller blocks are limited by the GIL
_MAX_INPUT_CANDIDATES = 8  # bounds the number of alignments, which would be n_samples squared


def karcher_mean(
    curves: ArrayLike, *, sides: ArrayLike | None = None, n_jobs: int | None = None
) -> np.ndarray:
    r"""Return the elastic mean: the shape with the least sum of squared distances to `curves`.

    Repeats :math:`\mu \leftarrow \exp_\mu(\bar v)`, where :math:`\bar v` is the mean shooting
    vector after aligning every curve to :math:`\mu`. The result takes the curves' mean position,
    length, orientation and parametrisation.

    Below 100 points, the iteration also runs on cubic splines through the points, and the result
    is the shape of least cost among both means, the arithmetic mean and the 8 nearest curves.

    Parameters
    ----------
    curves : array-like of shape (n_samples, ..., n_points, 3)
        Polylines, averaged over the first axis.
    sides : array-like of shape (..., 3), optional
        A vector out of the plane of the curves; see `align_curves`.
    n_jobs : int, optional
        Threads; -1 means all cores.

    Returns
    -------
    ndarray of shape (..., n_points, 3)

    Examples
    --------
    >>> line, bend = [[0, 0, 0], [1, 0, 0], [2, 0, 0]], [[0, 0, 0], [1, 0, 0], [1, 1, 0]]
    >>> karcher_mean([line, bend])[-1].round(2) + 0
    array([1.71, 0.71, 0.  ])
    """
    curves = check_curves(curves, "curves")
    if curves.ndim < 3:
        raise ValueError(f"curves needs shape (n_samples, ..., n_points, 3), not {curves.shape}.")
    normals = check_sides(np.zeros(3) if sides is None else sides, curves.shape[1:-2])
    # The means are independent, so compute them in blocks to limit memory.
    columns, normals = curves.reshape(len(curves), -1, *curves.shape[-2:]), normals.reshape(-1, 3)
    width = max(1, _PAIRS_PER_BLOCK // len(curves))
    blocks = [slice(start, start + width) for start in range(0, len(normals), width)]
    fit_means = _select_means if curves.shape[-2] < FINE_POINTS else _fit_means
    means = map_threads(lambda block: fit_means(columns[:, block], normals[block]), blocks, n_jobs)
    return np.concatenate(means).reshape(curves.shape[1:])


def _fit_means(curves: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Return the means of (n_samples, n_means, n_points, 3), each iterated to convergence."""
    q = compute_unit_srvf(curves)
    nearest = np.einsum("smij,mij->sm", q, q.mean(axis=0)).argmax(axis=0)
    mean = q[nearest, np.arange(len(nearest))]
    warp, rotation = np.empty(curves.shape[1:3]), np.empty((len(mean), 3, 3))
    active = np.arange(len(mean))
    for _ in range(_MAX_ITERATIONS):
        base, normals = integrate_srvf(mean[active]), (sides[active],) * 2
        result = align_curves(base, curves[:, active], sides=normals, symmetric=False)
        step = result.shooting_vector.mean(axis=0)
        mean[active] = compute_exp(step, mean[active])
        warp[active], rotation[active] = result.warp.mean(axis=0), result.rotation.mean(axis=0)
        mean_distance = result.distance.mean(axis=0)
        active = active[np.linalg.norm(step, axis=(1, 2)) > _TOLERANCE * mean_distance + 1e-9]
        if not active.size:
            break
    shape = integrate_srvf(mean, curve_length(curves).mean(axis=0))
    shape = resample_curves(shape, compute_inverse_warp(warp))
    # The mean of rotations is the rotation nearest to the mean of their matrices.
    rotation = find_best_rotations(rotation, np.eye(3), np.zeros((len(mean), 2, 3)))
    return shape @ rotation.swapaxes(1, 2) + curves[:, :, :1].mean(axis=0)


def _select_means(curves: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Return `_fit_means` for a coarse grid: of several candidates, the one of least cost."""
    n_points, columns = curves.shape[-2], np.arange(curves.shape[1])

    def compute_distances(candidates: np.ndarray) -> np.ndarray:
        return align_curves(candidates[:, None], curves, sides=(sides, sides)).distance

    coarse = _fit_means(curves, sides)
    refined = _resample_cubic(_fit_means(_resample_cubic(curves, FINE_POINTS), sides), n_points)
    arithmetic = curves.mean(axis=0, dtype=np.float64)
    is_degenerate = curve_length(arithmetic) <= 1e-9 * curve_length(coarse)
    arithmetic[is_degenerate] = coarse[is_degenerate]
    coarse_distances = compute_distances(coarse[None])
    nearest = coarse_distances[0].argsort(axis=0)[:_MAX_INPUT_CANDIDATES]
    candidates = np.array([coarse, refined, arithmetic, *curves[nearest, columns]])
    costs = np.square([*coarse_distances, *compute_distances(candidates[1:])]).sum(axis=1)
    best = candidates[costs.argmin(axis=0), columns]

    # `coarse` has the curves' mean position and orientation, and the cost depends on neither.
    q = compute_unit_srvf(best)
    rotation = find_best_rotations(compute_unit_srvf(coarse), q, np.stack([sides, sides], axis=1))
    return integrate_srvf(q @ rotation.mT, curve_length(curves).mean(axis=0)) + coarse[:, :1]


def _resample_cubic(curves: np.ndarray, n_points: int) -> np.ndarray:
    """Return `n_points` at equal steps of t on the cubic spline through each curve's points."""
    spline = CubicSpline(np.linspace(0, 1, curves.shape[-2]), curves, axis=-2)
    return spline(np.linspace(0, 1, n_points))
