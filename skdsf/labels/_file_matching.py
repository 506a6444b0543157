"""Matching of the file column of a label table to paths."""

import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import product

from skdsf.io import strip_scan_suffix
from skdsf.labels._cells import normalize_text


def match_files(paths: Iterable[str], cells: Iterable[str]) -> list[list[str]]:
    """Return the best matches among the relative `paths` for each of `cells`.

    A cell may differ from its path in case, in extension and in its leading directories.
    """
    splitters = (_split_exact, _split_casefolded, split_path, _split_unpadded)  # strictest first
    by_path: defaultdict[tuple, list[str]] = defaultdict(list)
    by_suffix: defaultdict[tuple, list[str]] = defaultdict(list)
    for split, path in product(splitters, paths):
        parts = split(path)
        by_path[split, parts].append(path)
        for start in range(1, len(parts)):
            by_suffix[split, parts[start:]].append(path)

    def iter_candidates(cell: str) -> Iterable[list[str]]:
        for split in splitters:
            parts = split(cell)
            yield by_path[split, parts]
            yield by_suffix[split, parts]
            yield from (by_path[split, parts[start:]] for start in range(1, len(parts)))

    return [next(filter(None, iter_candidates(cell)), []) for cell in cells]


def filter_by_subject_directory(subject: str, paths: list[str]) -> list[str]:
    """Return the `paths` under a directory named `subject`, or all `paths` if there are none."""
    directory = _split_unpadded(subject)[0]
    return [path for path in paths if directory in _split_unpadded(path)[:-1]] or paths


def split_path(path: str) -> tuple[str, ...]:
    """Return the normalized components of `path`, without the scan extension."""
    return _split_exact(strip_scan_suffix(normalize_text(path)))


def _split_exact(path: str) -> tuple[str, ...]:
    return tuple(part for part in re.split(r"[/\\]", path) if part != ".") or ("",)


def _split_casefolded(path: str) -> tuple[str, ...]:
    return _split_exact(normalize_text(path))


def _split_unpadded(path: str) -> tuple[str, ...]:
    """Split `path` and strip leading zeros, as a spreadsheet converts 007 to 7."""
    return tuple(re.sub(r"^0+(?=\d+$)", "", part) for part in split_path(path))
