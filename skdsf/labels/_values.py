"""Parsing of a text column as identifiers, sexes, numbers or classes."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from skdsf.labels._cells import detect_decimal_marks, is_blank, normalize_text, parse_number
from skdsf.labels._missing_codes import (
    MissingCodes,
    find_missing_class_codes,
    find_missing_codes,
    find_missing_sex_codes,
    find_missing_words,
)
from skdsf.model_selection import MAX_CODES, TargetKind

_SEXES = dict.fromkeys(["f", "female", "woman"], "F") | dict.fromkeys(["m", "male", "man"], "M")
_UNSTATED_SEX = r"u|unk|nk|none|undetermined|unspecified|refused|declined|prefer not.*|not .*"
_IDENTIFIER = r"0[0-9]+|[0-9]{16,}"  # leading zeros, or more digits than float64 precision
_YEARS = r"(?i)(?<=\d)\s*(?:y|yo|yrs?|years?)\.?$"
# A numeric column has at least this many distinct numbers per distinct non-numeric value.
_NUMBERS_PER_WORD = 4
_CHOICES = re.compile(r"(?:1?[0-9]|20)(?:, ?(?:1?[0-9]|20))*")  # option numbers, such as 1,3


class Column(NamedTuple):
    """The parsed values of a column, with errors and warnings by row number."""

    values: pd.Series
    errors: dict[int, str]  # why a non-blank cell is invalid as a target
    warnings: dict[int, str]  # why a cell is ambiguous, and whether it is kept
    ambiguous_rows: Sequence[int] = ()  # the numbers that are kept, but may be missing codes


def parse_identifiers(cells: pd.Series) -> pd.Series:
    """Return subject or twin IDs as text, with missing values as "" and 1.0 as "1"."""
    names = cells.mask(cells.map(is_blank) | cells.str.fullmatch(r"-(?:1|9+)(?:[.,]0+)?"), "")
    if names.str.fullmatch(r"\d+[.,]\d*[1-9]\d*").any():  # 1.0 is then an ID, like 1.1
        return names
    return names.str.replace(r"^(\d+)[.,]0+$", r"\1", regex=True)


def parse_sexes(cells: pd.Series, codes: MissingCodes | None) -> Column:
    """Return sexes as F and M, or as the column's own codes in canonical form."""
    filled, errors = _drop_missing_words(cells, codes)
    keys = filled.map(normalize_text).astype(object).str.rstrip(".")
    is_stated = ~keys.str.fullmatch(_UNSTATED_SEX).astype(bool)
    filled, words = filled[is_stated], keys[is_stated].map(_SEXES).dropna()
    numbers = _parse_numbers(filled, set())
    if codes is None:
        counts = numbers.value_counts().to_dict()
        codes = MissingCodes(find_missing_sex_codes(counts, has_words=not words.empty), set())
    column = _build_class_column(filled, numbers, codes)
    column.values[words.index] = words
    return column._replace(values=column.values.reindex(cells.index), errors=column.errors | errors)


def parse_values(
    cells: pd.Series,
    codes: MissingCodes | None,
    decimal_marks: set[str],
    *,
    is_age: bool,
    is_target: bool,
    kind: TargetKind | None,
) -> Column:
    """Parse `cells` as numbers or as canonical class labels. Missing values are NaN.

    The table's `decimal_marks` apply if the column has no unambiguous mark of its own. A `kind`
    resolves cells that may be classes or numbers.
    """
    filled, errors = _drop_missing_words(cells, codes)
    if is_age:
        filled = filled.str.replace(_YEARS, "", regex=True)
    choices = filled[:0] if is_age or kind == "number" else find_choices(filled, decimal_marks)
    numbers = filled.drop(choices.index)
    numbers = _parse_numbers(numbers, detect_decimal_marks(numbers) or decimal_marks)
    words = filled.drop(numbers.index)
    identifiers = filled[filled.str.fullmatch(_IDENTIFIER).astype(bool)]
    has_few_words = numbers.nunique() >= _NUMBERS_PER_WORD * words.nunique()
    has_many_values = numbers.nunique() > MAX_CODES
    valid = numbers[~numbers.isin(find_missing_class_codes(numbers))]
    is_mostly_numeric = valid.nunique() > 1 and len(valid) > len(words) and kind != "classes"
    if not choices.empty:
        is_numeric = False
    elif is_age or (numbers % 1).any():  # continuous, regardless of the number of distinct values
        is_numeric = has_few_words or (is_target and is_mostly_numeric)
    else:
        has_stray_words = (has_few_words and has_many_values) or (is_target and is_mostly_numeric)
        is_numeric = identifiers.empty and (words.empty or has_stray_words)

    if is_numeric:
        column = _build_numeric_column(filled, numbers, words, codes, is_age)
    else:
        column = _build_class_column(filled, numbers.drop(identifiers.index), codes)
        if has_few_words and has_many_values:
            errors |= _describe_non_numeric(identifiers)
    if not choices.empty:
        reasons = {} if kind == "classes" else _describe_choices(choices)
    elif is_mostly_numeric and (not is_numeric or (is_target and not has_many_values)):
        reasons = _describe_stray_words(words)
    else:
        reasons = {}
        # A continuous target that is left as text would yield one class per distinct value.
        is_continuous = has_few_words or all(parse_number(w, {"."}) is not None for w in words)
        if is_continuous and kind != "classes":
            errors |= _describe_non_numeric(words)
    return column._replace(
        values=column.values.reindex(cells.index), errors=column.errors | errors | reasons
    )


