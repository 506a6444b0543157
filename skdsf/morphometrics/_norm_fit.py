"""Norms as arrays: their fit to reference meshes, and the comparison of new meshes with them."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special
from sklearn.utils import Bunch

from skdsf.feature_extraction import compute_size, get_core_weights
from skdsf.geometry import superimpose
from skdsf.morphometrics import _norm_covariance as covariance
from skdsf.morphometrics import _norm_statistics as statistics
from skdsf.morphometrics._maps import MIN_COVERAGE, project_on_normals
from skdsf.morphometrics._norm_statistics import Regressors
from skdsf.morphometrics._superimposition import (
    compute_weights,
    superimpose_measured,
    superimpose_scans,
)
from skdsf.surface import FaceTemplate, compute_measurements, reflect_meshes

LOG_MEASURES = ("size", "asymmetry")  # modelled as logarithms
_BATCH_SIZE = 64  # meshes
_MIN_SITE_FRACTION = 0.5  # that a scan must have measured, for a statistic of the whole face
_MIN_SEPARATION = 1.0  # SDs between the sexes; closer means cannot be the ends of a scale
# A vertex's p-value is raised by this many standard errors of the null distribution's 95th
# percentile, so that its level holds for most reference samples, and not only on average.
_N_STANDARD_ERRORS, _PERCENTILE_ERROR = 1.0, 1.7  # the latter over the root of the sample size
# Held-out shape scores exceed those of new faces: they come from one subject fewer, and include the
# reference's extreme ages. In simulated references of 60 and 300, by this many SDs over sqrt(n).
_HELD_OUT_BIAS = 1.4


class Deviations(NamedTuple):
    """Faces compared with the norms. Arrays have a row for each, and NaN where not measured."""

    faces: np.ndarray  # (n, n_vertices, 3): superimposed on `expected`, at its size
    expected: np.ndarray
    heights: np.ndarray  # (n, n_vertices): of `faces` above `expected`, in mm
    z_scores: np.ndarray
    p_values: np.ndarray  # corrected over the face
    measures: pd.DataFrame  # size, asymmetry and the measurements, in their own units
    expected_measures: pd.DataFrame
    measure_z_scores: pd.DataFrame
    shape_percentiles: np.ndarray
    dimorphism_z_scores: np.ndarray
    dimorphism_scores: np.ndarray  # the expected female has 0, and the expected male 1


def fit_norms(
    meshes: np.ndarray,
    measured: np.ndarray,
    rows: Regressors,
    template: FaceTemplate,
) -> Bunch:
    """Return the state of `Norms`, from one mesh a subject."""
    core = get_core_weights(template) > 0
    shapes, face = superimpose_scans(meshes, np.arange(len(meshes)), template, measured, core)
    is_covered = measured.mean(axis=0) >= MIN_COVERAGE
    state = Bunch(
        face=face, is_covered=is_covered, weights=compute_weights(template, measured, core)
    )
    basis, leverages = rows.basis.astype(shapes.dtype), rows.leverages
    shapes -= face.astype(shapes.dtype)
    state.coefficients = np.tensordot(basis.T, shapes, 1)
    residuals = project_on_normals(shapes, face, template)
    del shapes
    residuals -= basis @ (basis.T @ residuals)

    state.sites = covariance.choose_sites(template, is_covered)
    sites = covariance.Sites(state.sites, face, template)
    samples = sites.sample_heights(residuals)
    state.covariance, whitened, scores = covariance.fit_covariance(samples, leverages, sites)
    state.shape_null = statistics.fit_null(scores, rows)
    slopes = sites.sample_heights(project_on_normals(state.coefficients, face, template))[0]
    state.dimorphism = _fit_dimorphism(slopes, samples[0], whitened[0], rows, state)

    squares, mask = np.square(residuals, out=residuals), measured & is_covered
    squares /= 1 - leverages[:, None].astype(squares.dtype)
    state.heights = statistics.fit_variances(squares, mask, rows)
    maxima = statistics.compute_held_out_maxima(squares, mask, state.heights, rows)
    state.maximum_null = statistics.fit_null(maxima, rows)
    state.measures = _fit_measures(measure_faces(meshes, measured, state, template), rows)
    return state


def _fit_dimorphism(
    slopes: np.ndarray,
    samples: np.ndarray,
    whitened: np.ndarray,
    rows: Regressors,
    state: Bunch,
) -> Bunch:
    """Return the scale of the discriminant between the sexes, from held-out subjects."""
    influences = np.vecdot(rows.contrasts, rows.basis) / (1 - rows.leverages)
    differences = rows.contrasts @ slopes - influences[:, None] * samples
    lengths = np.vecdot(differences @ state.covariance.precisions[0], differences)
    is_scored = lengths > 0
    squares = np.vecdot(differences, whitened)[is_scored] ** 2 / lengths[is_scored]
    sd = float(np.sqrt(squares.mean())) if is_scored.any() else np.nan
    noise = float(np.mean(np.vecdot(samples, whitened) / np.sqrt(1 - rows.leverages)))
    return Bunch(slopes=slopes, sd=sd, noise=noise)


def _fit_measures(table: pd.DataFrame, rows: Regressors) -> Bunch:
    """Return the mean and variance of each column that most of the reference has."""
    table = _to_model_scale(table.loc[:, table.notna().mean() >= MIN_COVERAGE])
    mask, values = table.notna().to_numpy(), table.to_numpy()
    fits = [np.linalg.lstsq(rows.basis[m], v[m])[0] for m, v in zip(mask.T, values.T, strict=True)]
    coefficients = np.column_stack(fits)
    squares = np.nan_to_num(values - rows.basis @ coefficients) ** 2 / (1 - rows.leverages[:, None])
    model = statistics.fit_variances(squares, mask, rows)
    return Bunch(**model, names=list(table), coefficients=coefficients)


def _to_model_scale(table: pd.DataFrame) -> pd.DataFrame:
    tiny = np.finfo(np.float32).eps  # a symmetric face has no logarithm of its asymmetry
    return table.assign(**{n: np.log(table[n] + tiny) for n in LOG_MEASURES if n in table})


def measure_faces(
    meshes: np.ndarray, measured: np.ndarray, state: Bunch, template: FaceTemplate
) -> pd.DataFrame:
    """Return each face's size, its rms distance from its mirror image, and its measurements."""
    symmetric, batches = (state.face + reflect_meshes(state.face, template)) / 2, []
    weights = state.weights * (state.weights[template.mirror] > 0)
    for start in range(0, len(meshes), _BATCH_SIZE):
        batch, mask = meshes[start : start + _BATCH_SIZE], measured[start : start + _BATCH_SIZE]
        is_paired = mask & mask[:, template.mirror]
        aligned, scales = superimpose_measured(batch, symmetric, weights, is_paired)
        offsets = aligned - reflect_meshes(aligned, template)
        areas = is_paired @ weights
        squares = (np.vecdot(offsets, offsets) * is_paired) @ weights / areas.clip(1e-9)
        asymmetries = np.where(areas >= _MIN_SITE_FRACTION, scales * np.sqrt(squares), np.nan)
        sizes = [compute_size(*scan, template) for scan in zip(batch, mask, strict=True)]
        columns = {"size": sizes, "asymmetry": asymmetries}
        batches.append(pd.DataFrame(columns | compute_measurements(batch, mask, template=template)))
    return pd.concat(batches, ignore_index=True).astype(float)


