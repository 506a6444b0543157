"""Refinement of an approximate pose, and scoring of the match as a face."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d, map_coordinates
from scipy.spatial.transform import Rotation

from skdsf.surface import range_image
from skdsf.surface._face_model import (
    HYPOPLASIA_RETRUSION_MM,
    INFANT_RETRUSION_MM,
    compute_face_weights,
    compute_flattening,
    compute_trait_modes,
)
from skdsf.surface._scan import FaceFrame, Scan
from skdsf.surface.location._pose_fitting import FLEXIBLE, Fits, refine_poses
from skdsf.surface.range_image import CENTRE, DEPTH_MM, FOCAL, MIDDLE, SIZE, unproject_pixels

_RADIUS_MM = 105.0  # from the nose tip, on a face of the mean size
_TOLERANCES_MM = (6.0, 6.0, 5.0, 4.0, 4.0, 4.0)  # one for each step of the fit

# Parts of the range image, whose pixels are about 1 mm wide.
_FIT_PIXELS, _FIT_PIXEL_AREA_MM2 = np.s_[::2, ::2], 4.0
_NOSE_WINDOW = np.s_[88:144, 100:140]
_SCORE_PIXELS = np.s_[61:202:3, 49:191:3]  # symmetric about the midline
_ALL_PIXELS = np.ones((SIZE, SIZE), bool)

_TIP_RADIUS_MM = 6.5  # the radius of the tip, of which this fraction must have been scanned:
_MIN_TIP_SCANNED = 0.65
_MIN_NOTCH_MM = 1.5  # between nose and lip; an inpainted nose has none
_NOTCH_SCORES = (0.7, 0.8)  # that minimum falls to 0 between these: a tip can overhang the notch
_CHORD_ENDS_MM = (-np.inf, -20.0)  # on the lip; the window's own end may be in an infant's mouth

# The tip is a soft maximum of height.
_TIP_SLOPE = 0.13  # the height is seen from 7 degrees above
_TIP_PENALTY_MM = 60.0  # a point d mm from the last estimate loses d^2 over this, so it stays near
_TIP_TEMPERATURE_MM = 1.5  # a point this much lower than the highest counts 1 / e as much
# A flat face's lip may protrude beyond its nose. These are heights above the fitted tip.
_LIP_Y_MM = -10.0  # of the lip, which is excluded from the flat face's soft maximum
_MIN_TIP_Y_MM, _MIN_FLAT_TIP_Y_MM = -12.0, -6.0  # a lower estimate has converged to the lip

_RELIEF_SIGMAS = (1, 3)  # in compared pixels; between them lie a nose, an eye and a lip

# Score penalties, tuned so that faces score above ears, chins and clutter.
_ASYMMETRY_PENALTY_PER_MM = 0.08
_TRAIT_PENALTY_PER_SD = 0.15  # beyond one standard deviation
_RESIDUAL_PENALTY_PER_MM = 0.25  # beyond the residual typical of faces:
_TYPICAL_RESIDUAL_MM = 1.5
# A face with less relief also fits clutter better, and part of one fits a mouth and chin.
_FLAT_PENALTIES = {INFANT_RETRUSION_MM: 0.05, HYPOPLASIA_RETRUSION_MM: 0.12}
_MIN_FLAT_COVERAGE = 0.85
_MIN_RETRY_SCORE = 0.5  # of the mean face, for the flat face to be tried; on flat faces it has 0.57
_MAX_ASYMMETRY_MM = 6.0  # at one point, to limit the effect of hair on one side

# A head held level looks this much further down than the mean face fitted to it.
_TO_LEVEL_HEAD = Rotation.from_euler("x", -2, degrees=True).as_matrix()


class Match(NamedTuple):
    """The mean or flat face, fitted to one location in a scan."""

    frame: FaceFrame
    size: float
    coverage: float  # the fraction of the face, mostly the upper face, that was scanned
    score: float  # 1 for the mean face itself
    has_nose: bool  # the tip was scanned, and a notch separates it from the lip
    has_noisy_tip: bool  # much of the tip was removed as spikes, as on a depth camera's scan
    has_flat_nose: bool  # as in infants and midface hypoplasia


def iter_matches(scan: Scan, initial: FaceFrame, size: float) -> Iterator[Match]:
    """Yield the mean face fitted near `initial`, then the best flat face if the nose is flat."""
    scaled = FaceFrame(initial.nose_tip, initial.forward, initial.up, initial.mm_per_unit / size)
    images = range_image.clean_image(scan, scaled, DEPTH_MM, _RADIUS_MM)
    match = _fit_model(images, scaled, initial.mm_per_unit, retrusion=0.0)
    yield match
    if match.has_flat_nose and match.score > _MIN_RETRY_SCORE:
        match, penalty = max(
            (
                (_fit_model(images, scaled, initial.mm_per_unit, retrusion), penalty)
                for retrusion, penalty in _FLAT_PENALTIES.items()
            ),
            key=lambda pair: pair[0].score,
        )
        if match.coverage > _MIN_FLAT_COVERAGE:
            yield match._replace(score=match.score - penalty)


def _fit_model(
    images: tuple[np.ndarray, ...], scaled: FaceFrame, mm_per_unit: float, retrusion: float
) -> Match:
    """Fit a face, with its traits free, to the `images` of `clean_image` in the `scaled` frame."""
    surface, is_measured, spikes = images
    start = Fits.from_sizes(np.ones(1))
    points = unproject_pixels(surface, _FIT_PIXELS, is_measured)
    fit, inliers = refine_poses(
        start, points, FLEXIBLE, _TOLERANCES_MM, _FIT_PIXEL_AREA_MM2, retrusion
    )
    axes = _TO_LEVEL_HEAD @ fit.linear[0] * fit.size[0]
    nose = (unproject_pixels(surface, _NOSE_WINDOW, _ALL_PIXELS) - fit.tip[0]) @ axes.T
    apex = _estimate_nose_tip(nose, _LIP_Y_MM if retrusion else -np.inf)
    tip = scaled.to_scan(fit.tip[0] + apex @ axes)
    _, up, forward = axes @ scaled.axes
    size = fit.size[0] * mm_per_unit / scaled.mm_per_unit
    # The uniform residual that would give the same inlier count.
    ratio = (inliers.total[0] + 1e-9) / (inliers.matched[0] + 1e-9)
    residual = _TOLERANCES_MM[-1] * np.sqrt(np.sqrt(ratio) - 1)
    frame = FaceFrame(tip, forward, up, mm_per_unit, residual=size * residual)
    coverage, score = _score_match(surface, is_measured, fit, residual, retrusion)
    on_tip = _is_on_tip(nose, apex)
    min_notch = np.interp(score, _NOTCH_SCORES, [_MIN_NOTCH_MM, 0])
    has_notch = any(_measure_notch_depth(nose - apex, y) > min_notch for y in _CHORD_ENDS_MM)
    has_flat_nose = retrusion > 0 or fit.has_flat_nose[0]
    is_above_lip = apex[1] > (_MIN_FLAT_TIP_Y_MM if has_flat_nose else _MIN_TIP_Y_MM)
    has_nose = _is_scanned(on_tip, is_measured | spikes) and has_notch and is_above_lip
    has_flat_nose |= apex[1] < _MIN_FLAT_TIP_Y_MM  # a fit that slid to the lip has biased traits
    has_noisy_tip = not _is_scanned(on_tip, is_measured)
    return Match(frame, size, coverage, score, has_nose, has_noisy_tip, has_flat_nose)


def _estimate_nose_tip(nose: np.ndarray, min_y: float) -> np.ndarray:
    """Return the nose tip, from points around the fitted face's that are above `min_y`.

    The foremost point may be a pouting lip, or be unstable on a blunt nose. So the tip is a soft
    maximum, in a direction tilted slightly upwards, iterated from the fitted tip.
    """
    nose = nose[nose[:, 1] >= min(min_y, nose[:, 1].max())]
    x, y, z = nose.T
    tip = np.array([0.0, 3.0, 0.0])
    for _ in range(3):
        height = z + _TIP_SLOPE * y - (x**2 + (y - tip[1]) ** 2) / _TIP_PENALTY_MM
        tip = compute_softmax_mean(nose, height / _TIP_TEMPERATURE_MM)
    squared = (x - tip[0]) ** 2 + (y - tip[1]) ** 2
    tip[2] = compute_softmax_mean(z, -squared / 2)  # project onto the surface
    return tip


def compute_softmax_mean(values: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return the mean of `values`, each weighted by the exponential of its score."""
    weights = np.exp(scores - scores.max())
    return weights @ values / weights.sum()


