"""Alignment whose distance does not depend on the order of the two curves.

A warp resamples one curve of the pair. On a coarse grid that cuts the curve's corners, so the warp
can reduce the angle by smoothing the curve as well as by matching it, and the direction that
smooths the rougher curve understates the distance. The larger of the two angles is used instead.
"""

import numpy as np
from scipy.optimize.elementwise import find_root

from skdsf.geometry._rotation import find_best_rotations
from skdsf.geometry._sampling import compute_inverse_warp, resample_curves
from skdsf.geometry._srvf import compute_unit_srvf

_TOLERANCE = 1e-7  # for the difference between the two directions' chord lengths


def symmetrise_warps(
    a: np.ndarray, b: np.ndarray, sides: np.ndarray, warp: np.ndarray, reverse_warp: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return b's aligned SRVF, rotation and warp, at the larger angle of the two directions.

    `warp` aligns `b` to `a`, and `reverse_warp` aligns `a` to `b`. Where `warp` has the smaller
    angle, it is interpolated towards the inverse of `reverse_warp`, or else towards the identity,
    until the angles are equal.
    """
    qa, qb = compute_unit_srvf(a), compute_unit_srvf(b)
    start, start_chord, end, end_chord = _rank_warps(qa, b, sides, warp, reverse_warp)
    _, target_chord, *_ = _rank_warps(qb, a, sides[:, ::-1].copy(), reverse_warp, warp)
    # The identity's angle is the same in both directions, and neither direction exceeds it.
    end[end_chord < target_chord] = np.linspace(0, 1, a.shape[1])

    def interpolate_warps(fraction: np.ndarray, pairs: np.ndarray) -> np.ndarray:
        return start[pairs] + fraction[:, None] * (end[pairs] - start[pairs])

    def compute_residual(fraction: np.ndarray, pairs: np.ndarray) -> np.ndarray:
        warps = interpolate_warps(fraction, pairs)
        return _apply_warps(qa[pairs], b[pairs], sides[pairs], warps)[0] - target_chord[pairs]

    pairs = np.flatnonzero(start_chord < target_chord - _TOLERANCE)
    if pairs.size:
        tolerances = {"fatol": _TOLERANCE, "xatol": _TOLERANCE}
        root = find_root(compute_residual, (0.0, 1.0), args=(pairs,), tolerances=tolerances)
        start[pairs] = interpolate_warps(np.where(root.success, root.x, 1.0), pairs)
    _, aligned, rotation = _apply_warps(qa, b, sides, start)
    return aligned, rotation, start


def _rank_warps(
    qa: np.ndarray, b: np.ndarray, sides: np.ndarray, warp: np.ndarray, reverse_warp: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Return the better of `warp` and `reverse_warp`'s inverse, its chord, and then the other's."""
    warps = np.array([warp, compute_inverse_warp(reverse_warp)])
    chords = np.array([_apply_warps(qa, b, sides, candidate)[0] for candidate in warps])
    best, pairs = (chords[1] < chords[0] - _TOLERANCE).astype(int), np.arange(len(b))
    return warps[best, pairs], chords[best, pairs], warps[1 - best, pairs], chords[1 - best, pairs]


def _apply_warps(
    qa: np.ndarray, b: np.ndarray, sides: np.ndarray, warp: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the chord length from `qa` to b's aligned SRVF, that SRVF, and the best rotation."""
    warped = compute_unit_srvf(resample_curves(b, warp))
    rotation = find_best_rotations(qa, warped, sides)
    aligned = warped @ np.ascontiguousarray(rotation.mT)
    difference = (aligned - qa).reshape(len(b), -1)
    return np.sqrt(np.vecdot(difference, difference)), aligned, rotation
