"""The reading of a formula's variables, and the choice of the two contrasted classes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype, is_numeric_dtype

from skdsf.morphometrics._terms import Formula, Variable
from skdsf.study import is_acquisition_column

SIZE = "size"
NEITHER_CLASS = 2  # integer code for a subject in neither class, where NaN is not allowed
MIN_CLASS_SIZE = 3  # with fewer, holding one subject out leaves no variance
_MAX_CATEGORY_CODE = 9  # integers from 0 or 1 up to this may be categorical or numeric
_FEMALE_LABELS = {"f", "female", "woman", "women", "w", "girl"}
_MALE_LABELS = {"m", "male", "man", "men", "boy"}


def describe_subjects(table: pd.DataFrame, subjects: np.ndarray) -> pd.DataFrame:
    """Return a row for each subject. Where scans differ, numbers are averaged and text listed."""
    by_subject = table.groupby(subjects)
    rows = by_subject.first()
    for column in table.columns[(by_subject.nunique() > 1).any()]:
        if is_numeric(table[column]):
            rows[column] = by_subject[column].mean()
        else:
            rows[column] = by_subject[column].agg(
                lambda cells: "; ".join(map(str, cells.dropna().unique())) or None
            )
    return rows


def read_variable(variable: Variable, table: pd.DataFrame) -> pd.Series:
    """Return each row's value of a variable: untransformed floats, or categories as text."""
    cells = table[variable.column]
    # `load_scans` keeps numbers that may be missing codes, and records them.
    for code, reason in table.attrs.get("ambiguous_codes", {}).get(variable.column, {}).items():
        if (cells == code).any():
            raise ValueError(f"In {variable.column!r}, {reason}.")
    cells = _parse_numbers(cells) if variable.transform != "C" else cells
    if cells.isna().all():
        raise ValueError(f"{variable.column!r} has no values. Fill it, or remove the term.")
    if _is_categorical(variable, cells):
        labels = cells.astype(object).map(format_category, na_action="ignore")
        order = pd.Categorical(cells).categories.map(format_category).unique()
        return labels.astype(pd.CategoricalDtype(order))

    numbers = cells.astype(float)
    is_invalid = numbers.notna() & ~np.isfinite(transform_numbers(variable, numbers.to_numpy()))
    if is_invalid.any():
        row = is_invalid.argmax()
        name = f"subject {table['subject'].iloc[row]}" if "subject" in table else f"row {row}"
        raise ValueError(
            f"{variable.name} is not a finite number for {name}, whose {variable.column!r} is "
            f"{numbers.iloc[row]:g}. Correct the cell, or empty it."
        )
    return numbers


def transform_numbers(variable: Variable, numbers: np.ndarray) -> np.ndarray:
    """Return `numbers` after the variable's logarithm, root or power, if it has one."""
    with np.errstate(all="ignore"):
        if variable.transform in ("log", "sqrt"):
            return np.log(numbers) if variable.transform == "log" else np.sqrt(numbers)
        return numbers**variable.degree if variable.transform == "I" else numbers


def format_category(value: Any) -> str:
    """Return a category as text, so that 1, 1.0 and "1" are the same one."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def is_numeric(cells: pd.Series) -> bool:
    """Return whether `cells` has a numeric type other than bool."""
    return is_numeric_dtype(cells) and not is_bool_dtype(cells)


def _parse_numbers(cells: pd.Series) -> pd.Series:
    """Convert numeric text to numbers. A typo raises an error, and does not create a factor."""
    if is_numeric_dtype(cells) or isinstance(cells.dtype, pd.CategoricalDtype):
        return cells
    cells = cells.astype(object).replace(r"^\s*$", None, regex=True)
    numbers = pd.to_numeric(cells.map(str, na_action="ignore"), errors="coerce")
    non_numeric = cells[cells.notna() & numbers.isna()]
    if non_numeric.empty:
        return numbers
    is_mostly_numeric = numbers.nunique() > 1 and numbers.count() > len(non_numeric)
    if is_mostly_numeric or numbers.nunique() > max(non_numeric.nunique(), 2):
        raise ValueError(
            f"{cells.name!r} holds numbers, but also {non_numeric.iloc[0]!r}. Correct that cell "
            f"or empty it. If the numbers name categories, write C({cells.name})."
        )
    return cells


def _is_categorical(variable: Variable, cells: pd.Series) -> bool:
    column = variable.column
    if variable.transform == "C":
        return True
    if not is_numeric(cells):
        if variable.transform:
            raise ValueError(f"{variable.transform}() needs numbers, but {column!r} holds text.")
        return True
    if variable.transform:
        return False
    codes = np.sort(cells.dropna().unique().astype(float))
    # A column named gender may also hold a score, which has many values.
    if len(codes) <= 2 or (is_sex(variable) and len(codes) <= _MAX_CATEGORY_CODE):
        return True
    if codes[0] in (0, 1) and codes[-1] <= _MAX_CATEGORY_CODE and (codes % 1 == 0).all():
        raise ValueError(
            f"{column!r} holds only {', '.join(map(format_category, codes))}, which may be codes "
            f"or quantities. Write C({column}) for categories, or I({column}) for quantities."
        )
    return False


def is_sex(variable: Variable) -> bool:
    """Return whether the variable's column is named sex or gender."""
    return variable.column.casefold() in ("sex", "gender")


def choose_classes(
    formula: Formula, values: pd.DataFrame, contrast: Sequence | None
) -> tuple[str, tuple[str, str]] | tuple[None, None]:
    """Return the variable whose classes are contrasted, and the negative and positive class.

    In order of priority: the variable that has `contrast`, sex, or the first with two levels.
    A scanner, expression or posture comes last.
    """

    def get_priority(key: str) -> tuple[bool, bool]:
        variable = formula.variables[key]
        return not is_sex(variable), is_acquisition_column(values[key].rename(variable.column))

    keys = sorted(values.select_dtypes("category"), key=get_priority)
    levels = {key: list(values[key].cat.categories) for key in keys}
    if contrast is not None:
        requested = (
            [] if isinstance(contrast, str) else [format_category(label) for label in contrast]
        )
        for key in keys:
            pair = [find_label(label, levels[key]) for label in requested]
            if len(pair) == 2 and pair[0] and pair[1] and pair[0] != pair[1]:
                return key, (pair[0], pair[1])
        available = {formula.variables[key].name: levels[key] for key in keys}
        raise ValueError(
            f"contrast must be two classes of one column in the formula, the positive one last, "
            f"not {contrast!r}. The formula's classes are {available}."
        )
    for key in keys:
        female, male = find_label("F", levels[key]), find_label("M", levels[key])
        names_sex = is_sex(formula.variables[key])
        if female and male and (names_sex or len(levels[key]) == 2):
            return key, (female, male)
        if len(levels[key]) == 2 or (names_sex and len(levels[key]) > 2):
            most_frequent = values[key].value_counts().index[:2]
            first, second = (level for level in levels[key] if level in most_frequent)
            return key, (first, second)
    return None, None


def find_label(label: str, levels: list[str]) -> str | None:
    """Return the level that matches `label`. The loaders normalise "female" to "F"."""
    if label in levels:
        return label
    folded = label.casefold()
    spellings = next(
        (names for names in (_FEMALE_LABELS, _MALE_LABELS) if folded in names), {folded}
    )
    return next((level for level in levels if level.casefold() in spellings), None)
