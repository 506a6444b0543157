"""Listing of the scan files in a directory, and of files in unsupported scan formats."""

import os
import re
import warnings
from pathlib import Path
from typing import NamedTuple

from skdsf.io import SUFFIXES, SUPPORTED_FORMATS, describe_unsupported_format
from skdsf.messages import format_problems

# Trash, snapshot and metadata directories, which hold deleted scans or files with their names.
_SYSTEM_DIRECTORY = re.compile(
    r"\..*|lost\+found"  # Linux and macOS, such as .Trash-1000
    r"|__macosx.*|network trash folder|temporary items"  # macOS
    r"|\$recycle\.bin|recycle[dr]|system volume information|found\.\d{3}|dfsrprivate"  # Windows
    r"|[#@]recycle(?:\.?bin)?|(?:network )?recycle[ _]bin|trashbox|[#@~]snapshots?"  # NAS devices
    r"|@(?:eadir|tmp|sharebin|sharesnap|recently-snapshot|transcode|__thumb|syno.*)",
    re.IGNORECASE,
)


class Listing(NamedTuple):
    """The files in a directory, as sorted relative paths with forward slashes."""

    scans: list[str]
    unreadable: dict[str, str]  # export instructions for each file in an unsupported format


def find_scans(folder: str | os.PathLike[str]) -> list[str]:
    """List the scan files in a directory and its subdirectories, without opening them.

    Parameters
    ----------
    folder : str or path-like
        The directory to search. Hidden files, and hidden, trash and system directories,
        are skipped.

    Returns
    -------
    list of str
        The sorted paths whose names end in one of `skdsf.io.SUFFIXES`.

    Warns
    -----
    UserWarning
        Lists the files in unsupported scan formats, with export instructions.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     for name in "a.PLY", "a.jpg", "b.obj.gz":
    ...         Path(directory, name).touch()
    ...     [Path(path).name for path in find_scans(directory)]
    ['a.PLY', 'b.obj.gz']
    """
    listing = list_directory(folder)
    if listing.unreadable:
        details = format_problems(listing.unreadable.items())
        warnings.warn(f"Some files are not used:\n{details}", stacklevel=2)
    return [str(Path(folder, name)) for name in listing.scans]


def list_directory(directory: str | os.PathLike[str]) -> Listing:
    """List `directory` recursively. Raise if it contains no scan in a supported format."""
    if not Path(directory).is_dir():
        raise NotADirectoryError(f"{os.fspath(directory)}: no such directory.")
    paths, visited = [], set()
    for parent, children, names in os.walk(directory, onerror=_raise_error, followlinks=True):
        if (real_path := Path(parent).resolve()) in visited:
            children.clear()
            continue
        visited.add(real_path)
        children[:] = sorted(name for name in children if not _SYSTEM_DIRECTORY.fullmatch(name))
        parts = Path(parent).relative_to(directory).parts
        paths += [(*parts, name) for name in names if not name.startswith(".")]

    files = ["/".join(parts) for parts in sorted(paths)]
    scans = [name for name in files if name.lower().endswith(SUFFIXES)]
    unreadable = {name: reason for name in files if (reason := describe_unsupported_format(name))}
    if not scans:
        details = f"\n{format_problems(unreadable.items())}" if unreadable else ""
        reason = f"no scans in a supported format ({SUPPORTED_FORMATS})"
        raise FileNotFoundError(f"{os.fspath(directory)}: {reason}.{details}")
    return Listing(scans, unreadable)


def _raise_error(error: OSError) -> None:
    raise error
