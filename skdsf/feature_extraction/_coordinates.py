"""Radial curves as a plain table."""

import functools
import itertools
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_array, check_scalar
from sklearn.utils.validation import check_is_fitted

from skdsf.extraction import CacheLocation
from skdsf.feature_extraction._base import FaceTransformer
from skdsf.feature_extraction._curve_arrays import (
    check_faces,
    check_radius,
    compute_side_vectors,
    infer_crop_radius,
    mirror_curves,
)
from skdsf.feature_extraction._curve_features import compute_feature_rows, learn_template
from skdsf.geometry import align_curves, warp_curves


class CurveCoordinates(FaceTransformer):
    """Flatten radial curves to their coordinates, in mm.

    Unlike a field, coordinates keep a face's size and the sign of each difference, which suits a
    linear model. The options apply in this order: curves are pooled, matched to the template,
    their points are pooled, and the asymmetry is scaled.

    Parameters
    ----------
    grid : (int, int), optional
        Average neighbours down to at most this many curves, and points on each.
    elastic : bool, default=False
        Reparameterise each curve to match the template's, so that a column holds the
        same part of every face. The template is learnt as in `DSFTransformer`.
    asymmetry : float, default=1.0
        The factor on each face's difference from its symmetric version, from 0 to 1.
    memory : path, optional
        A directory in which to cache the rows between runs, shared by workers.
    n_jobs : int, optional
        Threads, or the workers of an active joblib backend; -1 means all.

    Attributes
    ----------
    template_ : ndarray of shape (grid_[0], n_points, 3) or None
        None unless `elastic`.
    grid_ : (int, int)
        The curves and points in a row.
    n_curves_, n_points_ : int
        The size of the faces seen in `fit`.
    radius_ : float or None
        The radius at which they were cut, in mm. Curves that were cut at another are rejected.

    Examples
    --------
    >>> faces = np.random.default_rng(0).normal(size=(2, 8, 10, 3))
    >>> CurveCoordinates().fit_transform(faces).shape
    (2, 240)
    >>> CurveCoordinates((4, 5), elastic=True).fit_transform(faces).shape
    (2, 60)
    """

    def __init__(
        self,
        grid: tuple[int, int] | None = None,
        *,
        elastic: bool = False,
        asymmetry: float = 1.0,
        memory: CacheLocation = None,
        n_jobs: int | None = None,
    ) -> None:
        self.grid = grid
        self.elastic = elastic
        self.asymmetry = asymmetry
        self.memory = memory
        self.n_jobs = n_jobs

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Learn the template, if `elastic`, from curves (n_scans, n_curves, n_points, 3)."""
        if not 0 <= check_scalar(self.asymmetry, "asymmetry", Real) <= 1:
            raise ValueError(f"asymmetry must be from 0 to 1, not {self.asymmetry!r}.")
        faces = check_faces(X)
        self.n_curves_, self.n_points_ = faces.shape[1:3]
        self.radius_ = infer_crop_radius(faces)
        grid = faces.shape[1:3] if self.grid is None else self.grid
        if np.shape(grid) != (2,):
            raise ValueError(f"grid must be (n_curves, n_points), not {grid!r}.")
        self.grid_ = (
            min(check_scalar(grid[0], "grid's n_curves", Integral, min_val=3), self.n_curves_),
            min(check_scalar(grid[1], "grid's n_points", Integral, min_val=1), self.n_points_),
        )
        self.template_: np.ndarray | None = None
        if self.elastic:
            self.template_ = _pool_curves(learn_template(faces, y, self.n_jobs), self.grid_[0])
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Return a row of ``grid_[0] * grid_[1] * 3`` coordinates for each face, as float32."""
        check_is_fitted(self)
        faces = check_faces(X, (self.n_curves_, self.n_points_))
        check_radius(faces, self.radius_)
        if self.grid_ == faces.shape[1:3] and self.template_ is None and self.asymmetry == 1:
            return faces.reshape(len(faces), -1)
        settings = self.grid_, self.template_, float(self.asymmetry)
        compute = functools.partial(_compute_coordinates, *settings)
        return compute_feature_rows(compute, faces, self.grid_[0], self.memory, self.n_jobs)

    def inverse_transform(self, X: ArrayLike) -> np.ndarray:
        """Return rows of coordinates as faces, of shape ``(n_scans, *grid_, 3)``."""
        check_is_fitted(self)
        rows = check_array(X)
        return rows.reshape(len(rows), *self.grid_, 3)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return names such as ``curve12_point34_x``."""
        check_is_fitted(self)
        indices = itertools.product(*map(range, self.grid_), "xyz")
        return np.array(["curve{}_point{}_{}".format(*index) for index in indices], dtype=object)


def _compute_coordinates(
    grid: tuple[int, int], template: np.ndarray | None, asymmetry: float, faces: np.ndarray
) -> np.ndarray:
    faces = np.array([_pool_curves(face, grid[0]) for face in faces])
    if template is not None:
        sides = compute_side_vectors(template), compute_side_vectors(faces)
        faces = warp_curves(faces, align_curves(template, faces, sides=sides, symmetric=False).warp)
    faces = _build_pooling_matrix(grid[1], faces.shape[2], circular=False) @ faces
    return faces + (1 - asymmetry) / 2 * (mirror_curves(faces) - faces)


def _pool_curves(face: np.ndarray, n_curves: int) -> np.ndarray:
    return np.tensordot(_build_pooling_matrix(n_curves, len(face), circular=True), face, 1)


@functools.lru_cache(maxsize=8)
def _build_pooling_matrix(n_bins: int, n_items: int, *, circular: bool) -> np.ndarray:
    """Return each item's weight in each of equal bins. On a circle, bin 0 is centred on item 0."""
    width = n_items / n_bins
    offset = np.arange(n_items) - width * np.arange(n_bins)[:, None]
    half = n_items / 2
    offset = (offset + half) % n_items - half if circular else offset - (width - 1) / 2
    overlap = np.clip((width + 1) / 2 - np.abs(offset), 0, 1)
    return (overlap / width).astype(np.float32)
