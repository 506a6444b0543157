"""The self-contained HTML report of an evaluation."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from skdsf.evaluation import (
    Evaluation,
    PaperResults,
    RegressionEvaluation,
    compute_details,
    get_error_format,
)
from skdsf.io import check_outputs
from skdsf.report import _figures
from skdsf.report._html import write_page
from skdsf.study import Study


def write_report(
    path: str | os.PathLike[str],
    result: Evaluation | RegressionEvaluation,
    study: Study,
    *,
    title: str = "Study report",
    size_and_shape: Mapping[str, Any] | None = None,
    others: Mapping[str, Evaluation] | None = None,
    protocol: PaperResults | None = None,
    settings: Mapping[str, Any] | None = None,
    n_jobs: int | None = None,
) -> None:
    """Write an evaluation as one HTML file, with no script and no request to the network.

    It shows mean faces, and the names of the scans that were excluded or have warnings.

    Parameters
    ----------
    path : str or path-like
        The file is replaced atomically, unless it is an input of `study`.
    result : Evaluation or RegressionEvaluation
        From `skdsf.evaluate`.
    study : Study
        The one that was evaluated. It gives the meshes, subgroups, exclusions and findings.
    title : str, default="Study report"
        The page's heading.
    size_and_shape : dict, optional
        From `skdsf.evaluation.size_and_shape`, which is otherwise run here, in up to 10 folds.
    others : dict of Evaluation, optional
        Other classifiers on the same scans, by name, to compare `result` with.
    protocol : PaperResults, optional
        From `skdsf.evaluation.paper_protocol`, whose tables are added.
    settings : dict, optional
        What a reader needs to repeat the study. Package versions are added.
    n_jobs : int, optional
        Threads for the maps.

    Examples
    --------
    >>> import tempfile
    >>> import pandas as pd
    >>> import skdsf
    >>> faces = skdsf.datasets.make_faces(6, random_state=0, n_triangles=5000)
    >>> table = pd.DataFrame({"subject": faces.subjects, "sex": faces.sex})
    >>> study = Study(faces.scans, table, target="sex")
    >>> result = skdsf.evaluate(skdsf.make_dsf_classifier("best"), study, cv=3)
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     write_report(f"{directory}/report.html", result, study)
    ...     os.listdir(directory)
    ['report.html']
    """
    if isinstance(study, Study):  # compute_details rejects anything else
        check_outputs([Path(path)], study.inputs)
    details = compute_details(result, study, size_and_shape, others or {}, n_jobs)
    study, target, template = details.study, str(study.target_name), study.template
    context: dict[str, Any]
    if isinstance(result, RegressionEvaluation):
        page, slope = "regression.html", details.slope_map
        context = {
            "error_style": get_error_format(result),
            "chart": _figures.render_predictions(result, target),
            "slope_map": slope and _figures.render_slope_map(*slope, target, template),
        }
    else:
        page = "classification.html"
        context = {
            "comparisons": details.comparisons,
            "protocol": protocol,
            "charts": _figures.render_charts(result),
            "contrasts": [(c, _figures.render_contrast(c, template)) for c in details.contrasts],
            "fields": details.mean_fields and _figures.render_fields(*details.mean_fields),
        }
    write_page(
        path,
        page,
        title=title,
        target=target,
        has_twins=study.twins is not None,
        result=result,
        size_and_shape=details.size_and_shape,
        subgroups=details.subgroups,
        score_map=_figures.render_score_map(details),
        findings=study.findings,
        excluded=study.excluded,
        warnings=study.warnings,
        settings=settings or {},
        **context,
    )
