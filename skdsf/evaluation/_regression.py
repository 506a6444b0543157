"""A regressor's held-out predictions, and their errors with intervals."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats
from sklearn.base import BaseEstimator

from skdsf.evaluation import _scores
from skdsf.evaluation._inputs import Provenance
from skdsf.evaluation._summary import (
    ResultMixin,
    choose_number_format,
    describe_folds,
    format_summary_line,
    split_by_subgroup,
)

type Loss = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False, repr=False)
class RegressionEvaluation(ResultMixin):
    """The result of `evaluate` for a regressor. Print it for a summary.

    Every interval is a 95% interval from resampling subjects, symmetric on the log of the loss.

    Attributes
    ----------
    predictions : DataFrame
        A row for each tested scan, indexed by its position in the input: ``scan``, ``subject``,
        ``fold``, ``label``, ``predicted``, and ``error``, which is predicted minus label.
    n_scans : int
        The number of scans given, tested or not.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import LinearRegression
    >>> from skdsf.evaluation import evaluate
    >>> X, y = load_diabetes(return_X_y=True)
    >>> result = evaluate(LinearRegression(), X, y, groups=range(len(y)), cv=5)
    >>> result.scores.loc["r2"].round(1).to_dict()
    {'estimate': 0.5, 'low': 0.4, 'high': 0.6}
    """

    predictions: pd.DataFrame
    n_scans: int
    provenance: Provenance | None = None
    model: BaseEstimator | None = None  # unfitted, for score_map

    @cached_property
    def scores(self) -> pd.DataFrame:
        """``mae``, ``rmse`` and ``r2``: ``estimate``, ``low`` and ``high``."""
        rows = {
            name: self._compute_interval(loss, self.predictions)
            for name, loss in build_losses(self.predictions).items()
        }
        unexplained, low, high = rows["r2"]
        rows["r2"] = 1 - unexplained, 1 - high, 1 - low
        return pd.DataFrame.from_dict(rows, orient="index", columns=["estimate", "low", "high"])

    @property
    def guessing_mae(self) -> float:
        """The mean absolute error of always predicting the median."""
        labels = self.predictions["label"]
        return float((labels - labels.median()).abs().mean())

    def error_by(self, column: str | ArrayLike) -> pd.DataFrame:
        """Return the error in each subgroup.

        Parameters
        ----------
        column : str or array-like of shape (n_scans,)
            As for `Evaluation.accuracy_by`.

        Returns
        -------
        DataFrame
            ``n_scans``, ``n_subjects``, ``bias`` (the mean error), ``mae``, ``low`` and ``high``.
        """
        keys = self._get_subgroup_keys(column)
        index, parts = split_by_subgroup(self.predictions, keys)
        rows = [
            (
                len(part),
                part["subject"].nunique(),
                part["error"].mean(),
                *self._compute_interval(build_losses(part)["mae"], part),
            )
            for part in parts
        ]
        return pd.DataFrame(rows, index, ["n_scans", "n_subjects", "bias", "mae", "low", "high"])

    def _compute_interval(self, loss: Loss, part: pd.DataFrame) -> tuple[float, float, float]:
        """Return a loss and its interval, which is symmetric on the log scale."""
        subjects = _scores.get_resampling_units(part)
        with np.errstate(invalid="ignore", divide="ignore"):
            value = float(loss(np.ones((1, len(part))))[0])
            logs = np.log(_scores.resample_score(loss, subjects))
        n_subjects, logs = len(pd.unique(subjects)), logs[np.isfinite(logs)]
        if n_subjects < 2 or not len(logs):
            return value, np.nan, np.nan
        factor = np.exp(stats.t.ppf(0.975, n_subjects - 1) * logs.std())
        return value, value / factor, value * factor

    def __repr__(self) -> str:
        style = get_error_format(self)
        lines = [
            *self.findings,
            describe_folds(self.predictions),
            format_summary_line("mean absolute error", self.scores.loc["mae"], style),
            format_summary_line("rms error", self.scores.loc["rmse"], style),
            format_summary_line("R squared", self.scores.loc["r2"], "z.3f"),
            f"Always answering the median would be off by {self.guessing_mae:{style}}.",
        ]
        return "\n".join(lines)


def get_error_format(result: RegressionEvaluation) -> str:
    """Return the one format of all of a result's errors, so that they align in a table."""
    return choose_number_format(result.scores.loc["mae", "estimate"])


def build_losses(predictions: pd.DataFrame) -> dict[str, Loss]:
    """Return each loss as a function of the scans' weights. That of ``r2`` is one minus it."""
    errors = predictions["error"].to_numpy(float)
    labels = predictions["label"].to_numpy(float) - predictions["label"].mean()

    def average(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return weights @ values / weights.sum(axis=1)

    return {
        "mae": lambda w: average(np.abs(errors), w),
        "rmse": lambda w: np.sqrt(average(errors**2, w)),
        "r2": lambda w: average(errors**2, w) / (average(labels**2, w) - average(labels, w) ** 2),
    }
