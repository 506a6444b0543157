"""Robust fits of the parametric face to points, from many starting poses at once."""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.spatial.distance import cdist

from skdsf.runtime import kernel
from skdsf.surface._face_model import (
    compute_face_weights,
    compute_flattening,
    compute_mean_depth,
    compute_trait_modes,
)

# The table of the mean face: its spacing and its lower left corner in mm, and its rows and columns.
_SPACING = 1.5
_LEFT, _BOTTOM = -66.0, -78.0
_SHAPE = (111, 89)
_TRAIT_PENALTY = 120.0  # for 1 SD of a trait, in squared residuals summed over mm^2
# Damping stabilizes poses with few points. Rotation and scale have a lever arm of about 30 mm.
_SHIFT_DAMPING, _ROTATION_DAMPING = 0.3, 300.0
_SAME_POSE_MM, _SAME_POSE_ANGLE = 5.0, np.arccos(0.95)  # duplicate poses; 18 degrees
_LOWER_FACE_WEIGHT = 0.07  # of the mouth, jaw and lower cheeks, which an expression moves
_MAX_PATCH_POINTS = 3000  # twice what a head has; only a volume of noise has more
_MAX_DEPTH_MM = 25.0  # points this far behind the face are the inside or back of the head
_TRAITS = list(compute_trait_modes(np.zeros((1, 3))))
_FLAT_PROJECTION_SD = -1.2  # a nose that projects less is flat; infants have about -2.7

# The columns of a table. Those from _JACOBIAN on are the distance's derivatives by each unknown.
_DEPTH, _OFFSET, _WEIGHT, _NOSE, _JACOBIAN = range(5)
RIGID = 6  # unknowns: translation and rotation,
SIMILAR = 7  # then scale,
FLEXIBLE = SIMILAR + len(_TRAITS)  # then the traits


class Fits(NamedTuple):
    """Poses of the mean face. A point p of the scan lies at ``linear @ p + shift`` on it."""

    linear: np.ndarray  # (n_fits, 3, 3): a rotation, divided by the face's size
    shift: np.ndarray  # (n_fits, 3)
    traits: np.ndarray  # (n_fits, n_traits), in standard deviations

    @classmethod
    def from_poses(cls, linear: np.ndarray, shift: np.ndarray) -> Fits:
        """Return the mean face in these poses."""
        return cls(linear, shift, np.zeros((len(shift), FLEXIBLE - SIMILAR)))

    @classmethod
    def from_sizes(cls, sizes: np.ndarray) -> Fits:
        """Return the mean face at the origin, unrotated, in each of `sizes`."""
        return cls.from_poses(np.eye(3) / sizes[:, None, None], np.zeros((len(sizes), 3)))

    def take(self, rows: np.ndarray | slice) -> Fits:
        """Return the fits at `rows`."""
        return Fits(*(field[rows] for field in self))

    def drop_duplicates(self) -> Fits:
        """Return the fits whose pose is not close to an earlier one's."""
        tip, axes = self.tip, self.linear.reshape(-1, 9) * self.size[:, None]
        is_close = cdist(tip, tip) < _SAME_POSE_MM
        is_close &= axes @ axes.T > 1 + 2 * np.cos(_SAME_POSE_ANGLE)  # the trace of a rotation
        return self.take(~np.tril(is_close, -1).any(axis=1))

    @property
    def size(self) -> np.ndarray:
        """Each face's size, where the mean adult face has 1."""
        return 1 / np.sqrt(np.vecdot(self.linear[:, 0], self.linear[:, 0]))

    @property
    def has_flat_nose(self) -> np.ndarray:
        """Whether each nose is flat, as in infants and midface hypoplasia."""
        return self.traits[:, _TRAITS.index("nose projection")] < _FLAT_PROJECTION_SD

    @property
    def tip(self) -> np.ndarray:
        """Each fit's nose tip, in the coordinates of the points."""
        return -(self.shift[:, None] @ self.linear)[:, 0] * self.size[:, None] ** 2


class InlierCounts(NamedTuple):
    """Weighted point counts for each fit: points that project onto the face, and inliers."""

    total: np.ndarray
    matched: np.ndarray
    nose_total: np.ndarray
    nose_matched: np.ndarray


class Patches(NamedTuple):
    """Points for each of several fits."""

    points: np.ndarray
    spans: np.ndarray  # (n_fits, 2): where each fit's points start and stop


