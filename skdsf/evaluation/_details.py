"""The maps, comparisons and subgroup scores that a report shows with a result."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from skdsf.evaluation._attribution import (
    check_same_study,
    compute_measured_mask,
    cross_validate_size_and_shape,
    score_map,
)
from skdsf.evaluation._regression import RegressionEvaluation
from skdsf.evaluation._result import Evaluation
from skdsf.evaluation._significance import Comparison, compare
from skdsf.feature_extraction import MODES, DSFTransformer, get_core_weights
from skdsf.geometry import procrustes_mean
from skdsf.model_selection import TargetKind
from skdsf.morphometrics import EffectMap, effect_map, map_slope
from skdsf.study import Study

_MAX_FOLDS = 10  # for size and shape, unless the caller has computed them
_MAX_AVERAGED_SCANS = 100  # a mean face or field converges well before this
_MAX_CONTRASTS = 6  # the basic expressions, each against neutral
_MIN_SLOPE_SUBJECTS = 4  # for a slope and its standard error

type Fields = dict[str, np.ndarray]


class Contrast(NamedTuple):
    """The map of class `second` minus class `first`; `effect` is None for too few subjects."""

    first: Any
    second: Any
    is_paired: bool
    effect: EffectMap | None


class ResultDetails(NamedTuple):
    """The values that `compute_details` returns."""

    study: Study  # as measured for the result
    size_and_shape: Mapping[str, Any]
    mean_face: np.ndarray
    score_density: np.ndarray  # `score_map`, scaled so that a uniform map is 1
    measured_mask: np.ndarray  # the vertices that were measured often enough to be mapped
    subgroups: dict[Any, pd.DataFrame]
    comparisons: Mapping[str, tuple[Evaluation, Comparison]] = {}
    contrasts: tuple[Contrast, ...] = ()
    mean_fields: tuple[np.ndarray, Fields, int] | None = None
    slope_map: tuple[pd.DataFrame, float] | None = None


def compute_details(
    result: Evaluation | RegressionEvaluation,
    study: Study,
    size_and_shape: Mapping[str, Any] | None,
    others: Mapping[str, Evaluation],
    n_jobs: int | None,
) -> ResultDetails:
    """Return the statistics of a report on `result`, with `size_and_shape` if that is None."""
    measured = check_same_study(result, study)
    if size_and_shape is None:
        n_folds = min(max(result.predictions["fold"].nunique(), 2), _MAX_FOLDS)
        kind: TargetKind = "classes" if isinstance(result, Evaluation) else "number"
        size_and_shape = cross_validate_size_and_shape(kind, study, measured, n_folds, n_jobs)
    face = procrustes_mean(_subsample_faces(measured.meshes), get_core_weights(measured.template))
    density = score_map(result, measured) * len(face)
    score_subgroups = result.accuracy_by if isinstance(result, Evaluation) else result.error_by
    subgroups = {name: score_subgroups(column) for name, column in measured.subgroups.items()}
    mask = compute_measured_mask(measured)
    details = ResultDetails(measured, size_and_shape, face, density, mask, subgroups)
    if isinstance(result, RegressionEvaluation):
        return details._replace(slope_map=compute_slope_map(measured, n_jobs))
    return details._replace(
        comparisons={name: (other, compare(result, other)) for name, other in others.items()},
        contrasts=compute_contrasts(result, measured, n_jobs),
        mean_fields=None if measured.curves is None else _average_fields(measured.curves, n_jobs),
    )


def compute_contrasts(result: Evaluation, study: Study, n_jobs: int | None) -> tuple[Contrast, ...]:
    """Return the maps of the most frequent class against each of the next most frequent."""
    # The test assumes independent subjects, so a set of twins counts as one.
    table = result.predictions.assign(subject=study.groups[result.predictions.index])
    labels = table["label"].value_counts().index[: 1 + _MAX_CONTRASTS]
    pairs = [result.classes] if len(labels) == 2 else [(labels[0], other) for other in labels[1:]]
    contrasts = []
    for first, second in pairs:
        mask, is_paired = _select_comparable_scans(table, first, second)
        effect = None
        if mask.any():
            rows = slice(None) if mask.sum() == result.n_scans else table.index[mask]  # no copy
            arrays = study.meshes[rows], study.target[rows], study.groups[rows]
            options: dict[str, Any] = {"measured": study.measured[rows], "template": study.template}
            effect = effect_map(*arrays, contrast=(first, second), n_jobs=n_jobs, **options)
        contrasts.append(Contrast(first, second, is_paired, effect))
    return tuple(contrasts)


def _select_comparable_scans(table: Any, first: Any, second: Any) -> tuple[np.ndarray, bool]:
    """Return a mask of the scans to compare, and whether the comparison is within subjects.

    It selects the subjects with scans in both classes or those with scans in one, whichever
    are more numerous. If there are fewer than two of each, it selects no scan.
    """
    subjects, labels = table["subject"], table["label"]
    a, b = (set(subjects[labels == name]) for name in (first, second))
    n_paired, n_unpaired = len(a & b), min(len(a - b), len(b - a))
    mask = subjects.isin(a & b if n_paired > n_unpaired else a ^ b) & labels.isin([first, second])
    return mask.to_numpy() & (max(n_paired, n_unpaired) > 1), n_paired > n_unpaired


def compute_slope_map(study: Study, n_jobs: int | None) -> tuple[pd.DataFrame, float] | None:
    """Return the map of shape per between-subject SD of the target, and that SD, if defined."""
    subjects = pd.factorize(study.groups)[0]  # a set of twins counts as one
    values = pd.Series(study.target, dtype=float).groupby(subjects).mean().to_numpy()
    if len(values) < _MIN_SLOPE_SUBJECTS or np.allclose(values, values[0]):
        return None
    std = values.std(ddof=1)
    table = map_slope(study.meshes, study.measured, subjects, values / std, study.template, n_jobs)
    return table, std


def compute_example_fields(study: Study) -> tuple[np.ndarray, Fields]:
    """Return the first scan's radial curves and its four fields."""
    curves = np.asarray(study.curves)
    transformers = {mode: DSFTransformer(mode).fit(curves, study.target) for mode in MODES}
    return curves[0], {mode: transformers[mode].transform(curves[:1])[0] for mode in MODES}


def _average_fields(curves: np.ndarray, n_jobs: int | None) -> tuple[np.ndarray, Fields, int]:
    """Return the mean curves, the four mean fields, and the number of scans averaged."""
    sample = _subsample_faces(curves)
    face = sample.mean(axis=0)
    fields = {
        mode: DSFTransformer(mode, template=face, n_jobs=n_jobs).fit_transform(sample).mean(axis=0)
        for mode in MODES
    }
    return face, fields, len(sample)


def _subsample_faces(faces: np.ndarray) -> np.ndarray:
    return faces[:: math.ceil(len(faces) / _MAX_AVERAGED_SCANS)]
