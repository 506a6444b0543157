"""The output directories of `assess` and `change`: tables, maps and printable pages."""

import csv
import io
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from tqdm.auto import tqdm

from skdsf import plotting
from skdsf.io import (
    Inputs,
    OutputTransaction,
    check_outputs,
    mesh_file_names,
    write_csv,
    write_mesh,
)
from skdsf.morphometrics import Assessment, Assessments, Change
from skdsf.report._explorer import write_explorer
from skdsf.report._html import ALPHA, to_data_url, write_page
from skdsf.surface import FaceTemplate, Scan

_CHANGE_FILES = (
    "regions.csv",
    "map.csv",
    "landmarks.csv",
    "map.ply",
    "change.html",
    "explore.html",
)
_TABLE, _EXPLORER = "assessment.csv", "explore.html"
_PAGE = re.compile(r"assessments/\w[\w.-]*\.html")
_PAGE_SUFFIXES = (".html", ".csv", ".ply")
_DPI = 150


def write_change(
    directory: str | os.PathLike[str], change: Change, *, settings: Mapping[str, Any] | None = None
) -> None:
    """Write a change as tables, a coloured mesh and a page. :doc:`/individual` lists the files.

    Parameters
    ----------
    directory : str or path-like
        Created if it is missing. It must not be that of either scan.
    change : Change
        From `skdsf.measure_change`.
    settings : dict, optional
        What a reader needs to repeat the measurement. Package versions are added.

    Examples
    --------
    >>> import tempfile
    >>> from skdsf import datasets, measure_change
    >>> scan = datasets.make_faces(1, random_state=0).scans[0]
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     write_change(directory, measure_change(scan, scan))
    ...     pd.read_csv(f"{directory}/regions.csv").columns.tolist()[:3]
    ['region', 'mean_change_mm', 'volume_ml']
    """
    paths = check_change_directory(Path(directory), change.inputs)
    with OutputTransaction(paths[0], paths, change.inputs) as transaction:
        files = {path.name: transaction.stage(path) for path in paths}
        for name in "regions", "map", "landmarks":
            write_csv(files[f"{name}.csv"], getattr(change, name))
        _write_map_mesh(files["map.ply"], change.map, "change_mm", change.template)
        meshes = [change.map[["x", "y", "z"]], change.after]
        slider: dict = {"positions": [0, 1], "position_label": "before to after", "start": 0}
        values = change.map["change_mm"]
        limit = plotting.compute_color_limit(values)
        surface_map = plotting.SurfaceMap(
            "change", meshes, values, "change (mm)", limit=limit, **slider
        )
        write_explorer(
            files[_EXPLORER],
            [surface_map],
            change.template.triangles,
            title="Change between two scans",
        )
        write_page(
            files["change.html"],
            "change.html",
            title="Change between two scans",
            change=change,
            image=_encode_figure(plotting.plot_change(change, fig=Figure())),
            findings=change.findings,
            excluded=None,
            warnings=None,
            settings=settings or {},
        )


def check_change_directory(directory: Path, inputs: Inputs) -> list[Path]:
    """Raise if a change cannot be written to `directory`; return the paths of its files."""
    paths = [directory / name for name in _CHANGE_FILES]
    check_outputs(paths, inputs)
    return paths


