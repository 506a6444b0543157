import datetime
import zipfile

import openpyxl
import pytest
from openpyxl.xml.constants import SHEET_MAIN_NS

from skdsf.datasets import LabelError

FILES = ["a.ply", "b.ply", "c.ply"]


@pytest.fixture
def sheet():
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes on the study"])
    sheet = workbook.create_sheet()
    sheet.append(["file", "subject", "sex", "age"])
    for row in ["a", 7, "F", 30], ["b", 7, "F", 30], ["c", 8, "M", 41.5]:
        sheet.append(row)
    return sheet


@pytest.fixture
def load_sheet(load, sheet, tmp_path):
    """Return a loader that saves `sheet` and replaces `old` with `new` in its XML."""

    def load_sheet(old=b"", new=b""):
        sheet.parent.save(tmp_path / "saved.xlsx")
        with (
            zipfile.ZipFile(tmp_path / "saved.xlsx") as saved,
            zipfile.ZipFile(tmp_path / "t.xlsx", "w") as edited,
        ):
            for name in saved.namelist():
                edited.writestr(
                    name,
                    saved.read(name)
                    .replace(b"<v></v>", b"<v/>")
                    .replace(b" />", b"/>")
                    .replace(old, new),
                )
        return load(tmp_path / "t.xlsx", FILES)

    return load_sheet


@pytest.mark.parametrize(("number_format", "expected"), [("000", "007"), ('"S"00', "S07")])
def test_number_format_applies_to_equal_ids(load_sheet, sheet, number_format, expected):
    sheet["B3"].number_format = number_format
    assert load_sheet().subjects.tolist() == [expected, expected, "8"]


def test_text_id_padding_applies_to_equal_ids(load_sheet, sheet):
    sheet["B2"] = "007"
    assert load_sheet().subjects.tolist() == ["007", "007", "8"]


def test_merged_cells_fill_each_row(load_sheet, sheet):
    for column in "BCD":
        sheet.merge_cells(f"{column}2:{column}3")
    rows = load_sheet().table.to_numpy().tolist()
    assert rows == [["a.ply", "7", "F", 30], ["b.ply", "7", "F", 30], ["c.ply", "8", "M", 41.5]]


def test_merged_range_is_clipped_to_data(load_sheet, sheet):
    sheet.merge_cells("D3:D4")
    assert load_sheet(b"D3:D4", b"D3:XFD1048576").age.tolist() == [30, 30, 30]


def test_error_cell_is_blank(load_sheet, sheet):
    sheet["C4"] = "#REF!"
    with pytest.raises(LabelError, match="sex is blank in row 4"):
        load_sheet()


@pytest.mark.parametrize("stored", [b"<v/>", b"<v>0</v>"])
def test_uncalculated_formula_is_reported(load_sheet, sheet, stored):
    sheet["D4"] = "=40+1"
    with pytest.warns(UserWarning, match="age: row 4 has an uncalculated formula"):
        assert load_sheet(b"<v/>", stored).table["age"].count() == 2
    sheet["A3"] = '="b"&".ply"'
    with pytest.raises(ValueError, match="column 'file', row 3 has an uncalculated formula"):
        load_sheet(b"<v/>", stored)


def test_formula_uses_stored_value(load_sheet, sheet):
    sheet["D4"] = "=40+1"
    assert load_sheet(b"<v/>", b"<v>41</v>").age.tolist() == [30, 30, 41]


def test_dates_use_iso_format(sheet, load_sheet):
    sheet["E1"], sheet["E2"] = "scanned", datetime.date(2024, 1, 31)
    sheet["E3"] = datetime.datetime(2024, 1, 31, 9, 30)
    assert load_sheet().scanned[:2].tolist() == ["2024-01-31", "2024-01-31 09:30:00"]


@pytest.mark.parametrize(
    "number_format", ['"$"0', "\\£0", '"CHF "0', '"R"0', '"€"#,##0.00', "[$$-409]0"]
)
def test_currency_format_keeps_number(load_sheet, sheet, number_format):
    sheet["D2"].number_format = number_format
    assert load_sheet().age.tolist() == [30, 30, 41.5]


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        ("M_x000D_", "M"),
        ("_x0009_a_x0020_b", "a b"),
        ("_x005F_x0041_", "_x0041_"),
        ("_xD83D__xDE00_", "\U0001f600"),
    ],
)
def test_escaped_characters_are_decoded(load_sheet, sheet, stored, expected):
    sheet["E1"], sheet["E2"] = "note", "placeholder"
    assert load_sheet(b"placeholder", stored.encode()).note[0] == expected


def test_shared_strings_are_decoded(sheet, load, tmp_path):
    sheet["E1"], sheet["E2"] = "note", "placeholder"
    sheet.parent.save(tmp_path / "saved.xlsx")
    inline, shared = b't="inlineStr"><is><t>placeholder</t></is>', b't="s"><v>1</v>'
    items = "<si><t/></si><si><r><t>_x005F_x0041_</t></r><r><t>_x000D_</t></r></si>"
    with (
        zipfile.ZipFile(tmp_path / "saved.xlsx") as saved,
        zipfile.ZipFile(tmp_path / "t.xlsx", "w") as edited,
    ):
        for name in saved.namelist():
            edited.writestr(name, saved.read(name).replace(inline, shared))
        edited.writestr("xl/sharedStrings.xml", f'<sst xmlns="{SHEET_MAIN_NS}">{items}</sst>')
    assert load(tmp_path / "t.xlsx", FILES).note[0] == "_x0041_"


def test_strict_workbook_is_rejected_by_name(load_sheet):
    transitional = b"schemas.openxmlformats.org/spreadsheetml/2006"
    with pytest.raises(ValueError, match="Strict Open XML"):
        load_sheet(transitional, b"purl.oclc.org/ooxml/spreadsheetml")
