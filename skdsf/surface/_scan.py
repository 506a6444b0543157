"""The Scan, FaceFrame and ScanError types."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

MAX_VERTICES = 50_000_000

_NEXT_AXIS, _PREVIOUS_AXIS = np.array([1, 2, 0]), np.array([2, 0, 1])


class ScanError(ValueError):
    """A scan that cannot be used.

    Parameters
    ----------
    name : str or None
        The scan's name or path.
    reason : str
        The cause and its remedy.

    Examples
    --------
    >>> try:
    ...     Scan([], name="anna.ply")
    ... except ScanError as error:
    ...     print(error)
    anna.ply: it has no vertices. Export the scan again.
    """

    def __init__(self, name: str | None, reason: str) -> None:
        super().__init__(name, reason)
        self.name, self.reason = name, reason

    def __str__(self) -> str:
        return f"{self.name or 'unnamed scan'}: {self.reason}"


@dataclass(frozen=True, eq=False, init=False)
class FaceFrame:
    """The position, pose and unit of a face, in its scan's own coordinates.

    Parameters
    ----------
    nose_tip : array-like of shape (3,)
        The origin of the radial curves.
    forward, up : array-like of shape (3,)
        The directions of gaze and of the forehead. They are made orthonormal.
    mm_per_unit : float, default=1.0
        Millimetres in one unit of the scan.
    residual : float, optional
        The distance from the fitted mean face to the scan, in mm. NaN for a user-supplied frame.

    Examples
    --------
    >>> frame = FaceFrame([0, 0, 0.5], forward=[0, 0, 1], up=[0, 1, 0], mm_per_unit=1000)
    >>> frame.to_face([0, 0.25, 0.5]).tolist()
    [0.0, 250.0, 0.0]
    """

    nose_tip: np.ndarray
    forward: np.ndarray
    up: np.ndarray
    mm_per_unit: float
    residual: float

    def __init__(
        self,
        nose_tip: ArrayLike,
        forward: ArrayLike,
        up: ArrayLike,
        mm_per_unit: float = 1.0,
        *,
        residual: float = np.nan,
    ) -> None:
        z_axis, y_axis = _check_vector(forward, "forward"), _check_vector(up, "up")
        x_axis = cross(y_axis, z_axis)
        if np.linalg.norm(x_axis) <= 1e-6 * np.linalg.norm(y_axis) * np.linalg.norm(z_axis):
            raise ValueError("forward and up must be two different, non-zero directions.")
        y_axis = cross(z_axis, x_axis)
        vars(self).update(
            nose_tip=_check_vector(nose_tip, "nose_tip"),
            forward=_set_read_only(z_axis / np.linalg.norm(z_axis)),
            up=_set_read_only(y_axis / np.linalg.norm(y_axis)),
            mm_per_unit=check_unit(mm_per_unit),
            residual=float(residual),
        )

    @property
    def axes(self) -> np.ndarray:
        """The face's x (towards its own left), y (up) and z (forward), as rows."""
        return np.array([cross(self.up, self.forward), self.up, self.forward])

    def to_face(self, points: ArrayLike) -> np.ndarray:
        """Return points of the scan in the face's frame, in mm."""
        return (np.asarray(points) - self.nose_tip) @ (self.mm_per_unit * self.axes.T)

    def to_scan(self, points: ArrayLike) -> np.ndarray:
        """Return points of the face's frame in the scan's coordinates."""
        return np.asarray(points) @ (self.axes / self.mm_per_unit) + self.nose_tip


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Scan:
    """An immutable triangle mesh or point cloud, in any pose and unit.

    Parameters
    ----------
    vertices : array-like of shape (n_vertices, 3)
        Finite coordinates.
    triangles : array-like of shape (n_triangles, 3), optional
        Indices into `vertices`. None or an empty array makes a point cloud.
    name : str, optional
        The scan's identifier in errors and tables.
    frame : FaceFrame, optional
        Overrides face location.
    nose_tip : array-like of shape (3,), optional
        Overrides the nose tip alone; the pose is still estimated.
    guides : dict of str to array-like of shape (3,), optional
        Landmarks that you placed on this scan, which its face mesh then follows.

    Examples
    --------
    >>> Scan([[0, 0, 0], [1, 0, 0], [0, 1, 0]], [[0, 1, 2]], name="patch")
    <Scan 'patch': 3 vertices, 1 triangles>
    """

    vertices: np.ndarray
    triangles: np.ndarray | None
    name: str | None
    frame: FaceFrame | None
    nose_tip: np.ndarray | None
    guides: dict[str, np.ndarray] | None = None

    def __init__(
        self,
        vertices: ArrayLike,
        triangles: ArrayLike | None = None,
        *,
        name: str | None = None,
        frame: FaceFrame | None = None,
        nose_tip: ArrayLike | None = None,
        guides: Mapping[str, ArrayLike] | None = None,
    ) -> None:
        if not isinstance(frame, FaceFrame | None):
            raise TypeError(f"frame must be a FaceFrame, not {type(frame).__name__}.")
        points = _check_vertices(vertices, name)
        vars(self).update(
            vertices=points,
            triangles=_check_triangles(triangles, len(points), name),
            name=name,
            frame=frame,
            nose_tip=None if nose_tip is None else _check_vector(nose_tip, "nose_tip"),
            guides=_check_guides(guides),
        )

    @classmethod
    def _adopt(cls, vertices: np.ndarray, triangles: np.ndarray, name: str | None) -> Scan:
        """Return a scan that takes ownership of arrays validated by a reader, without copying."""
        scan = object.__new__(cls)
        vars(scan).update(
            vertices=_set_read_only(vertices),
            triangles=_set_read_only(triangles) if len(triangles) else None,
            name=name,
            frame=None,
            nose_tip=None,
        )
        return scan

    def with_face(self, frame: FaceFrame | None, nose_tip: ArrayLike | None = None) -> Scan:
        """Return this scan with another `frame` and `nose_tip`, without copying its surface."""
        scan = copy.copy(self)
        tip = None if nose_tip is None else _check_vector(nose_tip, "nose_tip")
        vars(scan).update(frame=frame, nose_tip=tip)
        return scan

    def with_guides(self, guides: Mapping[str, ArrayLike] | None) -> Scan:
        """Return this scan with other `guides`, without copying its surface."""
        scan = copy.copy(self)
        vars(scan).update(guides=_check_guides(guides))
        return scan

    def __repr__(self) -> str:
        n_triangles = 0 if self.triangles is None else len(self.triangles)
        return f"<Scan {self.name!r}: {len(self.vertices)} vertices, {n_triangles} triangles>"


