"""The extract command, which writes features for other programs."""

import math
from pathlib import Path

import click

from skdsf.cli._context import Context
from skdsf.study import CURVE_FEATURES, check_extraction, extract, is_directory_path

_SUFFIXES = (".rds", ".tps", ".csv", ".mat", ".npz")


def run_extract(
    context: Context,
    directory: Path,
    source: dict,
    output: Path,
    features: str,
    landmarks: dict[str, list],
    file_format: str | None,
) -> None:
    """Write the features of each scan in `directory`; `source` goes to `load_scans`."""
    is_directory = features in ("mesh", "landmarks") and is_directory_path(output)
    if output.suffix.lower() not in _SUFFIXES and not is_directory:
        message = (
            "it must end in .rds, .tps, .csv, .mat or .npz, or be a directory for meshes or "
            "landmarks."
        )
        raise click.BadParameter(message, param_hint="--out")
    study = context.load_study(directory, target=None, **source)
    context.check_force(
        check_extraction(study, output, features, context.curve_extractor, landmarks, file_format)
    )

    options: dict = context.resources | {"progress": context.progress}
    extractor = context.curve_extractor if features in CURVE_FEATURES else None
    if extractor:
        # `check` would keep a reference to the curves, which `extract` frees to load the fields.
        context.print_study(study.measure(extractor, **options))
    else:
        context.check_study(study, context.mesh_extractor)
    context.print_status(f"Extracting {features}...")
    options.update(extractor=extractor, landmarks=landmarks, file_format=file_format)
    n_scans, *shape = extract(study, output, features, **options)
    context.print_result(f"Wrote {output}: {n_scans:,} scans, {math.prod(shape):,} features")
