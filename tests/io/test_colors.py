"""Reading and writing vertex colours and textures."""

import gzip
import io
import json
import subprocess
import sys

import numpy as np
import pytest
import trimesh
from PIL import Image

from skdsf import Scan
from skdsf.io import ColoredScan, read_colored_scan, read_scan, write_mesh

RED, GREEN, BLUE, WHITE = (255, 0, 0), (0, 255, 0), (0, 0, 255), (255, 255, 255)
# Two unit squares that share an edge, which is a texture seam.
VERTICES = "v 0 0 0\nv 1 0 0\nv 2 0 0\nv 0 1 0\nv 1 1 0\nv 2 1 0\nvt 0 0\nvt 1 0\nvt 1 1\nvt 0 1\n"
FACES = "usemtl left\nf 1/1 2/2 5/3 4/4\nusemtl right\nf 2/1 3/2 6/3 5/4\n"
POINTS = [[0.25, 0.75, 0], [0.75, 0.75, 0], [0.25, 0.25, 0], [0.75, 0.25, 0], [1.5, 0.5, 0]]
EXPECTED = np.array([RED, GREEN, BLUE, WHITE, (128, 128, 128)]) / 255


def encode_image(rows, image_format="PNG"):
    file = io.BytesIO()
    Image.fromarray(np.array(rows, np.uint8)).save(file, image_format)
    return file.getvalue()


QUADRANTS = encode_image([[RED, GREEN], [BLUE, WHITE]])
PHOTO = encode_image(np.full((8, 8, 3), 128), "JPEG")


@pytest.fixture
def write_obj(tmp_path):
    def write_obj(name="left.png", content=QUADRANTS, library="scan.mtl"):
        directory = (tmp_path / "scans" / library).parent
        (directory / "maps").mkdir(parents=True)
        (directory / "left.png").write_bytes(content)
        (directory / "maps/right side.jpg").write_bytes(PHOTO)
        materials = f"newmtl left\nmap_Kd {name}\nnewmtl right\nmap_Kd .\\maps\\right side.jpg\n"
        (tmp_path / "scans" / library).write_text(materials)
        path = tmp_path / "scans/scan.obj"
        path.write_text(f"mtllib {library}\n{VERTICES}{FACES}")
        return path

    return write_obj


@pytest.mark.parametrize("library", ["scan.mtl", "materials/scan.mtl"])
def test_read_obj_with_several_materials(write_obj, library):
    path = write_obj(library=library)
    scan, plain = read_colored_scan(path), read_scan(path)
    assert np.array_equal(scan.vertices, plain.vertices)
    assert np.array_equal(scan.triangles, plain.triangles)
    assert set(scan.textures) == {QUADRANTS, PHOTO}
    np.testing.assert_allclose(scan.sample_colors(POINTS), EXPECTED, atol=0.01)


@pytest.mark.parametrize("image_format", ["BMP", "TIFF", "TGA"])
def test_read_converts_other_image_formats(write_obj, image_format):
    path = write_obj(content=encode_image([[RED, GREEN], [BLUE, WHITE]], image_format))
    zipped = path.with_name("scan.OBJ.gz")
    zipped.write_bytes(gzip.compress(path.read_bytes()))
    np.testing.assert_allclose(read_colored_scan(zipped).sample_colors(POINTS), EXPECTED, atol=0.01)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("absent.png", QUADRANTS, "'absent.png' is missing"),
        ("../outside.png", QUADRANTS, "outside the scan's directory"),
        ("{root}/outside.png", QUADRANTS, "outside the scan's directory"),
        ("link.png", QUADRANTS, "outside the scan's directory"),
        ("left.png", b"not an image", "corrupt"),
        ("left.png", QUADRANTS[:45], "corrupt"),
        ("left.png", encode_image(np.zeros((9, 9))), "exceeds 8 x 8 pixels"),
    ],
    ids=["missing", "parent", "absolute", "link", "text", "truncated", "large"],
)
def test_read_warns_of_unusable_texture(write_obj, tmp_path, monkeypatch, name, content, message):
    monkeypatch.setattr("skdsf.io.readers._textures.MAX_TEXTURE_SIDE", 8)
    (tmp_path / "outside.png").write_bytes(QUADRANTS)
    path = write_obj(name.format(root=tmp_path), content)
    path.with_name("link.png").symlink_to(tmp_path / "outside.png")
    with pytest.warns(UserWarning, match=f"is partly grey: .*{message}"):
        scan = read_colored_scan(path)
    assert scan.textures == (PHOTO,)
    assert np.isnan(scan.sample_colors(POINTS)[:, 0]).tolist() == [True] * 4 + [False]