def cross(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return `np.cross(a, b)` without its validation, which dominates on small arrays."""
    positive = a.take(_NEXT_AXIS, axis=-1) * b.take(_PREVIOUS_AXIS, axis=-1)
    return positive - a.take(_PREVIOUS_AXIS, axis=-1) * b.take(_NEXT_AXIS, axis=-1)


def check_unit(mm_per_unit: float) -> float:
    """Return `mm_per_unit` as a float, or raise ValueError if it is out of range."""
    if not (isinstance(mm_per_unit, Real) and 1e-12 <= mm_per_unit <= 1e12):
        raise ValueError(f"mm_per_unit must be a positive number, not {mm_per_unit!r}.")
    return float(mm_per_unit)


def _check_vertices(vertices: ArrayLike, name: str | None) -> np.ndarray:
    points = np.asarray(vertices)
    if points.size == 0:
        raise ScanError(name, "it has no vertices. Export the scan again.")
    if points.ndim != 2 or points.shape[1] != 3:
        raise ScanError(name, f"vertices must have shape (n_vertices, 3), not {points.shape}.")
    if len(points) > MAX_VERTICES:
        raise ScanError(name, f"it has more than {MAX_VERTICES:,} vertices. Decimate it.")
    points = np.array(points, dtype=np.float64, order="C")
    if not np.isfinite(points).all():
        raise ScanError(name, "some vertices are NaN or infinite. Remove them.")
    return _set_read_only(points)


def _check_triangles(
    triangles: ArrayLike | None, n_vertices: int, name: str | None
) -> np.ndarray | None:
    indices = np.asarray([] if triangles is None else triangles)
    if indices.size == 0:
        return None
    if indices.ndim != 2 or indices.shape[1] != 3 or indices.dtype.kind not in "iu":
        reason = "triangles must be integers of shape (n_triangles, 3)"
        raise ScanError(name, f"{reason}, not {indices.dtype} of shape {indices.shape}.")
    if indices.min() < 0 or indices.max() >= n_vertices:
        reason = f"a triangle uses a vertex that is not among its {n_vertices}. Export it again."
        raise ScanError(name, reason)
    return _set_read_only(np.array(indices, dtype=np.int32, order="C"))


def _check_guides(guides: Mapping[str, ArrayLike] | None) -> dict[str, np.ndarray] | None:
    items = (guides or {}).items()
    return {name: _check_vector(point, f"The guide {name!r}") for name, point in items} or None


def _check_vector(values: ArrayLike, name: str) -> np.ndarray:
    vector = np.array(values, dtype=np.float64)
    if vector.shape != (3,) or not np.isfinite(vector).all():
        raise ValueError(f"{name} must be three finite numbers, not {values!r}.")
    return _set_read_only(vector)


def _set_read_only(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return array
