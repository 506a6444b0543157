"""The maximum a posteriori deformation of the template, given its residuals to a scan.

This is Gaussian process regression. The vertices are pooled into patches, and each patch gives one
observation: the displacement of its central vertex, the site, along the patch's normal. Tangential
displacement is not observed, so the prior alone determines it.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from skdsf.runtime import kernel
from skdsf.surface._template import MAX_CACHED_TEMPLATES, MIRROR_SIGNS, FaceTemplate
from skdsf.surface.registration import _prior
from skdsf.surface.registration._residuals import Residuals
from skdsf.surface.registration._superimposition import superimpose_on_template

# The minimum distance between sites in mm: on the eyes, nose and mouth, and elsewhere.
COARSE, FINE = (6.0, 11.0), (3.5, 6.5)
_FEATURE_GAIN = 1.6  # extends the dense spacing over the whole of each feature
_MIDLINE_CLEARANCE = 0.45  # of that distance: about half, since a mirror image lies twice as far

_INACTIVE_SD = 0.05  # the prior deviation of an inactive expression mode; full intensity is 1
_N_REWEIGHTINGS = 3
_FULL_COVERAGE = 0.3  # a patch with points at this fraction of its vertices has full weight
_BORDER_DIAGONAL = 1e12  # any number large enough to keep the bordered matrix positive definite
_MIRROR_SIGNS = MIRROR_SIGNS.astype(np.float32)[:, None]
_BLOCK_ROWS = 4  # in `_add_matrix_product`


class Prior(NamedTuple):
    """The prior, tabulated for one set of sites. Its tables are in single precision, for speed."""

    template: FaceTemplate
    sites: np.ndarray  # (n_sites,): vertex indices
    mirror: np.ndarray  # (n_sites,): the index in `sites` of each site's mirror image
    patches: sparse.csr_array  # (n_sites, n_vertices): 1 for the vertices nearest to each site
    site_covariances: np.ndarray  # (3, n_sites, n_sites): covariances of x, of y or z, and normal
    left_covariances: np.ndarray  # (2, n_sites, n_left): isotropic and normal, unmirrored
    vertex_order: np.ndarray  # (n_vertices,): into the left half followed by its mirror image
    modes: np.ndarray  # (n_sites, 3, n_modes)


@lru_cache(4 * MAX_CACHED_TEMPLATES)  # two spacings, with the mouth open or closed
def tabulate_prior(template: FaceTemplate, spacing: tuple[float, float], is_open: bool) -> Prior:
    """Return the prior for sites `spacing` mm apart, and a mouth that `is_open` or not."""
    if not is_open:  # otherwise a long chin would be fitted as an open jaw
        prior = tabulate_prior(template, spacing, True)
        return prior._replace(modes=prior.modes[..., : -_prior.N_MOUTH_OPENING_MODES].copy())
    vertices, sites = template.vertices, _select_sites(template, *spacing)
    mirror = np.searchsorted(sites, template.mirror[sites])
    nearest, indices = KDTree(vertices[sites]).query(vertices)[1], np.arange(len(vertices))
    patches = sparse.csr_array((np.ones(len(vertices)), (nearest, indices)))
    # A vertex halfway between two sites is shared, so that the patches are symmetric too.
    patches = (patches + patches[mirror][:, template.mirror]) / 2
    fields = _prior.build_isotropic_fields(vertices), _prior.build_normal_fields(vertices)
    isotropic, outward = (_prior.compute_covariance(vertices, f, sites, sites) for f in fields)
    site_covariances = [
        (table + sign * _prior.SYMMETRY * table[:, mirror]) / 2
        for table, sign in ((isotropic, -1), (isotropic, 1), (outward, 1))
    ]
    left = np.flatnonzero(indices >= template.mirror)  # one vertex of each mirror pair
    left_covariances = [_prior.compute_covariance(vertices, f, sites, left) for f in fields]
    vertex_order = np.empty_like(indices)
    vertex_order[template.mirror[left]] = len(left) + np.arange(len(left))
    vertex_order[left] = np.arange(len(left))
    modes = _prior.stack_modes(template)[..., sites].T.copy()
    tables = np.array(site_covariances), np.array(left_covariances), vertex_order, modes
    return Prior(template, sites, mirror, patches, *tables)


def deform_template(
    vertices: np.ndarray, residuals: Residuals, prior: Prior, noise: float
) -> np.ndarray:
    """Return the posterior mean mesh, if each of the `residuals` has an error of `noise` mm."""
    # The prior is defined in the template's pose and size.
    reference = prior.template.vertices
    linear, shift, scale = superimpose_on_template(vertices, prior.template)
    normals, distances, weights = _pool_residuals(residuals, prior.patches)
    normals = normals @ (linear / scale)
    offsets = vertices[prior.sites] @ linear + shift - reference[prior.sites]
    heights = scale * distances + np.vecdot(offsets, normals)
    variances = noise**2 / weights
    displacements = _predict_displacements(prior, normals.astype(np.float32), heights, variances)
    return (reference.T + displacements - shift[:, None]).T @ (linear.T / scale**2)


def _pool_residuals(
    residuals: Residuals, patches: sparse.csr_array
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each patch's mean normal, mean residual and weight."""
    sums = np.zeros((patches.shape[0], 7))
    _add_to_patches(patches.indptr, patches.indices, patches.data, *residuals, sums)
    total, n_covered, n_vertices = sums[:, 4] + 1e-9, sums[:, 5], sums[:, 6]
    # Normalize by coverage, so that a sparse cloud has the same weight as a dense one.
    weights = total / np.maximum(n_covered / n_vertices, _FULL_COVERAGE)
    return sums[:, :3] / total[:, None], sums[:, 3] / total, weights


