"""The coarse-to-fine stages of a registration."""

from typing import NamedTuple

import numpy as np

from skdsf.surface._template import FaceTemplate, build_neighbour_mean_matrix
from skdsf.surface.range_image import project_points
from skdsf.surface.registration._deformation import COARSE, FINE, deform_template, tabulate_prior
from skdsf.surface.registration._occlusion import add_occlusion_margin, find_occluded_vertices
from skdsf.surface.registration._prior import build_expression_modes
from skdsf.surface.registration._projection import INLIER_MM, compute_projection
from skdsf.surface.registration._residuals import Residuals, initialize_matches, measure_residuals
from skdsf.surface.registration._sampling import Samples

# For each step, in mm: the tolerance of the robust weights, and the residuals' assumed noise.
_INITIAL_STEPS = ((8.0, 20.0), (6.0, 12.0))
_COARSE_STEPS = ((6.0, 8.0), (5.0, 5.0), (4.0, 4.0), (4.0, 3.0))
FINE_STEPS = ((3.0, 3.0), (2.0, 1.7), (2.0, 1.4), (2.0, 1.4))
SHORT_FINE_STEPS = ((2.5, 2.2), (2.0, 1.4))  # as accurate, if the learned correction follows
_ROUGHNESS_GAINS = (10.0, 15.0)  # what each mm of roughness adds to the fine steps, in quadrature
_STRIDE = 4  # the subsampling of the points in the initial and coarse steps

_OPEN_MOUTH_DEPTH_MM, _OPEN_MOUTH_FRACTION = 6.0, 0.12  # of the scan behind the mesh's lips
_MOUTH_OPENINGS = (0.4, 1.4)  # initial values for an open mouth; 1 lowers the chin by 14 mm
_TIP_ERROR_MM = 1.0  # the assumed error of the nose tip's y; the fine steps do not constrain it
_SMOOTHING_MM2 = 8.0  # at this noise variance, a residual and its neighbours have equal weight
_N_SWEEPS = 10


class Matches(NamedTuple):
    """The state of the last step, with which a mesh is projected onto the scan."""

    points: np.ndarray
    nearest: np.ndarray  # each point's vertex
    tolerance: float
    noise: float


class Fit(NamedTuple):
    """The fitted mesh, in the coordinates of its samples."""

    vertices: np.ndarray
    is_inlier: np.ndarray
    is_occluded: np.ndarray
    distances: np.ndarray  # the residuals before the final projection onto the scan
    smooth_vertices: np.ndarray  # also before that projection
    matches: Matches


def fit_template(
    samples: Samples, template: FaceTemplate, excluded: np.ndarray, fine_steps: tuple = FINE_STEPS
) -> Fit:
    """Deform `template` onto `samples`, treating the vertex mask `excluded` as occluded."""
    points, subset = samples.points, samples.points[::_STRIDE].copy()
    vertices, nearest = _initialize_fit(template, subset, excluded, opening=0.0)
    is_mouth_open = _is_mouth_open(vertices, template, samples.image)
    if is_mouth_open:  # a fit from a closed mouth does not converge to a lowered chin
        starts = [_initialize_fit(template, subset, excluded, value) for value in _MOUTH_OPENINGS]
        scores = [
            measure_residuals(mesh, template, subset, indices, INLIER_MM).weights.sum()
            for mesh, indices in starts
        ]
        vertices, nearest = starts[np.argmax(scores)]

    prior = tabulate_prior(template, COARSE, is_mouth_open)
    for tolerance, noise in _COARSE_STEPS:
        is_occluded = excluded | find_occluded_vertices(vertices, template, samples.image)
        residuals = measure_residuals(vertices, template, subset, nearest, tolerance)
        _exclude_occluded(residuals, template, is_occluded)
        _constrain_nose_tip(residuals, template, vertices, noise)
        vertices = deform_template(vertices, residuals, prior, noise)

    nearest = nearest.repeat(_STRIDE)[: len(points)]  # consecutive points are spatially close
    residuals = measure_residuals(vertices, template, points, nearest, tolerance)
    roughness = _estimate_roughness(residuals, template)
    prior = tabulate_prior(template, FINE, is_mouth_open)
    if is_occluded.any():  # each step separates an occluder further from the skin
        fine_steps = FINE_STEPS
    for tolerance, noise in np.hypot(fine_steps, np.multiply(_ROUGHNESS_GAINS, roughness)):
        is_occluded = excluded | find_occluded_vertices(vertices, template, samples.image)
        residuals = measure_residuals(vertices, template, points, nearest, tolerance)
        _exclude_occluded(residuals, template, is_occluded)
        vertices = deform_template(vertices, residuals, prior, noise)

    return project_fit(vertices, template, is_occluded, Matches(points, nearest, tolerance, noise))


