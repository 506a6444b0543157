"""The shape prior: a Gaussian process of displacements from the template, in mm.

It is the sum of smooth random fields and of a few fixed modes. The fields' widths and standard
deviations were chosen for the least error of correspondence on simulated faces (docs/mesh.md).
"""

from functools import partial
from importlib.resources import files
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from skdsf.surface._face_model import compute_trait_modes, smoothstep, stack_xyz
from skdsf.surface._splines import build_spline_basis, mirror_control_points
from skdsf.surface._template import (
    FaceTemplate,
    build_neighbour_mean_matrix,
    cache_per_template,
    compute_vertex_normals,
)

RIM_RADIUS_MM = 93.0  # of the sphere about the nose on which the template ends
SYMMETRY = 0.85  # the correlation of a field's displacement with its mirror image
N_MOUTH_OPENING_MODES = 3  # the last modes of `build_expression_modes` open the mouth

# The knots of the splines in variation.csv, in lattice coordinates.
X_KNOTS = np.r_[0:25:3, 29, 35, 44]
Y_KNOTS = np.r_[-44, -37, -31, -26, -22.5:25:2.5, 26, 31, 37, 44]

_SHIFT_SD_MM, _ROTATION_SD_RADIANS, _SCALE_SD = 5.0, 0.05, 0.1
_RELIEF_SD = 0.25  # the relative deviation of the protrusion of the nose, brows and lips
_JAW_HINGE = np.array([0.0, 10.0, -105.0])  # just in front of the ears
_LIP_LINE_MM = -35.0  # the height at which the template's lips meet
_MAX_EXPONENT = 30.0  # avoids subnormal numbers, which slow arithmetic a hundredfold
_BATCH_ROWS = 16  # of a covariance table, whose temporary arrays then fit in the CPU cache


class Field(NamedTuple):
    """A random displacement field with a Gaussian correlation."""

    width: float  # mm
    deviations: np.ndarray  # (n_vertices,), in mm


def build_isotropic_fields(vertices: np.ndarray) -> list[Field]:
    """Return the fields of isotropic displacement at the template's `vertices`."""
    uniform = np.ones(len(vertices))
    boundary_weights = (np.linalg.norm(vertices, axis=1) / RIM_RADIUS_MM) ** 4
    return [
        Field(60.0, 4.8 * uniform),
        Field(25.0, 2.0 * uniform),
        Field(25.0, 3.5 * smoothstep(-vertices[:, 1], 15, 55)),  # the lower face
        Field(25.0, 4.5 * boundary_weights),
        Field(10.0, 1.8 * uniform),
        Field(5.0, 3.5 * compute_feature_weights(vertices)),
    ]


def build_normal_fields(vertices: np.ndarray) -> list[Field]:
    """Return the fields of displacement along the normal, which model soft tissue thickness."""
    cheeks = _evaluate_gaussian(vertices, 50, -20, 25, 40)
    uniform = np.ones(len(cheeks))
    return [Field(60.0, 8.0 * uniform), Field(15.0, 7.5 * cheeks), Field(10.0, 2.7 * uniform)]


def compute_feature_weights(vertices: np.ndarray) -> np.ndarray:
    """Return 1 for the vertices of the eyes, nose and mouth, fading to 0 around them."""
    regions = (30, 32, 22, 12), (0, -3, 22, 16), (0, -35, 32, 12)
    return np.max([_evaluate_gaussian(vertices, *region) for region in regions], axis=0)


