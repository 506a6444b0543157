"""Smooth normals, and the triangle that is visible in each pixel of an image."""

import math
from typing import NamedTuple

import numpy as np

from skdsf.runtime import kernel

_EDGE_TOLERANCE = 1e-9  # in barycentric units, so that rounding leaves no gap between triangles


class Fragments(NamedTuple):
    """The pixels that a mesh covers."""

    mask: np.ndarray  # (height, width)
    triangle_indices: np.ndarray  # (n_covered,)
    weights: np.ndarray  # (n_covered, 3), barycentric

    def interpolate(self, values: np.ndarray, triangles: np.ndarray) -> np.ndarray:
        """Return per-vertex `values`, of shape (n_vertices, ...), at the covered pixels."""
        corner_values = values.take(triangles.take(self.triangle_indices, axis=0), axis=0)
        return np.einsum("nk,nk...->n...", self.weights, corner_values)


def rasterize(points: np.ndarray, triangles: np.ndarray, shape: tuple[int, int]) -> Fragments:
    """Return the fragments of greatest z. In `points`, x and y are pixels from the top left."""
    indices, weights = np.full(shape, -1, np.int32), np.empty((*shape, 3), np.float32)
    _fill_buffers(np.ascontiguousarray(points[triangles], float), indices, weights)
    mask = indices >= 0
    return Fragments(mask, indices[mask], weights[mask])


def compute_smooth_normals(vertices: np.ndarray, triangles: np.ndarray) -> np.ndarray:
    """Return unit normals that coinciding vertices share, so that a texture seam is not shaded."""
    x, y, z = vertices.T
    keys = x + math.e * y + math.pi * z  # sorting one key is much faster than sorting rows
    _, welded = np.unique(keys, return_inverse=True)
    a, b, c = (vertices.take(corner, axis=0) for corner in triangles.T)
    corners = welded[triangles].ravel()
    sums = [
        np.bincount(corners, axis.repeat(3), len(vertices)) for axis in np.cross(b - a, c - a).T
    ]
    normals = np.column_stack(sums)[welded]
    normals[~normals.any(axis=1)] = 0, 0, 1
    return normals / np.linalg.norm(normals, axis=1, keepdims=True)


@kernel
def _fill_buffers(corners: np.ndarray, indices: np.ndarray, weights: np.ndarray) -> None:
    height, width = indices.shape
    depths = np.full((height, width), -np.inf)
    for index in range(len(corners)):
        ax, ay, az = corners[index, 0, 0], corners[index, 0, 1], corners[index, 0, 2]
        bx, by, bz = corners[index, 1, 0], corners[index, 1, 1], corners[index, 1, 2]
        cx, cy, cz = corners[index, 2, 0], corners[index, 2, 1], corners[index, 2, 2]
        area = (bx - ax) * (cy - ay) - (by - ay) * (cx - ax)
        if area == 0:
            continue
        top, bottom = max(min(ay, by, cy) - 0.5, 0.0), min(max(ay, by, cy) + 0.5, height)
        left, right = max(min(ax, bx, cx) - 0.5, 0.0), min(max(ax, bx, cx) + 0.5, width)
        for row in range(math.ceil(top), int(bottom)):
            for column in range(math.ceil(left), int(right)):
                x, y = column + 0.5 - ax, row + 0.5 - ay
                v, w = (
                    (x * (cy - ay) - y * (cx - ax)) / area,
                    (y * (bx - ax) - x * (by - ay)) / area,
                )
                u = 1 - v - w
                depth = u * az + v * bz + w * cz
                if min(u, v, w) >= -_EDGE_TOLERANCE and depth > depths[row, column]:
                    depths[row, column], indices[row, column] = depth, index
                    weights[row, column, 0], weights[row, column, 1] = u, v
                    weights[row, column, 2] = w
