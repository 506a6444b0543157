"""Subject-wise cross-validation of any classifier or regressor."""

from dataclasses import replace
from typing import Any

import joblib
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.utils import _safe_indexing

from skdsf.evaluation._folds import make_folds, run_folds
from skdsf.evaluation._inputs import Inputs, Provenance, prepare_inputs
from skdsf.evaluation._regression import RegressionEvaluation
from skdsf.evaluation._result import Evaluation
from skdsf.extraction import FaceStore
from skdsf.model_selection import Outcome, fit_with_groups
from skdsf.prediction import clone_with_store, tabulate_predictions
from skdsf.surface import TemplateLike


def evaluate(
    model: BaseEstimator,
    scans: Any,
    y: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    *,
    cv: Any = None,
    template: TemplateLike = None,
    skip_bad: bool = False,
    allow_confounds: bool = False,
    n_jobs: int | None = None,
    progress: bool = False,
    random_state: int | None = 0,
) -> Any:
    """Cross-validate a model by subject, and pool its held-out predictions.

    Scans first pass `Study.check`. Each fold then fits a fresh copy of the entire model, and the
    subjects go to every step that takes ``groups``. Only the extraction of faces and a leading
    `MeshFeatures`, which depend on no other scan, run once beforehand. A subclass of an extractor,
    of `MeshFeatures` or of `Pipeline` has its own methods called in every fold; the checks and the
    training range use the faces of the extractor's base class.

    Parameters
    ----------
    model : classifier or regressor
        Any scikit-learn estimator, pipeline or search. It is not changed.
    scans : Study, or array-like of length n_scans
        A study, or what the model takes: scans or their paths, curves, meshes, a table of
        features, or a pandas or polars table of scans and covariates. A model that selects columns
        with a ColumnTransformer gets those of a study's table: never the target, and ``subject``,
        ``file`` and the twins only if it names them. Its extractors must all select one column.
    y : array-like of shape (n_scans,), optional
        Labels of any type in two or more classes, or numbers for a regressor. Not with a study.
    groups : array-like of shape (n_scans,), optional
        Each scan's subject. Not with a study.
    cv : int, splitter or iterable of splits, optional
        A number of folds, or by default one for each subject, as from
        `skdsf.model_selection.SubjectKFold`. A splitter, such as ``LeaveOneGroupOut()``, is used
        as it is, but rejected if it shares a subject between training and test or tests a scan
        twice. Scans that it never tests are omitted.
    template : {"face", "full"}, path or Scan, optional
        The face mesh, for a model that names none. By default, the study's.
    skip_bad, allow_confounds : bool, default=False
        As for `Study`. A study's own setting applies too.
    n_jobs : int, optional
        Scans, and then folds, to process at once: on threads, unless ``joblib.parallel_config``
        names a backend.
    progress : bool, default=False
        Whether to show progress bars on stderr.
    random_state : int or None, default=0
        Seeds the folds, unless `cv` gives them. The model keeps its own seed.

    Returns
    -------
    Evaluation or RegressionEvaluation
        The table of predictions, and scores with intervals.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn.naive_bayes import GaussianNB
    >>> X, y = load_wine(return_X_y=True)
    >>> result = evaluate(GaussianNB(), X, y, groups=range(len(y)), cv=5)
    >>> result.scores.loc["accuracy"].round(2).to_dict()
    {'estimate': 0.97, 'low': 0.93, 'high': 0.99}
    """
    checks: dict = {"skip_bad": skip_bad, "allow_confounds": allow_confounds, "template": template}
    inputs = prepare_inputs(model, scans, y, groups, cv, n_jobs=n_jobs, progress=progress, **checks)
    result = cross_validate(inputs, n_jobs, "Folds" if progress else None, random_state)
    return replace(result, model=clone(model))


def cross_validate(
    inputs: Inputs, n_jobs: int | None, progress: str | None, random_state: int | None
) -> Evaluation | RegressionEvaluation:
    """Return the pooled predictions of every fold, with a progress bar titled `progress`."""
    model, X, outcome, ids, cv, provenance, store = inputs
    folds = make_folds(cv, outcome, random_state)
    if len(folds) > 1:
        model = disable_nested_threads(model, n_jobs)
    jobs = [(model, X, outcome, train, test, store) for train, test in folds]
    parts = run_folds(_predict_fold, jobs, n_jobs, progress)
    held_out = pd.concat([part.assign(fold=k) for k, part in enumerate(parts)]).sort_index()
    if outcome.kind == "classes":
        return build_evaluation(held_out, ids, outcome, provenance)
    table = _join_ids(held_out, ids, outcome)
    return RegressionEvaluation(
        table.assign(error=table["predicted"] - table["label"]), len(ids), provenance
    )


def disable_nested_threads(model: Any, n_jobs: int | None) -> Any:
    """Return the model, with its `n_jobs` parameters reset if the folds run in parallel."""
    if joblib.effective_n_jobs(n_jobs) == 1:
        return model
    return model.set_params(**{key: None for key in model.get_params() if key.endswith("n_jobs")})


def fit_fold(
    model: Any, X: Any, outcome: Outcome, train: np.ndarray, store: FaceStore | None
) -> Any:
    """Return a copy of the model, fitted on the training scans."""
    model, rows = clone_with_store(model, store), _safe_indexing(X, train)
    return fit_with_groups(model, rows, outcome.y[train], outcome.subjects[train])


def build_evaluation(
    held_out: pd.DataFrame, ids: pd.DataFrame, outcome: Outcome, provenance: Provenance | None
) -> Evaluation:
    """Return the evaluation of a classifier's held-out predictions, indexed by position."""
    table = _join_ids(held_out, ids, outcome)
    column_index = table.columns.get_loc("predicted") + 1
    table.insert(column_index, "correct", table["label"] == table["predicted"])
    views = [name.removeprefix("predicted_") for name in table if name.startswith("predicted_")]
    return Evaluation(table, outcome.values, tuple(views), len(ids), provenance)


def _predict_fold(
    model: Any,
    X: Any,
    outcome: Outcome,
    train: np.ndarray,
    test: np.ndarray,
    store: FaceStore | None,
) -> pd.DataFrame:
    fitted = fit_fold(model, X, outcome, train, store)
    classes = outcome.values if outcome.kind == "classes" else None
    return tabulate_predictions(fitted, _safe_indexing(X, test), classes).set_index(test)


def _join_ids(held_out: pd.DataFrame, ids: pd.DataFrame, outcome: Outcome) -> pd.DataFrame:
    table = ids.reset_index(drop=True).iloc[held_out.index]
    table = table.assign(fold=held_out["fold"], label=outcome.y[held_out.index])
    return table.join(held_out.drop(columns="fold"))
