import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.linear_model import LinearRegression, RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from skdsf import DimorphismScore, MaxVoteFusion, SubjectForestClassifier, make_dsf_classifier
from skdsf.ensemble import intraclass_correlation


def compute_calibration_error(probability, truth):
    bins = np.minimum(probability * 10, 9).astype(int)
    return np.abs(np.bincount(bins, probability - truth)).sum() / len(truth)


@pytest.mark.parametrize("pass_groups", [True, False])
@pytest.mark.parametrize("classifier", [RidgeClassifier(), SubjectForestClassifier(random_state=0)])
@pytest.mark.compiled
def test_score_is_calibrated_on_new_subjects(make_cohort, classifier, pass_groups):
    X, y, subjects = make_cohort(300, 3, n_features=60, effect=0.3)
    X_new, y_new, _ = make_cohort(4000, 1, n_features=60, effect=0.3, seed=1)
    model = DimorphismScore(classifier).fit(X, y, subjects if pass_groups else None)
    probability = model.predict_proba(X_new)[:, 1]
    assert compute_calibration_error(probability, y_new == "M") < 0.08
    assert model.score(X_new, y_new) > 0.7
    assert_allclose(probability, expit(model.decision_function(X_new)))
    assert np.mean((model.calibration_scores_ > 0) == (y == "M")) > 0.68


@pytest.mark.parametrize("pass_groups", [True, False])
def test_folds_receive_same_groups_as_final_model(make_cohort, pass_groups):
    had_groups = []

    class Spy(GaussianNB):
        def fit(self, X, y, groups=None):
            had_groups.append(groups is not None)
            return super().fit(X, y)

    X, y, subjects = make_cohort(30, 2)
    DimorphismScore(Spy()).fit(X, y, subjects if pass_groups else None)
    assert had_groups == [pass_groups] * 6


def test_score_reflects_class_prior(make_cohort):
    X, y, subjects = make_cohort(1000, 1, effect=0.3)
    rows = (y == "M") | (subjects < 200)
    model = DimorphismScore(RidgeClassifier(class_weight="balanced"))
    model.fit(X[rows] + 5, y[rows], subjects[rows])
    assert model.predict_proba(X[rows] + 5)[:, 1].mean() == pytest.approx(5 / 6, abs=0.02)


def test_repeatability_is_between_subject_variance_fraction(make_cohort):
    X, y, subjects = make_cohort(400, 3, effect=0, noise=1, n_features=1)
    assert intraclass_correlation(X[:900, 0], subjects[:900]) == pytest.approx(0.5, abs=0.07)
    # The class and the subject each contribute a variance of 1, and so does a scan's noise.
    X, y, subjects = make_cohort(400, 3, effect=2, noise=1, n_features=1)
    model = DimorphismScore(RidgeClassifier()).fit(X, y, subjects)
    assert model.repeatability_ == intraclass_correlation(model.calibration_scores_, subjects)
    assert model.repeatability_ == pytest.approx(2 / 3, abs=0.1)
    assert np.isnan(model.fit(X, y).repeatability_)
    assert np.isnan(model.fit(X, y, np.arange(len(X))).repeatability_)


def test_intraclass_correlation_handles_unequal_counts():
    # B = 30, W = 4 / 3 and k = 2.4
    expected = (30 - 4 / 3) / (30 + 1.4 * 4 / 3)
    assert intraclass_correlation([0, 2, 5, 6, 7], list("aabbb")) == pytest.approx(expected)


def test_score_is_finite_if_separable_and_zero_if_below_chance():
    X, y = np.arange(20.0)[:, None], np.arange(20) // 10
    score = DimorphismScore(RidgeClassifier()).fit(X + 100 * y[:, None], y, X).decision_function
    assert_allclose(score([[4.5], [114.5]]), [-np.log(11), np.log(11)], atol=0.05)
    always_wrong = DimorphismScore(KNeighborsClassifier(1), n_folds=20)
    assert_allclose(always_wrong.fit(X, np.arange(20) % 2, X).predict_proba(X), 0.5)


def flatten_curves(curves):
    return curves.reshape(len(curves), -1)


def look_up_rows(names, table):
    return table[[int(name.removesuffix(".ply")) for name in names]]


@pytest.mark.parametrize("container", [list, pd.Series])
def test_score_infers_groups_from_extracted_curves(make_cohort, container):
    X, y, _ = make_cohort(60, 4, effect=0, n_features=24, noise=0.1)
    from_scans = make_pipeline(
        "passthrough",
        FunctionTransformer(look_up_rows, kw_args={"table": X.reshape(-1, 2, 4, 3)}),
        FunctionTransformer(flatten_curves),
        KNeighborsClassifier(1),
    )
    nested = make_pipeline(GridSearchCV(MaxVoteFusion([("view", from_scans)]), {}, cv=2))
    scans = container([f"{row}.ply" for row in range(len(X))])
    model = DimorphismScore(nested, n_folds=3).fit(scans, y)
    assert np.abs(model.decision_function(scans)).max() < 1


def test_score_supports_search_and_pickle(make_cohort):
    X, y, _ = make_cohort(100, 1, effect=1)
    grid = {"estimator__alpha": [1, 100]}
    search = GridSearchCV(DimorphismScore(RidgeClassifier()), grid, cv=2).fit(X, y)
    assert search.best_score_ > 0.9
    assert_array_equal(pickle.loads(pickle.dumps(search)).predict_proba(X), search.predict_proba(X))


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (DimorphismScore(GaussianNB(), n_folds=1), "FMFM", "n_folds"),
        (DimorphismScore(LinearRegression()), "FMFM", "decision_function or predict_proba"),
        (DimorphismScore(GaussianNB()), "FMFX", "y has 3 class"),
        (DimorphismScore(GaussianNB()), "FFFM", "class 'M' has too few subjects"),
        (DimorphismScore(GaussianNB()), "FMF", "inconsistent numbers"),
    ],
)
def test_score_rejects_invalid_input(model, y, message):
    with pytest.raises((TypeError, ValueError), match=message):
        model.fit([[0], [1], [2], [4]], list(y), list("abcd"))


@pytest.mark.compiled
def test_held_out_scores_require_scans_and_groups(faces):
    model = DimorphismScore(make_dsf_classifier("best"), n_folds=2)
    model.fit(faces.scans, faces.sex, faces.subjects)
    assert model.held_out_scores_.tolist() == model.calibration_scores_.tolist()
    assert not hasattr(model.fit(faces.scans, faces.sex), "held_out_scores_")
