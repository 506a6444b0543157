"""Plots of one face: a mesh, radial curves or a raw scan."""

from pathlib import PurePath
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from numpy.typing import ArrayLike

from skdsf.io import read_scan
from skdsf.plotting import _render
from skdsf.plotting._canvas import BLUE, VERMILION, get_axes, set_title
from skdsf.surface import FaceTemplate, Scan, curves_to_scan, resolve_template, slice_face

FACE_SIZE = (4.6, 4.4)
MIN_PROFILE_YAW = 60  # beyond this yaw, left and right no longer lie side by side
_VIEW_RADIUS_MM = 140


def plot_face(
    face: ArrayLike,
    *,
    yaw: float = 0.0,
    landmarks: bool = False,
    measured: ArrayLike | None = None,
    template: FaceTemplate | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a face, shaded.

    Parameters
    ----------
    face : array-like of shape (n_vertices, 3) or (n_curves, n_points, 3)
        A face mesh or radial curves in mm, such as one scan's or a mean face.
    yaw : float, default=0.0
        Rotation of the face to its left, in degrees. 90 gives the profile.
    landmarks : bool, default=False
        Mark the landmarks of a face mesh.
    measured : array-like of bool, optional
        One for each vertex. The face is grey where it is false.
    template : FaceTemplate, optional
        The template of a face mesh. By default, `skdsf.surface.face_template`.
    ax : Axes, optional
        The axes to draw on and return. By default, a new pyplot figure.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from skdsf.surface import face_template
    >>> ax = plot_face(face_template().vertices, landmarks=True, ax=Figure().add_subplot())
    """
    template = resolve_template(template)
    rotated = _render.rotate_yaw(_render.check_face(face, template), yaw)
    ax = get_axes(ax, FACE_SIZE)
    _render.draw_face(ax, rotated, template, measured=measured)
    if landmarks:
        _render.draw_landmarks(ax, rotated, template)
    _render.set_face_limits(ax, rotated, sides=abs(yaw) < MIN_PROFILE_YAW)
    return ax


def plot_scan(scan: Any, *, ax: Axes | None = None, **parameters: Any) -> Axes:
    """Draw a scan in frontal view, with its nose tip and curves.

    Parameters
    ----------
    scan : Scan or path
        A mesh or a point cloud. What lies within 140 mm of the nose tip is shown; of a cloud,
        with the surface reconstructed from it.
    ax : Axes, optional
        The axes to draw on and return. By default, a new pyplot figure.
    **parameters
        Those of `skdsf.surface.slice_face`, such as `radius` and `mm_per_unit`.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from skdsf.datasets import make_faces
    >>> scan = make_faces(1, random_state=0, n_triangles=5000).scans[0]
    >>> plot_scan(scan, ax=Figure().add_subplot()).get_title()
    'face_0000_0'
    """
    scan = scan if isinstance(scan, Scan) else read_scan(scan)
    slices, ax = slice_face(scan, **parameters), get_axes(ax, FACE_SIZE)
    points = slices.frame.to_face(scan.vertices)
    in_view = np.linalg.norm(points, axis=1) < _VIEW_RADIUS_MM
    if scan.triangles is None:
        ax.plot(*points[in_view, :2].T, ".", color="0.6", markersize=1, zorder=0, rasterized=True)
        surface = curves_to_scan(slices.curves)
        _render.draw_surface(ax, surface.vertices, np.asarray(surface.triangles))
    else:
        _render.draw_surface(ax, points, scan.triangles[in_view[scan.triangles].all(axis=1)])
    curves = slices.curves[:: max(len(slices.curves) // 40, 1)]
    ax.add_collection(LineCollection(list(curves[..., :2]), colors=BLUE, linewidths=0.6))
    ax.plot(0, 0, "o", color=VERMILION, markeredgecolor="white")
    _render.set_face_limits(ax, points[in_view])
    set_title(ax, PurePath(scan.name or "").name)
    return ax
