import subprocess
import sys

import numpy as np
import pytest
import trimesh
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

from skdsf import DSFTransformer, RadialCurveExtractor, Scan, check_scans, plotting
from skdsf.datasets import make_faces
from skdsf.evaluation import EffectMap
from skdsf.io import write_mesh
from skdsf.plotting import _panels
from skdsf.surface import curves_to_scan

INVALID_MATHTEXT = r"_$\oops$"
LEFT_CHEEK, RIGHT_CHEEK = (10, 12), (30, 12)


def get_text_positions(ax):
    return {text.get_text(): text.get_position() for text in ax.texts}


@pytest.mark.parametrize("width", [20, 19])
def test_plot_face_map_matches_side_labels(face, ax, read_pixel, width):
    values = np.where(np.arange(40) < 20, 1.0, -1.0).repeat(width)
    assert plotting.plot_face_map(face, values, label=INVALID_MATHTEXT, ax=ax) is ax
    (red, _, blue), (other_red, _, other_blue) = (
        read_pixel(ax, face[k]) for k in (LEFT_CHEEK, RIGHT_CHEEK)
    )
    assert red > blue
    assert other_blue > other_red
    assert (
        get_text_positions(ax)["subject's\nleft"][0]
        > face[LEFT_CHEEK][0]
        > 0
        > get_text_positions(ax)["subject's\nright"][0]
    )
    assert ax.child_axes[0].get_ylabel() == INVALID_MATHTEXT
    assert ax.child_axes[0].get_ylim() == (-1, 1)


def test_plot_face_map_draws_selection_on_segments(face, ax):
    support = np.arange(40 * 19) == 3 * 19 + 7
    plotting.plot_face_map(face, support, ax=ax)
    assert_allclose(ax.collections[-1].get_offsets()[0], face[3, 7:9, :2].mean(axis=0), rtol=1e-6)


def test_plot_face_applies_shading_and_yaw(face, ax, read_pixel):
    plotting.plot_face(face, ax=ax)
    assert read_pixel(ax, face[0, 16]).mean() > read_pixel(ax, face[20, 2]).mean() + 0.15
    left, right = plotting.plot_face(face, yaw=90, ax=Figure().add_subplot()).get_xlim()
    assert left < -30 < 0 < right < 10


def test_plot_effect_map_outlines_significant_region(face, ax, read_pixel):
    significant = np.linalg.norm(face - face[LEFT_CHEEK], axis=-1) < 15
    ones = np.ones(significant.shape)
    effect = EffectMap(ones, ones, np.where(significant, 0.01, 0.5), ("a", INVALID_MATHTEXT), 20)
    plotting.plot_effect_map(face, effect, ax=ax)
    outline = ax.collections[-1].get_segments()[0]
    assert np.linalg.norm(outline - face[LEFT_CHEEK][:2], axis=1).max() < 20
    assert read_pixel(ax, face[LEFT_CHEEK])[1] < read_pixel(ax, face[RIGHT_CHEEK])[1] - 0.3
    strict = plotting.plot_effect_map(face, effect, alpha=0.001, ax=Figure().add_subplot())
    assert strict.get_title().startswith("No point")


@pytest.mark.compiled
def test_plot_scan_centres_file_or_cloud_on_nose_tip(scans, tmp_path, read_pixel):
    scan, path = scans[0], tmp_path / "face.ply"
    write_mesh(path, Scan(scan.vertices, scan.triangles[:, ::-1]))
    points = np.r_[scan.vertices, scan.vertices[scan.triangles].mean(axis=1)]
    cloud = Scan(points, name="$x^$", frame=scan.frame)
    for source, title in (path, "face.ply"), (cloud, "$x^$"):
        ax = plotting.plot_scan(source, ax=Figure().add_subplot())
        assert ax.get_title() == title
        assert_allclose(read_pixel(ax, (0, 0)), [0.835, 0.369, 0], atol=0.01)
        assert 0.6 < read_pixel(ax, (5, 65)).mean() < 0.95


def test_mesh_colors_match_exported_vertices(face, tmp_path):
    height = face[..., 1] + 100
    colors = plotting.mesh_colors(face, height, cmap="gray", vmax=255)
    write_mesh(tmp_path / "face.ply", curves_to_scan(face), colors)
    mesh = trimesh.load(tmp_path / "face.ply", process=False)
    assert_allclose(mesh.visual.vertex_colors[:, 0], mesh.vertices[:, 1] + 100, atol=2)


