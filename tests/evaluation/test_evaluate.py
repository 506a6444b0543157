import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    GroupShuffleSplit,
    KFold,
    LeaveOneGroupOut,
    PredefinedSplit,
    cross_val_predict,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skdsf import DSFTransformer, MaxVoteFusion, RadialCurveExtractor, SDGroupedForest, io
from skdsf.evaluation import evaluate, predict_table
from skdsf.io import write_mesh


class SubjectSpy(ClassifierMixin, BaseEstimator):
    """Asserts that `groups` equals the first column of X, and that test subjects are unseen."""

    def __init__(self, n_jobs=None):
        self.n_jobs = n_jobs

    def fit(self, X, y, groups=None):
        assert_array_equal(groups, X[:, 0])
        self.classes_, self.train_groups_ = np.unique(y), np.unique(groups)
        return self

    def predict(self, X):
        assert not np.isin(X[:, 0], self.train_groups_).any()
        return self.classes_[np.full(len(X), self.n_jobs is None, dtype=int)]


def test_evaluate_matches_cross_val_predict(make_table):
    X, y, subjects = make_table(12)
    order = np.random.default_rng(0).permutation(len(y))
    X, y, subjects = X[order], y[order], subjects[order]
    model = make_pipeline(StandardScaler(), "passthrough", GaussianNB())
    result = evaluate(model, X, y, subjects, cv=LeaveOneGroupOut())
    votes = cross_val_predict(
        model, X, y, groups=subjects, cv=LeaveOneGroupOut(), method="predict_proba"
    )
    table = result.predictions
    assert_allclose(table[["vote_F", "vote_M"]], votes)
    assert_allclose(table["sd_magnitude"], votes.max(axis=1))
    assert_array_equal(table["predicted"], result.classes[votes.argmax(axis=1)])
    assert_array_equal(table[["subject", "fold"]], np.c_[subjects, subjects])
    assert result.accuracy == np.mean(table["predicted"] == y)
    assert not hasattr(model[-1], "classes_")


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("cv", [None, 3, GroupKFold(3)])
def test_evaluate_routes_groups_and_separates_subjects(make_table, cv, routing):
    _, y, subjects = make_table(6)
    with config_context(enable_metadata_routing=routing):
        result = evaluate(make_pipeline(SubjectSpy()), subjects[:, None], y, subjects, cv=cv)
    assert len(result.predictions) == len(y)
    assert result.votes is None
    assert list(result.scores.index) == ["accuracy", "balanced_accuracy"]


@pytest.mark.parametrize("cv", [None, 5])
def test_evaluate_scores_identity_model_at_chance(make_table, cv):
    X, y, subjects = make_table(60, signal=0)
    _, low, high = evaluate(KNeighborsClassifier(1), X, y, subjects, cv=cv).scores.loc["accuracy"]
    assert low < 0.5 < high < 0.8


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("cv", [None, 5, 99])
def test_evaluate_scores_majority_classifier_at_chance(n_classes, cv):
    subjects = np.arange(24) // 2
    data = np.zeros((24, 1)), subjects % n_classes, subjects
    result = evaluate(DummyClassifier(), *data, cv=cv)
    assert_allclose(result.scores["estimate"], [1 / n_classes, 1 / n_classes, 0.5])
    assert result.predictions["fold"].nunique() == min(cv or 12, 12)
    assert evaluate(DummyClassifier(), *data, cv=LeaveOneGroupOut()).accuracy == 0


def test_folds_are_stratified_and_seeded(make_table):
    X, y, subjects = make_table(20)
    first, repeated, reseeded = (
        evaluate(GaussianNB(), X, y, subjects, cv=5, random_state=seed).predictions
        for seed in (0, 0, 1)
    )
    assert (pd.crosstab(first["fold"], first["label"]) == 6).all(axis=None)
    assert first.equals(repeated)
    assert not first["fold"].equals(reseeded["fold"])


def test_parallel_folds_match_serial_and_disable_nested_threads(make_table, capsys):
    X, y, subjects = make_table(12)
    model = SDGroupedForest(random_state=0)
    serial = evaluate(model, X, y, subjects, cv=3)
    assert not capsys.readouterr().err
    parallel = evaluate(model, X, y, subjects, cv=3, n_jobs=2, progress=True)
    assert "3/3" in capsys.readouterr().err
    assert serial.predictions.equals(parallel.predictions)
    spy_result = evaluate(SubjectSpy(n_jobs=8), subjects[:, None], y, subjects, cv=3, n_jobs=2)
    assert (spy_result.predictions["predicted"] == "M").all()


@pytest.mark.compiled
def test_evaluate_reads_files_once_and_reports_views(repeat_faces, tmp_path, monkeypatch):
    paths = [tmp_path / f"{k}.ply" for k in range(len(repeat_faces.scans))]
    for path, scan in zip(paths, repeat_faces.scans, strict=True):
        write_mesh(path, scan)
    monkeypatch.setenv("SKDSF_CACHE_MB", "0")
    calls, read = [], io.read_bytes
    monkeypatch.setattr(io, "read_bytes", lambda path: calls.append(path) or read(path))
    views = {
        mode: make_pipeline(DSFTransformer(mode), SDGroupedForest(random_state=0))
        for mode in ("avg", "sym")
    }
    extractor = RadialCurveExtractor(12, 12)
    model = make_pipeline(extractor, MaxVoteFusion(list(views.items())))
    result = evaluate(
        model, pd.DataFrame({"file": paths}), repeat_faces.sex, repeat_faces.subjects, cv=2
    )
    assert len(calls) == len(paths)
    assert list(result.predictions["scan"]) == list(map(str, paths))
    assert result.views == ("avg", "sym")
    single_view = evaluate(
        views["sym"], extractor.transform(paths), repeat_faces.sex, repeat_faces.subjects, cv=2
    )
    for column in "predicted", "sd_magnitude":
        assert_array_equal(result.predictions[f"{column}_sym"], single_view.predictions[column])


