"""The built-in templates: a symmetric mean face, on a hexagonal lattice.

"face" is a cubic spline, with the control points in template.csv. "full" adds the vertices in
outer_rings.csv. scripts/fit_template.py fitted both to the mean of twelve composites of 120 adults,
from Iris Holzleitner's facefuns (MIT licence).
"""

from dataclasses import replace
from functools import cache
from importlib.resources import files

import numpy as np

from skdsf.surface._splines import build_spline_basis, mirror_control_points
from skdsf.surface._template import MIRROR_SIGNS, FaceTemplate, assemble_template

N_RINGS = 44  # 5,941 vertices, about 2.2 mm apart on an adult
N_FULL_RINGS = 56  # 9,577 vertices
# The spline's knots, in lattice coordinates. They are densest at the eyes, nose and mouth.
X_KNOTS = np.r_[0:24:1.5, 24, 26, 29, 33, 38, 44]
Y_KNOTS = np.r_[-44, -39, -35, -31, -28, -25, -22.5:25:1.25, 25, 27, 30, 34, 39, 44]
# From a vertex to its six neighbours, anticlockwise, in columns and half rows.
_NEIGHBOUR_OFFSETS = np.array([(0, 2), (-1, 1), (-1, -1), (0, -2), (1, -1), (1, 1)])

TEMPLATE_NAMES = ("face", "full")

# Model-labelled positions on the mean face, in mm. docs/templates.md has the definitions.
_MIDLINE_LANDMARKS = {
    "glabella": (0, 52.5, -24.4),
    "nasion": (0, 41.5, -24.8),
    "pronasale": (0, 0.0, 0.0),
    "subnasale": (0, -13.8, -15.2),
    "labiale_superius": (0, -29.5, -15.8),
    "stomion": (0, -35.1, -18.8),
    "labiale_inferius": (0, -41.7, -17.4),
    "sublabiale": (0, -52.0, -21.3),
    "pogonion": (0, -69.0, -19.7),
    "gnathion": (0, -80.5, -31.3),
}
_LEFT_LANDMARKS = {
    "endocanthion": (16.9, 27.9, -38.4),
    "exocanthion": (43.6, 27.7, -43.3),
    "alare": (16.6, -5.0, -22.8),
    "crista_philtri": (6.0, -28.3, -16.3),
    "cheilion": (23.9, -36.5, -31.4),
}
_FULL_MIDLINE_LANDMARKS = {
    "sellion": (0, 35.7, -24.6),
    "menton": (0, -82.4, -37.0),
}
_FULL_LEFT_LANDMARKS = {
    "zygion": (68.9, 14.0, -81.9),
    "gonion": (58.9, -47.3, -95.1),
    "tragion": (71.9, 7.2, -114.0),
    "frontotemporale": (52.7, 56.9, -52.2),
    "subalare": (9.3, -12.3, -20.0),
    "alar_curvature": (16.7, -9.4, -26.5),
    "palpebrale_superius": (30.3, 33.5, -36.5),
    "palpebrale_inferius": (30.6, 24.4, -35.8),
}


def _mirror_landmarks(left_landmarks: dict[str, tuple]) -> dict[str, tuple]:
    return {
        f"{name}_{side}": (sign * x, y, z)
        for name, (x, y, z) in left_landmarks.items()
        for side, sign in (("left", 1), ("right", -1))
    }


_FACE_POSITIONS = _MIDLINE_LANDMARKS | _mirror_landmarks(_LEFT_LANDMARKS)
_FULL_POSITIONS = (
    _FACE_POSITIONS | _FULL_MIDLINE_LANDMARKS | _mirror_landmarks(_FULL_LEFT_LANDMARKS)
)

#: The names of the 20 landmarks of the default template. Left and right are the subject's own.
LANDMARKS = tuple(_FACE_POSITIONS)


def face_template(name: str = "face") -> FaceTemplate:
    """Return a symmetric mean face that :func:`register_face` fits.

    Parameters
    ----------
    name : {"face", "full"}, default="face"
        "face" ends 93 mm from the nose tip. "full" runs from ear to ear, and from the hairline to
        under the jaw. Its first vertices, triangles and landmarks are those of "face".

    Returns
    -------
    FaceTemplate
        The same object on every call with one `name`.

    Examples
    --------
    >>> template = face_template()
    >>> template
    <FaceTemplate: 5941 vertices, 11616 triangles>
    >>> np.array_equal(template.vertices[template.mirror] * [-1, 1, 1], template.vertices)
    True
    >>> face_template("full")
    <FaceTemplate: 9577 vertices, 18816 triangles>
    """
    if name not in TEMPLATE_NAMES:
        raise ValueError(f"name must be 'face' or 'full', not {name!r}.")
    return _load_face_template() if name == "face" else _load_full_template()


