"""Symmetrical uncertainty between discretised features, from bit counts.

A feature is stored as one bit set for each of its cuts, marking the rows at or below that cut.
Summing those bits over the rows of another feature's bin gives a row of the pair's cumulative
contingency table.
"""

from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from numpy import int64, uint32, uint64
from numpy.typing import NDArray
from scipy.special import xlogy

from skdsf.feature_selection._bit_matrix import (
    GROUP_ROWS,
    WORD_BITS,
    allocate_sum_buffer,
    count_padded_rows,
    pack_columns,
    sum_rows,
    transpose_bits,
)
from skdsf.feature_selection._columns import Arrays
from skdsf.runtime import count_bits, count_threads, kernel, map_threads

WORDS_PER_THREAD = 2**23  # the minimum work that amortises starting a thread
MIN_UNCERTAINTY = 1e-6


class BinnedTable(NamedTuple):
    """Discretised features, each with at least one cut."""

    below: NDArray[np.uint32]  # (n_words, n_cuts)
    matrix: NDArray[np.uint32]  # the same bits, with a row for each row of the table
    sizes: NDArray[np.int64]  # (n_cuts,): rows at or below each cut
    starts: NDArray[np.int64]  # (n_features + 1,): each feature's first cut
    entropies: NDArray[np.float64]  # (n_features,): in nats, times n_rows
    xlogx: NDArray[np.float64]  # (n_rows + 1,): x ln x

    @classmethod
    def from_cuts(cls, below: NDArray[np.uint32], n_cuts: NDArray[np.intp], n_rows: int) -> Self:
        """Gather consecutive cuts into features that have `n_cuts` each."""
        xlogx = tabulate_x_log_x(n_rows)
        starts = np.cumulative_sum(n_cuts, include_initial=True)
        sizes = np.bitwise_count(below).sum(axis=0, dtype=np.int64)
        bins = np.diff(sizes, prepend=0)
        bins[starts[:-1]] = sizes[starts[:-1]]
        cells = np.add.reduceat(xlogx[bins], starts[:-1]) + xlogx[n_rows - sizes[starts[1:] - 1]]
        entropies = xlogx[n_rows] - cells
        below = np.ascontiguousarray(below)
        return cls(below, transpose_bits(below), sizes, starts, entropies, xlogx)

    @classmethod
    def from_labels(cls, labels: NDArray[np.intp]) -> Self:
        """Encode classes 0, 1, ... as one feature."""
        flags = np.zeros((labels.max(), count_padded_rows(len(labels))), bool)
        flags[:, : len(labels)] = labels <= np.arange(labels.max())[:, None]
        below = pack_columns(flags).T
        return cls.from_cuts(below, labels.max(keepdims=True), len(labels))

    def take(self, features: NDArray[np.intp]) -> Self:
        """Return the given features, in that order."""
        n_cuts = np.diff(self.starts)[features]
        starts = np.cumulative_sum(n_cuts, include_initial=True)
        cuts = np.arange(starts[-1]) + (self.starts[features] - starts[:-1]).repeat(n_cuts)
        below, entropies = self.below.take(cuts, axis=1), self.entropies[features]
        matrix = transpose_bits(below)
        return type(self)(below, matrix, self.sizes[cuts], starts, entropies, self.xlogx)


def tabulate_x_log_x(n_rows: int) -> NDArray[np.float64]:
    """Return x ln x for every count from 0 to `n_rows`."""
    counts = np.arange(n_rows + 1.0)
    return xlogy(counts, counts)


def allocate_uncertainty_buffers(source: BinnedTable, table: BinnedTable) -> tuple[Arrays, Arrays]:
    """Return the scratch buffers of `fill_uncertainty`."""
    n_bins = np.diff(source.starts).max() + 1
    counts = np.empty((n_bins, WORD_BITS * table.matrix.shape[1]), np.uint32)
    rows = np.empty(len(table.matrix) + GROUP_ROWS, np.uint32)
    n_cuts, n_features = len(table.sizes), len(table.entropies)
    cut_features = np.arange(n_features, dtype=np.uint32).repeat(np.diff(table.starts))
    return (
        (counts, np.empty(n_bins, np.int64), rows, allocate_sum_buffer(table.matrix)),
        (cut_features, np.empty(n_cuts, np.uint32), np.empty(n_cuts), np.empty(n_features)),
    )


