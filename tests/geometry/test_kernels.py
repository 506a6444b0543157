"""Compare each kernel with a reference implementation."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

from skdsf.geometry import invert_warp, space_equally, srvf, warp_curves
from skdsf.geometry._refine import refine_warps
from skdsf.geometry._rotation import find_best_rotations
from skdsf.geometry._stencil import MAX_STEP
from skdsf.geometry._warp import find_best_warps


def make_random_walks(*shape, seed=0):
    return np.random.default_rng(seed).normal(0.4, size=(*shape, 3)).cumsum(axis=-2)


def integrate_inner_product(qa, qb, xs, ys):
    """Integrate <qa, sqrt(slope) qb(warp)> along the polyline through (xs, ys)."""
    breakpoints = np.union1d(
        np.arange(xs[0], xs[-1] + 1), np.interp(np.arange(ys[0], ys[-1] + 1), ys, xs)
    )
    images = np.interp(breakpoints, xs, ys)
    i, j = (
        np.minimum((x[1:] + x[:-1]) / 2, len(qa) - 1).astype(int) for x in (breakpoints, images)
    )
    return np.sqrt(np.diff(breakpoints) * np.diff(images).clip(0)) @ (qa[i] * qb[j]).sum(axis=1)


def score_warp(qa, qb, warp):
    return integrate_inner_product(qa, qb, np.arange(len(warp)), warp * len(qa))


def compute_reference_score(qa, qb):
    best = {(0, 0): 0.0}
    steps = [
        (p + 1, q + 1) for p, q in np.ndindex(MAX_STEP, MAX_STEP) if math.gcd(p + 1, q + 1) < 2
    ]
    for i, j in np.ndindex(len(qa) + 1, len(qb) + 1):
        totals = [
            best[i - p, j - q] + integrate_inner_product(qa, qb, [i - p, i], [j - q, j])
            for p, q in steps
            if (i - p, j - q) in best
        ]
        if totals:
            best[i, j] = max(totals)
    return best[len(qa), len(qb)]


@pytest.mark.parametrize("n_points", [2, 3, 7, 13])
def test_warp_search_finds_optimum(n_points):
    qa, qb = srvf(make_random_walks(2, 18, n_points))
    for a, b, warp in zip(qa, qb, find_best_warps(qa, qb), strict=True):
        assert_allclose(score_warp(a, b, warp), compute_reference_score(a, b), atol=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_warp_search_agrees_with_geomstats(seed):
    pair = make_random_walks(2, 11, seed=seed)
    qa, qb = srvf(pair)  # also imports geomstats with its compatibility patches
    from geomstats.geometry import discrete_curves

    space = discrete_curves.DiscreteCurvesStartingAtOrigin(ambient_dim=3, k_sampling_points=11)
    aligner = discrete_curves.DynamicProgrammingAligner(space, n_space_grid=11, max_slope=MAX_STEP)
    a, b = (curve[1:] - curve[0] for curve in pair)
    _, squared = aligner.align(b, a, return_sdist=True)
    length_a, length_b = np.linalg.norm(np.diff(pair, axis=1), axis=2).sum(axis=1)
    expected = (length_a + length_b - squared) / (2 * np.sqrt(length_a * length_b))
    assert_allclose(score_warp(qa, qb, find_best_warps(qa[None], qb[None])[0]), expected, atol=1e-6)


@pytest.mark.parametrize("axis_scales", [[1, 1, 1], [1, 1, 0], [1, 1e-3, 1e-3]])
def test_rotation_matches_scipy(axis_scales):
    qa, qb = srvf(make_random_walks(2, 40, 9) * axis_scales)
    for a, b, rotation in zip(
        qa, qb, find_best_rotations(qa, qb, np.zeros((40, 2, 3))), strict=True
    ):
        assert_allclose(rotation, Rotation.align_vectors(a, b)[0].as_matrix(), atol=1e-4)


def test_warp_curves_interpolates_linearly():
    curve, t = make_random_walks(9), np.linspace(0, 1, 9)
    warp = np.linspace(0, 1, 20) ** 2
    assert_allclose(warp_curves(curve, warp).T, [np.interp(warp, t, x) for x in curve.T])


def test_invert_warp_and_space_equally_match_closed_forms():
    t = np.linspace(0, 1, 200)
    assert_allclose(invert_warp((t + t**2) / 2), (np.sqrt(1 + 8 * t) - 1) / 2, atol=1e-4)
    assert_allclose(space_equally(np.outer(t**3, [1, 2, 2])), np.outer(t, [1, 2, 2]), atol=0.01)


def test_refinement_approximates_least_squares_warp(wave):
    t = np.linspace(0, 1, 40)
    qa, qb = srvf([wave(t + 0.02 * np.sin(np.pi * t)) * [1, 1.1, 1], wave(t)])
    midpoints = (t[1:] + t[:-1]) / 2

    def compute_residuals(inner):
        warp = np.r_[0, inner, 1]
        values = np.array([np.interp((warp[1:] + warp[:-1]) / 2, midpoints, x) for x in qb.T])
        return (values * np.sqrt(np.diff(warp) * len(qa)) - qa.T).ravel()

    on_grid = find_best_warps(qa[None], qb[None])
    best = least_squares(compute_residuals, on_grid[0, 1:-1]).x
    assert np.abs(on_grid[0, 1:-1] - best).max() > 0.005
    assert_allclose(refine_warps(qa[None], qb[None], on_grid)[0, 1:-1], best, atol=0.001)


def test_srvf_matches_numpy_reference():
    curves = make_random_walks(2, 5, 12)
    curves[0, 0, 4] = curves[0, 0, 3]  # a repeated point, where the SRVF is 0
    steps = np.diff(curves, axis=-2)
    lengths = np.linalg.norm(steps, axis=-1, keepdims=True)
    total = lengths.sum(axis=-2, keepdims=True)
    assert_allclose(srvf(curves), steps / np.sqrt(np.maximum(lengths, 1e-300) * total))
