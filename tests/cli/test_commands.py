import dataclasses
import errno
import itertools
import os
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import trimesh
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import loadmat

import skdsf
from skdsf.cli import _analysis, _reports, main
from skdsf.datasets import load_scans, make_faces
from skdsf.evaluation import evaluate
from skdsf.feature_extraction import _curves
from skdsf.io import write_mesh
from skdsf.labels import list_directory
from skdsf.model_selection import fit_with_groups
from skdsf.presets import PRESETS
from skdsf.report import _figures
from skdsf.study._findings import Audit

pytestmark = pytest.mark.compiled

GRID = "--curves 12 --points 16 --jobs 1"
STUDY = f"scans --labels labels.csv {GRID}"


@pytest.fixture(scope="module")
def study_directory(tmp_path_factory):
    """A directory of valid scans, and a semicolon table."""
    directory = tmp_path_factory.mktemp("study_directory")
    (directory / "scans").mkdir()
    faces = make_faces(16, 2, random_state=0, n_triangles=5000)
    files = ["José Müller.ply", *(f"s{i:02d}.ply" for i in range(1, 32))]
    for file, scan in zip(files, faces.scans, strict=True):
        write_mesh(directory / "scans" / file, scan)
    subjects = np.array(["<b>x</b>", "=1+1", *(f"{i:03d}" for i in range(14))])[faces.subjects]
    table = {"file": files, "subject": subjects, "sex": faces.sex, "site": ["A", "<i>"] * 16}
    pd.DataFrame(table).assign(span=faces.size).to_csv(directory / "scans/spans.csv", index=False)
    pd.DataFrame(table).to_csv(directory / "labels.csv", sep=";", index=False)
    return directory


