"""Patterns for numbers in a path that are not subject IDs: dates, ages and visit numbers."""

import re

_DAY, _MONTH, _YEAR = r"(?:0?[1-9]|[12]\d|3[01])", r"(?:0?[1-9]|1[0-2])", r"(?:19|20)\d\d"
_SEP = "[-_. ]"
_MONTH_NAME = (
    "(?<![a-z])(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    "|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)(?![a-z])"
)
_DATES = [
    rf"{_DAY}(?P<mark>{_SEP}){_DAY}(?P=mark){_YEAR}",  # day first or month first
    rf"{_YEAR}{_SEP}{_MONTH}{_SEP}{_DAY}",
    rf"{_YEAR}(?:0[1-9]|1[0-2])[0-3]\d",
    rf"[0-3]\d[0-3]\d{_YEAR}",
    rf"{_DAY}(?P<gap>{_SEP}?){_MONTH_NAME}(?:{_SEP}?{_YEAR}|(?P=gap)\d\d)?",
    rf"{_MONTH_NAME}{_SEP}?{_DAY},?{_SEP}{_YEAR}",
]
_TIME = r"[-_ t]+(?:at )?[0-2]\d[-_.:][0-5]\d[-_.:][0-5]\d"
_VISIT_PREFIXES = (
    "age|batch|day|frame|month|rep|ses|session|site|take|time|timepoint|trial|visit|wave|week"
)

NON_SUBJECT_NUMBER = re.compile(
    rf"(?<!\d)(?:{'|'.join(_DATES)})(?:{_TIME})?(?!\d)"
    rf"|(?<![a-z])(?:{_VISIT_PREFIXES})[-_ ]?\d+"
    r"|(?<!\d)\d+(?:y|yo|yrs?|years?)(?![a-z])"
)
"""Matches a date, age or visit number in one lower-case path component."""

AMBIGUOUS_DATE = re.compile(
    r"(?<!\d)(?:"
    r"[0-3]?\d(?P<mark>[-.])[0-3]?\d(?P=mark)\d\d"  # 12-01-24
    r"|[0-3]\d_[0-3]\d_\d\d(?=[-_ ]\d)"  # 12_01_24_007
    r"|[0-3]\d[-.][0-3]\d(?=[_ ]\d)"  # 12-01_007
    rf"|{_YEAR}[-_/]{_MONTH}(?:/{_DAY})?(?=/)"  # 2024/01/12/007
    r")(?!\d)"
)
"""Matches, in a full path, digits that are either a date or a subject ID and a visit number."""
