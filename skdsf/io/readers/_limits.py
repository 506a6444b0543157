"""Size limits of the readers."""

from skdsf.surface import MAX_VERTICES

MAX_TRIANGLES = 2 * MAX_VERTICES
MAX_DECOMPRESSED_BYTES = 1_000_000_000
