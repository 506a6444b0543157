"""Readers for .vtk and .vtp files. VTK can crash on corrupt input, so it runs in a subprocess."""

import importlib.util
import os
import re
import signal
import subprocess
import sys

import numpy as np

from skdsf.io.readers import _vtk_process
from skdsf.io.readers._limits import MAX_DECOMPRESSED_BYTES, MAX_VERTICES
from skdsf.io.readers._mesh import Mesh
from skdsf.io.readers._triangulation import triangulate_polygons, triangulate_strips
from skdsf.io.readers._validation import FormatError, check_count, check_indices

_MAX_FILE_BYTES = 2**31 - 1  # VTK takes the length as a C int
_POINT_COUNT = re.compile(rb'(?:\nPOINTS\s++|NumberOfPoints="\s*+)(\d++)')
# Subprocess limits: a base plus a term per input byte. VTK's libraries map about 0.3 GB.
_BASE_BYTES, _BYTES_PER_BYTE = 1_000_000_000 + 2 * MAX_DECOMPRESSED_BYTES, 20
_BASE_SECONDS, _SECONDS_PER_BYTE = 20, 1e-6
# The wall-clock timeout is a multiple of the CPU limit, so that load does not reject a valid file.
_TIMEOUT_FACTOR = 6
# Signals caused by a corrupt file. Any other is external, such as the OOM killer's SIGKILL.
_CRASH_SIGNALS = ("SIGABRT", "SIGBUS", "SIGFPE", "SIGILL", "SIGSEGV", "SIGTRAP", "SIGXCPU")
_OUT_OF_MEMORY = re.compile("Unable to allocate|bad_alloc|MemoryError")


def read_vtk(data: bytes) -> Mesh:
    """Return the mesh or point cloud in a legacy VTK file."""
    if not data.startswith(b"# vtk DataFile"):
        raise FormatError("no VTK header. Check its format, or export it again.")
    return _read_dataset(data, "legacy")


def read_vtp(data: bytes) -> Mesh:
    """Return the mesh or point cloud in a VTK XML PolyData file."""
    if b"<VTKFile" not in data[:10_000]:
        raise FormatError("no VTK XML header. Check its format, or export it again.")
    return _read_dataset(data, "xml")


def _read_dataset(data: bytes, file_format: str) -> Mesh:
    check_count(len(data), "bytes", _MAX_FILE_BYTES)
    check_count(sum(map(float, _POINT_COUNT.findall(data))), "vertices", MAX_VERTICES)
    words, arrays = np.frombuffer(_run_vtk(data, file_format), np.int64), []
    while len(words):
        arrays.append(words[1 : 1 + words[0]])
        words = words[1 + words[0] :]
    points, polygon_offsets, polygon_corners, strip_offsets, strip_corners = arrays
    if len(points) % 3:
        raise FormatError("each point must have three coordinates. Export it again.")
    vertices = points.view(np.float64).reshape(-1, 3)
    polygon_sizes = _compute_cell_sizes(polygon_offsets, polygon_corners)
    indices = triangulate_polygons(polygon_offsets[:-1], polygon_sizes)
    polygons = check_indices(polygon_corners, len(vertices))[indices]
    strip_sizes = _compute_cell_sizes(strip_offsets, strip_corners)
    strips = triangulate_strips(check_indices(strip_corners, len(vertices)), strip_sizes)
    return Mesh(vertices, np.concatenate([polygons, strips]))


def _compute_cell_sizes(offsets: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """Return the corner count of each cell, validating `offsets`, which VTK does not."""
    bounds = offsets if len(offsets) else np.zeros(1, np.int64)
    if bounds[0] != 0 or bounds[-1] != len(corners) or (bounds[1:] < bounds[:-1]).any():
        raise FormatError("the cell offsets do not match the connectivity. Export it again.")
    return np.diff(bounds)


def _run_vtk(data: bytes, file_format: str) -> bytes:
    """Return the output of `_vtk_process`, or raise a format error or a system error."""
    if importlib.util.find_spec("vtkmodules") is None:
        raise ImportError(".vtk and .vtp files need VTK. Install it: pip install vtk")
    max_bytes = _BASE_BYTES + _BYTES_PER_BYTE * len(data)
    max_seconds = round(_BASE_SECONDS + _SECONDS_PER_BYTE * len(data))
    arguments = [file_format, str(max_bytes), str(max_seconds)]
    timeout = _TIMEOUT_FACTOR * max_seconds
    try:
        process = subprocess.run(
            # -P prevents this package's modules from shadowing the standard library.
            [sys.executable, "-P", _vtk_process.__file__, *arguments],
            input=data,
            capture_output=True,
            timeout=timeout,
            check=False,
            env=os.environ | {"VTK_SMP_MAX_THREADS": "1"},
        )
    except subprocess.TimeoutExpired as error:
        if not error.stdout:
            raise ChildProcessError(f"VTK did not start within {timeout:g} s.") from None
        raise FormatError(f"VTK timed out after {timeout:g} s. Export it again.") from None
    status, newline, output = process.stdout.partition(b"\n")
    message = process.stderr.decode(errors="replace").strip().rpartition("\n")[2].strip(" .")
    if status + newline not in (_vtk_process.READY, _vtk_process.READY_WITHOUT_LIMITS):
        raise ChildProcessError(f"VTK did not start ({message}). Install it again.")
    if process.returncode == 0:
        return output
    crash_signals = [getattr(signal, name, None) for name in _CRASH_SIGNALS]
    if process.returncode < 0 and -process.returncode not in crash_signals:
        raise ChildProcessError("VTK was terminated by a signal, possibly for lack of memory.")
    if status + newline == _vtk_process.READY_WITHOUT_LIMITS and _OUT_OF_MEMORY.search(message):
        raise MemoryError(message)
    raise FormatError(f"VTK cannot read it ({message or 'it crashed'!r:.200}). Export it again.")
