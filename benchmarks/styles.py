"""Transformations that simulate other scanners.

Those that rotate, crop or occlude a scan expect the output of `to_face_frame`.
"""

import numpy as np
import pandas as pd
import trimesh
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from skdsf import Scan
from skdsf.io import scan_from_depth
from skdsf.surface import FaceFrame

N_CANDIDATE_TRIANGLES = 12  # candidate triangles per pixel, by distance to their centroids


def to_face_frame(scan: Scan, frame: FaceFrame) -> Scan:
    """Return the scan with its nose tip at the origin, +y up and +z forward."""
    return Scan(frame.to_face(scan.vertices), scan.triangles)


def make_scan_rng(scan: Scan) -> np.random.Generator:
    return np.random.default_rng(abs(hash(scan.vertices.sum())))


def add_noise(scan: Scan, mm: float) -> Scan:
    return Scan(make_scan_rng(scan).normal(scan.vertices, mm), scan.triangles)


def smooth_mesh(scan: Scan, passes: int) -> Scan:
    mesh = trimesh.Trimesh(scan.vertices, scan.triangles, process=False)
    neighbours = mesh.edges_sparse.tocsr().astype(float)
    vertices = scan.vertices
    for _ in range(passes):
        vertices = (vertices + neighbours @ vertices / np.asarray(neighbours.sum(axis=1))) / 2
    return Scan(vertices, scan.triangles)


def decimate_mesh(scan: Scan, mm: float) -> Scan:
    points = pd.DataFrame(scan.vertices)
    cells = points.groupby([points[axis] // mm for axis in points])
    triangles = cells.ngroup().to_numpy()[scan.triangles]
    has_area = (triangles != np.roll(triangles, 1, axis=1)).all(axis=1)
    return Scan(cells.mean().to_numpy(), triangles[has_area])


def to_point_cloud(scan: Scan) -> Scan:
    return Scan(scan.vertices)


def crop_mesh(scan: Scan, mm: float) -> Scan:
    is_near = np.linalg.norm(scan.vertices, axis=1) < mm
    triangles = scan.triangles[is_near[scan.triangles].all(axis=1)]
    return Scan(scan.vertices[is_near], (np.cumsum(is_near) - 1)[triangles])


def scale_mesh(scan: Scan, factors: tuple[float, float, float]) -> Scan:
    return Scan(scan.vertices * factors, scan.triangles)


def add_occlusion(scan: Scan) -> Scan:
    """Add a 110 by 60 mm occlusion over the mouth, at the depth of the nose tip."""
    x, y, z = scan.vertices.T
    squared = (x / 55) ** 2 + ((y + 45) / 30) ** 2
    z = np.where(squared < 1, np.maximum(z, -14 * squared), z)
    return Scan(np.column_stack([x, y, z]), scan.triangles)


def simulate_single_view(scan: Scan, yaw: float, pixel: float) -> Scan:
    return scan_from_depth(render_depth(scan, yaw, pixel), pixel_size=pixel)


def simulate_depth_camera(
    scan: Scan, pixel: float = 2.5, noise: float = 1.5, step: float = 4.0
) -> Scan:
    rng = make_scan_rng(scan)
    depth = render_depth(scan, 0, pixel) + rng.uniform(0, step)
    depth += rng.normal(0, noise, depth.shape)
    return scan_from_depth(step * np.round(depth / step), pixel_size=pixel)


def render_depth(scan: Scan, yaw: float, pixel: float) -> np.ndarray:
    """Return depth from a camera at 1 m and `yaw` degrees, with NaN for the background."""
    vertices = Rotation.from_euler("y", yaw, degrees=True).apply(np.array(scan.vertices))
    (left, bottom, _), (right, top, _) = vertices.min(axis=0), vertices.max(axis=0)
    x, y = np.meshgrid(np.arange(left, right, pixel), np.arange(top, bottom, -pixel))
    pixels, corners = np.stack([x, y], axis=-1), vertices[scan.triangles]
    candidates = corners[
        KDTree(corners.mean(axis=1)[:, :2]).query(pixels, N_CANDIDATE_TRIANGLES)[1]
    ]
    # A corner's barycentric weight is the area between the pixel and the other two corners.
    dx, dy = candidates[..., 0] - x[..., None, None], candidates[..., 1] - y[..., None, None]
    areas = dx[..., [1, 2, 0]] * dy[..., [2, 0, 1]] - dx[..., [2, 0, 1]] * dy[..., [1, 2, 0]]
    weights = areas / areas.sum(axis=-1, keepdims=True)
    heights = np.where((weights >= 0).all(axis=-1), np.vecdot(weights, candidates[..., 2]), np.nan)
    return 1000 - np.fmax.reduce(heights, axis=-1)
