"""Simulated faces, and loaders for directories of scans."""

from skdsf.labels import find_scans

from ._collections import load_bosphorus, load_bu3dfe, load_frgc
from ._corrections import copy_user_columns, copy_user_edits, correct_scans
from ._guides import add_guides
from ._loading import LabelError, load_scans
from ._simulation import make_faces

__all__ = [
    "LabelError",
    "add_guides",
    "correct_scans",
    "find_scans",
    "load_bosphorus",
    "load_bu3dfe",
    "load_frgc",
    "load_scans",
    "make_faces",
]