def test_mesh_colors_handle_sparse_zero_and_nan_values(face):
    values = np.zeros(800)
    assert len(np.unique(plotting.mesh_colors(face, values), axis=0)) == 1
    values[:2] = 1e-3, np.nan
    assert_array_equal(
        plotting.mesh_colors(face, values)[:3], [[253, 231, 37], [237, 235, 230], [68, 1, 84]]
    )


def test_plot_fields_highlights_reference_curves(face):
    fields = dict.fromkeys(["avg", "sym", "grad", "spat"], np.ones(40 * 19))
    top_axes = plotting.plot_fields(face, fields, fig=Figure()).axes[:4]
    for ax, reference in zip(top_axes, [5, 35, 6, 0], strict=True):
        assert_allclose([line.get_xydata() for line in ax.lines[-2:]], face[[5, reference], :, :2])


def test_plot_geodesic_uses_one_scale(face, render_figure):
    fig = plotting.plot_geodesic([face, 1.1 * face], titles=["F", INVALID_MATHTEXT], fig=Figure())
    render_figure(fig)
    assert len({ax.get_xlim() for ax in fig.axes}) == 1
    assert fig.axes[-1].child_axes[0].get_ylim()[1] == pytest.approx(9, abs=0.3)
    assert plotting.plot_geodesic([face] * 3, fig=Figure()).axes[1].get_title() == "t = 0.50"


def test_plot_contact_sheet_shows_faces_and_reasons(scans, tmp_path, render_figure):
    sources = [scans[0], tmp_path / "$x^$.ply", scans[1]]
    checks = check_scans(sources, n_curves=40, n_points=20)
    checks["scan"] = ["study/007/face.ply", "study/$x^$.ply", "study/008/face.ply"]
    checks.loc[2, ["verdict", "reason"]] = "warning", "a $^$ hole"
    extractor = RadialCurveExtractor(40, 20)
    fig = plotting.plot_contact_sheet(sources, checks, extractor=extractor, fig=Figure())
    render_figure(fig)
    positions = get_text_positions(fig.axes[0])
    assert len(fig.axes[0].collections) == 2
    assert (
        positions["warning: a $^$ hole"][0]
        == positions["008/face.ply"][0]
        > positions["$x^$.ply"][0]
    )
    assert any(text.startswith("refused") for text in positions)


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda face: plotting.plot_face(face[None]), "one face"),
        (lambda face: plotting.plot_face_map(face, np.ones(7)), "40 x 20 points"),
        (lambda face: plotting.plot_fields(face, {"mean": 1}), "keyed by"),
        (lambda face: plotting.plot_geodesic([face], titles="ab"), "2 entries"),
        (lambda _: plotting.plot_contact_sheet(["a.ply"], []), "0 rows"),
        (lambda _: plotting.plot_contact_sheet(["a.ply"] * 241, range(241)), "holds 240"),
    ],
)
def test_face_plots_reject_invalid_input(face, draw, message):
    with pytest.raises(ValueError, match=message):
        draw(face)


def test_pyplot_is_loaded_only_when_no_axes_are_given():
    script = """
import os, sys
os.environ["MPLBACKEND"] = "agg"
from matplotlib.figure import Figure
from skdsf.plotting import plot_scores
plot_scores([1, 2], ["a", "b"], ax=Figure().add_subplot())
assert "matplotlib.pyplot" not in sys.modules
assert plot_scores([1, 2], ["a", "b"]).figure is sys.modules["matplotlib.pyplot"].gcf()
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def test_plot_fields_unit_is_independent_of_n_points(monkeypatch):
    drawn = []
    monkeypatch.setattr(_panels, "plot_face_map", lambda face, values, **_: drawn.append(values))
    scans = make_faces(1, random_state=0, noise=0).scans
    for n_points in 40, 160:
        curves = RadialCurveExtractor(12, n_points).transform(scans)
        field = DSFTransformer("spat").fit_transform(curves)[0]
        _panels.plot_fields(curves[0], {"spat": field}, fig=Figure())
    assert drawn[0].mean() == pytest.approx(drawn[1].mean(), rel=0.15)
