"""The options and help text of the morph command."""

# ruff: noqa: D301 - click needs its \b markers unescaped

from pathlib import Path
from typing import Any

import click

from skdsf.cli import _options as options

_MORPH_OPTIONS = ("analysis", "term", "amount", "nonallometric", "towards", "file_format")


@click.command()
@click.argument("scans", metavar="SCAN...", type=click.Path(), nargs=-1, required=True)
@click.option(
    "--analysis", type=options.DIRECTORY, metavar="DIR", help="The output of skdsf analyze."
)
@click.option("--term", metavar="TERM", help="The effect to apply, such as sex or age.")
@click.option("--nonallometric", is_flag=True, help="Apply the term's effect at equal size.")
@click.option(
    "--towards",
    type=click.Choice(["mean", "symmetry"]),
    help="In place of a term: make the face more average, or more symmetric.",
)
@click.option(
    "--amount",
    type=float,
    metavar="X",
    multiple=True,
    default=[1.0],
    help="1 is the whole class difference, or one unit of a number; repeatable.",
)
@click.option(
    "--format",
    "file_format",
    type=click.Choice(["obj", "glb", "ply"], case_sensitive=False),
    default="obj",
    help="Of the meshes.",
)
@click.option(
    "--view",
    "views",
    type=click.Choice(["front", "oblique", "profile", "none"]),
    multiple=True,
    default=["front", "profile"],
    help="A PNG render of each mesh; repeatable.",
)
@options.output_directory
@options.skip_bad
@options.scan_input
@options.common
def morph(scans: tuple[str, ...], views: tuple[str, ...], output: Path, **values: Any) -> None:
    """Apply an effect to people's own scans, with their textures.

    Writes a mesh and renders for each scan and amount, and morphs.csv, which lists them. Each SCAN
    is a file, a directory of them, or a pattern. A textured morph identifies its subject.

    \b
    Examples:
      skdsf morph anna.obj --analysis shape --term sex --amount -1 --amount 1 --out stimuli
      skdsf morph scans --analysis shape --term age --amount 20 --format glb --out older
      skdsf morph anna.obj --towards symmetry --out symmetric
    """
    from skdsf.cli._context import Context
    from skdsf.cli._morph import run_morph

    settings = {name: values.pop(name) for name in _MORPH_OPTIONS}
    settings["views"] = [view for view in views if view != "none"]
    run_morph(Context(**values), scans, output, **settings)
