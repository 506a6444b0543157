"""PCD, the Point Cloud Library's format, read with pypcd4."""

import io
import re
import struct
from typing import Any

import numpy as np

from skdsf.io.readers._limits import MAX_DECOMPRESSED_BYTES, MAX_VERTICES
from skdsf.io.readers._mesh import Mesh
from skdsf.io.readers._tokenizer import tokenize
from skdsf.io.readers._validation import FormatError, TruncationError, check_count

_END_OF_HEADER = re.compile(rb"\nDATA[ \t]++\w++[ \t\r]*+\n")
_MAX_HEADER_BYTES = 100_000
_MAX_COLUMNS = 10_000


def read_pcd(data: bytes) -> Mesh:
    """Return the point cloud in a PCD file: text, binary or compressed."""
    end = _END_OF_HEADER.search(data, 0, _MAX_HEADER_BYTES)
    if end is None:
        raise FormatError("no complete PCD header. Check its format, or export it again.")
    try:
        header = _parse_header(data[: end.end()])
        read = _read_text_points if header.data == "ascii" else _read_binary_points
        return Mesh(read(header, data[end.end() :]))
    except (LookupError, RuntimeError, TypeError, ValueError, struct.error) as error:
        reason = " ".join(str(error).split())
        raise FormatError(f"invalid PCD ({reason:.120}). Export it again.") from error


def _parse_header(text: bytes) -> Any:
    from pypcd4 import MetaData

    lines = [line.strip() for line in text.decode(errors="replace").splitlines()]
    fields = [name for line in lines if line.startswith("FIELDS") for name in line.split()[1:]]
    # pypcd4 truncates the field list at punctuation, as in Roughness_(2), so names are replaced.
    names = [name if name in ("x", "y", "z") else f"field{i}" for i, name in enumerate(fields)]
    # pypcd4 requires version 0.7. Older versions differ only in that COUNT is optional.
    lines = [line for line in lines if not line.startswith(("VERSION", "FIELDS"))]
    header = MetaData.parse_header(
        ["COUNT" + " 1" * len(names), " ".join(["FIELDS", *names]), *lines]
    )
    if not len(names) == len(header.size) == len(header.type) == len(header.count):
        raise FormatError("FIELDS, SIZE, TYPE and COUNT differ in length. Export it again.")
    check_count(header.points, "points", MAX_VERTICES)
    check_count(sum(header.count), "columns", _MAX_COLUMNS)
    if not set(header.build_dtype().names) >= set("xyz"):
        raise FormatError("the points have no x, y and z fields. Export it again.")
    return header


def _read_text_points(header: Any, body: bytes) -> np.ndarray:
    # Unlike pypcd4, the tokenizer accepts any whitespace and reports the invalid line.
    columns, lines = header.build_dtype().names, tokenize(body)
    if len(lines.starts) < header.points:
        raise TruncationError("point list")
    if len(lines.starts) > header.points:
        raise FormatError(f"more than the {header.points:,} declared points. Export it again.")
    lines.check_rows(lines.sizes == len(columns), f"{len(columns)} values")
    return lines.get_points([columns.index(axis) for axis in "xyz"])


def _read_binary_points(header: Any, body: bytes) -> np.ndarray:
    from pypcd4 import PointCloud

    n_bytes = header.points * header.build_dtype().itemsize
    if header.data == "binary":
        n_stored = n_bytes
    else:
        n_compressed, n_decompressed = struct.unpack_from("<II", body)
        check_count(max(n_bytes, n_decompressed), "decompressed bytes", MAX_DECOMPRESSED_BYTES)
        n_stored = struct.calcsize("<II") + n_compressed
    if len(body) < n_stored:
        raise TruncationError("point list")
    table = PointCloud.from_fileobj(io.BytesIO(header.compose_header().encode() + body)).pc_data
    return np.column_stack([table[axis] for axis in "xyz"])
