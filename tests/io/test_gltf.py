import base64
import gzip
import json

import numpy as np
import pytest
import trimesh
from numpy.testing import assert_allclose

from skdsf import ScanError
from skdsf.io import parse_scan, read_bytes, read_scan

SQUARE = np.float32([[0, 0, 0], [1, 0, 0], [0, 1, 0], [1, 1, 0]])
TRIANGLE = SQUARE[:3]
Z_OFFSETS = np.float32([[0, 0, 4]] * 3)
COMPONENTS = {"int8": 5120, "uint8": 5121, "int16": 5122, "uint16": 5123, "float32": 5126}
ACCESSOR_TYPES = {1: "SCALAR", 3: "VEC3", 4: "VEC4", 16: "MAT4"}


def make_gltf(*arrays, node=(), mesh=(), primitive=(), **members):
    """Return a scene of one primitive, with an accessor for each array; the first is POSITION."""
    uris = ["data:;base64," + base64.b64encode(array.tobytes()).decode() for array in arrays]
    return {
        "asset": {"version": "2.0"},
        "nodes": [{"mesh": 0, **dict(node)}],
        "meshes": [
            {"primitives": [{"attributes": {"POSITION": 0}, **dict(primitive)}], **dict(mesh)}
        ],
        "buffers": [{"uri": uri} for uri in uris],
        "bufferViews": [{"buffer": i, "byteLength": a.nbytes} for i, a in enumerate(arrays)],
        "accessors": [
            {
                "bufferView": i,
                "count": len(array),
                "type": ACCESSOR_TYPES[array[0].size],
                "componentType": COMPONENTS[array.dtype.name],
            }
            for i, array in enumerate(arrays)
        ],
    } | members


def parse_gltf(gltf):
    return parse_scan(json.dumps(gltf).encode(), "a.gltf")


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.uint16])
def test_gltf_scales_normalized_positions(dtype):
    gltf = make_gltf((TRIANGLE * np.iinfo(dtype).max).astype(dtype))
    gltf["accessors"][0]["normalized"] = True
    assert_allclose(parse_gltf(gltf).vertices, TRIANGLE)


@pytest.mark.parametrize(
    ("mesh", "node", "height"),
    [({}, {}, 0), ({"weights": [0.5]}, {}, 2), ({"weights": [0.5]}, {"weights": [-1]}, -4)],
)
def test_gltf_applies_morph_target_weights(mesh, node, height):
    gltf = make_gltf(
        TRIANGLE, Z_OFFSETS, primitive={"targets": [{"POSITION": 1}]}, mesh=mesh, node=node
    )
    assert_allclose(parse_gltf(gltf).vertices[:, 2], height)


def test_gltf_applies_sparse_accessor():
    gltf = make_gltf(TRIANGLE, np.uint8([2]), Z_OFFSETS[:1])
    indices = {"bufferView": 1, "componentType": 5121}
    gltf["accessors"][0]["sparse"] = {"count": 1, "indices": indices, "values": {"bufferView": 2}}
    assert parse_gltf(gltf).vertices.tolist() == [[0, 0, 0], [1, 0, 0], [0, 0, 4]]


@pytest.mark.parametrize(
    ("mode", "order", "triangles"),
    [(5, [0, 1, 2, 3], [[0, 1, 2], [2, 1, 3]]), (6, [0, 1, 3, 2], [[0, 1, 3], [0, 3, 2]])],
)
def test_gltf_triangulates_strips_and_fans(mode, order, triangles):
    gltf = make_gltf(SQUARE, np.uint8(order), primitive={"mode": mode, "indices": 1})
    assert parse_gltf(gltf).triangles.tolist() == triangles


def test_gltf_reads_default_scene_with_parent_transforms():
    nodes = [
        {"mesh": 0},
        {"children": [2], "translation": [5, 0, 0], "rotation": [0, 0, 0.5**0.5, 0.5**0.5]},
        {"mesh": 0, "camera": 0, "scale": [2, 3, 1]},
    ]
    gltf = make_gltf(TRIANGLE, nodes=nodes, scene=1, scenes=[{"nodes": [0]}, {"nodes": [1]}])
    assert_allclose(parse_gltf(gltf).vertices, [[5, 0, 0], [5, 2, 0], [2, 0, 0]], atol=1e-12)


