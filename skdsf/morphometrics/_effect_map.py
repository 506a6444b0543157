"""Pointwise differences between two classes, with family-wise corrected p-values."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils import check_array

from skdsf.model_selection import Outcome, check_outcome
from skdsf.morphometrics._encoding import Encoding, pool_columns
from skdsf.morphometrics._linear_model import Hypothesis, Permutations
from skdsf.morphometrics._maps import (
    build_averaging_matrix,
    compute_coverage,
    map_term,
    pool_rows,
    project_on_normals,
)
from skdsf.morphometrics._regions import Region, select_vertices
from skdsf.morphometrics._superimposition import superimpose_scans, superimpose_visits
from skdsf.morphometrics._terms import Formula, Variable
from skdsf.morphometrics._variables import is_numeric, read_variable
from skdsf.surface import FaceTemplate, resolve_template

_RELATIVE_TOLERANCE = 1e-9  # fraction of a column's maximum absolute value


@dataclass(frozen=True, eq=False, repr=False)
class EffectMap:
    """The result of `effect_map`.

    Each array has shape (n_vertices,) for meshes, and (n_features,) for fields.

    Attributes
    ----------
    difference : ndarray
        The second class minus the first, adjusted for the covariates. For meshes it is in mm
        along the mean face's outward normal: positive where the second class protrudes further.
    effect_size : ndarray
        Cohen's d: `difference` over the residual standard deviation between subjects. In a paired
        design, over the standard deviation of the within-subject differences.
    p_values : ndarray
        Two-sided, and corrected for testing every point (family-wise).
    contrast : tuple
        The two classes.
    n_subjects : int
        The number of subjects compared.
    face : ndarray of shape (n_vertices, 3) or None
        For meshes, the mean face, with its nose tip at the origin.
    measured : ndarray of bool or None
        For meshes, false where the vertex was estimated too often to be tested. Its p-value is 1.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(20, 5))
    >>> effect = effect_map(X, ["F", "M"] * 10, groups=range(20))
    >>> effect.contrast, effect.difference.shape
    (('F', 'M'), (5,))
    """

    difference: np.ndarray
    effect_size: np.ndarray
    p_values: np.ndarray
    contrast: tuple
    n_subjects: int
    face: np.ndarray | None = None
    measured: np.ndarray | None = None

    def significant(self, alpha: float = 0.05) -> np.ndarray:
        """Return the mask of points that differ, at family-wise error rate `alpha`."""
        return self.p_values <= alpha

    def __repr__(self) -> str:
        first, second = self.contrast
        return (
            f"<EffectMap {second} minus {first}, {self.n_subjects:,} subjects: "
            f"{self.significant().mean():.1%} of the points differ at corrected p <= 0.05>"
        )


def effect_map(
    X: ArrayLike,
    y: ArrayLike,
    groups: ArrayLike,
    *,
    contrast: Sequence | None = None,
    covariates: Any = None,
    measured: ArrayLike | None = None,
    template: FaceTemplate | None = None,
    scale: bool = True,
    superimpose_on: Region | None = None,
    n_permutations: int = 999,
    n_jobs: int | None = None,
    random_state: int | None = 0,
) -> EffectMap:
    """Measure and test the difference between two classes at every point of the face.

    Meshes are first superimposed by Procrustes analysis, so the map is of shape and not of size.
    A subject's scans are averaged, and each point is regressed on the class and the covariates.
    Its t statistic, with a standard error that allows unequal variances, is compared with the
    maximum over all points when subjects' residuals are permuted, and again when their signs are
    flipped :footcite:p:`winkler2014`. The more conservative is used: permutation is exact for
    identically distributed groups, and sign flips allow unequal variances. If every subject has
    scans in both classes, as with expressions, the design is paired, and only signs are flipped.
    A mixture of paired and unpaired subjects is rejected.

    Parameters
    ----------
    X : array-like of shape (n_scans, n_vertices, 3) or (n_scans, n_features)
        Face meshes, or fields that were computed without the labels.
    y, groups : array-like of shape (n_scans,)
        Each scan's class and subject.
    contrast : pair of classes, optional
        The map shows the second minus the first, and excludes scans of other classes. By default,
        the two classes in sorted order.
    covariates : array-like or DataFrame of shape (n_scans,) or (n_scans, n_covariates), optional
        Nuisance variables, such as age, size or site. Text and categorical columns are factors.
    measured : array-like of bool of shape (n_scans, n_vertices), optional
        Such as ``study.measured``. A vertex is not tested if it was measured in under 80% of the
        subjects, with those of a small class weighted more.
    template : FaceTemplate, optional
        The template of the meshes, such as ``study.template``. By default, ``face_template()``.
    scale : bool, default=True
        If false, meshes keep their sizes, and the map shows size and shape together.
    superimpose_on : str, list or array, optional
        The region to superimpose meshes on, as for `select_vertices`. By default the whole face,
        and in a paired design the part of it that changed least.
    n_permutations : int, default=999
        The minimum p-value is ``1 / (1 + n_permutations)``.
    n_jobs : int, optional
        Threads to use.
    random_state : int or None, default=0
        Seeds the permutations.

    Returns
    -------
    EffectMap
        The difference, effect size and corrected p-value at each point.

    See Also
    --------
    skdsf.morphometrics.analyze : Maps of several terms, including numeric ones, with a report.

    References
    ----------
    .. footbibliography::

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(60, 100))
    >>> y = np.repeat(["control", "patient"], 30)
    >>> X[y == "patient", 7] += 2
    >>> np.flatnonzero(effect_map(X, y, groups=range(60)).significant())
    array([7])
    """
    template = resolve_template(template)
    data = _check_data(X, len(template.vertices))
    outcome = check_outcome(y, groups, len(data))
    pair = _check_contrast(contrast, outcome.values)
    pooling, regressor, paired = _pool_subjects(outcome, pair)
    permutations = Permutations(n_permutations, random_state, n_jobs, paired)
    hypothesis = Hypothesis(regressor[:, None], _encode_covariates(covariates, pooling))
    if hypothesis.df == 0 or hypothesis.residual_df == 0:
        raise ValueError(
            "The covariates determine the class, so its effect cannot be separated from theirs. "
            "Use fewer covariates, and check that numeric ones are not stored as text."
        )

    face = is_covered = None
    if data.ndim == 3:
        if not len(template.triangles):
            raise ValueError("Landmarks without triangles have no normals to map. Use analyze.")
        mask = np.ones(data.shape[:2], bool) if measured is None else np.asarray(measured, bool)
        if mask.shape != data.shape[:2]:
            raise ValueError(f"measured must have shape {data.shape[:2]}, not {mask.shape}.")
        region = None if superimpose_on is None else select_vertices(superimpose_on, template)
        shapes, face = superimpose_scans(
            data, outcome.subjects, template, mask, region, scale=scale
        )
        if paired and region is None:
            is_compared = np.isin(outcome.labels, pair)
            subjects = pd.factorize(outcome.subjects[is_compared])[0]
            compared = shapes[is_compared]
            superimpose_visits(compared, subjects, template, mask[is_compared], scale=scale)
            shapes[is_compared] = compared
        values = pool_rows(pooling, project_on_normals(shapes, face, template))
        table = map_term(hypothesis, face, values, compute_coverage(pooling, mask), permutations)
        p_values, is_covered = np.array(table["p"]), np.array(table["measured"])
    else:
        values = pool_rows(pooling, data)
        p_values = permutations.test_pointwise(hypothesis, values)

    difference = hypothesis.estimate_effect(values)
    residuals = hypothesis.compute_residuals(values)
    sd = np.linalg.norm(residuals, axis=0) / np.sqrt(hypothesis.residual_df)
    # In a constant column, both difference and sd are rounding error.
    floor = _RELATIVE_TOLERANCE * np.abs(values).max(axis=0) + np.finfo(float).tiny
    effect_size = np.where(np.abs(difference) > floor, difference / np.maximum(sd, floor), 0)
    classes = tuple(outcome.values[pair].tolist())
    return EffectMap(difference, effect_size, p_values, classes, len(values), face, is_covered)


def _check_data(X: ArrayLike, n_vertices: int) -> np.ndarray:
    data = check_array(X, dtype=[np.float64, np.float32], allow_nd=True, input_name="X")
    if data.ndim == 4:
        raise ValueError(
            "X holds radial curves, whose points do not correspond anatomically between faces of "
            "different sizes. Pass FaceMeshExtractor().transform(scans) instead, and draw the "
            "result on its mean face: plot_effect_map(effect.face, effect)."
        )
    if data.ndim != 2 and data.shape[1:] != (n_vertices, 3):
        raise ValueError(
            f"X must be face meshes, of shape (n_scans, {n_vertices}, 3), or a table of fields, "
            f"but its shape is {data.shape}."
        )
    return data


def _check_contrast(contrast: Sequence | None, classes: np.ndarray) -> np.ndarray:
    pair = pd.Index(classes).get_indexer(classes if contrast is None else list(contrast))
    if len(pair) != 2 or pair.min() < 0 or pair[0] == pair[1]:
        raise ValueError(f"contrast must name two of the classes {classes.tolist()}.")
    return pair


def _pool_subjects(outcome: Outcome, pair: np.ndarray) -> tuple[sparse.csr_array, np.ndarray, bool]:
    """Return the scan-to-subject pooling matrix, the regressor, and whether scans are paired."""
    first, second = (build_averaging_matrix(outcome.subjects, outcome.labels == k) for k in pair)
    in_first, in_second = first.sum(axis=1) > 0, second.sum(axis=1) > 0
    in_both, in_one = in_first & in_second, in_first ^ in_second
    if not in_both.any():
        return (first + second)[in_one], in_second[in_one].astype(float), False
    if in_one.any():
        raise ValueError(
            f"Subject {outcome.subject_names[in_both][0]} has scans in both classes, but subject "
            f"{outcome.subject_names[in_one][0]} in only one. Keep subjects of one kind."
        )
    return (second - first)[in_both], np.ones(in_both.sum()), True


def _encode_covariates(covariates: Any, pooling: sparse.csr_array) -> np.ndarray:
    """Return the pooled intercept and covariate columns, which may vary within a subject."""
    table = pd.DataFrame(covariates, None if covariates is not None else range(pooling.shape[1]))
    if len(table) != pooling.shape[1]:
        raise ValueError(f"covariates has {len(table)} rows for {pooling.shape[1]} scans.")
    table = table.infer_objects().set_axis(
        [f"covariate {k}" for k in range(table.shape[1])], axis=1
    )
    if table.isna().any(axis=None):
        raise ValueError("covariates has missing values. Fill them, or exclude those scans.")
    variables = {key: Variable(key, "I" if is_numeric(table[key]) else "C") for key in table}
    values = table.assign(**{key: read_variable(variables[key], table) for key in table})
    encoding = Encoding.from_values(Formula(variables, [(key,) for key in table]), values)
    return pool_columns(pooling, encoding.build_matrix(values))


def map_slope(
    meshes: np.ndarray,
    measured: np.ndarray,
    subjects: np.ndarray,
    values: np.ndarray,
    template: FaceTemplate,
    n_jobs: int | None,
) -> pd.DataFrame:
    """Return `map_term` for the unadjusted slope on `values`, which has one entry per subject."""
    shapes, face = superimpose_scans(meshes, subjects, template, measured)
    pooling = build_averaging_matrix(subjects)
    heights = pool_rows(pooling, project_on_normals(shapes, face, template))
    slope = Hypothesis(values[:, None], np.ones((len(values), 1)))
    coverage = compute_coverage(pooling, measured)
    return map_term(slope, face, heights, coverage, Permutations(n_jobs=n_jobs))
