import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import (
    AdaBoostClassifier,
    BaggingClassifier,
    StackingClassifier,
    VotingClassifier,
)
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    RandomizedSearchCV,
    cross_validate,
)
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from skdsf import DimorphismScore, MaxVoteFusion, SDGroupedForest, SubjectForestClassifier
from skdsf.model_selection import fit_with_groups

# Six subjects with two identical scans each. A row's first value names its subject.
SUBJECTS = np.tile(np.arange(6), 2)
X = np.column_stack([SUBJECTS, SUBJECTS**2 % 5]).astype(float)
Y = SUBJECTS % 2


class Spy(ClassifierMixin, BaseEstimator):
    """Classifier that fails if it predicts on a training subject."""

    n_splits = 0

    def __init__(self, needs_groups=True):
        self.needs_groups = needs_groups

    def fit(self, X, y, groups=None):
        if self.needs_groups:
            assert_array_equal(np.equal.outer(groups, groups), np.equal.outer(X[:, 0], X[:, 0]))
        self.classes_, self.train_subjects_ = np.unique(y), set(X[:, 0])
        self.n_rows_ = len(X)
        return self

    def predict_proba(self, X):
        assert self.train_subjects_.isdisjoint(X[:, 0])
        Spy.n_splits += 1
        return np.full((len(X), len(self.classes_)), 1 / len(self.classes_))

    def predict(self, X):
        return self.predict_proba(X).argmax(axis=1)


def wrap_in_pipeline(last):
    return make_pipeline(FunctionTransformer(), last)


def wrap_in_fusion(member):
    return wrap_in_pipeline(MaxVoteFusion([("view", wrap_in_pipeline(member))], n_jobs=2))


def wrap_in_search(model, grid=None):
    return GridSearchCV(model, grid or {}, cv=GroupKFold(3), error_score="raise")


def make_one_step_pipeline():
    return Pipeline([("last", LogisticRegression())])


@pytest.fixture(params=[False, True], ids=["routing off", "routing on"])
def routing(request):
    Spy.n_splits = 0
    with config_context(enable_metadata_routing=request.param):
        yield request.param


@pytest.mark.parametrize(
    ("model", "n_splits"),
    [
        (SDGroupedForest(Spy()), 6),
        (DimorphismScore(wrap_in_pipeline(Spy()), n_folds=3), 3),
        (wrap_in_fusion(SDGroupedForest(Spy())), 6),
        (wrap_in_search(Spy()), 3),
        (wrap_in_search(wrap_in_fusion(Spy())), 3),
        (wrap_in_fusion(wrap_in_search(wrap_in_pipeline(Spy()))), 3),
        (VotingClassifier([("view", wrap_in_fusion(SDGroupedForest(Spy())))]), 6),
        (CalibratedClassifierCV(Spy(), cv=GroupKFold(3)), 3),
        (CalibratedClassifierCV(Spy(), cv=3), 3),
        (GridSearchCV(Spy(), {}, cv=3, error_score="raise"), 3),
        (wrap_in_search(make_one_step_pipeline(), {"last": [LogisticRegression(), Spy()]}), 3),
        (wrap_in_search(make_one_step_pipeline(), [{}, {"last": [wrap_in_fusion(Spy())]}]), 3),
        (RandomizedSearchCV(make_one_step_pipeline(), {"last": [Spy()]}, n_iter=1, cv=3), 3),
        (StackingClassifier([("spy", wrap_in_pipeline(Spy()))], cv=3), 3),
        (StackingClassifier([("spy", Spy())], SubjectForestClassifier(3), cv=GroupKFold(3)), 3),
    ],
)
def test_groups_propagate_to_every_inner_split(model, n_splits, routing):
    assert fit_with_groups(model, X, Y, [f"s{s}" for s in SUBJECTS]) is model
    assert Spy.n_splits == n_splits


def test_groups_propagate_through_sklearn_fit_params(routing):
    params = {"groups" if routing else "maxvotefusion__groups": SUBJECTS}
    wrap_in_fusion(SDGroupedForest(Spy())).fit(X, Y, **params)
    assert Spy.n_splits == 6
    wrap_in_fusion(DimorphismScore(Spy(), n_folds=3)).fit(X, Y, **params)
    assert Spy.n_splits == 9


@pytest.mark.parametrize("meta", [SDGroupedForest, DimorphismScore])
def test_duplicate_scans_are_held_out_together_without_groups(meta, routing):
    wrap_in_fusion(meta(Spy(needs_groups=False))).fit(X, Y)
    assert Spy.n_splits >= 2


