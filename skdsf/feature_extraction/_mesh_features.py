"""Low-dimensional features of face meshes, for linear models."""

import functools
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.spatial import KDTree
from sklearn.utils import Tags

from skdsf.feature_extraction._base import FaceTransformer
from skdsf.feature_extraction._templates import build_core_matrix, infer_template, lies_on_mean_face
from skdsf.geometry import centroid_size, superimpose
from skdsf.surface import (
    FaceTemplate,
    TemplateLike,
    compute_vertex_normals,
    face_template,
    resample_meshes,
    resolve_template,
)

# The lengths are in mm on the template, and were chosen with the weights on simulated adults.
# Saved models depend on them all: other values need a parameter, and a step in the migration.
_RELIEF_SPACING, _RELIEF_NEAR, _RELIEF_FAR = 3.5, 3.0, 6.0
_POSITION_SPACING, _POSITION_SIGMA = 7.0, 5.0
_POSITION_WEIGHT, _ASYMMETRY_WEIGHT, _SIZE_WEIGHT = 0.05, 0.1, 0.1  # relief has 1
# Scanners disagree on the eyes, the nostrils and the parting of the lips, which are not skin. Each
# is excluded within this distance of the line between two points of the template's left side.
_OPENINGS = [
    ((16.3967, 28.2031, -38.3483), (42.574, 29.1272, -41.9334), 8.0),
    ((0.0, -14.0247, -15.3421), (15.9997, -4.0853, -19.1814), 7.0),
    ((0.0, -35.1098, -18.7733), (24.5555, -35.0033, -30.4307), 5.0),
]
_BATCH_SIZE = 64


class MeshFeatures(FaceTransformer):
    """Describe each face mesh by its relief, its proportions, its asymmetry and its size.

    People differ most in broad proportions, and sex and age show more in local relief: how far
    the skin protrudes from the 6 mm around it. So relief has the largest weight, and a ridge
    needs fewer subjects than on `Procrustes` coordinates. Meshes are superimposed on the face
    template, so nothing is learnt. Of a larger template, only the region of "face" is used, so
    the features do not depend on how far beyond it a scan reaches.

    Parameters
    ----------
    size : bool, default=True
        Whether the last column is the logarithm of centroid size. The others hold shape alone.
    template : path, Scan or FaceTemplate, optional
        That of the meshes, if it is your own. A built-in one is recognised.

    See Also
    --------
    Procrustes : Plain coordinates, which can be turned back into meshes.

    Examples
    --------
    >>> mesh = face_template().vertices
    >>> small, large = MeshFeatures().transform([mesh, 1.1 * mesh])
    >>> np.allclose(small[:-1], large[:-1], atol=1e-5), bool(large[-1] > small[-1])
    (True, True)
    """

    def __init__(self, size: bool = True, *, template: TemplateLike = None) -> None:
        self.size = size
        self.template = template

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Check the input; there is nothing to learn."""
        self._check_meshes(X)
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Return a row of about 1,500 features for each mesh of `FaceMeshExtractor`."""
        meshes, template = self._check_meshes(X)
        layout = _build_layout(template)
        table = np.empty((len(meshes), len(layout.names) + self.size), np.float32)
        mean_size = centroid_size(layout.reference, layout.areas)
        for start in range(0, len(meshes), _BATCH_SIZE):
            rows = slice(start, start + _BATCH_SIZE)
            faces = resample_meshes(meshes[rows], template, face_template())
            offsets = superimpose(faces, layout.reference, layout.areas)
            offsets -= np.float32(layout.reference)
            table[rows, : len(layout.names)] = offsets.reshape(len(offsets), -1) @ layout.matrix
            if self.size:
                ratios = centroid_size(faces, layout.areas) / mean_size
                table[rows, -1] = _SIZE_WEIGHT * mean_size * np.log(ratios)
        return table

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return names such as ``relief12`` and ``position12_x``, numbered by vertex of "face"."""
        names = _build_layout(resolve_template(self.template)).names
        return np.array([*names, "size"] if self.size else names, dtype=object)

    def _check_meshes(self, X: ArrayLike) -> tuple[np.ndarray, FaceTemplate]:
        if not isinstance(self.size, bool | np.bool_):
            raise ValueError(f"size must be True or False, not {self.size!r}.")
        meshes = np.asarray(X)
        n_vertices = meshes.shape[1] if meshes.ndim == 3 else 0
        template = infer_template(self.template, n_vertices) or face_template()
        if meshes.shape[1:] != template.vertices.shape:
            raise ValueError(
                f"X must be face meshes, of shape (n_scans, {len(template.vertices)}, 3), not "
                f"{meshes.shape}. FaceMeshExtractor makes them from scans. If it has your own "
                "template, give MeshFeatures the same."
            )
        if not lies_on_mean_face(template):
            raise ValueError(
                "MeshFeatures and the best preset need face meshes. For landmarks or other "
                "surfaces, use analyze, or a model that begins with Procrustes."
            )
        return meshes, template

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags


class _Layout(NamedTuple):
    """The features of a template's meshes, once they are resampled to the vertices of "face"."""

    matrix: sparse.csc_array  # from a mesh's flattened offsets from `reference` to its features
    names: list[str]
    areas: np.ndarray  # of each vertex, and zero in the openings and outside the template
    reference: np.ndarray  # the template itself


