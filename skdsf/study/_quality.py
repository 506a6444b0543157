"""The quality table: a verdict and metrics for each scan."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from skdsf.extraction import as_scan_list, build_scan_error, get_scan_name
from skdsf.feature_extraction import RadialCurveExtractor, ScanExtractor
from skdsf.study._identity import find_copies
from skdsf.study._inspection import CURVE_COLUMNS, POSE_COLUMNS, Inspection, Settings, inspect_scans
from skdsf.surface import (
    OCCLUDED_SHARE,
    Capture,
    FaceTemplate,
    TemplateLike,
    describe_occlusion,
    resolve_template,
)

_MESH_COLUMNS = ["size", "estimated", "unexplained", "mesh_residual_mm"]
# Fractions above which a usable scan gets a warning.
_MAX_FILLED = 0.1  # of the curves, across holes
_MAX_MISSING = 0.03  # of the curves, beyond the scan
_MAX_ESTIMATED = 0.25  # of the central face's area
_OCCLUDED = "{:.0%} of the face is covered by something else, such as a hand or hair"


def check_scans(
    scans: Any, *, template: TemplateLike = None, progress: bool = False, **parameters: Any
) -> pd.DataFrame:
    """Measure every scan, and tabulate its quality. An invalid scan raises no error.

    The curves and meshes are cached, so a later extraction does not recompute them.

    Parameters
    ----------
    scans : list, array, Series or one-column DataFrame
        Paths, `Scan` objects or trimesh objects.
    template : {"face", "full"}, path or Scan, optional
        The face mesh, as for `FaceMeshExtractor`.
    progress : bool, default=False
        Show a progress bar on stderr.
    **parameters
        Those of `RadialCurveExtractor`, such as `radius`, `memory` and `n_jobs`.

    Returns
    -------
    DataFrame
        A row for each scan, in order.

        - scan, verdict, reason: "ok"; "warning", usable but to be reviewed; "refused"; or
          "excluded", if an edited copy of this table excluded it in `skdsf.datasets.correct_scans`.
        - tip_x ... up_z: the nose tip and the face's axes, in the scan's coordinates.
        - yaw, pitch, roll: degrees from facing +z with +y up, about y, x and z in that order.
        - mm_per_unit: the unit that fitted.
        - residual_mm: the distance from the scan to the mean face that located it.
        - filled, missing: the fraction of the curves that crosses holes, and lies beyond the scan.
        - duplicate_of: a previous scan of the same surface, to 0.04 mm, in any format or unit.
        - size: the centroid size of the face mesh in mm, from the measured part of its centre.
        - estimated: the fraction of the mesh that was not measured, for any reason.
        - unexplained: the fraction where the face is occluded, such as by a hand or hair.
        - mesh_residual_mm: the distance from the scan to the measured part of the mesh.
        - kind, spacing_mm, roughness_mm and the other fields of `skdsf.surface.Capture`.
        - content: a hash of the scan, by which a replaced file is detected.

    Examples
    --------
    >>> from skdsf.datasets import make_faces
    >>> scan = make_faces(1, random_state=0).scans[0]
    >>> check_scans([scan, scan, "absent.ply"])["verdict"].tolist()
    ['ok', 'warning', 'refused']
    """
    scans = as_scan_list(scans)
    names = [get_scan_name(scan, index) for index, scan in enumerate(scans)]
    extractor, defaults = RadialCurveExtractor(**parameters), Settings(resolve_template(template))
    return measure_quality(scans, names, extractor, progress, defaults)[0]


def measure_quality(
    scans: Sequence[Any],
    names: Sequence[str],
    extractor: ScanExtractor,
    progress: bool,
    defaults: Settings | None = None,
) -> tuple[pd.DataFrame, Inspection]:
    """Return the table of `check_scans`, and the inspection that it is built from."""
    settings = (defaults or Settings(resolve_template(None))).apply_extractor(extractor)
    inspection = inspect_scans(scans, settings, extractor.memory, extractor.n_jobs, progress)
    return build_quality_table(inspection, names, settings.template), inspection


def build_quality_table(
    inspection: Inspection, names: Sequence[str], template: FaceTemplate
) -> pd.DataFrame:
    """Return the table of `check_scans`, with the curves' columns only if there are curves."""
    curve_columns = [] if inspection.curves is None else CURVE_COLUMNS
    columns = [*POSE_COLUMNS, *curve_columns, "duplicate_of", *_MESH_COLUMNS, *Capture._fields]
    table = inspection.metrics.reindex(columns=[*columns, "content"])

    errors = inspection.metrics["error"].tolist()
    if inspection.curves is not None:
        errors = [a or b for a, b in zip(inspection.metrics["curve_error"], errors, strict=True)]
        for row in table.index[table["unexplained"] > OCCLUDED_SHARE]:
            errors[row] = errors[row] or describe_occlusion(table["unexplained"][row])
    copies = find_copies(
        inspection.meshes, [row for row in table.index if not errors[row]], template
    )
    table["duplicate_of"] = [names[copies[row]] if row in copies else None for row in table.index]

    other_metrics = inspection.metrics.reindex(columns=["cropped", "core_estimated"])
    rows = table.join(other_metrics).to_dict("records")
    warnings = [_format_warning(row) for row in rows]
    cases = [inspection.metrics["excluded"], np.array(errors) != "", np.array(warnings) != ""]
    verdicts = np.select(cases, ["excluded", "refused", "warning"], "ok").tolist()
    reasons = [error or warning for error, warning in zip(errors, warnings, strict=True)]
    return pd.DataFrame({"scan": names, "verdict": verdicts, "reason": reasons}).join(table)


def check_scan_errors(errors: pd.DataFrame, n_usable: int, skip_bad: bool) -> None:
    """Raise with each ``name`` and ``reason`` in `errors`, unless they can be skipped."""
    if not n_usable or (len(errors) and not skip_bad):
        advice = "Correct them, or pass skip_bad=True (--skip-bad) to continue without them."
        problems = errors[["name", "reason"]].to_numpy().tolist()
        raise build_scan_error(problems, n_usable + len(errors), advice if n_usable else "")


def select_by_verdict(quality: pd.DataFrame, verdict: str) -> pd.DataFrame:
    """Return the ``name`` and ``reason`` of the scans with this verdict."""
    rows = quality.loc[quality["verdict"] == verdict, ["scan", "reason"]]
    return rows.rename(columns={"scan": "name"})


def _format_warning(row: dict[str, Any]) -> str:
    sentences = []
    if pd.notna(row["duplicate_of"]):
        sentences.append(f"It is the same surface as {row['duplicate_of']}.")
    if row.get("filled", 0) > _MAX_FILLED:
        sentences.append(f"{row['filled']:.0%} of the face was holes, and is filled in.")
    if row.get("missing", 0) > _MAX_MISSING:
        sentences.append(f"{row['missing']:.0%} of the crop is beyond the scan, and is estimated.")
    if row["unexplained"] > OCCLUDED_SHARE:
        sentences.append(f"{_OCCLUDED.format(row['unexplained'])}, and is estimated.")
    elif row["core_estimated"] > _MAX_ESTIMATED and not row["cropped"]:  # expected after a crop
        sentences.append(f"{row['core_estimated']:.0%} of the face mesh is estimated.")
    return " ".join(sentences)
