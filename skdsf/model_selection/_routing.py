"""Routing of `groups` and `sample_weight` to the steps and splitters that consume them.

scikit-learn's metadata routing decides what a model takes before it is fitted. It cannot handle a
search whose candidates differ, a sampler that changes the rows, or an estimator that does not
route. So pipelines, searches and folds are handled here, and routing is the fallback.
"""

from collections.abc import Callable, Iterator, Sized
from contextlib import contextmanager
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn import config_context
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.callback import with_callbacks
from sklearn.ensemble import StackingClassifier, StackingRegressor
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.utils import _safe_indexing  # documented as public, despite its name
from sklearn.utils._user_interface import _print_elapsed_time
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import check_memory

from skdsf.model_selection._callbacks import report_fit, report_subtask
from skdsf.model_selection._inner_folds import check_routes, make_subject_folds
from skdsf.model_selection._introspection import (
    accepts_metadata,
    declines_metadata,
    is_pipeline,
    is_search,
    iter_estimators,
    needs_metadata,
)
from skdsf.model_selection._subjects import check_groups, check_sample_weight

type Metadata = dict[str, np.ndarray]  # "groups" and "sample_weight", where given


def fit_with_groups[Estimator: BaseEstimator](
    estimator: Estimator,
    X: Any,
    y: ArrayLike | None,
    groups: ArrayLike | None,
    *,
    sample_weight: ArrayLike | None = None,
) -> Estimator:
    """Fit `estimator` so that `groups` reaches every step and splitter in it that takes groups.

    It works whether scikit-learn's metadata routing is on or off, through any nesting of
    pipelines and searches. A step that does not take groups, or has declined them with
    ``set_fit_request(groups=False)``, is fitted without them. Where subjects have repeat scans,
    an inner `cv` that is a number or None becomes that many subject-wise folds.

    Estimators in a `param_grid` get `groups` too. Callbacks and a pipeline's `verbose` work as in
    `fit`. After an imbalanced-learn sampler that selects rows, `groups` follows the rows. A sampler
    that synthesizes rows, or an ensemble that cannot route metadata, is accepted only if no step
    after or inside it takes `groups`.

    Parameters
    ----------
    estimator : estimator
        A classifier, regressor or transformer. It is fitted in place.
    X : array-like or list of scans
        Passed unchanged.
    y : array-like of shape (n_samples,)
        Targets.
    groups : array-like of shape (n_samples,) or None
        Each row's subject.
    sample_weight : array-like of shape (n_samples,), optional
        Passed to every step that takes it. The last step must.

    Returns
    -------
    estimator
        The fitted `estimator`.

    Raises
    ------
    ValueError
        If an inner splitter would put a subject on both sides, or a step cannot be reached.

    Examples
    --------
    >>> from sklearn.pipeline import make_pipeline
    >>> from sklearn.preprocessing import StandardScaler
    >>> from skdsf import SubjectForestClassifier
    >>> model = make_pipeline(StandardScaler(), SubjectForestClassifier())
    >>> X, y, subjects = [[0], [1], [8], [9]], ["F", "F", "M", "M"], ["a", "a", "b", "b"]
    >>> fit_with_groups(model, X, y, subjects)[-1].oob_votes_[0]  # from trees without a
    array([0., 1.])
    """
    metadata = {}
    if groups is not None:
        subjects = pd.Series(check_groups(groups, _count_rows(X)))
        metadata["groups"] = subjects.infer_objects().to_numpy()
    if sample_weight is not None:
        metadata["sample_weight"] = check_sample_weight(sample_weight, _count_rows(X))
    _fit_model(estimator, X, y, metadata)
    return estimator


def predict_held_out(
    estimator: BaseEstimator,
    X: Any,
    y: np.ndarray,
    groups: NDArray[np.intp] | None,
    folds: NDArray[np.intp],
    predict: Callable[[Any, Any], np.ndarray],
    sample_weight: np.ndarray | None = None,
) -> np.ndarray:
    """Return ``predict(model, rows)`` for all rows, from models fitted on the other folds."""
    predictions = []
    for fold in np.unique(folds):
        train, test = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
        model = fit_with_groups(
            clone(estimator),
            _safe_indexing(X, train),
            y[train],
            None if groups is None else groups[train],
            sample_weight=None if sample_weight is None else sample_weight[train],
        )
        predictions.append(predict(model, _safe_indexing(X, test)))
    return np.concatenate(predictions)[folds.argsort(kind="stable").argsort()]  # in input order


