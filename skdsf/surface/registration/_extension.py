"""The outer rings of the template "full", fitted with the vertices of "face" held.

The displacement of the face is extrapolated to the rings by Gaussian process regression. The rings
then move along their normals, by smooth modes that vanish at the rim of the face.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from skdsf.surface._default_template import N_FULL_RINGS, N_RINGS, face_template
from skdsf.surface._scan import FaceFrame, Scan
from skdsf.surface._template import FaceTemplate, build_neighbour_mean_matrix, close_vertex_mask
from skdsf.surface.registration._occlusion import add_occlusion_margin
from skdsf.surface.registration._prior import Field, compute_covariance, compute_smoothed_normals
from skdsf.surface.registration._projection import compute_projection
from skdsf.surface.registration._residuals import initialize_matches, measure_residuals
from skdsf.surface.registration._sampling import Grid, downsample_surface
from skdsf.surface.registration._superimposition import superimpose_on_template
from skdsf.surface.registration._unfolding import unfold_mesh

_GRID = Grid(1.8, 85.0, 155.0, -135.0)
# The width and the standard deviation of each random field, in mm.
_EXTRAPOLATION_FIELDS = (60.0, 2.0), (20.0, 1.5), (10.0, 1.0)
_HEIGHT_FIELDS = (50.0, 6.0), (20.0, 3.0), (10.0, 1.2)
_SITE_RINGS, _SITE_NOISE_MM = 16, 0.3  # the outermost rings of "face" determine the extrapolation
_N_MODES = 80
# For each step, in mm: the tolerance of the robust weights, and the residuals' assumed noise.
_STEPS = (8.0, 12.0), (5.0, 5.0), (4.0, 2.5), (3.0, 2.0)
_STRIDE = 3  # the subsampling of the points in those steps

# A surface is an occluder if it lies further outside the extrapolation than a constant in mm, plus
# a multiple of the prior's standard deviation. Above the ear lobes, skin varies less.
_UPPER_MIN_Y_MM, _UPPER_MARGIN_MM, _LOWER_MARGIN_MM, _MARGIN_SDS = -10.0, 1.0, 4.0, 1.4
# There, a step up within two rings is the edge of hair, except at the ear. Its minimum height is
# in mm, or a multiple of the median step if the scan is noisy.
_MIN_STEP_MM, _MIN_STEP_MEDIANS = 2.2, 4.0
_EAR_MAX_Y_MM, _EAR_MAX_Z_MM = 35.0, -102.0


class _Tables(NamedTuple):
    sites: np.ndarray  # vertices of "face"
    extrapolation: np.ndarray  # (n_outer, n_sites)
    modes: np.ndarray  # (n_outer, n_modes): one standard deviation of height
    max_heights: np.ndarray  # (n_vertices,): the limit of skin, outside the extrapolation
    is_smooth: np.ndarray  # (n_vertices,): the upper forehead and the temples
    inner_vertices: np.ndarray  # (n_vertices,): the vertex two rings nearer to the centre


def extend_fit(
    scan: Scan, frame: FaceFrame, core: np.ndarray, core_measured: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the vertices of "full" and their measured mask, from those of "face" in `frame`."""
    full, tables = face_template("full"), _tabulate_extension()
    is_outer, outer = full.rings > N_RINGS, np.s_[len(core) :]
    linear, shift, scale = superimpose_on_template(core, face_template())
    displacements = core[tables.sites] @ linear + shift - full.vertices[tables.sites]
    aligned = full.vertices[outer] + tables.extrapolation @ displacements.astype(np.float32)
    estimate = np.r_[core, (aligned - shift) @ linear.T / scale**2]
    directions = compute_smoothed_normals(full) @ linear.T / scale

    points = downsample_surface(frame.to_face(scan.vertices), scan.triangles, _GRID)
    subset = points[::_STRIDE].copy()
    nearest = initialize_matches(subset, full)
    vertices, heights = estimate, np.zeros(len(estimate))
    for tolerance, noise in _STEPS:
        normals, distances, weights = measure_residuals(vertices, full, subset, nearest, tolerance)
        observed = heights + distances * np.einsum("vx,vx->v", normals, directions)
        is_occluded = _find_occluded_vertices(observed, weights)
        precisions = weights * ~is_occluded / noise**2
        heights[outer] = _regress_heights(tables.modes, observed[outer], precisions[outer])
        vertices = estimate + heights[:, None] * directions

    nearest = nearest.repeat(_STRIDE)[: len(points)]
    residuals = measure_residuals(vertices, full, points, nearest, tolerance)
    displacements, is_inlier = compute_projection(residuals, full, is_outer & ~is_occluded)
    unfolded = unfold_mesh(vertices + is_outer[:, None] * displacements, full, is_outer)
    if unfolded is None:
        return estimate, np.r_[core_measured, np.zeros_like(is_outer[outer])]
    is_inlier[: len(core)] = core_measured
    measured = close_vertex_mask(is_inlier, full, 2 if scan.triangles is None else 1) & ~is_occluded
    return np.r_[core, unfolded[outer]], np.r_[core_measured, measured[outer]]


