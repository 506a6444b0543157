"""Reader for XYZ point clouds: delimited text with one point per line."""

import re

import numpy as np

from skdsf.io.readers._mesh import Mesh, read_signature
from skdsf.io.readers._tokenizer import tokenize
from skdsf.io.readers._validation import FormatError

_QUOTED_WITH_COMMA = re.compile(rb'"[-+]?\d++,[-+,.\deE]++"')
_AXIS = re.compile(rb"(?:^|[^a-z])([xyz])(?:$|[^a-z])")
_UNIT = re.compile(rb"[(\[][a-z]*+[)\]]")


def read_xyz(data: bytes) -> Mesh:
    """Return the point cloud in an XYZ file, skipping headers, row numbers and extra columns."""
    if read_signature(data).startswith((b"ncols", b"nrows")):
        raise FormatError("the file is a height grid, not a point list. Use io.scan_from_depth.")
    data = data.translate(bytes.maketrans(b";|", b"  "))
    if b'"' in data:
        data = _QUOTED_WITH_COMMA.sub(_normalize_number, data).replace(b'"', b"")
    lines = tokenize(data)
    # The middle line is a data row, because headers are short.
    if lines.starts.size and _is_comma_separated(lines.get_line(len(lines.starts) // 2)):
        lines = tokenize(data.replace(b",", b" "))
    if not lines.starts.size:
        raise FormatError("the file has no points. Export it again.")

    middle_index = len(lines.starts) // 2
    width = lines.sizes[middle_index]
    n_words = np.add.reduceat(lines.is_word, lines.starts, dtype=np.int64)
    is_header = (lines.sizes < width) | (2 * n_words >= lines.sizes)
    is_header[middle_index] = False
    n_headers = int(np.argmin(is_header))
    rows = lines.select(slice(n_headers, None))
    rows.check_rows(rows.sizes == max(width, 3), f"{max(width, 3)} values, like every point")

    first = rows.values[rows.starts]
    # Row numbers have gaps where a table was filtered before it was saved.
    is_numbered = len(first) > 1 and (np.diff(first) > 0).all() and (first % 1 == 0).all()
    has_row_names = bool(width > 3 and (is_numbered or rows.is_word[rows.starts].all()))
    columns = np.arange(3) + has_row_names
    if n_headers:
        names = _UNIT.sub(b"", lines.get_line(n_headers - 1).lower()).removeprefix(b"//").split()
        axes = [b"".join(_AXIS.findall(name)) for name in names]
        if {b"x", b"y", b"z"} <= set(axes) and len(names) + has_row_names >= width >= len(names):
            columns = np.array([axes.index(axis) for axis in (b"x", b"y", b"z")])
            columns += width - len(names)  # R and pandas write no header for the row names
    return Mesh(rows.get_points(columns))


def _normalize_number(number: re.Match[bytes]) -> bytes:
    """Rewrite "1,5" as 1.5, and "1,234.5" as 1234.5."""
    return number[0].replace(b",", b"" if b"." in number[0] else b".")


def _is_comma_separated(line: bytes) -> bool:
    """Distinguish ``1,2,3`` and ``1, 2, 3`` from the decimal commas of ``1,5 2,5 3,5``."""
    fields = line.split()
    return len(fields) < 3 or any(f.endswith(b",") or f.count(b",") > 1 for f in fields)
