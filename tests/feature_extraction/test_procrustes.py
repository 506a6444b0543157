import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError

from skdsf import Procrustes
from skdsf.geometry import centroid_size


@pytest.fixture
def meshes():
    rng = np.random.default_rng(0)
    shapes = rng.normal(0, 30, (40, 3)) + rng.normal(size=(10, 40, 3))
    return (shapes * rng.uniform(0.8, 1.2, (10, 1, 1))).astype(np.float32)


@pytest.mark.parametrize("scale", [True, False])
def test_procrustes_round_trips_in_mm(meshes, scale):
    model = Procrustes(scale).fit(meshes)
    table, sizes = model.transform(meshes), centroid_size(meshes)
    assert table.dtype == np.float32
    restored = model.inverse_transform(table)
    assert_allclose(centroid_size(restored), sizes.mean() if scale else sizes, rtol=1e-5)
    assert_allclose(restored.mean(axis=0), model.mean_, atol=0.1)
    assert_allclose(model.transform(restored), table, atol=1e-3)


def test_procrustes_rows_are_independent(meshes):
    before = meshes.copy()
    model = Procrustes().fit(meshes[:5])
    assert_allclose(model.transform(meshes)[7], model.transform(meshes[7:8])[0], atol=1e-4)
    assert_array_equal(meshes, before)


def test_procrustes_names_columns(meshes):
    table = Procrustes().set_output(transform="pandas").fit_transform(meshes)
    assert list(table.columns[2:4]) == ["vertex0_z", "vertex1_x"]


def test_procrustes_rejects_invalid_input(meshes):
    with pytest.raises(NotFittedError):
        Procrustes().transform(meshes)
    with pytest.raises(ValueError, match="FaceMeshExtractor"):
        Procrustes().fit(["a.ply", "b.ply"])
    with pytest.raises(ValueError, match="scale"):
        Procrustes("no").fit(meshes)
    with pytest.raises(ValueError, match=r"\(39, 3\), but the target \(40, 3\)"):
        Procrustes().fit(meshes).transform(meshes[:, 1:])
    with pytest.raises(ValueError, match="120 columns"):
        Procrustes().fit(meshes).inverse_transform(np.ones((1, 9)))
