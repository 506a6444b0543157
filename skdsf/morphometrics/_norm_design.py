"""The reference subjects of norms, and the design rows of those and of new people."""

import numpy as np
import pandas as pd
from sklearn.utils import Bunch

from skdsf.morphometrics._design import fit_encoding
from skdsf.morphometrics._encoding import Encoding
from skdsf.morphometrics._norm_statistics import Regressors
from skdsf.morphometrics._terms import Formula
from skdsf.morphometrics._variables import SIZE, find_label, is_sex
from skdsf.study import is_age_column

_MIN_RESIDUAL_DF = 10
# With fewer in a category, or a higher leverage, a coefficient would be nearly one person's face.
_MIN_CATEGORY_SIZE, _MAX_REFERENCE_LEVERAGE = 5, 0.98
_MAX_LEVERAGE = 3.0  # beyond it, the expected face is twice as uncertain as faces are variable
_VARIANCE_DEGREE = 2
_RANK_TOLERANCE = 1e-8


def fit_design(formula: str, table: pd.DataFrame) -> Bunch:
    """Return the state of `NormDesign` for `table`, which has one complete row a subject."""
    encoding = encode_formula(formula, table)
    values = encoding.read_values(table)
    for key in encoding.levels:
        counts = values[key].value_counts()
        if counts.min() < _MIN_CATEGORY_SIZE:
            raise ValueError(
                f"{encoding.formula.variables[key].column} {counts.idxmin()!r} has {counts.min()} "
                f"subjects, and norms need {_MIN_CATEGORY_SIZE} in each category. Merge it with "
                "another, or leave its subjects out."
            )
    if len(values) < (minimum := len(encoding.column_names) + _MIN_RESIDUAL_DF):
        raise ValueError(
            f"This formula needs {minimum} subjects or more, and the "
            f"reference has {len(values)}. Use fewer terms, or add subjects."
        )
    basis, transform = _orthonormalise(encoding, values)
    leverages = np.vecdot(basis, basis)
    if leverages.max() > _MAX_REFERENCE_LEVERAGE:
        raise ValueError(
            f"The expected face for {table['file'].iloc[leverages.argmax()]} would be its own, "
            "since no other subject has similar values. Use a simpler formula, or leave it out."
        )
    variance = _build_variance_encoding(encoding, values)
    return Bunch(
        encoding=encoding.to_dict(),
        transform=transform,
        variance_encoding=variance.to_dict(),
        variance_transform=_orthonormalise(variance, values)[1][:, 1:] * np.sqrt(len(values)),
    )


def _orthonormalise(encoding: Encoding, values: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Return an orthonormal basis of the design matrix, and the matrix that maps it to that."""
    matrix = encoding.build_matrix(values)
    basis, triangle = np.linalg.qr(matrix)
    is_collinear = np.abs(np.diag(triangle)) <= _RANK_TOLERANCE * np.linalg.norm(matrix, axis=0)
    if is_collinear.any():
        raise ValueError(
            f"The terms are collinear: {encoding.column_names[is_collinear.argmax()]} is "
            "determined by the others in this reference. Remove a term from the formula."
        )
    return basis, np.linalg.inv(triangle)


def _build_variance_encoding(encoding: Encoding, values: pd.DataFrame) -> Encoding:
    """Return the main effects, with stiffer curves: a variance needs more data than a mean."""
    variables = {
        key: variable._replace(degree=_VARIANCE_DEGREE) if variable.is_curve else variable
        for key, variable in encoding.formula.variables.items()
    }
    keys = [encoding.formula.get_keys(column)[0] for column in encoding.columns]
    formula = Formula({key: variables[key] for key in keys}, [(key,) for key in keys])
    return Encoding.from_values(formula, values.astype(dict.fromkeys(encoding.levels, "category")))


def encode_formula(formula: str, table: pd.DataFrame) -> Encoding:
    """Return the encoding of `formula`, which must not have the term ``size``."""
    placeholder = {} if SIZE in table else {SIZE: np.linspace(50, 60, len(table))}
    encoding = fit_encoding(formula, table.assign(**placeholder))
    if SIZE in encoding.columns:
        raise ValueError(
            f"{SIZE!r} cannot be a term of norms, because a face's size is assessed against them."
        )
    return encoding


class NormDesign:
    """The design rows of any people, from the `state` that `fit_design` returned."""

    def __init__(self, state: Bunch) -> None:
        self.encoding, self._state = Encoding.from_dict(state.encoding), state
        self._variance_encoding = Encoding.from_dict(state.variance_encoding)
        variables, levels = self.encoding.formula.variables, self.encoding.levels
        self._sex_key = next((key for key in levels if is_sex(variables[key])), None)
        self._sexes = [find_label(label, levels.get(self._sex_key or "", [])) for label in "FM"]
        numbers = [column for column in self.encoding.columns if self.encoding.get_range(column)]
        #: The numeric column along which charts are drawn: an age, if the formula has one.
        self.axis = min(numbers, key=lambda name: not is_age_column(name), default=None)

    def build_rows(self, table: pd.DataFrame) -> Regressors:
        """Return the rows of `table`, without checking their range."""
        values, key = self.encoding.read_values(table), self._sex_key
        variants, sexes = [values] * 3, np.full(len(values), np.nan)
        if key and all(self._sexes):
            variants[1:] = [values.assign(**{key: sex}) for sex in self._sexes]
            sexes = np.select(
                [values[key].to_numpy(object) == s for s in self._sexes], [0, 1], np.nan
            )
        with np.errstate(invalid="ignore", divide="ignore"):  # `find_problems` reports such rows
            matrix = self.encoding.build_matrix(pd.concat(variants)) @ self._state.transform
            scores = self._variance_encoding.build_matrix(values) @ self._state.variance_transform
            basis, female, male = np.split(matrix, 3)
            return Regressors(basis, scores, male - female, sexes)

    def find_problems(self, table: pd.DataFrame, rows: Regressors) -> list[str]:
        """Return why the norms do not apply to each person of `table` and its `rows`, or ""."""
        sparse = "the reference has too few subjects with this combination of values"
        problems = zip(self.encoding.find_problems(table), rows.leverages, strict=True)
        return [
            problem or sparse * bool(leverage > _MAX_LEVERAGE) for problem, leverage in problems
        ]

    def find_distant(self, table: pd.DataFrame, margin: float) -> list[str]:
        """Return `Encoding.find_problems`, with each range extended by the fraction `margin`."""
        values, clipped = self.encoding.read_values(table), table.copy()
        for key, (low, *_, high) in self.encoding.knots.items():
            numbers, column = values[key].to_numpy(), self.encoding.formula.variables[key].column
            inside = numbers.clip(low, high)
            is_near = np.abs(numbers - inside) <= margin * (high - low)
            clipped[column] = np.where(is_near, inside, table[column].to_numpy(object))
        return self.encoding.find_problems(clipped)
