"""A fitted model's predictions for new scans, omitted for occluded or out-of-range faces."""

import copy
import itertools
import warnings
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from skdsf.extraction import FaceStore, get_scan_name
from skdsf.feature_extraction import (
    RANGE_LIMIT,
    FaceMeshExtractor,
    ScanExtractor,
    check_model_template,
    compute_range_scores,
    compute_relative_extents,
    find_extractors,
)
from skdsf.prediction._columns import build_study_input, split_table
from skdsf.prediction._inputs import select_rows
from skdsf.prediction._shortcuts import build_face_store, has_leading_extractor
from skdsf.prediction._tabulation import tabulate_predictions
from skdsf.study import Settings, Study, check_scan_errors, measure_quality, select_by_verdict
from skdsf.surface import OCCLUDED_SHARE, face_template, resolve_template

_MIN_BATCH = 5  # scans; a smaller batch is not tested for a shift
_SHIFT_LIMIT = 2.0  # SDs between the means; a batch of one sex lies about 1 from a mixed study
_SHIFT_ERROR = 2.5  # SDs, over the root of the number of scans: the sampling error of a shift
_RANGE_ADVICE = "Check mm_per_unit (--mm-per-unit), and that the model was trained on such faces."


def predict_table(
    model: BaseEstimator, scans: Any, *, skip_bad: bool = False, progress: bool = False
) -> pd.DataFrame:
    """Return a fitted model's prediction for each scan, with indicators of its reliability.

    A model's confidence does not fall for faces unlike its training data. So the prediction is
    blank for a scan that is partly occluded, or far outside the range of the training faces.

    The range is the mean and the first four principal components of 100 points from the nose
    upwards, where expression matters least. The distance from it is Mahalanobis's, on those
    components and their residual. Scans are read in the model's `mm_per_unit`, if it has one and
    `scans` is not a study with its own.

    Parameters
    ----------
    model : classifier or regressor
        Any fitted scikit-learn estimator, pipeline or search.
    scans : Study, or array-like of length n_scans
        What the model takes: scans or their paths, curves, meshes, a table of features, or a
        pandas or polars table of scans and covariates.
    skip_bad : bool, default=False
        Give a scan that cannot be used a row with only its note, instead of raising.
    progress : bool, default=False
        Whether to show a progress bar on stderr.

    Returns
    -------
    DataFrame
        A row for each scan, with the index of pandas input, and those of these columns that the
        model allows.

        - predicted: the label or number.
        - sd_magnitude: the model's `sd_magnitude` if it has one, else its highest probability.
        - vote_<class>: probabilities. A model with none gives decision_<class> instead.
        - score: of two classes, the decision function, which is positive towards the second.
        - predicted_<view>, sd_magnitude_<view>: the same from each member of a fusion.
        - range_distance: from the training faces, in standard deviations. A typical face lies
          at about 2, and the limit is 4.5. A model needs 8 training scans to have a range.
        - note: why the prediction is blank, or the scan's quality warning.

        The last two need a model that takes scans, as the presets do.

    Warns
    -----
    UserWarning
        Once, if five or more scans as a whole lie away from the training faces.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> model = LogisticRegression().fit([[0], [1], [8], [9]], list("FFMM"))
    >>> predict_table(model, [[7]]).round(2)
      predicted  sd_magnitude  vote_F  vote_M  score
    0         M          0.87    0.13    0.87   1.89
    """
    table, shift = predict_scans(model, scans, skip_bad, progress)
    if shift:
        warnings.warn(shift, stacklevel=2)
    return table.set_axis(scans.index) if isinstance(scans, pd.Series | pd.DataFrame) else table


