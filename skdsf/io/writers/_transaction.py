"""Replacement of a set of output files as a whole."""

import os
import shutil
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from types import TracebackType
from typing import Self

from skdsf.io.writers._inputs import Inputs


def check_outputs(paths: Iterable[Path], inputs: Inputs) -> None:
    """Raise unless each of `paths` can be written or deleted, without changing `inputs`."""
    paths = list(paths)
    inputs.check_outputs(paths)
    directories = set()
    for path in paths:
        if path.exists() and not path.is_file():
            raise ValueError(f"{path} exists and is not a file. Choose another output path.")
        directory = next(parent for parent in path.absolute().parents if parent.exists())
        try:
            if directory not in directories:
                tempfile.TemporaryFile(dir=directory).close()
                directories.add(directory)
        except OSError as error:
            raise type(error)(f"{path} cannot be written: {error.strerror}.") from None
        try:
            if path.exists() and not path.is_symlink():
                # Windows denies one of these while another program has the file open.
                path.open("r+b").close()
                path.rename(path)
        except PermissionError:
            raise PermissionError(
                f"{path} cannot be replaced: it is read-only, or open in another program. "
                "Close it, or choose another output path."
            ) from None


class OutputTransaction:
    """A context manager that stages files, and on success replaces a previous run's with them.

    All old files are moved away before the first new one is moved in, so even a killed process
    leaves no mixture. After an exception, the old files are restored. No other file is touched.

    Parameters
    ----------
    primary : Path
        The first new file to appear, and the last old one to disappear, such as an index.
    previous : iterable of Path
        The files of a previous run. Those that exist are replaced or deleted.
    inputs : Inputs
        The files that must not change.
    """

    def __init__(self, primary: Path, previous: Iterable[Path], inputs: Inputs) -> None:
        self._primary, self._inputs = primary, inputs
        self._previous = list(filter(os.path.lexists, [primary, *previous]))
        self._staged: dict[Path, Path] = {}  # by final path
        self._checkpoint: list[Path] = []
        self._work_directories: dict[Path, Path] = {}  # by output directory
        self._removable_directories: list[Path] = []  # if they are empty at the end

    def stage(self, path: Path) -> Path:
        """Return the temporary path at which to write the file `path`."""
        if path not in self._staged:
            self._staged[path] = self._get_work_path(path, "new")
        return self._staged[path]

    def set_checkpoint(self) -> None:
        """Commit the files staged so far even if a later step fails.

        After a `KeyboardInterrupt`, they are committed only if they replace no previous run.
        """
        self._checkpoint = list(self._staged)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, _type: type | None, error: BaseException | None, _traceback: TracebackType | None
    ) -> None:
        if isinstance(error, OSError):
            final_paths = {str(staged): str(path) for path, staged in self._staged.items()}
            if error.filename in final_paths:
                error.filename = final_paths[error.filename]
        try:
            if error is None:
                self._commit(list(self._staged))
            elif self._checkpoint and (isinstance(error, Exception) or not self._previous):
                self._commit(self._checkpoint)
                error.add_note("The tables were written, without the figures.")
        finally:
            for directory in self._work_directories.values():
                shutil.rmtree(directory, ignore_errors=True)
            _remove_empty_directories(self._removable_directories)

    def _commit(self, paths: list[Path]) -> None:
        paths = sorted(paths, key=self._primary.__ne__)
        old_paths = list(dict.fromkeys(filter(os.path.lexists, [*self._previous, *paths])))
        moves = [(path, self._get_work_path(path, "old")) for path in reversed(old_paths)]
        try:
            check_outputs([*paths, *old_paths], self._inputs)
            _move_files([*moves, *((self._staged[path], path) for path in paths)])
        except BaseException as error:
            # Keep the results if a file is locked, and the old files if the rollback failed.
            if isinstance(error, PermissionError) or any(os.path.lexists(b) for _, b in moves):
                directories = ", ".join(map(str, self._work_directories.values()))
                error.add_note(f"The files that could not be moved are in {directories}.")
                self._work_directories.clear()
            raise
        self._removable_directories += {path.parent for path in old_paths}

    def _get_work_path(self, path: Path, state: str) -> Path:
        """Return a path for `path` in a hidden directory, on the same file system."""
        directory = path.parent
        if directory not in self._work_directories:
            self._removable_directories += [p for p in path.parents if not p.exists()]
            self._work_directories[directory] = directory / f".{self._primary.name}.partial"
            shutil.rmtree(self._work_directories[directory], ignore_errors=True)  # a killed run's
        work_directory = self._work_directories[directory] / state
        work_directory.mkdir(parents=True, exist_ok=True)
        return work_directory / path.name


def _move_files(moves: list[tuple[Path, Path]]) -> None:
    """Rename each source to its target; after an exception, undo the completed renames."""
    started = []
    try:
        for source, target in moves:
            # Where file names ignore case, Age.csv may have been moved already, as age.csv.
            if os.path.lexists(source):
                started.append((source, target))
                source.replace(target)
    except BaseException:
        for source, target in reversed(started):
            if not os.path.lexists(source):
                target.replace(source)
        raise


def _remove_empty_directories(directories: Iterable[Path]) -> None:
    for directory in sorted(directories, reverse=True):
        with suppress(OSError):
            directory.rmdir()
