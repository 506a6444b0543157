"""Rigid superimposition of two scans of one face, and the distance between their surfaces.

The face mesh only supplies the rays: one along the normal at each vertex of the first scan. Each
is intersected with both scans, so the result does not depend on how closely a mesh follows its
scan, or on how it slides over it.
"""

import functools
from typing import NamedTuple

import numpy as np
from scipy import sparse, special
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

from skdsf.feature_extraction import build_smoothing_matrix
from skdsf.geometry import superimpose
from skdsf.morphometrics._superimposition import STABLE_FRACTION, superimpose_stable
from skdsf.morphometrics._surface_distance import Intersections, SampledSurface
from skdsf.surface import FaceTemplate, compute_vertex_normals

_N_PATCHES = 600
_PATCH_MM = 4.0  # the SD of a patch's Gaussian weights
_RELIEF_MM = 6.0  # relief is a patch's height above a Gaussian mean of the patches, with this SD
_MIN_UPPER_FACE_Y = -5.0  # mm from the nose tip; the jaw and the lips move the skin below it
_N_PASSES, _N_REWEIGHTINGS = 2, 12
_TOLERANCE_SDS = 3.0  # of Tukey's biweight; a wider one lets the rim of a swelling bias the fit
_MIN_SD_MM = 0.01
_LEVER_MM = 50.0  # a rotation is expressed as its displacement at this distance
_DAMPING = 0.02  # per squared mm of noise; keeps a nearly spherical region from sliding
# Where the meshes slide against each other on a steep swelling, they misplace an intersection.
_SEARCH_OFFSETS_MM = (3, -3, 6, -6, 9, -9, 12, -12)
_MAX_SLOPE = 2.0  # of a swelling, above the face mesh
_MAX_STEP_FRACTION = 0.05  # of the vertices of a swelling


class FaceSurface(NamedTuple):
    """One scan in the frame of its face, in mm."""

    mesh: np.ndarray  # (n_vertices, 3)
    measured: np.ndarray  # (n_vertices,)
    points: np.ndarray  # (n_points, 3): samples of the scan itself


class Comparison(NamedTuple):
    """Two superimposed scans, with a row for each vertex of the first, in its frame."""

    vertices: np.ndarray  # on the first scan
    normals: np.ndarray
    distances: np.ndarray  # to the second scan, along `normals`; NaN where either is not measured
    errors: np.ndarray  # the standard errors of `distances`
    after_mesh: np.ndarray  # the second scan's own face mesh


def compare_surfaces(
    before: FaceSurface, after: FaceSurface, template: FaceTemplate, region: np.ndarray
) -> Comparison:
    """Superimpose `after` on the part of the mask `region` that changed least, and compare."""
    normals = compute_vertex_normals(before.mesh, template)
    rays = before.mesh, normals, np.zeros(len(normals))
    masks = before.measured, after.measured
    offsets, before_errors = _intersect_skin(SampledSurface(before.points), *rays, *masks, template)
    vertices = before.mesh + np.nan_to_num(offsets)[:, None] * normals

    # The rays are moved to the second scan, whose grid is then built only once.
    surface, is_fitted = SampledSurface(after.points), region & before.measured & after.measured
    origins = _superimpose_meshes(vertices, after.mesh, is_fitted, template, scale=False)
    rotation, translation = _recover_motion(vertices, origins)
    estimates = np.vecdot(after.mesh - origins, normals @ rotation)
    estimates[np.isnan(offsets)] = np.nan
    centre = template.areas @ vertices
    modes = np.hstack([np.cross(vertices - centre, normals) / _LEVER_MM, normals])
    for _ in range(_N_PASSES):
        rays = vertices @ rotation + translation, normals @ rotation, estimates
        distances = surface.intersect_rays(*rays, is_fitted).distances
        step = _fit_stable_motion(modes, distances, template)
        estimates = np.where(np.isnan(distances), estimates, distances) - modes @ step
        increment = Rotation.from_rotvec(step[:3] / _LEVER_MM).as_matrix().T
        translation = translation + (centre - centre @ increment + step[3:]) @ rotation
        rotation = increment @ rotation

    rays = vertices @ rotation + translation, normals @ rotation, estimates
    distances, after_errors = _intersect_skin(surface, *rays, *masks[::-1], template)
    errors = np.hypot(before_errors, after_errors)
    return Comparison(vertices, normals, distances, errors, (after.mesh - translation) @ rotation.T)


