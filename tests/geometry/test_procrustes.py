import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from skdsf.geometry import _geomstats, centroid_size, procrustes_mean, superimpose
from skdsf.surface import face_template


def float_arrays(shape, low, high):
    return arrays(float, shape, elements=st.floats(low, high, allow_subnormal=False))


# Any twelve points, including coplanar and collinear sets, to cover degenerate cases.
shapes = float_arrays((12, 3), -10, 10).filter(lambda points: points.std(axis=0).max() > 0.1)
weightings = float_arrays(12, 0.2, 2)
# Perturbations of one full-rank shape, whose optimal rotations and mean are unique.
BASE_SHAPE = np.random.default_rng(0).normal(size=(12, 3)) * [3, 2, 1]
samples = float_arrays((4, 12, 3), -0.4, 0.4).map(lambda noise: BASE_SHAPE + noise)
motions = st.tuples(
    float_arrays((4, 3), -4, 4), float_arrays((4, 1, 1), 0.5, 2), float_arrays((4, 1, 3), -99, 99)
)


def make_meshes(seed, n_meshes=6, noise_std=0.2):
    return BASE_SHAPE + np.random.default_rng(seed).normal(0, noise_std, (n_meshes, 12, 3))


def apply_motion(meshes, motion, scale=True):
    rotvecs, factors, shifts = motion
    return (factors if scale else 1) * meshes @ Rotation.from_rotvec(rotvecs).as_matrix() + shifts


def compute_distance(mesh, target, weights=None):
    """Return the Procrustes distance, as a fraction of the target's size."""
    squares = np.square(superimpose(mesh, target, weights) - target).sum(axis=-1)
    return np.sqrt(np.average(squares, axis=-1, weights=weights)) / centroid_size(target, weights)


@pytest.fixture(scope="module")
def kendall_space():
    _geomstats.get_sphere_metric(3)  # imports geomstats with its compatibility patches
    from geomstats.geometry.pre_shape import PreShapeSpace

    space = PreShapeSpace(12, 3)
    space.equip_with_group_action("rotations")
    space.equip_with_quotient()
    return space


@given(mesh=shapes, target=shapes)
def test_distance_matches_kendall_shape_space(kendall_space, mesh, target):
    a, b = kendall_space.projection(mesh), kendall_space.projection(target)
    assume(np.linalg.svd(a.T @ b, compute_uv=False)[1:] @ [1, -1] > 1e-3)  # or geomstats warns
    angle = kendall_space.quotient.metric.dist(a, b)
    assert compute_distance(mesh, target) == pytest.approx(2 * np.sin(angle / 2), abs=1e-6)


def test_mean_approximates_frechet_mean(kendall_space):
    meshes = make_meshes(0, 20, noise_std=0.1)
    mean = kendall_space.projection(procrustes_mean(meshes))
    logs = np.array(
        [kendall_space.quotient.metric.log(kendall_space.projection(m), mean) for m in meshes]
    )
    assert np.linalg.norm(logs.mean(axis=0)) < 1e-3 * np.linalg.norm(logs[0])


@given(shapes, shapes, shapes, weightings, motions)
def test_distance_satisfies_metric_axioms(a, b, c, weights, motion):
    assert_allclose(compute_distance(apply_motion(a, motion), a, weights), 0, atol=1e-5)
    direct = compute_distance(a, b, weights)
    assert_allclose(compute_distance(apply_motion(a, motion), b, weights), direct, atol=1e-5)
    assert compute_distance(b, a, weights) == pytest.approx(direct, abs=1e-5)
    assert direct <= compute_distance(a, c, weights) + compute_distance(c, b, weights) + 1e-5


@given(shapes, weightings, motions)
def test_centroid_size_depends_only_on_scale(mesh, weights, motion):
    expected = centroid_size(mesh, weights) * motion[1].ravel()
    assert_allclose(centroid_size(apply_motion(mesh, motion), weights), expected)


@given(samples, weightings, motions, st.booleans())
def test_superimpose_removes_similarity_transform(meshes, weights, motion, scale):
    fitted = superimpose(meshes, meshes[0], weights, scale=scale)
    moved = apply_motion(meshes, motion, scale)
    assert_allclose(superimpose(moved, meshes[0], weights, scale=scale), fitted, atol=1e-9)
    assert_allclose(superimpose(fitted, meshes[0], weights, scale=scale), fitted, atol=1e-9)
    sizes = centroid_size(meshes, weights)
    assert_allclose(centroid_size(fitted, weights), sizes[0] if scale else sizes)


@given(samples, weightings, motions, st.booleans())
def test_mean_is_invariant_to_order_and_pose(meshes, weights, motion, scale):
    mean = procrustes_mean(meshes, weights, scale=scale)
    assert_allclose(procrustes_mean(meshes[::-1], weights, scale=scale), mean, atol=1e-4)
    other = procrustes_mean(apply_motion(meshes, motion, scale), weights, scale=scale)
    assert_allclose(superimpose(other, mean, weights, scale=scale), mean, atol=1e-4)


@given(samples, arrays(int, 12, elements=st.integers(1, 3)))
def test_integer_weights_equal_repeated_vertices(meshes, counts):
    repeated = meshes.repeat(counts, axis=1)
    assert_allclose(centroid_size(meshes, counts), centroid_size(repeated))
    mean = procrustes_mean(meshes, counts).repeat(counts, axis=0)
    assert_allclose(mean, procrustes_mean(repeated), atol=1e-9)


def test_default_weights_are_areas_only_for_template_vertex_count(draw_meshes):
    meshes, areas = draw_meshes(3), face_template().areas
    assert_allclose(centroid_size(meshes), centroid_size(meshes, areas))
    assert_allclose(procrustes_mean(meshes), procrustes_mean(meshes, areas))
    assert_allclose(superimpose(meshes, meshes[0]), superimpose(meshes, meshes[0], areas))
    subset = meshes[:, 1:]
    assert_allclose(centroid_size(subset), centroid_size(subset, np.ones(len(areas) - 1)))


def test_superimpose_excludes_reflection():
    mesh = BASE_SHAPE
    assert np.abs(superimpose(mesh * [-1, 1, 1], mesh) - mesh).max() > 0.5


def test_float32_is_preserved_and_matches_float64():
    meshes = 20 * np.tile(make_meshes(0), (1, 400, 1)) + 500
    single = meshes.astype(np.float32)
    fitted = superimpose(single, procrustes_mean(single))
    assert fitted.dtype == np.float32
    assert_allclose(fitted, superimpose(meshes, procrustes_mean(meshes)), atol=0.01)


@pytest.mark.parametrize(
    ("meshes", "weights", "message"),
    [
        (np.ones((2, 4, 2)), None, "must have shape"),
        (np.eye(3), None, "n_meshes"),
        ([np.eye(3), np.full((3, 3), 0.1)], None, "Mesh 1 is degenerate"),
        ([np.eye(3), np.full((3, 3), np.inf)], None, "Mesh 1 has NaN"),
        ([np.eye(3)], [1, -1, 1], "weights"),
        ([np.eye(3)], [1, 1], "weights"),
    ],
)
def test_mean_rejects_invalid_input(meshes, weights, message):
    with pytest.raises(ValueError, match=message):
        procrustes_mean(meshes, weights)
