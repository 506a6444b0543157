"""One term of a linear model, fitted to many columns at once and tested by permutation.

The Freedman-Lane procedure resamples the reduced model's residuals and refits the full model:

- Permuting residuals between subjects assumes equal variances. When a small class has 1.6 times
  the standard deviation, a whole-face test then has a false-positive rate of over 20%.
- Flipping each subject's sign assumes symmetric residuals. Skew hardly affects a sum over the
  whole face, but it inflates the false-positive rate of a map's maximum statistic as much.

So the global test uses sign flips, and pointwise tests use the more conservative of the two.
A class of three has only four distinct sign flips, and with a larger variance the false-positive
rate is 17%. A term with so few degrees of freedom must therefore also pass Welch's F test.

Rows of one cluster, such as twins or one subject's changes, may be correlated in any way. They get
one sign and are permuted as a block, and standard errors are cluster-robust.
"""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral

import numpy as np
from scipy import sparse, stats
from sklearn.utils import check_scalar

from skdsf.morphometrics._precision import combine_rows, map_column_blocks, sum_squares
from skdsf.runtime import limit_library_threads, map_threads

MAX_PERMUTATIONS = 1_000_000
MIN_STANDARD_ERROR = 1e-12  # keeps t finite for a measure that does not vary
_MIN_SIGN_FLIP_DF = 6.5  # sign flips control the error rate from a class size of 8, but not 7
_BATCH_SIZE = 32  # resamples per matrix product
_RANK_TOLERANCE = 1e-8  # relative to a column's norm
_TIE_TOLERANCE = 1e-4  # the identity resample must tie with the observed data, in single precision
_MIN_VARIANCE_FRACTION = 1e-5  # smaller fractions of a total are lost in single precision

# Maps orders and signs, both (n_resamples, n_rows), to (n_resamples, n_tests).
type Statistic = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Contrast:
    """The estimate ``weights @ values``, in a model whose fitted values are ``basis @ dual.T``."""

    def __init__(
        self, weights: np.ndarray, basis: np.ndarray, dual: np.ndarray, clusters: np.ndarray
    ) -> None:
        self.weights, self.influence = weights, np.square(weights)
        sums = sparse.csr_array((weights, (clusters, np.arange(len(weights)))))
        squares = np.bincount(clusters, self.influence)
        # A cluster's leverage in the direction of its weights. For single rows this gives HC2.
        leverages = np.vecdot(sums @ basis, sums @ dual) / np.where(squares > 0, squares, 1)
        inflation = _compute_inflation(leverages)
        self._sums = sparse.diags_array(np.sqrt(inflation)) @ sums
        self._fitted_sums, self._dual = self._sums @ basis, dual
        satterthwaite_df = squares.sum() ** 2 / max(squares**2 @ inflation, np.finfo(float).tiny)
        self.df = float(max(min(satterthwaite_df, len(weights) - basis.shape[1]), 1))

    def estimate_effect(self, values: np.ndarray) -> np.ndarray:
        """Return the estimate for each column of `values`."""
        return combine_rows(self.weights, values)

    def compute_errors(self, values: np.ndarray) -> np.ndarray:
        """Return each cluster's part of the error. Their squares sum to the estimate's variance."""
        return self._sums @ values - self._fitted_sums @ (self._dual.T @ values)

    def estimate_interval(self, values: np.ndarray) -> tuple[float, float, float, float]:
        """Return the estimate for one column, its 95% interval and its two-sided p-value."""
        estimate = float(self.estimate_effect(values))
        error = max(float(np.linalg.norm(self.compute_errors(values))), MIN_STANDARD_ERROR)
        margin, p = (
            stats.t.ppf(0.975, self.df) * error,
            2 * stats.t.sf(abs(estimate) / error, self.df),
        )
        return estimate, estimate - margin, estimate + margin, p


def _compute_inflation(leverages: np.ndarray) -> np.ndarray:
    """Return HC2's 1 / (1 - leverage). A row alone in a category has no residual, and gets 0."""
    return 1 / np.where(1 - leverages > _RANK_TOLERANCE, 1 - leverages, np.inf)


