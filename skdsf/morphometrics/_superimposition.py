"""Superimposition on the measured vertices, on a region, or on what did not change."""

from collections.abc import Iterator

import numpy as np
from scipy.spatial.transform import Rotation

from skdsf.geometry import centroid_size, procrustes_mean, superimpose
from skdsf.morphometrics._maps import (
    MIN_COVERAGE,
    build_averaging_matrix,
    compute_coverage,
    pool_rows,
)
from skdsf.morphometrics._regions import MIN_REGION_VERTICES
from skdsf.surface import FaceTemplate, compute_vertex_normals

STABLE_FRACTION = 0.4  # of the area; surgery can move the whole lower half of a face
# Trimming gradually keeps the fit out of the local minimum on the changed part.
_TRIMMING_FRACTIONS = [0.9, 0.8, 0.7, 0.6, 0.5, *[STABLE_FRACTION] * 5]
# Sliding along the surface is mostly registration error. It gets just enough weight to fix the
# motions that a smooth region does not constrain.
_TANGENT_WEIGHT = 0.01
_N_GAUSS_NEWTON_STEPS = 2
_MIN_MEASURED_FRACTION = 0.1  # of the weights; a fit to less would be worse than one to estimates


def compute_weights(
    template: FaceTemplate, measured: np.ndarray | None, region: np.ndarray | None = None
) -> np.ndarray:
    """Return the areas of the vertices of `region` that most scans have measured, summing to 1."""
    weights = template.areas if region is None else template.areas * region
    if measured is not None:
        weights = _mask_weights(weights, measured.mean(axis=0) >= MIN_COVERAGE)
    return weights / weights.sum()


def _mask_weights(weights: np.ndarray, mask: np.ndarray) -> np.ndarray:
    masked = weights * mask
    is_enough = masked.sum() >= _MIN_MEASURED_FRACTION * weights.sum()
    return masked if is_enough and np.count_nonzero(masked) >= MIN_REGION_VERTICES else weights


def superimpose_measured(
    meshes: np.ndarray,
    target: np.ndarray,
    weights: np.ndarray,
    measured: np.ndarray | None,
    scale: bool = True,
) -> tuple[np.ndarray, np.ndarray]:
    """Return `meshes` superimposed on their measured vertices, and their sizes over `target`'s."""
    aligned = _superimpose_masked(meshes, target, weights, measured, scale)
    return aligned, compute_scales(meshes, target, weights, measured)


def compute_scales(
    meshes: np.ndarray, target: np.ndarray, weights: np.ndarray, measured: np.ndarray | None
) -> np.ndarray:
    """Return each mesh's centroid size over that of `target`, on the mesh's measured vertices."""
    scales = centroid_size(meshes, weights) / centroid_size(target, weights)
    for row, masked in _iter_masked_weights(weights, measured):
        scales[row] = centroid_size(meshes[row], masked) / centroid_size(target, masked)
    return scales


def _superimpose_masked(
    meshes: np.ndarray,
    target: np.ndarray,
    weights: np.ndarray,
    measured: np.ndarray | None,
    scale: bool,
) -> np.ndarray:
    aligned = superimpose(meshes, target, weights, scale=scale)
    for row, masked in _iter_masked_weights(weights, measured):
        aligned[row] = superimpose(meshes[row], target, masked, scale=scale)
    return aligned


def _iter_masked_weights(
    weights: np.ndarray, measured: np.ndarray | None
) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the index and the weights of each scan that has not measured all weighted vertices."""
    for row, mask in enumerate(() if measured is None else measured):
        if weights[~mask].any():
            yield row, _mask_weights(weights, mask)


def superimpose_scans(
    meshes: np.ndarray,
    subjects: np.ndarray,
    template: FaceTemplate,
    measured: np.ndarray | None = None,
    region: np.ndarray | None = None,
    *,
    scale: bool = True,
) -> tuple[np.ndarray, np.ndarray]:
    """Return `meshes` superimposed on their mean, and that mean with its nose tip at the origin.

    Only the vertices in the mask `region` that a scan has `measured` count towards its fit.
    """
    # Use one scan per subject, so that a subject with many scans does not dominate the mean.
    _, first_scans = np.unique(subjects, return_index=True)
    weights = compute_weights(template, measured, region)
    face = procrustes_mean(meshes[first_scans], weights, scale=scale)
    if measured is not None and not measured[first_scans].all():
        face = _average_measured(meshes[first_scans], face, weights, measured[first_scans], scale)
    face -= face[np.linalg.norm(template.vertices, axis=1).argmin()]
    return _superimpose_masked(meshes, face, weights, measured, scale), face


def _average_measured(
    meshes: np.ndarray, face: np.ndarray, weights: np.ndarray, measured: np.ndarray, scale: bool
) -> np.ndarray:
    """Return the mean `face` without the estimated vertices, wherever it has weight."""
    aligned, scales = superimpose_measured(meshes, face, weights, measured, scale)
    counts = measured | (measured.mean(axis=0) < MIN_COVERAGE)
    mean = np.einsum("nv,nvk->vk", counts, aligned, dtype=float) / counts.sum(axis=0)[:, None]
    return mean * scales.mean() if scale else mean


def superimpose_visits(
    aligned: np.ndarray,
    subjects: np.ndarray,
    template: FaceTemplate,
    measured: np.ndarray,
    region: np.ndarray | None = None,
    *,
    scale: bool = True,
) -> np.ndarray:
    """Apply `superimpose_stable` to each subject's scans and their mean, within `region`."""
    pooling = build_averaging_matrix(subjects)
    means = pool_rows(pooling, aligned)
    in_all_scans = (compute_coverage(pooling, measured) > 1 - 1e-6)[subjects]
    return superimpose_stable(
        aligned, means, subjects, template, in_all_scans, candidates=region, scale=scale
    )


