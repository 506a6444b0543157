"""Colour maps on a face: one view, frontal and profile views, or vertex colours for export."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Colormap
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from numpy.typing import ArrayLike

from skdsf.evaluation import EffectMap
from skdsf.plotting import _render
from skdsf.plotting._canvas import VERMILION, get_axes, get_figure, set_title
from skdsf.plotting._faces import FACE_SIZE, MIN_PROFILE_YAW, plot_face
from skdsf.plotting._text import format_label
from skdsf.surface import FaceTemplate, resolve_template

_SIGNIFICANCE_KEY = "Outlined: significant (right half of the bar). Paler: not (left half)."
_NO_EFFECT = "No point is significant."
_LABEL_WIDTH = 40  # characters that fit along a colour bar


def plot_face_map(
    face: ArrayLike,
    values: ArrayLike,
    *,
    label: str = "",
    cmap: str | Colormap | None = None,
    vmin: float | None = None,
    vmax: float | None = None,
    yaw: float = 0.0,
    significant: ArrayLike | None = None,
    measured: ArrayLike | None = None,
    template: FaceTemplate | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a field, importances or a selection on a shaded face.

    Parameters
    ----------
    face : array-like of shape (n_vertices, 3) or (n_curves, n_points, 3)
        A face mesh or radial curves, in mm.
    values : array-like
        One value for each vertex of the mesh, or for each point or segment of the curves.
        NaN is not coloured. Booleans, as from ``get_support()``, are drawn as dots.
    label : str, default=""
        The colour bar's label, with its unit; for booleans, the title.
    cmap : str or Colormap, optional
        By default viridis, or blue to red if some values are negative.
    vmin, vmax : float, optional
        The limits of the scale. By default it starts at zero, or is centred there, and ends at the
        99.5th percentile; a pointed end shows that some values lie beyond.
    yaw : float, default=0.0
        Rotation of the face to its left, in degrees. 90 gives the profile.
    significant : array-like of bool, optional
        Where it is true the face is outlined, and elsewhere paler. The colour bar shows both.
    measured : array-like of bool, optional
        Where it is false the face is grey, and its values do not count towards the scale.
    template : FaceTemplate, optional
        The template of a face mesh. By default, `skdsf.surface.face_template`.
    ax : Axes, optional
        The axes to draw on and return. By default, a new pyplot figure.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from skdsf import DSFTransformer, RadialCurveExtractor, datasets
    >>> curves = RadialCurveExtractor().fit_transform(datasets.make_faces(1, random_state=0).scans)
    >>> field = DSFTransformer("sym").fit_transform(curves)[0]
    >>> field *= np.sqrt(curves.shape[2] - 1)  # in radians, whatever n_points is
    >>> ax = plot_face_map(curves[0], field, label="asymmetry (rad)", ax=Figure().add_subplot())
    """
    template = resolve_template(template)
    points = _render.check_face(face, template)
    grid, rotated = _render.reshape_to_grid(values, points), _render.rotate_yaw(points, yaw)
    if grid.dtype == bool:
        ax = plot_face(points, yaw=yaw, measured=measured, template=template, ax=ax)
        if grid.shape != points.shape[:-1]:  # values on segments are drawn at their midpoints
            rotated = (rotated[:, 1:] + rotated[:, :-1]) / 2
        x, y, _ = rotated[grid].T
        ax.scatter(x, y, s=9, c=VERMILION, edgecolors="white", linewidths=0.3)
        set_title(ax, label)
        return ax
    field, ax = _render.interpolate_to_points(grid, points), get_axes(ax, FACE_SIZE)
    if measured is not None:
        field = np.where(_render.interpolate_to_points(measured, points) > 0, field, np.nan)
    scale = _render.build_color_scale(field, cmap, vmin, vmax)
    colors = _render.map_colors(scale, field)
    _render.draw_face(ax, rotated, template, colors, measured=measured, significant=significant)
    _render.set_face_limits(ax, rotated, sides=abs(yaw) < MIN_PROFILE_YAW)
    add_colorbar(ax, scale, field, label, significant)
    return ax


def plot_face_views(
    face: ArrayLike,
    values: ArrayLike,
    *,
    label: str = "",
    cmap: str | Colormap | None = None,
    vmin: float | None = None,
    vmax: float | None = None,
    significant: ArrayLike | None = None,
    measured: ArrayLike | None = None,
    template: FaceTemplate | None = None,
    fig: Figure | None = None,
) -> Figure:
    """Draw values on a face from the front and in profile, at one scale and with one colour bar.

    Parameters
    ----------
    face, values, label, cmap, vmin, vmax, significant, measured, template
        As for `plot_face_map`.
    fig : Figure, optional
        An empty figure to size, fill and return. By default, a new pyplot figure.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from skdsf.surface import face_template
    >>> face = face_template().vertices
    >>> fig = plot_face_views(face, face[:, 1], label="height (mm)", fig=Figure())
    """
    template = resolve_template(template)
    points, fig = _render.check_face(face, template), get_figure(fig, (7.0, 4.4))
    width, _, depth = np.ptp(points.reshape(-1, 3), axis=0)
    front, profile = fig.subplots(1, 2, width_ratios=[width, depth])
    for ax, yaw in (front, 0), (profile, -90):
        plot_face_map(
            points,
            np.asarray(values, dtype=float),
            label=label,
            cmap=cmap,
            vmin=vmin,
            vmax=vmax,
            yaw=yaw,
            significant=significant,
            measured=measured,
            template=template,
            ax=ax,
        )
    front.child_axes[0].remove()  # the profile's colour bar applies to both
    add_map_key(fig, significant, measured)
    return fig


