"""The laws of the distance and the mean, on the radial curves of simulated faces."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skdsf import RadialCurveExtractor
from skdsf.geometry import align_curves, curve_length, karcher_mean


@pytest.fixture(scope="module", params=[3, 12, 20, 60, 100])
def radial_curves(request, faces):
    return RadialCurveExtractor(8, request.param).transform(faces.scans[:4])


def test_distance_is_symmetric_on_faces(radial_curves):
    distances = align_curves(radial_curves[:, None], radial_curves).distance
    tolerance = 1e-6 if radial_curves.shape[2] < 100 else 0.01
    assert_allclose(distances, distances.swapaxes(0, 1), atol=tolerance)


@pytest.mark.parametrize("n_samples", [2, 4])
def test_karcher_mean_has_least_cost_on_faces(radial_curves, n_samples):
    curves = radial_curves[:n_samples]
    mean = karcher_mean(curves)
    candidates = np.array([mean, curves.mean(axis=0), *curves])
    costs = (align_curves(candidates[:, None], curves).distance ** 2).sum(axis=1)
    assert (costs[0] <= costs[1:].min(axis=0) * (1.001 if curves.shape[2] < 100 else 1.02)).all()
    assert_allclose(curve_length(mean), curve_length(curves).mean(axis=0), rtol=0.002)


def test_symmetric_alignment_recovers_known_warp(wave):
    t = np.linspace(0, 1, 20)
    expected_warp = t + 0.12 * np.sin(2 * np.pi * t)
    assert_allclose(align_curves(wave(expected_warp), wave(t)).warp, expected_warp, atol=0.015)


@pytest.mark.parametrize(("n_points", "expected"), [(99, True), (100, False)])
def test_symmetric_defaults_to_true_below_100_points(wave, n_points, expected):
    t = np.linspace(0, 1, n_points)
    pair = np.array([wave(t), wave(t**2) * [1, 2, 1]])
    default, same, other = (
        align_curves(pair, pair[::-1], symmetric=value).distance
        for value in (None, expected, not expected)
    )
    assert_array_equal(default, same)
    assert (default != other).any()


def test_karcher_mean_accepts_curves_whose_arithmetic_mean_is_a_point():
    bend = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0]])
    assert align_curves(karcher_mean([bend, -bend]), bend).distance < 1e-6
