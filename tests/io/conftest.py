import gzip
import io
import struct
import tempfile
from pathlib import Path

import numpy as np
import pytest
import trimesh
from pypcd4 import Encoding, PointCloud

# Two unit squares side by side, seen from +z: the top row first, as in a range image.
VERTICES = np.array([[x, y, 5.5] for y in (2, 1) for x in (-1, 0, 1)])
POLYGONS = [[0, 3, 1], [1, 3, 4], [1, 4, 5, 2]]
TRIANGLES = [[0, 3, 1], [1, 3, 4], [1, 4, 5], [1, 5, 2]]


def format_rows(table, prefix="", suffix="\n"):
    return "".join(prefix + " ".join(f"{x:g}" for x in row) + suffix for row in table)


def make_ply(encoding, polygons):
    header = (
        f"ply\nformat {encoding} 1.0\ncomment caf\xe9\nelement vertex 6\nproperty uchar red\n"
        "property float x\nproperty double y\nproperty float z\n"
        f"element face {len(polygons)}\nproperty list ushort float texcoord\n"
        "property list uchar int vertex_indices\nproperty short flags\nend_header\n"
    ).encode("latin-1")
    vertices = [("Bfdf", [7, *vertex]) for vertex in VERTICES]
    faces = [(f"H2fB{len(p)}ih", [2, 0.5, 0.25, len(p), *p, -1]) for p in polygons]
    if encoding == "ascii":
        return header + format_rows(row for _, row in vertices + faces).encode()
    order = ">" if "big" in encoding else "<"
    return header + b"".join(struct.pack(order + codes, *row) for codes, row in vertices + faces)


def make_range_planes(background):
    planes = np.full((3, 2, 4), background)
    planes[:, :, 1:] = VERTICES.T.reshape(3, 2, 3)
    return planes


def make_abs():
    planes = make_range_planes(-999999.0).reshape(3, -1)
    body = format_rows([planes[0] != -999999, *planes], suffix=" \r\n")
    return f"2 rows\r\n4 columns\r\npixels (flag X Y Z):\r\n{body}".encode()


def make_bnt():
    planes = np.concatenate([make_range_planes(-1e9)[:, ::-1], np.zeros((2, 2, 4))])
    return struct.pack("<HHdH5sI", 2, 4, -1e9, 5, b"a.png", 40) + planes.astype("<f8").tobytes()


def make_vrml(version):
    points = "point [ " + format_rows(VERTICES - [0, 0, 5], suffix=", # a [ comment\n") + "]"
    faces = f"coordIndex [ {format_rows(POLYGONS, suffix=', -1,')} ]"
    texture = "point [ 0 0, 1 0, 1 1 ]"
    if version == 1:
        return f"""#VRML V1.0 ascii
        Separator {{ Separator {{ Scale {{ scaleFactor 9 9 9 }} }}
        Translation {{ translation 0 0 5 }}
        Coordinate3 {{ {points} }} TextureCoordinate2 {{ {texture} }}
        IndexedFaceSet {{ {faces} textureCoordIndex [ 0 1 2 -1 ] }} }}""".encode()
    return f"""#VRML V2.0 utf8
    PROTO Unused [ field SFNode part Group {{ }} ] {{
    PointSet {{ coord Coordinate {{ point 9 9 9 }} }} }}
    WorldInfo {{ title "a }} # \\" brace" }}
    DEF face Transform {{ children [ Shape {{ geometry IndexedFaceSet {{
    texCoord TextureCoordinate {{ {texture} }} texCoordIndex [ 0 1 2 -1 ] solid FALSE
    {faces} coord Coordinate {{ {points} }} }} }} ] translation 0 0 5 }}""".encode()


def make_ply_strips(encoding):
    header = (
        f"ply\nformat {encoding} 1.0\nelement vertex 6\nproperty float x\nproperty float y\n"
        "property float z\nelement tristrips 2\nproperty list int int vertex_indices\nend_header\n"
    ).encode()
    strips = [[8, 0, 3, 1, -1, 1, 3, 4, -1], [5, 1, 4, 2, 5, 5]]
    if encoding == "ascii":
        return header + format_rows([*VERTICES, *strips]).encode()
    return header + VERTICES.astype("<f4").tobytes() + np.hstack(strips).astype("<i4").tobytes()


def make_pcd(encoding):
    file = io.BytesIO()
    points = np.column_stack([np.arange(7), [*VERTICES, [np.nan] * 3]])
    cloud = PointCloud.from_points(points, ["grey", *"xyz"], [np.uint8, *[np.float32] * 3])
    cloud.save(file, encoding)
    return file.getvalue()