class Hypothesis:
    """The null hypothesis that the `tested` columns explain nothing beyond the `nuisance` columns.

    All have the same rows, and `nuisance` includes any intercept. `interactions` are the terms that
    contain the tested one. They enter after it, so they only reduce the residuals. Rows with the
    same label in `clusters` need not be independent.
    """

    df: int  # zero if the nuisance columns determine the tested ones
    basis: np.ndarray  # (n_rows, rank), orthonormal; the first df columns span the term
    solver: np.ndarray  # (n_tested, n_rows): maps values to the term's coefficients
    inflation: np.ndarray  # (n_rows,): the HC2 factor from a squared residual to a variance
    influence: np.ndarray  # (n_rows,): leverage on the term, which is highest in a small class

    def __init__(
        self,
        tested: np.ndarray,
        nuisance: np.ndarray,
        interactions: np.ndarray | None = None,
        clusters: np.ndarray | None = None,
    ) -> None:
        labels = np.arange(len(tested)) if clusters is None else clusters
        self.tested, self.clusters = tested, np.unique(labels, return_inverse=True)[1]
        basis = _extend_basis(nuisance, np.empty((len(tested), 0)))
        term_basis = _extend_basis(tested, basis)
        self.basis = np.hstack([term_basis, basis])
        if interactions is not None:
            self.basis = np.hstack([self.basis, _extend_basis(interactions, self.basis)])
        self.df = term_basis.shape[1]
        self.residual_df = len(tested) - self.basis.shape[1]
        self.solver = np.linalg.pinv(term_basis.T @ tested) @ term_basis.T
        self.inflation = _compute_inflation(np.square(self.basis).sum(axis=1))
        self.influence = np.square(term_basis).sum(axis=1)

    def estimate_effect(self, values: np.ndarray) -> np.ndarray:
        """Return the term's coefficient or, if it has several, the rms of its fitted values."""
        if len(self.solver) == 1:
            return combine_rows(self.solver[0], values)
        return np.sqrt(sum_squares(combine_rows(self.basis[:, : self.df].T, values)) / len(values))

    def compute_sums_of_squares(self, table: np.ndarray) -> tuple[float, float]:
        """Return the term's and the residual sum of squares, over all columns of `table`."""
        explained = np.square(combine_rows(self.basis.T, table)).sum(axis=1)
        return float(explained[: self.df].sum()), float(sum_squares(table).sum() - explained.sum())

    def compute_residuals(self, values: np.ndarray) -> np.ndarray:
        """Return the residuals of the full model."""
        return values - self.basis @ (self.basis.T @ values)

    def compute_null_residuals(self, values: np.ndarray) -> np.ndarray:
        """Return the residuals of the reduced model, which omits the term."""
        reduced_basis = self.basis[:, self.df :]
        return values - reduced_basis @ (reduced_basis.T @ values)

    def build_contrast(self, combination: np.ndarray | None = None) -> Contrast:
        """Return a linear `combination` of the term's coefficients, by default the first."""
        return self._to_contrast(
            self.solver[0] if combination is None else combination @ self.solver
        )

    def _to_contrast(self, weights: np.ndarray) -> Contrast:
        return Contrast(weights, self.basis, self.basis, self.clusters)

    @property
    def has_low_df(self) -> bool:
        """Whether the term's error has too few degrees of freedom for sign flips alone."""
        return self._effective_df < _MIN_SIGN_FLIP_DF

    def compute_welch_p_value(self, table: np.ndarray) -> float:
        """Return the p-value of Welch's F over all columns, or NaN if their variance is too low.

        Correlated columns count as fewer independent ones, by Huynh and Feldt's estimate.
        """
        residuals, df = self.compute_residuals(table), self.residual_df
        variances = np.linalg.svdvals(residuals) ** 2
        contrasts = (self._to_contrast(weights) for weights in self.basis.T[: self.df])
        expected = sum(np.square(contrast.compute_errors(table)).sum() for contrast in contrasts)
        with np.errstate(divide="ignore", invalid="ignore"):
            rank = variances.sum() ** 2 / np.square(variances).sum()  # effective rank
            n_columns = np.clip(((df + 1) * rank - 2) / (df - rank), 1, table.shape[1])
            ratio = self.compute_sums_of_squares(table)[0] / expected
        return float(stats.f.sf(ratio, self.df * n_columns, self._effective_df * n_columns))

    @property
    def _effective_df(self) -> float:
        """The Satterthwaite df of the sum of the clusters' squared residuals, by influence."""
        weights = np.bincount(self.clusters, self.influence)
        inflated = np.bincount(self.clusters, self.influence * self.inflation)
        return min(float(weights.sum() ** 2 / (weights @ inflated)), self.residual_df)


