"""Detection of scans at the wrong scale, from the other faces' sizes and the subjects' ages."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.stats import median_abs_deviation, norm

from skdsf.study._columns import get_units_per_year, is_age_column, to_numbers
from skdsf.study._outliers import Outlier

# Sizes are logarithms, so a difference of 0.03 is 3%.
_ALPHA = 0.0002  # for each study, if sizes were normal with a known SD
_MAX_Z_RARE_UNIT = 2.5  # for a scan whose unit few others have, since it may be an arbitrary one
_RARE_FRACTION = 0.2
_MIN_SD, _PRIOR_SD, _MAX_SD = 0.03, 0.04, 0.05  # of faces of one age and sex
_N_PRIOR_SUBJECTS = 10  # the weight of `_PRIOR_SD`
_MIN_SUBJECTS = 5  # for a median
_ADULT_YEARS = 18
_GROWTH_EXPONENT = 0.2  # a face has 69% of its adult size at 2 years, and 87% at 8.5
_GROWTH_ERROR = 0.1  # relative standard error of that curve
_MIN_GAP = 0.1  # without ages, children extend the range of sizes in smaller steps than this


def estimate_growth(table: pd.DataFrame, sizes: pd.Series) -> pd.Series | None:
    """Return each scan's expected log size relative to an adult's, or None if no age gives it."""
    log_sizes = np.log(sizes)  # NaN where the scans have no true scale
    candidates = [compute_growth(table[name]) for name in table if is_age_column(name)]
    candidates = [growth for growth in candidates if growth.count() > len(table) / 2]
    growth = min(candidates, key=lambda g: (log_sizes - g).std(), default=None)
    if growth is None or log_sizes.isna().any():
        return growth
    # Codes of age bands, or months under the heading "age", may add variance.
    is_consistent = _compute_sd(log_sizes - growth) <= _compute_sd(log_sizes) + _MAX_SD
    return growth if is_consistent else None


def find_size_outliers(
    quality: pd.DataFrame,
    table: pd.DataFrame,
    growth: pd.Series | None,
    alternatives: Sequence[pd.Series],
) -> list[Outlier]:
    """Return the scans whose size is implausible, given `growth` from `estimate_growth`.

    Without ages, a size is also accepted if one of the `alternatives` to `growth` explains it.
    """
    if table["subject"].nunique() < _MIN_SUBJECTS or quality["size"].isna().any():
        return []
    residuals, is_outlier = _test_sizes(quality, table, growth)
    for alternative in alternatives if growth is None else ():
        is_outlier &= _test_sizes(quality, table, alternative)[1]
    reference = "the other faces" if growth is None else f"the other faces and its {growth.name}"
    outliers = []
    for row in np.flatnonzero(is_outlier):
        size, ratio = quality["size"][row], np.exp(residuals[row])
        reason = (
            f"At {quality['mm_per_unit'][row]:g} mm per unit its face's size is {size:.1f} mm, "
            f"{ratio:.2f} times that expected from {reference}. Check its scale and the subject's "
            "age. If no scan has a true scale, analyse with shape_only=True (--shape-only)."
        )
        outliers.append(Outlier(str(table["file"][row]), reason))
    return outliers


def compute_growth(ages: pd.Series) -> pd.Series:
    """Return the log size of a face at each of `ages`, relative to its adult size."""
    years = (to_numbers(ages) / get_units_per_year(ages.name)).clip(0, _ADULT_YEARS)
    return _GROWTH_EXPONENT * np.log((years + 1) / (_ADULT_YEARS + 1))


def _compute_sd(values: pd.Series) -> float:
    return float(median_abs_deviation(values.dropna(), scale="normal"))


def _test_sizes(
    quality: pd.DataFrame, table: pd.DataFrame, growth: pd.Series | None
) -> tuple[pd.Series, pd.Series]:
    """Return each scan's residual log size, and whether it is an outlier."""
    subjects, log_sizes = table["subject"], np.log(quality["size"])

    def compute_median(values: pd.Series) -> float:
        return values.groupby(subjects).median().median()

    expected = pd.Series(0.0, table.index) if growth is None else growth
    offsets = log_sizes - compute_median(log_sizes - expected)
    # A blank age may be any age that the study has.
    expected = expected.fillna(offsets.clip(expected.min(), expected.max()))
    residuals = offsets - expected
    for rows in table.groupby("sex").indices.values() if "sex" in table else ():
        if subjects[rows].nunique() >= _MIN_SUBJECTS:
            residuals[rows] -= compute_median(residuals[rows])

    per_subject = residuals.groupby(subjects).median()
    variances = np.square([_compute_sd(per_subject), _PRIOR_SD])
    sd = np.sqrt(np.average(variances, weights=[len(per_subject), _N_PRIOR_SUBJECTS]))
    errors = np.hypot(sd.clip(_MIN_SD, _MAX_SD), _GROWTH_ERROR * (expected - expected.median()))
    z, units = residuals.abs() / errors, quality["mm_per_unit"]
    is_outlier = z > norm.isf(_ALPHA / 2 / len(per_subject))
    if growth is None:
        is_outlier &= _is_isolated(residuals)
    has_rare_unit = units.map(units.value_counts(normalize=True)) <= _RARE_FRACTION
    return residuals, is_outlier | (has_rare_unit & (z > _MAX_Z_RARE_UNIT))


def _is_isolated(values: pd.Series) -> pd.Series:
    """Return which values are separated from the largest cluster by a gap over `_MIN_GAP`."""
    clusters = (values.sort_values().diff() > _MIN_GAP).cumsum().sort_index()
    return clusters != clusters.mode()[0]
