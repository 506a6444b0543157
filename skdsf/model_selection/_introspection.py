"""Traversal of nested estimators, and detection of the metadata that they consume."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection._split import GroupsConsumerMixin as GroupSplitterMixin
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter


def iter_estimators(model: Any, *, fitted: bool = True) -> Iterator[BaseEstimator]:
    """Yield every estimator in `model`, parents first, including a search's candidates.

    With `fitted`, traverse all attributes, including the fitted clones that `get_params` omits.
    Otherwise traverse only parameters, and skip a `FrozenEstimator`, which is never refitted.
    """
    if isinstance(model, BaseEstimator) and (fitted or not isinstance(model, FrozenEstimator)):
        yield model
        model = vars(model) if fitted else model.get_params(deep=False)
    if isinstance(model, dict):
        model = list(model.values())
    elif fitted and isinstance(model, np.ndarray) and model.dtype == object:
        model = model.tolist()
    if isinstance(model, list | tuple) or (fitted and isinstance(model, set)):
        for item in model:
            yield from iter_estimators(item, fitted=fitted)


def unwrap_estimator(model: Any, X: Any) -> tuple[Any, Any]:
    """Return the predictor inside any fitted searches and pipelines, and the input it gets."""
    if hasattr(model, "best_estimator_"):
        return unwrap_estimator(model.best_estimator_, X)
    # A user's subclass may override any method.
    if isinstance(model, Pipeline) and type(model).__module__.startswith(("sklearn.", "imblearn.")):
        for _, step in model.steps[:-1]:
            X = step.transform(X) if hasattr(step, "transform") else X
        return unwrap_estimator(model[-1], X)
    return model, X


def needs_metadata(model: Any, name: str) -> bool:
    """Return whether any estimator in `model` consumes the metadata `name`."""
    return not declines_metadata(model, name) and any(
        accepts_metadata(estimator, name) or (name == "groups" and has_inner_cv(estimator))
        for estimator in iter_estimators(model, fitted=False)
    )


def accepts_metadata(estimator: Any, name: str) -> bool:
    """Return whether the estimator's `fit` has the parameter `name`, and has not declined it."""
    return has_fit_parameter(estimator, name) and not declines_metadata(estimator, name)


def declines_metadata(estimator: Any, name: str) -> bool:
    """Return whether the user has called ``set_fit_request(name=False)``."""
    # Only set_fit_request sets this attribute. get_metadata_routing is slow, and can raise.
    requests = getattr(estimator, "_metadata_request", None)
    return hasattr(requests, "fit") and requests.fit.requests.get(name) is False  # type: ignore[union-attr]


def has_inner_cv(estimator: Any) -> bool:
    """Return whether the estimator cross-validates inside its own `fit`."""
    cv = vars(estimator).get("cv", "prefit")
    return not (isinstance(cv, str) and cv == "prefit")


def splits_by_groups(cv: Any) -> bool:
    """Return whether `cv` is a splitter that takes groups; assume so if it has no routing."""
    if not hasattr(cv, "get_n_splits"):
        return False
    if not hasattr(cv, "get_metadata_routing"):
        return True
    if isinstance(cv, GroupSplitterMixin) and "_metadata_request" not in vars(cv):
        return True  # its default request, without the cost of building the routing
    return bool(get_routing_for_object(cv).consumes("split", ["groups"]))


def is_pipeline(estimator: Any) -> bool:
    """Return whether this is a scikit-learn or imbalanced-learn pipeline with the stock `fit`."""
    return isinstance(estimator, Pipeline) and all(
        getattr(type(estimator), name).__qualname__ == f"Pipeline.{name}"
        for name in ("fit", "fit_transform", "_fit", "_iter")
    )


def is_search(estimator: Any) -> bool:
    """Return whether the estimator is a parameter search, such as `GridSearchCV`."""
    return not vars(estimator).keys().isdisjoint({"param_grid", "param_distributions"})
