"""Parsers for mesh, point cloud and range image formats."""

from ._colors import add_colors, read_colored_scan
from ._formats import SUFFIXES, SUPPORTED_FORMATS, describe_unsupported_format, strip_scan_suffix
from ._range_image import scan_from_depth
from ._read import MAX_BYTES, parse_scan, read_bytes, read_scan
from ._references import iter_referenced_files
