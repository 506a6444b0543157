"""The class difference within each group, and how its length and direction differ between them."""

import itertools

import numpy as np
import pandas as pd

from skdsf.morphometrics._differences import (
    SIZE_COLUMNS,
    ShapeDifference,
    compare_lengths,
    estimate_difference,
    estimate_size_ratio,
)
from skdsf.morphometrics._effects import MAX_MAPS
from skdsf.morphometrics._linear_model import Hypothesis
from skdsf.morphometrics._model_fit import ModelFit, Stratum
from skdsf.morphometrics._shapes import select_region

_GROUP_COLUMNS = ["column", "group", "n_subjects", "length_mm", "corrected_mm", "p", *SIZE_COLUMNS]
_ANGLE_COLUMNS = ["column", "first", "second", "degrees", "corrected_degrees", "p"]
_ANGLE_COLUMNS += ["p_length", "p_direction"]


def compare_groups(
    fit: ModelFit,
) -> tuple[pd.DataFrame, pd.DataFrame, dict[str, dict[str, pd.DataFrame]]]:
    """Return the class difference in each group, their comparisons in pairs, and their maps.

    A group is a level of any other factor that is constant within subjects. Each is fitted
    separately, so that the errors of two groups are independent, and do not bias the inner product
    of their vectors.
    """
    design, (shapes, heights, permutations) = fit.design, fit.between
    rows, pairs, maps = [], [], {}
    for key in design.factors:
        groups = design.values[key].groupby(design.visit_subjects).first()
        if key in (design.class_key, *design.varying_keys) or groups.nunique() > MAX_MAPS:
            continue
        column, vectors, tables = design.formula.variables[key].name, {}, {}
        masks = {group: (groups == group).to_numpy() for group in groups.cat.categories}
        for group, mask in masks.items():
            statistics: tuple = ()
            if hypothesis := design.build_class_hypothesis(mask):
                contrast, subset = hypothesis.build_contrast(), shapes.select_rows(mask)
                vectors[group] = estimate_difference(contrast, subset)
                tables[group] = fit.map_effect(
                    contrast, Stratum(subset, heights[mask], permutations)
                )
                p = permutations.test_global(hypothesis, subset.components)
                size = estimate_size_ratio(contrast, np.log(subset.sizes))
                statistics = (*vectors[group].lengths, p, *size[["ratio", "low", "high"]])
            rows.append(
                dict(zip(_GROUP_COLUMNS, (column, group, mask.sum(), *statistics), strict=False))
            )
        for first, second in itertools.combinations(vectors, 2):
            results = _compare_pair(
                fit, masks[first], masks[second], vectors[first], vectors[second]
            )
            pairs.append((column, first, second, *results))
        if tables:
            maps[column] = tables
    table = pd.DataFrame(rows, columns=_GROUP_COLUMNS)
    return table, pd.DataFrame(pairs, columns=_ANGLE_COLUMNS), maps


def _compare_pair(
    fit: ModelFit,
    in_first: np.ndarray,
    in_second: np.ndarray,
    first: ShapeDifference,
    second: ShapeDifference,
) -> tuple[float, ...]:
    """Return the two angles, and the p-values of equal vectors, lengths and directions."""
    design, (shapes, _, permutations) = fit.design, fit.between
    rows = in_first | in_second
    is_second, codes = in_second[rows, None], design.modelled_codes[rows, None]
    covariates = design.build_matrix(design.covariates)[rows]

    def test_proportion(ratio: float, table: np.ndarray) -> float:
        """Return the p-value of the second difference being `ratio` times the first."""
        common = codes * np.where(is_second, ratio, 1)
        nuisance = np.hstack([covariates, covariates * is_second, common])
        hypothesis = Hypothesis(codes * is_second, nuisance, clusters=design.clusters[rows])
        return permutations.test_global(hypothesis, table)

    product = 3 * select_region(first.displacements * second.displacements, shapes.region).mean()
    scales = np.multiply(first.lengths, second.lengths)
    degrees = [np.degrees(np.arccos(np.clip(product / s, -1, 1))) if s else np.nan for s in scales]
    table, p_direction = shapes.components[rows], np.nan
    p = test_proportion(1, table)
    if scales[1]:  # a difference of no length has no direction
        ratio = second.lengths[1] / first.lengths[1]
        if product > 0:  # the ratio is fitted, which leaves no residual along the common direction
            variances = [np.vdot(vector.errors, vector.errors) for vector in (first, second)]
            axis = first.components / variances[0] + ratio * second.components / variances[1]
            table = table - np.outer(table @ axis, axis / (axis @ axis))
        p_direction = test_proportion(ratio, table)
    return *degrees, p, compare_lengths(first, second), p_direction
