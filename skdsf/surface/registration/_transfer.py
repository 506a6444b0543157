"""The transfer of a fit of the template "full" to the vertices of a user's template.

Each vertex follows the nearest triangle of "full". One that lies off that surface, on an ear for
example, keeps its offset, in the pose and size of the face.
"""

import numpy as np

from skdsf.surface._default_template import face_template
from skdsf.surface._interpolation import find_vertex_anchors
from skdsf.surface._template import FaceTemplate, cache_per_template
from skdsf.surface.registration._superimposition import superimpose_on_template

_MAX_MEASURED_OFFSET_MM = 0.5


def transfer_mesh(vertices: np.ndarray, template: FaceTemplate) -> np.ndarray:
    """Return the vertices of a user's `template`, from those of "full"."""
    full = face_template("full")
    anchors = find_vertex_anchors(full, template)
    linear, _, scale = superimpose_on_template(vertices, full)
    return anchors.interpolate(vertices) + _compute_offsets(template) @ (linear.T / scale**2)


def transfer_mask(measured: np.ndarray, template: FaceTemplate) -> np.ndarray:
    """Return the measured mask of a user's `template`, from that of "full"."""
    is_on_skin = np.linalg.norm(_compute_offsets(template), axis=1) < _MAX_MEASURED_OFFSET_MM
    anchors = find_vertex_anchors(face_template("full"), template)
    return is_on_skin & anchors.interpolate_mask(measured)


@cache_per_template
def _compute_offsets(template: FaceTemplate) -> np.ndarray:
    """Return the vectors from the surface of "full" to the vertices of `template`."""
    full = face_template("full")
    return template.vertices - find_vertex_anchors(full, template).interpolate(full.vertices)
