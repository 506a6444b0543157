"""Encoding of a mesh, with its colours or textures, as PLY, OBJ or GLB."""

import io
from collections.abc import Callable
from typing import Any

import numpy as np
import xxhash

from skdsf.io._colored_scan import GREY, JPEG_MAGIC, NO_TEXTURE, ColoredScan
from skdsf.io._rasterization import compute_smooth_normals
from skdsf.surface import Scan

# Relative to the scan's extent: 0.3 micrometres for a head. Not every program reads float64.
_MAX_ROUNDING = 1e-6
_CHANNELS = ("red", "green", "blue", "alpha")
_NO_TRIANGLES = np.empty((0, 3), np.int32)

# The content of a mesh file, and that of the files which it names.
type EncodedMesh = tuple[bytes, dict[str, bytes]]


def encode_mesh(scan: Scan, file_format: str) -> EncodedMesh:
    """Return the content of a file in one of `MESH_FORMATS`, and the files to put beside it.

    Those are named by a hash of their content, so that meshes share them and none is overwritten.
    """
    colored = scan if isinstance(scan, ColoredScan) else ColoredScan(scan)
    if colored.textures and NO_TEXTURE in colored.texture_indices:
        colored = _add_grey_texture(colored)
    return _ENCODERS[file_format](colored)


def _add_grey_texture(scan: ColoredScan) -> ColoredScan:
    """Give the untextured triangles a texture, since MeshLab fails on a partly textured mesh."""
    from PIL import Image

    Image.new("RGB", (1, 1), (GREY,) * 3).save(png := io.BytesIO(), "PNG")
    indices = np.where(scan.texture_indices == NO_TEXTURE, len(scan.textures), scan.texture_indices)
    textures = [*scan.textures, png.getvalue()]
    return ColoredScan(scan, scan.colors, uv=scan.uv, textures=textures, texture_indices=indices)


def _name_textures(scan: ColoredScan) -> list[str]:
    return [
        f"texture-{xxhash.xxh3_64_hexdigest(data)}.{'jpg' if _is_jpeg(data) else 'png'}"
        for data in scan.textures
    ]


def _is_jpeg(texture: bytes) -> bool:
    return texture.startswith(JPEG_MAGIC)


def _encode_ply(scan: ColoredScan) -> EncodedMesh:
    """Encode binary PLY, with textures in MeshLab's convention."""
    ply_type, dtype = ("float", "<f4") if _fits_float32(scan.vertices) else ("double", "<f8")
    names = _name_textures(scan)
    header = ["ply", "format binary_little_endian 1.0"]
    header += [f"comment TextureFile {name}" for name in names]
    header += [f"element vertex {len(scan.vertices)}", *(f"property {ply_type} {a}" for a in "xyz")]
    vertex_columns = [scan.vertices.astype(dtype)]
    if scan.colors is not None:
        header += [f"property uchar {channel}" for channel in _CHANNELS[: scan.colors.shape[1]]]
        vertex_columns.append(scan.colors)
    tables = [vertex_columns]
    if scan.triangles is not None:
        n_faces = len(scan.triangles)
        header += [f"element face {n_faces}", "property list uchar int vertex_indices"]
        face_columns = [np.full((n_faces, 1), 3, np.uint8), scan.triangles.astype("<i4")]
        if scan.uv is not None:
            header.append("property list uchar float texcoord")
            face_columns += [2 * face_columns[0], scan.uv.reshape(-1, 6).astype("<f4")]
        if names and scan.texture_indices.any():
            header.append("property int texnumber")
            face_columns.append(scan.texture_indices[:, None].astype("<i4"))
        tables.append(face_columns)
    rows = [np.hstack([np.ascontiguousarray(c).view(np.uint8) for c in table]) for table in tables]
    content = b"".join(["\n".join([*header, "end_header\n"]).encode(), *map(bytes, rows)])
    return content, dict(zip(names, scan.textures, strict=True))


def _fits_float32(vertices: np.ndarray) -> bool:
    """Return False for a scan far from the origin, as in geodetic coordinates."""
    with np.errstate(over="ignore"):
        rounding = np.abs(vertices.astype(np.float32) - vertices).max()
    return rounding <= _MAX_ROUNDING * np.ptp(vertices, axis=0).max()


