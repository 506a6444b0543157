"""The range image: the distance of the outermost surface from a centre inside the head.

A camera in front of the face would see the sides of the cheeks and the underside of the chin
edge-on. Seen from inside, they are sampled as well as the rest, the back of the head is out of
view, and every radial curve is a straight line from the middle of the image.

Pixels follow Lambert's equal-area projection; rows go up and columns go right.
"""

import math
from functools import cache, lru_cache

import numpy as np

from skdsf.runtime import kernel
from skdsf.surface._scan import FaceFrame, Scan

SIZE = 240  # a little more than a hemisphere
MIDDLE = (SIZE - 1) / 2
FOCAL = 80.0  # pixels per radian, in the middle
DEPTH_MM = FOCAL  # of the viewpoint behind the nose tip: from here, a pixel is about 1 mm wide
CENTRE = np.array([0, 0, -DEPTH_MM])  # that viewpoint, in the face's frame

_MIN_Z_MM = -15.0  # from the centre; what lies further back is behind the ears
_LAYER_MM = 3.0  # points of a cloud this close to the outermost one lie on the same surface
_PIXEL_INDICES = np.arange(SIZE * SIZE).reshape(SIZE, SIZE)


@cache
def compute_pixel_rays() -> np.ndarray:
    """Return the unit direction of each pixel, of shape (SIZE, SIZE, 3)."""
    v, u = (np.indices((SIZE, SIZE)) - MIDDLE) / FOCAL
    squared = np.minimum(u**2 + v**2, 4)
    factor = np.sqrt(1 - squared / 4)
    return np.stack([u * factor, v * factor, 1 - squared / 2], axis=-1)


def unproject_pixels(
    image: np.ndarray, pixels: tuple[slice, slice], mask: np.ndarray
) -> np.ndarray:
    """Return the points, in the face's frame, of those `pixels` for which `mask` holds."""
    indices = _PIXEL_INDICES[pixels][mask[pixels]]
    points = np.empty((len(indices), 3))
    _write_points(image.ravel(), compute_pixel_rays().reshape(-1, 3), indices, points)
    return points


