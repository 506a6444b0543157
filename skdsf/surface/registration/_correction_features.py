"""What the learned correction sees of a fitted mesh, at any position on its lattice."""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.interpolate import RBFInterpolator

from skdsf.surface._default_template import N_RINGS, face_template
from skdsf.surface._interpolation import Anchors
from skdsf.surface._template import (
    MIRROR_SIGNS,
    build_neighbour_mean_matrix,
    compute_vertex_normals,
)

# correction.npz was fitted to these values: after changing one, run scripts/fit_correction.py.
_CHANNEL_SCALES = np.array([5, 5, 5, 5, 5, 2, 4, 1], np.float32)  # give similar variances
_CHANNEL_SIGNS = np.array([-1, 1, 1, 1, 1, 1, 1, 1], np.float32)  # of a mirror image
_POSITION_SCALE = 0.3
_SPLINE_SMOOTHING = 2.0
N_CHANNELS = len(_CHANNEL_SCALES)
OFFSET_SIGNS = np.array([-1, 1], np.float32)


class Surface(NamedTuple):
    """A fitted mesh in the template's pose and size."""

    vertices: np.ndarray
    channels: np.ndarray  # (n_vertices, N_CHANNELS)


def describe_surface(vertices: np.ndarray, measured: np.ndarray) -> Surface:
    """Return the local shape at each vertex: band-pass normals and relief, and their magnitudes.

    The magnitudes let a linear model find an edge, such as an eyelid's, whichever way it turns.
    """
    template = face_template()
    neighbour_mean = build_neighbour_mean_matrix(template).astype(np.float32)
    normals = compute_vertex_normals(vertices, template)
    levels = [np.column_stack([vertices, normals, measured]).astype(np.float32)]
    for _ in range(16):  # after n passes, the blur is about 1.6 sqrt(n) mm wide
        levels.append(neighbour_mean @ levels[-1])
    directions, tilts = levels[2][:, 3:6], (levels[1] - levels[10])[:, 3:6]
    fine, coarse = (
        np.vecdot((levels[inner] - levels[outer])[:, :3], directions)
        for inner, outer in ((1, 4), (4, 16))
    )
    channels = np.column_stack([tilts, np.abs(tilts[:, :2]), coarse, np.abs(fine), levels[1][:, 6]])
    return Surface(vertices, channels * _CHANNEL_SCALES)


class Sites:
    """The vertices at which the correction reads features, and predicts offsets.

    An offset is a displacement in lattice coordinates, so a vertex slides over the fitted mesh.
    The model covers the left half of the face, and is applied to the mirror image for the right.

    Parameters
    ----------
    probes : ndarray
        Sorted, symmetric vertex indices at which the channels are read.
    controls : ndarray
        The same for the offsets, which a thin-plate spline spreads to all the vertices.
    """

    def __init__(self, probes: np.ndarray, controls: np.ndarray) -> None:
        template = face_template()
        self.probes, self.controls = probes, controls
        self.probe_mirror = np.searchsorted(probes, template.mirror[probes])
        self.mirror = np.searchsorted(controls, template.mirror[controls])
        self.left = np.flatnonzero(template.vertices[controls, 0] >= 0)
        planar = template.lattice_coordinates * [np.sqrt(3) / 2, 1]
        spline = RBFInterpolator(planar[controls], np.eye(len(controls)), None, _SPLINE_SMOOTHING)
        self.basis = spline(planar).astype(np.float32)
        self._probe_basis, self._control_basis = self.basis[probes], self.basis[controls]

    def sample_controls(self, surface: Surface, offsets: np.ndarray) -> np.ndarray:
        """Return the positions of the controls after sliding by `offsets`."""
        return slide_vertices(surface.vertices, self._control_basis @ offsets, self.controls)

    def compute_features(self, surface: Surface, offsets: np.ndarray) -> np.ndarray:
        """Return the probes' channels and the controls' positions: a row for each side."""
        template = face_template()
        coordinates = template.lattice_coordinates[self.probes] + self._probe_basis @ offsets
        channels = find_lattice_anchors(coordinates)[0].interpolate(surface.channels)
        positions = self.sample_controls(surface, offsets) - template.vertices[self.controls]
        positions *= _POSITION_SCALE
        mirrored = (
            channels[self.probe_mirror] * _CHANNEL_SIGNS,
            positions[self.mirror] * MIRROR_SIGNS,
        )
        sides = (channels, positions), mirrored
        return np.array([np.concatenate(side, axis=None) for side in sides], np.float32)

    def split_sides(self, offsets: np.ndarray) -> np.ndarray:
        """Return the controls' `offsets` as the model predicts them: a row for each side."""
        sides = offsets[self.left], offsets[self.mirror[self.left]] * OFFSET_SIGNS
        return np.reshape(sides, (2, -1))

    def merge_sides(self, predictions: np.ndarray) -> np.ndarray:
        """Invert `split_sides`. A control on the midline gets the mean of both sides."""
        left, right = predictions.reshape(2, -1, 2)
        offsets = np.zeros((len(self.controls), 2), np.float32)
        offsets[self.left] = left
        offsets[self.mirror[self.left]] += right * OFFSET_SIGNS
        offsets[self.mirror == np.arange(len(offsets))] /= 2
        return offsets


