"""Per-scan overrides and exclusions, read from an edited table of `check_scans`."""

import os
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import pandas as pd

from skdsf.extraction import ScanFile
from skdsf.labels import (
    Table,
    detect_decimal_marks,
    is_blank,
    normalize_heading,
    normalize_text,
    parse_number,
    read_table,
)
from skdsf.surface import OCCLUDED_SHARE, FaceFrame, check_unit

_VECTORS = [[f"{name}_{axis}" for axis in "xyz"] for name in ("tip", "forward", "up")]
_NUMERIC_COLUMNS = ["mm_per_unit", *(column for columns in _VECTORS for column in columns)]
_TEXT_COLUMNS = ["scan", "verdict", "reason", "content"]
_METRIC_COLUMNS = ["size", "filled", "unexplained"]
_COLUMNS = _TEXT_COLUMNS + _NUMERIC_COLUMNS + _METRIC_COLUMNS
_VERDICTS = ["", "ok", "warning", "refused", "exclude", "excluded"]
# The form of every `ScanError` reason, in all versions: an uncapitalized cause, then a remedy.
_CHECK_REASON = re.compile(
    r"(?![A-Z][a-z]).+\. (?:(?:Blank|Copy|Correct|Crop|Decimate|Export|Remove|Rescan)"
    r"|Check (?:its|the|mm_per_unit)|Give the right|If it is not|For a (?:directory|folder),"
    r"|Use io|Open it|Segment the|(?:Unpack|Decompress) it|Extract the)(?:(?!\. [A-Z]).)*\."
)
_MAX_EXAMPLES = 5


def correct_scans(scans: Iterable[str | os.PathLike[str]], quality: Table) -> list[ScanFile]:
    """Apply the overrides in an edited ``quality.csv`` to the matching scan files.

    Non-blank cells are used unchanged. Values for blank cells are estimated from the scan.

    ========================================= ==================================================
    Cells                                     Effect
    ========================================= ==================================================
    ``verdict`` is ``exclude``                The scan is excluded, with the row's ``reason``
    ``refused``, with your own ``reason``     The same. A refusal by the check is checked again
    ``mm_per_unit``                           That scan's unit
    ``tip_x``, ``tip_y``, ``tip_z``           Its nose tip, in its own coordinates
    Those, ``forward_*``, ``up_*`` and a unit Its full frame: face location is skipped
    ========================================= ==================================================

    Parameters
    ----------
    scans : list of paths
        A row matches the file whose path ends with its ``scan``.
    quality : path or DataFrame
        From ``skdsf check`` or `skdsf.check_scans`. Only the column ``scan`` is required.

    Returns
    -------
    list of path-like
        Accepted wherever scans are. A file that no longer matches its ``content`` is rejected.

    Examples
    --------
    >>> edited = pd.DataFrame({"scan": ["a.ply"], "mm_per_unit": [1.25]})
    >>> correct_scans(["scans/a.ply"], edited)[0].mm_per_unit
    1.25
    """
    paths = [os.fspath(scan) for scan in scans]
    corrections = read_corrections(paths, quality)
    source = _describe_source(quality)
    if not corrections:
        raise ValueError(f"{source} matches none of these scans. Check the scan directory.")
    if unlisted := [path for path in paths if path not in corrections]:
        warnings.warn(
            f"{source} has no row for {len(unlisted)} scans, such as "
            f"{', '.join(unlisted[:_MAX_EXAMPLES])}. They are used without overrides. "
            "To exclude a scan, keep its row and set its verdict to exclude.",
            stacklevel=2,
        )
    return [corrections.get(path) or ScanFile(path) for path in paths]


def copy_user_columns(
    checks: pd.DataFrame, scans: Iterable[str | os.PathLike[str]], quality: Table
) -> pd.DataFrame:
    """Return `checks`, which has a row for each of `scans`, with the other columns of `quality`."""
    cells = _read_quality_table(quality, checks.columns)
    paths = [os.fspath(scan) for scan in scans]
    rows = _find_rows(paths, cells, quality)
    user_cells = cells.loc[:, ~cells.columns.isin(checks.columns)]
    user_cells = user_cells.reindex([rows.get(path) for path in paths], fill_value="")
    return pd.concat([checks, user_cells.set_axis(checks.index)], axis=1)


def copy_user_edits(
    checks: pd.DataFrame, scans: Sequence[str | os.PathLike[str]], quality: Table
) -> pd.DataFrame:
    """Return `copy_user_columns`, with the other edits of `quality` that a check does not repeat.

    These are notes in ``reason``, the overrides of scans that were not located, and, after the
    rows of `scans`, the rows of absent scans.
    """
    table = copy_user_columns(checks, scans, quality).reset_index(drop=True).astype(object)
    cells = _read_quality_table(quality, checks.columns)
    paths = [os.fspath(scan) for scan in scans]
    rows = _find_rows(paths, cells, quality)
    edits = cells.loc[:, ~cells.columns.duplicated()].reindex(columns=table.columns, fill_value="")
    marks = detect_decimal_marks(edits[_NUMERIC_COLUMNS].to_numpy().flat)
    numbers = edits[_NUMERIC_COLUMNS].map(lambda cell: parse_number(cell, marks))
    edits[_NUMERIC_COLUMNS] = numbers.astype(object).fillna(edits[_NUMERIC_COLUMNS])
    records, overrides = edits.to_dict("index"), [*_NUMERIC_COLUMNS, "content"]
    for index, (path, check) in enumerate(zip(paths, checks.to_dict("records"), strict=True)):
        if (edit := records.get(rows.get(path))) is None:
            continue
        if pd.isna(check["tip_x"]) and any(edit[name] != "" for name in _NUMERIC_COLUMNS):
            table.loc[index, overrides] = [edit[name] for name in overrides]
        is_unchanged = normalize_text(edit["verdict"]) in ("", check["verdict"])
        if is_unchanged and check["verdict"] != "refused" and check["reason"] in edit["reason"]:
            table.loc[index, "reason"] = edit["reason"]
    absent_rows = edits.drop(index=list(rows.values())).to_numpy().tolist()
    return pd.DataFrame([*table.to_numpy().tolist(), *absent_rows], columns=table.columns)


