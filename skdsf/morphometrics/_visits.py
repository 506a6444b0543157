"""The grouping of scans into visits, and of visits into rows between and within subjects."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from scipy import linalg, sparse

from skdsf.morphometrics._terms import Variable
from skdsf.morphometrics._variables import SIZE, is_sex
from skdsf.study import is_age_column

# A number may differ between repeat scans by this many between-subject SDs, and an age also by
# this fraction of itself, or by a birthday.
_MAX_REPEAT_SDS, _MAX_AGE_FRACTION = 0.2, 0.1
_MIN_VARYING_SUBJECTS = 3  # a difference in fewer is more probably an error in the table
_MIN_VARYING_FRACTION = 0.25  # likewise, of the subjects with repeat scans
_MIN_WITHIN_VARIANCE = 0.1  # of a number's variance, if few subjects have repeat scans


def classify_variation(
    variable: Variable, cells: pd.Series, subjects: np.ndarray, names: np.ndarray
) -> tuple[bool, bool]:
    """Return whether the scans' `cells` vary within subjects, and are to be estimated there.

    A number that varies in few subjects, as age does in a cross-sectional study with some
    follow-ups, is known far better from the differences between subjects.
    """
    by_subject = cells.groupby(subjects)
    varies = differs = by_subject.nunique() > 1
    n_repeated = (by_subject.count() > 1).sum()
    is_valid = is_within = differs.sum() >= _MIN_VARYING_FRACTION * n_repeated
    if not isinstance(cells.dtype, pd.CategoricalDtype):
        varies = _exceeds_repeat_tolerance(cells, subjects)
        within_variance = (cells - by_subject.transform("mean")).var()
        is_within = varies.sum() >= _MIN_VARYING_FRACTION * len(names) or (
            varies.sum() >= _MIN_VARYING_FRACTION * n_repeated
            and within_variance >= _MIN_WITHIN_VARIANCE * cells.var()
        )
    is_valid &= varies.sum() >= _MIN_VARYING_SUBJECTS and not is_sex(variable)
    if varies.any() and not is_valid and variable.column != SIZE:
        raise ValueError(
            f"{variable.column!r} differs between the scans of subject {names[varies.argmax()]}, "
            f"and does so in {varies.sum():,} of {len(names):,} subjects, which cannot be "
            "modelled as a change within subjects. Correct the table, or keep one kind of scan."
        )
    return bool(is_valid), bool(is_valid and is_within)


def _exceeds_repeat_tolerance(cells: pd.Series, subjects: np.ndarray) -> pd.Series:
    """Return whether each subject's numbers differ by more than those of repeat scans may."""
    by_subject = cells.groupby(subjects)
    means = by_subject.mean()
    tolerances = pd.Series(_MAX_REPEAT_SDS * means.std(), means.index)
    if is_age_column(cells.name):
        birthday = float((cells.dropna() % 1 == 0).all())
        tolerances = np.maximum(tolerances, (_MAX_AGE_FRACTION * means).clip(lower=birthday))
    return by_subject.max() - by_subject.min() > tolerances


def assign_visits(subjects: np.ndarray, varying: Iterable[pd.Series]) -> np.ndarray:
    """Return each scan's visit: one for each subject and combination of the `varying` values."""
    codes = [pd.factorize(cells, sort=True)[0] for cells in varying]
    return np.unique(np.column_stack([subjects, *codes]), axis=0, return_inverse=True)[1]


def aggregate_cells(cells: pd.Series, groups: np.ndarray) -> pd.Series:
    """Return each group's category, or the mean of its numbers. Blanks are skipped."""
    by_group = cells.groupby(groups)
    return by_group.first() if isinstance(cells.dtype, pd.CategoricalDtype) else by_group.mean()


def build_contrast_matrix(
    subjects: np.ndarray, is_used: np.ndarray
) -> tuple[sparse.csr_array, np.ndarray]:
    """Return the matrix from visits to within-subject rows, and the subject of each row.

    A subject with m used visits gets m - 1 orthonormal (Helmert) contrasts. Least squares on these
    rows equals least squares on the visits with an intercept for each subject.
    """
    counts = np.bincount(subjects[is_used], minlength=1)
    helmert = {count: sparse.coo_array(linalg.helmert(count)) for count in set(counts) - {0}}
    contrasts = sparse.block_diag(
        [helmert[count] for count in counts[counts > 0]] or [sparse.eye_array(0)]
    )
    selection = sparse.eye_array(len(subjects), format="csr")[
        is_used
    ]  # visits are sorted by subject
    row_subjects = np.repeat(np.arange(len(counts)), np.maximum(counts - 1, 0))
    return sparse.csr_array(contrasts @ selection), row_subjects