def slide_vertices(
    vertices: np.ndarray, offsets: np.ndarray, indices: np.ndarray | slice = np.s_[:]
) -> np.ndarray:
    """Return the vertices `indices` after sliding by `offsets`; past the rim, along a tangent."""
    coordinates = face_template().lattice_coordinates[indices] + offsets
    anchors, excess = find_lattice_anchors(coordinates)
    return anchors.interpolate(vertices) + (excess[:, None] @ compute_tangents()[indices])[:, 0]


def find_lattice_anchors(coordinates: np.ndarray) -> tuple[Anchors, np.ndarray]:
    """Return the anchors of lattice `coordinates`, clamped to the rim, and what was clamped off."""
    column, row = np.abs(coordinates.T)
    scales = np.maximum(np.maximum(column, row + column / 2) / (N_RINGS - 1e-6), 1)
    clamped = coordinates / scales[:, None]
    # In sheared coordinates, each triangle is half of a unit square.
    (u, v), corners = np.modf(_shear_coordinates(clamped))
    (i, j), is_lower = corners.astype(int), u > v
    indices = _build_vertex_table()[[i, i + is_lower, i + 1], [j, j + ~is_lower, j + 1]]
    weights = np.array([1 - np.maximum(u, v), np.abs(u - v), np.minimum(u, v)], np.float32)
    return Anchors(indices.T, weights.T), coordinates - clamped


@cache
def compute_tangents() -> np.ndarray:
    """Return the template's smoothed derivatives by lattice coordinates: (n_vertices, 2, 3)."""
    template = face_template()
    steps, edges = (
        values[template.neighbours] - values[:, None]
        for values in (template.lattice_coordinates, template.vertices)
    )
    tangents = np.linalg.solve(steps.mT @ steps, steps.mT @ edges).reshape(-1, 6)
    neighbour_mean = build_neighbour_mean_matrix(template)
    return (neighbour_mean @ (neighbour_mean @ tangents)).reshape(-1, 2, 3)


def _shear_coordinates(coordinates: np.ndarray) -> np.ndarray:
    column, row = coordinates.T
    return np.array([column, row + column / 2]) + N_RINGS


@cache
def _build_vertex_table() -> np.ndarray:
    """Return the vertex index at each pair of sheared coordinates."""
    cells = _shear_coordinates(face_template().lattice_coordinates).astype(int)
    table = np.zeros((2 * N_RINGS + 1,) * 2, np.intp)
    table[*cells] = np.arange(cells.shape[1])
    return table
