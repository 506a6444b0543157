"""The design matrix of a formula, for the rows that it was fitted to and for new ones."""

import itertools
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.interpolate import CubicSpline

from skdsf.morphometrics._terms import Formula, Term, Variable
from skdsf.morphometrics._variables import find_label, format_category, transform_numbers
from skdsf.study import find_column

_ZERO_TOLERANCE = 1e-10  # relative to a column's maximum
_RANGE_TOLERANCE = 1e-9  # relative to the range; a value may have been through a text file


@dataclass(frozen=True)
class Encoding:
    """A formula with the categories, ranges and knots of the rows that it was fitted to.

    The first column is the intercept. A factor has treatment coding, as in R: a term omits the
    first level if the formula also has that term without the factor. A spline is natural and cubic
    with knots at equal quantiles, and spans the same space as R's ``ns``.

    "Values" are a table of the variables by safe name: categories as text, numbers untransformed.
    """

    formula: Formula
    levels: dict[str, list[str]]  # of each factor
    knots: dict[str, list[float]]  # of each number: its minimum, any inner knots, and its maximum
    means: dict[str, list[float]]  # of each variable's basis columns

    @classmethod
    def from_values(cls, formula: Formula, values: pd.DataFrame) -> Self:
        """Return the encoding of `values`, which has no blanks."""
        encoding = cls(formula, {}, {}, {})
        for key, variable in formula.variables.items():
            if isinstance(values[key].dtype, pd.CategoricalDtype):
                encoding.levels[key] = list(
                    values[key].cat.remove_unused_categories().cat.categories
                )
            else:
                encoding.knots[key] = _choose_knots(variable, values[key].to_numpy(float))
            encoding.means[key] = encoding.compute_basis(key, values[key]).mean(axis=0).tolist()
        return encoding

    def to_dict(self) -> dict[str, Any]:
        """Return the state as dicts, lists, strings and numbers."""
        variables = {key: list(variable) for key, variable in self.formula.variables.items()}
        return asdict(self) | {"formula": [variables, list(map(list, self.formula.terms))]}

    @classmethod
    def from_dict(cls, state: dict[str, Any]) -> Self:
        """Return the encoding whose `to_dict` gave `state`."""
        fields, terms = state["formula"]
        variables = {key: Variable(*variable) for key, variable in fields.items()}
        formula = Formula(variables, list(map(tuple, terms)))
        return cls(formula, state["levels"], state["knots"], state["means"])

    @property
    def columns(self) -> list[str]:
        """The table columns that the formula uses."""
        return self.formula.columns

    @property
    def column_names(self) -> list[str]:
        """The names of the design matrix's columns, such as ``sex[M]:age``."""
        names = ["intercept"]
        for term in self.formula.terms:
            parts = [self._name_basis(key)[self.omits_first_level(key, term) :] for key in term]
            names += map(":".join, itertools.product(*parts))
        return names

    def get_range(self, column: str) -> tuple[float, float] | None:
        """Return the minimum and maximum of a numeric column, or None for a categorical one."""
        knots = self.knots.get(self.formula.get_keys(column)[0])
        return (knots[0], knots[-1]) if knots else None

    def get_levels(self, column: str) -> list[str] | None:
        """Return the categories of a categorical column, or None for a numeric one."""
        return self.levels.get(self.formula.get_keys(column)[0])

    def encode(self, table: pd.DataFrame, *, extrapolate: bool = False) -> np.ndarray:
        """Return the design matrix of `table`, or raise the first cause in `find_problems`.

        With `extrapolate`, numbers may lie outside the fitted range.
        """
        values = self.read_values(table)
        checked = table[values.isna().any(axis=1).to_numpy()] if extrapolate else table
        if problem := next(filter(None, self.find_problems(checked)), None):
            raise ValueError(f"{problem}.")
        return self.build_matrix(values)

    def find_problems(self, table: pd.DataFrame) -> list[str]:
        """Return why each row of `table` cannot be encoded without a guess, or ""."""
        problems = [
            [
                self.describe_problem(key, cell)
                for cell in table[find_column(table, variable.column)]
            ]
            for key, variable in self.formula.variables.items()
        ]
        return ["; ".join(dict.fromkeys(filter(None, row))) for row in zip(*problems, strict=True)]

    def describe_problem(self, key: str, cell: Any) -> str:
        """Return why `cell` is not a value of variable `key` that the model knows, or ""."""
        column, value = self.formula.variables[key].column, self.read_cell(key, cell)
        if pd.isna(cell) or not str(cell).strip():
            return f"{column} is blank"
        if pd.isna(value):
            expected = f"one of {self.levels[key]}" if key in self.levels else "a number"
            return f"{column} is {format_category(cell)!r}, but must be {expected}"
        if key in self.levels:
            return ""
        low, *_, high = self.knots[key]
        if abs(value - np.clip(value, low, high)) <= _RANGE_TOLERANCE * (high - low):
            return ""
        return f"{column} is {value:g}, outside the range of the model's data, {low:g} to {high:g}"

    def read_cell(self, key: str, cell: Any) -> Any:
        """Return `cell` as a level or a float. It is missing if it is neither."""
        if key in self.levels:
            return None if pd.isna(cell) else find_label(format_category(cell), self.levels[key])
        return float(pd.to_numeric(str(cell), errors="coerce"))

    def read_values(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return the values of the rows of `table`."""
        return pd.DataFrame(
            {
                key: [self.read_cell(key, cell) for cell in table[find_column(table, column)]]
                for key, (column, _, _) in self.formula.variables.items()
            }
        )

    def build_matrix(self, values: pd.DataFrame) -> np.ndarray:
        """Return the design matrix of `values`, without checking their range."""
        return np.hstack([np.ones((len(values), 1)), *self.build_blocks(values).values()])

    def build_blocks(self, values: pd.DataFrame) -> dict[Term, np.ndarray]:
        """Return each term's columns. A blank or unknown value gets the fitted rows' mean basis."""
        bases = {}
        for key, variable in self.formula.variables.items():
            basis = self.compute_basis(key, values[key])
            basis = np.where(np.isnan(basis), self.means[key], basis)
            bases[key] = basis - self.means[key] if _is_polynomial(variable) else basis
        return {term: self.multiply_bases(term, bases) for term in self.formula.terms}

    def multiply_bases(self, term: Term, bases: dict[str, np.ndarray]) -> np.ndarray:
        """Return the columns of `term`: the row-wise Kronecker product of its variables' bases."""
        block = np.ones((len(bases[term[0]]), 1))
        for key in term:
            basis = bases[key][:, self.omits_first_level(key, term) :]
            block = (block[:, :, None] * basis[:, None]).reshape(len(block), -1)
        return block

    def omits_first_level(self, key: str, term: Term) -> bool:
        """Return whether `key` is a factor whose first level is the reference in `term`."""
        return key in self.levels and set(term) - {key} in [set(), *map(set, self.formula.terms)]

    def compute_basis(self, key: str, values: ArrayLike) -> np.ndarray:
        """Return a variable's columns: one for each level, or functions of a number."""
        if key in self.levels:
            codes = pd.Index(self.levels[key]).get_indexer(np.asarray(values, object))[:, None]
            return np.where(codes < 0, np.nan, codes == np.arange(len(self.levels[key])))
        variable, numbers = self.formula.variables[key], np.asarray(values, float)
        if not variable.is_curve:
            return transform_numbers(variable, numbers)[:, None]
        low, *_, high = knots = self.knots[key]
        if _is_polynomial(variable):
            scaled = (2 * numbers - low - high) / (high - low)
            return scaled[:, None] ** np.arange(1, variable.degree + 1)
        # Each column is 1 at one knot and 0 at the others, and is linear beyond the range.
        spline = CubicSpline(knots, np.eye(len(knots))[:, 1:], bc_type="natural")
        clipped = np.clip(numbers, low, high)
        return spline(clipped) + (numbers - clipped)[:, None] * spline(clipped, 1)

    def _name_basis(self, key: str) -> list[str]:
        variable = self.formula.variables[key]
        if key in self.levels:
            return [f"{variable.name}[{level}]" for level in self.levels[key]]
        if variable.is_curve:
            return [f"{variable.name}[{k + 1}]" for k in range(variable.degree)]
        return [variable.name]


def pool_columns(pooling: sparse.csr_array, columns: np.ndarray) -> np.ndarray:
    """Return ``pooling @ columns``, with exact zeros where the columns cancel."""
    pooled = pooling @ columns
    return pooled * (np.abs(pooled) > _ZERO_TOLERANCE * np.abs(columns).max(axis=0))


def _is_polynomial(variable: Variable) -> bool:
    return variable.is_curve and variable.transform == "poly"


def _choose_knots(variable: Variable, numbers: np.ndarray) -> list[float]:
    distinct = np.unique(numbers)
    if variable.is_curve and len(distinct) <= variable.degree:
        raise ValueError(
            f"{variable.name} needs {variable.degree + 1} distinct values or more, but "
            f"{variable.column!r} has {len(distinct)}. Lower the degree, or write "
            f"C({variable.column}) for categories."
        )
    quantiles = np.linspace(0, 1, variable.degree + 1 if variable.transform == "spline" else 2)
    knots = np.quantile(numbers, quantiles)
    if (np.diff(knots) <= 0).any():  # one value is very frequent, such as month 0
        knots = np.quantile(distinct, quantiles)
    return knots.tolist()
