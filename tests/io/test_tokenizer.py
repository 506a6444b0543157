from itertools import takewhile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from skdsf.io.readers._tokenizer import tokenize

DECIMALS = st.from_regex(r"[-+]?[0-9]{0,25}[.,]?[0-9]{0,25}([eE][-+]?[0-9]{1,2})?", fullmatch=True)
WORDS = st.text("-+.,1e#v", min_size=1, max_size=2) | st.sampled_from(["1.2.3", "1e+", "1/2"])
SEPARATORS = st.sampled_from([" ", "\t", "  ", "\n", "\r\n", "\r", " \n\n "])


def tokenize_reference(text):
    def parse_number(token):
        try:
            return float(token.replace(",", "."))
        except ValueError:
            return np.nan

    lines = [takewhile(lambda token: token[0] != "#", line.split()) for line in text.splitlines()]
    return list(filter(None, ([parse_number(token) for token in line] for line in lines)))


@settings(max_examples=150)
@given(st.lists(st.tuples(DECIMALS | WORDS, SEPARATORS), max_size=12))
def test_tokenize_matches_reference_implementation(pairs):
    text = "".join(token + separator for token, separator in pairs).rstrip()
    lines, expected = tokenize(text.encode()), tokenize_reference(text)
    assert lines.sizes.tolist() == [len(line) for line in expected]
    assert_allclose(lines.values, [x for line in expected for x in line], rtol=1e-15)
    assert_array_equal(lines.is_word, np.isnan(lines.values))


def test_tokenize_parses_15_digits_exactly():
    tokens = [f"{x:.15g}" for x in np.random.default_rng(0).normal(0, 100, 1000)]
    assert tokenize(" ".join(tokens).encode()).values.tolist() == [float(x) for x in tokens]


@pytest.mark.parametrize("token", [b"nan", b"-NaN(ind)", b"+Inf", b"infinity", b"1.#QNAN"])
def test_tokenize_treats_nan_and_inf_as_numeric(token):
    lines = tokenize(token)
    assert (np.isnan(lines.values).tolist(), lines.is_word.tolist()) == ([True], [False])
