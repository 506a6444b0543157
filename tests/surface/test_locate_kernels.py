"""The location, cleaning and slicing kernels, against reference implementations and laws."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage, sparse
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from skdsf.surface import FaceFrame, Scan, _capture, slice_face
from skdsf.surface._face_model import compute_mean_depth
from skdsf.surface.location import _nose_matching, _pose_fitting, _protrusions
from skdsf.surface.range_image import _cleaning, _inpainting
from skdsf.surface.range_image._morphology import close_valleys, dilate, erode
from skdsf.surface.range_image._projection import (
    CENTRE,
    FOCAL,
    MIDDLE,
    SIZE,
    compute_pixel_rays,
    project_points,
    render_range_image,
    unproject_pixels,
)

pytestmark = pytest.mark.compiled

IDENTITY_FRAME = FaceFrame([0, 0, 0], [0, 0, 1], [0, 1, 0])


@pytest.fixture(scope="module")
def points(face):
    return _protrusions.sample_surface(face, np.zeros(3), 1.0)


@pytest.mark.parametrize("size_mm", [0.5, 5, 60])
def test_render_matches_ray_casting(size_mm):
    rng = np.random.default_rng(0)
    corners = rng.normal([0, 0, -10], 20, (40, 1, 3)) + rng.normal(0, size_mm, (40, 3, 3))
    corners[..., 2] = np.maximum(corners[..., 2], -60)
    rays, expected = compute_pixel_rays(), np.zeros((SIZE, SIZE))
    for triangle in corners - CENTRE:
        weights = rays @ np.linalg.inv(triangle)  # a ray is a positive mix of the corners it hits
        distance = 1 / weights.sum(axis=-1)
        is_near = np.linalg.norm(CENTRE + distance[..., None] * rays, axis=-1) < 100
        expected = np.maximum(expected, distance * ((weights >= 0).all(axis=-1) & is_near))
    scan = Scan(corners.reshape(-1, 3), np.arange(120).reshape(-1, 3))
    assert expected.any()
    # Rounding may move a ray that grazes an edge to its other side.
    assert (
        np.abs(render_range_image(scan, IDENTITY_FRAME, FOCAL, 100.0) - expected) > 0.01
    ).sum() <= 2


def test_render_averages_outer_layer_of_cloud():
    rays = compute_pixel_rays()[100:140, 100:140]
    layers = [CENTRE + distance * rays.reshape(-1, 3) for distance in (70, 79, 81)]
    image = render_range_image(Scan(np.vstack(layers)), IDENTITY_FRAME, FOCAL, 100.0)
    assert_allclose(image, np.pad(np.full((40, 40), 80.0), 100), atol=1e-3)


def test_projection_round_trip():
    rng = np.random.default_rng(0)
    image, mask = rng.uniform(50, 100, (SIZE, SIZE)), rng.random((SIZE, SIZE)) < 0.5
    window = np.s_[20:220:3, 40:200:2]
    points = unproject_pixels(image, window, mask)
    assert_allclose(
        points, (CENTRE + image[..., None] * compute_pixel_rays())[window][mask[window]]
    )
    pixels, ranges = project_points(points)
    assert_array_equal(pixels, np.arange(SIZE**2).reshape(SIZE, SIZE)[window][mask[window]])
    assert_allclose(ranges, image.take(pixels))


def test_sample_surface_returns_voxel_means():
    cloud = np.random.default_rng(0).normal(0, 15, (2000, 3))
    cells = np.unique(cloud // _protrusions.CELL_MM, axis=0, return_inverse=True)[1].ravel()
    means = np.array([cloud[cells == cell].mean(axis=0) for cell in range(cells.max() + 1)])
    actual = _protrusions.sample_surface(Scan(cloud), np.zeros(3), 1.0)
    assert_allclose(actual, means[np.argsort(means[:, 0])])


def test_find_protrusions_matches_reference(points):
    scores, offsets = [], []
    for point, neighbours in zip(points, KDTree(points).query_ball_point(points, 24), strict=True):
        variances = np.linalg.eigvalsh(np.cov(points[neighbours].T, bias=True))
        offsets.append(point - points[neighbours].mean(axis=0))
        sphericity = np.sqrt(max(variances.prod(), 0) / variances.mean() ** 3)
        scores.append(np.linalg.norm(offsets[-1]) * sphericity * (len(neighbours) >= 10))
    selected = []
    for row in np.argsort(scores)[::-1]:
        if (
            scores[row] > 1.5
            and (np.linalg.norm(points[selected] - points[row], axis=1) > 12).all()
        ):
            selected.append(row)
    tips, directions = _protrusions.find_protrusions(points, 1000)
    assert_array_equal(tips, points[selected])
    assert_allclose(np.cross(directions, np.array(offsets)[selected]), 0, atol=1e-9)


def test_gather_patches_matches_radius_query(points):
    neighbours, spans = _pose_fitting.gather_patches(points, points[::100], 30.0)
    for centre, (start, stop) in zip(points[::100], spans, strict=True):
        assert_array_equal(
            neighbours[start:stop], points[np.linalg.norm(points - centre, axis=1) < 30]
        )


def test_depth_map_keeps_foremost_points(points):
    start, axes = np.array([2.0, 3, -4]), Rotation.from_rotvec([0.1, 0.2, 0.7]).as_matrix()
    neighbours = points[np.linalg.norm(points - start, axis=1) < 14]
    apex = np.average(neighbours, axis=0, weights=np.exp(neighbours @ axes[2] / 2))
    expected = np.full((13, 13), -1000.0)
    for x, y, z in (points - apex) @ axes.T:
        if max(abs(x), abs(y)) < 52:
            cell = int((y + 52) / 8), int((x + 52) / 8)
            expected[cell] = max(expected[cell], z)
    tips, depths = start[None].copy(), np.full((1, 169), -1000.0)
    _nose_matching._rasterize_depths(
        points, np.array([[0, len(points)]]), tips, axes[None].copy(), depths
    )
    assert_allclose(tips[0], apex, atol=1e-6)
    assert_allclose(depths[0], expected.ravel(), atol=1e-6)


@pytest.mark.parametrize(
    "n_unknowns", [_pose_fitting.RIGID, _pose_fitting.SIMILAR, _pose_fitting.FLEXIBLE]
)
def test_refine_poses_recovers_planted_pose(n_unknowns):
    x, y = np.mgrid[-50:50:2.0, -40:60:2.0].reshape(2, -1)
    surface = np.column_stack([x, y, compute_mean_depth(x, y)])
    rotation, tip = Rotation.from_rotvec([0.08, -0.06, 0.1]).as_matrix(), np.array([3.0, -2, 4])
    size = 1.0 if n_unknowns == _pose_fitting.RIGID else 1.08
    points = size * surface @ rotation + tip
    start = _pose_fitting.Fits.from_sizes(np.ones(1))
    fit, counts = _pose_fitting.refine_poses(start, points, n_unknowns, [6.0] * 10, area=4.0)
    assert_allclose(fit.linear[0], rotation / size, atol=0.015)
    assert_allclose(fit.tip[0], tip, atol=0.5)
    assert np.abs(fit.traits).max() < 0.5
    assert 0.97 < counts.matched[0] / counts.total[0] <= 1


def test_flood_fill_crosses_narrow_gaps_but_not_steps():
    image = np.full((SIZE, SIZE), FOCAL)
    image[:, 150:156] = image[:, 180:192] = 0
    image[:60] += 10 * (image[:60] > 0)
    expected = np.zeros((SIZE, SIZE), bool)
    expected[60:-1, 1:180] = image[60:-1, 1:180] > 0
    assert_array_equal(_cleaning._find_tip_component(image, FOCAL), expected)


def test_flood_fill_matches_connected_component():
    rng = np.random.default_rng(0)
    is_raised = ndimage.gaussian_filter(rng.normal(size=(SIZE, SIZE)), 3) > 0.01
    is_raised[100:140, 100:140] = False
    labels, _ = ndimage.label(np.pad(~is_raised[1:-1, 1:-1], 1))
    actual = _cleaning._find_tip_component(FOCAL + 10 * is_raised, FOCAL)
    assert_array_equal(actual, labels == labels[120, 120])


def test_find_spikes_matches_scipy_filters():
    image = np.random.default_rng(0).normal(0, 0.8, (SIZE, SIZE))
    sides = np.zeros((7, 7), bool)
    sides[[0, 3, 3, 6], [3, 0, 6, 3]] = True
    is_peak = image > ndimage.maximum_filter(image, footprint=sides) + 2
    is_pit = image < ndimage.minimum_filter(image, footprint=sides) - 2
    expected = ndimage.maximum_filter(np.pad((is_peak | is_pit)[3:-3, 3:-3], 3), 7)
    assert 0.05 < expected.mean() < 0.5
    assert_array_equal(_cleaning._find_spikes(image), expected)


def test_initialize_level_matches_bilinear_zoom():
    rng = np.random.default_rng(0)
    sums, count = rng.normal(size=(2, 8, 8)).astype(np.float32).clip(0)
    coarse, is_near = rng.normal(size=(4, 4)).astype(np.float32), rng.random((8, 8)) < 0.5
    expected = ndimage.zoom(coarse, 2, order=1, mode="nearest", grid_mode=True)
    np.divide(sums, count, out=expected, where=count > 0)
    free = np.empty((2, 64), np.uint32)
    n_free = _inpainting._initialize_level(sums, count, coarse, is_near, free)
    assert_allclose(sums, expected, atol=1e-5)
    assert_array_equal(free[:, :n_free], np.nonzero(is_near & (count == 0)))


def test_relaxation_converges_to_direct_solution():
    n, tension = 20, 0.5
    values = np.random.default_rng(0).normal(size=(n, n)).astype(np.float32)
    is_free = np.pad(np.ones((6, 6), bool), 7)
    second = sparse.diags_array([1.0, -2, 1], offsets=[-1, 0, 1], shape=(n, n))
    laplacian = sparse.kronsum(second, second).toarray()
    equations, free = (
        (laplacian @ laplacian - tension * laplacian)[is_free.ravel()],
        is_free.ravel(),
    )
    expected = np.linalg.solve(equations[:, free], -equations[:, ~free] @ values[~is_free])
    rows, columns = np.array(np.nonzero(is_free), np.uint32)
    for _ in range(50):
        _inpainting._relax_pixels(values, rows, columns, tension)
    assert_allclose(values[is_free], expected, atol=1e-4)


@pytest.mark.parametrize("n_pixels", [1, 4, 50])
@pytest.mark.parametrize("is_mask", [False, True])
@pytest.mark.parametrize(
    ("function", "reference"),
    [
        (dilate, ndimage.grey_dilation),
        (erode, ndimage.grey_erosion),
        (close_valleys, ndimage.grey_closing),
    ],
)
def test_morphology_matches_scipy(function, reference, is_mask, n_pixels):
    image = np.random.default_rng(0).normal(size=(30, 40))
    image = image > 2 if is_mask else image
    assert_array_equal(
        function(image, n_pixels), reference(image, 2 * n_pixels + 1, mode="nearest")
    )


def test_trace_curves_matches_reference(face):
    curves = slice_face(face, n_curves=5, radius=80, smoothing=0, fill_nostrils=False).curves
    surface, _, _ = _cleaning.clean_image(face, face.frame, FOCAL, 90.0)
    pixels = np.arange(0, MIDDLE - 1, 0.5)
    polar = 2 * np.arcsin(pixels / FOCAL / 2)
    for curve, angle in zip(curves, np.radians(range(0, 360, 72)), strict=True):
        along = np.array([np.sin(angle), np.cos(angle)])
        ranges = ndimage.map_coordinates(surface, MIDDLE + np.outer(along[::-1], pixels), order=1)
        path = ranges[:, None] * np.column_stack([np.outer(np.sin(polar), along), np.cos(polar)])
        path -= path[0]
        length = np.r_[0, np.linalg.norm(np.diff(path, axis=0), axis=1).cumsum()]
        end = np.interp(80, np.maximum.accumulate(np.linalg.norm(path, axis=1)), length)
        expected = [np.interp(np.linspace(0, end, len(curve)), length, axis) for axis in path.T]
        assert_allclose(curve, np.transpose(expected), atol=0.01)


def test_collect_nearest_points_matches_kdtree():
    cloud = np.random.default_rng(0).uniform([-80, -80, -5], [80, 80, 5], (8000, 3))
    nearest, distances = np.zeros((21, 21, 12, 3)), np.full((21, 21, 12), 14.0**2)
    _capture._collect_nearest_points(cloud, np.zeros(3), np.zeros((21, 21)), 2, nearest, distances)
    probes = np.stack([_capture._X, _capture._Y], axis=-1)
    assert_array_equal(nearest, cloud[KDTree(cloud[:, :2]).query(probes, 12)[1]])
