"""The Procrustes fit of a face mesh onto the template, weighted by vertex area."""

import math

import numpy as np

from skdsf.runtime import kernel
from skdsf.surface._template import FaceTemplate, cache_per_template


def superimpose_on_template(
    vertices: np.ndarray, template: FaceTemplate
) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the fit ``vertices @ linear + shift`` to the template, and its scale."""
    centroid, weights, size = _compute_template_moments(template)
    sums = np.empty((3, 4))
    mean_square = _sum_moments(np.ascontiguousarray(vertices), weights, sums)
    covariance, mean = sums[:, :3], sums[:, 3]
    left, _, right = np.linalg.svd(covariance)
    scale = size / math.sqrt(mean_square - mean @ mean)
    linear = scale * left @ right
    return linear, centroid - mean @ linear, scale


@cache_per_template
def _compute_template_moments(template: FaceTemplate) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the template's centroid, its centred x, y, z and 1 times their areas, and its size."""
    centroid = template.areas @ template.vertices
    centred = template.vertices - centroid
    weighted = template.areas[:, None] * centred
    return centroid, np.c_[weighted, template.areas], math.sqrt(np.vdot(weighted, centred))


@kernel
def _sum_moments(vertices: np.ndarray, weights: np.ndarray, sums: np.ndarray) -> float:
    """Write ``vertices.T @ weights``, and return the vertices' mean square by the last weight.

    On a matrix this thin numpy takes three times as long, and holds the GIL.
    """
    mean_square = 0.0
    for axis in range(3):
        by_x = by_y = by_z = by_area = 0.0
        for i in range(len(vertices)):
            value = vertices[i, axis]
            by_x += value * weights[i, 0]
            by_y += value * weights[i, 1]
            by_z += value * weights[i, 2]
            by_area += value * weights[i, 3]
            mean_square += value * value * weights[i, 3]
        sums[axis, 0], sums[axis, 1], sums[axis, 2], sums[axis, 3] = by_x, by_y, by_z, by_area
    return mean_square
