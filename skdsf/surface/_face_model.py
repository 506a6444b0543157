"""The parametric face: a mean shape, and its modes of variation.

Everything is in mm, with the nose tip at the origin, +y up and +z forward. The numbers in the
formulas are the positions, widths and heights of the facial features.
"""

import numpy as np
from scipy.interpolate import PchipInterpolator

_BACK_MM = -100.0  # the mask ends just in front of the ears
INFANT_RETRUSION_MM, HYPOPLASIA_RETRUSION_MM = 3.0, 10.0  # of the midface; see `compute_flattening`

# Horizontal sections of the head without its features, from the neck to above the hairline.
_LEVELS, *_SECTIONS = np.transpose(
    [
        # y, z on the midline, half-width, squareness
        (-112, -74.0, 50, 2.0),
        (-96, -69.0, 50, 2.0),
        (-87, -61.0, 51, 2.0),
        (-81, -47.0, 51, 1.9),
        (-77, -32.0, 52, 1.8),
        (-72, -23.0, 53, 1.8),
        (-62, -18.0, 56, 1.8),
        (-49, -19.0, 62, 1.9),
        (-32, -18.5, 67, 2.0),
        (-11, -21.0, 70, 2.2),
        (5, -25.5, 72, 2.6),
        (20, -28.5, 73, 2.85),
        (35, -26.5, 72, 2.75),
        (52, -20.0, 71, 2.4),
        (66, -20.5, 71, 2.25),
        (82, -24.0, 69, 2.1),
        (100, -33.0, 62, 2.1),
        (116, -47.0, 51, 2.0),
    ]
)
_interpolate_head = PchipInterpolator(_LEVELS, np.transpose(_SECTIONS))

_NOSE_LEVELS, *_NOSE_SECTIONS = np.transpose(
    [
        # y, height above the head, half-width
        (-26, 0.0, 14.0),
        (-18, 3.0, 13.0),
        (-12, 6.0, 10.5),
        (-8, 14.0, 10.5),
        (-4, 20.8, 11.8),
        (0, 24.0, 12.5),
        (6, 24.3, 12.6),
        (15, 20.7, 12.0),
        (28, 13.0, 10.5),
        (39, 5.3, 10.0),
        (50, 0.9, 12.0),
        (60, 0.0, 14.0),
    ]
)
_interpolate_nose = PchipInterpolator(_NOSE_LEVELS, np.transpose(_NOSE_SECTIONS))


