"""Removal of flipped triangles from the face mesh."""

import numpy as np

from skdsf.runtime import kernel
from skdsf.surface._template import (
    FaceTemplate,
    build_neighbour_mean_matrix,
    cache_per_template,
    compute_triangle_normals,
    dilate_vertex_mask,
)
from skdsf.surface.registration._superimposition import superimpose_on_template

# A triangle is folded if its area, projected onto the template's triangle, is below this ratio.
_MIN_AREA_RATIO = 0.1
_MAX_PASSES = 100
_PASSES_PER_RING = 15  # the smoothed region grows by one ring after this many passes


def unfold_mesh(
    vertices: np.ndarray, template: FaceTemplate, is_free: np.ndarray | None = None
) -> np.ndarray | None:
    """Return the mesh with every triangle oriented as in `template`, or None on failure.

    The displacements from `template` are smoothed around folded triangles only. If the mask
    `is_free` is given, the other vertices are held, and triangles among them are not checked.
    """
    neighbour_mean, normals = build_neighbour_mean_matrix(template), _scale_normals(template)
    linear, shift, scale = superimpose_on_template(vertices, template)
    aligned = vertices @ linear + shift
    for n_passes in range(_MAX_PASSES):
        is_folded = np.zeros(len(aligned), bool)
        _mark_folds(aligned, template.triangles, normals, is_folded)
        if is_free is not None:
            is_folded &= is_free
        if not is_folded.any():
            return (aligned - shift) @ (linear.T / scale**2)
        mask = dilate_vertex_mask(is_folded, template, n_passes // _PASSES_PER_RING)
        if is_free is not None:
            mask &= is_free
        smoothed = neighbour_mean @ (aligned - template.vertices) + template.vertices
        aligned[mask] = (aligned[mask] + smoothed[mask]) / 2
    return None


@cache_per_template
def _scale_normals(template: FaceTemplate) -> np.ndarray:
    """Return the normal of each triangle of the template, divided by twice its area."""
    normals = compute_triangle_normals(template.vertices, template.triangles)
    return normals / (2 * np.vecdot(normals, normals)[:, None])


@kernel
def _mark_folds(
    vertices: np.ndarray, triangles: np.ndarray, normals: np.ndarray, is_folded: np.ndarray
) -> None:
    """Mark the corners of the triangles that are folded, or nearly."""
    v = vertices
    for t in range(len(triangles)):
        a, b, c = triangles[t, 0], triangles[t, 1], triangles[t, 2]
        ux, uy, uz = v[b, 0] - v[a, 0], v[b, 1] - v[a, 1], v[b, 2] - v[a, 2]
        wx, wy, wz = v[c, 0] - v[a, 0], v[c, 1] - v[a, 1], v[c, 2] - v[a, 2]
        ratio = (uy * wz - uz * wy) * normals[t, 0] + (uz * wx - ux * wz) * normals[t, 1]
        ratio += (ux * wy - uy * wx) * normals[t, 2]
        if not ratio > _MIN_AREA_RATIO:
            is_folded[a] = is_folded[b] = is_folded[c] = True
