import joblib
import numpy as np
import pytest
from sklearn import config_context
from sklearn import model_selection as selection
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import StackingClassifier
from sklearn.feature_selection import RFECV, SequentialFeatureSelector
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import skdsf
from skdsf.model_selection import SubjectKFold

SUBJECTS = np.tile(np.arange(12), 3)
Y = SUBJECTS % 2
X = np.column_stack([Y + SUBJECTS / 50, SUBJECTS % 5])
FOREST = skdsf.SubjectForestClassifier(3, random_state=0)
PIPELINE = make_pipeline(StandardScaler(), FOREST)
PARAMS = {"groups": SUBJECTS}
CALLS = {
    "score": lambda cv: selection.cross_val_score(PIPELINE, X, Y, cv=cv, params=PARAMS),
    "validate": lambda cv: selection.cross_validate(PIPELINE, X, Y, cv=cv, params=PARAMS),
    "predict": lambda cv: selection.cross_val_predict(PIPELINE, X, Y, cv=cv, params=PARAMS),
    "learning curve": lambda cv: selection.learning_curve(
        PIPELINE, X, Y, train_sizes=[1.0], cv=cv, params=PARAMS
    ),
    "validation curve": lambda cv: selection.validation_curve(
        FOREST, X, Y, param_name="max_depth", param_range=[1], cv=cv, params=PARAMS
    ),
    "permutations": lambda cv: selection.permutation_test_score(
        FOREST, X, Y, cv=cv, n_permutations=1, params=PARAMS
    ),
    "search": lambda cv: selection.GridSearchCV(PIPELINE, {}, cv=cv).fit(X, Y, **PARAMS),
    "calibration": lambda cv: CalibratedClassifierCV(PIPELINE, cv=cv).fit(X, Y, **PARAMS),
    "threshold": lambda cv: selection.TunedThresholdClassifierCV(PIPELINE, cv=cv).fit(
        X, Y, **PARAMS
    ),
    "stacking": lambda cv: StackingClassifier([("a", PIPELINE)], FOREST, cv=cv).fit(X, Y, **PARAMS),
    "elimination": lambda cv: RFECV(FOREST, cv=cv).fit(X, Y, **PARAMS),
    "selection": lambda cv: SequentialFeatureSelector(FOREST, cv=cv).fit(X, Y, **PARAMS),
}


@pytest.fixture(autouse=True)
def routing():
    with config_context(enable_metadata_routing=True):
        yield


@pytest.mark.parametrize("name", CALLS)
def test_routed_call_requires_subject_wise_splitter(name):
    for cv, splitter in (None, "StratifiedKFold"), (selection.KFold(3), "splitter KFold"):
        with pytest.raises(ValueError, match=f"{splitter}.* ignores groups"):
            CALLS[name](cv)
    CALLS[name](SubjectKFold(2))


@pytest.mark.parametrize(
    "model",
    [
        make_pipeline(skdsf.CFSSelector(), GaussianNB()),
        skdsf.DimorphismScore(GaussianNB()),
        skdsf.MaxVoteFusion([("a", GaussianNB())]),
        skdsf.SDGroupedForest(),
        skdsf.SubjectLDAClassifier(),
        skdsf.SubjectRidgeClassifier(),
        skdsf.SubjectRidgeRegressor(),
    ],
)
def test_every_consumer_rejects_default_splitter(model):
    with pytest.raises(ValueError, match="KFold ignores groups"):
        selection.cross_val_score(model, X, Y, params=PARAMS)


@pytest.mark.parametrize("name", ["score", "search", "calibration"])
def test_fixed_splits_are_checked_for_leakage(name):
    for convert in lambda cv: cv, lambda cv: list(cv.split()):
        CALLS[name](convert(selection.PredefinedSplit(SUBJECTS // 4)))
        with pytest.raises(ValueError, match="ignores groups"):
            CALLS[name](convert(selection.PredefinedSplit(np.arange(36) // 12)))


def test_search_accepts_generator_of_splits():
    assert CALLS["search"](SubjectKFold(2).split(X, Y, SUBJECTS)).n_splits_ == 2


def test_default_splitter_is_accepted_without_repeat_scans():
    assert len(selection.cross_val_score(FOREST, X, Y, params={"groups": np.arange(36)})) == 5


@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
def test_unrouted_call_requires_subject_wise_splitter():
    with config_context(enable_metadata_routing=False):
        for arguments in PARAMS, {"params": {"subjectforestclassifier__groups": SUBJECTS}}:
            with pytest.raises(ValueError, match="StratifiedKFold ignores groups"):
                selection.cross_val_score(PIPELINE, X, Y, **arguments)
        cv = selection.LeaveOneGroupOut()
        assert len(selection.cross_val_score(PIPELINE, X, Y, groups=SUBJECTS, cv=cv)) == 12


def test_splitter_is_checked_before_parallel_jobs_start():
    with joblib.parallel_config("threading"), pytest.raises(ValueError, match="ignores groups"):
        selection.cross_val_score(PIPELINE, X, Y, params=PARAMS, n_jobs=2)
