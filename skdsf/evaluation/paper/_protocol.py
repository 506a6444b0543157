"""The experiments of Xia, Ben Amor and Daoudi, with or without their leaks."""

import os
from collections.abc import Iterator, Mapping, Sequence
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn import config_context
from sklearn.base import clone
from sklearn.utils import check_array, check_scalar

from skdsf.ensemble import SubjectForestClassifier, choose_votes, fit_group, fuse_votes, is_high_sd
from skdsf.evaluation._evaluate import build_evaluation
from skdsf.evaluation._folds import Fold, make_folds, run_folds
from skdsf.evaluation._inputs import Provenance, record_provenance
from skdsf.evaluation._result import Evaluation
from skdsf.evaluation.paper._tables import EXPERIMENTS, SETTINGS, PaperResults
from skdsf.feature_extraction import MODES, DSFTransformer, RadialCurveExtractor
from skdsf.feature_selection import CFSSelector
from skdsf.model_selection import Outcome, check_outcome, check_scan_vector
from skdsf.prediction import (
    as_study,
    build_class_columns,
    build_id_table,
    build_view_columns,
    check_arrays,
    encode_outcome,
)

# A tree leaves a subject out with probability 1 / e, so the paper's 100 trees vote on each.
N_TREES = round(100 * np.e)


class _FoldConfig(NamedTuple):
    """The parameters that the folds of one setting share."""

    use_cfs: bool
    threshold: float
    leak_free: bool
    seed: int


