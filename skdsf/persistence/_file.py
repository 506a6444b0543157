"""Saving and loading model files: skops archives with a manifest of the format version."""

import copy
import io
import itertools
import json
import os
import zipfile
from pathlib import Path
from typing import Any

import skops.io
from sklearn.base import BaseEstimator
from sklearn.pipeline import FeatureUnion
from sklearn.utils.validation import check_is_fitted

from skdsf import __version__
from skdsf.io import SUFFIXES, write_atomically
from skdsf.model_selection import iter_estimators
from skdsf.persistence._migrations import migrate_estimator
from skdsf.persistence._names import is_trusted_type, normalize_archive
from skdsf.persistence._templates import decode_templates, encode_templates
from skdsf.persistence._trees import build_tree
from skdsf.persistence._validation import has_categorical_trees, is_valid_estimator

FORMAT_VERSION = 4
MAX_MODEL_BYTES = 2_000_000_000

_MANIFEST = "skdsf.json"
# A model does not store the paths of its training data, so inputs are recognised by suffix.
_INPUT_SUFFIXES = (*SUFFIXES, ".csv", ".tsv", ".txt", ".xlsx")


def save_model(model: BaseEstimator, path: str | os.PathLike[str]) -> None:
    """Write a fitted model to a file that runs no code when it is loaded.

    The file contains faces derived from the training scans: treat it as biometric data.

    Parameters
    ----------
    model : estimator
        Made of this package's estimators and those of scikit-learn that
        :doc:`/models` lists. Its `memory` and `n_jobs` parameters, callbacks and metadata requests
        are not saved. A `template` that is not built in is saved as arrays.
    path : str or path-like
        By convention it ends in ``.skdsf``. The file is replaced atomically.

    Raises
    ------
    ValueError
        If the model is not fitted, or contains a type that `load_model` would reject, or if
        `path` is an existing scan or table.

    Examples
    --------
    >>> import tempfile
    >>> from skdsf import SubjectForestClassifier
    >>> forest = SubjectForestClassifier(random_state=0).fit([[0], [1], [8], [9]], list("FFMM"))
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     save_model(forest, f"{directory}/model.skdsf")
    ...     load_model(f"{directory}/model.skdsf").predict([[9]]).tolist()
    ['M']
    """
    check_is_fitted(model)
    if Path(path).is_file() and Path(path).resolve().name.lower().endswith(_INPUT_SUFFIXES):
        raise ValueError(
            f"{os.fspath(path)} is a scan or a table, which a model never replaces. "
            "Choose a path that ends in .skdsf."
        )
    portable = copy.deepcopy(model)
    for estimator in iter_estimators(portable):
        if has_categorical_trees(estimator):
            raise ValueError(
                f"The model cannot be saved safely, because its {type(estimator).__name__} has "
                "categorical features. Encode them as numbers in an earlier step."
            )
        _reset_runtime_params(estimator)
        encode_templates(estimator)
        if isinstance(estimator, FeatureUnion):  # with pandas output, it stores pandas indexes
            names = getattr(estimator, "_transformers_feature_names_out", [])
            names[:] = [list(columns) for columns in names]
    data = normalize_archive(skops.io.dumps(portable), zipfile.ZIP_DEFLATED)
    if untrusted := _partition_types(data)[1]:
        raise ValueError(
            f"The model cannot be saved safely, because it contains {', '.join(untrusted)}. "
            "Replace that component; from a search, save its best_estimator_."
        )
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(data)
        with zipfile.ZipFile(temporary_path, "a") as archive:
            archive.writestr(_MANIFEST, json.dumps({"format": FORMAT_VERSION, "by": __version__}))


def load_model(path: str | os.PathLike[str]) -> Any:
    """Load a model that `save_model` wrote, with this or any earlier version.

    Only allowlisted classes are instantiated, and no pickle is read. They are this package's
    estimators and what skops trusts by default: arrays, plain containers, numpy's and scipy's
    ufuncs, and scikit-learn's estimators. The index arrays of trees, support vector machines,
    `KMeans` and neighbours are validated, since compiled code does not check their bounds.

    Trees from scikit-learn 1.9 are converted. Its passive-aggressive models, which 1.10 removed,
    load as `SGDClassifier` or `SGDRegressor` with the same coefficients.

    Parameters
    ----------
    path : str or path-like
        The model file.

    Returns
    -------
    estimator
        Fitted, with `memory` and `n_jobs` set to None.

    Raises
    ------
    ValueError
        If the file is not a model, is corrupt, has a newer format, or references another class.

    Examples
    --------
    >>> import tempfile
    >>> from skdsf import SubjectRidgeRegressor
    >>> ridge = SubjectRidgeRegressor().fit([[2], [3], [5], [6]], [20, 30, 50, 60], range(4))
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     save_model(ridge, f"{directory}/age.skdsf")
    ...     load_model(f"{directory}/age.skdsf").predict([[4]]).round()
    array([40.])
    """
    with Path(path).open("rb") as file:
        try:
            return _read_model(file)
        except _InvalidModelError as error:
            raise ValueError(f"{os.fspath(path)}: {error}") from None
        except Exception as error:  # a corrupt archive can raise any exception
            raise ValueError(
                f"{os.fspath(path)}: not a skdsf model, or corrupt. Copy it or train it again."
            ) from error


class _InvalidModelError(Exception):
    """A readable model file that fails validation."""


def _read_model(file: io.BufferedReader) -> BaseEstimator:
    with zipfile.ZipFile(file) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_MODEL_BYTES:
            raise _InvalidModelError(f"uncompressed size exceeds {MAX_MODEL_BYTES / 1e9:g} GB.")
        manifest = json.loads(archive.read(_MANIFEST))
    if manifest["format"] > FORMAT_VERSION:
        raise _InvalidModelError(f"saved by skdsf {manifest['by']}, in a newer format. Upgrade.")
    file.seek(0)
    data = file.read()
    if manifest["format"] == 1:  # format 1 references classes by private module
        data = normalize_archive(data, zipfile.ZIP_STORED)
    trusted, untrusted = _partition_types(data)
    if untrusted:
        raise _InvalidModelError(f"the file references untrusted types: {', '.join(untrusted)}.")
    model = skops.io.loads(data, trusted=trusted)
    # Process members first, because validating an ensemble may call them.
    for estimator in reversed(list(iter_estimators(model))):
        migrate_estimator(estimator, manifest["format"])
        build_tree(estimator)
        decode_templates(estimator)
        _reset_runtime_params(estimator)
        if not is_valid_estimator(estimator):
            raise _InvalidModelError(
                f"{type(estimator).__name__} is corrupt: a feature, class or node index is out of "
                "bounds. Copy the file or train the model again."
            )
    check_is_fitted(model)
    return model


def _partition_types(data: bytes) -> tuple[list[str], list[str]]:
    """Return the trusted and the untrusted of the types that skops does not trust by default."""
    names = skops.io.get_untrusted_types(data=data)
    return [*filter(is_trusted_type, names)], [*itertools.filterfalse(is_trusted_type, names)]


def _reset_runtime_params(estimator: BaseEstimator) -> None:
    """Reset `memory` and `n_jobs`, so that a model file cannot set the cache directory."""
    state = vars(estimator)
    state.update(dict.fromkeys(state.keys() & {"memory", "n_jobs"}))
    for name in "_metadata_request", "_skl_callbacks":  # only fitting uses them
        state.pop(name, None)
