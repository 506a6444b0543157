"""Cropping of a located scan to a sphere about the nose tip."""

from numbers import Real

import numpy as np

from skdsf.surface._scan import FaceFrame, Scan, ScanError

MIN_CROP_MM, _MAX_CROP_MM = 70, 150  # a smaller radius truncates a large face's eyes and mouth


def check_crop(radius: float) -> float:
    """Return `radius` as a float, or raise ValueError if it is out of range."""
    if not (isinstance(radius, Real) and MIN_CROP_MM <= radius <= _MAX_CROP_MM):
        raise ValueError(
            f"radius must be a length in mm from {MIN_CROP_MM} to {_MAX_CROP_MM} for a face mesh, "
            f"not {radius!r}."
        )
    return float(radius)


def crop_scan(scan: Scan, frame: FaceFrame, radius: float) -> Scan:
    """Return the part of `scan` within `radius` mm of the nose tip of `frame`."""
    points = frame.to_face(scan.vertices)
    is_near = np.vecdot(points, points) < radius**2
    inside = None if scan.triangles is None else scan.triangles[is_near[scan.triangles].all(axis=1)]
    if not is_near.any() or (inside is not None and not len(inside)):
        raise ScanError(scan.name, "it has no surface near the nose tip. Check its frame.")
    triangles = None if inside is None else (np.cumsum(is_near) - 1)[inside]
    return Scan(scan.vertices[is_near], triangles, name=scan.name, frame=scan.frame)
