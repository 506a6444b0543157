"""The default request for groups, and the check of scikit-learn's splitter that it requires.

scikit-learn rejects groups that nothing requests, which exposes a splitter that ignores them. An
estimator that requests groups disables that error, and no API tells it which splitter is in use.
But every function and meta-estimator that cross-validates first clones the estimator, in the
calling thread. So the check runs in `clone`, and reads the caller's arguments from the stack.
"""

import inspect
from collections.abc import Iterator, Mapping
from numbers import Real
from typing import Any

import pandas as pd
from sklearn.model_selection import PredefinedSplit
from sklearn.model_selection._split import _CVIterableWrapper

from skdsf.model_selection._introspection import splits_by_groups
from skdsf.model_selection._split import find_leaked_row
from skdsf.model_selection._subjects import encode_groups


class GroupsConsumerMixin:
    """Mixin that requests `groups` for `fit`, and rejects a `cv` that would split a subject."""

    __metadata_request__fit = {"groups": True}  # noqa: RUF012

    def __sklearn_clone__(self) -> Any:
        for arguments in _iter_sklearn_arguments():
            _check_splitter(arguments)
        return super().__sklearn_clone__()  # type: ignore[misc]


def _iter_sklearn_arguments() -> Iterator[Mapping[str, Any]]:
    """Yield the local variables of the scikit-learn calls on the stack, up to the nearest `fit`."""
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_globals.get("__name__", "").startswith("sklearn."):
            yield frame.f_locals
        frame = None if frame.f_code.co_name == "fit" else frame.f_back


def _check_splitter(arguments: Mapping[str, Any]) -> None:
    """Raise if a call with these `arguments` has groups, and a `cv` that splits a subject."""
    if "cv" not in arguments and "self" not in arguments:
        return
    params = arguments.get("params") or arguments.get("fit_params") or {}
    candidates = [value for name, value in params.items() if name.split("__")[-1] == "groups"]
    groups = next((g for g in (arguments.get("groups"), *candidates) if g is not None), None)
    if groups is None:
        return
    owner = getattr(arguments.get("self"), "__dict__", {})
    # A search has resolved its cv by now, which exhausts a generator of splits.
    cv = owner.get("_checked_cv_orig", arguments.get("cv", owner.get("cv", "prefit")))
    if isinstance(cv, str | Iterator) or splits_by_groups(cv):
        return
    subjects = encode_groups(groups, len(groups))
    if not pd.Series(subjects).duplicated().any():
        return

    if cv is None or isinstance(cv, Real):
        name = f"cv={cv}, which means StratifiedKFold or another splitter of rows,"
    elif isinstance(cv, _CVIterableWrapper) or not hasattr(cv, "split"):
        name = "The list of splits in cv"
    else:
        name = f"The splitter {type(cv).__name__}"
    folds = _get_verifiable_folds(cv, arguments, groups)
    if folds is None or any(find_leaked_row(subjects, *fold) is not None for fold in folds):
        raise ValueError(
            f"{name} ignores groups, so a subject's scans can be on both sides of a split, which "
            "inflates the score. Pass cv=skdsf.model_selection.SubjectKFold(), or another "
            "splitter that takes groups."
        )


def _get_verifiable_folds(cv: Any, arguments: Mapping[str, Any], groups: Any) -> Any:
    """Return the folds of `cv`, or None for scikit-learn's splitters of rows."""
    if isinstance(cv, PredefinedSplit | _CVIterableWrapper):
        return cv.split()
    if cv is None or isinstance(cv, Real) or type(cv).__module__.startswith("sklearn."):
        return None
    return cv.split(arguments["X"], arguments["y"], groups) if hasattr(cv, "split") else cv
