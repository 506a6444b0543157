"""Subject-wise folds for estimators that cross-validate inside `fit`."""

from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from skdsf.model_selection._introspection import (
    has_inner_cv,
    is_search,
    needs_metadata,
    splits_by_groups,
)
from skdsf.model_selection._split import assign_folds, find_leaked_row
from skdsf.model_selection._subjects import encode_groups

DEFAULT_N_FOLDS = 5  # scikit-learn's, for cv=None


def make_subject_folds(
    estimator: Any, X: Any, y: Any, groups: np.ndarray | None
) -> dict[str, list]:
    """Return a subject-wise override for the estimator's `cv`, or {} if none is needed."""
    if groups is None or not has_inner_cv(estimator):
        return {}
    cv, subjects = estimator.cv, encode_groups(groups, len(groups))
    if splits_by_groups(cv):
        folds = list(cv.split(X, y, groups))
    elif subjects.max() + 1 == len(subjects):  # one scan each, so no split can divide a subject
        return {}
    elif cv is None or isinstance(cv, Integral):
        strata = np.asarray(y) if np.ndim(y) == 1 else np.zeros(len(subjects))
        fold = assign_folds(strata, subjects, DEFAULT_N_FOLDS if cv is None else int(cv))
        folds = [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in np.unique(fold)]
    elif isinstance(cv, float):  # a random fraction of the rows
        raise _build_leak_error(estimator, "a subject")
    else:
        folds = list(cv.split(X, y) if hasattr(cv, "split") else cv)
    for train, test in folds:
        if (row := find_leaked_row(subjects, train, test)) is not None:
            raise _build_leak_error(estimator, f"subject {groups[row]}")
    return {"cv": folds}


def _build_leak_error(estimator: Any, subject: str) -> ValueError:
    return ValueError(
        f"The cv of {type(estimator).__name__} puts {subject} on both sides of a split. Set cv "
        "to a number of folds, or a splitter that takes groups, such as GroupKFold."
    )


def check_routes(estimator: Any, inner_steps: list[Any], groups: np.ndarray) -> None:
    """Raise if metadata routing cannot deliver `groups` to one of the `inner_steps`."""
    has_repeats = pd.Series(groups).duplicated().any()
    for step in inner_steps:
        if step is getattr(estimator, "final_estimator", None):
            continue
        if has_repeats and has_inner_cv(step) and not splits_by_groups(step.cv):
            reason = "its cv would split subjects. Set cv to a splitter such as GroupKFold"
        elif is_search(step) and needs_metadata(_get_candidates(step), "groups"):
            reason = "its candidates would not receive groups. Make the search the outer estimator"
        elif hasattr(step, "fit_resample"):
            reason = "groups would not be resampled with X. Move the sampler to an outer pipeline"
        else:
            continue
        step_name, parent_name = type(step).__name__, type(estimator).__name__
        raise ValueError(f"{step_name} is inside {parent_name}, where {reason}.")


def _get_candidates(search: Any) -> Any:
    return getattr(search, "param_grid", None) or getattr(search, "param_distributions", None)
