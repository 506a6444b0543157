"""The row filter: conditions on a label table, which are parsed and never evaluated as code."""

import operator
import re
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from skdsf.labels import is_blank, normalize_text, parse_number
from skdsf.study._table import find_column

type Conditions = str | Sequence[str]

_COMPARISONS: dict[str, Callable] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_QUOTED = r"""(?<!\w)(?:"[^"]*"|'[^']*'|`[^`]*`)"""
_ISO_DATE = r"\d{4}-\d\d-\d\d"
_MAX_LISTED_VALUES = 12
_SYNTAX = (
    'Write conditions such as "sex = F", "age >= 18" or "expression != smile, pout", joined by '
    '"and". Quote a name or value that contains a comma, "and" or one of = < >.'
)


def list_conditions(where: Conditions) -> list[str]:
    """Return the conditions of `where`, all of which must hold."""
    texts = [where] if isinstance(where, str) else list(where)
    if not all(isinstance(text, str) for text in texts):
        raise TypeError(f"where must be text or a list of it. {_SYNTAX}")
    return [part for text in texts for part in _split_unquoted(text, r"(?i:\sand\s)|&&?")[::2]]


def match_rows(table: pd.DataFrame, where: Conditions) -> np.ndarray:
    """Return which rows of `table` meet every condition. A blank cell meets none."""
    mask, conditions = np.ones(len(table), bool), list_conditions(where)
    for condition in conditions:
        try:
            mask &= _match_condition(table, condition)
        except ValueError as error:
            raise ValueError(f"In where (--where), {condition!r}: {error}") from None
    if not mask.any():
        raise ValueError(f"No scan meets where (--where): {' and '.join(conditions)}.")
    return mask


def describe_filter(where: Conditions) -> str:
    """Return the reason that is recorded for a scan that does not meet `where`."""
    return f"It does not meet the filter: {' and '.join(list_conditions(where))}."


def _match_condition(table: pd.DataFrame, condition: str) -> np.ndarray:
    parts = _split_unquoted(condition, r"[=!<>]=|[=<>]")
    if len(parts) != 3 or not all(parts):
        raise ValueError(f"expected a column, one operator and a value. {_SYNTAX}")
    name, symbol, text = parts
    column = table[find_column(table, _unquote(name))]
    values = [_unquote(value) for value in _split_unquoted(text, ",")[::2]]
    cells = column.astype(object).astype(str)
    is_known = column.notna().to_numpy() & ~cells.fillna("").map(is_blank).to_numpy(bool)
    is_numeric = column.dtype.kind in "iuf"
    if is_numeric and re.search(r"\d,\d", text):
        raise ValueError("write a decimal point, or a space after each comma of a list.")
    if symbol in _COMPARISONS:
        if len(values) > 1:
            raise ValueError(f"{symbol} takes one value.")
        if is_numeric:
            return _COMPARISONS[symbol](column.astype(float), _to_number(values[0])).to_numpy()
        if not (re.fullmatch(_ISO_DATE, values[0]) and cells[is_known].str.match(_ISO_DATE).all()):
            raise ValueError(f"{symbol} needs numbers, or dates such as 2024-01-31.")
        return is_known & _COMPARISONS[symbol](cells.str[: len(values[0])], values[0]).to_numpy()

    is_listed = np.zeros(len(table), bool)
    for value in values:
        is_equal = column.astype(float) == _to_number(value) if is_numeric else cells == value
        if not is_equal.any() and not is_numeric:
            is_equal = cells.fillna("").map(normalize_text) == normalize_text(value)
        if not is_equal.any():  # a misspelt value after != would otherwise exclude nothing
            known = sorted(set(cells[is_known]))[:_MAX_LISTED_VALUES]
            raise ValueError(f"no scan has {value!r}. The column's values include {known}.")
        is_listed |= is_equal.to_numpy()
    return is_known & (~is_listed if symbol == "!=" else is_listed)


def _split_unquoted(text: str, pattern: str) -> list[str]:
    """Return the stripped parts of `text`, alternating with the unquoted matches of `pattern`."""
    parts, start = [], 0
    for match in re.finditer(f"{_QUOTED}|(?P<separator>{pattern})", text):
        if match["separator"]:
            parts += [text[start : match.start()].strip(), match["separator"]]
            start = match.end()
    return [*parts, text[start:].strip()]


def _unquote(text: str) -> str:
    return text[1:-1] if re.fullmatch(_QUOTED, text) else text


def _to_number(text: str) -> float:
    if (number := parse_number(text, {"."})) is None:
        raise ValueError(f"the column holds numbers, but {text!r} is not one.")
    return number
