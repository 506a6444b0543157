"""CSV output with spreadsheet formulas escaped."""

import codecs
import os
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, BinaryIO

from skdsf.io.writers._paths import write_atomically
from skdsf.io.writers._stack import Stack, get_printf_format

if TYPE_CHECKING:
    import pandas as pd

# The size of a sheet in Excel and LibreOffice, less one row and one column for the names.
_MAX_ROWS, _MAX_COLUMNS = 2**20 - 1, 2**14 - 1
# Where the list separator is a semicolon, a spreadsheet starts a new cell after each one.
_FORMULA = re.compile(r"(^|[;\t\r\n])(?=[ \"]*[=+\-@])(?![-+]?[\d.]+$)")


def write_csv(path: str | os.PathLike[str], table: pd.DataFrame) -> None:
    """Write a table, without its index, escaping text that a spreadsheet would evaluate.

    Text that would be parsed as a formula, such as ``=1+1``, gets a leading apostrophe. The
    encoding is UTF-8 with a byte-order mark, which Excel needs to show accents.

    Parameters
    ----------
    path : str or path-like
        The file is replaced atomically.
    table : DataFrame
        Such as ``Evaluation.predictions``, or the result of `check_scans`.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import pandas as pd
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     write_csv(f"{directory}/t.csv", pd.DataFrame({"scan": ["=1+1.ply"], "score": [-1.5]}))
    ...     pathlib.Path(directory, "t.csv").read_text("utf-8-sig").split()
    ['scan,score', "'=1+1.ply,-1.5"]
    """
    table = table.rename(columns=_escape_formula)
    for column in table.select_dtypes(exclude=["number", "bool"]):
        table[column] = table[column].map(_escape_formula)
    with write_atomically(path) as temporary_path:
        table.to_csv(temporary_path, index=False, encoding="utf-8-sig", errors="backslashreplace")


def check_spreadsheet_size(n_scans: int, n_features: int) -> None:
    """Raise if the table exceeds the spreadsheet limits in both orientations."""
    if min(n_scans, n_features) > _MAX_COLUMNS or max(n_scans, n_features) > _MAX_ROWS:
        raise ValueError(
            f"{n_scans:,} scans by {n_features:,} features do not fit a spreadsheet's "
            f"{_MAX_ROWS:,} rows and {_MAX_COLUMNS:,} columns. Write .npz, .mat or .rds."
        )


def write_stack_csv(file: BinaryIO, stack: Stack) -> None:
    """Write one row per scan, or one per feature if `n_features` exceeds the column limit."""
    columns: Iterable[str] = stack.iter_feature_names()
    row_names: Iterable[str] = stack.scans
    index_name, rows = "scan", stack.table
    if rows.shape[1] > _MAX_COLUMNS:
        index_name, rows, columns, row_names = "feature", rows.T, row_names, columns
    header = [index_name, *columns]
    file.write(codecs.BOM_UTF8 + f"{','.join(map(_format_cell, header))}\n".encode())
    row_format = f",{get_printf_format(rows)}" * rows.shape[1]
    for name, row in zip(row_names, rows, strict=True):
        cells = (row_format % tuple(row.tolist())).replace("nan", "")
        file.write(f"{_format_cell(name)}{cells}\n".encode())


def _format_cell(name: str) -> str:
    text = str(_escape_formula(name))
    return '"' + text.replace('"', '""') + '"' if re.search(r'[",\r\n]', text) else text


def _escape_formula(cell: object) -> object:
    return _FORMULA.sub(r"\1'", cell) if isinstance(cell, str) else cell