def _predict_displacements(
    prior: Prior, normals: np.ndarray, heights: np.ndarray, variances: np.ndarray
) -> np.ndarray:
    """Return the mean displacements, (3, n_vertices), given noisy `heights` along `normals`."""
    template_normals = _prior.compute_smoothed_normals(prior.template)
    outward = np.vecdot(normals, template_normals[prior.sites])
    design = np.column_stack([(normals[:, None] @ prior.modes)[:, 0], heights.astype(np.float32)])
    components = np.array([*normals.T, outward])  # in C order, so that the kernel vectorizes
    factor = _factorize_covariance(prior.site_covariances, components, variances, design)
    # The modes are estimated first, by generalised least squares. The fields explain the rest.
    whitened = factor[len(design) :, : len(design)].T
    modes = _prior.stack_modes(prior.template)
    n_identity = len(modes) - len(_prior.build_expression_modes(prior.template))
    coefficients = _estimate_modes(whitened.astype(float), n_identity).astype(np.float32)
    dual_weights = whitened[:, -1] - whitened[:, :-1] @ coefficients
    _substitute_back(factor, dual_weights)

    by_modes = coefficients @ modes[: len(coefficients)].reshape(len(coefficients), -1)
    isotropic_table, normal_table = prior.left_covariances
    isotropic = _interpolate_field(prior, isotropic_table, dual_weights * normals.T, _MIRROR_SIGNS)
    heights = _interpolate_field(prior, normal_table, (dual_weights * outward)[None], 1)
    return by_modes.reshape(3, -1) + isotropic + heights * template_normals.T


def _estimate_modes(whitened: np.ndarray, n_identity: int) -> np.ndarray:
    """Return the mode coefficients, from whitened columns for the modes and then the heights.

    Most faces are neutral and a few are far from it, so the modes after the first `n_identity`
    have a heavy-tailed prior: their variances are reweighted by their own estimates.
    """
    products = whitened[:, :-1].T @ whitened
    variances, expressions = np.ones(len(products)), np.s_[n_identity:]
    for _ in range(_N_REWEIGHTINGS):
        coefficients = np.linalg.solve(products[:, :-1] + np.diag(1 / variances), products[:, -1])
        variances[expressions] = _INACTIVE_SD**2 + coefficients[expressions] ** 2
    return coefficients


def _interpolate_field(
    prior: Prior, left_covariances: np.ndarray, weights: np.ndarray, signs: np.ndarray | int
) -> np.ndarray:
    """Return every vertex's displacement from `weights` at the sites. `signs` mirror a vector."""
    mirror = prior.mirror
    weights = (weights + _prior.SYMMETRY * signs * weights[:, mirror]) / 2
    # The right half's table is the left half's, with each site replaced by its mirror image.
    both_sides = np.zeros((len(weights), 2, len(mirror) + _BLOCK_ROWS), np.float32)
    both_sides[:, 0, : len(mirror)], both_sides[:, 1, : len(mirror)] = weights, weights[:, mirror]
    halves = np.zeros((2 * len(weights), left_covariances.shape[1]), np.float32)
    _add_matrix_product(both_sides.reshape(len(halves), -1), left_covariances, halves)
    return halves.reshape(len(weights), -1).take(prior.vertex_order, axis=1)


