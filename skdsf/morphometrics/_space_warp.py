"""A smooth displacement field in space, fitted to the displacements of a face mesh.

The field is a sum of Wendland's C2 functions, so it has no crease, and is exactly zero beyond
`SUPPORT_MM` from the mesh. It depends on position alone, so coinciding vertices never separate.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.spatial.distance import cdist

from skdsf.runtime import kernel

SUPPORT_MM = 60.0
MIN_STRETCH = 0.1  # a length that shrinks to this fraction is about to fold
_CELL_MM = 5.0  # one basis function for each occupied cell of a grid
_MAX_CENTRES = 1600  # a larger template gets larger cells
_RIDGE = 0.003  # for a cell of average area
_PROBE_CELL_MM = 4.0
_STEP_MM = 0.25  # of the finite differences
_BLOCK_SIZE = 128  # consecutive points, which in most scans lie close together


class SpaceWarp(NamedTuple):
    """The basis functions' centres and coefficients, in mm."""

    centres: np.ndarray
    coefficients: np.ndarray

    def evaluate(self, points: np.ndarray) -> np.ndarray:
        """Return the displacement of each point."""
        out = np.empty((3, len(points)), np.float32)
        columns = np.ascontiguousarray(points.T / SUPPORT_MM, np.float32)
        centres = (self.centres / SUPPORT_MM).astype(np.float32)
        _sum_basis_functions(columns, centres, self.coefficients.astype(np.float32), out)
        return np.ascontiguousarray(out.T, float)

    def compute_amount_range(self, points: np.ndarray) -> tuple[float, float]:
        """Return the interval of a for which ``x + a u(x)`` cannot fold a surface at `points`.

        Within it the symmetric part of the Jacobian has no eigenvalue below `MIN_STRETCH`, so the
        map is locally one-to-one, and turns no normal by 90 degrees. Unlike a test of triangles,
        this holds for point clouds, and does not depend on slivers.
        """
        lower, upper = self.centres.min(axis=0) - SUPPORT_MM, self.centres.max(axis=0) + SUPPORT_MM
        points = points[((points > lower) & (points < upper)).all(axis=1)]
        _, indices = np.unique(_compute_cell_keys(points, _PROBE_CELL_MM), return_index=True)
        offsets = np.vstack([np.zeros(3), _STEP_MM * np.eye(3)])
        probes = points[indices] + offsets[:, None]
        values = self.evaluate(probes.reshape(-1, 3)).reshape(probes.shape)
        jacobians = ((values[1:] - values[0]) / _STEP_MM).transpose(1, 0, 2)
        strains = np.linalg.eigvalsh(jacobians + jacobians.swapaxes(1, 2)) / 2
        tiny, slack = np.finfo(np.float32).tiny, 1 - MIN_STRETCH
        return -slack / strains.max(initial=tiny), slack / -strains.min(initial=-tiny)


def fit_space_warp(vertices: np.ndarray, displacements: np.ndarray, areas: np.ndarray) -> SpaceWarp:
    """Return the field that approximates the `displacements` of `vertices`, averaged by cell."""
    cell_mm = _CELL_MM
    while True:
        _, cells = np.unique(_compute_cell_keys(vertices, cell_mm), return_inverse=True)
        if cells.max() < _MAX_CENTRES:
            break
        cell_mm *= 1.1
    areas = np.maximum(areas, 1e-6 * areas.mean())
    cell_areas = np.bincount(cells, areas)
    averaging = sparse.csr_array((areas / cell_areas[cells], (cells, np.arange(len(cells)))))
    centres = averaging @ vertices
    radii = np.minimum(cdist(centres, centres) / SUPPORT_MM, 1)
    gram = np.square(np.square(1 - radii)) * (4 * radii + 1)
    gram[np.diag_indices_from(gram)] += _RIDGE * cell_areas.mean() / cell_areas
    factor = linalg.cho_factor(gram, overwrite_a=True, check_finite=False)
    return SpaceWarp(centres, linalg.cho_solve(factor, averaging @ displacements))


def _compute_cell_keys(points: np.ndarray, cell_mm: float) -> np.ndarray:
    """Return an integer for each point's cell, in a grid that is symmetric about the origin."""
    return np.rint(points / cell_mm).astype(np.int64) @ [1 << 40, 1 << 20, 1]


@kernel
def _sum_basis_functions(
    points: np.ndarray, centres: np.ndarray, coefficients: np.ndarray, out: np.ndarray
) -> None:
    """Write the field at `points`, (3, n) in units of the support. The inner loop vectorises."""
    zero, one, four = np.float32(0), np.float32(1), np.float32(4)
    for start in range(0, points.shape[1], _BLOCK_SIZE):
        block = slice(start, start + _BLOCK_SIZE)
        x, y, z = points[0, block].copy(), points[1, block].copy(), points[2, block].copy()
        u, v, w = np.zeros_like(x), np.zeros_like(x), np.zeros_like(x)
        x0, x1, y0, y1, z0, z1 = x.min(), x.max(), y.min(), y.max(), z.min(), z.max()
        for k in range(len(centres)):
            cx, cy, cz = centres[k, 0], centres[k, 1], centres[k, 2]
            gap_x, gap_y = max(x0 - cx, cx - x1, zero), max(y0 - cy, cy - y1, zero)
            if gap_x**2 + gap_y**2 + max(z0 - cz, cz - z1, zero) ** 2 >= one:
                continue  # the block's bounding box is outside the support
            a, b, c = coefficients[k, 0], coefficients[k, 1], coefficients[k, 2]
            for i in range(len(x)):
                dx, dy, dz = x[i] - cx, y[i] - cy, z[i] - cz
                radius = np.sqrt(dx * dx + dy * dy + dz * dz)
                rest = one - radius if radius < one else zero
                basis = (rest * rest) * (rest * rest) * (four * radius + one)
                u[i] += a * basis
                v[i] += b * basis
                w[i] += c * basis
        for i in range(len(x)):
            out[0, start + i], out[1, start + i], out[2, start + i] = u[i], v[i], w[i]
