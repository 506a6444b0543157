"""The target and its subjects: validation, encoding, type inference and permutation."""

from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from skdsf.model_selection._subjects import MISSING_GROUPS_MESSAGE

type TargetKind = Literal["classes", "number"]
type DesignKind = Literal["between", "paired", "mixed"]

MAX_CODES = 10  # more distinct integers than this are a measurement, such as age
_MAX_LISTED_CLASSES = 10
_MIN_SUBJECTS = 4  # for a numeric target


class Outcome(NamedTuple):
    """Each scan's target and subject, as indices into the sorted `values` and `subject_names`."""

    labels: np.ndarray
    values: np.ndarray  # the classes, or the distinct numbers
    subjects: np.ndarray
    subject_names: np.ndarray
    kind: TargetKind

    @property
    def y(self) -> np.ndarray:
        """The target, in its original values."""
        return self.values[self.labels]


def check_outcome(
    y: ArrayLike | None,
    groups: ArrayLike | None,
    n_scans: int,
    kind: TargetKind = "classes",
    name: str = "y",
) -> Outcome:
    """Return the encoded target and subjects, if a model of this `kind` can be tested on them."""
    if y is None:
        raise ValueError("y is None. Pass y and groups with the scans, or give a Study instead.")
    if groups is None:
        raise ValueError(MISSING_GROUPS_MESSAGE)
    outcome = Outcome(*_factorize(y, name, n_scans), *_factorize(groups, "groups", n_scans), kind)
    if kind == "number":
        _check_numeric_target(outcome, name)
    else:
        _check_classes(outcome, name)
    return outcome


def check_not_continuous(y: ArrayLike, name: str = "y") -> None:
    """Raise if the target `y` of a classifier is continuous, such as age."""
    if infer_target_kind(y) == "number":
        raise ValueError(
            f"{name} is a continuous number, but the model is a classifier. Use a regressor, such "
            "as make_dsf_regressor(). If the numbers name classes, convert them to text, or pass "
            'target_kind="classes" (--target-kind classes) to the Study.'
        )


def check_scan_vector(values: Any, name: str, n_scans: int) -> np.ndarray:
    """Return `values` as a vector with one entry for each scan, matched by position."""
    column = pd.DataFrame({name: values} if np.ndim(values) == 1 else np.atleast_2d(values))
    if column.shape != (n_scans, 1):
        raise ValueError(
            f"{name} must have one value for each of the {n_scans} scans, "
            f"but its shape is {np.shape(values)}."
        )
    return column.iloc[:, 0].to_numpy()


def _factorize(values: ArrayLike, name: str, n_scans: int) -> tuple[np.ndarray, np.ndarray]:
    codes, distinct = pd.factorize(check_scan_vector(values, name, n_scans), sort=True)
    if (codes < 0).any():
        missing = np.flatnonzero(codes < 0)
        raise ValueError(
            f"{name} is missing for {len(missing)} of the scans, first at position {missing[0]}."
        )
    return codes, pd.Index(distinct).infer_objects().to_numpy()


def _check_numeric_target(outcome: Outcome, name: str) -> None:
    if outcome.values.dtype.kind not in "iuf" or not np.isfinite(outcome.values).all():
        raise ValueError(
            f"A regressor needs finite numbers, but {name} has {outcome.values[-3:].tolist()}."
        )
    if len(outcome.values) < 2 or len(outcome.subject_names) < _MIN_SUBJECTS:
        raise ValueError(f"{name} must vary, over {_MIN_SUBJECTS} or more subjects.")


def _check_classes(outcome: Outcome, name: str) -> None:
    classes = outcome.values
    if len(classes) < 2:
        raise ValueError(f"{name} must hold at least two classes, but every scan is {classes[0]}.")
    n_subjects = pd.Series(outcome.subjects).groupby(outcome.labels).nunique().to_numpy()
    if len(rare := classes[n_subjects < 2]):
        raise ValueError(
            f"Each class of {name} needs two or more subjects, but {len(rare)} of {len(classes)} "
            f"have one: {rare[:_MAX_LISTED_CLASSES].tolist()}. Check the spelling of the labels, "
            "or exclude those scans."
        )


def infer_target_kind(y: ArrayLike) -> TargetKind | None:
    """Infer the kind of target from its values; return None if they are ambiguous.

    Text, any two values, and up to ten codes that count from 0 or 1 are classes. Fractions, and
    more than ten integers, are a number. Values such as 6, 7 and 8 could be ages or site codes.
    """
    values = pd.Series(pd.Series(np.ravel(y)).dropna().unique()).infer_objects()
    is_categorical = isinstance(getattr(y, "dtype", None), pd.CategoricalDtype)
    if is_categorical or values.dtype.kind not in "iuf":
        return "classes"
    if (values % 1).any() or len(values) > MAX_CODES:
        return "number"
    are_codes = values.min() in (0, 1) and values.max() - values.min() == len(values) - 1
    return "classes" if len(values) <= 2 or are_codes else None


def varies_within_subjects(y: ArrayLike, subjects: np.ndarray) -> np.ndarray:
    """Return, for each of the subjects 0, 1, ..., whether their scans differ in `y`."""
    return pd.Series(np.asarray(y)).groupby(subjects).nunique().to_numpy() > 1


def infer_design(y: ArrayLike, subjects: np.ndarray) -> DesignKind:
    """Return whether `y` varies within no subject, within every subject, or within some."""
    varies = varies_within_subjects(y, subjects)
    if varies.all():
        return "paired"
    return "mixed" if varies.any() else "between"


def permute_target(y: np.ndarray, subjects: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a permutation of `y` that is exchangeable with it under the null hypothesis.

    Subjects with one value exchange it. Subjects with several exchange them with another such
    subject who has as many scans, and shuffle them among those scans.
    """
    n_scans, varies = np.bincount(subjects), varies_within_subjects(y, subjects)
    blocks = np.where(varies, n_scans, 0)  # exchangeability blocks: labels move only within one
    sources = np.empty(len(blocks), int)  # the subject whose labels each subject receives
    sources[np.argsort(blocks, kind="stable")] = np.lexsort((rng.random(len(blocks)), blocks))

    shuffled = y[np.lexsort((rng.random(len(y)), subjects))]  # sorted by subject, shuffled within
    starts = np.cumsum(n_scans) - n_scans
    scan_indices = pd.Series(subjects).groupby(subjects).cumcount().to_numpy()
    return shuffled[starts[sources[subjects]] + np.where(varies[subjects], scan_indices, 0)]
