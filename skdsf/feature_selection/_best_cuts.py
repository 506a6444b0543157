"""The search of sorted columns for the cuts that Fayyad and Irani's rule accepts.

The best cut of a column segment minimises the class entropy. It is found by branch and bound: a
run of rows is searched only if the lower bound on its entropy does not exceed `threshold`.
Entropies are in nats and summed over rows, unless stated in bits per row. `xlogx` tabulates
x ln x for every count x. Keys that differ only in the bits of `mask` have the same value.
"""

# Kernels start their counters at plain 0, which numba unifies with int64 and mypy does not.
# mypy: disable-error-code="arg-type, assignment, return-value"

import math

import numpy as np
from numpy import uint32, uint64
from numpy.typing import NDArray

from skdsf.feature_selection._columns import Arrays
from skdsf.runtime import count_bits, kernel

RUN_SIZE = 16  # rows; one byte each fills two 64-bit words
TOLERANCE = 1e-6  # nats; a bound must exceed the threshold by more than this to prune a run


def find_cuts(
    sorted_keys: np.ndarray,
    tag_bits: int,
    n_classes: int,
    xlogx: NDArray[np.float64],
    *,
    prune: bool = True,
) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.float64]]:
    """Return each accepted cut's column and number of rows below it, and each column's best gain.

    Each row of `sorted_keys` is a column, with the class in the low `tag_bits`. If `prune`, a gain
    is computed only if its cut can be accepted, and is otherwise -1.
    """
    n_columns, n_rows = sorted_keys.shape
    n_edges = n_rows // RUN_SIZE + 2
    flags = np.empty(n_edges * RUN_SIZE, np.uint8)
    counts, bounds = np.empty((n_classes, n_edges), np.uint32), np.empty(n_edges)
    left_counts, stack = np.empty((2, n_classes), np.uint32), np.empty((n_rows, 2), np.int64)
    tables = xlogx, counts, bounds, left_counts, flags, flags.view(np.uint64), stack
    cut_indices, gains = np.empty(sorted_keys.size, np.int64), np.full(n_columns, -1.0)
    keys, mask = sorted_keys.ravel(), np.uint32((1 << tag_bits) - 1)
    # numba specialises on None, which lets it unroll the class loops in the binary case.
    class_count = None if n_classes == 2 else n_classes
    n_cuts = _cut_columns(keys, mask, class_count, prune, tables, (cut_indices, gains))
    return *np.divmod(np.sort(cut_indices[:n_cuts]), n_rows), gains


@kernel
def _cut_columns(
    keys: np.ndarray, mask: int, class_count: int | None, prune: bool, tables: Arrays, out: Arrays
) -> int:
    """Split each column recursively; write the cuts and gains to `out` and return the cut count."""
    xlogx, counts, bounds, left_counts, flags, words, stack = tables
    cut_indices, gains = out
    n_classes = 2 if class_count is None else class_count
    n_rows, n_cuts = len(xlogx) - 1, 0
    for j in range(len(gains)):
        stack[0, 0], stack[0, 1], stack_size = j * n_rows, n_rows, 1
        while stack_size:
            stack_size -= 1
            start, size = stack[stack_size, 0], stack[stack_size, 1]
            segment = keys[start : start + size]
            n_candidates = uint32(0)
            for i in range(size - 1):
                is_distinct = segment[i] | mask != segment[i + 1] | mask
                n_candidates = uint32(n_candidates + uint32(is_distinct))
            if not n_candidates:
                continue
            n_runs = _count_classes(segment, mask, class_count, (counts, flags, words))
            total_entropy, n_present = xlogx[size], 0
            for c in range(n_classes):
                total_entropy -= xlogx[counts[c, n_runs]]
                n_present += counts[c, n_runs] > 0

            # A cut costs ln(candidates) + ln(3^k - 2) - k H + k1 H1 + k2 H2, for k classes and
            # mean entropy H. The last two terms are at least twice the remaining mean entropy.
            cost = math.log(n_candidates * (1 - 2 * 3.0**-n_present))
            cost += n_present * (math.log(3) - total_entropy / size)
            threshold = (total_entropy - cost) / (1 + 2 / size) if prune else total_entropy
            threshold = _bound_runs(segment, mask, class_count, (xlogx, counts, bounds), threshold)
            best, min_entropy = _search_runs(
                segment, mask, class_count, (xlogx, counts, bounds, left_counts), threshold
            )
            if not best:
                continue
            for side in range(2):
                n_side = size - best if side else best
                entropy, n_present = xlogx[n_side], 0
                for c in range(n_classes):
                    n_left = left_counts[1, c]
                    count = uint32(counts[c, n_runs] - n_left) if side else n_left
                    entropy -= xlogx[count]
                    n_present += count > 0
                cost += n_present * entropy / n_side
            gain = total_entropy / (size * math.log(2)) - min_entropy  # in bits per row
            if size == n_rows:
                gains[j] = max(gain, 0.0)
            if gain > max(cost / (size * math.log(2)), 0.0):
                cut_indices[n_cuts] = start + best
                n_cuts += 1
                stack[stack_size, 0], stack[stack_size, 1] = start, best
                stack[stack_size + 1, 0], stack[stack_size + 1, 1] = start + best, size - best
                stack_size += 2
    return n_cuts


