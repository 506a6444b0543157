"""Reading a scan file: size limits, decompression and error reporting."""

import codecs
import errno
import gzip
import io
import json
import os
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath

import numpy as np

from skdsf.io.readers._formats import get_reader
from skdsf.io.readers._gltf import embed_buffers
from skdsf.io.readers._limits import MAX_DECOMPRESSED_BYTES
from skdsf.io.readers._mesh import to_scan
from skdsf.io.readers._validation import FormatError, TruncationError
from skdsf.surface import Scan, ScanError

MAX_BYTES = 4_000_000_000
"""The maximum size of a scan file, in bytes."""

GZIP_MAGIC = b"\x1f\x8b\x08"
_CHUNK_BYTES = 2**20
_SAMPLE_BYTES = 4096
# These errors mean an invalid path. Any other OSError is a system error, not a ScanError.
_PATH_ERRNOS = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG)


def read_scan(path: str | os.PathLike[str]) -> Scan:
    r"""Read a mesh, point cloud or range image, in the file's own units.

    The case-insensitive suffix selects the format: see `SUFFIXES`. Polygons are triangulated,
    scene nodes are transformed and concatenated, and missing vertices are dropped with their
    triangles. No other file is opened, except the buffers of a .gltf file in its own directory.

    Parameters
    ----------
    path : str or path-like
        A PLY, OBJ, STL, OFF, glTF, VTK, VRML, PCD, XYZ, FRGC or Bosphorus file, gzipped or not.

    Returns
    -------
    Scan
        Its name is `path`. No colour is read: see `read_colored_scan`.

    Raises
    ------
    ScanError
        If the file is missing, corrupt, unsupported or larger than the size limits.
    OSError, MemoryError, ImportError
        On a system error, such as a disk failure or a missing optional dependency.

    Notes
    -----
    - Text may be UTF-8, UTF-16 or UTF-32. PLY, OBJ, STL, OFF and XYZ may have any line ending, and
      decimal commas.
    - PLY is text, or binary in either byte order, with polygons, triangle strips or only points.
    - OBJ: every object and group is read. Faces with under three vertices are skipped.
    - glTF: the default scene is read, with its transforms, morph weights and skins applied.
    - VRML: face sets and point sets are read. Spheres, boxes and lines are ignored as markers.
    - XYZ is delimited by spaces, tabs, commas or semicolons. Titles, a first column of row names or
      consecutive numbers, and further columns are skipped. A header that names x, y and z selects
      those columns.
    - VTK: polygons, strips, points and the surface of an unstructured grid are read. VTK can crash
      on corrupt input, so it runs in a subprocess, with a timeout of 120 s plus 6 s per MB.

    A count in a header is checked against the size limits and the file's length before allocation.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = pathlib.Path(directory, "square.obj")
    ...     _ = path.write_text("v 0 0 0\nv 1 0 0\nv 1 1 0\nv 0 1 0\nf 1 2 3 4\n")
    ...     read_scan(path).triangles.tolist()
    [[0, 1, 2], [0, 2, 3]]
    """
    return parse_scan(read_bytes(path), path)


def read_bytes(path: str | os.PathLike[str]) -> bytes:
    r"""Return the bytes that determine a scan's geometry: the first step of `read_scan`.

    A hash of these bytes matches the result of `parse_scan` even if the file changes meanwhile.

    Parameters
    ----------
    path : str or path-like
        A file whose name ends in one of `SUFFIXES`.

    Returns
    -------
    bytes
        The file's content. The external buffers of a .gltf file are embedded.

    Raises
    ------
    ScanError
        If the file is missing, unsupported or too large.
    OSError, MemoryError
        On a system error.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = pathlib.Path(directory, "point.xyz")
    ...     _ = path.write_bytes(b"1 2 3")
    ...     read_bytes(path)
    b'1 2 3'
    """
    with _convert_errors(path):
        if not stat.S_ISREG(Path(path).stat().st_mode):
            raise FormatError("not a regular file. For a directory, use datasets.load_scans.")
        get_reader(path)
        _check_size(Path(path).stat().st_size)
        data = Path(path).read_bytes()
        if os.fspath(path).lower().endswith((".gltf", ".gltf.gz")):
            return _embed_buffer_files(data, Path(path).parent)
        return data


