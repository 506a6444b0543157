"""Pooled scores under weights, and their intervals from resampled subjects.

In cross-validation each subject also trains the other subjects' models, which a bootstrap of the
predictions does not capture. The variance is multiplied by that effect for a linear model:

1. Trained on the others, the model gives subject i the margin m_i = sum over j != i of K_ij, where
   K_ij = y_i y_j (x_i . x_j) and y = +-1. The prediction is correct if m_i > 0.
2. Two margins share one term, since K_ij = K_ji. With n subjects and uncorrelated terms, they
   correlate at about 1 / n.
3. For nearly normal margins, two subjects' correctness correlates at r^2 / n, to first order, where
   r is the correlation of a margin with its being positive. At accuracy p,
   r^2 = pdf(z)^2 / (p (1 - p)), with z the normal quantile of p.
4. The variance of the mean of n such results is 1 + r^2 times that of independent ones.

The factor is 1.64 at chance, and 1.34 at 90%. For the AUC, r is the correlation of a margin with
the fraction of the other class that it exceeds. For a subgroup, r^2 is multiplied by its fraction
of the subjects.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special, stats

N_RESAMPLES = 2000
_BATCH_SIZE = 100  # resamples whose weights are in memory at once
_MIN_VARIANCE = 1e-20  # a smaller variance is that of a score that no resample changes
_MAX_SCORE = 1 - 1e-6  # keeps the normal quantile of a perfect score finite


class Score(NamedTuple):
    """A pooled score from 0 to 1."""

    weighted: Callable[[np.ndarray], np.ndarray]  # of weights, (n_resamples, n_scans)
    strata: np.ndarray  # each scan's stratum; the strata count equally, whatever their sizes
    # Maps the score to the variance due to overlapping training sets, as a fraction of the
    # variance for independent subjects.
    dependence: Callable[[float], float]


def make_accuracy(labels: np.ndarray, predicted: np.ndarray) -> Score:
    """Return the fraction of scans that are correct."""
    correct = labels == predicted
    return Score(
        lambda weights: weights @ correct / weights.sum(axis=1),
        np.zeros(len(labels), int),
        _compute_sign_dependence,
    )


def make_balanced_accuracy(labels: np.ndarray, predicted: np.ndarray) -> Score:
    """Return the mean over classes of the fraction that is correct."""
    members = labels[:, None] == np.unique(labels)
    is_correct = members & (labels == predicted)[:, None]
    return Score(
        lambda weights: np.mean((weights @ is_correct) / (weights @ members), axis=1),
        labels,
        _compute_sign_dependence,
    )


def make_auc(labels: np.ndarray, votes: np.ndarray) -> Score:
    """Return the area under the ROC curve: the mean over classes of one against the rest."""
    classes = np.unique(labels)
    if len(classes) == 2:  # both give the same area
        classes = classes[1:]
    areas = [_make_auc_function(labels == k, votes[:, k]) for k in classes]
    return Score(
        lambda weights: np.mean([area(weights) for area in areas], axis=0),
        labels,
        _compute_rank_dependence,
    )


def _make_auc_function(
    positive: np.ndarray, votes: np.ndarray
) -> Callable[[np.ndarray], np.ndarray]:
    """Return the weighted Mann-Whitney statistic: how often a positive outranks another scan."""
    order = np.argsort(votes)
    ties = np.unique(votes[order], return_index=True)[1]

    def compute_area(weights: np.ndarray) -> np.ndarray:
        ranked = weights[:, order]
        positives = np.add.reduceat(ranked * positive[order], ties, axis=1)
        negatives = np.add.reduceat(ranked * ~positive[order], ties, axis=1)
        outranked = negatives.cumsum(axis=1) - negatives / 2
        return (positives * outranked).sum(axis=1) / (positives.sum(axis=1) * negatives.sum(axis=1))

    return compute_area


def _compute_sign_dependence(value: float) -> float:
    """Return the squared correlation of a normal margin with its being positive: 2 / pi at most."""
    value = np.clip(value, 0.5, _MAX_SCORE)
    return float(stats.norm.pdf(special.ndtri(value)) ** 2 / (value * (1 - value)))


def _compute_rank_dependence(value: float) -> float:
    """Return the same for the fraction of the other class that a margin exceeds: 3 / pi at most."""
    value = np.clip(value, 0.5, _MAX_SCORE)
    z = special.ndtri(value)
    variance = value * (1 - value) - 2 * special.owens_t(z, 1 / np.sqrt(3))
    return float(stats.norm.pdf(z) ** 2 / 2 / variance)


def compute_estimate(score: Score) -> float:
    """Return the score with unit weights."""
    return float(score.weighted(np.ones((1, len(score.strata))))[0])


def resample_score(
    weighted: Callable[[np.ndarray], np.ndarray], subjects: np.ndarray
) -> np.ndarray:
    """Return a score in bootstrap samples of subjects, NaN where one lacks a class.

    The samples depend on `subjects` alone, so two models' results are paired.
    """
    codes, names = pd.factorize(subjects)
    n, rng = len(names), np.random.default_rng(0)
    draws = (
        rng.multinomial(n, np.full(n, 1 / n), _BATCH_SIZE)
        for _ in range(N_RESAMPLES // _BATCH_SIZE)
    )
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.concatenate([weighted(draw.astype(float)[:, codes]) for draw in draws])


def get_resampling_units(predictions: pd.DataFrame) -> np.ndarray:
    """Return the resampling units: the subjects, with twins together."""
    return predictions["twins" if "twins" in predictions else "subject"].to_numpy()


def compute_overlap(predictions: pd.DataFrame, part: pd.DataFrame) -> float:
    """Return the fraction of the training subjects that are scored in `part`: 0 for one split."""
    if predictions["fold"].nunique() == 1:
        return 0.0
    return part["subject"].nunique() / predictions["subject"].nunique()


def compute_df(strata: np.ndarray, subjects: np.ndarray) -> float:
    """Return Satterthwaite's degrees of freedom for a mean over strata, which the smallest sets."""
    counts = pd.Series(subjects).groupby(strata).nunique().to_numpy()
    if counts.min() < 2:
        return 0.0
    df = np.sum(1 / counts) ** 2 / np.sum(1 / counts**2 / (counts - 1))
    return float(min(df, len(pd.unique(subjects)) - 1))


