"""A fast check for occluders, for a scan that is not otherwise registered."""

from functools import cache

import numpy as np

from skdsf.runtime import limit_library_threads
from skdsf.surface._default_template import face_template
from skdsf.surface._face_model import INFANT_RETRUSION_MM, compute_flattening, compute_trait_modes
from skdsf.surface._scan import Scan, ScanError
from skdsf.surface.location import locate_face
from skdsf.surface.registration._fitting import fit_skin
from skdsf.surface.registration._frame import fit_mean_face, render_closed_image
from skdsf.surface.registration._occlusion import (
    OCCLUDED_SHARE,
    build_region_masks,
    find_seed_vertices,
    measure_distances,
    measure_edge_fraction,
    measure_steps,
)

_START_SIZES, _STRIDE = np.array([0.7, 1.05]), 6  # a coarser fit than registration starts from
_STEP_MM = 2.0  # between adjacent vertices, on an occluder's edge
_ASYMMETRY_MM = 4.0
_MIN_DISTANCE_MM = -2.0  # clips a hollow, which is no evidence of an occluder on the other side
_UNSCANNED_MM = 40.0  # a surface this far behind the face is a hole, or beyond the scan's edge
# Fractions of the face's area on such edges. Below the eyes, skin reaches 0.01 and a hand 0.03.
_SUSPECT_EDGE_FRACTION, _CERTAIN_EDGE_FRACTION = 0.007, 0.02
_ONE_SIDED_EDGE_FRACTION = 0.015  # a fringe starts at 0.028


@limit_library_threads()
def check_occlusion(scan: Scan) -> None:
    """Raise `ScanError` if more than `OCCLUDED_SHARE` of the face is occluded.

    The scan is compared with the parametric face, at about a tenth of the cost of
    registration. Registration decides only if that shows an edge, but none as clear as a hand's.
    """
    template, frame = face_template(), locate_face(scan)
    image = render_closed_image(scan, frame)
    distances = _compare_with_face(image, retrusion=0.0)
    if _measure_edges(distances) > _SUSPECT_EDGE_FRACTION:  # a flat midface has them too
        flat_distances = _compare_with_face(image, INFANT_RETRUSION_MM)
        distances = min(distances, flat_distances, key=_measure_edges)
    is_upper, _, _ = build_region_masks(template)
    if _measure_edges(distances, ~is_upper) > _CERTAIN_EDGE_FRACTION:
        fraction = template.areas @ find_seed_vertices(distances, template)
    elif _measure_edges(distances) > _SUSPECT_EDGE_FRACTION or _has_one_sided_edge(distances):
        fraction = template.areas @ fit_skin(scan, template, frame)[1].is_occluded
    else:
        return
    if fraction > OCCLUDED_SHARE:
        raise ScanError(scan.name, describe_occlusion(fraction))


def describe_occlusion(fraction: float) -> str:
    """Return the reason why a face with this occluded `fraction` has no radial curves."""
    return (
        f"{fraction:.0%} of the face is covered by something else, such as a hand or hair, which "
        "radial curves would treat as skin. Rescan it, or use the face mesh, which excludes that "
        "region."
    )


def _compare_with_face(image: np.ndarray, retrusion: float) -> np.ndarray:
    """Return the distance of `image` in front of the mean or flat face, at the template's size."""
    fit, vertices = fit_mean_face(image, _START_SIZES, _STRIDE, retrusion), face_template().vertices
    vertices = vertices + compute_flattening(vertices, retrusion) if retrusion else vertices
    vertices = vertices + (fit.traits[0] @ _stack_trait_modes()).reshape(-1, 3)
    posed = (vertices - fit.shift[0]) @ fit.linear[0] * fit.size[0] ** 2
    return measure_distances(posed, image) / fit.size[0]


def _measure_edges(distances: np.ndarray, region: np.ndarray | bool = True) -> float:
    """Return the area fraction in `region` where `distances` are both large and steep."""
    template = face_template()
    is_steep = measure_steps(np.maximum(distances, 0), template) > _STEP_MM
    return float(template.areas @ (is_steep & find_seed_vertices(distances, template) & region))


def _has_one_sided_edge(distances: np.ndarray) -> bool:
    """Return whether one side of the face rises steeply above the other, as under a fringe."""
    template = face_template()
    heights = np.where(distances > -_UNSCANNED_MM, np.maximum(distances, _MIN_DISTANCE_MM), np.nan)
    asymmetry = np.fmax(heights - heights[template.mirror], 0)
    return bool(
        template.areas @ (asymmetry > _ASYMMETRY_MM) > OCCLUDED_SHARE
        and measure_edge_fraction(asymmetry, template) > _ONE_SIDED_EDGE_FRACTION
    )


@cache
def _stack_trait_modes() -> np.ndarray:
    """Return a row of the default template's displacements for each trait."""
    modes = compute_trait_modes(face_template().vertices)
    return np.array([mode.ravel() for mode in modes.values()])
