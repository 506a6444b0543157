"""Property-based tests of the shape manifold."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from skdsf import geometry
from skdsf.geometry import align_curves, curve_length, geodesic, karcher_mean, srvf
from skdsf.geometry.strategies import polylines, similarities, smooth_curves, warps

COARSE_GRIDS = st.integers(2, 26)
# Below 100 points the alignment is symmetric and the mean is selected by cost; from 100, not.
ALL_GRIDS = COARSE_GRIDS | st.integers(27, 99) | st.integers(100, 150)


def compute_angle(p, q):
    return 2 * np.arctan2(np.linalg.norm(p - q), np.linalg.norm(p + q))


def compute_distance(a, b):
    return align_curves(a, b).distance


@given(polylines(1, COARSE_GRIDS))
def test_inverse_srvf_round_trip(batch):
    q = srvf(batch)
    assert_allclose(np.linalg.norm(q), 1)
    assert_allclose(geometry.inverse_srvf(q, curve_length(batch)), batch, atol=1e-9)


# The log map is undefined at an angle of pi.
@given(polylines(2, COARSE_GRIDS).map(srvf).filter(lambda pair: compute_angle(*pair) < 3))
def test_sphere_exp_inverts_sphere_log(pair):
    p, q = pair
    assert_allclose(geometry.sphere_exp(geometry.sphere_log(q, p), p), q, atol=1e-7)


@given(polylines(2, COARSE_GRIDS), st.booleans())
def test_alignment_fields_are_consistent(pair, with_sides):
    a, b = pair
    result = align_curves(a, b, sides=([0, 0, 1], [0, 1, 0]) if with_sides else None)
    aligned = geometry.warp_curves(b, result.warp) @ result.rotation.T
    assert_allclose(result.distance, compute_angle(srvf(a), srvf(aligned)), atol=1e-6)
    assert_allclose(result.distance, np.linalg.norm(result.shooting_vector))
    assert_allclose(np.vdot(result.shooting_vector, srvf(a)), 0, atol=1e-9)
    assert_allclose(result.rotation @ result.rotation.T, np.eye(3), atol=1e-9)
    assert_allclose(np.linalg.det(result.rotation), 1)
    assert (result.warp[0], result.warp[-1]) == (0, 1)
    slopes = np.diff(result.warp) * (len(a) - 1)
    assert 1 / 5 - 1e-9 <= slopes.min() <= slopes.max() <= 5 + 1e-9


@given(polylines(2, COARSE_GRIDS))
def test_alignment_never_increases_angle(pair):
    assert compute_distance(*pair) <= compute_angle(*srvf(pair)) + 1e-7


@given(polylines(1, COARSE_GRIDS), similarities())
def test_distance_is_zero_under_similarity_transform(batch, transform):
    assert compute_distance(batch[0], transform(batch[0])) < 1e-6


@given(smooth_curves(2), similarities(), similarities())
def test_distance_is_similarity_invariant(pair, transform_a, transform_b):
    transformed = compute_distance(transform_a(pair[0]), transform_b(pair[1]))
    assert_allclose(transformed, compute_distance(*pair), atol=0.002)


@given(smooth_curves(1, warped=True), similarities())
def test_distance_is_zero_under_reparametrisation(batches, transform):
    original, warped = batches
    assert compute_distance(original, transform(warped)) < 0.03


@given(smooth_curves(2, warped=True))
def test_distance_is_reparametrisation_invariant(batches):
    original, warped = batches
    assert_allclose(compute_distance(*warped), compute_distance(*original), rtol=0.1, atol=0.03)


@given(warps(st.integers(50, 150)))
def test_invert_warp_undoes_warp(warp):
    t = np.linspace(0, 1, len(warp))
    assert_allclose(np.interp(geometry.invert_warp(warp), t, warp), t, atol=1e-12)


@given(smooth_curves(2, ALL_GRIDS) | polylines(2, COARSE_GRIDS))
def test_distance_is_symmetric(pair):
    a, b = pair
    tolerance = 1e-6 if len(a) < 100 else 0.05
    assert_allclose(compute_distance(a, b), compute_distance(b, a), atol=tolerance)


@given(smooth_curves(3, st.integers(12, 150)))
def test_triangle_inequality(curves):
    a, b, c = curves
    assert compute_distance(a, c) <= compute_distance(a, b) + compute_distance(b, c) + 0.02


@given(smooth_curves(2), similarities())
def test_geodesic_interpolates_endpoints(pair, transform):
    a, b = pair[0], transform(pair[1])
    start, end = geodesic(a, b, [0, 1])
    assert_allclose(start, a, atol=1e-9)
    assert_allclose(end, b, atol=0.01 * curve_length(b))


@given(smooth_curves(2), st.integers(0, 10))
def test_geodesic_has_constant_speed(pair, tenths):
    (a, b), t = pair, tenths / 10
    intermediate, total = geodesic(a, b, t), compute_distance(a, b)
    assert_allclose(compute_distance(a, intermediate), t * total, rtol=0.1, atol=0.02)
    assert_allclose(compute_distance(intermediate, b), (1 - t) * total, rtol=0.1, atol=0.02)


@given(smooth_curves(1, warped=True), st.lists(similarities(), min_size=1, max_size=3))
def test_karcher_mean_recovers_shape_of_transformed_copies(batches, transforms):
    copies = np.concatenate([transform(batches[:, 0]) for transform in transforms])
    assert compute_distance(batches[0, 0], karcher_mean(copies)) < 0.03


@given(smooth_curves(2))
def test_karcher_mean_of_pair_is_equidistant(pair):
    assert_allclose(
        compute_distance(karcher_mean(pair), pair), compute_distance(*pair) / 2, rtol=0.1, atol=0.02
    )


@given(smooth_curves(st.integers(2, 5), ALL_GRIDS))
def test_karcher_mean_costs_no_more_than_arithmetic_mean_or_inputs(curves):
    candidates = np.array([karcher_mean(curves), curves.mean(axis=0), *curves])
    rms_distances = np.sqrt(np.mean(compute_distance(candidates[:, None], curves) ** 2, axis=1))
    tolerance = 1e-5 if curves.shape[1] < 100 else 0.05
    assert rms_distances[0] <= rms_distances[1:].min() + tolerance


@given(smooth_curves(st.integers(2, 4), st.sampled_from([20, 100])), similarities())
def test_karcher_mean_is_similarity_equivariant(curves, transform):
    mean = karcher_mean(transform(curves))
    assert compute_distance(mean, karcher_mean(curves)) < 0.05
    assert_allclose(mean[0], transform.translation, atol=1e-9)
