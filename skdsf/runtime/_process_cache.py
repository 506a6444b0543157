"""The in-memory cache that all estimators of a process share."""

import os
import random
import threading
from collections.abc import Hashable
from typing import Any

import numpy as np
import xxhash
from cachetools import RRCache

type Record = dict[str, np.ndarray]

_DEFAULT_MEGABYTES = 700
_ARRAY_OVERHEAD_BYTES = 200  # approximate size of an ndarray object, without its data


class ProcessCache:
    """The records in this process, up to SKDSF_CACHE_MB megabytes.

    Eviction is random: folds access scans cyclically, and LRU eviction would miss on every access
    of a cycle that does not fit.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._records: RRCache[Any, Record] = RRCache(0)

    def get(self, key: Hashable) -> Record | None:
        """Return the record of `key`, which the caller must not modify, or None."""
        with self._lock:
            return self._get_records().get(key)

    def put(self, key: Hashable, record: Record) -> None:
        """Store `record`, unless it is larger than the whole cache."""
        with self._lock:
            records = self._get_records()
            if _count_bytes(record) <= records.maxsize:
                records[key] = record

    def clear(self) -> None:
        """Remove all records."""
        with self._lock:
            self._records.clear()

    def get_capacity(self) -> float:
        """Return the maximum size of all records, in bytes."""
        with self._lock:
            return self._get_records().maxsize

    def _get_records(self) -> RRCache[Any, Record]:
        try:
            max_bytes = 1e6 * float(os.environ.get("SKDSF_CACHE_MB") or _DEFAULT_MEGABYTES)
        except ValueError:
            raise ValueError("SKDSF_CACHE_MB must be a plain number, such as 4000.") from None
        if max_bytes != self._records.maxsize:
            # A separate generator leaves the state of the user's global one unchanged.
            self._records = RRCache(max_bytes, random.Random().choice, _count_bytes)
        return self._records


def hash_rows(array: np.ndarray) -> list[str]:
    """Return a 128-bit hash of each row's type, shape and values."""
    seed = xxhash.xxh3_64_intdigest(f"{array.dtype.str}{array.shape[1:]}".encode())
    return [xxhash.xxh3_128_hexdigest(np.ascontiguousarray(row).data, seed) for row in array]


def _count_bytes(record: Record) -> int:
    return sum(array.nbytes + _ARRAY_OVERHEAD_BYTES for array in record.values())


process_cache = ProcessCache()
