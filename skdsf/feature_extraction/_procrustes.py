"""Face meshes as a table of Procrustes coordinates."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted

from skdsf.feature_extraction._base import FaceTransformer
from skdsf.feature_extraction._templates import get_core_weights, infer_template
from skdsf.geometry import procrustes_mean, superimpose
from skdsf.surface import TemplateLike


class Procrustes(FaceTransformer):
    """Superimpose meshes on their mean, and flatten them to coordinates in mm.

    `fit` finds the mean by generalised Procrustes analysis. `transform` gives each mesh the mean's
    centroid, pose and size, so that what remains is shape. The fit weighs each vertex of a
    template's central face by its area, and the points of any other mesh or landmarks equally.

    Parameters
    ----------
    scale : bool, default=True
        If false, each mesh keeps its size, and the table holds size and shape together.
    template : path, Scan or FaceTemplate, optional
        That of the meshes, if it is your own. A built-in one is recognised.

    Attributes
    ----------
    mean_ : ndarray of shape (n_vertices, 3)
        The mean shape, at the training meshes' average position, pose and centroid size.

    See Also
    --------
    skdsf.geometry.centroid_size : The size that is removed.

    Examples
    --------
    >>> mesh = np.random.default_rng(0).normal(size=(10, 3))
    >>> small, large = Procrustes().fit_transform([mesh, 2 * mesh + 5])
    >>> small.shape, np.allclose(small, large)
    ((30,), True)
    """

    def __init__(self, scale: bool = True, *, template: TemplateLike = None) -> None:
        self.scale = scale
        self.template = template

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Learn the mean of meshes of shape (n_scans, n_vertices, 3)."""
        if not isinstance(self.scale, bool | np.bool_):
            raise ValueError(f"scale must be True or False, not {self.scale!r}.")
        meshes = _check_stack(X)
        self.mean_ = procrustes_mean(meshes, self._get_weights(meshes), scale=self.scale)
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Return a row of ``3 * n_vertices`` coordinates for each mesh, in its precision."""
        check_is_fitted(self)
        meshes = _check_stack(X)
        aligned = superimpose(meshes, self.mean_, self._get_weights(meshes), scale=self.scale)
        return aligned.reshape(len(meshes), -1)

    def inverse_transform(self, X: ArrayLike) -> np.ndarray:
        """Return rows of coordinates as meshes, which stay superimposed on the mean."""
        check_is_fitted(self)
        rows = check_array(X)
        if rows.shape[1] != self.mean_.size:
            raise ValueError(f"X must have {self.mean_.size} columns, not {rows.shape[1]}.")
        return rows.reshape(len(rows), -1, 3)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return names such as ``vertex12_x``."""
        check_is_fitted(self)
        names = [f"vertex{k}_{axis}" for k in range(len(self.mean_)) for axis in "xyz"]
        return np.array(names, dtype=object)

    def _get_weights(self, meshes: np.ndarray) -> np.ndarray | None:
        template = infer_template(self.template, meshes.shape[1])
        return None if template is None else get_core_weights(template)


def _check_stack(X: ArrayLike) -> np.ndarray:
    meshes = np.asarray(X)
    if meshes.ndim != 3 or meshes.shape[-1] != 3:
        raise ValueError(
            f"X must be meshes of shape (n_scans, n_vertices, 3), not {meshes.shape}. "
            "FaceMeshExtractor makes them from scans."
        )
    return meshes