def _find_occluded_vertices(heights: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return a mask of hair and other occluders, from the scan's `heights` on the extrapolation."""
    full, tables = face_template("full"), _tabulate_extension()
    neighbour_mean = build_neighbour_mean_matrix(full)
    with np.errstate(invalid="ignore"):  # NaN where there are no points
        means = neighbour_mean @ (weights * heights) / (neighbour_mean @ weights)
    steps = means - means[tables.inner_vertices]
    is_valid = tables.is_smooth & ~np.isnan(steps)
    noise = np.median(np.abs(steps[is_valid])) if is_valid.any() else 0.0
    mask = is_valid & (steps > max(_MIN_STEP_MM, _MIN_STEP_MEDIANS * noise))
    mask |= means > tables.max_heights
    # An occluder also covers the rings beyond its edge.
    for ring in range(full.rings[mask].min(initial=N_FULL_RINGS), N_FULL_RINGS):
        mask |= (full.rings == ring + 1) & (neighbour_mean @ mask > 0)
    return add_occlusion_margin(mask, full)


def _regress_heights(modes: np.ndarray, heights: np.ndarray, precisions: np.ndarray) -> np.ndarray:
    """Return the posterior mean of the heights, given noisy `heights` with these `precisions`."""
    rows = np.flatnonzero(precisions > 1e-9)
    scales = np.sqrt(precisions[rows], dtype=np.float32)
    design = modes[rows] * scales[:, None]
    products = design.T @ design + np.eye(_N_MODES)
    coefficients = np.linalg.solve(products, (scales * heights[rows]).astype(np.float32) @ design)
    return modes @ coefficients.astype(np.float32)


@cache
def _tabulate_extension() -> _Tables:
    full = face_template("full")
    is_outer = full.rings > N_RINGS
    outer, is_site = np.flatnonzero(is_outer), _select_sublattice(full, 4) & ~is_outer

    def compute_kernel(fields: tuple, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        uniform = [Field(width, np.full(len(full.vertices), sd)) for width, sd in fields]
        return compute_covariance(full.vertices, uniform, rows, columns).astype(float)

    def compute_regression(fields: tuple, sites: np.ndarray) -> np.ndarray:
        covariance = compute_kernel(fields, sites, sites) + _SITE_NOISE_MM**2 * np.eye(len(sites))
        return np.linalg.solve(covariance, compute_kernel(fields, sites, outer)).T

    sites = np.flatnonzero(is_site & (full.rings >= N_RINGS - _SITE_RINGS))
    extrapolation = compute_regression(_EXTRAPOLATION_FIELDS, sites).astype(np.float32)
    # The principal components of the heights, given 0 at the rim, by the Nystrom method.
    rim = np.flatnonzero(is_site & (full.rings == N_RINGS))
    is_knot = _select_sublattice(full, 3)[outer]
    rim_covariance = compute_kernel(_HEIGHT_FIELDS, rim, outer[is_knot])
    covariance = compute_kernel(_HEIGHT_FIELDS, outer, outer[is_knot])
    covariance -= compute_regression(_HEIGHT_FIELDS, rim) @ rim_covariance
    variances, vectors = np.linalg.eigh(covariance[is_knot])
    modes = covariance @ (vectors[:, -_N_MODES:] / np.sqrt(variances[-_N_MODES:]))

    _, y, z = full.vertices.T
    is_upper, is_ear = y > _UPPER_MIN_Y_MM, (y < _EAR_MAX_Y_MM) & (z < _EAR_MAX_Z_MM)
    is_smooth = is_outer & is_upper & ~is_ear
    max_heights = np.where(is_smooth, _UPPER_MARGIN_MM, _LOWER_MARGIN_MM)
    max_heights[outer] += _MARGIN_SDS * np.linalg.norm(modes, axis=1)
    max_heights[~is_outer] = np.inf
    inward = full.neighbours[np.arange(len(y)), full.rings[full.neighbours].argmin(axis=1)]
    return _Tables(
        sites, extrapolation, modes.astype(np.float32), max_heights, is_smooth, inward[inward]
    )


def _select_sublattice(template: FaceTemplate, step: int) -> np.ndarray:
    """Return a mask of the symmetric hexagonal lattice whose edges are `step` times as long."""
    columns, rows = template.lattice_coordinates.T
    return (columns % step == 0) & ((rows - columns / 2) % step == 0)
