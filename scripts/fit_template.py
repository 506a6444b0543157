"""Fit template.csv, outer_rings.csv and variation.csv, in skdsf/surface, to composite faces.

    python scripts/fit_template.py DIRECTORY [template] [outer_rings] [variation]

DIRECTORY holds PLY meshes in mm that share their vertices: the twelve composites of Iris
Holzleitner's facefuns. Saved models depend on the template, so a new fit needs a new release.
"""

import sys
from pathlib import Path

import numpy as np
import trimesh
from scipy import sparse
from scipy.interpolate import PchipInterpolator
from scipy.sparse.linalg import splu, spsolve
from scipy.spatial import KDTree

import skdsf.surface
from skdsf.geometry import superimpose
from skdsf.surface import FaceTemplate, Scan, face_template, locate_face
from skdsf.surface._default_template import (
    N_FULL_RINGS,
    N_RINGS,
    X_KNOTS,
    Y_KNOTS,
    build_full_lattice,
    build_lattice,
)
from skdsf.surface._splines import build_spline_basis
from skdsf.surface._template import (
    MIRROR_SIGNS,
    build_neighbour_mean_matrix,
    compute_triangle_normals,
)
from skdsf.surface.registration import _prior
from skdsf.surface.registration._prior import RIM_RADIUS_MM

LATTICE = build_lattice(N_RINGS)
# The rim is where the face leaves this sphere: below the hairline, and well before the ears.
RIM_CENTRE = np.array([0.0, -3.0, 0.0])
BLUR_MM = 0.9  # smooths out the composites' triangulation
AREA_WEIGHT = 8.0  # the weight of equal areas, relative to equal edge lengths
RAY_ORIGIN = np.array([0, 0, -80.0])  # inside the head
# The left half of the outline of "full", in mm: along the hairline, before the ear, under the jaw.
OUTLINE = np.array([
    (0, 103, -45), (30, 98, -52), (55, 78, -67), (69, 52, -86), (74, 28, -107),
    (74, 8, -117), (70, -14, -107), (60, -33, -106), (54, -52, -104), (47, -72, -90),
    (28, -87, -73), (0, -95, -63),
])  # fmt: skip
HEADER = """Control points of the left half of the template's spline: x, y and z in mm.
Fitted by scripts/fit_template.py to the mean of the composite faces in facefuns
(Iris Holzleitner, MIT licence; KINSHIP project)."""
OUTER_HEADER = """The left half of the vertices that the template "full" adds: x, y and z in mm.
Fitted by scripts/fit_template.py to the mean of the composite faces in facefuns
(Iris Holzleitner, MIT licence; KINSHIP project)."""
VARIATION_HEADER = """Control points of the left half of a spline for each principal mode of the
composite faces in facefuns (Iris Holzleitner, MIT licence; KINSHIP project): x, y and z of one
standard deviation in mm, three columns a mode. Fitted by scripts/fit_template.py."""


