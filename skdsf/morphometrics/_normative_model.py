"""The estimator of a population's expected face and its variation."""

import itertools
import warnings
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from skdsf.extraction import CacheLocation, as_scan_list, get_scan_name
from skdsf.feature_extraction import FaceMeshExtractor, lies_on_mean_face
from skdsf.io import Inputs
from skdsf.messages import format_problems
from skdsf.model_selection import TargetKind
from skdsf.morphometrics import _norm_audit as audit
from skdsf.morphometrics._assessment import Assessment, Assessments, tabulate_deviations
from skdsf.morphometrics._norm_design import NormDesign, encode_formula, fit_design
from skdsf.morphometrics._norm_fit import Deviations, Norms, fit_norms
from skdsf.morphometrics._norm_statistics import Regressors
from skdsf.study import (
    AuditScope,
    Inspection,
    Study,
    check_scan_errors,
    find_column,
    measure_quality,
    select_by_verdict,
)
from skdsf.surface import TemplateLike

_BATCH_SIZE = 32  # scans
_TRANSFORM_MARGIN = 0.25  # of a number's range, since a test fold has the youngest or the oldest


class NormativeModel(TransformerMixin, BaseEstimator):
    """A population's expected face and its variation, as functions of age, sex or other columns.

    The expected shape is the linear model of `analyze`. The log variance of each vertex and
    measurement is linear in the same terms. A fitted model holds no subject's face or name.
    :doc:`/individual` defines each result.

    Its methods take a `Study`, or a pandas or polars table with the scans in a column named
    ``scan`` and the columns of `formula`. A table with repeats needs a ``subject`` column.
    A pipeline refits the norms to its training data. To keep norms that were fitted to controls,
    wrap them in scikit-learn's ``FrozenEstimator``.

    Parameters
    ----------
    formula : str, default="sex * spline(age, 4)"
        The terms, as for `analyze`, but without ``size``.
    template, radius, mm_per_unit, memory, n_jobs
        As for `FaceMeshExtractor`. The first three default to those of the reference study.

    Attributes
    ----------
    n_subjects_ : int
        The size of the reference. Of each subject or set of twins, one scan is drawn at random.
    template_ : FaceTemplate
        The mesh that is registered to each scan.

    Examples
    --------
    >>> from skdsf.datasets import make_faces
    >>> faces = make_faces(14, random_state=0, n_triangles=5000)
    >>> table = pd.DataFrame({"scan": faces.scans, "age": faces.age})
    >>> norms = NormativeModel("age").fit(table)
    >>> norms.assess(table[:2]).table.columns.tolist()[:6]
    ['scan', 'size_z', 'shape_percentile', 'asymmetry_z', 'dimorphism_z', 'note']
    >>> norms.get_feature_names_out()[[0, -1]].tolist()
    ['size_z', 'vertex5940_z']
    """

    def __init__(
        self,
        formula: str = "sex * spline(age, 4)",
        *,
        template: TemplateLike = None,
        radius: float | None = None,
        mm_per_unit: float | None = None,
        memory: CacheLocation = None,
        n_jobs: int | None = None,
    ) -> None:
        self.formula = formula
        self.template = template
        self.radius = radius
        self.mm_per_unit = mm_per_unit
        self.memory = memory
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None) -> Self:
        """Check the reference `X` as `analyze` does, and fit the norms to it. `y` is ignored."""
        study = X if isinstance(X, Study) else _build_study(X)
        scope = check_reference(study, self.formula)
        radius = study.mesh_radius if self.radius is None else self.radius
        extractor = FaceMeshExtractor(
            template=self.template, radius=radius, **self._get_resources()
        )
        study = study.measure(extractor.set_params(mm_per_unit=self.mm_per_unit), audit=scope)
        template = study.settings.template
        if not (len(template.triangles) and lies_on_mean_face(template)):
            raise ValueError(
                "Norms need meshes of faces, and the study has other meshes or landmarks."
            )

        rows = _choose_reference_rows(study, self.formula)
        table, selection = (
            study.table.iloc[rows],
            rows if len(rows) < len(study.scans) else slice(None),
        )
        self.design_ = fit_design(self.formula, table)
        design = NormDesign(self.design_)
        arrays = study.meshes[selection], study.measured[selection]
        self.norms_ = fit_norms(*arrays, design.build_rows(table), template)
        metrics = audit.describe_acquisition(study.quality, study.meshes, rows, template)
        self.acquisition_ = audit.summarise_acquisition(metrics)
        self.template_, self.radius_, self.mm_per_unit_ = template, radius, study.mm_per_unit
        self.n_subjects_ = len(rows)
        return self

    def assess(
        self,
        X: Any,
        *,
        skip_bad: bool = False,
        allow_confounds: bool = False,
        progress: bool = False,
    ) -> Assessments:
        """Compare each scan of `X` with the norms for its person.

        A person with a blank value, or with one outside the reference's range, gets the reason and
        no figures. So does a scan whose kind, point spacing or roughness is unlike any in the
        reference.

        Parameters
        ----------
        X : Study or table
            The scans and their covariates. A study's own `skip_bad` and `allow_confounds` apply.
        skip_bad : bool, default=False
            Give a scan that cannot be used only the reason, instead of raising.
        allow_confounds : bool, default=False
            Give figures, with a caveat, to scans that were recorded unlike the reference's.
        progress : bool, default=False
            Show a progress bar on stderr.

        Returns
        -------
        Assessments
            Write them out with `skdsf.report.write_assessments`.

        Raises
        ------
        ConfoundError
            If the audit of a study tells the batch from the reference by how it was recorded.
        """
        design, norms = self._load_state()
        scans, table = _split_input(X, design.encoding.columns)
        if isinstance(X, Study):
            skip_bad, allow_confounds = skip_bad or X.skip_bad, allow_confounds or X.allow_confounds
        quality, inspection = self._measure_scans(X, scans, table, skip_bad, progress)
        rows = design.build_rows(table)
        problems = pd.Series(design.find_problems(table, rows))
        notes = (
            problems.mask(problems != "", "No figures: " + problems + ".") + " " + quality["reason"]
        )
        indices = np.flatnonzero((quality["verdict"] != "refused") & (problems == ""))
        findings: list[str] = []
        if len(indices):
            metrics = audit.describe_acquisition(
                quality, inspection.meshes, indices, self.template_
            )
            subjects = table["subject"].to_numpy()[indices]
            findings, remarks, is_accepted = audit.audit_scans(
                metrics, subjects, self.acquisition_, allow_confounds
            )
            notes[indices] += remarks
            indices = indices[is_accepted]

        figures = {
            index: tabulate_deviations(deviations, row, self.template_)
            for batch, deviations in _compare_batches(norms, inspection, rows, indices)
            for row, index in enumerate(batch)
        }
        covariates = table[design.encoding.columns].to_dict("records")
        people = zip(table["file"].map(str), covariates, notes.str.strip(), strict=True)
        items = [
            Assessment(*person, self.template_, **figures.get(k, {}))
            for k, person in enumerate(people)
        ]
        inputs = X.inputs if isinstance(X, Study) else Inputs.from_scans(scans)
        return Assessments(items, norms, design, self._describe_reference(design), findings, inputs)

    def transform(self, X: Any) -> np.ndarray:
        """Return the z-scores of size, asymmetry, the measurements and the vertices of each scan.

        As features they are free of the formula's terms. What a scan has not measured is 0, the
        expected value. A number may lie outside the reference's range by a quarter of that range,
        as in a test fold. A blank, or a number further out, raises ValueError.
        """
        design, norms = self._load_state()
        scans, table = _split_input(X, design.encoding.columns)
        problems = zip(table["file"], design.find_distant(table, _TRANSFORM_MARGIN), strict=True)
        if details := format_problems(problem for problem in problems if problem[1]):
            raise ValueError(f"The norms do not apply to these scans:\n{details}")
        _, inspection = self._measure_scans(X, scans, table, skip_bad=False, progress=False)
        output = np.empty((len(scans), len(self.get_feature_names_out())), np.float32)
        for batch, result in _compare_batches(
            norms, inspection, design.build_rows(table), np.arange(len(scans))
        ):
            z_scores = [result.measure_z_scores, result.z_scores[:, self.norms_.is_covered]]
            output[batch] = np.nan_to_num(np.hstack(z_scores))
        return output

    def predict_face(self, **values: Any) -> np.ndarray:
        """Return the expected mesh in mm, (n_vertices, 3), for a value of each column."""
        design, norms = self._load_state()
        table = pd.DataFrame([values])
        table = pd.DataFrame({c: table[find_column(table, c)] for c in design.encoding.columns})
        if problem := design.find_problems(table, rows := design.build_rows(table))[0]:
            raise ValueError(f"{problem}.")
        shapes, scales = norms.predict_faces(rows)
        return shapes[0] * scales[0]

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the columns of `transform`."""
        check_is_fitted(self)
        vertices = [f"vertex{index}" for index in np.flatnonzero(self.norms_.is_covered)]
        return np.array([f"{name}_z" for name in [*self.norms_.measures.names, *vertices]], object)

    def _get_resources(self) -> dict[str, Any]:
        return {"memory": self.memory, "n_jobs": self.n_jobs}

    def _load_state(self) -> tuple[NormDesign, Norms]:
        check_is_fitted(self)
        return NormDesign(self.design_), Norms(self.norms_, self.template_)

    def _measure_scans(
        self, X: Any, scans: list, table: pd.DataFrame, skip_bad: bool, progress: bool
    ) -> tuple[pd.DataFrame, Inspection]:
        unit = (
            (X.mm_per_unit if isinstance(X, Study) else None)
            or self.mm_per_unit
            or self.mm_per_unit_
        )
        extractor = FaceMeshExtractor(
            template=self.template_, radius=self.radius_, mm_per_unit=unit, **self._get_resources()
        )
        quality, inspection = measure_quality(scans, table["file"].tolist(), extractor, progress)
        errors = select_by_verdict(quality, "refused")
        check_scan_errors(errors, len(scans) - len(errors), skip_bad)
        return quality, inspection

    def _describe_reference(self, design: NormDesign) -> str:
        ranges = {column: design.encoding.get_range(column) for column in design.encoding.columns}
        parts = [
            f"{name} {limits[0]:g} to {limits[1]:g}" for name, limits in ranges.items() if limits
        ]
        return f"{', '.join([f'{self.n_subjects_:,} subjects', *parts])}; formula {self.formula}"

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.string = False, True
        tags.transformer_tags.preserves_dtype = []
        return tags


def check_reference(study: Study, formula: str) -> AuditScope:
    """Validate `formula` without reading any scan, and return what to audit."""
    if study.shape_only:
        raise ValueError(
            "Norms need scans with a true scale, so not shape_only=True (--shape-only)."
        )
    encoding = encode_formula(formula, study.table)
    kinds: dict[str, TargetKind] = {
        column: "classes" if encoding.get_levels(column) else "number"
        for column in encoding.columns
    }
    is_complete = np.array(encoding.find_problems(study.table)) == ""
    return AuditScope(tuple(kinds.items()), frozenset(study.subjects[is_complete]))


def _choose_reference_rows(study: Study, formula: str) -> np.ndarray:
    """Return one complete row of each family. A mean of scans would vary less than a new scan."""
    problems = pd.Series(encode_formula(formula, study.table).find_problems(study.table))
    if details := format_problems(
        zip(study.names[problems != ""], problems[problems != ""], strict=True)
    ):
        warnings.warn(f"These scans are not in the norms:\n{details}", stacklevel=3)
    groups = pd.Series(study.groups)[problems == ""].sample(frac=1, random_state=0)
    return np.sort(groups.index[~groups.duplicated()])


def _compare_batches(
    norms: Norms, inspection: Inspection, rows: Regressors, indices: np.ndarray
) -> Iterator[tuple[np.ndarray, Deviations]]:
    """Yield batches of the scans' `indices`, each with its deviations."""
    for start in range(0, len(indices), _BATCH_SIZE):
        batch = indices[start : start + _BATCH_SIZE]
        arrays = inspection.meshes[batch], inspection.measured[batch]
        yield batch, norms.compare_faces(*arrays, rows.select_rows(batch))


def _build_study(X: Any) -> Study:
    scans, table = _split_input(X, [])
    return Study(scans, table)


def _split_input(X: Any, columns: list[str]) -> tuple[list, pd.DataFrame]:
    """Return the scans of `X`, and its table with ``file``, ``subject`` and `columns`."""
    if isinstance(X, Study):
        scans, table = list(X.scans), X.table
    elif "scan" in getattr(X, "columns", ()):
        table = pd.DataFrame(
            {name: list(X[name]) for name in X.columns if name != "scan"}, range(len(X))
        )
        scans = as_scan_list(list(X["scan"]))
    else:
        raise ValueError(
            "X must be a Study, or a table with the scans in a column named 'scan' and the columns "
            "of the formula."
        )
    defaults = {
        "file": list(map(get_scan_name, scans, itertools.count())),
        "subject": range(len(scans)),
    }
    table = table.assign(**{name: cells for name, cells in defaults.items() if name not in table})
    return scans, table.assign(**{name: table[find_column(table, name)] for name in columns})
