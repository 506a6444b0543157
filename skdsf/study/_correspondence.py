"""Detection of registered meshes and landmarks that do not correspond to the others."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

# Lengths are fractions of centroid size. Two faces differ by about 0.07, and an infant's and an
# adult's by 0.15; a mirror image differs by 0.6, and shuffled vertices by 1.4.
_MAX_SHAPE_DISTANCE = 0.35
_MIN_JUMP = 0.15  # of a vertex, relative to each of its neighbours
_MAX_MIRROR_RATIO = 0.5  # of the distance with a reflection to that without
_MAX_EXCHANGE_RATIO = 1 / 3  # of the distance after exchanging landmarks to that before
_MAX_ASSIGNED_POINTS = 300  # the assignment takes cubic time
_N_REFERENCE_MESHES = 15
MIN_POINTS = 4


class ShapeFit(NamedTuple):
    """The similarity transformation ``(points - centroid) @ rotation / scale + target``."""

    centroid: np.ndarray
    rotation: np.ndarray
    scale: float  # the size of the points over that of the reference
    target: np.ndarray
    distance: float  # the Procrustes distance
    mirrored_distance: float  # the same, for the mirror image of the points

    def apply(self, points: np.ndarray) -> np.ndarray:
        """Return `points` superimposed on the reference."""
        linear = self.rotation / self.scale
        return points @ linear + (self.target - self.centroid @ linear)

    def invert(self, points: np.ndarray) -> np.ndarray:
        """Return `points` of the reference in the coordinates of the fitted points."""
        return (points - self.target) @ (self.rotation.T * self.scale) + self.centroid


def fit_shape(points: np.ndarray, reference: np.ndarray) -> ShapeFit:
    """Return the fit of `points` to `reference`, over the rows that are finite in both."""
    source, target = np.asarray(points, float), np.asarray(reference, float)
    if not np.isfinite(source.sum() + target.sum()):
        is_known = np.isfinite(source[:, 0] + target[:, 0])
        source, target = source[is_known], target[is_known]
    if len(source) < MIN_POINTS:
        return ShapeFit(np.zeros(3), np.eye(3), 1.0, np.zeros(3), np.inf, np.inf)
    # Moments about the origin avoid centred copies, which would take most of the time.
    weights = np.full(len(source), 1 / len(source))
    centroids = weights @ source, weights @ target
    norms = [
        np.sqrt(np.vdot(values, values) / len(values) - centroid @ centroid)
        for values, centroid in zip((source, target), centroids, strict=True)
    ]
    covariance = source.T @ target / len(source) - np.outer(*centroids)
    left, values, right = np.linalg.svd(covariance / (norms[0] * norms[1]))
    sign = np.sign(np.linalg.det(left @ right))
    distances = np.sqrt(np.abs(2 - 2 * (values[:2].sum() + sign * values[2] * np.array([1, -1]))))
    rotation = left * [1, 1, sign] @ right
    return ShapeFit(centroids[0], rotation, norms[0] / norms[1], centroids[1], *distances)


def average_shapes(meshes: Sequence[np.ndarray], reference: np.ndarray) -> np.ndarray:
    """Return the mean of `meshes` on `reference`, which is used for a point that all lack."""
    total, counts = np.zeros(reference.shape), np.zeros(reference.shape)
    for points in meshes:
        aligned = fit_shape(points, reference).apply(points)
        total, counts = total + np.nan_to_num(aligned), counts + np.isfinite(aligned)
    return np.where(counts > 0, total / counts.clip(1), reference)


def estimate_reference(meshes: Sequence[np.ndarray]) -> np.ndarray:
    """Return a mean of a sample of `meshes`, which a minority of wrong ones does not affect."""
    sample = list(meshes[:: math.ceil(len(meshes) / _N_REFERENCE_MESHES)])
    distances = np.array([[fit_shape(a, b).distance for a in sample] for b in sample])
    medoid = np.minimum(distances, _MAX_SHAPE_DISTANCE).sum(axis=1).argmin()
    inliers = [sample[k] for k in np.flatnonzero(distances[medoid] < _MAX_SHAPE_DISTANCE)]
    return average_shapes(inliers, sample[medoid])


def sort_triangles(triangles: np.ndarray) -> np.ndarray:
    """Return `triangles` in a canonical order, since exporters reorder them and their corners."""
    corners = np.sort(triangles, axis=1)
    return corners[np.lexsort(corners.T)]


class CorrespondenceTest:
    """Tests meshes, or landmarks if `triangles` is empty, against the shape `reference`."""

    def __init__(self, reference: np.ndarray, triangles: np.ndarray, reference_name: str) -> None:
        self._reference, self._name = reference, reference_name
        self._size = np.sqrt(np.nanvar(reference, axis=0).sum())
        starts, ends = triangles.ravel(), np.roll(triangles, 1, axis=1).ravel()
        edges = sparse.csr_array((np.ones(len(starts)), (starts, ends)), (len(reference),) * 2)
        self._adjacency = sparse.csr_array(edges + edges.T)

    def find_error(self, points: np.ndarray) -> str:
        """Return the reason why `points` do not correspond, or ""."""
        fit = fit_shape(points, self._reference)
        if fit.mirrored_distance < min(_MAX_SHAPE_DISTANCE, _MAX_MIRROR_RATIO * fit.distance):
            return (
                f"it is a mirror image of {self._name}: an axis is negated, or left and right are "
                "exchanged. Export it again, as the others were."
            )
        aligned = fit.apply(points)
        if not self._adjacency.nnz and (exchanged := self._find_exchanged_points(aligned)):
            return (
                f"its landmarks {', '.join(map(str, exchanged))} (counted from 1) are in another "
                f"order than in {self._name}. Correct their order."
            )
        if fit.distance > _MAX_SHAPE_DISTANCE:
            return (
                f"its vertices do not correspond to those of {self._name}: the Procrustes distance "
                f"is {fit.distance:.2f}, and the limit is {_MAX_SHAPE_DISTANCE}. They are "
                "shuffled, or the registration failed. Export it again, keeping their order."
            )
        if self._adjacency.nnz and (stray := self._find_stray_vertices(aligned)):
            return (
                f"{len(stray):,} of its vertices, such as vertex {stray[0]} (counted from 0), lie "
                f"far from their neighbours in {self._name}. They are shuffled, or are spikes. "
                "Export it again, keeping the order of the vertices."
            )
        return ""

    def _find_exchanged_points(self, aligned: np.ndarray) -> list[int]:
        indices = np.flatnonzero(np.isfinite(aligned + self._reference).all(axis=1))
        if len(indices) > _MAX_ASSIGNED_POINTS:
            return []
        distances = cdist(aligned[indices], self._reference[indices])
        rows, columns = linear_sum_assignment(np.square(distances))
        is_moved = (rows != columns) & (distances.diagonal() > _MIN_JUMP * self._size)
        before, after = distances.diagonal()[is_moved], distances[rows, columns][is_moved]
        is_exchange = len(before) > 1 and after.sum() < _MAX_EXCHANGE_RATIO * before.sum()
        return (indices[is_moved] + 1).tolist() if is_exchange else []

    def _find_stray_vertices(self, aligned: np.ndarray) -> list[int]:
        """Return the vertices that moved apart from every neighbour; lips part from only some."""
        adjacency, limit = self._adjacency, _MIN_JUMP * self._size
        offsets = aligned - self._reference
        stray = []
        for vertex in np.flatnonzero(np.einsum("vx,vx->v", offsets, offsets) > limit**2):
            neighbours = adjacency.indices[adjacency.indptr[vertex] : adjacency.indptr[vertex + 1]]
            jumps = np.linalg.norm(offsets[neighbours] - offsets[vertex], axis=1)
            edges = np.linalg.norm(self._reference[neighbours] - self._reference[vertex], axis=1)
            if len(jumps) and (jumps > np.maximum(limit, edges)).all():
                stray.append(int(vertex))
        return stray
