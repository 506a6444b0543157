"""Matching of landmark files to scans, as guides for their face meshes."""

import os
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from skdsf.extraction import ScanFile
from skdsf.io import LANDMARK_SUFFIXES, read_landmarks
from skdsf.labels import normalize_text
from skdsf.study import list_file_names, read_export_index

_MESHLAB_ENDING = "_picked_points"  # MeshLab adds it to the name of the mesh
_MAX_EXAMPLES = 5


def add_guides(
    scans: Iterable[str | os.PathLike[str]], guides: str | os.PathLike[str]
) -> list[ScanFile]:
    """Attach to scan files the landmarks that you placed or corrected on them.

    Each face mesh then follows those points. A scan without a file of guides is fitted as usual.

    Parameters
    ----------
    scans : list of paths
        Any overrides from `correct_scans` are kept.
    guides : str or path-like
        A directory of ``.mrk.json`` files from 3D Slicer or ``.pp`` files from MeshLab, or one
        such file. Each is named as `skdsf.extract` names it: ``007_a.pp`` for ``007/a.obj``.

    Returns
    -------
    list of path-like
        Accepted wherever scans are.

    Examples
    --------
    >>> import tempfile
    >>> from skdsf.io import write_landmarks
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     write_landmarks(f"{directory}/a.pp", {"stomion": [0, -35, -19]})
    ...     [scan.guides for scan in add_guides(["scans/a.ply", "scans/b.ply"], directory)]
    [{'stomion': array([  0., -35., -19.])}, None]
    """
    files = [scan if isinstance(scan, ScanFile) else ScanFile(os.fspath(scan)) for scan in scans]
    matches = match_guides([file.path for file in files], Path(guides))
    return [attach_guides(file, matches) for file in files]


def attach_guides(file: ScanFile, matches: dict[str, Path]) -> ScanFile:
    """Return `file` with the guides that `match_guides` found for it, if any."""
    if file.path not in matches:
        return file
    return replace(file, guides=read_landmarks(matches[file.path], file.path) or None)


def match_guides(paths: list[str], guides: Path) -> dict[str, Path]:
    """Return the file of guides of each of the scans `paths` that has one."""
    if not guides.exists():
        raise FileNotFoundError(f"{guides}: no such directory of guides.")
    files = sorted(guides.glob("[!.]*")) if guides.is_dir() else [guides]
    files = [file for file in files if file.name.lower().endswith(LANDMARK_SUFFIXES)]
    index = read_export_index(guides if guides.is_dir() else guides.parent)
    files_by_key = defaultdict(list)
    for file in files:
        files_by_key[_get_guide_key(file, index)].append(file)

    scans_by_file = defaultdict(list)
    for path in dict.fromkeys(paths):
        candidates = next((c for c in _iter_candidates(path, files_by_key) if c), [])
        if len(candidates) > 1:
            raise ValueError(f"{candidates[0]} and {candidates[1]} both guide {path}. Keep one.")
        for file in candidates:
            scans_by_file[file].append(path)
    if not scans_by_file:
        raise ValueError(
            f"{guides} has no .mrk.json or .pp file that is named after one of these scans."
        )
    if unused := [f.name for f in files if f not in scans_by_file and f.name not in index]:
        examples = ", ".join(unused[:_MAX_EXAMPLES])
        message = f"{len(unused)} files of guides match no scan, and are not used: {examples}."
        warnings.warn(message, stacklevel=3)
    return {_select_scan(file, scans): file for file, scans in scans_by_file.items()}


def _get_guide_key(file: Path, index: dict[str, dict[str, str]]) -> str:
    """Return the path of the scan that `file` was exported for, or else its own stem."""
    if file.name in index:
        return normalize_text(index[file.name]["scan"]).replace("\\", "/").lstrip("/")
    stem = normalize_text(file.name).removesuffix(".pp").removesuffix(".mrk.json")
    return list_file_names([stem.removesuffix(_MESHLAB_ENDING)], "")[0]


def _iter_candidates(path: str, files_by_key: dict[str, list[Path]]) -> Iterator[list[Path]]:
    """Yield the files that are named after each suffix of `path`, from the longest."""
    parts = normalize_text(Path(path).absolute().as_posix()).lstrip("/").split("/")
    for start in range(len(parts)):
        name = "/".join(parts[start:])
        keys = dict.fromkeys([name, *list_file_names([name], "")])
        yield [file for key in keys for file in files_by_key.get(key, [])]


def _select_scan(file: Path, scans: list[str]) -> str:
    """Return the scan that is above all the others, since deeper ones have longer file names."""
    first, *others = sorted(scans, key=lambda scan: len(Path(scan).absolute().parts))
    for other in others:
        if Path(first).absolute().parent not in Path(other).absolute().parent.parents:
            raise ValueError(f"{file} could guide {first} or {other}. Rename it and its scan.")
    return first