def find_choices(cells: pd.Series, decimal_marks: set[str]) -> pd.Series:
    """Return the `cells` such as 1,2 if they may all be lists of option numbers, else none."""
    with_comma = cells[cells.str.contains(r"\d, ?\d").astype(bool)]
    options = {cell for cell in cells.drop(with_comma.index) if _CHOICES.fullmatch(cell)}
    if not options or not all(map(_CHOICES.fullmatch, with_comma)):
        return cells[:0]
    lists = [list(map(int, cell.split(","))) for cell in set(with_comma)]
    are_options = all(
        len(set(items)) == len(items) and set(map(str, items)) <= options for items in lists
    )
    are_ascending = all(items == sorted(set(items)) for items in lists)
    return with_comma if are_options or (are_ascending and "," not in decimal_marks) else cells[:0]


def _drop_missing_words(
    cells: pd.Series, codes: MissingCodes | None
) -> tuple[pd.Series, dict[int, str]]:
    """Return the `cells` that are neither blank nor a word code, and an error for each code."""
    filled = cells[~cells.map(is_blank)]
    is_code = filled.isin(find_missing_words(filled, codes))
    return filled[~is_code], _describe_codes(filled[is_code])


def _build_class_column(cells: pd.Series, numbers: pd.Series, codes: MissingCodes | None) -> Column:
    coded = numbers.index[
        numbers.isin(find_missing_class_codes(numbers) if codes is None else codes.numbers)
    ]
    values = _canonicalize_labels(cells.drop(coded), numbers.drop(coded))
    return Column(values, _describe_codes(cells[coded]), {})


def _build_numeric_column(
    cells: pd.Series, numbers: pd.Series, words: pd.Series, codes: MissingCodes | None, is_age: bool
) -> Column:
    if codes is None:
        is_certain = find_missing_codes(numbers, is_age=is_age)
    else:
        is_certain = dict.fromkeys(codes.numbers, True)
    is_code = numbers.isin([number for number in is_certain if is_certain[number]])
    errors = _describe_non_numeric(words)
    warnings = {row: f"{reason}, and is treated as missing" for row, reason in errors.items()}
    ambiguous_rows = numbers.index[numbers.isin(is_certain) & ~is_code]
    for row, cell in cells[ambiguous_rows].items():
        errors[row] = (
            f"{cell} in row {row}, may be a value or a missing code. Set missing_codes "
            "(--missing-codes) to the table's codes, or to [] (none)"
        )
        warnings[row] = f"{errors[row]}. It is kept"
    errors |= _describe_codes(cells[numbers.index[is_code]])
    return Column(numbers[~is_code], errors, warnings, list(ambiguous_rows))


def _describe_choices(cells: pd.Series) -> dict[int, str]:
    return {
        row: f"{cell!r} in row {row}, may be the number {cell.replace(',', '.')} or the choices "
        f"{cell.replace(',', ' and ')}. Set target_kind (--target-kind) to number or classes"
        for row, cell in cells.items()
    }


def _describe_stray_words(cells: pd.Series) -> dict[int, str]:
    advice = (
        "Correct it, list it in missing_codes (--missing-codes) or, if it is a class, set "
        "target_kind (--target-kind) to classes"
    )
    return {row: f"{reason}. {advice}" for row, reason in _describe_non_numeric(cells).items()}


def _describe_non_numeric(cells: pd.Series) -> dict[int, str]:
    """Return an error for each of `cells` by row, as a continuation of "its age, "."""
    return {row: f"{cell!r} in row {row}, is not a plain number" for row, cell in cells.items()}


def _describe_codes(cells: pd.Series) -> dict[int, str]:
    return {row: f"{cell} in row {row}, is a missing code" for row, cell in cells.items()}


def _parse_numbers(cells: pd.Series, decimal_marks: set[str]) -> pd.Series:
    """Return the numeric `cells` as floats, and drop the others."""
    numbers = {cell: parse_number(cell, decimal_marks) for cell in cells.unique()}
    return cells.map(numbers).astype(float).dropna()


def _canonicalize_labels(cells: pd.Series, numbers: pd.Series) -> pd.Series:
    """Replace case variants with the most frequent one, and format `numbers` as 1, not 1.0."""
    canonical = {normalize_text(cell): cell for cell in cells.value_counts().index[::-1]}
    labels = cells.map(lambda cell: canonical[normalize_text(cell)]).astype(object)
    labels[numbers.index] = [f"{number:.15g}" for number in numbers]
    return labels
