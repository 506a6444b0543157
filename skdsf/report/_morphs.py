"""The output directory of morphs: meshes, renders, and the table that lists them."""

import os
import re
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image
from tqdm.auto import tqdm

from skdsf.extraction import CacheLocation, as_scan_list, build_scan_error, get_scan_name
from skdsf.io import (
    MESH_FORMATS,
    Inputs,
    OutputTransaction,
    check_outputs,
    encode_mesh,
    mesh_file_names,
    write_csv,
)
from skdsf.morphometrics import check_amounts, fit_morph, select_effect
from skdsf.plotting import render_scan
from skdsf.runtime import run_jobs
from skdsf.surface import ScanError

MORPH_INDEX = "morphs.csv"
_VIEW_YAWS = {"front": 0, "oblique": 45, "profile": 90}
_FILE_COLUMNS = ["file", "materials", *_VIEW_YAWS]
_OUTPUT_NAME = re.compile(r"\w[\w.+-]*\.(?:obj|glb|ply|mtl|jpg|png)")
_MAX_STEM_BYTES = 100  # of the scan's name and of the term's, since a file name has both


def write_morphs(
    directory: str | os.PathLike[str],
    scans: Any,
    analysis: Any = None,
    term: str | None = None,
    amount: float | Sequence[float] = 1.0,
    *,
    nonallometric: bool = False,
    towards: Any = None,
    template: Any = None,
    mm_per_unit: float | None = None,
    file_format: str = "obj",
    views: Sequence[str] = ("front", "profile"),
    skip_bad: bool = False,
    replace: bool = False,
    inputs: Inputs | None = None,
    memory: CacheLocation = None,
    n_jobs: int | None = None,
    progress: bool = False,
) -> pd.DataFrame:
    """Write a mesh and renders for each scan and amount, and ``morphs.csv``, which lists them.

    Parameters
    ----------
    directory : str or path-like
        Created if it is missing. It must not be a scan's directory. After an error it is unchanged.
    scans : list of path or Scan
    analysis, term, amount, nonallometric, towards, template, mm_per_unit
        Those of `skdsf.morph_scan`.
    file_format : {"obj", "glb", "ply"}, default="obj"
        See `skdsf.io.write_mesh`. Textures are copied unchanged. OBJ and PLY keep the scan's
        vertices; GLB splits them at texture seams.
    views : sequence of {"front", "oblique", "profile"}, default=("front", "profile")
        The PNG renders, by `skdsf.plotting.render_scan`. A scan's amounts share one camera. They
        are orthographic, and 800 by 1,000 pixels.
    skip_bad : bool, default=False
        Give a scan that has no face, or that an amount would fold, one row with a ``note``.
    replace : bool, default=False
        Replace a previous run, with all the files that its table lists, instead of raising.
    inputs : Inputs, optional
        The files and directories that must not change. By default, those of `scans`.
    memory : path, optional
        A directory that caches the scans' face meshes between runs.
    n_jobs : int, optional
        Threads; -1 means all.
    progress : bool, default=False
        Show a progress bar on stderr.

    Returns
    -------
    DataFrame
        The table: ``scan``, ``term``, ``effect``, ``amount``, ``max_displacement_mm``, ``file``,
        ``materials`` (the files that it needs beside it), a column for each view, and ``note``.

    Examples
    --------
    >>> import tempfile
    >>> from skdsf.datasets import make_faces
    >>> scans = make_faces(1, random_state=0, n_triangles=5000, color=True).scans
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     write_morphs(directory, scans, towards="symmetry", views=[])["file"].tolist()
    ['face_0000_0_symmetry_+1.obj']
    """
    if file_format not in MESH_FORMATS:
        raise ValueError(f"file_format must be one of {MESH_FORMATS}, not {file_format!r}.")
    if not set(views) <= set(_VIEW_YAWS):
        raise ValueError(f"views must be a list of {tuple(_VIEW_YAWS)}, not {views!r}.")
    directory, scans, views = Path(directory), as_scan_list(scans), list(dict.fromkeys(views))
    effect = select_effect(analysis, term, nonallometric, towards, template)
    amounts = list(dict.fromkeys(check_amounts(amount)))
    names = [get_scan_name(scan, index) for index, scan in enumerate(scans)]
    stems = _make_stems(names, effect.name, amounts)
    suffixes = [f".{file_format}", *(f"_{view}.png" for view in views)]
    paths = [directory / f"{stem}{suffix}" for row in stems for stem in row for suffix in suffixes]
    previous, inputs = _list_previous_files(directory), inputs or Inputs.from_scans(scans)
    check_outputs([*previous, *paths], inputs)
    if not replace and (existing := next(filter(os.path.lexists, [*previous, *paths]), None)):
        raise FileExistsError(
            f"{existing} would be replaced. Choose another directory (--out), or pass "
            "replace=True (--force)."
        )
    transaction, lock = OutputTransaction(previous[0], previous, inputs), threading.Lock()

    def stage_file(name: str) -> Path:
        with lock:
            return transaction.stage(directory / name)

    def write_scan(index: int) -> list[dict]:
        labels = {"scan": names[index], "term": effect.name, "effect": effect.meaning}
        try:
            morph = fit_morph(scans[index], effect, mm_per_unit, memory)
            for value in amounts:
                morph.check_amount(value)
        except ScanError as error:
            return [labels | {"note": error.reason}]
        max_mm = morph.frame.mm_per_unit * np.linalg.norm(morph.displacement, axis=1).max()
        rows = []
        for value, stem in zip(amounts, stems[index], strict=True):
            scan = morph.apply_amount(value)
            content, materials = encode_mesh(scan, file_format)
            files = dict(zip(["file", *views], (stem + suffix for suffix in suffixes), strict=True))
            stage_file(files["file"]).write_bytes(content)
            for view in views:
                image = render_scan(scan, yaw=_VIEW_YAWS[view], frame=morph.frame)
                Image.fromarray(image).save(stage_file(files[view]))
            row = {"amount": value, "max_displacement_mm": round(abs(value) * max_mm, 3)}
            rows.append(labels | row | files | {"materials": " ".join(materials), "note": ""})
        for name, data in materials.items():  # the same for every amount
            stage_file(name).write_bytes(data)
        return rows

    with transaction:
        jobs = run_jobs(write_scan, [(k,) for k in range(len(scans))], n_jobs, use_backend=False)
        results = tqdm(jobs, "Morphing", len(scans), disable=not progress, unit="scan")
        columns = ["scan", "term", "effect", "amount", "max_displacement_mm", "file", "materials"]
        table = pd.DataFrame(
            [r for rows in results for r in rows], None, [*columns, *views, "note"]
        )
        errors = table.loc[table["note"] != "", ["scan", "note"]].to_numpy().tolist()
        if errors and (not skip_bad or len(errors) == len(scans)):
            advice = "To continue without them, pass skip_bad=True (--skip-bad)."
            raise build_scan_error(errors, len(scans), advice * (len(errors) < len(scans)))
        write_csv(stage_file(MORPH_INDEX), table)
    return table


