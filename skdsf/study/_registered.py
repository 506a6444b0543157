"""Meshes and landmarks that already correspond, as the scans of a study."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from skdsf.feature_extraction import lies_on_mean_face
from skdsf.study._correspondence import (
    MIN_POINTS,
    CorrespondenceTest,
    average_shapes,
    estimate_reference,
    fit_shape,
    sort_triangles,
)
from skdsf.study._mean_template import (
    NO_TRIANGLES,
    build_mean_template,
    find_builtin_landmarks,
    find_builtin_template,
    has_triangles,
)
from skdsf.surface import FaceTemplate

_UNITS_MM = (1.0, 10.0, 25.4, 1000.0)
_FACE_SCALES = (0.55, 1.35)  # relative to the template: a newborn's face, and the largest
_MIN_SIZE_MM = 8.0  # other shapes that are smaller are not in mm
_MIN_SIZE_VARIATION = 2e-6  # coefficient of variation; with less, the meshes were scaled
_MAX_TURN_COSINE = np.cos(np.radians(30))  # a mesh within these of the template is in its frame
_MAX_SHIFT = 0.5  # relative to centroid size
_MAX_AVERAGED_MESHES = 200  # a mean shape converges well before this
_MAX_EDGE = 0.6  # the median edge over centroid size, in a mesh of at least `_MIN_DENSE_POINTS`
_MIN_DENSE_POINTS = 200
_SCALE_ADVICE = (
    "Give their unit with mm_per_unit (--mm-per-unit) or, if they have no true scale, pass "
    "shape_only=True (--shape-only)."
)


@dataclass(frozen=True, eq=False, repr=False)
class RegisteredMesh:
    """One mesh or set of landmarks. `prepare_meshes` gives it a `template`, or an `error`."""

    name: str | None
    points: np.ndarray = field(default_factory=lambda: np.empty((0, 3)))  # NaN where missing
    triangles: np.ndarray = field(default_factory=lambda: NO_TRIANGLES)
    measured: np.ndarray | None = None
    metrics: Mapping[str, Any] = field(default_factory=dict)  # of its scan, if skdsf exported it
    landmark_names: Sequence[str] | None = None
    template: FaceTemplate | None = None
    error: str = ""
    exclusion: str | None = None

    def __repr__(self) -> str:
        return f"<registered mesh {self.name!r}>"


def split_meshes(
    meshes: Iterable[ArrayLike],
    triangles: ArrayLike | None,
    measured: Iterable[ArrayLike] | None,
    landmark_names: Sequence[str] | None,
) -> list[RegisteredMesh]:
    """Validate the arrays of `Study.from_meshes`, and return an object for each mesh."""
    arrays = [np.asarray(mesh) for mesh in meshes]
    if wrong := [a for a in arrays if a.shape[1:] != (3,) or a.dtype.kind not in "iuf"]:
        raise ValueError(
            "meshes must be numbers of shape (n_scans, n_vertices, 3), but one of its items is "
            f"{wrong[0].dtype} of shape {wrong[0].shape}."
        )
    corners = NO_TRIANGLES if triangles is None or not np.size(triangles) else np.asarray(triangles)
    if corners.shape[1:] != (3,) or corners.dtype.kind not in "iuf" or (corners % 1).any():
        raise ValueError(f"triangles must be integers of shape (n, 3), not shape {corners.shape}.")
    masks: list = [None] * len(arrays) if measured is None else [*map(np.asarray, measured)]
    if measured is not None and [m.shape for m in masks] != [a.shape[:1] for a in arrays]:
        raise ValueError("measured must have shape (n_scans, n_vertices), like meshes.")
    corners, names = corners.astype(np.int32), landmark_names and tuple(map(str, landmark_names))
    return [
        RegisteredMesh(None, points, corners, mask, landmark_names=names)
        for points, mask in zip(arrays, masks, strict=True)
    ]


def prepare_meshes(
    meshes: Sequence[RegisteredMesh],
    template: FaceTemplate | None,
    mm_per_unit: float | None,
    shape_only: bool,
) -> list[RegisteredMesh]:
    """Return each mesh complete, in mm and in the frame of the template, or with its error."""
    meshes = _check_topology([_check_points(mesh) for mesh in meshes], template)
    if not (usable := [mesh for mesh in meshes if not mesh.error]):
        return meshes
    n_vertices, triangles = len(usable[0].points), usable[0].triangles
    _check_triangles(triangles, n_vertices)
    if names := usable[0].landmark_names:
        if len(triangles) or not len(names) == len(set(names)) == n_vertices:
            raise ValueError(f"landmark_names must be {n_vertices} distinct names, of landmarks.")
    elif template is None:
        template = find_builtin_template(n_vertices, triangles)

    reference = template.vertices if template else estimate_reference([m.points for m in usable])
    test = CorrespondenceTest(reference, triangles, "the template" if template else "the others")
    meshes = [m if m.error else replace(m, error=test.find_error(m.points)) for m in meshes]
    if not (points := [mesh.points for mesh in meshes if not mesh.error]):
        return meshes
    mean = average_shapes(points[:: math.ceil(len(points) / _MAX_AVERAGED_MESHES)], reference)
    if template is None and not (len(triangles) or names):
        template = find_builtin_landmarks(mean)
        mean = average_shapes(points, template.vertices) if template else mean
    if template is None:
        _check_mean(mean, triangles)
        template = build_mean_template(mean * (mm_per_unit or 1), triangles, names)
    mean = fit_shape(mean, template.vertices).apply(mean)
    return _move_to_template(meshes, template, mean, mm_per_unit, shape_only)


def describe_registered(meshes: Sequence[RegisteredMesh]) -> list[str]:
    """Return the findings on what could not be checked or measured in prepared meshes."""
    findings, template = [], meshes[0].template
    if not all("spacing_mm" in mesh.metrics for mesh in meshes):
        findings.append(
            "The input was registered beforehand, so differences in scanner, cropping and "
            "occlusion could not be audited."
        )
    if template and not template.landmark_names:
        findings.append(
            "No face was found in the mean of the meshes, so there are no landmarks, distances or "
            "named regions."
        )
    return findings


def _check_points(mesh: RegisteredMesh) -> RegisteredMesh:
    """Return `mesh` with NaN in every coordinate of a missing point, or with its error."""
    if mesh.error:
        return mesh
    # Distinct points have distinct sums under irrational weights, and a missing one has NaN.
    points, sums = mesh.points, mesh.points @ np.sqrt([1, 2, 3], dtype=np.float32)
    if not (is_known := np.isfinite(sums)).all():
        points = np.where(is_known[:, None], points, np.nan)
    measured = is_known if mesh.measured is None else is_known & mesh.measured.astype(bool)
    if measured.sum() < MIN_POINTS or not np.ptp(sums[measured]):
        return replace(mesh, error=f"it has fewer than {MIN_POINTS} distinct, measured points.")
    return replace(mesh, points=points, measured=measured)


def _check_topology(
    meshes: list[RegisteredMesh], template: FaceTemplate | None
) -> list[RegisteredMesh]:
    """Give an error to each mesh whose vertex count or triangles differ from the majority's."""
    arrays = {id(mesh.triangles): mesh.triangles for mesh in meshes}  # most share one array
    digests = {key: hash(sort_triangles(array).tobytes()) for key, array in arrays.items()}
    keys = [None if m.error else (len(m.points), digests[id(m.triangles)]) for m in meshes]
    if not any(keys):
        return meshes
    majority = Counter(filter(None, keys)).most_common(1)[0][0]
    first = meshes[keys.index(majority)]
    if template and not (
        len(template.vertices) == majority[0] and has_triangles(template, first.triangles)
    ):
        raise ValueError(
            f"The meshes have {majority[0]:,} vertices and {len(first.triangles):,} triangles, "
            f"which are not those of {template}. Omit template (--template), or give theirs."
        )
    noun, advice = "vertices" if len(first.triangles) else "points", "Register all to one template."
    for index, key in enumerate(keys):
        if key and key[0] != majority[0]:
            error = f"it has {key[0]:,} {noun}, but {first.name} has {majority[0]:,}. {advice}"
        elif key and key != majority:
            error = (
                f"its triangles differ from those of {first.name}: it has another template, or its "
                "vertices were reordered when it was saved. Export it again, keeping their order."
            )
        else:
            continue
        meshes[index] = replace(meshes[index], error=error)
    return meshes