def test_evaluate_reports_sd_magnitude_of_search(make_table):
    X, y, subjects = make_table(60)
    train, test = np.arange(120), np.arange(120, 180)
    model = SDGroupedForest(random_state=0)
    search = GridSearchCV(model, {"strategy": ["low"]}, cv=GroupKFold(2))
    result = evaluate(search, X, y, subjects, cv=[(train, test)])
    model.set_params(strategy="low").fit(X[train], y[train], subjects[train])
    assert_array_equal(result.predictions.index, test)
    assert_allclose(result.predictions["sd_magnitude"], model.sd_magnitude(X[test]))
    assert_allclose(result.votes, model.predict_proba(X[test]))


@pytest.mark.parametrize(
    "labels",
    [[True, False], [7, -1], [2.0, 1.0], ["b", "a"], pd.Categorical(["b", "a"], ["b", "c", "a"])],
)
@pytest.mark.parametrize("wrap", [lambda y: y, list, pd.Series, pd.DataFrame])
def test_evaluate_accepts_any_label_type(make_table, labels, wrap):
    X, y, subjects = make_table(6)
    renamed = wrap(pd.Series(labels).to_numpy()[(y == "F").astype(int)])
    result = evaluate(GaussianNB(), X, renamed, [f"s{k}" for k in subjects], cv=2)
    expected = evaluate(GaussianNB(), X, y, subjects, cv=2)
    assert_allclose(result.votes, expected.votes)
    assert result.accuracy == expected.accuracy


def test_evaluate_matches_rows_by_position(make_table):
    X, y, subjects = make_table(8)
    names = [f"row{k}" for k in range(len(y))]
    expected = evaluate(RidgeClassifier(solver="lsqr", tol=1e-12), X, y, subjects, cv=2)
    for table in X.tolist(), sparse.coo_array(X), pd.DataFrame(X, names):
        model = RidgeClassifier(solver="lsqr", tol=1e-12)
        result = evaluate(model, table, pd.Series(y, names[::-1]), subjects, cv=2)
        assert_allclose(result.votes, expected.votes, atol=1e-6)
    assert list(result.predictions["scan"]) == names
    assert_array_equal(result.classes[result.votes.argmax(axis=1)], result.predictions["predicted"])


def test_held_out_score_matches_fitted_model(make_table):
    X, y, subjects = make_table()
    train, test = np.arange(90), np.arange(90, 120)
    model = make_pipeline(StandardScaler(), LinearDiscriminantAnalysis())
    held_out = evaluate(model, X, y, subjects, cv=iter([(train, test)])).predictions
    table = predict_table(model.fit(X[train], y[train]), X[test])
    assert list(table) == ["predicted", "sd_magnitude", "vote_F", "vote_M", "score"]
    assert_allclose(table["score"], model.decision_function(X[test]))
    pd.testing.assert_frame_equal(held_out[list(table)], table.set_index(test))


def test_evaluate_gives_untrain_groups_class_zero_votes():
    y = np.repeat(["a", "b", "c"], 8)
    X = np.arange(24.0)[:, None]
    cv = PredefinedSplit(np.r_[[0] * 8, [1, -1] * 8])
    result = evaluate(LinearDiscriminantAnalysis(), X, y, range(24), cv=cv)
    assert (result.votes[:8].round(3) == [0, 1, 0]).all()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"groups": None}, "each scan's subject"),
        ({"groups": [1, 2]}, "one value for each of the 12 scans"),
        ({"groups": [None, *range(11)]}, "groups is missing for 1"),
        ({"y": [np.nan, *[0, 1] * 5, 0]}, "y is missing"),
        ({"y": np.linspace(0, 1, 12)}, "continuous"),
        ({"y": np.arange(20, 32)}, "Use a regressor"),
        ({"y": None}, "or give a Study"),
        ({"y": ["F"] * 12}, "at least two classes"),
        ({"y": ["f"] * 2 + ["F"] * 4 + ["M"] * 6}, r"have one: \['f'\]"),
        ({"cv": 1}, "at least 2 folds"),
        ({"cv": []}, "no folds"),
        ({"cv": KFold(4)}, "subject 1 on both sides"),
        ({"cv": GroupShuffleSplit(9, random_state=0)}, "more than once"),
        ({"scans": "directory"}, "the single path"),
    ],
)
def test_evaluate_rejects_invalid_input(overrides, message):
    valid_arguments = {
        "scans": np.eye(12),
        "y": ["F"] * 6 + ["M"] * 6,
        "groups": np.arange(12) // 2,
    }
    with pytest.raises(ValueError, match=message):
        evaluate(GaussianNB(), **valid_arguments | overrides)
