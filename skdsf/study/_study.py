"""Scans with their labels, and their checked measurements."""

import copy
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from skdsf.extraction import CacheLocation, as_scan_list
from skdsf.feature_extraction import FaceMeshExtractor, RadialCurveExtractor, ScanExtractor
from skdsf.io import Inputs
from skdsf.labels import Exclusion, tabulate_exclusions
from skdsf.model_selection import TargetKind
from skdsf.study._filter import Conditions, describe_filter, match_rows
from skdsf.study._findings import AuditScope, ConfoundError, Findings
from skdsf.study._inspection import Settings, list_frames
from skdsf.study._labelled import LabelledScans
from skdsf.study._measurement import Measurement, MeasurementCache
from skdsf.study._outliers import check_outliers, describe_confirmed
from skdsf.study._quality import check_scan_errors, select_by_verdict
from skdsf.study._registered import (
    RegisteredMesh,
    describe_registered,
    prepare_meshes,
    split_meshes,
)
from skdsf.study._table import find_column
from skdsf.surface import (
    FaceFrame,
    FaceTemplate,
    ScanError,
    TemplateLike,
    check_unit,
    resolve_template,
)

_ALLOW_CONFOUNDS_ADVICE = (
    "To continue regardless, with this finding at the top of the report, pass allow_confounds=True "
    "(--allow-confounds)."
)
_SHAPE_ONLY_FINDING = (
    "The scans have no true scale, so each face was scaled to one standard size, and size is not "
    "reported. Distances between landmarks are percentages of centroid size. Other lengths are "
    "those on a face of the standard size, and not on any subject."
)


