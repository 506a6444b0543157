"""Writer for MATLAB's level 5 MAT-file.

scipy's savemat is not used: it copies each array whole, and encodes non-ASCII text in a form that
R.matlab cannot parse.
"""

import re
import struct
from collections.abc import Iterable
from typing import BinaryIO
from urllib.parse import quote

import numpy as np

from skdsf.io.writers._stack import Stack, iter_column_major_blocks

MAX_VARIABLE_BYTES = 2**31 - 1024  # the format's limit, minus the variable's header
# R.matlab takes 0.6 ms for each cell, so more feature names than this are written as one matrix.
_MAX_NAME_CELLS = 2000

_HEADER = b"MATLAB 5.0 MAT-file, written by skdsf".ljust(116) + bytes(8) + b"\x00\x01IM"
_INT8, _INT32, _UINT32, _MATRIX, _UTF8, _UTF16 = 1, 5, 6, 14, 16, 17  # types of data element
_CELL, _CHAR = 1, 4  # classes of array
_CLASS_AND_TYPE = {"<f8": (6, 9), "<f4": (7, 7), "|u1": (9, 2)}
_LOGICAL = 0x200
_TAG_BYTES = 8
# One MATLAB character has 16 bits.
_NON_BMP = re.compile("[\U00010000-\U0010ffff]")


def write_mat(file: BinaryIO, stack: Stack) -> None:
    """Write a stack as the variables that `write_features` documents."""
    file.write(_HEADER)
    _write_matrix(file, "features", stack.table)
    _write_matrix(file, "shape", np.array([stack.values.shape], float))
    file.write(_pack_cells("scans", stack.scans, (len(stack.scans), 1)))
    if not all(map(str.isascii, stack.scans)):  # R.matlab cannot decode these
        escaped = [quote(scan) for scan in stack.scans]
        file.write(_pack_cells("scans_escaped", escaped, (len(escaped), 1)))
    n_features = stack.table.shape[1]
    if n_features <= _MAX_NAME_CELLS:
        file.write(_pack_cells("feature_names", stack.iter_feature_names(), (1, n_features)))
    else:
        width = max(len(name.encode()) for name in stack.iter_feature_names())
        padded = (name.encode().ljust(width) for name in stack.iter_feature_names())
        codes = np.fromiter(padded, f"S{width}", n_features).view(np.uint8)
        _write_matrix(file, "feature_names", codes.reshape(n_features, width))
    if stack.triangles is not None:
        _write_matrix(file, "triangles", stack.triangles + 1.0)
    if stack.measured is not None:
        _write_matrix(file, "measured", stack.measured.astype(np.uint8), _LOGICAL)


def _write_matrix(file: BinaryIO, name: str, array: np.ndarray, flags: int = 0) -> None:
    dtype = array.dtype.newbyteorder("<").str
    array_class, data_type = _CLASS_AND_TYPE[dtype]
    head = _pack_header(name, array_class | flags, array.shape) + _pack_tag(data_type, array.nbytes)
    padding = _make_padding(array.nbytes)
    file.write(_pack_tag(_MATRIX, len(head) + array.nbytes + len(padding)) + head)
    file.writelines(iter_column_major_blocks(array, dtype))
    file.write(padding)


def _pack_cells(name: str, texts: Iterable[str], shape: tuple[int, int]) -> bytes:
    cells = b"".join(map(_pack_text, texts))
    return _pack_element(_MATRIX, _pack_header(name, _CELL, shape) + cells)


def _pack_text(text: str) -> bytes:
    text = _NON_BMP.sub(lambda character: quote(character[0]), text)
    data_type, encoding = (_UTF8, "ascii") if text.isascii() else (_UTF16, "utf-16-le")
    header = _pack_header("", _CHAR, (1, len(text)))
    return _pack_element(_MATRIX, header + _pack_element(data_type, text.encode(encoding)))


def _pack_header(name: str, flags: int, shape: tuple[int, ...]) -> bytes:
    array_flags = _pack_element(_UINT32, struct.pack("<II", flags, 0))
    dimensions = _pack_element(_INT32, np.array(shape, "<i4").tobytes())
    return array_flags + dimensions + _pack_element(_INT8, name.encode())


def _pack_element(data_type: int, data: bytes) -> bytes:
    return _pack_tag(data_type, len(data)) + data + _make_padding(len(data))


def _pack_tag(data_type: int, n_bytes: int) -> bytes:
    return struct.pack("<II", data_type, n_bytes)


def _make_padding(n_bytes: int) -> bytes:
    return bytes(-n_bytes % _TAG_BYTES)
