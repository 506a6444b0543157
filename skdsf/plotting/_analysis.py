"""The figures of an analysis: a term's map, allometry, and the class means."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from skdsf.morphometrics import Analysis, Dimorphism
from skdsf.plotting import _render
from skdsf.plotting._canvas import (
    SEQUENTIAL_CMAP,
    get_figure,
    set_title,
)
from skdsf.plotting._maps import (
    add_map_key,
    format_difference_label,
    mesh_colors,
    plot_face_map,
    plot_face_views,
)
from skdsf.surface import FaceTemplate

#: The vector scores of the exaggerated faces, which differ three times as much as the means.
EXAGGERATED = (-1, 2)
_ARROW_FRACTION = 0.1  # of the face's height, for the longest arrow
_TITLE_WIDTH = 24  # columns that fit above one of four faces


def plot_term(
    analysis: Analysis, term: str, *, alpha: float = 0.05, fig: Figure | None = None
) -> Figure:
    """Draw a term's map from the front and in profile, outlined where it is significant.

    Parameters
    ----------
    analysis : Analysis
        From `skdsf.analyze`.
    term : str
        As in ``analysis.terms``, such as "sex" or "sex:age".
    alpha : float, default=0.05
        The level of the test, corrected over the whole face.
    fig : Figure, optional
        An empty figure to size, fill and return. By default, a new pyplot figure.

    Examples
    --------
    >>> import pandas as pd
    >>> from matplotlib.figure import Figure
    >>> import skdsf
    >>> faces = skdsf.datasets.make_faces(6, random_state=0, n_triangles=5000)
    >>> study = skdsf.Study(faces.scans, pd.DataFrame({"subject": range(6), "sex": faces.sex}))
    >>> analysis = skdsf.analyze(study, "sex", n_permutations=19)
    >>> fig = plot_term(analysis, "sex", fig=Figure())
    """
    if term not in analysis.maps:
        raise ValueError(f"term must be one of {list(analysis.maps)}, not {term!r}.")
    return plot_map_table(
        analysis.maps[term], analysis.effects[term], alpha, fig, template=analysis.template
    )


def plot_map_table(
    table: pd.DataFrame,
    effect: str,
    alpha: float,
    fig: Figure | None,
    *,
    template: FaceTemplate | None = None,
) -> Figure:
    """Draw a table like those of ``Analysis.maps``."""
    fig = plot_face_views(
        table[["x", "y", "z"]],
        table["effect_mm"],
        label=f"{effect} ({describe_map_unit(table)})",
        cmap=None if _is_signed(table) else SEQUENTIAL_CMAP,
        significant=table["p"] <= alpha,
        measured=table["measured"],
        template=template,
        fig=fig,
    )
    if note := draw_arrows([(fig.axes[0], table, 0), (fig.axes[1], table, -90)]):
        add_map_key(fig, table["p"] <= alpha, table["measured"], note)
    return fig


def describe_map_unit(table: pd.DataFrame) -> str:
    """Return the unit of a map, which has a direction unless it is a length."""
    return "mm, outwards" if _is_signed(table) else "mm"


def draw_arrows(panels: list[tuple[Axes, pd.DataFrame, float]]) -> str:
    """Draw any landmarks' displacements in each (axes, map, yaw), and return their key."""
    if "dx" not in panels[0][1] or not all(table["measured"].any() for _, table, _ in panels):
        return ""
    panels = [(ax, table[table["measured"]], yaw) for ax, table, yaw in panels]
    longest = max(table["effect_mm"].max() for _, table, _ in panels)
    factor = float(f"{_ARROW_FRACTION * np.ptp(panels[0][1]['y']) / (longest or 1):.1g}")
    for ax, table, yaw in panels:
        starts, arrows = (
            _render.rotate_yaw(table[columns].to_numpy(), yaw)
            for columns in (["x", "y", "z"], ["dx", "dy", "dz"])
        )
        options: dict = {"angles": "xy", "scale_units": "xy", "scale": 1 / factor, "clip_on": False}
        options |= {"units": "inches", "width": 0.012, "zorder": 3, "in_layout": False}
        ax.quiver(*starts.T[:2], *arrows.T[:2], **options)
    return f"Arrows: the displacements, times {factor:g}."


