"""Writer for R's RDS format, serialization version 2."""

import struct
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import BinaryIO

import numpy as np

from skdsf.io.writers._stack import Stack, iter_column_major_blocks

MAX_VECTOR_LENGTH = 2**31 - 1

# Big-endian; then the versions of the format, of the R that wrote it, and of the oldest reader.
_HEADER = b"X\n" + struct.pack(">3i", 2, 0x040000, 0x020300)
_SYMBOL, _PAIR, _STRING, _LOGICALS, _INTEGERS, _REALS = 1, 2, 9, 10, 13, 14  # R's types of object
_STRINGS, _LIST, _NULL = 16, 19, 254
_HAS_ATTRIBUTES, _HAS_TAG, _IS_UTF8 = 1 << 9, 1 << 10, 1 << 15
_NA_BITS = 0x7FF00000_000007A2  # a NaN with the payload 1954
_TYPE_AND_DTYPE = {"b": (_LOGICALS, ">i4"), "i": (_INTEGERS, ">i4"), "f": (_REALS, ">f8")}

# A serialized R object, as lazily generated chunks.
type _Object = Iterable[bytes]


def write_rds(file: BinaryIO, stack: Stack) -> None:
    """Write `stack` as the named list that `write_features` documents."""
    if stack.values.ndim == 2:
        features = _pack_array(stack.values, [stack.scans, *stack.axis_names])
    else:  # geomorph and Morpho take the specimens along the last axis
        features = _pack_array(np.moveaxis(stack.values, 0, -1), [*stack.axis_names, stack.scans])
    members = {"features": features, "scans": _pack_strings(stack.scans)}
    if stack.triangles is not None:
        members["triangles"] = _pack_array(stack.triangles + 1)
    if stack.measured is not None:
        members["measured"] = _pack_array(stack.measured.T, [stack.axis_names[0], stack.scans])
    content = chain(*members.values())
    file.write(_HEADER)
    file.writelines(_pack_vector(_LIST, len(members), content, names=_pack_strings(list(members))))


def _pack_array(array: np.ndarray, names: Sequence[Sequence[str]] = ()) -> _Object:
    r_type, dtype = _TYPE_AND_DTYPE[array.dtype.kind]
    attributes = {"dim": _pack_vector(_INTEGERS, array.ndim, [_pack_integers(*array.shape)])}
    if names:
        attributes["dimnames"] = _pack_vector(_LIST, len(names), chain(*map(_pack_strings, names)))
    blocks = iter_column_major_blocks(array, dtype)
    content = map(_encode_missing, blocks) if r_type == _REALS else blocks
    return _pack_vector(r_type, array.size, content, **attributes)


def _encode_missing(block: bytes) -> bytes:
    """Replace each NaN in a block of big-endian doubles with R's NA."""
    if not (is_missing := np.isnan(np.frombuffer(block, ">f8"))).any():
        return block
    bits = np.frombuffer(block, ">u8").copy()
    bits[is_missing] = _NA_BITS
    return bits.tobytes()


def _pack_strings(texts: Sequence[str]) -> _Object:
    return _pack_vector(_STRINGS, len(texts), map(_pack_string, texts))


def _pack_vector(r_type: int, length: int, content: _Object, **attributes: _Object) -> _Object:
    yield _pack_integers(r_type | (_HAS_ATTRIBUTES if attributes else 0), length)
    yield from content
    for name, value in attributes.items():  # a linked list, terminated by NULL
        yield _pack_integers(_PAIR | _HAS_TAG, _SYMBOL) + _pack_string(name)
        yield from value
    if attributes:
        yield _pack_integers(_NULL)


def _pack_string(text: str) -> bytes:
    data = text.encode()
    return _pack_integers(_STRING | _IS_UTF8, len(data)) + data


def _pack_integers(*numbers: int) -> bytes:
    return struct.pack(f">{len(numbers)}i", *numbers)