def _count_rows(X: Any) -> int:
    if hasattr(X, "shape"):
        return X.shape[0]
    return len(X if isinstance(X, Sized) else np.asarray(X))


def _fit_model(
    estimator: Any, X: Any, y: Any, metadata: Metadata, *, transform: bool = False
) -> Any:
    """Fit `estimator` with the metadata that it needs; if `transform`, return its output too."""
    required = {
        name: values for name, values in metadata.items() if needs_metadata(estimator, name)
    }
    is_ignored = "sample_weight" in metadata.keys() - required.keys()
    if is_ignored and not transform and not declines_metadata(estimator, "sample_weight"):
        raise ValueError(
            f"{type(estimator).__name__} takes no sample_weight, so it cannot use sample or class "
            "weights. Omit them, or choose an estimator that takes them."
        )
    if not required:
        return _call_fit(estimator, X, y, {}, transform)
    if is_pipeline(estimator):
        return _fit_pipeline(estimator, X, y, required, transform)

    with _override_params(estimator, **make_subject_folds(estimator, X, y, required.get("groups"))):
        if is_search(estimator):
            _fit_search(estimator, X, y, required)
            return estimator.transform(X) if transform else None
        inner = list(iter_estimators(estimator, fitted=False))[1:]
        routed = {name for name in required if any(needs_metadata(step, name) for step in inner)}
        # An estimator that takes groups by name, as skdsf's do, forwards the metadata itself.
        if routed and not accepts_metadata(estimator, "groups"):
            return _fit_by_routing(estimator, X, y, required, routed, transform)
        with config_context(enable_metadata_routing=False):
            accepted = {
                name: values
                for name, values in required.items()
                if accepts_metadata(estimator, name)
            }
            return _call_fit(estimator, X, y, accepted, transform)


def _call_fit(estimator: Any, X: Any, y: Any, metadata: Metadata, transform: bool) -> Any:
    if transform and hasattr(estimator, "fit_transform"):
        return estimator.fit_transform(X, y, **metadata)
    estimator.fit(X, y, **metadata)
    return estimator.transform(X) if transform else None


@with_callbacks
def _fit_pipeline(pipeline: Any, X: Any, y: Any, metadata: Metadata, transform: bool) -> Any:
    """Fit the steps in order, with the messages and callback tasks of `Pipeline.fit`."""
    fit_cached = check_memory(pipeline.memory).cache(_fit_step, ignore=["report"])
    pipeline.steps = list(pipeline.steps)
    root_name = "fit-transform" if transform else "fit"
    with report_fit(pipeline, X, y, len(pipeline.steps), root_name) as context:
        for index, (name, step) in enumerate(pipeline.steps):
            later_steps = [part for _, part in pipeline.steps[index + 1 :]]
            task_name = f"fit-transform-{name}" if later_steps else f"{root_name}-final-estimator"
            report = partial(report_subtask, context.subcontext(task_name), pipeline, X, y)
            with _print_elapsed_time("Pipeline", pipeline._log_message(index)):
                if step is None or step == "passthrough":
                    with report():
                        continue
                if not later_steps:
                    with report(step):
                        X = _fit_model(step, X, y, metadata, transform=transform)
                elif hasattr(step, "fit_resample"):
                    with report():
                        X, y = step.fit_resample(X, y)
                    metadata = _resample_metadata(metadata, step, later_steps)
                else:
                    unfitted = step if pipeline.memory is None else clone(step)
                    fitted, X = fit_cached(unfitted, X, y, metadata, report)
                    pipeline.steps[index] = name, fitted
    return X


def _fit_step(step: Any, X: Any, y: Any, metadata: Metadata, report: Callable) -> tuple[Any, Any]:
    with report(step):
        return step, _fit_model(step, X, y, metadata, transform=True)


