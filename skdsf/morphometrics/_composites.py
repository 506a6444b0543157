"""The colours of scans on their face meshes, and mean faces with the mean colour."""

import io
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import ndimage
from tqdm.auto import tqdm

from skdsf.io import GREY, ColoredScan, rasterize
from skdsf.messages import format_problems
from skdsf.morphometrics._morph import load_colored_scan
from skdsf.morphometrics._result import Analysis
from skdsf.runtime import map_threads, run_jobs
from skdsf.study import Study, list_frames
from skdsf.surface import FaceTemplate, Scan

_TEXTURE_SIDE = 384  # about 0.6 mm on the default template; a mean is no sharper than that
_PROJECTION_CENTRE_MM = np.array([0.0, 0.0, -120.0])  # inside the head, behind the nose


def sample_mesh_colors(
    scans: Sequence[Any], quality: pd.DataFrame, meshes: np.ndarray, n_jobs: int | None
) -> list[np.ndarray | None]:
    """Return each scan's RGB at the vertices of its mesh; None if it has no colour or no mesh."""

    def sample_scan(index: int) -> np.ndarray | None:
        if not meshes[index].any():
            return None
        [frame] = list_frames(quality.iloc[[index]])
        colors = load_colored_scan(scans[index]).sample_colors(frame.to_scan(meshes[index]))
        return None if np.isnan(colors).all() else np.nan_to_num(colors, nan=GREY / 255)

    return map_threads(sample_scan, range(len(scans)), n_jobs)


def compute_composites(
    study: Study, analysis: Analysis, n_jobs: int | None, progress: bool
) -> dict[str | None, ColoredScan]:
    """Return the mean face, under the key None, and each class's, with their mean colours.

    Each scan of the checked `study` is sampled through its face mesh, where that was measured.
    Every modelled subject has the same weight. A face whose scans have no colour is omitted.
    """
    subjects, _ = pd.factorize(study.subjects)
    triangles, uv, frames = (
        analysis.template.triangles,
        _project_to_uv(analysis.template),
        study.frames,
    )
    pixels = _TEXTURE_SIDE * np.c_[uv[:, 0], 1 - uv[:, 1], analysis.template.vertices[:, 2]]
    texels = rasterize(pixels, triangles, (_TEXTURE_SIDE, _TEXTURE_SIDE))

    def sample_scan(index: int) -> np.ndarray:
        points = frames[index].to_scan(texels.interpolate(study.meshes[index], triangles))
        colors = load_colored_scan(study.scans[index]).sample_colors(points)
        colors[texels.interpolate(1.0 * study.measured[index], triangles) < 0.5] = np.nan
        return colors

    faces: dict[str | None, np.ndarray] = {None: analysis.face}
    if dimorphism := analysis.dimorphism:
        faces |= {name: dimorphism.face_at(code) for code, name in enumerate(dimorphism.classes)}
    sums = {key: np.zeros((len(texels.weights), 4)) for key in faces}  # weighted RGB, and weight
    [indices] = np.nonzero(analysis.scans["modelled"])
    counts, colorless = np.bincount(subjects[indices]), []
    results = run_jobs(sample_scan, [(k,) for k in indices], n_jobs, use_backend=False)
    results = tqdm(results, "Colours", len(indices), disable=not progress, unit="scan")
    for index, colors in zip(indices, results, strict=True):
        is_known = ~np.isnan(colors[:, 0])
        weighted = np.c_[np.nan_to_num(colors), is_known] / counts[subjects[index]]
        for key in sums.keys() & {None, analysis.classes.iloc[subjects[index]]}:
            sums[key] += weighted
        if not is_known.any():
            colorless.append((study.names[index], "it has no colour"))
    if colorless:
        warnings.warn(f"The mean colours omit:\n{format_problems(colorless)}", stacklevel=2)

    composites = {}
    for key, total in sums.items():
        if total[:, 3].any():
            texture = np.full((*texels.mask.shape, 3), np.nan)
            texture[texels.mask] = total[:, :3] / np.where(total[:, 3:] > 0, total[:, 3:], np.nan)
            composites[key] = _build_composite(faces[key], triangles, uv, texture)
    return composites


def _project_to_uv(template: FaceTemplate) -> np.ndarray:
    """Return each vertex's texture coordinates, by an azimuthal equidistant projection."""
    rays = template.vertices - _PROJECTION_CENTRE_MM
    radii = np.linalg.norm(rays[:, :2], axis=1, keepdims=True).clip(1e-9)
    plane = rays[:, :2] / radii * np.arctan2(radii, rays[:, 2:])
    return 0.01 + 0.98 * (plane - plane.min(axis=0)) / np.ptp(plane, axis=0)


def _build_composite(
    face: np.ndarray, triangles: np.ndarray, uv: np.ndarray, texture: np.ndarray
) -> ColoredScan:
    """Return a textured face; a texel that is NaN takes the colour of the nearest other."""
    from PIL import Image

    nearest = ndimage.distance_transform_edt(np.isnan(texture[..., 0]), None, False, True)
    levels = np.round(255 * texture[tuple(nearest)]).astype(np.uint8)
    Image.fromarray(levels).save(png := io.BytesIO(), "PNG")
    columns, rows = (_TEXTURE_SIDE * np.c_[uv[:, 0], 1 - uv[:, 1]]).astype(int).T
    scan, colors = Scan(face, triangles), levels[rows, columns]
    return ColoredScan(scan, colors, uv=uv[triangles], textures=[png.getvalue()])
