"""Tests of whether a label is predictable from acquisition metrics instead of face shape.

The label splits the scans in two. Each metric of `check_scans` is compared between the sides by a
one-sided Kolmogorov-Smirnov test in which every subject has weight 1. One side is first shifted by
a tolerance for anatomical differences, so that a negligible effect does not reject a large study.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from skdsf.io import SUFFIXES
from skdsf.model_selection import TargetKind
from skdsf.study._inspection import AXIS_COLUMNS
from skdsf.study._splits import Split, split_by_label, stratify_split
from skdsf.surface import MIN_CROP_MM, OCCLUDED_SHARE

_ALPHA = 0.001  # of each test; together they reject under 1% of unconfounded studies
_EPSILON = 1e-9  # keeps the logarithm of zero finite
_MAX_CATEGORIES = 4  # the kinds, units or formats that are compared
_CROP_MARGIN_MM = 5.0  # inside the irregular boundary of the scans
_SIZE_QUANTILES = [0.15, 0.5, 0.85]  # small, median and large faces
_UNKNOWN_LOG_SIZE_RATIOS = np.array([-0.1, 0.1])  # allowed for where no scan has a true scale

_RECORDING_ADVICE = (
    "Keep only scans that were recorded alike, or as many of each {} from every scanner. "
    "Resampling or smoothing them does not hide the scanner. If the groups share scanners, "
    "analyze can adjust for a column named scanner or site, as a term of the formula."
)
_POSE_ADVICE = (
    "Keep only scans with one expression and posture, or as many of each {} with each. If the "
    "target is itself an expression or a posture, name its column expression or posture."
)
_OCCLUSION_ADVICE = "Exclude the occluded scans, or rescan those subjects."


class _Metric(NamedTuple):
    """A column of `check_scans`, and its tolerated difference between groups."""

    column: str
    name: str
    pattern: str  # formats a value
    tolerance: float
    floor: float | None = None  # if set, `tolerance` applies to log(hypot(value, floor))
    size_powers: tuple[float, float] = (0, 0)  # range of p in: metric ~ size**p


# Each tolerance is above the difference that sex, age or expression makes in simulated cohorts.
# A scanner's native spacing is fixed, but that of a fitted template mesh grows with the face.
_RECORDING_METRICS = (
    _Metric("spacing_mm", "Point spacing", "{:.2f} mm", 0.04, 0.0, (0, 1.3)),
    _Metric("short_edge_mm", "Shortest edges", "{:.2f} mm", 0.04, 0.1, (0, 1)),
    _Metric("roughness_mm", "Roughness", "{:.3f} mm", 0.05, 0.05, (-1, 1)),
    _Metric("view_yaw", "Direction of view, to the left", "{:.0f} degrees", 4.0),
    _Metric("view_pitch", "Direction of view, upwards", "{:.0f} degrees", 6.0),
)
_EXTENT_METRICS = (
    _Metric("reach_mm", "Mean extent from the nose tip", "{:.0f} mm", 0.02, 0.0, (0, 1)),
    _Metric("least_reach_mm", "Minimum extent from the nose tip", "{:.0f} mm", 0.04, 0.0, (0, 2)),
)
_MISSING = "missing", "Fraction of their curves beyond the scan"
_ESTIMATED = "estimated", "Fraction of their meshes that is estimated"
_MIN_CROP_DIFFERENCE = 0.003  # a smaller difference in either fraction does not affect a model
_OCCLUSION_METRIC = _Metric("unexplained", "Occluded area", "{:.1%}", OCCLUDED_SHARE)
_EXPRESSION_METRICS = (
    _Metric("smile", "Smile, where a full one adds 1", "{:.2f}", 0.3),
    _Metric("open_mouth", "Open mouth, where a wide one adds 1", "{:.2f}", 0.3),
    _Metric("pout", "Pout, where a full one adds 1", "{:.2f}", 0.3),
)
_AXIS_TOLERANCE = 0.25  # of a component of the face's axes: about 15 degrees


def find_confounds(
    quality: pd.DataFrame,
    labels: pd.Series,
    kind: TargetKind,
    subjects: np.ndarray,
    strata: np.ndarray | None = None,
    conditions: pd.DataFrame | None = None,
) -> list[str]:
    """Return a paragraph, with its remedy, for each acquisition factor that predicts `labels`.

    `quality` has the columns of `check_scans`; those of the curves only if a model uses curves.
    Its axes and expression scores are compared if it has them, and so are the table's columns of
    expression and posture in `conditions`. `labels` is a named column without missing values.
    `subjects` holds codes from 0, and so does `strata`, within which scans are compared.
    """
    splits = _split_scans(labels, kind, subjects, strata)
    tests = [_Comparison(quality, s, _ALPHA / len(splits)) for s in splits if s.weights.any()]
    name, findings = labels.name, []
    for compare, cause, remedy in (
        (_Comparison.compare_recording, "how the scans were recorded", _RECORDING_ADVICE),
        (_Comparison.compare_cropping, "how the scans were cropped", _format_crop_advice(quality)),
        (_Comparison.compare_occlusion, "occlusion, such as by a hand or hair", _OCCLUSION_ADVICE),
        (lambda test: test.compare_conditions(conditions), "expression or posture", _POSE_ADVICE),
    ):
        # Of a label's splits, the one with the most differences is reported.
        if lines := max(map(compare, tests), key=len, default=[]):
            heading = f"A model could tell {name} from {cause}, and not from the face."
            findings.append("\n".join([heading, *(f"- {s}" for s in lines), remedy.format(name)]))
    return findings


def describe_low_power(
    labels: pd.Series, kind: TargetKind, subjects: np.ndarray, strata: np.ndarray | None = None
) -> list[str]:
    """Return a remark if `find_confounds` would miss even sides that have no value in common."""
    splits = _split_scans(labels, kind, subjects, strata)
    small = [s for s in splits if _compute_p_value(1, s.weights) >= _ALPHA / len(splits)]
    if not small or (kind == "number" and len(small) < len(splits)):
        return []
    sides = [f"{s.names[0]} from {s.names[1]}" for s in small[: 1 if kind == "number" else None]]
    return [
        f"The study is too small to audit {labels.name}: it cannot test whether the scanner, "
        f"cropping, expression or posture separates {', or '.join(sides[:_MAX_CATEGORIES])}. Check "
        "that all the scans were made alike."
    ]


def _split_scans(
    labels: pd.Series, kind: TargetKind, subjects: np.ndarray, strata: np.ndarray | None
) -> list[Split]:
    splits = split_by_label(labels, kind, subjects)
    return splits if strata is None else [stratify_split(s, strata, subjects) for s in splits]


def _compute_p_value(statistic: float, weights: np.ndarray) -> float:
    """Return Smirnov's asymptotic one-sided p-value, for the samples in the rows of `weights`."""
    n, m = weights.sum(axis=1)
    return np.exp(-2 * statistic**2 * n * m / (n + m)) if n and m and statistic > 0 else 1.0


