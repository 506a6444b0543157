"""Shaded surfaces on ordinary 2-D axes, and values mapped to vertex colours."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import Colormap, Normalize
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from skdsf.plotting._canvas import VERMILION
from skdsf.plotting._outline import compute_outline, compute_visibility
from skdsf.plotting._shaded_mesh import ShadedMesh
from skdsf.surface import FaceTemplate, curves_to_scan, place_landmarks

BASE_COLOR = np.array([0.93, 0.92, 0.90])
ESTIMATED_COLOR = np.array([0.55, 0.55, 0.55])
_DOT_COLOR = np.array([0.0, 0.45, 0.7])  # of landmarks without values
FADE = 0.5  # the fraction of BASE_COLOR in a colour that is not significant
# From above and in front: a light from one side would make a symmetric face look asymmetric.
_LIGHT = np.array([0.0, 0.42, 0.91])
_SCALE_BAR_MM = 20
SCALE_QUANTILE = 0.995  # a colour scale ends here, so that a few outliers do not compress it
_MIN_COLOR_LIMIT = 0.1  # mm or Cohen's d; on a finer scale, noise would look like an effect


def check_face(face: ArrayLike, template: FaceTemplate) -> np.ndarray:
    """Validate one face: a mesh of `template`, or radial curves."""
    points, mesh_shape = np.asarray(face, dtype=float), template.vertices.shape
    is_curves = points.ndim == 3 and points.shape[-1] == 3
    if not (is_curves or points.shape == mesh_shape) or not np.isfinite(points).all():
        raise ValueError(
            f"face must be the finite mesh or curves of one face, of shape {mesh_shape} or "
            f"(n_curves, n_points, 3), but its shape is {points.shape}."
        )
    return points


def as_surface(face: np.ndarray, template: FaceTemplate) -> tuple[np.ndarray, np.ndarray]:
    """Return the vertices and triangles of a face's mesh or curves."""
    if face.ndim == 2:
        return face, template.triangles
    mesh = curves_to_scan(face)
    return mesh.vertices, np.asarray(mesh.triangles)


def reshape_to_grid(values: ArrayLike, face: np.ndarray) -> np.ndarray:
    """Return values as (n_vertices,), (n_curves, n_points) or, on segments, one point fewer."""
    grid, (n_curves, n_points) = np.asarray(values), face.shape[:2]
    if face.ndim == 2:
        if grid.shape not in {(len(face),), (1, len(face))}:
            raise ValueError(
                f"values must have one entry for each of the mesh's {len(face)} vertices, but its "
                f"shape is {grid.shape}. Reduce vectors to lengths, and draw a field on curves."
            )
        return grid.ravel()
    for width in n_points, n_points - 1:
        if grid.shape in {(n_curves, width), (n_curves * width,), (1, n_curves * width)}:
            return grid.reshape(n_curves, width)
    raise ValueError(
        f"values must have one entry for each of the face's {n_curves} x {n_points} points or "
        f"{n_curves} x {n_points - 1} segments, but its shape is {grid.shape}. Reduce vectors to "
        "lengths, and undo a feature selection with its inverse_transform."
    )


def interpolate_to_points(values: ArrayLike, face: np.ndarray) -> np.ndarray:
    """Return a value at each point of the face, averaging the two segments that meet there."""
    grid = reshape_to_grid(values, face).astype(float)
    if grid.shape == face.shape[:-1]:
        return grid
    padded = np.pad(grid, [(0, 0), (1, 1)], mode="edge")
    return (padded[:, :-1] + padded[:, 1:]) / 2


def build_color_scale(
    values: np.ndarray, cmap: str | Colormap | None, vmin: float | None, vmax: float | None
) -> ScalarMappable:
    """Return a scale from zero, diverging if some values are negative, that ignores outliers."""
    magnitudes = np.abs(values[np.isfinite(values) & (values != 0)])
    signed = bool((values < 0).any()) if vmin is None else vmin < 0
    if vmax is None:
        vmax = float(np.quantile(magnitudes, SCALE_QUANTILE)) if len(magnitudes) else 1.0
    if vmin is None:
        vmin = -vmax if signed else 0.0
    return ScalarMappable(Normalize(vmin, vmax), cmap or ("RdBu_r" if signed else "viridis"))


def compute_symmetric_limit(differences: np.ndarray) -> float:
    """Return the limit of a zero-centred scale that covers all the differences."""
    return float(np.abs(differences).max(initial=_MIN_COLOR_LIMIT))


def map_colors(scale: ScalarMappable, values: np.ndarray) -> np.ndarray:
    """Return an RGB row for each value; NaN gets `BASE_COLOR`."""
    flat = values.ravel()
    return np.where(np.isnan(flat)[:, None], BASE_COLOR, np.asarray(scale.to_rgba(flat))[:, :3])


def rotate_yaw(points: np.ndarray, yaw: float) -> np.ndarray:
    """Return points rotated by `yaw` degrees towards the face's left."""
    return points @ Rotation.from_euler("y", yaw, degrees=True).as_matrix().T


