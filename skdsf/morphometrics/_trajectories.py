"""The class difference along a number with which the classes interact, such as age."""

import numpy as np
import pandas as pd

from skdsf.morphometrics._design import Design
from skdsf.morphometrics._differences import SIZE_COLUMNS, build_difference, estimate_size_ratio
from skdsf.morphometrics._effects import build_grid
from skdsf.morphometrics._maps import map_term
from skdsf.morphometrics._model import is_estimable
from skdsf.morphometrics._model_fit import ModelFit
from skdsf.morphometrics._variables import SIZE

_COLUMNS = ["column", "value", *SIZE_COLUMNS, "length_mm", "corrected_mm", "low_mm", "high_mm"]


def compute_trajectories(fit: ModelFit) -> tuple[pd.DataFrame, dict[str, dict[str, pd.DataFrame]]]:
    """Return the ratio of sizes and the shape difference along each number, and their maps."""
    design, scans = fit.design, fit.sample.scans
    rows, maps = [], {}
    for column in _find_interacting_numbers(design):
        strata = [fit.between, fit.within] if design.within_terms else [fit.between]
        heights = np.concatenate([stratum.heights for stratum in strata])
        coverage = np.concatenate([stratum.shapes.coverage for stratum in strata])
        components, log_sizes = fit.pooling @ scans.components, fit.pooling @ np.log(scans.sizes)
        chosen, tables = fit.chosen_values[column], {}
        for value in np.union1d(_build_shared_grid(design, column), chosen):
            combination = _build_class_combination(fit, column, value)
            if not is_estimable(combination, fit.inestimable):
                continue
            size = estimate_size_ratio(fit.build_contrast(combination, fit.size_solver), log_sizes)
            contrast = fit.build_contrast(combination, fit.solver)
            shape = build_difference(contrast, combination @ fit.coefficients, scans, components)
            rows.append(
                (column, value, *size.drop("p"), *shape.lengths, *shape.estimate_interval())
            )
            if value in chosen:
                tables[f"{column} {value:g}"] = map_term(
                    contrast, fit.sample.face, heights, coverage, fit.between.permutations
                )
        if tables:
            maps[column] = tables
    return pd.DataFrame(rows, columns=_COLUMNS), maps


def _find_interacting_numbers(design: Design) -> list[str]:
    terms = [term for term in design.formula.terms if design.class_key in term]
    keys = [key for term in terms for key in term if key in design.encoding.knots]
    columns = dict.fromkeys(design.formula.variables[key].column for key in keys)
    return [column for column in columns if column != SIZE]


def _build_shared_grid(design: Design, column: str) -> np.ndarray:
    """Return round values of `column` within the range of both classes, if they overlap."""
    values = design.values[design.formula.get_keys(column)[0]]
    by_class = values.groupby(design.values[design.class_key])
    low, high = by_class.min().max(), by_class.max().min()
    return build_grid(low, high) if low < high else np.empty(0)


def _build_class_combination(fit: ModelFit, column: str, value: float) -> np.ndarray:
    """Return the design row of the positive class less the negative, averaged over the rest."""
    design = fit.design
    values = design.values.assign(**dict.fromkeys(design.formula.get_keys(column), value))
    negative, positive = (
        design.encoding.build_matrix(values.assign(**{str(design.class_key): label}))
        for label in design.contrast or ()
    )
    return fit.visit_weights @ (positive - negative)
