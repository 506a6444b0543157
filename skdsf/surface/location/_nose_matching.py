"""Template matching of protrusions against the nose, which also estimates the roll.

The depth map around each protrusion is correlated with the mean face's at every roll.
"""

from functools import cache

import numpy as np

from skdsf.runtime import kernel
from skdsf.surface._face_model import build_mean_mesh, compute_expression_modes, compute_trait_modes
from skdsf.surface._scan import cross
from skdsf.surface.location._pose_fitting import Fits, gather_patches

# A depth map is 104 mm wide, which holds the nose, the eyes and the mouth.
_CELL_MM = 8.0
_N_CELLS = 13
_RADIUS_MM = 62.0  # from the tip: the points that are rendered
_N_ROLLS = 16  # the fit recovers from half of the 22 degrees between two
# Each template's size, how far its nose is flattened and its mouth pushed out, and its smile.
_VARIANTS = ((0.75, 1.0, 0.0), (1.05, 0.0, 0.0), (1.05, 2.5, 0.0), (1.0, 2.0, 2.0))
_FAR_ROLL_COSINE = 0.5  # rolls over 60 degrees apart lead to different fits
_CANDIDATES_PER_POSE = 4  # many top-scoring poses are duplicates from neighbouring tips
_COVERAGE_POWER = 0.25  # a map with a sixteenth of its cells valid keeps half of its similarity
_CHUNK_SIZE = 128  # tips that are compared at once, which bounds the memory
_MIN_DEPTH_MM, _MAX_DEPTH_MM = -50.0, 20.0  # from the tip; beyond them, a surface is not the face
_EMPTY = -1000.0  # the depth of a cell with no point
_APEX_RADIUS_MM = 14.0  # a tip moves to the soft maximum of the points this near: two sample cells
_TEMPERATURE_MM = 2.0  # there, a point this much lower counts 1 / e as much
_FLAT_MM2 = 100.0  # added to each map's sum of squares, so that a flat map scores 0