@config_context(transform_output="default")  # the folds index the features as arrays
def paper_protocol(
    scans: Any,
    y: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    *,
    extractor: RadialCurveExtractor | None = None,
    earliest: ArrayLike | None = None,
    settings: Sequence[str] = ("earliest", "all"),
    order: str = "nested",
    n_folds: int = 10,
    threshold: float = 0.8,
    memory: str | os.PathLike[str] | None = None,
    n_jobs: int | None = None,
    progress: bool = False,
    random_state: int | None = 0,
) -> PaperResults:
    """Run the paper's experiments: Tables 1 to 9, Low-SD training, the fusion and both figures.

    Every forest is leave-one-person-out (LOPO): a scan is classified by about 100 trees that never
    saw its subject. What else learns from labels, namely the ``avg`` template, CFS and the sorting
    of training scans into SD groups, is learnt without the fold that the subject is in. So neither
    a scan's group nor its prediction depends on its own subject's label.

    Parameters
    ----------
    scans : Study, array-like of length n_scans, or dict of such
        A study, scans or their paths, curves, a table of features, or several tables by name.
        Scans first pass the checks of a `Study`. Tables replace the four descriptions, and must
        have been computed without the labels.
    y, groups : array-like of shape (n_scans,), optional
        Each scan's class and subject. Not with a study.
    extractor : RadialCurveExtractor, optional
        The grid and radius of the curves, if `scans` are not curves or tables already.
    earliest : array-like of bool of shape (n_scans,), optional
        True for the earliest scan of each subject. By default, the first in the order given.
    settings : sequence of {"earliest", "all"}, default=both
        The paper's Expression-Dependent setting (earliest scans, no CFS), and its
        Expression-Independent one (all scans, with CFS).
    order : {"nested", "published"}, default="nested"
        ``"published"`` follows the paper's text: the template, CFS and the groups are learnt once
        from all subjects, and the Inter-Group test shares subjects. Its results are optimistic.
    n_folds : int, default=10
        Subject-wise folds of the nested order.
    threshold : float, default=0.8
        The maximum SD magnitude that is Low-SD; the default is the paper's.
    memory : path, optional
        A directory in which to cache curves and fields, so that an interrupted run resumes.
    n_jobs : int, optional
        Scans, and then folds, to process at once.
    progress : bool, default=False
        Whether to show progress bars on stderr.
    random_state : int or None, default=0
        Seeds the folds and the forests.

    Returns
    -------
    PaperResults
        Print it for the tables.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> results = paper_protocol(X, y, range(len(y)), settings=["earliest"], n_folds=3)
    >>> results.evaluations["earliest"]["lopo"].accuracy > 0.95
    True
    """
    settings = [settings] if isinstance(settings, str) else list(settings)
    if not settings or not set(settings) <= set(SETTINGS):
        raise ValueError(f"settings must be 'earliest', 'all' or both, not {settings}.")
    if order not in ("nested", "published"):
        raise ValueError(f"order must be 'nested' or 'published', not {order!r}.")
    check_scalar(n_folds, "n_folds", Integral, min_val=2)
    check_scalar(threshold, "threshold", Real, min_val=0, max_val=1)
    extractor = extractor or RadialCurveExtractor()
    options = {"memory": memory, "n_jobs": n_jobs, "progress": progress}
    data, full_outcome, ids, provenance = _check_input(scans, y, groups, extractor, options)
    rows: dict[str, Any] = {"earliest": _find_earliest_scans(earliest, ids), "all": slice(None)}
    outcomes = {setting: _subset_outcome(full_outcome, rows[setting]) for setting in settings}
    seed = int(np.random.default_rng(random_state).integers(2**31))

    evaluations, fallbacks = {}, {}
    for setting, outcome in outcomes.items():
        config = _FoldConfig(setting == "all", threshold, order == "nested", seed)
        all_rows = np.arange(len(outcome.labels))
        folds = make_folds(n_folds, outcome, seed) if config.leak_free else [(all_rows, all_rows)]
        test_rows = np.concatenate([test for _, test in folds])
        votes = {}  # by view, of shape (n_experiments, n_scans, n_classes)
        for view, transformer, X in _iter_views(data, rows[setting], memory, n_jobs):
            jobs = [(transformer, X, outcome, fold, config) for fold in folds]
            title = f"{setting} scans, {view}" if progress else None
            parts, fallback_flags = zip(*run_folds(_run_fold, jobs, n_jobs, title), strict=True)
            votes[view] = np.concatenate(parts, axis=1)[:, np.argsort(test_rows)]
            fallbacks[setting, view] = np.mean(fallback_flags, axis=0)
        setting_ids = ids.iloc[rows[setting]]
        evaluations[setting] = {
            experiment: _build_fused_evaluation(
                {view: votes[view][k] for view in votes},
                {view: votes[view][EXPERIMENTS.index("lopo")] for view in votes},
                setting_ids,
                outcome,
                provenance if setting == "all" else None,
            )
            for k, experiment in enumerate(EXPERIMENTS)
        }
    fallback_rates = pd.DataFrame(fallbacks, index=["Low-SD", "High-SD"]).T
    return PaperResults(evaluations, order, threshold, fallback_rates)


def _check_input(
    scans: Any, y: Any, groups: Any, extractor: RadialCurveExtractor, options: dict[str, Any]
) -> tuple[Any, Outcome, pd.DataFrame, Provenance | None]:
    """Return curves or a dict of tables, the classes and subjects, and the scans' names."""
    if getattr(scans, "ndim", 1) == 2 and scans.shape[1] > 1:
        scans = {"features": scans}
    if isinstance(scans, Mapping):
        tables = {str(name): check_array(table, dtype=np.float32) for name, table in scans.items()}
        if len({len(table) for table in tables.values()}) != 1:
            raise ValueError("scans must hold tables that each have a row for every scan.")
        return tables, *check_arrays(next(iter(scans.values())), y, groups, "classes"), None
    if getattr(scans, "ndim", 1) == 4:
        return np.asarray(scans), *check_arrays(scans, y, groups, "classes"), None
    study = as_study(scans, y, groups, "classes")
    encode_outcome(study, "classes")  # validate the labels before opening any scan
    measured = study.measure(extractor, **options)
    outcome, ids = encode_outcome(measured, "classes"), build_id_table(measured)
    return measured.curves, outcome, ids, record_provenance(study, measured)


