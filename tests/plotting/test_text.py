"""Tests of labels and colour bars as drawn. A missing glyph warns, which fails a test."""

import io

import matplotlib
import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from numpy.testing import assert_allclose

from skdsf import plotting
from skdsf.plotting import _render, _text
from skdsf.surface import face_template

FACE = face_template().vertices
LABELS = [
    "$20k_$40k",
    r"a\b \$",
    "_first",
    "<b>&amp;",
    "患者组",
    "おとこ",
    "여성",
    "Женщины",
    "ذكر",
]


@pytest.fixture
def bundled_fonts(monkeypatch):
    """Hide the system's fonts."""
    _text._register_bundled_font()
    fonts = [
        font
        for font in fontManager.ttflist
        if font.fname.startswith(matplotlib.get_data_path()) or "noto_cjk" in font.fname
    ]
    monkeypatch.setattr(fontManager, "ttflist", fonts)


@pytest.mark.usefixtures("bundled_fonts")
def test_labels_are_drawn_literally():
    ax = plotting.plot_scores(range(len(LABELS)), LABELS, ax=Figure().add_subplot())
    texts = {text.get_text().replace("\u200e", "") for text in ax.get_legend().get_texts()}
    assert texts == {f"{label} (n = 1)" for label in LABELS}
    for suffix in "png", "pdf":
        ax.figure.savefig(io.BytesIO(), format=suffix, dpi=30)


@pytest.mark.usefixtures("bundled_fonts")
@pytest.mark.parametrize(
    ("label", "expected"),
    [("ชาย 1", "[chay] 1"), ("a\tb\x01", "a b[U+0001]"), ("scan\udce9", "scan[U+DCE9]")],
    ids=["thai", "control", "surrogate"],
)
def test_labels_without_glyphs_get_stand_ins(label, expected):
    ax = plotting.plot_scores([0, 1], [0, 1], label=label, ax=Figure().add_subplot())
    ax.figure.savefig(io.BytesIO(), format="png", dpi=30)
    assert ax.get_xlabel() == expected
    [stand_in] = plotting.find_stand_ins(label).values()
    assert stand_in in expected


def test_right_to_left_labels_keep_order_of_difference():
    text = _text.format_label(plotting.format_difference_label("أنثى", "ذكر"))["text"]
    assert text.startswith("\u200eذكر\u200e \N{MINUS SIGN} \u200eأنثى\u200e")


@pytest.mark.parametrize("any_significant", [True, False])
def test_colorbar_matches_faded_regions(any_significant):
    significant = (FACE[:, 0] > 0) & any_significant
    flat = FACE * [1, 1, 0]  # uniformly lit
    options = {"vmin": -1, "vmax": 1, "significant": significant}
    ax = plotting.plot_face_map(flat, np.full(len(FACE), 0.8), ax=Figure().add_subplot(), **options)
    canvas = FigureCanvasAgg(ax.figure)
    canvas.draw()
    pixels = np.asarray(canvas.buffer_rgba())[::-1, :, :3] / 255
    shade = 0.5 + 0.5 * _render._LIGHT[2]
    for face_point, bar_point in ((-40, 0), (0.25, 0.9)), ((40, 0), (0.75, 0.9)):
        x, y = ax.transData.transform(face_point).astype(int)
        bar_x, bar_y = ax.child_axes[0].transAxes.transform(bar_point).astype(int)
        assert_allclose(pixels[y, x] / shade, pixels[bar_y, bar_x], atol=0.03)
