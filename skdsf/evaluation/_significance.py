"""Significance tests of a model against another model, and against chance."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats
from sklearn.base import BaseEstimator
from sklearn.metrics import r2_score
from sklearn.utils import _safe_indexing, check_scalar

from skdsf.evaluation import _scores
from skdsf.evaluation._evaluate import disable_nested_threads, fit_fold
from skdsf.evaluation._folds import make_folds, run_folds
from skdsf.evaluation._inputs import prepare_inputs
from skdsf.evaluation._regression import RegressionEvaluation, build_losses
from skdsf.evaluation._result import Evaluation, build_scores
from skdsf.extraction import FaceStore
from skdsf.model_selection import Outcome, permute_target

_TIE_TOLERANCE = 1e-12  # scores that differ by less differ only by rounding


class Comparison(NamedTuple):
    """The result of `compare`.

    Attributes
    ----------
    difference : float
        The first model's score minus the second's.
    low, high : float
        Its 95% interval.
    p_value : float
        Two-sided, for no difference.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from skdsf import evaluate
    >>> X, y = load_wine(return_X_y=True)
    >>> result = evaluate(GaussianNB(), X, y, groups=range(len(y)), cv=5)
    >>> compare(result, result).difference
    0.0
    """

    difference: float
    low: float
    high: float
    p_value: float


class PermutationTest(NamedTuple):
    """The result of `permutation_test`.

    Attributes
    ----------
    score : float
        The pooled balanced accuracy, or a regressor's R squared, with the true labels.
    null_scores : ndarray of shape (n_permutations,)
        The same with permuted labels.
    p_value : float
        ``(1 + number of null scores at or above it) / (1 + n_permutations)``.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn.naive_bayes import GaussianNB
    >>> X, y = load_wine(return_X_y=True)
    >>> score, null, p_value = permutation_test(GaussianNB(), X, y, range(178), n_permutations=3)
    >>> null.shape, p_value
    ((3,), 0.25)
    """

    score: float
    null_scores: np.ndarray
    p_value: float


def compare(
    first: Evaluation | RegressionEvaluation,
    second: Evaluation | RegressionEvaluation,
    *,
    score: str | None = None,
) -> Comparison:
    """Compare two models on the same scans, resampling the same subjects for both.

    Parameters
    ----------
    first, second : Evaluation or RegressionEvaluation
        Results of `evaluate` for the same scans in the same order, best with the same folds.
    score : str, optional
        A row of their ``scores``. By default their ``headline``, which is balanced accuracy if
        the classes are unequal; for regressors, ``"mae"``.

    Returns
    -------
    Comparison
        The difference, its interval and its p-value.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from sklearn.neighbors import KNeighborsClassifier
    >>> from skdsf.evaluation import evaluate
    >>> X, y = load_wine(return_X_y=True)
    >>> bayes = evaluate(GaussianNB(), X, y, range(len(y)), cv=5)
    >>> neighbours = evaluate(KNeighborsClassifier(), X, y, range(len(y)), cv=5)
    >>> compare(bayes, neighbours).low > 0.15
    True
    """
    first, second = _drop_excluded(first, second), _drop_excluded(second, first)
    columns = ["subject", "label"]
    if not first.predictions[columns].equals(second.predictions[columns]):
        raise ValueError("The two results must be for the same scans and labels, in one order.")
    score_names = first.scores.index.intersection(second.scores.index).tolist()
    score = score or (first.headline if isinstance(first, Evaluation) else "mae")
    if score not in score_names:
        raise ValueError(f"score must be one of {score_names}, not {score!r}.")
    table, subjects = first.predictions, _scores.get_resampling_units(first.predictions)
    values = [result.scores.loc[score, "estimate"] for result in (first, second)]

    if isinstance(first, Evaluation) and isinstance(second, Evaluation):
        score_a, score_b = build_scores(first)[score], build_scores(second)[score]
        differences = _scores.resample_score(
            lambda w: score_a.weighted(w) - score_b.weighted(w), subjects
        )
        inflation = 1 + _scores.compute_overlap(table, table) * score_a.dependence(
            float(np.mean(values))
        )
        # Models that agree on this sample could still differ on the next subject.
        variance = np.nanvar(differences) * inflation + 1 / len(set(subjects)) ** 2
        df, limit = _scores.compute_df(score_a.strata, subjects), 1.0
    else:
        loss_a, loss_b = (
            build_losses(table)[score],
            build_losses(second.predictions)[score],
        )
        variance = np.nanvar(_scores.resample_score(lambda w: loss_a(w) - loss_b(w), subjects))
        df, limit = len(set(subjects)) - 1, np.inf

    difference, error = float(values[0] - values[1]), np.sqrt(variance) or np.finfo(float).eps
    null = stats.t(max(df, 1), scale=error)
    low, high = np.clip(difference + null.ppf([0.025, 0.975]), -limit, limit)
    return Comparison(difference, float(low), float(high), float(2 * null.sf(abs(difference))))


def _drop_excluded(result: Any, other: Evaluation | RegressionEvaluation) -> Any:
    """Return `result` without the scans that the model of `other` could not use."""
    is_excluded = result.predictions["scan"].isin(other.excluded["name"])
    if not (is_excluded.any() or len(result.excluded)):
        return result
    return replace(result, predictions=result.predictions[~is_excluded].reset_index(drop=True))


def permutation_test(
    model: BaseEstimator,
    scans: Any,
    y: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    *,
    cv: Any = 5,
    n_permutations: int = 99,
    skip_bad: bool = False,
    allow_confounds: bool = False,
    n_jobs: int | None = None,
    progress: bool = False,
    random_state: int | None = 0,
) -> PermutationTest:
    """Test whether a model outperforms chance, by cross-validating it again with permuted labels.

    Labels are permuted between subjects, so that a subject's scans keep one label. Subjects whose
    scans differ in it, as with expression, also have their labels shuffled among those scans.

    Parameters
    ----------
    model, scans, y, groups
        As for `evaluate`.
    cv : int, splitter, list of splits or None, default=5
        As for `evaluate`. The model is fitted for every fold of every permutation.
    n_permutations : int, default=99
        The minimum p-value is ``1 / (1 + n_permutations)``.
    skip_bad, allow_confounds : bool, default=False
        As for `evaluate`.
    n_jobs : int, optional
        Permutations to run at once.
    progress : bool, default=False
        Whether to show a progress bar on stderr.
    random_state : int or None, default=0
        Seeds the permutations and the folds.

    Returns
    -------
    PermutationTest
        The score, its null distribution and its p-value.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn.naive_bayes import GaussianNB
    >>> X, y = load_wine(return_X_y=True)
    >>> permutation_test(GaussianNB(), X, y, range(len(y)), n_permutations=19).p_value
    0.05
    """
    check_scalar(n_permutations, "n_permutations", (int, np.integer), min_val=1)
    checks = {"skip_bad": skip_bad, "allow_confounds": allow_confounds}
    inputs = prepare_inputs(model, scans, y, groups, cv, n_jobs=n_jobs, progress=progress, **checks)
    model, X, outcome, _, cv, _, store = inputs
    model, rng = disable_nested_threads(model, n_jobs), np.random.default_rng(random_state)
    permuted = [
        outcome._replace(labels=permute_target(outcome.labels, outcome.subjects, rng))
        for _ in range(n_permutations)
    ]
    jobs = [(model, X, target, cv, random_state, store) for target in [outcome, *permuted]]
    score, *null = run_folds(_compute_cv_score, jobs, n_jobs, "Permutations" if progress else None)
    n_extreme = int(np.sum(np.array(null) >= score - _TIE_TOLERANCE))
    return PermutationTest(score, np.array(null), (1 + n_extreme) / (1 + n_permutations))


def _compute_cv_score(
    model: Any, X: Any, outcome: Outcome, cv: Any, random_state: int | None, store: FaceStore | None
) -> float:
    folds = make_folds(cv, outcome, random_state)
    predictions = [
        fit_fold(model, X, outcome, train, store).predict(_safe_indexing(X, test))
        for train, test in folds
    ]
    predicted = np.concatenate(predictions)
    y_true = outcome.y[np.concatenate([test for _, test in folds])]
    if outcome.kind == "number":
        return float(r2_score(y_true, predicted))
    return _scores.compute_estimate(_scores.make_balanced_accuracy(y_true, predicted))