def _find_earliest_scans(earliest: ArrayLike | None, ids: pd.DataFrame) -> np.ndarray:
    if earliest is None:
        return np.flatnonzero(~ids["subject"].duplicated())
    mask = check_scan_vector(earliest, "earliest", len(ids))
    if mask.dtype != bool or not mask.any() or ids["subject"][mask].duplicated().any():
        raise ValueError("earliest must be True for one scan of a subject, and False for the rest.")
    return np.flatnonzero(mask)


def _subset_outcome(outcome: Outcome, rows: np.ndarray | slice) -> Outcome:
    y = outcome.y[rows]
    return check_outcome(y, outcome.subject_names[outcome.subjects[rows]], len(y))


def _iter_views(
    data: Any, rows: np.ndarray | slice, memory: Any, n_jobs: int | None
) -> Iterator[tuple[str, DSFTransformer | None, np.ndarray]]:
    """Yield each view's name, the transformer that a fold must fit, and its input."""
    if isinstance(data, dict):
        yield from ((view, None, table[rows]) for view, table in data.items())
        return
    curves = data[rows]
    for view in MODES:
        if view == "avg":
            yield view, DSFTransformer(view, memory=memory), curves
        else:
            transformer = DSFTransformer(view, memory=memory, n_jobs=n_jobs)
            yield view, None, transformer.fit_transform(curves)


def _run_fold(
    transformer: DSFTransformer | None,
    X: np.ndarray,
    outcome: Outcome,
    fold: Fold,
    config: _FoldConfig,
) -> tuple[np.ndarray, list[bool]]:
    """Return the test scans' votes in each experiment, and which groups could not be trained.

    Only the labels of the training scans determine the features and the groups. The final forests
    then learn from every scan, and a test scan takes the votes of the trees that left it out.
    """
    train, test = fold
    labels, subjects = outcome.labels, outcome.subjects
    if transformer is not None:
        X = clone(transformer).fit(X[train], labels[train]).transform(X)
    if config.use_cfs:
        X = CFSSelector().fit(X[train], labels[train], subjects[train]).transform(X)
    seeds = np.random.RandomState([config.seed, test[0]])

    def fit_forest(rows: np.ndarray | slice) -> SubjectForestClassifier:
        forest = SubjectForestClassifier(N_TREES, random_state=seeds)
        return forest.fit(X[rows], labels[rows], subjects[rows])

    full_forest = fit_forest(slice(None))
    lopo = full_forest.oob_votes_[test]
    # The full forest would leak a test subject's label through its neighbours' groups.
    grouping_forest = fit_forest(train) if config.leak_free else full_forest
    high = is_high_sd(grouping_forest.predict_oob_votes(X, subjects), config.threshold)
    is_training = np.isin(np.arange(len(labels)), train)

    def compute_group_votes(members: np.ndarray) -> np.ndarray | None:
        forest = fit_group(fit_forest, members, labels, subjects, counted=is_training)
        if forest is None:
            return None
        votes = forest.predict_oob_votes(X[test], subjects[test])
        if config.leak_free:
            return votes
        return np.where(members[test, None], votes, forest.predict_proba(X[test]))

    low_votes, high_votes = compute_group_votes(~high), compute_group_votes(high)
    votes = [
        lopo
        if name == "lopo"
        else choose_votes(name, config.threshold, lopo, low_votes, high_votes)
        for name in EXPERIMENTS
    ]
    return np.stack(votes), [low_votes is None, high_votes is None]


def _build_fused_evaluation(
    votes: dict[str, np.ndarray],
    lopo_votes: dict[str, np.ndarray],
    ids: pd.DataFrame,
    outcome: Outcome,
    provenance: Provenance | None,
) -> Evaluation:
    """Return the evaluation of the views' votes and their fusion. Each subject is a fold."""
    fused, classes = fuse_votes(list(votes.values())), outcome.values
    columns = {"fold": outcome.subjects, "predicted": classes[fused.argmax(axis=1)]}
    columns["sd_magnitude"], view_columns = build_view_columns(votes, lopo_votes, classes)
    columns |= build_class_columns("vote", fused, classes, classes) | view_columns
    return build_evaluation(pd.DataFrame(columns), ids, outcome, provenance)
