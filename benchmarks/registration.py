"""Registration of a loaded mesh, compared with MeshMonk if it is installed."""

import time
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any

import trimesh

from benchmarks.harness import Row, measure_peak_mb, measure_time
from skdsf.datasets import make_faces
from skdsf.runtime import map_threads
from skdsf.surface import Scan, face_template, locate_face, register_face, resolve_template

N_SCANS = 24  # for the comparison of threads
N_ROUNDS = 5


def time_meshmonk(scan: Scan) -> float:
    """Return the time of MeshMonk's default pyramid, initialized with the aligned template."""
    import meshmonk

    meshmonk.set_log_level("error")
    template = face_template()
    aligned = locate_face(scan).to_scan(template.vertices)
    floating = trimesh.Trimesh(aligned, template.triangles, process=False)
    target = trimesh.Trimesh(scan.vertices, scan.triangles, process=False)
    start = time.perf_counter()
    meshmonk.pyramid_register(floating=floating, target=target)
    return time.perf_counter() - start


def simulate_scan(n_vertices: int) -> Scan:
    return make_faces(1, random_state=100, n_triangles=2 * n_vertices).scans[0]


def benchmark_registration(case: str, scan: Scan, **options: Any) -> Row:
    call = partial(register_face, scan, **options)
    return Row(case, measure_time(call), peak_mb=measure_peak_mb(call))


def run_benchmarks() -> Iterator[Row]:
    scan = simulate_scan(30_000)
    case = "30,000 vertices to a face mesh, face location included"
    if find_spec("meshmonk") is None:
        yield benchmark_registration(case, scan)
    else:
        # Interleave the runs, so that changes in system load affect both equally.
        rounds = [
            (benchmark_registration(case, scan), time_meshmonk(scan)) for _ in range(N_ROUNDS)
        ]
        rows, reference_times = zip(*rounds, strict=True)
        fastest = min(rows, key=lambda result: result.seconds)
        yield fastest._replace(reference="MeshMonk", reference_seconds=min(reference_times))
    yield benchmark_registration("30,000 points to a face mesh", Scan(scan.vertices))
    full, tip = face_template("full"), register_face(scan).landmarks["pronasale"]
    own_template = resolve_template(Scan(full.vertices, full.triangles))
    for size, case_scan in ("30,000", scan), ("500,000", simulate_scan(500_000)):
        for name, template in ('"full"', full), ("a user's template", own_template):
            yield benchmark_registration(f"{size} vertices to {name}", case_scan, template=template)
    yield benchmark_registration("30,000 vertices with a guide", scan, guides={"pronasale": tip})
    for n_vertices in (5_000, 100_000, 500_000):
        yield benchmark_registration(
            f"{n_vertices:,} vertices to a face mesh", simulate_scan(n_vertices)
        )
    serial_seconds, parallel_seconds = (
        measure_time(partial(map_threads, register_face, [scan] * N_SCANS, n_jobs), 2)
        for n_jobs in (1, 2)
    )
    yield Row(
        f"{N_SCANS} face meshes on two threads", parallel_seconds, "one thread", serial_seconds
    )
