"""Growing Gini trees on column ranks, and counting their votes.

A forest is four flat arrays. ``roots`` holds each tree's first node. Counted from there, node i
sends a row to ``child[i]`` if ``row[feature[i]] <= threshold[i]``, and otherwise to
``child[i] + 1``. A leaf has ``child[i] == 0`` and keeps its class in ``feature[i]``.
"""

# Kernels start their counters at plain 0, which numba unifies with int64 and mypy does not.
# mypy: disable-error-code="arg-type, assignment, return-value"

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

import numpy as np
from numpy import int64, uint64
from numpy.typing import NDArray

from skdsf.ensemble._node_split import CELLS_PER_CLASS, allocate_split_buffers, find_best_split
from skdsf.feature_selection import rank_columns
from skdsf.runtime import kernel, map_threads

type Trees = tuple[NDArray[np.int64], NDArray[np.int32], NDArray[np.float32], NDArray[np.int32]]

TREES_PER_TASK = 10
ROWS_PER_TASK = 1024


def grow_trees(
    X: NDArray[np.float32],
    y: NDArray[np.intp],
    weights: NDArray[np.uint16],
    seeds: NDArray[np.int64],
    limits: tuple[int, int, int],
    n_jobs: int | None,
    report_batch: Callable[[int], AbstractContextManager] = nullcontext,
) -> tuple[Trees, NDArray[np.float64]]:
    """Grow a tree for each row of `weights`; return them and each feature's impurity decrease.

    `limits` holds the features tried at a node, the maximum depth and the minimum leaf weight.
    Each batch of `TREES_PER_TASK` trees grows within the context ``report_batch(batch_index)``.
    """
    X = _as_read_only(X)
    ranks = rank_columns(X, n_jobs)
    n_classes = int(y.max()) + 1

    def run_batch(start: int) -> tuple[np.ndarray, ...]:
        bags = weights[start : start + TREES_PER_TASK]
        size = 2 * np.count_nonzero(bags)
        sizes = np.empty(len(bags), np.int64)
        nodes = (np.empty(size, np.int32), np.empty(size, np.float32), np.empty(size, np.int32))
        gains = np.zeros(X.shape[1])
        scratch = (
            np.empty(X.shape[1], np.uint32),
            np.empty((3, len(X)), np.uint32),
            np.empty((len(X) + 1, 4), np.int64),
            np.empty((2, n_classes), np.int64),
            allocate_split_buffers(len(X), n_classes),
        )
        with report_batch(start // TREES_PER_TASK):
            end = _grow_batch(
                X, ranks, y, bags, seeds[start:], limits, scratch, sizes, nodes, gains
            )
        return sizes, *(part[:end].copy() for part in nodes), gains

    tasks = map_threads(run_batch, range(0, len(weights), TREES_PER_TASK), n_jobs)
    sizes, feature, threshold, child, gains = map(np.concatenate, zip(*tasks, strict=True))
    trees = np.cumsum(sizes) - sizes, feature, threshold, child
    return trees, gains.reshape(len(tasks), -1).sum(axis=0)


def count_votes(
    trees: Trees,
    X: NDArray[np.float32],
    n_classes: int,
    n_jobs: int | None,
    weights: NDArray[np.uint8] | None = None,
) -> NDArray[np.int64]:
    """Count each row's votes, excluding the trees in which its entry of `weights` is nonzero."""
    X = _as_read_only(X)
    if weights is None:
        weights = np.zeros((len(trees[0]), len(X)), np.uint8)
    votes = np.zeros((len(X), n_classes), np.int64)
    arrays = tuple(_as_read_only(part) for part in trees)

    def count_batch(start: int) -> None:
        stop = min(start + ROWS_PER_TASK, len(X))
        _add_votes(X, arrays, weights, start, stop, np.empty((2, stop - start), np.uint32), votes)

    map_threads(count_batch, range(0, len(X), ROWS_PER_TASK), n_jobs)
    return votes


def _as_read_only(array: np.ndarray) -> np.ndarray:
    """Give memory maps and ordinary arrays one type, so that a kernel compiles once."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


@kernel
def _grow_batch(
    X: np.ndarray,
    ranks: np.ndarray,
    y: np.ndarray,
    bags: np.ndarray,
    seeds: np.ndarray,
    limits: tuple[int, int, int],
    scratch: tuple,
    sizes: np.ndarray,
    nodes: tuple[np.ndarray, ...],
    gains: np.ndarray,
) -> int:
    """Write a tree for each bag into `nodes`, one after another, and count the nodes."""
    max_features, max_depth, min_leaf = limits
    features, row_buffers, stack, classes, split_buffers = scratch
    feature, threshold, child = nodes
    rows, offsets, weights = row_buffers[0], row_buffers[1], row_buffers[2]
    totals, class_offsets = classes[0], classes[1]
    root = 0
    for tree in range(len(bags)):
        n_rows = 0
        for row in range(len(y)):
            rows[n_rows] = row
            n_rows += int64(bags[tree, row] > 0)
        state = seeds[tree]
        for j in range(len(features)):  # so that no tree depends on the rows of the previous tree
            features[j] = j
        stack[0, 0], stack[0, 1], stack[0, 2], stack[0, 3] = root, 0, n_rows, 0
        stack_size = size = 1
        while stack_size:
            stack_size -= 1
            node, start, stop = stack[stack_size, 0], stack[stack_size, 1], stack[stack_size, 2]
            depth = stack[stack_size, 3]
            members = rows[start:stop]

            for c in range(len(totals)):
                totals[c] = 0
            for row in members:
                totals[uint64(y[row])] += bags[tree, row]
            total = max_count = n_present = int64(0)
            for c in range(len(totals)):  # from here on, only the classes present count
                count = totals[c]
                if count > max_count:
                    feature[node], max_count = c, count
                totals[n_present], class_offsets[c] = count, n_present * CELLS_PER_CLASS
                n_present += int64(count > 0)
                total += count
            threshold[node], child[node] = 0.0, 0
            if n_present == 1 or depth == max_depth or total < 2 * min_leaf:
                continue
            for i in range(len(members)):
                offsets[i] = class_offsets[uint64(y[members[i]])]
                weights[i] = bags[tree, members[i]]

            stats = offsets, weights, totals[:n_present], total, min_leaf
            best_gain, best_feature, best_rank, state = find_best_split(
                ranks, members, stats, features, max_features, state, split_buffers
            )
            if best_gain < 0:
                continue

            n_left, row_below, row_above = _partition_rows(members, ranks[best_feature], best_rank)
            below, above = X[row_below, best_feature], X[row_above, best_feature]
            midpoint = np.float32(0.5 * np.float64(below) + 0.5 * np.float64(above))
            feature[node], child[node] = best_feature, size
            threshold[node] = midpoint if midpoint < above else below
            gains[best_feature] += best_gain
            for side in range(2):
                stack[stack_size, 0], stack[stack_size, 3] = root + size, depth + 1
                stack[stack_size, 1] = start + n_left if side else start
                stack[stack_size, 2] = stop if side else start + n_left
                stack_size += 1
                size += 1
        sizes[tree] = size
        root += size
    return root


@kernel
def _partition_rows(rows: np.ndarray, ranks: np.ndarray, last_rank: int) -> tuple[int, int, int]:
    """Move the rows up to `last_rank` to the front; return their count and the two at the cut."""
    n_left, below, above = 0, 0, 1 << 62
    for i in range(len(rows)):
        row = rows[i]
        key = int64(ranks[row]) << 32 | int64(row)
        goes_left = ranks[row] <= last_rank
        below = key if goes_left & (key > below) else below
        above = key if (not goes_left) & (key < above) else above
        rows[i], rows[uint64(n_left)] = rows[uint64(n_left)], row
        n_left += int64(goes_left)
    return n_left, below & 0xFFFFFFFF, above & 0xFFFFFFFF


@kernel
def _add_votes(
    X: np.ndarray,
    trees: tuple[np.ndarray, ...],
    weights: np.ndarray,
    start: int,
    stop: int,
    scratch: np.ndarray,
    votes: np.ndarray,
) -> None:
    roots, feature, threshold, child = trees
    rows, nodes = scratch[0], scratch[1]
    for tree in range(len(roots)):
        root = roots[tree]
        n_active = 0
        for row in range(start, stop):
            rows[n_active], nodes[n_active] = row, 0
            n_active += int64(weights[tree, row] == 0)
        # All rows descend a level at a time, so that their memory reads overlap.
        while n_active:
            n_pending, n_active = n_active, 0
            for i in range(n_pending):
                row, node = rows[i], uint64(root + nodes[i])
                j, is_split = feature[node], int64(child[node] > 0)
                votes[row, uint64(j * (1 - is_split))] += 1 - is_split
                right = X[row, uint64(j * is_split)] > threshold[node]
                rows[uint64(n_active)], nodes[uint64(n_active)] = row, child[node] + right
                n_active += is_split
