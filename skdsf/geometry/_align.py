"""Elastic alignment of pairs of curves."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from skdsf.geometry._refine import refine_warps
from skdsf.geometry._rotation import find_best_rotations, find_candidate_rotations
from skdsf.geometry._sampling import resample_curves
from skdsf.geometry._srvf import compute_log, compute_unit_srvf
from skdsf.geometry._symmetry import symmetrise_warps
from skdsf.geometry._validation import broadcast_batches, check_curves, check_sides
from skdsf.geometry._warp import find_best_warps
from skdsf.runtime import map_threads

FINE_POINTS = 100  # with fewer points, resampling error biases distances and means
_CHUNK_SIZE = 416  # pairs: a multiple of the SIMD lane count that fits in the CPU cache
_MAX_ITERATIONS = 10
_RETRY_RATIO = 3.0  # retry from the flipped rotation if its error is below this times the result's
_CONVERGED_TRACE = 1 + 2 * np.cos(np.radians(1.5))  # of a rotation too small to affect the warp


class Alignment(NamedTuple):
    """The optimal alignment of each curve b to its curve a.

    Attributes
    ----------
    distance : ndarray of shape (...)
        The angle between the unit SRVFs once aligned, in radians.
    rotation : ndarray of shape (..., 3, 3)
        A proper rotation.
    warp : ndarray of shape (..., n_points)
        Increases from 0 to 1; ``b(warp(t)) @ rotation.T`` best matches ``a(t)``.
    shooting_vector : ndarray of shape (..., n_points - 1, 3)
        Tangent at a's SRVF and pointing to the aligned b's. Its norm is `distance`.

    Examples
    --------
    >>> line, bend = [[0, 0, 0], [1, 0, 0], [2, 0, 0]], [[0, 0, 0], [1, 0, 0], [1, 1, 0]]
    >>> result = align_curves(line, bend)
    >>> print(np.degrees(result.distance).round(), result.shooting_vector.shape)
    45.0 (2, 3)
    """

    distance: np.ndarray
    rotation: np.ndarray
    warp: np.ndarray
    shooting_vector: np.ndarray


def align_curves(
    a: ArrayLike,
    b: ArrayLike,
    *,
    sides: tuple[ArrayLike, ArrayLike] | None = None,
    symmetric: bool | None = None,
    n_jobs: int | None = None,
) -> Alignment:
    r"""Rotate and reparametrise each curve of `b` to match its curve of `a`.

    Maximises :math:`\langle q_a, \sqrt{\dot\gamma} \, O \, q_b \circ \gamma \rangle` over the
    rotation :math:`O` and the warp :math:`\gamma` alternately, until convergence. The warp's
    slope is between 1/5 and 5. Position and size are ignored, and a pair's result does not
    depend on the rest of its batch. The distance is the elastic one :footcite:p:`srivastava2011`.

    Parameters
    ----------
    a, b : array-like of shape (..., n_points, 3)
        Polylines of 2 to 2,000 points. The leading axes broadcast.
    sides : pair of array-like of shape (..., 3), optional
        For planar curves: a vector out of the plane of each `a`, and of each `b`. The rotation
        keeps them on the same side, so it never maps a curve to its mirror image.
    symmetric : bool, optional
        Align in both directions, and return the larger of the two distances, with a warp that
        gives it. Warping resamples only `b`, which cuts its corners, so on a coarse grid one
        direction alone can understate the distance by half. It takes 4 to 6 times as long. By
        default, true below 100 points.
    n_jobs : int, optional
        Threads; -1 means all cores.

    Returns
    -------
    Alignment
        With `distance`, `rotation`, `warp` and `shooting_vector`.

    Notes
    -----
    The result is a local optimum, and is never worse than the best rotation alone. These steps
    repeat until the rotation changes by under 1.5 degrees or nothing is gained, at most 10 times:

    1. The best rotation for the current warp, by Kabsch's method.
    2. The best warp for that rotation, by dynamic programming over steps of up to 5 points. The
       search stays within a quarter of the curve's length of the identity (12 segments at least),
       and is repeated without that band if the result comes near its edge.
    3. One Gauss-Newton step, which moves the warp off the grid, if that reduces the distance.

    Without `sides`, the search also starts from the flipped curve, if that fits nearly as well.

    References
    ----------
    .. footbibliography::

    Examples
    --------
    >>> t = np.linspace(0, 1, 100)
    >>> wave = lambda t: np.c_[t, np.sin(9 * t) / 5, t**2]
    >>> result = align_curves(wave(t + 0.1 * np.sin(np.pi * t)), 2 * wave(t))
    >>> print(result.distance.round(1), result.warp[50].round(1))
    0.0 0.6
    """
    a, b = check_curves(a, "a"), check_curves(b, "b")
    n_points = a.shape[-2]
    if b.shape[-2] != n_points:
        raise ValueError(f"a has {n_points} points per curve, but b has {b.shape[-2]}: resample.")
    batch = broadcast_batches(a=a.shape[:-2], b=b.shape[:-2])
    normals = np.zeros((2, 3))
    if sides is not None:
        if not np.iterable(sides) or len(sides) != 2:
            raise ValueError("sides must be a pair: the vectors of a, and the vectors of b.")
        normals = np.stack([check_sides(side, batch) for side in sides], axis=-2)
    is_symmetric = n_points < FINE_POINTS if symmetric is None else symmetric
    inputs = [np.broadcast_to(x, (1, *batch, *x.shape[-2:])) for x in (a, b, normals)]
    n_pairs = int(np.prod(batch))
    shapes = [(), (3, 3), (n_points,), (n_points - 1, 3)]
    outputs = [np.empty((n_pairs, *shape)) for shape in shapes]

    def align_chunk(start: int) -> None:
        stop = min(start + _CHUNK_SIZE, n_pairs)
        # Indexing the broadcast views copies only this chunk.
        pairs = np.unravel_index(np.arange(start, stop), (1, *batch))
        result = _align_pairs(*(x[pairs] for x in inputs), is_symmetric=is_symmetric)
        for output, part in zip(outputs, result, strict=True):
            output[start:stop] = part

    map_threads(align_chunk, range(0, n_pairs, _CHUNK_SIZE), n_jobs)
    return Alignment(*(x.reshape(batch + x.shape[1:])[()] for x in outputs))


def _align_pairs(
    a: np.ndarray, b: np.ndarray, sides: np.ndarray, *, is_symmetric: bool
) -> Alignment:
    qa, qb = compute_unit_srvf(a), compute_unit_srvf(b)
    aligned, rotation, warp = _align_directed(qa, qb, b, sides)
    if is_symmetric:
        *_, reverse_warp = _align_directed(qb, qa, a, sides[:, ::-1].copy())
        aligned, rotation, warp = symmetrise_warps(a, b, sides, warp, reverse_warp)
    vector = compute_log(aligned, qa)
    return Alignment(np.sqrt(_dot_pairs(vector, vector)), rotation, warp, vector)


def _align_directed(
    qa: np.ndarray, qb: np.ndarray, b: np.ndarray, sides: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Return b's aligned SRVF, rotation and warp, from the better of two initial rotations."""
    (best, flipped), cosines = find_candidate_rotations(qa, qb, sides)
    result = _optimise_alignment(qa, qb, b, sides, best)
    # Before warping, offset peaks can make the flipped rotation score higher: try both starts.
    should_retry = 1 - cosines[1] < _RETRY_RATIO * (1 - result[0])
    retry_indices = np.flatnonzero(should_retry & ~sides.any(axis=(1, 2)))
    if retry_indices.size:
        retry_result = _optimise_alignment(*(x[retry_indices] for x in (qa, qb, b, sides, flipped)))
        is_better = retry_result[0] > result[0][retry_indices] + 1e-9
        for output, part in zip(result, retry_result, strict=True):
            output[retry_indices[is_better]] = part[is_better]
    return result[1:]


