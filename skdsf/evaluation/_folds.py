"""Subject-wise folds, and parallel execution of one job per fold."""

import functools
from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any

import numpy as np
from sklearn import config_context, get_config
from sklearn.model_selection import check_cv
from tqdm.auto import tqdm

from skdsf.model_selection import Outcome, SubjectKFold
from skdsf.runtime import run_jobs

type Fold = tuple[np.ndarray, np.ndarray]


def make_folds(cv: Any, outcome: Outcome, random_state: Any) -> list[Fold]:
    """Return the folds of `cv`, rejecting any that would leak a subject or count a scan twice."""
    if cv is None or isinstance(cv, Integral):
        splitter = SubjectKFold(None if cv is None else int(cv), random_state=random_state)
    else:
        splitter = check_cv(cv)
    # Splitters that ignore groups warn when they are given some.
    takes_groups = not hasattr(splitter, "get_metadata_routing") or (
        splitter.get_metadata_routing().consumes("split", ["groups"])
    )
    scans, subjects = np.arange(len(outcome.labels)), outcome.subjects
    folds = [
        (scans[train], scans[test])
        for train, test in splitter.split(scans, outcome.y, subjects if takes_groups else None)
    ]
    if not folds:
        raise ValueError("cv yielded no folds.")
    for train, test in folds:
        leaked_rows = test[np.isin(subjects[test], subjects[train])]
        if len(leaked_rows):
            raise ValueError(
                f"cv puts subject {outcome.subject_names[subjects[leaked_rows[0]]]} on both sides "
                "of a split. Pass a number of folds, or a splitter that uses groups."
            )
    if np.bincount(np.concatenate([test for _, test in folds])).max() > 1:
        raise ValueError("cv tests some scans more than once, so they cannot be pooled.")
    return folds


def reindex_folds(folds: list[Fold], rows: np.ndarray) -> list[Fold]:
    """Return `folds` with each index mapped through `rows`, without those mapped to -1."""
    pairs = [(rows[train], rows[test]) for train, test in folds]
    return [(train[train >= 0], test[test >= 0]) for train, test in pairs if (test >= 0).any()]


def run_folds[Result](
    function: Callable[..., Result], jobs: Sequence[tuple], n_jobs: int | None, title: str | None
) -> list[Result]:
    """Return ``function(*job)`` for each job, with a progress bar if `title` is given."""
    results = run_jobs(functools.partial(_call_with_config, get_config(), function), jobs, n_jobs)
    return list(tqdm(results, desc=title, total=len(jobs), disable=title is None))


def _call_with_config(config: dict[str, Any], function: Callable[..., Any], *arguments: Any) -> Any:
    with config_context(**config):  # scikit-learn's configuration is thread-local
        return function(*arguments)