def _encode_obj(scan: ColoredScan) -> EncodedMesh:
    """Encode OBJ. trimesh's exporter would split the vertices at texture seams."""
    names, lines = _name_textures(scan), []
    files = dict(zip(names, scan.textures, strict=True))
    if names:
        materials = [f"newmtl material{k}\nKd 1 1 1\nmap_Kd {n}\n" for k, n in enumerate(names)]
        library = "\n".join(materials).encode()
        library_name = f"materials-{xxhash.xxh3_64_hexdigest(library)}.mtl"
        files[library_name] = library
        lines.append(f"mtllib {library_name}\n")
    if scan.colors is None:
        lines.append(_format_rows("v" + " %.12g" * 3, scan.vertices))
    else:
        rows = np.hstack([scan.vertices, scan.colors[:, :3] / 255])
        lines.append(_format_rows("v" + " %.12g" * 3 + " %.6f" * 3, rows))
    triangles = _NO_TRIANGLES if scan.triangles is None else scan.triangles
    if scan.uv is None:
        lines.append(_format_rows("f %d %d %d", triangles + 1))
    else:
        _, uv, uv_triangles = _split_seams(triangles, scan.uv)
        lines.append(_format_rows("vt %.9g %.9g", uv))
        rows = np.dstack([triangles, uv_triangles]).reshape(-1, 6) + 1
        starts = np.flatnonzero(np.diff(scan.texture_indices)) + 1
        for start, run in zip([0, *starts], np.split(rows, starts), strict=True):
            lines.append(f"usemtl material{scan.texture_indices[start]}\n" if names else "")
            lines.append(_format_rows("f" + " %d/%d" * 3, run))
    return "".join(lines).encode(), files


def _format_rows(row_format: str, rows: np.ndarray) -> str:
    return f"{row_format}\n" * len(rows) % tuple(rows.ravel().tolist())


def _split_seams(triangles: np.ndarray, uv: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the distinct pairs of vertex index and uv, and `triangles` as indices into them."""
    vertex_indices, uv = triangles.ravel(), uv.reshape(-1, 2)
    order = np.lexsort([*uv.T, vertex_indices])
    rows = np.column_stack([vertex_indices, uv])[order]
    is_first = np.r_[True, (rows[1:] != rows[:-1]).any(axis=1)]
    inverse = np.empty(len(order), np.int64)
    inverse[order] = np.cumsum(is_first) - 1
    return vertex_indices[order[is_first]], uv[order[is_first]], inverse.reshape(-1, 3)


def _encode_glb(scan: ColoredScan) -> EncodedMesh:
    """Encode GLB, which has a mesh for each texture, and splits the vertices at texture seams."""
    import trimesh
    from PIL import Image

    colors = scan.colors
    if scan.triangles is None:
        return trimesh.PointCloud(scan.vertices, colors).export(file_type="glb"), {}
    normals = compute_smooth_normals(scan.vertices, scan.triangles)
    if scan.uv is None or not scan.textures:
        mesh = trimesh.Trimesh(
            scan.vertices,
            scan.triangles,
            vertex_normals=normals,
            vertex_colors=colors,
            process=False,
        )
        return mesh.scene().export(file_type="glb", include_normals=True), {}
    meshes = []
    for index in np.unique(scan.texture_indices):
        mask = scan.texture_indices == index
        vertex_indices, uv, triangles = _split_seams(scan.triangles[mask], scan.uv[mask])
        material = trimesh.visual.material.PBRMaterial(
            name=str(index),
            # trimesh would encode a JPEG again, with loss, so it is given a placeholder.
            baseColorTexture=Image.new("L", (index + 1, 1)),
            metallicFactor=0.0,
            doubleSided=True,
        )
        meshes.append(
            trimesh.Trimesh(
                scan.vertices[vertex_indices],
                triangles,
                vertex_normals=normals[vertex_indices],
                visual=trimesh.visual.TextureVisuals(uv, material),
                process=False,
            )
        )

    def replace_placeholders(buffers: dict[Any, bytes], tree: dict) -> None:
        keys = list(buffers)
        for entry in tree["images"]:
            key = keys[entry["bufferView"]]
            texture = scan.textures[Image.open(io.BytesIO(buffers[key])).width - 1]
            buffers[key] = texture + bytes(-len(texture) % 4)
            entry["mimeType"] = "image/jpeg" if _is_jpeg(texture) else "image/png"

    options = {"include_normals": True, "buffer_postprocessor": replace_placeholders}
    return trimesh.Scene(meshes).export(file_type="glb", **options), {}


_ENCODERS: dict[str, Callable[[ColoredScan], EncodedMesh]] = {
    "obj": _encode_obj,
    "glb": _encode_glb,
    "ply": _encode_ply,
}
MESH_FORMATS = tuple(_ENCODERS)
