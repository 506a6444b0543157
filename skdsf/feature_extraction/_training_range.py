"""The range of a model's training faces, and how far a new face lies from it."""

import numpy as np
from scipy.linalg import eigh
from sklearn.utils import Bunch

from skdsf.runtime import limit_library_threads

# Under 1 in 100 new faces of the training population lie beyond this, in standard deviations.
RANGE_LIMIT = 4.5
_MIN_FACES = 8  # too few to estimate a range below this
_N_COMPONENTS = 4  # more would dilute a change of size or width with normal variation
_N_POINTS = 100
_MIN_Y_MM = -15.0  # below the nose, shape varies more with expression than with identity
# Lower bounds on the spreads (mm, rms), without which scanner noise would be far outside the
# range of a small, homogeneous training set.
_MIN_COMPONENT_SD = 0.5
_MIN_RESIDUAL_SD = 1.2


@limit_library_threads()
def learn_range(faces: np.ndarray, mask: np.ndarray | bool = True) -> Bunch | None:
    """Return the mean of the upper faces, their first principal components and their spreads.

    Only the points in `mask` are used.
    """
    if len(faces) < _MIN_FACES:
        return None
    is_upper = faces[0].reshape(-1, 3)[:, 1] > _MIN_Y_MM
    upper = np.flatnonzero(is_upper & mask)
    points = upper[np.linspace(0, len(upper) - 1, _N_POINTS).astype(int)]
    rows = _to_centred_rows(faces, points)
    mean, covariance = rows.mean(axis=0), np.cov(rows.T)
    last = len(mean) - 1
    variances, components = eigh(covariance, subset_by_index=(last - _N_COMPONENTS + 1, last))
    residual = (np.trace(covariance) - variances.sum()) * len(rows) / (len(rows) - _N_COMPONENTS)
    min_spreads = [_MIN_COMPONENT_SD] * _N_COMPONENTS + [_MIN_RESIDUAL_SD]
    spreads = np.sqrt(np.maximum([*variances, residual], np.square(min_spreads)))
    return Bunch(points=points, mean=mean, components=components.T, spreads=spreads)


def compute_range_scores(faces: np.ndarray, training: Bunch) -> np.ndarray:
    """Return each face's score on each component, and the norm of the residual, in SDs.

    The norm of a row is that face's distance from the range, which is typically about 2.
    """
    offsets = _to_centred_rows(faces, training.points) - training.mean
    scores = offsets @ training.components.T
    residual = np.linalg.norm(offsets - scores @ training.components, axis=1)
    return np.column_stack([scores, residual]) / training.spreads


def compute_relative_extents(faces: np.ndarray, training: Bunch) -> np.ndarray:
    """Return each face's width and height as multiples of the training faces' mean."""
    points = _to_centred_rows(faces, training.points).reshape(len(faces), -1, 3)
    return (points.std(axis=1) / training.mean.reshape(-1, 3).std(axis=0))[:, :2]


def _to_centred_rows(faces: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return a row for each face, scaled so that a distance between rows is an rms in mm."""
    sample = faces.reshape(len(faces), -1, 3)[:, points].astype(np.float64)
    sample -= sample.mean(axis=1, keepdims=True)
    return sample.reshape(len(faces), -1) / np.sqrt(len(points))
