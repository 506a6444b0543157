"""Uniform point samples of a located face's outer surface, from a mesh or a point cloud."""

import math
from typing import NamedTuple

import numpy as np

from skdsf.runtime import kernel
from skdsf.surface import range_image
from skdsf.surface._scan import FaceFrame, Scan
from skdsf.surface.range_image import DEPTH_MM, project_points
from skdsf.surface.registration._frame import refine_frame, render_closed_image


class Grid(NamedTuple):
    """The voxels in which a surface is sampled. Lengths are in mm, and radii from the nose tip."""

    cell: float
    min_radius: float
    max_radius: float  # at most 127 cells
    min_z: float


# About four points to each vertex of the template "face", with a margin for an open mouth.
_FACE_GRID = Grid(1.25, 0.0, 125.0, -DEPTH_MM - 10)
_HEAD_GRID = Grid(1.25, 0.0, 155.0, -140.0)  # covers the template "full"

_N_SLOTS = 1 << 18  # several times the cells that a head fills
_KEY_ORIGIN = 128  # cells; a key has 8 bits for each coordinate, with this offset
_MAX_SUBDIVISIONS = 64  # of one triangle's edge
_SKIN_MM = 3.0  # deeper points are eyeballs, teeth and the mouth's lining
_SOCKET_MM = 1.8  # the width and depth of a cell seen from the front: less than an eyelid's
_SOCKET_ROWS = 64  # more rows of such cells than the sockets have


class Samples(NamedTuple):
    """A face in the template's pose and size."""

    frame: FaceFrame  # its unit makes the face as large as the template
    points: np.ndarray  # (n_points, 3)
    image: np.ndarray  # the range image, 0 where nothing was scanned


def sample_face(scan: Scan, frame_estimate: FaceFrame, start_sizes: tuple[float, ...]) -> Samples:
    """Return the outermost surface of a scan, in the template's pose and size."""
    frame = refine_frame(scan, frame_estimate, np.array(start_sizes))
    image = render_closed_image(scan, frame, _FACE_GRID.max_radius)
    points = downsample_surface(frame.to_face(scan.vertices), scan.triangles, _FACE_GRID)
    pixels, ranges = project_points(points)
    is_outermost = ranges > range_image.erode(image, 1).take(pixels) - _SKIN_MM
    skin = np.flatnonzero(is_outermost | _is_under_nose(points) | _is_under_brows(points))
    order = np.argsort(pixels[skin].astype(np.uint16), kind="stable")  # 16 bits sort fastest
    return Samples(frame, points.take(skin[order], axis=0), image)


def _is_under_nose(points: np.ndarray) -> np.ndarray:
    """Return a mask of a box, in mm, around the base of the nose, which the tip occludes."""
    x, y, z = points.T
    return (np.abs(x) < 20) & (np.abs(y + 8) < 12) & (z > -30)


def _is_under_brows(points: np.ndarray) -> np.ndarray:
    """Return the points of the eye sockets visible from the front. A brow occludes their rays."""
    x, y, z = points.T
    in_sockets = (np.abs(x) < 55) & (np.abs(y - 38) < 14)  # a box around both eyes, in mm
    columns, rows = np.floor(points[in_sockets, :2].T / _SOCKET_MM).astype(int)
    cells = _SOCKET_ROWS * columns + rows
    cells -= cells.min(initial=0)
    front = np.full(cells.max(initial=0) + 1, -np.inf)
    np.maximum.at(front, cells, z[in_sockets])
    in_sockets[in_sockets] = z[in_sockets] > front[cells] - _SOCKET_MM
    return in_sockets


def downsample_surface(
    vertices: np.ndarray, triangles: np.ndarray | None, grid: Grid = _HEAD_GRID
) -> np.ndarray:
    """Return the centroid of a surface, given in the face's frame, in each voxel of `grid`."""
    if triangles is None:  # treat each point as a degenerate triangle
        triangles = np.arange(len(vertices), dtype=np.int32).repeat(3).reshape(-1, 3)
        triangles.flags.writeable = False  # like Scan.triangles, so that the kernel compiles once
    slots = np.zeros(_N_SLOTS, np.int32)
    keys, sums = np.empty(_N_SLOTS // 2, np.int32), np.empty((_N_SLOTS // 2, 4))
    n_cells = _add_to_cells(vertices, triangles, slots, keys, sums, *grid)
    return sums[1:n_cells, :3] / sums[1:n_cells, 3:]


@kernel
def _add_to_cells(
    vertices: np.ndarray,
    triangles: np.ndarray,
    slots: np.ndarray,
    keys: np.ndarray,
    sums: np.ndarray,
    cell_mm: float,
    min_radius: float,
    max_radius: float,
    min_z: float,
) -> int:
    """Add points spread over each triangle to their cells' `sums`, and return the cell count.

    `slots` is a hash table of cell numbers, which start from 1.
    """
    v, n_cells = vertices, 1
    for t in range(len(triangles)):
        a, b, c = np.uint32(triangles[t, 0]), np.uint32(triangles[t, 1]), np.uint32(triangles[t, 2])
        ax, ay, az = v[a, 0], v[a, 1], v[a, 2]
        ux, uy, uz = v[b, 0] - ax, v[b, 1] - ay, v[b, 2] - az
        wx, wy, wz = v[c, 0] - ax, v[c, 1] - ay, v[c, 2] - az
        longest = math.sqrt(max(ux * ux + uy * uy + uz * uz, wx * wx + wy * wy + wz * wz))
        squared = ax * ax + ay * ay + az * az
        if squared > (max_radius + longest) ** 2 or squared < max(min_radius - longest, 0.0) ** 2:
            continue
        n_steps = int(min(longest / cell_mm, _MAX_SUBDIVISIONS)) + 1
        for i in range(n_steps):
            for j in range(n_steps - i):
                s, r = (i + 1 / 3) / n_steps, (j + 1 / 3) / n_steps
                x, y, z = ax + s * ux + r * wx, ay + s * uy + r * wy, az + s * uz + r * wz
                if x * x + y * y + z * z > max_radius**2 or z < min_z:
                    continue
                key = int(x / cell_mm + _KEY_ORIGIN) << 16 | int(y / cell_mm + _KEY_ORIGIN) << 8
                key |= int(z / cell_mm + _KEY_ORIGIN)
                slot = (key * 2654435761 >> 13) & (_N_SLOTS - 1)  # Knuth's multiplicative hash
                while slots[slot] != 0 and keys[slots[slot]] != key:
                    slot = (slot + 1) & (_N_SLOTS - 1)
                cell = slots[slot]
                if cell == 0:
                    if n_cells == len(keys):  # only a volume of noise fills the table
                        continue
                    cell = slots[slot] = n_cells
                    keys[cell] = key
                    sums[cell, 0] = sums[cell, 1] = sums[cell, 2] = sums[cell, 3] = 0
                    n_cells += 1
                sums[cell, 0] += x
                sums[cell, 1] += y
                sums[cell, 2] += z
                sums[cell, 3] += 1
    return n_cells
