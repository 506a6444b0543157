"""Reading of the displayed cell values of an xlsx workbook."""

import re
import unicodedata
import warnings
import zipfile
import zlib
from pathlib import Path
from typing import Any

from skdsf.labels._cells import UNCALCULATED, format_cell

# openpyxl's read-only mode, which stays fast on malformed sheets, omits merged ranges.
_MERGED_RANGE = re.compile(rb"<(?:\w+:)?mergeCell\s+ref=[\"']([A-Z]+\d+:[A-Z]+\d+)")
_FORMULA = re.compile(rb"<(?:\w+:)?f[\s>/]")
_FULL_CALC_ON_LOAD = re.compile(rb"fullCalcOnLoad=[\"'](?:1|true)")
# A number format that displays 7 as 007 or S007.
_ID_FORMAT = re.compile(r'((?:"[^"]*"|\\.)*)(0+)')
# A prefix that is a currency code. Currency symbols are detected by their Unicode category.
_CURRENCY_CODE = re.compile(
    r"(?:[A-Z]{3}|[A-Z][A-Za-z]\.?|lei)\s+|(?:R|Rp|Rs|RM|Fr|Ft|kr|K\u010d|z\u0142|S/)\.?\s*"
    r"|AUD|BRL|CAD|CHF|CNY|CZK|DKK|EUR|GBP|HKD|INR|JPY|KRW|MXN|NOK|NZD|PLN|RMB|SEK|SGD|USD|ZAR"
)
_ESCAPE = re.compile(r"_x([0-9A-Fa-f]{4})_")  # a UTF-16 code unit, such as _x000D_
_STRICT_NAMESPACE = b"purl.oclc.org/ooxml/spreadsheetml"


def read_sheets(path: Path, max_bytes: int) -> list[list[list[str]]]:
    """Return the rows of each visible sheet. Raise if the uncompressed size exceeds `max_bytes`."""
    try:
        with zipfile.ZipFile(path) as archive, warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # about styles and validation
            if sum(member.file_size for member in archive.infolist()) > max_bytes:
                limit = f"{max_bytes / 1e6:g} MB"
                raise ValueError(f"uncompressed size exceeds {limit}. Remove unused data.")
            return _read_visible_sheets(path, archive)
    except zipfile.BadZipFile, zlib.error, LookupError, SyntaxError, TypeError:
        raise ValueError("invalid xlsx workbook. Save it again, without a password.") from None


def _read_visible_sheets(path: Path, archive: zipfile.ZipFile) -> list[list[list[str]]]:
    from openpyxl import load_workbook

    workbook_xml = archive.read("xl/workbook.xml")
    if _STRICT_NAMESPACE in workbook_xml:
        raise ValueError(
            "Strict Open XML workbooks are not supported. Save it as Excel Workbook (.xlsx)."
        )
    # Writers without a formula engine store each result as 0, and set this flag.
    zeros_are_stale = bool(_FULL_CALC_ON_LOAD.search(workbook_xml))
    sheets, shared_strings = [], _read_shared_strings(archive)
    with path.open("rb") as file:
        for sheet in load_workbook(file, read_only=True, data_only=True).worksheets:
            if sheet.sheet_state != "visible":
                continue
            sheet._shared_strings = shared_strings or sheet._shared_strings
            cells, xml = _read_cells(sheet), archive.read(sheet._worksheet_path)
            rows = [[_format_displayed_value(cell) for cell in row] for row in cells]
            _unify_zero_padding(cells, rows)
            if _FORMULA.search(xml):
                formulas = _read_cells(load_workbook(file, read_only=True)[sheet.title])
                _mark_uncalculated(cells, formulas, rows, zeros_are_stale)
            for merged in _MERGED_RANGE.findall(xml):
                _fill_merged_range(rows, merged.decode())
            sheets.append(rows)
    return sheets


def _read_shared_strings(archive: zipfile.ZipFile) -> list[str]:
    """Return the escaped strings. openpyxl strips x005F_, which marks a literal _x0041_."""
    from openpyxl.cell.text import Text
    from openpyxl.xml.functions import fromstring

    name = "xl/sharedStrings.xml"
    items = fromstring(archive.read(name)).findall("{*}si") if name in archive.namelist() else []
    return [Text.from_tree(item).content for item in items]


def _read_cells(sheet: Any) -> list[tuple]:
    sheet.reset_dimensions()  # some writers store incorrect dimensions
    return list(sheet.rows)


def _format_displayed_value(cell: Any) -> str:
    if cell.data_type == "e":
        return "#N/A"
    text = format_cell(_unescape_text(cell.value) if isinstance(cell.value, str) else cell.value)
    if _is_integer_cell(cell) and (match := _ID_FORMAT.fullmatch(cell.number_format or "")):
        prefix, n_digits = re.sub(r'["\\]', "", match[1]), len(match[2])
        has_symbol = "Sc" in map(unicodedata.category, prefix)
        if not has_symbol and not (n_digits == 1 and _CURRENCY_CODE.fullmatch(prefix)):
            return prefix + text.zfill(n_digits)
    return text


def _unescape_text(text: str) -> str:
    units = _ESCAPE.sub(lambda match: chr(int(match[1], 16)), text).replace("\0", "")
    return units.encode("utf-16", "surrogatepass").decode("utf-16", "replace")  # join surrogates


def _is_integer_cell(cell: Any) -> bool:
    return cell.data_type == "n" and format_cell(cell.value).isdigit()


def _unify_zero_padding(cells: list[tuple], rows: list[list[str]]) -> None:
    """Zero-pad equal integers in a column of `rows` to their longest form, such as 007.

    A spreadsheet strips leading zeros in cells that lack the number format.
    """
    longest: dict[tuple[int, str], str] = {}
    numbers = []
    for row, texts in zip(cells, rows, strict=True):
        for column, (cell, text) in enumerate(zip(row, texts, strict=True)):
            if _is_integer_cell(cell):
                key = column, format_cell(cell.value).lstrip("0")
                numbers.append((texts, column, key))
            elif text.isdigit():
                key = column, text.lstrip("0")
            else:
                continue
            longest[key] = max(longest.get(key, ""), text, key=len)
    for texts, column, key in numbers:
        texts[column] = longest[key]


def _mark_uncalculated(
    cells: list[tuple], formulas: list[tuple], rows: list[list[str]], zeros_are_stale: bool
) -> None:
    """Set `UNCALCULATED` in `rows` for each formula that has no stored result."""
    for results, sources, texts in zip(cells, formulas, rows, strict=True):
        for column, (result, source) in enumerate(zip(results, sources, strict=True)):
            is_absent = result.value is None and result.data_type == "n"  # not empty text
            if source.data_type == "f" and (is_absent or (zeros_are_stale and result.value == 0)):
                texts[column] = UNCALCULATED


def _fill_merged_range(rows: list[list[str]], merged: str) -> None:
    """Copy the value of the range `merged` from its first cell to each of its rows."""
    from openpyxl.utils import range_boundaries

    left, top, _, bottom = range_boundaries(merged)
    column, spanned = left - 1, rows[top - 1 : bottom]
    if spanned and column < len(spanned[0]):
        for row in filter(any, spanned[1:]):
            row += [""] * (left - len(row))
            row[column] = spanned[0][column]
