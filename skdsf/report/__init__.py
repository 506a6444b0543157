"""HTML reports, tables and figures of a study's results."""

from ._analysis import ANALYSIS_ENTRIES, check_analysis_directory, stage_analysis, write_analysis
from ._explorer import write_explorer
from ._figures import write_fields
from ._individual import (
    check_assessment_directory,
    check_change_directory,
    write_assessments,
    write_change,
)
from ._morphs import MORPH_INDEX, write_morphs
from ._outputs import list_report_files
from ._page import write_report
from ._quality import SHEET_PATTERN, list_quality_files, write_quality

__all__ = [
    "write_analysis",
    "write_assessments",
    "write_change",
    "write_explorer",
    "write_morphs",
    "write_report",
]
