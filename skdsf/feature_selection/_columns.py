"""Sorting and ranking the columns of a wide table, a cache-sized block at a time.

Each value becomes one integer key: an order-preserving code in the high bits, and a tag such as
the row's class in the low bits. Sorting the keys is several times faster than argsort.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy import uint64
from numpy.typing import NDArray

from skdsf.runtime import kernel, map_threads

type Arrays = tuple[np.ndarray, ...]  # a group of kernel arguments

VALUES_PER_BLOCK = 2**17
CACHE_LINE = 16  # values
TILE_ROWS = 8  # transposed together; more would compete for one set of the L1 cache


class Block(NamedTuple):
    """Consecutive columns of a table, transposed."""

    start: int  # index of the first column
    keys: np.ndarray  # (n_columns, n_rows): code << tag_bits | tag
    sorted_keys: np.ndarray  # (n_columns, n_rows)
    tag_bits: int


def map_sorted_columns[Result](
    function: Callable[[Block], Result], X: np.ndarray, tags: np.ndarray, n_jobs: int | None
) -> list[Result]:
    """Return ``function(block)`` for each block of the finite table `X`, whose rows have `tags`."""
    width = choose_block_width(len(X))
    tag_bits, tags = int(tags.max()).bit_length(), tags.astype(np.uint32)

    def process_block(start: int) -> Result:
        values = X[:, start : start + width].copy()
        codes = values.view(np.int32) if values.dtype == np.float32 else _rank_values(values)
        # Keys of 32 bits sort twice as fast. They suffice for two classes and no negative value.
        fits_uint32 = int(codes.view(np.uint32).max()).bit_length() + max(tag_bits, 1) <= 32
        keys = np.empty(values.shape[::-1], np.uint32 if fits_uint32 else np.int64)
        _make_keys(codes, tags, tag_bits, keys)
        return function(Block(start, keys, np.sort(keys), tag_bits))

    return map_threads(process_block, range(0, X.shape[1], width), n_jobs)


def choose_block_width(n_rows: int) -> int:
    """Return the number of columns in a block."""
    return max(VALUES_PER_BLOCK // n_rows // CACHE_LINE, 1) * CACHE_LINE


def rank_columns(X: NDArray[np.float32], n_jobs: int | None) -> NDArray[np.uint16]:
    """Return each column's dense ranks as a row, coarsened if they would exceed 16 bits."""
    ranks = np.empty(X.shape[::-1], np.uint16)

    def rank_block(block: Block) -> None:
        _fill_ranks(block.sorted_keys, block.tag_bits, ranks[block.start :])

    map_sorted_columns(rank_block, X, np.arange(len(X)), n_jobs)
    return ranks


def _rank_values(values: np.ndarray) -> NDArray[np.int32]:
    """Return codes for float64 values, whose bit patterns have no spare bits for a tag."""
    columns = values.T.copy()
    order = columns.argsort()
    sorted_values = np.take_along_axis(columns, order, axis=1)
    ranks = np.zeros(values.shape, np.int32)
    steps = np.cumsum(sorted_values[:, 1:] > sorted_values[:, :-1], axis=1, dtype=np.int32)
    np.put_along_axis(ranks.T, order[:, 1:], steps, axis=1)
    return ranks


@kernel
def _make_keys(codes: np.ndarray, tags: np.ndarray, tag_bits: int, keys: np.ndarray) -> None:
    """Write the keys of `codes`, which has a row for each tag, to `keys`, transposed."""
    n_rows, n_columns = codes.shape
    n_tiled = n_rows - n_rows % TILE_ROWS
    for first in range(0, n_tiled, TILE_ROWS):
        for j in range(n_columns):
            for offset in range(TILE_ROWS):
                keys[j, uint64(first + offset)] = codes[uint64(first + offset), j]
    for j in range(n_columns):
        for row in range(n_tiled, n_rows):
            keys[j, row] = codes[row, j]
        for row in range(n_rows):
            # A float's bit pattern is a sign bit, then an integer monotonic in its magnitude.
            code = np.int32(keys[j, row])
            magnitude = np.int64(code & 0x7FFFFFFF)
            keys[j, row] = (-magnitude if code < 0 else magnitude) << tag_bits | tags[row]


@kernel
def _fill_ranks(keys: np.ndarray, row_bits: int, ranks: np.ndarray) -> None:
    coarsening = max(row_bits - 16, 0)
    for j in range(len(keys)):
        rank, previous = 0, keys[j, 0] >> row_bits
        for i in range(keys.shape[1]):
            code, row = keys[j, i] >> row_bits, keys[j, i] & ((1 << row_bits) - 1)
            rank += int(code > previous)
            previous = code
            ranks[j, uint64(row)] = rank >> coarsening
