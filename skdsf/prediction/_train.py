"""Fitting a model on a whole study."""

from typing import Any

import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from skdsf.feature_extraction import find_extractors
from skdsf.model_selection import fit_with_groups
from skdsf.prediction._inputs import prepare_training
from skdsf.prediction._shortcuts import clone_with_store
from skdsf.study import Study
from skdsf.surface import TemplateLike

_MAX_RANGE_SCANS = 3  # of each subject, so that one with hundreds does not narrow the range


def train(
    model: BaseEstimator,
    study: Any,
    y: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    *,
    template: TemplateLike = None,
    skip_bad: bool = False,
    allow_confounds: bool = False,
    n_jobs: int | None = None,
    progress: bool = False,
) -> Any:
    """Check a study, and fit a copy of a model on all of it.

    Subjects are passed as integer codes, so that a saved file holds no names.

    Parameters
    ----------
    model : classifier or regressor
        Any scikit-learn estimator, pipeline or search. It is not changed.
    study : Study, or array-like of length n_scans
        As `scans` in `evaluate`: a study with a target, or what the model takes.
    y, groups, template, skip_bad, allow_confounds
        As for `evaluate`.
    n_jobs : int, optional
        Scans to process at once.
    progress : bool, default=False
        Whether to show a progress bar on stderr.

    Returns
    -------
    estimator
        Fitted. It keeps the study's `template` and `mm_per_unit`, and the range of its faces.

    Examples
    --------
    >>> from skdsf import make_dsf_classifier
    >>> from skdsf.datasets import make_faces
    >>> faces = make_faces(8, random_state=0)
    >>> table = pd.DataFrame({"subject": faces.subjects, "sex": faces.sex})
    >>> model = train(make_dsf_classifier("best"), Study(faces.scans, table, target="sex"))
    >>> model.classes_.tolist()
    ['F', 'M']
    """
    if isinstance(study, Study) and study.registered:
        raise ValueError(
            "A model registers new scans itself, which may differ from how these meshes were "
            "registered. Train it on the scans, without registered=True (--registered)."
        )
    checks: dict[str, Any] = {"skip_bad": skip_bad, "allow_confounds": allow_confounds}
    checks["template"] = template
    data = prepare_training(model, study, y, groups, n_jobs=n_jobs, progress=progress, **checks)
    fitted = clone_with_store(data.model, data.store)
    fit_with_groups(fitted, data.X, data.outcome.y, pd.factorize(data.outcome.subjects)[0])
    if data.store is None:
        return fitted

    frozen = find_extractors(model, fitted=True)  # a clone shares only frozen ones with `model`
    extractors = [part for part in find_extractors(fitted, fitted=True) if part not in frozen]
    rows = data.ids.groupby("subject").head(_MAX_RANGE_SCANS).index
    # A subclass's `fit` may not learn the range.
    if len(rows) < len(data.ids) or not hasattr(extractors[0], "range_"):
        extractors[0].set_store(data.store)
        scans = [data.store.scans[row] for row in rows]
        extractors[0].range_ = extractors[0].to_base_class().fit(scans).range_
    for extractor in extractors:
        extractor.set_store(None)
    return fitted
