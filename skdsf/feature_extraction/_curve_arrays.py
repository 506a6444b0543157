"""Arrays of radial curves: validation, mirroring, the mean face and geodesics."""

import numpy as np
from numpy.typing import ArrayLike

from skdsf.geometry import check_curves, geodesic, karcher_mean, space_equally

_RADIUS_TOLERANCE_MM = 0.02  # well above rounding in single precision


def mean_face(curves: ArrayLike, n_jobs: int | None = None) -> np.ndarray:
    """Return the elastic (Karcher) mean of faces, curve by curve.

    Parameters
    ----------
    curves : array-like of shape (n_scans, n_curves, n_points, 3)
        Radial curves, in mm.
    n_jobs : int, optional
        Threads; -1 means all cores.

    Returns
    -------
    ndarray of shape (n_curves, n_points, 3)
        `skdsf.surface.curves_to_scan` makes a mesh of it.

    Examples
    --------
    >>> from skdsf import RadialCurveExtractor, datasets
    >>> scans = datasets.make_faces(2, random_state=0).scans
    >>> curves = RadialCurveExtractor(24, 30).transform(scans)
    >>> mean_face(curves).shape
    (24, 30, 3)
    """
    faces = check_faces(curves)
    mean = karcher_mean(faces, sides=compute_side_vectors(faces).mean(axis=0), n_jobs=n_jobs)
    return space_equally(mean).astype(np.float32)


def face_geodesic(a: ArrayLike, b: ArrayLike, n_steps: int = 7) -> np.ndarray:
    """Return faces at equal steps along the elastic geodesic from `a` to `b`, both included.

    Parameters
    ----------
    a, b : array-like of shape (n_curves, n_points, 3)
        The radial curves of two faces, in mm.
    n_steps : int, default=7
        The number of faces.

    Returns
    -------
    ndarray of shape (n_steps, n_curves, n_points, 3)

    Examples
    --------
    >>> from skdsf import RadialCurveExtractor, datasets
    >>> scans = datasets.make_faces(2, random_state=0).scans
    >>> curves = RadialCurveExtractor(24, 30).transform(scans)
    >>> face_geodesic(curves[0], curves[1], 5).shape
    (5, 24, 30, 3)
    """
    if n_steps < 2:
        raise ValueError(f"n_steps must be at least 2, not {n_steps}.")
    ends = check_faces(np.stack([a, b]))
    sides = compute_side_vectors(ends).mean(axis=0)
    path = geodesic(ends[0], ends[1], np.linspace(0, 1, n_steps), sides=sides)
    return space_equally(path).astype(np.float32)


def compute_side_vectors(faces: np.ndarray) -> np.ndarray:
    """Return a vector out of each curve's plane, towards the next curve.

    A rotation that preserves their side preserves the orientation of the surface.
    """
    chords = faces[..., -1, :] - faces[..., 0, :]
    return np.roll(chords, -1, axis=-2) - np.roll(chords, 1, axis=-2)


def mirror_curves(faces: np.ndarray) -> np.ndarray:
    """Return the curves of each face's mirror image."""
    mirrored = faces[:, -np.arange(faces.shape[1])]
    mirrored[..., 0] *= -1
    return mirrored


def check_faces(
    curves: ArrayLike, shape: tuple[int, ...] | None = None, *, check_values: bool = True
) -> np.ndarray:
    """Return `curves` as finite faces of `shape` (n_curves, n_points), or raise ValueError."""
    expected = "radial curves of shape (n_scans, n_curves, n_points, 3)"
    try:
        faces = np.asarray(curves, dtype=np.float32)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"Expected {expected}, all numbers: RadialCurveExtractor makes them from scans."
        ) from error
    if faces.ndim != 4 or faces.shape[-1] != 3 or np.less(faces.shape[:3], (1, 3, 2)).any():
        raise ValueError(
            f"Expected {expected}, with at least 1 scan, 3 curves and 2 points, not {faces.shape}."
        )
    if shape and faces.shape[1:3] != tuple(shape):
        raise ValueError(
            "Fitted on {} curves of {} points, but got {} of {}.".format(*shape, *faces.shape[1:3])
        )
    if not check_values:
        return faces
    flat = faces.reshape(len(faces), -1)
    with np.errstate(invalid="ignore", over="ignore"):
        candidates = np.flatnonzero(~np.isfinite(np.vecdot(flat, flat)))  # one fast pass
    for scan in candidates:
        check_curves(faces[scan], f"scan {scan}")
    return faces


def infer_crop_radius(faces: np.ndarray) -> float | None:
    """Return the radius at which these faces were cut, if their curves all end on one sphere."""
    ends = np.linalg.norm(faces[:, 0, -1] - faces[:, 0, 0], axis=-1)
    ends = np.append(ends, np.linalg.norm(faces[0, :, -1] - faces[0, :, 0], axis=-1))
    return round(float(ends.mean()), 2) if np.ptp(ends) < _RADIUS_TOLERANCE_MM else None


def check_radius(faces: np.ndarray, radius: float | None) -> None:
    """Reject faces cropped at another `radius`, whose points would not correspond."""
    if radius is None:
        return
    with np.errstate(invalid="ignore", over="ignore"):  # the values may not have been checked yet
        radii = np.linalg.norm(faces[:, 0, -1] - faces[:, 0, 0], axis=-1)
        candidates = np.flatnonzero(np.abs(radii - radius) > _RADIUS_TOLERANCE_MM)
        ends = np.linalg.norm(faces[candidates, :, -1] - faces[candidates, :, 0], axis=-1)
        is_spherical = np.ptp(ends, axis=1) < _RADIUS_TOLERANCE_MM
    # A mean face, or one rebuilt from features, does not end on a sphere, so it has no radius.
    mismatches = candidates[is_spherical]
    if mismatches.size:
        raise ValueError(
            f"Fitted on curves that end {radius:g} mm from the nose tip, but those of scan "
            f"{mismatches[0]} end at {radii[mismatches[0]]:.4g} mm. Pass radius={radius:g} "
            f"(--radius {radius:g})."
        )
