"""Points that follow a template's triangles, and meshes resampled through them."""

from functools import lru_cache, reduce
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from skdsf.surface._template import MIRROR_SIGNS, FaceTemplate, cache_per_template

_N_CANDIDATES = 24  # the triangles with the nearest centroids
_BATCH_POINTS = 2000  # limits the memory of the candidates
_MIDLINE_OFFSET = np.array([1e-9, 0, 0])


class Anchors(NamedTuple):
    """Points with fixed barycentric coordinates in the triangles of a template."""

    indices: np.ndarray  # (n_points, n_corners)
    weights: np.ndarray  # (n_points, n_corners)

    def interpolate(self, meshes: np.ndarray) -> np.ndarray:
        """Return the points on `meshes`, of shape (..., n_vertices, 3)."""
        corners = zip(self.indices.T, self.weights.T, strict=True)
        return reduce(np.add, (meshes.take(rows, axis=-2) * w[:, None] for rows, w in corners))

    def interpolate_mask(self, mask: np.ndarray) -> np.ndarray:
        """Return where the vertex `mask`, of shape (..., n_vertices), has most of the weight."""
        return np.vecdot(mask.take(self.indices, axis=-1), self.weights) > 0.5


def find_anchors(points: np.ndarray, template: FaceTemplate) -> Anchors:
    """Return the anchors of the points of `template` that are nearest to `points`."""
    batches = np.array_split(points, len(points) // _BATCH_POINTS + 1)
    anchors = [_project_points(batch, template) for batch in batches]
    return Anchors(*map(np.concatenate, zip(*anchors, strict=True)))


def find_symmetric_anchors(points: np.ndarray, template: FaceTemplate) -> Anchors:
    """Return `find_anchors`, with each point of the midline shared between both sides."""
    left, right = (find_anchors(points + sign * _MIDLINE_OFFSET, template) for sign in (1, -1))
    return Anchors(np.c_[left.indices, right.indices], np.c_[left.weights, right.weights] / 2)


@cache_per_template
def find_landmark_anchors(template: FaceTemplate) -> Anchors:
    """Return the anchors of the landmarks of `template`. Without triangles, each is a vertex."""
    if not len(template.triangles):
        indices = np.arange(len(template.landmark_names))[:, None]
        return Anchors(indices, np.ones(indices.shape))
    return find_symmetric_anchors(template.landmark_positions, template)


@lru_cache(8)
def find_vertex_anchors(source: FaceTemplate, target: FaceTemplate) -> Anchors:
    """Return the anchors of the vertices of `target`, in the triangles of `source`."""
    return find_anchors(target.vertices, source)


def resample_meshes(meshes: np.ndarray, source: FaceTemplate, target: FaceTemplate) -> np.ndarray:
    """Return `meshes` of `source` on the vertices of `target`, clamped to the edge of `source`."""
    if source == target:
        return meshes
    return _interpolate_meshes(meshes, find_vertex_anchors(source, target))


def build_resampling_matrix(source: FaceTemplate, target: FaceTemplate) -> sparse.csr_array:
    """Return the matrix of `resample_meshes`, of shape (n_target_vertices, n_source_vertices)."""
    indices, weights = find_vertex_anchors(source, target)
    entries = weights.ravel(), (np.arange(len(indices)).repeat(3), indices.ravel())
    return sparse.csr_array(entries, (len(indices), len(source.vertices)))


def reflect_meshes(meshes: np.ndarray, template: FaceTemplate) -> np.ndarray:
    """Return the mirror images of `meshes` in the plane x = 0, in the template's vertex order."""
    is_exact = np.array_equal(template.vertices[template.mirror] * MIRROR_SIGNS, template.vertices)
    if is_exact or not len(template.triangles):
        reflected = meshes.take(template.mirror, axis=-2)
    else:
        reflected = _interpolate_meshes(meshes, _find_mirror_anchors(template))
    reflected[..., 0] *= -1
    return reflected


@cache_per_template
def _find_mirror_anchors(template: FaceTemplate) -> Anchors:
    return find_anchors(template.vertices * MIRROR_SIGNS, template)


def _interpolate_meshes(meshes: np.ndarray, anchors: Anchors) -> np.ndarray:
    """Return `anchors.interpolate`, in the precision of `meshes`."""
    dtype = np.result_type(meshes, np.float32)
    return anchors._replace(weights=anchors.weights.astype(dtype)).interpolate(meshes)


@cache_per_template
def _build_centroid_tree(template: FaceTemplate) -> KDTree:
    return KDTree(template.vertices[template.triangles].mean(axis=1))


def _project_points(points: np.ndarray, template: FaceTemplate) -> Anchors:
    ranks = range(1, min(_N_CANDIDATES, len(template.triangles)) + 1)
    triangles = template.triangles[_build_centroid_tree(template).query(points, ranks)[1]]
    corners = template.vertices[triangles] - points[:, None, None]
    # The orthogonal projection onto each triangle, clamped to its interior.
    opposite = np.cross(np.roll(corners, -1, axis=2), np.roll(corners, -2, axis=2))
    weights = np.maximum(np.vecdot(opposite, opposite.sum(axis=2, keepdims=True)), 1e-30)
    weights /= weights.sum(axis=2, keepdims=True)
    offsets = np.einsum("ptc,ptcx->ptx", weights, corners)
    best = np.arange(len(points)), np.vecdot(offsets, offsets).argmin(axis=1)
    return Anchors(triangles[best], weights[best])
