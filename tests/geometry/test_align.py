import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation

from skdsf.geometry import align_curves, srvf

T = np.linspace(0, 1, 100)
ROTATION = Rotation.from_rotvec([0.3, -1.2, 2.0])


def make_peak(centre, width=0.08):
    return 0.2 * np.exp(-(((T - centre) / width) ** 2))


def make_planar_curve(height):
    return np.c_[T, height, 0 * T]


@pytest.mark.parametrize(
    "transform", [lambda c: c, lambda c: 3 * ROTATION.apply(c) + 7, np.negative]
)
def test_align_straight_line_gives_identity_warp(transform):
    line = np.outer(T, [1, 2, 3])
    result = align_curves(line, transform(line))
    assert_allclose(result.shooting_vector, 0, atol=1e-9)
    assert_allclose(result.warp, T, atol=1e-12)


@pytest.mark.parametrize("rotation", [Rotation.identity(), ROTATION])
def test_align_recovers_similarity_transform(wave, rotation):
    result = align_curves(wave(T), 3 * rotation.apply(wave(T)) + 7)
    assert_allclose(result.shooting_vector, 0, atol=1e-9)
    assert_allclose(result.warp, T, atol=1e-12)
    assert_allclose(result.rotation, rotation.inv().as_matrix(), atol=1e-9)


@pytest.mark.parametrize(
    "expected_warp", [T + 0.12 * np.sin(2 * np.pi * T), np.expm1(2.6 * T) / np.expm1(2.6)]
)
def test_align_recovers_known_warp(wave, expected_warp):
    assert_allclose(align_curves(wave(expected_warp), wave(T)).warp, expected_warp, atol=0.01)
    inverse_warp = align_curves(wave(T), wave(expected_warp)).warp
    assert_allclose(np.interp(inverse_warp, T, expected_warp), T, atol=0.01)


def test_align_respects_slope_bounds():
    result = align_curves(
        make_planar_curve(make_peak(0.5)), make_planar_curve(make_peak(0.3) + make_peak(0.7))
    )
    slopes = np.diff(result.warp) / np.diff(T)
    assert 1 / 5 - 1e-9 <= slopes.min() < 1 < slopes.max() <= 5 + 1e-9
    assert np.isfinite(result.shooting_vector).all()


@pytest.mark.parametrize("centre", [0.5, 0.55, 0.6])
def test_align_matches_shifted_peak_without_flip(centre):
    a, b = make_planar_curve(make_peak(0.35, 0.1)), make_planar_curve(make_peak(centre, 0.1))
    result = align_curves(a, ROTATION.apply(b))
    assert np.interp(0.35, T, result.warp) == pytest.approx(centre, abs=0.04)
    assert_allclose(result.rotation @ ROTATION.apply([0, 0, 1]), [0, 0, 1], atol=1e-6)


def test_sides_prevent_planar_curve_flip():
    convex, concave = make_planar_curve(make_peak(0.5)), make_planar_curve(-make_peak(0.5))
    assert align_curves(convex, concave).distance < 1e-9
    result = align_curves(convex, concave, sides=([0, 0, 1], [0.3, 0.2, 1]))
    assert result.distance > 0.3
    assert_allclose(result.rotation[2], [0, 0, 1], atol=1e-9)


def test_align_accepts_duplicate_points(wave):
    with_duplicate = wave(T)
    with_duplicate[40] = with_duplicate[39]
    result = align_curves(
        [with_duplicate, with_duplicate, wave(T)], [wave(T), with_duplicate, wave(T**2)]
    )
    assert all(np.isfinite(field).all() for field in result)
    assert result.distance[1] < 1e-9
    assert result.distance[2] == align_curves(wave(T), wave(T**2)).distance
    assert_array_equal(srvf(with_duplicate)[39], 0)


def test_align_is_independent_of_batch_and_n_jobs():
    a, b = np.random.default_rng(0).normal(size=(2, 3, 150, 12, 3)).cumsum(axis=-2)
    serial, threaded = align_curves(a[0], b), align_curves(a[0], b, n_jobs=2)
    for field, threaded_field, single_field in zip(
        serial, threaded, align_curves(a[0, 77], b[2, 77]), strict=True
    ):
        assert_array_equal(field, threaded_field)
        assert_array_equal(field[2, 77], single_field)


@pytest.mark.parametrize(
    ("b", "message"),
    [
        (np.ones((2, 100, 3)), "b, curve 0, has zero length"),
        (np.full((100, 3), np.nan), "b has NaN"),
        (np.zeros((0, 100, 3)), "b contains no curves"),
        (np.zeros((3, 100)), "b must have shape"),
        (np.zeros((2001, 3)), "2 to 2,000 points"),
        (np.eye(3, dtype=int), "a has 100 points per curve, but b has 3"),
    ],
)
def test_align_rejects_invalid_curves(wave, b, message):
    with pytest.raises(ValueError, match=message):
        align_curves(wave(T), b)
