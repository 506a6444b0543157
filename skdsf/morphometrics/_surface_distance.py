"""Signed distances along rays to a sampled surface, by moving least squares."""

import math
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from skdsf.runtime import kernel

_N_NEIGHBOURS = 24  # in a typical fit; four times the coefficients of a quadric
_N_PROBES = 48  # points at which the density is estimated
_MIN_POINTS = 9
_MAX_LEVERAGE = 16.0  # relative to a mean's; it is 3 inside a surface, and grows beyond its edge
_MAX_STEPS = 5
_MAX_RADIUS_MM = 15.0  # a sparser cloud has no usable surface


class Intersections(NamedTuple):
    """Where rays meet a surface. Both arrays are NaN for a ray that misses it."""

    distances: np.ndarray  # in mm from the ray's origin
    errors: np.ndarray  # the standard errors of `distances`, from the surface's roughness


class SampledSurface:
    """The surface through `points`, in mm, which are indexed in a grid of cubic cells."""

    def __init__(self, points: np.ndarray) -> None:
        probes = points[:: len(points) // _N_PROBES + 1]
        squares = np.partition(cdist(probes, points, "sqeuclidean"), _N_NEIGHBOURS - 1)
        radius = np.sqrt(np.median(squares[:, _N_NEIGHBOURS - 1]))
        self._radius = float(min(radius, _MAX_RADIUS_MM))
        self._corner = points.min(axis=0)
        cells = ((points - self._corner) / self._radius).astype(np.intp)
        self._shape = cells.max(axis=0) + 1
        keys = np.ravel_multi_index(tuple(cells.T), self._shape)
        self._points = points[np.argsort(keys)] - self._corner
        self._starts = np.r_[0, np.bincount(keys, minlength=self._shape.prod()).cumsum()]

    def intersect_rays(
        self, origins: np.ndarray, directions: np.ndarray, estimates: np.ndarray, mask: np.ndarray
    ) -> Intersections:
        """Return the intersections near the distances `estimates`, of the rays in `mask`.

        `directions` are unit vectors. A quadric is fitted to the points around each intersection,
        so neither curvature nor the density of the points biases the distance.
        """
        distances, errors = np.where(mask, estimates, np.nan), np.empty(len(origins))
        grid = self._points, self._starts, self._shape, self._radius
        _intersect_rays(*grid, origins - self._corner, directions, distances, errors)
        return Intersections(distances, errors)


@kernel
def _intersect_rays(
    points: np.ndarray,
    starts: np.ndarray,
    shape: np.ndarray,
    radius: float,
    origins: np.ndarray,
    directions: np.ndarray,
    distances: np.ndarray,
    errors: np.ndarray,
) -> None:
    """Refine `distances` in place, and write their `errors`."""
    # The terms are u², uv, v², u, v and 1, and then the height. Elimination in this order leaves
    # the intercept in the last row, and the residual sum of squares in the last element.
    terms, sums = np.ones(7), np.empty((7, 7))
    for ray in range(len(origins)):
        nx, ny, nz = directions[ray, 0], directions[ray, 1], directions[ray, 2]
        sign = math.copysign(1.0, nz)  # the orthonormal basis of Duff et al. (2017)
        a = -1 / (sign + nz)
        ux, uy, uz = 1 + sign * nx * nx * a, sign * nx * ny * a, -sign * nx
        vx, vy, vz = nx * ny * a, sign + ny * ny * a, -ny
        distance, error = distances[ray], np.nan
        for _ in range(_MAX_STEPS if math.isfinite(distance) else 0):
            x, y = origins[ray, 0] + distance * nx, origins[ray, 1] + distance * ny
            z = origins[ray, 2] + distance * nz
            ci, cj, ck = math.floor(x / radius), math.floor(y / radius), math.floor(z / radius)
            first, last = min(max(ck - 1, 0), shape[2]), max(min(ck + 2, shape[2]), 0)
            sums[:], count = 0.0, 0
            for i in range(max(ci - 1, 0), min(ci + 2, shape[0])):
                for j in range(max(cj - 1, 0), min(cj + 2, shape[1])):
                    key = (i * shape[1] + j) * shape[2]
                    for p in range(starts[key + first], starts[key + last]):
                        dx, dy, dz = points[p, 0] - x, points[p, 1] - y, points[p, 2] - z
                        weight = 1 - (dx * dx + dy * dy + dz * dz) / (radius * radius)
                        if weight <= 0:
                            continue
                        u, v = dx * ux + dy * uy + dz * uz, dx * vx + dy * vy + dz * vz
                        terms[0], terms[1], terms[2], terms[3], terms[4] = u * u, u * v, v * v, u, v
                        terms[6], count = dx * nx + dy * ny + dz * nz, count + 1
                        for row in range(7):
                            for column in range(row + 1):
                                sums[row, column] += weight * terms[row] * terms[column]
            if count < _MIN_POINTS:
                if count:  # move to the mean height, where more points may be in range
                    distance += sums[6, 5] / sums[5, 5]
                    continue
                break
            total = sums[5, 5]
            for pivot in range(6):
                for row in range(pivot + 1, 7):
                    factor = sums[row, pivot] / sums[pivot, pivot]
                    for column in range(pivot + 1, row + 1):
                        sums[row, column] -= factor * sums[column, pivot]
            step = sums[6, 5] / sums[5, 5]
            if not abs(step) < radius:
                break
            distance += step
            if abs(step) < 0.2 * radius:
                if total < _MAX_LEVERAGE * sums[5, 5]:
                    error = math.sqrt(abs(sums[6, 6]) / (count - 6) / sums[5, 5])
                break
        distances[ray], errors[ray] = distance if error >= 0 else np.nan, error
