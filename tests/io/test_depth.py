import numpy as np
import pytest
from numpy.testing import assert_allclose

from skdsf.io import scan_from_depth


@pytest.mark.parametrize("intrinsics", [(500, 400, 2, 1), [[500, 0, 2], [0, 400, 1], [0, 0, 1]]])
def test_scan_from_depth_inverts_pinhole_projection(intrinsics):
    depth = np.arange(1000, 1012, dtype=np.uint16).reshape(3, 4)
    scan = scan_from_depth(depth, intrinsics=intrinsics, depth_scale=0.5)
    x, y, z = scan.vertices.T
    assert_allclose(-z, depth.ravel() / 2)
    assert_allclose(
        [1 - 400 * y / -z, 2 + 500 * x / -z], np.indices((3, 4)).reshape(2, -1), atol=1e-9
    )
    a, b, c = scan.vertices[scan.triangles].transpose(1, 0, 2)
    assert (np.cross(b - a, c - a)[:, 2] > 0).tolist() == [True] * 12


def test_scan_from_depth_accepts_negative_depth_scale():
    scan = scan_from_depth([[10, 255]], pixel_size=0.32, depth_scale=-0.32)
    assert_allclose(scan.vertices, [[0, 0, 3.2], [0.32, 0, 81.6]])


def test_scan_from_depth_skips_missing_pixels_and_discontinuities():
    depth = np.ma.array([[500, 500, 900, 900, 0, np.nan, np.inf, 7]] * 2)
    depth[:, -1] = np.ma.masked
    scan = scan_from_depth(depth, pixel_size=1)
    assert len(scan.vertices) == 8
    assert np.ptp(scan.vertices[scan.triangles, 2], axis=1).tolist() == [0] * 4


@pytest.mark.parametrize(
    ("depth", "options", "message"),
    [
        ([[1]], {}, "either"),
        ([[1]], {"pixel_size": 1, "intrinsics": (1, 1, 0, 0)}, "either"),
        ([[1]], {"pixel_size": -1}, "pixel_size must"),
        ([[1]], {"intrinsics": (1, 1, 0, 0), "depth_scale": -1}, "depth_scale must"),
        ([[1]], {"intrinsics": np.transpose([[5, 0, 2], [0, 4, 1], [0, 0, 1]])}, "intrinsics must"),
        ([[[1, 1, 1]]], {"pixel_size": 1, "name": "photo"}, "photo: depth must"),
        ([[0]], {"pixel_size": 1, "name": "dark"}, "dark: it has no vertices"),
    ],
)
def test_scan_from_depth_rejects_invalid_arguments(depth, options, message):
    with pytest.raises(ValueError, match=message):
        scan_from_depth(depth, **options)
