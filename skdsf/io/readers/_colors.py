"""Vertex colours and textures, read by trimesh and matched to the geometry of `read_scan`.

trimesh reorders a mesh and splits it at texture seams, so its colours are matched by position.
"""

import io
import os
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from skdsf.io._colored_scan import GREY, NO_TEXTURE, ColoredScan
from skdsf.io.readers._read import decode_content, parse_scan, read_bytes
from skdsf.io.readers._textures import TextureLoader
from skdsf.io.readers._validation import FormatError
from skdsf.surface import Scan

_FILE_TYPES = ("obj", "ply", "glb", "gltf")
_MATCH_TOLERANCE = 1e-5  # relative to the scan's extent
_MIN_MATCHED_FRACTION = 0.9
_PLY_COMMENT = re.compile(rb"(?im)^(?:comment|obj_info)\b[^\n]*\n")
_TEXTURE_FILE = re.compile(rb"(?im)^comment[ \t]+TextureFile[ \t]+([^\r\n]+)")
# trimesh would misplace or convert these textures.
_UNSUPPORTED_GLTF = re.compile(
    rb'KHR_texture_transform|KHR_materials_pbrSpecularGlossiness|"texCoord"\s*:\s*[1-9]'
)


class _Part(NamedTuple):
    """A mesh with one material."""

    vertices: np.ndarray
    triangles: np.ndarray
    colors: np.ndarray | None
    uv: np.ndarray | None  # per vertex
    texture: bytes | None


def read_colored_scan(path: str | os.PathLike[str]) -> ColoredScan:
    r"""Read a scan with its vertex colours or textures.

    The geometry is exactly that of `read_scan`. Colour is read from OBJ, PLY and glTF. A texture
    is a JPEG, PNG, BMP, TIFF, TGA or WebP image of up to 8,192 x 8,192 pixels, in the scan's own
    directory or under it. Of a material, only the base colour texture is used.

    Parameters
    ----------
    path : str or path-like
        Any file that `read_scan` reads.

    Returns
    -------
    ColoredScan
        Its `has_color` is false if the file has no colour.

    Warns
    -----
    UserWarning
        If a texture is missing or cannot be used. Its triangles are then grey.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = pathlib.Path(directory, "red.obj")
    ...     _ = path.write_text("v 0 0 0 1 0 0\nv 1 0 0 1 0 0\nv 1 1 0 1 0 0\nf 1 2 3\n")
    ...     read_colored_scan(path).colors[0].tolist()
    [255, 0, 0]
    """
    data = read_bytes(path)
    return add_colors(parse_scan(data, path), data, path)


def add_colors(scan: Scan, data: bytes, path: str | os.PathLike[str]) -> ColoredScan:
    """Return `scan` with the colours of the file at `path`, whose `read_bytes` are `data`."""
    file_type = os.fspath(path).lower().removesuffix(".gz").rpartition(".")[2]
    if file_type not in _FILE_TYPES:
        return ColoredScan(scan)
    loader = TextureLoader(Path(path).parent, is_uri=file_type.startswith("gl"))
    try:
        parts = _load_parts(decode_content(data), file_type, loader)
        colored = _match_parts(scan, parts)
    except FormatError as error:
        colored, loader.problems = ColoredScan(scan), [str(error)]
    is_complete = colored.textures and (colored.texture_indices != NO_TEXTURE).all()
    if colored.uv is not None and not (colored.has_color or loader.problems):
        loader.problems.append("it has texture coordinates, but no readable texture.")
    if loader.problems and not is_complete:
        outcome = "partly grey" if colored.textures else "grey"
        outcome = outcome if colored.colors is None else "left with its vertex colours"
        reasons = " ".join(dict.fromkeys(loader.problems))
        warnings.warn(f"{os.fspath(path)} is {outcome}: {reasons}", stacklevel=3)
    return colored


def _load_parts(content: bytes, file_type: str, loader: TextureLoader) -> list[_Part]:
    import trimesh

    if file_type.startswith("gl") and (match := _UNSUPPORTED_GLTF.search(content)):
        raise FormatError(f"{match[0].decode()} is not supported. Export it without.")
    if file_type == "ply":  # trimesh loads one texture at most, and only UTF-8 comments
        header, end, body = content.partition(b"end_header")
        content = _PLY_COMMENT.sub(b"", header) + end + body
    try:
        with np.errstate(all="ignore"):
            options: dict[str, Any] = {"resolver": loader, "process": False}
            scene = trimesh.load_scene(io.BytesIO(content), file_type, **options)
            parts = list(_iter_parts(scene, loader))
            if file_type == "ply" and parts and parts[0].uv is not None:
                [mesh] = scene.geometry.values()
                return list(_split_ply(parts[0], mesh, header, loader))
    except MemoryError:
        raise
    except Exception as error:  # trimesh has no exception type for a malformed file
        raise FormatError(f"its colours cannot be read ({error!r:.100}).") from error
    return parts


