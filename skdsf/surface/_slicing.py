"""Extraction of radial curves from a scan, and conversion of curves to a mesh."""

import math
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.ndimage import gaussian_filter

from skdsf.runtime import kernel
from skdsf.surface._face_model import triangulate_grid
from skdsf.surface._scan import FaceFrame, Scan, ScanError, check_unit
from skdsf.surface.location import locate_face
from skdsf.surface.range_image import DEPTH_MM, FOCAL, MIDDLE, bridge_nostrils, clean_image

DEFAULT_SMOOTHING_MM = 2.5  # mm; from 1.5 to 3.5, accuracy on simulated cohorts is the same
_MARGIN_MM = 10.0  # surface kept beyond the radius, to avoid boundary effects in smoothing
_DEPTH_PER_RADIUS = 0.9  # from a viewpoint this far behind the tip, the image contains the crop
_SAMPLES_PER_PIXEL = 2
# The maximum fractions of curve length that may be extrapolated or interpolated.
_MAX_MISSING = 0.15
_MAX_MISSING_PER_CURVE = 0.45
_MAX_FILLED = 0.25
# Within this angle of straight down, a wide-open mouth may extend beyond the crop.
_MOUTH_ANGLE = np.radians(30)
_MAX_MISSING_BELOW_MOUTH = 0.7


class FaceSlices(NamedTuple):
    """The radial curves of one face, and how much of them was not measured.

    Attributes
    ----------
    curves : ndarray of shape (n_curves, n_points, 3), float32
        In mm, in the face's frame.
    frame : FaceFrame
        Where the face lies in its scan.
    filled : float
        The fraction of the curves' length that crosses holes and removed spikes, from 0 to 1.
    missing : float
        The fraction that lies beyond the edge of the scan, from 0 to 1.

    Examples
    --------
    >>> from skdsf.datasets import make_faces
    >>> slices = slice_face(make_faces(1, random_state=0).scans[0], n_curves=8)
    >>> slices.curves.shape, slices.frame.mm_per_unit, slices.missing < 0.01
    ((8, 100, 3), 1.0, True)
    """

    curves: np.ndarray
    frame: FaceFrame
    filled: float
    missing: float


def slice_face(
    scan: Scan,
    *,
    n_curves: int = 200,
    n_points: int = 100,
    radius: float = 90.0,
    smoothing: float = DEFAULT_SMOOTHING_MM,
    fill_nostrils: bool = True,
    mm_per_unit: float | None = None,
) -> FaceSlices:
    """Locate the face in a scan, clean it and cut it into radial curves.

    Curve ``i`` starts at the nose tip, which is the origin, and lies in the half-plane with
    direction ``(sin a, cos a, 0)``, ``a = 2 pi i / n_curves``: curve 0 goes up, and the others
    follow clockwise as seen from the front. Only the outermost surface counts. Spikes are
    removed, holes are filled from their rims, and a face that ends a little short of `radius`
    is extrapolated parallel to the mean face.

    Parameters
    ----------
    scan : Scan
        A mesh or point cloud in any pose. Its `frame` or `nose_tip`, if given, is used.
    n_curves : int, default=200
        Curves around the nose tip, from 3 to 2,000.
    n_points : int, default=100
        Points on each curve, equally spaced along it, from 2 to 2,000.
    radius : float, default=90.0
        Each curve ends this many mm from the nose tip, in a straight line. From 10 to 150.
    smoothing : float, default=2.5
        Standard deviation of the Gaussian that smooths the surface, in mm. From 0 to 10.
    fill_nostrils : bool, default=True
        Bridge the nostrils, whose depth in a scan depends mostly on the scanner.
    mm_per_unit : float, optional
        Millimetres in one unit of the scan. See :func:`locate_face`.

    Returns
    -------
    FaceSlices
        The `curves`, the `frame`, and the fractions `filled` and `missing`.

    Raises
    ------
    ScanError
        If no face is found, or too little of it was scanned.

    Examples
    --------
    >>> from skdsf.datasets import make_faces
    >>> curves = slice_face(make_faces(1, random_state=0).scans[0]).curves
    >>> curves.shape, round(float(np.linalg.norm(curves[0, -1])))
    ((200, 100, 3), 90)
    """
    check_slicing(n_curves, n_points, radius, smoothing, mm_per_unit)
    frame = locate_face(scan, mm_per_unit=mm_per_unit)
    depth = max(DEPTH_MM, _DEPTH_PER_RADIUS * float(radius))
    surface, is_measured, _ = clean_image(scan, frame, depth, radius + _MARGIN_MM)
    if not is_measured.any():
        raise ScanError(scan.name, "it has no surface at the nose tip. Check its frame.")
    if fill_nostrils:
        surface = bridge_nostrils(surface, depth)
    surface = gaussian_filter(surface, smoothing * FOCAL / depth, mode="nearest", truncate=3)

    angles = 2 * np.pi * np.arange(n_curves) / n_curves
    curves = np.zeros((n_curves, n_points, 3), np.float32)
    filled, missing = np.zeros((2, n_curves))
    profile = np.zeros((3, int(MIDDLE * _SAMPLES_PER_PIXEL)))
    _trace_curves(surface, is_measured, angles, float(radius), profile, curves, filled, missing)
    _check_coverage(scan.name, angles, filled, missing, radius)
    return FaceSlices(curves, frame, float(filled.mean()), float(missing.mean()))


