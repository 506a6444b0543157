"""Readers for FRGC and Bosphorus range images, and conversion of depth maps."""

import re
import struct

import numpy as np
from numpy.typing import ArrayLike

from skdsf.io.readers._mesh import Mesh, to_scan
from skdsf.io.readers._tokenizer import tokenize
from skdsf.io.readers._validation import FormatError, TruncationError, check_count
from skdsf.surface import MAX_VERTICES, Scan, ScanError

_ABS_HEADER = re.compile(rb"\s*+(\d++)\s++rows\s++(\d++)\s++columns\s++pixels[^\r\n]*+")
_ABS_PLANES = 4  # a flag for whether the pixel is valid, then x, y and z
_BNT_HEADER = struct.Struct("<HHdH")
_BNT_PLANES = 5  # x, y and z, then the two coordinates in the photograph; all are doubles
# A depth difference of this many pixel widths is a discontinuity, and is not triangulated.
_MAX_STEP = 20


def read_abs(data: bytes) -> Mesh:
    """Return the surface in an FRGC range image."""
    header = _ABS_HEADER.match(data)
    if header is None:
        raise FormatError("no FRGC header of rows, columns and pixels. Check its format.")
    n_rows, n_columns = (check_count(float(n), "pixels", MAX_VERTICES) for n in header.groups())
    n_pixels = check_count(n_rows * n_columns, "pixels", MAX_VERTICES)
    tokens = tokenize(data, header.end())
    if len(tokens.values) < _ABS_PLANES * n_pixels:
        raise TruncationError("pixels")
    if len(tokens.values) > _ABS_PLANES * n_pixels or tokens.is_word.any():
        raise FormatError(f"more than {n_rows} x {n_columns} pixels. Copy it again.")
    planes = tokens.values.reshape(_ABS_PLANES, n_rows, n_columns)
    return _triangulate_grid(planes[1:], planes[0] == 1)


def read_bnt(data: bytes) -> Mesh:
    """Return the surface in a Bosphorus range image."""
    if len(data) < _BNT_HEADER.size:
        raise TruncationError("header")
    n_rows, n_columns, background, name_bytes = _BNT_HEADER.unpack_from(data)
    n_pixels = check_count(n_rows * n_columns, "pixels", MAX_VERTICES)
    start = _BNT_HEADER.size + name_bytes + 4  # after the photograph's name, and a count of values
    if int.from_bytes(data[start - 4 : start], "little") != _BNT_PLANES * n_pixels:
        raise FormatError("no Bosphorus header. Check its format, or copy it again.")
    if len(data) < start + 8 * _BNT_PLANES * n_pixels:
        raise TruncationError("pixels")
    planes = np.frombuffer(data, "<f8", 3 * n_pixels, start).reshape(3, n_rows, n_columns)
    planes = planes[:, ::-1]  # the bottom row is stored first
    return _triangulate_grid(planes, planes[2] != background)


def scan_from_depth(
    depth: ArrayLike,
    *,
    pixel_size: float | None = None,
    intrinsics: ArrayLike | None = None,
    depth_scale: float = 1.0,
    name: str | None = None,
) -> Scan:
    """Convert a depth image to a scan, given either `pixel_size` or `intrinsics`.

    The scan has +x to the right of the image, +y up and +z towards the camera. Neighbouring
    pixels are joined by triangles, except across a depth difference of 20 pixel widths or more.

    Parameters
    ----------
    depth : array-like of shape (n_rows, n_columns)
        Distance from the camera along its axis, top row first. Zero, NaN, infinite and masked
        pixels are missing.
    pixel_size : float, optional
        The width of a pixel of an orthographic image, in the scan's units.
    intrinsics : array-like of shape (4,) or (3, 3), optional
        ``(fx, fy, cx, cy)`` of a pinhole camera, in pixels, or its camera matrix.
    depth_scale : float, default=1.0
        The scan's units in one unit of `depth`. Make it negative for an orthographic image of
        heights, in which the nose is brightest; otherwise the face is mirrored.
    name : str, optional
        The scan's name in error messages and tables.

    Returns
    -------
    Scan
        One vertex for each pixel that is not missing.

    Examples
    --------
    >>> scan = scan_from_depth([[500, 500], [499, 0]], pixel_size=0.5)
    >>> scan.vertices.tolist()
    [[0.0, 0.0, -500.0], [0.5, 0.0, -500.0], [0.0, -0.5, -499.0]]
    """
    if (pixel_size is None) == (intrinsics is None):
        raise ValueError("Pass either pixel_size or intrinsics, but not both.")
    if not 0 < abs(depth_scale) < np.inf or (depth_scale < 0 and pixel_size is None):
        raise ValueError(
            f"depth_scale must be positive, or negative with pixel_size, not {depth_scale!r}."
        )
    distance = np.ma.filled(np.ma.asarray(depth, float), 0) * depth_scale
    if distance.ndim != 2:
        raise ScanError(name, f"depth must have shape (n_rows, n_columns), not {distance.shape}.")
    valid = np.isfinite(distance) & (distance != 0)
    distance[~valid] = 0
    row, column = np.indices(distance.shape)
    if pixel_size is None:
        fx, fy, cx, cy = _check_intrinsics(np.asarray(intrinsics, float))
        x, y = (column - cx) / fx * distance, (cy - row) / fy * distance
    elif 0 < pixel_size < np.inf:
        x, y = column * pixel_size, -row * pixel_size
    else:
        raise ValueError(f"pixel_size must be a positive number, not {pixel_size!r}.")
    return to_scan(_triangulate_grid(np.array([x, y, -distance]), valid), name)


def _check_intrinsics(intrinsics: np.ndarray) -> np.ndarray:
    if intrinsics.shape == (3, 3) and intrinsics[2].tolist() == [0, 0, 1]:
        intrinsics = intrinsics[[0, 1, 0, 1], [0, 1, 2, 2]]
    if intrinsics.shape != (4,) or not np.isfinite(intrinsics).all() or intrinsics[:2].min() <= 0:
        raise ValueError(
            "intrinsics must be (fx, fy, cx, cy) or [[fx, 0, cx], [0, fy, cy], [0, 0, 1]], "
            f"with positive focal lengths, not {intrinsics.tolist()}."
        )
    return intrinsics


def _triangulate_grid(planes: np.ndarray, valid: np.ndarray) -> Mesh:
    """Triangulate the `valid` pixels of the x, y and z `planes`, stored top row first."""
    x, y, z = planes
    vertices = np.column_stack([x[valid], y[valid], z[valid]])
    pairs = valid[:, 1:] & valid[:, :-1]
    if not pairs.any():
        return Mesh(vertices)
    widths = np.hypot(x[:, 1:][pairs] - x[:, :-1][pairs], y[:, 1:][pairs] - y[:, :-1][pairs])
    max_step = _MAX_STEP * np.median(widths)

    z = np.where(valid, z, np.nan)
    index = np.cumsum(valid, dtype=np.int32).reshape(valid.shape) - 1
    top_left, top_right = np.s_[:-1, :-1], np.s_[:-1, 1:]
    bottom_left, bottom_right = np.s_[1:, :-1], np.s_[1:, 1:]
    triangles = []
    for a, b, c in (top_left, bottom_left, top_right), (top_right, bottom_left, bottom_right):
        keep_mask = abs(z[a] - z[b]) < max_step
        keep_mask &= (abs(z[b] - z[c]) < max_step) & (abs(z[c] - z[a]) < max_step)
        triangles.append(np.column_stack([index[corner][keep_mask] for corner in (a, b, c)]))
    return Mesh(vertices, np.concatenate(triangles))
