"""A preset's cross-validation, with the models that it is compared with."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from skdsf.evaluation._attribution import cross_validate_size_and_shape
from skdsf.evaluation._evaluate import evaluate
from skdsf.evaluation._regression import RegressionEvaluation, get_error_format
from skdsf.evaluation._result import Evaluation
from skdsf.evaluation._summary import format_summary_line
from skdsf.evaluation.paper import PaperResults, paper_protocol
from skdsf.prediction import get_target_kind
from skdsf.presets import make_preset
from skdsf.study import Study

_TITLES = {"paper": "the paper's model", "baseline": "the plain baseline"}
_FEATURE_TITLES = {"size": "size alone", "shape": "shape alone", "both": "size and shape"}


class Experiment(NamedTuple):
    """The results of `run_experiment`. Print it for a summary."""

    result: Evaluation | RegressionEvaluation
    method: str  # describes the model of `result`
    size_and_shape: dict[str, Any]
    others: dict[str, Evaluation]
    protocol: PaperResults | None

    def __str__(self) -> str:
        result = self.result
        if isinstance(result, RegressionEvaluation):
            score, heading, style = "mae", "Mean absolute error", get_error_format(result)
        else:
            score, style = result.headline, ".1%"
            heading = score.replace("_", " ").capitalize()
        lines = [f"{self.protocol}\n"] if self.protocol else []
        lines += ["", str(result), "", f"{heading} from"]
        for name, model in (self.size_and_shape | self.others).items():
            title = _FEATURE_TITLES.get(name, name)
            lines.append(format_summary_line(title, model.scores.loc[score], style))
        if isinstance(result, Evaluation) and result.views:
            lines += ["", "Accuracy of each description"]
            for view, row in result.accuracy_by_view()[["accuracy", "low", "high"]].iterrows():
                lines.append(format_summary_line(f"3D-{view}.", row, style))
        return "\n".join([*lines, ""])


def run_experiment(
    study: Study,
    preset: str,
    extractor: Any,
    *,
    n_folds: int | None,
    seed: int,
    log: Callable[[str], None],
    use_protocol: bool = False,
    other_presets: Sequence[str] = (),
    **options: Any,
) -> Experiment:
    """Cross-validate `preset`, size and shape, and `other_presets`, on the same scans.

    `study` must have been checked with `extractor`. "paper" is always compared with "baseline",
    and `use_protocol` replaces it with `paper_protocol`. `n_folds` is None to leave one subject
    out, `log` receives status lines, and `options` are `n_jobs` and `progress`.
    """
    kind, protocol = get_target_kind(study), None
    options["random_state"] = seed

    def evaluate_preset(name: str) -> Evaluation:
        log(f"Cross-validating the {name} preset by subject...")
        return evaluate(make_preset(name, kind, extractor, seed), study, cv=n_folds, **options)

    log("Cross-validating size, shape and both by subject...")
    size_and_shape = cross_validate_size_and_shape(kind, study, study, n_folds, **options)
    method = f'make_dsf_classifier("{preset}", random_state={seed})'
    if use_protocol and n_folds:
        protocol = paper_protocol(
            study, extractor=extractor, n_folds=n_folds, memory=extractor.memory, **options
        )
        result = protocol.evaluations["all"]["intra"]
        method = "The paper's protocol, headed by its Intra-Group fusion on all scans."
    elif preset == "best":
        result = size_and_shape["both"]
        method = method if kind == "classes" else "make_dsf_regressor()"
    else:
        result = evaluate_preset(preset)
    other_presets = ["baseline"] if preset == "paper" else other_presets
    others = {_TITLES[name]: evaluate_preset(name) for name in other_presets}
    return Experiment(result, method, size_and_shape, others, protocol)
