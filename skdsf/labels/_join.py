"""The join of scan files to the rows of a label table."""

import re
from collections import defaultdict
from collections.abc import Iterable

import pandas as pd

from skdsf.labels._cells import normalize_heading, normalize_text
from skdsf.labels._columns import Labels
from skdsf.labels._exclusions import Exclusion
from skdsf.labels._file_matching import filter_by_subject_directory, match_files
from skdsf.labels._layouts import Layout
from skdsf.labels._listing import Listing
from skdsf.labels._subject_matching import match_subjects

# A long ID that a spreadsheet rounded to scientific notation, such as 1.23457E+11.
_ROUNDED_ID = r"\d(?:[.,]\d+)?E\+\d\d"
# The heading of a column that identifies a subject's rows, as in a REDCap export.
_EVENT_HEADING = re.compile(
    r"(?:redcap|study)?(?:repeat)?(?:event|visit|session|timepoint|wave|form|instrument|instance)"
    r"(?:name|label|id|number|no|date)?"
)


def join_labels(
    listing: Listing, labels: Labels, layout: Layout | None, *, only_listed: bool
) -> tuple[pd.DataFrame, list[Exclusion]]:
    """Return the row of each labelled scan, with its path as ``file``, and the exclusions."""
    table, matches = _match_rows(listing, labels.table, layout)
    errors = _validate_rows(labels._replace(table=table))
    rows_by_file, unmatched_rows = defaultdict(list), []
    required_files = set()  # unreadable files that are the only matches of a row
    key = "file" if "file" in table else "subject"
    for row, cell in table[key].items():
        readable = [name for name in matches[row] if name not in listing.unreadable]
        if not matches[row]:
            reason = f"row {row} has no scan" if cell else f"row {row} has a blank {key}"
            unmatched_rows.append(Exclusion("row", cell or "(blank)", reason))
        elif not readable:
            required_files.update(matches[row])
        elif key == "file" and len(readable) > 1:
            errors[row] = f"{cell!r} in row {row} matches {len(readable)} files: use the full path"
        for name in readable:
            rows_by_file[name].append(row)

    table = table.drop(columns="file", errors="ignore")
    # Rows with equal values get the same group ID.
    group_ids = table.groupby(list(table), dropna=False, sort=False).ngroup().to_dict()
    row_by_file, exclusions, unreadable = {}, [], set(listing.unreadable)
    has_target = table[labels.target].notna().to_dict() if labels.target in table else {}
    merged_rows: dict[int, pd.DataFrame] = {}  # by a new, negative row number
    for name in listing.scans:
        rows = rows_by_file[name]
        are_equal = len({group_ids[row] for row in rows}) == 1
        if not rows:
            if not only_listed:
                exclusions.append(Exclusion("scan", name, "no row of the table matches it"))
        elif invalid_rows := [row for row in rows if row in errors]:
            exclusions.append(Exclusion("scan", name, errors[invalid_rows[0]]))
        elif not any(has_target.get(row, True) for row in rows):
            reason = f"its {labels.target} is blank in row {rows[0]}"
            exclusions.append(Exclusion("scan", name, reason))
        elif are_equal:
            row_by_file[name] = rows[0]
        else:
            is_only_scan = all(len(set(matches[row]) - unreadable) == 1 for row in rows)
            try:
                merged = _merge_rows(table.loc[rows], labels.target, is_only_scan=is_only_scan)
            except ValueError as error:
                exclusions.append(Exclusion("scan", name, str(error)))
            else:
                row_by_file[name] = -1 - len(merged_rows)
                merged_rows[row_by_file[name]] = merged.set_axis([row_by_file[name]])
    for name, reason in listing.unreadable.items():
        if name in required_files or not only_listed:
            exclusions.append(Exclusion("scan" if name in required_files else "file", name, reason))

    table = pd.concat([table, *merged_rows.values()])
    joined = table.loc[list(row_by_file.values())].reset_index(drop=True)
    joined.insert(0, "file", list(row_by_file))
    return _cast_integer_columns(joined), exclusions + unmatched_rows


def _merge_rows(rows: pd.DataFrame, target: str | None, *, is_only_scan: bool) -> pd.DataFrame:
    """Return one row with the non-blank cells of `rows`. Raise if two cells conflict.

    Rows of different events are merged only for a single scan, since several scans may belong to
    different events. The event is then blank.
    """
    conflicts = list(rows.columns[rows.nunique() > 1])
    for name in conflicts:
        is_event = name != target and _EVENT_HEADING.fullmatch(normalize_heading(name))
        if not (is_event and is_only_scan):
            raise ValueError(
                f"rows {rows.index.tolist()} differ in {', '.join(conflicts)}, and all match it: "
                "use one row per file"
            )
    merged = rows.bfill()[:1]
    return merged.mask(merged.columns.isin(conflicts)[None])