def compute_interval(
    score: Score, subjects: np.ndarray, overlap: float
) -> tuple[float, float, float]:
    """Return a score and its 95% interval: Wilson's, at the bootstrap's effective sample size.

    Unlike percentiles of the bootstrap, it has a width when every scan is correct.
    """
    value, df = compute_estimate(score), compute_df(score.strata, subjects)
    if not df:
        return value, 0.0, 1.0
    variance = np.nanvar(resample_score(score.weighted, subjects))
    if variance > _MIN_VARIANCE:
        # Few errors can understate the variance, so limit the effective size to the scan count.
        max_size = _compute_balanced_size(np.unique(score.strata, return_counts=True)[1])
        n_effective = min(value * (1 - value) / variance, max_size)
    else:
        n_effective = _compute_balanced_size(
            pd.Series(subjects).groupby(score.strata).nunique().to_numpy()
        )
    n_effective /= 1 + overlap * score.dependence(value)

    shrinkage = stats.t.ppf(0.975, df) ** 2 / n_effective
    centre = (value + shrinkage / 2) / (1 + shrinkage)
    half_width = np.sqrt(shrinkage * value * (1 - value) + shrinkage**2 / 4) / (1 + shrinkage)
    low, high = np.clip(centre - half_width, 0, value), np.clip(centre + half_width, value, 1)
    return value, float(low), float(high)


def _compute_balanced_size(counts: np.ndarray) -> float:
    """Return the size of the equal strata whose mean would be as precise as that of these."""
    return float(len(counts) ** 2 / np.sum(1 / counts))
