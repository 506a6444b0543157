"""Selection of the feature and the cut at which a tree node splits its rows.

A node compares features by their cuts between a few equal-width bins of its ranks, and
then refines the best feature's cut. Several features share one histogram, by class, feature and
bin, so that all their cuts are scored by the same vectorised loops.

`specs` holds each binned feature's index, rank range and scale.
A node's `stats` holds each row's class, as its offset in the histogram, and its weight; then the
weight of each class, the total, and the minimum leaf weight.
"""

# Kernels start their counters at plain 0, which numba unifies with int64 and mypy does not.
# mypy: disable-error-code="arg-type, assignment, return-value"

import numpy as np
from numpy import int32, int64, uint32, uint64

from skdsf.runtime import kernel

MAX_BINS = 16
FEATURE_BATCH_SIZE = 32
CELLS_PER_CLASS = FEATURE_BATCH_SIZE * MAX_BINS
FRACTION_BITS = 24  # of the bins per rank, which are in fixed point
# Lehmer's random numbers, as in C++'s minstd_rand: a tree's generator state is one integer.
LEHMER_MULTIPLIER, LEHMER_MODULUS = 48271, 2**31 - 1


def allocate_split_buffers(n_rows: int, n_classes: int) -> tuple[np.ndarray, ...]:
    """Return the scratch buffers of `find_best_split`."""
    gains = np.empty(CELLS_PER_CLASS)
    return (
        np.empty(n_rows, np.uint32),
        np.empty((FEATURE_BATCH_SIZE, 4), np.int64),
        np.zeros(n_classes * CELLS_PER_CLASS, np.uint32),
        np.empty(CELLS_PER_CLASS),
        gains,
        gains.view(np.int64),
    )


@kernel
def find_best_split(
    ranks: np.ndarray,
    rows: np.ndarray,
    stats: tuple,
    features: np.ndarray,
    max_features: int,
    state: int,
    scratch: tuple[np.ndarray, ...],
) -> tuple[float, int, int, int]:
    """Return the best decrease in impurity (negative if none), its feature and its last left rank.

    Features are drawn by shuffling `features`, and the generator's new `state` is returned last.
    """
    values, specs, histogram = scratch[0], scratch[1], scratch[2]
    n_rows, n_bins = len(rows), min(len(rows), MAX_BINS)
    # numba types a bare 0 as a literal, and would compile each callee again for it.
    best_gain, best_feature, best_rank, width = -1.0, int64(0), 0, 0
    n_drawn = n_tried = 0
    while n_drawn < len(features) and (n_tried < max_features or best_gain < 0):
        batch_size, n_binned = min(max(max_features - n_tried, 1), FEATURE_BATCH_SIZE), int64(0)
        while n_binned < batch_size and n_drawn < len(features):
            state = int64(uint64(state * LEHMER_MULTIPLIER) % uint64(LEHMER_MODULUS))
            swap_index = uint64(n_drawn + (state * (len(features) - n_drawn) >> 31))
            j = features[swap_index]
            features[n_drawn], features[swap_index] = j, features[n_drawn]
            n_drawn += 1
            for i in range(n_rows):
                values[i] = ranks[j, rows[i]]
            low = high = values[0]
            for i in range(n_rows):  # a separate loop, so that it is vectorised
                low, high = min(low, values[i]), max(high, values[i])
            if low < high:
                _bin_feature(values, n_rows, int64(j), low, high, n_binned, stats, specs, histogram)
                n_binned += 1
        n_tried += n_binned
        gain, slot, rank = _find_best_cut(n_binned, n_bins, stats, scratch)
        if gain > best_gain:
            best_gain, best_feature, best_rank = gain, specs[slot, 0], rank
            width = specs[slot, 2] - specs[slot, 1]

    # Refine: rebin the ranks around the cut, until each row has its own bin.
    n_in_range = n_rows
    while best_gain >= 0 and n_in_range > MAX_BINS:
        n_in_range, span = n_in_range * 2 // MAX_BINS, width // MAX_BINS + 1
        low, high, width = uint32(max(best_rank - span, 0)), uint32(best_rank + span), 2 * span
        for i in range(n_rows):
            values[i] = ranks[uint64(best_feature), rows[i]]
        for i in range(n_rows):
            values[i] = min(max(values[i], low), high)
        _bin_feature(values, n_rows, best_feature, low, high, int64(0), stats, specs, histogram)
        gain, _, rank = _find_best_cut(int64(1), n_bins, stats, scratch)
        if gain > best_gain:
            best_gain, best_rank = gain, rank
    return best_gain, best_feature, best_rank, state


