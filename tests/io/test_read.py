import codecs
import contextlib
import errno
import gzip
import json
import os
import struct
import tracemalloc
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from skdsf import Scan, ScanError
from skdsf.io import parse_scan, read_bytes, read_scan, write_mesh
from skdsf.io.readers import _read

PLY = "ply\nformat ascii 1.0\nelement vertex 3\n" + "".join(f"property float {a}\n" for a in "xyz")
FACE = "element face 1\nproperty list uchar int vertex_index\n"
POINTS = "0 0 0\n1 0 0\n0 1 0\n"
OBJ = "v 0 0 0\nv 1 0 0\nv 0 1 0\n"
PCD = "VERSION .6\nFIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nWIDTH 3\nPOINTS 3\nDATA ascii\n"
V1, V2 = "#VRML V1.0 ascii\n", "#VRML V2.0 utf8\n"
POINT_1 = "Coordinate3 { point [1 2 3] } PointSet {}"
POINT_2 = "Shape { geometry PointSet { coord Coordinate { point 1 2 3 } } }"


@pytest.fixture
def read_content(tmp_path):
    def read_content(name, content):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_scan(tmp_path / name)

    return read_content


def measure_surface(scan):
    """Return the area, its centre, and the sum of the triangles' normals."""
    if scan.triangles is None:
        return 0, scan.vertices.mean(axis=0), None
    a, b, c = scan.vertices[scan.triangles].transpose(1, 0, 2)
    normals = np.cross(b - a, c - a) / 2
    areas = np.linalg.norm(normals, axis=1)
    return areas.sum(), areas @ (a + b + c) / 3 / areas.sum(), normals.sum(axis=0)


def make_glb(**description):
    text = json.dumps({"asset": {"version": "2.0"}, **description}).encode()
    return struct.pack("<4sIII4s", b"glTF", 2, 20 + len(text), len(text), b"JSON") + text


def test_read_scan_returns_same_surface_for_all_formats(samples, read_content):
    for name, content in samples.items():
        scan = read_content(name.upper(), content)
        area, centre, normal = measure_surface(scan)
        assert scan.name.endswith(name.upper())
        assert_allclose(centre, [0, 1.5, 5.5], atol=1e-12, err_msg=name)
        if not name.endswith((".xyz", ".asc", ".pcd")):
            assert_allclose([area, *normal], [2, 0, 0, 2], err_msg=name)


@pytest.mark.parametrize("newline", [b"\r\n", b"\r"])
def test_read_scan_ignores_bom_and_newline_style(samples, read_content, newline):
    for name in "text.ply", "a.obj", "a.off", "text.stl", "one.wrl", "two.wrl", "a.xyz":
        saved = codecs.BOM_UTF8 + samples[name].replace(b"\n", newline)
        clean, scan = read_content(name, samples[name]), read_content(name, saved)
        assert_array_equal(scan.vertices, clean.vertices)
        assert_array_equal(scan.triangles, clean.triangles)


def test_read_scan_matches_reference_meshes(shared):
    directory = shared / "data" / "meshes"
    for name, expected in json.loads((directory / "expected.json").read_text()).items():
        if expected == "refuse":
            with pytest.raises(ScanError, match=name):
                read_scan(directory / name)
            continue
        area, centre, _ = measure_surface(read_scan(directory / name))
        if isinstance(expected, dict):
            assert_allclose([area, *centre], [expected["area"], *expected["centre"]], err_msg=name)
        else:
            assert area == (2 if name == "comma.obj" else 1.5)


def test_read_scan_matches_reference_exports(shared):
    pytest.importorskip("vtkmodules")
    directory = shared / "data" / "exports"
    for name, expected in json.loads((directory / "expected.json").read_text()).items():
        if isinstance(expected, str):
            with pytest.raises(ScanError, match=expected.removeprefix("refuse: ")):
                read_scan(directory / name)
            continue
        area, centre, _ = measure_surface(read_scan(directory / name))
        expected_values = [expected["area"], *expected["centre"]]
        assert_allclose([area, *centre], expected_values, atol=1e-6, err_msg=name)


