"""The predictions, probabilities and decision values of a fitted model, as one table."""

from typing import Any

import numpy as np
import pandas as pd

from skdsf.ensemble import MaxVoteFusion, fuse_votes, predict_pooled_votes
from skdsf.model_selection import unwrap_estimator


def tabulate_predictions(model: Any, X: Any, classes: np.ndarray | None) -> pd.DataFrame:
    """Return the model's columns of `predict_table`, also for `classes` absent from its fit."""
    model, X = unwrap_estimator(model, X)
    columns = {"predicted": model.predict(X)}
    if classes is None:
        return pd.DataFrame(columns)
    view_columns: dict[str, np.ndarray] = {}
    if hasattr(model, "predict_proba"):
        columns["sd_magnitude"], view_columns = _build_magnitude_columns(model, X)
        columns |= build_class_columns("vote", model.predict_proba(X), model.classes_, classes)
    elif hasattr(model, "decision_function"):
        values = model.decision_function(X)
        values = np.column_stack([-values, values]) if values.ndim == 1 else values
        columns |= build_class_columns("decision", values, model.classes_, classes, absent=-np.inf)
    if hasattr(model, "decision_function") and len(classes) == 2:
        columns["score"] = model.decision_function(X)
    return pd.DataFrame(columns | view_columns)


def _build_magnitude_columns(model: Any, X: Any) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Return the model's SD magnitudes and, for a fusion, the columns of each view."""
    if not isinstance(model, MaxVoteFusion):
        return predict_pooled_votes(model, X).max(axis=1), {}
    votes, pooled_votes = {}, {}
    for view, member in model.named_estimators_.items():
        classifier, features = unwrap_estimator(member, X)
        votes[view] = classifier.predict_proba(features)
        pooled_votes[view] = predict_pooled_votes(classifier, features)
    return build_view_columns(votes, pooled_votes, model.classes_)


def build_view_columns(
    votes: dict[str, np.ndarray], pooled_votes: dict[str, np.ndarray], classes: np.ndarray
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Return a fusion's SD magnitudes, and the columns of each view's label and magnitude."""
    columns = {}
    for view in votes:
        columns[f"predicted_{view}"] = classes[votes[view].argmax(axis=1)]
        columns[f"sd_magnitude_{view}"] = pooled_votes[view].max(axis=1)
    return fuse_votes(list(pooled_votes.values()), "mean").max(axis=1), columns


def build_class_columns(
    prefix: str, values: np.ndarray, fitted: np.ndarray, classes: np.ndarray, absent: float = 0.0
) -> dict[str, np.ndarray]:
    """Return a column for each of `classes`; `values` has one for each of the `fitted` classes."""
    table = np.full((len(values), len(classes)), absent, dtype=float)
    table[:, pd.Index(classes).get_indexer(fitted)] = values
    return {f"{prefix}_{name}": column for name, column in zip(classes, table.T, strict=True)}
