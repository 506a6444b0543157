"""Voxel sampling of a scan's surface, and detection of nose-like protrusions."""

import math

import numpy as np

from skdsf.runtime import kernel
from skdsf.surface._scan import Scan

CELL_MM = 7.0  # fine enough to resolve a nose, and a head fills only about 3,000 cells
_RADIUS_MM = 24.0  # about the size of a nose
_MIN_SEPARATION_MM = 12.0  # protrusions closer than this are duplicates
_MIN_NEIGHBOURS = 10  # a quarter of what a flat sheet has in the ball
_MAX_EDGE = 12  # in cells; longer triangles are walls or bridge gaps, and are not skin
_MIN_EDGE = 0.8  # in cells; a smaller triangle's own corners fill the cells that it touches
_SAMPLES_PER_CELL = 1.5  # of a larger one's edge, so that its samples skip no cell
_MIN_PROTRUSION_MM = 1.5
_BITS = 20  # for each coordinate of a cell's key


def sample_surface(scan: Scan, origin: np.ndarray, mm_per_unit: float) -> np.ndarray:
    """Return the surface's mean point in each cell of a grid, in mm from `origin`, sorted by x."""
    triangles = _NO_TRIANGLES if scan.triangles is None else scan.triangles
    capacity = 1 << 15
    while True:
        keys, sums = np.zeros(2 * capacity, np.int64), np.zeros((2 * capacity, 4))
        if _sum_cells(scan.vertices, triangles, origin, mm_per_unit / CELL_MM, keys, sums):
            sums = sums[keys != 0]
            points = CELL_MM * sums[:, :3] / sums[:, 3:]
            return points[np.argsort(points[:, 0])]
        capacity *= 8


def find_protrusions(points: np.ndarray, limit: int) -> tuple[np.ndarray, np.ndarray]:
    """Return up to `limit` of `points`, most protruding first, and the directions they point in."""
    blocks = np.floor(points / _RADIUS_MM).astype(np.int64) @ [1 << 2 * _BITS, 1 << _BITS, 1]
    order = np.argsort(blocks)
    points, blocks = points[order], blocks[order]
    occupied, block_indices = np.unique(blocks, return_inverse=True)
    # The 27 blocks around a block are 9 runs of the sorted points.
    runs = [(i << 2 * _BITS) + (j << _BITS) for i in (-1, 0, 1) for j in (-1, 0, 1)]
    bounds = np.searchsorted(blocks, np.add.outer(runs, [-1, 2])[..., None] + occupied)
    offsets, protrusion = np.empty_like(points), np.empty(len(points))
    neighbours = np.empty(len(points) + 1, np.uint32)
    _measure_protrusion(points, block_indices, bounds, neighbours, offsets, protrusion)
    ranked = np.flatnonzero(protrusion > _MIN_PROTRUSION_MM)
    ranked = ranked[np.argsort(-protrusion[ranked])]
    selected = ranked[: _suppress_non_maxima(points, ranked, limit)]
    directions = offsets[selected]
    return points[selected], directions / np.linalg.norm(directions, axis=1, keepdims=True)


_NO_TRIANGLES = np.empty((0, 3), np.int32)
_NO_TRIANGLES.flags.writeable = False  # like Scan.triangles, so that the kernel compiles once


