"""Reader for text and binary STL. Duplicate vertices are not merged."""

import numpy as np

from skdsf.io.readers._limits import MAX_VERTICES
from skdsf.io.readers._mesh import Mesh
from skdsf.io.readers._tokenizer import tokenize
from skdsf.io.readers._validation import FormatError, TruncationError, check_count

_TITLE_BYTES, _HEADER_BYTES = 80, 84  # the binary header is a title and a triangle count
_FACET = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attributes", "<u2")])


def read_stl(data: bytes) -> Mesh:
    """Return the triangles in an STL file."""
    # A binary header may begin with "solid" too, but the count after it has a zero byte.
    title, after_title = data[:_TITLE_BYTES], data[_TITLE_BYTES:200]
    is_text = title.lstrip().lower().startswith(b"solid") and 0 not in after_title
    vertices = _read_text_corners(data) if is_text else _read_binary_corners(data)
    return Mesh(vertices, np.arange(len(vertices), dtype=np.int32).reshape(-1, 3))


def _read_text_corners(data: bytes) -> np.ndarray:
    lines = tokenize(data)
    corners = lines.select(lines.match_prefix(b"vertex ")).get_points([1, 2, 3])
    last = lines.select(slice(-1, None))
    if not (last.match_prefix(b"endsolid") | last.match_prefix(b"end solid")).any():
        raise TruncationError("triangle list")
    if len(corners) != 3 * np.count_nonzero(lines.match_prefix(b"facet")):
        raise FormatError("each facet must have three vertices. Export it again.")
    return corners


def _read_binary_corners(data: bytes) -> np.ndarray:
    n_facets = int.from_bytes(data[_TITLE_BYTES:_HEADER_BYTES], "little")
    check_count(n_facets, "triangles", MAX_VERTICES // 3)
    end = _HEADER_BYTES + n_facets * _FACET.itemsize
    if len(data) < end:
        raise TruncationError("triangle list")
    if (len(data) - end) % _FACET.itemsize == 0 and data[end:].strip(b"\0 \r\n"):
        raise FormatError(f"more than the {n_facets:,} declared triangles. Export it again.")
    corners = np.frombuffer(data, _FACET, n_facets, _HEADER_BYTES)["corners"]
    return corners.astype(np.float64, order="C").reshape(-1, 3)
