"""The `Mesh` that every reader returns, and its conversion to a `Scan`."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from skdsf.io.readers._validation import check_count
from skdsf.runtime import kernel
from skdsf.surface import MAX_VERTICES, Scan

_SIGNATURE_BYTES = 80  # allows for leading blank lines


class Mesh(NamedTuple):
    """Parsed geometry. The arrays are newly allocated, or views of the file's bytes."""

    vertices: np.ndarray  # may contain NaN and infinity
    triangles: np.ndarray = np.empty((0, 3), np.int32)  # validated indices into vertices


def read_signature(data: bytes) -> bytes:
    """Return the leading bytes of `data`, which identify the format, in lower case."""
    return data[:_SIGNATURE_BYTES].lstrip().lower()


def to_contiguous(triples: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """Return an array of shape (n, 3) as a contiguous one of `dtype`, copying it only if needed."""
    if triples.flags.c_contiguous or triples.dtype not in (np.float32, np.int32):
        return np.require(triples, dtype, ["C_CONTIGUOUS", "ALIGNED"])
    out = np.empty(triples.shape, dtype)
    _copy_triples(triples, out)
    return out


@kernel
def _copy_triples(source: np.ndarray, out: np.ndarray) -> None:
    """Copy strided rows; numpy is several times slower at this."""
    for row in range(len(source)):
        out[row, 0], out[row, 1], out[row, 2] = source[row, 0], source[row, 1], source[row, 2]


def concatenate_meshes(parts: Iterable[Mesh]) -> Mesh:
    """Concatenate `parts`, raising as soon as the total exceeds a size limit."""
    meshes, n_vertices, n_triangles = [], 0, 0
    for mesh in parts:
        n_vertices = check_count(n_vertices + len(mesh.vertices), "vertices", MAX_VERTICES)
        n_triangles = check_count(n_triangles + len(mesh.triangles), "triangles")
        meshes.append(mesh)
    if not meshes:
        return Mesh(np.empty((0, 3)))
    if len(meshes) == 1:
        return meshes[0]
    offsets = np.cumsum([0, *(len(mesh.vertices) for mesh in meshes[:-1])])
    triangles = [mesh.triangles + offset for mesh, offset in zip(meshes, offsets, strict=True)]
    return Mesh(np.concatenate([mesh.vertices for mesh in meshes]), np.concatenate(triangles))


def to_scan(mesh: Mesh, name: str | None) -> Scan:
    """Return `mesh` as a `Scan`, without non-finite vertices and their triangles."""
    vertices, triangles = mesh
    if not vertices.flags.c_contiguous:
        vertices = to_contiguous(vertices, np.float64)
    if not np.isfinite(vertices).all():
        is_finite = np.isfinite(vertices).all(axis=1)
        triangles = (np.cumsum(is_finite) - 1)[triangles[is_finite[triangles].all(axis=1)]]
        vertices = vertices[is_finite]
    if not 0 < len(vertices) <= MAX_VERTICES:
        return Scan(vertices, name=name)  # raises ScanError
    vertices, triangles = to_contiguous(vertices, np.float64), to_contiguous(triangles, np.int32)
    return Scan._adopt(vertices, triangles, name)
