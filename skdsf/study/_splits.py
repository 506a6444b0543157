"""Binary splits of the scans by a label, and detection of columns that are proxies for it."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from skdsf.model_selection import TargetKind

_PROXY_ACCURACY = 0.9  # a column is a proxy for a label if it gives this balanced accuracy
_MIN_SUBJECTS = 5  # on each side; with fewer, any column may match them by chance
_N_BINS = 10  # for a column of numbers


class Split(NamedTuple):
    """Two sides. A subject's scans on a side share a weight of 1, and a subject may be on both."""

    names: tuple[str, str]
    weights: np.ndarray  # (2, n_scans)


def split_by_label(labels: pd.Series, kind: TargetKind, subjects: np.ndarray) -> list[Split]:
    """Return each class against the rest, or a number cut at each of its quartiles."""
    name = labels.name
    if kind == "number":
        numbers = labels.to_numpy(float)
        per_subject = pd.DataFrame({"subject": subjects, "number": numbers}).drop_duplicates()
        thresholds = per_subject["number"].quantile([0.5, 0.25, 0.75], interpolation="lower")
        # Keep each threshold below the maximum, which may be tied.
        limit = numbers[numbers < numbers.max()].max(initial=-np.inf)
        thresholds = thresholds.clip(upper=limit).unique()
        sides = {(f"{name} over {c:g}", f"{name} up to {c:g}"): numbers > c for c in thresholds}
    else:
        classes = sorted(labels.unique(), key=str)
        if len(classes) == 2:
            sides = {(f"{name} {classes[0]}", f"{name} {classes[1]}"): labels == classes[0]}
        else:
            sides = {(f"{name} {c}", f"another {name}"): labels == c for c in classes}
    splits = []
    for names, side in sides.items():
        is_first = np.asarray(side, bool)
        if 0 < is_first.sum() < len(labels):
            cells = 2 * subjects + is_first  # one code for each subject on each side
            weights = np.array([is_first, ~is_first]) / np.bincount(cells)[cells]
            splits.append(Split(names, weights))
    return splits


def stratify_split(split: Split, strata: np.ndarray, subjects: np.ndarray) -> Split:
    """Reweight `split` so that its sides have one distribution of `strata`, which are codes.

    A stratum with one side gets no weight. Each side's weights sum to its effective sample size.
    """
    totals = np.array([np.bincount(strata, side) for side in split.weights])
    weights = split.weights * (totals[::-1] / totals.sum(axis=0).clip(1e-12))[:, strata]
    for side in weights:
        side *= side.sum() / max(np.square(np.bincount(subjects, side)).sum(), 1e-12)
    return split._replace(weights=weights)


def find_proxies(
    columns: pd.DataFrame, labels: pd.Series, kind: TargetKind, subjects: np.ndarray
) -> list[str]:
    """Return a sentence on each of `columns`, such as a site, that nearly determines `labels`."""
    splits = split_by_label(labels, kind, subjects)
    splits = [split for split in splits if split.weights.sum(axis=1).min() >= _MIN_SUBJECTS]
    findings = []
    for name, column in columns.items():
        is_measurement = column.dtype.kind in "iufM" and column.nunique() > _N_BINS
        values = np.ceil(_N_BINS * column.rank(pct=True)) if is_measurement else column
        codes = pd.factorize(values.astype(str), use_na_sentinel=False)[0]
        accuracies = [_score_held_out(codes, split, subjects) for split in splits]
        if max(accuracies, default=0) >= _PROXY_ACCURACY:
            first, second = splits[np.argmax(accuracies)].names
            findings.append(
                f"The column {name} alone tells {first} from {second} in {max(accuracies):.0%} of "
                f"subjects, so a result on {labels.name} may be one on {name}. If they are "
                f"different things, compare subjects who are matched on {name}."
            )
    return findings


def _score_held_out(codes: np.ndarray, split: Split, subjects: np.ndarray) -> float:
    """Return the balanced accuracy of predicting a side from other subjects with the same code."""
    first, second = split.weights / split.weights.sum(axis=1, keepdims=True)
    votes = first - second
    cells = pd.factorize(codes * len(subjects) + subjects)[0]  # one for each code and subject
    other_votes = np.bincount(codes, votes)[codes] - np.bincount(cells, votes)[cells]
    predictions = np.sign(other_votes.round(12))
    # The product is 2 if all predictions are correct, since each side's weights sum to 1.
    return float(0.5 + votes @ predictions / 4)