def test_groups_are_requested_by_default():
    with config_context(enable_metadata_routing=True):
        result = cross_validate(
            wrap_in_pipeline(SubjectForestClassifier(5)),
            X,
            Y,
            cv=GroupKFold(3),
            params={"groups": SUBJECTS},
            return_estimator=True,
        )
    assert [len(model[-1].subjects_) for model in result["estimator"]] == [4, 4, 4]


def test_fit_with_groups_omits_unused_groups(routing):
    model = wrap_in_pipeline(AdaBoostClassifier(n_estimators=2))  # which cannot route
    assert_array_equal(fit_with_groups(model, X, X[:, 0] > 2, SUBJECTS).predict(X), X[:, 0] > 2)


def test_search_candidate_receives_groups(make_cohort, routing):
    X, y, subjects = make_cohort(100, 4, effect=0, noise=0.05)
    search = wrap_in_search(
        make_one_step_pipeline(), {"last": [SubjectForestClassifier(random_state=0)]}
    )
    forest = fit_with_groups(search, X, y, subjects).best_estimator_[-1]
    assert np.mean(forest.classes_[forest.oob_votes_.argmax(axis=1)] == y) < 0.7
    assert isinstance(search.estimator, Pipeline)
    assert isinstance(search.cv, GroupKFold)


@pytest.mark.parametrize(
    "wrap",
    [lambda model: model, wrap_in_pipeline, lambda model: wrap_in_search(wrap_in_pipeline(model))],
)
def test_fit_with_groups_respects_declined_request(wrap, routing):
    with config_context(enable_metadata_routing=True):
        forest = SubjectForestClassifier(3).set_fit_request(groups=False)
    model = fit_with_groups(wrap(forest), X, Y, SUBJECTS)
    model = getattr(model, "best_estimator_", model)
    assert len((model[-1] if isinstance(model, Pipeline) else model).subjects_) == len(X)


def test_search_fits_estimator_without_routing(routing):
    search = wrap_in_search(AdaBoostClassifier(), {"n_estimators": [1, 2]})
    assert_array_equal(fit_with_groups(search, X, X[:, 0] > 2, SUBJECTS).predict(X), X[:, 0] > 2)


def test_sampler_resamples_groups(routing):
    imblearn = pytest.importorskip("imblearn")
    y = SUBJECTS < 2
    for sampler, n_rows in (
        (imblearn.under_sampling.RandomUnderSampler(random_state=0), 8),
        (imblearn.over_sampling.RandomOverSampler(random_state=0), 16),
    ):
        model = fit_with_groups(imblearn.pipeline.make_pipeline(sampler, Spy()), X, y, SUBJECTS)
        assert model[-1].n_rows_ == n_rows

    smote = imblearn.over_sampling.SMOTE(k_neighbors=2, random_state=0)
    plain = imblearn.pipeline.make_pipeline(smote, LogisticRegression())
    assert fit_with_groups(plain, X, y, SUBJECTS).predict(X[[0, 4]]).tolist() == [True, False]
    with pytest.raises(ValueError, match="SMOTE synthesizes rows that have no subject"):
        fit_with_groups(imblearn.pipeline.make_pipeline(smote, Spy()), X, y, SUBJECTS)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (GridSearchCV(Spy(), {}, cv=KFold(3)), "cv of GridSearchCV puts subject 0 on both sides"),
        (AdaBoostClassifier(SubjectForestClassifier(3)), "AdaBoostClassifier cannot pass groups"),
        (
            BaggingClassifier(GridSearchCV(Spy(), {})),
            "GridSearchCV is inside BaggingClassifier, where its cv would split subjects",
        ),
    ],
)
def test_fit_with_groups_rejects_subject_leakage(model, message, routing):
    with pytest.raises(ValueError, match=message):
        fit_with_groups(model, X, Y, SUBJECTS)


def test_fit_with_groups_rejects_unsupported_weights():
    with pytest.raises(ValueError, match="takes no sample_weight"):
        fit_with_groups(
            wrap_in_pipeline(KNeighborsClassifier()), X, Y, SUBJECTS, sample_weight=SUBJECTS
        )
    with pytest.raises(ValueError, match="takes no sample_weight"):
        fit_with_groups(
            make_pipeline(StandardScaler(), KNeighborsClassifier()), X, Y, None, sample_weight=Y
        )