def _is_on_tip(nose: np.ndarray, apex: np.ndarray) -> np.ndarray:
    """Return the points above the nostrils that are near the fitted tip or the measured one."""
    x, y, _ = nose.T
    squared = np.minimum(x**2 + y**2, (x - apex[0]) ** 2 + (y - apex[1]) ** 2)
    return (squared < _TIP_RADIUS_MM**2) & (y > min(apex[1], 0) - 1)


def _is_scanned(on_tip: np.ndarray, is_measured: np.ndarray) -> bool:
    """Return whether most of the tip was measured, on one side of the face or the other."""
    on_either_side = is_measured[_NOSE_WINDOW] | is_measured[:, ::-1][_NOSE_WINDOW]
    return on_either_side.ravel()[on_tip].sum() > _MIN_TIP_SCANNED * on_tip.sum()


def _measure_notch_depth(nose: np.ndarray, min_y: float) -> float:
    """Return how far the profile falls behind its chord from the tip, at the origin, to `min_y`."""
    _, y, z = nose[(np.abs(nose[:, 0]) < 2) & (nose[:, 1] < 0) & (nose[:, 1] > min_y)].T
    return float(np.max(y * z[y.argmin()] / y.min() - z)) if len(y) else 0.0


def _score_match(
    surface: np.ndarray, is_measured: np.ndarray, fit: Fits, residual: float, retrusion: float
) -> tuple[float, float]:
    """Return the coverage and the score.

    A flexible face also lies close to an ear or a knee, so the score is not closeness. It is the
    correlation of the surface's relief with the fitted face's, less penalties for asymmetry, for
    traits that few faces have, and for an atypically large `residual`, in mm.
    """
    points, modes, weight = _sample_face(retrusion)
    points = points + (fit.traits[0] @ modes).reshape(points.shape)
    offsets = points - CENTRE
    ranges = np.sqrt(np.vecdot(offsets, offsets))
    posed = (points - fit.shift[0]) @ fit.linear[0] * fit.size[0] ** 2 - CENTRE
    distance = np.sqrt(np.vecdot(posed, posed))
    scale = FOCAL * np.sqrt(2 / (distance * (distance + posed[..., 2]) + 1e-6))
    pixels = [MIDDLE + scale * posed[..., 1], MIDDLE + scale * posed[..., 0]]
    errors = (map_coordinates(surface, pixels, order=1, mode="nearest") - distance) / fit.size[0]
    weights = weight * map_coordinates(is_measured, pixels, order=0)
    observed, expected = _filter_relief(ranges + errors), _filter_relief(ranges)
    norm = np.sqrt(np.vdot(weights, observed**2) * np.vdot(weights, expected**2))
    correlation = np.vdot(weights, observed * expected) / (norm + 1e-9)
    paired = np.minimum(weights, weights[:, ::-1])
    differences = np.minimum(np.abs(errors - errors[:, ::-1]), _MAX_ASYMMETRY_MM)
    asymmetry = np.vdot(paired, differences) / (paired.sum() + 1e-9)
    penalty = (
        _ASYMMETRY_PENALTY_PER_MM * asymmetry
        + _TRAIT_PENALTY_PER_SD * max(np.sqrt(np.mean(fit.traits**2)) - 1, 0)
        + _RESIDUAL_PENALTY_PER_MM * max(residual - _TYPICAL_RESIDUAL_MM, 0)
    )
    return weights.sum() / weight.sum(), correlation - penalty