def compute_map_colors(table: pd.DataFrame, *, template: FaceTemplate | None = None) -> np.ndarray:
    """Return the colours of `plot_map_table` for each vertex, unshaded."""
    values = table["effect_mm"].where(table["measured"])
    cmap = None if _is_signed(table) else SEQUENTIAL_CMAP
    return mesh_colors(table[["x", "y", "z"]], values, cmap=cmap, template=template)


def _is_signed(table: pd.DataFrame) -> bool:
    """Return whether the map is a difference or slope, not the rms of several coefficients."""
    return bool((table["effect_mm"] < 0).any())


def plot_allometry(analysis: Analysis, *, fig: Figure | None = None) -> Figure:
    """Draw the classes' total difference in shape beside its allometric and nonallometric parts.

    Parameters
    ----------
    analysis : Analysis
        From `skdsf.analyze`, with two classes.
    fig : Figure, optional
        An empty figure to size, fill and return. By default, a new pyplot figure.

    Examples
    --------
    >>> import pandas as pd
    >>> from matplotlib.figure import Figure
    >>> import skdsf
    >>> faces = skdsf.datasets.make_faces(6, random_state=0, n_triangles=5000)
    >>> study = skdsf.Study(faces.scans, pd.DataFrame({"subject": range(6), "sex": faces.sex}))
    >>> analysis = skdsf.analyze(study, "sex", n_permutations=19)
    >>> fig = plot_allometry(analysis, fig=Figure())
    """
    dimorphism, fig = get_dimorphism(analysis), get_figure(fig, (9.0, 4.0))
    maps = dimorphism.maps[["total_mm", "allometric_mm", "nonallometric_mm"]].to_numpy().T
    measured = dimorphism.maps["measured"].to_numpy()
    limit = _render.compute_symmetric_limit(maps[:, measured])
    scale: dict
    label, scale = format_difference_label(*dimorphism.classes), {"vmin": -limit, "vmax": limit}
    if not len(analysis.template.triangles):  # landmarks have lengths of displacements
        label, scale = label.replace(", outwards", ""), {"cmap": SEQUENTIAL_CMAP, "vmax": limit}
    for ax, values, name in zip(
        fig.subplots(1, 3), maps, dimorphism.differences["difference"], strict=True
    ):
        plot_face_map(
            analysis.face,
            values,
            label=label,
            measured=measured,
            template=analysis.template,
            ax=ax,
            **scale,
        )
        ax.set_title(name.capitalize(), size="medium")
    for ax in fig.axes[:2]:
        ax.child_axes[0].remove()  # the last colour bar applies to all three
    return fig


def plot_class_means(analysis: Analysis, *, fig: Figure | None = None) -> Figure:
    """Draw the two classes' mean shapes between their exaggerations, from the front and the side.

    Parameters
    ----------
    analysis : Analysis
        From `skdsf.analyze`, with two classes.
    fig : Figure, optional
        An empty figure to size, fill and return. By default, a new pyplot figure.

    Examples
    --------
    >>> import pandas as pd
    >>> from matplotlib.figure import Figure
    >>> import skdsf
    >>> faces = skdsf.datasets.make_faces(6, random_state=0, n_triangles=5000)
    >>> study = skdsf.Study(faces.scans, pd.DataFrame({"subject": range(6), "sex": faces.sex}))
    >>> analysis = skdsf.analyze(study, "sex", n_permutations=19)
    >>> fig = plot_class_means(analysis, fig=Figure())
    """
    dimorphism, fig = get_dimorphism(analysis), get_figure(fig, (9.0, 6.2))
    first, second = dimorphism.classes
    titles = [f"{first}, exaggerated", f"Mean of {first}", f"Mean of {second}"]
    titles.append(f"{second}, exaggerated")
    faces = np.array([dimorphism.face_at(score) for score in sorted([0, 1, *EXAGGERATED])])
    for row, yaw in zip(fig.subplots(2, 4), (0, -90), strict=True):
        rotated = _render.rotate_yaw(faces, yaw)
        for ax, face in zip(row, rotated, strict=True):
            _render.draw_face(ax, face, analysis.template)
            _render.set_face_limits(ax, rotated, sides=False, bar=ax is row[-1])
    for ax, title in zip(fig.axes, titles, strict=False):
        set_title(ax, title, _TITLE_WIDTH)
    return fig


def get_dimorphism(analysis: Analysis) -> Dimorphism:
    """Return the comparison of two classes, or raise if the analysis has none."""
    if analysis.dimorphism is None:
        raise ValueError(f"The model {analysis.formula!r} has no two classes. Add a term like sex.")
    return analysis.dimorphism
