"""Images of a scan with its colours, from a fixed camera and light."""

from numbers import Integral

import numpy as np
from scipy.spatial import KDTree
from sklearn.utils import check_scalar

from skdsf.io import GREY, ColoredScan, compute_smooth_normals, rasterize
from skdsf.plotting._render import rotate_yaw
from skdsf.surface import FaceFrame, Scan, locate_face

_CENTRE_MM = np.array([0.0, 15.0, -108.0])  # the middle of an adult's head, in the face's frame
_HEIGHT_MM, _ASPECT_RATIO = 325.0, 0.8
_RADIUS_MM = 260.0  # from the centre; anything further is background
_SUPERSAMPLING = 2
_LIGHT = np.array([0.0, 0.42, 0.91])  # fixed to the camera, and symmetric
# A texture has the scanner's lighting in it already, whereas grey needs contrast to show shape.
_AMBIENT_COLORED, _AMBIENT_GREY = 0.7, 0.3
_BACKGROUND = 255
_N_NEIGHBOURS = 12  # of a point of a cloud, for its normal and its size
_SPLAT_CORNERS = np.array([[0, 1, 0], [-0.87, -0.5, 0], [0.87, -0.5, 0]])


def render_scan(
    scan: Scan, *, yaw: float = 0.0, frame: FaceFrame | None = None, height: int = 1000
) -> np.ndarray:
    """Return an image of a scan, with its colours, on white.

    The camera is orthographic, and covers 260 by 325 mm for every scan, so images share a scale.

    Parameters
    ----------
    scan : Scan
        A mesh or point cloud. It is grey unless it is a `skdsf.io.ColoredScan`.
    yaw : float, default=0.0
        Rotation of the face to its left, in degrees. 90 gives the profile.
    frame : FaceFrame, optional
        Give one frame for all morphs of a scan, so that they align. By default the face is located.
    height : int, default=1000
        In pixels, up to 4,000. The width is four fifths of it.

    Returns
    -------
    ndarray of shape (height, width, 3), uint8

    Examples
    --------
    >>> from skdsf.datasets import make_faces
    >>> faces = make_faces(1, random_state=0, n_triangles=5000, color=True)
    >>> render_scan(faces.scans[0], frame=faces.frames[0], height=100).shape
    (100, 80, 3)
    """
    from PIL import Image

    check_scalar(height, "height", Integral, min_val=10, max_val=4000)
    scan = scan if isinstance(scan, ColoredScan) else ColoredScan(scan)
    points = rotate_yaw((frame or locate_face(scan)).to_face(scan.vertices) - _CENTRE_MM, yaw)
    is_near = np.linalg.norm(points, axis=1) < _RADIUS_MM
    if scan.triangles is None:
        scan, normals = _build_splats(points[is_near], scan, is_near)
        points, is_near = scan.vertices, np.ones(len(normals), bool)
    else:
        normals = compute_smooth_normals(points, scan.triangles)
    assert scan.triangles is not None
    [visible] = np.nonzero(is_near[scan.triangles].any(axis=1))
    triangles = scan.triangles[visible]

    n_rows, n_columns = _SUPERSAMPLING * height, _SUPERSAMPLING * round(_ASPECT_RATIO * height)
    pixels = points * [1, -1, 1] * (n_rows / _HEIGHT_MM) + [n_columns / 2, n_rows / 2, 0]
    fragments = rasterize(pixels, triangles, (n_rows, n_columns))
    colors = scan.interpolate_colors(visible[fragments.triangle_indices], fragments.weights)
    # Both sides are lit alike, so the winding does not matter.
    a, b, c = np.moveaxis(points[triangles], 1, 0)
    signs = np.sign(np.cross(b - a, c - a)[:, 2])[fragments.triangle_indices]
    light = (signs * fragments.interpolate(normals @ _LIGHT, triangles)).clip(0)[:, None]
    ambient = _AMBIENT_COLORED if scan.has_color else _AMBIENT_GREY
    shaded = np.nan_to_num(255 * colors, nan=GREY) * (ambient + (1 - ambient) * light)
    image = np.full((n_rows, n_columns, 3), _BACKGROUND, np.uint8)
    image[fragments.mask] = shaded.round().clip(0, 255)
    return np.array(Image.fromarray(image).reduce(_SUPERSAMPLING))


def _build_splats(
    points: np.ndarray, cloud: ColoredScan, mask: np.ndarray
) -> tuple[ColoredScan, np.ndarray]:
    """Return a triangle facing the camera for each of `points`, and its corners' normals."""
    distances, neighbours = KDTree(points).query(points, range(1, _N_NEIGHBOURS + 1))
    offsets = points.take(neighbours, axis=0, mode="clip") - points[:, None]
    normals = np.linalg.eigh(offsets.swapaxes(1, 2) @ offsets).eigenvectors[..., 0]
    normals *= np.sign(normals[:, 2:])
    radii = np.minimum(distances[:, -1], 2 * np.median(distances[:, -1]))
    corners = points[:, None] + radii[:, None, None] * _SPLAT_CORNERS
    splats = Scan(corners.reshape(-1, 3), np.arange(3 * len(points)).reshape(-1, 3))
    colors = None if cloud.colors is None else cloud.colors[mask].repeat(3, axis=0)
    return ColoredScan(splats, colors), normals.repeat(3, axis=0)
