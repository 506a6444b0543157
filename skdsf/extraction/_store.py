"""Faces that are already extracted, for the extractors of one call to share."""

from collections.abc import Sequence
from typing import Any

import numpy as np


class FaceStore:
    """The `faces` of `scans`: an array for each key of extraction settings.

    A scan is looked up by identity, so no file is read, and the cache's size does not matter.
    """

    def __init__(self, scans: Sequence[Any], faces: dict[str, np.ndarray]) -> None:
        self.scans, self.faces = list(scans), faces
        self._rows = {_get_identity(scan): row for row, scan in enumerate(self.scans)}

    def get_faces(self, key: str, scans: Sequence[Any]) -> np.ndarray | None:
        """Return a copy of the faces of `scans`, or None unless all are stored under `key`."""
        rows = [self._rows.get(_get_identity(scan), -1) for scan in scans]
        return None if key not in self.faces or -1 in rows else self.faces[key][rows]

    def __reduce__(self) -> tuple:
        return FaceStore, (self.scans, self.faces)  # identities differ in another process


def _get_identity(scan: Any) -> str | int:
    return scan if isinstance(scan, str) else id(scan)
