"""The options and help text of each command."""

# ruff: noqa: D301 - click needs its \b markers unescaped

from pathlib import Path
from typing import Any

import click

from skdsf.cli import _options as options
from skdsf.cli._options import DIRECTORY, EXISTING_FILE, FILE


@click.command()
@options.directory
@click.option(
    "--out", "output", type=DIRECTORY, metavar="DIR", help="For quality.csv and contact sheets."
)
@click.option("--color", is_flag=True, help="Draw the contact sheets in the scans' own colours.")
@options.grid
@options.scan_input
@options.common
def check(directory: Path, output: Path | None, color: bool, **values: Any) -> None:
    """Find the face in every scan, and report which scans can be used.

    Prints each scan's verdict, pose and unit. With --out, also writes the full table and images
    of the faces: quality.csv, and contact-sheet-01.png onwards. Exits with 3 if any scan is
    refused.

    With --force, --out may be the directory of the --quality table. The refreshed table keeps its
    exclusions, overrides, added columns, notes added to a reason, and the rows of absent scans.

    \b
    Example:
      skdsf check scans --out quality
    """
    from skdsf.cli._context import Context
    from skdsf.cli._reports import run_check

    run_check(Context(**values), directory, output, color)


@click.command()
@options.directory
@click.option(
    "--out",
    "output",
    type=click.Path(path_type=Path),
    required=True,
    help="Ends in .npz, .rds, .mat, .csv or .tps. For meshes and landmarks, a directory gets a "
    "file for each scan.",
)
@click.option(
    "--features",
    type=click.Choice(
        ["curves", "fields", "avg", "sym", "grad", "spat", "mesh", "landmarks", "distances"]
    ),
    default="curves",
    help="The radial curves; all four fields, or one; the face mesh; its landmarks; or the "
    "distances, angles and ratios of those.",
)
@click.option(
    "--landmark",
    "landmarks",
    type=(str, float, float, float),
    multiple=True,
    metavar="NAME X Y Z",
    help="Add a landmark, by its position on the template; repeatable.",
)
@click.option(
    "--format",
    "file_format",
    type=click.Choice(["mrk.json", "pp"]),
    help="Of a directory of landmarks: for 3D Slicer or MeshLab.  [default: mrk.json]",
)
@options.registered
@options.skip_bad
@options.confirm
@options.grid
@options.scan_input
@options.common
def extract(
    directory: Path, output: Path, features: str, landmarks: tuple[tuple, ...], **values: Any
) -> None:
    """Write curves, fields, meshes or landmarks for other programs.

    Write .npz for Python, .rds for R, .mat for MATLAB, .csv for a spreadsheet, and .tps for
    geomorph or MorphoJ.

    \b
    Examples:
      skdsf extract scans --out curves.mat
      skdsf extract scans --features sym --out asymmetry.rds
      skdsf extract scans --features landmarks --out landmarks.tps
      skdsf extract scans --features mesh --out meshes
      skdsf extract scans --features landmarks --format pp --out points
    """
    from skdsf.cli._context import Context
    from skdsf.cli._extract import run_extract

    positions = {name: position for name, *position in landmarks}
    source = {name: values.pop(name) for name in ("confirm", "registered")}
    file_format = values.pop("file_format")
    run_extract(Context(**values), directory, source, output, features, positions, file_format)


@click.command()
@click.argument("model", type=EXISTING_FILE)
@click.argument("scans", metavar="SCAN...", type=click.Path(), nargs=-1, required=True)
@click.option(
    "--out", "output", type=FILE, metavar="CSV", help="Write the table here; else it is printed."
)
@options.skip_bad
@options.scan_input
@options.common
def predict(model: Path, scans: tuple[str, ...], output: Path | None, **values: Any) -> None:
    """Predict the class or number of new scans with a saved model.

    Each SCAN is a file, a directory of them, or a pattern such as *.ply. A scan that is partly
    covered, or far outside the range of the training faces, gets a reason instead of a prediction.

    \b
    Examples:
      skdsf predict model.skdsf new.ply
      skdsf predict model.skdsf new-scans --out predictions.csv
    """
    from skdsf.cli._context import Context
    from skdsf.cli._models import run_predict

    run_predict(Context(**values), model, scans, output)


