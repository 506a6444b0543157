"""The role that a label column's name gives it: age, scanner, expression or posture."""

import re
from typing import Any

import pandas as pd

_UNITS_PER_YEAR = {r"m|mos?|months?": 12.0, r"w|wks?|weeks?": 52.18, r"d|days?": 365.25}
_SCANNER_WORDS = r"scanner|device|camera|machine|site|cent(?:re|er)|lab|clinic|hospital|batch"
_EXPRESSION_WORDS = r"expr|expression|emotion|intensity|smil(?:e|es|ed|ing)"
_POSTURE_WORDS = r"posture|pose|supine|lying|upright"
_QUALIFIERS = r"id|name|type|code|model|number|no|is|scan|scanning|study|face|facial|head|body"
_EXPRESSION_LABELS = r"smile|smiling|happy|surprise|pout"
_POSTURE_LABELS = r"supine|lying|lying down"


def _split_name(name: Any) -> list[str]:
    """Return the lower-case words of `name`, which is in snake case, camel case or prose."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", str(name))]


def _has_word(name: Any, pattern: str) -> bool:
    return any(re.fullmatch(pattern, word) for word in _split_name(name))


def _matches_name(name: Any, pattern: str) -> bool:
    """Return whether all the words but qualifiers match: "scanner_id", but not "lab_result"."""
    words = [word for word in _split_name(name) if not re.fullmatch(_QUALIFIERS, word)]
    return bool(words) and all(re.fullmatch(pattern, word) for word in words)


def is_age_column(name: Any) -> bool:
    """Return whether `name` is that of an age, such as "age", "AgeAtScan" or "age (months)"."""
    return _has_word(name, r"age(?:in)?(?:y|yrs?|years|months|weeks|days|atscan)?")


def get_units_per_year(name: Any) -> float:
    """Return the number of an age column's units in a year: 1, unless its name has a unit."""
    for unit, count in _UNITS_PER_YEAR.items():
        if _has_word(name, f"(?:age(?:in)?)?(?:{unit})"):
            return count
    return 1.0


def is_expression_column(column: pd.Series) -> bool:
    """Return whether the name or the labels of `column` are those of facial expressions."""
    return _matches_name(column.name, _EXPRESSION_WORDS) or _has_label(column, _EXPRESSION_LABELS)


def is_posture_column(column: pd.Series) -> bool:
    """Return whether the name or the labels of `column` are those of postures."""
    return _matches_name(column.name, _POSTURE_WORDS) or _has_label(column, _POSTURE_LABELS)


def is_acquisition_column(column: pd.Series) -> bool:
    """Return whether `column` describes how a scan was made, and not its subject."""
    is_scanner = _matches_name(column.name, _SCANNER_WORDS)
    return is_scanner or is_expression_column(column) or is_posture_column(column)


def _has_label(column: pd.Series, pattern: str) -> bool:
    if column.dtype.kind in "biufM":
        return False
    return bool(column.drop_duplicates().astype(str).str.fullmatch(pattern, case=False).any())


def to_numbers(column: pd.Series) -> pd.Series:
    """Return `column` as floats, with NaN where a cell is not a finite number."""
    numbers = pd.to_numeric(column.astype(object), errors="coerce").astype(float)
    return numbers.where(numbers.abs() < float("inf"))
