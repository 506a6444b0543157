"""Per-vertex effects along the mean face's outward normal, in mm, with corrected p-values."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from skdsf.morphometrics._linear_model import Contrast, Hypothesis, Permutations
from skdsf.morphometrics._precision import combine_rows, map_column_blocks
from skdsf.surface import FaceTemplate, compute_vertex_normals

# An estimated vertex is interpolated from the template and its neighbours, so it is not evidence.
MIN_COVERAGE = 0.8


def build_averaging_matrix(subjects: np.ndarray, mask: ArrayLike = True) -> sparse.csr_array:
    """Return the (n_subjects, n_scans) matrix that averages each subject's scans in `mask`."""
    mask = np.broadcast_to(mask, subjects.shape)
    weights = mask / np.maximum(np.bincount(subjects, mask), 1)[subjects]
    return sparse.csr_array((weights, (subjects, np.arange(len(subjects)))))


def pool_rows(pooling: sparse.csr_array, scans: np.ndarray) -> np.ndarray:
    """Return ``pooling @ scans``, in single precision unless `scans` is in double."""
    dtype = np.promote_types(scans.dtype, np.float32)
    rows = map_column_blocks(pooling.dot, scans.reshape(len(scans), -1), dtype)
    return rows.reshape(len(rows), *scans.shape[1:])


def compute_coverage(pooling: sparse.csr_array, measured: np.ndarray) -> np.ndarray:
    """Return, for each pooled row and vertex, the fraction of its scans where it was measured."""
    # A vertex that is estimated on either side of a difference invalidates it.
    weights = sparse.diags_array(2 / (abs(pooling) + pooling).sum(axis=1)) @ abs(pooling)
    return map_column_blocks(lambda mask: np.maximum(1 - weights @ mask, 0), ~measured, np.float32)


def has_mirror(template: FaceTemplate) -> bool:
    """Return whether each vertex's mirror image is known, which it may not be in foreign meshes."""
    return np.size(template.mirror) == len(template.vertices)


def project_on_normals(shapes: np.ndarray, face: np.ndarray, template: FaceTemplate) -> np.ndarray:
    """Return the component of each vertex of `shapes` along the outward normal of `face`.

    Landmarks without triangles have no normals, so they keep their three coordinates.
    """
    if not len(template.triangles):
        return shapes
    normals = compute_vertex_normals(face, template).astype(shapes.dtype)
    return np.einsum("...vk,vk->...v", shapes, normals)


def compute_coverage_mask(hypothesis: Hypothesis | Contrast, coverage: np.ndarray) -> np.ndarray:
    """Return whether each vertex's mean `coverage` is at least `MIN_COVERAGE`.

    Subjects are weighted by their influence on the term, so low coverage in a small class counts.
    """
    return combine_rows(hypothesis.influence, coverage) >= MIN_COVERAGE * hypothesis.influence.sum()


def map_term(
    hypothesis: Hypothesis | Contrast,
    face: np.ndarray,
    heights: np.ndarray,
    coverage: np.ndarray,
    permutations: Permutations,
) -> pd.DataFrame:
    """Return an effect and its corrected p-value at each vertex. Untested vertices have p = 1.

    `heights` comes from `project_on_normals`. A landmark's effect is the length of its
    displacement ``dx, dy, dz``, and its p-value is the least of its three coordinates'.
    """
    is_covered, p_values = compute_coverage_mask(hypothesis, coverage), np.ones(len(face))
    if is_covered.any():
        columns = heights[:, is_covered].reshape(len(heights), -1)
        by_column = permutations.test_pointwise(hypothesis, columns)
        p_values[is_covered] = by_column.reshape(is_covered.sum(), -1).min(axis=1)
    effect = hypothesis.estimate_effect(heights.reshape(len(heights), -1)).reshape(
        heights.shape[1:]
    )
    table = pd.DataFrame(face, columns=["x", "y", "z"])
    table = table.assign(effect_mm=to_map_values(effect), p=p_values, measured=is_covered)
    if effect.ndim == 2 and (isinstance(hypothesis, Contrast) or len(hypothesis.solver) == 1):
        table[["dx", "dy", "dz"]] = effect
    return table


def to_map_values(heights: np.ndarray) -> np.ndarray:
    """Return one face's `project_on_normals` with a number for each vertex."""
    return heights if heights.ndim == 1 else np.linalg.norm(heights, axis=1)