def parse_scan(data: bytes, path: str | os.PathLike[str]) -> Scan:
    """Parse the bytes of a scan file: the second step of `read_scan`.

    Parameters
    ----------
    data : bytes
        As returned by `read_bytes`.
    path : str or path-like
        Gives the format and the scan's name. It is not opened.

    Returns
    -------
    Scan

    Raises
    ------
    ScanError
        If the bytes are corrupt, unsupported or larger than the size limits.

    Examples
    --------
    >>> parse_scan(b"1 2 3", "point.xyz")
    <Scan 'point.xyz': 1 vertices, 0 triangles>
    """
    with _convert_errors(path):
        reader = get_reader(path)
        # Overflow and NaN in a corrupt file become missing vertices.
        with np.errstate(all="ignore"):
            return to_scan(reader(decode_content(data)), os.fspath(path))


@contextmanager
def _convert_errors(path: str | os.PathLike[str]) -> Iterator[None]:
    """Add `path` to every error, and convert only content and path errors to `ScanError`."""
    name = os.fspath(path)
    try:
        yield
    except FormatError as error:
        raise ScanError(name, str(error)) from None
    except MemoryError as error:
        raise MemoryError(f"{name}: out of memory. Free memory, or run fewer jobs.") from error
    except OSError as error:
        if error.errno in _PATH_ERRNOS and error.filename == str(Path(name)):
            raise ScanError(name, "no such file. Check the path.") from None
        if error.errno is None:
            raise type(error)(f"{name}: {error}") from error
        if error.filename is None:
            error.filename = name
        raise


def _check_size(n_bytes: int) -> None:
    if n_bytes > MAX_BYTES:
        raise FormatError(f"the file is larger than {MAX_BYTES / 1e9:g} GB. Decimate it.")


def resolve_reference(directory: Path, name: str) -> Path | None:
    """Return the path of a file that a scan names, or None if it is not under `directory`."""
    relative = PureWindowsPath(name)  # accepts both path separators
    # Validate the name first, because resolving a UNC path opens a network connection.
    if relative.anchor or ":" in name or ".." in relative.parts:
        return None
    path = directory.joinpath(*relative.parts)
    return path if Path(os.path.realpath(path)).is_relative_to(directory.resolve()) else None


def _embed_buffer_files(data: bytes, directory: Path) -> bytes:
    """Return glTF `data` with its external buffers, which must be in `directory`, embedded."""
    n_bytes = len(data)

    def read_buffer(name: str) -> bytes:
        nonlocal n_bytes
        path = resolve_reference(directory, name)
        if path is None:
            raise FormatError(
                f"it names a file outside its folder, {name!r:.200}. Export it as one .glb file."
            )
        try:
            status = path.stat()
        except OSError as error:
            if error.errno not in _PATH_ERRNOS:
                raise
            status = None
        if status is None or not stat.S_ISREG(status.st_mode):
            raise FormatError(f"the buffer file {name!r:.200} is missing. Copy it too.")
        n_bytes += status.st_size
        _check_size(n_bytes)
        return path.read_bytes()

    return embed_buffers(decode_content(data), read_buffer)


def decode_content(data: bytes) -> bytes:
    """Return a file's content without compression or a byte-order mark, with text as UTF-8."""
    if data.startswith(GZIP_MAGIC):  # VRML is often gzipped without a .gz
        data = _decompress(data)
    if not data:
        raise FormatError("the file is empty. Copy or export it again.")
    encoding = json.detect_encoding(data)  # from the first four bytes, for any text
    if not encoding.startswith("utf-8") and _is_text(data[:_SAMPLE_BYTES], encoding):
        return data.decode(encoding, errors="replace").encode()
    return data.removeprefix(codecs.BOM_UTF8)


def _is_text(sample: bytes, encoding: str) -> bool:
    """Distinguish text from a binary format that starts like it, such as STL with a title."""
    text = sample.decode(encoding, errors="replace")
    return "\0" not in text and 2 * sum(map(str.isascii, text)) > len(text)


def _decompress(data: bytes) -> bytes:
    output = io.BytesIO()
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(data)) as stream:
            while output.write(stream.read(_CHUNK_BYTES)):
                if output.tell() > MAX_DECOMPRESSED_BYTES:
                    limit = f"{MAX_DECOMPRESSED_BYTES / 1e9:g} GB"
                    raise FormatError(f"the decompressed size exceeds {limit}. Decimate it.")
    except EOFError:
        raise TruncationError("compressed data") from None
    except gzip.BadGzipFile, zlib.error:
        raise FormatError("the compressed data is corrupt. Copy it again.") from None
    return output.getvalue()