def _iter_parts(scene: Any, loader: TextureLoader) -> Iterator[_Part]:
    from trimesh import transform_points

    for node in scene.graph.nodes_geometry:
        matrix, name = scene.graph[node]
        mesh = scene.geometry[name]
        visual, uv, texture = getattr(mesh, "visual", None), None, None
        if visual is None:  # lines
            continue
        if visual.kind == "texture":
            uv, colors = visual.uv, visual.vertex_attributes.get("color")
            image: Any = getattr(visual.material, "baseColorTexture", None)
            image = image or getattr(visual.material, "image", None)
            if uv is not None and getattr(image, "fp", None):  # else trimesh's placeholder
                texture = loader.check_image(image.fp.getvalue())
        else:
            colors = visual.vertex_colors if visual.kind else None
        has_colors = colors is not None and len(colors) == len(mesh.vertices)
        yield _Part(
            transform_points(mesh.vertices, matrix),
            np.asarray(getattr(mesh, "faces", np.empty((0, 3), int))),
            colors if has_colors else None,
            None if uv is None else np.nan_to_num(uv[:, :2], posinf=0, neginf=0),
            texture,
        )


def _split_ply(part: _Part, mesh: Any, header: bytes, loader: TextureLoader) -> Iterator[_Part]:
    """Yield the vertex colours, and a part for each texture that a ``texnumber`` selects."""
    elements = mesh.metadata["_ply_raw"]
    if "color" in mesh.vertex_attributes:  # these belong to the vertices before splitting
        vertices = np.column_stack([elements["vertex"]["data"][axis] for axis in "xyz"])
        yield _Part(vertices, part.triangles[:0], mesh.vertex_attributes["color"], None, None)
    faces, numbers = elements["face"], np.zeros(len(part.triangles), int)
    names = _TEXTURE_FILE.findall(header)
    if "texnumber" in faces["properties"]:
        numbers = np.ravel(faces["data"]["texnumber"]).astype(int)
    for number in np.unique(numbers):
        texture = None
        if 0 <= number < len(names):
            texture = loader.load_image(os.fsdecode(names[number].strip()))
        yield part._replace(triangles=part.triangles[numbers == number], texture=texture)


def _match_parts(scan: Scan, parts: list[_Part]) -> ColoredScan:
    """Return `scan` with the colours of the coinciding vertices and triangles of `parts`."""
    from trimesh.visual.color import to_rgba

    tolerance = _MATCH_TOLERANCE * np.ptp(scan.vertices, axis=0).max()
    colors = None
    if sources := [(p.vertices, to_rgba(p.colors)[:, :3]) for p in parts if p.colors is not None]:
        vertices, levels = map(np.concatenate, zip(*sources, strict=True))
        indices, is_matched = _match_points(scan.vertices, vertices, tolerance)
        colors = np.where(is_matched[:, None], levels[indices], GREY)
    mapped = [(part, part.uv) for part in parts if part.uv is not None and len(part.triangles)]
    if not mapped or scan.triangles is None:
        return ColoredScan(scan, colors)

    textures = list(dict.fromkeys(part.texture for part, _ in mapped if part.texture))
    numbers = [textures.index(part.texture) if part.texture else NO_TEXTURE for part, _ in mapped]
    source_numbers = np.repeat(numbers, [len(part.triangles) for part, _ in mapped])
    source_corners = np.concatenate([part.vertices[part.triangles] for part, _ in mapped])
    source_uv = np.concatenate([uv[part.triangles] for part, uv in mapped])
    corners = scan.vertices[scan.triangles]
    indices, is_matched = _match_points(corners.mean(1), source_corners.mean(1), tolerance)
    # A triangle may start at another corner, or have the opposite winding.
    offsets = [source_corners[indices] - corners[:, [k]] for k in range(3)]
    order = np.column_stack([np.square(offset).sum(axis=2).argmin(axis=1) for offset in offsets])
    return ColoredScan(
        scan,
        colors,
        uv=source_uv[indices[:, None], order],
        textures=textures,
        texture_indices=np.where(is_matched, source_numbers[indices], NO_TEXTURE),
    )


def _match_points(
    points: np.ndarray, sources: np.ndarray, tolerance: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the index of each point's nearest source, and whether it is within `tolerance`."""
    from scipy.spatial import KDTree

    if points.shape == sources.shape and (np.abs(points - sources) <= tolerance).all():
        return np.arange(len(points)), np.ones(len(points), bool)
    [finite] = np.nonzero(np.isfinite(sources).all(axis=1))
    distances, indices = KDTree(sources[finite], balanced_tree=False).query(points)
    is_matched = distances <= tolerance
    if is_matched.sum() < _MIN_MATCHED_FRACTION * min(len(points), len(finite)):
        raise FormatError("its colours do not match its surface. Export it again, without a rig.")
    return finite[indices], is_matched
