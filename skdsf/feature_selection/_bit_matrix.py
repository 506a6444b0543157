"""Column sums of a bit matrix over any subset of its rows, by carry-save addition.

A row is `n_words` words, and column c is bit ``c // n_words`` of word ``c % n_words``. The loops
over words are then contiguous, and vectorised.
"""

import numpy as np
from numpy import uint32
from numpy.typing import NDArray

from skdsf.runtime import kernel

WORD_BITS = 32
VECTOR_WORDS = 16  # a row has a multiple of this, so that no loop has a scalar remainder
GROUP_ROWS = 8  # are added at once, to three bit planes and a carry


def count_padded_rows(n_rows: int) -> int:
    """Return the length of a packed column: whole words, of which the last bit is unused."""
    return (n_rows // WORD_BITS + 1) * WORD_BITS


def pack_columns(flags: NDArray[np.bool_]) -> NDArray[np.uint32]:
    """Pack (n_columns, n_padded_rows) flags into (n_columns, n_padded_rows / WORD_BITS) words."""
    return np.packbits(flags, axis=1, bitorder="little").view("<u4")


def transpose_bits(columns: NDArray[np.uint32]) -> NDArray[np.uint32]:
    """Return the bit matrix of packed `columns`, given as (n_packed_words, n_columns)."""
    n_words = -(-columns.shape[1] // (WORD_BITS * VECTOR_WORDS)) * VECTOR_WORDS
    padded = np.zeros((len(columns), WORD_BITS * n_words), np.uint32)
    padded[:, : columns.shape[1]] = columns
    matrix = padded.reshape(WORD_BITS * len(columns), n_words)
    _transpose_blocks(matrix)
    return matrix


def allocate_sum_buffer(matrix: NDArray[np.uint32]) -> NDArray[np.uint32]:
    """Return the `buffer` of `sum_rows`: three bit planes, the carries, and a row of zeros."""
    buffer = np.empty((len(matrix) // (GROUP_ROWS - 1) + 16, matrix.shape[1]), np.uint32)
    buffer[-1] = 0
    return buffer


@kernel
def sum_rows(
    matrix: np.ndarray, rows: np.ndarray, n_rows: int, buffer: np.ndarray, sums: np.ndarray
) -> None:
    """Add the first `n_rows` of `rows` of `matrix` to `sums`, overwriting `rows`.

    The last row of `matrix` is zero. Each pass leaves three bits of the sums, and a row of carries
    for each group of rows. The next pass adds those.
    """
    ones, twos, fours = buffer[0], buffer[1], buffer[2]
    source, scale, carry_row = matrix, 1, 3
    while n_rows:
        for w in range(len(ones)):
            ones[w] = twos[w] = fours[w] = 0
        for i in range(n_rows, n_rows + GROUP_ROWS):
            rows[i] = len(source) - 1
        n_groups = (n_rows + GROUP_ROWS - 1) // GROUP_ROWS
        for group in range(n_groups):
            i, carries = GROUP_ROWS * group, buffer[carry_row]
            r0, r1, r2, r3 = rows[i], rows[i + 1], rows[i + 2], rows[i + 3]
            r4, r5, r6, r7 = rows[i + 4], rows[i + 5], rows[i + 6], rows[i + 7]
            for w in range(len(ones)):
                one, a = _add_bits(ones[w], source[r0, w], source[r1, w])
                one, b = _add_bits(one, source[r2, w], source[r3, w])
                one, c = _add_bits(one, source[r4, w], source[r5, w])
                one, d = _add_bits(one, source[r6, w], source[r7, w])
                two, e = _add_bits(twos[w], a, b)
                two, f = _add_bits(two, c, d)
                fours[w], carries[w] = _add_bits(fours[w], e, f)
                ones[w], twos[w] = one, two
            rows[group] = carry_row
            carry_row += 1
        for bit in range(WORD_BITS):
            shift, column_sums = bit & 31, sums[bit * len(ones) :]
            for w in range(len(ones)):
                low, middle = ones[w] >> shift & 1, twos[w] >> shift & 1
                column_sums[w] += (low + 2 * middle + 4 * (fours[w] >> shift & 1)) * scale
        source, scale, n_rows = buffer, GROUP_ROWS * scale, n_groups if n_rows >= GROUP_ROWS else 0


@kernel
def _add_bits(a: np.uint32, b: np.uint32, c: np.uint32) -> tuple[np.uint32, np.uint32]:
    """Return the sums and the carries of three words' bits."""
    return uint32(a ^ b ^ c), uint32(a & b | (a ^ b) & c)


@kernel
def _transpose_blocks(matrix: np.ndarray) -> None:
    """Transpose the bits of each word column in each block of `WORD_BITS` rows."""
    for start in range(0, len(matrix), WORD_BITS):
        shift, mask = WORD_BITS // 2, 0xFFFF
        while shift:  # swap the off-diagonal submatrices of size `shift`
            for row in range(start, start + WORD_BITS):
                if not row & shift:
                    low, high = matrix[row], matrix[row + shift]
                    for w in range(len(low)):
                        difference = uint32((low[w] >> uint32(shift) ^ high[w]) & mask)
                        low[w] ^= difference << uint32(shift)
                        high[w] ^= difference
            shift //= 2
            mask ^= mask << shift
