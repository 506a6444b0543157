"""The files that a run reads, and the check that its output leaves them unchanged."""

import dataclasses
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Self

from skdsf.io.readers import SUFFIXES, iter_referenced_files


@dataclasses.dataclass(frozen=True, repr=False)
class Inputs:
    """The absolute paths of a run's inputs."""

    scans: tuple[Path, ...] = ()
    scan_directories: tuple[Path, ...] = ()  # these are searched recursively for scans
    files: tuple[tuple[str, Path], ...] = ()  # (role, path), such as that of the label table

    @classmethod
    def from_scans(cls, scans: Iterable[Any], directories: Iterable[Any] = ()) -> Self:
        """Return the inputs for those of `scans` and `directories` that are paths."""
        return cls(_select_paths(scans), _select_paths(directories))

    def add_files(self, **sources: Any) -> Self:
        """Return a copy with each of `sources` that is a path; its keyword is its role."""
        files = [(role, path) for role in sources for path in _select_paths([sources[role]])]
        return dataclasses.replace(self, files=(*self.files, *files))

    def check_outputs(self, paths: Iterable[Path]) -> None:
        """Raise if one of `paths` is an input, or would be listed among the scans."""
        paths = list(paths)
        meshes = {path.parent: path for path in paths if path.name.lower().endswith(SUFFIXES)}
        existing = {file_id: path for path in paths if (file_id := get_file_id(path))}
        if not (meshes or existing):
            return
        directory_ids, scans = self._walk_directories()
        parent_ids = set(map(get_file_id, {scan.parent for scan in self.scans})) - {None}
        for directory, path in meshes.items():
            if get_file_id(directory) in parent_ids or any(
                get_file_id(ancestor) in directory_ids for ancestor in _iter_ancestors(path)
            ):
                raise ValueError(
                    f"{path} is inside the scan directory, where it would later be read as a "
                    "scan. Choose an output path outside it."
                )
        for role, source in self._iter_files(scans) if existing else ():
            if (file_id := get_file_id(source)) in existing:
                raise ValueError(
                    f"{existing[file_id]} is {role}, and an input is never replaced. "
                    "Choose another output path."
                )

    def _walk_directories(self) -> tuple[set, set[Path]]:
        """Return the IDs of all scan directories and all scans, including unused ones."""
        directory_ids, scans = set(), set(self.scans)
        for root in self.scan_directories:
            for parent, children, names in root.walk(follow_symlinks=True):
                if (file_id := get_file_id(parent)) in directory_ids:
                    children.clear()
                directory_ids.add(file_id)
                children[:] = [name for name in children if not name.startswith(".")]
                scans.update(parent / name for name in names if name.lower().endswith(SUFFIXES))
        return directory_ids, scans

    def _iter_files(self, scans: Iterable[Path]) -> Iterator[tuple[str, Path]]:
        for role, path in self.files:
            yield f"the {role.replace('_', ' ')}", path
        for scan in scans:
            yield f"the scan {scan.name}", scan
            for path in iter_referenced_files(scan):
                yield f"a file that the scan {scan.name} refers to", path


def get_file_id(path: Path) -> tuple[int, int] | str | None:
    """Return a key that all spellings of a file and links to it share; None if it is absent."""
    try:
        status = path.stat()
    except OSError, ValueError:
        return None
    # Some network drives report an inode number of 0 for every file.
    return (status.st_dev, status.st_ino) if status.st_ino else str(path.resolve()).casefold()


def _iter_ancestors(path: Path) -> Iterator[Path]:
    """Yield the directories that contain `path`, as it is spelled and after resolving links."""
    yield from Path(os.path.normpath(path.absolute())).parents
    yield from Path(os.path.realpath(path.parent), path.name).parents


def _select_paths(sources: Iterable[Any]) -> tuple[Path, ...]:
    return tuple(Path(s).absolute() for s in sources if isinstance(s, str | os.PathLike))
