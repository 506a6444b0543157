"""The files of an analysis that are made for viewing: explore.html and textured mean faces."""

from collections.abc import Callable
from pathlib import Path

from skdsf.io import write_mesh
from skdsf.morphometrics import Analysis
from skdsf.plotting import iter_surface_maps
from skdsf.report._analysis_contents import make_file_stems
from skdsf.report._explorer import write_explorer


def stage_views(analysis: Analysis, title: str, stage_file: Callable[[str], Path]) -> None:
    """Write them to the paths that `stage_file` returns. Landmarks alone have neither."""
    if len(triangles := analysis.template.triangles):
        maps = iter_surface_maps(analysis)
        write_explorer(stage_file("explore.html"), maps, triangles, title=title)
    stems = make_file_stems(analysis.dimorphism.classes if analysis.dimorphism else ())
    for key, composite in analysis.composites.items():
        name = "mean" if key is None else f"mean_{stems[key]}"
        write_mesh(stage_file(f"faces/{name}.glb"), composite)
