"""Validation and conversion of model input. Scans are always checked through a Study."""

import copy
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import clone, is_regressor
from sklearn.utils import _safe_indexing, indexable

from skdsf.extraction import FaceStore, as_scan_list, get_scan_name
from skdsf.feature_extraction import check_model_template, find_extractors, set_default_template
from skdsf.model_selection import Outcome, TargetKind, check_not_continuous, check_outcome
from skdsf.prediction._columns import build_study_input, split_table
from skdsf.prediction._shortcuts import build_face_store
from skdsf.study import Study, find_copies
from skdsf.surface import TemplateLike, resolve_template


class TrainingData(NamedTuple):
    """A clone of a model, and its checked input. The last two fields need scans."""

    model: Any
    X: Any
    outcome: Outcome
    ids: pd.DataFrame  # each scan's name and subject, and its twins if there are any
    rows: np.ndarray  # the index in `X` of each row that was passed; -1 if it is excluded
    study: Study | None = None  # as measured for the model
    store: FaceStore | None = None  # the faces of `study`


def prepare_training(
    model: Any,
    scans: Any,
    y: ArrayLike | None,
    groups: ArrayLike | None,
    *,
    skip_bad: bool,
    allow_confounds: bool,
    template: TemplateLike = None,
    check_split: Callable[[Outcome], Any] | None = None,
    **options: Any,
) -> TrainingData:
    """Check the labels, call `check_split`, and then check the scans, extracting each once.

    `options` are those of `Study.measure`.
    """
    if isinstance(scans, str | os.PathLike):
        raise ValueError(
            f"scans must list the scans, but it is the single path {os.fspath(scans)!r}."
        )
    model, kind = clone(model), get_predicted_kind(model)
    extractors = find_extractors(model, fitted=False)
    if template is not None:
        set_default_template(model, resolve_template(template))
        check_model_template(model, template)
    if not extractors:
        if isinstance(scans, Study):
            raise ValueError(
                "The model does not take scans. Begin it with FaceMeshExtractor() or "
                "RadialCurveExtractor(), or give it an array."
            )
        X = indexable(scans)[0]
        outcome, ids = check_arrays(X, y, groups, kind)
        return TrainingData(model, X, outcome, ids, np.arange(len(ids)))

    if isinstance(scans, Study):
        study = as_study(scans, y, groups, kind)
        scan_list, _ = split_table(model, build_study_input(model, study))
    else:
        scan_list, covariates = split_table(model, scans)
        study = as_study(scan_list, y, groups, kind, covariates)
    if skip_bad or allow_confounds or template is not None:
        study = copy.copy(study)
        study.template = study.template if template is None else resolve_template(template)
        study.skip_bad |= skip_bad
        study.allow_confounds |= allow_confounds
    outcome = encode_outcome(study, kind)
    if check_split:
        check_split(outcome)

    unmeasured = copy.copy(study)  # `measure` may restrict `study` to its usable scans
    measured = study.measure(extractors[0].to_base_class(), **options)
    # A Study omits the scans that a quality table excludes.
    is_included = [getattr(scan, "exclusion", None) is None for scan in scan_list]
    rows = np.full(len(scan_list), -1)
    rows[is_included] = measured.find_rows(unmeasured)
    if isinstance(scans, Study):
        X = build_study_input(model, measured)
    else:
        X = select_rows(scans, scan_list, np.flatnonzero(rows >= 0))

    for extractor in extractors:
        if measured.mm_per_unit and not extractor.mm_per_unit:
            extractor.set_params(mm_per_unit=measured.mm_per_unit)
    set_default_template(model, measured.template)
    store = build_face_store(measured.scans, measured.settings, measured.meshes, measured.curves)
    outcome, ids = encode_outcome(measured, kind), build_id_table(measured)
    return TrainingData(model, X, outcome, ids, rows, measured, store)


def select_rows(X: Any, scans: list[Any], rows: np.ndarray) -> Any:
    """Return `rows` of the input `X` in its own container, or else of its list of `scans`."""
    return _safe_indexing(X if hasattr(X, "shape") else scans, rows)


def get_predicted_kind(model: Any) -> TargetKind:
    """Return the kind of target that a model declares."""
    return "number" if is_regressor(model) else "classes"


def get_target_kind(study: Study) -> TargetKind:
    """Return the kind of a study's target, where no model declares it."""
    if study.target_kind is None:
        values = np.unique(study.target)
        raise ValueError(
            f"{study.target_name} takes {len(values)} whole numbers from {values[0]:g} to "
            f"{values[-1]:g}, which could be classes or a measurement. Specify "
            "target_kind (--target-kind): classes or number."
        )
    return study.target_kind


def as_study(
    scans: Any,
    y: ArrayLike | None,
    groups: ArrayLike | None,
    kind: TargetKind,
    covariates: pd.DataFrame | None = None,
) -> Study:
    """Return `scans` if it is a Study, or else a Study of these arguments."""
    if isinstance(scans, Study):
        if y is not None or groups is not None:
            raise ValueError("A Study holds its target and subjects: give no y or groups with it.")
        return scans
    scans = as_scan_list(scans)
    outcome, ids = check_arrays(scans, y, groups, kind)
    table = pd.DataFrame({"subject": ids["subject"], "y": outcome.y})
    if covariates is not None:  # for the audit
        table = table.join(covariates.drop(columns=[*table, "file"], errors="ignore"))
    return Study(scans, table, target="y", target_kind=kind)


def encode_outcome(study: Study, kind: TargetKind) -> Outcome:
    """Return the study's target and groups, if they suit a model of this `kind`."""
    target, name = study.target, str(study.target_name)
    if kind == "classes" and study.target_kind == "number":
        check_not_continuous(target, name)
    return check_outcome(target, study.groups, len(target), kind, name)


def build_id_table(study: Study) -> pd.DataFrame:
    """Return the first columns of the study's table of predictions."""
    ids = pd.DataFrame({"scan": study.names, "subject": study.subjects})
    return ids.assign(twins=study.groups) if study.twins else ids


def check_arrays(
    X: Any, y: ArrayLike | None, groups: ArrayLike | None, kind: TargetKind
) -> tuple[Outcome, pd.DataFrame]:
    """Return the outcome, and each row's name and subject, for input that is not a Study."""
    names = _get_row_names(X)
    if kind == "classes" and y is not None:
        check_not_continuous(y)
    outcome = check_outcome(y, groups, len(names), kind)
    subjects = outcome.subject_names[outcome.subjects]
    if isinstance(X, np.ndarray) and X.ndim > 2 and X.shape[-1] == 3 and X.dtype.kind == "f":
        for row, first in find_copies(X, range(len(X))).items():
            if subjects[row] != subjects[first]:
                raise ValueError(
                    f"Rows {first} and {row} are the same face, but groups assigns them to "
                    f"subjects {subjects[first]} and {subjects[row]}. Correct it, or drop one."
                )
    return outcome, pd.DataFrame({"scan": names, "subject": subjects})


def _get_row_names(X: Any) -> np.ndarray:
    """Return the name of each scan: its path or name, its row label, or its index."""
    if isinstance(X, pd.DataFrame):
        return X.index.to_numpy()
    if len(getattr(X, "shape", ())) > 1:
        return np.arange(X.shape[0])
    return np.array([get_scan_name(scan, index) for index, scan in enumerate(X)], dtype=object)
