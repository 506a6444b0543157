"""The estimators that users call, from files to labels, on simulated faces."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from unittest import mock

import joblib
import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.harness import Row, measure_peak_mb, measure_time
from skdsf import (
    DSFTransformer,
    FaceMeshExtractor,
    RadialCurveExtractor,
    check_scans,
    io,
    make_dsf_classifier,
)
from skdsf.datasets import make_faces
from skdsf.feature_extraction import mean_face
from skdsf.feature_extraction._dsf import MODES

N_SCANS = 200


def compute_fields(curves: np.ndarray, n_jobs: int | None = None) -> list[np.ndarray]:
    return [DSFTransformer(mode, n_jobs=n_jobs).fit_transform(curves) for mode in MODES]


def benchmark_scaling(
    name: str, function: Callable[..., object], items: np.ndarray
) -> Iterator[Row]:
    """Time `function` on a tenth of `items` and on all: serial, parallel and cached."""
    subset = items[: len(items) // 10]
    with mock.patch.dict(os.environ, SKDSF_CACHE_MB="0"):
        subset_seconds, full_seconds = (
            measure_time(lambda: function(subset), 3),
            measure_time(lambda: function(items), 2),
        )
        yield Row(
            f"{name}, {len(subset)} scans",
            subset_seconds,
            peak_mb=measure_peak_mb(lambda: function(subset)),
        )
        note = f"{full_seconds / subset_seconds:.1f} times the time"
        peak = measure_peak_mb(lambda: function(items))
        yield Row(f"{name}, {len(items)} scans", full_seconds, peak_mb=peak, note=note)
        parallel_seconds = measure_time(lambda: function(items, n_jobs=2), 2)
        yield Row("the same on two threads", parallel_seconds, "one thread", full_seconds)
        with joblib.parallel_config(backend="loky"):
            parallel_seconds = measure_time(lambda: function(items, n_jobs=2), 2)
        yield Row(
            "the same in two processes, once they have started",
            parallel_seconds,
            "one thread",
            full_seconds,
        )
    yield Row("the same, cached", measure_time(lambda: function(items)), "first time", full_seconds)


def time_python(program: str, **environment: str) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", program], env=os.environ | environment, check=True)
    return time.perf_counter() - start


def benchmark_startup(paths: np.ndarray, directory: str) -> Iterator[Row]:
    seconds = {
        module: min(time_python(f"import {module}") for _ in range(5))
        for module in ("skdsf", "sklearn", "sklearn, skdsf")
    }
    note = f"adds {seconds['sklearn, skdsf'] - seconds['sklearn']:.2f} s to scikit-learn's"
    yield Row("import skdsf", seconds["skdsf"], "import sklearn", seconds["sklearn"], note=note)
    program = f"""if True:
        import skdsf, warnings
        warnings.simplefilter("ignore")
        paths = {paths[:12].tolist()}
        skdsf.make_dsf_classifier("paper").fit(paths, [0, 1] * 6).predict(paths)
        skdsf.predict_table(skdsf.make_dsf_classifier("best").fit(paths, [0, 1] * 6), paths)
        skdsf.io.read_scan({str(Path(directory, "face.obj"))!r})"""
    Path(directory, "face.obj").write_text("v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3\n")
    cold, warm = (time_python(program, NUMBA_CACHE_DIR=f"{directory}/kernels") for _ in range(2))
    yield Row("compiling every kernel, once", cold - warm)


def run_benchmarks() -> Iterator[Row]:
    faces = make_faces(N_SCANS, random_state=3)
    with tempfile.TemporaryDirectory() as directory:
        paths = np.array([f"{directory}/{index}.ply" for index in range(N_SCANS)])
        for path, scan in zip(paths, faces.scans, strict=True):
            io.write_mesh(path, scan)

        def extract_curves(paths: np.ndarray, n_jobs: int | None = None) -> np.ndarray:
            return RadialCurveExtractor(n_jobs=n_jobs).transform(paths)

        def extract_meshes(paths: np.ndarray, n_jobs: int | None = None) -> np.ndarray:
            return FaceMeshExtractor(n_jobs=n_jobs).transform(paths)

        yield from benchmark_scaling("files to curves", extract_curves, paths)
        yield from benchmark_scaling("files to meshes", extract_meshes, paths)
        yield Row("check_scans after that", measure_time(lambda: check_scans(paths), 2))
        curves = extract_curves(paths)
        yield from benchmark_scaling("curves to four fields", compute_fields, curves)
        yield Row("mean_face of 50", measure_time(lambda: mean_face(curves[:50]), 1, warm_up=False))
        for preset in ("paper", "best", "baseline"):
            fit = partial(make_dsf_classifier(preset, random_state=0).fit, paths, faces.sex)
            with threadpool_limits(1):
                single_thread_seconds = measure_time(fit, 2)
            case = f'fitting "{preset}" to {N_SCANS} cached scans'
            yield Row(
                case,
                measure_time(fit, 2),
                "the same with BLAS on one thread",
                single_thread_seconds,
            )
        yield from benchmark_startup(paths, directory)
