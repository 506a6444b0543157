"""A user's template, once its vertices lie on the mean face."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import KDTree

from skdsf.surface._default_template import face_template
from skdsf.surface._interpolation import find_anchors
from skdsf.surface._scan import Scan
from skdsf.surface._template import MIRROR_SIGNS, FaceTemplate, assemble_template

_MAX_LANDMARK_DISTANCE_MM = 2.0  # a landmark further from the template lies beyond its edge


def build_template(vertices: ArrayLike, triangles: ArrayLike) -> FaceTemplate:
    """Return the user's template with these `vertices`, on the mean face, and `triangles`.

    The two arrays determine every other field, so they are all that a model file stores.
    """
    mesh = Scan(vertices, triangles, name="template")  # validates both arrays
    if mesh.triangles is None:
        raise ValueError("triangles must not be empty in a template.")
    template, full = assemble_template(mesh.vertices, mesh.triangles), face_template("full")
    positions = full.landmark_positions
    offsets = find_anchors(positions, template).interpolate(template.vertices) - positions
    is_covered = np.linalg.norm(offsets, axis=1) < _MAX_LANDMARK_DISTANCE_MM
    return replace(
        template,
        mirror=KDTree(template.vertices).query(template.vertices * MIRROR_SIGNS)[1],
        landmark_names=tuple(np.array(full.landmark_names)[is_covered].tolist()),
        landmark_positions=positions[is_covered],
    )
