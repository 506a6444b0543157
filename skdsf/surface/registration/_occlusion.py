"""Detection of occluders, such as a hand or hair, during registration."""

import numpy as np

from skdsf.surface._template import (
    FaceTemplate,
    build_neighbour_mean_matrix,
    cache_per_template,
    close_vertex_mask,
    dilate_vertex_mask,
)
from skdsf.surface.range_image import dilate, project_points
from skdsf.surface.registration._prior import compute_smoothed_normals
from skdsf.surface.registration._superimposition import superimpose_on_template

#: A face whose `unexplained` fraction is above this is occluded.
OCCLUDED_SHARE = 0.02

# Hysteresis thresholds on the scan's distance in front of the mesh: to seed a region, and grow it.
_SEED_MM, _GROW_MM = 6.0, 2.0
_MOUTH_SEED_MM = 20.0  # the lips and chin can protrude nearly this far in an expression
# The mesh deforms onto hair that follows the forehead, which is then detected by its asymmetry.
_UPPER_FACE_MIN_Y_MM, _NATURAL_ASYMMETRY_MM = 15.0, 1.0
_MIN_AREA_FRACTION = 0.003  # about 80 mm^2; the robust weights handle smaller occluders
_SPLAT_PIXELS = 2  # closes the gaps between vertices in the range image
_DISTANCE_BIAS_MM = 1.0  # the distance of skin is about this far below 0, because of that dilation
_EDGE_STEP_MM = 1.3  # between adjacent vertices: a slope of about 30 degrees
_CHEEK_STEP_MM = 1.6  # below the eyes, where a swelling can be steeper
_MIN_EDGE_FRACTION = 0.01  # of the area; skin has about 0.002, and hair 0.015 to 0.06
_MAX_GROWTH_RINGS = 16
_CLOSING_RINGS = 14  # half the widest gap that is closed: about 30 mm
_MARGIN_RINGS = 2  # covers an occluder's sloping sides


def find_occluded_vertices(
    vertices: np.ndarray, template: FaceTemplate, image: np.ndarray
) -> np.ndarray:
    """Return a mask of the vertices well behind the scan's outermost surface, its range `image`."""
    is_upper, is_nose, _ = build_region_masks(template)
    distances = measure_distances(vertices, image)
    asymmetry = _measure_asymmetry(vertices, template)
    distances += is_upper * np.maximum(asymmetry - _NATURAL_ASYMMETRY_MM, 0)
    distances[is_nose] = 0  # the nose was located, so it is visible
    is_occluded = find_seed_vertices(distances, template)
    if template.areas @ is_occluded < _MIN_AREA_FRACTION:
        return np.zeros_like(is_occluded)
    for _ in range(_MAX_GROWTH_RINGS):
        is_occluded = dilate_vertex_mask(is_occluded, template) & (distances > _GROW_MM)
    return is_occluded


def measure_distances(vertices: np.ndarray, image: np.ndarray) -> np.ndarray:
    """Return the distance of the range `image` in front of each vertex, in mm."""
    pixels, ranges = project_points(vertices)
    mesh_image = np.zeros(image.shape)  # accounts for self-occlusion by the nose or a brow
    np.maximum.at(mesh_image.ravel(), pixels, ranges)
    return image.take(pixels) - dilate(mesh_image, _SPLAT_PIXELS).take(pixels)


def find_seed_vertices(distances: np.ndarray, template: FaceTemplate) -> np.ndarray:
    """Return a mask of the vertices whose `distances` are too large for skin."""
    _, is_nose, is_mouth = build_region_masks(template)
    return (distances > np.where(is_mouth, _MOUTH_SEED_MM, _SEED_MM)) & ~is_nose


def measure_steps(heights: np.ndarray, template: FaceTemplate) -> np.ndarray:
    """Return the largest drop in smoothed `heights` from each vertex to a neighbour, in mm."""
    smoothed = build_neighbour_mean_matrix(template) @ heights
    return smoothed - smoothed[template.neighbours.T].min(axis=0)


def measure_edge_fraction(heights: np.ndarray, template: FaceTemplate) -> float:
    """Return the area fraction where `heights` are steep, except on the nose and mouth."""
    is_upper, is_nose, is_mouth = build_region_masks(template)
    is_edge = measure_steps(heights, template) > np.where(is_upper, _EDGE_STEP_MM, _CHEEK_STEP_MM)
    return float(template.areas @ (is_edge & ~is_nose & ~is_mouth))


def has_occluder_edge(vertices: np.ndarray, template: FaceTemplate, image: np.ndarray) -> bool:
    """Return whether the range `image` rises steeply above the mesh, or above its mirror image.

    A hand or hair ends in such an edge. A swelling or an asymmetric skull has a gentle slope.
    """
    heights = np.maximum(measure_distances(vertices, image), -_DISTANCE_BIAS_MM)
    heights += np.maximum(_measure_asymmetry(vertices, template), 0)
    return measure_edge_fraction(heights, template) > _MIN_EDGE_FRACTION


def erase_region(
    image: np.ndarray, vertices: np.ndarray, mask: np.ndarray, template: FaceTemplate
) -> np.ndarray:
    """Return `image` without the surface over the vertex `mask`, so that it occludes nothing.

    The lips are kept, since an open mouth is detected from the same image.
    """
    _, _, is_mouth = build_region_masks(template)
    is_erased = np.zeros(image.shape, bool)
    is_erased.put(project_points(vertices[add_occlusion_margin(mask, template) & ~is_mouth])[0], 1)
    return np.where(dilate(is_erased, _SPLAT_PIXELS), 0, image)


def fill_occlusion_mask(mask: np.ndarray, template: FaceTemplate) -> np.ndarray:
    """Return `mask` with its gaps closed: there the mesh was fitted to the occluder."""
    _, is_nose, _ = build_region_masks(template)
    return close_vertex_mask(mask, template, _CLOSING_RINGS) & ~is_nose


def add_occlusion_margin(mask: np.ndarray, template: FaceTemplate) -> np.ndarray:
    """Return the occlusion `mask`, dilated to the vertices whose residuals are unreliable."""
    return dilate_vertex_mask(mask, template, _MARGIN_RINGS) if mask.any() else mask


@cache_per_template
def build_region_masks(template: FaceTemplate) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return masks of the upper face, the nose, and the mouth with the chin, as boxes in mm."""
    x, y, _ = template.vertices.T
    is_nose = (np.abs(x) < 18) & (np.abs(y - 8) < 24)
    return y > _UPPER_FACE_MIN_Y_MM, is_nose, (np.abs(x) < 28) & (y < -14)


def _measure_asymmetry(vertices: np.ndarray, template: FaceTemplate) -> np.ndarray:
    """Return each vertex's height along the normal minus that of its mirror vertex, in mm."""
    linear, shift, _ = superimpose_on_template(vertices, template)
    aligned = linear.T @ vertices.T + shift[:, None]
    heights = np.einsum("iv,iv->v", aligned, compute_smoothed_normals(template).T)
    return heights - heights[template.mirror]
