"""Compilation of the paper's model on a second core, while the demo registers its faces."""

import multiprocessing
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager

import numpy as np

from skdsf.presets import make_dsf_classifier
from skdsf.runtime import count_threads, is_kernel_cache_empty


@contextmanager
def precompile_paper_model(n_jobs: int | None) -> Iterator[None]:
    """On a first run, fill the kernel cache from another process, and wait for it on exit.

    numba compiles one kernel at a time in a process. The block must not use these kernels.
    """
    if count_threads(n_jobs) < 2 or not is_kernel_cache_empty():
        yield
        return
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(_fit_paper_model)  # if it fails, this process compiles what is missing
        yield


def _fit_paper_model() -> None:
    labels = np.arange(20) % 2
    curves = np.random.default_rng(0).normal(size=(20, 4, 20, 3)).cumsum(axis=2)
    curves[labels == 1] = curves[labels == 1].cumsum(axis=2)
    make_dsf_classifier("paper", n_jobs=1)[1:].fit(curves, labels)