@kernel
def _bin_feature(
    values: np.ndarray,
    n_rows: int,
    feature: int,
    low: int,
    high: int,
    slot: int,
    stats: tuple,
    specs: np.ndarray,
    histogram: np.ndarray,
) -> None:
    """Add a feature's ranks, `low` to `high`, to `histogram` and `specs` at `slot`."""
    offsets, weights = stats[0], stats[1]
    n_bins = min(n_rows, MAX_BINS)
    scale = int64((n_bins << FRACTION_BITS) / (int64(high) - int64(low) + 1))
    for i in range(n_rows):
        bin_index = (int64(values[i]) - int64(low)) * scale >> FRACTION_BITS
        histogram[uint64(int64(offsets[i]) + slot * n_bins + bin_index)] += weights[i]
    specs[slot, 0], specs[slot, 1], specs[slot, 2] = feature, low, high
    specs[slot, 3] = scale


@kernel
def _find_best_cut(
    n_binned: int, n_bins: int, stats: tuple, scratch: tuple[np.ndarray, ...]
) -> tuple[float, int, int]:
    """Return the best decrease in Gini impurity, its slot in `specs` and last left rank.

    With l of the weight n on the left, the decrease is the sum over classes of
    (n l_c - l n_c)^2 / (n l (n - l)). It is negative if no cut is allowed. The histogram is
    reset to zero.
    """
    _, _, totals, total, min_leaf = stats
    _, specs, histogram, left_weights, gains, gain_bits = scratch
    n_cells = n_binned * n_bins
    for cell in range(n_cells):
        left_weights[cell] = gains[cell] = 0.0
    for c in range(len(totals)):
        offset = c * CELLS_PER_CLASS
        for slot in range(1, n_binned):  # so that the cumulative sum restarts at each feature
            histogram[uint64(offset + slot * n_bins)] -= totals[c]
        cumulative = uint32(0)
        for cell in range(n_cells):
            cumulative = uint32(cumulative + histogram[uint64(offset + cell)])
            histogram[uint64(offset + cell)] = cumulative
        for cell in range(n_cells):
            left_weights[cell] += int32(histogram[uint64(offset + cell)])
    for c in range(len(totals)):
        offset, class_total = c * CELLS_PER_CLASS, float(totals[c])
        for cell in range(n_cells):
            class_left = int32(histogram[uint64(offset + cell)])
            gains[cell] += (float(total) * class_left - left_weights[cell] * class_total) ** 2
            histogram[uint64(offset + cell)] = 0
    for cell in range(n_cells):
        left, right = left_weights[cell], total - left_weights[cell]
        gain = gains[cell] / (left * right)
        gains[cell] = gain if (left >= min_leaf) & (right >= min_leaf) else -1.0

    # Positive floats have the order of their bits, and a maximum of integers is vectorised.
    max_bits = -1
    for cell in range(n_cells):
        max_bits = max(max_bits, gain_bits[cell])
    if max_bits < 0:
        return -1.0, 0, 0
    best = 0
    while gain_bits[best] != max_bits:
        best += 1
    slot, last_bin = divmod(best, n_bins)
    span = int64((((last_bin + 1) << FRACTION_BITS) - 1) / specs[slot, 3])
    return gains[best] / total, slot, specs[slot, 1] + span
