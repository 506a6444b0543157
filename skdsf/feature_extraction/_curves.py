"""Radial curves from scans."""

import functools
from typing import Any

import numpy as np

from skdsf.extraction import CacheLocation, Measure
from skdsf.feature_extraction._extractor import ScanExtractor
from skdsf.surface import DEFAULT_SMOOTHING_MM, Scan, check_occlusion, check_slicing, slice_face


class RadialCurveExtractor(ScanExtractor):
    """Find the face in each scan, clean it, and cut it into curves that leave the nose tip.

    The nose tip is at the origin, with +y up and +z forward. Curve 0 goes up, and the rest follow
    clockwise as seen from the front. Points are equally spaced along each curve. The result has
    shape (n_scans, n_curves, n_points, 3). A face that is covered by a hand or hair is refused.

    Nothing is learnt, so nothing can leak. Curves are cached by each scan's content, so
    cross-validation reads and slices it once, and only a few scans are in memory at a time.

    Parameters
    ----------
    n_curves : int, default=200
        From 3 to 2,000. The paper gives no counts and no radius: skdsf chose the defaults.
    n_points : int, default=100
        Points on each curve, from 2 to 2,000.
    radius : float, default=90.0
        Curves end on the sphere of this radius about the nose tip, in mm.
    smoothing : float, default=2.5
        The standard deviation of the Gaussian that smooths the surface, in mm.
    fill_nostrils : bool, default=True
        Bridge the nostrils, whose depth in a scan depends more on the scanner than the face.
    mm_per_unit : float, optional
        The scans' unit. By default the fit decides between mm, cm, inches and metres.
    memory : path, optional
        A directory that caches curves between runs, shared by workers. They are biometric data.
    n_jobs : int, optional
        Threads, or the workers of an active joblib backend; -1 means all.

    See Also
    --------
    check_scans : Which scans can be used, and why not.

    Examples
    --------
    >>> from skdsf.datasets import make_faces
    >>> RadialCurveExtractor().transform(make_faces(2, random_state=0).scans).shape
    (2, 200, 100, 3)
    """

    def __init__(
        self,
        n_curves: int = 200,
        n_points: int = 100,
        radius: float = 90.0,
        *,
        smoothing: float = DEFAULT_SMOOTHING_MM,
        fill_nostrils: bool = True,
        mm_per_unit: float | None = None,
        memory: CacheLocation = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_curves = n_curves
        self.n_points = n_points
        self.radius = radius
        self.smoothing = smoothing
        self.fill_nostrils = fill_nostrils
        self.mm_per_unit = mm_per_unit
        self.memory = memory
        self.n_jobs = n_jobs

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the curves."""
        return np.array([f"curve{curve}" for curve in range(self.n_curves)], dtype=object)

    def build_measure(self) -> Measure:
        """Validate the parameters, and return the function from a located scan to its curves."""
        settings = check_slicing(self.n_curves, self.n_points, self.radius, self.smoothing, None)
        settings["fill_nostrils"] = bool(self.fill_nostrils)
        return functools.partial(_measure_curves, **settings)

    def build_checks(self) -> list[Measure]:
        """Return the check for a hand or hair, which the curves would treat as skin."""
        return [functools.partial(_check_occlusion)]


def _check_occlusion(scan: Scan) -> dict[str, Any]:
    check_occlusion(scan)
    return {"passed": True}  # an empty record would be a cache miss


def _measure_curves(scan: Scan, **settings: Any) -> dict[str, Any]:
    slices = slice_face(scan, **settings)
    return {"points": slices.curves, "filled": slices.filled, "missing": slices.missing}
