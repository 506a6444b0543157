"""The central face of any template, which scans of every extent have in common.

The outer vertices of a larger template are estimated for some scans and measured for others. An
array of meshes does not say which, so sizes, superimpositions and models use the central face.
"""

import functools

import numpy as np
from scipy import sparse

from skdsf.geometry import centroid_size
from skdsf.surface import (
    TEMPLATE_NAMES,
    FaceTemplate,
    TemplateLike,
    build_resampling_matrix,
    face_template,
    resolve_template,
)

_MAX_GAP_MM = 3.0  # a vertex of "face" that is further from a template lies outside it
_MIN_WEIGHT = 1e-9  # a smaller barycentric coordinate is rounding error
_MIN_VERTICES = 4


def lies_on_mean_face(template: FaceTemplate) -> bool:
    """Return False for a template that is only the mean of a study's landmarks or surfaces."""
    return bool(len(template.triangles) and template.landmark_names)


def infer_template(template: TemplateLike, n_vertices: int) -> FaceTemplate | None:
    """Return `template` resolved or, for None, any built-in template with `n_vertices`."""
    if template is not None:
        return resolve_template(template)
    candidates = map(face_template, TEMPLATE_NAMES)
    return next((t for t in candidates if len(t.vertices) == n_vertices), None)


@functools.lru_cache(maxsize=4)
def build_core_matrix(template: FaceTemplate) -> tuple[sparse.csr_array, np.ndarray]:
    """Return the matrix that resamples meshes to "face", and the rows that `template` covers."""
    face = face_template()
    if template == face:
        matrix = sparse.eye_array(len(face.vertices), format="csr")
    else:
        matrix = build_resampling_matrix(template, face)
        matrix.data[matrix.data < _MIN_WEIGHT] = 0
    gaps = np.linalg.norm(matrix @ template.vertices - face.vertices, axis=1)
    return matrix, gaps < _MAX_GAP_MM


@functools.lru_cache(maxsize=4)
def get_core_weights(template: FaceTemplate) -> np.ndarray:
    """Return the area that each vertex has in the region of the "face" template."""
    if not lies_on_mean_face(template):
        return template.areas
    matrix, is_covered = build_core_matrix(template)
    return (face_template().areas * is_covered) @ matrix


def compute_size(mesh: np.ndarray, measured: np.ndarray, template: FaceTemplate) -> float:
    """Return the centroid size of one mesh, from the measured vertices of its central face.

    It is the template's size, times the ratio of the mesh's size to it on those vertices.
    """
    weights = get_core_weights(template) * measured
    if np.count_nonzero(weights) < _MIN_VERTICES:
        weights = template.areas * measured
    ratio = centroid_size(mesh, weights) / centroid_size(template.vertices, weights)
    return float(ratio * _compute_template_size(template))


@functools.lru_cache(maxsize=4)
def _compute_template_size(template: FaceTemplate) -> float:
    return float(centroid_size(template.vertices, template.areas))
