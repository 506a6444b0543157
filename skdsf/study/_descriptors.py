"""Linear descriptors of a face mesh: its expression, its maturity and its identity."""

import copy
import functools
from importlib.resources import files
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.spatial.distance import cdist

from skdsf.feature_extraction import build_core_matrix, build_smoothing_matrix
from skdsf.geometry import superimpose
from skdsf.surface import (
    FaceTemplate,
    compute_vertex_normals,
    face_template,
)

EXPRESSIONS = ["smile", "open_mouth", "pout"]  # the first columns of descriptors.csv
GROWTH = "growth"  # the next column: the log size, relative to an adult's, that the shape implies
N_POINTS = 400  # sampled per face; sufficient to measure similarity
_SMOOTHING_MM = 4.0  # averages out a scanner's noise; 8 mm does no better
_RELIEF_MM = 12.0  # relief is the height above a Gaussian mean of this width
_MIN_UPPER_FACE_Y = -5.0  # mm from the nose tip; the jaw and the lips move the skin below it


def sample_indices(n_points: int) -> np.ndarray:
    """Return `N_POINTS` evenly spaced indices below `n_points`."""
    return np.linspace(0, n_points - 1, N_POINTS).astype(int)


@functools.lru_cache(maxsize=4)
def _build_sampling(template: FaceTemplate) -> tuple[sparse.csr_array, np.ndarray]:
    """Return the matrix from a mesh to its smoothed points, and their normals on "face"."""
    face = face_template()
    indices, mask = sample_indices(len(face.vertices)), np.ones(len(face.vertices), bool)
    smoothing = build_smoothing_matrix(face.vertices, indices, mask, _SMOOTHING_MM)
    normals = compute_vertex_normals(face.vertices, face)[indices]
    return smoothing @ build_core_matrix(template)[0], normals


class FacePoints:
    """Smoothed points of `rows` of `meshes`, and their heights along the template's normals.

    Two meshes of one person differ mostly by tangential displacement, which heights omit. The
    points are those of the "face" template, for which the descriptors were fitted.
    """

    def __init__(self, meshes: np.ndarray, rows: np.ndarray, template: FaceTemplate) -> None:
        smoothing, self._normals = _build_sampling(template)
        self._points = np.array([smoothing @ meshes[row] for row in rows]).reshape(-1, N_POINTS, 3)
        self._reference = smoothing @ template.vertices

    def select_rows(self, rows: np.ndarray) -> Self:
        """Return the faces of `rows`, which are indices or a mask."""
        selection = copy.copy(self)
        selection._points = self._points[rows]
        return selection

    def compute_heights(self) -> np.ndarray:
        """Return the heights in mm, after superimposition without scaling."""
        mean = self._points.mean(axis=0)
        aligned = superimpose(self._points, mean, np.ones(N_POINTS), scale=False)
        return np.vecdot(aligned, self._normals)

    def compute_shape_heights(self, mask: np.ndarray | None = None) -> np.ndarray:
        """Return the heights above the template of the points in `mask`, scaled onto it."""
        mask = np.ones(N_POINTS, bool) if mask is None else mask
        aligned = superimpose(self._points, self._reference, mask.astype(float))
        return np.vecdot(aligned - self._reference, self._normals)[:, mask]

    def compute_upper_relief(self) -> np.ndarray:
        """Return the standardised relief of the upper face, which expressions change least."""
        mask = self._reference[:, 1] > _MIN_UPPER_FACE_Y
        heights, points = self.compute_shape_heights(mask), self._reference[mask]
        weights = np.exp(-0.5 * np.square(cdist(points, points) / _RELIEF_MM))
        relief = heights - heights @ (weights / weights.sum(axis=0))
        return relief / np.maximum(relief.std(axis=0), np.finfo(np.float32).eps)

    def compute_descriptors(self) -> tuple[pd.DataFrame, np.ndarray]:
        """Return the scores of growth and expression (a full one adds 1), and the identity."""
        names, descriptors = [*EXPRESSIONS, GROWTH], self.compute_shape_heights() @ _read_weights()
        scores, identity = np.hsplit(descriptors, [len(names)])
        return pd.DataFrame(scores, columns=names), identity


@functools.cache
def _read_weights() -> np.ndarray:
    with files(__package__).joinpath("descriptors.csv").open(encoding="utf-8") as file:
        return np.loadtxt(file, delimiter=",")