def superimpose_stable(
    meshes: np.ndarray,
    references: np.ndarray,
    reference_indices: np.ndarray,
    template: FaceTemplate,
    measured: np.ndarray | None = None,
    *,
    region: np.ndarray | None = None,
    candidates: np.ndarray | None = None,
    scale: bool = True,
) -> np.ndarray:
    """Move `meshes` in place onto their `references`, on the vertices that changed least.

    Procrustes analysis spreads a local change over the whole face. This fit is point to plane, on
    the `STABLE_FRACTION` of the area of `candidates` with the least mean squared change over all
    meshes (least trimmed squares), or on the mask `region`. The choice ignores the sign of each
    change, so it does not bias a sign-flip test. All meshes must be roughly superimposed already.

    Returns the mask of the vertices that were used.
    """
    face = references.mean(axis=0, dtype=float)
    measured = np.ones(meshes.shape[:2], bool) if measured is None else measured
    weights = compute_weights(template, measured, candidates if region is None else region)
    centre = weights @ face
    motions = _build_motions(face - centre)[..., : 6 + scale]
    directions = np.broadcast_to(np.eye(3), (len(face), 3, 3))  # landmarks have no normals
    if len(template.triangles):
        directions = compute_vertex_normals(face, template)[:, None]
    if region is None:
        changes = np.empty((len(meshes), *directions.shape[:2]), np.float32)
        for row, index in enumerate(reference_indices):
            offsets = (meshes[row] - references[index]) * measured[row, :, None]
            changes[row] = np.einsum("vdk,vk->vd", directions, offsets)
        weights = _trim_weights(changes, directions @ motions, weights)

    used = np.flatnonzero(weights)
    metric = directions[used].mT @ directions[used] + _TANGENT_WEIGHT * np.eye(3)
    gradients = metric @ motions[used]
    hessians = motions[used].mT @ gradients
    for mesh, index, mask in zip(meshes, reference_indices, measured, strict=True):
        masked = _mask_weights(weights[used], mask[used])
        inverse = np.linalg.pinv(np.tensordot(masked, hessians, 1))
        linear, shift = np.eye(3), np.zeros(3)
        points, targets = mesh[used] - centre, references[index, used] - centre
        for _ in range(_N_GAUSS_NEWTON_STEPS):
            residuals = masked[:, None] * (targets - points @ linear - shift)
            step = inverse @ np.tensordot(residuals, gradients, 2)
            update = Rotation.from_rotvec(step[3:6]).as_matrix().T * np.exp(step[6:].sum())
            linear, shift = linear @ update, shift @ update + step[:3]
        mesh[:] = mesh @ linear + (shift + centre - centre @ linear)
    return weights > 0


def _build_motions(points: np.ndarray) -> np.ndarray:
    """Return the (n_points, 3, 7) derivatives of `points` by translation, rotation and scale."""
    translations = np.broadcast_to(np.eye(3), (len(points), 3, 3))
    rotations = np.cross(np.eye(3), points[:, None]).mT
    return np.concatenate([translations, rotations, points[..., None]], axis=2)


def _trim_weights(changes: np.ndarray, motions: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return `weights` with zeros at all but the vertices whose `changes` a motion fits best."""
    table, motions = changes.reshape(len(changes), -1), motions.reshape(-1, motions.shape[-1])
    squares, trimmed = np.einsum("nv,nv->v", table, table, dtype=float), weights
    for fraction in _TRIMMING_FRACTIONS:
        weighted = motions * trimmed.repeat(changes.shape[2])[:, None]
        steps = table @ (weighted @ np.linalg.pinv(weighted.T @ motions)).astype(np.float32)
        # Each column's squared residuals, expanded so that the residuals are never formed.
        residuals = squares + np.vecdot(
            motions, motions @ (steps.T @ steps) - 2 * (table.T @ steps)
        )
        residuals = np.where(weights > 0, residuals.reshape(len(weights), -1).sum(axis=1), np.inf)
        order = residuals.argsort()
        count = max(np.searchsorted(weights[order].cumsum(), fraction), MIN_REGION_VERTICES)
        trimmed = weights * (residuals <= residuals[order[:count][-1]])
    return trimmed
