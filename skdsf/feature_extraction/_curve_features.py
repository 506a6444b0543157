"""The cached steps of the curve transformers: learning a template, and computing feature rows."""

from functools import partial

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_consistent_length

from skdsf.extraction import CacheLocation, Record, compute_hash, map_cached
from skdsf.feature_extraction._curve_arrays import mean_face
from skdsf.geometry import check_curves
from skdsf.model_selection import infer_target_kind
from skdsf.runtime import hash_rows

_CURVES_PER_BATCH = 400  # with fewer, threads mostly wait for the GIL
_MAX_CLASSES = 20
# Without classes, the template is the mean of this many faces. One face would lie at distance 0
# from itself; each of 8 lies only 6% nearer to their mean than other faces do.
_N_CENTRAL = 8


def learn_template(faces: np.ndarray, y: ArrayLike | None, n_jobs: int | None) -> np.ndarray:
    """Return the elastic mean of each class's medoid, or else of the most central faces.

    Unlike the mean of all, these seldom change when a subject is left out, so folds share their
    fields. A single face is unsuitable: its field would be all zeros, and so an outlier.
    """
    curve_step, point_step = (max(1, size // 20) for size in faces.shape[1:3])
    # A few hundred points per face are sufficient to measure similarity.
    coordinates = faces[:, ::curve_step, ::-point_step].reshape(len(faces), -1)
    classes = _encode_classes(faces, y)
    if classes is None:
        central = _sort_by_centrality(coordinates)[:_N_CENTRAL].tolist()
    else:
        members = (np.flatnonzero(classes == label) for label in np.unique(classes))
        central = [rows[_sort_by_centrality(coordinates[rows])[0]] for rows in members]
    selected = [check_curves(faces[scan], f"scan {scan}") for scan in central]
    selected.sort(key=lambda face: face.tobytes())  # independent of the label names
    key = compute_hash("template", *selected)
    average = partial(_compute_templates, n_jobs=n_jobs)
    [(_, record)] = map_cached(average, [np.array(selected)], [key], memory=None, n_jobs=None)
    return record["template"].copy()


def _sort_by_centrality(rows: np.ndarray) -> np.ndarray:
    """Return the indices of `rows` by distance to the centroid, so the medoid is first."""
    offsets = rows - rows.mean(axis=0)
    return np.vecdot(offsets, offsets).argsort(kind="stable")


def _compute_templates(sets: list[np.ndarray], n_jobs: int | None) -> list[Record]:
    return [{"template": mean_face(s, n_jobs) if len(s) > 1 else s[0]} for s in sets]


def _encode_classes(faces: np.ndarray, y: ArrayLike | None) -> np.ndarray | None:
    """Return each face's class index, if `y` has 2 to `_MAX_CLASSES` classes."""
    if y is None:
        return None
    check_consistent_length(faces, y)
    if np.size(y) != len(faces) or infer_target_kind(y) != "classes":
        return None
    names, classes = np.unique(np.ravel(y).astype(str), return_inverse=True)
    return classes if 1 < len(names) <= _MAX_CLASSES else None


def compute_feature_rows(
    featurize: partial[np.ndarray],
    faces: np.ndarray,
    n_curves: int,
    memory: CacheLocation,
    n_jobs: int | None,
) -> np.ndarray:
    """Return ``featurize(faces)`` as float32 rows, cached by face and arguments.

    `n_curves` is the number of curves per face that `featurize` aligns.
    """
    settings = compute_hash(featurize.func.__name__, *featurize.args)
    keys = [settings + digest for digest in hash_rows(faces)]
    compute = partial(_compute_records, featurize)
    batch_size = max(_CURVES_PER_BATCH // n_curves, 1)
    table = np.empty(0)
    for scan, record in map_cached(compute, [*enumerate(faces)], keys, memory, n_jobs, batch_size):
        if not table.size:
            table = np.empty((len(faces), len(record["row"])), np.float32)
        table[scan] = record["row"]
    return table


def _compute_records(featurize: partial, items: list[tuple[int, np.ndarray]]) -> list[Record]:
    faces = np.array([check_curves(face, f"scan {scan}") for scan, face in items])
    return [{"row": row.astype(np.float32).ravel()} for row in featurize(faces)]
