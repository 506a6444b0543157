"""The input of the feature writers: one array per scan, with axis labels."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

# Number of values converted per block, which bounds peak memory.
_BLOCK_VALUES = 2**16


@dataclass(frozen=True)
class Stack:
    """The validated arguments of `write_features`."""

    values: np.ndarray  # (n_scans, ...), in single or double precision
    scans: list[str]
    axis_names: list[Sequence[str]]  # for each axis after the first, the name of each position
    triangles: np.ndarray | None
    measured: np.ndarray | None

    @property
    def table(self) -> np.ndarray:
        """The values, as scans by features."""
        return self.values.reshape(len(self.values), -1)

    def iter_feature_names(self) -> Iterator[str]:
        """Yield the column names of `table` lazily, because there can be millions."""
        return map("_".join, itertools.product(*self.axis_names))


def iter_column_major_blocks(array: np.ndarray, dtype: str) -> Iterator[bytes]:
    """Yield the bytes of `array` as `dtype`, in the column-major order of R and MATLAB."""
    step = max(1, _BLOCK_VALUES * array.shape[-1] // max(array.size, 1))
    for start in range(0, array.shape[-1], step):
        yield array[..., start : start + step].astype(dtype).tobytes(order="F")


def get_printf_format(values: np.ndarray) -> str:
    """Return a printf format that round-trips the dtype of `values`."""
    return "%.9g" if values.dtype == np.float32 else "%r"
