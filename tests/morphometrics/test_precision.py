import tracemalloc

import numpy as np
from numpy.testing import assert_allclose

import skdsf
from skdsf.morphometrics._precision import combine_rows


def test_combine_rows_is_double_precision_without_double_copy():
    rng = np.random.default_rng(0)
    table, weights = rng.standard_normal((500, 20_000), np.float32), rng.normal(size=(2, 500))
    tracemalloc.start()
    actual = combine_rows(weights, table)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < table.nbytes / 2
    assert_allclose(actual, weights @ table.astype(float), rtol=0, atol=1e-11)


def test_centring_leaves_no_component_of_rounding_error(draw_meshes, mesh_study):
    study = mesh_study(draw_meshes(6), {"age": range(20, 26)})
    assert len(skdsf.analyze(study, "age", n_permutations=1).explained) == 5