def curves_to_scan(curves: ArrayLike, name: str | None = None) -> Scan:
    """Join the radial curves of one face into a mesh.

    Parameters
    ----------
    curves : array-like of shape (n_curves, n_points, 3)
        As :func:`slice_face` returns them.
    name : str, optional
        The scan's name.

    Returns
    -------
    Scan
        Its vertices are ``curves.reshape(-1, 3)``, and its triangles face outwards.

    Examples
    --------
    >>> curves_to_scan([[[0, 0, 0], [x, y, -1]] for x, y in [(0, 1), (1, -1), (-1, -1)]])
    <Scan None: 6 vertices, 3 triangles>
    """
    points = np.asarray(curves)
    if points.ndim != 3 or points.shape[0] < 3 or points.shape[1] < 2 or points.shape[2] != 3:
        raise ValueError(
            "curves must have shape (n_curves, n_points, 3), with at least 3 curves of 2 points, "
            f"not {points.shape}."
        )
    n_curves, n_points, _ = points.shape
    triangles = triangulate_grid(n_curves + 1, n_points)[:, ::-1] % (n_curves * n_points)
    has_area = np.count_nonzero(triangles % n_points, axis=1) > 1  # all curves share point 0
    return Scan(points.reshape(-1, 3), triangles[has_area], name=name)


def check_slicing(
    n_curves: int, n_points: int, radius: float, smoothing: float, mm_per_unit: float | None
) -> dict[str, Any]:
    """Validate the parameters of :func:`slice_face`, and return them by name as Python numbers."""
    checked: dict[str, Any] = {}
    for name, value, number_type, low, high in (
        ("n_curves (--curves)", n_curves, Integral, 3, 2000),
        ("n_points (--points)", n_points, Integral, 2, 2000),
        ("radius (--radius)", radius, Real, 10, 150),
        ("smoothing", smoothing, Real, 0, 10),
    ):
        if not (isinstance(value, number_type) and low <= value <= high):
            expected = "an integer" if number_type is Integral else "a length in mm"
            raise ValueError(f"{name} must be {expected} from {low} to {high}, not {value!r}.")
        checked[name.split()[0]] = int(value) if number_type is Integral else float(value)
    return checked | {"mm_per_unit": None if mm_per_unit is None else check_unit(mm_per_unit)}


