"""Anatomical landmarks on registered faces."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from skdsf.surface._interpolation import Anchors, find_landmark_anchors, find_symmetric_anchors
from skdsf.surface._template import FaceTemplate
from skdsf.surface.registration import TemplateLike, resolve_template

_MAX_OFF_TEMPLATE_MM = 5.0  # a more distant point was defined on another mesh


def place_landmarks(
    meshes: ArrayLike,
    extra: Mapping[str, ArrayLike] | None = None,
    *,
    template: TemplateLike = None,
) -> dict[str, np.ndarray]:
    """Return the landmarks of one registered face, or of a stack of them.

    Each landmark has fixed barycentric coordinates in one triangle of `template`.

    Parameters
    ----------
    meshes : array-like of shape (..., n_vertices, 3)
        Vertices from :func:`register_face`, in any pose and unit.
    extra : dict of str to array-like of shape (3,), optional
        Additional landmarks, in the coordinates of `template`.
    template : {"face", "full"}, path, Scan or FaceTemplate, default="face"
        The template that `meshes` were registered with.

    Returns
    -------
    dict of str to ndarray of shape (..., 3)
        ``template.landmark_names`` (by default `LANDMARKS`), then those in `extra`.

    Examples
    --------
    >>> from skdsf.surface import face_template
    >>> larger = 1.1 * face_template().vertices
    >>> landmarks = place_landmarks(larger, extra={"metopion": (0, 70, -29)})
    >>> len(landmarks), round(landmarks["metopion"][1])
    (21, 77)
    """
    template = resolve_template(template)
    names, anchors = _find_named_anchors(template, extra or {})
    points = anchors.interpolate(check_meshes(meshes, template))
    return dict(zip(names, np.moveaxis(points, -2, 0), strict=True))


def place_measured_landmarks(
    meshes: np.ndarray,
    measured: np.ndarray,
    template: FaceTemplate,
    extra: Mapping[str, ArrayLike] | None = None,
) -> dict[str, np.ndarray]:
    """Return `place_landmarks`, with NaN for each landmark whose vertices are mostly estimated."""
    names, anchors = _find_named_anchors(template, extra or {})
    points = anchors.interpolate(check_meshes(meshes, template))
    points = np.where(anchors.interpolate_mask(measured)[..., None], points, np.nan)
    return dict(zip(names, np.moveaxis(points, -2, 0), strict=True))


def check_meshes(meshes: ArrayLike, template: FaceTemplate) -> np.ndarray:
    """Return `meshes` as an array, or raise ValueError if they lack the vertices of `template`."""
    vertices, shape = np.asarray(meshes), template.vertices.shape
    if vertices.shape[-2:] != shape:
        raise ValueError(
            f"meshes must have shape (..., {shape[0]}, 3), not {vertices.shape}. "
            "Give the template that they were registered with."
        )
    return vertices


def _find_named_anchors(
    template: FaceTemplate, extra: Mapping[str, ArrayLike]
) -> tuple[list[str], Anchors]:
    """Return the names and anchors of the landmarks of `template`, and then of `extra`."""
    anchors = [find_landmark_anchors(template)]
    anchors += [_find_extra_anchors(template, name, point) for name, point in extra.items()]
    names = [*template.landmark_names, *extra]
    return names, Anchors(*map(np.concatenate, zip(*anchors, strict=True)))


def _find_extra_anchors(template: FaceTemplate, name: str, position: ArrayLike) -> Anchors:
    if name in template.landmark_names:
        raise ValueError(f"{name!r} is already a landmark. Use another name in extra.")
    point = np.asarray(position, dtype=float)
    if point.shape != (3,) or not np.isfinite(point).all():
        raise ValueError(f"The landmark {name!r} must be three finite numbers, not {position!r}.")
    anchors = find_symmetric_anchors(point[None], template)
    distance = np.linalg.norm(anchors.interpolate(template.vertices) - point)
    if distance > _MAX_OFF_TEMPLATE_MM:
        raise ValueError(
            f"The landmark {name!r} lies {distance:.0f} mm off the template. The maximum is "
            f"{_MAX_OFF_TEMPLATE_MM:g} mm. Define it in the coordinates of template.vertices."
        )
    return anchors
