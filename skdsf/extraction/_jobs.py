"""Parallel jobs whose results are cached, so that concurrent callers compute each only once."""

import itertools
import random
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from skdsf.extraction._cache import Cache, CacheLocation, Record
from skdsf.runtime import limit_library_threads, run_jobs

_random = random.Random()  # leaves the state of the user's global generator unchanged
_key_locks = [threading.Lock() for _ in range(1024)]  # striped; two keys rarely share a lock


@contextmanager
def lock_keys(keys: Iterable[str]) -> Iterator[None]:
    """Block other threads that need these keys, so that they reuse the result."""
    with ExitStack() as stack:
        # A fixed acquisition order prevents deadlock.
        for index in sorted({hash(key) % len(_key_locks) for key in keys}):
            stack.enter_context(_key_locks[index])
        yield


def run_shuffled[Result, Key](
    function: Callable[..., Result], jobs: dict[Key, tuple], n_jobs: int | None
) -> Iterator[tuple[Key, Result]]:
    """Yield each job's key with ``function(*arguments)``, in random order.

    Concurrent callers with the same jobs then divide the work, instead of waiting on each lock.
    """
    if jobs:
        keys = _random.sample(list(jobs), len(jobs))
        with limit_library_threads():
            results = run_jobs(function, [jobs[key] for key in keys], n_jobs)
            yield from zip(keys, results, strict=True)


def map_cached[Item](
    compute: Callable[[list[Item]], Iterable[Record]],
    items: Sequence[Item],
    keys: Sequence[str],
    memory: CacheLocation,
    n_jobs: int | None,
    batch_size: int = 1,
) -> Iterator[tuple[int, Record]]:
    """Yield each item's index and record, in any order; `compute` gets batches of cache misses."""
    cache, misses = Cache(memory), []
    # Hits are yielded first, so that a batch larger than the cache cannot evict them.
    for index, key in enumerate(keys):
        if record := cache.peek(key):
            yield index, record
        else:
            misses.append(index)
    jobs = {
        batch: (compute, [items[i] for i in batch], [keys[i] for i in batch], cache)
        for batch in itertools.batched(misses, batch_size, strict=False)
    }
    for batch, records in run_shuffled(_get_or_compute, jobs, n_jobs):
        for index, record in zip(batch, records, strict=True):
            cache.put_in_process(keys[index], record)
            yield index, record


def _get_or_compute(
    compute: Callable[[list], Iterable[Record]], items: list, keys: list[str], cache: Cache
) -> list[Record]:
    with lock_keys(keys):
        records = {key: record for key in keys if (record := cache.get(key))}
        if misses := {k: item for k, item in zip(keys, items, strict=True) if k not in records}:
            for key, record in zip(misses, compute(list(misses.values())), strict=True):
                cache.put(key, record)
                records[key] = record
    return [records[key] for key in keys]
