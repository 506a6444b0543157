"""Dense Scalar Fields: how much each radial curve must deform to match a partner."""

import functools
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_array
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
from skdsf.geometry import align_curves, check_curves, curve_length, rebuild_curves, space_equally

MODES: tuple[str, ...] = ("avg", "sym", "grad", "spat")
OUTPUTS = ("magnitude", "vector", "size", "rotation", "warp")
# A curve compared with itself leaves rounding error of about 1e-15. Real features are over 1e-6.
NOISE_FLOOR = 1e-9


class DSFTransformer(FaceTransformer):
    r"""Compare each radial curve of a face with a partner curve, elastically.

    The pair is aligned in one direction by `skdsf.geometry.align_curves` (``symmetric=False``),
    preserving the surface orientation. The Dense Scalar Field is the magnitude :math:`\|v(t)\|` of
    the shooting vector on each segment.
    Fields are cached for each scan, so cross-validation computes them once.

    Parameters
    ----------
    mode : {"avg", "sym", "grad", "spat"}, default="avg"
        The partner: the template's curve at the same angle, the mirror image of the opposite
        curve, the next curve clockwise, or the curve that goes straight up. "avg" shoots from the
        template, so all faces share one tangent space; the others shoot from the face's own curve.
    output : str or sequence of str, default="magnitude"
        The features to return. Several are concatenated, each ordered by curve.

        - "magnitude": the paper's field, ``n_points - 1`` values a curve. Their squares add up
          to the squared distance, so times ``sqrt(n_points - 1)`` they are in radians.
        - "vector": the shooting vector, ``3 * (n_points - 1)`` values.
        - "size": the log of the ratio of the two lengths, 1 value.
        - "rotation": the aligning rotation matrix, 9 values.
        - "warp": ``warp(t) - t`` at the inner points, ``n_points - 2`` values.
    template : array-like of shape (n_curves, n_points, 3), optional
        The template for "avg". By default `fit` learns it: the elastic mean of each class's
        medoid face, which for two classes is their geodesic midpoint. Without `y`, or with a
        number or over 20 classes, it is the elastic mean of the 8 most central faces.
    memory : path, optional
        A directory in which to cache fields between runs, shared by workers.
    n_jobs : int, optional
        Threads, or the workers of an active joblib backend; -1 means all.

    Attributes
    ----------
    template_ : ndarray of shape (n_curves, n_points, 3) or None
        None unless `mode` is "avg".
    n_curves_, n_points_ : int
        The size of the faces seen in `fit`.
    radius_ : float or None
        The radius at which they were cut, in mm. Curves that were cut at another are rejected.
    noise_floor_ : float
        Smaller features are set to 0, so that no model learns from rounding error.

    Examples
    --------
    >>> from skdsf import RadialCurveExtractor
    >>> from skdsf.datasets import make_faces
    >>> faces = make_faces(2, random_state=0)
    >>> curves = RadialCurveExtractor(n_curves=40, n_points=26).transform(faces.scans)
    >>> DSFTransformer(mode="sym").fit_transform(curves).shape
    (2, 1000)
    """

    def __init__(
        self,
        mode: str = "avg",
        output: str | Sequence[str] = "magnitude",
        template: ArrayLike | None = None,
        *,
        memory: CacheLocation = None,
        n_jobs: int | None = None,
    ) -> None:
        self.mode = mode
        self.output = output
        self.template = template
        self.memory = memory
        self.n_jobs = n_jobs

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Learn the template from curves (n_scans, n_curves, n_points, 3) and optional labels."""
        return self._fit(check_faces(X), y)

    def fit_transform(self, X: ArrayLike, y: ArrayLike | None = None) -> np.ndarray:
        """Learn the template as `fit` does, and return the fields of each face."""
        if type(self).fit is not DSFTransformer.fit:
            return self.fit(X, y).transform(X)
        # `transform` checks the values of each face once, and not again in every fold.
        faces = check_faces(X, check_values=False)
        with np.errstate(invalid="ignore", over="ignore"):
            self._fit(faces, y)
        return self.transform(faces)

    def _fit(self, faces: np.ndarray, y: ArrayLike | None) -> Self:
        if self.mode not in MODES:
            raise ValueError(f"mode must be one of {MODES}, not {self.mode!r}.")
        self._check_outputs()
        self.n_curves_, self.n_points_ = faces.shape[1:3]
        self.radius_, self.noise_floor_ = infer_crop_radius(faces), NOISE_FLOOR
        self.template_: np.ndarray | None = None
        if self.mode == "avg" and self.template is None:
            self.template_ = learn_template(faces, y, self.n_jobs)
        elif self.mode == "avg":
            self.template_ = check_curves(np.array(self.template, dtype=np.float32), "template")
            if self.template_.shape != faces.shape[1:]:
                raise ValueError(
                    f"template must have the shape of one face, {faces.shape[1:]}, "
                    f"not {self.template_.shape}."
                )
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Return a float32 row of fields for each face of (n_scans, n_curves, n_points, 3)."""
        check_is_fitted(self)
        # `compute_feature_rows` validates the values of the faces that are not cached.
        faces = check_faces(X, (self.n_curves_, self.n_points_), check_values=False)
        check_radius(faces, self.radius_)
        settings = self.mode, self._check_outputs(), self.template_, self.noise_floor_
        fields = functools.partial(_compute_fields, *settings)
        return compute_feature_rows(fields, faces, self.n_curves_, self.memory, self.n_jobs)

    def inverse_transform(self, X: ArrayLike) -> np.ndarray:
        """Rebuild faces from "avg" features that include "vector".

        The vector holds each curve's shape. With "rotation" and "size" beside it the face is
        rebuilt to rounding; without them, each curve takes the orientation of the template's
        curve and ends as far from the nose tip.

        `X` holds rows as `transform` returns them, or any combination of such rows. The result is
        float32, of shape (n_scans, n_curves, n_points, 3).
        """
        check_is_fitted(self)
        outputs = self._check_outputs()
        if self.template_ is None or "vector" not in outputs:
            raise ValueError('inverse_transform needs mode="avg", and "vector" in output.')
        widths = [len(self._get_column_names(output)) for output in outputs]
        ends = self.n_curves_ * np.cumsum(widths)
        features = check_array(X)
        if features.shape[1] != ends[-1]:
            raise ValueError(f"Expected {ends[-1]} features, not {features.shape[1]}.")
        faces = np.empty((len(features), *self.template_.shape), np.float32)
        for face, row in zip(faces, features, strict=True):
            parts = zip(outputs, np.split(row.astype(np.float64), ends[:-1]), strict=True)
            face[:] = _reconstruct_face(self.template_, dict(parts))
        return faces

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return names such as ``avg_curve12_point34``, for the segment that starts there."""
        check_is_fitted(self)
        names = [
            f"{self.mode}_curve{curve}_{column}"
            for columns in map(self._get_column_names, self._check_outputs())
            for curve in range(self.n_curves_)
            for column in columns
        ]
        return np.array(names, dtype=object)

    def _check_outputs(self) -> tuple[str, ...]:
        outputs = tuple(np.ravel(self.output).tolist())
        if not outputs or len(set(outputs) & set(OUTPUTS)) != len(outputs):
            raise ValueError(f"output must be one or more of {OUTPUTS}, not {self.output!r}.")
        return outputs

    def _get_column_names(self, output: str) -> list[str]:
        """Return the names of one curve's features."""
        segments = [f"point{point}" for point in range(self.n_points_ - 1)]
        return {
            "magnitude": segments,
            "vector": [f"{segment}_{axis}" for segment in segments for axis in "xyz"],
            "size": ["size"],
            "rotation": [f"rotation_{row}{column}" for row in "xyz" for column in "xyz"],
            "warp": [f"{segment}_warp" for segment in segments[1:]],
        }[output]


