"""The names by which a model file refers to classes.

skops records the module that defines a class. A model file records ``skdsf.CFSSelector``
instead, so that modules can be moved without changing the format. Format 1 records the module.
"""

import io
import json
import zipfile
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.linear_model import SGDClassifier, SGDRegressor

import skdsf
from skdsf.persistence._trees import convert_tree_node

_SCHEMA = "schema.json"  # the member of a skops archive that describes its objects
# Estimators that scikit-learn 1.10 removed, and replacements with identical predictions.
_REPLACEMENTS = {
    "PassiveAggressiveClassifier": SGDClassifier,
    "PassiveAggressiveRegressor": SGDRegressor,
}
_BOOSTED_TREE = "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor"


def is_trusted_type(name: str) -> bool:
    """Return whether a type is trusted, in addition to those that skops trusts by default."""
    package, _, class_name = name.rpartition(".")
    if package != "skdsf":
        return name in ("sklearn.utils.Bunch", _BOOSTED_TREE)
    member = getattr(skdsf, class_name) if class_name in dir(skdsf) else None
    return isinstance(member, type) and issubclass(member, BaseEstimator)


def normalize_archive(data: bytes, compression: int) -> bytes:
    """Return a skops archive in which classes have their public names, and trees are arrays."""

    def rewrite_node(node: dict[str, Any]) -> dict[str, Any]:
        module, name = node.get("__module__"), node.get("__class__")
        if isinstance(module, str):
            for package in "skdsf", "sklearn.utils":
                if module.startswith(f"{package}.") and is_trusted_type(f"{package}.{name}"):
                    node["__module__"] = package
            if replacement := _REPLACEMENTS.get(str(name)):
                node.update(__module__=replacement.__module__, __class__=replacement.__name__)
        return convert_tree_node(node)

    renamed = io.BytesIO()
    with (
        zipfile.ZipFile(io.BytesIO(data)) as source,
        zipfile.ZipFile(renamed, "w", compression) as target,
    ):
        for member in source.namelist():
            content = source.read(member)
            if member == _SCHEMA:
                content = json.dumps(json.loads(content, object_hook=rewrite_node)).encode()
            target.writestr(member, content)
    return renamed.getvalue()