def gather_patches(points: np.ndarray, centres: np.ndarray, radius: float) -> Patches:
    """Return the `points`, which are sorted by x, within `radius` of each of `centres`."""
    spans = np.searchsorted(points[:, 0], centres[:, :1] + np.array([-radius, radius]))
    neighbours = np.empty((min(len(points), _MAX_PATCH_POINTS) * len(centres) + 1, 3))
    _copy_neighbours(points, np.ascontiguousarray(centres), radius, neighbours, spans)
    return Patches(neighbours, spans)


def refine_poses(
    fits: Fits,
    patches: Patches | np.ndarray,
    n_unknowns: int,
    steps: Sequence[float],
    area: float,
    retrusion: float = 0.0,
) -> tuple[Fits, InlierCounts]:
    """Take one robust Gauss-Newton step for each tolerance in `steps`, in mm.

    An array of points as `patches` is used for every fit. Each point represents `area` mm^2 of
    surface. The counts are measured before the last step. A `retrusion` selects a flat face.
    """
    if isinstance(patches, Patches):
        points, spans = patches
    else:
        points, spans = patches, np.array([[0, len(patches)]] * len(fits.shift))
    linear, shift, weights = (np.array(field, order="C") for field in fits)
    rows = np.empty((np.diff(spans).max(), n_unknowns + 1), np.float32)
    system = np.empty((n_unknowns + 1, n_unknowns + 1), np.float32)
    counts = np.empty((len(shift), len(InlierCounts._fields)))
    settings = _tabulate_face(retrusion), np.array(steps, float), _TRAIT_PENALTY / area
    scratch = rows, system, np.empty(system.shape)
    _run_gauss_newton(points, spans, linear, shift, weights, *settings, *scratch, counts)
    return Fits(linear, shift, weights), InlierCounts(*counts.T)


@cache
def _tabulate_face(retrusion: float) -> np.ndarray:
    """Tabulate the mean or flat face's tangent planes, and their derivatives, over x and y."""
    rows, columns = np.indices(_SHAPE)
    x, y = _LEFT + _SPACING * columns, _BOTTOM + _SPACING * rows
    z = gaussian_filter(compute_mean_depth(x, y), 1, mode="nearest")
    mean_point = np.stack([x, y, z], axis=-1)
    point = mean_point + compute_flattening(mean_point, retrusion)
    z = point[..., 2]
    slope_y, slope_x = np.gradient(z, _SPACING)
    normal = np.stack([-slope_x, -slope_y, np.ones_like(z)], axis=-1)
    normal /= np.linalg.norm(normal, axis=-1, keepdims=True)
    offset = np.vecdot(normal, point)
    rigidity = np.interp(y - 0.01 * x**2, [-20, -5], [_LOWER_FACE_WEIGHT, 1])
    weight = compute_face_weights(x, y) * rigidity
    nose = np.clip(3 * (1 - np.hypot(x / 24, (y - 12) / 34)), 0, 1)
    derivatives = [-np.vecdot(normal, mode) for mode in compute_trait_modes(mean_point).values()]
    layers = [z, offset, weight, nose, normal, np.cross(point, normal), offset, *derivatives]
    return np.dstack(layers).astype(np.float32)


@kernel
def _copy_neighbours(
    points: np.ndarray,
    centres: np.ndarray,
    radius: float,
    neighbours: np.ndarray,
    spans: np.ndarray,
) -> None:
    """Copy each centre's `neighbours` from its span of `points`, and update `spans` to match."""
    n = 0
    for f in range(len(centres)):
        start = n
        a, b, c = centres[f, 0], centres[f, 1], centres[f, 2]
        for k in range(spans[f, 0], spans[f, 1]):
            x, y, z = points[k, 0], points[k, 1], points[k, 2]
            if (x - a) ** 2 + (y - b) ** 2 + (
                z - c
            ) ** 2 < radius**2 and n - start < _MAX_PATCH_POINTS:
                neighbours[n, 0], neighbours[n, 1], neighbours[n, 2] = x, y, z
                n += 1
        spans[f, 0], spans[f, 1] = start, n


