"""Renders of scans, and the plotly figure of a map."""

import numpy as np
import pytest

from skdsf import Scan
from skdsf.io import ColoredScan, rasterize
from skdsf.plotting import SurfaceMap, plot_interactive, render_scan
from skdsf.surface import FaceFrame, face_template

FRAME = FaceFrame([0, 0, 0], forward=[0, 0, 1], up=[0, 1, 0])


def test_rasterize_matches_barycentric_solution():
    points = np.random.default_rng(0).uniform(-3, 15, (12, 3))
    triangles = np.arange(12).reshape(4, 3)
    rows, columns = np.indices((10, 12)).reshape(2, -1) + 0.5
    corners = points[triangles]
    matrices = np.dstack([corners[..., :2], np.ones((4, 3))]).swapaxes(1, 2)
    weights = np.linalg.solve(matrices, np.array([columns, rows, np.ones(120)]))
    depths = np.where((weights >= 0).all(axis=1), (weights * corners[..., 2:]).sum(1), -np.inf)
    fragments, expected = rasterize(points, triangles, (10, 12)), depths.max(axis=0)
    assert np.array_equal(fragments.mask.ravel(), np.isfinite(expected))
    actual = fragments.interpolate(points[:, 2], triangles)
    np.testing.assert_allclose(actual, expected[np.isfinite(expected)], atol=1e-4)


@pytest.mark.parametrize("is_cloud", [False, True])
def test_render_scan_shows_left_on_right(is_cloud):
    face = face_template()
    colors = np.where(face.vertices[:, :1] > 0, [255, 0, 0], [0, 0, 255])
    scan = ColoredScan(Scan(face.vertices, None if is_cloud else face.triangles), colors)
    image = render_scan(scan, frame=FRAME, height=100)
    assert image[50, 50].argmax() == 0
    assert image[50, 30].argmax() == 2
    assert image[0, 0].tolist() == [255] * 3
    width_mm = 3.25 * (image[..., 1] < 128).any(axis=0).sum()
    assert width_mm == pytest.approx(np.ptp(face.vertices[:, 0]), abs=14)


def test_render_scan_ignores_winding_and_seams():
    face = face_template()
    corners = face.vertices[face.triangles[:, ::-1]].reshape(-1, 3)
    scans = (
        Scan(face.vertices, face.triangles),
        Scan(corners, np.arange(len(corners)).reshape(-1, 3)),
    )
    welded, split = (render_scan(s, frame=FRAME, height=100).astype(int) for s in scans)
    assert np.abs(welded - split).max() <= 2


def test_plot_interactive_interpolates_and_escapes():
    meshes = np.eye(3) * np.array([1, 2, 4])[:, None, None]
    surface_map = SurfaceMap(
        "a", meshes, [0, 1, np.nan], "<b>%{x}", positions=[0, 5, 10], start=7.5
    )
    figure = plot_interactive(surface_map, [[0, 1, 2]])
    assert [figure.frames[0].data[0].x[0], figure.data[0].x[0]] == [1, 3]
    assert figure.data[0].hovertemplate.startswith("&#60;b&#62;&#37;{x}")
    with pytest.raises(ValueError, match=r"of shape \(1, 3, 3\)"):
        SurfaceMap("a", meshes, [0, 1, 2], "mm")