def _check_triangles(triangles: np.ndarray, n_vertices: int) -> None:
    if len(triangles) and not 0 <= triangles.min() <= triangles.max() < n_vertices:
        raise ValueError(
            f"triangles must index the {n_vertices:,} vertices from 0, but run from "
            f"{triangles.min()} to {triangles.max()}. Subtract 1 from those of MATLAB or R."
        )


def _check_mean(mean: np.ndarray, triangles: np.ndarray) -> None:
    if len(missing := np.flatnonzero(np.isnan(mean[:, 0]))):
        raise ValueError(f"Point {missing[0] + 1} (counted from 1) is always missing. Remove it.")
    if len(triangles) and len(mean) >= _MIN_DENSE_POINTS:
        edges = np.linalg.norm(mean[triangles[:, 0]] - mean[triangles[:, 1]], axis=1)
        if np.median(edges) > _MAX_EDGE * np.sqrt(mean.var(axis=0).sum()):
            raise ValueError(
                "The triangles do not join neighbouring vertices: the vertices are shuffled, or "
                "the triangles are those of another template."
            )


def _move_to_template(
    meshes: list[RegisteredMesh],
    template: FaceTemplate,
    mean: np.ndarray,
    mm_per_unit: float | None,
    shape_only: bool,
) -> list[RegisteredMesh]:
    """Convert to mm, and fill missing points from `mean`, which lies on `template`.

    Poses are kept if all are near the template's, as those that skdsf exports are.
    """
    rows = [row for row, mesh in enumerate(meshes) if not mesh.error]
    fits = [fit_shape(meshes[row].points, mean) for row in rows]
    scales = np.array([fit.scale for fit in fits])
    size = np.sqrt(mean.var(axis=0).sum())
    if shape_only:
        units = 1 / scales
    else:
        _check_size_variation([meshes[row].points for row in rows])
        if not lies_on_mean_face(template):
            _check_size(np.median(scales) * size, mm_per_unit)
            mm_per_unit = mm_per_unit or 1.0
        units = np.full(len(rows), mm_per_unit or _infer_unit(np.median(scales)))
    is_in_frame = all(
        np.trace(fit.rotation) > 1 + 2 * _MAX_TURN_COSINE
        and np.linalg.norm(unit * fit.centroid - fit.target) < _MAX_SHIFT * size
        for fit, unit in zip(fits, units, strict=True)
    )
    for row, fit, unit in zip(rows, fits, units, strict=True):
        mesh = meshes[row]
        points = mesh.points
        if np.isnan(points).any():
            points = np.where(np.isnan(points), fit.invert(mean), points)
        points = points * unit if is_in_frame else fit._replace(scale=1 / unit).apply(points)
        points, metrics = points.astype(np.float32), {"mm_per_unit": unit, **mesh.metrics}
        meshes[row] = replace(mesh, points=points, metrics=metrics, template=template)
    return meshes