def read_corrections(paths: Iterable[str], quality: Table) -> dict[str, ScanFile]:
    """Return a `ScanFile` with the overrides in `quality` for each of `paths` that has a row."""
    cells = _read_quality_table(quality, _COLUMNS)
    cells = cells.loc[:, cells.columns.isin(_COLUMNS)].reindex(columns=_COLUMNS, fill_value="")
    decimal_marks = detect_decimal_marks(cells[_NUMERIC_COLUMNS].to_numpy().flat)
    records, corrections = cells.to_dict("index"), {}
    for path, row in _find_rows(paths, cells, quality).items():
        try:
            corrections[path] = _parse_row(path, records[row], decimal_marks)
        except ValueError as error:
            location = f"{_describe_source(quality)}, row {row} ({records[row]['scan']})"
            raise ValueError(f"{location}: {error}") from None
    return corrections


def _read_quality_table(quality: Table, columns: Iterable[str]) -> pd.DataFrame:
    """Return the cells of `quality`, with the standard heading for each of `columns`.

    If a standard heading is present, a similar one such as "reason (rater 2)" is the user's.
    """
    standard = {normalize_heading(name): name for name in columns}
    cells = read_table(quality, set(standard))
    absent = {key: name for key, name in standard.items() if name not in cells}
    cells = cells.rename(columns=lambda name: absent.get(normalize_heading(name), name))
    if "scan" not in cells or cells.columns[cells.columns.duplicated()].isin(_COLUMNS).any():
        source = _describe_source(quality)
        raise ValueError(f"{source} must have a column 'scan' and no duplicate headings.")
    return cells


def _find_rows(paths: Iterable[str], cells: pd.DataFrame, quality: Table) -> dict[str, int]:
    """Map each of `paths` to the number of the row whose ``scan`` is its longest suffix."""
    rows: dict[tuple[str, ...], int] = {}
    for row, name in cells["scan"].items():
        # Remove the apostrophe with which `write_csv` escapes names that look like formulas.
        parts = _split_path(re.sub(r"(^|;)'(?=[=+\-@])", r"\1", name))
        if rows.setdefault(parts, row) != row:
            raise ValueError(f"{_describe_source(quality)} has several rows for {name}. Keep one.")
    matches = {}
    for path in paths:
        parts = _split_path(os.fspath(Path(path).absolute()))
        if match := next((rows[parts[k:]] for k in range(len(parts)) if parts[k:] in rows), None):
            matches[path] = match
    return matches


def _describe_source(quality: Table) -> str:
    return "The quality table" if isinstance(quality, pd.DataFrame) else os.fspath(quality)


def _split_path(name: str) -> tuple[str, ...]:
    parts = normalize_text(name).replace("\\", "/").split("/")
    return tuple(part for part in parts if part not in ("", "."))


def _parse_row(path: str, row: Mapping[str, str], decimal_marks: set[str]) -> ScanFile:
    verdict = normalize_text(row["verdict"])
    if verdict not in _VERDICTS:
        raise ValueError(f"invalid verdict {row['verdict']!r}. To exclude the scan, use 'exclude'.")
    if verdict.startswith("exclude") or (verdict == "refused" and not _is_check_refusal(row)):
        return ScanFile(path, exclusion=row["reason"] or "Excluded in the quality table.")

    tip, forward, up = (_parse_numbers(row, columns, decimal_marks) for columns in _VECTORS)
    unit_values = _parse_numbers(row, ["mm_per_unit"], decimal_marks)
    unit = check_unit(unit_values[0]) if unit_values else None
    if (forward or up) and not (tip and forward and up and unit):
        raise ValueError("set all of forward, up, tip and mm_per_unit, or clear forward and up.")
    frame = FaceFrame(tip, forward, up, unit) if tip and forward and up and unit else None
    content = row["content"] if tip or unit else None
    return ScanFile(path, None if frame else tip, frame, unit, content or None)


def _is_check_refusal(row: Mapping[str, str]) -> bool:
    """Return whether `check_scans` wrote the verdict "refused" in `row`, and not the user."""
    size, filled, unexplained = (
        parse_number(row[name].replace(",", "."), {"."}) for name in _METRIC_COLUMNS
    )
    # The check refuses a scan only if it lacks a mesh or curves, or is occluded.
    is_usable = (
        None not in (size, filled) and unexplained is not None and unexplained < OCCLUDED_SHARE
    )
    return not is_usable and _CHECK_REASON.fullmatch(row["reason"]) is not None


def _parse_numbers(
    row: Mapping[str, str], columns: list[str], decimal_marks: set[str]
) -> list[float] | None:
    """Parse the `columns` of `row` with the table's `decimal_marks`, or return None if blank."""
    cells = [row[column] for column in columns]
    if all(map(is_blank, cells)):
        return None
    numbers = [n for cell in cells if (n := parse_number(cell, decimal_marks)) is not None]
    if len(numbers) < len(cells):
        raise ValueError(
            f"{', '.join(columns)} must all be numbers or all blank, not {cells}. "
            "Use plain numbers, such as 1000 or -2.5."
        )
    return numbers
