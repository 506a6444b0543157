"""The commands, each in a new process, on simulated faces."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.cohort import write_cohort
from benchmarks.harness import Row, measure_time

N_SUBJECTS = 50
LARGE_TRIANGLES = 600_000  # 300,000 vertices
STUDY = "scans --labels scans/labels.csv"  # 100 scans
SMALL, LARGE = "scans/face_0000_0.ply", "large/face_0000_0.ply"
# In order: a command may read the output of an earlier one.
COMMANDS = [
    "--help",
    "check scans --out quality",
    "check large",
    "extract scans --features mesh --out meshes",
    f"evaluate {STUDY} --out study",
    f"analyze {STUDY} --model sex+age --out shape",
    f"analyze {STUDY} --model sex*spline(age,3) --template full --out growth",
    "analyze meshes --registered --labels scans/labels.csv --model sex+age --out registered",
    f"train {STUDY} --preset paper --out paper.skdsf",
    f"train {STUDY} --out best.skdsf",
    f"predict paper.skdsf {SMALL}",
    f"predict best.skdsf {SMALL}",
    f"norms {STUDY} --model sex+age --out norms.skdsf",
    f"assess norms.skdsf {SMALL} --labels scans/labels.csv --out small_assessment",
    f"assess norms.skdsf {LARGE} --labels large/labels.csv --out large_assessment",
    f"change {SMALL} scans/face_0000_1.ply --out small_change",
    f"change {LARGE} large/face_0000_1.ply --out large_change",
    f"morph {SMALL} --analysis shape --term sex --amount 1 --out small_morph",
    f"morph {LARGE} --analysis shape --term sex --amount 1 --out large_morph",
]


def run_benchmarks() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as directory:
        write_cohort(Path(directory, "scans"), N_SUBJECTS, 2)
        write_cohort(Path(directory, "large"), 5, 2, n_triangles=LARGE_TRIANGLES)
        environment = os.environ | {"NUMBA_CACHE_DIR": f"{directory}/kernels"}
        run = partial(subprocess.run, cwd=directory, env=environment, check=True)

        def time_python(*arguments: str) -> float:
            call = partial(run, [sys.executable, *arguments], capture_output=True)
            return measure_time(call, 1, warm_up=False)

        for name in "first", "second":  # the first compiles the kernels
            yield Row(f"skdsf demo, {name} run", time_python("-m", "skdsf", "demo", "--out", name))
        imports = "import sklearn.pipeline, sklearn.linear_model, pandas, numba"
        yield Row(imports, time_python("-c", imports))
        for command in COMMANDS:
            yield Row(f"skdsf {command}", time_python("-m", "skdsf", *command.split()))
