"""The findings of an audit: outliers and confounds, which raise, and remarks, which do not."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from skdsf.model_selection import TargetKind, infer_target_kind
from skdsf.study._audit import describe_low_power, find_confounds
from skdsf.study._cells import describe_rare_classes, find_cell_outliers
from skdsf.study._columns import is_acquisition_column, is_expression_column, is_posture_column
from skdsf.study._descriptors import EXPRESSIONS, GROWTH, FacePoints
from skdsf.study._inspection import AXIS_COLUMNS, CURVE_COLUMNS
from skdsf.study._outliers import Outlier
from skdsf.study._repeats import find_mismatched_repeats
from skdsf.study._sizes import compute_growth, estimate_growth, find_size_outliers
from skdsf.study._splits import find_proxies

_CROPPED_MESHES = (
    "Beyond the curves, the scans were cropped differently by {}. Maps and sizes, which come from "
    "the face mesh, may show that cropping."
)
_ADJUSTED = (
    "The model adjusts for {0}, and its other terms were audited within each value of it. The "
    "effect of {0} includes any difference in how the scans were made."
)
_GROWTH_GAINS = (1.0, 1.5)  # the descriptor of growth is shrunken, so it understates a child's


class ConfoundError(ValueError):
    """A study whose labels are predictable from how its scans were acquired.

    Notes
    -----
    The label splits the scans in two: each class against the rest, or a number at each quartile. A
    subject's scans on one side share a weight of 1. Each metric is compared by a one-sided
    Kolmogorov-Smirnov test, at 0.001 divided by the number of splits, after a shift by its
    tolerance. Tolerances for lengths grow with the difference in face size between the sides.

    - ``kind``, ``mm_per_unit``, the file suffix, and columns of expression or posture: no
      tolerance.
    - ``spacing_mm`` and ``short_edge_mm``: 4%.
    - ``roughness_mm``: 5%, and more below about 0.05 mm.
    - ``view_yaw`` and ``view_pitch``: 4 and 6 degrees.
    - ``reach_mm`` and ``least_reach_mm``: 2% and 4%, if ``missing`` or ``estimated`` also differs.
    - ``unexplained``: 2% of the face.
    - Expression scores, from scripts/fit_descriptors.py: 0.3 of a full expression. If the label
      varies within most subjects, a difference is reported but does not raise.
    - ``forward_*`` and ``up_*``: about 15 degrees.

    The test needs about 7 subjects on each side, or 9 for a number. It detects an imbalance of 80%
    to 20% with 40 subjects, 64% to 36% with 200, and 56% to 44% with 1,000.

    Scans are compared within the levels of a categorical term named scanner, device, camera,
    machine, site, centre, lab, clinic, hospital, batch, expression or posture.

    Examples
    --------
    >>> from skdsf import Scan, Study
    >>> from skdsf.datasets import make_faces
    >>> meshes = make_faces(16, random_state=0, n_triangles=8000).scans
    >>> scans = [*meshes[:8], *(Scan(mesh.vertices) for mesh in meshes[8:])]
    >>> table = pd.DataFrame({"subject": range(16), "group": ["case"] * 8 + ["control"] * 8})
    >>> try:
    ...     Study(scans, table, target="group").check()
    ... except ConfoundError as error:
    ...     print(str(error).splitlines()[1])
    - Kind of scan: mesh in 100% of scans with group case, and 0% of those with group control.
    """


class AuditScope(NamedTuple):
    """The columns to audit, each with its kind if that is known, and the subjects to compare."""

    columns: tuple[tuple[str, TargetKind | None], ...]
    modelled_subjects: frozenset | None = None  # set if the columns are the terms of one model


class Findings(NamedTuple):
    """The results of an audit."""

    outliers: list[Outlier]
    confounds: list[str]
    remarks: list[str]


class Audit:
    """Tests a label table against its scans' `quality` and `points`, and caches the findings."""

    def __init__(self, quality: pd.DataFrame, points: FacePoints | None) -> None:
        self._quality, self._points = quality, points
        self._table, self._groups = pd.DataFrame(), np.empty(0)
        self._results: dict[tuple, Any] = {}

    def get_findings(
        self, table: pd.DataFrame, groups: np.ndarray, scope: AuditScope, twins: str | None = None
    ) -> Findings:
        """Return the findings on the scans of `table`, and on its columns in `scope`."""
        if not (table.equals(self._table) and np.array_equal(groups, self._groups)):
            self._table, self._groups, self._results = table.copy(), groups.copy(), {}
        kinds = {name: kind or infer_target_kind(table[name]) for name, kind in scope.columns}
        numbers = tuple(name for name, kind in kinds.items() if kind != "classes")
        outliers = list(self._get_cached(self._find_scan_outliers, numbers))
        adjusted: tuple[str, ...] = ()
        if scope.modelled_subjects is not None:
            factors = (name for name in kinds if name not in numbers)
            adjusted = tuple(name for name in factors if is_acquisition_column(table[name]))
        confounds, remarks = [], [_ADJUSTED.format(name) for name in adjusted]
        for name, kind in kinds.items():
            outliers += self._get_cached(self._find_cell_outliers, name, kind or "number")
            if name not in adjusted:
                key = name, kind or "classes", scope.modelled_subjects, adjusted, twins
                column_confounds, column_remarks = self._get_cached(self._test_column, *key)
                confounds += column_confounds
                remarks += column_remarks
        return Findings(outliers, confounds, remarks)

    def _get_cached(self, method: Callable, *arguments: Any) -> Any:
        key = method.__name__, *arguments
        if key not in self._results:
            self._results[key] = method(*arguments)
        return self._results[key]

    @cached_property
    def _metrics(self) -> pd.DataFrame:
        if self._points is None:  # landmarks, or surfaces that are not faces
            return self._quality.assign(**dict.fromkeys([*EXPRESSIONS, GROWTH], np.nan))
        return self._quality.join(self._points.compute_descriptors()[0])

    def _find_scan_outliers(self, numbers: tuple[str, ...]) -> list[Outlier]:
        quality, table = self._quality, self._table
        growth = estimate_growth(table, quality["size"])
        # A child's face has another shape, and an audited number may be an age under any name.
        apparent = self._metrics[GROWTH].clip(upper=0).fillna(0)
        alternatives = [gain * apparent for gain in _GROWTH_GAINS]
        alternatives += [compute_growth(table[name]) for name in numbers]
        return [
            *find_size_outliers(quality, table, growth, alternatives),
            *self._get_cached(self._find_mismatched_repeats),
        ]

    def _find_mismatched_repeats(self) -> list[Outlier]:
        if self._points is None:
            return []
        growth = estimate_growth(self._table, self._quality["size"])
        subjects = self._table["subject"].to_numpy()
        return find_mismatched_repeats(self._points, self._quality, subjects, growth)

    def _find_cell_outliers(self, name: str, kind: TargetKind) -> list[Outlier]:
        return find_cell_outliers(self._table, name, kind)

    def _test_column(
        self,
        name: str,
        kind: TargetKind,
        modelled_subjects: frozenset | None,
        adjusted: tuple[str, ...],
        twins: str | None,
    ) -> tuple[list[str], list[str]]:
        """Return the confounds and the remarks of a column, within the values of `adjusted`."""
        table = self._table.dropna(subset=[name, *adjusted])
        if modelled_subjects is not None:
            table = table[table["subject"].isin(modelled_subjects)]
        labels, subjects = table[name], pd.factorize(self._groups[table.index])[0]
        if kind == "number":
            labels = pd.to_numeric(labels)
        strata = table.groupby(list(adjusted), sort=False).ngroup().to_numpy() if adjusted else None
        others = table.drop(columns=[name, "file", "subject", twins, *adjusted], errors="ignore")
        quality, conditions = self._metrics.loc[table.index], []
        for is_condition, metrics in (
            (is_expression_column, EXPRESSIONS),
            (is_posture_column, AXIS_COLUMNS),
        ):
            if is_condition(labels):
                quality = quality.drop(columns=metrics)
            else:
                conditions += [column for column in others if is_condition(others[column])]

        def run_audit(*omitted: str) -> list[str]:
            metrics = quality.drop(columns=list(omitted), errors="ignore")
            columns = others.loc[:, others.columns.isin(conditions)]
            return find_confounds(metrics, labels, kind, subjects, strata, columns)

        confounds, remarks = run_audit(), describe_low_power(labels, kind, subjects, strata)
        # A change within subjects, such as surgery, may be meant to change the mouth.
        if confounds and (labels.groupby(subjects).nunique() > 1).mean() > 0.5:
            certain = run_audit(*EXPRESSIONS)
            confounds, remarks = (confounds, remarks) if certain else ([], remarks + confounds)
        if (
            not confounds
            and CURVE_COLUMNS[0] in quality
            and run_audit(*CURVE_COLUMNS, *EXPRESSIONS)
        ):
            remarks.append(_CROPPED_MESHES.format(name))
        if modelled_subjects is not None and kind == "classes":
            remarks += describe_rare_classes(labels, subjects)
        return confounds, remarks + find_proxies(others, labels, kind, subjects)
