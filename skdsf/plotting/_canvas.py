"""Figure creation, colours, axis labels and legends."""

from collections.abc import Iterable, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from skdsf.plotting._text import format_label

# Okabe and Ito's palette, which colour-blind readers can distinguish.
COLORS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#000000")
BLUE, VERMILION = COLORS[0], COLORS[5]
TOP_LEGEND: dict[str, Any] = {"loc": "lower center", "bbox_to_anchor": (0.5, 1.0), "ncols": 4}
# From light to dark, so that what is not significant can still be drawn paler.
SEQUENTIAL_CMAP = "YlOrBr"
# In characters: the longest label of a legend with several columns, and the widths of wrapped text.
_MAX_COLUMN_WIDTH, _LEGEND_WIDTH, _AXIS_LABEL_WIDTH = 20, 34, 50


def get_color(index: int) -> str:
    """Return the colour of a class or a view."""
    return COLORS[index % len(COLORS)]


def get_figure(fig: Figure | None, size: tuple[float, float]) -> Figure:
    """Return `fig`, or a new pyplot figure, at `size` in inches. Only the latter loads pyplot."""
    if fig is None:
        import matplotlib.pyplot as plt

        fig = plt.figure()
    fig.set_size_inches(size)
    fig.set_layout_engine("constrained")
    return fig


def get_axes(ax: Axes | None, size: tuple[float, float] = (4.8, 3.8)) -> Axes:
    """Return `ax`, or the axes of a new pyplot figure."""
    return get_figure(None, size).add_subplot() if ax is None else ax


def label_axes(ax: Axes, xlabel: str, ylabel: str) -> None:
    """Label a chart's two axes with literal text, and hide the top and right spines."""
    ax.xaxis.label.set(**format_label(xlabel, _AXIS_LABEL_WIDTH))
    ax.yaxis.label.set(**format_label(ylabel, _AXIS_LABEL_WIDTH))
    ax.spines[["top", "right"]].set_visible(False)


def set_title(ax: Axes, title: object, width: int | None = None) -> None:
    """Title the axes with literal text, wrapped at `width` columns."""
    ax.set_title("", size="medium").set(**format_label(title, width))


def add_legend(ax: Axes, handles: Sequence, labels: Iterable, **options: Any) -> None:
    """Add a legend that shows each label literally, even with a ``$`` or a leading ``_``."""
    labels = [str(label) for label in labels]
    if max(map(len, labels), default=0) > _MAX_COLUMN_WIDTH:
        options["ncols"] = 1
    legend = ax.legend(handles, [" "] * len(handles), frameon=False, fontsize="small", **options)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(**format_label(label, _LEGEND_WIDTH))
