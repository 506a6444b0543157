"""Reader for VRML 1 and 2: the face sets and point sets of a scene, with its transforms applied."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from skdsf.io.readers._mesh import Mesh, concatenate_meshes, read_signature
from skdsf.io.readers._tokenizer import tokenize
from skdsf.io.readers._triangulation import triangulate_polygons
from skdsf.io.readers._validation import FormatError, TruncationError, check_count, check_indices

_STRING_OR_COMMENT = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|#[^\r\n]*+', re.DOTALL)
_TOKEN = re.compile(
    rb"\[(?P<list>\s*+[-+.\d][^\[\]{}]*+)\]|(?P<number>[-+.\d][^\s\[\]{}]*+)|[{}]|[^\s\[\]{}]++"
)
_MAX_NODES = 100_000
_MAX_DEPTH = 100
_TRANSFORMS = {b"Transform", b"MatrixTransform", b"Translation", b"Rotation", b"Scale"}
_PROTO = re.compile(rb"(?<![^\s\[\]{}])(EXTERN)?PROTO\s++([^\s\[\]{}]++)")
_BRACKET = re.compile(rb"[\[\]{}]")
_SUPPORTED = {b"IndexedFaceSet", b"PointSet"}
# Unsupported surface nodes. Spheres, boxes and lines are annotations, and are ignored.
_EXTERNAL = {b"Inline", b"WWWInline"}
_PARAMETRIC = {b"ElevationGrid", b"Extrusion", b"NurbsSurface"}
_UNSUPPORTED = _EXTERNAL | _PARAMETRIC | {b"IndexedTriangleSet", b"IndexedTriangleStripSet"}
# Nodes whose content is not rendered as geometry.
_HIDDEN = {b"Appearance", b"Script"}


@dataclass
class _Node:
    kind: bytes
    name: bytes | None = None
    is_proxy: bool = False  # a collision proxy, which is not rendered
    fields: dict[bytes, list[bytes]] = field(default_factory=dict)
    children: list[_Node] = field(default_factory=list)
    size: int = 1  # nodes at and under this one, counting each USE
    depth: int = 1

    def add_child(self, child: _Node) -> None:
        self.children.append(child)
        self.size, self.depth = self.size + child.size, max(self.depth, child.depth + 1)
        check_count(self.size, "nodes", _MAX_NODES)
        check_count(self.depth, "nesting levels", _MAX_DEPTH)

    def parse_field(self, name: bytes, default: tuple[float, ...] = ()) -> np.ndarray:
        """Return the values of field `name`. A non-empty `default` sets their required count."""
        if name not in self.fields:
            return np.array(default, float)
        tokens = tokenize(b" ".join(self.fields[name]))
        if tokens.is_word.any() or (default and len(tokens.values) != len(default)):
            raise FormatError(f"invalid VRML {name.decode()} field. Export it again.")
        return tokens.values


def read_vrml(data: bytes) -> Mesh:
    """Return the visible geometry of a VRML scene."""
    if not read_signature(data).startswith((b"#vrml v1", b"#vrml v2")):
        raise FormatError("no VRML 1 or 2 header. Check its format, or export it again.")
    text = _STRING_OR_COMMENT.sub(b" ", data).replace(b",", b" ")
    text, prototypes = _strip_prototypes(text)
    scene, is_vrml1 = _parse_scene(text), read_signature(data).startswith(b"#vrml v1")
    _check_nodes(scene, prototypes, is_vrml1)
    return concatenate_meshes(_iter_meshes(scene, _State(np.eye(4), np.empty((0, 3))), is_vrml1))


def _strip_prototypes(text: bytes) -> tuple[bytes, dict[bytes, bool]]:
    """Return `text` without PROTO declarations, and whether each may contain a surface."""
    if b"PROTO" not in text:
        return text, {}
    segments, offset = [], 0
    prototypes: dict[bytes, bool] = {}
    surfaces = _SUPPORTED | _UNSUPPORTED
    while declaration := _PROTO.search(text, offset):
        is_external, name = declaration.groups()
        end = _find_bracket_end(text, declaration.end())  # its interface
        if not is_external:
            end = _find_bracket_end(text, end)  # its body
        words = (token[0] for token in _TOKEN.finditer(text, declaration.end(), end))
        has_surface = any(word in surfaces or prototypes.get(word) for word in words)
        prototypes[name] = bool(is_external) or has_surface
        segments.append(text[offset : declaration.start()])
        offset = end
    return b" ".join([*segments, text[offset:]]), prototypes


def _find_bracket_end(text: bytes, start: int) -> int:
    depth = 0
    for bracket in _BRACKET.finditer(text, start):
        depth += 1 if bracket[0] in b"[{" else -1
        if depth <= 0:
            return bracket.end()
    raise TruncationError("PROTO")


def _check_nodes(node: _Node, prototypes: dict[bytes, bool], is_vrml1: bool) -> bool:
    """Raise on a visible unsupported surface. Return whether `node` contains a surface."""
    children = [_check_nodes(c, prototypes, is_vrml1) for c in _select_children(node, is_vrml1)]
    wraps_surface = node.kind in prototypes and any(children)
    if node.kind in _UNSUPPORTED or prototypes.get(node.kind) or wraps_surface:
        kind = node.kind.decode(errors="replace")
        raise FormatError(f"unsupported surface node {kind!r:.80}. Export it as PLY or OBJ.")
    return node.kind in _SUPPORTED or any(children)


def _parse_scene(text: bytes) -> _Node:
    stack, defined = [_Node(b"Separator")], {}
    words = [b""] * 4  # the most recent tokens, as in: field DEF name Kind
    for match in _TOKEN.finditer(text):
        if match.lastgroup:
            stack[-1].fields.setdefault(words[-1], []).append(match[match.lastgroup])
            continue
        token = match[0]
        if token == b"{":
            name, role = (words[-2], words[-4]) if words[-3] == b"DEF" else (None, words[-2])
            stack.append(_Node(words[-1], name, is_proxy=role == b"proxy"))
            check_count(len(stack), "nesting levels", _MAX_DEPTH)
        elif token == b"}" and len(stack) > 1:
            node = stack.pop()
            defined[node.name] = node
            if not node.is_proxy:
                stack[-1].add_child(node)
        elif words[-1] == b"USE" and token in defined and words[-2] != b"proxy":
            stack[-1].add_child(defined[token])
        words = [*words[1:], token]
    if len(stack) > 1:
        raise TruncationError("scene")
    return stack[0]


@dataclass
class _State:
    """The current transform and coordinates during traversal."""

    matrix: np.ndarray
    points: np.ndarray


def _iter_meshes(node: _Node, state: _State, is_vrml1: bool) -> Iterator[Mesh]:
    """Traverse the scene. In VRML 1 a node affects later nodes within its Separator."""
    if node.kind in (b"Coordinate", b"Coordinate3"):
        points = node.parse_field(b"point")
        if len(points) % 3:
            raise FormatError("each point must have three coordinates. Export it again.")
        state.points = points.reshape(-1, 3)
        return
    if not is_vrml1 or node.kind.endswith(b"Separator"):
        state = _State(state.matrix, state.points)
    if node.kind in _TRANSFORMS:
        state.matrix = state.matrix @ _compute_matrix(node, is_vrml1)
    for child in _select_children(node, is_vrml1):
        yield from _iter_meshes(child, state, is_vrml1)
    if node.kind in _SUPPORTED:
        vertices = state.points @ state.matrix[:3, :3].T + state.matrix[:3, 3]
        corners = node.parse_field(b"coordIndex")
        ends = np.append(np.flatnonzero(corners == -1), len(corners))
        starts = np.append(0, ends[:-1] + 1)
        triangles = corners[triangulate_polygons(starts, ends - starts)]
        yield Mesh(vertices, check_indices(triangles, len(vertices)))


def _select_children(node: _Node, is_vrml1: bool) -> list[_Node]:
    """Return the children that are rendered."""
    if node.kind in _HIDDEN:
        return []
    if node.kind == b"LOD":
        return node.children[:1]  # the highest level of detail
    if node.kind == b"Switch":
        (choice,) = node.parse_field(b"whichChild" if is_vrml1 else b"whichChoice", (-1,))
        return [child for i, child in enumerate(node.children) if choice in (i, -3)]  # -3: all
    return node.children


def _compute_matrix(node: _Node, is_vrml1: bool) -> np.ndarray:
    if node.kind == b"MatrixTransform":
        return node.parse_field(b"matrix", tuple(np.eye(4).flat)).reshape(4, 4).T
    scale = np.diag(node.parse_field(b"scaleFactor" if is_vrml1 else b"scale", (1, 1, 1)))
    centre = node.parse_field(b"center", (0, 0, 0))
    axes = _parse_rotation(node, b"scaleOrientation")
    matrix = np.eye(4)
    matrix[:3, :3] = _parse_rotation(node, b"rotation") @ axes @ scale @ axes.T
    matrix[:3, 3] = node.parse_field(b"translation", (0, 0, 0)) + centre - matrix[:3, :3] @ centre
    return matrix


def _parse_rotation(node: _Node, name: bytes) -> np.ndarray:
    from scipy.spatial.transform import Rotation

    *axis, angle = node.parse_field(name, (0, 0, 1, 0))
    # Some exporters write "no rotation" with an axis of zeros.
    vector = np.nan_to_num(angle * np.array(axis) / np.linalg.norm(axis))
    return Rotation.from_rotvec(vector).as_matrix()
