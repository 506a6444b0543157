"""The warp that slides a fitted mesh over its scan, until its landmarks meet the user's guides.

Compactly supported radial basis functions interpolate the guides' offsets, so distant vertices do
not move. They are applied in short steps, each followed by a projection onto the scan.
"""

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from skdsf.surface._face_model import smoothstep
from skdsf.surface._scan import ScanError
from skdsf.surface._template import close_vertex_mask
from skdsf.surface.registration._projection import INLIER_MM, compute_projection
from skdsf.surface.registration._residuals import measure_residuals
from skdsf.surface.registration._sampling import downsample_surface
from skdsf.surface.registration._scan_fit import ScanFit, get_landmark_positions
from skdsf.surface.registration._unfolding import unfold_mesh

TOLERANCE_MM = 0.05  # a guide this near to its landmark is met; covers a file's rounding

# The radius within which a guide moves the mesh: a constant in mm, and a multiple of its offset.
_RADIUS_MM, _RADIUS_GAIN = 18.0, 3.0
_STEP_MM, _N_EXTRA_STEPS = 1.5, 3  # the largest displacement between two projections
_FINAL_RADIUS_MM, _MAX_FINAL_STEPS = 8.0, 30  # of the last corrections, which are not projected
_FULL_PROJECTION_MM = 0.5  # a vertex that moves less is projected in proportion
_MAX_POINT_DISTANCE_MM = 20.0  # from the initial mesh


def warp_fit(fit: ScanFit, guides: dict[str, np.ndarray]) -> ScanFit:
    """Return `fit` with its landmarks on `guides`, which are in the scan's coordinates."""
    scan, lattice, frame = fit.scan, fit.lattice, fit.sample_frame
    targets = frame.to_face(list(guides.values()))
    centres = get_landmark_positions(guides, fit.template)

    def compute_offsets(vertices: np.ndarray) -> np.ndarray:
        landmarks = fit._replace(vertices=vertices).place_all_landmarks()
        return targets - frame.to_face([landmarks[name] for name in guides])

    lengths = np.linalg.norm(compute_offsets(fit.vertices), axis=1)
    radius = _RADIUS_MM + _RADIUS_GAIN * lengths.max()
    # An unchanged guide only holds its landmark, so the window covers the others alone.
    moved_centres = centres[lengths >= min(TOLERANCE_MM, lengths.max())]
    window = 1 - smoothstep(cdist(lattice.vertices, moved_centres).min(axis=1), radius / 2, radius)
    basis = window[:, None] * _build_cardinal_basis(lattice.vertices, centres, radius)

    points = downsample_surface(frame.to_face(scan.vertices), scan.triangles)
    tree = KDTree(fit.vertices)
    distances, nearest = tree.query(points, distance_upper_bound=_MAX_POINT_DISTANCE_MM)
    points, nearest = points[distances < np.inf], nearest[distances < np.inf].astype(np.int32)
    vertices, n_steps = fit.vertices, int(lengths.max() / _STEP_MM) + 1
    for n_remaining in [*range(n_steps, 0, -1), *[1] * _N_EXTRA_STEPS]:
        vertices = vertices + basis @ compute_offsets(vertices) / n_remaining
        residuals = measure_residuals(vertices, lattice, points, nearest, INLIER_MM)
        displacements, is_inlier = compute_projection(residuals, lattice)
        gains = np.minimum(np.linalg.norm(vertices - fit.vertices, axis=1) / _FULL_PROJECTION_MM, 1)
        vertices += gains[:, None] * displacements
    measured = np.where(gains == 1, close_vertex_mask(is_inlier, lattice, 1), fit.measured)

    basis = _build_cardinal_basis(lattice.vertices, centres, _FINAL_RADIUS_MM)
    for _ in range(_MAX_FINAL_STEPS):
        unfolded = unfold_mesh(vertices + basis @ compute_offsets(vertices), lattice, window > 0)
        if unfolded is None:
            break
        vertices, lengths = unfolded, np.linalg.norm(compute_offsets(unfolded), axis=1)
        if lengths.max() < TOLERANCE_MM:
            return fit._replace(vertices=vertices, measured=measured)
    raise ScanError(
        scan.name,
        f"the mesh cannot follow the guide {list(guides)[lengths.argmax()]!r} without folding. "
        "Check its position, and move or omit the guides next to it.",
    )


def _build_cardinal_basis(vertices: np.ndarray, centres: np.ndarray, radius: float) -> np.ndarray:
    """Return the weights, (n_vertices, n_centres), that interpolate values given at `centres`."""
    r = np.minimum(cdist(centres, np.r_[centres, vertices]) / radius, 1)
    kernel = (1 - r) ** 4 * (4 * r + 1)  # Wendland's C2 function
    return np.linalg.solve(*np.hsplit(kernel, [len(centres)])).T