def measure_dissimilarity(
    before: FaceSurface, after: FaceSurface, template: FaceTemplate
) -> tuple[float, float]:
    """Return how much the most similar parts of two faces differ at equal size, as SDs in mm.

    The first is of the surface, which noise hardly changes. The second is of the fine relief of
    the upper face, which expressions, swelling and growth hardly change.
    """
    mask = before.measured & after.measured
    offsets = _superimpose_meshes(after.mesh, before.mesh, mask, template, scale=True) - before.mesh
    heights = np.vecdot(offsets, compute_vertex_normals(before.mesh, template))
    patches = _average_patches(np.c_[template.vertices, heights], mask, template)
    upper = patches[patches[:, 1] > min(_MIN_UPPER_FACE_Y, np.median(patches[:, 1]))]
    weights = np.exp(-0.5 * cdist(upper[:, :3], upper[:, :3], "sqeuclidean") / _RELIEF_MM**2)
    relief = upper[:, 3] - weights @ upper[:, 3] / weights.sum(axis=1)
    return estimate_stable_sd(patches[:, 3]), estimate_stable_sd(relief)


def compute_volumes(comparison: Comparison, template: FaceTemplate) -> np.ndarray:
    """Return the signed volume between the surfaces that belongs to each vertex, in mm³."""
    triangles = template.triangles
    displacements = np.nan_to_num(comparison.distances)[:, None] * comparison.normals
    areas = np.zeros((len(triangles), 3))
    # A triangle's area vector is quadratic along the way, so Simpson's rule is exact.
    for fraction, weight in (0, 1 / 6), (0.5, 4 / 6), (1, 1 / 6):
        a, b, c = (comparison.vertices + fraction * displacements)[triangles.T]
        areas += weight * np.cross(b - a, c - a) / 2
    volumes = np.vecdot(displacements[triangles], areas[:, None]) / 3
    return np.bincount(triangles.ravel(), volumes.ravel(), len(displacements))


def find_border(mask: np.ndarray, template: FaceTemplate) -> np.ndarray:
    """Return the vertices of `mask` that lie on its edge, or on that of the template."""
    inner = template.triangles[mask[template.triangles].all(axis=1)]
    degrees = np.diff(_build_adjacency(template)[0].indptr)
    return mask & (np.bincount(inner.ravel(), minlength=len(mask)) < degrees)


def _superimpose_meshes(
    mesh: np.ndarray, target: np.ndarray, mask: np.ndarray, template: FaceTemplate, *, scale: bool
) -> np.ndarray:
    """Return `mesh` superimposed on the vertices of `mask` that differ least from `target`."""
    aligned = superimpose(mesh[None], target, template.areas * mask, scale=scale)
    superimpose_stable(
        aligned, target[None], np.zeros(1, int), template, candidates=mask, scale=scale
    )
    return aligned[0]


