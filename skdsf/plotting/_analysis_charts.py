"""The charts of an analysis: the principal components, and the classes' difference by a number."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from skdsf.morphometrics import Analysis
from skdsf.plotting._analysis import get_dimorphism
from skdsf.plotting._canvas import (
    BLUE,
    TOP_LEGEND,
    add_legend,
    get_axes,
    get_color,
    get_figure,
    label_axes,
)
from skdsf.plotting._text import format_label
from skdsf.study import find_column

_MARKERS = "o^s"
_MAX_CATEGORIES = 12  # further ones are drawn as one
_MAX_BAND_WIDTHS = 2  # median widths of a band that are shown beyond its curve
_UNKNOWN = "other or unknown"


def plot_components(
    analysis: Analysis,
    *,
    color_by: str | None = None,
    components: tuple[int, int] = (1, 2),
    ax: Axes | None = None,
) -> Axes:
    """Draw the subjects on two principal components of shape.

    Parameters
    ----------
    analysis : Analysis
        From `skdsf.analyze`.
    color_by : str, optional
        Any column of ``analysis.subjects``. By default, the two classes.
    components : pair of int, default=(1, 2)
        The components on the two axes, counted from 1.
    ax : Axes, optional
        The axes to draw on and return. By default, a new pyplot figure.

    Examples
    --------
    >>> import skdsf
    >>> faces = skdsf.datasets.make_faces(6, random_state=0, n_triangles=5000)
    >>> study = skdsf.Study(faces.scans, pd.DataFrame({"subject": range(6), "sex": faces.sex}))
    >>> analysis = skdsf.analyze(study, "sex", n_permutations=19)
    >>> ax = plot_components(analysis, color_by="size", ax=Figure().add_subplot())
    """
    names = [f"PC{k}" for k in components]
    if len(names) != 2 or not set(names) <= set(analysis.explained.index):
        raise ValueError(
            f"components must be two numbers from 1 to {len(analysis.explained)}, not {components}."
        )
    values, labels = (
        analysis.classes,
        list(analysis.dimorphism.classes if analysis.dimorphism else ()),
    )
    if color_by is not None:
        values = analysis.subjects[find_column(analysis.subjects, color_by)]
        labels = sorted(values.value_counts().index[:_MAX_CATEGORIES], key=str)
    ax, (x, y) = get_axes(ax, (5.2, 4.4)), analysis.components[names].to_numpy().T
    area = np.clip(4000 / len(x), 6, 28)  # in square points: more subjects get smaller dots
    is_number = values.dtype.kind in "iuf" and values.nunique() > 2
    is_known = values.notna() if is_number else values.isin(labels)
    if is_number:
        dots = ax.scatter(x[is_known], y[is_known], area, values[is_known], lw=0)
        ax.figure.colorbar(dots, ax=ax).ax.yaxis.label.set(**format_label(values.name))
    groups = [] if is_number else [(label, values == label) for label in labels]
    groups.append((_UNKNOWN if is_known.any() else "subjects", ~is_known))
    handles, texts = [], []
    for k, (label, rows) in enumerate(groups):
        if rows.any():
            color = "0.6" if label == _UNKNOWN else get_color(k)
            marker = _MARKERS[k % len(_MARKERS)]
            handles.append(
                ax.scatter(x[rows], y[rows], area, color, marker=marker, alpha=0.75, lw=0)
            )
            texts.append(f"{label} (n = {rows.sum():,})")
    ratios = analysis.explained[names].items()
    label_axes(ax, *(f"{name}: {ratio:.1%} of variance (mm rms)" for name, ratio in ratios))
    ax.set_aspect("equal", adjustable="datalim")
    add_legend(ax, handles, texts, **TOP_LEGEND | {"ncols": 3})
    return ax


def plot_trajectory(analysis: Analysis, column: str, *, fig: Figure | None = None) -> Figure:
    """Draw the classes' ratio of sizes and difference in shape along a number, with 95% bands.

    Parameters
    ----------
    analysis : Analysis
        From `skdsf.analyze`, with a formula such as ``"sex * spline(age, 4)"``.
    column : str
        The number that interacts with the classes.
    fig : Figure, optional
        An empty figure to size, fill and return. By default, a new pyplot figure.

    Examples
    --------
    >>> import skdsf
    >>> faces = skdsf.datasets.make_faces(8, random_state=0, n_triangles=5000)
    >>> table = pd.DataFrame({"subject": range(8), "sex": faces.sex, "age": faces.age})
    >>> analysis = skdsf.analyze(skdsf.Study(faces.scans, table), "sex * age", n_permutations=1)
    >>> fig = plot_trajectory(analysis, "age", fig=Figure())
    """
    dimorphism = get_dimorphism(analysis)
    table: pd.DataFrame = dimorphism.trajectories[dimorphism.trajectories["column"] == column]
    if table.empty:
        raise ValueError(
            f"The classes do not interact with a number {column!r} in {analysis.formula!r}. Use a "
            f"formula such as '{dimorphism.column} * spline({column}, 4)'."
        )
    first, second = dimorphism.classes
    panels = [
        (f"size of {second} over {first}", 1, ["size_ratio", "size_low", "size_high"]),
        ("difference in shape (mm rms)", 0, ["corrected_mm", "low_mm", "high_mm"]),
    ][not analysis.has_size :]
    fig = get_figure(fig, (4.4 * len(panels), 3.3))
    for ax, (label, null, columns) in zip(
        fig.subplots(1, len(panels), squeeze=False)[0], panels, strict=True
    ):
        estimate, low, high = table[columns].to_numpy(float).T
        ax.axhline(null, color="0.5", lw=0.8)
        ax.fill_between(table["value"], low, high, color=BLUE, alpha=0.2, lw=0)
        ax.plot(table["value"], estimate, color=BLUE)
        ax.margins(x=0)
        # Where a class has few subjects, the band would dwarf the curve.
        (bottom, top), margin = ax.get_ylim(), _MAX_BAND_WIDTHS * np.median(high - low)
        extremes = np.r_[estimate, null]
        ax.set_ylim(max(bottom, extremes.min() - margin), min(top, extremes.max() + margin))
        label_axes(ax, column, label)
    return fig
