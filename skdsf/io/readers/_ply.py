"""Reader for text and binary PLY, with polygons of any size or triangle strips."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from skdsf.io.readers._limits import MAX_TRIANGLES, MAX_VERTICES
from skdsf.io.readers._mesh import Mesh, read_signature, to_contiguous
from skdsf.io.readers._tokenizer import tokenize
from skdsf.io.readers._triangulation import (
    concatenate_ranges,
    triangulate_polygons,
    triangulate_strips,
)
from skdsf.io.readers._validation import (
    FormatError,
    GaussianSplatError,
    TruncationError,
    check_count,
    check_indices,
)
from skdsf.runtime import kernel

_END_OF_HEADER = re.compile(rb"[\r\n][ \t]{0,80}end_header[ \t]*(\r\n|\r|\n|$)")
_MAX_HEADER_BYTES = 1_000_000
_ENCODINGS = ("ascii", "binary_little_endian", "binary_big_endian")
_C_TYPES = ("char", "uchar", "short", "ushort", "int", "uint", "float", "double")
_NUMPY_TYPES = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "float32", "float64")
_TYPES = {name: np.dtype(name) for name in (*_NUMPY_TYPES, "int64", "uint64")}
_TYPES |= {alias: _TYPES[name] for alias, name in zip(_C_TYPES, _NUMPY_TYPES, strict=True)}
_FACES = ("face", "tristrips")
_CORNERS = ("vertex_indices", "vertex_index")
_SPLAT_PROPERTIES = ({"opacity", "scale_0", "rot_0"}, {"packed_position", "packed_scale"})
_POINTS = "x y z"  # key of an (n, 3) view of adjacent binary x, y and z columns


class _Property(NamedTuple):
    name: str
    dtype: np.dtype
    size_dtype: np.dtype | None = None  # of a list's length


class _Element(NamedTuple):
    name: str
    n_rows: int
    properties: list[_Property]


# An element's scalar columns and triangulated corners, by property name.
type _Columns = dict[str, np.ndarray]
type _Table = tuple[str, _Columns]


def read_ply(data: bytes) -> Mesh:
    """Return the mesh or point cloud in a PLY file."""
    end = _END_OF_HEADER.search(data, 0, _MAX_HEADER_BYTES)
    if not read_signature(data).startswith(b"ply") or end is None:
        raise FormatError("no complete PLY header. Check its format, or export it again.")
    encoding, elements = _parse_header(data[: end.start()])
    names = {prop.name for element in elements for prop in element.properties}
    has_faces = any(element.name in _FACES for element in elements)
    if not has_faces and any(map(names.issuperset, _SPLAT_PROPERTIES)):
        raise GaussianSplatError
    read = _iter_text_tables if encoding == "ascii" else _iter_binary_tables
    tables = dict(read(data, end.end(), elements))
    vertex = tables.get("vertex")
    if vertex is None:
        return Mesh(np.empty((0, 3)))
    if not vertex.keys() >= set("xyz"):
        raise FormatError("the vertices have no x, y and z properties. Export it again.")
    vertices = vertex.get(_POINTS)
    if vertices is None:
        vertices = np.column_stack([vertex[axis] for axis in "xyz"])
    faces = [_get_triangles(tables[name], len(vertices)) for name in _FACES if name in tables]
    if len(faces) > 1:
        return Mesh(vertices, np.concatenate(faces))
    return Mesh(vertices, *faces)


def _get_triangles(columns: _Columns, n_vertices: int) -> np.ndarray:
    for name in _CORNERS:
        if name in columns and columns[name].ndim == 2:
            return check_indices(columns[name], n_vertices)
    raise FormatError("the faces have no vertex_indices list. Export it again.")


def _triangulate(
    element: str, gather: Callable, offset: np.ndarray, sizes: np.ndarray, step: int = 1
) -> np.ndarray:
    """Triangulate the index lists at `offset`; `gather` maps offsets to vertex indices."""
    if element == "tristrips":
        corners = gather(np.repeat(offset, sizes) + step * concatenate_ranges(sizes))
        return triangulate_strips(corners, sizes)
    return gather(triangulate_polygons(offset, sizes, step))


def _parse_header(header: bytes) -> tuple[str, list[_Element]]:
    """Return the encoding and the non-empty elements."""
    encoding, elements = "", []

    def get_dtype(name: str) -> np.dtype:
        return _TYPES[name].newbyteorder(">" if "big" in encoding else "<")

    for line in header.lower().splitlines():
        match line.decode("ascii", errors="replace").split():
            case ["format", name, _] if name in _ENCODINGS and not encoding:
                encoding = name
            case ["element", name, count] if encoding and count.isdigit():
                limit = MAX_VERTICES if name == "vertex" else MAX_TRIANGLES
                n_rows = check_count(float(count), f"{name} rows", limit)
                elements.append(_Element(name, n_rows, []))
            case ["property", kind, name] if elements and kind in _TYPES:
                elements[-1].properties.append(_Property(name, get_dtype(kind)))
            case ["property", "list", size, kind, name] if (
                elements and kind in _TYPES and size in _TYPES and _TYPES[size].kind != "f"
            ):
                elements[-1].properties.append(_Property(name, get_dtype(kind), get_dtype(size)))
            case ["format" | "element" | "property", *_]:
                quoted = line[:80].decode(errors="replace")
                raise FormatError(f"invalid PLY header line {quoted!r}. Export it again.")
    elements = [element for element in elements if element.n_rows and element.properties]
    names = [element.name for element in elements]
    if any(names.count(name) > 1 for name in ("vertex", *_FACES)):
        raise FormatError("the header declares the vertices or faces twice. Export it again.")
    return encoding, elements


def _iter_text_tables(data: bytes, start: int, elements: list[_Element]) -> Iterator[_Table]:
    lines = tokenize(data, start)
    for name, n_rows, properties in elements:
        rows, lines = lines.select(slice(n_rows)), lines.select(slice(n_rows, None))
        if len(rows.starts) < n_rows:
            raise TruncationError(f"{name} list")
        offset, ends, columns = rows.starts, rows.starts + rows.sizes, {}
        expected = f"a {name} as the header describes it"
        for prop in properties:
            rows.check_rows(offset < ends, expected)
            rows.check_rows(~rows.is_word[offset], expected)
            first, offset = rows.values[offset], offset + 1
            if prop.size_dtype is None:
                columns[prop.name] = first
                continue
            rows.check_rows((first >= 0) & (first <= ends - offset), expected)
            sizes = first.astype(np.int64)
            if prop.name in _CORNERS:
                columns[prop.name] = _triangulate(name, rows.values.take, offset, sizes)
            offset = offset + sizes
        yield name, columns


def _iter_binary_tables(data: bytes, start: int, elements: list[_Element]) -> Iterator[_Table]:
    for element in elements:
        fixed_rows = _read_fixed_rows(data, start, element)
        columns, start = fixed_rows or _read_ragged_rows(data, start, element)
        yield element.name, columns


def _read_fixed_rows(data: bytes, start: int, element: _Element) -> tuple[_Columns, int] | None:
    """Return the columns and the end offset, or None unless all rows have the same layout."""
    offset, scalars, corners, lengths = start, [], [], []
    for name, dtype, size_dtype in element.properties:
        if size_dtype is None:
            scalars.append((name, dtype, offset))
            offset += dtype.itemsize
            continue
        items_start = offset + size_dtype.itemsize
        size = int.from_bytes(data[offset:items_start], _get_byte_order(size_dtype))
        lengths.append((size_dtype, offset, size))
        if name in _CORNERS:
            if size != 3 or element.name == "tristrips":
                return None
            corners.append((name, dtype, items_start))
        offset = items_start + size * dtype.itemsize
    stride, n_rows = offset - start, element.n_rows
    if start + n_rows * stride > len(data):
        return None

    def view_column(dtype: np.dtype, offset: int) -> np.ndarray:
        return np.ndarray(n_rows, dtype, data, offset, (stride,))

    def view_triples(dtype: np.dtype, offset: int) -> np.ndarray:
        return np.ndarray((n_rows, 3), dtype, data, offset, (stride, dtype.itemsize))

    if any((view_column(dtype, offset) != size).any() for dtype, offset, size in lengths):
        return None
    columns = {name: view_column(dtype, offset) for name, dtype, offset in scalars}
    for name, dtype, offset in corners:
        columns[name] = to_contiguous(view_triples(dtype, offset), dtype)
    for name, dtype, offset in scalars:
        y_and_z = [("y", dtype, offset + dtype.itemsize), ("z", dtype, offset + 2 * dtype.itemsize)]
        if name == "x" and all(axis in scalars for axis in y_and_z):
            columns[_POINTS] = view_triples(dtype, offset)
    return columns, start + n_rows * stride


def _read_ragged_rows(data: bytes, start: int, element: _Element) -> tuple[_Columns, int]:
    """Return the columns and the end offset of an element whose lists vary in length."""
    if element.n_rows * len(element.properties) > len(data) - start:
        raise TruncationError(f"{element.name} list")
    # For each property: item size, size of the list length, and whether that is big-endian.
    layout = np.array([(prop.dtype.itemsize, 0, 0) for prop in element.properties])
    for row, (_, _, size_dtype) in zip(layout, element.properties, strict=True):
        if size_dtype is not None:
            row[1:] = size_dtype.itemsize, _get_byte_order(size_dtype) == "big"
    offset = np.empty(element.n_rows, np.int64)
    end = _find_row_offsets(np.frombuffer(data, np.uint8), start, layout, offset)
    if end > len(data):
        raise TruncationError(f"{element.name} list")

    def gather(dtype: np.dtype, offsets: np.ndarray) -> np.ndarray:
        """Return the values that begin at these byte offsets."""
        return np.ndarray(len(data) - dtype.itemsize + 1, dtype, data, strides=(1,))[offsets]

    columns = {}
    for name, dtype, size_dtype in element.properties:
        if size_dtype is None:
            columns[name], offset = gather(dtype, offset), offset + dtype.itemsize
            continue
        sizes = gather(np.dtype(size_dtype.str.replace("i", "u")), offset).astype(np.int64)
        offset = offset + size_dtype.itemsize
        if name in _CORNERS:
            read = partial(gather, dtype)
            columns[name] = _triangulate(element.name, read, offset, sizes, dtype.itemsize)
        offset = offset + sizes * dtype.itemsize
    return columns, end


def _get_byte_order(dtype: np.dtype) -> Literal["big", "little"]:
    return "big" if dtype.str.startswith(">") else "little"


@kernel
def _find_row_offsets(data: np.ndarray, offset: int, layout: np.ndarray, starts: np.ndarray) -> int:
    """Fill `starts` with row offsets; return the end offset, past `data` if it is truncated."""
    for row in range(len(starts)):
        starts[row] = offset
        for prop in range(len(layout)):
            item_bytes, size_bytes, big_endian = layout[prop, 0], layout[prop, 1], layout[prop, 2]
            if offset + size_bytes > len(data):
                return len(data) + 1
            size = 0 if size_bytes else 1
            for byte in range(size_bytes):
                digit = int(data[offset + (byte if big_endian else size_bytes - 1 - byte)])
                size = min(256 * size + digit, len(data))
            offset += size_bytes + size * item_bytes
    return offset
