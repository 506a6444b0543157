import errno
import gzip
import itertools
import os
from pathlib import Path
from unittest.mock import Mock

import pytest

from skdsf.io import Inputs, OutputTransaction, check_outputs

OLD = {"out/index": "old", "out/a/kept": "old", "out/b/stale": "old", "out.excluded": "old"}
NEW = {"out/index": "new", "out/a/kept": "new", "out/c/added": "new"}
USER = {"out/notes": "user", "out/a/notes": "user"}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_files(contents):
    for name, text in contents.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def read_files(include_hidden=True):
    contents = {path.as_posix(): path.read_text() for path in Path().rglob("*") if path.is_file()}
    return {
        name: text for name, text in contents.items() if include_hidden or ".partial" not in name
    }


def run_transaction(error=None):
    with OutputTransaction(Path("out/index"), map(Path, OLD), Inputs()) as transaction:
        for name, text in NEW.items():
            transaction.stage(Path(name)).write_text(text)
            if name == "out/index":
                transaction.set_checkpoint()
        if error:
            raise error


def test_transaction_replaces_previous_files_only():
    write_files(OLD | USER | {"out/.index.partial/new/index": "from a killed run"})
    run_transaction()
    assert read_files() == NEW | USER
    assert sorted(path.name for path in Path("out").iterdir()) == ["a", "c", "index", "notes"]


@pytest.mark.parametrize("is_after_rename", [False, True])
@pytest.mark.parametrize("step", range(len(OLD) + len(NEW)))
def test_transaction_never_mixes_files_and_rolls_back(monkeypatch, step, is_after_rename):
    write_files(OLD | USER)
    counter, replace = itertools.count(), os.replace

    def interrupt_replace(source, target):
        is_interrupted = next(counter) == step
        if is_after_rename or not is_interrupted:
            replace(source, target)
        contents = read_files(include_hidden=False)  # as a killed process would leave them
        assert contents.items() >= USER.items()
        assert not {"old", "new"} <= set(contents.values())
        assert "out/index" in contents or contents == USER
        if is_interrupted:
            raise KeyboardInterrupt

    monkeypatch.setattr(os, "replace", interrupt_replace)
    with pytest.raises(KeyboardInterrupt):
        run_transaction()
    assert read_files() == OLD | USER


@pytest.mark.parametrize(
    ("previous", "error", "expected"),
    [
        (OLD, KeyboardInterrupt, OLD),
        ({}, KeyboardInterrupt, {"out/index": "new"}),
        (OLD, MemoryError, {"out/index": "new"}),
    ],
)
def test_transaction_commits_checkpoint_after_error(previous, error, expected):
    write_files(previous | USER)
    with pytest.raises(error):
        run_transaction(error)
    assert read_files() == expected | USER


@pytest.mark.parametrize("method", ["open", "rename"])
def test_transaction_keeps_results_if_file_is_locked(monkeypatch, method):
    write_files(OLD)
    transaction = OutputTransaction(Path("out/index"), [], Inputs())
    transaction.stage(Path("out/index")).write_text("new")
    with monkeypatch.context() as patch:
        patch.setattr(Path, method, Mock(side_effect=PermissionError(errno.EACCES, "")))
        with pytest.raises(PermissionError, match=r"(?s)another program.*index\.partial"):
            transaction.__exit__(None, None, None)
    assert read_files() == OLD | {"out/.index.partial/new/index": "new"}


def test_transaction_never_replaces_directory():
    write_files({"out/index/notes": "user"})
    with pytest.raises(ValueError, match="is not a file"):
        run_transaction()
    assert read_files() == {"out/index/notes": "user"}


@pytest.mark.parametrize("name", ["t.csv", "d/../t.csv", "link.csv", "hard.csv", "alias/t.csv"])
def test_check_outputs_rejects_any_spelling_of_input(name):
    write_files({"t.csv": "", "d/t.csv": ""})
    Path("link.csv").symlink_to("t.csv")
    Path("hard.csv").hardlink_to("t.csv")
    Path("alias").symlink_to(".")
    inputs = Inputs().add_files(label_table="link.csv", quality_table=None)
    check_outputs([Path("d/t.csv")], inputs)
    with pytest.raises(ValueError, match="is the label table"):
        check_outputs([Path(name)], inputs)


def test_check_outputs_rejects_other_case_where_names_ignore_it(monkeypatch):
    write_files({"t.csv": ""})
    monkeypatch.setattr(Path, "stat", lambda path: os.stat(path.name.lower()))  # noqa: PTH116
    with pytest.raises(ValueError, match="is the model"):
        check_outputs([Path("T.CSV")], Inputs().add_files(model="t.csv"))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.gltf", b" " * 70_000 + b'{"buffers": [{"uri": "data/my%20file.png"}]}'),
        ("a.obj", b"mtllib a.mtl\r\nv 0 0 0"),
        ("a.OBJ.gz", gzip.compress(b"mtllib other.mtl a.mtl")),
        ("a.ply", b"ply\ncomment TextureFile data\\my file.png\n"),
        ("a.wrl", b'texture ImageTexture { url [ "data/my file.png" ] }'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_check_outputs_rejects_file_that_scan_refers_to(name, content):
    write_files({"s/a.mtl": "map_Kd data/my file.png", "s/data/my file.png": "", "s/f.csv": ""})
    Path("s", name).write_bytes(content)
    inputs = Inputs.from_scans([], ["s"])
    check_outputs([Path("s/f.csv")], inputs)
    with pytest.raises(ValueError, match=f"the scan {name} refers to"):
        check_outputs([Path("s/data/my file.png")], inputs)


@pytest.mark.parametrize("name", ["s/m.PLY", "s/x/y/m.obj.gz", "alias/x/m.ply", "site/x/m.ply"])
def test_check_outputs_rejects_mesh_among_scans(name):
    write_files({"s/a.ply": "", "site/notes": ""})
    Path("alias").symlink_to("s")
    Path("s/site").symlink_to("../site")
    Path("s/loop").symlink_to(".")
    inputs = Inputs.from_scans(["s/a.ply"], ["s"])
    check_outputs([Path("s/../m.ply"), Path("s2/m.ply"), Path("s/x/f.csv")], inputs)
    with pytest.raises(ValueError, match="inside the scan directory"):
        check_outputs([Path(name)], inputs)
