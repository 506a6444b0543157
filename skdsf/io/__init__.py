"""Reading scans, and writing meshes and features for other programs."""

from ._colored_scan import GREY, ColoredScan
from ._landmark_files import LANDMARK_SUFFIXES, read_landmarks, write_landmarks
from ._mesh_header import parse_mesh_comments, write_registered_mesh
from ._rasterization import compute_smooth_normals, rasterize
from ._tps import read_tps
from .readers import (
    MAX_BYTES,
    SUFFIXES,
    SUPPORTED_FORMATS,
    add_colors,
    describe_unsupported_format,
    parse_scan,
    read_bytes,
    read_colored_scan,
    read_scan,
    scan_from_depth,
    strip_scan_suffix,
)
from .writers import (
    MESH_FORMATS,
    Inputs,
    OutputTransaction,
    check_export,
    check_outputs,
    encode_mesh,
    get_file_id,
    mesh_file_names,
    write_atomically,
    write_csv,
    write_features,
    write_mesh,
    write_meshes,
)

__all__ = [
    "MAX_BYTES",
    "SUFFIXES",
    "ColoredScan",
    "check_export",
    "mesh_file_names",
    "parse_scan",
    "read_bytes",
    "read_colored_scan",
    "read_landmarks",
    "read_scan",
    "scan_from_depth",
    "write_csv",
    "write_features",
    "write_landmarks",
    "write_mesh",
    "write_meshes",
]
