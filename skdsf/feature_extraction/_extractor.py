"""The base class of the transformers that take scans."""

from contextlib import suppress
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Bunch, Tags

from skdsf.extraction import (
    CacheLocation,
    FaceStore,
    Measure,
    as_scan_list,
    build_scan_error,
    compute_hash,
    get_error,
    get_scan_name,
    hash_measure,
    measure_scans,
)
from skdsf.feature_extraction._base import RowIndexMixin
from skdsf.feature_extraction._training_range import learn_range
from skdsf.model_selection import iter_estimators
from skdsf.surface import ScanError, check_unit


class ScanExtractor(RowIndexMixin, TransformerMixin, BaseEstimator, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Converts each scan to an array of points that depends on no other scan."""

    mm_per_unit: float | None
    memory: CacheLocation
    n_jobs: int | None
    _store: FaceStore | None = None

    def __init_subclass__(cls, **options: Any) -> None:
        # scikit-learn's wrapper would try to convert the faces to a DataFrame.
        super().__init_subclass__(**options | {"auto_wrap_output_keys": None})

    def build_measure(self) -> Measure:
        """Validate the parameters, and return the function from a located scan to ``points``."""
        raise NotImplementedError

    def build_checks(self) -> list[Measure]:
        """Return the functions by which `transform` rejects a scan. A study has its own checks."""
        return []

    def compute_settings_key(self) -> str:
        """Return a hash of everything but the scan that an extracted face depends on."""
        return compute_hash(hash_measure(self.build_measure()), self._check_unit())

    def to_base_class(self) -> ScanExtractor:
        """Return a copy of this extractor, of the skdsf class from which its own class derives.

        It checks the scans and learns their range, whatever a subclass does with them.
        """
        base = next(cls for cls in type(self).__mro__ if cls.__module__.startswith("skdsf."))
        extractor = base(**{name: getattr(self, name) for name in base().get_params()})
        extractor.set_store(self._store)
        return extractor

    def set_store(self, store: FaceStore | None) -> None:
        """Make this extractor and its clones take faces from `store`, if it has them."""
        self.__dict__.pop("_store", None)
        if store is not None:
            self._store = store

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the range of the faces, for `predict_table`. It does not affect `transform`."""
        self.range_: Bunch | None = None
        # A subclass may take input that its base class cannot use, which then has no range.
        with suppress(*[] if self._is_base_class() else [ValueError]):
            self.range_ = self._learn_range(np.asarray(self.to_base_class().transform(X)))
        return self

    def fit_transform(self, X: Any, y: Any = None, **fit_params: Any) -> np.ndarray:
        """Learn the range of the faces, and return `transform` of the scans."""
        if not self._is_base_class():
            return self.fit(X, y, **fit_params).transform(X)
        faces = self.transform(X)
        self.range_ = self._learn_range(np.asarray(faces))
        return faces

    def transform(self, X: Any) -> np.ndarray:
        """Return the points of each scan's face, as float32 of shape (n_scans, ..., 3).

        `X` is a list, array, Series or one-column DataFrame of paths, `Scan` objects or trimesh
        objects. Points are in mm, with the nose tip at the origin, +y up and +z forward.
        A `ScanError` lists the scans that cannot be used; the results for the others are cached.
        """
        measures = [self.build_measure(), *self.build_checks()]
        unit = self._check_unit()
        scans, faces, errors = as_scan_list(X), np.empty(0), {}
        if self._store is not None:
            stored = self._store.get_faces(self.compute_settings_key(), scans)
            if stored is not None:
                return stored
        for index, result in measure_scans(scans, measures, unit, self.memory, self.n_jobs):
            record = result.records[0]
            if error := next(filter(None, map(get_error, result.records)), ""):
                errors[index] = get_scan_name(scans[index], index), error
                continue
            if not faces.size:
                faces = np.empty((len(scans), *record["points"].shape), np.float32)
            faces[index] = record["points"]
        if len(errors) == 1:
            raise ScanError(*errors.popitem()[1])
        if errors:
            advice = "skdsf.check_scans gives a verdict on every scan."
            raise build_scan_error([errors[index] for index in sorted(errors)], len(scans), advice)
        return faces

    def set_output(self, *, transform: str | None = None) -> Self:
        """Set the output, which is always an array. With "pandas", it keeps the input's index."""
        if transform is not None:
            self._sklearn_output_config = {"transform": transform}  # `clone` copies this attribute
        return self

    def _check_unit(self) -> float | None:
        return None if self.mm_per_unit is None else check_unit(self.mm_per_unit)

    def _learn_range(self, faces: np.ndarray) -> Bunch | None:
        return learn_range(faces)

    def _is_base_class(self) -> bool:
        return type(self).__module__.startswith("skdsf.")

    def __getstate__(self) -> dict[str, Any]:
        # Otherwise Pipeline(memory=) would hash and write every scan, in every fold.
        return {name: value for name, value in super().__getstate__().items() if name != "_store"}

    def __sklearn_clone__(self) -> Self:
        extractor = super().__sklearn_clone__()
        extractor.set_store(self._store)
        return extractor

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.input_tags.two_d_array, tags.input_tags.one_d_array = False, True
        tags.input_tags.string = True
        tags.transformer_tags.preserves_dtype = []
        return tags


def find_extractors(model: BaseEstimator, *, fitted: bool) -> list[ScanExtractor]:
    """Return a model's extractors at any depth, starting with the one that checks the scans.

    That is one with a training range and, since curves need more of a face than a mesh, one that
    extracts curves. Unless `fitted`, only the model's parameters are searched.
    """
    parts = iter_estimators(model, fitted=fitted)
    extractors = [part for part in parts if isinstance(part, ScanExtractor)]
    return sorted(extractors, key=lambda e: (not hasattr(e, "range_"), not hasattr(e, "n_curves")))
