"""Per-vertex residuals between a scan's points and the face mesh."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import distance_transform_edt

from skdsf.runtime import kernel
from skdsf.surface._template import FaceTemplate, cache_per_template, compute_vertex_normals
from skdsf.surface.range_image import SIZE, project_points

_MAX_TANGENTIAL_MM = 2.5  # a point with a larger tangential offset is outside the mesh


class Residuals(NamedTuple):
    """The point-to-plane residual at each vertex."""

    normals: np.ndarray  # (n_vertices, 3)
    distances: np.ndarray  # signed distances to the scan along the normal, in mm
    weights: np.ndarray  # from 1 where the scan is close, to 0 where it is far or absent


def initialize_matches(points: np.ndarray, template: FaceTemplate) -> np.ndarray:
    """Return, for each point, the vertex of the template that lies in the same direction."""
    pixels, _ = project_points(points)
    return _build_vertex_image(template).take(pixels)


def measure_residuals(
    vertices: np.ndarray,
    template: FaceTemplate,
    points: np.ndarray,
    nearest: np.ndarray,
    tolerance: float,
) -> Residuals:
    """Assign each point to its nearest vertex, and return each vertex's robust mean residual.

    `nearest` holds initial vertex indices, and is updated. `tolerance` scales the weights, in mm.
    """
    normals, sums = compute_vertex_normals(vertices, template), np.zeros((len(vertices), 3))
    _accumulate_residuals(vertices, normals, template.neighbours, points, nearest, tolerance, sums)
    total = sums[:, 0] + 1e-12
    return Residuals(normals, sums[:, 1] / total, sums[:, 2] / total)


@cache_per_template
def _build_vertex_image(template: FaceTemplate) -> np.ndarray:
    """Return the template's nearest vertex to each pixel of the range image."""
    pixels, _ = project_points(template.vertices)
    image = np.full((SIZE, SIZE), -1, np.int32)
    image.put(pixels, np.arange(len(pixels)))
    nearest = distance_transform_edt(image < 0, return_distances=False, return_indices=True)
    return image[tuple(nearest)]


@kernel
def _accumulate_residuals(
    vertices: np.ndarray,
    normals: np.ndarray,
    neighbours: np.ndarray,
    points: np.ndarray,
    nearest: np.ndarray,
    tolerance: float,
    sums: np.ndarray,
) -> None:
    """Find each point's vertex by greedy descent; sum its weight, residual and squared weight."""
    v = vertices
    for p in range(len(points)):
        x, y, z = points[p, 0], points[p, 1], points[p, 2]
        i = np.uint32(nearest[p])
        minimum = (x - v[i, 0]) ** 2 + (y - v[i, 1]) ** 2 + (z - v[i, 2]) ** 2
        while True:
            current = i
            for k in range(6):
                j = np.uint32(neighbours[current, k])
                squared = (x - v[j, 0]) ** 2 + (y - v[j, 1]) ** 2 + (z - v[j, 2]) ** 2
                if squared < minimum:
                    minimum, i = squared, j
            if i == current:
                break
        nearest[p] = i
        residual = (x - v[i, 0]) * normals[i, 0] + (y - v[i, 1]) * normals[i, 1]
        residual += (z - v[i, 2]) * normals[i, 2]
        if minimum - residual * residual < _MAX_TANGENTIAL_MM**2:
            weight = 1 / (1 + (residual / tolerance) ** 2) ** 2  # Geman and McClure's
            sums[i, 0] += weight
            sums[i, 1] += weight * residual
            sums[i, 2] += weight * weight
