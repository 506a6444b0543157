"""The output directory of an analysis: tables, meshes, figures and an HTML report."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from skdsf.io import (
    Inputs,
    OutputTransaction,
    check_outputs,
    write_csv,
    write_mesh,
)
from skdsf.morphometrics import MODEL_FILE, Analysis
from skdsf.report._analysis_contents import iter_figures, iter_meshes, iter_tables, make_file_stems
from skdsf.report._analysis_views import stage_views
from skdsf.report._html import ALPHA, write_page
from skdsf.report._outputs import ANALYSIS_INDEX, list_report_files
from skdsf.report._print_figures import save_figures
from skdsf.surface import Scan

#: The entries that `write_analysis` creates.
ANALYSIS_ENTRIES = (
    "report.html",
    "explore.html",
    "subjects.csv",
    "terms.csv",
    "maps",
    "tables",
    "faces",
    "figures",
)


def write_analysis(
    folder: str | os.PathLike[str],
    analysis: Analysis,
    *,
    title: str = "Face size and shape",
    color_by: str | None = None,
    settings: Mapping[str, Any] | None = None,
    n_jobs: int | None = None,
) -> None:
    """Write an analysis as tables, meshes, figures and a report.

    :doc:`/analysis` has an overview. The report is one HTML file, with no script and no request to
    the network. It ends with a methods paragraph.

    Parameters
    ----------
    folder : str or path-like
        Created if it is missing. A previous report in it is replaced with all its files; other
        files are kept, and an input is never replaced. It must lie outside the scan directory.
    analysis : Analysis
        From `skdsf.analyze`.
    title : str, default="Face size and shape"
        The report's heading.
    color_by : str, optional
        The column of ``analysis.subjects`` that colours the plot of principal components.
    settings : dict, optional
        What a reader needs to repeat the study. Package versions are added.
    n_jobs : int, optional
        Threads that compress the figures; None means one and -1 all.

    Notes
    -----
    These files are in ``tables/``, if the analysis has their results. Their columns are those of
    the attributes of `skdsf.morphometrics.Analysis` and `skdsf.morphometrics.Dimorphism`.

    - ``size.csv``, ``allometry.csv``, ``allometry_maps.csv``: the ratio of sizes, and the total,
      allometric and non-allometric differences.
    - ``groups.csv``, ``angles.csv``, ``group_maps.csv``: the class difference within each category
      of another term that has up to 12, and their comparisons.
    - ``trajectories.csv``, ``trajectory_maps.csv``: the class difference along a numeric column.
    - ``scores.csv``, ``scans.csv``: each measure by class (such as ``sd_F``), and by scan.
    - ``distances.csv``, ``subject_distances.csv``, ``scan_distances.csv``: the distances, angles
      and ratios between landmarks.
    - ``effects.csv``, ``displacements.csv``, ``effect_maps.csv``: the meaning of each signed
      effect, its ``dx``, ``dy`` and ``dz`` at each vertex, and its map.
    - ``r2_maps.csv``, ``regions.csv``: each term's ``r2`` by vertex and by region.
    - ``asymmetry.csv``, ``asymmetry_map.csv``: directional and fluctuating asymmetry.
    - ``components.csv``, ``explained.csv``, ``loadings.csv``: the principal components.
    - ``stable.csv``: the vertices on which visits were superimposed.
    - ``left_out.csv``, ``files.csv``: the exclusions with their reasons, and the list of files.

    ``maps/`` has ``TERM.csv`` and ``TERM.ply``, such as ``sex_group.csv`` for ``sex:group``.
    ``faces/`` has the mean face, each class's mean, exaggerations with three times their
    difference, the shapes of three components, and ``model.npz``, which
    `skdsf.morphometrics.read_shape_model` reads. With ``color=True`` in `skdsf.analyze`, the means
    are also textured GLB files.

    Figures draw labels literally. Characters that matplotlib's font lacks come from the installed
    Noto Sans CJK, which the page embeds, and then from system fonts. Any others are transliterated
    in brackets, and the report lists them. A PDF that needs a second font embeds it as Type 3.

    Examples
    --------
    >>> import tempfile
    >>> import skdsf
    >>> faces = skdsf.datasets.make_faces(6, random_state=0, n_triangles=5000)
    >>> study = skdsf.Study(faces.scans, pd.DataFrame({"subject": range(6), "age": faces.age}))
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     write_analysis(directory, skdsf.analyze(study, "age", n_permutations=19))
    ...     sorted(os.listdir(f"{directory}/maps"))
    ['age.csv', 'age.ply']
    """
    directory = Path(folder)
    previous = check_analysis_directory(directory, analysis.inputs)
    with OutputTransaction(directory / ANALYSIS_INDEX, previous, analysis.inputs) as transaction:
        stage_analysis(transaction, directory, analysis, title, settings or {}, n_jobs, color_by)


def check_analysis_directory(directory: Path, inputs: Inputs) -> list[Path]:
    """Raise if an analysis cannot be written to `directory`; return a previous report's files."""
    previous, subjects = list_report_files(directory), directory / "subjects.csv"
    names = ["report.html", "explore.html", "subjects.csv", "terms.csv", ANALYSIS_INDEX]
    names += ["maps/TERM.ply", "faces/mean.ply"]  # one in each directory that gets meshes
    check_outputs([*previous, *(directory / name for name in names)], inputs)
    if subjects.exists() and subjects not in previous and "label_table" not in dict(inputs.files):
        raise ValueError(
            f"{subjects} is not from a previous analysis, and may be the source of the labels. "
            "Move it, or choose another output directory."
        )
    return previous


def stage_analysis(
    transaction: OutputTransaction,
    directory: Path,
    analysis: Analysis,
    title: str,
    settings: Mapping[str, Any],
    n_jobs: int | None,
    color_by: str | None = None,
) -> None:
    """Write the files of `write_analysis` as a part of `transaction`."""
    names = [ANALYSIS_INDEX]
    index = transaction.stage(directory / ANALYSIS_INDEX)

    def stage_file(name: str) -> Path:
        names.append(name)
        return transaction.stage(directory / name)

    for name, table in iter_tables(analysis):
        write_csv(stage_file(name), table)
    write_csv(index, pd.DataFrame({"file": names}))
    transaction.set_checkpoint()
    analysis.model.write(stage_file(MODEL_FILE))
    triangles = analysis.template.triangles if len(analysis.template.triangles) else None
    for name, vertices, colors in iter_meshes(analysis):
        write_mesh(stage_file(name), Scan(vertices, triangles), colors)
    stage_views(analysis, title, stage_file)
    images = save_figures(iter_figures(analysis, color_by), stage_file, n_jobs)
    write_page(
        stage_file("report.html"),
        "analysis.html",
        title=title,
        analysis=analysis,
        make_file_stems=make_file_stems,
        images=images,
        alpha=ALPHA,
        excluded=analysis.excluded,
        findings=analysis.findings,
        warnings=analysis.warnings,
        settings=settings,
    )
    write_csv(index, pd.DataFrame({"file": names}))
