"""The index of the rows, through stages of more than two dimensions."""

import copy
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import BaseEstimator, clone
from sklearn.compose import ColumnTransformer
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline, make_union
from sklearn.utils import get_tags

import skdsf
from skdsf import CurveCoordinates, DSFTransformer, FaceMeshExtractor, RadialCurveExtractor

pytestmark = pytest.mark.compiled

CLASSES = [getattr(skdsf, name) for name in skdsf.__all__ if name[0].isupper()]
TRANSFORMERS = [
    cls for cls in CLASSES if issubclass(cls, BaseEstimator) and hasattr(cls, "transform")
]
INDEX = pd.Index(np.random.default_rng(0).permutation(12))


@pytest.fixture(scope="module")
def table(faces):
    return pd.DataFrame({"scan": faces.scans, "age": faces.age}, INDEX)


@pytest.fixture
def indexed_curves(table):
    return RadialCurveExtractor(8, 20).set_output(transform="pandas").transform(table["scan"])


def build_branch(transformer):
    """Return a pipeline from scans to a table that contains `transformer`."""
    curve_steps = RadialCurveExtractor(8, 20), CurveCoordinates()
    inputs = get_tags(transformer).input_tags
    if inputs.two_d_array:
        return make_pipeline(*curve_steps, transformer)
    if isinstance(transformer, RadialCurveExtractor):
        return make_pipeline(transformer.set_params(n_curves=8, n_points=20), CurveCoordinates())
    if inputs.string:
        return make_pipeline(transformer, skdsf.MeshFeatures())
    takes_curves = "Curve" in type(transformer).__name__ or "curve" in transformer.__doc__[:80]
    return make_pipeline(curve_steps[0] if takes_curves else FaceMeshExtractor(), transformer)


def join_with_age(branch):
    return ColumnTransformer([("age", "passthrough", ["age"]), ("face", branch, "scan")])


def test_transformers_are_discovered():
    assert len(TRANSFORMERS) >= 7


@pytest.mark.parametrize("is_global", [False, True])
@pytest.mark.parametrize("container", ["pandas", "polars"])
@pytest.mark.parametrize("cls", TRANSFORMERS)
def test_transformer_keeps_rows_aligned(cls, container, is_global, table, faces):
    arguments = [[("bayes", GaussianNB())]] if cls is skdsf.MaxVoteFusion else []
    if cls is skdsf.NormativeModel:  # it takes the covariates too
        model = ColumnTransformer([("face", cls("age"), ["scan", "age"])])
    else:
        model = join_with_age(build_branch(cls(*arguments)))
    expected = clone(model).fit_transform(table, faces.sex)
    if container == "polars":
        table = pl.DataFrame({"scan": pl.Series(faces.scans, dtype=pl.Object), "age": faces.age})
    with config_context(transform_output=container if is_global else "default"):
        model.set_output(transform=None if is_global else container)
        output, tail = model.fit_transform(table, faces.sex), model.transform(table[5:])
    assert type(output) is type(table)
    assert list(output.columns) == list(model.get_feature_names_out())
    assert_allclose(output.to_numpy(), expected, atol=1e-4)
    assert_allclose(tail.to_numpy(), expected[5:], atol=1e-4)
    if container == "pandas":
        assert output.index.equals(INDEX)


def test_default_output_is_base_array(table):
    assert type(RadialCurveExtractor(8, 20).fit_transform(table["scan"])) is np.ndarray


def test_feature_union_and_cross_validation_keep_index(table, faces):
    union = make_union(DSFTransformer("sym"), CurveCoordinates())
    model = make_pipeline(join_with_age(make_pipeline(RadialCurveExtractor(8, 20), union)), Ridge())
    expected = cross_val_predict(model, table, faces.age, cv=2)
    model.set_output(transform="pandas")
    assert_allclose(cross_val_predict(model, table, faces.age, cv=2), expected, rtol=1e-4)


def test_pipeline_memory_distinguishes_indexes(table, tmp_path):
    model = make_pipeline(
        RadialCurveExtractor(8, 20), CurveCoordinates(), "passthrough", memory=str(tmp_path)
    ).set_output(transform="pandas")
    for index in INDEX, INDEX[::-1], INDEX:
        assert clone(model).fit_transform(table["scan"].set_axis(index)).index.equals(index)


def test_subclasses_keep_index(table):
    class ScaledExtractor(RadialCurveExtractor):
        def transform(self, X):
            return 2 * np.array(super().transform(list(X)))

    class FlatCoordinates(CurveCoordinates):
        def transform(self, X):
            return np.asarray(X).reshape(len(X), -1)

    model = make_pipeline(ScaledExtractor(8, 20), FlatCoordinates()).set_output(transform="pandas")
    assert model.fit_transform(table["scan"]).index.equals(INDEX)


def shuffle_in_place(curves):
    np.random.default_rng(0).shuffle(curves)
    return curves


def reverse_base_array(curves):
    np.asarray(curves)[:] = np.asarray(curves)[::-1].copy()
    return curves


def edit_in_place(curves):
    curves = curves.copy()
    curves[..., 0] *= -1
    curves += 1
    return curves


@pytest.mark.parametrize(
    ("operation", "keeps_order"),
    [
        (lambda x: x[::-1], False),
        (lambda x: x[[3, 1, 1], ...], False),
        (lambda x: x[np.arange(12) % 2 == 0], False),
        (lambda x: np.take(x, [5, 2], axis=0), False),
        (lambda x: np.roll(x, 1, axis=0), False),
        (lambda x: np.flip(x, 0), False),
        (lambda x: pickle.loads(pickle.dumps(x[::-1])), False),
        (shuffle_in_place, False),
        (reverse_base_array, False),
        (copy.deepcopy, True),
        (edit_in_place, True),
        (lambda x: x[:, [0, 2, 4], ::2], True),
        (lambda x: (x - x.mean(axis=0)).astype(float) @ np.eye(3)[::-1], True),
    ],
)
def test_index_follows_rows(indexed_curves, operation, keeps_order):
    rows = np.arange(12)
    if not keeps_order:
        rows = operation(rows)
    coordinates = CurveCoordinates().set_output(transform="pandas")
    assert_array_equal(coordinates.fit_transform(operation(indexed_curves)).index, INDEX[rows])


@pytest.mark.parametrize(
    "operation", [lambda x: x + x[::-1], lambda x: x.cumsum(axis=0), lambda x: x.swapaxes(0, 1)]
)
def test_index_is_dropped_from_mixed_rows(indexed_curves, operation):
    output = (
        CurveCoordinates().set_output(transform="pandas").fit_transform(operation(indexed_curves))
    )
    assert_array_equal(output.index, range(len(output)))
