import pickle
import unicodedata
from pathlib import Path

import pandas as pd
import pytest

from skdsf.datasets import LabelError, find_scans
from skdsf.labels import _table

FILES = ["007.ply", "José M.obj", "b/c.abs.gz"]
TABLE = "file,subject,sex,age\n007.ply,007,F,30.5\nJosé M.obj,7,M,41\nb/c.abs.gz,007,F,31\n"
EXPECTED = {"file": FILES, "subject": ["007", "7", "007"], "sex": ["F", "M", "F"]}


@pytest.mark.parametrize(
    "table",
    [
        TABLE,
        TABLE.encode("utf-8-sig"),
        TABLE.encode("cp1252"),
        TABLE.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
        "sep=;\n" + TABLE.replace(",", ";").replace("30.5", "30,5") + ";;;\n",
        "Faces, by subject\n\n" + TABLE.replace(",", " , ").replace("\n", "\r"),
        unicodedata.normalize("NFD", TABLE),
        TABLE.replace("file,subject,sex", "File Name,Participant_ID,Gender (M/F)"),
        TABLE.replace(",F,30", ",female,30").replace(",M,", ",m.,"),
        TABLE.replace("007.ply", "7").replace("M.obj", "m.PLY").replace("b/c.abs.gz", "c"),
        TABLE.replace("b/c", "D:\\study\\b\\c").replace("007.ply", "./007.ply"),
        TABLE + "007.ply,007,F,30.5\n",
        'file subject sex age\n"1" 007.ply 007 F 30.5\n"2" "José M.obj" 7 M 41\n"3" c 007 F 31\n',
        pd.DataFrame(EXPECTED | {"age": [30.5, 41, 31]}).set_index("file"),
    ],
    ids=range(14),
)
def test_load_scans_accepts_table_formats(load, tmp_path, table):
    study = load(table)
    assert study.table.to_dict("list") == EXPECTED | {"age": [30.5, 41, 31]}
    assert study.scans.tolist() == [str(tmp_path / name) for name in FILES]
    assert study.target.tolist() == study.sex.tolist() == EXPECTED["sex"]
    assert study.subjects.tolist() == EXPECTED["subject"]
    assert study.excluded.empty


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("name", ["½", "±2", "20°", "µm", "Þór", "€"])
def test_load_scans_decodes_non_ascii_characters(load, name, encoding):
    table = f"file,subject,sex\na,{name}_0,F\nb,ann,M\n".encode(encoding)
    assert load(table, ["a.ply", "b.ply"]).subjects[0] == f"{name}_0"


def test_load_scans_accepts_any_target_column(load):
    assert load(TABLE, target="Age").target.tolist() == [30.5, 41, 31]
    table = "file,subject,mood,code\n007,a,Sad,01\nJosé M,b,sad,02\nc,c,sad,03\n"
    study = load(table, target="mood")
    assert (study.target.tolist(), "sex" in study) == (["sad"] * 3, False)
    assert study.table["code"].tolist() == ["01", "02", "03"]


def test_ambiguous_thousands_separator_stays_text(load):
    table = TABLE.replace(",", ";").replace("30.5", "1,234")
    assert load(table).table["age"].tolist() == ["1,234", "41", "31"]


def test_numeric_target_rejects_text_cell(load):
    table = pd.DataFrame({"subject": list("abcde"), "age": [1, 2, 3, 4, "about 5"]})
    with pytest.raises(LabelError, match=r"e\.ply: its age, 'about 5' in row 6"):
        load(table, [f"{name}.ply" for name in "abcde"], target="age")


def test_label_error_lists_all_problems(load):
    rows = "a,1,F\nb,2,NA\nc,3,F\nd,3,M\ne,,F\nf,4,F\nf,5,F\ng,6,F\nh,x,F\ni,X,F\nghost,8,M\n"
    files = [f"{name}.ply" for name in "abcdefghij"] + ["g.obj"]
    with pytest.raises(LabelError, match=r"skip_bad=True \(--skip-bad\)") as exc_info:
        load("file,subject,sex\n" + rows, files)
    reasons = dict(pickle.loads(pickle.dumps(exc_info.value)).problems.to_numpy()[:, 1:])
    expected = {
        "b.ply": "sex is blank in row 3",
        "c.ply": "subject 3 has two sexes",
        "d.ply": "subject 3 has two sexes",
        "e.ply": "subject is blank",
        "f.ply": "rows [7, 8] differ",
        "g.obj": "matches 2 files",
        "g.ply": "matches 2 files",
        "h.ply": "may be one person",
        "i.ply": "may be one person",
        "j.ply": "no row",
        "ghost": "row 12 has no scan",
    }
    assert {name: expected[name] in reason for name, reason in reasons.items()} == dict.fromkeys(
        expected, True
    )
    study = load("file,subject,sex\n" + rows, files, skip_bad=True)
    assert study.table["file"].tolist() == ["a.ply"]
    assert dict(study.excluded.to_numpy()[:, 1:]) == reasons


def test_load_scans_warns_about_unmatched_rows(load):
    unmatched_rows = "".join(f"{i}.obj,{i},F,1\n" for i in range(100, 160))
    with pytest.warns(UserWarning, match=r"(?s)row 5 has no scan.* 10 more.*row 64"):
        assert len(load(TABLE + unmatched_rows).scans) == 3


