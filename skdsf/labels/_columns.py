"""Detection of the role of each column of a label table, and parsing of its values."""

import re
from collections.abc import Collection
from typing import NamedTuple

import pandas as pd

from skdsf.labels._cells import UNCALCULATED, detect_decimal_marks, normalize_heading
from skdsf.labels._missing_codes import parse_missing_codes
from skdsf.labels._table import Table, read_table
from skdsf.labels._values import Column, find_choices, parse_identifiers, parse_sexes, parse_values
from skdsf.model_selection import TargetKind

# Default headings, in priority order. "id" is omitted because it may identify scans.
_SUBJECT_TERMS = ["subject", "participant", "person", "patient", "individual"]
_DEFAULT_HEADINGS = {
    "file": ["file", "filename", "path", "filepath", "scanfile", "scanname", "scan", "mesh"],
    "subject": [term + suffix for term in _SUBJECT_TERMS for suffix in ("", "id")],
    "sex": ["sex", "gender"],
}
_AGE_HEADING = re.compile(r"age(?:in)?(?:y|yrs?|years|months|weeks|days|atscan)?")
_UNCALCULATED_MESSAGE = "has an uncalculated formula. Resave the file in a spreadsheet program."


class Labels(NamedTuple):
    """A parsed label table, indexed by spreadsheet row number."""

    table: pd.DataFrame  # with the standard names ``file``, ``subject`` and ``sex``
    target: str | None  # the name of the target column in `table`
    target_errors: dict[int, str]  # by row, why a non-blank target is invalid
    warnings: list[tuple[str, str]]  # (column, reason) for ambiguous cells in other columns
    ambiguous_codes: dict[str, dict[float, str]]  # by column and value, the error if it is modelled


def read_labels(
    table: Table,
    *,
    target: str | None,
    file_column: str | None = None,
    subject_column: str | None = None,
    twins: str | None = None,
    target_kind: TargetKind | None = None,
    missing_codes: Collection[float | str] | None = None,
    optional: Collection[str] = (),
) -> Labels:
    """Parse `table` as `load_scans` documents. The columns in `optional` may be absent."""
    explicit = {"file": file_column, "subject": subject_column, "target": target, "twins": twins}
    cells, headings = _find_columns(table, explicit, optional)
    names = _assign_column_names(cells.columns, headings)
    cell_warnings = _clear_uncalculated(cells, required=headings.values())

    texts = {}
    if "file" in headings:
        texts["file"] = cells[headings["file"]].str.replace(r"^(\d+)\.0$", r"\1", regex=True)
    if "subject" in headings:
        texts["subject"] = parse_identifiers(cells[headings["subject"]])
    value_cells = cells.drop(columns=[headings[role] for role in texts])
    decimal_marks = _detect_table_decimal_marks(value_cells)
    codes = None if missing_codes is None else parse_missing_codes(missing_codes)
    columns: dict[str, Column] = {}
    for heading, name in names.items():
        if name == "sex":
            columns[name] = parse_sexes(cells[heading], codes)
        elif heading == headings.get("twins") and name not in texts:
            columns[name] = Column(parse_identifiers(cells[heading]).replace("", None), {}, {})
        elif name not in texts:
            is_target = heading == headings.get("target")
            columns[name] = parse_values(
                cells[heading],
                codes,
                decimal_marks,
                is_age=_is_age(heading),
                is_target=is_target,
                kind=target_kind if is_target else None,
            )
    values = pd.DataFrame(texts | {name: column.values for name, column in columns.items()})
    if "subject" in values and "sex" in values:
        # Only sex is filled from the subject's other rows: other values may change with time.
        subjects = values["subject"].replace("", None)
        subject_sexes = subjects.map(values["sex"].groupby(subjects).first())
        values["sex"] = values["sex"].where(values["sex"].notna(), subject_sexes)

    target = names[headings["target"]] if "target" in headings else target
    errors = columns.pop(target).errors if target in columns else {}
    for name, column in columns.items():
        cell_warnings += [(name, f"its value, {reason}") for reason in column.warnings.values()]
    if target == "sex" and "sex" in values:  # it may have been filled from another row
        errors = {row: reason for row, reason in errors.items() if pd.isna(values["sex"][row])}
    ambiguous_codes = {
        name: {float(column.values[row]): column.errors[row] for row in column.ambiguous_rows[::-1]}
        for name, column in columns.items()
        if column.ambiguous_rows
    }
    return Labels(values, target, errors, cell_warnings, ambiguous_codes)


def _find_columns(
    table: Table, explicit: dict[str, str | None], optional: Collection[str]
) -> tuple[pd.DataFrame, dict[str, str]]:
    """Return the cells, with unique headings, and a mapping from role to heading."""
    overrides = {role: [normalize_heading(name)] for role, name in explicit.items() if name}
    expected = _DEFAULT_HEADINGS | overrides
    if explicit["target"] == "sex":
        expected["target"] = expected["sex"]
    cells = read_table(table, {key for keys in expected.values() for key in keys})
    headings = {}
    for role, keys in expected.items():
        for key in keys:
            matches = [heading for heading in cells.columns if normalize_heading(heading) == key]
            if len(matches) > 1:
                raise ValueError(f"The table has the columns {matches}. Rename all but one.")
            if matches:
                headings[role] = matches[0]
                break

    available = f"The table's columns are {list(cells.columns)}."
    for role, name in explicit.items():
        if name and role not in headings and not (role == "target" and name in optional):
            raise ValueError(f"There is no {role} column {name!r}. {available}")
    if "subject" not in headings and not ("subject" in optional and "file" in headings):
        raise ValueError(
            f"There is no subject column, so scans cannot be grouped by subject. {available} "
            "Set subject_column (--subject-column) to its heading or, if every scan is of a "
            "different subject, to the column of file names."
        )
    while cells.columns.has_duplicates:
        cells.columns = cells.columns.where(~cells.columns.duplicated(), cells.columns + "_")
    return cells, headings


def _assign_column_names(columns: pd.Index, headings: dict[str, str]) -> dict[str, str]:
    """Map each heading to its column name: file, subject, sex, or the heading made unique."""
    names = {headings[role]: role for role in _DEFAULT_HEADINGS if role in headings}
    for heading in columns.difference(list(names), sort=False):
        name = heading
        while name in _DEFAULT_HEADINGS or name in names.values():
            name += "_"
        names[heading] = name
    return names


def _clear_uncalculated(cells: pd.DataFrame, required: Collection[str]) -> list[tuple[str, str]]:
    """Clear formulas with no result and return warnings. Raise for a `required` column."""
    cell_warnings = []
    # Compare per cell: numpy treats the sentinel, a null character, as an empty string.
    for heading, is_uncalculated in cells.map(lambda cell: cell == UNCALCULATED).items():
        if is_uncalculated.any():
            row = is_uncalculated.idxmax()
            reason = f"row {row} {_UNCALCULATED_MESSAGE}"
            if heading in required:
                raise ValueError(f"In the table's column {heading!r}, {reason}")
            cell_warnings.append((heading, f"{reason} It is treated as missing."))
            cells.loc[is_uncalculated, heading] = ""
    return cell_warnings


def _is_age(heading: str) -> bool:
    return _AGE_HEADING.fullmatch(normalize_heading(heading)) is not None


def _detect_table_decimal_marks(cells: pd.DataFrame) -> set[str]:
    """Return the decimal marks of the columns that cannot be multiple-choice answers."""
    columns = [c for name, c in cells.items() if _is_age(name) or find_choices(c, set()).empty]
    return set().union(*map(detect_decimal_marks, columns))
