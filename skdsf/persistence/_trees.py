"""Serialization of scikit-learn's decision trees as plain arrays.

skops does not trust a `Tree`, and a `Tree` rejects the arrays of an earlier scikit-learn.
It is therefore rebuilt here, and validated with the rest of the model.
"""

from typing import Any

import numpy as np
from sklearn.tree import BaseDecisionTree
from sklearn.tree._tree import NODE_DTYPE, Tree

NOT_CATEGORICAL = -1  # scikit-learn's number of categories for a numeric feature


def convert_tree_node(node: dict[str, Any]) -> dict[str, Any]:
    """Convert a `Tree` node of a skops schema to a tuple of its arguments and its state."""
    if node.get("__loader__") != "TreeNode":
        return node
    return {
        "__class__": "tuple",
        "__module__": "builtins",
        "__loader__": "TupleNode",
        "__id__": node["__id__"],
        "content": [node["__reduce__"]["args"], node["content"]],
    }


def build_tree(estimator: Any) -> None:
    """Replace the tuple that `convert_tree_node` stored in ``tree_`` with a `Tree`."""
    is_tree = isinstance(estimator, BaseDecisionTree)
    if not is_tree or not isinstance(vars(estimator).get("tree_"), tuple):
        return
    (n_features, n_classes, n_outputs, *_), state = estimator.tree_
    nodes = np.zeros(len(state["nodes"]), NODE_DTYPE)  # a field left at zero means a numeric split
    for field in state["nodes"].dtype.names:
        nodes[field] = state["nodes"][field]
    tree = Tree(n_features, n_classes, n_outputs, np.full(n_features, NOT_CATEGORICAL))
    tree.__setstate__(state | {"nodes": nodes, "node_count": len(nodes)})
    estimator.tree_ = tree