def add_map_key(
    fig: Figure, significant: ArrayLike | None, measured: ArrayLike | None, note: str = ""
) -> None:
    """Explain a figure's outlines and its grey, below it."""
    key = [note] if note else []
    if significant is not None:
        key.append(_SIGNIFICANCE_KEY if np.any(significant) else _NO_EFFECT)
    if measured is not None and not np.all(measured):
        key.append("Dark grey: not measured, or not analysed.")
    fig.supxlabel("\n".join(key), size="small")


def plot_effect_map(
    face: ArrayLike,
    effect: EffectMap,
    *,
    alpha: float = 0.05,
    yaw: float = 0.0,
    template: FaceTemplate | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a difference on a face, outlined where it is significant and paler elsewhere.

    A difference between meshes is shown in mm, and one between fields as Cohen's d.

    Parameters
    ----------
    face : array-like of shape (n_vertices, 3) or (n_curves, n_points, 3)
        For meshes, ``effect.face``. For a field, radial curves in mm, usually the mean face.
    effect : EffectMap
        From `skdsf.evaluation.effect_map`.
    alpha : float, default=0.05
        The level of the test, corrected over the whole face.
    yaw : float, default=0.0
        Rotation of the face to its left, in degrees. 90 gives the profile.
    template : FaceTemplate, optional
        The template of a face mesh. By default, `skdsf.surface.face_template`.
    ax : Axes, optional
        The axes to draw on and return. By default, a new pyplot figure.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from skdsf import FaceMeshExtractor, datasets, evaluation
    >>> faces = datasets.make_faces(6, random_state=0, n_triangles=5000)
    >>> meshes = FaceMeshExtractor().transform(faces.scans)
    >>> effect = evaluation.effect_map(meshes, faces.sex, faces.subjects, n_permutations=19)
    >>> ax = plot_effect_map(effect.face, effect, ax=Figure().add_subplot())
    """
    (first, second), significant = effect.contrast, effect.significant(alpha)
    if effect.face is None:
        values, label = effect.effect_size, f"Cohen's d, {second} \N{MINUS SIGN} {first}"
    else:
        values, label = effect.difference, format_difference_label(first, second)
    measured_values = values if effect.measured is None else values[effect.measured]
    limit = _render.compute_symmetric_limit(measured_values)
    ax = plot_face_map(
        face,
        values,
        label=label,
        vmin=-limit,
        vmax=limit,
        yaw=yaw,
        significant=significant,
        measured=effect.measured,
        template=template,
        ax=ax,
    )
    level = f"corrected p \N{LESS-THAN OR EQUAL TO} {alpha:g}"
    key = f"Outlined: {level}; paler elsewhere" if significant.any() else f"No point has {level}"
    ax.set_title(f"{key}\n({effect.n_subjects:,} subjects)", size="medium")
    return ax


def mesh_colors(
    face: ArrayLike,
    values: ArrayLike,
    *,
    cmap: str | Colormap | None = None,
    vmin: float | None = None,
    vmax: float | None = None,
    template: FaceTemplate | None = None,
) -> np.ndarray:
    """Return the colours of `plot_face_map`, unshaded, for the vertices of a face's mesh.

    Use them as ``write_mesh(path, scan, mesh_colors(face, values))``, where the scan is
    ``Scan(face, face_template().triangles)`` for a mesh and ``curves_to_scan(face)`` for curves.

    Parameters
    ----------
    face, values, cmap, vmin, vmax, template
        As for `plot_face_map`.

    Returns
    -------
    ndarray of uint8 of shape (n_vertices, 3) or (n_curves * n_points, 3)

    Examples
    --------
    >>> mesh_colors(np.zeros((1, 2, 3)), [0, 1], cmap="gray").tolist()
    [[0, 0, 0], [255, 255, 255]]
    """
    points = _render.check_face(face, resolve_template(template))
    field = _render.interpolate_to_points(values, points)
    colors = _render.map_colors(_render.build_color_scale(field, cmap, vmin, vmax), field)
    return np.round(255 * colors).astype(np.uint8)


def format_difference_label(first: object, second: object) -> str:
    """Return the label of a colour bar for one class's mean face minus another's."""
    return f"{second} \N{MINUS SIGN} {first} (mm, outwards)"


def add_colorbar(
    ax: Axes, scale: ScalarMappable, values: np.ndarray, label: str, significant: ArrayLike | None
) -> None:
    """Add a bar whose left half is faded like the face, or all of it if nothing is significant."""
    low, high = scale.get_clim()
    if (values < low).any():
        extend = "both" if (values > high).any() else "min"
    else:
        extend = "max" if (values > high).any() else "neither"
    # The bar's width follows the face's height, so that it is the same beside a narrow profile.
    aspect = np.ptp(ax.get_ylim()) / np.ptp(ax.get_xlim())
    bounds = (1 + 0.04 * aspect, 0.15, 0.06 * aspect, 0.78)
    bar = ax.figure.colorbar(scale, cax=ax.inset_axes(bounds), extend=extend)
    if significant is not None:
        width = 0.5 if np.any(significant) else 1.0
        overlay = Rectangle((0, -1), width, 3, transform=bar.ax.transAxes, in_layout=False)
        overlay.set(facecolor=(*_render.BASE_COLOR, _render.FADE), linewidth=0, zorder=2)
        overlay.set_clip_path(bar.ax.spines["outline"].get_path(), bar.ax.transAxes)
        bar.ax.add_artist(overlay).set_clip_box(None)
    bar.ax.yaxis.label.set(**format_label(label, _LABEL_WIDTH))
    bar.ax.tick_params(labelsize="small")
    bar.formatter.set_scientific(False)  # type: ignore[attr-defined]