class Norms:
    """The predictions of a `state` from `fit_norms`."""

    def __init__(self, state: Bunch, template: FaceTemplate) -> None:
        self.state, self.template = state, template
        self._sites = covariance.Sites(state.sites, state.face, template)

    def predict_measures(self, rows: Regressors, z: float = 0.0) -> pd.DataFrame:
        """Return the value of each measure that has the z-score `z`."""
        model = self.state.measures
        spread = special.stdtrit(model.df, special.ndtr(z)) * statistics.predict_sds(model, rows)
        table = pd.DataFrame(rows.basis @ model.coefficients + spread, columns=model.names)
        return table.assign(**{n: np.exp(table[n]) for n in LOG_MEASURES if n in table})

    def predict_faces(self, rows: Regressors) -> tuple[np.ndarray, np.ndarray]:
        """Return the expected shapes at the mean size, and the scale to their expected sizes."""
        state, template = self.state, self.template
        shapes = state.face + np.tensordot(rows.basis, state.coefficients, 1)
        mean_size = compute_size(state.face, state.is_covered, template)
        return shapes, self.predict_measures(rows)["size"].to_numpy() / mean_size

    def compare_faces(
        self, meshes: np.ndarray, measured: np.ndarray, rows: Regressors
    ) -> Deviations:
        """Return the deviations of new `meshes`; the arguments are as for `fit_norms`."""
        state, template = self.state, self.template
        (expected, scales), mask = self.predict_faces(rows), measured & state.is_covered
        faces = np.array(
            [self._superimpose(*row) for row in zip(meshes, measured, expected, strict=True)]
        )
        heights = project_on_normals(faces - expected, state.face, template)

        t = np.where(mask, heights / statistics.predict_sds(state.heights, rows), np.nan)
        z_scores = statistics.convert_to_z(t, state.heights.df)
        maximum_z = statistics.compute_null_z(np.abs(z_scores), state.maximum_null, rows)
        margin = _N_STANDARD_ERRORS * _PERCENTILE_ERROR / np.sqrt(state.maximum_null.df)

        is_sampled = self._sites.find_measured(measured)
        samples = self._sites.sample_heights(heights * measured)
        samples /= np.sqrt(1 + rows.leverages)[:, None]
        whitened = covariance.whiten(samples, is_sampled, state.covariance)
        whitened[:, is_sampled.mean(axis=1) < _MIN_SITE_FRACTION] = np.nan
        scores = covariance.score_shapes(samples, whitened, state.covariance, self._sites)
        shape_z = statistics.compute_null_z(scores, state.shape_null, rows)
        shape_z += _HELD_OUT_BIAS / np.sqrt(state.shape_null.df)

        model = state.measures
        measures = measure_faces(meshes, measured, state, template)[model.names]
        residuals = _to_model_scale(measures) - rows.basis @ model.coefficients
        measure_z = statistics.convert_to_z(
            residuals / statistics.predict_sds(model, rows), model.df
        )
        return Deviations(
            faces * scales[:, None, None],
            expected * scales[:, None, None],
            np.where(mask, heights * scales[:, None], np.nan),
            z_scores,
            special.ndtr(margin - maximum_z),
            measures,
            self.predict_measures(rows),
            measure_z,
            100 * special.ndtr(shape_z),
            *self._score_dimorphism(whitened[0], rows),
        )

    def _superimpose(
        self, mesh: np.ndarray, measured: np.ndarray, expected: np.ndarray
    ) -> np.ndarray:
        """Return `mesh` on the mean face, fitted as if its estimated vertices were `expected`."""
        weights, face = self.state.weights, self.state.face
        aligned = superimpose_measured(mesh[None], expected, weights, measured[None])[0][0]
        completed = np.where(measured[:, None], aligned, expected)
        both = np.concatenate([completed, aligned])
        target, padded = np.concatenate([face, face]), np.r_[weights, 0 * weights]
        return superimpose(both, target, padded)[len(mesh) :]

    def _score_dimorphism(
        self, whitened: np.ndarray, rows: Regressors
    ) -> tuple[np.ndarray, np.ndarray]:
        model, contrasts = self.state.dimorphism, rows.contrasts
        differences = contrasts @ model.slopes
        squares = np.vecdot(differences @ self.state.covariance.precisions[0], differences)
        sds = model.sd * np.sqrt(np.where(squares > 0, squares, np.nan))
        # The sampling error of the differences adds to their squared length.
        separations = (squares - model.noise * np.vecdot(contrasts, contrasts)) / sds
        z_scores = np.vecdot(differences, whitened) / sds
        separations[separations < _MIN_SEPARATION] = np.nan
        return z_scores, rows.sexes + z_scores / separations
