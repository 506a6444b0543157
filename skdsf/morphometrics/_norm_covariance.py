"""How the reference's faces vary as a whole, and the statistics of a face that depend on that.

Heights are sampled at pairs of mirrored sites. Their sums and differences are independent if the
population varies alike on both sides, which halves the size of each covariance matrix.
"""

import functools

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.utils import Bunch

from skdsf.feature_extraction import build_smoothing_matrix
from skdsf.surface import FaceTemplate, compute_vertex_normals

_N_PAIRS = 400
_SMOOTHING_MM = 2.5
# The ridge is the eigenvalue of this rank, or of this fraction of the reference's size if lower.
_MAX_RIDGE_RANK, _RIDGE_FRACTION = 60, 0.4
_MIN_RIDGE_MM = 0.05  # the SD of noise that any scan may have
_REGION_MM = 14.0  # the SD of a region's Gaussian weights
_MIN_COVERAGE = 0.99  # of a site's weights
_MIN_SIDE_MM = 0.5  # from the midline
_SIGNS = np.array([1.0, -1.0])[:, None, None]  # of the right side, in the sums and the differences


def choose_sites(template: FaceTemplate, is_covered: np.ndarray) -> np.ndarray:
    """Return vertices spread evenly over the mask `is_covered`, as (left or right, n_pairs)."""
    is_left = template.vertices[:, 0] > _MIN_SIDE_MM
    cumulative = (template.areas * (is_left & is_covered & is_covered[template.mirror])).cumsum()
    quantiles = cumulative[-1] * (np.arange(_N_PAIRS) + 0.5) / _N_PAIRS
    left = np.unique(np.searchsorted(cumulative, quantiles))
    return np.array([left, template.mirror[left]])


class Sites:
    """The `indices` from `choose_sites`, on the mean `face`."""

    def __init__(self, indices: np.ndarray, face: np.ndarray, template: FaceTemplate) -> None:
        self.indices = indices.ravel()
        self._smoothing, self._weights = _build_weights(tuple(self.indices.tolist()), template)
        self._normals = compute_vertex_normals(face, template)[self.indices].T

    def sample_heights(self, heights: np.ndarray) -> np.ndarray:
        """Return (n_rows, n_vertices) `heights` as (sums or differences, n_rows, n_pairs)."""
        return _split_sides(np.array([self._smoothing @ row for row in heights]))

    def find_measured(self, measured: np.ndarray) -> np.ndarray:
        """Return which sites are averages of `measured` vertices, as (n_rows, n_sites)."""
        return (self._smoothing @ measured.T).T > _MIN_COVERAGE

    def match_regions(self, whitened: np.ndarray) -> np.ndarray:
        """Return the evidence that each region moved on the left, on the right, or on both."""
        # Moving a region of the left side along x, y or z changes heights by weight times normal.
        heights = np.concatenate([whitened, _SIGNS * whitened], axis=2) / np.sqrt(2)
        scores = np.tensordot(heights[:, :, None] * self._normals, self._weights, (3, 1))
        both, antisymmetric = scores.reshape(*whitened.shape[:2], -1)
        return np.hstack([both + antisymmetric, both - antisymmetric, both])


@functools.lru_cache(4)
def _build_weights(
    indices: tuple[int, ...], template: FaceTemplate
) -> tuple[sparse.csr_array, np.ndarray]:
    """Return each site's weights of the vertices, and each region's weights of the sites."""
    vertices, sites = template.vertices, np.array(indices)
    smoothing = build_smoothing_matrix(vertices, sites, np.ones(len(vertices), bool), _SMOOTHING_MM)
    squares = cdist(vertices[sites[: len(sites) // 2 : 2]], vertices[sites], "sqeuclidean")
    return smoothing, np.exp(-0.5 * squares / _REGION_MM**2)


def _split_sides(values: np.ndarray) -> np.ndarray:
    left, right = np.hsplit(values, 2)
    return (left + _SIGNS * right) / np.sqrt(2)


def fit_covariance(
    residuals: np.ndarray, leverages: np.ndarray, sites: Sites
) -> tuple[Bunch, np.ndarray, np.ndarray]:
    """Return the model of the sampled `residuals`, and their held-out `whiten` and `score_shapes`.

    Leaving a row out of the regression and of the scatter matrix is a rank-one update.
    """
    variances, axes = np.linalg.eigh(residuals.mT @ residuals)
    df = len(leverages) - leverages.sum()
    rank = min(_MAX_RIDGE_RANK, int(_RIDGE_FRACTION * df), variances.shape[1] - 1)
    ridge = max(variances[0, -1 - rank], df * _MIN_RIDGE_MM**2)
    precisions = (axes / (variances[:, None] + ridge)) @ axes.mT

    studentised = residuals / np.sqrt(1 - leverages)[:, None]
    whitened = studentised @ precisions
    whitened /= 1 - np.vecdot(whitened, studentised)[..., None]
    squares = np.square(sites.match_regions(whitened))
    left, right, both = np.split(squares.sum(axis=0), 3)
    totals, counts = np.r_[left + right, left + right, both], np.repeat([2, 2, 1], len(both))
    counts *= len(leverages)
    maxima = np.sqrt((squares * (counts - 1) / (totals - squares)).max(axis=1))
    model = Bunch(precisions=precisions, region_sds=np.sqrt(totals / counts))
    return model, whitened, _combine_scores(maxima, studentised, whitened)


def whiten(samples: np.ndarray, is_measured: np.ndarray, model: Bunch) -> np.ndarray:
    """Return `samples` times the precision matrices, given only each row's measured sites.

    It equals replacing each other site by its conditional mean, where the result is then zero.
    """
    whitened = samples @ model.precisions
    for row in np.flatnonzero(~is_measured.all(axis=1)):
        sides, pairs = np.nonzero(~is_measured[row].reshape(2, -1))
        loadings = _SIGNS[..., 0] ** sides / np.sqrt(2)  # of the missing sites, in each block
        columns = model.precisions[:, :, pairs] * loadings[:, None]
        gram = (columns[:, pairs] * loadings[..., None]).sum(axis=0)
        shifts = np.linalg.solve(gram, (whitened[:, row, pairs] * loadings).sum(axis=0))
        whitened[:, row] -= columns @ shifts
    return whitened


def score_shapes(
    samples: np.ndarray, whitened: np.ndarray, model: Bunch, sites: Sites
) -> np.ndarray:
    """Return how unusual each face is, on a scale that the reference calibrates."""
    maxima = np.abs(sites.match_regions(whitened) / model.region_sds).max(axis=1)
    return _combine_scores(maxima, samples, whitened)


def _combine_scores(maxima: np.ndarray, samples: np.ndarray, whitened: np.ndarray) -> np.ndarray:
    """Return the geometric mean of the largest regional score and the Mahalanobis distance.

    The first detects one displaced region, which the second dilutes over the whole face.
    """
    return np.sqrt(maxima * np.sqrt(np.vecdot(samples, whitened).sum(axis=0)))
