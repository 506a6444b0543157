"""The distributions that turn a reference sample's residuals into a new face's z-scores.

Every z-score is predictive: it includes the uncertainty of the fitted mean, through the new row's
leverage, and that of the fitted variance, through Student's t. So it is standard normal for a new
member of the population, however small the reference is. Fitted state is a `Bunch` of arrays.
"""

from typing import NamedTuple

import numpy as np
from scipy import special, stats
from sklearn.utils import Bunch

_N_SCORING_STEPS = 4
_COLUMN_NOISE_FACTOR = 2.0  # neighbouring vertices share their noise, which then looks like signal
_MIN_VARIANCE = 1e-12
_MIN_TAIL = 1e-300  # z-scores saturate at 37
_POWERS = np.linspace(-2.5, 1.5, 41)  # of a Box-Cox transform
_PRIOR_POWER, _PRIOR_POWER_SD = -0.5, 0.7  # a maximum is skewed even on a logarithmic scale


class Regressors(NamedTuple):
    """Some people's rows of the two designs, whose columns are orthogonal over the reference."""

    basis: np.ndarray  # of the mean; over the reference its columns have norm 1
    scores: np.ndarray  # of the log variance; its columns have mean 0 and variance 1
    contrasts: np.ndarray  # `basis` as a male minus that as a female; zero without both sexes
    sexes: np.ndarray  # 0 for a female, 1 for a male, and otherwise NaN

    def select_rows(self, indices: np.ndarray) -> Regressors:
        """Return the rows at `indices`."""
        return Regressors(*(field[indices] for field in self))

    @property
    def leverages(self) -> np.ndarray:
        """The variance of each row's fitted mean, in residual variances."""
        return np.vecdot(self.basis, self.basis)


def fit_variances(squares: np.ndarray, mask: np.ndarray, rows: Regressors) -> Bunch:
    """Fit the log variance of each column, given unbiased `squares` of its residuals in `mask`.

    It is linear in `rows.scores`, and is fitted by Fisher scoring. The slopes that all columns
    share, and each column's departure from them, are shrunk by James and Stein's rule. So a
    variance changes with a covariate only as far as the sample shows it.
    """
    scores, counts = rows.scores.astype(squares.dtype), mask.sum(axis=0).clip(1)
    slopes = np.zeros((scores.shape[1], squares.shape[1]), squares.dtype)
    for step in range(_N_SCORING_STEPS + 1):
        ratios = scores @ -slopes
        np.exp(ratios, out=ratios)
        ratios *= squares
        variances = np.maximum(ratios.sum(axis=0, where=mask) / counts, _MIN_VARIANCE)
        if step == _N_SCORING_STEPS:
            break
        ratios /= variances
        ratios -= 1
        ratios *= mask
        estimates = slopes + scores.T @ ratios / len(scores)
        shared = estimates.mean(axis=1, keepdims=True)
        shared_noise = np.mean(ratios.mean(axis=1) ** 2) / len(scores)
        noise = np.vdot(ratios, ratios) / ratios.size / len(scores) - shared_noise
        gain = _compute_shrinkage(estimates - shared, _COLUMN_NOISE_FACTOR * noise)
        slopes = _compute_shrinkage(shared, shared_noise) * shared + gain * (estimates - shared)
    df = (counts - rows.basis.shape[1]).clip(1)
    return Bunch(variances=variances.astype(float), slopes=slopes, gain=gain, df=df)


def _compute_shrinkage(estimates: np.ndarray, noise_variance: float) -> float:
    mean_square = max(np.vdot(estimates, estimates) / estimates.size, _MIN_VARIANCE)
    return float(np.clip(1 - noise_variance / mean_square, 0, 1))


def predict_sds(model: Bunch, rows: Regressors) -> np.ndarray:
    """Return the scale of a new row's residual in each column, as (n_rows, n_columns)."""
    variances = model.variances * np.exp(rows.scores @ model.slopes)
    return np.sqrt(variances * (1 + rows.leverages[:, None]))


def convert_to_z(t: np.ndarray, df: np.ndarray) -> np.ndarray:
    """Return the standard normal deviates with the tail probabilities of Student's `t`."""
    return np.copysign(special.ndtri(np.maximum(special.stdtr(df, -np.abs(t)), _MIN_TAIL)), t)


def compute_held_out_maxima(
    squares: np.ndarray, mask: np.ndarray, model: Bunch, rows: Regressors
) -> np.ndarray:
    """Return each reference row's largest absolute z-score, under variances fitted without it."""
    maxima = np.empty(len(squares))
    for index, (row, scores) in enumerate(zip(squares, rows.scores, strict=True)):
        ratios = mask[index] * row / (model.variances * np.exp(scores @ model.slopes))
        t_squares = ratios * (model.df - 1) / np.maximum(model.df - ratios, _MIN_VARIANCE)
        influences = model.gain * (scores @ scores) / len(squares) * (ratios - 1)  # on the slopes
        t_squares *= np.exp(np.minimum(influences, 1))
        column = t_squares.argmax()
        maxima[index] = convert_to_z(
            np.sqrt(t_squares[column]), np.maximum(model.df[column] - 1, 1)
        )
    return maxima


def fit_null(values: np.ndarray, rows: Regressors) -> Bunch:
    """Fit the distribution of a positive statistic, given its held-out `values` in the reference.

    Its scale may depend on the design. After that, a Box-Cox transform makes it normal, which
    gives far steadier percentiles in a small sample than ranks do, and reaches beyond them.
    """
    logs = np.log(np.maximum(values, _MIN_VARIANCE))
    slopes = rows.scores.T @ logs / len(logs)
    slopes *= _compute_shrinkage(slopes, np.var(logs, ddof=1) / len(logs))
    adjusted = np.exp(logs - logs.mean() - rows.scores @ slopes)
    likelihoods = np.array([stats.boxcox_llf(power, adjusted) for power in _POWERS])
    power = _POWERS[
        np.argmax(likelihoods - 0.5 * ((_POWERS - _PRIOR_POWER) / _PRIOR_POWER_SD) ** 2)
    ]
    normal = special.boxcox(adjusted, power)
    sd = max(normal.std(ddof=1), _MIN_VARIANCE) * np.sqrt(1 + 1 / len(normal))
    state = {"offset": logs.mean(), "power": power, "mean": normal.mean(), "sd": sd}
    return Bunch(**{k: float(v) for k, v in state.items()}, slopes=slopes, df=len(normal) - 1)


def compute_null_z(values: np.ndarray, null: Bunch, rows: Regressors) -> np.ndarray:
    """Return the z-scores of `values` of the statistic, which have a row for each of `rows`."""
    scales = np.exp(null.offset + rows.scores @ null.slopes)
    normal = special.boxcox(np.maximum(values.T / scales, _MIN_VARIANCE).T, null.power)
    return convert_to_z((normal - null.mean) / null.sd, null.df)
