"""Inference of each scan's subject from its path, for tables without a file column.

A path may contain several numbers: subject, visit, date. A *rule* extracts the subject from one
location in every path, such as the first directory or the second number of the file name. One rule
is selected for all paths, by how many of the table's subjects it matches. If two rules score
similarly and conflict, the paths are ambiguous: 2_1.ply may be subject 2 or visit 2.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from skdsf.labels._cells import normalize_text
from skdsf.labels._dates import AMBIGUOUS_DATE, NON_SUBJECT_NUMBER
from skdsf.labels._file_matching import split_path

# A subject ID cannot end inside a number or a word, or between the s and the 1 of s1.
_END_OF_ID = re.compile(r"\d++|[^\W\d_]++(?!\d)")
_WORD, _NUMBER = re.compile(r"[^\W_]+"), re.compile(r"\d+")
_LEADING_ZEROS = re.compile(r"0+(?=\d)")
_ID_PREFIX = re.compile(r"(?<![a-z])(?:id|participant|patient|person|sub|subj|subject)[-_ ]?$")

# A rule overrides another if it matches 4 times as many subjects. To override a leading rule, it
# must also match 75% of the table's subjects: 1/017.ply is then visit 1 of subject 17.
_OVERRIDE_RATIO, _OVERRIDE_FRACTION = 4, 0.75

type _Span = tuple[int, int]


class _Match(NamedTuple):
    """An occurrence of a subject ID in a path."""

    subject: str
    is_leading: bool  # starts its path component
    is_labelled: bool  # contains letters, or follows a prefix such as "subject"
    may_be_date: bool


class _Location(NamedTuple):
    """The location of a token in a path. Negative indices count from the end."""

    level: int  # index of the path component; -1 is the file name
    token_type: str  # "word" or "number"
    token_index: int


@dataclass
class _Rule:
    location: _Location
    matches: dict[str, _Match]  # by path

    @property
    def n_subjects(self) -> int:
        return len({match.subject for match in self.matches.values()})

    @property
    def is_leading(self) -> bool:
        return fmean(match.is_leading for match in self.matches.values()) > 0.5

    @property
    def is_labelled(self) -> bool:
        return fmean(match.is_labelled for match in self.matches.values()) > 0.5

    @property
    def may_be_date(self) -> bool:
        return all(match.may_be_date for match in self.matches.values())

    def is_eligible(self, n_listed: int) -> bool:
        """Return whether the rule is selectable: in 099_1.ply, 1 is not a fallback for 099."""
        return self.location.token_index == 0 or 2 * self.n_subjects > n_listed

    def find_conflicts(self, other: _Rule) -> list[str]:
        """Return the paths to which this rule and `other` assign different subjects."""
        shared = (path for path in self.matches if path in other.matches)
        return [p for p in shared if self.matches[p].subject != other.matches[p].subject]


def match_subjects(
    paths: list[str], subjects: Iterable[str], extra_paths: Iterable[str] = ()
) -> dict[str, str]:
    """Map each of the relative `paths` that contains a subject ID to it, using a single rule.

    The rule is also applied to `extra_paths`, which do not affect its selection.
    """
    subject_ids = {normalize_text(subject): subject for subject in subjects if subject}
    rules = _build_rules(paths, subject_ids)
    labelled = [r for r in rules if r.is_labelled and r.is_eligible(len(subject_ids))]
    if labelled and max(r.n_subjects for r in labelled) >= min(2, len(subject_ids)):
        rules = labelled
    if not any(rule.is_eligible(len(subject_ids)) for rule in rules):
        return {}
    selected = _select_rule(rules, len(subject_ids))
    matches = selected.matches | _find_matches(extra_paths, subject_ids)[selected.location]
    return {path: match.subject for path, match in matches.items()}


def _select_rule(rules: list[_Rule], n_listed: int) -> _Rule:
    """Return the leading rule or one that overrides it. Raise if the choice is ambiguous."""
    eligible = [rule for rule in rules if rule.is_eligible(n_listed)]
    eligible = [r for r in eligible if not any(_is_superset(other, r) for other in eligible)]
    default = min(eligible, key=lambda rule: not rule.is_leading)  # ties go to the outermost
    alternatives = [other for other in rules if _is_plausible(other, default, n_listed)]
    if not alternatives:
        return default
    min_subjects = max(_OVERRIDE_RATIO * default.n_subjects, _OVERRIDE_FRACTION * n_listed)
    overrides = [r for r in alternatives if r.n_subjects >= min_subjects and not r.may_be_date]
    if overrides := [r for r in overrides if len(r.matches) >= len(default.matches)]:
        return _select_rule(overrides, n_listed)
    alternative = max(alternatives, key=lambda rule: rule.n_subjects)
    if not (conflicts := alternative.find_conflicts(default)):  # they match different files
        return alternative
    raise ValueError(
        f"The scan paths are ambiguous. {_describe_rule(default, conflicts[0])}; "
        f"{_describe_rule(alternative, conflicts[0])}. One number may be a visit or a date. "
        "Add a column of file names to the table, or prefix each subject ID, as in 2_sub-07.ply."
    )


def _is_plausible(other: _Rule, default: _Rule, n_listed: int) -> bool:
    """Return whether `other` matches the table well enough to compete with `default`."""
    if not (conflicts := other.find_conflicts(default)):
        return other.n_subjects > default.n_subjects and other.is_eligible(n_listed)
    # A subject without scans, or one more visit than subjects, must not decide between them.
    n_conflicting = len({other.matches[path].subject for path in conflicts})
    if other.n_subjects >= default.n_subjects or n_conflicting > max(1, default.n_subjects / 2):
        return True
    has_coverage = len(other.matches) >= len(default.matches)
    if default.may_be_date:
        return has_coverage or not other.may_be_date
    if 2 * (n_listed - default.n_subjects) < n_listed - other.n_subjects:
        return False
    # Both rules leave subjects unmatched, so a slightly higher count is not evidence.
    return has_coverage and other.n_subjects > max(1, default.n_subjects / _OVERRIDE_RATIO)


def _is_superset(superset: _Rule, rule: _Rule) -> bool:
    """Return whether `superset` agrees with `rule` in the same component, with more subjects."""
    return (
        (superset.location.level == -1) == (rule.location.level == -1)
        and superset.matches.keys() > rule.matches.keys()
        and superset.n_subjects > rule.n_subjects
        and not superset.find_conflicts(rule)
    )


def _describe_rule(rule: _Rule, path: str) -> str:
    level, token_type, index = rule.location
    part = "its name" if level == -1 else "its directory"
    token = f"{token_type} {index + 1}" if index >= 0 else f"{token_type} {-index} from the end"
    return (
        f"{path} is subject {rule.matches[path].subject} by {token} of {part}, which matches "
        f"{rule.n_subjects} subjects in {len(rule.matches)} scans"
    )


def _find_matches(
    paths: Iterable[str], subject_ids: dict[str, str]
) -> defaultdict[_Location, dict[str, _Match]]:
    """Return the subject IDs that occur in `paths`, by location and then by path."""
    by_location: defaultdict[_Location, dict[str, _Match]] = defaultdict(dict)
    for path in paths:
        parts, offset = split_path(path), 0
        dates = [m.span() for m in AMBIGUOUS_DATE.finditer("/".join(parts))]
        for depth, part in enumerate(parts):
            levels = [-1] if depth == len(parts) - 1 else [depth, depth - len(parts)]
            for token_type, index, match in _iter_matches(part, offset, subject_ids, dates):
                for level in levels:
                    by_location[_Location(level, token_type, index)][path] = match
            offset += len(part) + 1
    return by_location


def _build_rules(paths: list[str], subject_ids: dict[str, str]) -> list[_Rule]:
    """Return the distinct rules that match a subject, ordered by location in the path."""

    def get_sort_key(item: tuple[_Location, dict]) -> tuple:
        level, token_type, index = item[0]
        return level == -1, level < 0, level, index < 0, index, token_type == "number"

    distinct: dict[tuple, _Rule] = {}
    for location, matches in sorted(_find_matches(paths, subject_ids).items(), key=get_sort_key):
        distinct.setdefault(tuple(matches.items()), _Rule(location, matches))
    return list(distinct.values())


def _iter_matches(
    part: str, offset: int, subject_ids: dict[str, str], dates: list[_Span]
) -> Iterator[tuple[str, int, _Match]]:
    """Yield ``(token_type, index, match)`` for each subject ID in the path component `part`.

    `part` starts at `offset` in its path, and `dates` are the spans of possible dates in that path.
    """
    reserved = [m.span() for m in NON_SUBJECT_NUMBER.finditer(part)]
    ends = [len(part), *reversed([m.end() for m in _END_OF_ID.finditer(part)])]

    def find_match(start: int) -> _Match | None:
        zeros = _LEADING_ZEROS.match(part, start)
        for id_start in [start, zeros.end()] if zeros else [start]:  # try 007, then 7
            for end in ends:
                name = part[id_start:end]
                # An ID may be an entire date or visit number, but not a part of one.
                if name in subject_ids and all(
                    (a, b) == (start, end) for a, b in reserved if a <= start and end <= b
                ):
                    has_prefix = _ID_PREFIX.search(part, 0, start) is not None
                    is_labelled = has_prefix or any(map(str.isalpha, name))
                    may_be_date = any(a <= offset + start and offset + end <= b for a, b in dates)
                    return _Match(subject_ids[name], start == 0, is_labelled, may_be_date)
        return None

    for token_type, pattern in ("word", _WORD), ("number", _NUMBER):
        starts = [m.start() for m in pattern.finditer(part)]
        if token_type == "word":
            starts[:1] = [0]  # an ID may start with punctuation, as in #7
        # Dates are not indexed, so the number after a leading date has index 0.
        starts = [s for s in starts if not any(a <= s < b for a, b in reserved) or find_match(s)]
        for index, start in enumerate(starts):
            if match := find_match(start):
                yield token_type, index, match
                yield token_type, index - len(starts), match
