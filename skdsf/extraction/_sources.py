"""Scan sources (paths, `Scan` and trimesh objects), and the hashes of their content."""

import dataclasses
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xxhash
from cachetools import LRUCache
from numpy.typing import ArrayLike

from skdsf import io
from skdsf.extraction._cache import compute_hash
from skdsf.surface import FaceFrame, Scan, ScanError

# File timestamps can be as coarse as 2 s, so a second write within that interval is undetectable.
_TIMESTAMP_RESOLUTION_NS = 2_100_000_000
# Part of the format of quality.csv, which stores file digests: it must never change.
_DIGEST_SALT = "0.2.0"
_file_digests: LRUCache[tuple, str] = LRUCache(250_000)
_file_digests_lock = threading.Lock()


@dataclasses.dataclass(frozen=True, eq=False)
class ScanFile:
    """The path of a scan, with its guides and the corrections from its row of the quality table."""

    path: str
    nose_tip: ArrayLike | None = None
    frame: FaceFrame | None = None
    mm_per_unit: float | None = None
    content: str | None = None  # the shortened digest of the file when the row was written
    exclusion: str | None = None  # the reason for excluding it
    guides: dict[str, np.ndarray] | None = None

    def __fspath__(self) -> str:
        return self.path


class Content(NamedTuple):
    """A snapshot of a scan source."""

    digest: str  # a hash of the exact bytes or arrays that `load` parses
    stamp: tuple | None  # the file's metadata, if any later write would change it
    load: Callable[[], Scan]


def as_scan_list(scans: Any) -> list[Any]:
    """Return a list, array, Series or one-column DataFrame of scans as a plain list."""
    if is_path(scans) or _is_mesh(scans):
        raise ValueError("Expected a list of scans, but got one alone: pass [scan].")
    if hasattr(scans, "shape"):
        if len(scans.shape) != 1 and tuple(scans.shape[1:]) != (1,):
            raise ValueError(
                f"Expected one path or Scan a row, but got shape {scans.shape}: pass one column."
            )
        scans = scans.to_numpy().ravel() if hasattr(scans, "to_numpy") else scans.ravel()
        scans = scans.tolist()
    # A list of one-item rows is a column too.
    scan_list = [
        row[0] if isinstance(row, list | tuple) and len(row) == 1 else row for row in scans
    ]
    if not scan_list:
        raise ValueError("Expected at least one scan, but the list is empty.")
    return scan_list


def get_scan_name(source: Any, index: int) -> str:
    """Return the name of a scan for errors and tables."""
    if is_path(source):
        return os.fspath(source)
    return getattr(source, "name", None) or f"scan {index}"


def is_path(source: Any) -> bool:
    """Return whether a scan is given by its path."""
    return isinstance(source, str | os.PathLike)


def resolve_source(source: Any) -> Scan | ScanFile:
    """Return a `Scan`, or an absolute path, which is valid in any worker's directory."""
    if is_path(source):
        absolute_path = str(Path(source).absolute())
        if not isinstance(source, ScanFile):
            return ScanFile(absolute_path)
        if source.exclusion:
            raise ScanError(source.path, source.exclusion)
        return dataclasses.replace(source, path=absolute_path)
    if isinstance(source, Scan):
        return source
    if not _is_mesh(source):
        description = repr(source)[:60]
        raise ScanError(None, f"expected a path, a Scan or a trimesh object, not {description}.")
    mesh = source.to_geometry() if hasattr(source, "to_geometry") else source
    return Scan(mesh.vertices, getattr(mesh, "faces", None))


def read_source(source: Scan | ScanFile) -> Content:
    """Read a file once, so that its hash and its surface cannot come from two versions of it."""
    if isinstance(source, Scan):
        return Content(compute_hash(source.vertices, source.triangles), None, lambda: source)
    stamp = _get_file_stamp(source)
    data = io.read_bytes(source.path)
    key = f"{_DIGEST_SALT}{xxhash.xxh3_128_hexdigest(data)!r},{Path(source).suffixes[-2:]!r},"
    digest = xxhash.xxh3_128_hexdigest(key.encode())
    if not _matches_recorded_content(source, digest):
        raise ScanError(
            source.path,
            "the file has changed since its row of the quality table was written. Blank that "
            "row's content if the row still holds, or run the check again.",
        )

    def load_scan() -> Scan:
        scan = io.parse_scan(data, source.path).with_face(source.frame, source.nose_tip)
        return scan.with_guides(source.guides)

    return Content(digest, stamp if stamp == _get_file_stamp(source) else None, load_scan)


def get_cached_digest(source: Scan | ScanFile) -> str | None:
    """Return the hash that `read_source` would give, if that needs no file to be read."""
    if isinstance(source, Scan):
        return read_source(source).digest
    stamp = _get_file_stamp(source)
    with _file_digests_lock:
        digest = _file_digests.get(stamp) if stamp else None
    return digest if digest and _matches_recorded_content(source, digest) else None


def cache_digest(stamp: tuple, digest: str) -> None:
    """Store the hash of the file whose metadata is `stamp`, for `get_cached_digest`."""
    with _file_digests_lock:
        _file_digests[stamp] = digest


def shorten_digest(digest: str) -> str:
    """Return a prefix of `digest`, after a letter so that Excel does not parse it as a number."""
    return f"h{digest[:10]}"


def _matches_recorded_content(file: ScanFile, digest: str) -> bool:
    return file.content in (None, shorten_digest(digest))


def _is_mesh(source: Any) -> bool:
    return hasattr(source, "vertices") or hasattr(source, "to_geometry")


def _get_file_stamp(file: ScanFile) -> tuple | None:
    if file.path.lower().endswith(".gltf"):  # its vertices may lie in other files
        return None
    try:
        status = os.stat(file.path)  # noqa: PTH116 - every fold calls it for every scan
    except OSError, ValueError:  # reading the file reports the error
        return None
    times = status.st_mtime_ns, status.st_ctime_ns
    if time.time_ns() - max(times) < _TIMESTAMP_RESOLUTION_NS:
        return None
    return file.path, status.st_dev, status.st_ino, status.st_size, *times
