import numpy as np
from sklearn.ensemble import VotingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import Pipeline

from skdsf.model_selection import iter_estimators


def test_iter_estimators_yields_clones_only_if_fitted():
    member = GaussianNB()
    model = VotingClassifier([("bayes", member)]).fit([[0], [1], [4], [5]], [0, 0, 1, 1])
    assert list(iter_estimators(model, fitted=False)) == [model, member]
    assert set(iter_estimators(model)) >= {model, member, *model.estimators_}


def test_iter_estimators_yields_search_candidates():
    pipeline, candidate = Pipeline([("last", "passthrough")]), GaussianNB()
    search = GridSearchCV(pipeline, {"last": [candidate]})
    assert list(iter_estimators(search, fitted=False)) == [search, pipeline, candidate]


def test_iter_estimators_enters_frozen_estimators_sets_and_arrays_only_if_fitted():
    member = GaussianNB()
    frozen = FrozenEstimator(member)
    containers = [frozen, {member}, np.array([member])]
    assert list(iter_estimators(containers, fitted=False)) == []
    assert list(iter_estimators(containers)) == [frozen, member, member, member]
