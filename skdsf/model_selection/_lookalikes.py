"""Detection of rows that are scans of the same person, from their features alone.

The metric is the distance between two rows' principal components, divided by the rms pairwise
distance. The variance of the leading components is capped, so that a class, a cluster, an
expression or an outlier cannot dominate it.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from scipy.special import chdtri
from sklearn.metrics import pairwise_distances_chunked
from sklearn.utils import check_array, check_consistent_length
from sklearn.utils.extmath import randomized_svd

from skdsf.model_selection._subjects import check_groups
from skdsf.runtime import limit_library_threads

MAX_COLUMNS = 2000  # a sample of this many columns gives the same distances as all of them
N_COMPONENTS = 48  # later components contain more scanner noise than identity
MIN_DIMENSIONS = 8  # no component keeps more than an eighth of the variance
ROWS_PER_DIMENSION = 4  # in a smaller table, capping the variance further would amplify noise
MIN_VARIANCE_RATIO = 1e-10  # relative to the first component; less is rounding error

# These three keep accuracy without subjects within a point of that with them: docs/forests.md.
EXPECTED_FALSE_NEIGHBOURS = 0.2  # mean count of other subjects' rows within the radius
MAX_RADIUS = 0.5  # relative to the rms distance
MAX_LOW_RANK_BLOCK_SIZE = 5  # rows; a larger block is a cluster or a common value
MIN_RADIUS = 1e-6  # merges duplicate rows despite rounding error

# find_lookalikes uses much stricter thresholds. docs/evaluation.md gives the error rates.
REFERENCE_RANK = 10  # the neighbour of this rank is assumed to be a different person
MAX_DISTANCE_RATIO = 0.5  # a margin for relatives, who are more similar than unrelated people
# Per study, as predicted from the distances between subjects. The prediction is conservative: at
# worst, about 1 in 1,000 studies without duplicates is rejected.
EXPECTED_FALSE_PAIRS = 0.05
MIN_SUBJECTS = 9  # needed to estimate the distribution of distances between subjects
CHUNK_MEGABYTES = 8  # of distances in memory at once


@limit_library_threads()
def group_lookalikes(X: ArrayLike, y: ArrayLike | None = None) -> NDArray[np.intp]:
    """Infer each row's subject, for estimators that are fitted without `groups`.

    Rows are merged if they are closer than is likely for different subjects. The threshold is
    lenient: a few subjects are merged, and a strong expression can split a subject's scans.
    Memory is linear in the number of rows, and time is quadratic.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        Finite values.
    y : array-like of shape (n_samples,), optional
        Classes. Each class's mean and spread are normalized, so that a well-separated or
        low-variance class is not merged into one subject.

    Returns
    -------
    ndarray of shape (n_samples,)
        Subjects 0, 1, ... in their order of appearance. A class of several rows has several.

    Examples
    --------
    >>> people = np.random.default_rng(0).normal(size=(8, 50))
    >>> group_lookalikes(np.vstack([people, people[:2] + 0.01]))
    array([0, 1, 2, 3, 4, 5, 6, 7, 0, 1])
    """
    table = check_array(X)
    check_consistent_length(table, y)
    labels = np.zeros(len(table), int) if y is None else np.unique(y, return_inverse=True)[1]
    points, n_dimensions = _embed_rows(table, labels)
    # Between two subjects, the squared distance is about chi-squared over its degrees of freedom.
    false_match_rate = EXPECTED_FALSE_NEIGHBOURS / len(points)
    radius = np.sqrt(chdtri(n_dimensions, 1 - false_match_rate) / n_dimensions)
    neighbours = _find_neighbours(points, np.clip(radius, MIN_RADIUS, MAX_RADIUS))

    # A block is the rows nearest to one centre, which prevents single-linkage chaining.
    sizes = np.diff(neighbours.indptr)
    is_covered, is_centre = np.zeros(len(points), bool), sizes == 1
    for row in np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes > 1)]:
        if not is_covered[row]:
            is_covered[neighbours.indices[neighbours.indptr[row] :][: sizes[row]]] = True
            is_centre[row] = True
    blocks, centres = np.arange(len(points)), np.flatnonzero(is_centre)
    chunks = _iter_squared_distances(points[~is_centre], points[centres])
    blocks[~is_centre] = [centres[index] for chunk in chunks for index in chunk.argmin(axis=1)]

    # A block that contains an entire class is a cluster, not a subject: split it into singletons.
    is_one_block = [np.ptp(blocks[labels == label]) == 0 for label in range(labels.max() + 1)]
    is_cluster = np.array(is_one_block)[labels]
    if round(n_dimensions) < MIN_DIMENSIONS:
        is_cluster = is_cluster | (np.bincount(blocks)[blocks] > MAX_LOW_RANK_BLOCK_SIZE)
    return pd.factorize(np.where(is_cluster, -1 - np.arange(len(blocks)), blocks))[0]


@limit_library_threads()
def find_lookalikes(features: ArrayLike, subjects: ArrayLike) -> list[tuple[Any, Any]]:
    r"""Return the pairs of subjects whose scans are too similar to be of different people.

    If a scan's :math:`k`-th nearest subject lies at :math:`d_k`, about :math:`k (d / d_k)^D`
    other subjects lie within :math:`d`, where :math:`D` is the local intrinsic dimension. Two
    subjects are paired if each has a scan that is under half its :math:`d_k` from the other, and
    so close that under 0.05 such pairs are expected by chance in the study.
    :doc:`/evaluation` gives the measured rates.

    Parameters
    ----------
    features : array-like of shape (n_scans, n_features)
        Superimposed face meshes, as ``Procrustes(scale=False)`` gives them. `Study` gives their
        heights along the normals, which find more.
    subjects : array-like of shape (n_scans,)
        Each scan's subject. One scan each is enough.

    Returns
    -------
    list of tuple
        Pairs of subjects, each in their order of appearance. It is empty for under 9 subjects.
        Two scans with different expressions are seldom paired. Identical twins may be.

    Examples
    --------
    >>> people = np.random.default_rng(0).normal(size=(20, 50))
    >>> find_lookalikes(np.vstack([people, people[3] + 0.05]), [*range(20), "again"])
    [(3, 'again')]
    """
    table = check_array(features)
    codes, names = pd.factorize(check_groups(subjects, len(table)))
    if len(names) < MIN_SUBJECTS:
        return []
    points, _ = _embed_rows(table, np.zeros(len(table), int))
    rank = min(REFERENCE_RANK, len(names) // 2)
    distances, nearest = _find_nearest_subjects(points, codes, rank)

    def compute_median(values: np.ndarray) -> float:
        return float(pd.Series(values).groupby(codes).median().median())

    # The intrinsic dimension, from how the distance grows when the number of neighbours doubles.
    log_growth = compute_median(np.log(distances[:, -1] / distances[:, rank // 2 - 1]))
    inverse_dimension = log_growth / np.log(rank / (rank // 2))
    ratio = (EXPECTED_FALSE_PAIRS / (len(table) * rank / 2)) ** inverse_dimension
    # Cap the reference distance, so that two outliers are not paired for being isolated.
    reference = np.minimum(distances[:, -1], compute_median(distances[:, -1]))
    thresholds = min(ratio, MAX_DISTANCE_RATIO) * reference
    rows, columns = np.nonzero(distances < thresholds[:, None])
    pairs = set(zip(codes[rows].tolist(), nearest[rows, columns].tolist(), strict=True))
    subject_ids = names.tolist()
    return [(subject_ids[a], subject_ids[b]) for a, b in sorted(pairs) if a < b and (b, a) in pairs]


def _find_neighbours(points: np.ndarray, radius: float) -> sparse.csr_array:
    """Return the adjacency matrix of the points within `radius` of each other."""
    chunks = _iter_squared_distances(points, points)
    return sparse.vstack([sparse.csr_array(chunk <= radius**2) for chunk in chunks])


def _iter_squared_distances(points: np.ndarray, targets: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the rows of the squared distance matrix, in chunks of `CHUNK_MEGABYTES`."""
    n_rows = max(CHUNK_MEGABYTES * 2**20 // (8 * len(targets)), 1)
    for start in range(0, len(points), n_rows):
        rows = points[start : start + n_rows]
        distances = (-2 * rows) @ targets.T
        distances += np.vecdot(targets, targets)
        distances += np.vecdot(rows, rows)[:, None]
        yield distances


def _find_nearest_subjects(
    points: np.ndarray, subjects: NDArray[np.intp], n_nearest: int
) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
    """Return each row's ascending distances to its nearest other subjects, and their indices."""
    order = subjects.argsort(kind="stable")
    starts = np.unique(subjects[order], return_index=True)[1]

    def select_nearest(row_distances: np.ndarray, start: int) -> tuple[np.ndarray, np.ndarray]:
        subject_distances = np.minimum.reduceat(row_distances, starts, axis=1)
        rows = np.arange(len(row_distances))[:, None]
        subject_distances[rows, subjects[start + rows]] = np.inf
        nearest = subject_distances.argpartition(n_nearest - 1)[:, :n_nearest]
        nearest = nearest[rows, subject_distances[rows, nearest].argsort()]
        return np.maximum(subject_distances[rows, nearest], MIN_RADIUS), nearest

    chunks = pairwise_distances_chunked(
        points, points[order], reduce_func=select_nearest, working_memory=CHUNK_MEGABYTES
    )
    distances, nearest = zip(*chunks, strict=True)
    return np.concatenate(distances), np.concatenate(nearest)


def _embed_rows(X: np.ndarray, labels: np.ndarray) -> tuple[NDArray[np.float64], float]:
    """Return points whose root mean square distance is 1, and their effective dimensions."""
    if X.shape[1] > MAX_COLUMNS:
        X = X[:, np.sort(np.random.default_rng(0).choice(X.shape[1], MAX_COLUMNS, replace=False))]
    table = X.astype(np.float64) - X[0]  # exactly 0 in a constant column
    class_masks = [labels == label for label in np.unique(labels)]
    for rows in class_masks:
        table[rows] -= table[rows].mean(axis=0)
    std = table.std(axis=0)
    if not std.any():
        return np.zeros((len(table), 1)), 1.0
    table /= np.where(std > 0, std, 1)

    directions, singular_values, _ = randomized_svd(
        table, N_COMPONENTS, n_iter=2, power_iteration_normalizer="LU", random_state=0
    )
    variances = singular_values**2
    variances = variances[variances > MIN_VARIANCE_RATIO * variances[0]]
    variances = _cap_variances(variances, min(MIN_DIMENSIONS, len(table) // ROWS_PER_DIMENSION))
    points = directions[:, : len(variances)] * np.sqrt(variances)
    for rows in class_masks:
        mean_square = 2 * np.sum(points[rows] ** 2) / max(rows.sum() - 1, 1)
        points[rows] /= np.sqrt(max(mean_square, MIN_VARIANCE_RATIO * variances.sum() / len(table)))
    return points, float(variances.sum() ** 2 / (variances @ variances))


def _cap_variances(variances: np.ndarray, n_dimensions: int) -> np.ndarray:
    """Cap the descending `variances` so that none exceeds 1 / n_dimensions of their sum."""
    n = np.clip(n_dimensions, 1, len(variances))
    tail_sums = np.cumsum(variances[::-1])[::-1]
    # If the first k are capped at c, then c = (k c + tail_sums[k]) / n.
    return np.minimum(variances, (tail_sums[:n] / (n - np.arange(n))).min())
