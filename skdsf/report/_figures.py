"""The figures of an evaluation; the ``render`` functions return data URLs."""

import io
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from skdsf import plotting
from skdsf.evaluation import (
    Contrast,
    Evaluation,
    RegressionEvaluation,
    ResultDetails,
    choose_number_format,
)
from skdsf.io import write_atomically
from skdsf.report._html import ALPHA, to_data_url
from skdsf.surface import FaceTemplate

_DPI = 140  # for display on a screen


def render_charts(result: Evaluation) -> dict[str, str]:
    """Return the charts that the columns of the predictions allow, by name."""
    if "sd_magnitude" not in result.predictions:
        return {}
    figure = Figure((8.4, 4.0), layout="constrained")
    left, right = figure.subplots(1, 2)
    plotting.plot_roc(result, ax=left)
    plotting.plot_calibration(result, ax=right)
    bands = Figure((6.4, 3.6), layout="constrained")
    plotting.plot_fusion(result, ax=bands.add_subplot())
    urls = {"roc": _encode_figure(figure), "bands": _encode_figure(bands)}
    if "score" in result.predictions:
        scores, table = Figure((6.4, 3.4), layout="constrained"), result.predictions
        label = f"held-out score, positive towards {result.classes[1]}"
        plotting.plot_scores(table["score"], table["label"], label=label, ax=scores.add_subplot())
        urls["scores"] = _encode_figure(scores)
    return urls


def render_predictions(result: RegressionEvaluation, target: str) -> str:
    """Return the chart of a regressor's held-out predictions against the true values."""
    figure = Figure((4.6, 4.4), layout="constrained")
    plotting.plot_predictions(result, label=target, ax=figure.add_subplot())
    return _encode_figure(figure)


def render_contrast(contrast: Contrast, template: FaceTemplate) -> str | None:
    """Return the map of the difference between two classes, if it was computed."""
    if (effect := contrast.effect) is None:
        return None
    label = plotting.format_difference_label(contrast.first, contrast.second)
    masks = {"significant": effect.significant(ALPHA), "measured": effect.measured}
    return _render_views(effect.face, effect.difference, label, template=template, **masks)


def render_slope_map(table: pd.DataFrame, step: float, target: str, template: FaceTemplate) -> str:
    """Return the map of the change in shape for an increase of `step` in `target`."""
    label = f"mm outwards, for {step:{choose_number_format(step)}} more of {target}"
    masks = {"significant": table["p"] <= ALPHA, "measured": table["measured"]}
    return _render_views(
        table[["x", "y", "z"]], table["effect_mm"], label, template=template, **masks
    )


def render_score_map(details: ResultDetails) -> str:
    """Return the map of each vertex's contribution to the model's output."""
    density, template = details.score_density, details.study.template
    limit = np.quantile(np.abs(density), plotting.SCALE_QUANTILE) or 1
    options = {"vmin": -limit, "vmax": limit, "measured": details.measured_mask}
    label = "share (1 is an even spread)"
    return _render_views(details.mean_face, density, label, template=template, **options)


def render_fields(curves: np.ndarray, fields: dict[str, np.ndarray], n_scans: int) -> dict:
    """Return the ``url`` of the four mean fields, with the ``n_scans`` for its caption."""
    figure = plotting.plot_fields(curves, fields, fig=Figure())
    return {"url": _encode_figure(figure), "n_scans": n_scans}


def write_fields(path: Path, curves: np.ndarray, fields: dict[str, np.ndarray]) -> None:
    """Write an image of one face's four fields."""
    with write_atomically(path) as temporary_path:
        plotting.plot_fields(curves, fields, fig=Figure()).savefig(temporary_path, dpi=130)


def _render_views(face: Any, values: Any, label: str, **options: Any) -> str:
    figure = plotting.plot_face_views(face, values, label=label, fig=Figure(), **options)
    return _encode_figure(figure)


def _encode_figure(figure: Figure) -> str:
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=_DPI, metadata={"Software": None})
    return to_data_url(png.getvalue())