def _filter_relief(ranges: np.ndarray) -> np.ndarray:
    """Band-pass `ranges` at the scale of a nose, an eye or a lip: a difference of Gaussians."""
    rows, columns = (_build_gaussian_filters(n_pixels) for n_pixels in ranges.shape)
    fine, coarse = rows @ ranges @ columns.mT
    return fine - coarse


@cache
def _build_gaussian_filters(n_pixels: int) -> np.ndarray:
    """Return a filter matrix for each of `_RELIEF_SIGMAS`, which is faster on a small image."""
    return np.array([gaussian_filter1d(np.eye(n_pixels), sd, axis=0) for sd in _RELIEF_SIGMAS])


@cache
def _sample_face(retrusion: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return points of the mean or flat face, each trait's displacements, and their weights."""
    points = unproject_pixels(range_image.render_mean_face(DEPTH_MM), _SCORE_PIXELS, _ALL_PIXELS)
    points = points.reshape(*_ALL_PIXELS[_SCORE_PIXELS].shape, 3)
    x, y = points[..., 0], points[..., 1]
    modes = np.array([mode.ravel() for mode in compute_trait_modes(points).values()])
    rigidity = np.interp(y, [-27, -7], [0.15, 1])  # expressions move the mouth
    return (
        points + compute_flattening(points, retrusion),
        modes,
        compute_face_weights(x, y) * rigidity,
    )
