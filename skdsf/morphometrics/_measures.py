"""Class comparisons and repeatability of scalar measures, such as scores and distances."""

from collections.abc import Collection

import numpy as np
import pandas as pd
from scipy import stats

from skdsf.morphometrics._adjustment import encode_subjects, fit_covariate_slopes
from skdsf.morphometrics._design import Design
from skdsf.morphometrics._linear_model import MIN_STANDARD_ERROR, Hypothesis
from skdsf.morphometrics._variables import NEITHER_CLASS
from skdsf.study import Study
from skdsf.surface import MEASUREMENT_UNITS, compute_measurements

_MIN_REPEATED_SUBJECTS = 3  # subjects with repeat scans that repeatability requires


def measure_distances(
    study: Study, design: Design
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Return each scan's and subject's distances, angles and ratios, and their summary."""
    measurements = compute_measurements(study.meshes, study.measured, template=study.template)
    per_scan = pd.DataFrame(measurements, range(len(study.meshes)))
    per_subject = design.average_scans(per_scan)
    summary = summarise_measures(design, per_subject, per_scan)
    if design.contrast and measurements:
        summary = summary.join(_compare_measures(design, per_subject))
    summary["unit"] = [MEASUREMENT_UNITS[name] for name in measurements]
    return per_scan, per_subject, summary


def summarise_measures(
    design: Design,
    per_subject: pd.DataFrame,
    per_scan: pd.DataFrame,
    adjusted: Collection[str] = (),
) -> pd.DataFrame:
    """Return a row for each column: its mean, SD and Cohen's d by class, and its repeatability.

    With classes, a whole row is adjusted for the covariates, unless its column is in `adjusted`
    already, or too few subjects have a value to compare the classes.
    """
    rows, subjects, codes = [], design.subjects, design.class_codes
    covariates = encode_subjects(design, design.covariates)
    for name, values in per_subject.items():
        row: dict = {"measure": name}
        effects = np.zeros(len(values))
        if design.contrast:
            is_known = values.notna().to_numpy() & design.is_modelled
            hypothesis = design.build_class_hypothesis(is_known[design.is_modelled])
            if hypothesis and name in adjusted:
                hypothesis = Hypothesis(
                    codes[is_known, None],
                    np.ones((is_known.sum(), 1)),
                    clusters=hypothesis.clusters,
                )
            elif hypothesis:
                training = covariates[is_known], codes[is_known], values.to_numpy()[is_known]
                effects = covariates @ fit_covariate_slopes(*training)
            known = (values - effects)[is_known]
            row |= _summarise_classes(known, codes[is_known], design.contrast, hypothesis)
        else:
            row |= {"n": values.count(), "mean": values.mean(), "sd": values.std()}
        scan_values = per_scan[name] - effects[subjects]
        row["repeatability"] = compute_repeatability(scan_values, subjects, codes)
        rows.append(row)
    return pd.DataFrame(rows or {"measure": [], "repeatability": []})


def _summarise_classes(
    values: pd.Series, codes: np.ndarray, labels: tuple[str, str], hypothesis: Hypothesis | None
) -> dict:
    """Return the count, mean and SD of the adjusted `values` in each class, and Cohen's d."""
    row: dict = {}
    for code, label in enumerate(labels):
        subset = values[codes == code]
        std = subset.std()
        if hypothesis:  # fitting the covariates took degrees of freedom from each class
            df = (1 / hypothesis.inflation[(codes == code) & (hypothesis.inflation > 0)]).sum()
            std *= np.sqrt((len(subset) - 1) / df) if df else np.nan
        row |= {f"n_{label}": len(subset), f"mean_{label}": subset.mean(), f"sd_{label}": std}
    d = compute_cohens_d(hypothesis, values.to_numpy(float)) if hypothesis else [np.nan] * 3
    return row | dict(zip(["cohens_d", "d_low", "d_high"], d, strict=True))


def _compare_measures(design: Design, per_subject: pd.DataFrame) -> pd.DataFrame:
    """Return each column's adjusted class difference, and its p-value after Holm's correction."""
    columns = per_subject[design.is_modelled].to_numpy().T
    table = pd.DataFrame([estimate_class_difference(design, values) for values in columns])
    ranked = table["p"].dropna().sort_values()
    table["p"] = (ranked * np.arange(len(ranked), 0, -1)).cummax().clip(upper=1)
    return table


def estimate_class_difference(design: Design, values: np.ndarray) -> pd.Series:
    """Return the adjusted class difference (positive minus negative), with a 95% interval.

    `values` has one number, or NaN, for each modelled subject.
    """
    is_known, statistics = ~np.isnan(values), [np.nan] * 4
    if hypothesis := design.build_class_hypothesis(is_known):
        statistics = list(hypothesis.build_contrast().estimate_interval(values[is_known]))
    return pd.Series(statistics, ["difference", "low", "high", "p"])


def compute_cohens_d(hypothesis: Hypothesis, values: np.ndarray) -> tuple[float, float, float]:
    """Return the class difference in residual SDs, and its large-sample 95% interval."""
    df = hypothesis.residual_df
    std = np.linalg.norm(hypothesis.compute_residuals(values)) / np.sqrt(df)
    if std < MIN_STANDARD_ERROR:
        return np.nan, np.nan, np.nan
    d = float(hypothesis.estimate_effect(values) / std)
    variance, n_clusters = np.square(hypothesis.solver).sum(), hypothesis.clusters.max() + 1
    if n_clusters < len(values):  # relatives are correlated
        variance = np.square(hypothesis.build_contrast().compute_errors(values)).sum() / std**2
    margin = stats.t(df).ppf(0.975) * np.sqrt(variance + d**2 / (2 * min(df, n_clusters)))
    return d, d - margin, d + margin


def compute_repeatability(
    values: pd.Series, subjects: np.ndarray, class_codes: np.ndarray
) -> float:
    """Return the intraclass correlation of one scan's value: ICC(1), within the classes.

    Across the classes, any measure that separates them would appear repeatable.
    """
    moments = values.groupby(subjects).agg(["count", "mean", "var"])
    moments, repeated = moments[moments["count"] > 0], moments[moments["count"] > 1]
    if len(repeated) < _MIN_REPEATED_SUBJECTS:
        return np.nan
    # Both variances weight subjects equally, regardless of their number of scans.
    within = repeated["var"].mean()
    codes = np.nan_to_num(class_codes, nan=NEITHER_CLASS)
    by_class = moments["mean"].groupby(codes[moments.index])
    squares = np.square(moments["mean"] - by_class.transform("mean")).sum()
    variance_of_means = squares / max(len(moments) - by_class.ngroups, 1)
    between = max(variance_of_means - within * (1 / moments["count"]).mean(), 0)
    return between / (between + within) if between else 0.0
