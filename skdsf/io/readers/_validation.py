"""Exceptions and bounds checks of the readers."""

import numpy as np

from skdsf.io.readers._limits import MAX_TRIANGLES


class FormatError(Exception):
    """Invalid file content; `read_scan` adds the file name to the message."""


class TruncationError(FormatError):
    """A file that ends within `section`."""

    def __init__(self, section: str) -> None:
        super().__init__(f"the file is truncated in its {section}. Copy or export it again.")


class GaussianSplatError(FormatError):
    """A radiance field, whose points are the centres of translucent blobs."""

    def __init__(self) -> None:
        super().__init__(
            "the file is a Gaussian splat, whose points do not lie on the skin. "
            "Export a mesh from the program that created it."
        )


def check_count(count: float, unit: str, limit: int = MAX_TRIANGLES) -> int:
    """Return a declared `count` as an int, or raise before allocation if it exceeds `limit`."""
    if count > limit:
        raise FormatError(
            f"the file has {count:,.0f} {unit}, and the limit is {limit:,}. "
            "Decimate the mesh or, if that count is wrong, export it again."
        )
    return int(count)


def check_indices(values: np.ndarray, n_vertices: int) -> np.ndarray:
    """Return `values` as int32 indices, or raise unless all are in ``range(n_vertices)``."""
    if values.dtype in (np.int32, np.uint32):  # as uint32, a negative index is out of range
        in_range = values.view(np.uint32).max(initial=0) < n_vertices or values.size == 0
        values = values.view(np.int32)
    else:
        in_range = values.size == 0 or (values.min() >= 0 and values.max() < n_vertices)
    if not in_range or (values.dtype.kind == "f" and (values != np.floor(values)).any()):
        raise FormatError(f"invalid face index for {n_vertices:,} vertices. Export it again.")
    return values.astype(np.int32, copy=False)
