"""Subject-wise cross-validation."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.model_selection import BaseCrossValidator

from skdsf.model_selection._outcome import infer_target_kind, varies_within_subjects
from skdsf.model_selection._subjects import MISSING_GROUPS_MESSAGE, check_groups


class SubjectKFold(BaseCrossValidator):
    """Stratified subject-wise folds, all with the same class counts in training.

    These are the folds of `skdsf.evaluation.evaluate`, for searches and `cross_val_score`.

    In plain cross-validation the class that a fold tests is underrepresented in training, so a
    weak model is biased against it and scores below chance. Here, if a fold tests fewer subjects
    of a class than another fold does, one subject of that class is dropped from its training set.
    A numeric target, such as age, is stratified over the folds, and no subject is dropped. A
    subject whose scans differ counts for each of its classes, or for its mean rank of a number.

    Parameters
    ----------
    n_splits : int or None, default=5
        The number of folds. None, or more folds than subjects, tests one subject at a time.
    random_state : int or None, default=0
        Seeds the assignment to folds, and the choice of dropped subjects.

    Examples
    --------
    >>> sex, subjects = list("FFFFMMMM"), [1, 1, 2, 2, 3, 3, 4, 4]
    >>> [test.tolist() for _, test in SubjectKFold(2).split(sex, sex, subjects)]
    [[2, 3, 4, 5], [0, 1, 6, 7]]
    """

    __metadata_request__split = {"groups": True}  # noqa: RUF012

    def __init__(self, n_splits: int | None = 5, *, random_state: int | None = 0) -> None:
        self.n_splits = n_splits
        self.random_state = random_state

    def get_n_splits(self, X: Any = None, y: Any = None, groups: ArrayLike | None = None) -> int:
        """Return the number of folds; `groups` is needed if `n_splits` is None."""
        if self.n_splits is not None:
            if not isinstance(self.n_splits, Integral) or self.n_splits < 2:
                raise ValueError(f"There must be at least 2 folds, not {self.n_splits!r}.")
            if groups is None:
                return self.n_splits
        n_subjects = int(_encode_sorted_groups(groups).max()) + 1
        return min(self.n_splits or n_subjects, n_subjects)

    def split(
        self, X: Any, y: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the training rows and the test rows of each fold.

        Parameters
        ----------
        X : array-like of length n_scans
            Not used.
        y : array-like of shape (n_scans,), optional
            The classes or numbers to stratify by.
        groups : array-like of shape (n_scans,)
            Each scan's subject.
        """
        subjects, n_folds = _encode_sorted_groups(groups), self.get_n_splits(groups=groups)
        y = np.zeros(len(subjects), int) if y is None else y
        labels = pd.factorize(np.ravel(y), sort=True)[0]
        if len(labels) != len(subjects):
            raise ValueError(f"y has {len(labels)} values, but groups has {len(subjects)}.")
        rng, folds = np.random.default_rng(self.random_state), subjects
        if self.n_splits is not None:
            folds = assign_folds(y, rng.permutation(subjects.max() + 1)[subjects], n_folds)

        first_scans = np.unique(subjects, return_index=True)[1]
        subject_folds, subject_labels = folds[first_scans], labels[first_scans]
        # Only a subject who belongs to one class changes the balance of the classes.
        in_one_class = ~varies_within_subjects(labels, subjects)
        if infer_target_kind(y) == "number" or labels.max() == 0:
            in_one_class[:] = False
        masks = [in_one_class & (subject_labels == k) for k in set(subject_labels[in_one_class])]
        # For each class, the maximum number of test subjects in a fold.
        max_test_counts = [np.bincount(subject_folds[mask]).max() for mask in masks]

        for fold in range(n_folds):
            is_dropped = np.zeros(len(first_scans), bool)
            for mask, max_test_count in zip(masks, max_test_counts, strict=True):
                candidates = np.flatnonzero(mask & (subject_folds != fold))
                if len(candidates) > max(mask.sum() - max_test_count, 1):
                    is_dropped[rng.choice(candidates)] = True
            is_test = folds == fold
            yield np.flatnonzero(~is_test & ~is_dropped[subjects]), np.flatnonzero(is_test)


def assign_folds(y: ArrayLike, subjects: NDArray[np.intp], n_folds: int) -> NDArray[np.intp]:
    """Return each row's fold, stratifying the subjects 0, 1, ... by all of their rows' `y`.

    Unlike `StratifiedGroupKFold`, it accepts classes of any size, and is fast for many subjects.

    Examples
    --------
    >>> assign_folds(np.array(["F", "F", "M", "F", "M"]), np.array([0, 0, 1, 2, 3]), 2)
    array([1, 1, 0, 0, 1])
    """
    labels, n_scans = pd.factorize(np.ravel(y), sort=True)[0], np.bincount(subjects)
    mean_labels = np.bincount(subjects, labels) / n_scans
    if (labels == mean_labels[subjects]).all() or infer_target_kind(y) == "number":
        return np.lexsort((n_scans, mean_labels)).argsort()[subjects] % n_folds  # round-robin
    has_class = np.zeros((len(n_scans), labels.max() + 1), bool)
    has_class[subjects, labels] = True
    return _stratify_class_sets(has_class, n_folds)[subjects]


def _stratify_class_sets(has_class: NDArray[np.bool_], n_folds: int) -> NDArray[np.intp]:
    """Return each subject's fold, given its classes as a mask of shape (n_subjects, n_classes).

    This is iterative stratification. Subjects with the rarest class go first, each to the fold with
    the fewest subjects of that class; ties go by the subject's other classes, then by fold size.
    """
    by_rarity = has_class[:, np.argsort(has_class.sum(axis=0), kind="stable")]
    fractions, rarest = by_rarity / by_rarity.sum(axis=0), by_rarity.argmax(axis=1)
    loads, sizes = np.zeros((n_folds, has_class.shape[1])), np.zeros(n_folds)
    folds = np.empty(len(has_class), np.intp)
    for subject in np.lexsort((-by_rarity.sum(axis=1), rarest)):
        overlaps = (loads @ fractions[subject]).round(12)
        fold = folds[subject] = np.lexsort((sizes, overlaps, loads[:, rarest[subject]]))[0]
        loads[fold] += fractions[subject]
        sizes[fold] += 1
    return folds


def find_leaked_row(subjects: NDArray[np.intp], train: ArrayLike, test: ArrayLike) -> int | None:
    """Return the first row of `test` whose subject is also in `train`, or None."""
    rows = np.arange(len(subjects))[np.asarray(test)]
    leaked_rows = rows[np.isin(subjects[rows], subjects[np.asarray(train)])]
    return int(leaked_rows[0]) if len(leaked_rows) else None


def _encode_sorted_groups(groups: ArrayLike | None) -> np.ndarray:
    """Return the subjects as 0, 1, ... in sorted order, so that folds ignore the rows' order."""
    if groups is None:
        raise ValueError(MISSING_GROUPS_MESSAGE)
    return pd.factorize(check_groups(groups, len(groups)), sort=True)[0]  # type: ignore[arg-type]
