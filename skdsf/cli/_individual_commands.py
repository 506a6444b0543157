"""The options and help text of the norms, assess and change commands."""

# ruff: noqa: D301 - click needs its \b markers unescaped

from pathlib import Path
from typing import Any

import click

from skdsf.cli import _options as options


@click.command()
@options.directory
@options.labels
@click.option(
    "--model",
    metavar="FORMULA",
    default="sex * spline(age, 4)",
    help="The table's columns on which the expected face depends.",
)
@click.option(
    "--out", "output", type=options.FILE, metavar="MODEL", required=True, help="The file to write."
)
@options.skip_bad
@options.radius
@options.scan_input
@options.common
def norms(directory: Path, model: str, output: Path, **values: Any) -> None:
    """Fit the expected face and its variation to a reference study, for assess.

    The file holds no subject's face or name.

    \b
    Example:
      skdsf norms controls --labels controls.csv --model "sex * spline(age, 4)" --out norms.skdsf
    """
    from skdsf.cli._context import Context
    from skdsf.cli._individual import run_norms

    source = options.pop_source_options(values)
    run_norms(Context(**values), directory, source, output, model)


@click.command()
@click.argument("model", type=options.EXISTING_FILE)
@click.argument("scans", metavar="SCAN...", nargs=-1, required=True)
@click.option(
    "--labels",
    type=options.EXISTING_FILE,
    metavar="TABLE",
    required=True,
    help="CSV, TSV or xlsx table of each file or subject, with the columns of the model's formula.",
)
@click.option("--file-column", metavar="COLUMN", help="The column of file names.")
@click.option("--subject-column", metavar="COLUMN", help="The column of subject IDs.")
@click.option("--missing-codes", metavar="CODES", help="The codes for a missing value, or none.")
@click.option("--registered", is_flag=True, help="SCAN is a directory of corresponding meshes.")
@click.option(
    "--allow-confounds",
    is_flag=True,
    help="Assess scans that were recorded unlike the reference's.",
)
@options.output_directory
@options.skip_bad
@options.scan_input
@options.common
def assess(model: Path, scans: tuple[str, ...], output: Path, **values: Any) -> None:
    """Compare each scan with the norms for its person's age and sex.

    Writes assessment.csv, and a page and a map for each scan. SCAN is a file or a directory.

    \b
    Example:
      skdsf assess norms.skdsf patients --labels patients.csv --out assessed
    """
    from skdsf.cli._context import Context
    from skdsf.cli._individual import run_assess

    source = options.pop_source_options(values)
    run_assess(Context(**values), model, scans, source, output)


@click.command()
@click.argument("before", type=options.EXISTING_FILE)
@click.argument("after", type=options.EXISTING_FILE)
@options.output_directory
@click.option(
    "--superimpose-on",
    metavar="REGION",
    help="What did not change, as in forehead,nose, or a file of vertex indices.  "
    "[default: the skin that changed least]",
)
@click.option("--same-person", is_flag=True, help="Skip the check that both are of one person.")
@options.scan_input
@options.common
def change(before: Path, after: Path, output: Path, **values: Any) -> None:
    """Measure how one person's face changed between two scans.

    Writes change.html, a map, and tables of regions and landmarks.

    \b
    Examples:
      skdsf change before.ply after.ply --out swelling
      skdsf change before.ply after.ply --superimpose-on forehead,nose --template full --out surgery
    """
    from skdsf.cli._context import Context
    from skdsf.cli._individual import run_change

    choices = values.pop("superimpose_on"), values.pop("same_person")
    run_change(Context(**values), [str(before), str(after)], output, *choices)
