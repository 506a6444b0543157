"""Cross-validated scores between two classes, and each face's distance from its prediction."""

import numpy as np
import pandas as pd

from skdsf.linear_model import DEFAULT_ALPHAS
from skdsf.model_selection import assign_folds
from skdsf.morphometrics._adjustment import (
    build_solver,
    compute_leverages,
    encode_subjects,
    fit_covariate_slopes,
)
from skdsf.morphometrics._design import Design
from skdsf.morphometrics._maps import has_mirror, pool_rows
from skdsf.morphometrics._precision import combine_rows, subtract_mean
from skdsf.morphometrics._shapes import Sample, Shapes, compute_principal_components
from skdsf.morphometrics._variables import NEITHER_CLASS
from skdsf.runtime import map_threads
from skdsf.surface import compute_vertex_normals

SCORES = ("vector_score", "vector_score_nonallometric", "discriminant_score")
N_FOLDS = 40  # approximates leave-one-subject-out, in time linear in the number of subjects
# Scores are divided by the ridge's held-out class difference, which is about zero without signal.
_MIN_SEPARATION = 0.5  # lower bound of that divisor, as a fraction of the training difference
_MIN_MIRRORED_FRACTION = 0.9  # of a region, for its two sides to be averaged


def score_scans(sample: Sample, design: Design, n_jobs: int | None) -> np.ndarray:
    """Return the three `SCORES` of each scan, adjusted for the design's covariates.

    The models and the adjustment are fitted without the scan's family. Subjects in neither class
    or with a blank value are scored, but never used for training. A scan is adjusted for its
    subject's mean covariates, so that change between visits stays in its scores.
    """
    subjects, means, codes = sample.subjects, sample.subject_means, design.class_codes
    scan_normals, subject_normals = _compute_normal_components(sample, design)
    covariates = encode_subjects(design, design.covariates)
    is_complete = design.is_modelled
    folds = assign_folds(np.where(is_complete, codes, NEITHER_CLASS), design.families, N_FOLDS)
    scores = np.empty((len(subjects), len(SCORES)))

    def score_fold(fold: int) -> None:
        train, test = (folds != fold) & is_complete, folds[subjects] == fold
        training = covariates[train], codes[train]
        vector, projections = _fit_direction(means.components[train], *training, ridge=False)
        weights, discriminants = _fit_direction(subject_normals[train], *training, ridge=True)
        # The slopes come from held-out values. In-sample ones contain the direction's own noise,
        # whose slope would add the classes' gap in a covariate to the scores.
        slopes = fit_covariate_slopes(*training, np.column_stack([projections, discriminants]))
        with_size = np.column_stack([covariates[train], means.sizes[train]])
        size_slopes = fit_covariate_slopes(with_size, codes[train], projections)

        def compute_raw_scores(
            shapes: Shapes, normals: np.ndarray, columns: np.ndarray, rows: np.ndarray
        ) -> np.ndarray:
            projection, effects = shapes.components[rows] @ vector, columns @ slopes
            allometry = np.column_stack([columns, shapes.sizes[rows]]) @ size_slopes
            discriminant = normals[rows] @ weights - effects[:, 1]
            return np.column_stack(
                [projection - effects[:, 0], projection - allometry, discriminant]
            )

        # Centre the scores so that the midpoint of the training class means is 0.5.
        fitted = compute_raw_scores(means, subject_normals, covariates[train], train)
        midpoint = np.mean([fitted[codes[train] == code].mean(axis=0) for code in (0, 1)], axis=0)
        raw = compute_raw_scores(sample.scans, scan_normals, covariates[subjects[test]], test)
        scores[test] = raw - midpoint + 0.5

    map_threads(score_fold, np.unique(folds), n_jobs)
    return scores


