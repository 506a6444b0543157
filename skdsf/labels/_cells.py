"""Parsing of one cell of a label table: text, missing values and numbers."""

import datetime
import re
import unicodedata
from collections.abc import Iterable

UNCALCULATED = "\0"  # sentinel for a formula that was saved without its result

_BLANK_WORDS = {"<na>", "missing", "n.a", "n.a.", "n/a", "na", "nan", "null", "unknown"}
# Placeholder characters only, or a spreadsheet error in any locale, such as #REF! or #NV.
_BLANK_PATTERN = re.compile(r"[-\u2010-\u2015\u2212.?_#]*|#.+[!?]|#n/?[abdv]|err:\d{3}")
_PLAIN_NUMBER = re.compile(r"[-+]?(?:[0-9]*[.,][0-9]+|[0-9]+\.?)(?:e[-+]?[0-9]{1,2})?")
_GROUPED_NUMBER = re.compile(
    r"[-+]?[1-9][0-9]{0,2}(?P<mark>[., '])[0-9]{3}(?:(?P=mark)[0-9]{3})*"  # thousands
    r"(?:(?!(?P=mark))[.,][0-9]+)?"  # and decimals, after the other mark
)


def format_cell(cell: object) -> str:
    """Return `cell` as stripped text, with 7.0 formatted as 7 and a date as 2024-01-31."""
    if isinstance(cell, float) and cell.is_integer():
        cell = int(cell)
    elif isinstance(cell, datetime.datetime) and cell.time() == datetime.time.min:
        cell = cell.date()  # spreadsheets store a date as a datetime at midnight
    text = "" if cell is None else unicodedata.normalize("NFC", str(cell))
    return text.replace("\u200b", "").replace("\ufeff", "").strip()  # zero-width characters


def normalize_text(text: str) -> str:
    """Return `text` case-folded and in Unicode NFKC form, for comparison."""
    return unicodedata.normalize("NFKC", text).casefold()


def normalize_heading(heading: str) -> str:
    """Return `heading` without case, whitespace, punctuation and bracketed annotations."""
    return re.sub(r"(?<=.)(\(.*\)|\[.*\])|[\W_]", "", normalize_text(heading))


def is_blank(text: str) -> bool:
    """Return whether `text` is empty, a missing-value placeholder or a spreadsheet error."""
    key = normalize_text(text)
    return key in _BLANK_WORDS or _BLANK_PATTERN.fullmatch(key) is not None


def detect_decimal_marks(cells: Iterable[str]) -> set[str]:
    """Return the unambiguous decimal marks in `cells`: 1,5 has one, and 1,500 is ambiguous."""
    numbers = filter(_PLAIN_NUMBER.fullmatch, map(_normalize_number, set(cells)))
    unambiguous = (text for text in numbers if not _GROUPED_NUMBER.fullmatch(text))
    return {".", ","}.intersection("".join(unambiguous))


def parse_number(cell: str, decimal_marks: set[str]) -> float | None:
    """Parse `cell` with the table's `decimal_marks`. Return None if it is invalid or ambiguous."""
    text = _normalize_number(cell)
    if grouped := _GROUPED_NUMBER.fullmatch(text):
        mark = grouped["mark"]
        if not _PLAIN_NUMBER.fullmatch(text) or (decimal_marks and mark not in decimal_marks):
            text = text.replace(mark, "")
        elif mark == "," and decimal_marks != {","}:
            return None
    return float(text.replace(",", ".")) if _PLAIN_NUMBER.fullmatch(text) else None


def _normalize_number(cell: str) -> str:
    return normalize_text(cell).replace("\u2212", "-").replace("\u2019", "'")
