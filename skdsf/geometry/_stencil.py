"""One row of the dynamic programme, vectorised over `LANES` pairs of curves.

A warp is a path of straight steps through the grid of the two curves' points. SRVFs are constant
on each segment, so the inner product along a step is exactly a weighted sum of the entries
``<a[i], b[j]>`` of the cells that it crosses. `advance_row` is the numpy implementation.
The compiled overload unrolls every step and assigns one pair to each SIMD lane, which numba's
loop vectoriser does not do reliably.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload

LANES = 16
MAX_STEP = 5
RING_SIZE = 8  # rows in the Gram and score ring buffers: a power of two above MAX_STEP


class Step(NamedTuple):
    """A path step over `rows` segments of a and `columns` segments of b."""

    rows: int
    columns: int
    cells: dict[float, list[tuple[int, int]]]  # weight -> cells, as offsets from the step's end


def _make_step(rows: int, columns: int) -> Step:
    cells = defaultdict(list)
    for i, j in np.ndindex(rows, columns):
        overlap = min((i + 1) * columns, (j + 1) * rows) - max(i * columns, j * rows)
        if overlap > 0:
            cells[overlap / math.sqrt(rows * columns)].append((i, j))
    return Step(rows, columns, dict(cells))


# The diagonal step is first, so ties resolve to it.
STEPS = [
    _make_step(rows, columns)
    for rows in range(1, MAX_STEP + 1)
    for columns in range(1, MAX_STEP + 1)
    if math.gcd(rows, columns) == 1
]


def advance_row(tables: tuple[np.ndarray, ...], i: int, start: int, stop: int) -> None:
    """Find the best step into the grid nodes ``(i, start:stop)``.

    In `tables`, `a` and `b` are (n_points, 3, LANES): the segment that ends at each point. `gram`
    and `score` are ring buffers, (RING_SIZE, MAX_STEP + n_points, LANES), left-padded with -inf.
    `choice`, (n_points, n_points, LANES), receives the index of the step.
    """
    a, b, gram, score, choice = tables

    def get_cells(table: np.ndarray, rows: int, columns: int) -> np.ndarray:
        return table[(i - rows) % RING_SIZE, MAX_STEP + start - columns : MAX_STEP + stop - columns]

    get_cells(gram, 0, 0)[:] = (a[i] * b[start:stop]).sum(axis=1)
    totals = [
        get_cells(score, rows, columns)
        + sum(weight * get_cells(gram, *c) for weight, cells in weights.items() for c in cells)
        for rows, columns, weights in STEPS
    ]
    get_cells(score, 0, 0)[:] = np.max(totals, axis=0)
    choice[i, start:stop] = np.argmax(totals, axis=0)


@overload(advance_row)
def _compile_advance_row(tables, i, start, stop):  # type: ignore[no-untyped-def]
    return lambda tables, i, start, stop: _unroll_row(tables, i, start, stop)


@intrinsic
def _unroll_row(_: Any, arrays: Any, i: Any, start: Any, stop: Any) -> tuple[Any, Callable]:
    return types.void(arrays, types.intp, types.intp, types.intp), _emit_row


def _emit_row(context: Any, builder: ir.IRBuilder, signature: Any, arguments: list[Any]) -> Any:
    """Write `advance_row` as straight-line vector instructions."""
    arrays, i, start, stop = arguments
    a, b, gram, score, choice = (
        context.make_array(array_type)(context, builder, builder.extract_value(arrays, position))
        for position, array_type in enumerate(signature.args[0])
    )
    index = i.type
    floats = ir.VectorType(ir.FloatType(), LANES)
    int32s, int8s = (ir.VectorType(ir.IntType(bits), LANES) for bits in (32, 8))
    add = functools.partial(builder.fadd, flags=["contract"])
    multiply = functools.partial(builder.fmul, flags=["contract"])
    load = functools.partial(builder.load, align=4)

    def get_pointer(array: Any, row: Any, column: Any, value_type: Any = floats) -> Any:
        offset = builder.add(builder.mul(row, builder.extract_value(array.shape, 1)), column)
        return builder.gep(builder.bitcast(array.data, value_type.as_pointer()), [offset])

    a_i = [load(get_pointer(a, i, index(axis))) for axis in range(3)]
    with cgutils.for_range(builder, stop, start=start) as loop:
        j = loop.index

        def get_cells(table: Any, rows: int, columns: int) -> Any:
            row = builder.and_(builder.sub(i, index(rows)), index(RING_SIZE - 1))
            return builder.gep(get_pointer(table, row, j), [index(MAX_STEP - columns)])

        products = [multiply(a_i[axis], load(get_pointer(b, j, index(axis)))) for axis in range(3)]
        builder.store(functools.reduce(add, products), get_cells(gram, 0, 0), align=4)
        best, best_step = floats([-math.inf] * LANES), int32s([0] * LANES)
        for step_index, step in enumerate(STEPS):
            total = load(get_cells(score, step.rows, step.columns))
            for weight, cells in step.cells.items():
                cell_sum = functools.reduce(add, (load(get_cells(gram, *c)) for c in cells))
                total = add(total, multiply(floats([weight] * LANES), cell_sum))
            is_better = builder.fcmp_ordered(">", total, best)
            best = builder.select(is_better, total, best)
            best_step = builder.select(is_better, int32s([step_index] * LANES), best_step)
        builder.store(best, get_cells(score, 0, 0), align=4)
        builder.store(builder.trunc(best_step, int8s), get_pointer(choice, i, j, int8s), align=1)
    return context.get_dummy_value()
