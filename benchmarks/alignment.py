"""`align_curves` compared with fdasrsf and geomstats, on the curves of simulated faces."""

import functools
import time
from collections.abc import Callable, Iterator
from unittest import mock

import numpy as np

from benchmarks.harness import Row, measure_peak_mb, measure_time
from skdsf import RadialCurveExtractor
from skdsf.datasets import make_faces
from skdsf.geometry import _stencil, _warp, align_curves, karcher_mean, srvf

N_REFERENCE_PAIRS = 80


def make_curve_pairs(n_faces: int, n_points: int) -> tuple[np.ndarray, np.ndarray]:
    """Return shuffled curve pairs, in equal numbers for each of the four field modes."""
    scans = make_faces(n_faces + 1, random_state=7).scans
    template, *faces = RadialCurveExtractor(n_points=n_points).transform(scans).astype(float)
    a, b = [], []
    for face in faces:
        mirrored = face[-np.arange(len(face))] * [-1, 1, 1]
        a += [template, face, face, face]
        b += [face, mirrored, np.roll(face, -1, axis=0), np.broadcast_to(face[0], face.shape)]
    order = np.random.default_rng(0).permutation(800 * n_faces)
    return np.concatenate(a)[order], np.concatenate(b)[order]


def score_warp(a: np.ndarray, b: np.ndarray, warp: np.ndarray) -> float:
    """Score `warp` independently of both libraries, as the rotation-optimal SRVF angle."""

    def compute_unit_srvf(curve: np.ndarray) -> np.ndarray:
        steps = np.diff(curve, axis=0)
        q = steps / np.sqrt(np.linalg.norm(steps, axis=1, keepdims=True) + 1e-300)
        return q / np.linalg.norm(q)

    t = np.linspace(0, 1, len(a))
    covariance = compute_unit_srvf(a).T @ compute_unit_srvf(
        np.transpose([np.interp(warp, t, x) for x in b.T])
    )
    signs = [1, 1, np.sign(np.linalg.det(covariance))]
    return np.arccos(min(1.0, np.linalg.svd(covariance, compute_uv=False) @ signs))


def time_fdasrsf(a: np.ndarray, b: np.ndarray, method: str) -> tuple[float, list[np.ndarray]]:
    """Return fdasrsf's time per pair in seconds, excluding SRVF computation, and its warps."""
    import optimum_reparamN2
    from fdasrsf import curve_functions as reference

    pairs = [[reference.curve_to_q(c.T.copy())[0] for c in pair] for pair in zip(a, b, strict=True)]
    align = functools.partial(reference.find_rotation_and_seed_unique, method=method.rstrip("2"))
    # fdasrsf ships its second dynamic programme for curves, but has no option that selects it.
    with mock.patch.object(
        reference, "orN", optimum_reparamN2 if method == "DP2" else reference.orN
    ):
        align(*pairs[0])
        start = time.perf_counter()
        warps = [align(*pair)[2] for pair in pairs]
    return (time.perf_counter() - start) / len(pairs), warps


