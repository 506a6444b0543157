"""Visibility tests, and the visible outline of a region on a mesh."""

import numpy as np

_DEPTH_TOLERANCE_MM = 2.0  # about an edge of the mesh: a nearer triangle is the point's neighbour
_BATCH_SIZE = 64


def compute_outline(vertices: np.ndarray, triangles: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """Return the visible segments, (n_segments, 2, 2), around the vertices that are `inside`."""
    # Averaging each vertex with its neighbours smooths the outline, and moves no vertex across it.
    corners = triangles.ravel()
    totals = np.bincount(corners, inside[triangles].mean(axis=1).repeat(3), len(inside))
    local_mean = totals / np.maximum(np.bincount(corners, minlength=len(inside)), 1)
    level = np.where(inside, np.maximum(local_mean, 0.55), np.minimum(local_mean, 0.45)) - 0.5

    starts, ends = triangles, np.roll(triangles, 1, axis=1)
    crossed = inside[starts] != inside[ends]  # two edges of a triangle, or none
    starts, ends = starts[crossed], ends[crossed]
    fraction = (level[starts] / (level[starts] - level[ends]))[:, None]
    segments = ((1 - fraction) * vertices[starts] + fraction * vertices[ends]).reshape(-1, 2, 3)
    return segments[compute_visibility(segments.mean(axis=1), vertices, triangles), :, :2]


def compute_visibility(
    points: np.ndarray, vertices: np.ndarray, triangles: np.ndarray
) -> np.ndarray:
    """Return whether each point is visible along -z, with no triangle in front of it."""
    corners = vertices[triangles]
    low, high = corners.min(axis=1).T, corners.max(axis=1).T
    visible = np.ones(len(points), bool)
    order = points[:, 1].argsort()  # so that a batch spans few triangles
    for batch in np.array_split(order, range(_BATCH_SIZE, len(order), _BATCH_SIZE)):
        x, y, z = points[batch].T[..., None]
        [near] = np.nonzero((low[1] <= y.max(initial=-np.inf)) & (high[1] >= y.min(initial=np.inf)))
        (left, bottom, back), (right, top, _) = low[:, near], high[:, near]
        in_box = (left <= x) & (x <= right) & (bottom <= y) & (y <= top)
        point_index, triangle = np.nonzero(in_box & (back > z + _DEPTH_TOLERANCE_MM))
        # A point is inside a triangle if all three edges pass it on the same side.
        rays = corners[near[triangle]] - points[batch[point_index], None]
        orientations = np.cross(rays, np.roll(rays, 1, axis=1))[..., 2]
        occluded = (orientations >= 0).all(axis=1) | (orientations <= 0).all(axis=1)
        visible[batch[point_index[occluded]]] = False
    return visible