def _match_rows(
    listing: Listing, table: pd.DataFrame, layout: Layout | None
) -> tuple[pd.DataFrame, dict[int, list[str]]]:
    """Return the rows that apply to `listing`, and the matching files by row number."""
    if "file" in table:
        return _match_rows_by_file(listing, table, layout)
    if layout is None:
        subject_by_file = match_subjects(listing.scans, table["subject"], listing.unreadable)
    else:
        subject_by_file = dict(layout.files[["file", "subject"]].to_numpy())
        by_key = {layout.subject_key(subject): subject for subject in subject_by_file.values()}
        subjects = [by_key.get(layout.subject_key(cell)) for cell in table["subject"]]
        # The table may list subjects that are absent from this copy of the data set.
        table = table.assign(subject=subjects).dropna(subset="subject")
    files = defaultdict(list)
    for name, subject in subject_by_file.items():
        files[subject].append(name)
    return table, {row: files[subject] for row, subject in table["subject"].items()}


def _match_rows_by_file(
    listing: Listing, table: pd.DataFrame, layout: Layout | None
) -> tuple[pd.DataFrame, dict[int, list[str]]]:
    matches: dict[int, list[str]] = {row: [] for row in table.index}

    def match_remaining(paths: Iterable[str]) -> dict[int, list[str]]:
        rows = [row for row in matches if not matches[row]]
        return dict(zip(rows, match_files(paths, table["file"].loc[rows]), strict=True))

    matches |= match_remaining(listing.scans)
    matches |= match_remaining(listing.unreadable)
    if layout is not None:
        excluded_matches = match_remaining(layout.excluded)
        table = table.drop([row for row, paths in excluded_matches.items() if paths])
    if layout is not None and "subject" not in table:
        subject_by_file = dict(layout.files[["file", "subject"]].to_numpy())
        subjects = [subject_by_file.get(next(iter(matches[row]), ""), "") for row in table.index]
        table.insert(1, "subject", subjects)
    for row, subject in table["subject"].items():
        if len(matches[row]) > 1:  # each subject's directory may contain the same file name
            matches[row] = filter_by_subject_directory(subject, matches[row])
    return table, matches


def _validate_rows(labels: Labels) -> dict[int, str]:
    """Return an error message for each invalid row, by row number."""
    table, target, subjects = labels.table, labels.target, labels.table["subject"]
    errors = {row: f"its {target}, {reason}" for row, reason in labels.target_errors.items()}
    for rows, names in _find_conflicts(subjects, by=subjects.map(normalize_text)):
        reason = f"the subjects {names} may be one person: use one spelling, or rename one"
        errors |= dict.fromkeys(rows, reason)
    if "sex" in table:
        for rows, sexes in _find_conflicts(table["sex"], by=subjects):
            reason = f"subject {subjects[rows[0]]} has two sexes, {' and '.join(sexes)}"
            errors |= dict.fromkeys(rows, reason)
    for row in table.index[subjects.astype(object).str.fullmatch(_ROUNDED_ID).astype(bool)]:
        reason = "was rounded by a spreadsheet: re-enter the column as text"
        errors[row] = f"its subject, {subjects[row]} in row {row}, {reason}"
    for row in table.index[subjects == ""]:
        errors[row] = f"its subject is blank in row {row}"
    return errors


def _find_conflicts(values: pd.Series, by: pd.Series) -> list[tuple[pd.Index, list[str]]]:
    """Return the rows and distinct values of each group that has more than one value."""
    has_conflict = values.groupby(by).transform("nunique") > 1
    groups = values[has_conflict].groupby(by[has_conflict])
    return [(group.index, sorted(set(group.dropna()))) for _, group in groups]


def _cast_integer_columns(table: pd.DataFrame) -> pd.DataFrame:
    """Cast integer-valued float columns to int64, so that a class label is 1 and not 1.0."""
    numbers = table.select_dtypes(float)
    is_integer = ((numbers % 1 == 0) & (numbers.abs() < 2**53)).all()
    return table.astype(dict.fromkeys(numbers.columns[is_integer], "int64"))
