"""Acquisition properties of a scan, measured to be nearly independent of the face's shape."""

import math
from typing import NamedTuple

import numpy as np

from skdsf.runtime import kernel
from skdsf.surface._face_model import compute_face_weights, compute_mean_depth
from skdsf.surface._scan import FaceFrame, Scan
from skdsf.surface.location import CELL_MM, SIMILAR, Fits, refine_poses, sample_surface

# Probes lie on a square grid over the mean face. Each collects its nearest points.
_PITCH_MM = 7.0
_N_PROBES = 21  # along each side of the grid, which is centred on the nose tip
_N_NEIGHBOURS = 12  # twice the coefficients of a quadric
_SKIN_MM = 15.0  # the maximum depth difference between a skin point and the mean face
_FACE_DEPTH_MM = 80.0  # from the nose tip back to the sides of the cheeks
_START_SIZES = np.array([0.65, 0.85, 1.1])  # a fit converges within about 20% of its start
_FIT_RADIUS_MM = 110.0  # from the nose tip: the region used to estimate the size
_N_SAMPLED = 8000  # vertices or triangles, which give a sampling error of about 2%
# The variation of the triangles' areas, projected from the best viewpoint. Range images give under
# 0.01, and other meshes over 0.06.
_MAX_PIXEL_VARIATION = 0.025
_MIN_PIXELS = 100  # triangles; with fewer, any mesh may look like a range image
_N_SECTORS = 24  # directions from the nose tip in which the scan's extent is measured
_MAX_EXTENT_MM = 115.0  # beyond the face of a large adult
_EDGE_MM = 25.0  # the longest edge expected; points further than this past the face are outliers

