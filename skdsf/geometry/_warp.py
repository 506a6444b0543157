"""The warp that best matches one SRVF to another, by dynamic programming."""

import numpy as np

from skdsf.geometry._stencil import LANES, MAX_STEP, RING_SIZE, STEPS, advance_row
from skdsf.runtime import kernel

_STEP_SIZES = np.array([(step.rows, step.columns) for step in STEPS])
_BAND_FRACTION = 0.25  # half-width of the band, as a fraction of n_segments
_MIN_BAND = 12


def find_best_warps(qa: np.ndarray, qb: np.ndarray) -> np.ndarray:
    """Return the warps, (n_pairs, n_points), that best match each `qb` to its `qa`.

    The search is restricted to a band about the identity. If a warp is within `MAX_STEP` of the
    band's edge, the search is repeated for that pair on the full grid.
    """
    n_segments = qa.shape[1]
    band = max(int(_BAND_FRACTION * n_segments), _MIN_BAND)
    warps = _search_band(qa, qb, band)
    deviation = np.abs(warps - np.arange(n_segments + 1)).max(axis=1)
    if (is_near_edge := deviation > band - MAX_STEP).any():
        warps[is_near_edge] = _search_band(qa[is_near_edge], qb[is_near_edge], n_segments)
    return warps / n_segments


def _search_band(qa: np.ndarray, qb: np.ndarray, band: int) -> np.ndarray:
    n_points = qa.shape[1] + 1
    warps = np.empty((len(qa), n_points))
    a, b = _allocate_aligned(2, n_points, 3, LANES)
    gram, score = _allocate_aligned(2, RING_SIZE, MAX_STEP + n_points, LANES)
    choice = np.empty((n_points, n_points, LANES), np.uint8)
    _search_batches(qa, qb, band, warps, (a, b, gram, score, choice))
    return warps


def _allocate_aligned(*shape: int) -> np.ndarray:
    """Return float32 zeros aligned to cache lines; unaligned vector loads take twice as long."""
    size = int(np.prod(shape))
    buffer = np.zeros(size + LANES, np.float32)
    offset = -buffer.ctypes.data % (4 * LANES) // 4
    return buffer[offset : offset + size].reshape(shape)


@kernel
def _search_batches(
    qa: np.ndarray, qb: np.ndarray, band: int, warps: np.ndarray, tables: tuple[np.ndarray, ...]
) -> None:
    a, b, gram, score, choice = tables
    n_pairs, n, _ = qa.shape
    for first in range(0, n_pairs, LANES):
        n_lanes = min(LANES, n_pairs - first)
        for lane in range(n_lanes):
            for i in range(n):
                for axis in range(3):
                    a[i + 1, axis, lane] = qa[first + lane, i, axis]
                    b[i + 1, axis, lane] = qb[first + lane, i, axis]
        starts = np.zeros(RING_SIZE, np.intp)
        for row in range(RING_SIZE):
            _clear_row(gram, score, row, 0, gram.shape[1])
        for lane in range(LANES):
            score[0, MAX_STEP, lane] = 0
        for i in range(1, n + 1):
            # The cells that a path of bounded slope from (0, 0) to (n, n) can cross.
            start = max(i - band, (i - 1) // MAX_STEP + 1, n - (n - i + 1) * MAX_STEP + 1)
            last = min(i + band, i * MAX_STEP, n - (n - i) // MAX_STEP)
            # `start` never decreases, so the reused buffer row is stale only to the left of it.
            row = i % RING_SIZE
            _clear_row(gram, score, row, MAX_STEP + starts[row], MAX_STEP + start)
            starts[row] = start
            advance_row(tables, i, start, last + 1)
        for lane in range(n_lanes):
            i = j = n
            while i > 0:
                step = choice[i, j, lane]
                rows, columns = _STEP_SIZES[step, 0], _STEP_SIZES[step, 1]
                for offset in range(rows):
                    warps[first + lane, i - offset] = j - offset * columns / rows
                i, j = i - rows, j - columns
            warps[first + lane, 0] = 0


@kernel
def _clear_row(gram: np.ndarray, score: np.ndarray, row: int, start: int, stop: int) -> None:
    for j in range(start, stop):
        for lane in range(LANES):
            gram[row, j, lane] = -np.inf
        for lane in range(LANES):
            score[row, j, lane] = -np.inf
