"""The parallel runner, and the limits on threads."""

import functools
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from typing import Any

import joblib
import numba
from threadpoolctl import ThreadpoolController

_PENDING_JOBS_PER_THREAD = 16  # bounds the memory of results that have not been consumed
_thread_state = threading.local()
_get_thread_pools = functools.cache(ThreadpoolController)  # construction takes milliseconds


def run_jobs[Result](
    function: Callable[..., Result],
    jobs: Sequence[tuple],
    n_jobs: int | None,
    *,
    use_backend: bool = True,
) -> Iterator[Result]:
    """Yield ``function(*job)`` for each job, in order.

    Jobs run on `n_jobs` threads, which share the data and the cache. With `use_backend`, the
    settings of ``joblib.parallel_config`` apply, so a backend such as Dask replaces the threads.
    Pass a large array as the same object in every job: Dask then transfers it once.
    """
    if use_backend and jobs:
        backend, configured_n_jobs = joblib.parallel.get_active_backend(prefer="threads")
        n_jobs = configured_n_jobs if n_jobs is None else n_jobs
        if not getattr(backend, "supports_sharedmem", False):
            return_as = "generator" if backend.supports_return_generator else "list"
            parallel = joblib.Parallel(n_jobs, return_as=return_as)
            yield from parallel(joblib.delayed(function)(*job) for job in jobs)
            return
    n_threads = min(count_threads(n_jobs), len(jobs))
    if n_threads <= 1:
        yield from (function(*job) for job in jobs)
        return
    # joblib's threading backend polls every 10 ms, which is longer than many kernels run.
    with limit_library_threads(), ThreadPoolExecutor(n_threads, initializer=_mark_worker) as pool:
        buffer_size = _PENDING_JOBS_PER_THREAD * n_threads
        yield from pool.map(lambda job: function(*job), jobs, buffersize=buffer_size)


def map_threads[Result](
    function: Callable[[Any], Result], items: Iterable, n_jobs: int | None
) -> list[Result]:
    """Return ``[function(item) for item in items]``, computed on threads of this process."""
    if n_jobs is None:  # the common case in inner loops, where the runner's overhead shows
        return [function(item) for item in items]
    return list(run_jobs(function, [(item,) for item in items], n_jobs, use_backend=False))


def run_ordered_jobs[Result](
    function: Callable[..., Result], jobs: Sequence[tuple], n_jobs: int | None
) -> list[Result]:
    """Return ``function(*job)`` for each of a few jobs, which may call `wait_for_earlier_jobs`.

    Each job has a thread, but only `n_jobs` run at once, so a waiting job leaves no core idle.
    """
    n_threads = min(count_threads(n_jobs), len(jobs))
    if n_threads <= 1:
        return [function(*job) for job in jobs]
    cores, finished = threading.Semaphore(n_threads), [threading.Event() for _ in jobs]

    def run_job(index: int) -> Result:
        _thread_state.cores, _thread_state.earlier_jobs = cores, finished[:index]
        try:
            with cores:
                return function(*jobs[index])
        finally:
            finished[index].set()

    with limit_library_threads(), ThreadPoolExecutor(len(jobs), initializer=_mark_worker) as pool:
        return list(pool.map(run_job, range(len(jobs))))


def wait_for_earlier_jobs() -> None:
    """In a thread of `run_ordered_jobs`, block until the earlier jobs have finished.

    Jobs that call it before they use numpy's global generator draw the same numbers as in series.
    """
    for finished in reversed(getattr(_thread_state, "earlier_jobs", [])):
        if not finished.is_set():
            _thread_state.cores.release()
            finished.wait()
            _thread_state.cores.acquire()


def is_parallel_configured() -> bool:
    """Return whether this code runs in a worker thread, or under ``joblib.parallel_config``."""
    backend, _ = joblib.parallel.get_active_backend(prefer="threads")
    _, n_jobs = joblib.parallel.get_active_backend()
    is_default = n_jobs is None and getattr(backend, "supports_sharedmem", False)
    return not is_default or threading.current_thread() is not threading.main_thread()


def count_threads(n_jobs: int | None) -> int:
    """Return the number of threads for `n_jobs`, which is 1 inside a worker thread."""
    if n_jobs is None or getattr(_thread_state, "is_worker", False):
        return 1
    with joblib.parallel_config(backend="threading"):
        n_requested = joblib.effective_n_jobs(n_jobs)
    # joblib lowers this limit in its worker processes to their fraction of the cores.
    return min(n_requested, numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]


@contextmanager
def limit_library_threads() -> Iterator[None]:
    """Limit BLAS and OpenMP to one thread, since their pools compete with each other for cores.

    The limit applies to the whole process, so only the main thread sets it.
    """
    is_main = threading.current_thread() is threading.main_thread()
    with _get_thread_pools().limit(limits=1) if is_main else nullcontext():
        yield


def _mark_worker() -> None:
    _thread_state.is_worker = True
