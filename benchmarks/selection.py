"""CFSSelector compared with Weka, and with the sort that any discretisation needs."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
from scipy.ndimage import gaussian_filter

from benchmarks.harness import Row, measure_peak_mb, measure_time
from skdsf import CFSSelector

WEKA_JAR = Path("/usr/share/java/weka.jar")  # installed by Debian's weka package
# Times the selection alone, without starting Java or reading the table.
WEKA_TIMER = """
import weka.attributeSelection.*;

class Timer {
    public static void main(String[] paths) throws Exception {
        var table = new weka.core.Instances(new java.io.FileReader(paths[0]));
        table.setClassIndex(table.numAttributes() - 1);
        var selection = new AttributeSelection();
        selection.setEvaluator(new CfsSubsetEval());
        selection.setSearch(new BestFirst());
        long start = System.nanoTime();
        selection.SelectAttributes(table);
        System.out.println((System.nanoTime() - start) / 1e9);
        System.out.println(selection.numberAttributesSelected());
    }
}
"""


def make_smooth_fields(
    n_rows: int, n_features: int, effect: float = 0.7
) -> tuple[np.ndarray, np.ndarray]:
    """Return fields that vary smoothly along and between curves, most of them with the class."""
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=n_rows)
    n_points = min(n_features, 100)
    noise = rng.standard_normal((n_rows + 1, n_features // n_points, n_points), dtype=np.float32)
    fields = gaussian_filter(noise, (0, 3, 3), mode="wrap").reshape(n_rows + 1, -1)
    fields /= fields.std()
    fields[1:][y == 1] += effect * fields[0] / fields[0].std()
    return fields[1:] + 0.3 * noise[:0:-1].reshape(n_rows, -1), y


def time_weka(X: np.ndarray, y: np.ndarray) -> tuple[float, int]:
    """Return Weka's seconds, and how many features it selects."""
    header = ["@relation fields", *(f"@attribute f{j} numeric" for j in range(X.shape[1]))]
    header += ["@attribute y {0,1}", "@data"]
    with tempfile.TemporaryDirectory() as directory:
        table, timer = Path(directory, "table.arff"), Path(directory, "Timer.java")
        np.savetxt(table, np.c_[X, y], "%.17g", ",", header="\n".join(header), comments="")
        timer.write_text(WEKA_TIMER)
        output = subprocess.check_output(["java", "-cp", WEKA_JAR, timer, table], text=True)
    seconds, n_selected = output.split()
    return float(seconds), int(n_selected)


def run_benchmarks() -> Iterator[Row]:
    with mock.patch.dict(os.environ, SKDSF_CACHE_MB="0"):  # repeated fits would share their sort
        yield from benchmark_selection()


def benchmark_selection() -> Iterator[Row]:
    X, y = make_smooth_fields(466, 2000, effect=0.25)  # at 0.7, Weka takes minutes
    selector = CFSSelector()
    seconds = measure_time(partial(selector.fit, X, y))
    if WEKA_JAR.exists() and shutil.which("javac"):
        reference_seconds, n_selected = time_weka(X, y)
        # Weka treats independent features as redundant, so its selection differs.
        note = f"selects {selector.support_.sum()} features; Weka selects {n_selected}"
        yield Row("CFS, 466 x 2,000", seconds, "Weka CfsSubsetEval", reference_seconds, note=note)
    else:
        yield Row("CFS, 466 x 2,000", seconds, note="Weka or a JDK is not installed")

    X, y = make_smooth_fields(100, 20, effect=1.5)
    yield Row("CFS, 100 x 20", measure_time(partial(selector.fit, X, y)))

    for n_rows in 466, 4000:
        yield from compare_with_argsort("smooth fields", *make_smooth_fields(n_rows, 20_000))
        # The worst case: the locally predictive step keeps most columns, and compares all pairs.
        rng = np.random.default_rng(0)
        y = rng.integers(2, size=n_rows)
        X = rng.standard_normal((n_rows, 20_000), dtype=np.float32)
        X[y == 1] += 0.5
        yield from compare_with_argsort("independent informative columns", X, y)


def compare_with_argsort(kind: str, X: np.ndarray, y: np.ndarray) -> Iterator[Row]:
    case = f"CFS, {len(X):,} x {X.shape[1]:,}, {kind}"
    time_call = partial(measure_time, repeats=3 if len(X) < 1000 else 1, warm_up=False)
    selector = CFSSelector()
    fit = partial(selector.fit, X, y)
    peak, seconds = measure_peak_mb(fit), time_call(fit)
    note = (
        f"{np.count_nonzero(selector.scores_):,} informative, {selector.support_.sum():,} selected"
    )
    yield Row(case, seconds, "numpy.argsort", time_call(partial(np.argsort, X, axis=0)), peak, note)
    selector.set_params(n_jobs=2)
    yield Row(f"{case}, two threads", time_call(fit), "one thread", seconds)