_Y, _X = _CELL_MM * (np.indices((_N_CELLS, _N_CELLS)).reshape(2, -1) - _N_CELLS // 2)
_IN_DISC = np.hypot(_X, _Y) < _CELL_MM * _N_CELLS / 2
# The basis of a tilted paraboloid, which is removed from each map before correlation. The quadratic
# term is divided by about the map's radius in mm, to match the scale of the other columns.
_TREND = np.column_stack([_X, _Y, np.ones_like(_X), (_X**2 + _Y**2) / 50])
_N_TERMS = _TREND.shape[1]
_TREND_PRODUCTS = (_TREND[:, :, None] * _TREND[:, None]).reshape(len(_TREND), -1)
_RIDGE = 0.1 * np.eye(_N_TERMS)  # regularizes the fit to a map with few valid cells


def match_noses(
    points: np.ndarray, tips: np.ndarray, directions: np.ndarray, limit: int
) -> tuple[Fits, float]:
    """Return poses of the mean face on the `limit` best `tips`, and the highest similarity."""
    if not len(tips):
        return Fits.from_poses(np.empty((0, 3, 3)), np.empty((0, 3))), 0.0
    chunks = [np.s_[start : start + _CHUNK_SIZE] for start in range(0, len(tips), _CHUNK_SIZE)]
    scored = [_score_tips(points, tips[chunk], directions[chunk]) for chunk in chunks]
    tips, axes, similarity = map(np.concatenate, zip(*scored, strict=True))
    templates, to_template, template_tips, _ = _render_templates()
    # An inverted nose scores almost as high, so each tip also gets its best distant roll.
    rolls = np.arange(len(templates)) % _N_ROLLS
    best = similarity.argmax(axis=1)
    is_far = np.cos(2 * np.pi * (rolls - rolls[best, None]) / _N_ROLLS) < _FAR_ROLL_COSINE
    candidates = np.column_stack([best, np.where(is_far, similarity, -1).argmax(axis=1)])
    scores = np.take_along_axis(similarity, candidates, axis=1)
    order = np.argsort(-scores.ravel())[: _CANDIDATES_PER_POSE * limit]
    tip, template = order // 2, candidates.ravel()[order]
    linear = to_template[template] @ axes[tip]
    fits = Fits.from_poses(linear, template_tips[template] - (linear @ tips[tip, :, None])[..., 0])
    return fits.drop_duplicates().take(slice(limit)), float(similarity.max())


def _score_tips(
    points: np.ndarray, tips: np.ndarray, directions: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each tip's apex, its axes, and its similarity to each template."""
    near, spans = gather_patches(points, tips, _RADIUS_MM)
    tips, axes = _align_to_surface(near, spans, tips, directions)
    depths, valid = _render_depth_maps(near, spans, tips, axes)
    coverage = valid.mean(axis=1, keepdims=True)
    return tips, axes, _correlate_templates(depths, valid) * coverage**_COVERAGE_POWER


@cache
def _render_templates() -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the mean face's depth maps, their poses, origins, and products with the trend."""
    angles = 2 * np.pi * np.arange(_N_ROLLS)[:, None] / _N_ROLLS
    forward = np.tile([0.0, 0.0, 1.0], (_N_ROLLS, 1))
    maps, poses, origins = [], [], []
    mean = build_mean_mesh(5000)[0]
    modes = compute_trait_modes(mean)
    flat_mode = modes["muzzle"] + modes["cheeks"] - modes["nose projection"] - modes["nose bridge"]
    smile_mode = compute_expression_modes(mean)["smile"]
    for size, flatness, smile in _VARIANTS:
        points = size * (mean + flatness * flat_mode + smile * smile_mode)
        spans = np.tile([0, len(points)], (_N_ROLLS, 1))
        tips, axes = _align_to_surface(points, spans, np.zeros((_N_ROLLS, 3)), forward)
        x, y, z = axes.swapaxes(0, 1)
        x = np.cos(angles) * x + np.sin(angles) * y
        axes = np.stack([x, np.cross(z, x), z], axis=1)
        depths, valid = _render_depth_maps(points, spans, tips, axes)
        maps.append(np.where(valid, depths, depths.min()))
        poses.append(axes.mT / size)
        origins.append(tips / size)
    templates = np.concatenate(maps)
    products = (_TREND[:, :, None] * templates.T[:, None]).reshape(len(_TREND), -1)
    return templates, np.concatenate(poses), np.concatenate(origins), products


def _align_to_surface(
    points: np.ndarray, spans: np.ndarray, tips: np.ndarray, directions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each tip's apex, and axes whose z is normal to the surface around it."""
    tips, axes = tips.copy(), _build_axes(directions)
    for _ in range(2):
        depths, valid = _render_depth_maps(points, spans, tips, axes)
        slopes = np.linalg.solve(_compute_gram_matrices(valid), (depths @ _TREND)[..., None])
        axes = _build_axes(axes[:, 2] - slopes[:, 0] * axes[:, 0] - slopes[:, 1] * axes[:, 1])
    return tips, axes


def _build_axes(directions: np.ndarray) -> np.ndarray:
    """Return right-handed axes whose z are `directions`."""
    axes = np.empty((len(directions), 3, 3))
    x, y, z = axes.swapaxes(0, 1)
    z[:] = directions / np.sqrt(np.vecdot(directions, directions))[:, None]
    x[:] = cross(z, np.eye(3)[np.abs(z).argmin(axis=1)])
    x /= np.sqrt(np.vecdot(x, x))[:, None]
    y[:] = cross(z, x)
    return axes


def _render_depth_maps(
    points: np.ndarray, spans: np.ndarray, tips: np.ndarray, axes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Move `tips` to their apexes; return the depth maps, 0 where empty, and the valid mask."""
    depths = np.full((len(tips), _N_CELLS**2), _EMPTY)
    _rasterize_depths(points, spans, tips, np.ascontiguousarray(axes), depths)
    valid = ((depths > _EMPTY) & _IN_DISC).astype(float)
    return np.maximum(depths, _MIN_DEPTH_MM) * valid, valid


def _compute_gram_matrices(valid: np.ndarray) -> np.ndarray:
    """Return the Gram matrix of the trend basis over the `valid` cells of each map."""
    return (valid @ _TREND_PRODUCTS).reshape(-1, _N_TERMS, _N_TERMS) + _RIDGE


def _correlate_templates(depths: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Return each map's correlation with each template, after detrending both."""
    templates, _, _, products = _render_templates()
    whiten = np.linalg.inv(np.linalg.cholesky(_compute_gram_matrices(valid)))
    map_trend = whiten @ (depths @ _TREND)[..., None]
    template_trend = whiten @ (valid @ products).reshape(-1, _N_TERMS, len(templates))
    covariance = depths @ templates.T - (map_trend * template_trend).sum(axis=1)
    map_variance = (depths**2).sum(axis=1, keepdims=True) - (map_trend**2).sum(axis=1)
    template_variance = valid @ templates.T**2 - (template_trend**2).sum(axis=1)
    return covariance / np.sqrt((map_variance + _FLAT_MM2) * (template_variance + _FLAT_MM2))


@kernel
def _rasterize_depths(
    points: np.ndarray, spans: np.ndarray, tips: np.ndarray, axes: np.ndarray, depths: np.ndarray
) -> None:
    """Move each tip to the nearby apex, then keep the foremost point of each cell."""
    for f in range(len(tips)):
        m = axes[f]
        for is_second_pass in range(2):
            total, sum_a, sum_b, sum_c = 1e-9, 0.0, 0.0, 0.0
            for k in range(spans[f, 0], spans[f, 1]):
                a = points[k, 0] - tips[f, 0]
                b = points[k, 1] - tips[f, 1]
                c = points[k, 2] - tips[f, 2]
                z = m[2, 0] * a + m[2, 1] * b + m[2, 2] * c
                if is_second_pass:
                    column = (m[0, 0] * a + m[0, 1] * b + m[0, 2] * c) / _CELL_MM + _N_CELLS / 2
                    row = (m[1, 0] * a + m[1, 1] * b + m[1, 2] * c) / _CELL_MM + _N_CELLS / 2
                    if min(row, column) >= 0 and max(row, column) < _N_CELLS and z < _MAX_DEPTH_MM:
                        cell = int(row) * _N_CELLS + int(column)
                        depths[f, cell] = max(depths[f, cell], z)
                elif a * a + b * b + c * c < _APEX_RADIUS_MM**2:
                    weight = np.exp(z / _TEMPERATURE_MM)
                    total, sum_a = total + weight, sum_a + weight * a
                    sum_b, sum_c = sum_b + weight * b, sum_c + weight * c
            tips[f, 0] += sum_a / total
            tips[f, 1] += sum_b / total
            tips[f, 2] += sum_c / total