def compute_mean_depth(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the z of the mean face, which is `_BACK_MM` beside the head."""
    level = y - _compute_jaw_offset(x, y)
    midline, half_width, squareness = np.moveaxis(_interpolate_head(level), -1, 0)
    fullness = np.sqrt(np.maximum(1 - np.abs(x / half_width) ** squareness, 0))
    head = _BACK_MM + (midline - _BACK_MM) * fullness
    x = np.abs(x)
    cheek = 3.0 * _gaussian(x - 44, y - 4, 20, 20)
    skin = head + cheek + _compute_nose_depth(x, y)
    return skin + _compute_eye_depth(x, y) + _compute_mouth_depth(x, y)


def compute_face_weights(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return 1 on the mean face, fading to 0 where hair and the scan's edge may begin."""
    return np.clip(4 * (1 - np.hypot(x / 64, (y - 8) / np.where(y > 8, 70, 86))), 0, 1)


def build_mean_mesh(n_triangles: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the vertices and about `n_triangles` outward triangles of the mean face."""
    n_rows = round(np.sqrt(0.62 * n_triangles))
    n_columns = 2 * round(n_triangles / n_rows / 4) + 1
    # Rows are evenly spaced along the profile, so that steep parts are sampled equally.
    heights = np.linspace(_LEVELS[0], _LEVELS[-1], 1000)
    profile = compute_mean_depth(np.zeros(1), heights)
    arc_length = np.cumsum(np.hypot(np.gradient(heights), 0.7 * np.gradient(profile)))
    rows = np.interp(np.linspace(arc_length[0], arc_length[-1], n_rows), arc_length, heights)
    rows -= rows[np.abs(rows).argmin()]  # one vertex is the nose tip
    parameter = np.linspace(-1, 1, n_columns)
    x = _interpolate_head(rows)[:, 1:2] * np.sin(0.9 * parameter + 0.55 * parameter**3)
    y = level = np.broadcast_to(rows[:, None], x.shape)
    for _ in range(12):
        y = level + _compute_jaw_offset(x, y)
    vertices = np.stack([x, y, compute_mean_depth(x, y)], axis=-1).reshape(-1, 3)
    vertices[:, 2] -= compute_mean_depth(np.zeros(1), np.zeros(1))
    return vertices, triangulate_grid(*x.shape)


def triangulate_grid(n_rows: int, n_columns: int) -> np.ndarray:
    """Return the triangles of a grid, facing +z if its rows go up and its columns right."""
    corner = np.arange(n_rows * n_columns).reshape(n_rows, n_columns)[:-1, :-1].reshape(-1, 1)
    cell = [0, 1, n_columns + 1, 0, n_columns + 1, n_columns]
    return (corner + cell).reshape(-1, 3).astype(np.int32)


def compute_trait_modes(points: np.ndarray) -> dict[str, np.ndarray]:
    """Return the displacements of mean-face `points` for one standard deviation of each trait."""
    x, y, z = np.moveaxis(points, -1, 0)
    side = np.abs(x)
    nose = _gaussian(x, y - 3, 20, 24)
    nose_depth = _compute_nose_depth(side, y) / 24
    return {
        "width": stack_xyz(x=0.029 * x),
        "height": stack_xyz(y=0.036 * y),
        "depth": stack_xyz(z=0.05 * np.minimum(z + 22, 0)),
        "eye spacing": stack_xyz(x=1.3 * np.sign(x) * _gaussian(side - 32, y - 33, 17, 18)),
        "flatness": stack_xyz(z=2.0 * smoothstep(side, 0, 55)),
        "eye height": stack_xyz(y=1.5 * _gaussian(x, y - 42, 70, 20)),
        "eye depth": stack_xyz(z=-1.8 * _gaussian(side - 29, y - 33, 19, 13)),
        "brow": stack_xyz(z=1.4 * _gaussian(x, y - 49, 42, 11)),
        "forehead slope": stack_xyz(z=-3.0 * smoothstep(y, 45, 120)),
        "forehead width": stack_xyz(x=0.03 * x * smoothstep(y, 20, 70)),
        "nose projection": stack_xyz(z=2.2 * nose_depth * _gaussian(x, y, 40, 30)),
        "nose bridge": stack_xyz(z=1.8 * _gaussian(x, y - 30, 11, 17)),
        "nose hump": stack_xyz(z=1.0 * _gaussian(x, y - 18, 9, 10)),
        "bridge width": stack_xyz(x=0.12 * x * _gaussian(x, y - 25, 15, 18)),
        "nose width": stack_xyz(x=0.12 * x * nose),
        "nose length": stack_xyz(y=-2.0 * _gaussian(x, y + 3, 30, 26)),
        "nose tilt": stack_xyz(y=1.4 * nose_depth * nose),
        "cheeks": stack_xyz(x=0.02 * x * _gaussian(side - 48, y + 8, 24, 28))
        + stack_xyz(z=1.8 * _gaussian(side - 40, y + 6, 21, 24)),
        "cheekbones": stack_xyz(z=1.5 * _gaussian(side - 48, y - 16, 18, 14)),
        "muzzle": stack_xyz(z=2.0 * _gaussian(x, y + 29, 30, 20)),
        "mouth height": stack_xyz(y=1.5 * _gaussian(x, y + 33, 35, 17)),
        "lips": stack_xyz(z=0.2 * _compute_mouth_depth(side, y)),
        "jaw width": stack_xyz(x=0.04 * x * smoothstep(-y, 0, 60)),
        "chin projection": stack_xyz(z=2.8 * _gaussian(x, y + 68, 36, 22)),
        "chin height": stack_xyz(y=-1.8 * smoothstep(-y, 35, 70)),
    }


def compute_flattening(points: np.ndarray, retrusion: float) -> np.ndarray:
    """Return the displacements of mean-face `points` to a flat face, whose tip is the origin too.

    Its nose protrudes a third less, and its midface lies `retrusion` mm further back. A
    `retrusion` of 0 gives the mean face itself.
    """

    def compute_retrusion(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        nose = 0.35 * (retrusion > 0) * _compute_nose_depth(np.abs(x), y)
        return nose + retrusion * _gaussian(x, y - 5, 43, 28)

    x, y, _ = np.moveaxis(points, -1, 0)
    return stack_xyz(z=compute_retrusion(np.zeros(1), np.zeros(1)) - compute_retrusion(x, y))


def compute_expression_modes(points: np.ndarray) -> dict[str, np.ndarray]:
    """Return the displacements of mean-face `points` in each expression, at full intensity."""
    x, y, _ = np.moveaxis(points, -1, 0)
    side = np.abs(x)
    corners = _gaussian(side - 26, y + 31, 16, 13)
    cheeks = _gaussian(side - 37, y + 2, 17, 17)
    brows = _gaussian(side - 26, y - 52, 26, 14)
    jaw = smoothstep(-y, 30 - 0.008 * x**2, 35 + 0.008 * x**2) * _gaussian(x, y + 55, 60, 55)
    lips = _gaussian(x, y + 33, 20, 13)
    return {
        "smile": stack_xyz(0.2 * x * corners, 6 * corners + 3 * cheeks, 3.5 * cheeks - 5 * corners),
        "surprise": stack_xyz(y=5 * brows - 11 * jaw, z=-5 * jaw),
        "frown": stack_xyz(-0.1 * x * brows, -3.5 * (brows + corners), 1.5 * brows),
        "pout": stack_xyz(x=-0.25 * x * lips, z=6 * lips),
    }


def _compute_jaw_offset(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the upward offset of the sections from the chin towards the ears."""
    return 0.0068 * x**2 * smoothstep(-y, -10, 70)


def _compute_nose_depth(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    level = np.clip(y, _NOSE_LEVELS[0], _NOSE_LEVELS[-1])
    height, half_width = np.moveaxis(_interpolate_nose(level), -1, 0)
    ridge = height * np.exp(-((x / half_width) ** 2.3))
    wing = 10.0 * np.exp(-((((x - 11) / 7.5) ** 2 + ((y - 1) / 8) ** 2) ** 2))
    return (ridge**3 + wing**3) ** (1 / 3)


def _compute_eye_depth(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    socket = -7.0 * _gaussian(x - 27, y - 32, 19, 11) - 3.0 * _gaussian(x - 16, y - 33, 7, 9)
    ball = 6.0 * _gaussian(x - 31.5, y - 32.5, 12, 8)
    between_lids = 1 - ((x - 31.5) / 14) ** 2 - np.abs(y - 32) / 5
    brow = 2.2 * _gaussian(x - 30, y - 49 + 0.006 * (x - 28) ** 2, 24, 8)
    return socket + ball - 1.2 * smoothstep(between_lids, -0.15, 0.25) + brow


def _compute_mouth_depth(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    taper = np.exp(-((x / 21) ** 3))
    upper = 6.5 * taper * _gaussian(0, y + 27 + 0.005 * x**2, 1, np.where(y > -27, 9.0, 4.5))
    lower = 5.5 * taper * _gaussian(0, y + 38 - 0.007 * x**2, 1, 5)
    parting = -1.2 * np.exp(-((x / 26) ** 6)) * _gaussian(0, y + 32.3, 1, 1.8)
    philtrum = -1.2 * _gaussian(x, y + 21, 3, 6)
    return upper + lower + parting + philtrum - 2.0 * _gaussian(x, y + 49, 18, 6)


def _gaussian(
    x: np.ndarray | float, y: np.ndarray, width: float, height: np.ndarray | float
) -> np.ndarray:
    """Return a Gaussian that is 1 at the origin."""
    return np.exp(-((x / width) ** 2) - (y / height) ** 2)


def smoothstep(
    values: np.ndarray, start: np.ndarray | float, stop: np.ndarray | float
) -> np.ndarray:
    """Return a cubic Hermite step from 0 at `start` to 1 at `stop`."""
    fraction = np.clip((values - start) / (stop - start), 0, 1)
    return fraction**2 * (3 - 2 * fraction)


def stack_xyz(
    x: np.ndarray | float = 0.0, y: np.ndarray | float = 0.0, z: np.ndarray | float = 0.0
) -> np.ndarray:
    """Return vectors with these components, broadcast together."""
    return np.stack(np.broadcast_arrays(x, y, z), axis=-1)
