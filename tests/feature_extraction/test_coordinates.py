import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skdsf import CurveCoordinates
from skdsf.geometry import warp_curves

pytestmark = pytest.mark.compiled


def as_faces(model, curves):
    return model.inverse_transform(model.fit_transform(curves))


def mirror_faces(curves):
    return np.roll(curves[:, ::-1], 1, axis=1) * [-1, 1, 1]


def test_coordinates_round_trip(curves):
    model = CurveCoordinates().set_output(transform="pandas")
    table = model.fit_transform(curves)
    assert_array_equal(table["curve3_point7_y"], curves[:, 3, 7, 1])
    assert_array_equal(model.inverse_transform(table), curves)


def test_pooling_averages_neighbours(curves):
    pooled = as_faces(CurveCoordinates((8, 12)), curves)
    assert_allclose(pooled[:, 0, 1], curves[:, [-1, 0, 1], 5:10].mean(axis=(1, 2)), atol=1e-4)
    assert as_faces(CurveCoordinates((500, 500), asymmetry=0.9), curves).shape == curves.shape


@pytest.mark.parametrize("grid", [(3, 1), (7, 11), (23, 59)])
def test_pooling_preserves_mean_and_symmetry(curves, grid):
    pooled = as_faces(CurveCoordinates(grid), curves)
    assert_allclose(pooled.mean(axis=(1, 2)), curves.mean(axis=(1, 2)), atol=1e-3)
    assert_allclose(
        as_faces(CurveCoordinates(grid), mirror_faces(curves)), mirror_faces(pooled), atol=1e-3
    )


@pytest.mark.parametrize("factor", [0, 0.25])
def test_asymmetry_is_scaled(curves, factor):
    actual = as_faces(CurveCoordinates(asymmetry=factor), curves)
    assert_allclose(
        actual - mirror_faces(actual), factor * (curves - mirror_faces(curves)), atol=1e-4
    )
    assert_allclose(actual + mirror_faces(actual), curves + mirror_faces(curves), atol=1e-4)


def test_elastic_matching_inverts_warp(curves):
    t = np.linspace(0, 1, curves.shape[2])
    warped = warp_curves(curves[:1], t + 0.05 * np.sin(np.pi * t))
    model = CurveCoordinates(elastic=True).fit(curves[:1])
    before, after = (
        np.abs(x - curves[0].ravel()).mean() for x in (warped.ravel(), model.transform(warped))
    )
    assert after < 0.3 * before


@pytest.mark.parametrize(
    ("name", "value"),
    [("grid", 5), ("grid", (2, 5)), ("grid", (5, 0)), ("asymmetry", 2), ("asymmetry", np.nan)],
)
def test_coordinates_reject_invalid_parameters(curves, name, value):
    with pytest.raises(ValueError, match=name):
        CurveCoordinates(**{name: value}).fit(curves)
