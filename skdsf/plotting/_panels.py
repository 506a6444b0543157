"""Figures of several faces: the four descriptions, and a geodesic."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from skdsf.plotting import _render
from skdsf.plotting._canvas import BLUE, SEQUENTIAL_CMAP, VERMILION, get_figure, set_title
from skdsf.plotting._faces import MIN_PROFILE_YAW, plot_face
from skdsf.plotting._maps import plot_face_map
from skdsf.surface import FaceTemplate, face_template, resolve_template

_REFERENCES = {
    "avg": "the template's curve",
    "sym": "its mirror curve",
    "grad": "its neighbour",
    "spat": "the middle-up curve",
}


def plot_fields(
    face: ArrayLike, fields: Mapping[str, ArrayLike], *, fig: Figure | None = None
) -> Figure:
    """Draw the paper's Figure 1: which curves each description compares, and its field.

    A field is scaled by ``sqrt(n_points - 1)``. Its root mean square along a curve is
    then the elastic distance in radians, whatever `n_points` is.

    Parameters
    ----------
    face : array-like of shape (n_curves, n_points, 3)
        Radial curves in mm.
    fields : dict of array-like of shape (n_curves * (n_points - 1),)
        A row of `DSFTransformer`'s output for each of any of ``avg``, ``sym``, ``grad``, ``spat``.
    fig : Figure, optional
        An empty figure to size, fill and return. By default, a new pyplot figure.

    Examples
    --------
    >>> from skdsf import DSFTransformer, RadialCurveExtractor, datasets
    >>> scans = datasets.make_faces(2, random_state=0).scans
    >>> curves = RadialCurveExtractor(24, 30).transform(scans)
    >>> field = DSFTransformer("sym").fit_transform(curves)[0]
    >>> fig = plot_fields(curves[0], {"sym": field}, fig=Figure())
    """
    curves = _render.check_face(face, face_template())
    if not fields or not set(fields) <= set(_REFERENCES):
        raise ValueError(f"fields must be keyed by any of {list(_REFERENCES)}, not {list(fields)}.")
    fig = get_figure(fig, (3.2 * len(fields), 6.2))
    columns = fig.subplots(2, len(fields), squeeze=False).T
    for (top_ax, bottom_ax), (mode, field) in zip(columns, fields.items(), strict=True):
        _draw_pair(plot_face(curves, ax=top_ax), curves, mode)
        radians = np.asarray(field) * np.sqrt(curves.shape[1] - 1)
        plot_face_map(curves, radians, label="deformation (rad)", ax=bottom_ax)
    return fig


def _draw_pair(ax: Axes, curves: np.ndarray, mode: str) -> None:
    n_curves = len(curves)
    example = n_curves // 7  # about 50 degrees from the midline, away from its reference curves
    reference = {"avg": example, "sym": -example, "grad": example + 1, "spat": 0}[mode]
    ax.plot(*curves[:: max(n_curves // 20, 1), :, :2].T, color="0.35", lw=0.4)
    ax.plot(*curves[example, :, :2].T, color=BLUE, lw=2)
    ax.plot(*curves[reference, :, :2].T, color=VERMILION, lw=2, dashes=(2, 1.5))
    ax.set_title(f"3D-{mode}.: each curve (solid) and\n{_REFERENCES[mode]} (dashed)", size="medium")


def plot_geodesic(
    faces: ArrayLike,
    *,
    titles: Sequence[str] | None = None,
    yaw: float = 0.0,
    template: FaceTemplate | None = None,
    fig: Figure | None = None,
) -> Figure:
    """Draw faces in a row at one scale, above maps of their distance from the first.

    Parameters
    ----------
    faces : array-like of shape (n_steps, n_curves, n_points, 3)
        Such as `skdsf.feature_extraction.face_geodesic` returns. Or a stack of face meshes.
    titles : sequence of str, optional
        One for each face. By default, its position along the path from 0 to 1.
    yaw : float, default=0.0
        Rotation of the faces to their left, in degrees.
    template : FaceTemplate, optional
        The template of a face mesh. By default, `skdsf.surface.face_template`.
    fig : Figure, optional
        An empty figure to size, fill and return. By default, a new pyplot figure.

    Examples
    --------
    >>> from skdsf import RadialCurveExtractor, datasets
    >>> scans = datasets.make_faces(2, random_state=0).scans
    >>> curves = RadialCurveExtractor(24, 30).transform(scans)
    >>> from skdsf.feature_extraction import face_geodesic
    >>> fig = plot_geodesic(face_geodesic(curves[0], curves[1], 3), fig=Figure())
    """
    template = resolve_template(template)
    steps = np.array([_render.check_face(face, template) for face in np.asarray(faces)])
    if titles is None:
        titles = [f"t = {t:.2f}" for t in np.linspace(0, 1, len(steps))]
    if len(titles) != len(steps):
        raise ValueError(f"titles has {len(titles)} entries for {len(steps)} faces.")
    distances, rotated = np.linalg.norm(steps - steps[0], axis=-1), _render.rotate_yaw(steps, yaw)
    scale = _render.build_color_scale(distances, SEQUENTIAL_CMAP, 0, distances.max() or 1)
    fig = get_figure(fig, (2.1 * len(steps) + 0.8, 5.2))
    axes = fig.subplots(2, len(steps), squeeze=False)
    for k, (top_ax, bottom_ax) in enumerate(axes.T):
        _render.draw_face(top_ax, rotated[k], template)
        _render.draw_face(bottom_ax, rotated[k], template, _render.map_colors(scale, distances[k]))
        _render.set_face_limits(top_ax, rotated, sides=False, bar=False)
        has_sides = k == 0 and abs(yaw) < MIN_PROFILE_YAW
        _render.set_face_limits(bottom_ax, rotated, sides=has_sides, bar=k == len(steps) - 1)
        set_title(top_ax, titles[k])
    bar = axes[1, -1].inset_axes((1.06, 0.15, 0.06, 0.78))
    fig.colorbar(scale, cax=bar, label="distance from the first (mm)")
    return fig
