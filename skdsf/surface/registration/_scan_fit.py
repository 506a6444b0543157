"""The fit of any template to a located face, through the lattice that carries it."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from skdsf.surface._crop import crop_scan
from skdsf.surface._default_template import N_RINGS, face_template
from skdsf.surface._interpolation import find_landmark_anchors
from skdsf.surface._scan import FaceFrame, Scan
from skdsf.surface._template import FaceTemplate
from skdsf.surface.registration._extension import extend_fit
from skdsf.surface.registration._fitting import fit_face
from skdsf.surface.registration._transfer import transfer_mask, transfer_mesh

_MAD_TO_SD = 1.4826  # for a normal distribution


class ScanFit(NamedTuple):
    """A fitted lattice: `template` itself, or "full", from which `template` is interpolated."""

    scan: Scan  # the part within the radius
    template: FaceTemplate
    lattice: FaceTemplate
    frame: FaceFrame
    sample_frame: FaceFrame  # its unit makes the face as large as the template
    vertices: np.ndarray  # of `lattice`, in `sample_frame`
    measured: np.ndarray
    residual: float
    unexplained: float

    def compute_vertices(self) -> np.ndarray:
        """Return the vertices of `template`, in the scan's coordinates."""
        if self.lattice == self.template:
            return self.sample_frame.to_scan(self.vertices)
        return self.sample_frame.to_scan(transfer_mesh(self.vertices, self.template))

    def compute_measured_mask(self) -> np.ndarray:
        """Return the mask of the measured vertices of `template`."""
        if self.lattice == self.template:
            return self.measured
        return transfer_mask(self.measured, self.template)

    def place_landmarks(self) -> dict[str, np.ndarray]:
        """Return the landmarks of `template`, in the scan's coordinates."""
        return _place_landmarks(self.compute_vertices(), self.template)

    def place_all_landmarks(self) -> dict[str, np.ndarray]:
        """Return `place_landmarks`, and those of `lattice` that `template` lacks."""
        vertices = self.sample_frame.to_scan(self.vertices)
        return _place_landmarks(vertices, self.lattice) | self.place_landmarks()


def select_lattice(template: FaceTemplate, guide_names: Iterable[str] = ()) -> FaceTemplate:
    """Return `template` if it is a lattice with all of `guide_names`, and otherwise "full"."""
    is_sufficient = len(template.rings) and set(guide_names) <= set(template.landmark_names)
    return template if is_sufficient else face_template("full")


def get_landmark_positions(names: Iterable[str], template: FaceTemplate) -> np.ndarray:
    """Return the points of the mean face at which landmarks of `template` or of "full" lie."""
    full = face_template("full")
    positions = _place_landmarks(full.vertices, full) | _place_landmarks(
        template.vertices, template
    )
    return np.array([positions[name] for name in names])


def fit_scan(
    scan: Scan,
    template: FaceTemplate,
    lattice: FaceTemplate,
    frame: FaceFrame,
    radius: float | None,
    refine: bool,
) -> ScanFit:
    """Return the fit of `lattice` to the face at `frame`, within `radius` mm of its nose tip."""
    if radius is not None:
        scan = crop_scan(scan, frame, radius)
    is_extended = lattice.rings.max() > N_RINGS
    core = face_template() if is_extended else lattice
    samples, fit, measured = fit_face(scan, core, frame, radius, refine=refine)
    size = frame.mm_per_unit / samples.frame.mm_per_unit
    residual = size * _MAD_TO_SD * np.median(np.abs(fit.distances[fit.is_inlier]))
    vertices, quality = fit.vertices, (float(residual), float(core.areas @ fit.is_occluded))
    if is_extended:
        vertices, measured = extend_fit(scan, samples.frame, vertices, measured)
    return ScanFit(scan, template, lattice, frame, samples.frame, vertices, measured, *quality)


def _place_landmarks(vertices: np.ndarray, template: FaceTemplate) -> dict[str, np.ndarray]:
    points = find_landmark_anchors(template).interpolate(vertices)
    return dict(zip(template.landmark_names, points, strict=True))