def project_points(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each point's pixel, as an index into the flattened image, and its range."""
    pixels, ranges = np.empty(len(points), np.intp), np.empty(len(points))
    _write_pixels(np.require(points, float, ["C", "W"]).ravel(), pixels, ranges)
    return pixels, ranges


def render_range_image(scan: Scan, frame: FaceFrame, depth: float, radius: float) -> np.ndarray:
    """Return the range image from `depth` mm behind the nose tip, 0 where there is no surface.

    Surface more than `radius` mm from the nose tip is excluded.
    """
    to_face = frame.mm_per_unit * frame.axes
    centre = frame.to_scan([0, 0, -depth])
    # Flat rows of x, y and z, then of column and row, let the projection work on 8 points at once.
    projected = np.empty((5, len(scan.vertices)), np.float32)
    _project_vertices(scan.vertices.ravel(), centre, to_face, projected)
    max_ranges = _compute_max_ranges(depth, radius)
    image = np.zeros((SIZE, SIZE))
    if scan.triangles is not None:
        boxes = np.empty((len(scan.triangles), 5), np.int32)
        n_boxes = _bound_triangles(projected, scan.triangles, boxes)
        rays = compute_pixel_rays()
        _rasterize_triangles(projected, scan.triangles, boxes[:n_boxes], rays, max_ranges, image)
        return image
    total, count = np.zeros((2, SIZE, SIZE))
    _rasterize_points(projected, max_ranges, image, total, count)
    return total / np.maximum(count, 1)


@lru_cache(maxsize=4)
def _compute_max_ranges(depth: float, radius: float) -> np.ndarray:
    """Return the distance at which each ray leaves the sphere around the nose tip."""
    cosine = compute_pixel_rays()[..., 2]
    return depth * cosine + np.sqrt(np.maximum(radius**2 - depth**2 * (1 - cosine**2), 0))


@kernel
def _write_points(
    image: np.ndarray, rays: np.ndarray, indices: np.ndarray, points: np.ndarray
) -> None:
    for k in range(len(indices)):
        for axis in range(3):
            points[k, axis] = rays[indices[k], axis] * image[indices[k]] + CENTRE[axis]


@kernel
def _write_pixels(coordinates: np.ndarray, pixels: np.ndarray, ranges: np.ndarray) -> None:
    for k in range(len(pixels)):
        x, y, z = coordinates[3 * k], coordinates[3 * k + 1], coordinates[3 * k + 2] + DEPTH_MM
        distance = ranges[k] = math.sqrt(x * x + y * y + z * z)
        scale = FOCAL * math.sqrt(2 / (distance * (distance + z) + 1e-6))
        row = np.int32(min(max(MIDDLE + 0.5 + scale * y, 0.0), SIZE - 1.0))
        column = np.int32(min(max(MIDDLE + 0.5 + scale * x, 0.0), SIZE - 1.0))
        pixels[k] = row * SIZE + column


@kernel
def _project_vertices(
    coordinates: np.ndarray, centre: np.ndarray, to_face: np.ndarray, projected: np.ndarray
) -> None:
    """Write each vertex's x, y and z from the centre, then its column and row."""
    p, m = projected, to_face
    for i in range(p.shape[1]):
        a, b = coordinates[3 * i] - centre[0], coordinates[3 * i + 1] - centre[1]
        c = coordinates[3 * i + 2] - centre[2]
        p[0, i] = m[0, 0] * a + m[0, 1] * b + m[0, 2] * c
        p[1, i] = m[1, 0] * a + m[1, 1] * b + m[1, 2] * c
        p[2, i] = m[2, 0] * a + m[2, 1] * b + m[2, 2] * c
    for i in range(p.shape[1]):
        x, y, z = p[0, i], p[1, i], p[2, i]
        distance = np.sqrt(x * x + y * y + z * z)
        scale = np.sqrt(np.float32(2 * FOCAL**2) / (distance * (distance + z) + np.float32(1e-6)))
        p[3, i], p[4, i] = np.float32(MIDDLE) + scale * x, np.float32(MIDDLE) + scale * y


@kernel
def _bound_triangles(projected: np.ndarray, triangles: np.ndarray, boxes: np.ndarray) -> int:
    """List each triangle that may cover a pixel, with the rows and columns that it spans.

    Returns their number. Most triangles of a fine mesh lie between the pixels, and cover none.
    """
    p, n_boxes = projected, 0
    zero, one, edge = np.float32(0), np.float32(1), np.float32(SIZE)
    for t in range(len(triangles)):
        a, b, c = np.uint32(triangles[t, 0]), np.uint32(triangles[t, 1]), np.uint32(triangles[t, 2])
        left, right = min(p[3, a], p[3, b], p[3, c]), max(p[3, a], p[3, b], p[3, c])
        low, high = min(p[4, a], p[4, b], p[4, c]), max(p[4, a], p[4, b], p[4, c])
        span = max(right - left, high - low)
        margin = np.float32(1e-3) + span * span * np.float32(1 / (3 * FOCAL))  # edges become arcs
        start, stop = int(max(left - margin + one, zero)), int(min(right + margin + one, edge))
        bottom, top = int(max(low - margin + one, zero)), int(min(high + margin + one, edge))
        k = np.uint32(n_boxes)
        boxes[k, 0], boxes[k, 1], boxes[k, 2] = t, bottom, top
        boxes[k, 3], boxes[k, 4] = start, stop
        n_boxes += (start < stop) & (bottom < top) & (max(p[2, a], p[2, b], p[2, c]) >= _MIN_Z_MM)
    return n_boxes


@kernel
def _rasterize_triangles(
    projected: np.ndarray,
    triangles: np.ndarray,
    boxes: np.ndarray,
    rays: np.ndarray,
    max_ranges: np.ndarray,
    image: np.ndarray,
) -> None:
    """Keep each ray's farthest hit. Exact for triangles of any size and either winding."""
    p = projected
    for k in range(len(boxes)):
        t, bottom, top = boxes[k, 0], boxes[k, 1], boxes[k, 2]
        start, stop = boxes[k, 3], boxes[k, 4]
        a, b, c = np.uint32(triangles[t, 0]), np.uint32(triangles[t, 1]), np.uint32(triangles[t, 2])
        ax, ay, az = np.float64(p[0, a]), np.float64(p[1, a]), np.float64(p[2, a])
        bx, by, bz = np.float64(p[0, b]), np.float64(p[1, b]), np.float64(p[2, b])
        cx, cy, cz = np.float64(p[0, c]), np.float64(p[1, c]), np.float64(p[2, c])
        ux, uy, uz = by * cz - bz * cy, bz * cx - bx * cz, bx * cy - by * cx
        vx, vy, vz = cy * az - cz * ay, cz * ax - cx * az, cx * ay - cy * ax
        wx, wy, wz = ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx
        volume = ax * ux + ay * uy + az * uz
        # The pixels of the bounding box are one loop, with no branch that could be mispredicted.
        row, column = np.int64(bottom), np.int64(start)
        for _ in range((top - bottom) * (stop - start)):
            i, j = np.uint32(row), np.uint32(column)
            x, y, z = rays[i, j, 0], rays[i, j, 1], rays[i, j, 2]
            # Barycentric weights, up to a positive factor if the ray hits.
            u = volume * (x * ux + y * uy + z * uz)
            v = volume * (x * vx + y * vy + z * vz)
            w = volume * (x * wx + y * wy + z * wz)
            distance = volume * volume / (u + v + w + 1e-300)
            is_hit = (min(u, v, w) >= 0) & (distance < max_ranges[i, j])
            image[i, j] = max(image[i, j], is_hit * distance)
            is_last = column + 1 == stop
            row, column = row + is_last, start if is_last else column + 1


@kernel
def _rasterize_points(
    projected: np.ndarray,
    max_ranges: np.ndarray,
    outermost: np.ndarray,
    total: np.ndarray,
    count: np.ndarray,
) -> None:
    """Find each pixel's outermost point, then add up the points of that layer."""
    p = projected
    for is_second_pass in range(2):
        for k in range(p.shape[1]):
            offset = max(abs(p[3, k] - MIDDLE), abs(p[4, k] - MIDDLE))
            if p[2, k] < _MIN_Z_MM or offset >= SIZE / 2:
                continue
            i, j = np.uint32(p[4, k] + 0.5), np.uint32(p[3, k] + 0.5)
            distance = math.sqrt(p[0, k] * p[0, k] + p[1, k] * p[1, k] + p[2, k] * p[2, k])
            if outermost[i, j] - _LAYER_MM < distance < max_ranges[i, j]:
                if is_second_pass:
                    total[i, j] += distance
                    count[i, j] += 1
                else:
                    outermost[i, j] = max(outermost[i, j], distance)
