"""Summary formatting and subgroups, for the results of classifiers and regressors."""

import math

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from skdsf.evaluation._inputs import Provenance
from skdsf.labels import tabulate_exclusions
from skdsf.model_selection import check_scan_vector
from skdsf.study import bin_by_quartile

TITLE_WIDTH = 21  # characters


def format_summary_line(title: str, interval: pd.Series, style: str) -> str:
    """Return a line of a printed summary, from an estimate and its two bounds."""
    value, low, high = interval
    return f"{title:<{TITLE_WIDTH}}{format(value, style):>7}  ({low:{style}} to {high:{style}})"


def choose_number_format(reference: float) -> str:
    """Return the format that gives `reference` three digits or more, and no exponent."""
    magnitude = math.floor(math.log10(reference)) if 0 < reference < math.inf else 0
    return f"z,.{max(2 - magnitude, 0)}f"


def describe_folds(predictions: pd.DataFrame) -> str:
    """Return the first line of a result's summary."""
    return (
        f"{len(predictions):,} held-out scans of {predictions['subject'].nunique():,} subjects, "
        f"in {predictions['fold'].nunique():,} folds (95% intervals)"
    )


class ResultMixin:
    """The members that the results of classifiers and regressors share."""

    predictions: pd.DataFrame
    n_scans: int
    provenance: Provenance | None

    @property
    def findings(self) -> tuple[str, ...]:
        """The findings of the `Study`, such as a confound. The summary opens with them."""
        return self.provenance.findings if self.provenance else ()

    @property
    def excluded(self) -> pd.DataFrame:
        """`Study.excluded`, with any scans that only this model could not use."""
        return self.provenance.excluded if self.provenance else tabulate_exclusions([])

    def _get_subgroup_keys(self, column: str | ArrayLike) -> pd.Series:
        """Return each tested scan's subgroup, from a column's name or a value for every scan."""
        table = self.predictions
        if isinstance(column, str):
            if column not in table:
                raise ValueError(
                    f"The predictions have no column {column!r}. Use one of "
                    f"{list(table)}, or pass a value for each scan."
                )
            keys = table[column]
        else:
            rows = np.arange(self.n_scans)
            if self.provenance and np.shape(column)[:1] == self.provenance.rows.shape:
                rows = self.provenance.rows
            values = check_scan_vector(column, "column", len(rows))
            keys = pd.Series(column if isinstance(column, pd.Series) else values).set_axis(rows)
            keys = keys[rows >= 0].reindex(table.index)
        # Subjects, folds and classes may be numbered, but are not measurements.
        categorical = ["subject", "fold", "label"] if "correct" in table else ["subject", "fold"]
        is_categorical = any(np.array_equal(keys, table[name]) for name in categorical)
        return keys if is_categorical else bin_by_quartile(keys)


def split_by_subgroup(
    predictions: pd.DataFrame, keys: pd.Series
) -> tuple[pd.Index, list[pd.DataFrame]]:
    """Return the sorted keys, a missing one included, and the rows that have each."""
    codes, values = pd.factorize(keys, sort=True, use_na_sentinel=False)
    return values.rename(keys.name), [part for _, part in predictions.groupby(codes)]
