"""The commands that write reports: check, evaluate and demo."""

import dataclasses
from pathlib import Path
from typing import Any

import pandas as pd

from skdsf import report
from skdsf.cli._analysis import compute_analysis
from skdsf.cli._context import Context, warn_problems
from skdsf.cli._messages import UnusableScansError
from skdsf.cli._options import build_settings
from skdsf.cli._precompile import precompile_paper_model
from skdsf.datasets import copy_user_edits, make_faces
from skdsf.evaluation import compute_example_fields, run_experiment
from skdsf.io import SUFFIXES, Inputs, OutputTransaction, get_file_id, write_csv
from skdsf.messages import format_problems
from skdsf.study import Settings, Study, measure_quality, select_by_verdict

_EVALUATION_FILES = ("predictions.csv", "report.html")
_MIN_DIRECTORY_SCANS = 2  # a directory with this many scan files is a scan directory
_COLUMNS = ["scan", "verdict", "yaw", "pitch", "roll", "mm_per_unit", "size", "kind", "estimated"]


def run_check(context: Context, directory: Path, output: Path | None, color: bool) -> None:
    """Print the quality table, and write it with contact sheets if `output` is set."""
    # Apply --quality after loading, so that the scans that it excludes keep their rows.
    uncorrected = dataclasses.replace(context, quality=None, guides=None)
    study = uncorrected.load_study(directory, target=None)
    inputs = study.inputs
    if output:
        # The edited table may be refreshed in place, since its edits are copied to the new one.
        if context.quality and get_file_id(context.quality) != get_file_id(output / "quality.csv"):
            inputs = inputs.add_files(quality_table=context.quality)
        context.check_writable(report.list_quality_files(output), inputs)
    scans, names = context.apply_corrections(list(study.scans)), list(study.names)
    extractor, defaults = context.curve_extractor, Settings(study.template)
    quality, inspection = measure_quality(scans, names, extractor, context.progress, defaults)
    context.print_result(quality[_COLUMNS].round(3).to_string(index=False, na_rep="-"))
    warn_problems("These scans have warnings", select_by_verdict(quality, "warning"))
    counts = quality["verdict"].value_counts()
    context.print_result(", ".join(f"{count} {verdict}" for verdict, count in counts.items()))

    if output is None:
        context.print_status("Add --out DIR to save the full table and contact sheets.")
    else:
        table = copy_user_edits(quality, scans, context.quality) if context.quality else quality
        report.write_quality(
            output,
            table,
            inspection,
            study.template,
            inputs,
            context.progress,
            scans if color else None,
            context.n_jobs,
        )
        context.print_result(f"Wrote {output / 'quality.csv'} and {output / report.SHEET_PATTERN}")
    if len(errors := select_by_verdict(quality, "refused")):
        details = format_problems(errors[["name", "reason"]].to_numpy(), None)
        raise UnusableScansError(f"{len(errors)} of {len(scans)} scans cannot be used:\n{details}")


def run_evaluate(
    context: Context, directory: Path, source: dict, output: Path, **options: Any
) -> None:
    """Evaluate a scan directory; `source` goes to `load_scans`, `options` to `run_experiment`."""
    study = context.load_study(directory, **source)
    paths = [*(output / name for name in _EVALUATION_FILES), *report.list_report_files(output)]
    context.check_writable(paths, study.inputs)
    options["extractor"] = context.prepare_model(study, options["preset"], options["seed"])[0]
    title = f"{source['target']} from 3D faces: {directory.resolve().name}"
    title = title[0].upper() + title[1:]
    with OutputTransaction(paths[0], paths, study.inputs) as transaction:
        _stage_experiment(context, study, transaction, output, title, source, **options)
    context.print_result(f"Wrote {output / 'predictions.csv'}\nWrote {output / 'report.html'}")


def run_demo(context: Context, output: Path, n_subjects: int, seed: int) -> None:
    """Predict and analyse sex on simulated faces, and plot the fields of the first."""
    directory, inputs = output / "analysis", _find_nearby_scans(output)
    paths = [output / name for name in (*_EVALUATION_FILES, "fields.png")]
    paths += report.list_report_files(output) + report.check_analysis_directory(directory, inputs)
    context.check_writable(paths, inputs)
    context.check_force([directory])
    context.print_status(f"Simulating {n_subjects} people. The first run also compiles kernels.")
    faces = make_faces(n_subjects, scans_per_subject=2, random_state=seed)
    table = pd.DataFrame({name: faces[name] for name in ("sex", "age", "expression")})
    table = table.assign(subject=faces.subjects)
    study = Study(faces.scans, table, target="sex", template=context.template, skip_bad=True)
    with precompile_paper_model(context.n_jobs):
        context.check_study(study, context.curve_extractor)
    options: dict = {"preset": "best", "other_presets": ("paper", "baseline"), "n_folds": 5}
    options.update(seed=seed, extractor=context.curve_extractor)
    with OutputTransaction(paths[0], paths, inputs) as transaction:
        title = "Sex from 3D faces: simulated people"
        _stage_experiment(context, study, transaction, output, title, {}, **options)
        analysis = compute_analysis(context, study, "sex + age", random_state=seed)
        title = "Face size and shape: simulated people"
        report.stage_analysis(
            transaction, directory, analysis, title, build_settings({}), context.n_jobs
        )
        fields_path = transaction.stage(output / "fields.png")
        report.write_fields(fields_path, *compute_example_fields(study))
    for name in *_EVALUATION_FILES, "analysis/report.html", "fields.png":
        context.print_result(f"Wrote {output / name}")
    context.print_result("These faces are simulated: real ones will score differently.")


def _find_nearby_scans(output: Path) -> Inputs:
    """Return the scan directories that contain `output`, for a command that is given no scans."""
    output, directories = output.resolve(), []
    # A directory above the working directory, such as the home directory, may hold anything.
    for directory in {output, *output.parents}.difference(Path.cwd().parents):
        names = (path.name.lower() for path in directory.glob("[!.]*"))
        if sum(name.endswith(SUFFIXES) for name in names) >= _MIN_DIRECTORY_SCANS:
            directories.append(directory)
    return Inputs.from_scans([], directories)


def _stage_experiment(
    context: Context,
    study: Study,
    transaction: OutputTransaction,
    output: Path,
    title: str,
    source: dict,
    **options: Any,
) -> None:
    options.update(n_jobs=context.n_jobs, progress=context.progress, log=context.print_status)
    experiment = run_experiment(study, **options)
    context.print_result(str(experiment))
    write_csv(transaction.stage(output / "predictions.csv"), experiment.result.predictions)
    transaction.set_checkpoint()
    context.print_status("Drawing the report...")
    report.write_report(
        transaction.stage(output / "report.html"),
        experiment.result,
        study,
        title=title,
        size_and_shape=experiment.size_and_shape,
        others=experiment.others,
        protocol=experiment.protocol,
        settings=build_settings(source, Model=experiment.method),
        n_jobs=context.n_jobs,
    )
