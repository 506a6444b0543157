"""The norms, assess and change commands."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import click
import pandas as pd

from skdsf import report
from skdsf.cli._context import Context, warn_problems
from skdsf.cli._messages import print_warning
from skdsf.cli._models import list_scans
from skdsf.cli._options import build_settings
from skdsf.io import Inputs, OutputTransaction
from skdsf.labels import Listing, join_labels, read_labels
from skdsf.morphometrics import NormativeModel, check_reference, measure_change
from skdsf.persistence import load_model, save_model
from skdsf.study import Study, get_exclusions_path, stage_exclusions
from skdsf.surface import resolve_template

_MAX_PRINTED_ROWS = 30


def run_norms(context: Context, directory: Path, source: dict, output: Path, formula: str) -> None:
    """Fit norms to a scan directory, and save them; `source` goes to `load_scans`."""
    study = context.load_study(directory, **source, target=None)
    paths = [output, get_exclusions_path(output)]
    context.check_writable(paths, study.inputs)
    context.check_study(study, context.mesh_extractor, audit=check_reference(study, formula))
    model = NormativeModel(formula, **context.resources).fit(study)
    with OutputTransaction(output, paths, study.inputs) as transaction:
        save_model(model, transaction.stage(output))
        stage_exclusions(transaction, output, study.excluded)
    context.print_result(f"Wrote {output}, from one scan each of {model.n_subjects_:,} subjects")


def run_assess(
    context: Context, model_path: Path, scans: Sequence[str], source: dict, output: Path
) -> None:
    """Assess `scans`, which are files, directories or patterns; `source` describes their table."""
    model = load_model(model_path)
    if not isinstance(model, NormativeModel):
        raise ValueError(f"{model_path} does not hold norms. Write them with skdsf norms.")
    if context.template and resolve_template(context.template) != model.template_:
        raise ValueError("The norms have another template, which they keep. Omit --template.")
    if source["registered"] and len(scans) > 1:
        raise click.UsageError("With --registered, SCAN is one directory.")
    if source.pop("registered"):
        study = context.load_study(Path(scans[0]), **source, registered=True, target=None)
    else:
        study = _load_people(context, scans, **source)
    study.inputs = study.inputs.add_files(model=model_path, template=context.template)
    context.check_force(report.check_assessment_directory(output, list(study.names), study.inputs))
    assessments = model.set_params(**context.resources).assess(study, progress=context.progress)

    for finding in assessments.findings:
        print_warning(finding)
    table = assessments.table
    notes = table.rename(columns={"scan": "name", "note": "reason"})
    has_figures = pd.Series([item.map is not None for item in assessments])
    warn_problems("These scans get no figures", notes[~has_figures])
    warn_problems("These scans have warnings", notes[has_figures & table["note"].ne("")])
    summary = table.loc[:, :"dimorphism_z"].round(2)  # type: ignore[misc]
    context.print_result(summary.to_string(index=False, na_rep="-", max_rows=_MAX_PRINTED_ROWS))
    settings = {"Norms": model_path.name}  # the command would name the other people's scans
    report.write_assessments(output, assessments, settings=settings, progress=context.progress)
    counts = f"{has_figures.sum():,} of {len(table):,} scans"
    context.print_result(
        f"Wrote {output / 'assessment.csv'}: figures for {counts}, and their pages"
    )


def _load_people(
    context: Context,
    arguments: Sequence[str],
    labels: Path,
    allow_confounds: bool,
    **options: object,
) -> Study:
    """Return a study of every scan in `arguments`. One that has no valid row gets a blank one."""
    listed, directories = list_scans(arguments)
    paths = list(dict.fromkeys(listed))
    # As in a study, the table's paths are matched to those within a directory.
    root = directories[0] if len(arguments) == len(directories) == 1 else None
    names = [(Path(path).relative_to(root) if root else Path(path)).as_posix() for path in paths]

    parsed = read_labels(labels, target=None, optional=["subject"], **options)  # type: ignore[arg-type]
    if "subject" not in parsed.table:
        parsed = parsed._replace(table=parsed.table.assign(subject=parsed.table["file"]))
    table, exclusions = join_labels(Listing(names, {}), parsed, None, only_listed=False)
    problems = pd.DataFrame(exclusions, columns=["kind", "name", "reason"])
    warn_problems("These scans have no valid row in the table", problems.query("kind == 'scan'"))
    table = table.set_index("file").reindex(names).reset_index(drop=True).assign(file=paths)
    study = Study(
        context.apply_corrections(paths),
        table.assign(subject=table["subject"].fillna(table["file"])),
        skip_bad=context.skip_bad,
        allow_confounds=allow_confounds,
        mm_per_unit=context.mm_per_unit,
    )
    study.inputs = Inputs.from_scans(paths, directories).add_files(
        label_table=labels, quality_table=context.quality
    )
    return study


def run_change(
    context: Context, paths: list[str], output: Path, region: str | None, same_person: bool
) -> None:
    """Measure the change between the two scans in `paths`, and write it."""
    region_path = Path(region) if region and Path(region).is_file() else None
    inputs = Inputs.from_scans(paths).add_files(
        quality_table=context.quality, template=context.template, region=region_path
    )
    context.check_force(report.check_change_directory(output, inputs))
    change = measure_change(
        *context.apply_corrections(paths),
        superimpose_on=region_path or (region.replace(",", " ").split() if region else None),
        same_person=same_person,
        template=context.template,
        mm_per_unit=context.mm_per_unit,
        **context.resources,
    )
    for finding in change.findings:
        print_warning(finding)
    regions = change.regions.loc[:, :"volume_ml"]  # type: ignore[misc]
    context.print_result(regions.to_string(index=False, na_rep="-", float_format="{:z.2f}".format))
    change = dataclasses.replace(change, inputs=inputs)
    report.write_change(output, change, settings=build_settings({}))
    limit = f"the detection limit is {change.detection_limit_mm:.2f} mm"
    context.print_result(f"Wrote {output / 'change.html'}, with tables and a map; {limit}")
