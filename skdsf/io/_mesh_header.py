"""The PLY comments in which an exported face mesh keeps its mask and its scan's metrics.

A line is ``comment skdsf NAME VALUE``. Those named ``estimated`` list zero-based, inclusive ranges
of vertices, such as ``0-12``. Any other value is JSON.
"""

import json
import re
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from skdsf.io.writers import write_mesh
from skdsf.surface import Scan

_COMMENT = re.compile(rb"(?m)^comment skdsf (\w+) (.*?)\r?$")
_MASK_NAME = "estimated"
_LINE_WIDTH = 200  # some PLY readers have a line buffer of 256 bytes


def write_registered_mesh(
    path: Path, mesh: Scan, measured: np.ndarray, metrics: Mapping[str, Any]
) -> None:
    """Write `mesh` as `write_mesh` does, with the comments."""
    bounds = np.flatnonzero(np.diff(measured, prepend=True, append=True)).reshape(-1, 2)
    ranges = " ".join(f"{start}-{stop - 1}" for start, stop in bounds)
    entries = [(name, json.dumps(value)) for name, value in metrics.items()]
    lines = textwrap.wrap(ranges, _LINE_WIDTH, break_on_hyphens=False)
    entries += [(_MASK_NAME, line) for line in lines]
    comments = "".join(f"comment skdsf {name} {value}\n" for name, value in entries)
    write_mesh(path, mesh)
    path.write_bytes(path.read_bytes().replace(b"element ", f"{comments}element ".encode(), 1))


def parse_mesh_comments(data: bytes, n_vertices: int) -> tuple[np.ndarray, dict[str, Any]]:
    """Return the mask of measured vertices, and the metrics, in the bytes of any mesh file."""
    measured, metrics = np.ones(n_vertices, bool), {}
    header = data[: data.find(b"end_header")] if data.startswith(b"ply") else b""
    for name, value in _COMMENT.findall(header):
        if name.decode() != _MASK_NAME:
            metrics[name.decode()] = json.loads(value)
            continue
        for first, last in re.findall(rb"(\d+)-(\d+)", value):
            measured[int(first) : int(last) + 1] = False
    return measured, metrics
