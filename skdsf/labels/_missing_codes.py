"""Detection of missing-value codes, such as -9, 999 and UNK.

A numeric candidate is a code only if it is implausible in its column. An outlier that may be a
valid value is ambiguous, and is left for the user to decide.
"""

import re
from collections.abc import Collection, Iterable
from typing import Literal, NamedTuple

from skdsf.labels._cells import format_cell, normalize_text, parse_number

# The codes of SPSS, REDCap, PLINK and survey data: -1, -9, 9, 77, 88, 99, 997 to 999, 99.9 ...
_CODE_PATTERN = re.compile(r"-[1789]|9|-?(?:77+|88+|9+[789]|99+\.9+)")
# The null flavors of HL7, which REDCap uses, and the extended missing values of Stata and SAS.
_WORD_PATTERN = re.compile(r"unk|nask|asku|navu|\.[a-z]")
# These may be classes in a text column, such as NI for a country, but not among numbers.
_WORD_AMONG_NUMBERS_PATTERN = re.compile(
    r"ni|nav|msk|inv|n/?k|dk|refused|declined|don.?t know|prefer not .*"
    r"|not (?:applicable|asked|available|done|known|recorded|stated)"
)
# Thresholds on the gap between a candidate and the other values, as a fraction of their range.
_LARGE_GAP, _SMALL_GAP = 1.0, 0.25
# A code of two digits, or of more, is at least this multiple of every valid magnitude.
_SHORT_CODE_RATIO, _LONG_CODE_RATIO = 10, 5
_MIN_DISTINCT = 10  # the range of fewer distinct values is unreliable
_MAX_SCALE = 5  # 9 is a common code on scales up to 5, and a valid value on longer ones
_MIN_MISSING_SEX_CODE = 7  # surveys use 7 to 9 for refused, unknown and not stated


class MissingCodes(NamedTuple):
    """The user's complete list of codes, which replaces detection."""

    numbers: set[float]
    words: set[str]  # normalized


def parse_missing_codes(codes: Collection[float | str]) -> MissingCodes:
    """Split `codes` into numbers and words. A single string is one code."""
    texts = map(format_cell, [codes] if isinstance(codes, str) else codes)
    numbers = {normalize_text(text): parse_number(text, {"."}) for text in texts}
    words = {text for text, number in numbers.items() if number is None}
    return MissingCodes({number for number in numbers.values() if number is not None}, words)


def find_missing_words(cells: Iterable[str], codes: MissingCodes | None) -> set[str]:
    """Return the `cells` that are words in `codes` or, by default, standard missing codes."""
    keys = {cell: normalize_text(cell) for cell in set(cells)}
    if codes is not None:
        return {cell for cell, key in keys.items() if key in codes.words}
    words = {cell for cell, key in keys.items() if _WORD_PATTERN.fullmatch(key)}
    candidates = {cell for cell, key in keys.items() if _WORD_AMONG_NUMBERS_PATTERN.fullmatch(key)}
    values = keys.keys() - words - candidates
    if values and all(parse_number(cell, {"."}) is not None for cell in values):
        return words | candidates
    return words


def _is_candidate(number: float) -> bool:
    return _CODE_PATTERN.fullmatch(f"{number:.15g}") is not None


def find_missing_codes(numbers: Iterable[float], *, is_age: bool) -> dict[float, bool]:
    """Map each candidate in `numbers` to True if it is a code, or False if it is ambiguous."""
    distinct = set(numbers)
    candidates = sorted(filter(_is_candidate, distinct), key=abs)
    values = distinct.difference(candidates)
    codes = {}
    for number in candidates:  # smallest magnitude first, since valid values extend the range
        category = _classify(number, values, is_age)
        if category == "value":
            values.add(number)
        else:
            codes[number] = category == "code"
    return codes


def find_missing_class_codes(numbers: Iterable[float]) -> set[float]:
    """Return the missing codes among the `numbers` of a categorical column."""
    distinct = set(numbers)
    # 9 may be a valid class. 99 is valid only if another class exceeds half of it.
    maximum = max((n for n in distinct if not _is_candidate(n)), default=0)
    return {n for n in distinct if _is_candidate(n) and (n < -1 or n >= max(99, 2 * maximum))}


def _classify(
    number: float, values: set[float], is_age: bool
) -> Literal["code", "ambiguous", "value"]:
    """Classify the candidate code `number`, given the valid `values` of its column."""
    if number < 0 and is_age:
        return "code"
    if not values or min(values) <= number <= max(values):
        return "value"
    low, high = min(values), max(values)
    if number == -1:  # a value in -1, 1 and in -1, 0, 1
        return "ambiguous" if low >= 1 and high > low else "value"
    if number == 9:
        is_scale = low in (0, 1) and high <= _MAX_SCALE and all(v % 1 == 0 for v in values)
        return "ambiguous" if is_scale and not is_age else "value"

    gap = max(low - number, number - high)
    is_outlier = gap > _LARGE_GAP * (high - low)
    ratio = _SHORT_CODE_RATIO if abs(number) < 100 else _LONG_CODE_RATIO
    is_plausible_age = is_age and number < 120
    if abs(number) >= max(99, ratio * max(-low, high)) and not is_plausible_age:
        return "code"
    if number < 0 <= low:  # the only negative number: a code among heights or in a yes/no column
        is_code = low >= -number or values in ({0, 1}, {1, 2}) or (number <= -99 and is_outlier)
        return "code" if is_code else "ambiguous"
    if abs(number) < 99:  # -9 is a common score, and 77, 88 and 98 are common weights and ages
        is_suspect = len(values) >= _MIN_DISTINCT or abs(number) >= ratio * max(-low, high)
        return "ambiguous" if is_outlier and is_suspect else "value"
    return "ambiguous" if gap > _SMALL_GAP * (high - low) else "value"


def find_missing_sex_codes(counts: dict[float, int], *, has_words: bool) -> set[float]:
    """Return the missing codes of a sex column, given the `counts` of its numeric values."""
    if counts.keys() == {-1, 1} and not has_words:
        return set()
    codes = {n for n in counts if n <= -1 or n >= _MIN_MISSING_SEX_CODE}
    codes -= {n for n in codes if n >= 10 and not _is_candidate(n)}
    # ISO 5218 and PLINK code the sexes as 1 and 2, and unknown as 0.
    if 0 in counts and (has_words or counts[0] <= min(counts.get(1, 0), counts.get(2, 0))):
        codes.add(0)
    return codes