class _Comparison:
    """The scans on the two sides of a split. Its methods return a sentence on each difference."""

    def __init__(self, quality: pd.DataFrame, split: Split, alpha: float) -> None:
        self.quality, self.split, self.alpha = quality, split, alpha
        # Log ratio of the first side's face size to the second's, at each quantile.
        self._log_size_ratios = _UNKNOWN_LOG_SIZE_RATIOS
        if quality["size"].notna().all():
            first, second = (
                np.quantile(quality["size"], _SIZE_QUANTILES, method="inverted_cdf", weights=side)
                for side in split.weights
            )
            self._log_size_ratios = np.log(first / second)

    def compare_recording(self) -> list[str]:
        units = self.quality["mm_per_unit"].map("{:g} mm".format, na_action="ignore")
        return [
            *self._compare_categories("Kind of scan", self.quality["kind"]),
            *self._compare_categories("Unit", units),
            *self._compare_categories("File format", self.quality["scan"].map(_get_suffix)),
            *(line for m in _RECORDING_METRICS for line in self._compare_metric(m).values()),
        ]

    def compare_cropping(self) -> list[str]:
        # Both must differ: an open mouth also raises the estimated fraction, and a crop outside the
        # analysed region has no effect.
        column, description = _MISSING if "missing" in self.quality else _ESTIMATED
        fractions = self.quality[column].to_numpy(float)
        for metric in _EXTENT_METRICS:
            for side, line in self._compare_metric(metric).items():
                weights = self._get_weights(fractions, side)
                full, cropped = (np.average(fractions, weights=w) for w in weights)
                if cropped - full > _MIN_CROP_DIFFERENCE:
                    return [line, f"{description}: {full:.1%} and {cropped:.1%}, on average."]
        return []

    def compare_occlusion(self) -> list[str]:
        return list(self._compare_metric(_OCCLUSION_METRIC).values())

    def compare_conditions(self, conditions: pd.DataFrame | None) -> list[str]:
        metrics = [metric for metric in _EXPRESSION_METRICS if metric.column in self.quality]
        columns = () if conditions is None else conditions.items()
        return [
            *(line for c, cells in columns for line in self._compare_categories(str(c), cells)),
            *(line for metric in metrics for line in self._compare_metric(metric).values()),
            *self._compare_orientation(),
        ]

    def _compare_orientation(self) -> list[str]:
        for column in self.quality.columns.intersection(AXIS_COLUMNS):
            name = f"Direction of the head in the scan, as when lying down ({column})"
            if lines := self._compare_metric(_Metric(column, name, "{:.2f}", _AXIS_TOLERANCE)):
                return list(lines.values())[:1]
        return []

    def _compare_categories(self, name: str, values: pd.Series) -> list[str]:
        codes, categories = pd.factorize(values)
        for code in np.argsort(-np.bincount(codes[codes >= 0]), stable=True)[:_MAX_CATEGORIES]:
            value, is_value = categories[code], np.where(codes < 0, np.nan, codes == code)
            for side in self._find_higher_sides(is_value, (0, 0)):
                return [f"{name}: {value} in {self._format_fractions(is_value, 0.5, side)}."]
        return []

    def _compare_metric(self, metric: _Metric) -> dict[int, str]:
        """Return a sentence for each side, 0 or 1, on which the metric is higher."""
        values, floor = self.quality[metric.column].to_numpy(float), metric.floor
        scaled = values if floor is None else np.log(np.hypot(values, floor) + _EPSILON)
        size_effects = np.outer(self._log_size_ratios, metric.size_powers)
        tolerances = metric.tolerance + size_effects.max(), metric.tolerance - size_effects.min()
        lines = {}
        for side in self._find_higher_sides(scaled, tolerances):
            thresholds, differences = _compare_cdfs(values, self._get_weights(values, side), 0.0)
            threshold = thresholds[differences.argmax()]
            fractions = self._format_fractions(values, threshold, side)
            lines[side] = f"{metric.name}: over {metric.pattern.format(threshold)} in {fractions}."
        return lines

    def _find_higher_sides(self, values: np.ndarray, tolerances: Sequence[float]) -> Iterator[int]:
        """Yield each side, 0 or 1, whose values exceed the other's by more than its tolerance."""
        for side, tolerance in enumerate(tolerances):
            weights = self._get_weights(values, side)
            if weights.any(axis=1).all():
                statistic = _compare_cdfs(values, weights, tolerance)[1].max()
                if _compute_p_value(statistic, weights) < self.alpha:
                    yield side

    def _get_weights(self, values: np.ndarray, side: int) -> np.ndarray:
        """Return the weights of `side`, then of the other, with 0 where `values` is NaN."""
        return self.split.weights[[side, 1 - side]] * np.isfinite(values)

    def _format_fractions(self, values: np.ndarray, threshold: float, side: int) -> str:
        weights = self._get_weights(values, side)
        first, second = (np.average(values > threshold, weights=w) for w in weights)
        name, other_name = self.split.names[side], self.split.names[1 - side]
        return f"{first:.0%} of scans with {name}, and {second:.0%} of those with {other_name}"


