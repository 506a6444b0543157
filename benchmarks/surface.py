"""Radial curves of a loaded mesh, compared with trimesh's plane sections."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import numpy as np
import trimesh

from benchmarks.harness import Row, measure_peak_mb, measure_time
from skdsf.datasets import make_faces
from skdsf.surface import FaceFrame, Scan, ScanError, locate_face, slice_face

N_PLANES = 100  # each plane contains two of the 200 curves


def compute_sections(scan: Scan, frame: FaceFrame) -> None:
    mesh = trimesh.Trimesh(scan.vertices, scan.triangles, process=False)
    for angle in np.pi * np.arange(N_PLANES) / N_PLANES:
        normal = [np.cos(angle), np.sin(angle), 0] @ frame.axes
        mesh.section(plane_normal=normal, plane_origin=frame.nose_tip)


def simulate_scan(n_triangles: int) -> Scan:
    return make_faces(1, random_state=0, n_triangles=n_triangles).scans[0]


def benchmark_slicing(
    case: str, scan: Scan, reference: str = "", reference_seconds: float | None = None
) -> Row:
    call = partial(slice_face, scan)
    return Row(case, measure_time(call), reference, reference_seconds, measure_peak_mb(call))


def make_non_face() -> Scan:
    """Return a head-sized sphere with many nose-sized protrusions."""
    sphere = trimesh.creation.icosphere(5, 90)
    waves = np.sin(sphere.vertices @ np.random.default_rng(0).normal(0, 1 / 14, (3, 12)))
    return Scan(sphere.vertices * (1 + 0.04 * waves.sum(axis=1, keepdims=True)), sphere.faces)


def assert_rejected(scan: Scan) -> None:
    with suppress(ScanError):
        locate_face(scan)
        raise AssertionError("locate_face accepted a non-face mesh.")


def run_benchmarks() -> Iterator[Row]:
    scan = simulate_scan(100_000)
    frame = locate_face(scan)
    reference = (
        f"trimesh, {N_PLANES} sections",
        measure_time(partial(compute_sections, scan, frame), 2),
    )
    yield benchmark_slicing("100,000 triangles to curves, face location included", scan, *reference)
    framed = Scan(scan.vertices, scan.triangles, frame=frame)
    yield benchmark_slicing("100,000 triangles to curves, frame given", framed, *reference)
    yield benchmark_slicing("50,000 points to curves", Scan(scan.vertices))
    small = simulate_scan(20_000)
    inches = Scan(small.vertices / 25.4, small.triangles)
    yield Row("Locate a face of 20,000 triangles", measure_time(partial(locate_face, small)))
    yield Row("The same in inches", measure_time(partial(locate_face, inches)))
    yield Row(
        "Reject a non-face mesh of 20,000 triangles",
        measure_time(partial(assert_rejected, make_non_face())),
    )
    for n_vertices in (5_000, 100_000, 500_000, 5_000_000):
        yield benchmark_slicing(
            f"Mesh of {n_vertices:,} vertices to curves", simulate_scan(2 * n_vertices)
        )
    faces = partial(make_faces, 100, random_state=0)
    yield Row("make_faces(100)", measure_time(faces), peak_mb=measure_peak_mb(faces))