_Y, _X = _PITCH_MM * (np.indices((_N_PROBES, _N_PROBES)) - _N_PROBES // 2)


class Capture(NamedTuple):
    """How a face was recorded. A value that does not apply, or has too few points, is NaN.

    Attributes
    ----------
    kind : {"mesh", "cloud", "single view"}
        A single view is a mesh whose vertices are the pixels of one range image.
    spacing_mm : float
        The typical distance between points: the square root of the skin area per point.
    roughness_mm : float
        The root mean square distance of points from a smooth surface through their neighbours,
        where the skin is smoothest. Noise and depth steps raise it, and smoothing lowers it.
    short_edge_mm : float
        The 10th percentile of a mesh's edge lengths, which is sensitive to decimation.
    view_yaw, view_pitch : float
        Where a single view was taken from, in degrees towards the face's left and above it.
    reach_mm, least_reach_mm : float
        How far the scan extends from the nose tip, up to 115 mm: on average over the directions,
        and in the shortest direction. Cropping lowers them; holes do not.

    Examples
    --------
    >>> from skdsf.datasets import make_faces
    >>> faces = make_faces(1, random_state=0)
    >>> capture = measure_capture(Scan(faces.scans[0].vertices), faces.frames[0])
    >>> capture.kind, capture.short_edge_mm
    ('cloud', nan)
    """

    kind: str
    spacing_mm: float
    roughness_mm: float
    short_edge_mm: float
    view_yaw: float
    view_pitch: float
    reach_mm: float
    least_reach_mm: float


def measure_capture(scan: Scan, frame: FaceFrame) -> Capture:
    """Measure how the face in a scan was recorded.

    Only the face is used, from forehead to chin whatever its size. The values do not depend on
    the scan's pose or unit, or on whether its triangles share their vertices.

    Parameters
    ----------
    scan : Scan
        A mesh or point cloud.
    frame : FaceFrame
        Where its face lies, as :func:`locate_face` returns it.

    Returns
    -------
    Capture
        The kind of scan, its spacing, roughness and reach, and the direction of a single view.

    Examples
    --------
    >>> from skdsf.datasets import make_faces
    >>> faces = make_faces(1, random_state=0, noise=0.5)
    >>> capture = measure_capture(faces.scans[0], faces.frames[0])
    >>> capture.kind, round(capture.roughness_mm, 1)
    ('mesh', 0.4)
    """
    vertices = scan.vertices
    if scan.triangles is not None:
        is_used = np.zeros(len(vertices), bool)
        is_used[scan.triangles] = True
        vertices = vertices if is_used.all() else vertices[is_used]
    sample = frame.to_face(_sample_rows(vertices))
    size, extent = _estimate_size(sample), _measure_extent(sample)
    neighbourhoods = _gather_neighbourhoods(vertices, frame, size)
    spacing, roughness = _estimate_spacing_and_roughness(neighbourhoods)
    if scan.triangles is None:
        return Capture("cloud", spacing, roughness, np.nan, np.nan, np.nan, *extent)

    a, b, c = (frame.to_face(scan.vertices.take(i, axis=0)) for i in _sample_rows(scan.triangles).T)
    x, y, z = (a + b + c).T / (3 * size)
    on_face = (compute_face_weights(x, y) > 0) & (z > -_FACE_DEPTH_MM) & (z < _SKIN_MM)
    a, b, c = a[on_face], b[on_face], c[on_face]
    edges = np.concatenate([b - a, c - b, a - c])
    lengths = np.sqrt(np.einsum("ei,ei->e", edges, edges))
    short_edge = float(np.quantile(lengths, 0.1)) if len(lengths) else np.nan
    view = _estimate_view_direction(np.cross(b - a, c - a), a)
    if view is None:
        return Capture("mesh", spacing, roughness, short_edge, np.nan, np.nan, *extent)
    yaw, pitch = math.degrees(math.atan2(view[0], view[2])), math.degrees(math.asin(view[1]))
    return Capture("single view", spacing, roughness, short_edge, yaw, pitch, *extent)


def _sample_rows(rows: np.ndarray) -> np.ndarray:
    """Return a random subset of `rows`. A fixed stride would alias with the columns of a grid."""
    if len(rows) <= _N_SAMPLED:
        return rows
    return rows.take(np.random.default_rng(0).integers(len(rows), size=_N_SAMPLED), axis=0)


def _measure_extent(points: np.ndarray) -> tuple[float, float]:
    """Return the mean and the minimum, over the sectors, of the furthest point's distance."""
    distances = np.sqrt(np.vecdot(points, points))
    is_near = distances < _MAX_EXTENT_MM + _EDGE_MM
    if not is_near.any():
        return np.nan, np.nan
    x, y, _ = points[is_near].T
    sectors = np.round(np.arctan2(x, y) / (2 * np.pi) * _N_SECTORS).astype(int) % _N_SECTORS
    max_distances = np.zeros(_N_SECTORS)
    np.maximum.at(max_distances, sectors, np.minimum(distances[is_near], _MAX_EXTENT_MM))
    return float(max_distances.mean()), float(max_distances.min())


def _estimate_size(points: np.ndarray) -> float:
    """Return the face's size, where the mean face has 1, so that probes are homologous."""
    points = sample_surface(Scan(points), np.zeros(3), 1.0)
    points = points[np.linalg.norm(points, axis=1) < _FIT_RADIUS_MM]
    starts = Fits.from_sizes(_START_SIZES)
    fits, inliers = refine_poses(starts, points, SIMILAR, [8.0, 8.0, 6.0, 6.0], area=CELL_MM**2)
    best = np.argmax(inliers.matched / (inliers.total + 1))
    return float(np.clip(fits.size[best], 0.5, 1.6))


def _gather_neighbourhoods(vertices: np.ndarray, frame: FaceFrame, size: float) -> np.ndarray:
    """Return the points nearest to each probe, in mm, of shape (n_probes, n_neighbours, 3)."""
    depth, on_face = compute_mean_depth(_X, _Y), compute_face_weights(_X, _Y) > 0
    to_mean_face = frame.axes * frame.mm_per_unit / size
    points, offset = vertices @ to_mean_face.T, to_mean_face @ frame.nose_tip
    for radius in (1, 2, 4):  # in probes; only a coarse scan needs more than the first
        nearest = np.zeros((_N_PROBES, _N_PROBES, _N_NEIGHBOURS, 3))
        distances = np.full(nearest.shape[:3], (radius * _PITCH_MM) ** 2)
        _collect_nearest_points(points, offset, depth, radius, nearest, distances)
        is_full = on_face & (distances[..., -1] < (radius * _PITCH_MM) ** 2)
        is_empty = on_face & (distances[..., 0] >= _PITCH_MM**2)
        if is_full.sum() >= 0.95 * (on_face & ~is_empty).sum():
            break
    return size * nearest[is_full & ~is_empty]


def _estimate_spacing_and_roughness(neighbourhoods: np.ndarray) -> tuple[float, float]:
    """Fit a quadric to each neighbourhood, over its own tangent plane."""
    if not len(neighbourhoods):
        return np.nan, np.nan
    centred = neighbourhoods - neighbourhoods.mean(axis=1, keepdims=True)
    variances, axes = np.linalg.eigh(centred.mT @ centred / _N_NEIGHBOURS)
    height, u, v = np.moveaxis(centred @ axes, -1, 0)
    # An evenly filled ellipse with standard deviations a and b has the area 4 pi a b.
    areas = 4 * np.pi * np.sqrt(np.abs(variances[:, 1] * variances[:, 2]))
    terms = np.stack([np.ones_like(u), u, v, u * u, u * v, v * v], axis=-1)
    basis = np.linalg.qr(terms)[0]
    residuals = height - (basis @ (basis.mT @ height[..., None]))[..., 0]
    rms_errors = np.sqrt((residuals**2).sum(axis=1) / (_N_NEIGHBOURS - terms.shape[-1]))
    # The rougher half holds eyelids, lips and nostrils, which belong to the face. For Gaussian
    # noise, the smoother half's mean is 0.73 of its standard deviation (chi, 6 degrees of freedom).
    roughness = rms_errors[rms_errors <= np.median(rms_errors)].mean() / 0.73
    return float(np.sqrt(np.median(areas) / _N_NEIGHBOURS)), float(roughness)


def _estimate_view_direction(areas: np.ndarray, positions: np.ndarray) -> np.ndarray | None:
    """Return the direction from which all triangles look equally large, if there is one.

    Each triangle of a range image is half a pixel. So its area vector has the same component
    along the line of sight, but for perspective, which adds terms in the triangle's position.
    """
    if len(areas) < _MIN_PIXELS:
        return None
    step = len(areas) // 1000 + 1
    areas, positions = areas[::step], positions[::step] - positions[::step].mean(axis=0)
    view, is_inlier = np.array([0.0, 0.0, 1.0]), np.ones(len(areas), bool)
    for _ in range(4):  # trim outliers: triangles that span holes or have reversed winding
        oriented = areas * np.sign(areas @ view)[:, None]
        terms = np.column_stack([oriented, np.einsum("ti,ti->t", oriented, positions), positions])
        inliers = terms[is_inlier]
        weights = np.linalg.lstsq(inliers.T @ inliers, inliers.sum(axis=0))[0]
        variation = np.abs(terms @ weights - 1)
        median = np.median(variation)
        view, is_inlier = weights[:3], variation <= 2 * median
    return view / np.linalg.norm(view) if median < _MAX_PIXEL_VARIATION else None


@kernel
def _collect_nearest_points(
    points: np.ndarray,
    origin: np.ndarray,
    depth: np.ndarray,
    radius: int,
    nearest: np.ndarray,
    distances: np.ndarray,
) -> None:
    """Insert each point into the nearby probes' neighbour lists, sorted by distance in x and y."""
    centre, last = _N_PROBES // 2, _N_NEIGHBOURS - 1
    for p in range(len(points)):
        x, y, z = points[p, 0] - origin[0], points[p, 1] - origin[1], points[p, 2] - origin[2]
        if max(abs(x), abs(y)) > _PITCH_MM * (centre + radius):
            continue
        row, column = math.floor(y / _PITCH_MM) + centre, math.floor(x / _PITCH_MM) + centre
        for i in range(max(row + 1 - radius, 0), min(row + 1 + radius, _N_PROBES)):
            for j in range(max(column + 1 - radius, 0), min(column + 1 + radius, _N_PROBES)):
                squared = (x - _PITCH_MM * (j - centre)) ** 2 + (y - _PITCH_MM * (i - centre)) ** 2
                if squared >= distances[i, j, last] or abs(z - depth[i, j]) > _SKIN_MM:
                    continue
                rank = last
                while rank > 0 and distances[i, j, rank - 1] > squared:
                    rank -= 1
                previous = nearest[i, j, max(rank - 1, 0)]
                if rank > 0 and previous[0] == x and previous[1] == y:  # a duplicate vertex
                    continue
                for k in range(last, rank, -1):
                    distances[i, j, k] = distances[i, j, k - 1]
                    for axis in range(3):
                        nearest[i, j, k, axis] = nearest[i, j, k - 1, axis]
                distances[i, j, rank] = squared
                nearest[i, j, rank, 0], nearest[i, j, rank, 1], nearest[i, j, rank, 2] = x, y, z
