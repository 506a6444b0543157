"""Charts of held-out predictions, including the paper's accuracy by SD magnitude."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.container import BarContainer
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike
from sklearn.metrics import auc, roc_curve

from skdsf.evaluation import Evaluation, RegressionEvaluation
from skdsf.plotting._canvas import (
    TOP_LEGEND,
    VERMILION,
    add_legend,
    get_axes,
    get_color,
    label_axes,
)

_LINE_STYLES = ("-", "--", "-.", ":")
_BAND_WIDTH = 0.8  # the fraction of a band that its bars fill
_SCANS_PER_POINT, _MAX_POINTS = 20, 10  # of a calibration curve


def plot_scores(
    scores: ArrayLike, y: ArrayLike, *, label: str = "score", ax: Axes | None = None
) -> Axes:
    """Draw the distribution of a score in each class.

    Parameters
    ----------
    scores : array-like of shape (n_scans,)
        Held-out scores, such as a column of ``Evaluation.predictions``.
    y : array-like of shape (n_scans,)
        The classes.
    label : str, default="score"
        The score's name and unit.
    ax : Axes, optional
        The axes to draw on and return. By default, a new pyplot figure.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> ax = plot_scores([-2, -1, 0.5, 3], list("FFMM"), ax=Figure().add_subplot())
    """
    values, classes = np.asarray(scores, dtype=float), np.asarray(y)
    if values.ndim != 1 or values.shape != classes.shape or not np.isfinite(values).all():
        raise ValueError("scores and y must each hold one finite value for every scan.")
    # Round edges put a signed score's zero between two bins.
    bins = MaxNLocator(int(np.clip(2 * np.sqrt(len(values)), 10, 50)), steps=[1, 2, 5, 10])
    edges = np.asarray(bins.tick_values(values.min(), values.max()))
    ax, outlines, names = get_axes(ax), [], []
    for k, (name, class_scores) in enumerate(pd.Series(values).groupby(classes)):
        counts = np.histogram(class_scores, edges)[0]
        ax.stairs(counts, edges, fill=True, color=get_color(k), alpha=0.25, lw=0)
        outlines.append(ax.stairs(counts, edges, color=get_color(k), lw=1.5, ls=_get_line_style(k)))
        names.append(f"{name} (n = {len(class_scores):,})")
    ax.yaxis.set_major_locator(MaxNLocator(6, integer=True))
    label_axes(ax, label, "number of scans")
    add_legend(ax, outlines, names, **TOP_LEGEND | {"ncols": 2})
    return ax


def plot_roc(result: Evaluation, *, ax: Axes | None = None) -> Axes:
    """Draw the ROC curve of the pooled predictions: with more than two classes, one for each.

    Parameters
    ----------
    result : Evaluation
        Of a model with probabilities or a decision function.
    ax : Axes, optional
        The axes to draw on and return. By default, a new pyplot figure.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from sklearn.datasets import load_wine
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from skdsf import evaluate
    >>> X, y = load_wine(return_X_y=True)
    >>> result = evaluate(GaussianNB(), X, y, groups=range(len(y)), cv=5)
    >>> ax = plot_roc(result, ax=Figure().add_subplot())
    """
    if result.votes is None:
        raise ValueError("The model gives neither probabilities nor a decision function.")
    ax = _make_unit_axes(ax, "false positive rate", "true positive rate")
    lines, names = [ax.lines[-1]], ["chance"]
    for k, (name, is_member, votes) in enumerate(_split_one_vs_rest(result)):
        fpr, tpr, _ = roc_curve(is_member, pd.Series(votes).rank())
        lines += ax.plot(fpr, tpr, color=get_color(k), ls=_get_line_style(k), clip_on=False)
        names.append(f"{name} (AUC {auc(fpr, tpr):.3f})")
    add_legend(ax, lines, names, loc="lower right")
    return ax


def plot_calibration(result: Evaluation, *, ax: Axes | None = None) -> Axes:
    """Draw how often a class is the true one against its predicted probability.

    Each point pools an equal fraction of the scans: up to ten points, of at least 20 scans each.

    Parameters
    ----------
    result : Evaluation
        Of a model with probabilities.
    ax : Axes, optional
        The axes to draw on and return. By default, a new pyplot figure.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from sklearn.datasets import load_wine
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from skdsf import evaluate
    >>> X, y = load_wine(return_X_y=True)
    >>> result = evaluate(GaussianNB(), X, y, groups=range(len(y)), cv=5)
    >>> ax = plot_calibration(result, ax=Figure().add_subplot())
    """
    if "sd_magnitude" not in result.predictions:
        raise ValueError("The model gives no probabilities.")
    ax = _make_unit_axes(ax, "predicted probability", "observed share")
    lines, names = [ax.lines[-1]], ["perfect calibration"]
    for k, (name, is_member, votes) in enumerate(_split_one_vs_rest(result)):
        n_points = np.clip(len(votes) // _SCANS_PER_POINT, 2, _MAX_POINTS)
        edges = np.quantile(votes, np.linspace(0, 1, n_points + 1))
        bins = np.searchsorted(edges[1:-1], votes)
        means = pd.DataFrame({"predicted": votes, "observed": is_member}).groupby(bins).mean()
        style: dict = {
            "color": get_color(k),
            "ls": _get_line_style(k),
            "markersize": 4,
            "clip_on": False,
        }
        lines += ax.plot(means["predicted"], means["observed"], marker="o", **style)
        names.append(name)
    add_legend(ax, lines, names, loc="upper left")
    return ax


def plot_predictions(
    result: RegressionEvaluation, *, label: str = "value", ax: Axes | None = None
) -> Axes:
    """Draw a regressor's held-out predictions against the recorded values.

    Parameters
    ----------
    result : RegressionEvaluation
        From `evaluate`.
    label : str, default="value"
        The target's name and unit.
    ax : Axes, optional
        The axes to draw on and return. By default, a new pyplot figure.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from sklearn.datasets import load_diabetes
    >>> from skdsf import SubjectRidgeRegressor, evaluate
    >>> X, y = load_diabetes(return_X_y=True)
    >>> result = evaluate(SubjectRidgeRegressor(), X, y, groups=range(len(y)), cv=2)
    >>> ax = plot_predictions(result, ax=Figure().add_subplot())
    """
    ax = get_axes(ax, (4.2, 4.2))
    values = result.predictions[["label", "predicted"]].to_numpy(float)
    limits = [values.min(), values.max()]
    line = ax.plot(limits, limits, color="0.7", lw=0.8)
    opacity = min(0.8, 15 / np.sqrt(len(values)))  # paler from about 350 dots on
    ax.scatter(values[:, 0], values[:, 1], s=12, color=get_color(0), alpha=opacity, lw=0)
    ax.set_aspect("equal")
    label_axes(ax, f"recorded {label}", f"predicted {label}")
    add_legend(ax, line, ["no error"], loc="upper left")
    return ax


def plot_accuracy_by_sd(result: Evaluation, *, ax: Axes | None = None) -> Axes:
    """Draw the paper's Figure 2: each description's accuracy by SD magnitude, with 95% intervals.

    Parameters
    ----------
    result : Evaluation
        From `evaluate`, or ``paper_protocol(...).evaluations[setting]["lopo"]``. A model that is
        not a fusion gets one bar in each band.
    ax : Axes, optional
        The axes to draw on and return. By default, a new pyplot figure.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from sklearn.datasets import load_wine
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from skdsf import evaluate
    >>> X, y = load_wine(return_X_y=True)
    >>> result = evaluate(GaussianNB(), X, y, groups=range(len(y)), cv=5)
    >>> ax = plot_accuracy_by_sd(result, ax=Figure().add_subplot())
    """
    tables, ax = _tabulate_bands(result, result.views or [None]), get_axes(ax, (6.0, 3.8))
    bars = _draw_bands(ax, tables, first_color=0)
    if result.views:
        add_legend(ax, bars, result.views, **TOP_LEGEND)
    return ax


def plot_fusion(result: Evaluation, *, ax: Axes | None = None) -> Axes:
    """Draw the paper's Figure 3: the whole model's accuracy, and its scans, by SD magnitude.

    Parameters
    ----------
    result : Evaluation
        From `evaluate`, or ``paper_protocol(...).evaluations[setting]["intra"]``.
    ax : Axes, optional
        The axes to draw on and return. By default, a new pyplot figure.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from sklearn.datasets import load_wine
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from skdsf import evaluate
    >>> X, y = load_wine(return_X_y=True)
    >>> result = evaluate(GaussianNB(), X, y, groups=range(len(y)), cv=5)
    >>> ax = plot_fusion(result, ax=Figure().add_subplot())
    """
    [table], ax = _tabulate_bands(result, [None]), get_axes(ax, (6.0, 3.8))
    bars = _draw_bands(ax, [table], first_color=4)
    counts = ax.twinx()
    line = counts.plot(table["n_scans"].to_numpy(), "o-", color=VERMILION, markeredgecolor="white")
    counts.set(ylabel="number of scans", ylim=(0, 1.15 * table["n_scans"].max()))
    counts.yaxis.set_major_locator(MaxNLocator(6, integer=True))
    counts.spines["top"].set_visible(False)
    add_legend(ax, bars + line, ["accuracy (left axis)", "scans (right axis)"], **TOP_LEGEND)
    return ax


def _tabulate_bands(result: Evaluation, views: Sequence[str | None]) -> list[pd.DataFrame]:
    """Return each view's accuracy in all five bands, even empty ones, and below them if needed."""
    tables = [result.accuracy_by_sd(view) for view in views]
    bands = tables[0].index.categories
    bands = bands if any(bands[0] in table.index for table in tables) else bands[1:]
    return [table.reindex(bands).fillna({"n_scans": 0}) for table in tables]