def draw_face(
    ax: Axes,
    face: np.ndarray,
    template: FaceTemplate,
    colors: np.ndarray | None = None,
    *,
    measured: ArrayLike | None = None,
    significant: ArrayLike | None = None,
) -> None:
    """Draw a face as a surface, or landmarks without triangles as dots, seen along -z.

    It is grey where it is not `measured`. What is `significant` is outlined, and the rest paler.
    """
    vertices, triangles = as_surface(face, template)
    mask = np.zeros(len(vertices), bool)
    if significant is not None:
        mask = interpolate_to_points(significant, face).ravel() > 0
        colors = BASE_COLOR if colors is None else colors
        colors = np.where(mask[:, None], colors, (1 - FADE) * colors + FADE * BASE_COLOR)
    estimated = None if measured is None else interpolate_to_points(measured, face).ravel() == 0
    if not len(triangles):
        _draw_dots(ax, vertices, _DOT_COLOR if colors is None else colors, estimated, mask)
        return
    draw_surface(ax, vertices, triangles, colors, estimated)
    if mask.any():
        # One path with NaN gaps is drawn far faster than thousands of segments.
        segments = compute_outline(vertices, triangles, mask)
        outline = np.pad(segments, [(0, 0), (0, 1), (0, 0)], constant_values=np.nan).reshape(-1, 2)
        lines = LineCollection([outline], colors="black", linewidths=0.6, capstyle="round")
        ax.add_collection(lines, autolim=False)


def _draw_dots(
    ax: Axes, points: np.ndarray, colors: np.ndarray, estimated: np.ndarray | None, mask: np.ndarray
) -> None:
    """Draw points as dots, with a black edge where `mask` is true."""
    is_grey = np.zeros(len(points), bool) if estimated is None else estimated
    colors = np.where(is_grey[:, None], ESTIMATED_COLOR, colors)
    area = np.clip(2000 / len(points), 4, 45)  # in square points
    dots = ax.scatter(points[:, 0], points[:, 1], area, colors, clip_on=False, in_layout=False)
    dots.set(edgecolor=np.where(mask, "black", "0.6"), linewidth=np.where(mask, 1.3, 0.5))


def draw_landmarks(ax: Axes, mesh: np.ndarray, template: FaceTemplate, size: float = 4.0) -> None:
    """Mark the visible landmarks of a face mesh, with dots of `size` points."""
    points = np.array(list(place_landmarks(mesh, template=template).values()))
    x, y, _ = points[compute_visibility(points, mesh, template.triangles)].T
    ax.plot(x, y, "o", color=VERMILION, markersize=size, mec="white", mew=size / 8)


def draw_surface(
    ax: Axes,
    vertices: np.ndarray,
    triangles: np.ndarray,
    colors: np.ndarray | None = None,
    estimated: np.ndarray | None = None,
) -> None:
    """Draw a mesh back to front with smooth shading, whatever its winding."""
    corners = vertices[triangles]
    cross = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    cross *= np.sign(cross[:, 2:])
    normals = np.column_stack(
        [np.bincount(triangles.ravel(), axis.repeat(3), len(vertices)) for axis in cross.T]
    )
    lengths = np.linalg.norm(normals, axis=1)
    light = np.divide(normals @ _LIGHT, lengths, out=np.ones_like(lengths), where=lengths > 0)
    light = light.clip(0, 1)[:, None]
    # Colours are shaded lightly, so that they can still be read against the colour bar.
    shaded = BASE_COLOR * (0.25 + 0.75 * light) if colors is None else colors * (0.5 + 0.5 * light)
    if estimated is not None:
        shaded = np.where(estimated[:, None], ESTIMATED_COLOR * (0.5 + 0.5 * light), shaded)
    order = np.argsort(corners[..., 2].sum(axis=1))
    ax.add_collection(ShadedMesh(vertices[:, :2], triangles[order], shaded), autolim=False)


def set_face_limits(ax: Axes, points: np.ndarray, *, sides: bool = True, bar: bool = True) -> None:
    """Fit the axes around points in mm, and mark the subject's sides and the scale."""
    flat = points.reshape(-1, 3)
    (left, bottom), (right, top) = flat[:, :2].min(axis=0), flat[:, :2].max(axis=0)
    margin = 0.02 * (top - bottom)
    ax.set_xlim(left - margin, right + margin)
    ax.set(ylim=(bottom - 6 * margin, top + margin), aspect="equal")
    ax.set_axis_off()
    for axis in ax.xaxis, ax.yaxis:  # otherwise the layout still computes their ticks
        axis.set_visible(False)
    if sides:
        for x, side, align in (left, "right", "left"), (right, "left", "right"):
            ax.text(x, bottom - margin, f"subject's\n{side}", ha=align, va="top", size="small")
    if bar:
        centre, half = (left + right) / 2, _SCALE_BAR_MM / 2
        ax.plot([centre - half, centre + half], [bottom - 2 * margin] * 2, color="black", lw=1.5)
        ax.text(
            centre, bottom - 3 * margin, f"{_SCALE_BAR_MM} mm", ha="center", va="top", size="small"
        )
