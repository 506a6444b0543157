"""Procrustes analysis: removing translation, rotation and scale from corresponding meshes."""

import numpy as np
from numpy.typing import ArrayLike

from skdsf.geometry._validation import convert_to_floats
from skdsf.surface import face_template

_BATCH_SIZE = 16  # meshes; the temporary arrays then fit in the CPU cache
_MAX_ITERATIONS = 50
_TOLERANCE = 1e-5  # convergence threshold for the mean's update, relative to the centroid size


def centroid_size(meshes: ArrayLike, weights: ArrayLike | None = None) -> np.ndarray:
    r"""Return each mesh's size: the root mean square distance of its vertices from their centroid.

    With weights :math:`w` that sum to one and centroid :math:`c = \sum_i w_i x_i`, it is
    :math:`\sqrt{\sum_i w_i \lVert x_i - c \rVert^2}`. It does not grow with the number of vertices.
    With equal weights, the centroid size of landmark studies is ``sqrt(n_vertices)`` times this.

    Parameters
    ----------
    meshes : array-like of shape (..., n_vertices, 3)
        Face meshes, or any sets of points.
    weights : array-like of shape (n_vertices,), optional
        By default, each vertex's area for meshes of the face template, and equal for others.

    Returns
    -------
    ndarray of shape (...)
        In the meshes' unit.

    Examples
    --------
    >>> float(centroid_size([[3, 0, 0], [0, 3, 0], [-3, 0, 0], [0, -3, 0]]))
    3.0
    """
    points, weights = _check_inputs(meshes, weights)
    _, sizes = _compute_centroids_and_sizes(points.reshape(-1, *points.shape[-2:]), weights)
    return sizes.reshape(points.shape[:-2])


def superimpose(
    meshes: ArrayLike, target: ArrayLike, weights: ArrayLike | None = None, *, scale: bool = True
) -> np.ndarray:
    """Translate, rotate and scale each mesh onto `target`, by weighted least squares.

    This is the partial Procrustes fit: each mesh gets the target's centroid and centroid size, and
    the rotation that minimises the residual. Reflections are excluded.

    Parameters
    ----------
    meshes : array-like of shape (..., n_vertices, 3)
        Meshes whose vertices correspond to the target's.
    target : array-like of shape (n_vertices, 3)
        Such as the result of `procrustes_mean`.
    weights : array-like of shape (n_vertices,), optional
        As for `centroid_size`.
    scale : bool, default=True
        If false, each mesh keeps its size.

    Returns
    -------
    ndarray of the shape of `meshes`
        float32 if `meshes` is float32, and float64 otherwise.

    Examples
    --------
    >>> target = np.array([[0, 0, 0], [4, 0, 0], [0, 2, 0], [0, 0, 1]])
    >>> np.allclose(superimpose(3 * target[:, [1, 2, 0]] + 7, target), target)
    True
    """
    target = _check_meshes(target, "target").astype(float)
    points, weights = _check_inputs(meshes, weights)
    if (shape := points.shape[-2:]) != target.shape:
        raise ValueError(f"The meshes have shape {shape}, but the target {target.shape}.")
    _, target_size = _compute_centroids_and_sizes(
        target[None], weights, "target", reject_degenerate=True
    )
    stack = points.reshape(-1, *shape)
    centroids, sizes = _compute_centroids_and_sizes(stack, weights, reject_degenerate=True)
    transforms = _fit_rotations(stack, target, weights)
    if scale:
        transforms *= (target_size / sizes)[:, None, None]
    translations = weights @ target - (centroids[:, None] @ transforms)[:, 0]

    aligned = stack @ transforms.astype(stack.dtype)
    for axis in range(3):  # three times faster than broadcasting over an axis of length 3
        aligned[..., axis] += translations[:, axis, None].astype(stack.dtype)
    return aligned.reshape(points.shape)


