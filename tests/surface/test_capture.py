import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from skdsf.surface import FaceFrame, Scan, measure_capture
from skdsf.surface._face_model import compute_mean_depth, triangulate_grid

pytestmark = pytest.mark.compiled


def add_noise(scan, noise_mm):
    noise = np.random.default_rng(0).normal(0, noise_mm, scan.vertices.shape)
    return Scan(scan.vertices + noise, scan.triangles)


def render_single_view(yaw, distance, pixel=1.5):
    """Return the mean face as a pinhole camera sees it, from `distance` mm and `yaw` degrees."""
    right, up, forward = Rotation.from_euler("y", yaw, degrees=True).as_matrix().T
    v, u = pixel * (np.indices((90, 60)) - np.array([45, 30])[:, None, None])[..., None]
    start, ray = u * right + v * up, (u * right + v * up) / distance - forward
    near, far = np.full(u.shape, -20.0), np.full(u.shape, 110.0)
    for _ in range(30):
        middle = (near + far) / 2
        x, y, z = np.moveaxis(start + middle * ray, -1, 0)
        is_inside = (z < compute_mean_depth(x, y))[..., None]
        near, far = np.where(is_inside, near, middle), np.where(is_inside, middle, far)
    return Scan((start + near * ray).reshape(-1, 3), triangulate_grid(90, 60))


@pytest.mark.parametrize("noise_mm", [0.2, 0.6])
def test_roughness_estimates_noise(face, noise_mm):
    assert measure_capture(add_noise(face, noise_mm), face.frame).roughness_mm == pytest.approx(
        noise_mm, 0.2
    )
    assert measure_capture(face, face.frame).roughness_mm < 0.05


@pytest.mark.parametrize("spacing", [0.5, 2.0, 6.0])
def test_spacing_matches_uniform_cloud(face, spacing):
    corners = face.vertices[face.triangles]
    a, b, c = np.moveaxis(corners, 1, 0)
    areas = np.linalg.norm(np.cross(b - a, c - a), axis=1) / 2
    rng = np.random.default_rng(0)
    indices = rng.choice(len(areas), int(areas.sum() / spacing**2), p=areas / areas.sum())
    points = np.einsum("pc,pcx->px", rng.dirichlet([1, 1, 1], len(indices)), corners[indices])
    capture = measure_capture(Scan(points), face.frame)
    assert capture.kind == "cloud"
    assert capture.spacing_mm == pytest.approx(spacing, 0.15)


@pytest.mark.parametrize(("yaw", "distance"), [(0, 1e6), (20, 1e6), (-15, 400)])
def test_capture_detects_single_view_direction(face, yaw, distance):
    capture = measure_capture(render_single_view(yaw, distance), face.frame)
    assert capture.kind == "single view"
    assert_allclose([capture.view_yaw, capture.view_pitch], [yaw, 0], atol=4)
    assert capture.short_edge_mm == pytest.approx(1.5, 0.15)


def test_capture_invariant_to_pose_unit_welding_and_clutter(face):
    scan = add_noise(face, 0.2)
    expected = measure_capture(scan, face.frame)
    assert expected.kind == "mesh"
    frame = FaceFrame([9, -4, 2], [1, 2, 3], [0, 1, -1], 25.4)
    corners = scan.vertices[scan.triangles].reshape(-1, 3)
    shirt = np.random.default_rng(0).normal([0, -200, -60], 5, (900, 3))
    points = frame.to_scan(np.vstack([corners, shirt]))
    actual = measure_capture(Scan(points, np.arange(len(points)).reshape(-1, 3)), frame)
    assert actual.kind == "mesh"
    assert_allclose(actual[1:4], expected[1:4], rtol=0.05)


@pytest.mark.parametrize("size", [0.7, 1.2])
def test_capture_scales_with_scan(face, size):
    scan = add_noise(face, 0.2)
    actual = measure_capture(Scan(size * scan.vertices, scan.triangles), face.frame)
    assert_allclose(np.divide(actual[1:4], size), measure_capture(scan, face.frame)[1:4], rtol=0.05)


def test_capture_is_nan_without_surface(face):
    capture = measure_capture(face, FaceFrame([900, 0, 0], [0, 0, 1], [0, 1, 0]))
    assert np.isnan(capture[1:]).all()


def test_reach_depends_on_crop_but_not_holes(face, crop_face):
    def measure_extent(scan):
        return measure_capture(scan, face.frame)[-2:]

    assert_allclose(
        measure_extent(crop_face(lambda x, y, z: x**2 + y**2 + z**2 < 80**2)), 78, atol=3
    )
    assert_allclose(
        measure_extent(crop_face(lambda x, y, z: np.hypot(x, y + 35) > 15)), measure_extent(face)
    )
    mean, minimum = measure_extent(crop_face(lambda x, y, z: y > -50))
    assert minimum < 60 < 95 < mean