def _resample_metadata(metadata: Metadata, sampler: Any, later_steps: list[Any]) -> Metadata:
    """Return the metadata of the rows that an imbalanced-learn sampler returned."""
    if hasattr(sampler, "sample_indices_"):
        return {name: values[sampler.sample_indices_] for name, values in metadata.items()}
    for name in metadata:
        if needs_metadata(later_steps, name):
            raise ValueError(
                f"{type(sampler).__name__} synthesizes rows that have no subject, so the steps "
                f"after it cannot receive {name}. Use class_weight='balanced' instead, or a "
                "sampler that selects rows, such as RandomUnderSampler."
            )
    return {}


def _fit_search(search: Any, X: Any, y: Any, metadata: Metadata) -> None:
    """Fit a search with precomputed folds, routing the metadata to each candidate."""
    # A search consumes "groups" in its splitter, so candidates receive them under another name.
    renamed = {"subjects" if name == "groups" else name: v for name, v in metadata.items()}
    with (
        config_context(enable_metadata_routing=False),
        _override_params(search, estimator=_RoutingProxy(search.estimator)),
    ):
        search.fit(X, y, **renamed)
    if hasattr(search, "best_estimator_"):
        search.best_estimator_ = search.best_estimator_.wrapped


def _fit_by_routing(
    estimator: Any, X: Any, y: Any, metadata: Metadata, routed: set[str], transform: bool
) -> Any:
    """Fit any other meta-estimator, with its inner steps set to request the `routed` metadata."""
    inner = list(iter_estimators(estimator, fitted=False))[1:]
    if "groups" in routed:
        check_routes(estimator, inner, metadata["groups"])
    fit_params = {
        name: v
        for name, v in metadata.items()
        if name in routed or accepts_metadata(estimator, name)
    }
    overrides = {}
    if isinstance(estimator, StackingClassifier | StackingRegressor):
        # Stacking passes all metadata to its final estimator, even if it is not requested.
        default = LogisticRegression() if is_classifier(estimator) else RidgeCV()
        final = estimator.final_estimator
        overrides["final_estimator"] = _RoutingProxy(default if final is None else final)

    with config_context(enable_metadata_routing=True):
        try:
            for name in fit_params:
                for step in (step for step in inner if accepts_metadata(step, name)):
                    if not get_routing_for_object(step).consumes("fit", [name]):
                        step.set_fit_request(**{name: True})
            get_routing_for_object(estimator)
        except NotImplementedError as error:
            raise ValueError(
                f"{type(estimator).__name__} cannot pass {' or '.join(fit_params)} to its steps: "
                f"{error} Use another ensemble, or decline them with each step's set_fit_request."
            ) from error
        with _override_params(estimator, **overrides):
            output = _call_fit(estimator, X, y, fit_params, transform)
    if overrides:
        estimator.final_estimator_ = estimator.final_estimator_.wrapped
    return output


@contextmanager
def _override_params(estimator: Any, /, **params: Any) -> Iterator[None]:
    """Override parameters of `estimator` within the context."""
    originals = {name: getattr(estimator, name) for name in params}
    vars(estimator).update(params)
    try:
        yield
    finally:
        vars(estimator).update(originals)


class _RoutingProxy:
    """Wrapper that fits an estimator inside a search or a stack with `fit_with_groups`."""

    def __init__(self, wrapped: Any) -> None:
        vars(self)["wrapped"] = wrapped

    def fit(self, X: Any, y: Any = None, **metadata: Any) -> Self:
        groups = metadata.get("subjects", metadata.get("groups"))
        fit_with_groups(self.wrapped, X, y, groups, sample_weight=metadata.get("sample_weight"))
        return self

    def set_params(self, **params: Any) -> Self:
        self.wrapped.set_params(**params)
        return self

    def __sklearn_clone__(self) -> _RoutingProxy:
        return _RoutingProxy(clone(self.wrapped))

    def __reduce__(self) -> tuple:
        return _RoutingProxy, (self.wrapped,)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.wrapped, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.wrapped, name, value)  # a search sets its callback context as an attribute

    def __delattr__(self, name: str) -> None:
        delattr(self.wrapped, name)
