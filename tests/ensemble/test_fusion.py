import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context, get_config
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import LinearSVC
from sklearn.utils import estimator_html_repr

from skdsf import CFSSelector, DimorphismScore, MaxVoteFusion, SDGroupedForest, predict_table
from skdsf.ensemble import fuse_votes
from skdsf.ensemble._fusion import _choose_default_n_jobs


class ConstantClassifier(ClassifierMixin, BaseEstimator):
    def __init__(self, votes):
        self.votes = votes

    def fit(self, X, y):
        self.X_ = X
        return self

    def predict_proba(self, X):
        assert X is self.X_
        return np.array(self.votes)


@pytest.mark.parametrize("X", [["a.ply", "b.ply"], np.zeros((2, 4, 5, 3))])
def test_fusion_selects_most_confident_view_and_forwards_x(X):
    views = [
        ("a", ConstantClassifier([[0.7, 0.3], [0.9, 0.1]])),
        ("b", ConstantClassifier([[0.7, 0.3], [0.4, 0.6]])),
        ("c", ConstantClassifier([[0.2, 0.8], [0.5, 0.5]])),
    ]
    fusion = MaxVoteFusion(views).fit(X, ["M", "F"])
    assert fusion.predict(X).tolist() == ["M", "F"]
    assert_allclose(fusion.sd_magnitude(X), [1.6 / 3, 0.6])
    fusion.set_params(rule="mean").fit(X, ["M", "F"])
    assert_allclose(fusion.predict_proba(X)[:, 0], [1.6 / 3, 0.6])


def test_fuse_votes_breaks_ties_independently_of_order():
    votes = [[[1.0, 0.0]], [[0.0, 1.0]], [[0.4, 0.6]]]
    assert fuse_votes(votes).tolist() == fuse_votes(votes[::-1]).tolist() == [[0, 1]]
    with pytest.raises(ValueError, match="rule must be"):
        fuse_votes(votes, "median")


@pytest.mark.compiled
def test_fusion_supports_search_drop_pickle_and_threads(make_cohort):
    X, y, _ = make_cohort(60, 1, effect=1)
    views = [("forest", SDGroupedForest(random_state=0)), ("bayes", GaussianNB())]
    grid = {"forest__strategy": ["low"], "bayes": ["drop"]}
    best = GridSearchCV(MaxVoteFusion(views), grid, cv=2).fit(X, y).best_estimator_
    assert list(best.named_estimators_) == ["forest"]
    assert best.named_estimators_.forest.strategy == best.get_params()["forest__strategy"] == "low"
    assert_array_equal(pickle.loads(pickle.dumps(best)).predict_proba(X), best.predict_proba(X))
    serial, threaded = (
        MaxVoteFusion(views, n_jobs=n).fit(X, y).predict_proba(X) for n in (None, 2)
    )
    assert_array_equal(serial, threaded)


@pytest.mark.parametrize(
    ("estimators", "rule", "message"),
    [
        ([("a", GaussianNB())], "median", "rule must be"),
        ([], "max", "pairs"),
        ([GaussianNB()], "max", "pairs"),
        ([("a", GaussianNB())] * 2, "max", "distinct names"),
        ([("a__b", GaussianNB())], "max", "name 'a__b'"),
        ([("rule", GaussianNB())], "max", "name 'rule'"),
        ([("svm", LinearSVC())], "max", "'svm' has no predict_proba"),
    ],
)
def test_fusion_rejects_invalid_parameters(estimators, rule, message):
    with pytest.raises((TypeError, ValueError), match=message):
        MaxVoteFusion(estimators, rule).fit([[0], [1]], [0, 1])