@pytest.fixture(autouse=True)
def working_directory(study_directory, tmp_path, monkeypatch):
    shutil.copytree(study_directory, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def invalid_scans(tmp_path):
    """Truncate a file, and add a sphere, an unlisted scan, and a copy under another subject."""
    scans = tmp_path / "scans"
    (scans / "s01.ply").write_bytes((scans / "s01.ply").read_bytes()[:9000])
    trimesh.creation.icosphere(3, 90).export(scans / "s04.ply")
    (scans / "s06.ply").rename(scans / "unlisted.ply")
    shutil.copy(scans / "s08.ply", scans / "s30.ply")


@pytest.fixture
def stub_figures(monkeypatch):
    """Skip the slowest part of a report."""
    monkeypatch.setattr(_figures, "_encode_figure", lambda figure: "data:,")


def run_command(command, code=0):
    result = CliRunner().invoke(main, shlex.split(command), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def read_table(path):
    return pd.read_csv(path, dtype={"subject": str})


def make_model(preset, seed):
    model = skdsf.make_dsf_classifier(preset, random_state=seed)
    if preset != "best":
        model[0].set_params(n_curves=12, n_points=16)
    return model


def test_help_has_examples_and_skips_heavy_imports():
    assert skdsf.__version__ in run_command("--version").output
    for command in ["", *main.commands]:
        assert (
            f"  skdsf {command}" in run_command(f"{command} --help").output.partition("Example")[2]
        )
    imports = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "skdsf", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert "numpy" not in imports.stderr
    (preset,) = (option for option in main.commands["train"].params if option.name == "preset")
    assert set(preset.type.choices) == set(PRESETS)


@pytest.mark.usefixtures("stub_figures")
def test_evaluate_matches_python_api(tmp_path):
    output = run_command(f"evaluate {STUDY} --preset paper --folds 4 --seed 3 --out a/b")
    study = load_scans("scans", "labels.csv")
    result = evaluate(
        make_model("paper", 3), study.scans, study.sex, study.subjects, cv=4, random_state=3
    )
    table = read_table("a/b/predictions.csv")
    assert_allclose(table["vote_M"], result.predictions["vote_M"], 1e-14)
    assert table["scan"][0] == "José Müller.ply"
    assert table["subject"].unique()[:3].tolist() == ["<b>x</b>", "'=1+1", "000"]
    assert str(result) in output.stdout
    assert "%|" not in output.output  # no progress bar, as this is no terminal
    page = (tmp_path / "a/b/report.html").read_text("utf-8")
    for text in (
        "The plain baseline",
        "Size alone",
        "By SD magnitude",
        "<td>&lt;i&gt;",
        "--folds 4 --seed 3",
    ):
        assert text in page


@pytest.mark.usefixtures("stub_figures")
def test_commands_support_regression(tmp_path):
    options = "scans --labels scans/spans.csv --target span --jobs 1"
    output = run_command(f"evaluate {options} --folds 3 --out s").stdout
    study = load_scans("scans", "scans/spans.csv", target="span")
    assert str(evaluate(skdsf.make_dsf_regressor(), study, cv=3)) in output
    held_out = read_table("s/predictions.csv")
    assert held_out["predicted"].corr(held_out["label"]) > 0.7  # the label is the true size
    assert "missed span by a mean of" in (tmp_path / "s/report.html").read_text("utf-8")

    run_command(f"train {options} --out m")
    run_command("predict m scans --out p.csv")
    model = skdsf.train(skdsf.make_dsf_regressor(), study)
    expected = skdsf.predict_table(model, study)
    assert_allclose(read_table("p.csv")["predicted"], expected["predicted"], 1e-4)
    assert (
        "preset is a classifier" in run_command(f"train {options} --preset paper --out n", 1).stderr
    )


@pytest.mark.usefixtures("invalid_scans", "stub_figures")
def test_skip_bad_matches_python_api():
    edited = pd.DataFrame({"scan": skdsf.datasets.find_scans("scans"), "verdict": ""})
    edited.loc[edited["scan"].str.endswith("s10.ply"), "verdict"] = "exclude"
    edited.to_csv("quality.csv")
    options = "scans --labels labels.csv --quality quality.csv --skip-bad --jobs 2"
    run_command(f"evaluate {options} --folds 3 --seed 7 --out s")
    run_command(f"train {options} --out m")

    study = load_scans("scans", "labels.csv", quality="quality.csv", skip_bad=True)
    result = evaluate(skdsf.make_dsf_classifier("best"), study, cv=3, random_state=7)
    assert "s10.ply" in study.excluded["name"].tolist()
    assert read_table("m.excluded.csv").to_dict("list") == study.excluded[
        ["name", "reason"]
    ].to_dict("list")
    table = read_table("s/predictions.csv")
    assert table["scan"].tolist() == result.predictions["scan"].tolist()
    assert_allclose(table["score"], result.predictions["score"], atol=1e-4)


@pytest.mark.usefixtures("invalid_scans", "stub_figures")
def test_evaluate_lists_and_records_bad_scans(tmp_path):
    errors = [
        "s01.ply: the file is truncated",
        "s04.ply: ",
        "unlisted.ply: no row",
        "s06.ply: row 8 has no scan",
        "s30.ply: It is the same surface as s08.ply",
    ]
    command = f"evaluate {STUDY} --preset baseline --leave-one-out --out study -q"
    stderr = run_command(command, 3).stderr
    assert all(text in stderr for text in [*errors, "4 of 32", "--skip-bad"])
    assert not (tmp_path / "study").exists()

    assert run_command(command + " --skip-bad").stdout == ""
    page = (tmp_path / "study/report.html").read_text("utf-8")
    assert all(error.replace(": ", "</td><td>") in page for error in errors)
    assert read_table("study/predictions.csv")[["scan", "fold"]].nunique().tolist() == [28, 16]
    run_command(f"train {STUDY} --preset baseline --out m --skip-bad")
    assert len(read_table("m.excluded.csv")) == 5


@pytest.mark.usefixtures("no_saved_figures")
@pytest.mark.parametrize(
    "command",
    [
        "analyze scans --labels labels.csv --permutations 9",
        "evaluate scans --labels labels.csv --folds 2",
        f"evaluate {STUDY} --preset baseline --folds 2",
        f"train {STUDY} --preset baseline",
    ],
)
def test_command_lists_directory_once_and_audits_once(command, monkeypatch):
    listing_spy, audit_spy = Mock(wraps=list_directory), Mock(wraps=Audit._test_column)
    for module in "datasets._loading", "labels._listing":
        monkeypatch.setattr(f"skdsf.{module}.list_directory", listing_spy)
    monkeypatch.setattr(Audit, "_test_column", lambda *arguments: audit_spy(*arguments))
    run_command(f"{command} --out output")
    assert (listing_spy.call_count, audit_spy.call_count) == (1, 1)


def test_extract_deletes_stale_exclusions(tmp_path):
    (tmp_path / "f.npz.excluded.csv").touch()
    run_command(f"extract scans {GRID} --out f.npz --force")
    assert not (tmp_path / "f.npz.excluded.csv").exists()


def test_evaluate_keeps_predictions_if_plotting_fails(tmp_path, monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", Mock(side_effect=KeyboardInterrupt))
    run_command(f"evaluate {STUDY} --preset baseline --by SITE --out out", 130)
    assert [path.name for path in tmp_path.glob("out/*")] == ["predictions.csv"]
    assert len(read_table("out/predictions.csv")) == 32


def test_check_keeps_user_columns_and_refusal():
    Path("few").mkdir()
    for name in "s01.ply", "s02.ply":
        shutil.copy(f"scans/{name}", "few")
    run_command(f"check few {GRID} --out q")
    edited = read_table("q/quality.csv").assign(verdict=["ok", "refused"], reason=["", "blinked"])
    edited.assign(rater=["AB", "CD"]).to_csv("edited.csv", index=False)
    run_command(f"check few {GRID} --quality edited.csv --out r")
    rows = read_table("r/quality.csv")[["verdict", "rater"]].to_numpy().tolist()
    assert rows == [["ok", "AB"], ["excluded", "CD"]]


def test_missing_codes_option_accepts_words():
    labels = pd.read_csv("labels.csv", sep=";", dtype=str)
    labels.loc[2:3, "sex"] = "TBD"
    labels.to_csv("coded.csv", index=False)
    result = run_command("train scans --labels coded.csv --missing-codes -9,tbd --out m", 3)
    assert "TBD in row 4, is a missing code" in result.stderr


def test_check_keeps_old_output_on_full_disk(tmp_path, monkeypatch):
    (tmp_path / "q").mkdir()
    old_paths = [tmp_path / "q" / name for name in ("quality.csv", "contact-sheet-01.png")]
    for path in old_paths:
        path.write_text("old")
    disk_full = Mock(side_effect=OSError(errno.ENOSPC, "No space left on device"))
    monkeypatch.setattr(pd.DataFrame, "to_csv", disk_full)
    assert (
        "quality.csv: No space left" in run_command(f"check scans {GRID} --out q --force", 1).stderr
    )
    assert [path.read_text() for path in old_paths] == ["old", "old"]


@pytest.mark.parametrize("error", [MemoryError, OSError(errno.EIO, "Input/output error")])
def test_extract_propagates_system_errors(tmp_path, monkeypatch, error):
    monkeypatch.setattr(_curves, "slice_face", Mock(side_effect=error))
    stderr = run_command("extract scans --curves 13 --out f.npz --skip-bad", 1).stderr
    assert "while working on" in stderr
    assert "Export" not in stderr
    assert not list(tmp_path.glob("f.*"))


@pytest.mark.usefixtures("stub_figures")
def test_evaluate_reports_paper_protocol(tmp_path):
    assert "Table 9" in run_command(f"evaluate {STUDY} --paper-protocol --folds 4 --out .").stdout
    assert "[97.18%]" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.usefixtures("stub_figures")
def test_demo_writes_all_outputs(tmp_path, monkeypatch):
    def run_coarse_demo(context, *arguments, run_demo=_reports.run_demo):
        run_demo(dataclasses.replace(context, n_curves=12, n_points=16), *arguments)

    monkeypatch.setattr(_reports, "run_demo", run_coarse_demo)
    output = run_command("demo --subjects 20").stdout
    assert all(name in output for name in ("size alone", "the paper's model", "simulated"))
    written = sorted(path.name for path in (tmp_path / "skdsf-demo").iterdir())
    assert written == ["analysis", "fields.png", "predictions.csv", "report.html"]


@pytest.mark.usefixtures("invalid_scans")
def test_check_covers_all_scans_and_writes_only_to_out(tmp_path):
    assert "29 ok" in run_command(f"check scans {GRID}", 3).stdout
    assert sorted(path.name for path in tmp_path.iterdir()) == ["labels.csv", "scans"]
    (tmp_path / "q").mkdir()
    (tmp_path / "q/contact-sheet-07.png").touch()
    run_command(f"check scans {GRID} --out q --force", 3)
    assert sorted(p.name for p in (tmp_path / "q").iterdir()) == [
        "contact-sheet-01.png",
        "quality.csv",
    ]
    table = read_table("q/quality.csv").set_index("scan")
    assert table.index[table["verdict"] == "refused"].tolist() == ["s01.ply", "s04.ply"]
    assert table["duplicate_of"].dropna().to_dict() == {"s30.ply": "s08.ply"}


def test_extract_formats_agree(tmp_path):
    curves = skdsf.RadialCurveExtractor(12, 16).transform(skdsf.datasets.find_scans("scans"))
    (tmp_path / "scans/bad.obj").touch()
    for name in "f.csv", "f.mat", "f.npz":
        run_command(f"extract scans {GRID} --features fields --out {name} --skip-bad")
    table, mat = read_table("f.csv").set_index("scan"), loadmat("f.mat", squeeze_me=True)
    assert_allclose(
        table.filter(like="sym_"), skdsf.DSFTransformer("sym").fit_transform(curves), 1e-6
    )
    with np.load("f.npz") as npz:
        for arrays in npz, mat:
            assert_array_equal(arrays["features"], table.to_numpy(np.float32))
            assert arrays["scans"].tolist() == table.index.tolist()
            assert arrays["feature_names"].tolist() == table.columns.tolist()
    assert read_table("f.csv.excluded.csv")["name"].tolist() == ["bad.obj"]
    run_command(f"extract scans {GRID} --out c.csv --skip-bad")
    assert_allclose(read_table("c.csv")["curve3_point5_y"], curves[:, 3, 5, 1], 1e-6)


@pytest.mark.parametrize(("preset", "column"), [("paper", "sd_magnitude"), ("best", "score")])
def test_predict_matches_python_api(tmp_path, preset, column):
    run_command(f"train {STUDY} --preset {preset} --seed 5 --out m.skdsf")
    with zipfile.ZipFile("m.skdsf") as archive:
        assert b"1+1" not in archive.read("schema.json")
    study = load_scans("scans", "labels.csv")
    model = fit_with_groups(make_model(preset, 5), study.scans, study.sex, study.subjects)

    arguments = "predict m.skdsf scans absent.ply --out p.csv --jobs 1"
    run_command(arguments, 3)
    if preset == "paper":  # one fresh process is enough, and they are slow
        subprocess.run(
            [sys.executable, "-m", "skdsf", *arguments.split(), "--skip-bad"], check=True
        )
    else:
        run_command(arguments + " --skip-bad --mm-per-unit 1")
    table = read_table("p.csv")
    assert table.columns.tolist() == [
        "scan",
        "label",
        "probability",
        column,
        "range_distance",
        "note",
    ]
    assert table["label"][:-1].tolist() == model.predict(study.scans).tolist()
    assert_allclose(table["probability"][:-1], model.predict_proba(study.scans).max(axis=1), 1e-6)
    assert "no such file" in table["note"].iloc[-1]
    assert column in run_command("predict m.skdsf scans/s01.ply").stdout


def test_extract_resumes_from_cache_after_interrupt(tmp_path, monkeypatch):
    monkeypatch.setenv("SKDSF_CACHE_MB", "0")  # as in a new process
    sliced_names, slice_face = [], _curves.slice_face

    def interrupt_once(scan, **settings):
        sliced_names.append(scan.name)
        if len(sliced_names) == 11:
            raise KeyboardInterrupt
        return slice_face(scan, **settings)

    monkeypatch.setattr(_curves, "slice_face", interrupt_once)
    command = f"extract scans {GRID} --out f.npz --cache cache"
    assert "Interrupted" in run_command(command, 130).stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["cache", "labels.csv", "scans"]
    run_command(command)
    assert (len(sliced_names), len(set(sliced_names))) == (33, 32)


@pytest.mark.parametrize(
    ("command", "code", "message"),
    [
        ("extract scans --out labels.csv", 1, "add --force"),
        ("extract scans --out labels.csv/f.csv", 1, "cannot be written"),
        ("extract scans --out f.txt", 2, ".csv, .mat or .npz"),
        ("check scans --cache labels.csv/cache", 1, "labels.csv"),
        ("check scans --curves 1", 1, "--curves"),
        ("train scans --out m", 1, "labels (--labels) is required"),
        ("check absent", 2, "does not exist"),
        ("predict labels.csv scans", 1, "not a skdsf model"),
        ("predict table.skdsf scans", 1, "does not take scans"),
        ("train scans --labels anonymous.csv --out m", 1, "--subject-column"),
        (f"train {STUDY} --target age --out m", 1, "no target column 'age'"),
        (f"train {STUDY} --target subject --out m", 1, "two or more subjects"),
        ("train scans --labels women.csv --out m", 1, "every scan is F"),
        (f"evaluate {STUDY} --by age --out s", 1, "no column 'age'"),
        (f"evaluate {STUDY} --paper-protocol --preset best --out s", 2, "takes no --preset"),
    ],
)
def test_commands_report_invalid_input(command, code, message):
    table = pd.read_csv("labels.csv", sep=";")
    table.drop(columns="subject").to_csv("anonymous.csv")
    table.assign(sex="F").to_csv("women.csv")
    skdsf.save_model(skdsf.SubjectForestClassifier(1).fit([[0], [1]], [0, 1]), "table.skdsf")
    assert message in run_command(command, code).stderr


def test_analyze_matches_python_api_without_sex_column(no_saved_figures):
    table = pd.read_csv("labels.csv", sep=";", dtype=str).rename(columns={"sex": "my group"})
    table.loc[:1, "my group"] = None
    table.to_csv("labels.csv", index=False)
    command = "analyze scans --labels labels.csv --model 'my group + size' --contrast M F -j 1"
    result = run_command(f"{command} --permutations 19 --radius 85 --out shape")
    assert "<b>x</b>: my group is blank" in result.stderr
    study = load_scans("scans", "labels.csv", target=None).check(skdsf.FaceMeshExtractor(radius=85))
    expected = skdsf.analyze(study, "my group + size", contrast=("M", "F"), n_permutations=19)
    assert_allclose(read_table("shape/terms.csv")[["f", "p"]], expected.terms[["f", "p"]])
    assert_allclose(
        read_table("shape/subjects.csv")["vector_score"], expected.subjects["vector_score"]
    )
    page = Path("shape/report.html").read_text("utf-8")
    assert "--contrast M F" in page
    assert "cropped to 85 mm from the nose tip" in page
    assert "add --force" in run_command(f"{command} --out shape", 1).stderr
    assert "inside the scan directory" in run_command(f"{command} --out scans/shape", 1).stderr
    with pytest.raises(ValueError, match="inside the scan directory"):
        skdsf.report.write_analysis("scans/shape", expected)


def read_files(directory="."):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("analyze scans --labels subjects.csv --out .", "is the label table"),
        ("evaluate scans --labels predictions.csv --out scans/..", "is the label table"),
        ("train scans --labels m.excluded.csv --out m", "is the label table"),
        ("train scans --labels labels.csv --out scans/s01.ply", "inside the scan directory"),
        ("extract scans --quality q.csv --out q.csv", "is the quality table"),
        ("predict labels.csv scans --out subjects.csv", "is the model"),
        ("predict labels.csv scans/s01.ply --out copy", "is the scan s01.ply"),
        ("predict labels.csv scans --quality q.csv --out q.csv", "is the quality table"),
        ("predict labels.csv scans --out scans/new/p.xyz", "inside the scan directory"),
        ("demo --out scans/new/demo", "inside the scan directory"),
    ],
)
def test_force_never_changes_inputs(command, message):
    for name in "subjects.csv", "predictions.csv", "m.excluded.csv":
        Path(name).hardlink_to("labels.csv")
    Path("copy").symlink_to("scans/s01.ply")
    pd.DataFrame({"scan": skdsf.datasets.find_scans("scans")}).to_csv("q.csv")
    expected = read_files()
    assert message in run_command(f"{command} --force", 1).stderr
    assert read_files() == expected


def test_python_api_never_changes_inputs():
    Path("labels.csv").rename("subjects.csv")
    study, expected = load_scans("scans", "subjects.csv"), read_files()
    analysis = skdsf.analyze(study, "sex", n_permutations=1)
    for write in (
        lambda: skdsf.report.write_analysis(".", analysis),
        lambda: skdsf.report.write_report("subjects.csv", Mock(), study),
        lambda: skdsf.extract(study, "subjects.csv", "landmarks"),
    ):
        with pytest.raises(ValueError, match="is the label table"):
            write()
    with pytest.raises(ValueError, match="is a scan or a table"):
        skdsf.save_model(skdsf.SubjectForestClassifier(1).fit([[0], [1]], [0, 1]), "subjects.csv")
    analysis = skdsf.analyze(skdsf.Study(study.scans, study.table), "sex", n_permutations=1)
    with pytest.raises(ValueError, match="may be the source of the labels"):
        skdsf.report.write_analysis(".", analysis)
    assert read_files() == expected


@pytest.mark.usefixtures("no_saved_figures")
def test_report_replaces_files_of_other_command():
    write_mesh("mean.ply", skdsf.Scan(np.eye(3)))
    expected = set(read_files())
    run_command("evaluate scans --labels labels.csv --folds 2 --out .")
    run_command("analyze scans --labels labels.csv --permutations 1 --out . --force")
    assert not Path("predictions.csv").exists()
    run_command("evaluate scans --labels labels.csv --folds 2 --out . --force")
    assert set(read_files()) == expected | {Path("predictions.csv"), Path("report.html")}


@pytest.mark.usefixtures("no_saved_figures")
@pytest.mark.parametrize(
    "command",
    [
        f"check scans {GRID} --out out",
        f"evaluate {STUDY} --preset baseline --folds 2 --out out",
        "analyze scans --labels labels.csv --permutations 1 --out out",
        "extract scans --features mesh --out out/meshes",
        "extract scans --features landmarks --out out/f.csv",
        f"train {STUDY} --preset baseline --out out/m",
    ],
)
def test_interrupted_command_keeps_previous_output(command, monkeypatch):
    Path("scans/unsupported.fbx").touch()  # for an .excluded.csv
    replace, counter, states = os.replace, itertools.count(), []

    def list_inodes():
        paths = (path for path in Path("out").rglob("*") if ".partial" not in str(path))
        return {path.stat().st_ino for path in paths if path.is_file()}

    run_command(command)
    Path("out/contact-sheet-notes.png").write_text("user")
    expected, old_inodes = read_files("out"), list_inodes()

    def interrupt_last_replace(source, target):
        replace(source, target)
        states.append(list_inodes())
        if states[-1] - old_inodes and len(states[-1]) == len(old_inodes) and not next(counter):
            raise KeyboardInterrupt

    monkeypatch.setattr(os, "replace", interrupt_last_replace)
    run_command(f"{command} --force", 130)
    assert read_files("out") == expected
    # At every step, the files are all old, or all new except the user's.
    assert all(state <= old_inodes or len(state & old_inodes) == 1 for state in states)


def test_locked_output_fails_before_scans_are_read(monkeypatch):
    Path("predictions.csv").touch()
    monkeypatch.setattr(skdsf.Study, "check", Mock(side_effect=AssertionError))
    monkeypatch.setattr(os, "rename", Mock(side_effect=PermissionError(errno.EACCES, "")))
    stderr = run_command(f"evaluate {STUDY} --out . --force", 1).stderr
    assert "predictions.csv cannot be replaced: it is read-only, or open in another" in stderr


def test_formula_is_not_expanded_on_windows(monkeypatch):
    Path("sex by age").touch()
    monkeypatch.setattr("click.core.os", Mock(wraps=os, environ=os.environ))
    monkeypatch.setattr("click.core.os.name", "nt")
    monkeypatch.setattr(_analysis, "run_analyze", run_analyze := Mock())
    monkeypatch.setattr(
        sys, "argv", shlex.split("skdsf analyze scans --model 'sex * age' --out ~/s")
    )
    main(standalone_mode=False)
    assert run_analyze.call_args.args[3:] == (Path.home() / "s", "sex * age")


def test_predict_expands_patterns():
    shutil.copy("scans/s05.ply", "scans/s0[12].ply")
    run_command(f"train {STUDY} --only-listed --preset baseline --out m")
    run_command("predict m 'scans/s3*.ply' 'scans/s0[12].ply' --out p.csv")
    names = [Path(scan).name for scan in read_table("p.csv")["scan"]]
    assert names == ["s30.ply", "s31.ply", "s0[12].ply"]
