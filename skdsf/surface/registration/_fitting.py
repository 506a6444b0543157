"""The fit of a template to a located face: its retries, and the checks that it must pass."""

import numpy as np

from skdsf.surface._scan import FaceFrame, Scan, ScanError
from skdsf.surface._template import FaceTemplate, close_vertex_mask, compute_vertex_normals
from skdsf.surface.registration._correction import correct_fit, has_correction
from skdsf.surface.registration._occlusion import (
    OCCLUDED_SHARE,
    add_occlusion_margin,
    erase_region,
    fill_occlusion_mask,
    has_occluder_edge,
)
from skdsf.surface.registration._sampling import Samples, sample_face
from skdsf.surface.registration._stages import FINE_STEPS, SHORT_FINE_STEPS, Fit, fit_template
from skdsf.surface.registration._superimposition import superimpose_on_template
from skdsf.surface.registration._unfolding import unfold_mesh

_INITIAL_SIZES = (0.6, 0.8, 1.0, 1.25)  # relative to the mean adult face
_MIN_MEASURED_FRACTION = 0.5  # as a fraction of the template's area, or of the part within `radius`
# The mean angle between the upper face's normals and the template's. Adults reach 18 degrees, and
# infants 23. Fits to a ball, a cheek or a rotated face start at 25, or at 24 if they are occluded.
_MAX_DEVIATION_DEGREES, _MAX_OCCLUDED_DEVIATION_DEGREES = 24.0, 22.0
# The upper face, on the template: above the lips, and short of the temples and the hairline.
_UPPER_MIN_Y_MM, _UPPER_RADIUS_MM = -20.0, 75.0


def fit_face(
    scan: Scan, template: FaceTemplate, frame: FaceFrame, radius: float | None, refine: bool = True
) -> tuple[Samples, Fit, np.ndarray]:
    """Return the scan's samples, the unfolded fit to them, and its mask of measured vertices.

    Unless `refine`, more fine steps take the place of the learned correction.
    """
    refine = refine and has_correction(template)
    steps = SHORT_FINE_STEPS if refine else FINE_STEPS
    try:
        samples, fit, measured = _fit_from_sizes(
            scan, template, frame, radius, _INITIAL_SIZES, steps
        )
    except ScanError:
        # A small initial size can converge to the nose and cheeks alone, in about 1 adult in 3,000.
        samples, fit, measured = _fit_from_sizes(scan, template, frame, radius, (1.0,), steps)
    if refine:
        fit, measured = correct_fit(template, fit, measured)
    return samples, fit, measured


def fit_skin(
    scan: Scan,
    template: FaceTemplate,
    frame: FaceFrame,
    start_sizes: tuple = _INITIAL_SIZES,
    steps: tuple = FINE_STEPS,
) -> tuple[Samples, Fit]:
    """Return the scan's samples, and a first fit in which a protrusion with no edge is skin."""
    samples = sample_face(scan, frame, start_sizes)
    excluded = np.zeros(len(template.vertices), bool)
    fit = fit_template(samples, template, excluded, steps)
    is_occluded = template.areas @ fit.is_occluded > OCCLUDED_SHARE
    if is_occluded and not has_occluder_edge(fit.vertices, template, samples.image):
        image = erase_region(samples.image, fit.vertices, fit.is_occluded, template)
        fit = fit_template(samples._replace(image=image), template, excluded, steps)
    return samples, fit


def _fit_from_sizes(
    scan: Scan,
    template: FaceTemplate,
    frame: FaceFrame,
    radius: float | None,
    start_sizes: tuple,
    steps: tuple,
) -> tuple[Samples, Fit, np.ndarray]:
    samples, fit = fit_skin(scan, template, frame, start_sizes, steps)
    max_deviation = _MAX_DEVIATION_DEGREES
    # Refit without the occluded vertices, which biased the first fit.
    if template.areas @ fit.is_occluded > OCCLUDED_SHARE:
        fit = fit_template(samples, template, fill_occlusion_mask(fit.is_occluded, template), steps)
        max_deviation = _MAX_OCCLUDED_DEVIATION_DEGREES
    # The gaps between a sparse cloud's points are not holes.
    n_rings = 2 if scan.triangles is None else 1
    measured = close_vertex_mask(fit.is_inlier, template, n_rings)
    measured &= ~add_occlusion_margin(fit.is_occluded, template)
    size = frame.mm_per_unit / samples.frame.mm_per_unit
    # A crop removes more of a large face, so the minimum is relative to the area within `radius`.
    is_expected = size * np.linalg.norm(fit.vertices, axis=1) < (radius or np.inf)
    area = template.areas @ measured
    min_area = _MIN_MEASURED_FRACTION * (template.areas @ is_expected)
    if area < min_area:
        reason = f"measured area fraction {area:.2f} is below the minimum of {min_area:.2f}."
        raise ScanError(scan.name, f"{reason} Rescan it.")
    vertices = unfold_mesh(fit.vertices, template)
    if vertices is None or _measure_normal_deviation(vertices, template) > max_deviation:
        reason = "the template cannot be fitted without distortion."
        raise ScanError(scan.name, f"{reason} Check its nose tip and pose, or rescan it.")
    return samples, fit._replace(vertices=vertices), measured


def _measure_normal_deviation(vertices: np.ndarray, template: FaceTemplate) -> float:
    """Return the mean angle in degrees between a mesh and the template, about the nose and eyes."""
    is_upper = np.linalg.norm(template.vertices, axis=1) < _UPPER_RADIUS_MM
    is_upper &= template.vertices[:, 1] > _UPPER_MIN_Y_MM
    linear, _, _ = superimpose_on_template(vertices, template)
    normals = compute_vertex_normals(vertices @ linear, template)
    cosines = np.vecdot(normals, compute_vertex_normals(template.vertices, template))
    angles = np.degrees(np.arccos(np.clip(cosines, -1, 1)))
    return float(np.average(angles, weights=template.areas * is_upper))