class Study(LabelledScans):
    """Scans with a row of labels each, the input to every analysis.

    `skdsf.datasets.load_scans` makes one without opening any scan. `check` then opens each once,
    and rejects a study that would give a wrong result. `evaluate`, `train` and `analyze` make the
    same checks through `measure`, so the settings of one call never affect another.

    Parameters
    ----------
    scans : list, array or Series
        Paths, `Scan` objects or trimesh objects.
    table : DataFrame, optional
        A row for each scan, with a ``subject`` column. A ``file`` column names the scans.
    target : str, optional
        The column to predict.
    target_kind : {"classes", "number"}, optional
        Needed only for a few whole numbers that are not codes from 0 or 1, such as ages 6 to 9.
    skip_bad : bool, default=False
        Exclude the scans that cannot be used, instead of raising.
    twins : str, optional
        A column in which twins share a value, and others are blank. They may then look alike,
        and always stay on one side of a split.
    by : list of str, optional
        The columns by which results are reported. By default, each number, in bins, and each
        other column with 2 to 12 values.
    template : {"face", "full"}, path or Scan, optional
        The mesh that is registered to each scan, as for `FaceMeshExtractor`. By default "face".
    mm_per_unit : float, optional
        The scans' unit, if it is not mm, cm, inches or metres.
    allow_confounds : bool, default=False
        Continue although a label is predictable from how the scans were acquired. Reports then
        begin with that finding.
    confirm : list of str, optional
        Outliers that are right, by the names in the error: a scan, such as ``"07.ply"``, a cell,
        such as ``"07.ply:age"``, or a column for all its cells. Reports begin with them.
    shape_only : bool, default=False
        The scans have no true scale, and each may have another. Every face is scaled to one size,
        and `analyze` reports shape alone. Other analyses need a scale, and raise.
    excluded : DataFrame, optional
        The exclusions made by a loader.
    scan_folder : Path, optional
        The directory that a loader searched. No meshes are written inside it.

    Attributes
    ----------
    scans : ndarray of shape (n_scans,)
        The scans that are in the study. Every other attribute follows their order.
    table : DataFrame
        Their labels. A column is also an attribute, such as ``study.sex``, and an item, such
        as ``study["body mass"]``.
    excluded : DataFrame
        Each exclusion's ``name``, ``reason`` and ``kind``, which is "scan" for an invalid
        scan, "row" for a row with no scan, "file" for a file that is not one of the scans or is
        a further export of one, and "choice" for a scan that the quality table or a filter
        excluded.
    template : FaceTemplate
        The mesh that is registered to each scan.
    mesh_radius : float or None
        The crop about the nose tip, in mm, that `check` was last given for the meshes.

    Notes
    -----
    `table` is used as given: only the loaders validate labels. A set of over 8 `twins` raises. The
    last two measurements are cached by their settings, at about 80 kB for each scan, and 240 kB
    more with radial curves. These are outliers:

    - A size 4.3 to 5.2 SD from that expected for the age and sex, or 2.5 SD in a unit that few
      other scans have. An age column has "age" in its name, and is in years unless the name says
      months, weeks or days.
    - A scan that differs from each of its subject's others by over 55% of the distance between
      subjects, and by 2 to 5 times the distance between other repeats. Repeats are not compared
      after 5% of growth, or if they cover different regions. This test and that of size need 5
      subjects.
    - A number whose gap from the others exceeds their range, and is improbable even for a heavy
      tail. An age over 120 years needs a smaller gap.
    - A class that differs from another only in case or spacing, or is rare and one letter from it.

    Two files of one subject and target are one capture if their surfaces agree to 0.2 mm rms, and
    either only one is a point cloud, or they have one orientation and differ in format, unit or
    resolution.

    Examples
    --------
    >>> from skdsf.datasets import make_faces
    >>> faces = make_faces(4, random_state=0)
    >>> table = pd.DataFrame({"subject": [1, 2, 3, 4, 5], "sex": [*faces.sex, "F"]})
    >>> study = Study([*faces.scans, "absent.ply"], table, target="sex", skip_bad=True)
    >>> study.check()
    <Study of 4 scans of 4 subjects. Subjects by sex: F (2), M (2). Left out: 1>
    >>> study.excluded["name"].tolist()
    ['absent.ply']
    """

    def __init__(
        self,
        scans: Any,
        table: pd.DataFrame | None = None,
        *,
        target: str | None = None,
        target_kind: TargetKind | None = None,
        skip_bad: bool = False,
        twins: str | None = None,
        by: Sequence[str] = (),
        template: TemplateLike = None,
        mm_per_unit: float | None = None,
        allow_confounds: bool = False,
        confirm: Sequence[str] = (),
        shape_only: bool = False,
        excluded: pd.DataFrame | None = None,
        scan_folder: Path | None = None,
    ) -> None:
        scans = as_scan_list(scans)
        super().__init__(scans, table, target, target_kind, twins, by, excluded)
        self.scan_folder = scan_folder
        self.inputs = Inputs.from_scans(scans, [scan_folder])  # loaders add tables
        self.inputs = self.inputs.add_files(template=template)
        self.skip_bad, self.allow_confounds = skip_bad, allow_confounds
        self.confirm = [confirm] if isinstance(confirm, str) else list(map(str, confirm))
        self.mm_per_unit = None if mm_per_unit is None else check_unit(mm_per_unit)
        self.template = resolve_template(template)
        self.mesh_radius: float | None = None
        self._refine = True
        if self.registered:
            self._prepare_meshes(None if template is None else self.template, shape_only)
        self._cache = MeasurementCache(list(self.scans), shape_only)
        self._measurement: Measurement | None = None
        self._audit_scope: Sequence[str] | AuditScope | None = None

    @classmethod
    def from_meshes(
        cls,
        meshes: Iterable[ArrayLike],
        triangles: ArrayLike | None,
        table: pd.DataFrame | None = None,
        *,
        measured: Iterable[ArrayLike] | None = None,
        landmark_names: Sequence[str] | None = None,
        **options: Any,
    ) -> Self:
        """Return a study of meshes or landmarks that already correspond, which are not fitted.

        Parameters
        ----------
        meshes : array-like of shape (n_scans, n_vertices, 3)
            In any pose. A missing point is NaN. The unit of face meshes is inferred, as for
            scans, and other points are in mm unless `mm_per_unit` is given.
        triangles : array-like of shape (n_triangles, 3), or None for landmarks
            Zero-based. A built-in template is recognised. For another, the landmarks and regions
            are found on the mean of the meshes, unless `template` is given.
        table : DataFrame, optional
            As for `Study`.
        measured : array-like of shape (n_scans, n_vertices), optional
            False where a vertex is estimated.
        landmark_names : list of str, optional
            The name of each landmark. Those that skdsf exports are recognised.
        **options
            Those of `Study`.

        Raises
        ------
        ScanError
            Listing each mesh that has another vertex count, is shuffled or is mirrored.

        Examples
        --------
        >>> from skdsf.surface import face_template
        >>> face = face_template()
        >>> study = Study.from_meshes([face.vertices, 1.1 * face.vertices], face.triangles)
        >>> study.template == face
        True
        """
        return cls(split_meshes(meshes, triangles, measured, landmark_names), table, **options)

    def select(self, where: Conditions) -> Self:
        """Return a study of the scans whose labels meet `where`. The others are not opened.

        `where` has conditions such as ``"expression = neutral and age >= 18"``, and is never run
        as code. ``=`` and ``!=`` take one value, or several with commas. A blank meets none.
        """
        table, study = self._get_table(np.arange(len(self._all_scans))), copy.copy(self)
        reasons = pd.Series(describe_filter(where), table.index).mask(match_rows(table, where))
        study._set_scans(self._all_scans, table, reasons, self._initial_excluded)
        study._cache = MeasurementCache(list(study.scans), self.shape_only)
        study._measurement = None
        return study

    @property
    def registered(self) -> bool:
        """Whether the study was given meshes or landmarks that already correspond."""
        return isinstance(self._all_scans[0], RegisteredMesh)

    @property
    def shape_only(self) -> bool:
        """Whether the scans have no true scale, so that every face is scaled to one size."""
        return self._cache.shape_only

    @property
    def quality(self) -> pd.DataFrame:
        """After `check`, each scan's row of `check_scans`."""
        return self._get_measurement().quality

    @property
    def warnings(self) -> pd.DataFrame:
        """After `check`, the ``name`` and ``reason`` of the scans with a warning."""
        return select_by_verdict(self.quality, "warning")

    @property
    def findings(self) -> list[str]:
        """After `check`, the caveats on every result, such as a confirmed outlier."""
        outliers, confounds, remarks = self._run_audit()
        findings = [*confounds, *describe_confirmed(outliers, self.confirm), *remarks]
        if self._measurement and (count := self._measurement.n_copies):
            findings.append(f"Files that repeat another's capture, and are left out: {count:,}.")
        if self.registered:
            findings += describe_registered(self.scans)
        return [_SHAPE_ONLY_FINDING, *findings] if self.shape_only else findings

    @property
    def meshes(self) -> np.ndarray:
        """After `check`, the face meshes, as from `FaceMeshExtractor`."""
        return self._get_measurement().meshes

    @property
    def measured(self) -> np.ndarray:
        """After `check`, which vertices of each mesh were measured, and not estimated."""
        return self._get_measurement().measured

    @property
    def frames(self) -> list[FaceFrame]:
        """After `check`, each face's frame, whose `to_scan` carries its mesh back to its scan."""
        if self.registered:
            raise ValueError("The study has registered meshes, and not their original scans.")
        return list_frames(self.quality)

    @property
    def curves(self) -> np.ndarray | None:
        """The radial curves, if `check` was given a `RadialCurveExtractor`; otherwise None."""
        return None if self._measurement is None else self._measurement.curves

    @property
    def extractor(self) -> RadialCurveExtractor | None:
        """The extractor of `curves`, if there are any."""
        return None if self._measurement is None else self._measurement.settings.curve_extractor

    @property
    def mesh_extractor(self) -> FaceMeshExtractor:
        """The extractor of the meshes that `analyze` uses."""
        return self._mesh_settings.mesh_extractor

    @property
    def settings(self) -> Settings:
        """After `check`, every parameter that `meshes` and `curves` depend on."""
        return self._get_measurement().settings

    @property
    def _mesh_settings(self) -> Settings:
        return Settings(self.template, self.mm_per_unit, self.mesh_radius, self._refine)

    def check(
        self,
        extractor: ScanExtractor | None = None,
        *,
        audit: Sequence[str] | AuditScope | None = None,
        memory: CacheLocation = None,
        n_jobs: int | None = None,
        progress: bool = False,
    ) -> Self:
        """Measure every scan once, and raise if the study would give a wrong result.

        The study's attributes then describe this measurement: with `skip_bad`, scans that cannot
        be used move to `excluded`. A repeated call opens no scan, unless its settings differ.

        Parameters
        ----------
        extractor : RadialCurveExtractor or FaceMeshExtractor, optional
            Also extract its curves, in the same pass; each scan must then cover its `radius`.
            Or give the meshes its `template` and `radius`, which `analyze` then uses too.
        audit : list of str, optional
            The columns that must not be predictable from how the scans were acquired. By default,
            the target.
        memory : path, optional
            A directory in which to cache each scan's results, so that another run resumes.
        n_jobs : int, optional
            Threads, or the workers of an active joblib backend; -1 means all.
        progress : bool, default=False
            Show a progress bar on stderr.

        Raises
        ------
        ScanError
            Listing every scan that cannot be used, and every person listed under two subjects.
        ValueError
            Listing every outlier that `confirm` does not name: a scan at the wrong scale, another
            person's scan among a subject's, and an extreme or misspelt cell of an audited column.
        ConfoundError
            If an audited column is predictable from how the scans were acquired.
        """
        extractor = extractor or self.extractor or self.mesh_extractor
        self._select(self._measure(extractor, memory, n_jobs, progress))
        settings = self._get_measurement().settings
        self.mm_per_unit, self._audit_scope = settings.mm_per_unit, audit
        if settings.curve_extractor is None:
            self.template, _, self.mesh_radius, self._refine, _ = settings
        outliers, confounds, _ = self._run_audit()
        check_outliers(outliers, self.confirm)
        if confounds and not self.allow_confounds:
            raise ConfoundError("\n".join([*confounds, _ALLOW_CONFOUNDS_ADVICE]))
        return self

    def measure(self, extractor: ScanExtractor | None = None, **options: Any) -> Self:
        """Return a checked copy of the study, measured with `extractor` or as plain meshes.

        The parameters are those of `check`. This study keeps its own settings, and the two share
        their measurements, so nothing is computed twice.
        """
        if self.shape_only and not isinstance(options.get("audit"), AuditScope):
            raise ValueError(
                "A study with shape_only=True (--shape-only) can be given only to analyze. "
                "Predictive models and exports use each face's size in mm."
            )
        settings = self._mesh_settings
        try:
            return copy.copy(self).check(extractor or self.mesh_extractor, **options)
        finally:
            # Once the study's own meshes exist, its attributes describe them, as after `check`.
            if self._measurement is None and self._cache.find_same_meshes(settings):
                with suppress(ScanError):  # the copy has raised it
                    self._select(self._measure(self.mesh_extractor))

    def clear_cache(self) -> None:
        """Free the measurements that the study's attributes do not show."""
        self._cache.keep_only(self._measurement)

    def _prepare_meshes(self, template: FaceTemplate | None, shape_only: bool) -> None:
        """Check that the registered meshes correspond, and set the template that they share."""
        meshes = [replace(m, name=name) for m, name in zip(self.scans, self.names, strict=True)]
        if not any(mesh.template for mesh in meshes):  # else they come from another study
            meshes = prepare_meshes(meshes, template, self.mm_per_unit, shape_only)
        errors = tabulate_exclusions(
            Exclusion("scan", str(m.name), m.error) for m in meshes if m.error
        )
        check_scan_errors(errors, len(meshes) - len(errors), self.skip_bad)
        self.scans = self._all_scans = np.fromiter(meshes, object)
        self.template = next(mesh.template for mesh in meshes if mesh.template)

    def _measure(
        self,
        extractor: ScanExtractor,
        memory: CacheLocation = None,
        n_jobs: int | None = None,
        progress: bool = False,
    ) -> Measurement:
        settings = self._mesh_settings.apply_extractor(extractor)
        memory, n_jobs = memory or extractor.memory, n_jobs or extractor.n_jobs
        return self._cache.get(settings, self._build_identities(), memory, n_jobs, progress)

    def _select(self, measurement: Measurement) -> None:
        """Restrict the attributes to the usable scans of `measurement`, or raise `ScanError`."""
        excluded = tabulate_exclusions(measurement.exclusions, self._initial_excluded)
        errors = excluded[excluded["kind"] == "scan"]  # with those that the loader could not label
        check_scan_errors(errors, len(measurement.rows), self.skip_bad)
        self._select_rows(measurement.rows)
        self.excluded, self._measurement = excluded, measurement

    def _get_measurement(self) -> Measurement:
        if self._measurement is None and self._cache.measurements:
            self._select(self._measure(self.mesh_extractor))  # only other settings were used so far
        if self._measurement is None:
            raise ValueError("The scans have not been opened yet: call study.check() first.")
        return self._measurement

    def _run_audit(self) -> Findings:
        """Return the findings on the scans, and on the audited columns."""
        scope = self._audit_scope
        if not isinstance(scope, AuditScope):
            default = [self.target_name] if self.target_name else []
            names = [find_column(self.table, n) for n in (default if scope is None else scope)]
            kinds = [self._declared_kind if name == self.target_name else None for name in names]
            scope = AuditScope(tuple(zip(names, kinds, strict=True)))
        if self._measurement is None or not (scope.columns or "subject" in self.table):
            return Findings([], [], [])
        return self._measurement.audit.get_findings(self.table, self.groups, scope, self.twins)