def _extend_basis(columns: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Return an orthonormal basis of the part of `columns` orthogonal to orthonormal `basis`."""
    norms = np.linalg.norm(columns, axis=0)
    residual = columns / np.where(norms > 0, norms, 1)
    for _ in range(2):  # the second pass removes the rounding error of the first
        residual = residual - basis @ (basis.T @ residual)
    directions, singular_values, _ = np.linalg.svd(residual, full_matrices=False)
    return directions[:, singular_values > _RANK_TOLERANCE]


@dataclass(frozen=True)
class Permutations:
    """Permutation test settings. If the rows are `paired` differences, only signs are flipped."""

    n_permutations: int = 999
    random_state: int | None = 0
    n_jobs: int | None = None
    paired: bool = False

    def __post_init__(self) -> None:
        check_scalar(
            self.n_permutations, "n_permutations", Integral, min_val=1, max_val=MAX_PERMUTATIONS
        )

    def test_global(self, hypothesis: Hypothesis, table: np.ndarray) -> float:
        """Return the p-value of the term's F ratio, with squares summed over all columns."""
        statistic = _build_global_statistic(hypothesis, table)
        p = self._compute_p_values(statistic, hypothesis.clusters, [_flip_signs])[0]
        if hypothesis.has_low_df:
            p = np.fmax(p, hypothesis.compute_welch_p_value(table))
        return float(p)

    def test_pointwise(self, hypothesis: Hypothesis | Contrast, values: np.ndarray) -> np.ndarray:
        """Return each column's p-value, with family-wise correction by the maximum statistic."""
        if isinstance(hypothesis, Contrast):
            return self._test_contrast(hypothesis, values)
        schemes = [_flip_signs] if self.paired else [_flip_signs, _permute_rows]
        statistic = _build_pointwise_statistic(hypothesis, values)
        return self._compute_p_values(statistic, hypothesis.clusters, schemes)

    def _test_contrast(self, contrast: Contrast, values: np.ndarray) -> np.ndarray:
        """Flip the signs of the clusters' errors, which needs no reduced model."""
        errors = map_column_blocks(contrast.compute_errors, values, np.float32)
        norms = np.sqrt(sum_squares(errors)) + MIN_STANDARD_ERROR
        errors /= norms
        # A flipped sum is normalised by its own terms, so it has shorter tails than t. This puts
        # t on its scale, exactly so for the mean of one sample.
        t_squared = np.square(contrast.estimate_effect(values) / norms)
        observed = t_squared * (contrast.df + 1) / (contrast.df + t_squared)

        def compute_statistic(orders: np.ndarray, signs: np.ndarray) -> np.ndarray:
            return np.square(signs.astype(np.float32) @ errors)

        clusters = np.arange(len(errors))
        return self._compute_p_values(compute_statistic, clusters, [_flip_signs], observed)

    def _compute_p_values(
        self,
        statistic: Statistic,
        clusters: np.ndarray,
        schemes: list[Callable],
        observed: np.ndarray | None = None,
    ) -> np.ndarray:
        identity = np.arange(len(clusters))[None]
        if observed is None:
            observed = statistic(identity, np.ones(identity.shape))[0] * (1 - _TIE_TOLERANCE)

        def compute_maxima(batch: tuple[int, np.random.Generator]) -> list[np.ndarray]:
            start, rng = batch
            orders = identity.repeat(min(_BATCH_SIZE, self.n_permutations - start), axis=0)
            return [statistic(*resample(orders, clusters, rng)).max(axis=1) for resample in schemes]

        starts = range(0, self.n_permutations, _BATCH_SIZE)
        generators = np.random.default_rng(self.random_state).spawn(len(starts))
        with limit_library_threads():
            batches = map_threads(compute_maxima, zip(starts, generators, strict=True), self.n_jobs)
        null_maxima = max(np.hstack(batches), key=np.mean)
        n_below = np.searchsorted(np.sort(null_maxima), observed)
        return (1 + self.n_permutations - n_below) / (1 + self.n_permutations)


def _flip_signs(
    orders: np.ndarray, clusters: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    return orders, rng.choice([-1.0, 1.0], (len(orders), clusters.max() + 1))[:, clusters]


def _permute_rows(
    orders: np.ndarray, clusters: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Exchange whole clusters of equal size, and shuffle the rows within each."""
    rows, permuted = clusters.argsort(kind="stable"), np.empty_like(orders)
    sizes = np.bincount(clusters)[clusters[rows]]
    for size in np.unique(sizes):
        blocks = rows[sizes == size].reshape(-1, size)
        exchanges = rng.permuted(np.tile(np.arange(len(blocks)), (len(orders), 1)), axis=1)
        permuted[:, blocks] = rng.permuted(blocks[exchanges], axis=2)
    return permuted, np.ones(orders.shape)


def _build_global_statistic(hypothesis: Hypothesis, table: np.ndarray) -> Statistic:
    """Return the term's sum of squares over the residual one, which is monotonic in F."""
    residuals = map_column_blocks(hypothesis.compute_null_residuals, table, np.float32)
    total = float(sum_squares(residuals).sum())

    def compute_statistic(orders: np.ndarray, signs: np.ndarray) -> np.ndarray:
        # Resampling the design is equivalent to resampling the table, and cheaper.
        basis = (hypothesis.basis[orders] * signs[..., None]).astype(np.float32)
        explained = np.square(np.tensordot(basis, residuals, axes=(1, 0))).sum(axis=2, dtype=float)
        unexplained = np.maximum(total - explained.sum(axis=1), _MIN_VARIANCE_FRACTION * total)
        term_squares = explained[:, : hypothesis.df].sum(axis=1)
        return (term_squares / (unexplained + np.finfo(float).tiny))[:, None]

    return compute_statistic


def _build_pointwise_statistic(hypothesis: Hypothesis, values: np.ndarray) -> Statistic:
    """Return each column's sum of squares over its HC2 variance: for two groups, Welch's t²."""
    residuals = map_column_blocks(hypothesis.compute_null_residuals, values, np.float32)
    norms = np.sqrt(sum_squares(residuals))
    varies = norms > np.finfo(np.float32).resolution * np.sqrt(sum_squares(values))
    residuals *= varies / np.where(varies, norms, 1)
    squares = np.square(residuals)
    weights = hypothesis.influence * hypothesis.inflation
    gram = (hypothesis.basis.T * weights) @ hypothesis.basis
    total_squares = weights.astype(np.float32) @ squares
    min_variance = np.float32(_MIN_VARIANCE_FRACTION * hypothesis.influence.mean())

    def compute_statistic(orders: np.ndarray, signs: np.ndarray) -> np.ndarray:
        basis, row_weights = hypothesis.basis[orders] * signs[..., None], weights[orders]
        # The weighted sum of squared errors, expanded so that the errors are never formed.
        stacked = np.concatenate([basis, basis @ gram - 2 * basis * row_weights[..., None]], axis=2)
        products = np.tensordot(stacked.astype(np.float32), residuals, axes=(1, 0))
        fitted, adjusted = np.split(products, 2, axis=1)
        variance = np.einsum("bkv,bkv->bv", fitted, adjusted)
        is_constant = (row_weights == weights).all()  # as it is when only signs are flipped
        variance += total_squares if is_constant else row_weights.astype(np.float32) @ squares
        explained = np.square(fitted[:, : hypothesis.df]).sum(axis=1)
        return explained / np.maximum(variance, min_variance)

    return compute_statistic