def _make_stems(names: list[str], term: str, amounts: list[float]) -> list[list[str]]:
    """Return a distinct file name, without a suffix, for each scan and amount."""
    paths = [Path(name) for name in names]
    if len({path.name for path in paths}) == len(paths):
        paths = [Path(path.name) for path in paths]

    def shorten(name: str) -> str:
        return name.encode(errors="replace")[-_MAX_STEM_BYTES:].decode(errors="ignore")

    [label] = mesh_file_names([shorten(f"{term}.ply")])
    label = label.removesuffix(".ply").rstrip("_")
    texts = [np.format_float_positional(amount, trim="-", sign=True) for amount in amounts]
    stems = [name.removesuffix(".ply") for name in mesh_file_names(shorten(str(p)) for p in paths)]
    return [[f"{stem}_{label}_{text}" for text in texts] for stem in stems]


def _list_previous_files(directory: Path) -> list[Path]:
    """Return the path of the table, followed by those that an existing table lists."""
    index = directory / MORPH_INDEX
    if not index.is_file():
        return [index]
    try:
        table = pd.read_csv(index, dtype=str, keep_default_na=False)
    except ValueError:
        table = pd.DataFrame()
    if "max_displacement_mm" not in table:
        raise ValueError(f"{index} is not from a previous run. Choose another output directory.")
    names = " ".join(table.filter(_FILE_COLUMNS).to_numpy().ravel()).split()
    return [index, *(directory / n for n in dict.fromkeys(names) if _OUTPUT_NAME.fullmatch(n))]
