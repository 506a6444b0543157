"""Parsing of a label table, and its join to the scan files in a directory."""

from ._cells import detect_decimal_marks, is_blank, normalize_heading, normalize_text, parse_number
from ._columns import Labels, read_labels
from ._exclusions import Exclusion, tabulate_exclusions
from ._file_matching import match_files
from ._join import join_labels
from ._layouts import (
    Layout,
    detect_layout,
    parse_bosphorus_names,
    parse_bu3dfe_names,
    parse_frgc_names,
)
from ._listing import Listing, find_scans, list_directory
from ._table import Table, read_table
