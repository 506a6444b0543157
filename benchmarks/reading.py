"""Reading scans, compared with trimesh and numpy.loadtxt, and joining them to their labels."""

import gzip
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import trimesh

from benchmarks.harness import Row, measure_peak_mb, measure_time
from skdsf.datasets import load_scans
from skdsf.io import read_scan, scan_from_depth

# trimesh's fastest loader, for geometry only.
load_with_trimesh = partial(trimesh.load_scene, process=False, skip_materials=True)


def make_dome(n_rows: int, n_columns: int) -> np.ndarray:
    """Return the depth image of a noisy dome, 1.5 m from the camera."""
    y, x = np.meshgrid(np.linspace(-1, 1, n_rows), np.linspace(-1, 1, n_columns), indexing="ij")
    return 1500 + 50 * (x**2 + y**2) + np.random.default_rng(0).normal(0, 0.1, x.shape)


def write_frgc(path: Path) -> None:
    depth = make_dome(480, 640)
    valid = depth < 1525  # 39% of the pixels, as for a head and shoulders
    row, column = np.indices(depth.shape) * depth / 2500
    with gzip.open(path, "wt") as file:
        file.write("480 rows\n640 columns\npixels (flag X Y Z):\n")
        np.savetxt(file, valid.reshape(1, -1), "%d")
        np.savetxt(file, np.where(valid, [column, -row, -depth], -999999).reshape(3, -1), "%f")


def compare_readers(case: str, path: Path, reference: str, load: partial, repeats: int = 3) -> Row:
    read = partial(read_scan, path)
    reference_seconds = measure_time(partial(load, path), repeats)
    return Row(
        case, measure_time(read, repeats), reference, reference_seconds, measure_peak_mb(read)
    )


def benchmark_label_join(n_scans: int) -> Row:
    """Time a join without a file column, so that subjects are inferred from file names."""
    with tempfile.TemporaryDirectory() as directory:
        for scan in range(n_scans):
            Path(directory, f"12-01-2024_{scan // 4:05}_{scan % 4}.ply").touch()
        subjects = np.arange(n_scans // 4)
        table = pd.DataFrame({"subject": subjects, "sex": "F", "age": 20 + subjects % 50})
        seconds = measure_time(partial(load_scans, directory, table), 1)
    return Row(f"join {n_scans:,} scans to their subjects", seconds)


def run_benchmarks() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as directory:
        for n_rows, n_columns, formats in [
            (100, 100, ["ply", "obj"]),
            (250, 400, ["ply", "text ply", "obj", "off", "stl", "glb"]),
            (500, 1000, ["ply", "obj", "stl", "glb"]),
        ]:
            scan = scan_from_depth(make_dome(n_rows, n_columns), pixel_size=200 / n_rows)
            mesh = trimesh.Trimesh(scan.vertices, scan.triangles, process=False)
            for name in formats:
                path = Path(directory, f"scan.{name[-3:]}")
                mesh.export(path, **({"encoding": "ascii"} if name == "text ply" else {}))
                case = f"read {name.upper()}, {n_rows * n_columns:,} vertices"
                is_binary = name in ("ply", "stl", "glb")
                yield compare_readers(
                    case, path, "trimesh", load_with_trimesh, 20 if is_binary else 2
                )

        write_frgc(path := Path(directory, "scan.abs.gz"))
        loadtxt = partial(np.loadtxt, skiprows=3)
        yield compare_readers(
            "read and mesh FRGC .abs.gz, 480 x 640", path, "numpy.loadtxt", loadtxt
        )
    yield from map(benchmark_label_join, [4_000, 40_000])
