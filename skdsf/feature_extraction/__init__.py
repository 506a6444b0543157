"""From scans to curves and meshes, and from those to features."""

from ._coordinates import CurveCoordinates
from ._curve_arrays import face_geodesic, mean_face
from ._curves import RadialCurveExtractor
from ._dsf import MODES, DSFTransformer
from ._extractor import ScanExtractor, find_extractors
from ._mesh_features import MeshFeatures, build_smoothing_matrix, get_feature_layout
from ._meshes import FaceMeshExtractor, check_model_template, set_default_template
from ._procrustes import Procrustes
from ._templates import build_core_matrix, compute_size, get_core_weights, lies_on_mean_face
from ._training_range import RANGE_LIMIT, compute_range_scores, compute_relative_extents

__all__ = [
    "CurveCoordinates",
    "DSFTransformer",
    "FaceMeshExtractor",
    "MeshFeatures",
    "Procrustes",
    "RadialCurveExtractor",
    "face_geodesic",
    "mean_face",
]