@cache
def _load_face_template() -> FaceTemplate:
    controls = mirror_control_points(_load_table("template.csv"), Y_KNOTS)
    lattice = build_lattice(N_RINGS)
    vertices = build_spline_basis(lattice.lattice_coordinates, X_KNOTS, Y_KNOTS) @ controls
    vertices = (vertices + vertices[lattice.mirror] * MIRROR_SIGNS) / 2  # exactly symmetric
    return _embed_lattice(lattice, vertices - vertices[vertices[:, 2].argmax()], _FACE_POSITIONS)


@cache
def _load_full_template() -> FaceTemplate:
    lattice, left_half = build_full_lattice(), _load_table("outer_rings.csv")
    indices = np.flatnonzero((lattice.rings > N_RINGS) & (lattice.vertices[:, 0] >= 0))
    vertices = np.empty_like(lattice.vertices)
    vertices[lattice.rings <= N_RINGS] = _load_face_template().vertices
    vertices[lattice.mirror[indices]] = left_half * MIRROR_SIGNS
    vertices[indices] = left_half
    return _embed_lattice(lattice, vertices, _FULL_POSITIONS)


def _load_table(file_name: str) -> np.ndarray:
    with files(__package__).joinpath(file_name).open(encoding="utf-8") as file:
        return np.loadtxt(file, delimiter=",")


def _embed_lattice(
    lattice: FaceTemplate, vertices: np.ndarray, landmarks: dict[str, tuple]
) -> FaceTemplate:
    return replace(
        lattice,
        vertices=vertices,
        areas=assemble_template(vertices, lattice.triangles).areas,
        landmark_names=tuple(landmarks),
        landmark_positions=np.array(list(landmarks.values())),
    )


def build_full_lattice() -> FaceTemplate:
    """Return the planar lattice of "full", with the vertices and triangles of "face" first."""
    lattice = build_lattice(N_FULL_RINGS)
    is_outer = lattice.rings > N_RINGS
    order = np.argsort(is_outer, stable=True)
    new_indices = np.argsort(order).astype(np.int32)
    triangles = lattice.triangles[np.argsort(is_outer[lattice.triangles].any(axis=1), stable=True)]
    return replace(
        lattice,
        vertices=lattice.vertices[order],
        triangles=new_indices[triangles],
        mirror=new_indices[lattice.mirror[order]],
        neighbours=new_indices[lattice.neighbours[order]],
        rings=lattice.rings[order],
        lattice_coordinates=lattice.lattice_coordinates[order],
    )


def build_lattice(n_rings: int) -> FaceTemplate:
    """Return a planar hexagonal template without landmarks, ordered by column and then by row.

    Its topology is computed with integers only, so it is identical on every platform.
    """
    cells = np.mgrid[-n_rings : n_rings + 1, -2 * n_rings : 2 * n_rings + 1].reshape(2, -1).T
    rings = np.maximum(np.abs(cells[:, 0]), np.abs(cells).sum(axis=1) // 2)
    is_vertex = (cells.sum(axis=1) % 2 == 0) & (rings <= n_rings)
    cells, rings = cells[is_vertex], rings[is_vertex]
    (column, row), indices = cells.T, np.arange(len(cells), dtype=np.int32)
    # Negative cell coordinates wrap around this table, which is large enough to avoid overlap.
    lookup = np.full((2 * n_rings + 3, 4 * n_rings + 5), -1, np.int32)
    lookup[column, row] = indices
    adjacent = lookup[*(cells[:, None] + _NEIGHBOUR_OFFSETS).transpose(2, 0, 1)]
    triangles = np.r_[np.c_[indices, adjacent[:, [0, 1]]], np.c_[indices, adjacent[:, [5, 0]]]]
    return FaceTemplate(
        vertices=np.c_[cells * [np.sqrt(3) / 2, 0.5], np.zeros(len(cells))],  # equilateral
        triangles=triangles[(triangles >= 0).all(axis=1)],
        mirror=lookup[-column, row],
        areas=np.full(len(cells), 1 / len(cells)),
        neighbours=np.where(adjacent >= 0, adjacent, indices[:, None]),
        rings=rings,
        lattice_coordinates=cells / [1, 2],
        landmark_names=(),
        landmark_positions=np.empty((0, 3)),
    )
