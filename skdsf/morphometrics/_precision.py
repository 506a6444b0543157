"""Double-precision arithmetic on single-precision tables, without a double-precision copy."""

from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

_BLOCK_VALUES = 2**19  # a block's temporary arrays then fit in the CPU cache


def map_column_blocks(
    function: Callable[[np.ndarray], np.ndarray], table: np.ndarray, dtype: DTypeLike = float
) -> np.ndarray:
    """Return ``function(table)``, whose last axis has a result for each column of `table`."""
    width = max(_BLOCK_VALUES // len(table), 1)
    if table.ndim == 1 or table.shape[1] <= width:
        return function(np.asarray(table, float)).astype(dtype, copy=False)
    result = np.empty((*function(table[:, :1].astype(float)).shape[:-1], table.shape[1]), dtype)
    for start in range(0, table.shape[1], width):
        columns = np.s_[..., start : start + width]
        result[columns] = function(np.asarray(table[columns], float))
    return result


def combine_rows(weights: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Return ``weights @ table``."""
    return map_column_blocks(lambda block: weights @ block, table)


def sum_squares(table: np.ndarray) -> np.ndarray:
    """Return each column's sum of squares."""
    return np.einsum("n...,n...->...", table, table, dtype=float)


def subtract_mean(table: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Centre `table` in place on ``weights @ table``, and return that mean."""
    mean = np.zeros(table.shape[1:])
    for _ in range(2):  # the second pass removes the rounding error of the first
        step = combine_rows(weights, table).astype(table.dtype)
        table -= step
        mean += step
    return mean
