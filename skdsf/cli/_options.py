"""The options that commands share, and their conversion to and from text."""

import hashlib
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

FILE = click.Path(dir_okay=False, path_type=Path)
DIRECTORY = click.Path(file_okay=False, path_type=Path)
EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
# The options that are passed unchanged to `load_scans`.
_SOURCE_OPTIONS = (
    *("labels", "file_column", "subject_column", "only_listed", "where", "registered"),
    *("target", "target_kind", "twins", "by", "allow_confounds", "confirm", "shape_only"),
)


def build_settings(source: dict, **entries: str) -> dict[str, str]:
    """Return a report's settings: the command, `entries`, and the label table's checksum."""
    if labels := source.get("labels"):
        entries["Table's SHA-256"] = hashlib.sha256(labels.read_bytes()).hexdigest()
    return {"Command": format_command(), **entries}


def format_command() -> str:
    """Return the running command with explicit defaults, so that it can be repeated."""
    context = click.get_current_context()
    arguments = ["skdsf", str(context.info_name)]
    for parameter in context.command.params:
        if parameter.name not in ("force", "quiet", "jobs", "cache"):  # these change no result
            arguments += _format_parameter(parameter, context.params[str(parameter.name)])
    return shlex.join(arguments)


def _format_parameter(parameter: click.Parameter, value: Any) -> list[str]:
    """Return the arguments that set `parameter` to `value`."""
    if value is None or value is False:
        return []
    if isinstance(parameter, click.Argument):
        return [str(value)]
    flag = parameter.opts[0]
    if value is True:
        return [flag]
    if parameter.multiple:
        return [token for item in value for token in (flag, str(item))]
    return [flag, *value] if parameter.nargs > 1 else [flag, str(value)]


def _combine_options(*options: Callable) -> Callable:
    def add_options(command: Callable) -> Callable:
        for option in reversed(options):
            command = option(command)
        return command

    return add_options


directory = click.argument("directory", type=click.Path(exists=True, path_type=Path))
output_directory = click.option(
    "--out", "output", type=DIRECTORY, metavar="DIR", required=True, help="Output directory."
)
preset = click.option(
    "--preset",
    type=click.Choice(["best", "paper", "baseline"]),
    default="best",
    help="A linear model on the face mesh, the paper's, or PCA and LDA on the curves.",
)
seed = click.option(
    "--seed", type=click.IntRange(0, 2**32 - 1), metavar="N", default=0, help="Random seed."
)
skip_bad = click.option(
    "--skip-bad",
    is_flag=True,
    help="Continue without the scans that cannot be used, and record them.",
)
confirm = click.option(
    "--confirm",
    metavar="NAME",
    multiple=True,
    help="A scan or cell that is an outlier but is right, as the error names it; repeatable.",
)
shape_only = click.option(
    "--shape-only", is_flag=True, help="The scans have no true scale: leave size out."
)
registered = click.option(
    "--registered",
    is_flag=True,
    help="DIRECTORY holds meshes that already correspond, or is a .tps file of landmarks.",
)
labels = _combine_options(
    click.option(
        "--labels",
        type=EXISTING_FILE,
        metavar="TABLE",
        help="CSV, TSV or xlsx table of file, subject and sex. Only BU-3DFE needs none.",
    ),
    click.option("--file-column", metavar="COLUMN", help="The column of file names."),
    click.option(
        "--subject-column",
        metavar="COLUMN",
        help="The column of subject IDs. If every scan is of a different person, "
        "give the column of file names.",
    ),
    click.option("--only-listed", is_flag=True, help="Take only the scans that the table names."),
    click.option(
        "--where",
        metavar="CONDITION",
        multiple=True,
        help='Take only the scans that meet this, as in "sex = F" or "age >= 18"; repeatable.',
    ),
    registered,
    click.option(
        "--missing-codes",
        metavar="CODES",
        help='The codes for a missing value, as in "-9,UNK", or "none".  [default: common '
        "codes that are implausible in their column]",
    ),
    click.option(
        "--twins",
        metavar="COLUMN",
        help="A column in which twins share a value, and others are blank.",
    ),
    click.option(
        "--allow-confounds",
        is_flag=True,
        help="Continue although a label is predictable from scan quality.",
    ),
    confirm,
)
target = _combine_options(
    click.option("--target", metavar="COLUMN", default="sex", help="The column to predict."),
    click.option(
        "--target-kind",
        type=click.Choice(["classes", "number"]),
        help="What the target is, where its values could be either.",
    ),
)
radius = click.option(
    "--radius",
    type=float,
    metavar="MM",
    help="The crop about the nose tip.  [default: 90 for curves, none for the face mesh]",
)
grid = _combine_options(
    click.option("--curves", "n_curves", metavar="N", default=200, help="Radial curves on a face."),
    click.option("--points", "n_points", metavar="N", default=100, help="Points on a curve."),
    radius,
)
template = click.option(
    "--template",
    metavar="NAME|FILE",
    help="The face mesh: face, full (ear to ear), or your own.  [default: a model's, or face]",
)
scan_input = _combine_options(
    template,
    click.option(
        "--mm-per-unit",
        type=float,
        metavar="MM",
        help="The scans' unit, if it is not mm, cm, inches or metres.",
    ),
    click.option(
        "--quality",
        type=EXISTING_FILE,
        metavar="TABLE",
        help="An edited quality.csv, which gives a scan's tip, frame or unit, or excludes it.",
    ),
    click.option(
        "--guides",
        type=click.Path(exists=True, path_type=Path),
        metavar="DIR",
        help="Landmarks that you corrected, as .mrk.json or .pp files, for the meshes to follow.",
    ),
    click.option(
        "--cache",
        type=DIRECTORY,
        metavar="DIR",
        help="Cache each scan's results here, so that another run resumes.",
    ),
)
common = _combine_options(
    click.option(
        "--jobs", "-j", type=click.IntRange(1), metavar="N", help="Threads.  [default: all cores]"
    ),
    click.option("--force", "-f", is_flag=True, help="Replace existing output."),
    click.option("--quiet", "-q", is_flag=True, help="Print only warnings and errors."),
)


def pop_source_options(values: dict[str, Any]) -> dict[str, Any]:
    """Remove the arguments of `load_scans` from a command's option `values`, and return them."""
    source = {name: values.pop(name) for name in _SOURCE_OPTIONS if name in values}
    if (codes := values.pop("missing_codes")) is not None:
        source["missing_codes"] = [] if codes == "none" else codes.split(",")
    return source
