"""Selection of a reader by file suffix."""

import os
import re
from collections.abc import Callable

from skdsf.io.readers._gltf import read_gltf
from skdsf.io.readers._mesh import Mesh
from skdsf.io.readers._obj import read_obj
from skdsf.io.readers._off import read_off
from skdsf.io.readers._pcd import read_pcd
from skdsf.io.readers._ply import read_ply
from skdsf.io.readers._range_image import read_abs, read_bnt
from skdsf.io.readers._stl import read_stl
from skdsf.io.readers._validation import FormatError
from skdsf.io.readers._vrml import read_vrml
from skdsf.io.readers._vtk import read_vtk, read_vtp
from skdsf.io.readers._xyz import read_xyz

_READERS: dict[str, Callable[[bytes], Mesh]] = {
    ".ply": read_ply,
    ".obj": read_obj,
    ".stl": read_stl,
    ".off": read_off,
    ".glb": read_gltf,
    ".gltf": read_gltf,
    ".vtk": read_vtk,
    ".vtp": read_vtp,
    ".wrl": read_vrml,
    ".wrz": read_vrml,
    ".vrml": read_vrml,
    ".pcd": read_pcd,
    ".xyz": read_xyz,
    ".asc": read_xyz,
    ".abs": read_abs,
    ".bnt": read_bnt,
}

SUFFIXES = (*_READERS, *(f"{suffix}.gz" for suffix in _READERS))
"""The supported file suffixes, in lower case."""

SUPPORTED_FORMATS = f"{', '.join(_READERS)}, each also with .gz"  # for messages

# Conversion instructions, and the unsupported scan formats to which each applies.
_UNSUPPORTED = {
    "Open it in Blender or MeshLab, and export it as PLY.": (
        ".3dm .3ds .3mf .abc .amf .blend .dae .drc .fbx .lwo .max .u3d .usd .usda .usdc .usdz "
        ".x3d .x3db .x3dv"
    ),
    "Open it in CloudCompare, and save it as PLY.": ".e57 .las .laz .ptx .xyzn .xyzrgb",
    "Open it in ParaView, and export its surface as PLY.": ".pvtp .vtkhdf .vtm .vts .vtu",
    "Open it in the program that created it, and export the surface as OBJ or PLY.": (
        ".3dxml .a3d .cdm .iges .igs .rge .sproj .step .stp .tom .tsb .vvd .wrp .zpr .ztl"
    ),
    "Segment the skin in 3D Slicer, and export as STL.": ".dcm .dicom .mha .mhd .mrb .nii .nrrd",
    "Export a mesh instead of a Gaussian splat.": ".ksplat .sog .splat .spz",
    "Extract the archive.": ".7z .rar .tar .tgz .zip",
}
_HINTS = {suffix: hint for hint, group in _UNSUPPORTED.items() for suffix in group.split()}
_OTHER_COMPRESSIONS = (".bz2", ".xz", ".zst")


def get_reader(path: str | os.PathLike[str]) -> Callable[[bytes], Mesh]:
    """Return the reader for the suffix of `path`."""
    name = os.fspath(path).lower().removesuffix(".gz")
    reader = _READERS.get(_get_suffix(name))
    if reader is None:
        message = f"the format is unknown. Export it as one of {SUPPORTED_FORMATS}."
        raise FormatError(describe_unsupported_format(path) or message)
    return reader


def describe_unsupported_format(path: str | os.PathLike[str]) -> str | None:
    """Return an error message if `path` has a known but unsupported suffix, else None."""
    name = os.fspath(path).lower().removesuffix(".gz")
    suffix = _get_suffix(name)
    inner_suffix = _get_suffix(name.removesuffix(suffix))
    if suffix in _OTHER_COMPRESSIONS and (inner_suffix in _READERS or inner_suffix in _HINTS):
        return f"{suffix} files cannot be read. Decompress it."
    if suffix in _HINTS:
        return f"{suffix} files cannot be read. {_HINTS[suffix]}"
    return None


def strip_scan_suffix(name: str) -> str:
    """Return `name` without its suffix, if that is a supported or unsupported scan format."""
    stem = re.sub(r"(?i)\.(?:gz|bz2|xz|zst)$", "", name)
    suffix = _get_suffix(stem.lower())
    return stem[: -len(suffix)] if suffix in _READERS or suffix in _HINTS else name


def _get_suffix(name: str) -> str:
    _, dot, extension = name.rpartition(".")
    return dot + extension
