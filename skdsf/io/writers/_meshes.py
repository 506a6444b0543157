"""Export of meshes, and their file names."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from skdsf.io._colored_scan import ColoredScan
from skdsf.io.readers import strip_scan_suffix
from skdsf.io.writers._encoders import MESH_FORMATS, encode_mesh
from skdsf.io.writers._paths import write_atomically
from skdsf.surface import Scan

_UNSAFE_IN_FILE_NAME = re.compile(r"[^\w.-]+")
_WINDOWS_DEVICE = re.compile(r"(?i)(?:con|prn|aux|nul|com\d|lpt\d)(?:\.|$)")
_MAX_NAME_BYTES = 200  # file systems allow 255


def write_mesh(path: str | os.PathLike[str], scan: Scan, colors: ArrayLike | None = None) -> None:
    """Write a scan as binary PLY, OBJ or GLB, which MeshLab, Blender and R open.

    Parameters
    ----------
    path : str or path-like
        Ends in ``.ply``, ``.obj`` or ``.glb``. The file is replaced atomically.
    scan : Scan
        A mesh or point cloud. PLY stores coordinates in single precision, or in double where
        that would move a vertex by more than a millionth of the scan's size; GLB always in single.
        A `ColoredScan` keeps its colours. Its textures are copied unchanged: into a GLB, or beside
        the other formats as ``texture-HASH.jpg`` or ``.png``.
    colors : array-like of shape (n_vertices, 3) or (n_vertices, 4), optional
        RGB or RGBA for each vertex: floats from 0 to 1, as matplotlib's colour maps give them,
        or integers from 0 to 255. They replace the scan's own.

    Examples
    --------
    >>> import tempfile
    >>> from skdsf.io import read_scan
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     write_mesh(f"{directory}/red.ply", Scan(np.eye(3), [[0, 1, 2]]), [[255, 0, 0]] * 3)
    ...     read_scan(f"{directory}/red.ply").triangles.tolist()
    [[0, 1, 2]]
    """
    file_format = Path(path).suffix.lower().removeprefix(".")
    if file_format not in MESH_FORMATS:
        raise ValueError(f"path must end in .ply, .obj or .glb, not {os.fspath(path)!r}.")
    content, files = encode_mesh(scan if colors is None else ColoredScan(scan, colors), file_format)
    for name, data in {**files, Path(path).name: content}.items():
        with write_atomically(Path(path).with_name(name)) as temporary_path:
            temporary_path.write_bytes(data)


def write_meshes(
    folder: str | os.PathLike[str],
    meshes: ArrayLike,
    triangles: ArrayLike,
    scans: Iterable[str | os.PathLike[str]],
    *,
    replace: bool = False,
) -> list[Path]:
    """Write one PLY file for each scan's mesh.

    Parameters
    ----------
    folder : str or path-like
        The output directory, created if missing. Each file is written atomically.
    meshes : array-like of shape (n_scans, n_vertices, 3)
        Such as `FaceMeshExtractor` returns.
    triangles : array-like of shape (n_triangles, 3)
        The triangles that the meshes share.
    scans : iterable of str or path-like
        The name of each scan, from which `mesh_file_names` derives the file name.
    replace : bool, default=False
        Replace files that exist, instead of raising.

    Returns
    -------
    list of Path
        The files, in the order of `scans`.

    Raises
    ------
    FileExistsError
        Before anything is written, if one of the files exists: it may be the scan itself.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     [path.name for path in write_meshes(directory, [np.eye(3)], [[0, 1, 2]], ["007/a.obj"])]
    ['007_a.ply']
    """
    meshes, paths = np.asarray(meshes), [Path(folder, name) for name in mesh_file_names(scans)]
    n_scans = len(paths)
    if meshes.ndim != 3 or len(meshes) != n_scans:
        raise ValueError(f"meshes must have shape ({n_scans}, n_vertices, 3), not {meshes.shape}.")
    if not replace and (existing := next(filter(os.path.lexists, paths), None)):
        raise FileExistsError(f"{existing}: the file exists. Choose an empty directory.")
    Path(folder).mkdir(parents=True, exist_ok=True)
    for path, vertices in zip(paths, meshes, strict=True):
        write_mesh(path, Scan(vertices, triangles, name=str(path)))
    return paths


def mesh_file_names(scans: Iterable[str | os.PathLike[str]]) -> list[str]:
    """Return a PLY file name for each scan, safe and distinct on every system.

    Parameters
    ----------
    scans : iterable of str or path-like
        Their names, with or without directories.

    Returns
    -------
    list of str
        Slashes, spaces and punctuation become ``_``. Case-insensitive duplicates get a numeric
        suffix.

    Examples
    --------
    >>> mesh_file_names(["007/smile.obj.gz", "../José.stl", "josé.ply"])
    ['007_smile.ply', 'José.ply', 'josé-2.ply']
    """
    stems = [_sanitize_stem(os.fspath(scan)) for scan in scans]
    reserved, counts, names = {stem.casefold() for stem in stems}, Counter[str](), []
    for stem in stems:
        key = stem.casefold()
        counts[key] += 1
        while counts[key] > 1 and f"{key}-{counts[key]}" in reserved:  # another scan's name
            counts[key] += 1
        names.append(f"{stem}.ply" if counts[key] == 1 else f"{stem}-{counts[key]}.ply")
    return names


def _sanitize_stem(name: str) -> str:
    stem = _UNSAFE_IN_FILE_NAME.sub("_", unicodedata.normalize("NFC", strip_scan_suffix(name)))
    # Keep the end of a long path. A leading dot hides a file, and a dash starts an option.
    stem = stem.encode()[-_MAX_NAME_BYTES:].decode(errors="ignore").lstrip("._-") or "scan"
    return f"scan_{stem}" if _WINDOWS_DEVICE.match(stem) else stem
