"""Reader for glTF 2 and GLB: the meshes of the default scene, in their default pose."""

import base64
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import unquote

import numpy as np

from skdsf.io.readers._limits import MAX_VERTICES
from skdsf.io.readers._mesh import Mesh, concatenate_meshes, to_contiguous
from skdsf.io.readers._triangulation import triangulate_polygons, triangulate_strips
from skdsf.io.readers._validation import (
    FormatError,
    GaussianSplatError,
    TruncationError,
    check_count,
    check_indices,
)

_GLB_HEADER_BYTES, _CHUNK_HEADER_BYTES = 12, 8
_COMPONENTS = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
_WIDTHS = {"SCALAR": 1, "VEC3": 3, "VEC4": 4, "MAT4": 16}
_POINTS, _TRIANGLES, _TRIANGLE_STRIP, _TRIANGLE_FAN = 0, 4, 5, 6
# Extensions that do not affect geometry. Any other required extension is rejected.
_IGNORED = ("_materials_", "_texture_", "_lights_", "_techniques_", "KHR_mesh_quantization")
_IDENTITY = np.eye(4)
_MAX_NODES = 100_000
_JSON_ERRORS = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)
# Nodes can share an accessor, so the number of decoded values is limited relative to the file size.
_BASE_VALUES, _MAX_VALUES_PER_BYTE, _MAX_VALUES = 10**6, 100, 24 * MAX_VERTICES


def read_gltf(data: bytes) -> Mesh:
    """Return every mesh and point cloud of a glTF scene, in world coordinates."""
    with _convert_json_errors():
        gltf, binary_chunk = _split_chunks(data)
        if not str(gltf["asset"]["version"]).startswith("2."):
            raise FormatError("asset.version is not 2.x. Export it as glTF 2 or PLY.")
        for extension in gltf.get("extensionsRequired", []):
            if not any(part in extension for part in _IGNORED):
                hint = "Export it without extensions, such as Draco or meshopt compression."
                raise FormatError(f"unsupported extension {extension!r:.80}. {hint}")
        max_values = min(_BASE_VALUES + _MAX_VALUES_PER_BYTE * len(data), _MAX_VALUES)
        accessors = _Accessors(gltf, binary_chunk, max_values)
        mesh = concatenate_meshes(_iter_meshes(gltf, accessors))
    # Triangles may be a view of the file, which would keep all its textures in memory.
    is_mostly_geometry = 4 * mesh.triangles.nbytes > len(data)
    return mesh if is_mostly_geometry else mesh._replace(triangles=mesh.triangles.copy())


def embed_buffers(data: bytes, read_file: Callable[[str], bytes]) -> bytes:
    """Return glTF `data` with its external buffers embedded as data URIs."""
    with _convert_json_errors():
        gltf, binary_chunk = _split_chunks(data)
        external = [buffer for buffer in gltf.get("buffers", []) if _is_external(buffer)]
        if binary_chunk or not external:
            return data
        for buffer in external:
            content = read_file(unquote(buffer["uri"]))
            buffer["uri"] = "data:;base64," + base64.b64encode(content).decode()
        return json.dumps(gltf).encode()


@contextmanager
def _convert_json_errors() -> Iterator[None]:
    """Convert errors caused by missing or malformed JSON members to `FormatError`."""
    try:
        yield
    except _JSON_ERRORS as error:
        raise FormatError(f"invalid glTF ({error!r:.200}). Export it again.") from error


def _split_chunks(data: bytes) -> tuple[dict, memoryview]:
    """Return the JSON document and the GLB binary chunk, which is empty for a .gltf file."""
    if not data.startswith(b"glTF"):
        return json.loads(data), memoryview(b"")
    if len(data) < int.from_bytes(data[8:12], "little"):
        raise TruncationError("data")
    start = _GLB_HEADER_BYTES + _CHUNK_HEADER_BYTES
    end = start + int.from_bytes(data[12:16], "little")
    return json.loads(data[start:end].rstrip(b"\0")), memoryview(data)[end + _CHUNK_HEADER_BYTES :]


def _is_external(buffer: dict) -> bool:
    return "uri" in buffer and not buffer["uri"].startswith("data:")


def _get_item(gltf: dict, kind: str, index: int) -> Any:
    if index < 0:  # valid in Python, but not in glTF
        raise IndexError(f"{kind}[{index}]")
    return gltf[kind][index]


