"""Checks of a subject's repeat scans: exports of one capture, and scans of another person."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist, squareform

from skdsf.study._descriptors import N_POINTS, FacePoints
from skdsf.study._inspection import AXIS_COLUMNS
from skdsf.study._outliers import Outlier

# Rms differences in height. Exports of one capture differ by up to the first if their triangles
# differ, and by up to the second otherwise.
_MAX_EXPORT_MM, _MAX_SAME_MESH_MM = 0.2, 0.04
_MAX_EXPORT_RADIANS = 0.005
_MIN_SPACING_CHANGE = 0.02

_MIN_SUBJECTS = 5  # to estimate the distance between subjects, or between repeats
_N_REFERENCE_PAIRS = 8  # for each subject
_MAX_DISTANCE = 0.55  # between repeats, as a fraction of the median distance between subjects
# The limit is also a multiple of the median distance between repeats: a + b log(n_repeats).
_REPEAT_RATIO_INTERCEPT, _REPEAT_RATIO_SLOPE = 1.5, 0.4
_MIN_IDENTITY_RATIO = 0.75  # to the whole face's distance; it is 1 for two people
_MAX_GROWTH = 0.05  # log size; a child who has grown by more has another shape
_MAX_ESTIMATED_DIFFERENCE = 0.1  # scans that cover different regions are not comparable


def _iter_repeats(subjects: np.ndarray) -> Iterator[np.ndarray]:
    indices = pd.Series(subjects).groupby(subjects, sort=False).indices
    return (rows for rows in indices.values() if len(rows) > 1)


def find_repeated_captures(
    points: FacePoints, quality: pd.DataFrame, keys: np.ndarray
) -> dict[int, int]:
    """Map each row that is a further export of a capture to the row that is kept: its finest mesh.

    Only rows with equal `keys` are compared. `quality` is indexed from 0.
    """
    repeats = list(_iter_repeats(keys))
    if not repeats:
        return {}
    heights = points.compute_heights() / np.sqrt(N_POINTS)
    copies: dict[int, int] = {}
    # An export may exchange or negate the axes.
    axes = np.sort(abs(quality[AXIS_COLUMNS].to_numpy(float)).reshape(-1, 2, 3)).reshape(-1, 6)
    is_cloud, spacings = (quality["kind"] == "cloud").to_numpy(), quality["spacing_mm"].to_numpy()
    suffixes = quality["scan"].astype(str).str.extract(r"(\.[a-zA-Z]\w*)$")[0].fillna("")
    formats = quality.groupby([suffixes, "mm_per_unit"]).ngroup().to_numpy()
    originals = pd.factorize(quality["duplicate_of"].fillna(quality["scan"]))[0]
    is_duplicate = quality["duplicate_of"].notna().to_numpy()
    for rows in repeats:
        a, b = rows[:, None], rows[None]
        distances = cdist(heights[rows], heights[rows])
        has_same_pose = abs(axes[a] - axes[b]).max(axis=-1) < _MAX_EXPORT_RADIANS  # not if NaN
        is_resampled = abs(np.log(spacings[a] / spacings[b])) > _MIN_SPACING_CHANGE
        is_converted = is_resampled | (formats[a] != formats[b]) | (distances < _MAX_SAME_MESH_MM)
        is_export = (is_cloud[a] != is_cloud[b]) | (has_same_pose & is_converted)
        is_copy = (originals[a] == originals[b]) & (is_duplicate[a] | is_duplicate[b])
        is_linked = is_copy | (is_export & (distances < _MAX_EXPORT_MM))
        if is_linked.sum() == len(rows):  # only the diagonal
            continue
        captures = connected_components(is_linked, directed=False)[1]
        for exports in (rows[indices] for indices in _iter_repeats(captures)):
            is_coarse = spacings[exports] > (1 + _MIN_SPACING_CHANGE) * spacings[exports].min()
            finest = exports[np.lexsort((is_coarse, is_cloud[exports]))[0]]
            copies |= {int(row): int(finest) for row in exports if row != finest}
    return copies


def find_mismatched_repeats(
    points: FacePoints, quality: pd.DataFrame, subjects: np.ndarray, growth: pd.Series | None
) -> list[Outlier]:
    """Return the scans that differ from their subject's other scans as two people differ."""
    repeats = list(_iter_repeats(subjects))
    first_rows = np.flatnonzero(~pd.Series(subjects).duplicated())
    if not repeats or len(first_rows) < _MIN_SUBJECTS:
        return []
    identity, relief = points.compute_descriptors()[1], points.compute_upper_relief()
    heights = points.compute_shape_heights()
    heights /= heights[first_rows].std(axis=0)

    def compute_distances(a: np.ndarray | int, b: np.ndarray) -> np.ndarray:
        """Return the distances in identity, in upper relief, and over the whole face."""
        first, last = (np.linalg.norm(x[a] - x[b], axis=-1) for x in (identity, heights))
        return np.stack([first, np.median(abs(relief[a] - relief[b]), axis=-1), last], axis=-1)

    shifts = range(1, min(_N_REFERENCE_PAIRS + 1, len(first_rows)))
    between = np.concatenate(
        [compute_distances(first_rows, np.roll(first_rows, k)) for k in shifts]
    )
    scales = np.median(between, axis=0)
    distances = [np.array([compute_distances(k, rows) for k in rows]) / scales for rows in repeats]
    # Each of the first two distances is small for some expressions that raise the other.
    matrices = [pairs[..., :2].min(axis=-1) for pairs in distances]
    threshold = _MAX_DISTANCE
    if len(repeats) >= _MIN_SUBJECTS:
        typical = np.median([np.median(squareform(matrix, checks=False)) for matrix in matrices])
        n_repeats = len(subjects) - len(first_rows)
        ratio = _REPEAT_RATIO_INTERCEPT + _REPEAT_RATIO_SLOPE * np.log(n_repeats)
        threshold = max(threshold, ratio * typical)

    names, estimated = quality["scan"].astype(str).to_numpy(), quality["estimated"].to_numpy()
    log_growth = np.zeros(len(names)) if growth is None else growth.to_numpy()
    outliers = []
    for rows, matrix, pairs in zip(repeats, matrices, distances, strict=True):
        a, b = rows[:, None], rows[None]
        is_linked = (
            (matrix <= threshold)
            | (pairs[..., 0] < _MIN_IDENTITY_RATIO * pairs[..., 2])
            | (abs(log_growth[a] - log_growth[b]) > _MAX_GROWTH)
            | (abs(estimated[a] - estimated[b]) > _MAX_ESTIMATED_DIFFERENCE)
        )
        if is_linked[0, 1:].all():
            continue
        people = connected_components(is_linked, directed=False)[1]
        majority = np.flatnonzero(people == np.bincount(people).argmax())
        for index in np.setdiff1d(np.arange(len(rows)), majority):
            nearest = majority[matrix[index, majority].argmin()]
            other = names[rows[nearest]]
            reason = (
                f"It does not look like the same person as {other}, also of subject "
                f"{subjects[rows[0]]}: they differ {matrix[index, nearest]:.0%} as much as two "
                "subjects typically do."
            )
            outliers.append(Outlier(names[rows[index]], reason, (other,) if len(rows) == 2 else ()))
    return outliers
