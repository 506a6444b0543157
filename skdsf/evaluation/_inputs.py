"""Validation of the arguments of a cross-validation, and the work that its folds share."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.model_selection import PredefinedSplit

from skdsf.evaluation._folds import make_folds, reindex_folds
from skdsf.extraction import FaceStore
from skdsf.feature_extraction import MeshFeatures, ScanExtractor
from skdsf.model_selection import Outcome
from skdsf.prediction import has_leading_extractor, prepare_training, starts_with
from skdsf.study import Study


class Provenance(NamedTuple):
    """How the scans behind a result were measured and selected from their study."""

    extractor: ScanExtractor
    excluded: pd.DataFrame
    findings: tuple[str, ...]
    rows: np.ndarray  # the index in the result of each of the study's scans; -1 if excluded


def record_provenance(study: Study, measured: Study) -> Provenance:
    """Return the provenance of a result of `measured`, which is from ``study.measure``."""
    extractor = measured.extractor or measured.mesh_extractor
    rows = measured.find_rows(study)
    return Provenance(extractor, measured.excluded, tuple(measured.findings), rows)


class Inputs(NamedTuple):
    """A model, and its validated training data."""

    model: Any  # without the leading steps that have been applied to `X`
    X: Any
    outcome: Outcome
    ids: pd.DataFrame  # each scan's name and subject, and its twins if there are any
    cv: Any  # can be split any number of times
    provenance: Provenance | None = None
    store: FaceStore | None = None  # for the extractors that remain in `model`


def prepare_inputs(
    model: Any,
    scans: Any,
    y: ArrayLike | None,
    groups: ArrayLike | None,
    cv: Any,
    **options: Any,
) -> Inputs:
    """Check the labels and the splitter, then the scans, and run the stateless steps once.

    `options` are those of `prepare_training`.
    """
    cv, folds = list(cv) if isinstance(cv, Iterator) else cv, []
    model, X, outcome, ids, rows, measured, store = prepare_training(
        model,
        scans,
        y,
        groups,
        # Reject a leaking cv before opening any scan.
        check_split=lambda outcome: folds.extend(make_folds(cv, outcome, 0)),
        **options,
    )
    provenance = None
    if measured is not None and store is not None:
        if isinstance(cv, list | tuple | PredefinedSplit):
            cv = reindex_folds(folds, rows)
        if isinstance(scans, Study):
            provenance = record_provenance(scans, measured)
        else:
            provenance = record_provenance(measured, measured)._replace(rows=rows)
        if has_leading_extractor(model) and (key := model[0].compute_settings_key()) in store.faces:
            model, X, store = model[1:], store.faces[key], None
    if starts_with(model, MeshFeatures):
        model, X = model[1:], model[0].transform(X)
    return Inputs(model, X, outcome, ids, cv, provenance, store)
