"""Rows of faces from an analysis: signed maps, R2, and the shapes of principal components."""

import math
from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from skdsf.morphometrics import Analysis, get_regions
from skdsf.plotting import _render
from skdsf.plotting._analysis import describe_map_unit, draw_arrows
from skdsf.plotting._canvas import COLORS, SEQUENTIAL_CMAP, add_legend, get_figure, set_title
from skdsf.plotting._maps import add_colorbar, add_map_key, plot_face_map
from skdsf.surface import FaceTemplate, resolve_template

COMPONENT_SDS = 3  # how far from the mean a component's shapes lie
N_COMPONENT_SHAPES = 3
_MAX_COLUMNS = 5
_MAX_R2_MAPS = 11
_TITLE_WIDTH = 22


def plot_map_strip(
    maps: Mapping[str, pd.DataFrame],
    *,
    label: str = "",
    alpha: float = 0.05,
    template: FaceTemplate | None = None,
    fig: Figure | None = None,
) -> Figure:
    """Draw several maps side by side on one colour scale, outlined where they are significant.

    Parameters
    ----------
    maps : dict of str to DataFrame
        Tables like those of ``Analysis.maps``, by title. Such as ``analysis.effect_maps[term]``,
        ``dimorphism.trajectory_maps["age"]`` or ``dimorphism.group_maps["ancestry"]``.
    label : str, default=""
        What the colour bar shows. Its unit is added.
    alpha : float, default=0.05
        The level of the test, corrected over the face but not over the maps.
    template : FaceTemplate, optional
        Such as ``analysis.template``. By default, `skdsf.surface.face_template`.
    fig : Figure, optional
        An empty figure to size, fill and return. By default, a new pyplot figure.

    Examples
    --------
    >>> from skdsf.surface import face_template
    >>> table = pd.DataFrame(face_template().vertices, columns=["x", "y", "z"])
    >>> table = table.assign(effect_mm=table["y"] / 50, p=1.0, measured=True)
    >>> fig = plot_map_strip({"age 6": table}, label="M - F", fig=Figure())
    """
    template, stacked = resolve_template(template), pd.concat(maps.values())
    fig, axes = _create_grid(fig, len(maps))
    values = stacked["effect_mm"].where(stacked["measured"]).to_numpy()
    scale = _render.build_color_scale(
        values, None if values[values < 0].size else SEQUENTIAL_CMAP, None, None
    )
    for ax, (title, table) in zip(axes, maps.items(), strict=True):
        face = _render.check_face(table[["x", "y", "z"]], template)
        colors = _render.map_colors(scale, table["effect_mm"].to_numpy())
        masks = {"measured": table["measured"], "significant": table["p"] <= alpha}
        _render.draw_face(ax, face, template, colors, **masks)
        _render.set_face_limits(ax, face, sides=ax is axes[0], bar=ax is axes[-1] and len(axes) > 1)
        set_title(ax, title, _TITLE_WIDTH)
    significant, last_in_row = stacked["p"] <= alpha, axes[:_MAX_COLUMNS][-1]
    add_colorbar(last_in_row, scale, values, f"{label} ({describe_map_unit(stacked)})", significant)
    note = draw_arrows([(ax, table, 0) for ax, table in zip(axes, maps.values(), strict=True)])
    add_map_key(fig, significant, stacked["measured"], note)
    return fig


