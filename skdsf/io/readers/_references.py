"""The files that a scan refers to: buffers, material libraries and textures."""

import gzip
import re
import zlib
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from urllib.parse import unquote

from skdsf.io.readers._limits import MAX_DECOMPRESSED_BYTES
from skdsf.io.readers._read import GZIP_MAGIC

_HEADER_BYTES = 2**16  # formats other than .gltf name their files before the geometry
_GLTF_URI = re.compile(rb'"uri"\s*:\s*"(?!data:)([^"]+)"')
_VRML_URL = re.compile(rb'url[\s\[]*"([^"]+)"')
_PATTERNS = {
    ".gltf": _GLTF_URI,
    ".glb": _GLTF_URI,
    ".obj": re.compile(rb"mtllib[ \t]+([^\r\n]+)"),
    ".mtl": re.compile(rb"(?i)(?:map_\w+|bump|disp|decal|norm|refl)[ \t]+([^\r\n]+)"),
    ".ply": re.compile(rb"TextureFile[ \t]+([^\r\n]+)"),
    **dict.fromkeys([".wrl", ".wrz", ".vrml"], _VRML_URL),
}


def iter_referenced_files(path: Path) -> Iterator[Path]:
    """Yield the relative paths that a scan and its material libraries name; some may not exist."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix not in _PATTERNS:
        return
    for match in _PATTERNS[suffix].findall(_read_header(path, suffix)):
        text = match.decode(errors="replace").strip()
        for name in {text, unquote(text), *text.split()}:  # a space may also separate names
            relative = PureWindowsPath(name)  # accepts both path separators
            if not relative.anchor:  # accessing a UNC path opens a network connection
                yield (reference := path.parent.joinpath(*relative.parts))
                if suffix == ".obj" and reference.suffix.lower() == ".mtl":
                    yield from iter_referenced_files(reference)


def _read_header(path: Path, suffix: str) -> bytes:
    """Return the part of a file that may name others, or nothing if it is unreadable."""
    n_bytes = MAX_DECOMPRESSED_BYTES if suffix == ".gltf" else _HEADER_BYTES
    if not path.is_file():
        return b""
    try:
        with path.open("rb") as file:
            if file.peek().startswith(GZIP_MAGIC):
                return gzip.GzipFile(fileobj=file).read(n_bytes)
            return file.read(min(n_bytes, path.stat().st_size))
    except OSError, EOFError, zlib.error:  # reading the scan reports the error
        return b""
