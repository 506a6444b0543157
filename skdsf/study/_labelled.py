"""The labels of a study's scans: its table, the roles of its columns, and its exclusions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from skdsf.extraction import get_scan_name
from skdsf.labels import Exclusion, tabulate_exclusions
from skdsf.model_selection import (
    DesignKind,
    TargetKind,
    check_groups,
    infer_design,
    infer_target_kind,
)
from skdsf.study._table import find_column, join_twins, select_subgroups, summarise_study


class LabelledScans:
    """The part of `Study` that needs no scan to be opened. `Study` documents the parameters."""

    def __init__(
        self,
        scans: list[Any],
        table: pd.DataFrame | None,
        target: str | None,
        target_kind: TargetKind | None,
        twins: str | None,
        by: Sequence[str],
        excluded: pd.DataFrame | None,
    ) -> None:
        table = pd.DataFrame(index=range(len(scans))) if table is None else table
        table = table.reset_index(drop=True)
        if len(table) != len(scans):
            raise ValueError(f"The table has {len(table)} rows for {len(scans)} scans.")
        if target_kind not in (None, "classes", "number"):
            raise ValueError(f"target_kind must be 'classes' or 'number', not {target_kind!r}.")
        if "file" not in table:
            table.insert(0, "file", [get_scan_name(scan, k) for k, scan in enumerate(scans)])
        self.target_name = find_column(table, target) if target else None
        self.twins = find_column(table, twins) if twins else None
        self.by = [find_column(table, name) for name in ([by] if isinstance(by, str) else by)]
        self._declared_kind = target_kind

        reasons = pd.Series([getattr(scan, "exclusion", None) for scan in scans], dtype=object)
        if reasons.notna().all():
            raise ValueError("The quality table excludes every scan.")
        self._set_scans(scans, table, reasons, excluded)

    @property
    def names(self) -> np.ndarray:
        """The name of each scan in tables and errors."""
        return self.table["file"].to_numpy()

    @property
    def subjects(self) -> np.ndarray:
        """The subject of each scan."""
        if "subject" not in self.table:
            raise ValueError("The study's table needs a subject column with each scan's subject.")
        return check_groups(self.table["subject"].to_numpy(), len(self.table))

    @property
    def groups(self) -> np.ndarray:
        """The cross-validation groups: the subjects, with twins merged into the first."""
        if self.twins is None:
            return self.subjects
        return join_twins(self.subjects, self.table[self.twins])

    @property
    def target(self) -> np.ndarray:
        """The column to predict."""
        if self.target_name is None:
            raise ValueError("The study has no target. Name the column to predict as target.")
        return self.table[self.target_name].to_numpy()

    @property
    def target_kind(self) -> TargetKind | None:
        """Whether the target is ``"classes"`` or a ``"number"``; None if it could be either."""
        return self._declared_kind or infer_target_kind(self.target)

    @property
    def design(self) -> DesignKind:
        """Where the target varies: ``"between"`` subjects, within all (``"paired"``) or some."""
        return infer_design(self.target, pd.factorize(self.subjects)[0])

    @property
    def subgroups(self) -> pd.DataFrame:
        """The columns by which results are reported, with numbers in bins."""
        ignored = ["file", "subject", self.target_name, self.twins]
        return select_subgroups(self.table, self.by, ignored)

    def find_rows(self, study: LabelledScans) -> np.ndarray:
        """Return the index in this measured copy of each scan of its source `study`, or -1."""
        return pd.Index(self._rows).get_indexer(study._rows)

    def _set_scans(
        self, scans: Any, table: pd.DataFrame, reasons: pd.Series, excluded: pd.DataFrame | None
    ) -> None:
        """Make the scans that have no reason for exclusion all the scans of the study."""
        choices = [Exclusion("choice", table["file"][k], v) for k, v in reasons.dropna().items()]
        self.excluded = self._initial_excluded = tabulate_exclusions(choices, excluded)
        self.scans = self._all_scans = np.fromiter(scans, object)[reasons.isna()]
        self.table = self._all_table = table[reasons.isna()].reset_index(drop=True)
        self._rows = np.arange(len(self.scans))  # of `scans` and `table`, within `_all_scans`

    def _select_rows(self, rows: np.ndarray) -> None:
        """Restrict `scans` and `table` to `rows` of `_all_scans`."""
        all_table = self._get_table(np.arange(len(self._all_scans)))
        self.table, self._all_table = self._get_table(rows), all_table
        self.scans, self._rows = self._all_scans[rows], rows

    def _build_identities(self) -> pd.DataFrame:
        """Return the `identities` of a `Measurement` of `_all_scans`."""
        table = self._get_table(np.arange(len(self._all_scans)))
        if "subject" not in table:
            return table[["file"]]
        subjects = check_groups(table["subject"].to_numpy(), len(table))
        groups = join_twins(subjects, table[self.twins]) if self.twins else subjects
        labels = pd.factorize(table[self.target_name])[0] if self.target_name else 0
        return table[["file"]].assign(subject=subjects, group=groups, label=labels)

    def _get_table(self, rows: np.ndarray) -> pd.DataFrame:
        """Return the labels of `rows` of `_all_scans`, with any edits that were made to `table`."""
        table = self.table.set_axis(self._rows)
        if len(excluded_rows := np.setdiff1d(rows, self._rows)):
            table = pd.concat([table, self._all_table.loc[excluded_rows]])
        return table.loc[rows].reset_index(drop=True)

    def __getattr__(self, name: str) -> np.ndarray:
        if name not in vars(self).get("table", ()):
            raise AttributeError(f"The study has no attribute or column {name!r}.")
        return self.table[name].to_numpy()

    def __getitem__(self, name: str) -> Any:
        if name in self.table:  # before the attributes, since a column may be called "quality"
            return self.table[name].to_numpy()
        if name not in self:
            raise KeyError(name)
        return getattr(self, name)

    def __contains__(self, name: str) -> bool:
        return name in self.table or name in dir(self)

    def __repr__(self) -> str:
        has_classes = self.target_name and self.target_kind == "classes"
        class_column = self.target_name if has_classes else None
        return f"<{summarise_study(self.table, class_column, len(self.excluded))}>"