def _select_sites(template: FaceTemplate, on_features: float, elsewhere: float) -> np.ndarray:
    """Return a symmetric Poisson-disc sample of vertex indices, with these spacings in mm."""
    x, y, _ = template.vertices.T
    feature_weights = _FEATURE_GAIN * _prior.compute_feature_weights(template.vertices)
    radii = elsewhere + (on_features - elsewhere) * np.minimum(feature_weights, 1)
    is_eligible = (x == 0) | (x > _MIDLINE_CLEARANCE * radii)
    tree, sites = KDTree(template.vertices), []
    for vertex in np.lexsort((y, x)):
        if is_eligible[vertex]:
            sites.append(vertex)
            is_eligible[tree.query_ball_point(template.vertices[vertex], radii[vertex])] = False
    return np.union1d(sites, template.mirror[sites])


@kernel
def _add_to_patches(
    starts: np.ndarray,
    members: np.ndarray,
    fractions: np.ndarray,
    normals: np.ndarray,
    distances: np.ndarray,
    weights: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Sum each patch's weighted normals and residuals, weights, and covered and total vertices."""
    for patch in range(len(sums)):
        for k in range(starts[patch], starts[patch + 1]):
            vertex = members[k]
            weight = fractions[k] * weights[vertex]
            for axis in range(3):
                sums[patch, axis] += weight * normals[vertex, axis]
            sums[patch, 3] += weight * distances[vertex]
            sums[patch, 4] += weight
            sums[patch, 5] += fractions[k] * (weight > 0)
            sums[patch, 6] += fractions[k]


@kernel
def _add_matrix_product(weights: np.ndarray, table: np.ndarray, product: np.ndarray) -> None:
    """Add ``weights @ table`` to `product`, where the few rows of `weights` are padded with zeros.

    This reads the large table once. BLAS would first copy it, which takes as long again.
    """
    last = len(table) - 1
    for i in range(0, len(table), _BLOCK_ROWS):
        j, k, m = min(i + 1, last), min(i + 2, last), min(i + 3, last)
        for row in range(len(weights)):
            a, b = weights[row, i], weights[row, i + 1]
            c, d = weights[row, i + 2], weights[row, i + 3]
            for column in range(table.shape[1]):
                first_pair = a * table[i, column] + b * table[j, column]
                product[row, column] += first_pair + (c * table[k, column] + d * table[m, column])


@kernel
def _factorize_covariance(
    tables: np.ndarray, normals: np.ndarray, variances: np.ndarray, design: np.ndarray
) -> np.ndarray:
    """Return the Cholesky factor L of the observations' covariance, above ``inv(L) @ design``.

    The rows of `normals` are their x, y and z, and their outward parts. Bordering the covariance
    with the design gets both from one LAPACK call. SciPy's own would hold the GIL.
    """
    n, n_columns = design.shape
    system = np.zeros((n + n_columns, n + n_columns), np.float32)
    for i in range(n):
        x, y, z, outward = normals[0, i], normals[1, i], normals[2, i], normals[3, i]
        for j in range(i + 1):
            system[i, j] = (
                tables[0, i, j] * x * normals[0, j]
                + tables[1, i, j] * (y * normals[1, j] + z * normals[2, j])
                + tables[2, i, j] * outward * normals[3, j]
            )
        system[i, i] += variances[i]
    for k in range(n_columns):
        for j in range(n):
            system[n + k, j] = design[j, k]
        system[n + k, n + k] = _BORDER_DIAGONAL
    return np.linalg.cholesky(system)


@kernel
def _substitute_back(factor: np.ndarray, values: np.ndarray) -> None:
    """Overwrite `values` with the solution x of ``L.T @ x = values``, for a lower triangle L."""
    for i in range(len(values) - 1, -1, -1):
        values[i] /= factor[i, i]
        solved = values[i]
        for j in range(i):
            values[j] -= factor[i, j] * solved
