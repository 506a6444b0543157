"""Operations on the label table: column lookup, twin groups, subgroups and a summary."""

import difflib
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

_COLUMN_ALIASES = {"gender": "sex"}  # the loaders rename it, but users may pass the original name
_MAX_TWIN_SET_SIZE = 8  # subjects; a larger set of twins is a placeholder value for "no twin"
_MAX_SUBGROUPS = 12
_N_BINS = 4
_MIN_DIGITS, _MAX_DIGITS = 6, 17  # significant digits; 17 distinguish any two doubles


def find_column(columns: Iterable[str], name: str) -> str:
    """Return the element of `columns` that matches `name`, ignoring case."""
    columns = list(columns)
    if name in columns:
        return name
    folded_name = name.casefold()
    for key in folded_name, _COLUMN_ALIASES.get(folded_name):
        matches = [column for column in columns if str(column).casefold() == key]
        if len(matches) == 1:
            return matches[0]
    closest = difflib.get_close_matches(name, map(str, columns), n=1)
    suggestion = f" Did you mean {closest[0]!r}?" if closest else ""
    raise ValueError(f"There is no column {name!r}.{suggestion} The columns are {columns}.")


def join_twins(subjects: np.ndarray, twins: pd.Series) -> np.ndarray:
    """Return each scan's subject, with subjects of equal `twins` merged into the first."""
    names = pd.Series(subjects)
    sets = twins.replace("", None).groupby(names).transform("first")
    sizes = names.groupby(sets).nunique()
    if (sizes > _MAX_TWIN_SET_SIZE).any():
        raise ValueError(
            f"{sizes.max()} subjects have {sizes.idxmax()} in the column {twins.name!r}, too many "
            "to be twins. In twins (--twins), give each set a unique value, and others a blank."
        )
    return np.where(sets.isna(), names, names.groupby(sets).transform("first"))


def summarise_study(table: pd.DataFrame, class_column: str | None, n_excluded: int) -> str:
    """Return the numbers of scans, of subjects in each class, and of exclusions."""
    sentences = [f"Study of {len(table):,} scans"]
    if "subject" in table:
        sentences[0] += f" of {table['subject'].nunique():,} subjects"
        if class_column:
            counts = table["subject"].groupby(table[class_column].to_numpy()).nunique()
            counts_text = ", ".join(f"{label} ({count:,})" for label, count in counts.items())
            sentences.append(f"Subjects by {class_column}: {counts_text}")
    if n_excluded:
        sentences.append(f"Left out: {n_excluded:,}")
    return ". ".join(sentences)


def select_subgroups(table: pd.DataFrame, names: Sequence[str], ignored: list) -> pd.DataFrame:
    """Return the columns `names`, or else each that is not `ignored` and has few values."""
    if names:
        return pd.DataFrame({name: bin_by_quartile(table[name]) for name in names})
    binned = {name: bin_by_quartile(table[name]) for name in table if name not in ignored}
    limit = min(_MAX_SUBGROUPS, len(table) // 2)  # excludes identifier columns
    columns = {name: column for name, column in binned.items() if 1 < column.nunique() <= limit}
    return pd.DataFrame(columns, table.index)


def bin_by_quartile(column: pd.Series) -> pd.Series:
    """Return a continuous column as quartile bins, such as "18 to 29", and others unchanged."""
    if column.dtype.kind not in "iuf" or column.nunique() <= _MAX_SUBGROUPS:
        return column
    bins = pd.qcut(column.replace([-np.inf, np.inf], np.nan), _N_BINS, duplicates="drop")
    bins = bins.cat.remove_unused_categories()
    ranges = column.groupby(bins, observed=True).agg(["min", "max"]).to_numpy()
    # Use the fewest digits that distinguish all the bounds.
    bounds = np.unique(ranges)
    for digits in range(_MIN_DIGITS, _MAX_DIGITS + 1):
        if len({f"{bound:.{digits}g}" for bound in bounds}) == len(bounds):
            break
    names = [f"{low:.{digits}g} to {high:.{digits}g}" for low, high in ranges]
    return bins.cat.rename_categories(names)
