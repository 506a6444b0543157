"""Reader for OFF, with or without colours and normals."""

import re

import numpy as np

from skdsf.io.readers._limits import MAX_VERTICES
from skdsf.io.readers._mesh import Mesh
from skdsf.io.readers._tokenizer import tokenize
from skdsf.io.readers._triangulation import triangulate_polygons
from skdsf.io.readers._validation import FormatError, TruncationError, check_count, check_indices

_SPACE = rb"(?:\s|#[^\r\n]*+)*+"
_KEYWORD = rb"(?:(?:ST)?C?N?OFF)?"  # the format makes it optional
_COUNTS = rb"(\d++)" + _SPACE + rb"(\d++)(?![^\s#])[^\r\n]*+"
_HEADER = re.compile(_SPACE + _KEYWORD + _SPACE + _COUNTS, re.IGNORECASE)


def read_off(data: bytes) -> Mesh:
    """Return the mesh or point cloud in an OFF file."""
    header = _HEADER.match(data)
    if header is None:
        raise FormatError("missing OFF header or counts. Export it again, as text.")
    n_vertices = check_count(float(header[1]), "vertices", MAX_VERTICES)
    n_faces = check_count(float(header[2]), "faces")
    lines = tokenize(data, header.end())
    if len(lines.starts) < n_vertices + n_faces:
        raise TruncationError("vertex list" if len(lines.starts) < n_vertices else "face list")
    if b"OFF" not in header[0].upper() and len(lines.starts) > n_vertices + n_faces:
        raise FormatError("no OFF keyword, and more lines than declared. Check its format.")

    vertices = lines.select(slice(n_vertices)).get_points([0, 1, 2])
    faces = lines.select(slice(n_vertices, n_vertices + n_faces))
    sizes = lines.values[faces.starts]
    faces.check_rows((sizes >= 0) & (sizes < faces.sizes), "a count and that many vertex indices")
    corners = lines.values[triangulate_polygons(faces.starts + 1, sizes.astype(np.int64))]
    return Mesh(vertices, check_indices(corners, n_vertices))
