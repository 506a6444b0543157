"""Registered input: a directory of corresponding meshes, a TPS file, or an exported .npz file."""

import os
import zipfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from skdsf.io import parse_mesh_comments, parse_scan, read_bytes, read_tps
from skdsf.labels import Labels, Listing, list_directory, match_files
from skdsf.study import RegisteredMesh, read_export_index
from skdsf.surface import ScanError


class Archive:
    """The meshes at `path`, by the names that a label table gives them."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path)
        self._meshes = (
            {str(m.name): m for m in _read_file(self._path)} if Path(path).is_file() else {}
        )
        self._listing = Listing(list(self._meshes), {}) if self._meshes else list_directory(path)
        index = read_export_index(self._path)
        files = self._listing.scans
        self._files = {index[file]["scan"] if file in index else file: file for file in files}

    def list_meshes(self, labels: Labels | None = None) -> Listing:
        """List exported meshes by the names of their scans, unless `labels` lists their files."""
        names, files = list(self._files), self._listing.scans
        cells = labels.table["file"] if labels is not None and "file" in labels.table else []
        n_names, n_files = (sum(map(bool, match_files(paths, cells))) for paths in (names, files))
        if names == files or len(names) < len(files) or n_names < n_files:
            self._files = {}
            return self._listing
        return self._listing._replace(scans=sorted(names, key=lambda name: name.split("/")))

    def read_meshes(
        self, names: Sequence[str], exclusions: Sequence[str | None]
    ) -> list[RegisteredMesh]:
        """Return the mesh of each of `names`, which may have an error or an exclusion."""
        meshes: list[RegisteredMesh] = []
        for name, exclusion in zip(names, exclusions, strict=True):
            if exclusion:
                meshes.append(RegisteredMesh(name, exclusion=exclusion))
                continue
            mesh = self._meshes.get(name) or _read_mesh(self._path / self._files.get(name, name))
            if meshes and np.array_equal(mesh.triangles, meshes[-1].triangles):
                mesh = replace(mesh, triangles=meshes[-1].triangles)  # they share the memory
            meshes.append(mesh)
        return meshes


def _read_mesh(path: Path) -> RegisteredMesh:
    try:
        data = read_bytes(path)
        scan = parse_scan(data, path)
    except ScanError as error:
        return RegisteredMesh(path.name, error=error.reason)
    measured, metrics = parse_mesh_comments(data, len(scan.vertices))
    mesh = RegisteredMesh(path.name, scan.vertices.astype(np.float32), measured=measured)
    triangles = mesh.triangles if scan.triangles is None else scan.triangles
    return replace(mesh, triangles=triangles, metrics=metrics)


def _read_file(path: Path) -> list[RegisteredMesh]:
    match path.suffix.lower():
        case ".tps":
            return [RegisteredMesh(name, points) for name, points in read_tps(path).items()]
        case ".npz":
            return _read_npz(path)
    raise ValueError(
        f"{path}: registered input is a directory of meshes, a .tps file, or a .npz file of meshes "
        "or landmarks from skdsf extract."
    )


def _read_npz(path: Path) -> list[RegisteredMesh]:
    try:
        with path.open("rb") as file, np.load(file) as archive:
            arrays = dict(archive)
        names = arrays["scans"].tolist()
        points = arrays["features"].reshape(len(names), arrays["shape"][1], 3)
        if arrays["shape"].tolist() != list(points.shape):
            raise ValueError("not points")
    except EOFError, LookupError, TypeError, ValueError, zipfile.BadZipFile:
        raise ValueError(f"{path}: not a file of meshes or landmarks from skdsf extract.") from None
    if "triangles" in arrays:
        common = {"triangles": arrays["triangles"]}
    else:
        common = {"landmark_names": [n.removesuffix("_x") for n in arrays["feature_names"][::3]]}
    masks = arrays.get("measured", [None] * len(names))
    rows = zip(names, points, masks, strict=True)
    return [RegisteredMesh(name, row, measured=mask, **common) for name, row, mask in rows]
