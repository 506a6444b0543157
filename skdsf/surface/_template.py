"""The template type, and operations on the meshes that share a template's topology."""

import math
from dataclasses import astuple, dataclass
from functools import cached_property, lru_cache

import numpy as np
import xxhash
from scipy import sparse

from skdsf.runtime import kernel

MAX_CACHED_TEMPLATES = 4
cache_per_template = lru_cache(MAX_CACHED_TEMPLATES)
MIRROR_SIGNS = np.array([-1.0, 1.0, 1.0])


@dataclass(frozen=True, eq=False, repr=False)
class FaceTemplate:
    """A mesh that :func:`register_face` fits to scans. Its arrays are read-only copies.

    Every template lies on the same mean face. A user's template keeps its own vertex order and
    triangles, and has no lattice: its `neighbours`, `rings` and `lattice_coordinates` are empty.

    Attributes
    ----------
    vertices : ndarray of shape (n_vertices, 3)
        In mm, with the nose tip at the origin, +x to the face's own left, +y up and +z forward.
    triangles : ndarray of shape (n_triangles, 3)
        Vertex indices, anticlockwise as seen from outside.
    mirror : ndarray of shape (n_vertices,)
        The index of each vertex's mirror image. A midline vertex maps to itself. In an asymmetric
        triangulation, it is the vertex nearest to that image.
    areas : ndarray of shape (n_vertices,)
        Each vertex's fraction of the surface area. They sum to 1.
    neighbours : ndarray of shape (n_vertices, 6)
        Adjacent vertices, anticlockwise. An absent neighbour has the vertex's own index.
    rings : ndarray of shape (n_vertices,)
        The number of edges between each vertex and the central vertex.
    lattice_coordinates : ndarray of shape (n_vertices, 2)
        Column (+x) and row (+y) from the central vertex: the parameters of the prior's splines.
    landmark_names : tuple of str
        The landmarks that :func:`place_landmarks` returns.
    landmark_positions : ndarray of shape (n_landmarks, 3)
        Their positions, in the coordinates of `vertices`.

    Examples
    --------
    >>> from skdsf.surface import face_template
    >>> template = face_template()
    >>> round(template.areas[template.vertices[:, 0] > 0].sum(), 1).item()
    0.5
    """

    vertices: np.ndarray
    triangles: np.ndarray
    mirror: np.ndarray
    areas: np.ndarray
    neighbours: np.ndarray
    rings: np.ndarray
    lattice_coordinates: np.ndarray
    landmark_names: tuple[str, ...]
    landmark_positions: np.ndarray

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, np.ndarray):  # a later write would invalidate the cached tables
                vars(self)[name] = array = value.copy()
                array.flags.writeable = False

    # Equality is by content, so that a copy in a worker process finds the cached tables.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, FaceTemplate) and self._digest == other._digest

    def __hash__(self) -> int:
        return self._digest

    @cached_property
    def _digest(self) -> int:
        return xxhash.xxh3_128_intdigest(b"".join(np.asarray(v).tobytes() for v in astuple(self)))

    def __repr__(self) -> str:
        return f"<FaceTemplate: {len(self.vertices)} vertices, {len(self.triangles)} triangles>"


def assemble_template(vertices: np.ndarray, triangles: np.ndarray) -> FaceTemplate:
    """Return any mesh as a template with `areas`, but with no lattice, mirror or landmarks."""
    vertices, triangles = np.asarray(vertices, float), np.asarray(triangles, np.int32)
    triangle_areas = np.linalg.norm(compute_triangle_normals(vertices, triangles), axis=1)
    areas = _sum_by_vertex(triangle_areas, triangles, len(vertices))
    return FaceTemplate(
        vertices=vertices,
        triangles=triangles,
        mirror=np.empty(0, np.int32),
        areas=areas / areas.sum(),
        neighbours=np.empty((0, 6), np.int32),
        rings=np.empty(0, int),
        lattice_coordinates=np.empty((0, 2)),
        landmark_names=(),
        landmark_positions=np.empty((0, 3)),
    )


def compute_triangle_normals(vertices: np.ndarray, triangles: np.ndarray) -> np.ndarray:
    """Return each triangle's normal, with a length equal to its area."""
    a, b, c = (vertices.take(corner, axis=0) for corner in triangles.T)
    return np.cross(b - a, c - a) / 2


def compute_vertex_normals(vertices: np.ndarray, template: FaceTemplate) -> np.ndarray:
    """Return the unit normals of a mesh with the topology of `template`."""
    if not len(template.neighbours):
        components = compute_triangle_normals(vertices, template.triangles).T
        sums = np.column_stack(
            [_sum_by_vertex(c, template.triangles, len(vertices)) for c in components]
        )
        return (sums / np.sqrt(np.vecdot(sums, sums) + 1e-30)[:, None]).astype(vertices.dtype)
    # numba would compile the kernel again for a read-only array, such as the template's.
    vertices = np.require(vertices, requirements="W")
    normals = np.empty_like(vertices)
    _write_vertex_normals(vertices, template.neighbours, normals)
    return normals


@cache_per_template
def build_neighbour_mean_matrix(template: FaceTemplate) -> sparse.csr_array:
    """Return the matrix that gives each vertex of a lattice the mean of its neighbours' values."""
    indices = template.neighbours.flatten()
    starts = np.arange(0, len(indices) + 1, 6)
    return sparse.csr_array((np.full(len(indices), 1 / 6), indices, starts))


def dilate_vertex_mask(mask: np.ndarray, template: FaceTemplate, n_rings: int = 1) -> np.ndarray:
    """Return `mask` extended to the vertices within `n_rings` edges of it."""
    for _ in range(n_rings):
        mask = mask | (build_neighbour_mean_matrix(template) @ mask > 0)
    return mask


def close_vertex_mask(mask: np.ndarray, template: FaceTemplate, n_rings: int) -> np.ndarray:
    """Return the morphological closing of `mask`, which fills gaps up to 2 `n_rings` wide."""
    return ~dilate_vertex_mask(~dilate_vertex_mask(mask, template, n_rings), template, n_rings)


def _sum_by_vertex(values: np.ndarray, triangles: np.ndarray, n_vertices: int) -> np.ndarray:
    """Return, for each vertex, the sum of the `values` of its triangles."""
    return np.bincount(triangles.ravel(), values.repeat(3), n_vertices)


@kernel
def _write_vertex_normals(
    vertices: np.ndarray, neighbours: np.ndarray, normals: np.ndarray
) -> None:
    """Write the unit normals, as the area-weighted mean of the triangles around each vertex."""
    v = vertices
    for i in range(len(v)):
        x = y = z = 0.0
        last = np.uint32(neighbours[i, 5])
        ax, ay, az = v[last, 0] - v[i, 0], v[last, 1] - v[i, 1], v[last, 2] - v[i, 2]
        for k in range(6):
            j = np.uint32(neighbours[i, k])
            bx, by, bz = v[j, 0] - v[i, 0], v[j, 1] - v[i, 1], v[j, 2] - v[i, 2]
            x, y, z = x + ay * bz - az * by, y + az * bx - ax * bz, z + ax * by - ay * bx
            ax, ay, az = bx, by, bz
        scale = 1 / math.sqrt(x * x + y * y + z * z + 1e-30)
        normals[i, 0], normals[i, 1], normals[i, 2] = scale * x, scale * y, scale * z
