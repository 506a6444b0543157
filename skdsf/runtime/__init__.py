"""Compilation of numba kernels, parallel execution, and the process's cache."""

from ._jit import count_bits, is_kernel_cache_empty, kernel
from ._parallel import (
    count_threads,
    is_parallel_configured,
    limit_library_threads,
    map_threads,
    run_jobs,
    run_ordered_jobs,
    wait_for_earlier_jobs,
)
from ._process_cache import Record, hash_rows, process_cache