@kernel
def _count_classes(segment: np.ndarray, mask: int, class_count: int | None, tables: Arrays) -> int:
    """Set ``counts[c, r]`` to the number of class-c rows before run r; return the run count."""
    counts, flags, words = tables
    n_runs = (len(segment) + RUN_SIZE - 1) // RUN_SIZE
    for r in range(n_runs + 1):
        counts[0, r] = min(r * RUN_SIZE, len(segment))
    for c in range(1, 2 if class_count is None else class_count):
        words[2 * n_runs - 2] = words[2 * n_runs - 1] = 0  # `words` is a uint64 view of `flags`
        for i in range(len(segment)):
            flags[i] = uint32(segment[i] & mask) == uint32(c)
        cumulative = counts[c, 0] = 0
        for r in range(n_runs):
            cumulative += count_bits(words[2 * r] | words[2 * r + 1] << uint64(1))
            counts[c, r + 1] = cumulative
            counts[0, r + 1] -= cumulative
    return n_runs


@kernel
def _bound_runs(
    segment: np.ndarray, mask: int, class_count: int | None, tables: Arrays, threshold: float
) -> float:
    """Write each run's lower bound; return `threshold`, lowered to the best cut between runs.

    The entropy is a convex function of the rows on the left, which lies above its tangent, plus a
    concave function of each class's count, which is minimal at one end of the run.
    """
    xlogx, counts, bounds = tables
    size, n_runs = len(segment), (len(segment) + RUN_SIZE - 1) // RUN_SIZE
    for r in range(n_runs):
        first = r * RUN_SIZE
        middle = (first + min(first + RUN_SIZE, size)) // 2
        value = xlogx[uint64(middle)] + xlogx[uint64(size - middle)]
        slope = xlogx[uint64(middle + 1)] + xlogx[uint64(size - middle - 1)] - value
        bound, edge_entropy = value - slope * middle, xlogx[first] + xlogx[uint64(size - first)]
        for c in range(2 if class_count is None else class_count):
            before, after, total = counts[c, r], counts[c, r + 1], counts[c, uint64(n_runs)]
            start_term = xlogx[before] + xlogx[uint32(total - before)]
            end_term = xlogx[after] + xlogx[uint32(total - after)]
            bound += min(slope * before - start_term, slope * after - end_term)
            edge_entropy -= start_term
        bounds[r] = bound
        if edge_entropy < threshold and r and segment[first - 1] | mask != segment[first] | mask:
            threshold = edge_entropy
    return threshold


@kernel
def _search_runs(
    segment: np.ndarray, mask: int, class_count: int | None, tables: Arrays, threshold: float
) -> tuple[int, float]:
    """Return the best cut's index under `threshold`, or 0, and its entropy in bits per row.

    ``left_counts[1]`` receives the count of each class below that cut.
    """
    xlogx, counts, bounds, left_counts = tables
    n_classes = 2 if class_count is None else class_count
    size, n_runs = len(segment), (len(segment) + RUN_SIZE - 1) // RUN_SIZE
    best, min_entropy = 0, np.inf
    for r in range(n_runs):
        if bounds[r] > threshold + TOLERANCE:
            continue
        for c in range(n_classes):
            left_counts[0, c] = counts[c, r]
        for i in range(r * RUN_SIZE + 1, min(r * RUN_SIZE + RUN_SIZE + 1, size)):
            key = segment[uint64(i - 1)]
            left_counts[0, uint64(key & mask)] += 1
            if key | mask == segment[uint64(i)] | mask:
                continue
            # Sum in the same order as Weka, because rounding error breaks ties between cuts.
            entropy = 0.0
            for c in range(n_classes):
                entropy -= xlogx[left_counts[0, c]]
            entropy += xlogx[uint64(i)]
            for c in range(n_classes):
                entropy -= xlogx[uint32(counts[c, uint64(n_runs)] - left_counts[0, c])]
            entropy += xlogx[uint64(size - i)]
            if entropy > threshold + TOLERANCE:
                continue
            threshold, mean_bits = min(threshold, entropy), entropy / (size * math.log(2))
            if mean_bits < min_entropy:
                best, min_entropy = i, mean_bits
                for c in range(n_classes):
                    left_counts[1, c] = left_counts[0, c]
    return best, min_entropy