class Surface:
    """The mean of the composites and of their mirror images, in its own frame."""

    def __init__(self, directory: Path) -> None:
        meshes = [trimesh.load(path, process=False) for path in sorted(directory.glob("*.ply"))]
        mean, triangles = np.mean([mesh.vertices for mesh in meshes], axis=0), meshes[0].faces
        self.composites = np.array([mesh.vertices for mesh in meshes])
        self.points = locate_face(Scan(mean, triangles)).to_face(mean)
        face = np.linalg.norm(self.points, axis=1) < RIM_RADIUS_MM
        for _ in range(20):  # rotate the plane of symmetry onto x = 0
            self._build_index(triangles)
            mirrored = self.points[face] * MIRROR_SIGNS
            halfway = (self.points[face] + self.project(mirrored)[0] * MIRROR_SIGNS) / 2
            motion = trimesh.registration.procrustes(self.points[face], halfway, scale=False)[0]
            self.points = trimesh.transform_points(self.points, motion)
        self._build_index(triangles)
        self.points = (self.points + self.project(self.points * MIRROR_SIGNS)[0] * MIRROR_SIGNS) / 2
        self._build_index(triangles)

    def _build_index(self, triangles: np.ndarray) -> None:
        self.normals = trimesh.Trimesh(self.points, triangles, process=False).vertex_normals
        self.tree = KDTree(self.points)

    def project(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the nearest points of the surface, and its normals there."""
        distances, neighbours = self.tree.query(points, 8)
        weights = np.exp((distances[:, :1] ** 2 - distances**2) / (2 * BLUR_MM**2))
        weights /= weights.sum(axis=1, keepdims=True)
        normals = np.einsum("pk,pkx->px", weights, self.normals[neighbours])
        normals /= np.linalg.norm(normals, axis=1, keepdims=True)
        centres = np.einsum("pk,pkx->px", weights, self.points[neighbours])
        return points + normals * np.vecdot(centres - points, normals)[:, None], normals

    def cast_rays(self, rays: np.ndarray) -> np.ndarray:
        """Return the points of the surface in the unit directions `rays` from RAY_ORIGIN."""
        ranges = np.linalg.norm(self.points - RAY_ORIGIN, axis=1)
        neighbours = KDTree((self.points - RAY_ORIGIN) / ranges[:, None]).query(rays, 4)[1]
        return RAY_ORIGIN + rays * ranges[neighbours].mean(axis=1, keepdims=True)

    def register_rigidly(self, template: FaceTemplate) -> np.ndarray:
        """Return the vertices of `template`, moved onto the surface."""
        vertices = template.vertices
        for _ in range(20):
            vertices = superimpose(vertices, self.project(vertices)[0], scale=False)
        return vertices


def project_lattice(surface: Surface) -> np.ndarray:
    """Return the lattice projected onto the face, with its rim on the sphere."""
    flat, is_rim = LATTICE.vertices[:, :2], LATTICE.rings == N_RINGS
    directions_2d = flat / np.maximum(np.linalg.norm(flat, axis=1, keepdims=True), 1e-9)

    def cast_rays(angles: np.ndarray) -> np.ndarray:
        rays = np.column_stack([directions_2d * np.sin(angles)[:, None], np.cos(angles)])
        return surface.cast_rays(rays)

    rim_angles = np.full(len(flat), 1.2)
    for _ in range(30):
        rim_angles += (
            RIM_RADIUS_MM - np.linalg.norm(cast_rays(rim_angles) - RIM_CENTRE, axis=1)
        ) / 150
    vertices = cast_rays(rim_angles * LATTICE.rings / N_RINGS)
    vertices[is_rim] = project_to_sphere(vertices[is_rim])
    return vertices


def project_to_sphere(points: np.ndarray) -> np.ndarray:
    """Return the nearest points of the rim's sphere."""
    offsets = points - RIM_CENTRE
    return RIM_CENTRE + RIM_RADIUS_MM * offsets / np.linalg.norm(offsets, axis=1, keepdims=True)


def relax_vertices(vertices: np.ndarray, surface: Surface) -> np.ndarray:
    """Slide the vertices over the surface until the triangles have about one size and shape."""
    triangles, mirror, rings = LATTICE.triangles, LATTICE.mirror, LATTICE.rings
    laplacian = sparse.eye_array(len(vertices)) - build_neighbour_mean_matrix(LATTICE)
    smooth = splu((laplacian + 0.02 * sparse.eye_array(len(vertices))).tocsc()).solve
    for step in np.geomspace(0.05, 0.01, 600):
        vertices, normals = surface.project(vertices)
        area_normals = compute_triangle_normals(vertices, triangles)
        corners = vertices[triangles]
        opposite_edges = np.roll(corners, 1, axis=1) - np.roll(corners, -1, axis=1)
        # The gradient of the squared areas, and that of the squared edges.
        area_gradient = (
            np.cross(area_normals[:, None], opposite_edges)
            / np.linalg.norm(area_normals, axis=1).mean()
        )
        gradient = laplacian @ vertices
        np.add.at(gradient, triangles, AREA_WEIGHT / 12 * area_gradient)
        gradient[rings == N_RINGS] = 0
        displacement = smooth(gradient - normals * np.vecdot(gradient, normals)[:, None])
        displacement[rings == N_RINGS] = 0
        vertices = vertices - step * (
            displacement - normals * np.vecdot(displacement, normals)[:, None]
        )
        vertices = (vertices + vertices[mirror] * MIRROR_SIGNS) / 2
    return surface.project(vertices)[0]


def fit_spline(vertices: np.ndarray, surface: Surface) -> np.ndarray:
    """Return the left half of the control points that follow the vertices."""
    basis, system = build_spline_system(X_KNOTS, Y_KNOTS, tension=1e-4)
    for _ in range(10):
        controls = spsolve(system, basis.T @ vertices)
        vertices = surface.project(basis @ controls)[0]
    return extract_left_half(controls, Y_KNOTS)


def fit_outer_rings(surface: Surface, template: FaceTemplate) -> np.ndarray:
    """Return the left half of the rings from the rim of `template` to OUTLINE."""
    lattice, core = build_full_lattice(), surface.register_rigidly(template)
    is_outer, is_left = lattice.rings > N_RINGS, lattice.vertices[:, 0] >= 0
    x, y, _ = lattice.vertices[is_outer].T
    azimuths = np.arctan2(np.abs(x), y)

    def interpolate_polar_angles(curve: np.ndarray) -> np.ndarray:
        x, y, z = (curve - RAY_ORIGIN).T
        knots, order = np.unique(np.arctan2(np.abs(x), y), return_index=True)
        return PchipInterpolator(knots, np.arctan2(np.hypot(x, y), z)[order])(azimuths)

    rim = core[(template.rings == N_RINGS) & (template.vertices[:, 0] >= 0)]
    inner, outer = interpolate_polar_angles(rim), interpolate_polar_angles(OUTLINE)
    fractions = (lattice.rings[is_outer] - N_RINGS) / (N_FULL_RINGS - N_RINGS)
    angles = inner + fractions * (outer - inner)
    directions_2d = np.c_[x, y] / np.hypot(x, y)[:, None]
    rays = np.c_[directions_2d * np.sin(angles)[:, None], np.cos(angles)]
    vertices = np.r_[core, surface.project(surface.cast_rays(rays))[0]]
    # Taubin smoothing removes the ripples of the composites' sides, and does not shrink the mesh.
    neighbour_mean = build_neighbour_mean_matrix(lattice)
    is_outline = lattice.rings == N_FULL_RINGS
    for step in [0.5, -0.52] * 30:
        offsets = neighbour_mean @ vertices - vertices
        normals = surface.project(vertices[is_outline])[1]
        offsets[is_outline] = normals * np.vecdot(offsets[is_outline], normals)[:, None]
        vertices[is_outer] += step * offsets[is_outer]
    motion = trimesh.registration.procrustes(core, template.vertices, scale=False)[0]
    vertices = trimesh.transform_points(vertices, motion)
    return ((vertices + vertices[lattice.mirror] * MIRROR_SIGNS) / 2)[is_outer & is_left]


def fit_variation(surface: Surface, template: FaceTemplate) -> np.ndarray:
    """Return the control points of the composites' symmetric principal components, side by side."""
    neighbours = surface.tree.query(surface.register_rigidly(template), 3)[1]
    faces = superimpose(surface.composites[:, neighbours].mean(axis=2), template.vertices)
    faces = (faces + faces[:, template.mirror] * MIRROR_SIGNS) / 2
    differences = (faces - faces.mean(axis=0)).reshape(len(faces), -1) / np.sqrt(len(faces) - 1)
    _, deviations, directions = np.linalg.svd(differences, full_matrices=False)
    basis, system = build_spline_system(_prior.X_KNOTS, _prior.Y_KNOTS, tension=1e-3)
    modes = (deviations[:, None] * directions)[:-1].reshape(len(faces) - 1, -1, 3)
    return np.hstack(
        [extract_left_half(spsolve(system, basis.T @ m), _prior.Y_KNOTS) for m in modes]
    )


def build_spline_system(x_knots: np.ndarray, y_knots: np.ndarray, tension: float) -> tuple:
    """Return a cubic spline's basis, and the matrix of its normal equations."""
    basis = build_spline_basis(LATTICE.lattice_coordinates, x_knots, y_knots)
    n_rows = len(y_knots) + 2
    n_columns = basis.shape[1] // n_rows
    steps = [sparse.csr_array(np.diff(np.eye(n), axis=0)) for n in (n_columns, n_rows)]
    # The tension term constrains the control points outside the rim, which have no data.
    penalty = sparse.kronsum(steps[1].T @ steps[1], steps[0].T @ steps[0])
    return basis, (basis.T @ basis + tension * penalty).tocsc()


def extract_left_half(controls: np.ndarray, y_knots: np.ndarray) -> np.ndarray:
    """Return the control points from the midline leftwards, averaged with their mirror images."""
    grid = controls.reshape(-1, len(y_knots) + 2, 3)
    return ((grid + grid[::-1] * MIRROR_SIGNS) / 2)[len(grid) // 2 :].reshape(-1, 3)


if __name__ == "__main__":
    mean_face, directory = Surface(Path(sys.argv[1])), Path(skdsf.surface.__file__).parent
    if "template" in sys.argv[2:]:
        fitted = fit_spline(relax_vertices(project_lattice(mean_face), mean_face), mean_face)
        np.savetxt(directory / "template.csv", fitted, "%.1f", ",", header=HEADER)
    if "outer_rings" in sys.argv[2:]:
        fitted = fit_outer_rings(mean_face, face_template())
        np.savetxt(directory / "outer_rings.csv", fitted, "%.2f", ",", header=OUTER_HEADER)
    if "variation" in sys.argv[2:]:
        fitted = fit_variation(mean_face, face_template())
        np.savetxt(
            directory / "registration/variation.csv", fitted, "%.2f", ",", header=VARIATION_HEADER
        )
