"""evaluate, permutation_test, train and predict_table, with subclasses and with covariates."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV, cross_val_predict
from sklearn.pipeline import Pipeline, make_pipeline, make_union
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import skdsf
from skdsf import (
    CurveCoordinates,
    FaceMeshExtractor,
    MeshFeatures,
    RadialCurveExtractor,
    ScanError,
    Study,
    SubjectRidgeClassifier,
    evaluate,
    predict_table,
    train,
)
from skdsf.evaluation import permutation_test
from skdsf.extraction import FaceStore
from skdsf.feature_extraction import _curves

pytestmark = pytest.mark.compiled

ROWS = np.arange(12)
FOLDS = [(ROWS[k != ROWS % 3], ROWS[k == ROWS % 3]) for k in range(3)]


class ScaledCurves(RadialCurveExtractor):
    def __init__(self, factor=0.1):
        super().__init__(8, 20)
        self.factor = factor

    def transform(self, X):
        return self.factor * super().transform(X)


class StandardisedMeshes(FaceMeshExtractor):
    def fit(self, X, y=None):
        self.std_ = super().transform(X).std(axis=0)
        return self

    def transform(self, X):
        return (super().transform(X) / (1 + self.std_))[:, ::50, 2]


class CentredFeatures(MeshFeatures):
    def fit(self, X, y=None):
        self.mean_ = super().transform(X).mean(axis=0)
        return self

    def transform(self, X):
        return np.abs(super().transform(X) - self.mean_)


class NegatedPipeline(Pipeline):
    def decision_function(self, X):
        return -super().decision_function(X)


class ReversedPipeline(Pipeline):
    def fit(self, X, y):
        return super().fit(X, y[::-1])


def build_curve_steps():
    return RadialCurveExtractor(8, 20), CurveCoordinates(), RidgeClassifier()


MODELS = {
    "transform": lambda _: make_pipeline(ScaledCurves(), *build_curve_steps()[1:]),
    "fit": lambda _: make_pipeline(StandardisedMeshes(), RidgeClassifier()),
    "features": lambda _: make_pipeline(FaceMeshExtractor(), CentredFeatures(), RidgeClassifier()),
    "pipeline_predict": lambda _: NegatedPipeline(make_pipeline(*build_curve_steps()).steps),
    "pipeline_fit": lambda _: ReversedPipeline(make_pipeline(*build_curve_steps()).steps),
    "passthrough": lambda _: make_pipeline("passthrough", *build_curve_steps()),
    "memory": lambda path: make_pipeline(*build_curve_steps(), memory=str(path)),
    "pandas": lambda _: make_pipeline(*build_curve_steps()).set_output(transform="pandas"),
}


@pytest.mark.parametrize("name", MODELS)
def test_results_match_plain_fit(name, faces, tmp_path):
    model, data = MODELS[name](tmp_path), (faces.scans, faces.sex, faces.subjects)
    held_out = cross_val_predict(model, *data[:2], cv=FOLDS, method="decision_function")
    result = evaluate(model, *data, cv=FOLDS)
    assert_allclose(result.predictions["score"], held_out, atol=1e-4)
    score = permutation_test(model, *data, cv=FOLDS, n_permutations=1).score
    assert score == pytest.approx(result.scores.loc["balanced_accuracy", "estimate"])

    expected = clone(model).fit(*data[:2]).decision_function(faces.scans)
    table = predict_table(train(model, *data), faces.scans)
    assert_allclose(table["score"], expected, atol=1e-4)
    assert table["range_distance"].between(0, 4.5).all()
    with pytest.raises(ScanError, match="skip_bad"):
        train(model, [*faces.scans[:-1], "absent.ply"], *data[1:])


def test_train_calls_nested_pipeline_subclass(make_table):
    class ZeroPipeline(Pipeline):
        def fit_transform(self, X, y=None, **params):
            return 0 * super().fit_transform(X, y, **params)

    model = make_pipeline(ZeroPipeline([("cfs", skdsf.CFSSelector())]), RidgeClassifier())
    assert not train(model, *make_table(20, signal=3))[-1].coef_.any()


def build_table_model(scan_column="scan", **options):
    branches = [
        (
            "face",
            make_pipeline(RadialCurveExtractor(8, 20), make_union(CurveCoordinates())),
            scan_column,
        ),
        ("age", StandardScaler(), ["age"]),
        ("site", OneHotEncoder(sparse_output=False, handle_unknown="ignore"), ["site"]),
    ]
    return make_pipeline(ColumnTransformer(branches, **options), RidgeClassifier())


@pytest.fixture
def table(faces):
    columns = {"age": faces.age, "scan": faces.scans, "site": list("aabb" * 3)}
    return pd.DataFrame(columns, np.random.default_rng(0).permutation(12))


def to_polars(table):
    scans = pl.Series(list(table["scan"]), dtype=pl.Object)
    return pl.DataFrame({"age": list(table["age"]), "scan": scans, "site": list(table["site"])})


@pytest.mark.parametrize("container", ["pandas", "polars"])
@pytest.mark.parametrize("scan_column", ["scan", [1]])
def test_table_matches_plain_fit_without_bad_row(table, faces, container, scan_column, tmp_path):
    model = build_table_model(scan_column).set_output(transform=container)
    usable, y = ROWS != 4, faces.sex
    table.iloc[4, 1] = "absent.ply"
    X = table if container == "pandas" else to_polars(table)
    labels, subjects = (y, faces.subjects) if X is table else map(pl.Series, (y, faces.subjects))
    with pytest.raises(ScanError, match=r"absent\.ply"):
        evaluate(model, X, labels, subjects)

    result = evaluate(model, X, labels, subjects, cv=FOLDS, skip_bad=True)
    rows = FOLDS[0][0][FOLDS[0][0] != 4]
    expected = clone(model).fit(table.iloc[rows], y[rows]).decision_function(table[::3])
    assert_allclose(result.predictions.query("fold == 0")["score"], expected, atol=1e-4)
    assert result.accuracy_by(table["site"]).index.tolist() == ["a", "b"]

    skdsf.save_model(train(model, X, labels, subjects, skip_bad=True), tmp_path / "model")
    predictions = predict_table(skdsf.load_model(tmp_path / "model"), X, skip_bad=True)
    expected = model.fit(table[usable], y[usable]).decision_function(table[usable])
    assert_allclose(predictions["score"][usable], expected, atol=1e-4)
    assert_array_equal(predictions["range_distance"].notna(), usable)
    assert_array_equal(predictions.index, table.index if X is table else ROWS)


@pytest.mark.parametrize("scan_column", ["scan", "file", make_column_selector("file")])
def test_study_supplies_columns_without_target(table, faces, scan_column):
    labels = table.drop(columns="scan").assign(subject=faces.subjects, sex=faces.sex, weight=ROWS)
    study, original = Study(faces.scans, labels, target="sex"), build_table_model()
    model = build_table_model(scan_column, remainder="passthrough")
    original[0].set_params(remainder="passthrough")
    expected = original.fit(table.assign(weight=ROWS), faces.sex)
    fitted = train(model, study=study)
    scores = expected.decision_function(table.assign(weight=ROWS))
    assert_allclose(predict_table(fitted, study)["score"], scores, atol=1e-4)
    assert "scan" not in study.table


def test_table_scans_are_extracted_once(table, faces, monkeypatch):
    monkeypatch.setenv("SKDSF_CACHE_MB", "0")
    calls, slice_face = [], _curves.slice_face
    monkeypatch.setattr(
        _curves, "slice_face", lambda *a, **k: calls.append(1) or slice_face(*a, **k)
    )
    model = GridSearchCV(build_table_model(), {"ridgeclassifier__alpha": [1, 2]}, cv=2)
    evaluate(model, table, faces.sex, faces.subjects, cv=FOLDS)
    assert len(calls) == 12


def test_face_store_finds_scans_after_pickling(faces, curves):
    job = FaceStore(faces.scans, {"key": curves}), faces.scans[::-2]
    store, scans = pickle.loads(pickle.dumps(job))
    assert_array_equal(store.get_faces("key", scans), curves[::-2])
    assert store.get_faces("key", faces.scans) is None


def test_table_rejects_duplicate_subject(table, faces):
    table.iloc[0, 1] = faces.scans[1]
    with pytest.raises(ScanError, match="subject"):
        train(build_table_model(), table, faces.sex, faces.subjects)


def test_invalid_columns_are_rejected(table, faces):
    data = faces.sex, faces.subjects
    study = Study(faces.scans, table.assign(subject=faces.subjects), target="site")
    for model, arguments, message in [
        (build_table_model(), (faces.scans, *data), "Pass a DataFrame"),
        (build_table_model(), (table.drop(columns="age"), *data), r"columns \['age'\]"),
        (build_table_model(["scan", "age"]), (table, *data), "one column of scans"),
        (make_pipeline(*build_curve_steps()), (table, *data), "name it in a ColumnTransformer"),
        (build_table_model(), (study,), "is the target"),
        (build_table_model(1), (study,), "by name"),
    ]:
        with pytest.raises(ValueError, match=message):
            train(model, *arguments)


def test_train_accepts_feature_table(make_table):
    X, y, subjects = make_table(8)
    table = pl.DataFrame(X)
    fitted = train(SubjectRidgeClassifier(), table, y, subjects)
    assert_allclose(fitted.coef_, SubjectRidgeClassifier().fit(X, y, subjects).coef_, atol=1e-6)
    assert len(evaluate(RidgeClassifier(), table, y, subjects, cv=2).predictions) == len(y)
