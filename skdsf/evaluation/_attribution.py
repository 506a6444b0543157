"""Attribution of a prediction to size, shape and regions of the face."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.linalg import orth
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

from skdsf.evaluation._evaluate import cross_validate
from skdsf.evaluation._inputs import Inputs, record_provenance
from skdsf.evaluation._linearization import linearize_model, select_outputs
from skdsf.evaluation._regression import RegressionEvaluation
from skdsf.evaluation._result import Evaluation
from skdsf.feature_extraction import MeshFeatures, build_smoothing_matrix
from skdsf.model_selection import TargetKind
from skdsf.morphometrics import MIN_COVERAGE
from skdsf.prediction import build_id_table, encode_outcome, get_target_kind
from skdsf.presets import make_dsf_classifier, make_dsf_regressor
from skdsf.study import Study

_MAX_MAPPED_SCANS = 1000  # the map converges well before this
_SMOOTHING_MM = 4.0  # the standard deviation of a Gaussian: about two edges of the mesh
_MIN_OUTPUT_STD = 1e-9  # an output with a smaller standard deviation is constant


def size_and_shape(
    study: Study,
    *,
    cv: int | None = 10,
    n_jobs: int | None = None,
    progress: bool = False,
    random_state: int | None = 0,
) -> dict[str, Any]:
    """Cross-validate the target from the face's size alone, from its shape alone, and from both.

    A high accuracy says nothing about shape if size alone achieves it.

    Parameters
    ----------
    study : Study
        With a target, of classes or a number.
    cv, n_jobs, progress, random_state
        As for `evaluate`. The three models share their folds.

    Returns
    -------
    dict of Evaluation or RegressionEvaluation
        - "size": a ridge on the logarithm of centroid size.
        - "shape": the model of "both", without its column for size. Shape that goes with size,
          which is allometry, stays in.
        - "both": the "best" classifier, or `make_dsf_regressor`.

    Examples
    --------
    >>> import pandas as pd
    >>> from skdsf.datasets import make_faces
    >>> faces = make_faces(12, random_state=0)
    >>> table = pd.DataFrame({"subject": faces.subjects, "sex": faces.sex})
    >>> list(size_and_shape(Study(faces.scans, table, target="sex"), cv=3))
    ['size', 'shape', 'both']
    """
    kind = get_target_kind(study)
    encode_outcome(study, kind)  # validate the labels before opening any scan
    measured = study.measure(n_jobs=n_jobs, progress=progress)
    return cross_validate_size_and_shape(kind, study, measured, cv, n_jobs, progress, random_state)


def cross_validate_size_and_shape(
    kind: TargetKind,
    study: Study,
    measured: Study,
    cv: int | None,
    n_jobs: int | None,
    progress: bool = False,
    random_state: int | None = 0,
) -> dict[str, Any]:
    """Return `size_and_shape` for `measured`, which is from ``study.measure``."""
    _, features, ridge = make_dsf_regressor() if kind == "number" else make_dsf_classifier("best")
    all_features = features.set_params(template=measured.template).transform(measured.meshes)
    tables = {
        "size": np.log(measured.quality[["size"]].to_numpy()),
        "shape": all_features[:, :-1],  # size is the last column of `MeshFeatures`
        "both": all_features,
    }
    outcome, ids = encode_outcome(measured, kind), build_id_table(measured)
    provenance, results = record_provenance(study, measured), {}
    for name, X in tables.items():
        inputs = Inputs(clone(ridge), X, outcome, ids, cv, provenance)
        result = cross_validate(inputs, n_jobs, name if progress else None, random_state)
        model = make_pipeline(MeshFeatures(size=name == "both"), clone(ridge))
        results[name] = result if name == "size" else replace(result, model=model)
    return results


def score_map(result: Evaluation | RegressionEvaluation, study: Study) -> np.ndarray:
    r"""Return each vertex's contribution to a model's output, as a fraction.

    The model is written as weights :math:`w_j` on features :math:`f_j` of shape. A feature's
    fraction of the held-out output :math:`s` is
    :math:`w_j \operatorname{cov}(f_j, s) / \operatorname{var}(s)`, at equal size. It is spread over
    the vertices that the feature reads, smoothed over 4 mm, and shared between the two sides as the
    weights are. So a model that treats both sides alike has a symmetric map. A negative fraction
    only corrects the others. Vertices that are often estimated, or never read, get zero.

    A model of meshes is fitted once more, on all the scans. The "best" classifier and
    the regressor give their own weights, and any other is probed with perturbed faces. A model of
    radial curves is only imitated, by a ridge from the heights of the mesh to its output.

    Parameters
    ----------
    result : Evaluation or RegressionEvaluation
        From `evaluate`.
    study : Study
        The one that was evaluated.

    Returns
    -------
    ndarray of shape (n_vertices,)
        For `skdsf.plotting.plot_face_views`.

    Examples
    --------
    >>> import pandas as pd
    >>> from skdsf.datasets import make_faces
    >>> faces = make_faces(12, random_state=0)
    >>> table = pd.DataFrame({"subject": faces.subjects, "sex": faces.sex})
    >>> study = Study(faces.scans, table, target="sex")
    >>> score_map(size_and_shape(study, cv=3)["both"], study).shape == study.measured[0].shape
    True
    """
    study = check_same_study(result, study)
    rows = np.linspace(0, len(result.predictions) - 1, _MAX_MAPPED_SCANS).astype(int)
    table = result.predictions.iloc[np.unique(rows)]
    outputs, vertices = select_outputs(table), study.template.vertices
    features, matrix, mask, weights = linearize_model(result, study, outputs)
    mask = mask & compute_measured_mask(study)
    log_size = np.log(study.quality["size"].to_numpy()[table.index])
    size_basis = orth(np.column_stack([np.ones(len(table)), log_size]))
    residuals, fitted = (
        values - size_basis @ (size_basis.T @ values)
        for values in (outputs.to_numpy(), features @ weights.T)
    )
    varies = np.minimum(residuals.std(axis=0), fitted.std(axis=0)) > _MIN_OUTPUT_STD
    residuals, fitted, weights = residuals[:, varies], fitted[:, varies], weights[varies]
    # Rescale to the held-out output, so that the fractions sum to the part of it that is explained.
    slopes = np.sum(fitted * residuals, axis=0).clip(0) / np.square(fitted).sum(axis=0)
    weights = slopes[:, None] * weights
    shares = (weights * (residuals.T @ features) / np.square(residuals).sum()).sum(axis=0)
    footprints = matrix.power(2)  # zero for a feature that cancels on the midline
    fractions, energy = (
        values.reshape(len(vertices), -1).sum(axis=1)
        for values in (
            footprints @ (shares / footprints.sum(axis=0).clip(np.finfo(np.float32).tiny)),
            np.square(matrix @ weights.T).sum(axis=1),
        )
    )

    # Noise determines which neighbouring vertex a ridge weights, so smooth within the mask.
    smoothing = build_smoothing_matrix(vertices, np.flatnonzero(mask), mask, _SMOOTHING_MM)
    fractions, energy = fractions[mask] @ smoothing, energy[mask] @ smoothing
    # A change on one side has the same covariance with s whether or not the model tells the sides
    # apart. So each pair of mirrored vertices shares its fraction by the squared weights alone.
    mirror = study.template.mirror
    pair_energy = (energy + energy[mirror]).clip(np.finfo(float).tiny)
    return (fractions + fractions[mirror]) * energy / pair_energy


def compute_measured_mask(study: Study) -> np.ndarray:
    """Return which vertices were measured in enough of the scans to be mapped."""
    return study.measured.mean(axis=0) >= MIN_COVERAGE


def check_same_study(result: Evaluation | RegressionEvaluation, study: Study) -> Study:
    """Return the study as `result` measured it, unless that is of other scans or labels."""
    if not isinstance(study, Study):
        raise ValueError(
            "Pass the Study that was evaluated, as load_scans or skdsf.Study returns it. Maps are "
            "made from its face meshes, since a point of a radial curve is no fixed anatomy."
        )
    study = study.measure(result.provenance.extractor if result.provenance else None)
    table = result.predictions
    if result.n_scans != len(study.scans) or (table["label"] != study.target[table.index]).any():
        raise ValueError(
            f"The result is not of this study's {len(study.scans):,} scans and their "
            f"{study.target_name}. Get it from evaluate(model, study)."
        )
    return study
