"""Serialization of face templates: a built-in one as its name, and any other as two arrays."""

import os
from typing import Any

from sklearn.base import BaseEstimator

from skdsf.feature_extraction import lies_on_mean_face
from skdsf.surface import (
    TEMPLATE_NAMES,
    FaceTemplate,
    Scan,
    build_template,
    face_template,
    resolve_template,
)

_ARRAYS_KEY = "face_template"  # distinguishes the arrays of a template from any other dict


def encode_templates(estimator: BaseEstimator) -> None:
    """Replace each `FaceTemplate` of `estimator`, and a `template` that refers to one, by data."""
    state = vars(estimator)
    if isinstance(state.get("template"), str | os.PathLike | Scan):
        state["template"] = resolve_template(state["template"])
    for name, value in state.items():
        if isinstance(value, FaceTemplate):
            state[name] = _encode_template(value, is_parameter=name == "template")


def decode_templates(estimator: BaseEstimator) -> None:
    """Undo `encode_templates`. A model file can never name a template file to be opened."""
    state = vars(estimator)
    if isinstance(state.get("template"), str) and state["template"] not in TEMPLATE_NAMES:
        raise ValueError(f"unknown template {state['template']!r}")
    for name, value in state.items():
        if isinstance(value, dict) and list(value) == [_ARRAYS_KEY]:
            state[name] = _decode_template(value[_ARRAYS_KEY])


def _encode_template(template: FaceTemplate, *, is_parameter: bool) -> Any:
    for name in TEMPLATE_NAMES:
        if template == face_template(name):
            return name if is_parameter else {_ARRAYS_KEY: name}
    if not lies_on_mean_face(template):
        raise ValueError("The model cannot be saved, because its template is not a face mesh.")
    return {_ARRAYS_KEY: [template.vertices, template.triangles]}


def _decode_template(data: Any) -> FaceTemplate:
    if isinstance(data, str):
        return face_template(data)
    return build_template(*data)
