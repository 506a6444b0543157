"""The sphere of unit SRVFs as a geomstats manifold. Importing this module imports geomstats."""

import copy
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from skdsf.geometry._align import align_curves
from skdsf.geometry._geomstats import import_sphere_classes, patch_learners
from skdsf.geometry._srvf import compute_exp, compute_unit_srvf, inverse_srvf
from skdsf.geometry._validation import (
    MAX_POINTS,
    broadcast_batches,
    check_array,
    check_curves,
    check_log_arguments,
    check_unit_srvfs,
)

_Hypersphere: Any
_HypersphereMetric: Any
_Hypersphere, _HypersphereMetric = import_sphere_classes()


class SRVFSpace(_Hypersphere):
    """The geomstats manifold of unit SRVFs, for `FrechetMean`, `TangentPCA` and other learners.

    A point is a flattened `srvf`, of shape ``(3 * (n_points - 1),)``, and the distance is the
    angle between two points. The metric does no alignment: pass `template` to `from_curves`.

    Access this class before importing from geomstats, which does not import on its own with
    current numpy and scikit-learn. On this space, `FrechetMean` iterates to a step of 1e-8 rad,
    also inside other learners, unless its `epsilon` is set: geomstats' own threshold is 0.17 rad
    at 100 points, more than most faces differ. Pass a small `tol` to `RiemannianKMeans`, whose
    initial centres are seeded by `random.seed`. The space and these three learners can be cloned
    and pickled, and need geomstats' default numpy backend.

    Parameters
    ----------
    n_points : int
        Points on each curve, from 2 to 2,000.

    Examples
    --------
    >>> space = SRVFSpace(3)
    >>> from geomstats.learning.frechet_mean import FrechetMean
    >>> line, bend = [[0, 0, 0], [1, 0, 0], [2, 0, 0]], [[0, 0, 0], [1, 0, 0], [1, 1, 0]]
    >>> mean = FrechetMean(space).fit(space.from_curves([line, bend])).estimate_
    >>> np.degrees(space.metric.dist(mean, space.from_curves([line, bend]))).round()
    array([30., 30.])
    """

    def __init__(self, n_points: int) -> None:
        if not isinstance(n_points, Integral) or not 2 <= n_points <= MAX_POINTS:
            raise ValueError(
                f"n_points must be an integer from 2 to {MAX_POINTS:,}, not {n_points!r}."
            )
        self.n_points: int = int(n_points)
        super().__init__(3 * (self.n_points - 1) - 1)

    def __repr__(self) -> str:
        return f"SRVFSpace(n_points={self.n_points})"

    def __sklearn_clone__(self) -> Self:
        return copy.deepcopy(self)

    @staticmethod
    def default_metric() -> type:
        """Return the class of the sphere's metric."""
        return _SphereMetric

    def from_curves(
        self,
        curves: ArrayLike,
        template: ArrayLike | None = None,
        *,
        sides: ArrayLike | None = None,
    ) -> np.ndarray:
        """Return the point of each curve, without its position and size.

        Parameters
        ----------
        curves : array-like of shape (..., n_points, 3)
            Polylines.
        template : array-like of shape (..., n_points, 3), optional
            A curve to align them to first, such as their `karcher_mean`. Without it, the points
            keep each curve's rotation and parametrisation.
        sides : array-like of shape (..., 3), optional
            A vector out of the plane of the curves and `template`; see `align_curves`.

        Returns
        -------
        ndarray of shape (..., 3 * (n_points - 1))
        """
        curves = self._check_curves(curves, "curves")
        if template is None:
            if sides is not None:
                raise ValueError("sides constrains the alignment, so it requires template.")
            q = compute_unit_srvf(curves)
        else:
            template = self._check_curves(template, "template")
            broadcast_batches(curves=curves.shape[:-2], template=template.shape[:-2])
            result = align_curves(template, curves, sides=None if sides is None else (sides, sides))
            q = compute_exp(result.shooting_vector, compute_unit_srvf(template))
        return q.reshape(*q.shape[:-2], -1)

    def to_curves(self, points: ArrayLike, length: ArrayLike = 1.0) -> np.ndarray:
        """Return the curve of each point.

        Parameters
        ----------
        points : array-like of shape (..., 3 * (n_points - 1))
            Points of this space, such as a mean or cluster centres.
        length : float or array-like of shape (...), default=1.0
            The length of each curve.

        Returns
        -------
        ndarray of shape (..., n_points, 3)
            Curves that start at the origin.
        """
        return inverse_srvf(_check_points(self, points, "points"), length)

    def _check_curves(self, curves: ArrayLike, name: str) -> np.ndarray:
        curves = check_curves(curves, name)
        if curves.shape[-2] != self.n_points:
            raise ValueError(f"{name} must have {self.n_points} points, not {curves.shape[-2]}.")
        return curves


class _SphereMetric(_HypersphereMetric):
    """The sphere's metric, with checks that its points are on the sphere."""

    def log(self, point: ArrayLike, base_point: ArrayLike) -> np.ndarray:
        q = _check_points(self._space, point, "point")
        base = _check_points(self._space, base_point, "base_point")
        return super().log(*map(_flatten, check_log_arguments(q, base, "point", "base_point")))

    def exp(self, tangent_vec: ArrayLike, base_point: ArrayLike) -> np.ndarray:
        base = _flatten(_check_points(self._space, base_point, "base_point"))
        return super().exp(check_array(tangent_vec, "tangent_vec", *self._space.shape), base)

    def dist(self, point_a: ArrayLike, point_b: ArrayLike) -> np.ndarray:
        a = _flatten(_check_points(self._space, point_a, "point_a"))
        b = _flatten(_check_points(self._space, point_b, "point_b"))
        # The inherited arccos of the inner product is up to 4e-8 for equal points.
        return 2 * np.arctan2(np.linalg.norm(a - b, axis=-1), np.linalg.norm(a + b, axis=-1))


def _check_points(space: SRVFSpace, points: ArrayLike, name: str) -> np.ndarray:
    """Return points of `space` as unit SRVFs of shape (..., n_points - 1, 3)."""
    try:
        points = check_array(points, name, *space.shape)
        return check_unit_srvfs(points.reshape(*points.shape[:-1], -1, 3), name)
    except ValueError as error:
        raise ValueError(f"{error} SRVFSpace.from_curves converts curves to points.") from None


def _flatten(q: np.ndarray) -> np.ndarray:
    return q.reshape(*q.shape[:-2], -1)


patch_learners(SRVFSpace)
