"""Ratios of size, and lengths of differences in shape, with their sampling errors."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from skdsf.morphometrics._linear_model import Contrast
from skdsf.morphometrics._shapes import Shapes

SIZE_COLUMNS: list[str] = ["size_ratio", "size_low", "size_high"]


class ShapeDifference(NamedTuple):
    """An estimated difference in shape, d, whose error has covariance V. Lengths are rms in mm.

    For a true squared length s, the unbiased estimate ``|d|^2 - trace(V)`` has the variance
    ``4 s v + 2 trace(V^2)``, where v is the error's variance along the difference.
    """

    displacements: np.ndarray  # (3 * n_vertices,)
    length: float
    components: np.ndarray  # (n_components,): d, scaled so that its norm is an rms
    errors: np.ndarray  # (n_clusters, n_components): V is ``errors.T @ errors``
    df: float

    @property
    def unbiased_square(self) -> float:
        """The squared length, less what sampling error adds to it. It may be negative."""
        return self.length**2 - float(np.vdot(self.errors, self.errors))

    @property
    def lengths(self) -> tuple[float, float]:
        """The length: uncorrected, and corrected for sampling error."""
        return self.length, float(np.sqrt(max(self.unbiased_square, 0)))

    def multiply(self, factor: float) -> ShapeDifference:
        """Return the difference times an exact `factor`."""
        displacements, length, components, errors, df = self
        scaled = factor * components, factor * errors
        return ShapeDifference(factor * displacements, abs(factor) * length, *scaled, df)

    def estimate_variance_terms(self) -> tuple[float, float]:
        """Return the slope and the intercept of the variance of `unbiased_square` in s."""
        errors, direction = self.errors, self.components
        gram = errors.T @ errors if len(errors) > len(direction) else errors @ errors.T
        # Only products of two different clusters are unbiased for the trace.
        trace = np.vdot(gram, gram) - np.square(np.vecdot(errors, errors)).sum()
        along = np.square(errors @ direction).sum() / (direction @ direction or 1)
        return 4 * along, 2 * max(trace, 0)

    def estimate_interval(self) -> np.ndarray:
        """Return the 95% interval of the length: the true lengths that a t test would accept."""
        slope, intercept = stats.t.ppf(0.975, self.df) ** 2 * np.array(
            self.estimate_variance_terms()
        )
        square = max(self.unbiased_square, 0)
        margin = np.sqrt(slope * square + slope**2 / 4 + intercept)
        return np.sqrt(np.maximum(square + slope / 2 + np.array([-margin, margin]), 0))


def estimate_difference(contrast: Contrast, shapes: Shapes) -> ShapeDifference:
    """Return `contrast` of the rows of `shapes`."""
    return build_difference(
        contrast, contrast.estimate_effect(shapes.coordinates), shapes, shapes.components
    )


def build_difference(
    contrast: Contrast, displacements: np.ndarray, shapes: Shapes, components: np.ndarray
) -> ShapeDifference:
    """Return `displacements` with the error of `contrast`, whose rows have these `components`."""
    root, length = np.sqrt(shapes.region.sum()), float(shapes.compute_rms(displacements))
    estimate, errors = contrast.estimate_effect(components), contrast.compute_errors(components)
    return ShapeDifference(displacements, length, estimate / root, errors / root, contrast.df)


def compare_lengths(first: ShapeDifference, second: ShapeDifference) -> float:
    """Return the p-value of equal true lengths, for differences with independent errors."""
    squares = np.array([first.unbiased_square, second.unbiased_square])
    slopes, intercepts = np.transpose([d.estimate_variance_terms() for d in (first, second)])
    variances = slopes * max(squares.mean(), 0) + intercepts
    variances = slopes * max(np.average(squares, weights=variances[::-1]), 0) + intercepts
    df = variances.sum() ** 2 / (variances**2 / [first.df, second.df]).sum()
    return float(2 * stats.t.sf(np.ptp(squares) / np.sqrt(variances.sum()), df))


def estimate_size_ratio(contrast: Contrast | None, log_sizes: np.ndarray) -> pd.Series:
    """Return `contrast` of `log_sizes` as a ratio, with its 95% interval and p-value."""
    *logs, p = contrast.estimate_interval(log_sizes) if contrast else [np.nan] * 4
    return pd.Series([*np.exp(logs), p], ["ratio", "low", "high", "p"])