def test_gltf_skinning_ignores_node_transform():
    bind = np.eye(4, dtype=np.float32)
    bind[3, 2] = -2  # stored by columns: the joints were bound at z = 2
    gltf = make_gltf(
        TRIANGLE,
        np.uint8([[0, 1, 0, 0]] * 3),
        np.float32([[1, 0, 0, 0], [0.5, 0.5, 0, 0], [0, 1, 0, 0]]),
        np.array([bind, bind]),
        primitive={"attributes": {"POSITION": 0, "JOINTS_0": 1, "WEIGHTS_0": 2}},
        skins=[{"joints": [1, 2], "inverseBindMatrices": 3}],
        node={"skin": 0, "scale": [9, 9, 9]},
    )
    gltf["nodes"] += [{"translation": [0, 0, 2]}, {"translation": [0, 0, 8]}]
    assert_allclose(parse_gltf(gltf).vertices, [[0, 0, 0], [1, 0, 3], [0, 1, 6]])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"extensionsRequired": ["KHR_draco_mesh_compression"]}, "Draco"),
        ({"extensionsRequired": ["VENDOR_displacement"]}, "VENDOR_displacement"),
        ({"node": {"extensions": {"EXT_mesh_gpu_instancing": {}}}}, "instancing"),
        ({"asset": {"version": "1.0"}}, "version is not 2"),
        ({"node": {"children": [0]}, "scenes": [{"nodes": [0]}]}, "two parents"),
        ({"node": {"mesh": -1}}, "invalid glTF"),
        ({"bufferViews": [{"buffer": 0, "byteLength": 35}]}, "truncated"),
        ({"accessors": [{"count": 10**8, "type": "VEC3", "componentType": 5126}]}, "limit is"),
    ],
)
def test_gltf_rejects_unsupported_or_invalid_content(change, message):
    with pytest.raises(ScanError, match=message):
        parse_gltf(make_gltf(TRIANGLE, **change))


def test_gltf_reads_external_buffers_written_by_trimesh(tmp_path):
    sphere = trimesh.creation.icosphere()
    matrix = trimesh.transformations.rotation_matrix(1, [1, 2, 3], point=[4, 5, 6])
    scene = trimesh.Scene()
    scene.add_geometry(sphere, transform=matrix)
    for name, content in scene.export(file_type="gltf").items():
        (tmp_path / name).write_bytes(content)
    scan = read_scan(tmp_path / "model.gltf")
    assert_allclose(scan.vertices, trimesh.transform_points(sphere.vertices, matrix), atol=1e-6)
    assert scan.triangles.tolist() == sphere.faces.tolist()


@pytest.mark.parametrize(("name", "compress"), [("a.gltf", bytes), ("a.gltf.gz", gzip.compress)])
def test_read_bytes_embeds_external_buffer(tmp_path, name, compress):
    gltf = make_gltf(TRIANGLE, buffers=[{"uri": "data/my%20face.bin"}])
    (tmp_path / name).write_bytes(compress(json.dumps(gltf).encode()))
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "my face.bin").write_bytes(TRIANGLE.tobytes())
    before = read_bytes(tmp_path / name)
    (tmp_path / "data" / "my face.bin").write_bytes((2 * TRIANGLE).tobytes())
    assert read_bytes(tmp_path / name) != before
    assert_allclose(parse_scan(before, tmp_path / name).vertices, TRIANGLE)


@pytest.mark.parametrize(
    ("uri", "message"),
    [
        ("../secret.bin", "outside"),
        ("..%2Fsecret.bin", "outside"),
        ("..\\secret.bin", "outside"),
        ("{directory}/secret.bin", "outside"),
        ("file://{directory}/secret.bin", "outside"),
        ("link.bin", "outside"),
        ("absent.bin", "missing"),
        (".", "missing"),
        ("a%00.bin", "invalid glTF"),
    ],
)
def test_gltf_rejects_external_or_missing_buffer_path(tmp_path, uri, message):
    (tmp_path / "secret.bin").write_bytes(TRIANGLE.tobytes())
    (tmp_path / "scans").mkdir()
    (tmp_path / "scans" / "link.bin").symlink_to(tmp_path / "secret.bin")
    gltf = make_gltf(TRIANGLE, buffers=[{"uri": uri.format(directory=tmp_path)}])
    (tmp_path / "scans" / "a.gltf").write_text(json.dumps(gltf))
    with pytest.raises(ScanError, match=message):
        read_scan(tmp_path / "scans" / "a.gltf")
