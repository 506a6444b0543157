"""Migration of estimators loaded from an earlier format version.

When an estimator gains a parameter or a fitted attribute, list it here under the next format, with
the value that preserves the previous behaviour. A test compares the attributes of stored
models with those of new ones, so that none is forgotten.
"""

import copy
import inspect
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.ensemble._forest import BaseForest
from sklearn.tree import BaseDecisionTree

# Format version -> class name -> attributes added in it, and their values for older files.
ADDED_ATTRIBUTES: dict[int, dict[str, dict[str, Any]]] = {
    2: {
        "CurveCoordinates": {"radius_": None},  # not recorded, so curves of any radius pass
        "DSFTransformer": {"radius_": None, "noise_floor_": 0.0},
        "DimorphismScore": {"class_weight": None},
        "MaxVoteFusion": {"class_weight": None},
        "RadialCurveExtractor": {"fill_nostrils": False},
        "SDGroupedForest": {"class_weight": None},
        "SubjectForestClassifier": {"class_weight": None},
        "SubjectRidgeClassifier": {"class_weight": None, "held_out_scores_": None},
    },
    3: {},
    4: {
        "FaceMeshExtractor": {"template": "face", "refine": False},
        "MeshFeatures": {"template": "face"},
        "Procrustes": {"template": None},  # it may have been fitted to any landmarks
    },
}
# Format version -> class name -> attributes renamed in it, from the old name to the new.
RENAMED_ATTRIBUTES: dict[int, dict[str, dict[str, str]]] = {
    3: {
        "DimorphismScore": {"held_out_scores_": "calibration_scores_"},
        "SDGroupedForest": {"held_out_votes_": "oob_votes_"},
        "SubjectForestClassifier": {"held_out_votes_": "oob_votes_"},
        "SubjectRidgeClassifier": {"held_out_scores_": "calibration_scores_"},
        "SubjectRidgeRegressor": {"held_out_predictions_": "loo_predictions_"},
    },
}
# Attributes that scikit-learn 1.10 added to fitted trees and forests; None for numeric features.
_CATEGORY_KEYS = ("is_categorical_", "_categorical_counts", "_categorical_encoder", "_preprocessor")


def migrate_estimator(estimator: BaseEstimator, file_format: int) -> None:
    """Apply the changes that skdsf and scikit-learn have made to attributes since `file_format`."""
    state = vars(estimator)
    # Meta-estimators contain unfitted estimators, which must not gain fitted attributes.
    is_fitted = any(name.endswith("_") for name in state)
    for later_format in (version for version in sorted(ADDED_ATTRIBUTES) if version > file_format):
        for name, value in ADDED_ATTRIBUTES[later_format].get(type(estimator).__name__, {}).items():
            if is_fitted or not name.endswith("_"):
                state.setdefault(name, copy.deepcopy(value))
        renames = RENAMED_ATTRIBUTES.get(later_format, {}).get(type(estimator).__name__, {})
        state.update({new: state.pop(old) for old, new in renames.items() if old in state})
    if type(estimator).__module__.startswith("sklearn."):
        for name, parameter in inspect.signature(type(estimator)).parameters.items():
            if parameter.default is not parameter.empty:
                state.setdefault(name, parameter.default)
    if is_fitted and isinstance(estimator, BaseDecisionTree | BaseForest):
        for name in _CATEGORY_KEYS:
            state.setdefault(name, None)
