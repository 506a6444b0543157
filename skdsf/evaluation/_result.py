"""Held-out predictions, and the tables that summarise them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from skdsf.evaluation import _scores
from skdsf.evaluation._inputs import Provenance
from skdsf.evaluation._summary import (
    TITLE_WIDTH,
    ResultMixin,
    describe_folds,
    format_summary_line,
    split_by_subgroup,
)

_BAND_EDGES = np.array([0.5, 0.6, 0.7, 0.8, 0.9])
_BANDS = ["below 0.5", "[0.5, 0.6]", "(0.6, 0.7]", "(0.7, 0.8]", "(0.8, 0.9]", "(0.9, 1.0]"]
# Classes are imbalanced if the majority rate exceeds the chance rate by more than this.
_IMBALANCE_THRESHOLD = 0.05


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(ResultMixin):
    """The result of `evaluate` for a classifier. Print it for a summary.

    Every interval is a 95% interval from resampling subjects, and every score is a fraction from
    0 to 1, pooled over the folds. The interval is Wilson's, at the sample size that the bootstrap
    variance implies or, if every scan is correct, at the number of subjects. It is widened for the
    overlap of the training sets. Its quantile is Student's, with Satterthwaite's degrees of
    freedom for balanced accuracy and AUC, so that a small class widens it.

    Attributes
    ----------
    predictions : DataFrame
        A row for each tested scan, indexed by its position in the input: ``scan``, ``subject``,
        ``fold``, ``label``, ``correct``, and the columns of `predict_table`. A study with twins
        adds ``twins``, the set that is resampled together.
    classes : ndarray of shape (n_classes,)
        The labels, sorted.
    views : tuple of str
        The names of a fusion's members.
    n_scans : int
        The number of scans given, tested or not.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from skdsf import evaluate
    >>> X, y = load_wine(return_X_y=True)
    >>> result = evaluate(GaussianNB(), X, y, groups=range(len(y)), cv=5)
    >>> result.accuracy_by("label")["n_scans"].tolist()
    [59, 71, 48]
    """

    predictions: pd.DataFrame
    classes: np.ndarray
    views: tuple[str, ...]
    n_scans: int
    provenance: Provenance | None = None
    model: BaseEstimator | None = None  # unfitted, for score_map

    @property
    def votes(self) -> np.ndarray | None:
        """The probabilities, or else decision values, of shape (n_tested, n_classes), if any."""
        columns = self.predictions.filter(regex="^(vote|decision)_")
        return None if columns.empty else columns.to_numpy()

    @cached_property
    def scores(self) -> pd.DataFrame:
        """``accuracy``, ``balanced_accuracy`` and ``auc``: ``estimate``, ``low`` and ``high``."""
        table = self.predictions
        rows = {
            name: _scores.compute_interval(
                score, _scores.get_resampling_units(table), _scores.compute_overlap(table, table)
            )
            for name, score in build_scores(self).items()
        }
        return pd.DataFrame.from_dict(rows, orient="index", columns=["estimate", "low", "high"])

    @property
    def accuracy(self) -> float:
        """The fraction of scans that were classified correctly."""
        return float(self.predictions["correct"].mean())

    @property
    def majority_rate(self) -> float:
        """The accuracy of always predicting the most frequent class."""
        return float(self.predictions["label"].value_counts(normalize=True).max())

    @property
    def headline(self) -> str:
        """The score to report: ``"balanced_accuracy"`` if the classes are unequal in size.

        That is where `majority_rate` exceeds an equal fraction by over 0.05: above 0.55 for two.
        """
        excess = self.majority_rate - 1 / self.predictions["label"].nunique()
        return "balanced_accuracy" if round(excess, 9) > _IMBALANCE_THRESHOLD else "accuracy"

    def accuracy_by(self, column: str | ArrayLike) -> pd.DataFrame:
        """Return the accuracy in each subgroup.

        Parameters
        ----------
        column : str or array-like of shape (n_scans,)
            A column of `predictions`, such as ``"label"``, or a value for each scan in the order
            given to `evaluate`. A number with over 12 values, such as age, is cut into quartile
            bands. Missing values form a subgroup.

        Returns
        -------
        DataFrame
            ``n_scans``, ``n_subjects``, ``accuracy``, ``low`` and ``high`` for each value.
        """
        return self._tabulate_subgroups(self._get_subgroup_keys(column))

    def accuracy_by_sd(self, view: str | None = None) -> pd.DataFrame:
        """Return the accuracy in each of the paper's five bands of SD magnitude.

        Parameters
        ----------
        view : str, optional
            A member of the fusion. By default, the fused model.

        Returns
        -------
        DataFrame
            As for `accuracy_by`. With more than two classes there can be a band below 0.5.
        """
        if view is not None and view not in self.views:
            raise ValueError(f"view must be one of {list(self.views)}, not {view!r}.")
        suffix = "" if view is None else f"_{view}"
        if f"sd_magnitude{suffix}" not in self.predictions:
            raise ValueError("The model gives no probabilities, so it has no SD magnitude.")
        bands = assign_sd_bands(self.predictions[f"sd_magnitude{suffix}"])
        return self._tabulate_subgroups(bands, f"predicted{suffix}")

    def accuracy_by_view(self) -> pd.DataFrame:
        """Return the accuracy of each member of a fusion, in the columns of `accuracy_by`."""
        rows = [
            self._compute_accuracy(self.predictions, f"predicted_{view}") for view in self.views
        ]
        return _build_accuracy_table(rows, pd.Index(self.views, name="view"))

    def error_correlation(self) -> pd.DataFrame:
        """Return the correlation between the errors of each two members of a fusion.

        Fusion gains most when it is near 0. It is NaN for a member that makes no error.
        """
        table = self.predictions
        errors = {view: table[f"predicted_{view}"] != table["label"] for view in self.views}
        return pd.DataFrame(errors).corr()

    def _tabulate_subgroups(self, keys: pd.Series, predicted: str = "predicted") -> pd.DataFrame:
        index, parts = split_by_subgroup(self.predictions, keys)
        return _build_accuracy_table(
            [self._compute_accuracy(part, predicted) for part in parts], index
        )

    def _compute_accuracy(self, part: pd.DataFrame, predicted: str) -> tuple:
        score = _scores.make_accuracy(
            _encode_labels(self, part["label"]), _encode_labels(self, part[predicted])
        )
        overlap = _scores.compute_overlap(self.predictions, part)
        bounds = _scores.compute_interval(score, _scores.get_resampling_units(part), overlap)
        return len(part), part["subject"].nunique(), *bounds

    def __repr__(self) -> str:
        names = dict.fromkeys([self.headline, *self.scores.index])
        rows = {name.replace("_", " "): self.scores.loc[name] for name in names}
        for label, recall in self.accuracy_by("label").iterrows():
            rows[f"recall of {label}"] = recall[["accuracy", "low", "high"]]
        lines = [*self.findings, describe_folds(self.predictions)]
        for name, row in rows.items():
            title, style = ("AUC", ".3f") if name == "auc" else (name, ".1%")
            lines.append(format_summary_line(title, row, style))
        lines.append(f"{'majority rate':<{TITLE_WIDTH}}{self.majority_rate:>7.1%}")
        return "\n".join(lines)


def build_scores(result: Evaluation) -> dict[str, _scores.Score]:
    """Return the scores that the predictions allow, by name."""
    labels = _encode_labels(result, result.predictions["label"])
    predicted = _encode_labels(result, result.predictions["predicted"])
    scores = {
        "accuracy": _scores.make_accuracy(labels, predicted),
        "balanced_accuracy": _scores.make_balanced_accuracy(labels, predicted),
    }
    votes = result.votes
    if votes is not None and np.ptp(labels):
        scores["auc"] = _scores.make_auc(labels, votes)
    return scores


def assign_sd_bands(sd_magnitude: pd.Series) -> pd.Series:
    """Return the band of each SD magnitude. One that lies on an edge belongs below it."""
    values = sd_magnitude.to_numpy(dtype=float).round(6)  # 80 votes in 100, even in float32
    codes = np.searchsorted(_BAND_EDGES, values) + (values == 0.5)  # but 0.5 is in the band above
    bands = pd.Categorical.from_codes(codes, _BANDS, ordered=True)
    return pd.Series(bands, index=sd_magnitude.index, name="sd_magnitude")


def _encode_labels(result: Evaluation, column: pd.Series) -> np.ndarray:
    return pd.Index(result.classes).get_indexer(column)


def _build_accuracy_table(rows: list[tuple], index: pd.Index) -> pd.DataFrame:
    return pd.DataFrame(rows, index, ["n_scans", "n_subjects", "accuracy", "low", "high"])
