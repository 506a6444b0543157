"""Reuse of extracted faces by a model, where that gives the result of plain fit and predict."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from skdsf.extraction import FaceStore
from skdsf.feature_extraction import FaceMeshExtractor, RadialCurveExtractor, find_extractors
from skdsf.study import Settings


def starts_with(model: Any, *classes: type) -> bool:
    """Return whether `model` equals a first step of one of `classes`, followed by ``model[1:]``.

    A subclass may override any method, and a slice has no callbacks, so neither qualifies.
    """
    return (
        type(model) is Pipeline
        and not getattr(model, "_skl_callbacks", None)
        and len(model) > 1
        and type(model[0]) in classes
    )


def has_leading_extractor(model: Any) -> bool:
    """Return whether ``model[1:]`` can be given a study's faces in place of its scans."""
    return starts_with(model, RadialCurveExtractor, FaceMeshExtractor)


def clone_with_store(model: Any, store: FaceStore | None) -> Any:
    """Return a clone of `model`, whose extractors take their faces from `store`, if it is given."""
    model = clone(model)
    if store is not None:
        for extractor in find_extractors(model, fitted=False):
            extractor.set_store(store)
    return model


def build_face_store(
    scans: Sequence[Any], settings: Settings, meshes: np.ndarray | None, curves: np.ndarray | None
) -> FaceStore:
    """Return the store of the `meshes` and `curves` from checking `scans` with `settings`."""
    faces = {} if meshes is None else {settings.mesh_key: meshes}
    if settings.curve_extractor is not None and curves is not None:
        faces[settings.curve_extractor.compute_settings_key()] = curves
    return FaceStore(scans, faces)
