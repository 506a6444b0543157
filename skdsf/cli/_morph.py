"""The morph command."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from skdsf.cli._context import Context, warn_problems
from skdsf.cli._models import list_scans
from skdsf.io import Inputs
from skdsf.report import MORPH_INDEX, write_morphs


def run_morph(context: Context, scans: Sequence[str], output: Path, **options: Any) -> None:
    """Morph each scan; `options` go to `write_morphs`."""
    paths, directories = list_scans(scans)
    table = write_morphs(
        output,
        context.apply_corrections(paths),
        **options,
        **context.resources,
        template=context.template,
        mm_per_unit=context.mm_per_unit,
        skip_bad=context.skip_bad,
        replace=context.force,
        inputs=Inputs.from_scans(paths, directories).add_files(quality_table=context.quality),
        progress=context.progress,
    )
    skipped = table[table["note"] != ""].rename(columns={"scan": "name", "note": "reason"})
    warn_problems("These scans are not morphed", skipped)
    counts = f"{table['file'].count():,} morphs of {len(paths) - len(skipped):,} scans"
    context.print_result(f"Wrote {output / MORPH_INDEX}, which lists {counts}.")
