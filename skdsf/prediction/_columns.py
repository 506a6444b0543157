"""The columns of a table of scans and covariates, as a model's ColumnTransformer selects them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.utils import _safe_indexing

from skdsf.extraction import as_scan_list
from skdsf.feature_extraction import find_extractors
from skdsf.model_selection import iter_estimators
from skdsf.study import Study


def split_table(model: Any, X: Any) -> tuple[list[Any], pd.DataFrame]:
    """Return the scans in the input of `model`, and the other columns that the model selects."""
    transformer, is_table = _find_column_transformer(model), len(getattr(X, "shape", ())) == 2
    if transformer is None:
        if is_table and X.shape[1] > 1:
            raise ValueError(
                f"The table has {X.shape[1]} columns, but the model selects none for its "
                "extractor. Pass one column of scans, or name it in a ColumnTransformer."
            )
        return as_scan_list(X), pd.DataFrame()
    if not is_table:
        raise ValueError(
            "The model selects columns with a ColumnTransformer. Pass a DataFrame of scans and "
            "covariates, or a Study whose table has those covariates."
        )
    names = list(getattr(X, "columns", range(X.shape[1])))
    scan_column = _find_scan_column(transformer, X, names)
    selected = set(_list_columns(transformer, X, names))
    if missing := sorted(selected.difference(names), key=str):
        raise ValueError(f"The model selects the columns {missing}, but the table has {names}.")
    columns = {
        name: list(_safe_indexing(X, position, axis=1))
        for position, name in enumerate(names)
        if name in selected
    }
    return as_scan_list(columns.pop(scan_column)), pd.DataFrame(columns)


def build_study_input(model: Any, study: Study) -> Any:
    """Return the study's scans or, for a model that selects columns, its table with them.

    The target is never a column, and the identifiers are only if the model names them, so that
    a `remainder` or a selector cannot leak them.
    """
    transformer = _find_column_transformer(model)
    if transformer is None:
        return list(study.scans)
    table = study.table
    if not hasattr(transformer, "transformers_"):
        branches = [(b, part) for _, b, part in transformer.transformers if not callable(part)]
        named = [(branch, name) for branch, part in branches for name in np.ravel(part).tolist()]
        if not all(isinstance(name, str) for _, name in named):
            raise ValueError("With a Study, the ColumnTransformer must select its columns by name.")
        if any(name == study.target_name and branch != "drop" for branch, name in named):
            raise ValueError(f"The model selects {study.target_name!r}, which is the target.")
        hidden = {study.target_name, "subject", "file", study.twins} - {name for _, name in named}
        table = table.drop(columns=list(hidden), errors="ignore")
    table = table.copy()
    table[_find_scan_column(transformer, study.table, list(study.table))] = study.scans
    return table


def _find_column_transformer(model: Any) -> Any:
    """Return the outermost ColumnTransformer with an extractor, preferring a fitted one."""
    parts = [part for part in iter_estimators(model) if isinstance(part, ColumnTransformer)]
    parts.sort(key=lambda part: not hasattr(part, "transformers_"))
    return next((part for part in parts if find_extractors(part, fitted=True)), None)


def _find_scan_column(transformer: Any, X: Any, names: list) -> Any:
    columns = set(_iter_scan_columns(transformer, X, names))
    if len(columns) != 1:
        raise ValueError(
            "The extractors in a ColumnTransformer must all select one column of scans, but they "
            f"select {sorted(columns, key=str)}."
        )
    return columns.pop()


def _iter_scan_columns(transformer: Any, X: Any, names: list) -> Iterator[Any]:
    for _, branch, selection in _get_branches(transformer):
        if find_extractors(branch, fitted=True):
            columns = _resolve_selection(transformer, selection, X, names)
            inner = _find_column_transformer(branch)
            yield from columns if inner is None else _iter_scan_columns(inner, X, columns)


def _list_columns(transformer: Any, X: Any, names: list) -> list[Any]:
    """Return the columns that `transformer` does not drop."""
    selected: list[Any] = []
    dropped: list[Any] = []
    for _, branch, selection in _get_branches(transformer):
        columns = _resolve_selection(transformer, selection, X, names)
        (dropped if branch == "drop" else selected).extend(columns)
    if transformer.remainder != "drop" and not hasattr(transformer, "transformers_"):
        selected += [name for name in names if name not in dropped]
    return selected


def _get_branches(transformer: Any) -> list[tuple[str, Any, Any]]:
    return getattr(transformer, "transformers_", transformer.transformers)


def _resolve_selection(transformer: Any, selection: Any, X: Any, names: list) -> list[Any]:
    """Return the names of the columns of `selection`, in any form that scikit-learn takes."""
    selection = selection(X) if callable(selection) else selection
    keys = np.ravel(selection).tolist()
    if all(isinstance(key, str) for key in keys):
        return keys
    if hasattr(X, "columns"):  # a fitted transformer's positions are those of its training table
        names = list(getattr(transformer, "feature_names_in_", names))
    header = pd.DataFrame([names], columns=names)
    return np.ravel(_safe_indexing(header, selection, axis=1)).tolist()
