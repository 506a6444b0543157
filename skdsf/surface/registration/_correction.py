"""The learned correction of a fit, which slides its vertices onto their anatomy.

A scan shows how far the skin has moved outwards, so the prior decides how the fit slides, and the
eyes and mouth stay near the template's. A cascade of linear regressions predicts the remaining
slide from the fitted surface. Each stage reads the surface where the previous one left the
vertices. scripts/fit_correction.py fitted the weights, and correction.npz holds their credits.
"""

from functools import cache
from importlib.resources import files
from typing import NamedTuple

import numpy as np
from scipy import sparse

from skdsf.surface._default_template import face_template
from skdsf.surface._template import FaceTemplate
from skdsf.surface.registration._correction_features import (
    Sites,
    describe_surface,
    find_lattice_anchors,
    slide_vertices,
)
from skdsf.surface.registration._stages import Fit, project_fit
from skdsf.surface.registration._superimposition import superimpose_on_template
from skdsf.surface.registration._unfolding import unfold_mesh

_STEP_FRACTIONS = (1.0, 0.7, 0.4)  # of the offsets: the first that gives no fold is used


class Cascade(NamedTuple):
    """The fitted regressions."""

    sites: Sites
    weights: list[sparse.csr_array]  # each stage's: (2 * n_left_controls, n_features)
    intercepts: np.ndarray  # (n_stages, 2 * n_left_controls)
    gains: np.ndarray  # (n_controls, 1): undo the regressions' shrinkage towards the mean face


@cache
def load_cascade() -> Cascade:
    """Return the cascade in correction.npz."""
    with files(__package__).joinpath("correction.npz").open("rb") as file, np.load(file) as data:
        pattern = data["columns"].astype(np.int32), data["row_starts"].astype(np.int32)
        weights = [sparse.csr_array((row, *pattern)) for row in data["weights"].astype(np.float32)]
        sites = Sites(data["probes"], data["controls"])
        return Cascade(sites, weights, data["intercepts"], data["gains"].astype(np.float32))


def predict_offsets(vertices: np.ndarray, measured: np.ndarray, cascade: Cascade) -> np.ndarray:
    """Return the slide that corrects each of `vertices`, in lattice coordinates."""
    linear, shift, _ = superimpose_on_template(vertices, face_template())
    sites, surface = cascade.sites, describe_surface(vertices @ linear + shift, measured)
    offsets = np.zeros((len(sites.controls), 2), np.float32)
    for weights, intercepts in zip(cascade.weights, cascade.intercepts, strict=True):
        predictions = [weights @ side for side in sites.compute_features(surface, offsets)]
        offsets += sites.merge_sides(predictions + intercepts)
    return sites.basis @ (cascade.gains * offsets)


def has_correction(template: FaceTemplate) -> bool:
    """Return whether `template` is the lattice to which the weights were fitted."""
    return np.array_equal(template.vertices, face_template().vertices)


def correct_fit(template: FaceTemplate, fit: Fit, measured: np.ndarray) -> tuple[Fit, np.ndarray]:
    """Return the corrected fit, and its mask of measured vertices.

    The fit's residuals and occlusion mask are returned unchanged.
    """
    offsets = predict_offsets(fit.vertices, measured, load_cascade())
    linear, shift, scale = superimpose_on_template(fit.smooth_vertices, template)
    aligned = fit.smooth_vertices @ linear + shift
    for fraction in _STEP_FRACTIONS:
        slid = (slide_vertices(aligned, fraction * offsets) - shift) @ (linear.T / scale**2)
        projected = project_fit(slid, template, fit.is_occluded, fit.matches).vertices
        if (vertices := unfold_mesh(projected, template)) is not None:
            anchors, _ = find_lattice_anchors(template.lattice_coordinates + fraction * offsets)
            return fit._replace(vertices=vertices), anchors.interpolate_mask(measured)
    return fit, measured
