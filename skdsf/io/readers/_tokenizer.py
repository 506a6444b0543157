"""The tokenizer shared by all text formats."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from skdsf.io.readers._validation import FormatError
from skdsf.runtime import kernel

_LF, _CR, _SPACE, _HASH, _PLUS, _COMMA, _MINUS, _POINT, _SLASH, _ZERO, _NINE = b"\n\r #+,-./09"
_A, _E, _F, _I, _N = b"aefin"
_LOWER_CASE = 32  # the bit that makes an ASCII letter lower case
_OVERFLOW = 309  # the first power of ten that is infinite as a double
_POWERS_OF_TEN = np.array([float(f"1e{exponent}") for exponent in range(_OVERFLOW + 1)])


class Lines(NamedTuple):
    """The tokens of a text, by line. Blank lines and ``#`` comments are omitted."""

    text: bytes
    values: np.ndarray  # (n_tokens,)
    is_word: np.ndarray  # (n_tokens,): the token is not numeric, and its value is NaN
    starts: np.ndarray  # (n_lines,): index of the line's first token
    sizes: np.ndarray  # (n_lines,): token count
    offsets: np.ndarray  # (n_lines,): byte offset in the text

    def select(self, selector: slice | np.ndarray) -> Lines:
        """Return the lines that `selector` indexes."""
        starts, sizes, offsets = self.starts[selector], self.sizes[selector], self.offsets[selector]
        return self._replace(starts=starts, sizes=sizes, offsets=offsets)

    def match_prefix(self, prefix: bytes) -> np.ndarray:
        """Return a mask of lines starting with `prefix`, ignoring case and type of whitespace."""
        characters = np.frombuffer(self.text, np.uint8)
        matches = np.ones(len(self.offsets), bool)
        for position, expected in enumerate(prefix):
            actual = characters.take(self.offsets + position, mode="clip")
            matches &= actual <= _SPACE if expected == _SPACE else actual | _LOWER_CASE == expected
        return matches

    def get_points(self, columns: ArrayLike) -> np.ndarray:
        """Return the numbers in three `columns` of each line."""
        columns = np.asarray(columns)
        self.check_rows(self.sizes > columns.max(), "three coordinates")
        positions = self.starts[:, None] + columns
        self.check_rows(~self.is_word[positions], "three coordinates")
        return self.values[positions]

    def get_line(self, index: int) -> bytes:
        """Return the text of a line, truncated to 1,000 bytes."""
        offset = self.offsets[index]
        return self.text[offset : offset + 1000].splitlines()[0]

    def check_rows(self, is_valid: np.ndarray, expected: str) -> None:
        """Raise for the first line whose row in `is_valid` is not all true."""
        if not is_valid.all():
            index = np.nonzero(~is_valid)[0][0]
            number = 1 + max(self.text.count(end, 0, self.offsets[index]) for end in (_LF, _CR))
            line = self.get_line(index)[:80].decode(errors="replace")
            raise FormatError(
                f"line {number} should contain {expected}, but is {line!r}. "
                "Correct it or, if the file is truncated, copy or export it again."
            )


def tokenize(text: bytes, start: int = 0, *, slashes: bool = False) -> Lines:
    """Split ``text[start:]`` at whitespace, and parse its numbers.

    The decimal mark is a point or a comma. With `slashes`, ``1/2/3`` is the number 1.
    """
    characters = np.frombuffer(text, np.uint8)
    max_tokens = 1 + np.count_nonzero(characters <= _SPACE)
    max_lines = 2 + np.count_nonzero(characters == _LF) + np.count_nonzero(characters == _CR)
    values, is_word = np.empty(max_tokens), np.empty(max_tokens, bool)
    starts, offsets = np.empty((2, max_lines), np.int64)
    n_lines = _fill_tokens(characters, start, slashes, values, is_word, starts, offsets)
    n_tokens, sizes = starts[n_lines], np.diff(starts[: n_lines + 1])
    values, is_word = values[:n_tokens], is_word[:n_tokens]
    return Lines(text, values, is_word, starts[:n_lines], sizes, offsets[:n_lines])


@kernel
def _fill_tokens(
    text: np.ndarray,
    cursor: int,
    slashes: bool,
    values: np.ndarray,
    is_word: np.ndarray,
    starts: np.ndarray,
    offsets: np.ndarray,
) -> int:
    """Fill in the arrays of `Lines` from ``text[at:]``, and return the number of lines."""
    end, n_tokens, n_lines, new_line = len(text), 0, 0, True
    while cursor < end:
        if text[cursor] <= _SPACE:
            new_line |= text[cursor] == _LF or text[cursor] == _CR
            cursor += 1
            continue
        if text[cursor] == _HASH:
            while cursor < end and text[cursor] != _LF and text[cursor] != _CR:
                cursor += 1
            continue
        if new_line:
            starts[n_lines], offsets[n_lines], new_line = n_tokens, cursor, False
            n_lines += 1

        sign = -1.0 if text[cursor] == _MINUS else 1.0
        if text[cursor] == _MINUS or text[cursor] == _PLUS:
            cursor += 1
        mantissa, exponent, has_digits, has_point = 0, 0, False, False
        while cursor < end:
            if _ZERO <= text[cursor] <= _NINE:
                has_digits = True
                if mantissa < 10**17:  # further digits are below a double's precision
                    mantissa = 10 * mantissa + int(text[cursor]) - _ZERO
                    exponent -= has_point
                else:
                    exponent += not has_point
            elif not has_point and (text[cursor] == _POINT or text[cursor] == _COMMA):
                has_point = True
            else:
                break
            cursor += 1
        if has_digits and cursor + 1 < end and text[cursor] | _LOWER_CASE == _E:
            power, power_sign, has_digits = 0, -1 if text[cursor + 1] == _MINUS else 1, False
            cursor += 2 if text[cursor + 1] == _MINUS or text[cursor + 1] == _PLUS else 1
            while cursor < end and _ZERO <= text[cursor] <= _NINE:
                power, has_digits = min(10 * power + int(text[cursor]) - _ZERO, 9999), True
                cursor += 1
            exponent += power_sign * power

        tail = cursor
        while cursor < end and text[cursor] > _SPACE:
            cursor += 1
        value, word = np.nan, True
        if has_digits and (tail == cursor or (slashes and text[tail] == _SLASH)):
            scale = float(_POWERS_OF_TEN[min(abs(exponent), _OVERFLOW)])
            value, word = sign * (mantissa / scale if exponent < 0 else mantissa * scale), False
        elif cursor - tail >= 3:
            # Missing coordinates are written nan, inf, -nan(ind), 1.#QNAN and so on.
            a, b = text[tail] | _LOWER_CASE, text[tail + 1] | _LOWER_CASE
            c = text[tail + 2] | _LOWER_CASE
            is_nan_or_inf = (a == _N and b == _A and c == _N) or (a == _I and b == _N and c == _F)
            word = not (is_nan_or_inf or (has_point and text[tail] == _HASH))
        values[n_tokens], is_word[n_tokens] = value, word
        n_tokens += 1
    starts[n_lines] = n_tokens
    return n_lines