def compute_covariance(
    vertices: np.ndarray, fields: list[Field], rows: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    """Return the covariance of `fields` between vertices `rows` and `columns`, unmirrored."""
    total = np.zeros((len(rows), len(columns)), np.float32)
    scales = np.maximum([field.deviations for field in fields], 1e-3).astype(np.float32)
    row_scales, column_scales, targets = scales[:, rows].T, scales[:, columns], vertices[columns]
    widths = np.array([field.width for field in fields])
    for start in range(0, len(rows), _BATCH_ROWS):
        batch = np.s_[start : start + _BATCH_ROWS]
        squared = cdist(vertices[rows[batch]], targets, "sqeuclidean").astype(np.float32)
        for width in set(widths.tolist()):
            correlation = np.exp(np.maximum(squared * (-0.5 / width**2), -_MAX_EXPONENT))
            correlation *= row_scales[batch, widths == width] @ column_scales[widths == width]
            total[batch] += correlation
    return total


def _build_identity_modes(template: FaceTemplate) -> np.ndarray:
    """Return one standard deviation of pose, size, the face's traits and the composites' modes.

    The shape is (n_modes, n_vertices, 3).
    """
    vertices = template.vertices
    shifts = [np.broadcast_to(_SHIFT_SD_MM * axis, vertices.shape) for axis in np.eye(3)]
    rotations = [_ROTATION_SD_RADIANS * np.cross(axis, vertices) for axis in np.eye(3)]
    with files(__package__).joinpath("variation.csv").open(encoding="utf-8") as file:
        table = np.loadtxt(file, delimiter=",")
    basis = build_spline_basis(template.lattice_coordinates, X_KNOTS, Y_KNOTS)
    composites = [
        basis @ mirror_control_points(controls, Y_KNOTS)
        for controls in np.hsplit(table, table.shape[1] // 3)
    ]
    relief, traits = _RELIEF_SD * _compute_relief(vertices), compute_trait_modes(vertices).values()
    return np.array([*shifts, *rotations, _SCALE_SD * vertices, relief, *traits, *composites])


@cache_per_template
def build_expression_modes(template: FaceTemplate) -> dict[str, np.ndarray]:
    """Return the displacements of each facial action, at about its full intensity."""
    vertices = template.vertices
    x, y, _ = vertices.T
    gaussian = partial(_evaluate_gaussian, vertices)
    # The jaw weight changes sharply between the lips, and gradually in the cheeks.
    blend = 1.5 + 30 * smoothstep(np.abs(x), 14, 60)
    jaw = smoothstep(-y, -_LIP_LINE_MM - blend, -_LIP_LINE_MM + blend)
    smooth_jaw = smoothstep(-y, 10, 60)
    mouth, lips = gaussian(0, -35, 45, 24), gaussian(0, -35, 24, 14)
    corners, cheeks = gaussian(28, -34, 20, 18), gaussian(38, -3, 20, 20)
    inner_brows, brows = gaussian(20, 47, 14, 16), gaussian(20, 50, 28, 18)
    smile = stack_xyz(7 * x / 26 * corners, 7 * corners + 3 * cheeks, 3 * cheeks - 7 * corners)
    left = smoothstep(x, -15, 15)[:, None]
    return {
        "jaw aside": stack_xyz(x=8 * smooth_jaw),
        "mouth aside": stack_xyz(x=10 * mouth, z=-0.25 * x * mouth),
        "left smile": left * smile,
        "right smile": (1 - left) * smile,
        "pucker": stack_xyz(x=-0.35 * x * mouth, z=7 * lips + 4 * corners),
        "frown": stack_xyz(-3 * np.sign(x) * inner_brows, -4 * brows),
        "upper lip raised": stack_xyz(y=5 * (1 - jaw) * gaussian(0, -26, 30, 20)),
        "lower lip lowered": stack_xyz(y=-6 * jaw * gaussian(0, -40, 26, 16)),
        "jaw open": jaw[:, None] * np.cross([0.15, 0, 0], vertices - _JAW_HINGE),
    }


@cache_per_template
def stack_modes(template: FaceTemplate) -> np.ndarray:
    """Return the identity modes and then the expression modes: (n_modes, 3, n_vertices)."""
    modes = [*_build_identity_modes(template), *build_expression_modes(template).values()]
    return np.array(modes, np.float32).mT.copy()


@cache_per_template
def compute_smoothed_normals(template: FaceTemplate) -> np.ndarray:
    """Return the template's normals, smoothed so that offsets do not self-intersect at creases."""
    normals = compute_vertex_normals(template.vertices, template)
    for _ in range(4):
        normals = build_neighbour_mean_matrix(template) @ normals
    return (normals / np.linalg.norm(normals, axis=1, keepdims=True)).astype(np.float32, order="F")


def _compute_relief(vertices: np.ndarray) -> np.ndarray:
    """Return the depth minus its polynomial trend: a mode that separates flatness from size."""
    x, y, z = vertices.T / 100
    basis = np.column_stack([x**i * y**j for i in (0, 2, 4) for j in range(5 - i)])
    return stack_xyz(z=100 * (z - basis @ np.linalg.lstsq(basis, z)[0]))


def _evaluate_gaussian(
    vertices: np.ndarray, x: float, y: float, width: float, height: float
) -> np.ndarray:
    """Return a Gaussian weight for each vertex, about (x, y) and its mirror image."""
    vertex_x, vertex_y, _ = vertices.T
    weights = np.exp(-(((np.abs(vertex_x) - x) / width) ** 2) - ((vertex_y - y) / height) ** 2)
    return np.where(weights > 1e-6, weights, 0)