def make_vtk_files():
    """Return the surface in each VTK encoding, with 3D Slicer's coordinate system field."""
    from vtkmodules.vtkIOLegacy import vtkPolyDataReader, vtkPolyDataWriter
    from vtkmodules.vtkIOXML import vtkXMLPolyDataWriter

    text = (
        "# vtk DataFile Version 4.2\n3D Slicer output. SPACE=LPS\nASCII\nDATASET POLYDATA\n"
        f"FIELD FieldData 1\nSPACE 1 1 string\nLPS\nPOINTS 6 float\n{format_rows(VERTICES)}"
        f"POLYGONS 3 13\n{format_rows([len(polygon), *polygon] for polygon in POLYGONS)}"
    )
    reader = vtkPolyDataReader()
    reader.ReadFromInputStringOn()
    reader.SetInputString(text)
    writers = {name: vtkXMLPolyDataWriter() for name in ("zlib.vtp", "raw.vtp", "text.vtp")}
    writers["raw.vtp"].EncodeAppendedDataOff()
    writers["raw.vtp"].SetCompressorTypeToNone()
    writers["text.vtp"].SetDataModeToAscii()
    writers["binary.vtk"] = vtkPolyDataWriter()
    writers["binary.vtk"].SetFileTypeToBinary()
    files = {"text.vtk": text.encode()}
    with tempfile.TemporaryDirectory() as directory:
        for name, writer in writers.items():
            writer.SetInputConnection(reader.GetOutputPort())
            writer.SetFileName(str(Path(directory, name)))
            writer.Write()
            files[name] = Path(directory, name).read_bytes()
    return files


def make_sample_files():
    mesh = trimesh.Trimesh(VERTICES, TRIANGLES, process=False)
    obj_faces = "f 1/1/1 4/2/1 2/3/1\n\tf\t2//1 4//1 5//1\ng right\nf -5 -2 \\\n -1 -4 # quad\n"
    colored_vertices = format_rows(VERTICES, suffix=" 1 1 1\n")
    numbered_vertices = [[index, *vertex] for index, vertex in enumerate(VERTICES)]
    face_rows = [[len(polygon), *polygon, 255, 0, 0] for polygon in POLYGONS]
    return {
        "text.ply": make_ply("ascii", POLYGONS),
        "little.ply": make_ply("binary_little_endian", TRIANGLES),
        "big.ply": make_ply("binary_big_endian", TRIANGLES),
        "ragged_little.ply": make_ply("binary_little_endian", POLYGONS),
        "ragged_big.ply": make_ply("binary_big_endian", POLYGONS),
        "a.obj": f"{format_rows(VERTICES, 'v ')}vt 0 1\nvn 0 0 1\n{obj_faces}v 0 0 0\n".encode(),
        "strips.ply": make_ply_strips("ascii"),
        "binary_strips.ply": make_ply_strips("binary_little_endian"),
        "a.ply.gz": gzip.compress(make_ply("ascii", POLYGONS)),
        "bare.off": f"6 3 0\n{format_rows(VERTICES)}{format_rows(face_rows)}".encode(),
        "a.off": f"# title\nCOFF 6 3 0\n{colored_vertices}\n{format_rows(face_rows)}".encode(),
        "text.stl": mesh.export(file_type="stl_ascii").encode(),
        "binary.stl": b"solid".ljust(80) + mesh.export(file_type="stl")[80:] + b"\n",
        "a.glb": mesh.export(file_type="glb"),
        "a.gltf": mesh.export(file_type="gltf", embed_buffers=True)["model.gltf"],
        "text.pcd": make_pcd(Encoding.ASCII),
        "binary.pcd": make_pcd(Encoding.BINARY),
        "compressed.pcd": make_pcd(Encoding.BINARY_COMPRESSED),
        "a.asc": format_rows(VERTICES).encode(),
        "one.wrl": make_vrml(1),
        "two.wrl": make_vrml(2),
        "packed.wrl": gzip.compress(make_vrml(2)),
        "a.abs": make_abs(),
        "a.abs.gz": gzip.compress(make_abs()),
        "two_members.abs.gz": gzip.compress(make_abs()[:50]) + gzip.compress(make_abs()[50:]),
        "a.bnt": make_bnt(),
        "a.xyz": f'"n","x","y","z"\n{format_rows(numbered_vertices)}'.encode(),
    }


@pytest.fixture(scope="session")
def samples():
    """The same surface encoded in every format, keyed by file name."""
    return make_sample_files()


@pytest.fixture(scope="session")
def vtk_samples():
    return make_vtk_files()