class _Accessors:
    """Decodes accessors, glTF's typed views of its buffers."""

    def __init__(self, gltf: dict, binary_chunk: memoryview, max_values: int) -> None:
        buffers = gltf.get("buffers", [])
        if any(map(_is_external, buffers)):
            raise FormatError("a buffer is outside the file. Export it as one .glb file.")
        self.gltf, self.n_values, self.max_values = gltf, 0, max_values
        self.buffers = [
            memoryview(base64.b64decode(buffer["uri"].partition(",")[2]))
            if "uri" in buffer
            else binary_chunk
            for buffer in buffers
        ]

    def read(self, index: int, kind: str) -> np.ndarray:
        """Return an accessor's values, of shape (count, width)."""
        accessor = _get_item(self.gltf, "accessors", index)
        if accessor["type"] != kind:
            raise TypeError(f"accessor {index} is not {kind}")
        shape = accessor["count"], _WIDTHS[kind]
        self.n_values += max(shape[0], 1) * shape[1]
        check_count(self.n_values, "values", self.max_values)
        dtype = np.dtype(_COMPONENTS[accessor["componentType"]])
        if "bufferView" in accessor:
            values = self._get_view(accessor, dtype, shape)
        else:
            values = np.zeros(shape, dtype)
        if sparse := accessor.get("sparse"):  # replaces some of the rows
            row_dtype = np.dtype(_COMPONENTS[sparse["indices"]["componentType"]])
            rows = self._get_view(sparse["indices"], row_dtype, (sparse["count"], 1))[:, 0]
            if len(rows) > len(values):
                raise ValueError(f"accessor {index} replaces more rows than it has")
            values = values.copy()
            values[rows] = self._get_view(sparse["values"], dtype, (len(rows), shape[1]))
        if accessor.get("normalized"):  # scale by the maximum of the integer type
            return np.maximum(values / np.iinfo(dtype).max, -1)
        return values

    def _get_view(self, source: dict, dtype: np.dtype, shape: tuple[int, int]) -> np.ndarray:
        view = _get_item(self.gltf, "bufferViews", source["bufferView"])
        row_bytes = shape[1] * dtype.itemsize
        stride = view.get("byteStride") or row_bytes
        view_start, start = view.get("byteOffset", 0), source.get("byteOffset", 0)
        if min(view_start, start, view["buffer"], view["byteLength"], stride - row_bytes) < 0:
            raise ValueError("a buffer view has a negative offset or overlapping rows")
        content = self.buffers[view["buffer"]][view_start : view_start + view["byteLength"]]
        if start + (shape[0] - 1) * stride + row_bytes > len(content):
            raise TruncationError("data")
        return np.ndarray(shape, dtype, content, start, (stride, dtype.itemsize))


def _iter_meshes(gltf: dict, accessors: _Accessors) -> Iterator[Mesh]:
    matrices = _compute_world_matrices(gltf)
    for index, matrix in matrices.items():
        node = gltf["nodes"][index]
        if "mesh" not in node:
            continue
        if "EXT_mesh_gpu_instancing" in node.get("extensions", {}):
            raise FormatError("GPU instancing is not supported. Export it without.")
        mesh = _get_item(gltf, "meshes", node["mesh"])
        for primitive in mesh["primitives"]:
            if "KHR_gaussian_splatting" in primitive.get("extensions", {}):
                raise GaussianSplatError
            mode = primitive.get("mode", _TRIANGLES)
            if mode not in (_POINTS, _TRIANGLES, _TRIANGLE_STRIP, _TRIANGLE_FAN):
                continue  # lines are not part of a surface
            weights = node.get("weights", mesh.get("weights", []))
            vertices = _apply_morphs(primitive, weights, accessors)
            triangles = _read_faces(primitive, mode, len(vertices), accessors)
            if "skin" in node:  # skinning ignores the node's transform
                skin = _get_item(gltf, "skins", node["skin"])
                yield Mesh(_apply_skin(vertices, primitive, skin, matrices, accessors), triangles)
            else:
                yield _transform_mesh(Mesh(vertices, triangles), matrix)


def _transform_mesh(mesh: Mesh, matrix: np.ndarray) -> Mesh:
    if (matrix == _IDENTITY).all():
        return mesh
    vertices = to_contiguous(mesh.vertices, np.float64) @ matrix[:3, :3].T
    vertices += matrix[:3, 3]
    is_mirror = np.linalg.det(matrix[:3, :3]) < 0  # reverses the winding order
    return Mesh(vertices, mesh.triangles[:, ::-1] if is_mirror else mesh.triangles)


