import errno
import os
import subprocess
import sys

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from skdsf import ScanError, check_scans
from skdsf.extraction import _sources
from skdsf.runtime import count_threads, kernel, map_threads
from skdsf.runtime._parallel import _get_thread_pools


def test_kernel_runs_with_jit_disabled():
    code = "import skdsf.surface, skdsf.runtime as k; print(k.kernel(abs)(-2))"
    env = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    assert subprocess.check_output([sys.executable, "-c", code], env=env).split() == [b"2"]


def test_threads_do_not_nest():
    assert map_threads(count_threads, [2, -1], 2) == [1, 1]


def test_workers_limit_blas_to_one_thread(monkeypatch):
    def get_thread_counts():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    def read_source(source):
        worker_counts.update(get_thread_counts())
        raise ScanError(None, "the file does not exist.")

    worker_counts = set()
    monkeypatch.setattr(_sources, "read_source", read_source)
    _get_thread_pools.cache_clear()  # other tests may have loaded another BLAS since
    with threadpool_limits(2, "blas"):
        before = get_thread_counts()
        check_scans(["a.ply", "b.ply"], n_jobs=2)
        assert get_thread_counts() == before
    assert worker_counts == ({1} if before else set())


@pytest.mark.compiled
@pytest.mark.parametrize("failure", ["*.nbi", "*.nbc", "full disk"])
def test_kernel_recompiles_after_cache_failure(tmp_path, monkeypatch, failure):
    def double_value(x):
        return 2 * x

    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("numba.core.config.CACHE_DIR", str(tmp_path))
    if failure == "full disk":
        monkeypatch.setattr("numba.core.caching.IndexDataCacheFile.save", raise_disk_full)
    else:
        kernel(double_value)(1)
        [path] = tmp_path.rglob(failure)
        path.write_bytes(path.read_bytes()[:20])
    assert kernel(double_value)(21) == 42
