"""Figures of one person: against norms, and against an earlier scan."""

import math

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from skdsf.morphometrics import Assessment, Change
from skdsf.plotting import _render
from skdsf.plotting._canvas import BLUE, VERMILION, get_figure, set_title
from skdsf.plotting._maps import mesh_colors, plot_face_map
from skdsf.plotting._text import format_label
from skdsf.surface import FaceTemplate

_N_CHART_COLUMNS = 5
_MIN_LIMIT_MM, _LIMIT_Z = 1.0, 4.0  # of the colour scales; on a finer one, noise looks like change
_OBLIQUE_YAW = 50
_UNIT_SUFFIXES = {"mm": " (mm)", "degrees": " (\N{DEGREE SIGN})"}


def plot_change(change: Change, *, fig: Figure | None = None) -> Figure:
    """Draw a change from the front and from both sides, outlined where it exceeds the noise.

    Parameters
    ----------
    change : Change
        From `skdsf.measure_change`.
    fig : Figure, optional
        An empty figure to size, fill and return. By default, a new pyplot figure.

    Examples
    --------
    >>> from skdsf import datasets, measure_change
    >>> scan = datasets.make_faces(1, random_state=0).scans[0]
    >>> fig = plot_change(measure_change(scan, scan), fig=Figure())
    """
    table, fig = change.map, get_figure(fig, (9.6, 4.3))
    is_changed = table["change_mm"].abs() > table["limit_mm"]
    limit = compute_color_limit(table["change_mm"])
    views = dict(zip((_OBLIQUE_YAW, 0, -_OBLIQUE_YAW), fig.subplots(1, 3), strict=True))
    label = "after \N{MINUS SIGN} before (mm, outwards)"
    _draw_views(views, table, "change_mm", limit, label, is_changed, change.template)
    return fig


def plot_deviations(
    assessment: Assessment, *, alpha: float = 0.05, fig: Figure | None = None
) -> Figure:
    """Draw a person's face beside the expected one, above their deviations in mm and as z.

    Parameters
    ----------
    assessment : Assessment
        An item of the result of `skdsf.NormativeModel.assess`.
    alpha : float, default=0.05
        Vertices with a lower corrected p-value are outlined.
    fig : Figure, optional
        An empty figure to size, fill and return. By default, a new pyplot figure.

    Examples
    --------
    >>> from skdsf import NormativeModel, datasets
    >>> faces = datasets.make_faces(14, random_state=0, n_triangles=5000)
    >>> table = pd.DataFrame({"scan": faces.scans, "age": faces.age})
    >>> fig = plot_deviations(NormativeModel("age").fit(table).assess(table[:1])[0], fig=Figure())
    """
    table, expected, template = assessment.map, assessment.expected, assessment.template
    if table is None or expected is None:
        raise ValueError(f"{assessment.name} has no figures. {assessment.note}")
    fig, face = get_figure(fig, (10.0, 6.6)), table[["x", "y", "z"]].to_numpy()
    top, bottom = fig.subfigures(2, 1, squeeze=False).flat
    width, _, depth = np.ptp(face, axis=0)
    axes = top.subplots(1, 4, width_ratios=[width, width, depth, depth])
    for yaw, pair in (0, axes[:2]), (-90, axes[2:]):
        rotated = _render.rotate_yaw(np.array([face, expected]), yaw)
        _render.draw_face(pair[0], rotated[0], template, measured=table["measured"])
        _render.draw_face(pair[1], rotated[1], template)
        for ax, title in zip(pair, ("This person", "Expected"), strict=True):
            _render.set_face_limits(ax, rotated, sides=False, bar=False)
            set_title(ax, title)

    axes, is_significant = (
        bottom.subplots(1, 4, width_ratios=[width, depth] * 2),
        table["p"] <= alpha,
    )
    limit_mm = compute_color_limit(table["deviation_mm"])
    side = -90 if table["x"][table["z_score"].abs().idxmax()] >= 0 else 90
    for column, limit, label, pair in (
        ("deviation_mm", limit_mm, "deviation (mm, outwards)", axes[:2]),
        ("z_score", _LIMIT_Z, "z", axes[2:]),
    ):
        _draw_views(
            {0: pair[0], side: pair[1]}, table, column, limit, label, is_significant, template
        )
    return fig


def color_deviations(table: pd.DataFrame, column: str, template: FaceTemplate) -> np.ndarray:
    """Return the vertex colours of a map's `column` in mm, on the scale of its figure."""
    limit, face = compute_color_limit(table[column]), table[["x", "y", "z"]]
    return mesh_colors(face, table[column], vmin=-limit, vmax=limit, template=template)


def compute_color_limit(values: pd.Series) -> float:
    """Return the limit in mm of the colour scale of one person's deviations or changes."""
    return max(values.abs().max(), _MIN_LIMIT_MM)


def _draw_views(
    views: dict[int, Axes],
    table: pd.DataFrame,
    column: str,
    limit: float,
    label: str,
    is_significant: pd.Series,
    template: FaceTemplate,
) -> None:
    """Draw a `column` of a map at each yaw in `views`, with one colour bar on the last axes."""
    for yaw, ax in views.items():
        plot_face_map(
            table[["x", "y", "z"]],
            table[column],
            label=label,
            vmin=-limit,
            vmax=limit,
            yaw=yaw,
            significant=is_significant,
            measured=table["measured"],
            template=template,
            ax=ax,
        )
    for ax in list(views.values())[:-1]:
        ax.child_axes[0].remove()


def plot_growth_charts(assessment: Assessment, charts: dict[float, pd.DataFrame]) -> Figure:
    """Draw each measure on its percentile curves, from `Assessments.compute_charts`."""
    assert assessment.measures is not None
    measures, (lowest, low, median, high, highest) = assessment.measures, charts.values()
    grid, n_rows = median.index, math.ceil(len(measures) / _N_CHART_COLUMNS)
    height = 1.45 * n_rows + 0.3
    fig = Figure((10.0, height))
    # Margins are fixed, since a layout engine takes longer than drawing this many axes.
    margins = {"left": 0.04, "right": 0.99, "top": 1 - 0.25 / height, "bottom": 0.45 / height}
    cells = fig.add_gridspec(n_rows, _N_CHART_COLUMNS, wspace=0.24, hspace=0.5, **margins)
    for index, row in enumerate(measures.itertuples()):
        ax, name = fig.add_subplot(cells[index]), row.measure
        ax.fill_between(grid, lowest[name], highest[name], color=BLUE, alpha=0.15, lw=0)
        ax.fill_between(grid, low[name], high[name], color=BLUE, alpha=0.2, lw=0)
        ax.plot(grid, median[name], color=BLUE, lw=1)
        ax.plot(
            float(assessment.covariates[grid.name]), row.value, "o", color=VERMILION, mec="white"
        )
        ax.set_title(
            name.replace("_", " ") + _UNIT_SUFFIXES.get(row.unit, ""), size=8.5, pad=2, y=1
        )
        ax.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        ax.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        ax.tick_params(labelsize=8, length=2, pad=2)
        ax.margins(y=0.12)
        ax.spines[["top", "right"]].set_visible(False)
    fig.supxlabel("", size="medium", y=0.03 / height).set(**format_label(grid.name))
    return fig
