"""The options and help text of the analyze command."""

# ruff: noqa: D301 - click needs its \b markers unescaped

from pathlib import Path
from typing import Any

import click

from skdsf.cli import _options as options


def _parse_region(
    _: click.Context, __: click.Parameter, text: str | None
) -> Path | list[str] | None:
    """Return a file's path if `text` has a suffix or a directory, and otherwise a list of names."""
    if text is None:
        return None
    return Path(text) if Path(text).stem != text else [name.strip() for name in text.split(",")]


@click.command()
@options.directory
@options.labels
@click.option(
    "--model",
    metavar="FORMULA",
    default="sex",
    help="The table's columns that may explain shape. size is measured, and needs no column.",
)
@options.output_directory
@click.option(
    "--contrast",
    nargs=2,
    metavar="NEGATIVE POSITIVE",
    help="The two classes to compare.  [default: F M, or the first term with two categories]",
)
@click.option(
    "--at",
    nargs=2,
    multiple=True,
    metavar="COLUMN VALUES",
    help="The values at which to map a number, such as age 6,12,18.  [default: five in its range]",
)
@click.option(
    "--region",
    metavar="REGION",
    callback=_parse_region,
    help="Analyse only these: any of forehead,eyes,nose,cheeks,mouth,chin,jaw, each optionally "
    "with _left or _right, or a file of vertex indices from 0.",
)
@click.option(
    "--superimpose-on",
    metavar="REGION",
    callback=_parse_region,
    help="A region, or face for all.  [default: all, and between visits what changed least]",
)
@click.option(
    "--extra-region",
    "extra_regions",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    multiple=True,
    help="A file of vertex indices, to get each term's R2 in it too.",
)
@click.option(
    "--components",
    "n_components",
    type=click.IntRange(2),
    metavar="N",
    default=10,
    help="Principal components to write.",
)
@click.option(
    "--color-by", metavar="COLUMN", help="What colours their plot.  [default: the classes]"
)
@click.option(
    "--permutations", type=click.IntRange(1), metavar="N", default=999, help="For each test."
)
@click.option("--color", is_flag=True, help="Give the mean faces the scans' mean colour.")
@options.seed
@options.skip_bad
@options.shape_only
@options.radius
@options.scan_input
@options.common
def analyze(directory: Path, model: str, output: Path, seed: int, **values: Any) -> None:
    """Describe how size and shape depend on sex, age or other columns.

    Writes report.html, explore.html, subjects.csv and terms.csv, and directories of maps, tables,
    mean faces and figures.

    \b
    Examples:
      skdsf analyze scans --labels labels.csv --model "sex + age" --out shape
      skdsf analyze scans --labels labels.csv --model "sex * group + age + size" --out shape
      skdsf analyze scans --labels labels.csv --model "sex * spline(age, 4)" --out growth
      skdsf analyze scans --labels labels.csv --model "treatment * month" --out change
      skdsf analyze scans --labels labels.csv --model status --contrast control case --out shape
    """
    from skdsf.cli._analysis import run_analyze
    from skdsf.cli._context import Context

    source = options.pop_source_options(values)
    names = "contrast", "region", "superimpose_on", "n_components", "color", "color_by"
    design = {name: values.pop(name) for name in names}
    design["n_permutations"] = values.pop("permutations")
    design["at"] = {column: text.split(",") for column, text in values.pop("at")}
    design["extra_regions"] = {path.name: path for path in values.pop("extra_regions")}
    run_analyze(Context(**values), directory, source, output, model, random_state=seed, **design)
