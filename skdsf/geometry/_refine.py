"""Continuous refinement of the warps that dynamic programming finds on a grid.

Grid steps have slopes 4/5, 1, 5/4 and so on, while the optimal slope between two faces is often
1.03. Without refinement, the quantisation error would be as large as the field itself.
"""

import math

import numpy as np

from skdsf.geometry._stencil import MAX_STEP
from skdsf.runtime import kernel


def refine_warps(qa: np.ndarray, qb: np.ndarray, warps: np.ndarray) -> np.ndarray:
    """Return `warps` after one Gauss-Newton step on ``|sqrt(slope) qb(warp) - qa|^2``.

    A step that does not reduce the error is rejected. On face curves, a second step would reduce
    the distance by less than 1%.
    """
    n_segments = qa.shape[1]
    knots = warps * n_segments
    if n_segments > 1:
        _refine_knots(qa, qb, knots, np.empty((4, n_segments + 1)))
    return knots / n_segments


@kernel
def _refine_knots(qa: np.ndarray, qb: np.ndarray, knots: np.ndarray, scratch: np.ndarray) -> None:
    system, trial, n_knots = scratch[:3], scratch[3], knots.shape[1]
    for pair in range(len(knots)):
        for k in range(n_knots):
            trial[k] = knots[pair, k]
        error = _build_system(qa[pair], qb[pair], trial, system)
        _solve_tridiagonal(system[0], system[1], system[2])
        _apply_step(trial, system[2])
        if _build_system(qa[pair], qb[pair], trial, system) < error:
            for k in range(n_knots):
                knots[pair, k] = trial[k]


@kernel
def _build_system(qa: np.ndarray, qb: np.ndarray, knots: np.ndarray, system: np.ndarray) -> float:
    """Write the tridiagonal normal equations to `system`, and return the squared error."""
    n_segments, diagonal, off_diagonal, rhs = len(qa), system[0], system[1], system[2]
    error = diagonal[0] = rhs[0] = 0.0
    for k in range(n_segments):
        # Interpolate qb, sampled at segment midpoints, at the warped segment's midpoint.
        midpoint = (knots[k] + knots[k + 1] - 1) / 2
        j = max(0, min(int(midpoint), n_segments - 2))
        fraction = max(0.0, min(midpoint - j, 1.0))
        sqrt_slope = math.sqrt(knots[k + 1] - knots[k])
        start_start = start_end = end_end = start_rhs = end_rhs = 0.0
        for axis in range(3):
            derivative = qb[j + 1, axis] - qb[j, axis]
            value = qb[j, axis] + fraction * derivative
            residual = qa[k, axis] - sqrt_slope * value
            shift_term, slope_term = 0.5 * sqrt_slope * derivative, 0.5 / sqrt_slope * value
            d_start, d_end = shift_term - slope_term, shift_term + slope_term
            error += residual * residual
            start_start += d_start * d_start
            start_end += d_start * d_end
            end_end += d_end * d_end
            start_rhs += d_start * residual
            end_rhs += d_end * residual
        diagonal[k] += start_start
        rhs[k] += start_rhs
        off_diagonal[k], diagonal[k + 1], rhs[k + 1] = start_end, end_end + 1e-12, end_rhs
    return error


@kernel
def _solve_tridiagonal(diagonal: np.ndarray, off_diagonal: np.ndarray, step: np.ndarray) -> None:
    """Solve the tridiagonal equations in place, with both end knots fixed."""
    n_segments = len(step) - 1
    step[0] = step[n_segments] = diagonal[0] = 0.0
    for k in range(1, n_segments):
        ratio = off_diagonal[k - 1] * diagonal[k - 1]
        diagonal[k] = 1 / (diagonal[k] - ratio * off_diagonal[k - 1])
        step[k] -= ratio * step[k - 1]
    for k in range(n_segments - 1, 0, -1):
        step[k] = (step[k] - off_diagonal[k] * step[k + 1]) * diagonal[k]


@kernel
def _apply_step(knots: np.ndarray, step: np.ndarray) -> None:
    """Add `step` to `knots`, clipping each slope to [1 / MAX_STEP, MAX_STEP]."""
    n_segments = len(knots) - 1
    increase = decrease = 1e-300
    for k in range(n_segments):
        slope = knots[k + 1] - knots[k]
        step[k] = max(1 / MAX_STEP, min(slope + step[k + 1] - step[k], MAX_STEP)) - slope
        increase, decrease = increase + max(step[k], 0.0), decrease + max(-step[k], 0.0)
    # The slope changes must sum to 0 to fix the last knot: scale down the sign that dominates.
    increase_scale, decrease_scale = min(decrease / increase, 1.0), min(increase / decrease, 1.0)
    shift = 0.0
    for k in range(n_segments - 1):
        shift += step[k] * (increase_scale if step[k] > 0 else decrease_scale)
        knots[k + 1] += shift
