"""The cost of cross-validation and of repeat scans, on simulated faces."""

import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.model_selection import LeaveOneGroupOut, cross_val_score

from benchmarks.harness import Row, measure_peak_mb, measure_time
from skdsf import SubjectRidgeClassifier, io, make_dsf_classifier
from skdsf.datasets import make_faces
from skdsf.runtime import process_cache

N_SCANS = 466


def time_leave_one_out(paths: np.ndarray, sex: np.ndarray, seed: int | None) -> float:
    """Return the time of the README's cross-validation, from files and with an empty cache."""
    model = make_dsf_classifier("paper", random_state=seed)
    process_cache.clear()
    start = time.perf_counter()
    cross_val_score(model, paths, sex, groups=range(len(paths)), cv=LeaveOneGroupOut())
    return time.perf_counter() - start


def benchmark_folds(directory: Path) -> Iterator[Row]:
    faces = make_faces(N_SCANS, random_state=4, n_triangles=5000)
    paths = np.array([str(directory / f"{index}.ply") for index in range(N_SCANS)])
    for path, scan in zip(paths, faces.scans, strict=True):
        io.write_mesh(path, scan)
    for n_scans, seed in (60, None), (N_SCANS, None), (N_SCANS, 0):
        seconds = time_leave_one_out(paths[:n_scans], faces.sex[:n_scans], seed)
        yield Row(f"{n_scans} leave-one-person-out folds, random_state={seed}", seconds)


def benchmark_ridge() -> Iterator[Row]:
    rng = np.random.default_rng(0)
    for n_features in 1200, 17_823:  # pooled curves, and a face mesh
        subject_means = rng.normal(size=(80, n_features)).astype(np.float32)
        for n_scans in 500, 2000, 8000:
            subjects = np.r_[:80, [0] * n_scans]
            X = (
                subject_means[subjects]
                + rng.standard_normal((len(subjects), n_features), np.float32) / 5
            )
            fit = partial(SubjectRidgeClassifier().fit, X, subjects % 2, subjects)
            case = f"Ridge, {n_features:,} features, one of 80 subjects with {n_scans:,} scans"
            yield Row(case, measure_time(fit, 1, warm_up=False), peak_mb=measure_peak_mb(fit))


def run_benchmarks() -> Iterator[Row]:
    yield from benchmark_ridge()
    with tempfile.TemporaryDirectory() as directory:
        yield from benchmark_folds(Path(directory))
