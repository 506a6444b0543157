"""Exports with a file for each scan, and their index: face meshes, and landmarks on the scans."""

import csv
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import xxhash
from numpy.typing import ArrayLike

from skdsf.io import (
    OutputTransaction,
    mesh_file_names,
    read_scan,
    write_csv,
    write_landmarks,
    write_registered_mesh,
)
from skdsf.study._inspection import SCAN_METRICS
from skdsf.study._study import Study
from skdsf.surface import (
    TEMPLATE_NAMES,
    FaceTemplate,
    Scan,
    ScanError,
    face_template,
    place_measured_landmarks,
)

INDEX_NAME = "scans.csv"


def read_export_index(directory: Path) -> dict[str, dict[str, str]]:
    """Return the row of each file in the index of an export; none if there is no such index."""
    if not (directory / INDEX_NAME).is_file():
        return {}
    lines = (directory / INDEX_NAME).read_text("utf-8-sig", errors="replace").splitlines()
    if lines[:1] not in (["file,scan"], ["file,scan,content"]):  # the user's table of that name
        return {}
    rows = {row["file"]: row for row in csv.DictReader(lines, restval="")}
    for row in rows.values():  # `write_csv` escapes a name that looks like a formula
        row["scan"] = re.sub(r"(^|;)'(?=[=+\-@])", r"\1", row["scan"])
    return rows


def list_file_names(scan_names: Iterable[str], suffix: str) -> list[str]:
    """Return the name of each scan's file in an export."""
    return [name.removesuffix(".ply") + suffix for name in mesh_file_names(scan_names)]


def iter_exported_files(directory: Path, template: FaceTemplate) -> Iterator[Path]:
    """Yield the files of a previous export to `directory` that the user has not replaced."""
    if not (index := read_export_index(directory)):
        return
    counts = {len(t.vertices) for t in (template, *map(face_template, TEMPLATE_NAMES))}
    for path in (path for path in directory.glob("*") if path.name in index):
        if "content" in index[path.name]:
            if _hash_file(path) == index[path.name]["content"]:
                yield path
        elif path.suffix == ".ply":
            with suppress(ScanError):
                if len(read_scan(path).vertices) in counts:
                    yield path


def check_unedited(paths: Iterable[Path], exported: Iterable[Path]) -> None:
    """Raise if one of the landmark files `paths` exists, but is not as it was `exported`."""
    if edited := sorted(filter(os.path.lexists, set(paths).difference(exported))):
        raise ValueError(
            f"{edited[0]} may hold your corrections, so it is never replaced. Choose another "
            "output directory."
        )


def stage_meshes(transaction: OutputTransaction, directory: Path, study: Study) -> None:
    """Write each face mesh of a checked study, with what ``registered=True`` needs of its scan."""
    files, triangles = list_file_names(study.names, ".ply"), study.template.triangles
    metrics = study.quality.assign(cropped=study.mesh_radius is not None)[SCAN_METRICS]
    rows = metrics.dropna(axis=1, how="all").to_dict("records")
    for file, vertices, mask, row in zip(files, study.meshes, study.measured, rows, strict=True):
        path = transaction.stage(directory / file)
        write_registered_mesh(path, Scan(vertices, triangles), mask, row)
    index = pd.DataFrame({"file": files, "scan": study.names})
    write_csv(transaction.stage(directory / INDEX_NAME), index)


def stage_landmarks(
    transaction: OutputTransaction,
    directory: Path,
    study: Study,
    suffix: str,
    extra: Mapping[str, ArrayLike] | None,
) -> None:
    """Write the measured landmarks of each scan of a checked study, in its own coordinates."""
    landmarks = place_measured_landmarks(study.meshes, study.measured, study.template, extra)
    files, digests = list_file_names(study.names, suffix), []
    for row, (scan, frame) in enumerate(zip(study.scans, study.frames, strict=True)):
        points = {name: frame.to_scan(np.float64(rows[row])) for name, rows in landmarks.items()}
        path = transaction.stage(directory / files[row])
        write_landmarks(path, points, scan if isinstance(scan, str | os.PathLike) else None)
        digests.append(_hash_file(path))
    index = pd.DataFrame({"file": files, "scan": study.names, "content": digests})
    write_csv(transaction.stage(directory / INDEX_NAME), index)


def _hash_file(path: Path) -> str:
    return f"h{xxhash.xxh3_64_hexdigest(path.read_bytes())}"  # the letter keeps it text in Excel