@kernel
def _run_gauss_newton(
    points: np.ndarray,
    spans: np.ndarray,
    linear: np.ndarray,
    shift: np.ndarray,
    weights: np.ndarray,
    table: np.ndarray,
    tolerances: np.ndarray,
    penalty: float,
    rows: np.ndarray,
    system: np.ndarray,
    factor: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Run every step of every fit. With numpy, call overhead would exceed the arithmetic."""
    for f in range(len(spans)):
        patch = points[spans[f, 0] : spans[f, 1]]
        for k in range(len(tolerances)):
            n_rows = _write_jacobian(
                patch, linear[f], shift[f], weights[f], table, tolerances[k], rows, counts[f]
            )
            if n_rows == 0:  # no point lies over the face
                break
            np.dot(rows[:n_rows].T, rows[:n_rows], system)
            _apply_step(system, penalty, factor, linear[f], shift[f], weights[f])


@kernel
def _write_jacobian(
    points: np.ndarray,
    linear: np.ndarray,
    shift: np.ndarray,
    weights: np.ndarray,
    table: np.ndarray,
    tolerance: float,
    rows: np.ndarray,
    counts: np.ndarray,
) -> int:
    """Write a weighted row for each point over the face: the Jacobian, then the residual.

    Returns the number of rows, and writes the fit's `InlierCounts` into `counts`.
    """
    n, m, n_rows = rows.shape[1] - 1, linear, 0
    total = matched = nose_total = nose_matched = 0.0
    for k in range(len(points)):
        a, b, c = points[k, 0], points[k, 1], points[k, 2]
        x = m[0, 0] * a + m[0, 1] * b + m[0, 2] * c + shift[0]
        y = m[1, 0] * a + m[1, 1] * b + m[1, 2] * c + shift[1]
        z = m[2, 0] * a + m[2, 1] * b + m[2, 2] * c + shift[2]
        row, column = (y - _BOTTOM) / _SPACING + 0.5, (x - _LEFT) / _SPACING + 0.5
        if not (0 <= row < _SHAPE[0] and 0 <= column < _SHAPE[1]):
            continue
        i, j = np.uint32(row), np.uint32(column)
        weight = table[i, j, _WEIGHT]
        if weight == 0 or z < table[i, j, _DEPTH] - _MAX_DEPTH_MM:
            continue
        residual = table[i, j, _JACOBIAN] * x + table[i, j, _JACOBIAN + 1] * y
        residual += table[i, j, _JACOBIAN + 2] * z - table[i, j, _OFFSET]
        if n > SIMILAR:
            for trait in range(FLEXIBLE - SIMILAR):
                residual += table[i, j, _JACOBIAN + SIMILAR + trait] * weights[trait]
        robust = 1 / (1 + (residual / tolerance) ** 2)  # the root of Geman and McClure's weight
        total += weight
        matched += weight * robust**2
        nose_total += table[i, j, _NOSE]
        nose_matched += table[i, j, _NOSE] * robust**2
        factor, index = np.float32(math.sqrt(weight) * robust), np.uint32(n_rows)
        for unknown in range(n):
            rows[index, unknown] = factor * table[i, j, _JACOBIAN + unknown]
        rows[index, n] = factor * residual
        n_rows += 1
    counts[0], counts[1], counts[2], counts[3] = total, matched, nose_total, nose_matched
    return n_rows


@kernel
def _apply_step(
    system: np.ndarray,
    penalty: float,
    factor: np.ndarray,
    linear: np.ndarray,
    shift: np.ndarray,
    weights: np.ndarray,
) -> None:
    """Solve the damped normal equations, whose last row is the gradient, and take the step."""
    n = len(system) - 1
    # Cholesky's factor. Its last row becomes the gradient after forward substitution.
    for j in range(n):
        for i in range(j, n + 1):
            total = np.float64(system[i, j])
            if i == j:
                total += _SHIFT_DAMPING if j < 3 else _ROTATION_DAMPING if j < SIMILAR else penalty
            elif i == n and j >= SIMILAR:
                total += penalty * weights[j - SIMILAR]
            for k in range(j):
                total -= factor[i, k] * factor[j, k]
            factor[i, j] = math.sqrt(abs(total)) if i == j else total / factor[j, j]
    step = factor[n]
    for j in range(n - 1, -1, -1):
        for k in range(j + 1, n):
            step[j] += factor[k, j] * step[k]
        step[j] /= -factor[j, j]

    for j in range(SIMILAR, n):
        weights[j - SIMILAR] += step[j]
    # Rodrigues' formula rotates the columns of the linear part, and then the shift.
    angle = math.sqrt(step[3] * step[3] + step[4] * step[4] + step[5] * step[5]) + 1e-300
    a, b, c = step[3] / angle, step[4] / angle, step[5] / angle
    scale = math.exp(step[RIGID]) if n > RIGID else 1.0
    cosine, sine = scale * math.cos(angle), scale * math.sin(angle)
    for column in range(4):
        vector = linear[:, column] if column < 3 else shift
        x, y, z = vector[0], vector[1], vector[2]
        axial = (scale - cosine) * (a * x + b * y + c * z)
        vector[0] = cosine * x + sine * (b * z - c * y) + axial * a
        vector[1] = cosine * y + sine * (c * x - a * z) + axial * b
        vector[2] = cosine * z + sine * (a * y - b * x) + axial * c
    for axis in range(3):
        shift[axis] += step[axis]