def procrustes_mean(
    meshes: ArrayLike, weights: ArrayLike | None = None, *, scale: bool = True
) -> np.ndarray:
    """Return the mean shape, by generalised Procrustes analysis.

    The meshes are superimposed on their mean and averaged, until the mean converges. It is given
    their average position, pose and size, so it is in the same coordinate frame as `meshes`.

    Parameters
    ----------
    meshes : array-like of shape (n_meshes, n_vertices, 3)
        Meshes whose vertices correspond.
    weights : array-like of shape (n_vertices,), optional
        As for `centroid_size`.
    scale : bool, default=True
        If false, the meshes keep their sizes while they are averaged.

    Returns
    -------
    ndarray of shape (n_vertices, 3)

    Examples
    --------
    >>> mesh = np.array([[0, 0, 0], [4, 0, 0], [0, 2, 0], [0, 0, 1]])
    >>> np.allclose(procrustes_mean([mesh, 3 * mesh]), 2 * mesh)
    True
    """
    stack, weights = _check_inputs(meshes, weights)
    if stack.ndim != 3:
        raise ValueError(f"meshes must have shape (n_meshes, n_vertices, 3), not {stack.shape}.")
    centroids, sizes = _compute_centroids_and_sizes(stack, weights, reject_degenerate=True)
    factors = sizes.mean() / sizes if scale else np.ones(len(stack))

    mean = stack[0] - centroids[0]
    for _ in range(_MAX_ITERATIONS):
        rotations = _fit_rotations(stack, mean, weights)
        previous, mean = mean, _average_transformed(stack, rotations * factors[:, None, None])
        mean -= weights @ mean
        if np.sqrt(weights @ np.square(mean - previous).sum(axis=1)) < _TOLERANCE * sizes.mean():
            break
    if scale:
        mean *= sizes.mean() / centroid_size(mean, weights)
    mean_rotation = _project_to_rotations(rotations.mean(axis=0, keepdims=True))[0]
    return mean @ mean_rotation.T + centroids.mean(axis=0)


def _check_meshes(meshes: ArrayLike, name: str = "meshes") -> np.ndarray:
    """Return meshes as floats of shape (..., n_vertices, 3), without copying float arrays."""
    points = convert_to_floats(meshes, name)
    if points.ndim < 2 or points.shape[-1] != 3 or points.size == 0:
        raise ValueError(f"{name} must have shape (..., n_vertices, 3), not {points.shape}.")
    return points


def _check_inputs(meshes: ArrayLike, weights: ArrayLike | None) -> tuple[np.ndarray, np.ndarray]:
    """Return validated `meshes`, and `weights` with the default resolved and a sum of 1."""
    points = _check_meshes(meshes)
    n_vertices = points.shape[-2]
    if weights is None:
        areas = face_template().areas
        weights = areas if n_vertices == len(areas) else np.ones(n_vertices)
    values = convert_to_floats(weights, "weights").astype(float, copy=False)
    if values.shape != (n_vertices,) or not (values.min() >= 0 and 0 < values.sum() < np.inf):
        raise ValueError(f"weights must be {n_vertices} finite, non-negative values, not all zero.")
    return points, values / values.sum()


def _compute_centroids_and_sizes(
    stack: np.ndarray, weights: np.ndarray, name: str = "meshes", *, reject_degenerate: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    centroids, sizes = np.empty((len(stack), 3)), np.empty(len(stack))
    with np.errstate(invalid="ignore"):
        for k, mesh in enumerate(stack):
            offsets = mesh.T.astype(float, order="C")
            centroids[k] = offsets @ weights
            offsets -= centroids[k, :, None]
            sizes[k] = np.sqrt((np.square(offsets, out=offsets) @ weights).sum())
    is_degenerate = reject_degenerate & (sizes <= 1e-12 * np.abs(centroids).max(axis=1))
    checks = {
        "has NaN or infinite vertices": ~np.isfinite(sizes),
        "is degenerate: all vertices are equal": is_degenerate,
    }
    for message, is_invalid in checks.items():
        if is_invalid.any():
            raise ValueError(f"Mesh {is_invalid.argmax()} {message}, in {name}.")
    return centroids, sizes


def _fit_rotations(stack: np.ndarray, target: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the rotations R for which each ``mesh @ R`` is closest to `target`, once centred."""
    # The weighted target sums to zero, so the meshes need no centring, and hence no copy.
    weighted = (weights[:, None] * (target - weights @ target)).astype(stack.dtype)
    return _project_to_rotations((stack.swapaxes(1, 2) @ weighted).astype(float))


def _project_to_rotations(matrices: np.ndarray) -> np.ndarray:
    """Return the proper rotation nearest to each 3 x 3 matrix, by Kabsch's method."""
    left, _, right = np.linalg.svd(matrices)
    left[..., 2] *= np.sign(np.linalg.det(left @ right))[:, None]
    return left @ right


def _average_transformed(stack: np.ndarray, transforms: np.ndarray) -> np.ndarray:
    """Return the mean of ``stack @ maps``, in batches to limit memory."""
    total = np.zeros(stack.shape[1:])
    for start in range(0, len(stack), _BATCH_SIZE):
        batch = slice(start, start + _BATCH_SIZE)
        total += (stack[batch] @ transforms[batch].astype(stack.dtype)).sum(axis=0)
    return total / len(stack)