def project_fit(
    vertices: np.ndarray, template: FaceTemplate, is_occluded: np.ndarray, matches: Matches
) -> Fit:
    """Return the fit whose smooth `vertices` are moved along their normals onto the scan."""
    points, nearest, tolerance, noise = matches
    residuals = measure_residuals(vertices, template, points, nearest, tolerance)
    _exclude_occluded(residuals, template, is_occluded)
    displacements, is_inlier = compute_projection(
        residuals,
        template,
        max_distance=max(INLIER_MM, tolerance),
        data_weight=_SMOOTHING_MM2 / noise**2,
        n_sweeps=_N_SWEEPS,
    )
    projected = vertices + displacements
    return Fit(projected, is_inlier, is_occluded, residuals.distances, vertices, matches)


def _initialize_fit(
    template: FaceTemplate, points: np.ndarray, is_occluded: np.ndarray, opening: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return a strongly regularized fit from a mouth `opening`, and each point's nearest vertex."""
    vertices = template.vertices + opening * build_expression_modes(template)["jaw open"]
    nearest = initialize_matches(points, template)
    prior = tabulate_prior(template, COARSE, opening > 0)
    for tolerance, noise in _INITIAL_STEPS:
        residuals = measure_residuals(vertices, template, points, nearest, tolerance)
        _exclude_occluded(residuals, template, is_occluded)
        _constrain_nose_tip(residuals, template, vertices, noise)
        vertices = deform_template(vertices, residuals, prior, noise)
    return vertices, nearest


def _is_mouth_open(vertices: np.ndarray, template: FaceTemplate, image: np.ndarray) -> bool:
    """Return whether the range `image` has an opening at the lips of `vertices`."""
    x, y, _ = template.vertices.T
    is_mid_lip = (np.abs(x) < 12) & (np.abs(y + 38) < 11)  # a box on the template, in mm
    pixels, ranges = project_points(vertices[is_mid_lip])
    return bool(np.mean(image.take(pixels) < ranges - _OPEN_MOUTH_DEPTH_MM) > _OPEN_MOUTH_FRACTION)


def _estimate_roughness(residuals: Residuals, template: FaceTemplate) -> float:
    """Return the scanner noise in mm: the median deviation of a residual from its neighbours'."""
    has_points, distances = residuals.weights > 0, residuals.distances
    means = build_neighbour_mean_matrix(template) @ np.column_stack([distances, has_points])
    is_interior = has_points & (means[:, 1] > 0.5)
    deviations = distances[is_interior] - means[is_interior, 0] / means[is_interior, 1]
    return float(np.median(np.abs(deviations))) if is_interior.any() else 0.0


def _constrain_nose_tip(
    residuals: Residuals, template: FaceTemplate, vertices: np.ndarray, noise: float
) -> None:
    """Overwrite the nose tip's residual with its y offset from the scan's tip, the origin."""
    tip = template.vertices[:, 2].argmax()
    residuals.normals[tip], residuals.distances[tip] = (0, 1, 0), -vertices[tip, 1]
    residuals.weights[tip] = (noise / _TIP_ERROR_MM) ** 2


def _exclude_occluded(residuals: Residuals, template: FaceTemplate, mask: np.ndarray) -> None:
    residuals.weights[add_occlusion_margin(mask, template)] = 0
