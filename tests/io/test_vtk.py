import importlib.util
import signal
import subprocess
from unittest.mock import Mock

import pytest

from skdsf import ScanError
from skdsf.io import parse_scan
from skdsf.io.readers import _vtk

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("vtkmodules"), reason="needs VTK")

HEADER = b"# vtk DataFile Version 4.2\n3D Slicer output. SPACE=LPS\nASCII\nDATASET "
POINTS = b"POINTS 4 float\n0 0 0 1 0 0 0 1 0 1 1 0\n"
SURFACE = HEADER + b"POLYDATA\n" + POINTS


def test_vtk_returns_same_surface_for_all_encodings(vtk_samples, samples):
    expected = parse_scan(samples["text.ply"], "text.ply")
    for name, content in vtk_samples.items():
        scan = parse_scan(content, name)
        assert scan.vertices.tolist() == expected.vertices.tolist(), name
        assert scan.triangles.tolist() == expected.triangles.tolist(), name


@pytest.mark.parametrize(
    ("content", "triangles"),
    [
        (SURFACE + b"TRIANGLE_STRIPS 1 5\n4 0 1 2 3\n", [[0, 1, 2], [2, 1, 3]]),
        (SURFACE + b"VERTICES 1 5\n4 0 1 2 3\n", None),
        (
            HEADER + b"UNSTRUCTURED_GRID\n" + POINTS + b"CELLS 1 5\n4 0 1 3 2\nCELL_TYPES 1\n9\n",
            [[0, 1, 3], [0, 3, 2]],
        ),
    ],
    ids=["strip", "cloud", "grid"],
)
def test_vtk_reads_strips_vertices_and_unstructured_grids(content, triangles):
    scan = parse_scan(content, "a.vtk")
    assert len(scan.vertices) == 4
    assert (None if scan.triangles is None else scan.triangles.tolist()) == triangles


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"solid", "no VTK header"),
        (SURFACE + b"POLYGONS 1 4\n3 0 1 4\n", "index for 4 vertices"),
        (SURFACE + b"POLYGONS 2 8\n3 0 1 2\n", "VTK cannot read it"),
        (SURFACE.replace(b"S 4", b"S 4000000000"), "limit is"),
        (
            HEADER + b"STRUCTURED_POINTS\nDIMENSIONS 2 2 2\nSPACING 1 1 1\nORIGIN 0 0 0\n",
            "not a surface",
        ),
    ],
    ids=["header", "index", "truncated", "count", "volume"],
)
def test_vtk_reports_file_name_and_format_error(content, message):
    with pytest.raises(ScanError, match=f"a.vtk: .*{message}"):
        parse_scan(content, "a.vtk")


@pytest.mark.parametrize("name", ["binary.vtk", "raw.vtp"])
def test_vtk_rejects_truncated_file(vtk_samples, name):
    with pytest.raises(ScanError, match=name):
        parse_scan(vtk_samples[name][:-60], name)


@pytest.mark.parametrize(
    ("code", "output", "message", "error"),
    [
        (-signal.SIGSEGV, b"ready\n", b"", ScanError),
        (-signal.SIGTERM, b"ready\n", b"", ChildProcessError),
        (1, b"", b"ImportError: libX11", ChildProcessError),
        (1, b"ready without limits\n", b"Unable to allocate 9 elements", MemoryError),
    ],
)
def test_vtk_maps_subprocess_failure_to_exception_type(monkeypatch, code, output, message, error):
    result = subprocess.CompletedProcess([], code, output, message)
    monkeypatch.setattr(subprocess, "run", Mock(return_value=result))
    with pytest.raises(error, match=r"a\.vtk"):
        parse_scan(SURFACE, "a.vtk")


def test_vtk_import_error_includes_install_command(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", Mock(return_value=None))
    with pytest.raises(ImportError, match="pip install vtk"):
        parse_scan(SURFACE, "a.vtk")


@pytest.mark.parametrize(("output", "error"), [(b"ready\n", ScanError), (None, ChildProcessError)])
def test_vtk_maps_timeout_to_exception_type(monkeypatch, output, error):
    timeout = subprocess.TimeoutExpired([], 1, output)
    monkeypatch.setattr(subprocess, "run", Mock(side_effect=timeout))
    with pytest.raises(error, match=r"a\.vtk: VTK .* 120 s"):
        parse_scan(SURFACE, "a.vtk")


def test_vtk_process_is_terminated_on_timeout(monkeypatch):
    monkeypatch.setattr(_vtk, "_TIMEOUT_FACTOR", 0)
    with pytest.raises((ChildProcessError, ScanError), match=" 0 s"):
        parse_scan(SURFACE, "a.vtk")
