"""Scans and templates; face location, radial slicing and registration."""

from ._capture import Capture, measure_capture
from ._crop import MIN_CROP_MM, check_crop, crop_scan
from ._custom_template import build_template
from ._default_template import LANDMARKS, TEMPLATE_NAMES, face_template
from ._face_model import build_mean_mesh, compute_expression_modes, compute_trait_modes
from ._interpolation import build_resampling_matrix, reflect_meshes, resample_meshes
from ._landmarks import place_landmarks, place_measured_landmarks
from ._measurements import (
    MEASUREMENT_UNITS,
    compute_measurements,
    compute_surface_distance,
    landmark_distances,
)
from ._scan import MAX_VERTICES, FaceFrame, Scan, ScanError, check_unit
from ._slicing import DEFAULT_SMOOTHING_MM, FaceSlices, check_slicing, curves_to_scan, slice_face
from ._template import FaceTemplate, assemble_template, compute_vertex_normals
from .location import locate_face
from .registration import (
    OCCLUDED_SHARE,
    FaceMesh,
    TemplateLike,
    check_occlusion,
    convert_mesh,
    describe_occlusion,
    downsample_surface,
    register_face,
    resolve_template,
)

__all__ = [
    "LANDMARKS",
    "MEASUREMENT_UNITS",
    "OCCLUDED_SHARE",
    "Capture",
    "FaceFrame",
    "FaceMesh",
    "FaceSlices",
    "FaceTemplate",
    "Scan",
    "ScanError",
    "compute_measurements",
    "compute_surface_distance",
    "curves_to_scan",
    "face_template",
    "landmark_distances",
    "locate_face",
    "measure_capture",
    "place_landmarks",
    "register_face",
    "resolve_template",
    "slice_face",
]