def write_assessments(
    directory: str | os.PathLike[str],
    assessments: Assessments,
    *,
    settings: Mapping[str, Any] | None = None,
    progress: bool = False,
) -> None:
    """Write a table of assessments, and each scan's page and map, as :doc:`/individual` lists.

    ``assessment.csv`` is ``assessments.table``, with the path of each scan's ``page``. Beside the
    page are its `Assessment`'s ``map`` as CSV, and a coloured PLY.

    Parameters
    ----------
    directory : str or path-like
        Created if it is missing. Previous assessments in it are replaced, and other files are kept.
        It must lie outside the scan directory.
    assessments : Assessments
        From `skdsf.NormativeModel.assess`.
    settings : dict, optional
        What a reader needs to repeat the assessment. Package versions are added.
    progress : bool, default=False
        Show a progress bar on stderr.

    Examples
    --------
    >>> import tempfile
    >>> from skdsf import NormativeModel, datasets
    >>> faces = datasets.make_faces(14, random_state=0, n_triangles=5000)
    >>> table = pd.DataFrame({"scan": faces.scans, "age": faces.age, "file": range(14)})
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     write_assessments(directory, NormativeModel("age").fit(table).assess(table[:1]))
    ...     sorted(os.listdir(f"{directory}/assessments"))
    ['0.csv', '0.html', '0.ply']
    """
    root, names = Path(directory), [item.name for item in assessments]
    paths = check_assessment_directory(root, names, assessments.inputs)
    pages = _list_pages(names)
    with OutputTransaction(root / _TABLE, paths, assessments.inputs) as transaction:
        write_csv(transaction.stage(root / _TABLE), assessments.table.assign(page=pages))
        transaction.set_checkpoint()
        for page, item in zip(pages, tqdm(assessments, "Pages", disable=not progress), strict=True):
            path = root / page
            if item.map is not None:
                write_csv(transaction.stage(path.with_suffix(".csv")), item.map)
                mesh_path = transaction.stage(path.with_suffix(".ply"))
                _write_map_mesh(mesh_path, item.map, "deviation_mm", item.template)
            _write_assessment_page(transaction.stage(path), item, assessments, settings or {})
        if mapped := [item for item in assessments if item.map is not None]:
            maps, triangles = map(_build_surface_map, mapped), mapped[0].template.triangles
            write_explorer(
                transaction.stage(root / _EXPLORER), maps, triangles, title="Assessments"
            )


def _build_surface_map(assessment: Assessment) -> plotting.SurfaceMap:
    """Return the deviations, with a slider from the expected face to the person's and beyond."""
    table, expected = assessment.map, assessment.expected
    assert table is not None
    assert expected is not None
    meshes = [expected, 2 * table[["x", "y", "z"]].to_numpy() - expected]
    slider: dict = {"positions": [0, 2], "position_label": "expected (0) to observed (1)"}
    return plotting.SurfaceMap(
        assessment.name, meshes, table["deviation_mm"], "deviation (mm)", table["p"], **slider
    )


def check_assessment_directory(directory: Path, names: list[str], inputs: Inputs) -> list[Path]:
    """Raise if scans `names` cannot be assessed in `directory`; return the paths to replace."""
    pages, table = _list_pages(names), directory / _TABLE
    if table.is_file():
        with table.open(encoding="utf-8-sig", errors="replace", newline="") as file:
            pages += filter(
                _PAGE.fullmatch, (row.get("page") or "" for row in csv.DictReader(file))
            )
    paths = [(directory / page).with_suffix(suffix) for page in pages for suffix in _PAGE_SUFFIXES]
    check_outputs(paths := list(dict.fromkeys([table, directory / _EXPLORER, *paths])), inputs)
    return paths


def _list_pages(names: list[str]) -> list[str]:
    """Return each scan's page, named by its path without the directories that all scans share."""
    parts = [Path(name).parts or ("",) for name in map(str, names)]
    n_shared = len(os.path.commonprefix([part[:-1] for part in parts]))  # noqa: RUF071 - of tuples
    meshes = mesh_file_names("/".join(part[n_shared:]) for part in parts)
    return [f"assessments/{name.removesuffix('.ply')}.html" for name in meshes]


def _write_assessment_page(
    path: Path, assessment: Assessment, assessments: Assessments, settings: Mapping[str, Any]
) -> None:
    figures = {}
    if assessment.map is not None:
        figures["deviations"] = plotting.plot_deviations(assessment, alpha=ALPHA, fig=Figure())
        if charts := assessments.compute_charts(assessment):
            figures["charts"] = plotting.plot_growth_charts(assessment, charts)
    write_page(
        path,
        "assessment.html",
        title=path.stem,
        assessment=assessment,
        reference=assessments.reference,
        images={name: _encode_figure(figure) for name, figure in figures.items()},
        alpha=ALPHA,
        findings=[*assessments.findings, *filter(None, [assessment.note])],
        excluded=None,
        warnings=None,
        settings=settings,
    )


def _write_map_mesh(path: Path, table: pd.DataFrame, column: str, template: FaceTemplate) -> None:
    face = table[["x", "y", "z"]].to_numpy()
    write_mesh(
        path, Scan(face, template.triangles), plotting.color_deviations(table, column, template)
    )


def _encode_figure(figure: Figure) -> str:
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=_DPI)
    return to_data_url(png.getvalue())