@functools.lru_cache(maxsize=4)
def _build_layout(source: FaceTemplate) -> _Layout:
    template = face_template()
    vertices, reference = template.vertices, resample_meshes(source.vertices, source, template)
    skin = _compute_skin_mask(vertices) & build_core_matrix(source)[1]
    skin &= skin[template.mirror]
    fine = _sample_vertices(vertices, skin, _RELIEF_SPACING)
    coarse = _sample_vertices(vertices, skin, _POSITION_SPACING)
    smooth = functools.partial(build_smoothing_matrix, vertices, skin=skin)
    relief = smooth(fine, width=_RELIEF_NEAR) - smooth(fine, width=_RELIEF_FAR)
    position = sparse.kron(smooth(coarse, width=_POSITION_SIGMA), sparse.eye_array(3))

    n_coordinates = template.vertices.size
    indices = np.arange(n_coordinates) // 3, np.arange(n_coordinates)
    heights = sparse.csr_array((compute_vertex_normals(vertices, template).ravel(), indices))
    identity = sparse.eye_array(n_coordinates)
    swap_sides = sparse.eye_array(len(skin), format="csr")[template.mirror]
    mirror = sparse.kron(swap_sides, sparse.diags_array([-1.0, 1.0, 1.0]))
    symmetric, asymmetric = (identity + mirror) / 2, (identity - mirror) / 2

    # Dividing by the root of the count makes a block's length a root mean square, in mm.
    blocks = [
        relief @ heights @ symmetric / np.sqrt(len(fine)),
        _POSITION_WEIGHT * position @ symmetric / np.sqrt(len(coarse)),
        _ASYMMETRY_WEIGHT * position @ asymmetric / np.sqrt(len(coarse)),
    ]
    names = [f"relief{vertex}" for vertex in fine]
    for block in "position", "asymmetry":
        names += [f"{block}{vertex}_{axis}" for vertex in coarse for axis in "xyz"]
    matrix = sparse.csc_array(sparse.vstack(blocks).T, dtype=np.float32)
    return _Layout(matrix, names, template.areas * skin, reference)


def get_feature_layout(template: FaceTemplate) -> tuple[sparse.csc_array, np.ndarray]:
    """Return the matrix from flattened offsets to shape features, and the vertices that it uses."""
    layout = _build_layout(template)
    transpose = build_core_matrix(template)[0].T
    matrix = sparse.kron(transpose, sparse.eye_array(3)) @ layout.matrix
    return sparse.csc_array(matrix, dtype=np.float32), transpose @ layout.areas > 0


def _compute_skin_mask(vertices: np.ndarray) -> np.ndarray:
    """Return which vertices lie outside the openings of the left side."""
    skin = np.ones(len(vertices), bool)
    for start, end, distance in _OPENINGS:
        offsets, line = vertices - start, np.subtract(end, start)
        nearest = np.outer(np.clip(offsets @ line / (line @ line), 0, 1), line)
        skin &= np.linalg.norm(offsets - nearest, axis=1) >= distance
    return skin


def _sample_vertices(vertices: np.ndarray, skin: np.ndarray, spacing: float) -> np.ndarray:
    """Return vertices of one half of the face, with all its skin within `spacing` of one."""
    candidates = np.flatnonzero(skin & (vertices[:, 0] >= 0))
    points, selected = vertices[candidates].T.copy(), []
    squares = np.full(len(candidates), np.inf)
    while squares.max() > spacing**2:
        # Rounding makes tie-breaking the same on every processor.
        selected.append(squares.round(3).argmax())
        squares = np.minimum(squares, np.square(points - points[:, selected[-1:]]).sum(axis=0))
    return np.sort(candidates[selected])


def build_smoothing_matrix(
    vertices: np.ndarray, centres: np.ndarray, skin: np.ndarray, width: float
) -> sparse.csr_array:
    """Return the weights of a Gaussian mean of the skin about each of the vertices `centres`."""
    tree = KDTree(vertices[centres])
    pairs = tree.sparse_distance_matrix(KDTree(vertices), 3 * width, output_type="ndarray")
    weights = np.exp(-0.5 * (pairs["v"] / width) ** 2) * skin[pairs["j"]]
    weights /= np.bincount(pairs["i"], weights)[pairs["i"]]
    shape = len(centres), len(vertices)
    return sparse.csr_array((weights, (pairs["i"], pairs["j"])), shape=shape)