def _compare_cdfs(
    values: np.ndarray, weights: np.ndarray, tolerance: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted values t, and P0(value > t + `tolerance`) - P1(value > t) at each.

    P0 and P1 are the distributions that the two rows of `weights` define.
    """
    order = np.argsort(values)[: np.isfinite(values).sum()]
    thresholds = values[order]

    cdfs = weights[:, order].cumsum(axis=1) / [[side.sum()] for side in weights]
    indices = np.searchsorted(thresholds, [thresholds + tolerance, thresholds], "right") - 1
    return thresholds, cdfs[1, indices[1]] - cdfs[0, indices[0]]


def _get_suffix(name: str) -> str | None:
    return next((suffix for suffix in SUFFIXES if str(name).lower().endswith(suffix)), None)


def _format_crop_advice(quality: pd.DataFrame) -> str:
    """Return the remedy for unequal cropping: a radius that 95% of the scans cover."""
    radius = np.floor(quality["least_reach_mm"].quantile(0.05)) - _CROP_MARGIN_MM
    if "missing" not in quality and not radius >= MIN_CROP_MM:
        return "The common region is too small: exclude the cropped scans, or export them whole."
    return (
        f"Use only the region that all scans cover: pass radius={radius:.0f} (--radius "
        f"{radius:.0f}). In Python, set it on the extractor of the model or of Study.check."
    )