def _draw_bands(ax: Axes, tables: list[pd.DataFrame], first_color: int) -> list[BarContainer]:
    bands, width, bars = tables[0].index, _BAND_WIDTH / len(tables), []
    for k, table in enumerate(tables):
        value, low, high = 100 * table[["accuracy", "low", "high"]].to_numpy().T
        x = np.arange(len(bands)) + (k + 0.5) * width - _BAND_WIDTH / 2
        error_bars: dict = {"yerr": [value - low, high - value], "error_kw": {"elinewidth": 0.8}}
        bars.append(ax.bar(x, value, width, color=get_color(first_color + k), **error_bars))
    ax.set_xticks(range(len(bands)), list(bands))
    ax.set(xlim=(-0.5, len(bands) - 0.5), ylim=(0, 101))
    label_axes(ax, "SD magnitude (the winning class's share)", "accuracy (%), with 95% interval")
    return bars


def _split_one_vs_rest(result: Evaluation) -> list[tuple[Any, np.ndarray, np.ndarray]]:
    """Return each tested class with its members and votes; of two classes, only the second."""
    labels, votes = result.predictions["label"].to_numpy(), np.asarray(result.votes)
    cases = [(name, labels == name, votes[:, k]) for k, name in enumerate(result.classes)]
    if len(cases) == 2:
        del cases[0]
    return [(name, is_member, column) for name, is_member, column in cases if is_member.any()]


def _get_line_style(index: int) -> str:
    return _LINE_STYLES[index % len(_LINE_STYLES)]


def _make_unit_axes(ax: Axes | None, xlabel: str, ylabel: str) -> Axes:
    ax = get_axes(ax, (4.0, 4.0))
    ax.plot([0, 1], [0, 1], color="0.7", lw=0.8)
    ax.set(xlim=(0, 1), ylim=(0, 1), aspect="equal")
    label_axes(ax, xlabel, ylabel)
    return ax
