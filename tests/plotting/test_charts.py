import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.multiclass import OutputCodeClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier

from skdsf import MaxVoteFusion, plotting
from skdsf.evaluation import evaluate

CLASSES = np.array([r"$\oops$", "_b", "c"])


def evaluate_model(model, n_classes=2):
    labels = np.arange(300) % n_classes
    X = np.random.default_rng(0).normal(size=(300, 3)) + 1.5 * np.eye(3)[labels]
    return evaluate(model, X, CLASSES[labels], range(300), cv=2)


@pytest.fixture(scope="module")
def fusion():
    return evaluate_model(MaxVoteFusion([("$^$", GaussianNB()), ("weak", LogisticRegression())]))


def get_legend_labels(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_plot_accuracy_by_sd_draws_bar_per_view_and_band(fusion, ax, render_figure):
    render_figure(plotting.plot_accuracy_by_sd(fusion, ax=ax).figure)
    bands = [tick.get_text() for tick in ax.get_xticklabels()]
    tables = [fusion.accuracy_by_sd(view) for view in fusion.views]
    expected = [
        (band, 100 * value) for table in tables for band, value in table["accuracy"].items()
    ]
    bars = [bar for bar in ax.patches if np.isfinite(bar.get_height())]
    assert [(bands[round(bar.get_x())], bar.get_height()) for bar in bars] == expected
    assert bands[0] == "[0.5, 0.6]"
    assert get_legend_labels(ax) == ["$^$", "weak"]


def test_plot_fusion_draws_scan_counts(fusion, ax):
    plotting.plot_fusion(fusion, ax=ax)
    table = fusion.accuracy_by_sd()
    assert_allclose([bar.get_height() for bar in ax.patches], 100 * table["accuracy"])
    assert_allclose(ax.figure.axes[1].lines[0].get_ydata(), table["n_scans"])


def test_plot_fusion_keeps_empty_bands(ax, render_figure):
    render_figure(plotting.plot_fusion(evaluate_model(KNeighborsClassifier(1)), ax=ax).figure)
    assert_allclose(ax.figure.axes[1].lines[0].get_ydata(), [0, 0, 0, 0, 300])
    chance_ax = plotting.plot_fusion(
        evaluate_model(DummyClassifier(), 3), ax=Figure().add_subplot()
    )
    assert chance_ax.get_xticklabels()[0].get_text() == "below 0.5"


def test_plot_roc_matches_reported_auc(fusion, ax):
    plotting.plot_roc(fusion, ax=ax)
    fpr, tpr = ax.lines[-1].get_data()
    assert np.trapezoid(tpr, fpr) == pytest.approx(fusion.scores.loc["auc", "estimate"])
    assert get_legend_labels(ax)[1].startswith("_b (AUC 0.9")


def test_plot_calibration_is_diagonal_for_calibrated_model(ax, render_figure):
    render_figure(plotting.plot_calibration(evaluate_model(LogisticRegression(), 3), ax=ax).figure)
    assert get_legend_labels(ax)[1:] == list(CLASSES)
    for line in ax.lines[1:]:
        assert len(line.get_xdata()) == 10
        assert np.abs(line.get_xdata() - line.get_ydata()).mean() < 0.08


def test_plot_scores_counts_by_class(ax, render_figure):
    plotting.plot_scores([-0.93, -0.01, 0.01], CLASSES[[1, 1, 0]], label="$^$", ax=ax)
    render_figure(ax.figure)
    assert get_legend_labels(ax) == [r"$\oops$ (n = 1)", "_b (n = 2)"]
    counts, edges, _ = ax.patches[-1].get_data()
    assert counts[edges[1:] <= 0].sum() == 2


def test_charts_reject_invalid_input():
    with pytest.raises(ValueError, match="no probabilities"):
        plotting.plot_calibration(evaluate_model(RidgeClassifier()))
    with pytest.raises(ValueError, match="neither"):
        plotting.plot_roc(evaluate_model(OutputCodeClassifier(GaussianNB(), random_state=1)))
    with pytest.raises(ValueError, match="finite value"):
        plotting.plot_scores([1, np.nan], ["a", "b"])
