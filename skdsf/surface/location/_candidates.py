"""Candidate units and initial poses of the face in a scan, ranked by score."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from skdsf.surface._scan import FaceFrame, Scan
from skdsf.surface.location._nose_matching import match_noses
from skdsf.surface.location._pose_fitting import (
    FLEXIBLE,
    RIGID,
    SIMILAR,
    Fits,
    gather_patches,
    refine_poses,
)
from skdsf.surface.location._protrusions import CELL_MM, find_protrusions, sample_surface

_UNITS = (1.0, 10.0, 25.4, 1000.0)  # mm, cm, inches and metres
# Extents are diagonals of a scan's bounding box.
_MIN_EXTENT_MM, _MAX_EXTENT_MM = 60.0, 30_000.0
_FACE_EXTENT_MM, _BUST_EXTENT_MM = 130.0, 1000.0  # the smallest whole face, and the largest bust
_MAX_EDGE_MM = 25.0  # a typical edge longer than this cannot resolve a nose
_ROOM_EXTENT_MM, _MAX_ROOM_EDGE_MM = 1500.0, 4.0

# The search runs in two rounds, of which a plain scan of a face needs only the first.
_N_FIRST_TIPS, _N_TIPS = 48, 4000
_N_FIRST_POSES, _N_POSES = 4, 32
# For each stage of a fit: the number of free parameters, and each step's tolerance in mm.
_STEPS = (RIGID, [10.0, 8.0]), (SIMILAR, [8.0]), (FLEXIBLE, [6.0] * 3)
_N_BEST_FITS = 3  # of each round's fits

# These come from about 700 real and simulated faces, clean and damaged.
_MIN_NOSE_SIMILARITY = 0.75  # noses reach at least 0.77, and a face at 0.4 of its size at most 0.74
_MIN_SCORE = 0.35  # no fit under 0.5 was a face
_MIN_POINTS, _MIN_NOSE_POINTS = 120, 25  # about half of what a face and a nose have
_MIN_SIZE, _MAX_SIZE = 0.4, 2.5  # beyond these a fit has diverged

_PATCH_MM = 80.0  # around the nose tip: the part of a face that is fitted
_HEAD_MM = 130.0  # the radius of a sphere that holds a head
_HEAD_CENTRE = (0.0, 0.0, -80.0)  # in the face's frame


class CandidatePose(NamedTuple):
    """An approximate pose at which the mean face fits the scan."""

    frame: FaceFrame
    size: float


class UnitSearch:
    """A scan sampled in one unit, with the protrusions on it that may be noses."""

    def __init__(self, scan: Scan, unit: float) -> None:
        self.unit = unit
        tip = scan.nose_tip
        self._origin = np.median(_subsample_rows(scan.vertices), axis=0) if tip is None else tip
        points = sample_surface(scan, self._origin, unit)
        if tip is not None:
            points = points[np.linalg.norm(points, axis=1) < _HEAD_MM]
        self._points = points
        self._tips, self._directions = find_protrusions(points, _N_TIPS)
        self._first_starts, self.similarity = self._match_tips(np.s_[:_N_FIRST_TIPS])

    def iter_poses(self) -> Iterator[CandidatePose]:
        """Yield the poses to refine."""
        yield from self._fit_poses(self._first_starts)
        yield from self._fit_poses(self._match_tips(np.s_[_N_FIRST_TIPS:])[0])

    def iter_other_poses(self, face: FaceFrame, size: float) -> Iterator[CandidatePose]:
        """Yield the poses to refine outside the head of the located `face`."""
        centre = (face.to_scan(size * np.array(_HEAD_CENTRE)) - self._origin) * self.unit
        is_outside = np.linalg.norm(self._tips - centre, axis=1) > size * _HEAD_MM
        # If this nose was not among the first protrusions, another may not be either.
        n_tips = _N_FIRST_TIPS if self.similarity > _MIN_NOSE_SIMILARITY else _N_TIPS
        starts, similarity = self._match_tips(np.flatnonzero(is_outside)[:n_tips])
        if similarity > _MIN_NOSE_SIMILARITY:
            yield from self._fit_poses(starts.take(np.s_[:_N_FIRST_POSES]))

    def _match_tips(self, rows: slice | np.ndarray) -> tuple[Fits, float]:
        return match_noses(self._points, self._tips[rows], self._directions[rows], _N_POSES)

    def _fit_poses(self, starts: Fits) -> Iterator[CandidatePose]:
        for rows in (np.s_[:_N_FIRST_POSES], np.s_[_N_FIRST_POSES:]):
            fits = _select_best_fits(self._points, starts.take(rows))
            for tip, (_, up, forward), size in zip(fits.tip, fits.linear, fits.size, strict=True):
                frame = FaceFrame(self._origin + tip / self.unit, forward, up, self.unit)
                yield CandidatePose(frame, size)


def search_units(scan: Scan) -> Iterator[UnitSearch]:
    """Yield a search in each unit in which the scan could hold a face.

    Smaller units come first, since they leave less surface to search. A unit with no
    nose-like protrusion is deferred: a bust in inches is about as large as a face in cm.
    """
    ordered = np.sort(_subsample_rows(scan.vertices), axis=0)
    extent = float(np.linalg.norm(_get_quantile(ordered, 0.99) - _get_quantile(ordered, 0.01)))
    units = _list_candidate_units(scan, extent)
    deferred: list[tuple[float, UnitSearch | None]] = []
    for unit in units:
        can_defer = any(unit < other < _BUST_EXTENT_MM / extent for other in units)
        search = None if can_defer and unit * extent < _FACE_EXTENT_MM else UnitSearch(scan, unit)
        if search is None or (can_defer and search.similarity < _MIN_NOSE_SIMILARITY):
            deferred.append((unit, search))
        else:
            yield search
    for unit, search in deferred:
        yield search or UnitSearch(scan, unit)


def _list_candidate_units(scan: Scan, extent: float) -> list[float]:
    """Return the units in which the scan is large and fine enough to hold a face."""
    fine_edge = typical_edge = 0.0
    if scan.triangles is not None:
        a, b, c = scan.vertices.take(_subsample_rows(scan.triangles).T, axis=0)
        sides = np.array([b - a, c - b, a - c])
        edges = np.sqrt(np.vecdot(sides, sides))
        fine_edge = float(_get_quantile(np.sort(edges.max(axis=0)), 0.01))
        typical_edge = float(_get_quantile(np.sort(edges[0]), 0.5))
    units: list[float] = []
    for unit in _UNITS:
        # An object in mm, read as cm or inches, is a coarse room that takes seconds to search.
        is_room = unit * extent > _ROOM_EXTENT_MM
        if units and is_room and unit * fine_edge > _MAX_ROOM_EDGE_MM:
            break
        if _MIN_EXTENT_MM < unit * extent < _MAX_EXTENT_MM and unit * typical_edge < _MAX_EDGE_MM:
            units.append(unit)
    return units


def _subsample_rows(rows: np.ndarray) -> np.ndarray:
    return rows[:: len(rows) // 1000 + 1]


def _get_quantile(ordered: np.ndarray, fraction: float) -> np.ndarray:
    """Return a quantile of sorted rows. `np.quantile` takes as long as a step of the search."""
    return ordered[round(fraction * (len(ordered) - 1))]


def _select_best_fits(points: np.ndarray, fits: Fits) -> Fits:
    """Fit the face to the coarse `points` from each pose, and keep the closest."""
    if not len(fits.shift):
        return fits
    patches = gather_patches(points, fits.tip, _PATCH_MM)
    for n_unknowns, tolerances in _STEPS:
        fits, inliers = refine_poses(fits, patches, n_unknowns, tolerances, area=CELL_MM**2)
    # The minimum counts penalize fits that match only a few points.
    on_face = inliers.matched / np.maximum(inliers.total, _MIN_POINTS)
    on_nose = inliers.nose_matched / np.maximum(inliers.nose_total, _MIN_NOSE_POINTS)
    score = on_face * on_nose
    score[(fits.size < _MIN_SIZE) | (fits.size > _MAX_SIZE)] = 0
    order = np.argsort(-score)
    return fits.take(order[score[order] > _MIN_SCORE]).drop_duplicates().take(np.s_[:_N_BEST_FITS])