def test_read_warns_of_missing_library(write_obj):
    path = write_obj()
    path.with_suffix(".mtl").unlink()
    with pytest.warns(UserWarning, match=r"is grey: 'scan\.mtl' is missing"):
        assert not read_colored_scan(path).has_color


def test_read_scan_imports_no_image_library(write_obj):
    program = "import sys, skdsf.io; skdsf.io.read_scan(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program, write_obj()], text=True)
    assert not {"PIL", "trimesh", "plotly"} & set(modules.split())


@pytest.mark.parametrize("suffix", [".obj", ".ply", ".glb"])
def test_write_round_trips_textures(write_obj, tmp_path, suffix):
    scan, path = read_colored_scan(write_obj()), tmp_path / f"copy{suffix}"
    write_mesh(path, scan)
    copy = read_colored_scan(path)
    np.testing.assert_allclose(copy.sample_colors(POINTS), EXPECTED, atol=0.01)
    assert {texture.rstrip(b"\0") for texture in copy.textures} == set(scan.textures)
    if suffix != ".glb":
        assert np.array_equal(copy.vertices, scan.vertices)
        assert np.array_equal(copy.triangles, scan.triangles)


@pytest.mark.parametrize("suffix", [".obj", ".ply", ".glb"])
def test_write_opens_in_trimesh(tmp_path, suffix):
    corners = np.array([[0.25, 0.75], [0.25, 0.25], [0.75, 0.75]])
    triangle = Scan(np.c_[corners, np.zeros(3)], [[0, 1, 2]])
    write_mesh(tmp_path / f"a{suffix}", ColoredScan(triangle, uv=[corners], textures=[QUADRANTS]))
    [mesh] = trimesh.load_scene(tmp_path / f"a{suffix}").geometry.values()
    material = mesh.visual.material
    image = material.baseColorTexture if suffix == ".glb" else material.image
    assert np.array_equal(image, [[RED, GREEN], [BLUE, WHITE]])
    np.testing.assert_allclose(mesh.visual.uv, mesh.vertices[:, :2])


@pytest.mark.parametrize("suffix", [".obj", ".ply", ".glb"])
@pytest.mark.parametrize("triangles", [None, [[2, 0, 1]]])
def test_write_round_trips_vertex_colors(tmp_path, suffix, triangles):
    colors = [[200, 100, 7], [0, 1, 2], [255, 128, 127]]
    write_mesh(tmp_path / f"a{suffix}", Scan(np.eye(3), triangles), colors)
    assert read_colored_scan(tmp_path / f"a{suffix}").colors.tolist() == colors


def test_read_gltf_with_node_transform_and_image_file(tmp_path):
    square = trimesh.Trimesh([[0, 0, 0], [-1, 0, 0], [-1, 1, 0], [0, 1, 0]], [[0, 1, 2], [0, 2, 3]])
    uv = np.abs(square.vertices[:, :2])
    square.visual = trimesh.visual.TextureVisuals(uv, image=Image.new("RGB", (1, 1)))
    gltf = json.loads(square.scene().export(file_type="gltf", embed_buffers=True)["model.gltf"])
    gltf["images"] = [{"uri": "my%20skin.png"}]
    next(node for node in gltf["nodes"] if "mesh" in node)["scale"] = [-1, 1, 1]
    (tmp_path / "my skin.png").write_bytes(QUADRANTS)
    (tmp_path / "a.gltf").write_text(json.dumps(gltf))
    colors = read_colored_scan(tmp_path / "a.gltf").sample_colors(POINTS[:4])
    np.testing.assert_allclose(colors, EXPECTED[:4], atol=0.01)


def test_write_mesh_rejects_unknown_suffix(tmp_path):
    with pytest.raises(ValueError, match=r"must end in \.ply, \.obj or \.glb"):
        write_mesh(tmp_path / "a.stl", Scan(np.eye(3)))
