"""Fayyad and Irani's supervised discretisation, with Weka's count of candidate cuts."""

from functools import partial
from typing import NamedTuple

import numpy as np
from numpy import uint32, uint64
from numpy.typing import NDArray

from skdsf.feature_selection._best_cuts import find_cuts
from skdsf.feature_selection._bit_matrix import count_padded_rows, pack_columns
from skdsf.feature_selection._columns import Arrays, Block, choose_block_width, map_sorted_columns
from skdsf.feature_selection._shared_order import ROW_BITS, ROW_MASK, SharedOrder, find_shared_order
from skdsf.feature_selection._uncertainty import tabulate_x_log_x
from skdsf.runtime import kernel, map_threads

ORDERED_BLOCK_FACTOR = 3  # these blocks need no transposing, and threads contend less for the GIL


class Cuts(NamedTuple):
    """Every accepted cut of a table, by feature and then by value."""

    features: NDArray[np.intp]  # (n_cuts,)
    values: NDArray[np.float64]  # (n_cuts,)
    below: NDArray[np.uint32]  # (n_words, n_cuts): a bit for each row at or below the cut


def discretise_columns(X: np.ndarray, labels: NDArray[np.intp], n_jobs: int | None) -> Cuts:
    """Split each column of `X` while a cut reduces the description length of `labels`."""
    n_classes, xlogx = int(labels.max()) + 1, tabulate_x_log_x(len(X))
    n_bits, width = count_padded_rows(len(X)), ORDERED_BLOCK_FACTOR * choose_block_width(len(X))

    def cut_block(block: Block) -> Arrays:
        columns, cut_indices, _ = find_cuts(block.sorted_keys, block.tag_bits, n_classes, xlogx)
        below = np.zeros((len(columns), n_bits), bool)
        neighbours = np.empty((len(columns), 2), np.intp)
        _split_rows(block.keys, block.sorted_keys, columns, cut_indices, below, neighbours)
        return block.start + columns, neighbours, pack_columns(below)

    def cut_ordered_block(order: SharedOrder, start: int) -> Arrays:
        keys = order.sort_tags(slice(start, start + width), labels)
        columns, cut_indices, _ = find_cuts(keys, ROW_BITS, n_classes, xlogx)
        below = np.zeros((len(columns), n_bits), bool)
        neighbours = np.empty((len(columns), 2), np.intp)
        _split_order(order.entries[start:], order.rows, columns, cut_indices, below, neighbours)
        return start + columns, neighbours, pack_columns(below)

    if order := find_shared_order(X, n_jobs):
        blocks = map_threads(partial(cut_ordered_block, order), range(0, X.shape[1], width), n_jobs)
    else:
        blocks = map_sorted_columns(cut_block, X, labels, n_jobs)
    features, neighbours, below = map(np.concatenate, zip(*blocks, strict=True))
    halves = X[neighbours, features[:, None]].astype(np.float64) / 2
    return Cuts(features, halves[:, 0] + halves[:, 1], below.T.copy())


def compute_best_gains(X: np.ndarray, labels: NDArray[np.intp], n_jobs: int | None) -> np.ndarray:
    """Return the gain of each column's best cut, accepted or not, in bits; -1 if it is constant."""
    n_classes, xlogx = int(labels.max()) + 1, tabulate_x_log_x(len(X))

    def score_block(block: Block) -> np.ndarray:
        return find_cuts(block.sorted_keys, block.tag_bits, n_classes, xlogx, prune=False)[2]

    return np.concatenate(map_sorted_columns(score_block, X, labels, n_jobs))


@kernel
def _split_rows(
    keys: np.ndarray,
    sorted_keys: np.ndarray,
    columns: np.ndarray,
    cut_indices: np.ndarray,
    below: np.ndarray,
    nearest: np.ndarray,
) -> None:
    """Flag the rows `below` each cut, and find the `nearest` row on each side of it."""
    for cut in range(len(columns)):
        j = columns[cut]
        low, high = sorted_keys[j, cut_indices[cut] - 1], sorted_keys[j, cut_indices[cut]]
        low_row = high_row = uint32(0)
        for row in range(keys.shape[1]):
            below[cut, row] = keys[j, row] <= low
            # A max reduction vectorises, unlike a search with an early exit.
            low_row = max(low_row, uint32(row) if keys[j, row] == low else uint32(0))
            high_row = max(high_row, uint32(row) if keys[j, row] == high else uint32(0))
        nearest[cut, 0], nearest[cut, 1] = low_row, high_row


@kernel
def _split_order(
    entries: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    cut_indices: np.ndarray,
    below: np.ndarray,
    nearest: np.ndarray,
) -> None:
    """Fill `below` and `nearest` as `_split_rows` does, from the fields of a `SharedOrder`."""
    for cut in range(len(columns)):
        n_remaining, low_row = cut_indices[cut], 0
        for entry in entries[columns[cut]]:
            row = rows[uint32(entry & ROW_MASK)]
            if row < 0:
                continue
            if not n_remaining:
                nearest[cut, 0], nearest[cut, 1] = low_row, row
                break
            below[cut, uint64(row)], low_row = True, row
            n_remaining -= 1
