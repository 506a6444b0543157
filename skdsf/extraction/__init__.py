"""Scan sources, the cache of per-scan results, and parallel measurement."""

from ._cache import Cache, CacheLocation, Record, compute_hash
from ._jobs import map_cached
from ._measure import Measure, build_scan_error, get_error, hash_measure, measure_scans
from ._sources import (
    ScanFile,
    as_scan_list,
    get_scan_name,
    read_source,
    resolve_source,
    shorten_digest,
)
from ._store import FaceStore
