"""Weighted ridge regression for many penalties at once, with each subject left out."""

import copy
from collections.abc import Iterator
from typing import Self

import numpy as np

VALUES_PER_BLOCK = 2**22  # X is centred in blocks of this size, to avoid a full copy
EIGH_COST = 10  # an n x n eigendecomposition takes about as long as this many n x n products
CALL_COST = 1e7  # the interpreter overhead of one fit, in multiplications
RANK_TOLERANCE = 1e-12  # relative to the largest eigenvalue


class RidgePath:
    """The ridge fits of `targets` (n_samples, n_targets) on `X`, from one eigendecomposition.

    It decomposes the smaller of the rows' and the columns' Gram matrices. The rows' products are
    taken in the precision of `X`, and all else in double precision. `weights` are positive.

    Attributes
    ----------
    variance : float
        The features' total weighted variance, or 1 if they are constant.
    """

    def __init__(self, X: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> None:
        self.X, self.weights = X, weights
        self.sqrt_weights = np.sqrt(weights)[:, None]
        self.mean = np.einsum("i,ij->j", weights / weights.sum(), X)
        self.is_wide = X.shape[1] >= len(X)

        gram = np.zeros((min(X.shape), min(X.shape)))
        for block in self._iter_centred_blocks():
            gram += block @ block.T
        self.variance = float(np.trace(gram) / weights.sum()) or 1.0
        # Not scipy's eigh: its BLAS has a separate thread pool, which contends with numpy's.
        eigenvalues, vectors = np.linalg.eigh(gram)
        # Eigenvalues are ascending. Drop those that are rounding error from rank deficiency.
        first = np.searchsorted(eigenvalues, RANK_TOLERANCE * eigenvalues[-1], side="right")
        self.eigenvalues, vectors = eigenvalues[first:], vectors[:, first:]
        # The left singular vectors of the centred and weighted X.
        if not self.is_wide:
            vectors = (self.sqrt_weights * (X - self.mean)) @ (vectors / np.sqrt(self.eigenvalues))
        self.basis = np.ascontiguousarray(vectors)
        self._set_targets(targets)

    def solve(self, penalties: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return coefficients (n_penalties, n_targets, n_features), and their intercepts."""
        dual = self._apply_filter(1 / (self.eigenvalues + penalties[:, None])) * self.sqrt_weights
        dual = dual.swapaxes(1, 2).reshape(-1, len(self.X))
        flat_coef = np.empty((len(dual), self.X.shape[1]))
        step = max(VALUES_PER_BLOCK // len(self.X), 1)
        for start in range(0, self.X.shape[1], step):
            columns = slice(start, start + step)
            flat_coef[:, columns] = dual @ (self.X[:, columns] - self.mean[columns])
        coef = flat_coef.reshape(len(penalties), -1, self.X.shape[1])
        return coef, self.target_mean - coef @ self.mean

    def replace_targets(self, targets: np.ndarray) -> Self:
        """Return the path for new `targets` on the same `X`, reusing the decomposition."""
        path = copy.copy(self)
        path._set_targets(targets)
        return path

    def compute_held_out_errors(self, penalties: np.ndarray, subjects: np.ndarray) -> np.ndarray:
        """Return (n_penalties, n_samples, n_targets) errors, each with its subject left out.

        With hat matrix H and residuals r, a subject's errors are ``(I - H_ss)^-1 r_s``.
        """
        shrinkage = self.eigenvalues / (self.eigenvalues + penalties[:, None])
        errors = self.centred_targets - self._apply_filter(shrinkage)
        order, sizes = subjects.argsort(kind="stable"), np.bincount(subjects)
        for size in np.unique(sizes[sizes > 0]).tolist():
            members = order[sizes[subjects[order]] == size].reshape(-1, size)
            if self._is_cheaper_to_refit(size, len(penalties)):
                for rows in members:
                    errors[:, rows] = self._compute_refit_errors(penalties, rows)
                continue
            batch_size = max(VALUES_PER_BLOCK // (size * max(size, len(self.eigenvalues))), 1)
            for start in range(0, len(members), batch_size):
                rows = members[start : start + batch_size]
                basis, sqrt_weights = self.basis[rows], self.sqrt_weights[rows]
                # The intercept's part of the hat matrix is never shrunk.
                complement = np.eye(size) - sqrt_weights @ sqrt_weights.mT / self.weights.sum()
                for error, factors in zip(errors, shrinkage, strict=True):
                    matrix = complement - (basis * factors) @ basis.mT
                    error[rows] = np.linalg.solve(matrix, error[rows])
        return errors / self.sqrt_weights

    def _set_targets(self, targets: np.ndarray) -> None:
        self.targets, self.target_mean = targets, np.average(targets, axis=0, weights=self.weights)
        self.centred_targets = self.sqrt_weights * (targets - self.target_mean)
        self.loadings = self.basis.T @ self.centred_targets

    def _iter_centred_blocks(self) -> Iterator[np.ndarray]:
        """Yield the centred and weighted `X` in blocks, each with the shorter axis first."""
        mean, sqrt_weights = self.mean.astype(self.X.dtype), self.sqrt_weights.astype(self.X.dtype)
        step = max(VALUES_PER_BLOCK // min(self.X.shape), 1)
        for start in range(0, max(self.X.shape), step):
            part = slice(start, start + step)
            if self.is_wide:
                yield sqrt_weights * (self.X[:, part] - mean[part])
            else:
                yield (self.sqrt_weights[part] * (self.X[part] - self.mean)).T

    def _apply_filter(self, factors: np.ndarray) -> np.ndarray:
        """Return ``basis @ diag(f) @ loadings`` for each row f of `factors`."""
        scaled = factors[:, :, None] * self.loadings
        return np.tensordot(self.basis, scaled, axes=(1, 1)).swapaxes(0, 1)

    def _is_cheaper_to_refit(self, n_scans: int, n_penalties: int) -> bool:
        """Return whether a refit costs less than the closed form, which is cubic in `n_scans`."""
        shorter, longer = sorted([len(self.X) - n_scans, self.X.shape[1]])
        refit = shorter**2 * (longer + EIGH_COST * shorter) + self.X.size * n_penalties + CALL_COST
        return refit < n_penalties * n_scans**2 * (len(self.eigenvalues) + n_scans)

    def _compute_refit_errors(self, penalties: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return the weighted errors on `rows` of the models fitted without them."""
        training = (np.delete(part, rows, axis=0) for part in (self.X, self.targets, self.weights))
        coef, intercept = RidgePath(*training).solve(penalties)
        predictions = np.tensordot(self.X[rows], coef, axes=(1, 2)) + intercept
        return self.sqrt_weights[rows] * (self.targets[rows] - predictions.swapaxes(0, 1))
