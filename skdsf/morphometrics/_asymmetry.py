"""Directional and fluctuating asymmetry, from the differences of faces from their reflections."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from skdsf.geometry import superimpose
from skdsf.morphometrics._linear_model import Hypothesis, Permutations
from skdsf.morphometrics._maps import (
    MIN_COVERAGE,
    build_averaging_matrix,
    compute_coverage,
    map_term,
    project_on_normals,
)
from skdsf.morphometrics._shapes import Sample
from skdsf.surface import reflect_meshes


class Asymmetry(NamedTuple):
    """Root mean square distances between faces and their mirror images, in mm."""

    per_scan: np.ndarray
    per_subject: np.ndarray
    summary: pd.DataFrame
    map: pd.DataFrame


def measure_asymmetry(
    meshes: np.ndarray,
    measured: np.ndarray,
    sample: Sample,
    families: np.ndarray,
    permutations: Permutations,
) -> Asymmetry:
    """Decompose asymmetry into directional, fluctuating and within-subject (noise) components.

    Only vertices with `MIN_COVERAGE` on both sides count, in the region or its mirror image. Twins
    have the same `families` code.
    """
    face, subjects, template, region = (
        sample.face,
        sample.subjects,
        sample.template,
        sample.scans.region,
    )
    coverage = compute_coverage(build_averaging_matrix(subjects), measured)
    np.minimum(coverage, coverage[:, template.mirror], out=coverage)
    coverage *= region | region[template.mirror]
    weights = template.areas * (coverage.mean(axis=0) >= MIN_COVERAGE)
    weights = weights / weights.sum() if weights.any() else template.areas
    symmetric, n_scans = (face + reflect_meshes(face, template)) / 2, np.bincount(subjects)

    def compute_mean_square(displacements: np.ndarray) -> np.ndarray:
        return np.einsum("...vk,...vk->...v", displacements, displacements) @ weights

    # Only these parts of the subjects' differences are stored, since the whole is large.
    is_left = (weights > 0) & (template.vertices[:, 0] >= 0)  # the right side is redundant
    left_sides = np.empty((n := len(n_scans), is_left.sum(), 3), np.float32)
    heights = np.empty((n, *project_on_normals(face, symmetric, template).shape), np.float32)
    totals, mean_difference = np.empty(n), np.zeros(face.shape)
    scan_squares, noise = np.empty(len(meshes)), np.full(len(n_scans), np.nan)
    for subject, rows in pd.Series(subjects).groupby(subjects).indices.items():
        # Superimposing a face on a symmetric target also superimposes its mirror image.
        aligned = superimpose(meshes[rows], symmetric, weights)
        offsets = aligned - reflect_meshes(aligned, template)
        difference = offsets.mean(axis=0)
        left_sides[subject], totals[subject] = difference[is_left], compute_mean_square(difference)
        heights[subject] = project_on_normals(difference, symmetric, template)
        mean_difference += difference / n
        scan_squares[rows] = compute_mean_square(offsets)
        if (df := len(rows) - 1) > 0:
            noise[subject] = compute_mean_square(offsets - difference).sum() / df

    # Single-scan subjects get the median noise, which is robust to repeats with an expression.
    median_noise = np.nanmedian(noise) if n_scans.max() > 1 else np.nan
    noise_in_mean = np.where(n_scans > 1, noise, np.nan_to_num(median_noise)) / n_scans
    directional = compute_mean_square(mean_difference)
    between = (totals.mean() - directional) * n / (n - 1)
    squares = np.array([directional - between / n, between - noise_in_mean.mean(), median_noise])

    zero_mean = Hypothesis(np.ones((n, 1)), np.empty((n, 0)), clusters=families)
    sign_flips = replace(permutations, paired=True)
    p = sign_flips.test_global(zero_mean, left_sides.reshape(n, -1))
    del left_sides  # before the map allocates as much
    summary = pd.DataFrame({"asymmetry": ["directional", "fluctuating", "noise"]})
    summary = summary.assign(rms_mm=_to_rms(squares), p=[p, np.nan, np.nan])
    # A midline vertex differs from its mirror image only in x, so its height is rounding error.
    if heights.ndim == 2:
        heights[:, template.mirror == np.arange(len(face))] = 0
    vertex_map = map_term(zero_mean, face, heights, coverage, sign_flips)
    return Asymmetry(_to_rms(scan_squares), _to_rms(totals - noise_in_mean), summary, vertex_map)


def _to_rms(mean_squares: np.ndarray) -> np.ndarray:
    """Return the square root, clipping values that noise subtraction made negative."""
    return np.sqrt(np.maximum(mean_squares, 0))