def _infer_unit(scale: float) -> float:
    """Return the unit of faces whose coordinates are `scale` times the template's."""
    for unit in _UNITS_MM:
        if _FACE_SCALES[0] < unit * scale < _FACE_SCALES[1]:
            return unit
    raise ValueError(
        f"The faces are {scale:.3g} times the size of an adult's in mm, so they are not in mm, cm, "
        f"inches or metres. {_SCALE_ADVICE}"
    )


def _check_size(size: float, mm_per_unit: float | None) -> None:
    if mm_per_unit is None and size < _MIN_SIZE_MM:
        raise ValueError(
            f"The points lie {size:.3g} from their centroid, too little for mm. {_SCALE_ADVICE}"
        )


def _check_size_variation(meshes: list[np.ndarray]) -> None:
    """Raise if every mesh has one centroid size, which Procrustes analysis gave it."""
    sample = np.array(meshes[:_MAX_AVERAGED_MESHES], float)
    sizes = np.sqrt(np.nanvar(sample, axis=1).sum(axis=1))
    if len(sizes) >= MIN_POINTS and sizes.std() < _MIN_SIZE_VARIATION * sizes.mean():
        raise ValueError(
            "All the meshes have one centroid size, so they were scaled and size cannot be "
            "analysed. Give the unscaled ones, or pass shape_only=True (--shape-only)."
        )