def _compute_normal_components(sample: Sample, design: Design) -> tuple[np.ndarray, np.ndarray]:
    """Return the principal components of the symmetrised normals, per scan and per subject.

    Coordinates vary most in broad proportions, and normals in local form, so a ridge needs fewer
    subjects: on 200 simulated adults its correlation with true masculinity is 0.7, against 0.6.
    """
    template, mask = sample.template, sample.scans.region
    if not len(template.triangles):  # landmarks have no normals
        return sample.scans.components, sample.subject_means.components
    is_symmetric = (
        has_mirror(template) and mask[template.mirror][mask].mean() > _MIN_MIRRORED_FRACTION
    )
    if is_symmetric:
        mask = mask & (template.vertices[:, 0] >= 0)
    table = np.empty((len(sample.subjects), 3 * mask.sum()), np.float32)
    for row, displacements in zip(table, sample.scans.displacements, strict=True):
        normals = compute_vertex_normals(sample.face + displacements, template)
        if is_symmetric:
            normals = normals + normals[template.mirror] * [-1, 1, 1]
        row[:] = normals[mask].ravel()
    subtract_mean(table, design.pooling.mean(axis=0))
    components, axes = compute_principal_components(pool_rows(design.pooling, table))
    return table @ axes.T, components


def _fit_direction(
    table: np.ndarray, covariates: np.ndarray, codes: np.ndarray, *, ridge: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return weights that separate the classes, and each row's value when it is left out of them.

    The weights are the adjusted class difference, scaled so that the classes differ by 1. With
    `ridge`, they are a ridge regression with unpenalised `covariates` and the penalty of least
    leave-one-out error, scaled so that the held-out classes differ by 1.
    """
    solver, centred = build_solver(covariates), covariates - covariates.mean(axis=0)
    table = table - table.mean(axis=0)
    features, errors = (v - v.mean(axis=0) - centred @ (solver @ v) for v in (table, codes))
    divisors = 1 - compute_leverages(covariates, solver)
    target, directions = errors, features  # each row's influence on the weights, per unit of error
    if ridge:
        variances, axes = np.linalg.eigh(features.T @ features)
        rotated = features @ axes
        inverses = 1 / (variances + DEFAULT_ALPHAS[:, None] * variances.sum() / len(table))
        all_errors = target - (inverses * (target @ rotated)) @ rotated.T
        all_divisors = divisors - inverses @ np.square(rotated).T
        best = np.square(all_errors / all_divisors).sum(axis=1).argmin()
        errors, divisors = all_errors[best], all_divisors[best]
        directions = (rotated * inverses[best]) @ axes.T
    weights = target @ directions
    held_out = table @ weights - np.vecdot(table, directions) * errors / divisors

    class_weights = build_solver(np.column_stack([covariates, codes]))[-1]
    separation = class_weights @ table @ weights
    if ridge:
        separation = max(class_weights @ held_out, _MIN_SEPARATION * separation)
    return weights / separation, held_out / separation


def compute_distinctiveness(sample: Sample, design: Design) -> tuple[np.ndarray, np.ndarray]:
    """Return each scan's and each subject's rms distance in mm from its predicted shape.

    The prediction is that of the whole formula, fitted without the subject.
    """
    shapes, subjects = sample.subject_means.coordinates, sample.subjects
    columns, train = encode_subjects(design, design.formula.terms), design.is_modelled
    solver, leverages = np.zeros(columns.T.shape), np.zeros(len(shapes))
    solver[:, train] = build_solver(columns[train])
    leverages[train] = compute_leverages(columns[train], solver[:, train])
    centred = columns - columns[train].mean(axis=0)
    slopes, mean = combine_rows(solver, shapes), combine_rows(train / train.sum(), shapes)
    per_scan, per_subject = np.empty(len(subjects)), np.empty(len(shapes))
    for subject, rows in pd.Series(subjects).groupby(subjects).indices.items():
        error = (shapes[subject] - mean - centred[subject] @ slopes) / (1 - leverages[subject])
        per_scan[rows] = sample.scans.compute_rms(
            sample.scans.coordinates[rows] - shapes[subject] + error
        )
        per_subject[subject] = sample.scans.compute_rms(error)
    return per_scan, per_subject