def _compute_fields(
    mode: str, outputs: tuple[str, ...], template: Any, noise_floor: float, faces: np.ndarray
) -> np.ndarray:
    """Return a row of features for each face."""
    a = template if mode == "avg" else faces
    b = mirror_curves(faces) if mode == "sym" else faces
    index = np.arange(b.shape[1])
    partner = {"grad": np.roll(index, -1), "spat": index[:1]}.get(mode, index)
    b, side = b[:, partner], compute_side_vectors(b)[:, partner]
    alignment = align_curves(a, b, sides=(compute_side_vectors(a), side), symmetric=False)
    vector = alignment.shooting_vector
    parts = {
        "magnitude": lambda: np.sqrt(np.einsum("...i,...i->...", vector, vector)),
        "vector": lambda: vector,
        "size": lambda: np.log(curve_length(b) / curve_length(a)),
        "rotation": lambda: alignment.rotation,
        "warp": lambda: (alignment.warp - np.linspace(0, 1, b.shape[2]))[..., 1:-1],
    }
    rows = np.hstack([parts[name]().reshape(len(faces), -1) for name in outputs])
    return np.where(np.abs(rows) < noise_floor, 0, rows)


def _reconstruct_face(template: np.ndarray, parts: dict[str, np.ndarray]) -> np.ndarray:
    """Return the face whose "avg" features are `parts`."""
    n_curves, n_points, _ = template.shape
    warp = None
    if "warp" in parts:
        shift = np.pad(parts["warp"].reshape(n_curves, -1), [(0, 0), (1, 1)])
        warp = np.maximum.accumulate(np.clip(np.linspace(0, 1, n_points) + shift, 0, 1), axis=1)
    face = rebuild_curves(
        template,
        parts["vector"].reshape(n_curves, -1, 3),
        length=curve_length(template) * np.exp(parts.get("size", 0.0)),
        rotation=parts.get("rotation", np.eye(3)).reshape(-1, 3, 3),
        warp=warp,
    )
    if "size" not in parts:
        scales = np.linalg.norm(template[:, -1], axis=1) / np.linalg.norm(face[:, -1], axis=1)
        face *= scales[:, None, None]
    return space_equally(face) if warp is None else face