def _optimise_alignment(
    qa: np.ndarray, qb: np.ndarray, b: np.ndarray, sides: np.ndarray, rotation: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Alternate warp and rotation updates; return the cosine, b's SRVF, rotation and warp."""
    aligned, warp = _rotate_srvfs(qb, rotation), np.tile(np.linspace(0, 1, b.shape[1]), (len(b), 1))
    cosine = _dot_pairs(qa, aligned)
    pairs = np.arange(len(b))  # indices of the unconverged pairs
    for _ in range(_MAX_ITERATIONS):
        target, source = qa[pairs], _rotate_srvfs(qb[pairs], rotation[pairs])
        new_warp = refine_warps(target, source, find_best_warps(target, source))
        warped = compute_unit_srvf(resample_curves(b[pairs], new_warp))
        new_rotation = find_best_rotations(target, warped, sides[pairs])
        new_aligned = _rotate_srvfs(warped, new_rotation)
        new_cosine = _dot_pairs(target, new_aligned)
        has_rotated = _dot_pairs(new_rotation, rotation[pairs]) < _CONVERGED_TRACE
        # On rough curves, the resampling error can exceed the warp's gain: reject those updates.
        is_better = new_cosine > cosine[pairs]
        improved = pairs[is_better]
        cosine[improved], aligned[improved] = new_cosine[is_better], new_aligned[is_better]
        rotation[improved], warp[improved] = new_rotation[is_better], new_warp[is_better]
        pairs = pairs[is_better & has_rotated]
        if not pairs.size:
            break
    return cosine, aligned, rotation, warp


def _rotate_srvfs(q: np.ndarray, rotation: np.ndarray) -> np.ndarray:
    return q @ np.ascontiguousarray(rotation.swapaxes(1, 2))


def _dot_pairs(p: np.ndarray, q: np.ndarray) -> np.ndarray:
    return np.vecdot(p.reshape(len(p), -1), q.reshape(len(q), -1))