@kernel
def _sum_cells(
    vertices: np.ndarray,
    triangles: np.ndarray,
    origin: np.ndarray,
    scale: float,
    keys: np.ndarray,
    sums: np.ndarray,
) -> bool:
    """Add the vertices, and points spread over large triangles, to a hash table of cells.

    Returns False if the table is too small.
    """
    v, n_cells = vertices, 0
    for item in range(len(v) + len(triangles)):
        a = b = c = item
        n = 1
        if item >= len(v):
            t = item - len(v)
            a, b, c = triangles[t, 0], triangles[t, 1], triangles[t, 2]
            span = 0.0
            for k in range(3):
                span = max(span, max(v[a, k], v[b, k], v[c, k]) - min(v[a, k], v[b, k], v[c, k]))
            if not _MIN_EDGE < span * scale < _MAX_EDGE:
                continue
            n = int(_SAMPLES_PER_CELL * span * scale)
        for i in range(n):
            for j in range(n - i):
                p, q = (i + 1 / 3) / n, (j + 1 / 3) / n
                x = v[a, 0] + p * (v[b, 0] - v[a, 0]) + q * (v[c, 0] - v[a, 0]) - origin[0]
                y = v[a, 1] + p * (v[b, 1] - v[a, 1]) + q * (v[c, 1] - v[a, 1]) - origin[1]
                z = v[a, 2] + p * (v[b, 2] - v[a, 2]) + q * (v[c, 2] - v[a, 2]) - origin[2]
                x, y, z = scale * x, scale * y, scale * z
                half = 1 << (_BITS - 1)
                if max(abs(x), abs(y), abs(z)) >= half - 1:
                    continue
                ix, iy, iz = int(x + half), int(y + half), int(z + half)
                key = (ix << 2 * _BITS) + (iy << _BITS) + iz
                # Three large primes scatter neighbouring cells over the table.
                slot = (ix * 73856093 ^ iy * 19349663 ^ iz * 83492791) & (len(keys) - 1)
                while keys[slot] != key and keys[slot] != 0:
                    slot = (slot + 1) & (len(keys) - 1)
                if keys[slot] == 0:
                    keys[slot] = key
                    n_cells += 1
                    if 2 * n_cells > len(keys):
                        return False
                sums[slot, 0] += x
                sums[slot, 1] += y
                sums[slot, 2] += z
                sums[slot, 3] += 1
    return True


@kernel
def _measure_protrusion(
    points: np.ndarray,
    block_indices: np.ndarray,
    bounds: np.ndarray,
    neighbours: np.ndarray,
    offsets: np.ndarray,
    protrusion: np.ndarray,
) -> None:
    """Write each point's distance from its neighbours' mean, weighted by their sphericity.

    A point on the edge of a sheet is as far from that mean as a nose tip, but has sphericity 0.
    """
    for i in range(len(points)):
        a, b, c, n = points[i, 0], points[i, 1], points[i, 2], 0
        for run in range(9):
            for j in range(bounds[run, 0, block_indices[i]], bounds[run, 1, block_indices[i]]):
                k = neighbours[np.uint32(n)] = np.uint32(j)
                x, y, z = a - points[k, 0], b - points[k, 1], c - points[k, 2]
                n += x * x + y * y + z * z < _RADIUS_MM**2  # a branch would mispredict
        sx = sy = sz = xx = yy = zz = xy = xz = yz = 0.0
        for j in range(n):
            k = neighbours[j]
            x, y, z = a - points[k, 0], b - points[k, 1], c - points[k, 2]
            sx, sy, sz = sx + x, sy + y, sz + z
            xx, yy, zz = xx + x * x, yy + y * y, zz + z * z
            xy, xz, yz = xy + x * y, xz + x * z, yz + y * z
        x, y, z = sx / n, sy / n, sz / n
        xx, yy, zz = xx / n - x * x, yy / n - y * y, zz / n - z * z
        xy, xz, yz = xy / n - x * y, xz / n - x * z, yz / n - y * z
        determinant = xx * (yy * zz - yz * yz) - xy * (xy * zz - yz * xz) + xz * (xy * yz - yy * xz)
        variance = (xx + yy + zz) / 3 + 1e-9
        sphericity = math.sqrt(max(determinant, 0.0) / (variance * variance * variance))
        offsets[i, 0], offsets[i, 1], offsets[i, 2] = x, y, z
        score = math.sqrt(x * x + y * y + z * z) * sphericity
        protrusion[i] = score if n >= _MIN_NEIGHBOURS else 0.0


@kernel
def _suppress_non_maxima(points: np.ndarray, ranked: np.ndarray, limit: int) -> int:
    """Move the local maxima to the front of `ranked`, and return their number."""
    n_maxima = 0
    for i in ranked:
        is_maximum = n_maxima < limit
        k = 0
        while is_maximum and k < n_maxima:
            x = points[i, 0] - points[ranked[k], 0]
            y = points[i, 1] - points[ranked[k], 1]
            z = points[i, 2] - points[ranked[k], 2]
            is_maximum = x * x + y * y + z * z > _MIN_SEPARATION_MM**2
            k += 1
        if is_maximum:
            ranked[n_maxima] = i
            n_maxima += 1
    return n_maxima
