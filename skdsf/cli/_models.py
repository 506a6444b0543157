"""The commands that write and read a model file: train and predict."""

import glob
from collections.abc import Sequence
from pathlib import Path

import click
import pandas as pd

from skdsf.cli._context import Context, warn_problems
from skdsf.cli._messages import print_warning
from skdsf.datasets import find_scans
from skdsf.feature_extraction import RANGE_LIMIT, check_model_template, find_extractors
from skdsf.io import Inputs, OutputTransaction, write_csv
from skdsf.persistence import load_model, save_model
from skdsf.prediction import predict_scans, train
from skdsf.study import get_exclusions_path, stage_exclusions


def run_train(
    context: Context, directory: Path, source: dict, output: Path, preset: str, seed: int
) -> None:
    """Fit a preset on a scan directory, and save it; `source` goes to `load_scans`."""
    study = context.load_study(directory, **source)
    paths = [output, get_exclusions_path(output)]
    context.check_writable(paths, study.inputs)
    model = context.prepare_model(study, preset, seed)
    context.print_status(f"Training the {preset} preset...")
    model = train(model, study)
    with OutputTransaction(output, paths, study.inputs) as transaction:
        save_model(model, transaction.stage(output))
        stage_exclusions(transaction, output, study.excluded)
    counts = f"{len(study.scans):,} scans of {len(set(study.subjects)):,} subjects"
    context.print_result(f"Wrote {output}, trained on {counts}")


def run_predict(
    context: Context, model_path: Path, scans: Sequence[str], output: Path | None
) -> None:
    """Print or write a row for each scan; ``note`` has the reason for a missing prediction."""
    paths, directories = list_scans(scans)
    inputs = Inputs.from_scans(paths, directories)
    inputs = inputs.add_files(
        model=model_path, quality_table=context.quality, template=context.template
    )
    if output:
        context.check_writable([output], inputs)
    model = load_model(model_path)
    extractors = find_extractors(model, fitted=True)
    if not extractors:
        raise ValueError(f"{model_path}: this model does not take scans. Use it from Python.")
    check_model_template(model, context.template)
    for extractor in extractors:
        unit = context.mm_per_unit or extractor.mm_per_unit
        extractor.set_params(mm_per_unit=unit, **context.resources)

    sources = context.apply_corrections(paths)
    predictions, shift_warning = predict_scans(model, sources, context.skip_bad, context.progress)
    table = pd.concat([pd.Series(paths, name="scan"), _select_columns(predictions)], axis=1)

    has_note, is_predicted = table["note"].ne(""), predictions["predicted"].notna()
    if shift_warning:  # it replaces the notes of all the scans that are out of range
        print_warning(shift_warning)
        has_note &= ~(table["range_distance"] > RANGE_LIMIT)
    notes = table.rename(columns={"scan": "name", "note": "reason"})
    warn_problems("These scans get no prediction", notes[has_note & ~is_predicted])
    warn_problems("These scans have warnings", notes[has_note & is_predicted])
    if output is None:
        click.echo(table.drop(columns="note").round(3).to_string(index=False, na_rep="-"))
    else:
        with OutputTransaction(output, [], inputs) as transaction:
            write_csv(transaction.stage(output), table)
        counts = f"{is_predicted.sum():,} of {len(table):,} scans"
        context.print_result(f"Wrote {output}: predictions for {counts}")


def list_scans(scans: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return the files that the SCAN arguments name, and the directories among the arguments."""
    scans = [path for scan in scans for path in _expand_pattern(scan)]
    directories = [scan for scan in scans if Path(scan).is_dir()]
    paths = [p for scan in scans for p in (find_scans(scan) if scan in directories else [scan])]
    return paths, directories


def _expand_pattern(scan: str) -> list[str]:
    """Return the matches of a pattern such as ``*.ply``, which Windows shells do not expand."""
    if Path(scan).exists():  # a file name may contain brackets
        return [scan]
    return sorted(glob.glob(scan, recursive=True)) or [scan]  # noqa: PTH207 - may be absolute


def _select_columns(table: pd.DataFrame) -> pd.DataFrame:
    """Return the columns of `predict_table` that the command prints."""
    if "sd_magnitude" not in table:
        return table.filter(["predicted", "score", "range_distance", "note"])
    probability = table.filter(regex="^vote_").max(axis=1)
    table = table.assign(label=table["predicted"], probability=probability)
    score_column = "score" if "score" in table else "sd_magnitude"
    return table[["label", "probability", score_column, "range_distance", "note"]]
