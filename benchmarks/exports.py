"""Exports of 500 scans: the time to write each format, and the time that R takes to open it.

R's values and names are checked too. Needs Rscript on the PATH, with R.matlab and
data.table.

python -m benchmarks.exports
"""

import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

from skdsf.io import write_features

N_SCANS = 500
SHAPES = {"curves": (200, 100, 3), "meshes": (6000, 3), "landmarks": (20, 3)}
# The first statement reads the file. The second sets `scans` to the scan names, and
# `last` to the last scan's features in numpy's order.
READERS = {
    ".rds": (
        "x <- readRDS(path)",
        "scans <- x$scans; last <- aperm(asplit(x$features, length(dim(x$features)))[[n]])",
    ),
    ".mat": (
        "x <- suppressWarnings(R.matlab::readMat(path))",
        "scans <- URLdecode(unlist(x$scans.escaped)); last <- x$features[n, ]",
    ),
    ".csv": (
        'x <- data.table::fread(path, encoding = "UTF-8")',
        "x <- as.matrix(x, rownames = 1); if (nrow(x) != n) x <- t(x)\n"
        "scans <- rownames(x); last <- x[n, ]",
    ),
}


def time_r_reader(path: Path, values: np.ndarray, scans: list[str]) -> float:
    read_statement, unpack = READERS[path.suffix]
    script = f"""path <- commandArgs(TRUE); n <- {len(scans)}
        seconds <- sum(system.time({read_statement})[1:2]); {unpack}
        writeLines(c(seconds, scans, sprintf("%.9g", last)), useBytes = TRUE)"""
    command = ["Rscript", "-e", script, str(path)]
    seconds, *lines = subprocess.check_output(command, encoding="utf-8").splitlines()
    assert lines[: len(scans)] == scans
    assert np.array_equal(np.array(lines[len(scans) :], np.float32), values[-1].ravel())
    return float(seconds)


def main() -> None:
    scans = [f"{('José', 'Şahin', '王', 'Ann')[i % 4]}/{i}.ply" for i in range(N_SCANS)]
    print(
        "| Of 500 scans | Format | MB | Written in, s | Opened by R in, s |\n|---|---|--:|--:|--:|"
    )
    for kind, shape in SHAPES.items():
        values = np.random.default_rng(0).normal(0, 50, (N_SCANS, *shape)).astype(np.float32)
        for suffix in READERS:
            with tempfile.TemporaryDirectory() as directory:
                path, start = Path(directory, kind + suffix), time.process_time()
                write_features(path, values, scans)
                write_seconds, megabytes = time.process_time() - start, path.stat().st_size / 1e6
                read_seconds = time_r_reader(path, values, scans)
            times = f"{write_seconds:.2f} | {read_seconds:.2f}"
            print(f"| {kind} | `{suffix}` | {megabytes:.1f} | {times} |", flush=True)


if __name__ == "__main__":
    main()
