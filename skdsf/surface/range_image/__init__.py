"""The range image of a located face: projection, cleaning and inpainting."""

from ._cleaning import bridge_nostrils, clean_image, close_gaps, render_mean_face
from ._morphology import dilate, erode
from ._projection import (
    CENTRE,
    DEPTH_MM,
    FOCAL,
    MIDDLE,
    SIZE,
    project_points,
    render_range_image,
    unproject_pixels,
)
