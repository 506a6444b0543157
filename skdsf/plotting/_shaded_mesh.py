"""A matplotlib artist for smoothly shaded triangles, which every backend receives as an image."""

import numpy as np
from matplotlib.backend_bases import RendererBase
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.collections import TriMesh
from matplotlib.transforms import Affine2D
from matplotlib.tri import Triangulation

_TOLERANCE_PIXELS = 0.01


class ShadedMesh(TriMesh):
    """Triangles with a colour at each vertex, drawn in their order.

    Shading takes most of a figure's time, so the image is kept until its pixels would change. A
    figure's layout pass, its PNG and its PDF then share it.
    """

    def __init__(self, points: np.ndarray, triangles: np.ndarray, colors: np.ndarray) -> None:
        super().__init__(Triangulation(points[:, 0], points[:, 1], triangles), facecolors=colors)
        self._points, self._triangles = points, triangles
        self._image = np.empty((0, 0, 4), np.uint8)
        self._image_inputs = np.empty(0)

    def draw(self, renderer: RendererBase) -> None:
        """Draw the part within the axes, at the resolution of the renderer's images."""
        assert self.axes is not None
        scale = renderer.get_image_magnification()
        pixels = scale * self.get_transform().transform(self._points)
        low, high = np.clip([pixels.min(0), pixels.max(0)], *scale * self.axes.bbox.get_points())
        if not self.get_visible() or (high <= low).any():
            return
        origin = np.floor(low)
        self._update_image(pixels - origin, np.ceil(high) - origin)
        context = renderer.new_gc()
        context.set_clip_rectangle(self.get_clip_box())
        renderer.draw_image(context, *origin / scale, self._image)  # type: ignore[call-arg]
        context.restore()

    def _update_image(self, pixels: np.ndarray, size: np.ndarray) -> None:
        colors = np.asarray(self.get_facecolor())
        inputs = np.concatenate([size, pixels, 255 * colors], axis=None)
        if inputs.shape == self._image_inputs.shape and np.allclose(
            inputs, self._image_inputs, rtol=0, atol=_TOLERANCE_PIXELS
        ):
            return
        canvas = RendererAgg(int(size[0]), int(size[1]), dpi=72)
        corners = pixels[self._triangles], colors[self._triangles]
        canvas.draw_gouraud_triangles(canvas.new_gc(), *corners, Affine2D())
        self._image, self._image_inputs = np.array(canvas.buffer_rgba())[::-1], inputs
