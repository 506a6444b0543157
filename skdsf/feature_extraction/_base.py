"""The base classes of the transformers whose input or output has more than two dimensions."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from sklearn import get_config
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags

from skdsf.feature_extraction._indexed_array import attach_row_index, get_row_index


class RowIndexMixin:
    """Gives the output the index of the input, under pandas output, in every subclass.

    A ColumnTransformer or FeatureUnion joins its parts by index, so a part without one would be
    joined to other rows.
    """

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name in vars(cls).keys() & {"transform", "fit_transform"}:
            setattr(cls, name, _keep_row_index(getattr(cls, name)))


def _keep_row_index(transform: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(transform)
    def transform_with_index(self: Any, X: Any, *args: Any, **options: Any) -> Any:
        config = getattr(self, "_sklearn_output_config", {})  # set by `set_output`
        is_pandas = config.get("transform", get_config()["transform_output"]) == "pandas"
        index = get_row_index(X) if is_pandas else None
        output = transform(self, X, *args, **options)
        if index is None or not isinstance(output, np.ndarray | pd.DataFrame):
            return output
        if output.ndim == 2 and len(output) == len(index):
            return pd.DataFrame(output).set_axis(index)
        return attach_row_index(output, index)

    return transform_with_index


class FaceTransformer(RowIndexMixin, TransformerMixin, BaseEstimator):
    """Transforms an array of more than two dimensions into a row of features for each face."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags
