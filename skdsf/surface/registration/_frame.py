"""Refinement of a located face's pose and size, ahead of registration."""

import numpy as np

from skdsf.surface import range_image
from skdsf.surface._scan import FaceFrame, Scan
from skdsf.surface.location import (
    FLEXIBLE,
    RIGID,
    SIMILAR,
    Fits,
    compute_softmax_mean,
    refine_poses,
)
from skdsf.surface.range_image import DEPTH_MM, SIZE, unproject_pixels

_RADIUS_MM = 150.0  # from the nose tip; covers the largest initial size
_TIP_ERROR_MM = 14.0  # the maximum error of an approximate nose tip
# A foremost point further from the tip is on a lip that protrudes beyond the nose.
_MAX_SHIFT_MM, _MAX_FLAT_SHIFT_MM = 9.0, 6.5
# Parts of the range image, whose pixels are about 1 mm wide.
_TIP_WINDOW = (np.s_[SIZE // 2 - 16 : SIZE // 2 + 16],) * 2
_STRIDE = 4
# Each step of a fit has a tolerance in mm, which decreases as the fit converges.
_POSE_STEPS = (RIGID, [10.0, 8.0]), (SIMILAR, [8.0, 6.0, 5.0, 4.0])
_TRAIT_STEPS = [6.0, 5.0, 4.0, 4.0]
_PSEUDOCOUNT = 20  # added to each fit's point count, to penalize fits to few points
# Before its traits are free, a small face can match an adult's nose and cheeks better than an adult
# face does. Below this size, the adult start is therefore fitted too, and wins if clearly closer.
_MAX_SMALL_SIZE, _MIN_ADULT_ADVANTAGE = 0.8, 0.08


def render_closed_image(scan: Scan, frame: FaceFrame, radius: float = _RADIUS_MM) -> np.ndarray:
    """Return the range image within `radius` mm of the tip, without the gaps of a point cloud."""
    image = range_image.render_range_image(scan, frame, DEPTH_MM, radius)
    return range_image.close_gaps(image) if scan.triangles is None else image


def fit_mean_face(
    image: np.ndarray, start_sizes: np.ndarray, stride: int = _STRIDE, retrusion: float = 0.0
) -> Fits:
    """Return the best fit from `start_sizes` to every `stride`-th pixel of a range `image`."""
    points, area = unproject_pixels(image, np.s_[::stride, ::stride], image > 0), stride**2
    fits = Fits.from_sizes(start_sizes)
    for n_unknowns, tolerances in _POSE_STEPS:
        fits, inliers = refine_poses(fits, points, n_unknowns, tolerances, area, retrusion)

    def fit_traits(start: int) -> tuple[Fits, float]:
        fit, counts = refine_poses(
            fits.take(np.array([start])), points, FLEXIBLE, _TRAIT_STEPS, area, retrusion
        )
        return fit, float(counts.matched[0] / (counts.total[0] + _PSEUDOCOUNT))

    best, score = fit_traits(int(np.argmax(inliers.matched / (inliers.total + _PSEUDOCOUNT))))
    if best.size[0] < _MAX_SMALL_SIZE:
        adult, adult_score = fit_traits(int(np.abs(start_sizes - 1).argmin()))
        if adult_score > score + _MIN_ADULT_ADVANTAGE:
            return adult
    return best


def refine_frame(scan: Scan, frame: FaceFrame, start_sizes: np.ndarray) -> FaceFrame:
    """Return `frame` refined and scaled, by fitting the mean face from each of `start_sizes`."""
    image = render_closed_image(scan, frame)
    best = fit_mean_face(image, start_sizes)
    _, up, forward = best.linear[0] @ frame.axes
    # The fitted tip is biased on a short or long nose, so the tip is the scan's own foremost point.
    candidates = unproject_pixels(image, _TIP_WINDOW, image > 0)
    near_tip = candidates[np.vecdot(candidates, candidates) < _TIP_ERROR_MM**2]
    tip = best.tip[0]
    if len(near_tip):
        tip = compute_softmax_mean(near_tip, near_tip @ best.linear[0, 2])
        if np.linalg.norm(tip) > (_MAX_FLAT_SHIFT_MM if best.has_flat_nose[0] else _MAX_SHIFT_MM):
            tip = np.zeros(3)
    return FaceFrame(frame.to_scan(tip), forward, up, frame.mm_per_unit / best.size[0])
