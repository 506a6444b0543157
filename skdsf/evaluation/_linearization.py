"""A model's output as a linear function of features of the face mesh."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from skdsf.evaluation._evaluate import fit_fold
from skdsf.evaluation._regression import RegressionEvaluation
from skdsf.evaluation._result import Evaluation
from skdsf.feature_extraction import (
    FaceMeshExtractor,
    MeshFeatures,
    build_smoothing_matrix,
    get_feature_layout,
    set_default_template,
)
from skdsf.linear_model import SubjectRidgeClassifier, SubjectRidgeRegressor
from skdsf.morphometrics import project_on_normals, superimpose_scans
from skdsf.prediction import encode_outcome, tabulate_predictions
from skdsf.study import Study
from skdsf.surface import compute_vertex_normals

_MAX_MAPPED_CLASSES = 8
_N_PROBES = 800  # perturbed faces: more than the perturbations have degrees of freedom
_PROBE_RMS_MM, _PROBE_SIGMA_MM = 1.0, 5.0  # a perturbation's height, and its smoothness


class Linearization(NamedTuple):
    """Features of shape, with their weights for each of a model's outputs, up to a factor."""

    table: np.ndarray  # (n_rows, n_features)
    matrix: sparse.csc_array  # (n_vertices * n_axes, n_features): from displacements to features
    mask: np.ndarray  # (n_vertices,): the vertices that the model can read
    weights: np.ndarray  # (n_outputs, n_features)


def select_outputs(predictions: pd.DataFrame) -> pd.DataFrame:
    """Return the finest-grained output of a model, with a column for each frequent class."""
    if "score" in predictions:
        return predictions[["score"]].astype(float)
    if "error" in predictions:
        return predictions[["predicted"]].astype(float)
    votes = _get_votes(predictions)
    top_classes = votes.sum().nlargest(1 if votes.shape[1] == 2 else _MAX_MAPPED_CLASSES).index
    return votes[top_classes].astype(float)


def _get_votes(predictions: pd.DataFrame) -> pd.DataFrame:
    votes = predictions.filter(regex="^vote_")
    return pd.get_dummies(predictions["predicted"], prefix="vote") if votes.empty else votes


def linearize_model(
    result: Evaluation | RegressionEvaluation, study: Study, outputs: pd.DataFrame
) -> Linearization:
    """Return the linear form of the model of `result`, for the rows and columns of `outputs`."""
    steps = result.model.steps if isinstance(result.model, Pipeline) else [("", None)]
    if not isinstance(steps[0][1], FaceMeshExtractor | MeshFeatures):
        return _imitate_outputs(study, outputs)
    model = clone(Pipeline(steps[1:] if isinstance(steps[0][1], FaceMeshExtractor) else steps))
    set_default_template(model, study.template)
    outcome = encode_outcome(study, "classes" if isinstance(result, Evaluation) else "number")
    model = fit_fold(model, study.meshes, outcome, np.arange(len(study.meshes)), store=None)
    classes = outcome.values if outcome.kind == "classes" else None
    is_ridge = isinstance(model[-1], SubjectRidgeClassifier | SubjectRidgeRegressor)
    if not (len(model) == 2 and isinstance(model[0], MeshFeatures) and is_ridge):
        return _probe_model(model, classes, study, outputs)

    (matrix, is_skin), weights = get_feature_layout(study.template), np.atleast_2d(model[1].coef_)
    if outputs.shape[1] == 1:
        weights = weights[-1:]
    else:
        names = pd.Index([f"vote_{name}" for name in model.classes_])
        weights = weights[names.get_indexer(outputs.columns)]
    table = MeshFeatures(size=False, template=study.template).transform(study.meshes[outputs.index])
    return Linearization(table, matrix, is_skin, weights[:, : table.shape[1]])


def _probe_model(
    model: Any, classes: np.ndarray | None, study: Study, outputs: pd.DataFrame
) -> Linearization:
    """Regress a fitted model's change in output on random, smooth changes in the heights.

    Unlike real variation, these are independent between regions, so an unread one gets no weight.
    """
    template, heights = study.template, _compute_heights(study, outputs.index)
    vertices, mask = template.vertices, np.ones(len(template.vertices), bool)
    smoothing = build_smoothing_matrix(vertices, np.flatnonzero(mask), mask, _PROBE_SIGMA_MM)
    noise = np.random.default_rng(0).normal(size=(_N_PROBES, len(vertices))) @ smoothing.T
    noise *= _PROBE_RMS_MM / noise.std()
    meshes = study.meshes[np.resize(outputs.index, _N_PROBES)]
    offsets = (noise[..., None] * compute_vertex_normals(vertices, template)).astype(meshes.dtype)

    def predict_outputs(probes: np.ndarray) -> np.ndarray:
        table = tabulate_predictions(model, probes, classes)
        table = table if outputs.columns[0] in table else _get_votes(table)
        return table.reindex(columns=outputs.columns, fill_value=0).to_numpy(float)

    changes = predict_outputs(meshes + offsets) - predict_outputs(meshes - offsets)
    weights = _fit_weights(noise, changes, np.arange(_N_PROBES))
    return Linearization(heights, sparse.eye_array(len(mask), format="csc"), mask, weights)


def _imitate_outputs(study: Study, outputs: pd.DataFrame) -> Linearization:
    """Regress the held-out outputs on the heights and size, for a model that takes no meshes."""
    heights, face = _compute_heights(study, outputs.index), study.meshes[outputs.index].mean(axis=0)
    mask = np.ones(len(face), bool)
    if study.curves is not None:  # the curves end at their radius from the nose tip
        radius = np.linalg.norm(study.curves[:, :, -1], axis=-1).max()
        mask = np.linalg.norm(face, axis=1) <= radius
    size = np.linalg.norm(face) * np.log(study.quality["size"].to_numpy()[outputs.index])  # in mm
    subjects = pd.factorize(study.groups[outputs.index])[0]
    weights = _fit_weights(np.column_stack([heights[:, mask], size]), outputs.to_numpy(), subjects)
    matrix = sparse.eye_array(len(mask), format="csc")[:, mask]
    return Linearization(heights[:, mask], matrix, mask, weights[:, :-1])


def _compute_heights(study: Study, rows: pd.Index) -> np.ndarray:
    subjects = pd.factorize(study.groups[rows])[0]
    shapes, face = superimpose_scans(
        study.meshes[rows], subjects, study.template, study.measured[rows]
    )
    return project_on_normals(shapes, face, study.template)


def _fit_weights(table: np.ndarray, outputs: np.ndarray, subjects: np.ndarray) -> np.ndarray:
    ridge = SubjectRidgeRegressor()
    return np.array([ridge.fit(table, output, subjects).coef_ for output in outputs.T])
