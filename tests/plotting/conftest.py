from dataclasses import replace

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from skdsf import RadialCurveExtractor
from skdsf.datasets import make_faces


@pytest.fixture(scope="session")
def scans():
    faces = make_faces(2, random_state=0, n_triangles=5000)
    return [replace(s, frame=f) for s, f in zip(faces.scans, faces.frames, strict=True)]


@pytest.fixture(scope="session")
def face(scans):
    return RadialCurveExtractor(40, 20).transform(scans)[0]


@pytest.fixture
def ax():
    return Figure(figsize=(4, 4)).add_subplot()


@pytest.fixture
def render_figure():
    """Draw a figure, which fails on invalid mathtext, and return its pixels."""

    def draw_pixels(figure):
        canvas = FigureCanvasAgg(figure)
        canvas.draw()
        return np.asarray(canvas.buffer_rgba())[::-1, :, :3] / 255

    return draw_pixels


@pytest.fixture
def read_pixel(render_figure):
    """Return the colour that is drawn at a point of the axes."""

    def read_color(ax, point):
        image = render_figure(ax.figure)
        column, row = ax.transData.transform(point[:2]).astype(int)
        return image[row, column]

    return read_color
