"""Fuzz one reader with atheris: any exception other than `ScanError` stops the run.

pip install atheris
python tests/io/fuzz.py .ply -max_total_time=600 [CORPUS_DIRECTORY]

.glb also covers .gltf, and .vtk covers .vtp.

New inputs are saved in CORPUS_DIRECTORY, if given, and seed later runs.
"""

import os
import sys
import tempfile
import warnings
from pathlib import Path

import atheris
from conftest import make_sample_files, make_vtk_files

temporary_directory = tempfile.TemporaryDirectory()
# Kernels are recompiled with bounds checks, so that an out-of-range index raises.
os.environ |= {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": temporary_directory.name}

from skdsf import Scan, ScanError  # noqa: E402
from skdsf.io import parse_scan  # noqa: E402


def parse_input(data):
    is_xml = suffix == ".vtk" and not data.startswith(b"#")
    try:
        scan = parse_scan(data, "fuzzed" + (".vtp" if is_xml else suffix))
    except ScanError:
        return
    Scan(scan.vertices, scan.triangles)  # readers skip this constructor's checks, so must pass them


def instrument_readers():
    for name, module in list(sys.modules.items()):
        if name.startswith("skdsf.io."):
            classes = [vars(c) for c in vars(module).values() if isinstance(c, type)]
            members = [f for namespace in (vars(module), *classes) for f in namespace.values()]
            for function in members:
                if type(function) is type(parse_input) and function.__module__ == name:
                    # Tracing comparisons too would keep every compared array alive.
                    function.__code__ = atheris.patch_code(function.__code__, False, True)


suffix = sys.argv[1]
corpus = Path(temporary_directory.name, "corpus")
corpus.mkdir()
for name, content in (
    make_vtk_files() if suffix.startswith(".vt") else make_sample_files()
).items():
    if suffix[:3] in name:
        (corpus / name).write_bytes(content)
warnings.simplefilter("error")
instrument_readers()
atheris.Setup(
    [sys.argv[0], "-timeout=600", "-reduce_inputs=0", *sys.argv[2:], str(corpus)], parse_input
)
atheris.Fuzz()