@pytest.mark.parametrize("line", ["# C:\\", "mtllib C:\\", "g C:\\ ", "v 7 7 7 # C:\\"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_obj_windows_path_is_not_line_continuation(read_content, line, newline):
    scan = read_content("a.obj", f"{line}\nv 1 \\\n2 \\\n3\n".replace("\n", newline))
    assert scan.vertices[-1].tolist() == [1, 2, 3]


def test_stl_accepts_end_solid_with_space(samples, read_content):
    assert (
        len(read_content("a.stl", samples["text.stl"].replace(b"endsolid", b"END SOLID")).triangles)
        == 4
    )


def test_pcd_accepts_old_version_and_irregular_whitespace(read_content):
    scan = read_content("a.pcd", (PCD + "0\t0 0 \n1  0 0\n0 1 0").replace("\n", "\r\n"))
    assert scan.vertices.tolist() == [[0, 0, 0], [1, 0, 0], [0, 1, 0]]


def test_read_scan_rejects_truncated_file(samples, read_content):
    for name in samples.keys() - {"a.obj", "a.xyz", "a.asc"}:  # these declare no counts
        for fraction in 0.02, 0.3, 0.6, 0.8:
            with pytest.raises(ScanError, match=name):
                read_content(name, samples[name][: int(fraction * len(samples[name]))])


def test_obj_rejects_truncation_inside_index(read_content):
    faces = [f"f {i + 1} {i + 2} {i + 3}" for i in range(58)]
    assert len(read_content("complete.obj", OBJ * 20 + "\n".join(faces)).triangles) == 58
    with pytest.raises(ScanError, match="truncated"):
        read_content("partial.obj", OBJ * 20 + "\n".join(faces[:20])[:-1])


def test_read_scan_drops_non_finite_vertices(read_content):
    scan = read_content(
        "a.obj", "v nan 0 0\nv 0 -1.#IND 0\nv 0 0 1e999\n" + OBJ + "f 1 4 5\nf 4 5 6\n"
    )
    assert scan.vertices.tolist() == [[0, 0, 0], [1, 0, 0], [0, 1, 0]]
    assert scan.triangles.tolist() == [[0, 1, 2]]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.ply", "", "file is empty"),
        ("a.doc", "x", "format is unknown"),
        ("a.FBX", "x", "Blender"),
        ("a.nii.gz", "x", "3D Slicer"),
        ("a.ply.xz", "x", "Decompress"),
        (
            "a.ply",
            PLY + FACE.replace("vertex_index", "ids") + "end_header\n" + POINTS + "3 0 1 2",
            "no vertex_indices list",
        ),
        ("a.ply", PLY + PLY[21:] + "end_header\n" + POINTS * 2, "twice"),
        ("a.obj", OBJ + "cstype bspline\nsurf 0 1 0 1 1 2 3\n", "spline"),
        ("a.off", "1 0 0\n" + POINTS, "no OFF keyword"),
        ("a.off", "4OFF\n1 0 0\n1 2 3 4\n", "OFF header or counts"),
        (
            "a.stl",
            "solid\n" + ("facet\n" + "vertex 0 0 0\n" * 4) * 3 + "endsolid",
            "three vertices",
        ),
        ("a.stl", bytes(80) + b"\1\0\0\0" + b"\1" * 100, "more than the 1 declared triangles"),
        ("a.asc", "ncols 3\nnrows 3\ncellsize 1\n" + POINTS * 3, "height grid"),
        ("a.pcd", PCD.replace(" z", " w") + POINTS, "no x, y and z"),
        ("a.pcd", PCD.replace("F F F", "F F Q") + POINTS, "invalid PCD"),
        ("a.pcd", PCD + POINTS * 2, "more than the 3 declared"),
        ("a.wrl", V2 + POINT_2 + "Shape { geometry ElevationGrid { } }", "ElevationGrid"),
        ("a.wrl", V2 + f"PROTO Nose [ ] {{ {POINT_2} }} {POINT_2} Nose {{ }}", "Nose"),
        ("a.wrl", V2 + f"PROTO Move [ ] {{ Transform {{ }} }} Move {{ {POINT_2} }}", "Move"),
        ("a.wrl", V2 + f'EXTERNPROTO Ear [ ] "ear.wrl" {POINT_2} Ear {{ }}', "Ear"),
        ("a.ply", "<html>", "no complete PLY header"),
        ("a.ply", PLY.replace("float x", "real x") + "end_header\n", "'property real x'"),
        ("a.ply", PLY.replace(" z", " w") + "end_header\n" + POINTS, "no x, y and z"),
        ("a.ply", PLY.replace("x 3", "x 0") + "end_header\n", "no vertices"),
        ("a.ply", PLY + "end_header\n0 0 0\n1 o 0\n0 1 0\n", "line 9 .* '1 o 0'"),
        ("a.ply", PLY + FACE + "end_header\n" + POINTS + "3 0 1\n", "line 13"),
        ("a.ply", PLY + FACE + "end_header\n" + POINTS + "3 0 1 3\n", "index for 3 vertices"),
        ("a.obj", OBJ + "f 0 1 2\n", "index for 3 vertices"),
        ("a.obj", OBJ + "f 1 2 2.5\n", "index for 3 vertices"),
        ("a.obj", OBJ + "f 1 2 -4\n", "index for 3 vertices"),
        ("a.obj", OBJ + "f 1 2", "line 4"),
        ("a.obj", OBJ + "v 1 2", "line 4"),
        ("a.obj", "v nan nan nan\n", "no vertices"),
        ("a.off", "OFF\n-3 0 0\n", "OFF header or counts"),
        ("a.off", "OFF\n3 1 0\n" + POINTS + "4 0 1 2\n", "line 6"),
        ("a.abs", "1 rows 1 columns pixels\n1 2 3 4 5", "more than 1 x 1"),
        ("a.abs.gz", gzip.compress(b"1")[:10] + b"\xff" * 20, "corrupt"),
        ("a.bnt", "\1" * 40, "no Bosphorus header"),
        ("a.wrl", V2 + POINT_2 + 'Inline { url "face.wrl" }', "Inline"),
        ("a.wrl", V2 + "Coordinate { point [1 2] }", "three coordinates"),
        ("a.wrl", V2 + "Transform { scale 2 }", "scale field"),
        ("a.wrl", V2 + "Group {" * 200, "nesting levels"),
        ("a.wrl", V2 + "DEF a Group { USE a USE a }" * 40, "nodes, and the limit"),
        ("a.xyz", "# nothing\n", "no points"),
        ("a.xyz", "1 2\n3 4\n", "line 1"),
        ("a.xyz", POINTS + "1,,3\n", "line 4"),
        ("a.xyz", "1 2 x\n" + POINTS, "line 1"),
        ("a.glb", "{}", "invalid glTF"),
        ("a.glb", make_glb(nodes=3), "invalid glTF"),
        ("a.glb", make_glb(buffers=[{"uri": "other.bin"}]), "outside"),
        ("a.glb", make_glb(extensionsRequired=["KHR_draco_mesh_compression"]), "Draco"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_read_scan_reports_file_name_and_format_error(read_content, name, content, message):
    with pytest.raises(ScanError, match=f"{name}: .*{message}"):
        read_content(name, content)


def test_read_scan_rejects_missing_path_and_directory(tmp_path):
    with pytest.raises(ScanError, match=r"absent\.ply: no such file"):
        read_scan(tmp_path / "absent.ply")
    with pytest.raises(ScanError, match="load_scans"):
        read_scan(tmp_path)
    with pytest.raises(ScanError, match="no such file"):
        read_scan(tmp_path / ("long" * 100))


@pytest.mark.parametrize(
    "error",
    [OSError(code, os.strerror(code)) for code in (errno.EIO, errno.EMFILE, errno.EACCES)]
    + [MemoryError()],
    ids=repr,
)
def test_read_scan_propagates_system_errors(read_content, monkeypatch, error):
    monkeypatch.setattr(Path, "read_bytes", Mock(side_effect=error))
    with pytest.raises(type(error), match=r"good\.obj"):
        read_content("good.obj", OBJ)


def test_parse_scan_does_not_open_path(tmp_path):
    path = tmp_path / "a.obj"
    path.write_text(OBJ)
    data = read_bytes(path)
    path.unlink()
    scan = parse_scan(data, path)
    assert (scan.name, scan.vertices.tolist()) == (str(path), [[0, 0, 0], [1, 0, 0], [0, 1, 0]])


@pytest.mark.parametrize("count", [4_000_000_000, 16_000_000])
def test_read_scan_validates_counts_before_allocation(read_content, count):
    ply = PLY.replace("vertex 3", f"vertex {count}") + "end_header\n" + POINTS
    files = [
        ("a.ply", ply),
        ("a.ply", ply.replace("ascii", "binary_little_endian")),
        ("a.off", f"OFF\n{count} 0 0\n{POINTS}"),
        ("a.stl", bytes(80) + struct.pack("<I", count)),
        ("a.abs", f"{count // 4000} rows\n4000 columns\npixels\n1 1"),
        ("a.bnt", struct.pack("<HHdHI", min(count // 4000, 65535), 4000, 0, 0, 5 * count % 2**32)),
        ("a.pcd", PCD.replace(" 3", f" {count}").replace("ascii", "binary")),
    ]
    read_content("warm.obj", OBJ)
    tracemalloc.start()
    try:
        for name, content in files:
            with pytest.raises(ScanError, match=r"limit is|truncated"):
                read_content(name, content)
        assert tracemalloc.get_traced_memory()[1] < 5e6
    finally:
        tracemalloc.stop()


def test_read_scan_limits_file_and_decompressed_size(read_content, monkeypatch):
    monkeypatch.setattr(_read, "MAX_BYTES", 1000)
    monkeypatch.setattr(_read, "MAX_DECOMPRESSED_BYTES", 10_000)
    with pytest.raises(ScanError, match="larger than"):
        read_content("a.obj", OBJ * 100)
    with pytest.raises(ScanError, match="decompressed size exceeds"):
        read_content("a.abs.gz", gzip.compress(bytes(100_000)))


@settings(max_examples=600)
@given(data=st.data())
def test_read_scan_raises_only_scan_error_on_mutated_file(samples, tmp_path_factory, data):
    name = data.draw(st.sampled_from(sorted(samples)))
    content = bytearray(samples[name])
    replacements = st.binary(max_size=4) | st.sampled_from(
        [b"-1", b"9" * 30, b"nan", b"\n", b"{", b" "]
    )
    for _ in range(data.draw(st.integers(1, 4))):
        offset = data.draw(st.integers(0, len(content)))
        content[offset : offset + data.draw(st.integers(0, 4))] = data.draw(replacements)
    path = tmp_path_factory.getbasetemp() / name
    path.write_bytes(content)
    with contextlib.suppress(ScanError):
        assert np.isfinite(read_scan(path).vertices).all()


@pytest.mark.parametrize(
    "text",
    [
        "1.5 2 -1003\n4 5.25 6",
        "1,5 2 -1003\n4 5,25 6\n",
        "1,5;2;-1003\n4;5,25;6\n;;\n",
        "1.5,2,-1003,\n4,5.25,6,\n",
        "1.5, 2, -1003\n4, 5.25, 6\n",
        '"1,5",2,"-1,003.0"\n4,"5,25",6\n',
        "Scan 3 of 12\n2\n\n1.5\t2\t-1003\t0 0 1\n4\t5.25\t6\t0 0 1\n",
        "//X Y Z R\n1.5 2 -1003 255\n4 5.25 6 255\n",
        "grey,Z (mm),pos_x,pos_y\n9,-1003,1.5,2\n3,6,4,5.25\n",
        ",x,y,z\n0,1.5,2,-1003\n1,4,5.25,6\n",
        ",x,y,z\n3,1.5,2,-1003\n17,4,5.25,6\n",
        '"x" "y" "z"\n"3" 1.5 2 -1003\n"17" 4 5.25 6\n',
        "P1 1.5 2 -1003\nP2 4 5.25 6\n",
        "1 1.5 2 -1003\n2 4 5.25 6\n",
        "1.5\t2\t-1003\r\n4\t5.25\t6\r\n".encode("utf-16"),
    ],
)
def test_xyz_accepts_delimiter_and_header_variants(read_content, text):
    assert read_content("a.xyz", text).vertices.tolist() == [[1.5, 2, -1003], [4, 5.25, 6]]


@pytest.mark.parametrize(
    ("text", "points"),
    [
        (V2 + f"Transform {{ rotation 0 0 2 {np.pi / 2} children {POINT_2} }}", [[-2, 1, 3]]),
        (V2 + f"Transform {{ rotation 0 0 0 0 scale 2 2 2 center 1 1 1 {POINT_2} }}", [[1, 3, 5]]),
        (
            V2 + f"Transform {{ scale 5 1 1 scaleOrientation 0 0 1 {np.pi / 2} {POINT_2} }}",
            [[1, 10, 3]],
        ),
        (V2 + f"Transform {{ translation 1 0 0 DEF p {POINT_2} }} USE p", [[2, 2, 3], [1, 2, 3]]),
        (V2 + f"LOD {{ level [ {POINT_2} {POINT_2} ] }} Switch {{ {POINT_2} }}", [[1, 2, 3]]),
        (V2 + f"Collision {{ proxy DEF p {POINT_2} children {POINT_2} }}", [[1, 2, 3]]),
        (V2 + f"DEF p {POINT_2} Script {{ field SFNode shape USE p }}", [[1, 2, 3]]),
        (V2 + f"PROTO Light [ ] {{ PointLight {{ }} }} Light {{ }} {POINT_2}", [[1, 2, 3]]),
        (V2 + f"Switch {{ whichChoice 1 choice [ Group {{}} {POINT_2} ] }}", [[1, 2, 3]]),
        (
            V1 + f"Translation {{ translation 1 0 0 }} Scale {{ scaleFactor 2 2 2 }} {POINT_1}",
            [[3, 4, 6]],
        ),
        (
            V1 + f"MatrixTransform {{ matrix 1 0 0 0 0 1 0 0 0 0 1 0 7 0 0 1 }} {POINT_1}",
            [[8, 2, 3]],
        ),
    ],
)
def test_vrml_applies_scene_transforms(read_content, text, points):
    assert_allclose(read_content("a.wrl", text).vertices, points)


def test_glb_applies_scene_transforms(read_content):
    scene = trimesh.Scene()
    for shift in 0, 10:
        matrix = trimesh.transformations.translation_matrix([shift, 0, 0])
        scene.add_geometry(trimesh.creation.box(), transform=matrix)
    area, centre, _ = measure_surface(read_content("a.glb", scene.export(file_type="glb")))
    assert_allclose([area, *centre], [12, 5, 0, 0], atol=1e-12)


@pytest.mark.parametrize("triangles", [None, [[0, 1, 2]]])
@pytest.mark.parametrize("colors", [np.eye(3), 255 * np.eye(3, dtype=int)])
def test_write_mesh_round_trips_geometry_and_colors(tmp_path, triangles, colors):
    scan = Scan(np.diag([1.5, 2, 3]), triangles)
    write_mesh(tmp_path / "a.ply", scan, colors)
    loaded = read_scan(tmp_path / "a.ply")
    assert_array_equal(loaded.vertices, scan.vertices)
    assert_array_equal(loaded.triangles, scan.triangles)
    assert_array_equal(
        trimesh.load(tmp_path / "a.ply").visual.vertex_colors[:, :3], 255 * np.eye(3)
    )


@pytest.mark.parametrize(("origin", "declaration"), [(0, b"float x"), (5_412_345.678, b"double x")])
def test_write_mesh_preserves_coordinate_precision(tmp_path, origin, declaration):
    scan = Scan(origin + np.random.default_rng(0).normal(0, 0.1, (3, 3)), [[0, 1, 2]])  # in metres
    write_mesh(tmp_path / "a.ply", scan, np.eye(3))
    assert declaration in (tmp_path / "a.ply").read_bytes()
    loaded = trimesh.load(tmp_path / "a.ply", process=False)
    assert_allclose(loaded.vertices, scan.vertices, rtol=0, atol=1e-7)


@pytest.mark.parametrize(
    ("name", "colors"), [("a.stl", None), ("a.ply", np.eye(2)), ("a.ply", 2 * np.eye(3))]
)
def test_write_mesh_rejects_invalid_suffix_or_colors(tmp_path, name, colors):
    with pytest.raises(ValueError, match="must"):
        write_mesh(tmp_path / name, Scan(np.eye(3)), colors)
    assert not list(tmp_path.iterdir())


def test_parse_scan_returns_contiguous_read_only_arrays(samples):
    for name, content in samples.items():
        scan = parse_scan(content, name)
        for array, dtype in (scan.vertices, np.float64), (scan.triangles, np.int32):
            if array is not None:
                flags = array.flags.c_contiguous, array.flags.aligned, array.flags.writeable
                assert (array.dtype, flags) == (dtype, (True, True, False)), name


@pytest.mark.parametrize("corner", [-1, 3, 2**31 - 1])
def test_binary_ply_rejects_out_of_range_index(corner):
    header = (PLY + FACE + "end_header\n").replace("ascii", "binary_little_endian").encode()
    with pytest.raises(ScanError, match="index for 3 vertices"):
        parse_scan(header + bytes(36) + struct.pack("<B3i", 3, 0, 1, corner), "a.ply")


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_read_scan_decodes_wide_text(samples, encoding):
    for name in "text.ply", "a.obj", "a.off", "text.stl", "one.wrl", "two.wrl", "a.xyz":
        expected = parse_scan(samples[name], name)
        scan = parse_scan(samples[name].decode("latin-1").encode(encoding), name)
        assert_array_equal(scan.vertices, expected.vertices)
        assert_array_equal(scan.triangles, expected.triangles)


def test_binary_stl_accepts_utf16_title():
    content = ("a" * 39).encode("utf-16") + struct.pack("<I12fH", 1, *range(12), 0)
    assert parse_scan(content, "a.stl").vertices.ravel().tolist() == list(range(3, 12))


def test_obj_skips_faces_without_area(read_content):
    scan = read_content("a.obj", OBJ + "f 1 3\nf -3 -2 -1\nf 2/1\nf 1/1 2/1\n")
    assert scan.triangles.tolist() == [[0, 1, 2]]
    with pytest.raises(ScanError, match="line 4"):
        read_content("a.obj", OBJ + "f 1,2,3\n")


@pytest.mark.parametrize("fields", ["Roughness_(2) x y z i", "a[0] x y z a[0]", "\u00e9/m x y z _"])
def test_pcd_accepts_any_field_name(fields):
    header = f"FIELDS {fields}\nSIZE 4 4 4 4 4\nTYPE F F F F F\nWIDTH 2\nPOINTS 2\nDATA binary\n"
    scan = parse_scan(header.encode() + struct.pack("<10f", *range(10)), "a.pcd")
    assert scan.vertices.tolist() == [[1, 2, 3], [6, 7, 8]]


def test_ply_rejects_gaussian_splat(read_content):
    header = PLY + "property float opacity\n"
    assert len(read_content("a.ply", header + "end_header\n" + "0 0 0 1\n" * 3).vertices) == 3
    header += "property float scale_0\nproperty float rot_0\nend_header\n"
    with pytest.raises(ScanError, match="Gaussian splat"):
        read_content("a.ply", header + "0 0 0 1 1 1\n" * 3)