def compute_symmetrical_uncertainty(
    source: BinnedTable, queries: NDArray[np.intp], table: BinnedTable, n_jobs: int | None
) -> NDArray[np.float32]:
    """Return 2 I(A; B) / (H(A) + H(B)) for `source`'s `queries` A and all of `table`'s B."""
    result = np.empty((len(queries), len(table.entropies)), np.float32)

    def fill_span(span: tuple[int, int]) -> None:
        rows, buffers = slice(*span), allocate_uncertainty_buffers(source, table)
        fill_uncertainty(tuple(source), queries[rows], tuple(table), buffers, result[rows])

    work = len(queries) * table.below.size // WORDS_PER_THREAD
    n_spans = min(count_threads(n_jobs), work) if work else 1
    edges = [len(queries) * i // n_spans for i in range(n_spans + 1)]
    map_threads(fill_span, pairwise(edges), n_spans if n_spans > 1 else None)
    return result


@kernel
def fill_uncertainty(
    source: Arrays, queries: np.ndarray, table: Arrays, buffers: tuple, result: np.ndarray
) -> None:
    """Write the rows of `compute_symmetrical_uncertainty` to `result`."""
    query_entropies, (_, _, _, starts, entropies, xlogx) = source[4], table
    count_buffers, (cut_features, cells, cut_terms, joint) = buffers
    counts, bin_sizes = count_buffers[0], count_buffers[1]
    for q in range(len(queries)):
        for cut in range(len(cut_terms)):
            cut_terms[cut] = 0.0
        for f in range(len(joint)):
            joint[f] = 0.0
        # In each bin, a cut adds the cell below it, and a feature the cell above its last cut.
        for b in range(_count_overlaps(source, queries[q], table, count_buffers)):
            below, size = counts[b], uint32(bin_sizes[b])
            cells[0] = below[0]
            for cut in range(len(cells) - 1):
                lower = below[cut] if cut_features[cut] == cut_features[cut + 1] else uint32(0)
                cells[cut + 1] = below[cut + 1] - lower
            for cut in range(len(cells)):
                cut_terms[cut] += xlogx[cells[cut]]
            for f in range(len(joint)):
                joint[f] += xlogx[uint32(size - below[uint64(starts[f + 1] - 1)])]
        for cut in range(len(cut_terms)):
            joint[cut_features[cut]] += cut_terms[cut]
        query_entropy, n_log_n = query_entropies[queries[q]], xlogx[-1]
        for f in range(len(joint)):
            entropy_sum = query_entropy + entropies[f]
            value = 2 * (entropy_sum - (n_log_n - joint[f])) / entropy_sum
            result[q, f] = value if value >= MIN_UNCERTAINTY else 0.0


@kernel
def _count_overlaps(source: Arrays, query: int, table: Arrays, buffers: Arrays) -> int:
    """Count the rows of each bin of `query` below each cut of `table`; return the bin count."""
    query_below, _, query_sizes, query_starts, _, xlogx = source
    matrix, sizes = table[1], table[2]
    counts, bin_sizes, rows, sum_buffer = buffers
    first_cut = query_starts[query]
    last_bin, largest = query_starts[query + 1] - first_cut, 0
    for b in range(last_bin + 1):
        upper = query_sizes[first_cut + b] if b < last_bin else len(xlogx) - 1
        bin_sizes[b] = upper - (query_sizes[first_cut + b - 1] if b else 0)
        largest = b if bin_sizes[b] > bin_sizes[largest] else largest
    for cut in range(len(sizes)):  # the largest bin gets the rows that no other has
        counts[largest, cut] = sizes[cut]
    for b in range(last_bin + 1):
        if b == largest:
            continue
        n_listed = 0
        for w in range(len(query_below)):
            word = int64(query_below[w, first_cut + b]) if b < last_bin else int64(2**WORD_BITS - 1)
            word &= ~int64(query_below[w, first_cut + b - 1]) if b else word
            while word and n_listed < bin_sizes[b]:
                rows[n_listed] = WORD_BITS * w + count_bits(word ^ (word - 1)) - 1
                word &= word - 1
                n_listed += 1
        for cut in range(counts.shape[1]):
            counts[b, cut] = 0
        sum_rows(matrix, rows, bin_sizes[b], sum_buffer, counts[b])
        for cut in range(len(sizes)):
            counts[largest, cut] -= counts[b, cut]
    return last_bin + 1
