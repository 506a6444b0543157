import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.feature_selection import SelectFromModel
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from skdsf import SDGroupedForest, SubjectForestClassifier


@pytest.mark.parametrize(
    ("strategy", "for_high", "for_low"),
    [("intra", "high", "low"), ("inter", "low", "high"), ("low", "low", "low")],
)
@pytest.mark.compiled
def test_strategy_selects_group_forest(make_cohort, strategy, for_high, for_low):
    X, y, subjects = make_cohort(200, 1, effect=0.8)
    X_new = make_cohort(200, 1, effect=0.8, seed=1)[0]
    model = SDGroupedForest(strategy=strategy, random_state=0).fit(X, y, subjects)
    assert_array_equal(model.high_sd_, model.estimator_.oob_votes_.max(axis=1) > 0.8)
    magnitude = model.estimator_.predict_proba(X_new).max(axis=1)
    assert_array_equal(model.is_high_sd(X_new), magnitude > 0.805)
    assert (magnitude == 0.8).any()  # these are Low-SD
    for name, rows in (for_high, magnitude > 0.805), (for_low, magnitude < 0.805):
        forest = getattr(model, f"{name}_estimator_")
        assert_array_equal(forest.subjects_, np.flatnonzero(model.high_sd_ == (name == "high")))
        votes = forest.predict_proba(X_new[rows])
        assert_array_equal(model.predict_proba(X_new)[rows], votes)
    assert_array_equal(model.sd_magnitude(X_new), magnitude)


def test_feature_importances_rank_planted_feature_first(make_cohort):
    X, y, subjects = make_cohort(40, 1, effect=0, n_features=5)
    X[:, 3] += 8 * (y == "M")
    model = SDGroupedForest(SubjectForestClassifier(20), random_state=0)
    assert not hasattr(model, "feature_importances_")
    selector = SelectFromModel(model, max_features=1).fit(X, y, groups=subjects)
    assert selector.get_support(indices=True).tolist() == [3]


@pytest.mark.compiled
def test_quantile_sets_high_sd_fraction(make_cohort):
    model = SDGroupedForest(quantile=0.25, random_state=0).fit(*make_cohort(200, 1))
    assert model.high_sd_.mean() == pytest.approx(0.75, abs=0.03)


@pytest.mark.parametrize(
    ("threshold", "absent"), [(1.0, "high"), (0.92, "high"), (0.51, "low"), (0.0, "low")]
)
@pytest.mark.compiled
def test_small_group_falls_back_to_pooled_forest(make_cohort, threshold, absent):
    X, y, subjects = make_cohort(60, 3)
    model = SDGroupedForest(threshold=threshold, random_state=0).fit(X, y, subjects)
    assert getattr(model, f"{absent}_estimator_") is None
    X_new = make_cohort(500, 1, effect=1, seed=1)[0]
    rows = model.is_high_sd(X_new) == (absent == "high")
    assert rows.any() == (0 < threshold < 1)
    assert_array_equal(
        model.predict_proba(X_new)[rows], model.estimator_.predict_proba(X_new)[rows]
    )


@pytest.mark.parametrize("forest", [RandomForestClassifier, ExtraTreesClassifier])
def test_sklearn_forests_give_hard_oob_votes(make_cohort, forest):
    X, y, subjects = make_cohort(60, 4, effect=0)
    model = SDGroupedForest(forest(5, min_samples_leaf=3), random_state=0).fit(X, y, subjects)
    assert np.mean(model.classes_[model.oob_votes_.argmax(axis=1)] == y) < 0.65
    assert set(model.sd_magnitude(X)) == {0.6, 0.8, 1.0}


@pytest.mark.parametrize("forest", [None, RandomForestClassifier(10)])
def test_grouped_forest_keeps_column_of_single_subject_class(make_cohort, forest):
    X, y, subjects = make_cohort(20, 2, effect=3)
    y = np.where(subjects == 0, "G", y)
    model = SDGroupedForest(forest, random_state=0).fit(X, y, subjects)
    assert (model.oob_votes_[y == "G", 1] == 0).all()
    assert (model.oob_votes_[y == "M"].argmax(axis=1) == 2).all()
    assert_allclose(model.oob_votes_.sum(axis=1), 1)
    assert model.low_estimator_ is model.high_estimator_ is None
    assert (model.predict(X[y == "M"]) == "M").all()


@pytest.mark.parametrize(("n_subjects", "n_scans"), [(300, 1), (200, 2), (150, 6), (40, 25)])
@pytest.mark.compiled
def test_grouped_forest_infers_missing_groups(make_cohort, n_subjects, n_scans):
    X, y, subjects = make_cohort(n_subjects, n_scans, n_features=40, effect=0.6, noise=0.4)
    forest = SubjectForestClassifier(200)
    with_groups, without_groups = (
        SDGroupedForest(forest, 0.7, random_state=0).fit(X, y, groups).high_sd_.mean()
        for groups in (subjects, None)
    )
    assert without_groups == pytest.approx(with_groups, abs=0.06)


@pytest.mark.compiled
def test_grouped_forest_supports_search_pickle_and_threads(make_cohort):
    X, y, _ = make_cohort(100, 1, effect=1)
    search = GridSearchCV(SDGroupedForest(random_state=0), {"threshold": [0.7, 0.9]}, cv=2)
    best = pickle.loads(pickle.dumps(search.fit(X, y).best_estimator_))
    assert search.best_score_ > 0.85
    threaded = SDGroupedForest(random_state=0, n_jobs=2, **search.best_params_).fit(X, y)
    assert threaded.estimator_.n_jobs == 2
    assert_array_equal(threaded.predict_proba(X + 0.5), best.predict_proba(X + 0.5))


def test_seed_and_n_jobs_propagate_to_nested_forest(make_cohort):
    X, y, subjects = make_cohort(40, 1, effect=1, n_features=4)
    nested = make_pipeline(SubjectForestClassifier(9))
    serial, threaded = (
        SDGroupedForest(nested, quantile=0.5, random_state=0, n_jobs=n).fit(X, y, subjects)
        for n in (None, 2)
    )
    assert threaded.estimator_[0].n_jobs == 2
    assert_array_equal(serial.oob_votes_, threaded.oob_votes_)
    assert serial.score(*make_cohort(400, 1, effect=1, n_features=4, seed=1)[:2]) > 0.7


@pytest.mark.parametrize(
    ("params", "groups", "message"),
    [
        ({"strategy": "high"}, None, "strategy must be"),
        ({"threshold": 80}, None, "threshold must be"),
        ({"threshold": np.nan}, None, "threshold must be"),
        ({"quantile": -1}, None, "quantile must be"),
        ({"estimator": LinearSVC()}, None, "estimator must have predict_proba"),
        ({}, ["a", "a"], "groups names one subject"),
    ],
)
def test_grouped_forest_rejects_invalid_input(params, groups, message):
    with pytest.raises((TypeError, ValueError), match=message):
        SDGroupedForest(**params).fit([[0], [1]], [0, 1], groups)
