"""Scaling of scans that have no true scale, so that every face has the template's size."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from skdsf.extraction import (
    CacheLocation,
    get_error,
    measure_scans,
    read_source,
    resolve_source,
)
from skdsf.feature_extraction import FaceMeshExtractor, compute_size
from skdsf.geometry import centroid_size
from skdsf.surface import FaceTemplate, ScanError

_SCAN_RADII_MM = (70.0, 150.0)  # median distance from the centre, for a face or head and a bust


def rescale_scans(
    scans: Sequence[Any],
    template: FaceTemplate,
    mm_per_unit: float | None,
    memory: CacheLocation,
    n_jobs: int | None,
) -> list[Any]:
    """Return `scans` with frames that give each face the template's size, where one is found."""
    measures = [FaceMeshExtractor(template=template).build_measure()]
    template_size, rescaled = centroid_size(template.vertices, template.areas), list(scans)
    for index, result in list(measure_scans(scans, measures, mm_per_unit, memory, n_jobs)):
        scan = scans[index]
        for unit in _estimate_units(scan) if get_error(result.records[0]) else ():
            ((_, result),) = measure_scans([scan], measures, unit, memory, 1)
            if not get_error(result.records[0]):
                break
        if result.frame and not get_error(result.records[0]):
            (mesh,) = result.records
            factor = template_size / compute_size(mesh["points"], mesh["measured"], template)
            frame = replace(result.frame, mm_per_unit=float(factor * result.frame.mm_per_unit))
            rescaled[index] = replace(resolve_source(scan), frame=frame, nose_tip=None)
    return rescaled


def _estimate_units(scan: Any) -> list[float]:
    """Return the values of mm_per_unit at which `scan` is as large as a face, or as a bust."""
    try:
        vertices = read_source(resolve_source(scan)).load().vertices
    except ScanError:  # the measurement reports it
        return []
    radius = np.median(np.linalg.norm(vertices - np.median(vertices, axis=0), axis=1))
    return [float(radius_mm / radius) for radius_mm in _SCAN_RADII_MM if radius > 0]
