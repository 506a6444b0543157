"""Validation of arrays that compiled code indexes unchecked, where a bad index crashes or hangs."""

from typing import Any

import numpy as np
from sklearn.cluster import KMeans, MiniBatchKMeans
from sklearn.ensemble import (
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
)
from sklearn.neighbors import KNeighborsClassifier, RadiusNeighborsClassifier
from sklearn.svm import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from sklearn.tree import BaseDecisionTree, DecisionTreeRegressor

from skdsf.ensemble import SubjectForestClassifier

_Boosting = GradientBoostingClassifier | GradientBoostingRegressor
_HistogramBoosting = HistGradientBoostingClassifier | HistGradientBoostingRegressor
_NO_CHILD = -1  # marks a leaf in scikit-learn's trees


def is_valid_estimator(estimator: Any) -> bool:
    """Return whether the fitted arrays of `estimator` are consistent."""
    state = vars(estimator)
    if isinstance(estimator, SubjectForestClassifier) and "trees_" in state:
        return _is_valid_forest(estimator)
    if has_categorical_trees(estimator):
        return False
    if isinstance(estimator, BaseDecisionTree) and "tree_" in state:
        return _is_valid_tree(estimator)
    if isinstance(estimator, _Boosting) and "estimators_" in state:
        return _is_valid_boosting(estimator)
    if isinstance(estimator, _HistogramBoosting) and "_predictors" in state:
        return _is_valid_histogram_boosting(estimator)
    if isinstance(estimator, SVC | NuSVC | SVR | NuSVR | OneClassSVM) and "support_" in state:
        return _is_valid_svm(estimator)
    if isinstance(estimator, KMeans | MiniBatchKMeans) and "cluster_centers_" in state:
        n_clusters, n_features = estimator.cluster_centers_.shape
        return n_clusters > 0 and n_features == estimator.n_features_in_
    if isinstance(estimator, KNeighborsClassifier | RadiusNeighborsClassifier) and "_y" in state:
        return _is_valid_neighbors(estimator)
    return True


def has_categorical_trees(estimator: Any) -> bool:
    """Return whether `estimator` has categorical splits, which this module cannot validate."""
    state = vars(estimator)
    is_categorical = bool(np.any(state.get("is_categorical_", False)))
    return is_categorical or state.get("_preprocessor") is not None


def _is_valid_forest(forest: SubjectForestClassifier) -> bool:
    """Return whether all child, feature and class indices of `forest` are in bounds."""
    roots, feature, threshold, child = forest.trees_
    types = [array.dtype for array in forest.trees_]
    if types != [np.int64, np.int32, np.float32, np.int32] or roots.ndim != 1:
        return False
    sizes = np.diff(roots, append=len(child))
    if (
        not feature.shape == threshold.shape == child.shape == (len(child),)
        or roots[:1].tolist() != [0]
        or not _are_in_bounds(roots, len(child))
        or sizes.min() < 1
        or forest.subject_weights_.shape != (len(roots), len(forest.subjects_))
    ):
        return False
    index, size = np.arange(len(child)) - roots.repeat(sizes), sizes.repeat(sizes)
    is_leaf = child == 0
    # Children come after their parent, which rules out cycles.
    has_valid_child = (index < child) & (child < size - 1)
    return (
        bool((is_leaf | has_valid_child).all())
        and _are_in_bounds(feature[is_leaf], len(forest.classes_))
        and _are_in_bounds(feature[~is_leaf], forest.n_features_in_)
    )


def _is_valid_tree(estimator: Any) -> bool:
    tree = estimator.tree_
    is_inner = tree.children_left != _NO_CHILD
    return (
        _has_valid_children(is_inner, tree.children_left, tree.children_right)
        and tree.n_features == estimator.n_features_in_
        and _are_in_bounds(tree.feature[is_inner], tree.n_features)
        and tree.compute_node_depths().max() <= tree.max_depth + 1
    )


def _is_valid_boosting(model: Any) -> bool:
    """Return whether the trees match the model's feature count and output columns."""
    trees = model.estimators_
    if not all(isinstance(tree, DecisionTreeRegressor) for tree in trees.flat):
        return False
    probe = np.zeros((2, model.n_features_in_), np.float32)
    has_same_features = all(tree.tree_.n_features == model.n_features_in_ for tree in trees.flat)
    return has_same_features and model._raw_predict_init(probe).shape == (2, trees.shape[1])


def _is_valid_histogram_boosting(model: Any) -> bool:
    return all(
        _has_valid_children(tree.nodes["is_leaf"] == 0, tree.nodes["left"], tree.nodes["right"])
        and _are_in_bounds(tree.nodes["feature_idx"], model.n_features_in_)
        and not tree.nodes["is_categorical"].any()
        for iteration in model._predictors
        for tree in iteration
    )


def _has_valid_children(is_inner: np.ndarray, left: np.ndarray, right: np.ndarray) -> bool:
    """Return whether the tree is non-empty and ``parent < child < n_nodes`` for every edge."""
    parents = np.flatnonzero(is_inner)
    children = np.array([left[parents], right[parents]])
    return len(is_inner) > 0 and bool(((parents < children) & (children < len(is_inner))).all())


def _is_valid_svm(svm: Any) -> bool:
    n_vectors, counts = len(svm.support_), svm._n_support
    is_classifier = isinstance(svm, SVC | NuSVC)
    n_classes = len(svm.classes_) if is_classifier else 2  # as libsvm counts a regression
    n_pairs = n_classes * (n_classes - 1) // 2
    return (
        _are_in_bounds(svm.support_, svm.shape_fit_[0])
        and (svm.kernel == "precomputed" or svm.support_vectors_.shape[0] == n_vectors)
        and (svm.kernel == "precomputed" or svm.support_vectors_.shape[1] == svm.n_features_in_)
        and counts.shape == (n_classes,)
        and (not is_classifier or (counts.min() >= 0 and counts.sum() == n_vectors))
        and svm._dual_coef_.shape == (n_classes - 1, n_vectors)
        and svm._intercept_.shape == (n_pairs,)
        and svm._probA.shape == svm._probB.shape in {(0,), (n_pairs,)}
    )


def _is_valid_neighbors(model: Any) -> bool:
    n_rows, n_features = model._fit_X.shape
    return (
        len(model._y) == n_rows == model.n_samples_fit_
        and n_features == model.n_features_in_
        and (model.outputs_2d_ or _are_in_bounds(model._y, len(model.classes_)))
    )


def _are_in_bounds(indices: np.ndarray, limit: int) -> bool:
    return bool(((indices >= 0) & (indices < limit)).all())
