"""The projection of a nearly fitted mesh onto its scan."""

import numpy as np

from skdsf.surface._template import FaceTemplate, build_neighbour_mean_matrix
from skdsf.surface.registration._residuals import Residuals

INLIER_MM = 3.0  # the largest residual of a vertex that is on the scan


def compute_projection(
    residuals: Residuals,
    template: FaceTemplate,
    is_skin: np.ndarray | bool = True,
    *,
    max_distance: float = INLIER_MM,
    data_weight: float = 4.0,
    n_sweeps: int = 6,
) -> tuple[np.ndarray, np.ndarray]:
    """Return smoothed displacements along the normals onto the scan, and a mask of the inliers.

    `data_weight` is that of a vertex's own residual, where its neighbours together have 1.
    """
    normals, distances, weights = residuals
    is_inlier = is_skin & (weights > 0) & (np.abs(distances) < max_distance)
    weights = data_weight * weights * is_inlier
    heights, neighbour_mean = np.zeros(len(normals)), build_neighbour_mean_matrix(template)
    for _ in range(n_sweeps):  # Jacobi iterations of Laplacian smoothing
        heights = (weights * distances + neighbour_mean @ heights) / (weights + 1)
    return heights[:, None] * normals, is_inlier