@click.command()
@click.option(
    "--out", "output", type=DIRECTORY, metavar="DIR", default="skdsf-demo", help="Output directory."
)
@click.option(
    "--subjects", type=click.IntRange(20), metavar="N", default=120, help="People to simulate."
)
@options.seed
@options.template
@options.common
def demo(output: Path, subjects: int, seed: int, **values: Any) -> None:
    """Predict and describe sex on simulated faces.

    Makes two scans of each subject. Writes report.html, which compares the best model with the
    paper's, and analysis/report.html, which shows where and how much the sexes differ. Also writes
    predictions.csv and fields.png. --out must not be in a directory that holds two or more scans,
    unless that directory is above the working directory.

    \b
    Example:
      skdsf demo --out demo
    """
    from skdsf.cli._context import Context
    from skdsf.cli._reports import run_demo

    run_demo(Context(**values, skip_bad=True), output, subjects, seed)


@click.command()
@options.directory
@options.labels
@options.target
@options.output_directory
@options.preset
@click.option(
    "--folds", type=click.IntRange(2), metavar="N", default=10, help="Subject-wise folds."
)
@click.option("--leave-one-out", is_flag=True, help="Make a fold of each subject.")
@click.option(
    "--paper-protocol", is_flag=True, help="Run all the paper's experiments, not one preset."
)
@click.option(
    "--by",
    metavar="COLUMN",
    multiple=True,
    help="Report accuracy by this column; repeatable.  [default: each number, in bands, and each "
    "other column with up to 12 values]",
)
@options.seed
@options.skip_bad
@options.grid
@options.scan_input
@options.common
def evaluate(
    directory: Path,
    output: Path,
    preset: str,
    folds: int,
    leave_one_out: bool,
    paper_protocol: bool,
    seed: int,
    **values: Any,
) -> None:
    """Cross-validate a model by subject, and write a report.

    Writes report.html and predictions.csv. No model is tested on a subject that it has seen.

    The report has the scores with 95% intervals: overall, from size alone and shape alone, by SD
    magnitude and by subgroup. It also has maps, the exclusions, and the command and versions. The
    paper preset is compared with the baseline. For --paper-protocol, a subject's earliest scan is
    the first by file name or, in FRGC, by recording.

    \b
    Examples:
      skdsf evaluate scans --labels labels.csv --out study
      skdsf evaluate scans --labels labels.xlsx --paper-protocol --out tables
      skdsf evaluate scans --labels labels.csv --target expression --by sex --out moods
    """
    if paper_protocol:
        context = click.get_current_context()
        is_default = context.get_parameter_source("preset") is click.core.ParameterSource.DEFAULT
        if leave_one_out or not (is_default or preset == "paper"):
            raise click.UsageError("--paper-protocol takes no --preset or --leave-one-out.")
        preset = context.params["preset"] = "paper"
    from skdsf.cli._context import Context
    from skdsf.cli._reports import run_evaluate

    source = options.pop_source_options(values)
    design = {"n_folds": None if leave_one_out else folds, "use_protocol": paper_protocol}
    run_evaluate(Context(**values), directory, source, output, preset=preset, seed=seed, **design)


@click.command()
@options.directory
@options.labels
@options.target
@click.option(
    "--out", "output", type=FILE, metavar="MODEL", required=True, help="The model file to write."
)
@options.preset
@options.seed
@options.skip_bad
@options.grid
@options.scan_input
@options.common
def train(directory: Path, output: Path, preset: str, seed: int, **values: Any) -> None:
    """Fit a model on all the scans, and save it.

    The file holds faces derived from the scans: treat it as biometric data.

    \b
    Example:
      skdsf train scans --labels labels.csv --out model.skdsf
    """
    from skdsf.cli._context import Context
    from skdsf.cli._models import run_train

    source = options.pop_source_options(values)
    run_train(Context(**values), directory, source, output, preset, seed)
