import numpy as np
import pytest
from numpy.testing import assert_array_equal

from skdsf.feature_selection import _bit_matrix


@pytest.mark.parametrize("n_selected", [1, 7, 8, 9, 63, 64, 65, 511, 512, 608])
def test_sum_rows_matches_numpy(n_selected):
    n_rows, n_columns, rng = 608, 530, np.random.default_rng(n_selected)
    flags = np.zeros((n_columns, _bit_matrix.count_padded_rows(n_rows)), bool)
    flags[:, :n_rows] = rng.random((n_columns, n_rows)) < np.linspace(0, 1, n_columns)[:, None]
    matrix = _bit_matrix.transpose_bits(_bit_matrix.pack_columns(flags).T)
    selected = rng.permutation(n_rows)[:n_selected]
    rows = np.pad(selected, (0, _bit_matrix.GROUP_ROWS)).astype(np.uint32)
    sums = np.zeros(_bit_matrix.WORD_BITS * matrix.shape[1], np.uint32)
    _bit_matrix.sum_rows(matrix, rows, n_selected, _bit_matrix.allocate_sum_buffer(matrix), sums)
    assert_array_equal(sums[:n_columns], flags[:, selected].sum(axis=1))
