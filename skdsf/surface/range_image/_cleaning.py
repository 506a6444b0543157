"""Cleaning of a range image: segmentation of the face, spike removal and inpainting."""

from functools import lru_cache

import numpy as np
from scipy.ndimage import gaussian_filter

from skdsf.runtime import kernel
from skdsf.surface._face_model import build_mean_mesh
from skdsf.surface._scan import FaceFrame, Scan
from skdsf.surface.range_image._inpainting import fill_holes
from skdsf.surface.range_image._morphology import close_valleys, dilate, erode
from skdsf.surface.range_image._projection import FOCAL, MIDDLE, SIZE, render_range_image

_STEP_MM = 4.0  # neighbouring pixels further apart than this lie on different surfaces
_GAP_PIXELS = 8  # the surface is followed across gaps up to this wide,
_GAP_SLOPE = 0.7  # and may rise or fall by this many more mm for each pixel of the gap
_SEED_WINDOW = (np.s_[SIZE // 2 - 10 : SIZE // 2 + 10],) * 2
_NOSTRIL_WINDOW = np.s_[SIZE // 2 - 20 : SIZE // 2 + 8, SIZE // 2 - 24 : SIZE // 2 + 24]
_SEED_MM = 20.0  # how far from the expected tip its pixels may lie
# Higher pixels of the tip may be spikes; lower ones, the nostrils' lining seen through a hole.
_SEED_QUANTILE = 0.85
_MIN_RANGE_RATIO = 0.5  # to the mean face's range; a deeper surface is the mouth's lining
_STRAND_HEIGHT_MM = 6.0  # a strand is no wider than a gap, and protrudes by this much
_SPIKE_PIXELS = 3  # half the width of the widest spike
_SPIKE_MM = 2.0
_UNCROPPED_RADIUS_MM = 300.0  # a radius that crops nothing
_FEATURE_PIXELS = 5  # a blur that removes eyelids and lips

# An oval below the tip holds the nostrils of a large adult.
_NOSE_BASE_MM = (22.0, 11.0)  # its half width and half height
_NOSE_BASE_DROP_MM = 8.0
_NOSTRIL_MM = 12.0  # a pit in it that is no wider than this is a nostril
_NOSE_WINDOW = np.s_[SIZE // 2 - 40 : SIZE // 2 + 24, SIZE // 2 - 44 : SIZE // 2 + 44]


def clean_image(
    scan: Scan, frame: FaceFrame, depth: float, radius: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the face's inpainted range image, and masks of measured pixels and removed spikes."""
    image = render_range_image(scan, frame, depth, radius)
    if scan.triangles is None:  # teeth and eyeballs show between a sparse cloud's points
        image[image < close_gaps(image) - _STEP_MM] = 0
    baseline = _smooth_mean_face(depth)
    image[_find_strands(image) | (image < _MIN_RANGE_RATIO * baseline)] = 0
    is_measured = _find_tip_component(image, depth)
    if not is_measured.any():
        return baseline, is_measured, is_measured
    surface = baseline + fill_holes(image - baseline, is_measured)
    spikes = _find_spikes(surface) & is_measured
    if spikes.any() and (is_measured & ~spikes).any():
        is_measured &= ~spikes
        surface = baseline + fill_holes(image - baseline, is_measured)
    if scan.triangles is None:  # the gaps between a cloud's points are not holes
        is_measured = close_gaps(is_measured)
    return surface, is_measured, spikes


def close_gaps(image: np.ndarray) -> np.ndarray:
    """Return the range image or mask of a point cloud, with the gaps between its points closed."""
    return close_valleys(image, _GAP_PIXELS // 2)


def bridge_nostrils(surface: np.ndarray, depth: float) -> np.ndarray:
    """Return an inpainted range image with each nostril raised to the level of its rim.

    One scanner sees deep into a nostril, and another leaves a hole or a dimple. A curve that dips
    into one is up to 20 mm longer, which moves every point along it.
    """
    closed = close_valleys(surface[_NOSE_WINDOW], round(_NOSTRIL_MM / 2 * FOCAL / depth))
    bridged = surface.copy()
    bridged[_NOSE_WINDOW] += _compute_nostril_weights(depth) * (closed - surface[_NOSE_WINDOW])
    return bridged


@lru_cache(maxsize=4)
def _compute_nostril_weights(depth: float) -> np.ndarray:
    """Return 1 for the pixels of the oval that holds the nostrils, fading to 0 around it."""
    y, x = depth / FOCAL * (np.mgrid[_NOSE_WINDOW] - MIDDLE)
    in_oval = np.hypot(x / _NOSE_BASE_MM[0], (y + _NOSE_BASE_DROP_MM) / _NOSE_BASE_MM[1])
    return np.interp(in_oval, [1, 1.25], [1, 0])


@lru_cache(maxsize=4)
def render_mean_face(depth: float) -> np.ndarray:
    """Return the range image of the mean face."""
    frame = FaceFrame([0, 0, 0], [0, 0, 1], [0, 1, 0])
    image = render_range_image(Scan(*build_mean_mesh(10_000)), frame, depth, _UNCROPPED_RADIUS_MM)
    return fill_holes(image, image > 0).astype(float)


@lru_cache(maxsize=4)
def _smooth_mean_face(depth: float) -> np.ndarray:
    """Return the mean face, blurred so that inpainting adds no facial features."""
    return gaussian_filter(render_mean_face(depth), _FEATURE_PIXELS, mode="nearest")


def _find_tip_component(image: np.ndarray, depth: float) -> np.ndarray:
    """Return the pixels that can be reached from the nose tip without a jump in range.

    This drops loose pieces, things in front of the face and surfaces visible through a hole.
    """
    distances = np.full((SIZE, SIZE), _GAP_PIXELS + 1, np.int8)
    distances[[0, -1]] = distances[:, [0, -1]] = -1  # never entered
    near_tip = image[_SEED_WINDOW][np.abs(image[_SEED_WINDOW] - depth) < _SEED_MM]
    if near_tip.size:
        top = np.sort(near_tip)[round(_SEED_QUANTILE * (near_tip.size - 1))]
        distances[_SEED_WINDOW][np.abs(image[_SEED_WINDOW] - top) < 1] = 0
    queue = np.empty((_GAP_PIXELS + 2) * image.size, np.int32)
    _flood_fill(image.ravel(), np.empty(image.size), distances.ravel(), queue)
    return distances == 0


def _find_strands(image: np.ndarray) -> np.ndarray:
    """Return the pixels of thin objects, such as spectacle frames, that disconnect the skin."""
    radius = _GAP_PIXELS // 2
    opened = dilate(erode(np.where(image > 0, image, np.inf), radius), radius)
    strands = image > opened + _STRAND_HEIGHT_MM
    strands[_NOSTRIL_WINDOW] = False  # their rims are as thin
    return dilate(strands, 2)


def _find_spikes(image: np.ndarray) -> np.ndarray:
    """Return the pixels on or beside peaks and pits too sharp for skin, which has only ridges."""
    is_spike = np.zeros(image.shape, bool)
    _mark_spikes(image, is_spike)
    return dilate(is_spike, _SPIKE_PIXELS)


@kernel
def _mark_spikes(image: np.ndarray, is_spike: np.ndarray) -> None:
    """Mark the pixels that lie well above, or well below, the skin on all four sides of them."""
    k = _SPIKE_PIXELS
    for i in range(k, SIZE - k):
        for j in range(SIZE - 2 * k):  # counting from 0 lets the compiler vectorize
            below, above = image[i - k, j + k], image[i + k, j + k]
            left, centre, right = image[i, j], image[i, j + k], image[i, j + 2 * k]
            is_peak = centre > max(below, above, left, right) + _SPIKE_MM
            is_spike[i, j + k] = is_peak | (centre < min(below, above, left, right) - _SPIKE_MM)


@kernel
def _flood_fill(
    image: np.ndarray, ranges: np.ndarray, distances: np.ndarray, queue: np.ndarray
) -> None:
    """Flood-fill from the pixels with `distances` 0, writing each distance to the surface.

    `ranges` holds the range of the accepted pixel from which each one was reached.
    """
    n_queued = 0
    for pixel in range(len(distances)):
        if distances[pixel] == 0:
            queue[n_queued], ranges[pixel] = pixel, image[pixel]
            n_queued += 1
    head = 0
    while head < n_queued:
        centre = queue[head]
        head += 1
        for neighbour in (centre - 1, centre + 1, centre - SIZE, centre + SIZE):
            if distances[neighbour] <= 0:
                continue
            if image[neighbour] == 0:
                if distances[neighbour] <= distances[centre] + 1:
                    continue
                distances[neighbour], ranges[neighbour] = (distances[centre] + 1, ranges[centre])
            elif abs(image[neighbour] - ranges[centre]) < _STEP_MM + _GAP_SLOPE * distances[centre]:
                distances[neighbour], ranges[neighbour] = 0, image[neighbour]
            else:
                continue
            queue[n_queued] = neighbour
            n_queued += 1
