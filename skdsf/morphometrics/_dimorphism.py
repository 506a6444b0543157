"""Differences between two classes in size and shape, and their split by allometry."""

import numpy as np
import pandas as pd

from skdsf.morphometrics._design import Design
from skdsf.morphometrics._differences import estimate_difference, estimate_size_ratio
from skdsf.morphometrics._groups import compare_groups
from skdsf.morphometrics._linear_model import Hypothesis
from skdsf.morphometrics._maps import compute_coverage_mask, project_on_normals, to_map_values
from skdsf.morphometrics._model_fit import ModelFit
from skdsf.morphometrics._result import Dimorphism
from skdsf.morphometrics._shapes import Shapes
from skdsf.morphometrics._trajectories import compute_trajectories


def compare_classes(fit: ModelFit) -> Dimorphism | None:
    """Return how the design's classes differ, if it has any."""
    design, shapes = fit.design, fit.between.shapes
    column, classes = design.class_column, design.contrast
    if column is None or classes is None:
        return None
    hypothesis = design.build_class_hypothesis(np.ones(len(shapes.sizes), bool))
    size = estimate_size_ratio(
        hypothesis.build_contrast() if hypothesis else None, np.log(shapes.sizes)
    )
    groups, angles, group_maps = compare_groups(fit)
    trajectories, trajectory_maps = compute_trajectories(fit)
    differences, maps = _split_by_allometry(fit)
    sizes = pd.Series(shapes.sizes).groupby(design.modelled_codes)
    return Dimorphism(
        column=column,
        classes=classes,
        size=size,
        differences=differences,
        maps=maps,
        groups=groups,
        angles=angles,
        group_maps=group_maps,
        trajectories=trajectories,
        trajectory_maps=trajectory_maps,
        means=fit.sample.face + _estimate_class_means(design, shapes),
        sizes_overlap=bool(sizes.min().max() <= sizes.max().min()),
    )


def _estimate_class_means(design: Design, shapes: Shapes) -> np.ndarray:
    """Return both classes' displacements from the mean face, at the mean of the covariates."""
    codes = design.modelled_codes
    hypothesis = Hypothesis(codes[:, None], design.build_matrix(design.covariates))
    offsets = np.outer(np.arange(2) - codes.mean(), hypothesis.estimate_effect(shapes.coordinates))
    return (shapes.coordinates.mean(axis=0, dtype=float) + offsets).reshape(2, -1, 3)


def _split_by_allometry(fit: ModelFit) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return a table and maps of the total, allometric and non-allometric differences.

    The allometric one is the within-class slope of shape on size, times the difference in size.
    A slope across both classes would attribute any shape difference to size, if sizes differ.
    """
    design, sample, (shapes, _, permutations) = fit.design, fit.sample, fit.between
    codes, covariates = design.modelled_codes[:, None], design.build_matrix(design.covariates)
    size, face, clusters = shapes.sizes[:, None], sample.face, design.clusters
    hypotheses = {
        "total": Hypothesis(codes, covariates, clusters=clusters),
        "allometric": Hypothesis(size, np.hstack([covariates, codes]), clusters=clusters),
        "non-allometric": Hypothesis(codes, np.hstack([covariates, size]), clusters=clusters),
    }
    contrasts = {name: hypothesis.build_contrast() for name, hypothesis in hypotheses.items()}
    vectors = {name: estimate_difference(contrasts[name], shapes) for name in contrasts}
    size_change = float(contrasts["total"].estimate_effect(shapes.sizes))
    vectors["allometric"] = vectors["allometric"].multiply(size_change)

    rows, maps = [], pd.DataFrame(face, columns=["x", "y", "z"])
    lengths, corrected = np.transpose([vector.lengths for vector in vectors.values()])
    corrected = reconcile_lengths(corrected, lengths)
    for k, (name, vector) in enumerate(vectors.items()):
        p = permutations.test_global(hypotheses[name], shapes.components)
        rows.append((name, lengths[k], corrected[k], p))
        heights = project_on_normals(vector.displacements.reshape(-1, 3), face, sample.template)
        maps[f"{name.replace('-', '')}_mm"] = to_map_values(heights)
    maps["measured"] = compute_coverage_mask(hypotheses["total"], shapes.coverage)
    return pd.DataFrame(rows, columns=["difference", "length_mm", "corrected_mm", "p"]), maps


def reconcile_lengths(corrected: np.ndarray, uncorrected: np.ndarray) -> np.ndarray:
    """Return the `corrected` lengths of a sum and its two parts, as the sides of a triangle.

    Each was corrected separately, so they can violate the triangle inequality. The sum is the most
    precise and is kept. The parts move to the nearest valid pair, but never above `uncorrected`.
    """
    (total, first, second), (_, max_first, max_second) = corrected, uncorrected
    combined, gap = max(first + second, total), np.clip(first - second, -total, total)
    first = np.clip((combined + gap) / 2, total - max_second, min(max_first, total + max_second))
    second = np.clip((combined - gap) / 2, abs(total - first), min(max_second, total + first))
    return np.array([total, first, second])
