"""Each term's signed effects: between two classes, per unit, or between two values of a curve."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from skdsf.morphometrics._design import Design
from skdsf.morphometrics._encoding import Encoding
from skdsf.morphometrics._linear_model import Contrast, Hypothesis
from skdsf.morphometrics._model import Effect
from skdsf.morphometrics._model_fit import ModelFit
from skdsf.morphometrics._terms import Term
from skdsf.morphometrics._variables import SIZE
from skdsf.study import find_column

MAX_MAPS = 12  # in one strip
_N_DEFAULT_VALUES = 5
_MIN_GRID_STEPS = 16
_MINUS = "\N{MINUS SIGN}"


def build_grid(low: float, high: float) -> np.ndarray:
    """Return about 20 to 40 round values from `low` to `high`."""
    longest = (high - low) / _MIN_GRID_STEPS
    exponent = math.floor(math.log10(longest))
    step = max(k * 10.0**exponent for k in (1, 2, 5) if k == 1 or k * 10.0**exponent <= longest)
    multiples = np.arange(math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) + 1)
    return np.round(multiples * step, -exponent)


def choose_values(
    design: Design, at: Mapping[str, Sequence[float]] | None
) -> dict[str, np.ndarray]:
    """Return the values of each numeric column at which it is mapped: `at`, or a default."""
    encoding, chosen = design.encoding, {}
    for key in encoding.knots:
        values = np.unique(design.values[key])
        if len(values) > _N_DEFAULT_VALUES:
            grid = build_grid(values[0], values[-1])
            step = (len(grid) - 1) // (_N_DEFAULT_VALUES - 1)
            start = (len(grid) - 1) % (_N_DEFAULT_VALUES - 1) // 2
            values = grid[start::step][:_N_DEFAULT_VALUES]
        chosen[design.formula.variables[key].column] = values
    for name, cells in (at or {}).items():
        try:
            column = find_column([column for column in chosen if column != SIZE], name)
        except ValueError as error:
            raise ValueError(f"at (--at) must name a number in the formula. {error}") from None
        key = design.formula.get_keys(column)[0]
        for cell in (cells := np.ravel(cells).tolist()):
            if problem := encoding.describe_problem(key, cell):
                raise ValueError(f"In at (--at), {problem}.")
        chosen[column] = np.unique(np.array(cells, float))
        if not 2 <= len(chosen[column]) <= MAX_MAPS:
            raise ValueError(f"at (--at) needs 2 to {MAX_MAPS} values of {column}, not {cells}.")
    return chosen


def describe_term(design: Design, term: Term) -> str:
    """Return what a term's map shows, such as "M - F", in mm along the normal."""
    if design.subject_blocks[term].shape[1] > 1:
        return f"rms effect of {design.formula.format_term(term)}"
    return next(_iter_combinations(design.encoding, term, {}))[0]


def estimate_effects(
    fit: ModelFit, *, has_size: bool
) -> tuple[dict[str, Effect], dict[str, dict[str, pd.DataFrame]]]:
    """Return every effect by name, and by term the maps of terms that have several."""
    design, effects, maps = fit.design, {}, {}
    for term, hypothesis in design.hypotheses.items():
        name, stratum = design.formula.format_term(term), fit.get_stratum(term)
        within, coordinates = term in design.within_terms, stratum.shapes.coordinates
        pooling = design.changes if within else design.pooling[design.is_modelled]
        log_sizes = pooling @ np.log(fit.sample.scans.sizes)
        at_equal_size = None
        if has_size and SIZE not in design.formula.get_columns(term):
            at_equal_size = design.build_hypothesis(term, stratum.shapes.sizes)
        contrasts = {}
        for meaning, combination in _iter_combinations(design.encoding, term, fit.chosen_values):
            if contrast := _build_estimable_contrast(hypothesis, combination):
                contrasts[meaning] = contrast
                other = (
                    _build_estimable_contrast(at_equal_size, combination) if at_equal_size else None
                )
                displacement = _estimate_displacement(contrast, coordinates)
                nonallometric = _estimate_displacement(other, coordinates) if other else None
                ratio = math.exp(contrast.estimate_effect(log_sizes)) if has_size else 1.0
                key = name if len(combination) == 1 else f"{name}[{meaning}]"
                effects[key] = Effect(name, meaning, displacement, nonallometric, ratio)
        if len(hypothesis.solver) > 1 and 0 < len(contrasts) <= MAX_MAPS:
            maps[name] = {label: fit.map_effect(c, stratum) for label, c in contrasts.items()}
    return effects, maps


def _estimate_displacement(contrast: Contrast, coordinates: np.ndarray) -> np.ndarray:
    return contrast.estimate_effect(coordinates).reshape(-1, 3).astype(np.float32)


def _build_estimable_contrast(hypothesis: Hypothesis, combination: np.ndarray) -> Contrast | None:
    """Return None if the data do not determine it, as when a cell of an interaction is empty."""
    projection = hypothesis.solver @ hypothesis.tested
    is_estimable = np.allclose(combination @ projection, combination, atol=1e-6)
    return hypothesis.build_contrast(combination) if is_estimable else None


def _iter_combinations(
    encoding: Encoding, term: Term, chosen_values: Mapping[str, np.ndarray]
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the meaning of each effect of `term`, and the weights of the term's coefficients."""
    keys = sorted(term, key=lambda key: key not in encoding.levels)
    options = [_list_comparisons(encoding, term, key, chosen_values) for key in keys]
    for comparisons in itertools.product(*options):
        bases = {key: row[None] for key, (_, row) in zip(keys, comparisons, strict=True)}
        yield ", ".join(label for label, _ in comparisons), encoding.multiply_bases(term, bases)[0]


def _list_comparisons(
    encoding: Encoding, term: Term, key: str, chosen_values: Mapping[str, np.ndarray]
) -> list[tuple[str, np.ndarray]]:
    """Return the label and the basis row of each comparison that one variable offers."""
    variable = encoding.formula.variables[key]
    if levels := encoding.levels.get(key):
        prefix = "" if all(level[:1].isalpha() for level in levels) else f"{variable.name} "
        labels, rows = [prefix + level for level in levels], np.eye(len(levels))
        if not encoding.omits_first_level(key, term):
            return list(zip(labels, rows, strict=True))
        return [(f"{labels[k]} {_MINUS} {labels[0]}", rows[k]) for k in range(1, len(levels))]
    if not variable.is_curve:
        label = "per mm of size" if variable.name == SIZE else f"per unit of {variable.name}"
        return [(label, np.ones(1))]
    values = chosen_values[variable.column]
    labels = [f"{variable.column} {a:g} to {b:g}" for a, b in itertools.pairwise(values)]
    return list(zip(labels, np.diff(encoding.compute_basis(key, values), axis=0), strict=True))
