"""Guides: landmarks that the user placed on a scan. Their checks, and the fit that they select."""

from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import ArrayLike

from skdsf.surface._default_template import face_template
from skdsf.surface._scan import FaceFrame, Scan, ScanError
from skdsf.surface._template import FaceTemplate
from skdsf.surface.location import locate_face
from skdsf.surface.registration._sampling import Grid, downsample_surface
from skdsf.surface.registration._scan_fit import ScanFit, get_landmark_positions
from skdsf.surface.registration._warping import TOLERANCE_MM, warp_fit

type Guides = dict[str, np.ndarray]

_MAX_CORRECTION_MM = 20.0  # a fit with a landmark further from its guide is discarded
_MAX_OFF_SCAN_MM = 5.0
_MIN_SPREAD_MM = 3.0  # guides nearer to one line, in root mean square, determine no pose
_UNITS = np.array([1.0, 10.0, 25.4, 1000.0])  # mm, cm, inches and metres


def check_guides(
    guides: Mapping[str, ArrayLike] | None, scan: Scan, template: FaceTemplate
) -> Guides:
    """Return `guides`, by default those of `scan`, or raise ValueError for an invalid one."""
    if not isinstance(guides, Mapping | None):
        raise TypeError(f"guides must map landmark names to points, not {type(guides).__name__}.")
    points = (scan if guides is None else scan.with_guides(guides)).guides or {}
    for name in points:
        known = dict.fromkeys(face_template("full").landmark_names + template.landmark_names)
        if name not in known:
            raise ValueError(
                f"guides has the unknown landmark {name!r}. The names are {', '.join(known)}."
            )
    return points


def fit_guided_scan(
    scan: Scan,
    template: FaceTemplate,
    guides: Guides,
    mm_per_unit: float | None,
    fit_frame: Callable[[FaceFrame], ScanFit],
) -> ScanFit:
    """Return a fit whose landmarks meet `guides`. `fit_frame` fits `template` at a given frame.

    The automatic fit is corrected if it is near the guides. Otherwise they locate the face.
    """
    try:
        fit = fit_frame(locate_face(scan, mm_per_unit=mm_per_unit))
    except ScanError as error:
        reason = error.reason
    else:
        moved = _select_guides(guides, fit, TOLERANCE_MM)
        _check_on_scan(scan, moved, fit.frame.mm_per_unit)
        _check_sides(scan, moved, fit)
        distant = _select_guides(guides, fit, _MAX_CORRECTION_MM)
        if not distant:
            return warp_fit(fit, guides) if moved else fit
        # The unchanged guides are landmarks of the discarded fit.
        guides, reason = moved, _describe_distant_guides(distant)

    unit = mm_per_unit if scan.frame is None else scan.frame.mm_per_unit
    frame = _estimate_frame(guides, template, unit)
    if frame is None:
        raise ScanError(scan.name, f"{reason} Three guides that are not collinear locate a face.")
    _check_on_scan(scan, guides, frame.mm_per_unit)
    try:
        fit = fit_frame(frame)
    except ScanError as error:
        advice = "Check the guides too: left and right are the subject's own sides."
        raise ScanError(scan.name, f"{error.reason} {advice}") from None
    if distant := _select_guides(guides, fit, _MAX_CORRECTION_MM):
        raise ScanError(scan.name, _describe_distant_guides(distant))
    return warp_fit(fit, guides)


def _select_guides(guides: Guides, fit: ScanFit, min_distance: float) -> Guides:
    """Return the `guides` that are over `min_distance` mm from their landmarks in `fit`."""
    landmarks = fit.place_all_landmarks()
    return {
        name: point
        for name, point in guides.items()
        if fit.frame.mm_per_unit * np.linalg.norm(point - landmarks[name]) > min_distance
    }


def _describe_distant_guides(guides: Guides) -> str:
    return (
        f"the guides {', '.join(guides)} are over {_MAX_CORRECTION_MM:g} mm from the fitted "
        "landmarks. Check their names."
    )


def _check_on_scan(scan: Scan, guides: Guides, mm_per_unit: float) -> None:
    """Raise ScanError if one of `guides` is far from the surface of `scan`."""
    grid = Grid(cell=1.0, min_radius=0.0, max_radius=_MAX_OFF_SCAN_MM, min_z=-np.inf)
    names = [
        name
        for name, point in guides.items()
        if not len(downsample_surface(mm_per_unit * (scan.vertices - point), scan.triangles, grid))
    ]
    if names:
        raise ScanError(
            scan.name,
            f"the guides {', '.join(names)} are over {_MAX_OFF_SCAN_MM:g} mm from its surface. "
            "Give them in the scan's own coordinates and unit, or omit them.",
        )


def _check_sides(scan: Scan, guides: Guides, fit: ScanFit) -> None:
    """Raise ScanError if `guides` match the landmarks of `fit` with their sides exchanged."""
    landmarks, swapped = fit.place_all_landmarks(), []
    for name, point in guides.items():
        own, opposite = (
            fit.frame.mm_per_unit * np.linalg.norm(point - landmarks.get(key, np.inf))
            for key in (name, _get_opposite_name(name))
        )
        if opposite < min(own / 2, _MAX_CORRECTION_MM):
            swapped.append(name)
        elif own > _MAX_CORRECTION_MM:  # the fit is wrong, so it does not define the sides
            return
    if swapped:
        raise ScanError(
            scan.name,
            f"left and right are swapped in the guides {', '.join(swapped)}. They are the "
            "subject's own sides, not the viewer's.",
        )


def _get_opposite_name(name: str) -> str:
    stem, _, side = name.rpartition("_")
    return {"left": f"{stem}_right", "right": f"{stem}_left"}.get(side, name)


def _estimate_frame(
    guides: Guides, template: FaceTemplate, mm_per_unit: float | None
) -> FaceFrame | None:
    """Return the frame that superimposes `guides` on `template`, or None if they are collinear."""
    if len(guides) < 3:
        return None
    source, target = np.array(list(guides.values())), get_landmark_positions(guides, template)
    centred_source, centred_target = source - source.mean(axis=0), target - target.mean(axis=0)
    spread = np.linalg.svdvals(centred_target)[1] / np.sqrt(len(guides))
    if spread < _MIN_SPREAD_MM or not np.ptp(source, axis=0).any():
        return None
    left, _, right = np.linalg.svd(centred_target.T @ centred_source)
    left[:, 2] *= np.linalg.det(left @ right)  # excludes a reflection
    axes, scale = left @ right, np.linalg.norm(centred_target) / np.linalg.norm(centred_source)
    tip = guides.get("pronasale", source.mean(axis=0) - target.mean(axis=0) @ axes / scale)
    unit = mm_per_unit or _UNITS[np.abs(np.log(_UNITS / scale)).argmin()]
    return FaceFrame(tip, axes[2], axes[1], unit)
