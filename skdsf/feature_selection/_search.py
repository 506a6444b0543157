"""Searching for the subset of features with the highest merit."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skdsf.feature_selection._columns import Arrays
from skdsf.feature_selection._uncertainty import (
    BinnedTable,
    allocate_uncertainty_buffers,
    compute_symmetrical_uncertainty,
    fill_uncertainty,
)
from skdsf.runtime import count_bits, kernel

MAX_STALE = 5  # also the length of the open list
MIN_IMPROVEMENT = 1e-5
FIRST_BATCH_SIZE = 4  # the first few members reject most of the features
BATCH_SIZE = 32


class Subset(NamedTuple):
    """The result of a search."""

    merit: float
    members: NDArray[np.intp]
    redundancy: float  # sum of the uncertainties of the members' pairs


class SubsetSearch:
    """Subsets of `features`, whose uncertainties with the class are `relevance`.

    Only sums over a subset are kept, never a features-by-features matrix.
    """

    def __init__(self, features: BinnedTable, relevance: NDArray[np.float32], n_jobs: int | None):
        self.features, self.relevance, self.n_jobs = features, relevance.astype(np.float64), n_jobs

    def search_best_first(self) -> Subset:
        """Expand the best open subset until `MAX_STALE` consecutive expansions do not improve."""
        return self._search(MAX_STALE, MIN_IMPROVEMENT)

    def search_greedy(self) -> Subset:
        """Add the best feature while the merit increases."""
        return self._search(1, 0.0)

    def add_locally_predictive(self, subset: Subset) -> tuple[list[int], float]:
        """Add each feature associated with the class at least as strongly as with any member.

        Features are tried in descending relevance. Returns the members and their merit.
        """
        # Neighbouring features resemble each other, so a shuffled batch rejects more of them.
        members = np.random.default_rng(0).permutation(subset.members).tolist()
        pending = np.argsort(-self.relevance, kind="stable")
        pending = pending[~np.isin(pending, members)]
        table, overlap = self.features.take(pending), np.zeros(len(pending))
        redundancy, n_checked = subset.redundancy, 0
        while len(pending):
            is_eligible = np.ones(len(pending), bool)
            if n_checked == len(members):
                # The first batch is compatible with all members: test only its own pairs.
                head = pending[:BATCH_SIZE]
                pairs = self._compute_pairs(head, self.features.take(head))
                added = list(_select_compatible(pairs > self.relevance[head]))
                members += head[added].tolist()
                within_batch = np.triu(pairs[np.ix_(added, added)], 1)
                redundancy += overlap[added].sum() + within_batch.sum(dtype=np.float64)
                is_eligible[:BATCH_SIZE] = False
            batch = np.array(members[n_checked:][: min(n_checked + FIRST_BATCH_SIZE, BATCH_SIZE)])
            n_checked += len(batch)
            pairs = self._compute_pairs(batch, table)
            remaining = np.flatnonzero(is_eligible & (pairs.max(axis=0) <= self.relevance[pending]))
            overlap = (overlap + pairs.sum(axis=0, dtype=np.float64))[remaining]
            pending, table = pending[remaining], table.take(remaining)
        return members, self.relevance[members].sum() / math.sqrt(len(members) + 2 * redundancy)

    def _compute_pairs(self, queries: NDArray[np.intp], table: BinnedTable) -> NDArray[np.float32]:
        return compute_symmetrical_uncertainty(self.features, queries, table, self.n_jobs)

    def _search(self, max_stale: int, min_improvement: float) -> Subset:
        n_features, n_slots = len(self.relevance), max_stale + 2
        overlaps, sums = np.zeros((n_slots, n_features)), np.zeros((n_slots, 3))
        open_merits, open_nodes = np.zeros(max_stale), np.zeros((max_stale, 2), np.intp)
        scratch = np.empty(n_features), np.empty(1, np.intp), np.empty((1, n_features), np.float32)
        state = overlaps, sums, open_merits, open_nodes, *scratch
        buffers = allocate_uncertainty_buffers(self.features, self.features)
        merit, slot, last = _search_subsets(
            tuple(self.features), self.relevance, min_improvement, state, buffers
        )
        if last < 0:
            return Subset(0.0, np.empty(0, np.intp), 0.0)
        members = np.append(np.flatnonzero(np.isinf(overlaps[slot])), last)
        return Subset(merit, members, sums[slot, 2] + overlaps[slot, last])


def _select_compatible(conflicts: NDArray[np.bool_]) -> Iterator[int]:
    """Yield each j in order, unless ``conflicts[i, j]`` for a previously yielded i."""
    blocked = np.zeros(len(conflicts), bool)
    for j, row in enumerate(conflicts):
        if not blocked[j]:
            blocked |= row
            yield j


@kernel
def _search_subsets(
    features: Arrays, relevance: np.ndarray, min_improvement: float, state: Arrays, buffers: tuple
) -> tuple[float, int, int]:
    """Return the best subset's merit, the slot of its parent, and its last member or -1.

    An expanded subset occupies a slot. Its row of `sums` holds its size, relevance and redundancy.
    Its row of `overlaps` holds each feature's summed uncertainty with it, or infinity for a member.
    A node of the open list is a slot and a feature to add; a merit of 0 marks an unused node.
    """
    overlaps, sums, open_merits, open_nodes, merits, query, pairs = state
    max_stale = len(open_merits)
    best_merit, best_slot, best_feature = 0.0, 0, -1
    slot = n_stale = 0
    while True:
        size, total, redundancy = sums[slot, 0], sums[slot, 1], sums[slot, 2]
        for j in range(len(merits)):
            norm = np.sqrt(size + 1 + 2 * (redundancy + overlaps[slot, j]))
            merits[j] = (total + relevance[j]) / norm
        n_stale += 1
        threshold = open_merits[-1]
        for j in range(len(merits)):
            if merits[j] <= threshold:
                continue
            if merits[j] - best_merit > min_improvement:
                best_merit, best_slot, best_feature, n_stale = merits[j], slot, j, 0
            index = max_stale - 1
            while index and open_merits[index - 1] < merits[j]:
                _move_node(open_merits, open_nodes, index - 1, index)
                index -= 1
            open_merits[index], open_nodes[index, 0], open_nodes[index, 1] = merits[j], slot, j
            threshold = open_merits[-1]
        if n_stale == max_stale or not open_merits[0]:
            return best_merit, best_slot, best_feature

        used_slots = 1 << best_slot
        for index in range(max_stale):
            used_slots |= 1 << open_nodes[index, 0]
        slot = count_bits(used_slots ^ (used_slots + 1)) - 1  # the lowest clear bit
        parent, query[0] = open_nodes[0, 0], open_nodes[0, 1]
        for index in range(max_stale - 1):
            _move_node(open_merits, open_nodes, index + 1, index)
        open_merits[-1] = 0.0

        sums[slot, 0], sums[slot, 1] = sums[parent, 0] + 1, sums[parent, 1] + relevance[query[0]]
        sums[slot, 2] = sums[parent, 2] + overlaps[parent, query[0]]
        fill_uncertainty(features, query, features, buffers, pairs)
        for j in range(len(merits)):
            overlaps[slot, j] = overlaps[parent, j] + pairs[0, j]
        overlaps[slot, query[0]] = np.inf


@kernel
def _move_node(merits: np.ndarray, nodes: np.ndarray, source: int, target: int) -> None:
    merits[target] = merits[source]
    nodes[target, 0], nodes[target, 1] = nodes[source, 0], nodes[source, 1]
