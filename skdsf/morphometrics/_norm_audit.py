"""Comparison of how new scans were made with how the reference's were.

Another scanner shifts z-scores as a condition would, so it blocks an assessment. An expression
cannot be told from a condition of the mouth, so it only gets a note.
"""

import numpy as np
import pandas as pd

from skdsf.study import EXPRESSIONS, ConfoundError, FacePoints, find_confounds
from skdsf.surface import FaceTemplate

_MAX_STORED = 200  # quantiles of each metric
_RECORDING = ["size", "spacing_mm", "short_edge_mm", "roughness_mm", "view_yaw", "view_pitch"]
_UNCOMPARED = ["mm_per_unit", "reach_mm", "least_reach_mm", "estimated", "unexplained"]
_REGISTERED = "mesh registered beforehand"
# One scan may exceed the reference's range by this ratio, with `_FLOOR_MM` added in quadrature.
_MAX_RATIO, _FLOOR_MM = 1.3, 0.05
_RANGE_METRICS = {"spacing_mm": "point spacing", "roughness_mm": "roughness"}
_MAX_EXPRESSION = 0.3  # above the reference's maximum, where a full expression adds 1
_MIN_BATCH = 4  # subjects; with fewer, no test of the audit can reach its level
_ALLOW_ADVICE = "To assess regardless, pass allow_confounds=True (--allow-confounds)."

type Summary = dict[str, list]


def describe_acquisition(
    quality: pd.DataFrame, meshes: np.ndarray, rows: np.ndarray, template: FaceTemplate
) -> pd.DataFrame:
    """Return the audited metrics of `rows` of `quality` and `meshes`."""
    table = quality.iloc[rows].reset_index(drop=True)
    expressions = FacePoints(meshes, rows, template).compute_descriptors()[0][EXPRESSIONS]
    kinds = table["kind"].astype(object).fillna(_REGISTERED)
    return table[_RECORDING].astype(float).assign(kind=kinds).join(expressions)


def summarise_acquisition(metrics: pd.DataFrame) -> Summary:
    """Return quantiles of each column, sorted separately so that no row describes a scan."""
    rows = np.linspace(0, len(metrics) - 1, min(len(metrics), _MAX_STORED)).round().astype(int)
    return {name: column.sort_values().iloc[rows].tolist() for name, column in metrics.items()}


def audit_scans(
    metrics: pd.DataFrame, subjects: np.ndarray, summary: Summary, allow_confounds: bool
) -> tuple[list[str], list[str], list[bool]]:
    """Return the batch's findings, text to append to each scan's note, and which get figures."""
    findings = _compare_batch(metrics, subjects, summary)
    if findings and not allow_confounds:
        raise ConfoundError("\n".join([*findings, _ALLOW_ADVICE]))
    remarks, is_accepted = [], []
    for row in metrics.to_dict("records"):
        difference = _compare_recording(row, summary)
        is_accepted.append(allow_confounds or not difference)
        sentences = (
            difference,
            _compare_expression(row, summary) if is_accepted[-1] else _ALLOW_ADVICE,
        )
        remarks.append("".join(f" {sentence}" for sentence in sentences if sentence))
    return findings, remarks, is_accepted


def _compare_batch(metrics: pd.DataFrame, subjects: np.ndarray, summary: Summary) -> list[str]:
    """Return the finding of a study's audit on the scans' and the reference's recording, if any."""
    if len(set(subjects)) < _MIN_BATCH:
        return []
    reference = pd.DataFrame(summary)
    quality = pd.concat([reference, metrics], ignore_index=True).drop(columns=EXPRESSIONS)
    quality = quality.assign(scan="", **dict.fromkeys(_UNCOMPARED, np.nan))
    sources = pd.Series(["reference"] * len(reference) + ["new"] * len(metrics), name="source")
    codes = np.r_[np.arange(len(reference)), len(reference) + pd.factorize(subjects)[0]]
    heading = "The scans were not recorded like the reference's, which would pass for a deviation."
    return [
        "\n".join([heading, *(line for line in finding.splitlines() if line.startswith("-"))])
        for finding in find_confounds(quality, sources, "classes", codes)
    ]


def _compare_recording(row: dict, summary: Summary) -> str:
    """Return how one scan was recorded unlike every scan of the reference, or ""."""
    differences = []
    if row["kind"] not in summary["kind"]:
        kinds = " or a ".join(dict.fromkeys(summary["kind"]))
        differences.append(f"it is a {row['kind']}, not a {kinds}")
    for column, name in _RANGE_METRICS.items():
        low, high = np.fmin.reduce(summary[column]), np.fmax.reduce(summary[column])
        value, scaled_low, scaled_high = np.hypot([row[column], low, high], _FLOOR_MM)
        if value * _MAX_RATIO < scaled_low or value > _MAX_RATIO * scaled_high:
            differences.append(f"its {name} is {row[column]:.2f} mm, not {low:.2f} to {high:.2f}")
    details = "; ".join(differences)
    return details and f"It was not recorded like the reference's scans: {details}."


def _compare_expression(row: dict, summary: Summary) -> str:
    """Return a note if one scan has more of an expression than any of the reference, or ""."""
    excess = {name: row[name] - max(summary[name]) for name in EXPRESSIONS}
    name = max(excess, key=excess.__getitem__)
    if excess[name] <= _MAX_EXPRESSION:
        return ""
    return f"It may show an expression ({name.replace('_', ' ')}), which counts as a deviation."
