"""The order of a table's columns, shared by the folds of a cross-validation.

Folds are subsets of one set of rows, and any two of them contain all its rows. The columns of that
union are sorted once, without the labels. A later fold only omits rows from that order.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy import uint32, uint64
from numpy.typing import NDArray

from skdsf.feature_selection._columns import Block, map_sorted_columns
from skdsf.runtime import hash_rows, kernel, process_cache

MIN_VALUES = 2**20  # a smaller table is sorted in a few milliseconds
# Four orders of this size leave room for the curves and fields, which cost more to recompute.
MAX_CACHE_FRACTION = 1 / 12
ROW_BITS = 16
ROW_MASK = 2**ROW_BITS - 1  # also the tag of an omitted row


class SharedOrder(NamedTuple):
    """The sorted columns of a superset of a table's rows."""

    entries: NDArray[np.uint32]  # (n_columns, n_union): rank << ROW_BITS | index in the union
    rows: NDArray[np.intp]  # (n_union,): each index's row of the table, or -1

    def sort_tags(self, columns: slice, tags: np.ndarray) -> NDArray[np.uint32]:
        """Return ``rank << ROW_BITS | tag`` for the table's rows, in each column's order."""
        entries = self.entries[columns]
        union_tags = np.append(tags, ROW_MASK).astype(np.uint16)[self.rows]
        keys = np.empty(len(entries) * len(tags) + 1, np.uint32)
        _gather_tags(entries.ravel(), union_tags, keys)
        return keys[:-1].reshape(len(entries), -1)


def find_shared_order(X: np.ndarray, n_jobs: int | None) -> SharedOrder | None:
    """Return the order of the columns of `X`, if two earlier tables contained all its rows.

    A first call caches only the rows' hashes, and a second also the table, so that a fit outside
    cross-validation costs little. A third sorts its union with that table.
    """
    max_bytes = MAX_CACHE_FRACTION * process_cache.get_capacity()
    if X.size < MIN_VALUES or X.nbytes > max_bytes or 2 * len(X) >= ROW_MASK:
        return None
    hashes = hash_rows(X)
    index = pd.Index(hashes)
    if not index.is_unique:
        return None
    key = "column order", min(hashes)  # tables that share most rows probably share this one
    record = process_cache.get(key) or {}
    if "table" in record:
        is_omitted = index.get_indexer(record["hashes"]) < 0
        union = np.concatenate([X, record["table"][is_omitted]])
        union_hashes = np.concatenate([index, record["hashes"][is_omitted]])
        record = {"hashes": union_hashes, "entries": _sort_entries(union, n_jobs)}
        process_cache.put(key, record)
    if "entries" in record:
        rows = index.get_indexer(record["hashes"])
        if np.count_nonzero(rows >= 0) == len(X):
            return SharedOrder(record["entries"], rows)
    is_second_call = record.keys() == {"hashes"}
    table = {"table": X.copy()} if is_second_call else {}
    process_cache.put(key, {"hashes": index.to_numpy()} | table)
    return None


def _sort_entries(X: np.ndarray, n_jobs: int | None) -> NDArray[np.uint32]:
    entries = np.empty(X.shape[::-1], np.uint32)

    def fill_block(block: Block) -> None:
        codes, rows = np.divmod(block.sorted_keys, 1 << block.tag_bits)
        ranks = np.cumsum(np.diff(codes, prepend=codes[:, :1]) > 0, axis=1)
        entries[block.start : block.start + len(rows)] = ranks << ROW_BITS | rows

    map_sorted_columns(fill_block, X, np.arange(len(X)), n_jobs)
    return entries


@kernel
def _gather_tags(entries: np.ndarray, tags: np.ndarray, keys: np.ndarray) -> None:
    size = uint64(0)
    for entry in entries:
        index = uint32(entry & ROW_MASK)
        keys[size] = entry ^ index | tags[index]
        size += uint64(tags[index] != ROW_MASK)
