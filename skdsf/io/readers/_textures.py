"""Loading and validation of the material and image files that a scan names."""

import io
from pathlib import Path, PureWindowsPath
from urllib.parse import unquote

from skdsf.io._colored_scan import MAX_TEXTURE_SIDE
from skdsf.io.readers._read import resolve_reference

_IMAGE_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "TGA")
_MAX_FILE_BYTES = 8 * MAX_TEXTURE_SIDE**2  # twice an uncompressed RGBA image


class TextureLoader:
    """A trimesh resolver that reads only under `directory`, and records what cannot be used."""

    def __init__(self, directory: Path, is_uri: bool) -> None:
        self.directory, self.is_uri = directory, is_uri
        self.problems: list[str] = []
        self._library_directory = PureWindowsPath()  # textures are relative to their MTL file
        self._images: dict[bytes, bytes | None] = {}

    def get(self, name: str) -> bytes:
        """Return the content of a material library or a valid image, or raise `KeyError`."""
        if name.lower().endswith(".mtl"):
            content = self._read_file(name)
            self._library_directory = PureWindowsPath(name).parent
        else:
            content = self.load_image(name)
        if content is None:
            raise KeyError(name)
        return content

    __getitem__ = get

    def load_image(self, name: str) -> bytes | None:
        """Return the result of `check_image` for a file."""
        content = self._read_file(name)
        return None if content is None else self.check_image(content, f"{name!r:.200}")

    def check_image(self, content: bytes, label: str = "a texture") -> bytes | None:
        """Return a JPEG or PNG unchanged, another image as PNG, and None for an invalid one."""
        if content not in self._images:
            try:
                self._images[content] = _convert_image(content)
            except ValueError as error:
                self._images[content] = None
                self.problems.append(f"{label} {error}")
        return self._images[content]

    def _read_file(self, name: str) -> bytes | None:
        relative = self._library_directory / (unquote(name) if self.is_uri else name.strip('"'))
        path = resolve_reference(self.directory, str(relative))
        if path is None:
            problem = "is outside the scan's directory. Move it there, and correct the name."
        elif not path.is_file():
            problem = "is missing. Copy it too."
        elif path.stat().st_size > _MAX_FILE_BYTES:
            problem = f"is larger than {_MAX_FILE_BYTES / 1e6:.0f} MB. Reduce it."
        else:
            return path.read_bytes()
        self.problems.append(f"{name!r:.200} {problem}")
        return None


def _convert_image(content: bytes) -> bytes:
    from PIL import Image

    size_error = ValueError(
        f"exceeds {MAX_TEXTURE_SIDE:,} x {MAX_TEXTURE_SIDE:,} pixels. Reduce it."
    )
    try:
        with Image.open(io.BytesIO(content), formats=_IMAGE_FORMATS) as image:
            if image.width * image.height > MAX_TEXTURE_SIDE**2:
                raise size_error
            image.draft("RGB", (1, 1))  # a JPEG is validated at an eighth of its resolution
            image.load()
            is_16_bit = image.mode.startswith("I")
            if image.format in ("JPEG", "MPO", "PNG") and not is_16_bit:
                return content
            png = io.BytesIO()
            scaled = image.point(lambda level: level / 257) if is_16_bit else image
            scaled.convert("RGB").save(png, "PNG", compress_level=1)
            return png.getvalue()
    except Image.DecompressionBombError, Image.DecompressionBombWarning:
        raise size_error from None
    except OSError, SyntaxError:
        formats = ", ".join(_IMAGE_FORMATS)
        raise ValueError(f"is corrupt, or is none of {formats}. Export it again.") from None
