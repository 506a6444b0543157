"""The rotation that best matches one SRVF to another."""

import math

import numpy as np

from skdsf.runtime import kernel

# Regularisation towards the identity: a straight line's rotation about its own axis is undefined.
_TIE_BREAK = 1e-12 * np.eye(3)
_MAX_SWEEPS = 12  # of Jacobi's method, which converges quadratically
_COSINE_TOLERANCE = 1e-30  # for the squared cosine between two rows
_NORM_TOLERANCE = 1e-40  # for the squared norm of a row


def find_best_rotations(qa: np.ndarray, qb: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Return the proper rotations R for which each ``qb @ R.T`` is closest to `qa`.

    `qa` and `qb` have shape (n_pairs, n_segments, 3). `sides`, (n_pairs, 2, 3), holds a vector
    out of the plane of each curve, or zeros: R keeps the two on the same side.
    """
    return find_candidate_rotations(qa, qb, sides)[0][0]


def find_candidate_rotations(
    qa: np.ndarray, qb: np.ndarray, sides: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the optimal rotations, their 180-degree alternatives, and the cosine of each."""
    covariances = qa.swapaxes(1, 2) @ qb + _TIE_BREAK
    rotations = np.empty((2, *covariances.shape))
    _solve_procrustes(covariances, sides, np.empty((3, 3)), np.empty((3, 3)), rotations)
    return rotations, np.einsum("kpij,pij->kp", rotations, covariances)


@kernel
def _solve_procrustes(
    matrices: np.ndarray, sides: np.ndarray, u: np.ndarray, v: np.ndarray, rotations: np.ndarray
) -> None:
    """Write each covariance's Kabsch rotation; LAPACK takes ten times as long on 3 x 3."""
    for pair in range(len(matrices)):
        for row in range(3):
            for axis in range(3):
                u[row, axis] = matrices[pair, axis, row]
                v[row, axis] = 1.0 if row == axis else 0.0
        _orthogonalise(u, v)
        _complete_basis(u)
        _complete_basis(v)
        side_a = side_b = 0.0
        for axis in range(3):
            side_a += u[2, axis] * sides[pair, 0, axis]
            side_b += v[2, axis] * sides[pair, 1, axis]
        # The best side-preserving rotation differs by 180 degrees about the principal axis.
        sign = -1.0 if side_a * side_b < 0 else 1.0
        for row in range(3):
            for axis in range(3):
                minor = u[1, row] * v[1, axis] + u[2, row] * v[2, axis]
                rotations[0, pair, row, axis] = u[0, row] * v[0, axis] + sign * minor
                rotations[1, pair, row, axis] = u[0, row] * v[0, axis] - sign * minor


@kernel
def _orthogonalise(u: np.ndarray, v: np.ndarray) -> None:
    """One-sided Jacobi SVD: rotate `u` and `v` until `u` has orthogonal rows, largest first."""
    for _ in range(_MAX_SWEEPS):
        is_converged = True
        for p, q in ((0, 1), (0, 2), (1, 2)):
            pp, qq, pq = _dot_rows(u, p, p), _dot_rows(u, q, q), _dot_rows(u, p, q)
            if pp >= qq and (pq * pq <= _COSINE_TOLERANCE * pp * qq or qq < _NORM_TOLERANCE):
                continue
            is_converged = False
            # The direction of the larger eigenvector of [[pp, pq], [pq, qq]].
            larger = (abs(pp - qq) + math.sqrt((pp - qq) ** 2 + 4 * pq * pq)) / 2
            cos, sin = (larger, pq) if pp >= qq else (pq, larger)
            scale = 1 / math.sqrt(cos * cos + sin * sin)
            cos, sin = cos * scale, sin * scale
            for axis in range(3):
                up, uq, vp, vq = u[p, axis], u[q, axis], v[p, axis], v[q, axis]
                u[p, axis], u[q, axis] = cos * up + sin * uq, cos * uq - sin * up
                v[p, axis], v[q, axis] = cos * vp + sin * vq, cos * vq - sin * vp
        if is_converged:
            return


@kernel
def _complete_basis(rows: np.ndarray) -> None:
    """Scale two orthogonal rows to unit length, and make the third their cross product."""
    for row in range(2):
        scale = 1 / math.sqrt(_dot_rows(rows, row, row))
        for axis in range(3):
            rows[row, axis] *= scale
    for axis in range(3):
        p, q = (axis + 1) % 3, (axis + 2) % 3
        rows[2, axis] = rows[0, p] * rows[1, q] - rows[0, q] * rows[1, p]


@kernel
def _dot_rows(rows: np.ndarray, p: int, q: int) -> float:
    return rows[p, 0] * rows[q, 0] + rows[p, 1] * rows[q, 1] + rows[p, 2] * rows[q, 2]
