"""The analyze command."""

from pathlib import Path
from typing import Any

from skdsf import report
from skdsf.cli._context import Context, warn_problems
from skdsf.cli._options import build_settings
from skdsf.morphometrics import MEASURES, Analysis, analyze, check_model, select_vertices
from skdsf.study import Study, find_column


def run_analyze(
    context: Context,
    directory: Path,
    source: dict,
    output: Path,
    model: str,
    color_by: str | None,
    **options: Any,
) -> None:
    """Analyse a scan directory; `source` goes to `load_scans`, and `options` to `analyze`."""
    study = context.load_study(directory, **source, target=None)
    previous = report.check_analysis_directory(output, study.inputs)
    context.check_force([*(output / name for name in report.ANALYSIS_ENTRIES), *previous])
    columns = check_model(study, model, options["contrast"], options["at"])
    # Reject a misspelt name before any scan is read.
    find_column([*study.table, *MEASURES], color_by or "subject")
    for region in options["region"], options["superimpose_on"], *options["extra_regions"].values():
        select_vertices(region or "face", study.template)
    context.check_study(study, context.mesh_extractor, audit=columns)
    analysis = compute_analysis(context, study, model, **options)
    title = f"Face size and shape: {directory.resolve().name}"
    report.write_analysis(
        output,
        analysis,
        title=title,
        color_by=color_by,
        settings=build_settings(source),
        n_jobs=context.n_jobs,
    )
    context.print_result(f"Wrote {output / 'report.html'}, with tables, maps, faces and figures.")


def compute_analysis(context: Context, study: Study, model: str, **options: Any) -> Analysis:
    context.print_status("Analysing size and shape...")
    analysis = analyze(study, model, n_jobs=context.n_jobs, progress=context.progress, **options)
    warn_problems("These subjects are measured, but are not in the model", analysis.unmodelled)
    context.print_result(f"\n{analysis}\n")
    context.print_status("Drawing the report...")
    return analysis