def plot_r2(analysis: Analysis, *, fig: Figure | None = None) -> Figure:
    """Draw the named regions, and the fraction of each vertex's variance that each term explains.

    Parameters
    ----------
    analysis : Analysis
        From `skdsf.analyze`. Its first 11 terms are drawn, each on its own scale.
    fig : Figure, optional
        An empty figure to size, fill and return. By default, a new pyplot figure.

    Examples
    --------
    >>> import skdsf
    >>> faces = skdsf.datasets.make_faces(6, random_state=0, n_triangles=5000)
    >>> study = skdsf.Study(faces.scans, pd.DataFrame({"subject": range(6), "sex": faces.sex}))
    >>> fig = plot_r2(skdsf.analyze(study, "sex", n_permutations=1), fig=Figure())
    """
    face, template, regions = analysis.face, analysis.template, get_regions(analysis.template)
    terms = list(analysis.r2_maps)[:_MAX_R2_MAPS]
    fig, axes = _create_grid(fig, len(terms) + bool(regions), max_columns=4, width=2.7)
    for ax, term in zip(axes, terms, strict=False):
        options = {"measured": analysis.maps[term]["measured"], "template": template}
        plot_face_map(
            face, analysis.r2_maps[term], label="R²", cmap=SEQUENTIAL_CMAP, ax=ax, **options
        )
        for text in [*ax.texts, *ax.lines]:  # the sides and the scale bar do not fit a small panel
            text.remove()
        set_title(ax, term, _TITLE_WIDTH)
    if regions:
        ax, colors = axes[-1], to_rgba_array(COLORS[: len(regions)])[:, :3]
        _render.draw_face(ax, face, template, np.column_stack(list(regions.values())) @ colors)
        _render.set_face_limits(ax, face, sides=False, bar=False)
        handles = [Patch(color=color) for color in colors]
        add_legend(
            ax, handles, regions, loc="center left", bbox_to_anchor=(1, 0.55), handlelength=1
        )
        set_title(ax, "Regions")
    return fig


def plot_component_shapes(analysis: Analysis, *, fig: Figure | None = None) -> Figure:
    """Draw the faces at three standard deviations along the first three principal components.

    Parameters
    ----------
    analysis : Analysis
        From `skdsf.analyze`.
    fig : Figure, optional
        An empty figure to size, fill and return. By default, a new pyplot figure.

    Examples
    --------
    >>> import skdsf
    >>> faces = skdsf.datasets.make_faces(6, random_state=0, n_triangles=5000)
    >>> study = skdsf.Study(faces.scans, pd.DataFrame({"subject": range(6), "sex": faces.sex}))
    >>> fig = plot_component_shapes(skdsf.analyze(study, "sex", n_permutations=1), fig=Figure())
    """
    shapes = compute_component_shapes(analysis)
    fig, faces = get_figure(fig, (1.6 * len(shapes), 4.6)), np.array(list(shapes.values()))
    measured = None if analysis.region.all() else analysis.region
    for row, yaw in zip(fig.subplots(2, len(faces)), (0, -90), strict=True):
        rotated = _render.rotate_yaw(faces, yaw)
        for ax, face in zip(row, rotated, strict=True):
            _render.draw_face(ax, face, analysis.template, measured=measured)
            _render.set_face_limits(ax, rotated, sides=False, bar=ax is row[-1] and yaw != 0)
    for ax, (name, sds) in zip(fig.axes, shapes, strict=False):
        set_title(ax, f"{name}, {sds:+} SD".replace("-", "\N{MINUS SIGN}"))
    return fig


def compute_component_shapes(analysis: Analysis) -> dict[tuple[str, int], np.ndarray]:
    """Return the faces that `plot_component_shapes` draws, by component and number of SDs."""
    names = analysis.explained.index[:N_COMPONENT_SHAPES]
    return {
        (name, sds): analysis.face + sds * analysis.components[name].std() * loading
        for name, loading in zip(names, analysis.loadings, strict=False)
        for sds in (-COMPONENT_SDS, COMPONENT_SDS)
    }


def _create_grid(
    fig: Figure | None, count: int, max_columns: int = _MAX_COLUMNS, width: float = 1.9
) -> tuple[Figure, list[Axes]]:
    n_rows, n_columns = math.ceil(count / max_columns), min(count, max_columns)
    fig = get_figure(fig, (max(width * n_columns + 0.9, 5.0), 2.7 * n_rows + 0.4))
    return fig, [fig.add_subplot(n_rows, n_columns, k + 1) for k in range(count)]