def _check_coverage(
    name: str | None, angles: np.ndarray, filled: np.ndarray, missing: np.ndarray, radius: float
) -> None:
    is_below = abs(angles - np.pi) < _MOUTH_ANGLE
    limits = np.where(is_below, _MAX_MISSING_BELOW_MOUTH, _MAX_MISSING_PER_CURVE)
    worst = (missing - limits).argmax()
    if missing.mean() > _MAX_MISSING or missing[worst] > limits[worst]:
        quadrant = round(4 * worst / len(missing)) % 4
        side = ("forehead", "left cheek", "chin", "right cheek")[quadrant]
        raise ScanError(
            name,
            f"{missing.mean():.0%} of the face within {radius:g} mm of the nose tip is missing, "
            f"and {missing[worst]:.0%} of a curve towards the {side}. "
            "Rescan it, or lower radius (--radius).",
        )
    if filled.mean() > _MAX_FILLED:
        reason = f"{filled.mean():.0%} of the face is holes, spikes or occlusions, above the"
        raise ScanError(name, f"{reason} maximum of {_MAX_FILLED:.0%}. Rescan it.")


@kernel
def _trace_curves(
    surface: np.ndarray,
    is_measured: np.ndarray,
    angles: np.ndarray,
    radius: float,
    profile: np.ndarray,
    curves: np.ndarray,
    filled: np.ndarray,
    missing: np.ndarray,
) -> None:
    """Trace each curve from the image centre to `radius`, then resample it by arc length."""
    radial, axial, length = profile[0], profile[1], profile[2]
    n_points, m = curves.shape[1], int(MIDDLE)
    tip = (surface[m, m] + surface[m, m + 1] + surface[m + 1, m] + surface[m + 1, m + 1]) / 4
    for c in range(len(angles)):
        sine, cosine = math.sin(angles[c]), math.cos(angles[c])
        filled_length = measured_end = 0.0
        for k in range(1, len(radial)):
            pixels = k / _SAMPLES_PER_PIXEL
            row, column = MIDDLE + pixels * cosine, MIDDLE + pixels * sine
            i, j = int(row), int(column)
            low = surface[i, j] + (column - j) * (surface[i, j + 1] - surface[i, j])
            high = surface[i + 1, j] + (column - j) * (surface[i + 1, j + 1] - surface[i + 1, j])
            distance, chord = low + (row - i) * (high - low), pixels / FOCAL
            radial[k] = distance * chord * math.sqrt(1 - chord * chord / 4)
            axial[k] = distance * (1 - chord * chord / 2) - tip
            d_radial, d_axial = radial[k] - radial[k - 1], axial[k] - axial[k - 1]
            step = math.sqrt(d_radial * d_radial + d_axial * d_axial)
            length[k] = length[k - 1] + step
            is_outside = radial[k] * radial[k] + axial[k] * axial[k] >= radius * radius
            if is_outside:
                projection = (radial[k] * d_radial + axial[k] * d_axial) / step
                overshoot = radial[k] * radial[k] + axial[k] * axial[k] - radius * radius
                excess = projection - math.sqrt(projection * projection - overshoot)
                radial[k] -= excess / step * d_radial
                axial[k] -= excess / step * d_axial
                length[k] -= excess
            if is_measured[int(row + 0.5), int(column + 0.5)]:
                filled_length += length[k - 1] - measured_end
                measured_end = length[k]
            if is_outside:
                break
        filled[c] = filled_length / length[k]
        missing[c] = 1 - measured_end / length[k] if is_outside else 1.0
        s = 1
        for p in range(1, n_points):
            target = length[k] * p / (n_points - 1)
            while s < k and length[s] < target:
                s += 1
            fraction = (length[s] - target) / (length[s] - length[s - 1])
            offset = radial[s] - fraction * (radial[s] - radial[s - 1])
            curves[c, p, 0], curves[c, p, 1] = offset * sine, offset * cosine
            curves[c, p, 2] = axial[s] - fraction * (axial[s] - axial[s - 1])
