"""Reader for Wavefront OBJ vertices and faces. Groups and materials are ignored."""

import re

import numpy as np

from skdsf.io.readers._mesh import Mesh
from skdsf.io.readers._tokenizer import tokenize
from skdsf.io.readers._triangulation import triangulate_polygons
from skdsf.io.readers._validation import FormatError, TruncationError, check_indices

# A backslash continues a vertex or a face. In a comment or a name, it ends a Windows path.
_CONTINUATION = rb"\\[ \t]*+(?:\r\n?|\n)"
_CONTINUED_LINE = re.compile(rb"(?<![^\r\n])[ \t]*+[vf](?:[^\r\n#\\]*+%b)++" % _CONTINUATION)
# An untruncated file may have this number, or this fraction, of unreferenced vertices.
_MAX_UNUSED, _MAX_UNUSED_FRACTION = 10, 0.01


def read_obj(data: bytes) -> Mesh:
    """Return the mesh or point cloud in an OBJ file."""
    if b"\\" in data and re.search(_CONTINUATION, data):
        data = _CONTINUED_LINE.sub(lambda line: re.sub(_CONTINUATION, b" ", line[0]), data)
    lines = tokenize(data, slashes=True)
    is_vertex, is_face = lines.match_prefix(b"v "), lines.match_prefix(b"f ")
    others = lines.select(~(is_face | lines.match_prefix(b"v")))  # vt and vn begin so too
    if others.match_prefix(b"surf ").any() or others.match_prefix(b"call ").any():
        raise FormatError("spline surfaces and calls are not supported. Export it as polygons.")
    vertices = lines.select(is_vertex).get_points([1, 2, 3])
    # OBJ declares no counts. Truncation leaves no final newline, and unreferenced vertices.
    is_unterminated = is_face.any() and data[lines.offsets[-1] :] == lines.get_line(-1)
    # A face with one or two indices has no area and is skipped, unless it is truncated.
    is_degenerate = is_face & (lines.sizes <= 3) & ~lines.is_word[lines.starts + lines.sizes - 1]
    is_degenerate[-1:] &= not is_unterminated
    is_face &= ~is_degenerate
    faces = lines.select(is_face)
    faces.check_rows(faces.sizes > 3, "three or more vertex indices")

    corners = lines.values[triangulate_polygons(faces.starts + 1, faces.sizes - 1)]
    if (corners < 0).any():  # relative to the last vertex read
        n_read = np.repeat(np.cumsum(is_vertex)[is_face], faces.sizes - 3)
        corners = np.where(corners < 0, corners + 1 + n_read[:, None], corners)
    corners -= 1
    triangles = check_indices(corners, len(vertices))

    if triangles.size and is_unterminated:
        n_used = np.count_nonzero(np.bincount(triangles.ravel()))
        if len(vertices) - n_used > max(_MAX_UNUSED, _MAX_UNUSED_FRACTION * len(vertices)):
            raise TruncationError("face list")
    return Mesh(vertices, triangles)
