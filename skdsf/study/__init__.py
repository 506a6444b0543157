"""A study's scans and labels, checked once: quality control, identity and confounding."""

from ._audit import find_confounds
from ._columns import is_acquisition_column, is_age_column
from ._descriptors import EXPRESSIONS, FacePoints
from ._export import (
    CURVE_FEATURES,
    check_extraction,
    extract,
    get_exclusions_path,
    is_directory_path,
    stage_exclusions,
)
from ._export_directory import list_file_names, read_export_index
from ._filter import Conditions, describe_filter, match_rows
from ._findings import AuditScope, ConfoundError
from ._identity import find_copies
from ._inspection import Inspection, Settings, list_frames
from ._quality import check_scan_errors, check_scans, measure_quality, select_by_verdict
from ._registered import RegisteredMesh
from ._study import Study
from ._table import bin_by_quartile, find_column

__all__ = ["ConfoundError", "Study", "check_scans", "extract"]
