"""Reading of a CSV, TSV, xlsx or DataFrame table as text cells."""

import csv
import io
import os
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path

import pandas as pd

from skdsf.labels._cells import format_cell, normalize_heading
from skdsf.labels._workbook import read_sheets

type Table = str | os.PathLike[str] | pd.DataFrame
type _RowReader = Callable[[], Iterator[list[str]]]

MAX_TABLE_BYTES = 500_000_000
_MAX_TITLE_ROWS = 50
_DELIMITERS = ",;\t| "
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def read_table(table: Table, headings: set[str]) -> pd.DataFrame:
    """Return every cell as stripped text, indexed by spreadsheet row number.

    The delimiter, sheet and header row are selected to match the most expected `headings`.
    """
    if isinstance(table, pd.DataFrame):
        table = table.reset_index(drop=not any(table.index.names))
        cells = table.astype(object).where(table.notna(), None).to_numpy()
        return _build_frame([list(map(format_cell, row)) for row in [table.columns, *cells]], 0)

    def score_header(read_rows: _RowReader) -> tuple[int, int]:
        top = islice(read_rows(), _MAX_TITLE_ROWS)
        counts = [len(headings.intersection(map(normalize_heading, row))) for row in top] or [0]
        return max(counts), -counts.index(max(counts))  # ties go to the earliest header row

    try:
        read_rows = max(_create_row_readers(Path(table)), key=score_header)
        return _build_frame(list(read_rows()), header=-score_header(read_rows)[1])
    except (csv.Error, ValueError) as error:
        raise ValueError(f"{os.fspath(table)}: {error}") from None


def _create_row_readers(path: Path) -> list[_RowReader]:
    """Return a row reader for each sheet of a workbook, or for each candidate delimiter."""
    import charset_normalizer

    if path.stat().st_size > MAX_TABLE_BYTES:
        raise ValueError(f"file size exceeds {MAX_TABLE_BYTES / 1e6:g} MB. Remove unused data.")
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        return [partial(iter, sheet) for sheet in read_sheets(path, MAX_TABLE_BYTES)]
    # A 1-byte sample disables the language heuristics, which misdetect some UTF-8 as Windows-1252.
    # The result is then the first encoding in which the entire file is valid.
    decoded = charset_normalizer.from_path(
        path, steps=1, chunk_size=1, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    ).best()
    if decoded is None or "\0" in (text := str(decoded)):
        raise ValueError("it is not a CSV, TSV or xlsx table. Save it as xlsx or as UTF-8 CSV.")

    def iter_rows(delimiter: str) -> Iterator[list[str]]:
        lines = io.StringIO(text, newline="")
        for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True):
            yield [format_cell(cell) for cell in row]

    return [partial(iter_rows, delimiter) for delimiter in _DELIMITERS]


def _build_frame(rows: list[list[str]], header: int) -> pd.DataFrame:
    """Return the rows after index `header`, without empty rows and repeated headers."""
    headings = rows[header] if rows else []

    def is_header(row: list[str]) -> bool:
        return sum(cell == name != "" for cell, name in zip(row, headings, strict=False)) > 1

    numbered = enumerate(rows[header + 1 :], header + 2)
    body = {number: row for number, row in numbered if any(row) and not is_header(row)}
    if not body:
        raise ValueError("the table needs a header row and at least one data row.")
    if all(len(row) == len(headings) + 1 and row[-1] for row in body.values()):
        headings = ["", *headings]  # R writes no heading for row names
    for number, row in body.items():
        if any(row[len(headings) :]):
            raise ValueError(
                f"row {number} has more cells than there are headings: {row}. "
                "Put a cell in double quotes if it contains the delimiter."
            )
    named = {column: heading for column, heading in enumerate(headings) if heading}
    cells = [[row[i] if i < len(row) else "" for i in named] for row in body.values()]
    return pd.DataFrame(cells, index=list(body), columns=list(named.values()), dtype=object)
