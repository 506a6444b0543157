"""Detection of label cells that may be typing errors: extreme numbers, and misspelt classes."""

import os
import re
from typing import Any

import numpy as np
import pandas as pd

from skdsf.model_selection import TargetKind
from skdsf.study._columns import get_units_per_year, is_age_column, to_numbers
from skdsf.study._outliers import Outlier

_ALPHA = 0.0015  # of each test of a tail; most gaps are too small to be tested
_MAX_GAP = 20.0  # times the range of the other values; a larger gap needs no test
_MAX_OUTLIER_FRACTION = 0.2  # more values than this are a mode of the distribution
_MIN_VALUES = 6  # besides the outliers
_MAX_TAIL_VALUES = 30  # estimate the scale of a tail
_MAX_YEARS = 120
_MIN_AGE_RATIO, _MIN_YEAR_RATIO = 1.25, 5.0  # to the next lower age, for a few cells and for any
_MIN_WORD_LENGTH = 4  # shorter words, such as II and III, are codes
_MAX_TYPO_FRACTION = 0.25  # subjects with a misspelling, per subject with the right spelling
_MAX_CLASSES = 100  # the search for misspellings is quadratic


def find_cell_outliers(table: pd.DataFrame, name: str, kind: TargetKind) -> list[Outlier]:
    """Return the outliers of column `name`, one for each subject and value."""
    cells = to_numbers(table[name]) if kind == "number" else table[name].astype(object)
    is_first = ~pd.DataFrame({"subject": table["subject"], "cell": cells}).duplicated()
    cells = cells[is_first].dropna()
    reasons = _find_extreme_numbers(cells) if kind == "number" else _find_misspellings(cells)
    return [
        Outlier(f"{table['file'][row]}:{name}", reasons[value], (str(name),))
        for row, value in cells[cells.isin(list(reasons))].items()
    ]


def _find_extreme_numbers(cells: pd.Series) -> dict[Any, str]:
    values = np.sort(cells.to_numpy())
    if np.mean(values == 0) > _MAX_OUTLIER_FRACTION:  # a zero-inflated column
        values = values[values != 0]
    n_low, n_high = _count_upper_outliers(-values[::-1]), _count_upper_outliers(values)
    if is_age_column(cells.name):
        n_high = max(n_high, _count_impossible_ages(values / get_units_per_year(cells.name)))
    extremes = np.r_[values[:n_low], values[len(values) - n_high :]]
    others = cells[~cells.isin(extremes)]
    span = f"the other values are from {others.min():.10g} to {others.max():.10g}"
    return {value: f"{cells.name} is {value:.10g}, but {span}." for value in extremes}


def _count_upper_outliers(values: np.ndarray) -> int:
    """Return how many of the ascending `values` lie beyond a gap that skewness does not explain.

    The gap must exceed the range of the values below it, so that it dominates a regression.
    """
    n = len(values)
    max_count = min(max(int(_MAX_OUTLIER_FRACTION * n), 2), n - _MIN_VALUES)
    for count in range(max_count, 0, -1):
        rest, nearest = values[:-count], values[-count]
        gap, span = nearest - rest[-1], rest[-1] - rest[0]
        if gap > span > 0 and (gap > _MAX_GAP * span or _test_tail(rest, nearest) < _ALPHA):
            return count
    return 0


def _test_tail(values: np.ndarray, extreme: float) -> float:
    """Return the p-value of the gap from the ascending `values` to `extreme`, in a Pareto tail.

    Its logarithms have exponential spacings. The top quarter of `values` fits a bounded
    distribution better, and the top half has less sampling error, so both are tested.
    """
    median = np.median(values)
    origin = median - max(abs(median), 2 * np.mean(abs(values - median)))  # usually 0
    resolution, p_values = np.diff(np.unique(values)).min(), []
    for k in np.clip([len(values) // 4, len(values) // 2], _MIN_VALUES - 1, _MAX_TAIL_VALUES):
        tail = values[-k - 1 :] - origin
        # Tied values are spread over their resolution, so the scale is never 0.
        scale = np.log(tail[1:] / tail[0]).mean() + resolution / tail[0] / 4
        p_values.append((1 + np.log((extreme - origin) / tail[-1]) / (k * scale)) ** -k)
    return min(p_values)


def _count_impossible_ages(years: np.ndarray) -> int:
    """Return how many of the ascending `years` are impossible, unless the unit is another one."""
    count = int((years > _MAX_YEARS).sum())
    if count in (0, len(years)):
        return 0
    is_rare = count <= max(_MAX_OUTLIER_FRACTION * len(years), 2)
    ratio = _MIN_AGE_RATIO if is_rare else _MIN_YEAR_RATIO
    return count if years[-count] > ratio * years[-count - 1] else 0


def _find_misspellings(cells: pd.Series) -> dict[Any, str]:
    counts = cells.value_counts()
    counts = counts[[isinstance(label, str) for label in counts.index]][:_MAX_CLASSES]
    reasons = {}
    for index, (label, count) in enumerate(counts.items()):
        for other, other_count in counts[:index].items():
            is_rare = count < other_count and count <= max(_MAX_TYPO_FRACTION * other_count, 2)
            words, other_words = _split_words(label), _split_words(other)
            if words == other_words or (is_rare and _differ_by_typo(words, other_words)):
                reasons[label] = (
                    f"{cells.name} is {label!r}, which may be a misspelling of {other!r}: they "
                    f"have {count} and {other_count} subjects."
                )
                break
    return reasons


def _split_words(label: str) -> list[str]:
    """Return the words, numbers and signs of `label`. Case matters only in codes, such as Aa."""
    words = re.findall(r"[^\W\d_]+|\d+|[^\w\s.]", label)
    return [word.casefold() if len(word) > 2 else word for word in words]


def _differ_by_typo(words: list[str], correct_words: list[str]) -> bool:
    """Return whether one long word differs by one character, or by one transposition."""
    first, second = "".join(words), "".join(correct_words)
    changed = [word for word in correct_words if word not in words]
    if len(changed) != 1 or len(changed[0]) < _MIN_WORD_LENGTH or not changed[0].isalpha():
        return False
    for _ in range(2):  # remove the common prefix, and then the common suffix
        start = len(os.path.commonprefix([first, second]))  # noqa: RUF071 - these are not paths
        first, second = first[start:][::-1], second[start:][::-1]
    return max(len(first), len(second)) <= 1 or (len(first) == 2 and first == second[::-1])


def describe_rare_classes(labels: pd.Series, subjects: np.ndarray) -> list[str]:
    """Return a remark if classes of one subject are all that keep `labels` from having two."""
    counts = pd.Series(subjects).groupby(labels.to_numpy(), sort=False).nunique()
    rare = counts.index[counts == 1]
    if len(counts) - len(rare) != 2 or rare.empty:
        return []
    return [
        f"Only one subject has {labels.name} {' or '.join(map(repr, rare))}. If that is a typing "
        "error, correct it. To compare the other two classes, pass contrast (--contrast)."
    ]
