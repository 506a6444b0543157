"""scikit-learn's checks, on every public estimator."""

import importlib
import inspect
import pkgutil

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils import estimator_checks, get_tags

import skdsf


def discover_estimators():
    """Return the estimators of all public modules, except internal base classes."""
    names = [module.name for module in pkgutil.walk_packages(skdsf.__path__, "skdsf.")]
    modules = [importlib.import_module(name) for name in names if "._" not in name]
    classes = {
        cls
        for module in modules
        for _, cls in inspect.getmembers(module, inspect.isclass)
        if issubclass(cls, BaseEstimator) and cls.__module__.startswith("skdsf.")
    }
    internal_bases = {
        base for cls in classes for base in cls.__mro__[1:] if base.__name__ not in skdsf.__all__
    }
    return {cls.__name__: cls for cls in sorted(classes - internal_bases, key=str)}


FOREST = skdsf.SubjectForestClassifier(20, random_state=0)
ARGUMENTS = {
    "SubjectForestClassifier": {"n_estimators": 20},
    "SDGroupedForest": {"estimator": FOREST},
    "MaxVoteFusion": {
        "estimators": [("forest", FOREST), ("tree", DecisionTreeClassifier(random_state=0))]
    },
    "DimorphismScore": {"estimator": FOREST, "n_folds": 2},
}
ESTIMATORS = [cls(**ARGUMENTS.get(name, {})) for name, cls in discover_estimators().items()]
TABULAR_ESTIMATORS = [model for model in ESTIMATORS if get_tags(model).input_tags.two_d_array]
FACE_ESTIMATORS = [model for model in ESTIMATORS if model not in TABULAR_ESTIMATORS]

# The one exemption among the tabular estimators. tests/model_selection/test_weights.py checks
# the effect of weights instead.
EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": (
        "A repeated row is another scan of its subject, and so adds no weight."
    ),
}
# The other checks pass a table of numbers, which estimators of scans, curves and meshes reject.
CHECKS_WITHOUT_DATA = [
    estimator_checks.check_estimator_cloneable,
    estimator_checks.check_estimator_repr,
    estimator_checks.check_get_params_invariance,
    estimator_checks.check_mixin_order,
    estimator_checks.check_no_attributes_set_in_init,
    estimator_checks.check_parameters_default_constructible,
    estimator_checks.check_set_params,
    estimator_checks.check_valid_tag_types,
]


def get_class_name(estimator):
    return type(estimator).__name__


def test_estimators_are_exported_at_top_level():
    """Model files refer to classes by these names."""
    classes = discover_estimators()
    assert len(classes) >= 11
    assert {name: getattr(skdsf, name) for name in classes} == classes


@pytest.mark.parametrize("estimator", TABULAR_ESTIMATORS, ids=get_class_name)
@pytest.mark.filterwarnings("ignore:No feature")  # CFSSelector, on the checks' noise
@pytest.mark.compiled
def test_tabular_estimator_passes_sklearn_checks(estimator):
    estimator_checks.check_estimator(
        estimator, expected_failed_checks=EXPECTED_FAILURES, on_skip=None
    )
    estimator_checks.check_dataframe_column_names_consistency(get_class_name(estimator), estimator)


@pytest.mark.parametrize("estimator", FACE_ESTIMATORS, ids=get_class_name)
def test_face_estimator_passes_data_free_checks(estimator):
    for check in CHECKS_WITHOUT_DATA:
        check(get_class_name(estimator), estimator)


@pytest.mark.parametrize("classifier", list(filter(is_classifier, ESTIMATORS)), ids=get_class_name)
def test_classifiers_take_weights_and_keep_feature_names(classifier):
    table = pd.DataFrame({"width": np.arange(12.0), "height": np.arange(12.0) % 5})
    model = clone(classifier).set_params(class_weight="balanced")
    model.fit(table, np.arange(12) > 5, sample_weight=np.ones(12))
    assert model.feature_names_in_.tolist() == ["width", "height"]


@pytest.mark.parametrize("estimator", TABULAR_ESTIMATORS, ids=get_class_name)
def test_estimator_has_no_attribute_named_held_out(estimator, make_cohort):
    """An estimator cannot tell whether an earlier step used the labels, so it cannot claim so."""
    X, y, subjects = make_cohort(12, 1, effect=4, n_features=3)
    model = clone(estimator).fit(X, (y == "M").astype(int), subjects)
    assert [name for name in dir(model) if "held_out" in name] == []
