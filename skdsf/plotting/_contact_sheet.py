"""Many fitted faces on one page, for visual quality control."""

import math
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from skdsf.extraction import as_scan_list
from skdsf.feature_extraction import FaceMeshExtractor, RadialCurveExtractor
from skdsf.morphometrics import sample_mesh_colors
from skdsf.plotting import _render
from skdsf.plotting._canvas import get_figure
from skdsf.plotting._text import format_label
from skdsf.study import measure_quality
from skdsf.surface import FaceTemplate, resolve_template

MAX_TILES = 240
_TILE_MM = (170, 235)
_MAX_FACE_MM = 180  # the maximum height that fits above a caption
_MAX_COLUMNS, _TILE_INCHES = 8, 1.4
_PREFIX_LENGTH, _SUFFIX_LENGTH = 8, 13  # the characters of a long name that fit under a tile
_LEGEND = "Dots are landmarks, and grey is estimated. The subject's left is on the right."


def plot_contact_sheet(
    scans: Any,
    checks: pd.DataFrame,
    *,
    extractor: RadialCurveExtractor | FaceMeshExtractor | None = None,
    template: FaceTemplate | None = None,
    color: bool = False,
    fig: Figure | None = None,
) -> Figure:
    """Draw the mesh that was fitted to each scan, with its landmarks, name and any warning.

    Parameters
    ----------
    scans : array-like of length n_scans
        Up to 240 scans or paths. Draw a larger study a page at a time.
    checks : DataFrame
        Their rows of `check_scans`. A scan with no mesh shows its reason instead of a face.
    extractor : RadialCurveExtractor or FaceMeshExtractor, optional
        One with the parameters that `check_scans` was given, whose cached results are reused.
    template : FaceTemplate, optional
        The template of a face mesh. By default, `skdsf.surface.face_template`.
    color : bool, default=False
        Show each scan's own colours, against which its landmarks can be checked.
    fig : Figure, optional
        An empty figure to size, fill and return. By default, a new pyplot figure.

    Examples
    --------
    >>> from skdsf import check_scans, datasets
    >>> scans = datasets.make_faces(2, random_state=0).scans
    >>> fig = plot_contact_sheet(scans, check_scans(scans), fig=Figure())
    """
    scans = as_scan_list(scans)
    if len(scans) != len(checks):
        raise ValueError(f"checks has {len(checks)} rows for {len(scans)} scans.")
    if len(scans) > MAX_TILES:
        raise ValueError(f"A sheet holds {MAX_TILES} scans. Pass a slice of scans and of checks.")
    extractor = extractor or FaceMeshExtractor()
    table, quality = measure_quality(scans, list(checks["scan"]), extractor, False)
    colors = sample_mesh_colors(scans, table, quality.meshes, extractor.n_jobs) if color else None
    return draw_contact_sheet(
        quality.meshes, quality.measured, checks, fig, template=template, colors=colors
    )


def draw_contact_sheet(
    meshes: np.ndarray,
    measured: np.ndarray,
    checks: pd.DataFrame,
    fig: Figure | None,
    *,
    template: FaceTemplate | None = None,
    colors: list[np.ndarray | None] | None = None,
) -> Figure:
    """Draw a tile for each row of `checks`. A scan with no mesh has no `measured` vertex."""
    template = resolve_template(template)
    # One Axes holds every tile: hundreds of Axes would take far longer to lay out than to draw.
    n_columns, n_rows = min(len(checks), _MAX_COLUMNS), math.ceil(len(checks) / _MAX_COLUMNS)
    width, height = _TILE_MM
    fig = get_figure(
        fig, (max(_TILE_INCHES * n_columns, 5.0), _TILE_INCHES * height / width * n_rows + 0.4)
    )
    ax, names = fig.add_subplot(), _shorten_names(checks["scan"])
    # All share one scale, so that a scan in a wrong unit is conspicuous.
    scale = _MAX_FACE_MM / max(np.ptp(meshes[..., 1], axis=1).max(), _MAX_FACE_MM)
    for k, row in enumerate(checks.itertuples()):
        x, y = width * (k % n_columns + 0.5), -height * (k // n_columns) - _MAX_FACE_MM / 2
        if has_face := measured[k].any():
            centre = (meshes[k].min(axis=0) + meshes[k].max(axis=0)) / 2
            face = scale * (meshes[k] - centre) + [x, y, 0]
            _render.draw_face(
                ax, face, template, colors[k] if colors else None, measured=measured[k]
            )
            _render.draw_landmarks(ax, face, template, size=2)
        _draw_caption(ax, x, y, names[k], row, has_face)
    ax.set(xlim=(0, width * n_columns), ylim=(-height * n_rows, 0), aspect="equal")
    ax.set_axis_off()
    ax.set_title(_LEGEND, size="small")
    return fig


def _shorten_names(names: pd.Series) -> list[str]:
    """Return the paths relative to their common parent directory."""
    paths = [PurePath(str(name)) for name in names]
    common = set.intersection(*(set(path.parents) for path in paths))
    directory = next((parent for parent in paths[0].parents if parent in common), None)
    return [(path.relative_to(directory) if directory else path).as_posix() for path in paths]


def _draw_caption(ax: Axes, x: float, y: float, name: str, row: Any, has_face: bool) -> None:
    if len(name) > _PREFIX_LENGTH + 1 + _SUFFIX_LENGTH:
        name = f"{name[:_PREFIX_LENGTH]}\N{HORIZONTAL ELLIPSIS}{name[-_SUFFIX_LENGTH:]}"
    ax.text(x, y - _MAX_FACE_MM / 2, "", ha="center", va="top", size=6.5).set(**format_label(name))
    if row.verdict != "ok":
        note = format_label(f"{row.verdict}: {row.reason}", 28, max_lines=3 if has_face else 9)
        note_y, align = (y - _MAX_FACE_MM / 2 - 14, "top") if has_face else (y, "center")
        ax.text(x, note_y, "", ha="center", va=align, size=6, color="#A63D00").set(**note)
