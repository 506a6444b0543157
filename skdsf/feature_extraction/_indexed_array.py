"""An array of faces that carries a pandas index, which a DataFrame cannot do beyond 2-D."""

from typing import Any

import numpy as np
import pandas as pd

_N_SAMPLES = 32  # values of each row, by which it is identified after it has moved


class IndexedArray(np.ndarray):
    """An array with a label for each row, which `get_row_index` returns.

    Indexing, elementwise arithmetic, copying and pickling keep each label with its row. Rows that
    are moved in any other way, such as by an in-place shuffle, are identified by their values.
    """

    _labels: pd.Index | None
    _samples: np.ndarray | None  # of each row, when it was labelled
    _is_aligned: bool  # whether `_labels` was set for this array, and not for its source

    def __array_finalize__(self, source: Any) -> None:
        self._labels = getattr(source, "_labels", None)
        self._samples = getattr(source, "_samples", None)
        self._is_aligned = False

    def __getitem__(self, key: Any) -> Any:
        result = np.asarray(self)[key]
        rows, *others = key if isinstance(key, tuple) and key else (key,)
        if rows is Ellipsis and len(others) < self.ndim:
            rows = slice(None)
        if not (isinstance(rows, slice) or np.ndim(rows) == 1):
            return result
        # Two array indices, or one that is separated from an integer, move the first axis.
        n_arrays = sum(np.ndim(part) > 0 for part in (rows, *others))
        is_separable = n_arrays == 0 or (n_arrays == 1 and result.ndim == self.ndim)
        index = get_row_index(self) if is_separable else None
        return attach_row_index(result, None if index is None else index[rows])

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        indexes = [get_row_index(x) for x in inputs if np.ndim(x) == self.ndim and _is_indexed(x)]
        outputs = options.get("out", ())
        if outputs:
            options["out"] = tuple(map(_to_base_array, outputs))
        if "where" in options:
            options["where"] = _to_base_array(options["where"])
        result = getattr(ufunc, method)(*map(_to_base_array, inputs), **options)
        index = indexes[0] if indexes and method == "__call__" else None
        is_rowwise = getattr(result, "ndim", 0) == self.ndim > (2 if ufunc.signature else 1)
        if index is not None and not (is_rowwise and all(map(index.equals, indexes))):
            index = None
        if len(outputs) == 1 and _is_indexed(outputs[0]):
            outputs[0]._set_labels(index)
            return outputs[0]
        return result if outputs else attach_row_index(result, index)

    def copy(self, *args: Any, **options: Any) -> Any:
        """Return a copy, with the same labels."""
        return attach_row_index(np.asarray(self).copy(*args, **options), get_row_index(self))

    def astype(self, *args: Any, **options: Any) -> Any:
        """Return the array in another type, with the same labels."""
        return attach_row_index(np.asarray(self).astype(*args, **options), get_row_index(self))

    def __copy__(self) -> Any:
        return self.copy("K")

    def __deepcopy__(self, memo: Any) -> Any:
        return self.copy("K")

    def __reduce_ex__(self, protocol: Any) -> tuple:
        return attach_row_index, (np.asarray(self), get_row_index(self))

    @property  # type: ignore[misc]
    def strides(self) -> tuple[int, ...]:
        """The strides, in a tuple whose pickle includes the labels.

        joblib hashes only an array's class, bytes, dtype, shape and strides. Without the labels,
        ``Pipeline(memory=)`` would return a cached table with the index of another call.
        """
        strides = _Strides(np.asarray(self).strides)
        strides.index_ = get_row_index(self)
        return strides

    def _set_labels(self, index: pd.Index | None) -> None:
        is_valid = index is not None and len(index) == len(self) and self.size > 0
        self._labels, self._samples = (index, _sample_rows(self)) if is_valid else (None, None)
        self._is_aligned = True


class _Strides(tuple):
    index_: pd.Index | None


def attach_row_index(array: Any, index: pd.Index | None) -> Any:
    """Return a view of `array` with `index`, or `array` itself if it cannot have that index."""
    if index is None or np.ndim(array) < 2 or len(array) != len(index):
        return array
    indexed = array.view(IndexedArray)
    indexed._set_labels(index)
    return indexed


def get_row_index(X: Any) -> pd.Index | None:
    """Return the label of each row of a pandas object or `IndexedArray`, or None if unknown."""
    if isinstance(X, pd.Series | pd.DataFrame):
        return X.index
    if not _is_indexed(X) or X._labels is None or X.ndim < 2 or not X.size:
        return None
    samples = _sample_rows(X)
    if np.array_equal(samples, X._samples):
        return X._labels
    previous = [row.tobytes() for row in X._samples]
    positions = {key: row for row, key in enumerate(previous)}
    keys = [row.tobytes() for row in samples]
    sources = [positions.get(key, -1) for key in keys]
    if X._is_aligned and len(keys) == len(previous):
        for row, key in enumerate(keys):
            if key == previous[row] or key not in positions:  # unchanged, or edited in place
                sources[row] = row
    is_ambiguous = len(positions) < len(previous) and sources != list(range(len(previous)))
    return None if is_ambiguous or -1 in sources else X._labels[sources]


def _sample_rows(array: np.ndarray) -> np.ndarray:
    positions = np.linspace(0, array.size // len(array) - 1, _N_SAMPLES).astype(int)
    coordinates: Any = np.unravel_index(positions, array.shape[1:])
    return np.asarray(array)[:, *coordinates]


def _is_indexed(value: Any) -> bool:
    return isinstance(value, IndexedArray)


def _to_base_array(value: Any) -> Any:
    return np.asarray(value) if _is_indexed(value) else value