def _intersect_skin(
    surface: SampledSurface,
    origins: np.ndarray,
    directions: np.ndarray,
    estimates: np.ndarray,
    measured: np.ndarray,
    measured_in_other: np.ndarray,
    template: FaceTemplate,
) -> Intersections:
    """Intersect the rays of `measured` vertices, and follow the skin from them over swellings.

    Registration takes a high swelling for an occluder. So an estimated area that is measured in
    the other scan is included if the surface continues over it without steps, as a hand does not.
    """
    distances, errors = surface.intersect_rays(origins, directions, estimates, measured)
    for offset in _SEARCH_OFFSETS_MM:
        is_missed = measured & np.isnan(distances)
        retry = surface.intersect_rays(origins, directions, estimates + offset, is_missed)
        distances, errors = np.fmax(distances, retry.distances), np.fmax(errors, retry.errors)
    edges, edge_mm = _build_adjacency(template)
    is_candidate = measured_in_other & ~measured & np.isfinite(estimates)
    is_pending, is_step = is_candidate.copy(), np.zeros(len(origins), bool)
    while (is_front := is_pending & ((counts := edges @ np.isfinite(distances)) > 0)).any():
        guesses = estimates + edges @ np.nan_to_num(distances - estimates) / counts.clip(1)
        front = surface.intersect_rays(origins, directions, guesses, is_front)
        is_continuous = np.abs(front.distances - guesses) < _MAX_SLOPE * edge_mm
        distances[is_continuous] = front.distances[is_continuous]
        errors[is_continuous] = front.errors[is_continuous]
        is_step |= is_front & ~is_continuous
        is_pending &= ~is_front
    rows = np.flatnonzero(is_candidate)
    labels = connected_components(edges[rows][:, rows], directed=False)[1]
    step_fractions = np.bincount(labels, is_step[rows]) / np.bincount(labels)
    occluded = rows[step_fractions[labels] > _MAX_STEP_FRACTION]
    distances[occluded] = errors[occluded] = np.nan
    return Intersections(distances, errors)


def _average_patches(values: np.ndarray, mask: np.ndarray, template: FaceTemplate) -> np.ndarray:
    """Return the mean of the rows of `values` in each patch that lies mostly within `mask`."""
    smoothing = _build_patch_matrix(template)
    coverage = smoothing @ mask
    sums = smoothing @ np.where(mask[:, None], values, 0)
    return sums[coverage > 0.5] / coverage[coverage > 0.5, None]


def estimate_stable_sd(residuals: np.ndarray) -> float:
    """Return the SD of normal noise that the smallest of `residuals` imply."""
    quantile = np.quantile(np.abs(residuals), STABLE_FRACTION)
    return max(float(quantile / special.ndtri(0.5 + STABLE_FRACTION / 2)), _MIN_SD_MM)


def _fit_stable_motion(
    modes: np.ndarray, distances: np.ndarray, template: FaceTemplate
) -> np.ndarray:
    """Return the weights of the six rigid `modes` that explain the unchanged skin's `distances`.

    Averaging over patches first lowers the noise, and with it the tolerance.
    """
    patches = _average_patches(np.c_[modes, distances], np.isfinite(distances), template)
    design, target, step = patches[:, :-1], patches[:, -1], np.zeros(modes.shape[1])
    for _ in range(_N_REWEIGHTINGS):
        residuals = target - design @ step
        sd = estimate_stable_sd(residuals)
        weights = np.square(np.maximum(1 - np.square(residuals / (_TOLERANCE_SDS * sd)), 0))
        weighted = design.T * (weights / weights.sum())
        gram = weighted @ design + _DAMPING * sd**2 * np.eye(len(step))
        step = np.linalg.solve(gram, weighted @ target)
    return step


def _recover_motion(points: np.ndarray, moved: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rotation and translation for which `moved` is ``points @ rotation + shift``."""
    affine = np.linalg.lstsq(np.c_[points, np.ones(len(points))], moved)[0]
    return affine[:3], affine[3]


@functools.lru_cache(4)
def _build_patch_matrix(template: FaceTemplate) -> sparse.csr_array:
    centres = np.searchsorted(template.areas.cumsum(), (np.arange(_N_PATCHES) + 0.5) / _N_PATCHES)
    mask = np.ones(len(template.vertices), bool)
    return build_smoothing_matrix(template.vertices, centres, mask, _PATCH_MM)


@functools.lru_cache(4)
def _build_adjacency(template: FaceTemplate) -> tuple[sparse.csr_array, float]:
    """Return the matrix of the template's edges, and their mean length in mm."""
    starts, ends = template.triangles.ravel(), np.roll(template.triangles, 1, axis=1).ravel()
    edges = sparse.csr_array((np.ones(len(starts)), (starts, ends)), (len(template.vertices),) * 2)
    lengths = np.linalg.norm(template.vertices[starts] - template.vertices[ends], axis=1)
    return edges.maximum(edges.T), float(lengths.mean())
