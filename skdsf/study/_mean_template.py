"""The template of a study whose meshes or landmarks were registered elsewhere."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from skdsf.study._correspondence import fit_shape, sort_triangles
from skdsf.surface import (
    TEMPLATE_NAMES,
    FaceTemplate,
    Scan,
    ScanError,
    assemble_template,
    convert_mesh,
    face_template,
)

NO_TRIANGLES = np.empty((0, 3), np.int32)
_MAX_LANDMARK_DISTANCE = 0.15  # Procrustes, from a study's mean to our landmarks in our order
_MAX_MIRROR_ERROR = 0.08  # the mean gap between a mirrored point and its pair, over centroid size
_MAX_PAIRED_POINTS = 100  # with more, the principal axes are the only candidates for symmetry


def find_builtin_template(n_vertices: int, triangles: np.ndarray) -> FaceTemplate | None:
    """Return the built-in template with these triangles or, if there are none, this many points."""
    for template in map(face_template, TEMPLATE_NAMES):
        if len(template.vertices) == n_vertices and has_triangles(template, triangles):
            return template
    return None


def has_triangles(template: FaceTemplate, triangles: np.ndarray) -> bool:
    """Return whether `triangles` are empty, or are those of `template` in any order."""
    expected = sort_triangles(template.triangles)
    return not len(triangles) or np.array_equal(sort_triangles(triangles), expected)


def find_builtin_landmarks(mean: np.ndarray) -> FaceTemplate | None:
    """Return a template of the built-in landmarks that `mean` has, in their order, or None."""
    for template in map(face_template, TEMPLATE_NAMES):
        positions = template.landmark_positions
        if (
            len(positions) == len(mean)
            and fit_shape(mean, positions).distance < _MAX_LANDMARK_DISTANCE
        ):
            return _build_plain_template(positions, NO_TRIANGLES, template.landmark_names)
    return None


def build_mean_template(
    mean: np.ndarray, triangles: np.ndarray, landmark_names: Sequence[str] | None
) -> FaceTemplate:
    """Return the template of the mean face or, if it is none, of the upright mean itself."""
    if not len(triangles):
        names = landmark_names or [f"landmark{k + 1}" for k in range(len(mean))]
        return _build_plain_template(_turn_upright(mean), triangles, tuple(names))
    with suppress(ScanError):  # the study's findings then say that no face was found
        return convert_mesh(Scan(mean, triangles), max_off_skin=1.0)
    return _build_plain_template(_turn_upright(mean), triangles, ())


def _build_plain_template(
    vertices: np.ndarray, triangles: np.ndarray, landmark_names: tuple[str, ...]
) -> FaceTemplate:
    mirror, error = _pair_points(vertices, np.array([1.0, 0, 0]))
    is_symmetric = error < _MAX_MIRROR_ERROR and (mirror[mirror] == np.arange(len(mirror))).all()
    equal_areas = np.full(len(vertices), 1 / len(vertices))
    with np.errstate(invalid="ignore"):  # landmarks have no area
        template = assemble_template(vertices, triangles)
    return replace(
        template,
        mirror=mirror if is_symmetric else template.mirror,
        areas=template.areas if len(triangles) else equal_areas,
        landmark_names=landmark_names,
        landmark_positions=vertices[: len(landmark_names)],
    )


def _turn_upright(points: np.ndarray) -> np.ndarray:
    """Return `points` centred and, if they are symmetric, turned as a face is for drawing.

    The plane of symmetry becomes x = 0. A face is taller than it is deep, its sides lie behind its
    midline, and it is wider at the eyes than at the mouth.
    """
    points = points - points.mean(axis=0)
    normals = [*np.linalg.svd(points, full_matrices=False)[2]]
    if len(points) <= _MAX_PAIRED_POINTS:
        outermost = points[np.abs(points @ np.transpose(normals)).argmax(axis=0)]
        chords = (points - outermost[:, None]).reshape(-1, 3)
        normals += [chord / norm for chord in chords if (norm := np.linalg.norm(chord))]
    mirror, error = min((_pair_points(points, n) for n in normals), key=lambda pair: pair[1])
    if error > _MAX_MIRROR_ERROR or (mirror == np.arange(len(points))).all():
        return points
    x_axis = np.linalg.svd(points - points[mirror], full_matrices=False)[2][0]
    widths = np.abs(points @ x_axis)
    y_axis = np.linalg.svd(points - np.outer(points @ x_axis, x_axis), full_matrices=False)[2][0]
    z_axis = np.cross(x_axis, y_axis)
    y_axis *= np.copysign(1, widths @ points @ y_axis)
    z_axis *= np.copysign(1, -widths @ points @ z_axis)
    return points @ np.transpose([np.cross(y_axis, z_axis), y_axis, z_axis])


def _pair_points(points: np.ndarray, normal: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the point nearest to each one's mirror image, and the mean gap over centroid size."""
    gaps, mirror = KDTree(points).query(points - 2 * np.outer(points @ normal, normal))
    return mirror, gaps.mean() / np.sqrt(points.var(axis=0).sum())
