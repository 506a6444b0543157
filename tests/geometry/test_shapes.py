import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from skdsf.geometry import align_curves, geodesic, karcher_mean

T = np.linspace(0, 1, 100)
OTHER = np.c_[T, 0.4 * np.sin(4 * T), 0.3 * T**2] * 1.5 + 2


def test_geodesic_interpolates_endpoints_at_constant_speed(wave):
    path = geodesic(wave(T), OTHER, np.linspace(0, 1, 5))
    assert_allclose(path[0], wave(T), atol=1e-9)
    assert_allclose(path[-1], OTHER, atol=0.01)
    total_distance = align_curves(wave(T), OTHER).distance
    assert_allclose(
        align_curves(wave(T), path[1:]).distance, total_distance * np.r_[1:5] / 4, atol=0.03
    )


def test_karcher_mean_of_copies_equals_original(wave):
    rotated = Rotation.from_rotvec([1, 2, 0]).apply(wave(T))
    mean = karcher_mean([wave(T), rotated, wave(T + 0.12 * np.sin(2 * np.pi * T))])
    assert align_curves(wave(T), mean).distance < 0.05
    assert_allclose(karcher_mean([wave(T), wave(T)]), wave(T), atol=1e-9)


@pytest.mark.parametrize("order", [1, -1])
def test_karcher_mean_of_pair_is_geodesic_midpoint(wave, order):
    mean = karcher_mean([wave(T), OTHER][::order])
    assert_allclose(mean, geodesic(wave(T), OTHER, 0.5), atol=0.015)


def test_karcher_mean_has_lower_squared_distance_than_samples(wave):
    axis_scales = np.random.default_rng(0).uniform(0.3, 2, (6, 1, 3))
    curves = wave(T) * axis_scales
    squared_distances = (align_curves(curves[:, None], curves).distance ** 2).sum(axis=1)
    assert (
        align_curves(karcher_mean(curves), curves).distance ** 2
    ).sum() < squared_distances.min()


def test_karcher_mean_is_independent_of_batch(wave):
    curves = wave(T) * np.random.default_rng(0).uniform(0.3, 2, (4, 3, 1, 3))
    assert_allclose(karcher_mean(curves)[1], karcher_mean(curves[:, 1]), atol=1e-9)


def test_karcher_mean_rejects_missing_sample_axis(wave):
    with pytest.raises(ValueError, match="n_samples"):
        karcher_mean(wave(T))
