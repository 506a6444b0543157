"""The quality table and its contact sheets."""

import re
from pathlib import Path

from matplotlib.figure import Figure
from pandas import DataFrame
from tqdm import trange

from skdsf.io import Inputs, OutputTransaction, write_csv
from skdsf.morphometrics import sample_mesh_colors
from skdsf.plotting import draw_contact_sheet
from skdsf.study import Inspection
from skdsf.surface import FaceTemplate

SHEET_PATTERN = "contact-sheet-*.png"
_SHEET_NAME = re.compile(r"contact-sheet-\d{2,}\.png")
_SCANS_PER_SHEET = 96  # 12 rows of 8
_DPI = 150  # enough to read a tile's caption


def list_quality_files(directory: Path) -> list[Path]:
    """Return the path of ``quality.csv``, and those of a previous run's contact sheets."""
    sheets = [path for path in directory.glob(SHEET_PATTERN) if _SHEET_NAME.fullmatch(path.name)]
    return [directory / "quality.csv", *sorted(sheets)]


def write_quality(
    output: Path,
    quality: DataFrame,
    inspection: Inspection,
    template: FaceTemplate,
    inputs: Inputs,
    progress: bool,
    colored_scans: list | None = None,
    n_jobs: int | None = None,
) -> None:
    """Replace ``quality.csv`` and the contact sheets as a whole, in colour if given the scans."""
    table_path, *previous = list_quality_files(output)
    with OutputTransaction(table_path, previous, inputs) as transaction:
        write_csv(transaction.stage(table_path), quality)
        transaction.set_checkpoint()
        starts = trange(
            0, len(inspection.meshes), _SCANS_PER_SHEET, desc="Drawing", disable=not progress
        )
        for number, start in enumerate(starts, 1):
            rows = slice(start, min(start + _SCANS_PER_SHEET, len(inspection.meshes)))
            meshes, measured = inspection.meshes[rows], inspection.measured[rows]
            colors = None
            if colored_scans:
                colors = sample_mesh_colors(
                    colored_scans[rows], inspection.metrics[rows], meshes, n_jobs
                )
            sheet = draw_contact_sheet(
                meshes, measured, quality[rows], Figure(), template=template, colors=colors
            )
            sheet.savefig(transaction.stage(output / f"contact-sheet-{number:02d}.png"), dpi=_DPI)
