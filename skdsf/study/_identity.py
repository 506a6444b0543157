"""Detection of duplicate scans and subjects, which would leak across a split."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from skdsf.feature_extraction import lies_on_mean_face
from skdsf.model_selection import find_lookalikes
from skdsf.study._descriptors import N_POINTS, FacePoints, sample_indices
from skdsf.surface import FaceTemplate, compute_vertex_normals

_DUPLICATE_TOLERANCE_MM = 0.05  # rms; two scans of one person differ by more
# A moved copy is fitted again, and its vertices slide by ten times as much as their heights change.
_NORMAL_WEIGHT, _TANGENT_WEIGHT = 1.25, 0.125
_N_SEARCH_AXES = 16


def find_copies(
    faces: np.ndarray, rows: Sequence[int], template: FaceTemplate | None = None
) -> dict[int, int]:
    """Map each of `rows` whose curves or mesh duplicate a previous row to the first such row.

    Meshes of a given `template` are compared mostly along its normals.
    """
    if not len(rows):
        return {}
    points = faces.reshape(len(faces), -1, 3)
    indices = sample_indices(points.shape[1])
    sample = points[:, indices][rows]
    if template is not None and lies_on_mean_face(template):
        normals = compute_vertex_normals(template.vertices, template)[indices]
        heights = np.vecdot(sample, normals)[..., None] * normals
        sample = _NORMAL_WEIGHT * heights + _TANGENT_WEIGHT * (sample - heights)
    table = sample.reshape(len(rows), -1).astype(np.float64)
    radius, copies = _DUPLICATE_TOLERANCE_MM * np.sqrt(N_POINTS), {}
    # A projection shortens every distance, so a search in few dimensions misses no pair.
    subset = table[:: math.ceil(len(table) / _N_SEARCH_AXES)]
    scores = table @ np.linalg.svd(subset - subset.mean(axis=0), full_matrices=False)[2].T
    for k, candidates in enumerate(KDTree(scores).query_ball_point(scores, radius)):
        previous = (j for j in sorted(candidates) if j < k)
        first = next((j for j in previous if np.linalg.norm(table[j] - table[k]) <= radius), None)
        if first is not None:
            copies[rows[k]] = rows[first]
    return copies


def find_duplicate_subjects(
    meshes: np.ndarray, identities: pd.DataFrame, template: FaceTemplate
) -> dict[int, str]:
    """Return the reason to exclude each row of `identities` that duplicates a previous subject.

    `identities` has the columns ``file``, ``subject`` and ``group``, and is indexed like `meshes`.

    A copied scan may be a filing error, so only the copy is excluded. Two distinct scans of one
    face imply that two subjects are one person, so all scans of the second are excluded. Subjects
    in one group, such as twins, are never split, and are exempt from the second test.
    """
    names, subjects, groups = (identities[column] for column in ("file", "subject", "group"))
    rows = identities.index.tolist()
    reasons = {
        copy: f"It is the same surface as {names[first]}, which the table assigns to subject "
        f"{subjects[first]}, not {subjects[copy]}."
        for copy, first in find_copies(meshes, rows, template).items()
        if subjects[copy] != subjects[first]
    }
    candidates = np.array([row for row in rows if row not in reasons])
    if not (len(candidates) and lies_on_mean_face(template)):
        return reasons
    table = FacePoints(meshes, candidates, template).compute_heights()
    names, subjects, groups = (c[candidates].to_numpy() for c in (names, subjects, groups))
    for pair in find_lookalikes(table, subjects):
        first, second = (np.flatnonzero(subjects == subject) for subject in pair)
        if groups[first[0]] == groups[second[0]]:
            continue
        distances = cdist(table[first], table[second])
        i, j = np.unravel_index(distances.argmin(), distances.shape)
        reason = (
            f"Subject {pair[1]} looks like the same person as subject {pair[0]}: compare "
            f"{names[second[j]]} with {names[first[i]]}. Give them one id. If they are twins, "
            "give them one value in a column, and name it with twins (--twins)."
        )
        reasons = dict.fromkeys(candidates[second].tolist(), reason) | reasons
    return reasons
