"""Shaded faces, maps on them, and charts of results.

A function that is given an Axes or a Figure never imports pyplot, so it is safe without a display.
Faces are seen from the front: the subject's left is on the viewer's right, and is labelled.
"""

from ._analysis import (
    EXAGGERATED,
    compute_map_colors,
    plot_allometry,
    plot_class_means,
    plot_map_table,
    plot_term,
)
from ._analysis_charts import plot_components, plot_trajectory
from ._charts import (
    plot_accuracy_by_sd,
    plot_calibration,
    plot_fusion,
    plot_predictions,
    plot_roc,
    plot_scores,
)
from ._contact_sheet import draw_contact_sheet, plot_contact_sheet
from ._faces import plot_face, plot_scan
from ._individual import (
    color_deviations,
    compute_color_limit,
    plot_change,
    plot_deviations,
    plot_growth_charts,
)
from ._interactive import PLOTLY_CONFIG, SurfaceMap, build_figure_spec, plot_interactive
from ._interactive_terms import iter_surface_maps, plot_interactive_term
from ._maps import (
    format_difference_label,
    mesh_colors,
    plot_effect_map,
    plot_face_map,
    plot_face_views,
)
from ._panels import plot_fields, plot_geodesic
from ._portrait import render_scan
from ._render import SCALE_QUANTILE
from ._strips import compute_component_shapes, plot_component_shapes, plot_map_strip, plot_r2
from ._text import find_stand_ins, subset_bundled_font

__all__ = [
    "SurfaceMap",
    "mesh_colors",
    "plot_accuracy_by_sd",
    "plot_allometry",
    "plot_calibration",
    "plot_change",
    "plot_class_means",
    "plot_component_shapes",
    "plot_components",
    "plot_contact_sheet",
    "plot_deviations",
    "plot_effect_map",
    "plot_face",
    "plot_face_map",
    "plot_face_views",
    "plot_fields",
    "plot_fusion",
    "plot_geodesic",
    "plot_interactive",
    "plot_interactive_term",
    "plot_map_strip",
    "plot_predictions",
    "plot_r2",
    "plot_roc",
    "plot_scan",
    "plot_scores",
    "plot_term",
    "plot_trajectory",
    "render_scan",
]
