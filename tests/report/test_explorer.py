"""explore.html, in headless Chromium."""

import io
import shutil

import numpy as np
import pytest
from PIL import Image

import skdsf
from skdsf.plotting import SurfaceMap, build_figure_spec, iter_surface_maps
from skdsf.report import write_explorer
from skdsf.surface import face_template

MARKUP = "</script><img src='https://example.invalid/a'><b>x</b>%{x}"
TIMEOUT_MS = 300_000  # WebGL is emulated


@pytest.fixture
def page():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium, args=["--enable-unsafe-swiftshader"]
        )
        page = browser.new_page(viewport={"width": 800, "height": 600}, offline=True)
        page.set_default_timeout(TIMEOUT_MS)
        yield page
        browser.close()


def count_red_and_blue_pixels(page):
    """Count them in the face, which lies left of the colour bar."""
    screenshot = Image.open(io.BytesIO(page.locator("#face").screenshot()))
    red, _, blue = np.asarray(screenshot.convert("RGB"), int)[:, :600].transpose(2, 0, 1)
    return (red > blue + 40).sum(), (blue > red + 40).sum()


def test_explorer_draws_and_responds_offline(page, tmp_path):
    square = 50.0 * np.array([[-1, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0]])
    maps = [
        SurfaceMap(MARKUP, [square / 2, square], [1.5] * 4, MARKUP, [0.02] * 4, [5, 9], MARKUP, 5),
        SurfaceMap("negative", square, [-1] * 4, "mm"),
    ]
    path, requests, errors = tmp_path / "explore.html", [], []
    write_explorer(path, maps, [[0, 1, 2], [0, 2, 3]], title=MARKUP)
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda line: "Content Security" in line.text and errors.append(line.text))
    page.goto(path.as_uri())
    page.wait_for_selector(".cbtitle")

    small, _ = count_red_and_blue_pixels(page)
    page.locator("#position").press("End")
    large, _ = count_red_and_blue_pixels(page)
    assert small > 5000
    assert large == pytest.approx(4 * small, rel=0.1)
    page.mouse.move(380, 380)
    page.wait_for_function(  # plotly picks from the previous frame, so one move may not suffice
        """() => document.querySelector("#scene canvas").dispatchEvent(
            new MouseEvent("mousemove", {clientX: 380 + 9 * Math.random(), clientY: 380}))
            && document.querySelector(".hovertext")"""
    )
    assert page.locator(".hovertext").text_content() == f"{MARKUP}: 1.5p = 0.02"
    for selector in "h1", "option", "#slider span", ".cbtitle":
        assert page.locator(selector).first.text_content() == MARKUP
    page.select_option("#map", "negative")
    red, blue = count_red_and_blue_pixels(page)
    assert red < 0.1 * blue  # a tooltip or the colour bar may add some
    page.click("#profile")
    assert count_red_and_blue_pixels(page)[1] < 0.1 * blue
    assert (requests, errors) == ([path.as_uri()], [])


def test_explorer_stays_under_size_limit(tmp_path):
    face = face_template("full")
    depth = SurfaceMap("a", [face.vertices] * 11, face.vertices[:, 2], "mm", positions=range(11))
    write_explorer(tmp_path / "explore.html", [depth] * 12, face.triangles)
    assert 12e6 < (tmp_path / "explore.html").stat().st_size < 15e6
    assert "more maps are omitted" in (tmp_path / "explore.html").read_text("utf-8")


def test_iter_surface_maps_follows_model(mesh_study, draw_meshes):
    columns = {"sex": list("FM") * 6, "age": np.arange(20, 32)}
    analysis = skdsf.analyze(mesh_study(draw_meshes(12), columns), "sex * age", n_permutations=1)
    maps = {surface_map.name: surface_map for surface_map in iter_surface_maps(analysis)}
    assert list(maps)[:4] == ["sex", "age", "sex:age[sex = F]", "sex:age[sex = M]"]
    expected = analysis.face + analysis.model.effects["sex"].displacement
    np.testing.assert_allclose(maps["sex"].interpolate_mesh(1), expected, atol=1e-4)
    expected = analysis.predict_face(sex="M", age=24)
    np.testing.assert_allclose(maps["sex:age[sex = M]"].interpolate_mesh(24), expected, atol=0.01)


def test_color_limit_overrides_range_of_values():
    surface_map = SurfaceMap("change", np.eye(3), [0, 0.001, 0.002], "mm", limit=1.0)
    marker = build_figure_spec(surface_map)["data"][1]["marker"]
    assert (marker["cmin"], marker["cmax"]) == (-1, 1)
