"""A study's scans as measured with one set of settings, and the cache of such measurements."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from cachetools import LRUCache

from skdsf.extraction import Cache, CacheLocation, compute_hash
from skdsf.feature_extraction import lies_on_mean_face
from skdsf.labels import Exclusion
from skdsf.study._descriptors import FacePoints
from skdsf.study._findings import Audit
from skdsf.study._identity import find_duplicate_subjects
from skdsf.study._inspection import Inspection, Settings, inspect_scans
from skdsf.study._quality import build_quality_table, select_by_verdict
from skdsf.study._registered import RegisteredMesh
from skdsf.study._repeats import find_repeated_captures
from skdsf.study._rescaling import rescale_scans

_MAX_MEASUREMENTS = 2  # cached for each study; one with curves takes 320 kB a scan
_MAX_PROCESS_CACHED_SCANS = 1000  # a larger study has no memory for a second copy of its arrays
_COPY_REASON = "It is the same capture as {}, so they count as one scan."


class Measurement:
    """The usable scans of an inspection, whose `curves` it compacts in place.

    `identities` has each scan's ``file`` and, if the study has them, ``subject``, ``group`` and
    ``label``. Of the exports of one capture with one label, only one is used.
    """

    def __init__(
        self,
        settings: Settings,
        inspection: Inspection,
        identities: pd.DataFrame,
        shape_only: bool = False,
    ) -> None:
        names = identities["file"].to_numpy()
        quality = build_quality_table(inspection, list(names), settings.template)
        reasons = select_by_verdict(quality, "refused")["reason"].to_dict()
        is_face = lies_on_mean_face(settings.template)  # the tests of identity need a face mesh
        if "subject" in identities:
            candidates = identities.drop(index=list(reasons))
            reasons |= find_duplicate_subjects(inspection.meshes, candidates, settings.template)
        self.settings = settings
        self.exclusions = [Exclusion("scan", names[row], reasons[row]) for row in sorted(reasons)]
        rows = np.flatnonzero(~quality.index.isin(reasons))
        points = FacePoints(inspection.meshes, rows, settings.template) if is_face else None
        copies = {}
        if points and "subject" in identities:
            keys = identities.groupby(["subject", "label"], sort=False).ngroup().to_numpy()
            usable = quality.iloc[rows].reset_index(drop=True)
            copies = find_repeated_captures(points, usable, keys[rows])
        self.n_copies, is_used = len(copies), ~np.isin(np.arange(len(rows)), list(copies))
        self.exclusions += [
            Exclusion("file", names[rows[copy]], _COPY_REASON.format(names[rows[original]]))
            for copy, original in sorted(copies.items())
        ]
        self.rows = rows[is_used]
        self.quality = quality.iloc[self.rows].reset_index(drop=True)
        if shape_only:
            self.quality[["size", "mm_per_unit"]] = np.nan
        self.audit = Audit(self.quality.copy(), points and points.select_rows(is_used))
        self.meshes = inspection.meshes[self.rows] if self.exclusions else inspection.meshes
        self.measured = inspection.measured[self.rows]
        # It holds only the other meshes, since a second copy of all may not fit in memory.
        self._other_rows = np.setdiff1d(np.arange(len(names)), self.rows)
        other_meshes = inspection.meshes[self._other_rows]
        self._inspection = inspection.drop_curves()._replace(meshes=other_meshes)
        self.curves = inspection.curves
        if self.curves is not None and self.exclusions:
            for index, row in enumerate(self.rows):  # a copy may not fit in memory
                self.curves[index] = self.curves[row]
            self.curves = self.curves[: len(self.rows)]

    def rebuild_inspection(self) -> Inspection:
        """Return the inspection of all the scans, without curves."""
        meshes = self.meshes
        if len(self._other_rows):
            meshes = np.empty((len(self._inspection.metrics), *meshes.shape[1:]), meshes.dtype)
            meshes[self.rows], meshes[self._other_rows] = self.meshes, self._inspection.meshes
        return self._inspection._replace(meshes=meshes)


class MeasurementCache:
    """The most recent measurements of `scans`, keyed by their settings."""

    def __init__(self, scans: Sequence[Any], shape_only: bool) -> None:
        self.scans, self.shape_only = scans, shape_only
        self.measurements: LRUCache[str, Measurement] = LRUCache(_MAX_MEASUREMENTS)

    def find_same_meshes(self, settings: Settings) -> Measurement | None:
        """Return a cached measurement whose meshes are those of `settings`, if there is one."""
        return {m.settings.mesh_key: m for m in self.measurements.values()}.get(settings.mesh_key)

    def keep_only(self, measurement: Measurement | None) -> None:
        """Remove every other measurement."""
        for key in [key for key, other in self.measurements.items() if other is not measurement]:
            del self.measurements[key]

    def get(
        self,
        settings: Settings,
        identities: pd.DataFrame,
        memory: CacheLocation = None,
        n_jobs: int | None = None,
        progress: bool = False,
    ) -> Measurement:
        """Return the measurement for `settings`, opening the scans only for what is not cached."""
        key = compute_hash(settings.key, pd.util.hash_pandas_object(identities).to_numpy())
        if key not in self.measurements:
            cache = Cache(memory, retain=len(self.scans) <= _MAX_PROCESS_CACHED_SCANS)
            source = self.find_same_meshes(settings)
            previous = source.rebuild_inspection() if source else None
            scans = self.scans
            needs_scaling = self.shape_only and not isinstance(scans[0], RegisteredMesh)
            if needs_scaling and (previous is None or settings.curve_extractor):
                scans = rescale_scans(scans, settings.template, settings.mm_per_unit, cache, n_jobs)
            inspection = inspect_scans(scans, settings, cache, n_jobs, progress, previous)
            self.measurements[key] = Measurement(settings, inspection, identities, self.shape_only)
        return self.measurements[key]
