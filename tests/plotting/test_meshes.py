from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

from skdsf import plotting
from skdsf.evaluation import EffectMap
from skdsf.surface import face_template, place_landmarks

FACE = face_template().vertices
LEFT_CHEEK, RIGHT_CHEEK = (45, -10), (-45, -10)


def select_near(point):
    return np.linalg.norm(FACE[:, :2] - point, axis=1) < 12


def test_plot_effect_map_shows_mm_outline_and_estimated_region(ax, read_pixel):
    significant, measured = select_near(LEFT_CHEEK), ~select_near(RIGHT_CHEEK)
    difference = np.where(measured, 2.0, 50.0)
    p_values = np.where(significant, 0.01, 1)
    effect = EffectMap(difference, 0 * difference, p_values, ("F", "M"), 20, FACE, measured)
    plotting.plot_effect_map(FACE, effect, ax=ax)
    outline = np.concatenate(ax.collections[-1].get_segments())
    assert_allclose(np.linalg.norm(outline - LEFT_CHEEK, axis=1), 12, atol=2)
    assert read_pixel(ax, LEFT_CHEEK)[1] < read_pixel(ax, (0, 60))[1] - 0.3
    assert np.ptp(read_pixel(ax, RIGHT_CHEEK)) < 0.01
    assert ax.child_axes[0].get_ylim() == (-2, 2)
    assert ax.child_axes[0].get_ylabel() == "M \N{MINUS SIGN} F (mm, outwards)"


@pytest.mark.parametrize(("cheek", "is_visible"), [(LEFT_CHEEK, True), (RIGHT_CHEEK, False)])
def test_plot_face_views_hides_occluded_outline(cheek, is_visible, render_figure):
    fig = plotting.plot_face_views(FACE, FACE[:, 1], significant=select_near(cheek), fig=Figure())
    render_figure(fig)
    front, profile = (len(ax.collections[-1].get_segments()[0]) for ax in fig.axes)
    assert front > 20
    assert profile == (front if is_visible else 0)
    assert [len(ax.child_axes) for ax in fig.axes] == [0, 1]
    assert fig.axes[0].bbox.height == pytest.approx(fig.axes[1].bbox.height, rel=0.04)


def test_plot_face_marks_landmarks(ax):
    plotting.plot_face(FACE, landmarks=True, ax=ax)
    assert_allclose(ax.lines[0].get_xydata(), np.array([*place_landmarks(FACE).values()])[:, :2])


def test_plot_face_map_rejects_wrong_shape(ax):
    with pytest.raises(ValueError, match="each of the mesh's"):
        plotting.plot_face_map(FACE, FACE, ax=ax)


ONES = np.ones(len(FACE))
EFFECT = EffectMap(ONES, ONES, ONES, ("F", "M"), 20, FACE)
TABLE = pd.DataFrame(FACE, columns=list("xyz")).assign(effect_mm=1.0, p=1.0, measured=True)
CHECKS = pd.DataFrame({"scan": ["a.ply"], "verdict": ["ok"]})


@pytest.mark.parametrize(
    "draw",
    [
        lambda fig, **kwargs: plotting.plot_face(FACE, landmarks=True, ax=fig.gca(), **kwargs),
        lambda fig, **kwargs: plotting.plot_face_map(FACE, ONES > 0, ax=fig.gca(), **kwargs),
        lambda fig, **kwargs: plotting.plot_effect_map(FACE, EFFECT, ax=fig.gca(), **kwargs),
        lambda fig, **kwargs: plotting.plot_geodesic([FACE], fig=fig, **kwargs),
        lambda fig, **kwargs: plotting.plot_map_table(TABLE, "sex", 0.05, fig, **kwargs),
        lambda fig, **kwargs: plotting.draw_contact_sheet(
            FACE[None], ONES[None], CHECKS, fig, **kwargs
        ),
    ],
)
def test_mesh_plots_use_template_triangles(draw, monkeypatch):
    drawn = []
    monkeypatch.setattr("skdsf.plotting._render.draw_surface", lambda *args: drawn.append(args[2]))
    template = replace(face_template(), triangles=face_template().triangles[::-1])
    draw(Figure(), template=template)
    assert drawn
    for triangles in drawn:
        assert_array_equal(triangles, template.triangles)