def _compute_world_matrices(gltf: dict) -> dict[int, np.ndarray]:
    """Return the transform of each node in the default scene, by the node's index."""
    nodes = gltf.get("nodes", [])
    check_count(len(nodes), "nodes", _MAX_NODES)
    if gltf.get("scenes"):
        roots = _get_item(gltf, "scenes", gltf.get("scene", 0)).get("nodes", [])
    else:
        children = {child for node in nodes for child in node.get("children", [])}
        roots = [index for index in range(len(nodes)) if index not in children]
    matrices, pending = {}, [(root, _IDENTITY) for root in reversed(roots)]
    while pending:
        index, parent_matrix = pending.pop()
        if index in matrices:
            raise ValueError(f"node {index} has two parents")
        node = _get_item(gltf, "nodes", index)
        matrices[index] = parent_matrix @ _compute_local_matrix(node)
        pending += [(child, matrices[index]) for child in reversed(node.get("children", []))]
    return matrices


def _compute_local_matrix(node: dict) -> np.ndarray:
    if "matrix" in node:
        return np.array(node["matrix"], float).reshape(4, 4).T  # stored by columns
    matrix = np.diag(np.array([*node.get("scale", (1, 1, 1)), 1], float))
    if "rotation" in node:
        from scipy.spatial.transform import Rotation

        matrix[:3, :3] = Rotation.from_quat(node["rotation"]).as_matrix() @ matrix[:3, :3]
    matrix[:3, 3] = node.get("translation", (0, 0, 0))
    return matrix


def _apply_morphs(primitive: dict, weights: list[float], accessors: _Accessors) -> np.ndarray:
    """Return the vertices plus the weighted sum of the morph target displacements."""
    vertices = accessors.read(primitive["attributes"]["POSITION"], "VEC3")
    for target, weight in zip(primitive.get("targets", []), weights, strict=False):
        if weight and "POSITION" in target:
            displacements = accessors.read(target["POSITION"], "VEC3").reshape(vertices.shape)
            vertices = vertices + float(weight) * displacements.astype(float)
    return vertices


def _read_faces(primitive: dict, mode: int, n_vertices: int, accessors: _Accessors) -> np.ndarray:
    if mode == _POINTS:
        return np.empty((0, 3), np.int32)
    if "indices" in primitive:
        corners = check_indices(accessors.read(primitive["indices"], "SCALAR")[:, 0], n_vertices)
    else:
        corners = np.arange(n_vertices, dtype=np.int32)
    sizes = np.array([len(corners)])
    if mode == _TRIANGLE_STRIP:
        return triangulate_strips(corners, sizes)
    if mode == _TRIANGLE_FAN:
        return corners[triangulate_polygons(np.array([0]), sizes)]
    return corners.reshape(-1, 3)


def _apply_skin(
    vertices: np.ndarray, primitive: dict, skin: dict, matrices: dict, accessors: _Accessors
) -> np.ndarray:
    """Return `vertices` after linear blend skinning; `matrices` maps nodes to transforms."""
    joints = np.array([matrices[index] for index in skin["joints"]])
    if "inverseBindMatrices" in skin:
        inverses = accessors.read(skin["inverseBindMatrices"], "MAT4").reshape(-1, 4, 4)
        joints = joints @ inverses[: len(joints)].transpose(0, 2, 1)
    posed, total_weight = np.zeros(vertices.shape), np.zeros((len(vertices), 1))
    for name, accessor in primitive["attributes"].items():
        if name.startswith("JOINTS_"):  # each set gives every vertex four more joints
            weights_name = name.replace("JOINTS_", "WEIGHTS_")
            weights = accessors.read(primitive["attributes"][weights_name], "VEC4")
            for joint, weight in zip(accessors.read(accessor, "VEC4").T, weights.T, strict=True):
                transformed = np.einsum("nij,nj->ni", joints[joint, :3, :3], vertices)
                posed += weight[:, None] * (transformed + joints[joint, :3, 3])
                total_weight += weight[:, None]
    if not (total_weight > 0).all():
        raise ValueError("a skinned vertex has no joint")
    return posed / total_weight