def compare_with_fdasrsf(n_points: int, methods: list[str]) -> Iterator[Row]:
    a, b = make_curve_pairs(5, n_points)
    align = functools.partial(align_curves, symmetric=False)  # fdasrsf aligns in one direction
    seconds = measure_time(lambda: align(a, b)) / len(a)
    peak = measure_peak_mb(lambda: align(a, b))
    subset = a[: N_REFERENCE_PAIRS * 100 // n_points], b[: N_REFERENCE_PAIRS * 100 // n_points]
    mean_angle = np.mean([*map(score_warp, *subset, align(*subset).warp, strict=True)])
    for method in methods:
        reference_seconds, warps = time_fdasrsf(*subset, method)
        reference_angle = np.mean([*map(score_warp, *subset, warps, strict=True)])
        case = f"a pair of {n_points} points, in a batch of {len(a):,}"
        note = f"mean angle {mean_angle / reference_angle - 1:+.1%}"
        yield Row(case, seconds, f"fdasrsf {method}", reference_seconds, peak, note)
        if (n_points, method) == (100, "DP"):
            single_pair_seconds = measure_time(
                lambda: [*map(align_curves, *subset, strict=True)]
            ) / len(subset[0])
            yield Row("a single pair", single_pair_seconds, "fdasrsf DP", reference_seconds)


def make_geomstats_aligner(a: np.ndarray, b: np.ndarray) -> Callable[[], object]:
    from geomstats.geometry import discrete_curves

    space = discrete_curves.DiscreteCurvesStartingAtOrigin(3, k_sampling_points=len(a))
    return lambda: discrete_curves.DynamicProgrammingAligner(space).align(b[1:], a[1:])


def measure_flop_rate(a: np.ndarray, b: np.ndarray) -> Row:
    """Return the FLOP rate of the warp search, relative to a float32 matrix product."""
    qa, qb, n, band = srvf(a), srvf(b), a.shape[1] - 1, a.shape[1] // 4
    seconds = measure_time(lambda: _warp._search_band(qa, qb, band)) / len(a)
    i, j = np.mgrid[1 : n + 1, 1 : n + 1]
    slope = _stencil.MAX_STEP
    reachable = (j <= slope * i) & (i <= slope * j)
    n_nodes = np.sum((abs(i - j) <= band) & reachable & reachable[::-1, ::-1])
    flops_per_node = 5 + sum(
        1 + len(step.cells) + sum(map(len, step.cells.values())) for step in _stencil.STEPS
    )
    square = np.ones((2000, 2000), np.float32)
    rate, peak = (
        n_nodes * flops_per_node / seconds,
        2 * 2000**3 / measure_time(lambda: square @ square),
    )
    note = f"{rate / 1e9:.0f} GFLOP/s, {rate / peak:.0%} of a matrix product's {peak / 1e9:.0f}"
    return Row("warp search only, per pair", seconds, note=note)


def measure_laws(n_points: int) -> Iterator[Row]:
    """Yield the largest asymmetry of the distance, and the largest relative cost of the mean."""
    scans = make_faces(24, random_state=0).scans
    faces = RadialCurveExtractor(24, n_points).transform(scans)
    a, b = faces, np.roll(faces, 1, axis=0)
    forward, backward = align_curves(a, b).distance, align_curves(b, a).distance
    difference = abs(forward - backward)
    relative = difference / np.maximum(forward, backward)
    seconds = measure_time(lambda: align_curves(a, b)) / forward.size
    directed_seconds = measure_time(lambda: align_curves(a, b, symmetric=False)) / forward.size
    note = f"asymmetry up to {difference.max():.1e} rad, {relative.max():.1%}"
    yield Row(f"a pair of {n_points} points", seconds, "one direction", directed_seconds, note=note)

    ratios = []
    for n_samples in (2, 6):
        curves = faces.reshape(n_samples, -1, *faces.shape[1:])
        candidates = np.array([karcher_mean(curves), curves.mean(axis=0), *curves])
        costs = (align_curves(candidates[:, None], curves).distance ** 2).sum(axis=1)
        ratios.append((costs[0] / costs[1:].min(axis=0)).max())
    note = f"cost up to {max(ratios):.4f} of the arithmetic mean's, or the best input's"
    seconds = measure_time(lambda: karcher_mean(faces[:6]), 1) / faces.shape[1]
    yield Row(f"the mean of 6 curves of {n_points} points", seconds, note=note)


def run_benchmarks() -> Iterator[Row]:
    yield from compare_with_fdasrsf(100, ["DP", "DP2", "RBFGS"])
    yield from compare_with_fdasrsf(50, ["DP"])
    yield from compare_with_fdasrsf(200, ["DP"])
    a, b = make_curve_pairs(25, 100)
    serial_seconds = measure_time(lambda: align_curves(a, b), 3) / len(a)
    reference_seconds = measure_time(make_geomstats_aligner(a[0], b[0]), 1, warm_up=False)
    yield Row(f"a pair, in a batch of {len(a):,}", serial_seconds, "geomstats", reference_seconds)
    parallel_seconds = measure_time(lambda: align_curves(a, b, n_jobs=2), 3) / len(a)
    yield Row("the same on two threads", parallel_seconds, "one thread", serial_seconds)
    yield measure_flop_rate(a[:4000], b[:4000])
    for n_points in (12, 20, 50, 100):
        yield from measure_laws(n_points)