@pytest.mark.compiled
@pytest.mark.filterwarnings("ignore:No feature")
def test_sd_magnitude_uses_pooled_forests_and_is_low_on_noise(make_cohort):
    X, y, subjects = make_cohort(160, 1, effect=0, n_features=400)
    views = [
        (
            f"view{k}",
            make_pipeline(
                FunctionTransformer(lambda X, k=k: X[:, k::4]),
                CFSSelector(),
                SDGroupedForest(random_state=0),
            ),
        )
        for k in range(4)
    ]
    fusion, X_new = MaxVoteFusion(views).fit(X[:60], y[:60], subjects[:60]), X[60:]
    pooled_votes = [
        view[-1].estimator_.predict_proba(view[:-1].transform(X_new))
        for view in fusion.named_estimators_.values()
    ]
    table = predict_table(make_pipeline(fusion), X_new)
    assert_allclose(fusion.sd_magnitude(X_new), np.mean(pooled_votes, axis=0).max(axis=1))
    assert_allclose(table["sd_magnitude"], fusion.sd_magnitude(X_new))
    assert_allclose(table["sd_magnitude_view2"], pooled_votes[2].max(axis=1))
    assert table["sd_magnitude"].mean() < 0.72 < fusion.predict_proba(X_new).max(axis=1).mean()


def test_set_output_propagates_to_members_and_preserves_index(make_cohort):
    X, y, subjects = make_cohort(20, 1, effect=4, n_features=3)
    table = pd.DataFrame(X, index=subjects + 100, columns=list("abc"))
    indices = []

    def record_index(X):
        indices.append(X.index)
        return X

    view = make_pipeline(
        StandardScaler(), CFSSelector(), FunctionTransformer(record_index), GaussianNB()
    )
    model = make_pipeline(StandardScaler(), MaxVoteFusion([("view", view)]))
    votes = model.set_output(transform="pandas").fit_transform(table, y)
    assert votes.columns.tolist() == ["vote_F_view", "vote_M_view"]
    assert all(index.equals(table.index) for index in [votes.index, *indices])
    DimorphismScore(model, n_folds=2).fit(table, y, subjects)
    assert sorted([*indices[-2], *indices[-1]]) == sorted(table.index)  # the last fold's sides


def test_members_inherit_config_on_threads():
    limits = []

    def record_config(X):
        limits.append(get_config()["working_memory"])
        return X

    view = make_pipeline(FunctionTransformer(record_config), GaussianNB())
    with config_context(working_memory=7):
        MaxVoteFusion([("a", view), ("b", view)], n_jobs=2).fit([[0], [1]], [0, 1], [0, 1])
    assert limits == [7, 7]


def test_html_diagram_shows_members():
    fusion = MaxVoteFusion([("view", make_pipeline(StandardScaler(), GaussianNB())), ("b", "drop")])
    for model in clone(fusion), fusion.fit([[0], [1]], [0, 1]):
        html = estimator_html_repr(make_pipeline(model))
        assert ">StandardScaler<" in html
        assert "<label>view</label>" in html


def test_global_seed_gives_same_votes_on_threads(make_cohort):
    X, y, _ = make_cohort(60, 1)
    views = [(f"view{k}", SDGroupedForest()) for k in range(4)]
    votes = []
    for n_jobs in 1, None:
        np.random.seed(0)  # noqa: NPY002
        votes.append(MaxVoteFusion(views, n_jobs=n_jobs).fit(X, y).transform(X))
    assert_array_equal(*votes)


@pytest.mark.parametrize(
    ("first_step", "config", "expected"),
    [
        (CFSSelector(), {}, -1),
        (StandardScaler(), {}, None),
        (CFSSelector(n_jobs=1), {}, None),
        (CFSSelector(), {"n_jobs": 2}, None),
        (CFSSelector(), {"backend": "loky"}, None),
    ],
)
def test_default_n_jobs_uses_all_cores_only_for_unconfigured_skdsf_steps(
    first_step, config, expected
):
    members = {"view": make_pipeline(first_step, SDGroupedForest())}
    with joblib.parallel_config(**config):
        assert _choose_default_n_jobs(members) == expected
