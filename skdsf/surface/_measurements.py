"""Anthropometric measurements of registered faces: distances, arcs, angles and a ratio."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from skdsf.surface._interpolation import Anchors, find_anchors, find_symmetric_anchors
from skdsf.surface._landmarks import check_meshes, place_measured_landmarks
from skdsf.surface._template import FaceTemplate
from skdsf.surface.registration import TemplateLike, resolve_template

_CLASSICAL_DISTANCES = {
    "face_height": ("nasion", "gnathion"),
    "upper_face_height": ("nasion", "stomion"),
    "lower_face_height": ("subnasale", "gnathion"),
    "mandible_height": ("stomion", "gnathion"),
    "chin_height": ("sublabiale", "gnathion"),
    "intercanthal_width": ("endocanthion_left", "endocanthion_right"),
    "biocular_width": ("exocanthion_left", "exocanthion_right"),
    "eye_fissure_length_left": ("endocanthion_left", "exocanthion_left"),
    "eye_fissure_length_right": ("endocanthion_right", "exocanthion_right"),
    "nose_height": ("nasion", "subnasale"),
    "nasal_bridge_length": ("nasion", "pronasale"),
    "nasal_tip_protrusion": ("subnasale", "pronasale"),
    "nose_width": ("alare_left", "alare_right"),
    "philtrum_width": ("crista_philtri_left", "crista_philtri_right"),
    "philtrum_length": ("subnasale", "labiale_superius"),
    "mouth_width": ("cheilion_left", "cheilion_right"),
    "upper_lip_height": ("subnasale", "stomion"),
    "lower_lip_height": ("stomion", "sublabiale"),
    "upper_vermilion_height": ("labiale_superius", "stomion"),
    "lower_vermilion_height": ("stomion", "labiale_inferius"),
}
# A registration reports under 0.7 of the true differences in these (docs/templates.md).
_POORLY_RECOVERED = ("chin_height", "philtrum_width")
_DISTANCES = {
    **{name: ends for name, ends in _CLASSICAL_DISTANCES.items() if name not in _POORLY_RECOVERED},
    "face_width": ("zygion_left", "zygion_right"),
    "jaw_width": ("gonion_left", "gonion_right"),
    "forehead_width": ("frontotemporale_left", "frontotemporale_right"),
    "cranial_base_width": ("tragion_left", "tragion_right"),
    "subnasal_width": ("subalare_left", "subalare_right"),
    "alar_base_width": ("alar_curvature_left", "alar_curvature_right"),
    "alar_length_left": ("alar_curvature_left", "pronasale"),
    "alar_length_right": ("alar_curvature_right", "pronasale"),
    "eye_fissure_height_left": ("palpebrale_superius_left", "palpebrale_inferius_left"),
    "eye_fissure_height_right": ("palpebrale_superius_right", "palpebrale_inferius_right"),
}
_ARCS = {
    "nose_length_arc": ("nasion", "pronasale", "subnasale"),
    "nose_width_arc": ("alare_left", "pronasale", "alare_right"),
    "upper_lip_arc": ("cheilion_left", "labiale_superius", "cheilion_right"),
    "lower_lip_arc": ("cheilion_left", "labiale_inferius", "cheilion_right"),
}
_ANGLES = {
    "nasofrontal_angle": ("glabella", "nasion", "pronasale"),
    "nasal_tip_angle": ("nasion", "pronasale", "subnasale"),
    "nasolabial_angle": ("pronasale", "subnasale", "labiale_superius"),
    "mentolabial_angle": ("labiale_inferius", "sublabiale", "pogonion"),
    "facial_convexity_angle": ("glabella", "subnasale", "pogonion"),
    "total_facial_convexity_angle": ("glabella", "pronasale", "pogonion"),
}
_RATIOS = {"width_to_height_ratio": ("zygion_left", "zygion_right", "nasion", "labiale_superius")}

#: The unit of each result of :func:`compute_measurements`: "mm", "degrees" or "ratio".
MEASUREMENT_UNITS = (
    dict.fromkeys(_DISTANCES | _ARCS, "mm")
    | dict.fromkeys(_ANGLES, "degrees")
    | dict.fromkeys(_RATIOS, "ratio")
)

_MAX_STEP_MM = 2.5  # between the points of a path: about one edge of the mesh
_N_STRAIGHTENINGS = 3  # for each subdivision of a path
_MIN_MEASURED_FRACTION = 0.9  # of the points of a path


def compute_measurements(
    meshes: ArrayLike, measured: ArrayLike | None = None, *, template: TemplateLike = None
) -> dict[str, np.ndarray]:
    """Return the distances, arcs, angles and ratios for which `template` has the landmarks.

    Parameters
    ----------
    meshes : array-like of shape (..., n_vertices, 3)
        Registered faces in mm, in any pose.
    measured : array-like of shape (..., n_vertices), bool, optional
        False for the vertices that are estimated. By default, all are measured.
    template : {"face", "full"}, path, Scan or FaceTemplate, default="face"
        The template that `meshes` were registered with.

    Returns
    -------
    dict of str to ndarray of shape (...)
        In the units of `MEASUREMENT_UNITS`, and NaN where a landmark or a path is estimated.

    Notes
    -----
    An arc follows the surface through its landmarks, and an angle is at the second of its three.

    - ``face_height``: nasion, gnathion
    - ``upper_face_height``: nasion, stomion
    - ``lower_face_height``: subnasale, gnathion
    - ``mandible_height``: stomion, gnathion
    - ``intercanthal_width``: left and right endocanthion
    - ``biocular_width``: left and right exocanthion
    - ``eye_fissure_length_left`` and ``_right``: endocanthion, exocanthion
    - ``nose_height``: nasion, subnasale
    - ``nasal_bridge_length``: nasion, pronasale
    - ``nasal_tip_protrusion``: subnasale, pronasale
    - ``nose_width``: left and right alare
    - ``philtrum_length``: subnasale, labiale_superius
    - ``mouth_width``: left and right cheilion
    - ``upper_lip_height``: subnasale, stomion
    - ``lower_lip_height``: stomion, sublabiale
    - ``upper_vermilion_height``: labiale_superius, stomion
    - ``lower_vermilion_height``: stomion, labiale_inferius
    - ``face_width``: left and right zygion
    - ``jaw_width``: left and right gonion
    - ``forehead_width``: left and right frontotemporale
    - ``cranial_base_width``: left and right tragion
    - ``subnasal_width``: left and right subalare
    - ``alar_base_width``: left and right alar_curvature
    - ``alar_length_left`` and ``_right``: alar_curvature, pronasale
    - ``eye_fissure_height_left`` and ``_right``: palpebrale_superius, palpebrale_inferius
    - ``nose_length_arc``: nasion, pronasale, subnasale
    - ``nose_width_arc``: alare, pronasale, alare
    - ``upper_lip_arc``: cheilion, labiale_superius, cheilion
    - ``lower_lip_arc``: cheilion, labiale_inferius, cheilion
    - ``nasofrontal_angle``: glabella, nasion, pronasale
    - ``nasal_tip_angle``: nasion, pronasale, subnasale
    - ``nasolabial_angle``: pronasale, subnasale, labiale_superius
    - ``mentolabial_angle``: labiale_inferius, sublabiale, pogonion
    - ``facial_convexity_angle``: glabella, subnasale, pogonion
    - ``total_facial_convexity_angle``: glabella, pronasale, pogonion
    - ``width_to_height_ratio``: ``face_width`` over the distance from nasion to labiale_superius

    Examples
    --------
    >>> from skdsf.surface import face_template
    >>> values = compute_measurements(face_template("full").vertices, template="full")
    >>> round(values["face_width"]), MEASUREMENT_UNITS["face_width"]
    (138, 'mm')
    """
    template = resolve_template(template)
    vertices, mask = _check_measured_meshes(meshes, measured, template)
    landmarks = place_measured_landmarks(vertices, mask, template)
    values = {}
    for name, names in (_DISTANCES | _ARCS | _ANGLES | _RATIOS).items():
        if not landmarks.keys() >= set(names) or (name in _ARCS and not len(template.triangles)):
            continue
        points = [landmarks[key] for key in names]
        if name in _ARCS:
            values[name] = compute_surface_distance(vertices, names, mask, template=template)
        elif name in _ANGLES:
            values[name] = _compute_angle(*points)
        elif name in _RATIOS:
            values[name] = _compute_distance(*points[:2]) / _compute_distance(*points[2:])
        else:
            values[name] = _compute_distance(*points)
    return values


def compute_surface_distance(
    meshes: ArrayLike,
    landmarks: Sequence[str],
    measured: ArrayLike | None = None,
    *,
    template: TemplateLike = None,
) -> np.ndarray:
    """Return the length of the path over the skin through two or more landmarks.

    The path is a locally shortest one on the template, and follows its triangles on each face.

    Parameters
    ----------
    meshes : array-like of shape (..., n_vertices, 3)
        Registered faces, in any pose.
    landmarks : sequence of str
        Names from ``template.landmark_names``, in the order of the path.
    measured : array-like of shape (..., n_vertices), bool, optional
        False for the vertices that are estimated. By default, all are measured.
    template : {"face", "full"}, path, Scan or FaceTemplate, default="face"
        The template that `meshes` were registered with.

    Returns
    -------
    ndarray of shape (...)
        In the unit of `meshes`. NaN if an end of the path, or over a tenth of it, is estimated.

    Examples
    --------
    >>> from skdsf.surface import face_template
    >>> eyes = "endocanthion_left", "endocanthion_right"
    >>> round(compute_surface_distance(face_template().vertices, eyes))
    47
    """
    template = resolve_template(template)
    vertices, mask = _check_measured_meshes(meshes, measured, template)
    if len(landmarks) < 2 or not set(landmarks) <= set(template.landmark_names):
        raise ValueError(
            f"landmarks must be two or more of {', '.join(template.landmark_names)}; "
            f"not {landmarks!r}."
        )
    anchors = _find_path_anchors(tuple(landmarks), template)
    lengths = np.linalg.norm(np.diff(anchors.interpolate(vertices), axis=-2), axis=-1).sum(axis=-1)
    is_measured = anchors.interpolate_mask(mask)
    is_valid = is_measured.mean(axis=-1) >= _MIN_MEASURED_FRACTION
    return np.where(is_valid & is_measured[..., 0] & is_measured[..., -1], lengths, np.nan)[()]


def landmark_distances(landmarks: Mapping[str, ArrayLike]) -> dict[str, np.ndarray]:
    """Return the classical straight-line distances between landmarks.

    Parameters
    ----------
    landmarks : dict of str to array-like of shape (..., 3)
        As :func:`place_landmarks` returns them, in mm. For a scan in another unit, place them on
        ``mesh.frame.to_face(mesh.vertices)``.

    Returns
    -------
    dict of str to ndarray of shape (...)
        Twenty distances in mm, such as "face_height", "nose_width" and "mouth_width".

    See Also
    --------
    compute_measurements : The measurements that a registration recovers well, from meshes.

    Examples
    --------
    >>> from skdsf.surface import face_template, place_landmarks
    >>> distances = landmark_distances(place_landmarks(face_template().vertices))
    >>> round(distances["intercanthal_width"])
    34
    """
    missing = sorted({end for ends in _CLASSICAL_DISTANCES.values() for end in ends} - {*landmarks})
    if missing:
        raise ValueError(f"landmarks lacks {', '.join(missing)}. Get them from place_landmarks.")
    return {
        name: _compute_distance(landmarks[start], landmarks[end])
        for name, (start, end) in _CLASSICAL_DISTANCES.items()
    }


def _check_measured_meshes(
    meshes: ArrayLike, measured: ArrayLike | None, template: FaceTemplate
) -> tuple[np.ndarray, np.ndarray]:
    vertices = check_meshes(meshes, template)
    if measured is None:
        return vertices, np.ones(len(template.vertices), bool)
    mask = np.asarray(measured, bool)
    if mask.shape not in (vertices.shape[:-1], vertices.shape[-2:-1]):
        raise ValueError(f"measured must have shape {vertices.shape[:-1]}, not {mask.shape}.")
    return vertices, mask


def _compute_distance(start: ArrayLike, end: ArrayLike) -> np.ndarray:
    return np.linalg.norm(np.subtract(start, end), axis=-1)


def _compute_angle(start: np.ndarray, vertex: np.ndarray, end: np.ndarray) -> np.ndarray:
    """Return the angle at `vertex` in degrees, from 0 to 180."""
    first, second = start - vertex, end - vertex
    sine = np.linalg.norm(np.cross(first, second), axis=-1)
    return np.degrees(np.arctan2(sine, np.vecdot(first, second)))


@lru_cache(32)
def _find_path_anchors(names: tuple[str, ...], template: FaceTemplate) -> Anchors:
    """Return the anchors of a path through landmarks, by subdivision and projection."""
    positions = template.landmark_positions[[template.landmark_names.index(n) for n in names]]
    points = [positions[:1]]
    for segment in map(np.array, pairwise(positions)):
        path = segment
        for _ in range(int(np.log2(1 + _compute_distance(*segment) / _MAX_STEP_MM)) + 1):
            path = np.insert(path, range(1, len(path)), (path[:-1] + path[1:]) / 2, axis=0)
            for _ in range(_N_STRAIGHTENINGS):
                smoothed = (path[:-2] + 2 * path[1:-1] + path[2:]) / 4
                path[1:-1] = find_anchors(smoothed, template).interpolate(template.vertices)
        points.append(path[1:])
    return find_symmetric_anchors(np.concatenate(points), template)
