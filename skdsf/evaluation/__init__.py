"""Subject-wise evaluation, significance tests, effect maps and the paper's protocol."""

from skdsf.morphometrics import EffectMap, effect_map
from skdsf.prediction import predict_table, train

from ._attribution import score_map, size_and_shape
from ._details import Contrast, ResultDetails, compute_details, compute_example_fields
from ._evaluate import evaluate
from ._experiment import run_experiment
from ._regression import RegressionEvaluation, get_error_format
from ._result import Evaluation
from ._significance import Comparison, PermutationTest, compare, permutation_test
from ._summary import choose_number_format
from .paper import PaperResults, paper_protocol, published_accuracies

__all__ = [
    "Comparison",
    "EffectMap",
    "Evaluation",
    "PaperResults",
    "PermutationTest",
    "RegressionEvaluation",
    "compare",
    "effect_map",
    "evaluate",
    "paper_protocol",
    "permutation_test",
    "predict_table",
    "published_accuracies",
    "score_map",
    "size_and_shape",
    "train",
]
