"""Using the package does not change the global state of the process."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import skdsf

pytestmark = pytest.mark.compiled

PROGRAM = """
import logging, os, sys
import numpy as np
import skdsf
assert not {"geomstats", "matplotlib", "numba", "sklearn"} & set(sys.modules)

def get_state():
    root = logging.getLogger()
    return root.level, root.handlers[:], hasattr(np, "trapz"), os.environ["GEOMSTATS_BACKEND"]

before = get_state()
import skdsf.geometry
assert not {"geomstats", "hypothesis", "sklearn"} & set(sys.modules)
distance = skdsf.geometry.align_curves(np.eye(3), np.tri(3)).distance
assert abs(distance - np.pi / 12) < 1e-9, distance
assert get_state() == before
assert ("geomstats" in sys.modules) == (before[-1] == "numpy")
try:
    space = skdsf.geometry.SRVFSpace(3)
except ImportError as error:
    assert before[-1] != "numpy" and "GEOMSTATS_BACKEND" in str(error)
else:
    from geomstats.learning.pca import TangentPCA
    assert not hasattr(sys.modules["sklearn.utils.extmath"], "stable_cumsum")
assert get_state() == before
"""


@pytest.mark.parametrize("backend", ["numpy", "pytorch"])
def test_import_and_use_are_silent(backend):
    run = subprocess.run(
        [sys.executable, "-W", "error", "-c", PROGRAM],
        env=os.environ | {"GEOMSTATS_BACKEND": backend},
        capture_output=True,
        text=True,
    )
    assert (run.returncode, run.stdout, run.stderr) == (0, "", "")


def test_kernels_run_without_writable_cache(tmp_path):
    ignore = shutil.ignore_patterns("__pycache__")
    copy = shutil.copytree(Path(skdsf.__file__).parent, tmp_path / "skdsf", ignore=ignore)
    # A regular file at this path prevents even root from creating the cache directories.
    blocked = copy / "geometry" / "__pycache__"
    blocked.touch()
    variables = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked))
    program = "import skdsf; print(skdsf.geometry.space_equally([[0, 0, 0], [1, 0, 0], [4, 0, 0]]))"
    output = subprocess.check_output(
        [sys.executable, "-c", program], cwd=tmp_path, env=os.environ | variables, text=True
    )
    assert "[2. 0. 0.]" in output
