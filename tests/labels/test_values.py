"""Parsing of the cell values of a label table."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from skdsf.datasets import LabelError
from skdsf.morphometrics import analyze

NAN = np.nan
AGES = list(range(20, 70, 4))
SCORES = np.linspace(-2, 2, 17).tolist()


@pytest.fixture
def load_columns(load):
    """Return a loader for a table of `columns`, by default with one subject per row."""

    def load_columns(columns, **options):
        names = [f"scan{row:02}" for row in range(len(next(iter(columns.values()))))]
        table = pd.DataFrame({"file": names, "subject": names} | columns).astype(str)
        return load(table.to_csv(index=False), [f"{name}.ply" for name in names], **options)

    return load_columns


@pytest.mark.parametrize(
    ("cells", "sexes"),
    [
        ("1 2 -9 2", "1 2 2"),
        ("1 2 0 2 1 9 99 -1", "1 2 2 1"),
        ("0 1 -9.0 999", "0 1"),
        ("0 0 1 1 2", "0 0 1 1 2"),
        ("-1 1", "-1 1"),
        ("1 1.0 2,0 02", "1 1 2 2"),
        ("F M #REF! #VALUE! #DIV/0! #BEZUG! #NV -9 0 U \u2014 ??", "F M"),
        ("f Male X x X", "F M X X X"),
    ],
)
def test_sex_excludes_missing_codes_and_errors(load_columns, cells, sexes):
    assert load_columns({"sex": cells.split()}, skip_bad=True).sex.tolist() == sexes.split()


def test_label_error_reports_missing_code(load_columns):
    with pytest.raises(LabelError, match="its sex, -9 in row 4, is a missing code"):
        load_columns({"sex": [1, 2, -9]})


@pytest.mark.parametrize(
    ("cells", "classes"),
    [
        ("1 1.0 2 -9", [1, 1, 2]),
        ("0 1 1 9", [0, 1, 1]),
        ("1 2 3 99 NA", [1, 2, 3]),
        ("1 1.0 control -9 99", ["1", "1", "control"]),
        ("case control -99 999 #N/A", ["case", "control"]),
        ("01 02 -9", ["01", "02"]),
    ],
)
def test_classes_are_canonical_without_missing_codes(load_columns, cells, classes):
    target = load_columns({"group": cells.split()}, target="group", skip_bad=True).target
    assert list(map(repr, target.tolist())) == list(map(repr, classes))


@pytest.mark.parametrize(
    ("heading", "cells", "values"),
    [
        ("age", [*AGES, -9, -99, 999, "NA", -1], [*AGES, *[NAN] * 5]),
        ("Age (years)", ["07", "34 years", "41,5", "9", "-9"], [7, 34, 41.5, 9, NAN]),
        ("age", [*AGES, 77, 88, 99], [*AGES, 77, 88, 99]),
        ("height", [150.5, 180, -9, 999.9, 9999], [150.5, 180, NAN, NAN, NAN]),
        ("change", [-9, -2.5, 0, 3.5], [-9, -2.5, 0, 3.5]),
        ("change", [-120, -99, -9, -1, 40, "\u22123"], [-120, -99, -9, -1, 40, -3]),
        ("score", [*SCORES, -99, 999], [*SCORES, NAN, NAN]),
        ("side", [-1, 0, 1], [-1, 0, 1]),
        ("grams", [800, 999, 3500], [800, 999, 3500]),
        ("scale", range(1, 10), range(1, 10)),
        ("grams", ["3.250", "980,5", "1 200", "1.000.000", "\uff17"], [3250, 980.5, 1200, 1e6, 7]),
        ("grams", ["3,250", "1,234.5", "0.5"], [3250, 1234.5, 0.5]),
        ("ratio", ["1,234", "0,5"], [1.234, 0.5]),
    ],
)
def test_numeric_column_drops_only_missing_codes(load_columns, heading, cells, values):
    column = load_columns({heading: list(cells)}, target=None).table[heading]
    assert column.dtype.kind in "if"
    assert_array_equal(column, values)


@pytest.mark.parametrize(
    ("heading", "cells"),
    [
        ("x", [*AGES, 99]),
        ("x", [*SCORES, -9.0]),
        ("overjet", [*range(7), -7]),
        ("overjet", [2, 3, 4, -9]),
        ("age_months", [*range(6, 43, 2), 99]),
        ("age_months", [*range(1, 9), 99]),
        ("days", [100, 250, 400, 999]),
    ],
)
def test_ambiguous_code_is_kept_and_rejected_as_target(load_columns, heading, cells):
    message = f"{cells[-1]} in row {len(cells) + 1}, may be a value or a missing code"
    with pytest.warns(UserWarning, match=f"{message}.* It is kept"):
        assert_array_equal(load_columns({heading: cells}, target=None).table[heading], cells)
    with pytest.raises(LabelError, match=message):
        load_columns({heading: cells}, target=heading)


def test_word_among_measurements_is_missing(load_columns):
    with pytest.warns(UserWarning, match="'about 30' in row 15.* treated as missing"):
        assert_array_equal(load_columns({"x": [*AGES, "about 30"]}, target=None).x, [*AGES, NAN])


@pytest.mark.parametrize("code", ["UNK", "nask", ".a", ".Z", "NI", "don't know", "not asked"])
def test_word_code_is_missing(load_columns, code):
    assert_array_equal(load_columns({"x": [0, 1, code]}, target=None).x, [0, 1, NAN])
    with pytest.raises(LabelError, match="in row 4, is a missing code"):
        load_columns({"x": [0, 1, code]}, target="x")


def test_text_column_keeps_class_that_resembles_code(load_columns):
    assert load_columns({"x": ["NI", "GB", "UNK"]}, target=None).table["x"].count() == 2


def test_missing_codes_accepts_words(load_columns):
    columns = {"x": [1, 2, "TBD", -9], "y": ["a", "UNK", "tbd", "b"], "sex": [*"FMF", "tbd"]}
    table = load_columns(columns, target=None, missing_codes=["tbd", "-9"]).table
    assert_array_equal(table["x"], [1, 2, NAN, NAN])
    assert (table["y"].dropna().tolist(), table["sex"].count()) == (["a", "UNK", "b"], 3)


@pytest.mark.parametrize("numbers", [[0, 1, 0, 1], [6, 7, 8, 7], [0.5, 1.5, 0.5, 1.5]])
def test_numeric_target_rejects_stray_word(load_columns, numbers):
    columns = {"x": [*numbers, "l"]}
    with pytest.raises(LabelError, match="'l' in row 6, is not a plain number"):
        load_columns(columns, target="x")
    assert load_columns(columns, target="x", skip_bad=True).target.tolist() == numbers


def test_target_kind_confirms_word_as_class(load_columns):
    cells = [*"1212", "other"]
    assert load_columns({"x": cells}, target="x", target_kind="classes").target.tolist() == cells


@pytest.mark.parametrize("answer", ["1,2", "3,1", "2,7", "1,2,3", "1, 3"])
def test_multiple_choice_answer_stays_text(load_columns, answer):
    cells = [*"1234", answer]
    study = load_columns({"x": cells, "kg": ["3.250"] * 5}, target=None)
    assert (study.x.tolist(), study.kg[0]) == (cells, 3.25)
    with pytest.raises(LabelError, match=r"in row 6, may be the number .* or the choices"):
        load_columns({"x": cells}, target="x")


def test_decimal_comma_is_confirmed_by_table_or_target_kind(load_columns):
    columns, expected = {"x": ["1", "2", "1,5"]}, [1, 2, 1.5]
    assert load_columns(columns | {"kg": ["60,5"] * 3}, target="x").target.tolist() == expected
    assert load_columns(columns, target="x", target_kind="number").target.tolist() == expected


def test_decimal_mark_is_inferred_from_table(load_columns):
    grams = {"grams": ["3.250", "4.100"]}
    assert load_columns(grams | {"age": ["3,5", "4"]}, target=None).grams.tolist() == [3250, 4100]
    assert load_columns(grams | {"age": ["3.5", "4"]}, target=None).grams.tolist() == [3.25, 4.1]


@pytest.mark.parametrize("cells", [["3,250", "4,100", "980"], ["07", *AGES]])
def test_target_rejects_unparsed_numbers(load_columns, cells):
    with pytest.raises(LabelError, match="in row 2, is not a plain number"):
        load_columns({"x": cells}, target="x")


def test_missing_codes_overrides_detection(load_columns):
    ages = [*AGES, 99, 0]
    with pytest.raises(LabelError, match=r"missing_codes \(--missing-codes\)"):
        load_columns({"age": [*AGES, 99]}, target="age")
    assert load_columns({"age": ages}, target="age", missing_codes=[]).target.tolist() == ages
    study = load_columns({"age": ages}, target="age", missing_codes=[0], skip_bad=True)
    assert study.target.tolist() == ages[:-1]


@pytest.mark.parametrize("blank", ["NA", "-", "?", "#REF!", "#VALUE!", "-9", "unknown"])
def test_subject_rejects_placeholder(load_columns, blank):
    with pytest.raises(LabelError, match="subject is blank in row 3"):
        load_columns({"subject": ["a", blank, blank], "sex": ["F"] * 3})


def test_numeric_subject_ids_are_normalized(load_columns):
    def load_subjects(*cells):
        return load_columns({"subject": cells}, target=None).subjects.tolist()

    assert load_subjects("1", "1.0", "2.00") == ["1", "1", "2"]
    assert load_subjects("1.0", "1.1", "1.10") == ["1.0", "1.1", "1.10"]
    with pytest.raises(LabelError, match="rounded by a spreadsheet"):
        load_subjects("1", "1.23457E+11", "1.23457E+11")


def test_twins_column_is_parsed_as_identifiers(load_columns):
    pairs = [1, 2, 3, 4, 99, 99, "4b", "4b", "-9", "-9"]
    groups = load_columns({"pair": pairs}, target=None, twins="pair").groups
    assert pd.factorize(groups)[0].tolist() == [0, 1, 2, 3, 4, 4, 5, 5, 6, 7]


@pytest.mark.parametrize("code", [0, "no"])
def test_twins_column_rejects_shared_placeholder(load_columns, code):
    study = load_columns({"pair": [1, 1, *[code] * 9]}, target=None, twins="pair")
    with pytest.raises(ValueError, match=f"9 subjects have {code} in the column 'pair'"):
        _ = study.groups


def test_only_sex_is_filled_within_subject(load_columns):
    study = load_columns({"subject": [*"aabb"], "sex": ["F", "", "M", ""], "age": [6, "", 7, ""]})
    assert study.sex.tolist() == [*"FFMM"]
    assert_array_equal(study.age, [6, NAN, 7, NAN])


EVENT_ROWS = "subject,event,sex,age\na,screening,F,\na,baseline,,31\nb,screening,M,44\n"


@pytest.mark.parametrize("target", ["sex", "age"])
def test_complementary_rows_are_merged(load, target):
    table = load(EVENT_ROWS, ["a.ply", "b.ply"], target=target).table
    assert table[["sex", "age"]].to_numpy().tolist() == [["F", 31], ["M", 44]]
    assert table["event"].isna().tolist() == [True, False]
    assert table["age"].dtype == np.int64


@pytest.mark.parametrize(
    ("table", "files", "column"),
    [
        (EVENT_ROWS, ["a_1.ply", "a_2.ply"], "event"),
        (EVENT_ROWS.replace("F,", "F,30"), ["a.ply"], "event, age"),
        (EVENT_ROWS.replace("event", "group"), ["a.ply"], "group"),
    ],
)
def test_conflicting_rows_are_rejected(load, table, files, column):
    with pytest.raises(LabelError, match=rf"rows \[2, 3\] differ in {column},"):
        load(table, [*files, "b.ply"])


def test_table_accepts_empty_column_and_repeated_header(load):
    table = "file,subject,sex,x,x,y\na,1,F,1,2,\nfile,subject,sex,x,x,y\nb,2,M,3,4,\n"
    study = load(table, ["a.ply", "b.ply"])
    assert (study.x.tolist(), study.x_.tolist(), study.table["y"].count()) == ([1, 3], [2, 4], 0)


def test_codes_and_long_identifiers_stay_text(load_columns):
    sites, barcodes = [*"1234", "other"], [f"1234567890123456789{k}" for k in range(5)]
    study = load_columns({"site": sites, "barcode": barcodes}, target=None)
    assert (study.site.tolist(), study.barcode.tolist()) == (sites, barcodes)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([*"12345" * 3, -9], "-9 in row 17, may be a value or a missing code"),
        ([*"010" * 5, "tbd"], "holds numbers, but also 'tbd'"),
    ],
)
def test_analyze_rejects_ambiguous_covariate(load_columns, cells, message):
    with warnings.catch_warnings(action="ignore"):
        study = load_columns({"x": cells, "sex": [*"FM" * 8]})
    with pytest.raises(ValueError, match=message):
        analyze(study, "sex + x")