def test_load_scans_requires_subject_column(load):
    table = TABLE.replace("subject", "id")
    with pytest.raises(ValueError, match=r"no subject column.*subject_column \(--subject-column\)"):
        load(table)
    assert load(table, subject_column="ID").subjects.tolist() == EXPECTED["subject"]
    assert load(table, subject_column="file").subjects.tolist() == FILES


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        ("", {}, "needs a header row"),
        (b"\xd0\xcf\x11\xe0\0\0\0\x81\0", {}, "not a CSV"),
        (TABLE, {"target": "mood"}, r"no target column 'mood'.*'age'"),
        (TABLE, {"file_column": "name"}, "no file column 'name'"),
        (TABLE.replace("age", "Sex"), {}, "Rename all but one"),
        (TABLE.replace("José M", "José, M"), {}, "row 3 has more cells"),
        ("file,subject,sex\nx,1,F\n", {"skip_bad": True}, "No scan in"),
    ],
)
def test_load_scans_rejects_invalid_table(load, table, options, message):
    with pytest.raises(ValueError, match=message):
        load(table, **options)


def test_load_scans_rejects_corrupt_and_oversized_tables(load, tmp_path, monkeypatch):
    (tmp_path / "t.xlsx").write_text(TABLE, "utf-8")
    with pytest.raises(ValueError, match=r"t\.xlsx: invalid xlsx"):
        load(tmp_path / "t.xlsx")
    monkeypatch.setattr(_table, "MAX_TABLE_BYTES", 10)
    with pytest.raises(ValueError, match="file size exceeds"):
        load(TABLE)


def test_find_scans_skips_hidden_files_and_symlink_cycles(load, tmp_path):
    with pytest.raises(FileNotFoundError, match="no scans"):
        find_scans(tmp_path)
    with pytest.raises(NotADirectoryError, match="no such directory"):
        find_scans(tmp_path / "absent")
    (tmp_path / "loop").symlink_to(tmp_path)
    paths = load(None, ["b/A.PLY", "._a.ply", ".trash/a.ply", "a.jpg", "c.wrl"], find_scans)
    assert [Path(path).name for path in paths] == ["A.PLY", "c.wrl"]


def test_only_listed_selects_subset(load):
    files = ["1/a.ply", "1/b.ply", "2/a.ply", "3/a.ply", "3/a.fbx"]
    for table, names in [
        ("file,subject,sex\n1/b,1,F\n2/a,2,M\n", ["1/b.ply", "2/a.ply"]),
        ("subject,sex\n1,F\n2,M\n", files[:3]),
    ]:
        with pytest.raises(LabelError, match=r"only_listed=True \(--only-listed\)"):
            load(table, files)
        study = load(table, files, only_listed=True)
        assert (study.names.tolist(), len(study.excluded)) == (names, 0)
    with pytest.raises(LabelError, match="blank"):
        load("subject,sex\n1,F\n2,\n", files, only_listed=True)


def test_load_scans_accepts_no_target(load):
    study = load("file,subject,age\n007,a,3\nJosé M,b,\nc,c,5\n", target=None)
    assert (study.target_name, study.table["age"].isna().tolist()) == (None, [False, True, False])
    assert load(None, target=None).names.tolist() == FILES


@pytest.mark.parametrize(
    ("files", "target"),
    [(FILES, "sex"), (["02463d452.abs"], "sex"), (["F0001_NE00WH_F3D.wrl"], "age")],
)
def test_load_scans_requires_labels_for_target(load, files, target):
    with pytest.raises(ValueError, match=rf"labels \(--labels\) is required.*'{target}'"):
        load(None, files, target=target)


def test_duplicate_file_names_resolve_by_subject_directory(load):
    files = ["001/neutral.ply", "002/neutral.ply"]
    study = load("file,subject,sex\nneutral.ply,2,M\nneutral.ply,1,F\n", files)
    assert study.sex.tolist() == ["F", "M"]


@pytest.mark.parametrize(
    "table", ["subject,sex\n1,F\n2,M\n", "file,subject,sex\n1.tsb,1,F\n2.fbx,2,M\n"]
)
def test_unsupported_format_reports_export_instructions(load, table):
    files = ["1.obj", "1.tsb", "1.jpg", "2.fbx", "all.zip"]
    with pytest.raises(LabelError, match=r"2\.fbx: \.fbx files cannot be read.*export it as PLY"):
        load(table, files)
    study = load(table, files, skip_bad=True)
    assert study.names.tolist() == ["1.obj"]
    kinds = dict(study.excluded[["name", "kind"]].to_numpy())
    assert kinds == {"1.tsb": "file", "2.fbx": "scan", "all.zip": "file"}
    with pytest.warns(UserWarning, match=r"all\.zip: .*Extract the archive"):
        assert len(load(None, files, find_scans)) == 1


def test_directory_without_scans_reports_export_instructions(load):
    with pytest.raises(FileNotFoundError, match=r"a\.dcm: .*3D Slicer"):
        load(TABLE, ["a.dcm"])


def test_quality_exclusion_requires_no_label(load):
    files = ["a.ply", "b.ply", "c.fbx"]
    quality = pd.DataFrame({"scan": files, "verdict": ["ok", "exclude", "exclude"]})
    study = load("subject,sex\na,F\nc,M\n", files, quality=quality)
    assert study.names.tolist() == ["a.ply"]
    assert study.excluded["kind"].tolist() == ["choice", "choice"]


def test_load_scans_skips_system_directories(load):
    directories = ["$RECYCLE.BIN/S-1-5", "$Recycle.Bin", "System Volume Information", ".Trash-1000"]
    directories += ["lost+found", "a/@eaDir", "#recycle", "@Recycle", "~snapshot", "__MACOSX"]
    files = [f"{name}/a.ply" for name in [*directories, "recycling", "@home"]]
    assert load(None, files, target=None).names.tolist() == ["@home/a.ply", "recycling/a.ply"]
