"""The cache of per-scan results: in this process, and in a directory if the user names one."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import xxhash

from skdsf import __version__
from skdsf.io import write_atomically
from skdsf.runtime import Record, process_cache

type CacheLocation = str | os.PathLike[str] | joblib.Memory | Cache | None


def compute_hash(*values: object) -> str:
    """Return a 128-bit hash of skdsf's version and the contents of `values`, at any depth."""
    hasher = xxhash.xxh3_128(__version__.encode())
    for value in values:
        _update_hash(hasher, value)
    return hasher.hexdigest()


def _update_hash(hasher: xxhash.xxh3_128, value: Any) -> None:
    match value:
        case np.ndarray() if value.dtype != object:
            hasher.update(f"{value.dtype.str}{value.shape}".encode())
            hasher.update(np.ascontiguousarray(value).data)
        case np.generic():
            _update_hash(hasher, value.item())
        case None | str() | int() | float():
            hasher.update(f"{value!r},".encode())
        case list() | tuple() | Mapping():
            hasher.update(f"[{len(value)}".encode())
            for item in value.items() if isinstance(value, Mapping) else value:
                _update_hash(hasher, item)
        case _ if dataclasses.is_dataclass(value):
            _update_hash(hasher, [getattr(value, f.name) for f in dataclasses.fields(value)])
        case _:  # the repr of another type may omit content, as that of a large array does
            raise TypeError(f"A {type(value).__name__} cannot be part of a cache key.")


class Cache:
    """Records by key, in the process and in the directory `memory`.

    A key must cover every input of its record. Records are shared, so callers must not modify
    them. With ``retain=False``, new records are not added to the process's cache.
    """

    def __init__(self, memory: CacheLocation, *, retain: bool = True) -> None:
        if isinstance(memory, Cache):
            retain, memory = retain and memory.retain, memory.directory
        location = memory.location if isinstance(memory, joblib.Memory) else memory
        if not isinstance(location, str | os.PathLike | None):
            raise ValueError(f"memory must be the path of a directory, or None, not {memory!r}.")
        self.retain: bool = retain
        self.directory: Path | None = None
        if location is not None:
            self.directory = Path(location).expanduser().resolve()
            self.directory.mkdir(parents=True, exist_ok=True)

    def peek(self, key: str) -> Record | None:
        """Return the record if that requires no file to be read or written."""
        if self.directory and not (self.directory / f"{key}.npz").exists():
            return None
        return process_cache.get(key)

    def get(self, key: str) -> Record | None:
        """Return the record from the process or the directory, and store it in both."""
        if self.directory and (record := _read_record(self.directory / f"{key}.npz", key)):
            self.put_in_process(key, record)
        elif record := process_cache.get(key):
            self.put(key, record)
        return record

    def put(self, key: str, record: Record) -> None:
        """Store a record in the process and the directory."""
        self.put_in_process(key, record)
        if self.directory:
            self.directory.mkdir(parents=True, exist_ok=True)  # it may be deleted during a run
            with write_atomically(self.directory / f"{key}.npz") as path:
                np.savez(path, checksum=_compute_checksum(key, record), **record)  # type: ignore[arg-type]

    def put_in_process(self, key: str, record: Record) -> None:
        """Store a record in the process only, such as one returned by a worker process."""
        if self.retain:
            process_cache.put(key, record)


def _compute_checksum(key: str, record: Record) -> str:
    return compute_hash(key, dict(sorted(record.items())))


def _read_record(path: Path, key: str) -> Record | None:
    """Return the record in a file, or None if it is absent, corrupt or that of another key."""
    try:
        with path.open("rb") as file, np.load(file) as arrays:
            record = dict(arrays)
        return record if record.pop("checksum") == _compute_checksum(key, record) else None
    except Exception:  # a corrupt archive can raise any exception; the record is recomputed
        return None
