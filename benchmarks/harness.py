"""Time and memory measurement, and the result row of a benchmark."""

import time
import tracemalloc
from collections.abc import Callable
from typing import NamedTuple


class Row(NamedTuple):
    """One measurement. `seconds` and `reference_seconds` refer to the same workload."""

    case: str
    seconds: float
    reference: str = ""
    reference_seconds: float | None = None
    peak_mb: float | None = None
    note: str = ""


def measure_time(call: Callable[[], object], repeats: int = 5, *, warm_up: bool = True) -> float:
    """Return the minimum wall time of `repeats` calls, in seconds."""
    if warm_up:
        call()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def measure_peak_mb(call: Callable[[], object]) -> float:
    """Return the peak memory that `call` allocates in Python, numpy and numba, in MB."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()