def predict_scans(
    model: Any, scans: Any, skip_bad: bool, progress: bool
) -> tuple[pd.DataFrame, str | None]:
    """Return the table of `predict_table`, and its warning of a shifted batch, if it has one."""
    model, unit = getattr(model, "best_estimator_", model), None
    classes = getattr(model, "classes_", None)
    if isinstance(scans, Study):
        if scans.registered or scans.template != face_template():
            check_model_template(model, scans.template)
        unit, skip_bad = scans.mm_per_unit, skip_bad or scans.skip_bad
        scans = build_study_input(model, scans)
    if not find_extractors(model, fitted=True):
        return tabulate_predictions(model, scans, classes), None
    if unit or not has_leading_extractor(model):
        model = copy.deepcopy(model)  # the caller's model is not modified
    extractors = find_extractors(model, fitted=True)
    for extractor in extractors:
        if unit and extractor.mm_per_unit != unit:
            extractor.set_params(mm_per_unit=unit)

    scan_list, _ = split_table(model, scans)
    base_extractor = extractors[0].to_base_class()
    # The meshes that check a model's curves are those that its other steps use, if it has any.
    meshes = next((e for e in extractors if isinstance(e, FaceMeshExtractor)), FaceMeshExtractor())
    defaults = Settings(resolve_template(meshes.template), refine=meshes.refine)
    quality, store = _extract_faces(base_extractor, defaults, scan_list, skip_bad, progress)
    usable = quality.index[quality["usable"]]
    faces = store.faces[base_extractor.compute_settings_key()]
    ranges, shift = _compare_with_training(extractors[0], faces)
    if has_leading_extractor(model):
        table = tabulate_predictions(model[1:], faces, classes)
    else:
        for extractor in extractors:
            extractor.set_store(store)
        table = tabulate_predictions(model, select_rows(scans, scan_list, usable), classes)
    table = table.set_index(usable)
    ranges = ranges.set_index(usable).reindex(quality.index)

    is_reliable = (quality["unexplained"] <= OCCLUDED_SHARE) & (quality["verdict"] != "refused")
    is_reliable &= ~(ranges["range_distance"] > RANGE_LIMIT)
    if not is_reliable.all():
        # Integer labels would be cast to float in a column with NaN.
        labels = [] if classes is None else table.filter(regex="^predicted").columns
        table = table.astype(dict.fromkeys(labels, object))
        table = table[is_reliable[usable]].reindex(quality.index)
    notes = (ranges["note"].fillna("") + " " + quality["reason"]).str.strip()
    return table.assign(range_distance=ranges["range_distance"], note=notes), shift


def _extract_faces(
    extractor: ScanExtractor, defaults: Settings, scans: list, skip_bad: bool, progress: bool
) -> tuple[pd.DataFrame, FaceStore]:
    """Return the table of `check_scans`, and the faces of those that it marks ``usable``."""
    names = [get_scan_name(scan, index) for index, scan in enumerate(scans)]
    quality, inspection = measure_quality(scans, names, extractor, progress, defaults)
    # An occluded face is rejected but has curves, so it gets a row without `skip_bad`.
    usable = quality["size" if inspection.curves is None else "filled"].notna()
    check_scan_errors(select_by_verdict(quality[~usable], "refused"), usable.sum(), skip_bad)
    rows = slice(None) if usable.all() else np.flatnonzero(usable)
    curves = None if inspection.curves is None else inspection.curves[rows]
    # A scan can have curves but no mesh.
    meshes = inspection.meshes[rows] if quality["size"][usable].notna().all() else None
    usable_scans = list(itertools.compress(scans, usable))
    store = build_face_store(usable_scans, defaults.apply_extractor(extractor), meshes, curves)
    return quality.assign(usable=usable), store


def _compare_with_training(
    extractor: ScanExtractor, faces: np.ndarray
) -> tuple[pd.DataFrame, str | None]:
    """Return each face's ``range_distance`` and ``note``, and any warning of a shifted batch."""
    table = pd.DataFrame({"range_distance": np.nan, "note": ""}, range(len(faces)))
    training = getattr(extractor, "range_", None)
    if training is None:
        return table, None

    def format_advice(rows: Any, subject: str) -> str:
        if not isinstance(extractor, FaceMeshExtractor):  # curves end on a sphere, at any size
            return _RANGE_ADVICE
        width, height = np.median(compute_relative_extents(faces[rows], training), axis=0)
        size = f"{width:.0%} as wide as their mean and {height:.0%} as tall"
        return f"{subject} {size}. {_RANGE_ADVICE}"

    scores = compute_range_scores(faces, training)
    table["range_distance"] = distances = np.linalg.norm(scores, axis=1)
    outside = np.flatnonzero(distances > RANGE_LIMIT)
    for row in outside:
        table.loc[row, "note"] = (
            f"It lies {distances[row]:.1f} standard deviations from the training faces, and the "
            f"limit is {RANGE_LIMIT}. {format_advice([row], 'It is')}"
        )

    # The last score is a norm, which is about 1 for the training faces and not 0.
    centre = np.median(scores, axis=0)
    shift = np.hypot(np.linalg.norm(centre[:-1]), max(centre[-1] - 1, 0))
    if len(faces) < _MIN_BATCH or shift <= _SHIFT_LIMIT + _SHIFT_ERROR / np.sqrt(len(faces)):
        return table, None
    return table, (
        f"As a whole, these {len(faces)} scans lie {shift:.1f} standard deviations from the "
        f"training faces. {len(outside)} get no prediction, and the others may all be wrong "
        f"in one direction. {format_advice(slice(None), 'They are')}"
    )
