"""The mesh, curves and quality metrics of each scan, from one pass over the files."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.spatial.transform import Rotation
from sklearn.base import clone
from tqdm.auto import tqdm

from skdsf.extraction import (
    CacheLocation,
    Measure,
    compute_hash,
    get_error,
    measure_scans,
    shorten_digest,
)
from skdsf.feature_extraction import (
    FaceMeshExtractor,
    RadialCurveExtractor,
    ScanExtractor,
    compute_size,
    get_core_weights,
)
from skdsf.study._registered import RegisteredMesh
from skdsf.surface import (
    Capture,
    FaceFrame,
    FaceTemplate,
    Scan,
    check_unit,
    crop_scan,
    measure_capture,
)

POSE_COLUMNS = [
    *(f"{vector}_{axis}" for vector in ("tip", "forward", "up") for axis in "xyz"),
    *("yaw", "pitch", "roll", "mm_per_unit", "residual_mm"),
]
AXIS_COLUMNS = [f"{vector}_{axis}" for vector in ("forward", "up") for axis in "xyz"]
CURVE_COLUMNS = ["filled", "missing"]
# The metrics that need the scan, and that an exported mesh therefore carries.
SCAN_METRICS = [*POSE_COLUMNS, "unexplained", "mesh_residual_mm", *Capture._fields, "cropped"]


class Settings(NamedTuple):
    """Every parameter that the measurements of a scan depend on."""

    template: FaceTemplate
    mm_per_unit: float | None = None
    mesh_radius: float | None = None
    refine: bool = True
    curve_extractor: RadialCurveExtractor | None = None

    def apply_extractor(self, extractor: ScanExtractor) -> Settings:
        """Return the settings of `extractor`, with this template and unit as its defaults.

        Meshes beside curves are not cropped, so that the audit sees the scans' full extent.
        """
        unit = (
            self.mm_per_unit if extractor.mm_per_unit is None else check_unit(extractor.mm_per_unit)
        )
        if isinstance(extractor, FaceMeshExtractor):
            mesh = extractor.build_measure().keywords
            template = self.template if extractor.template is None else mesh["template"]
            return Settings(template, unit, mesh["radius"], mesh["refine"])
        settings = Settings(self.template, unit, None, self.refine)
        if isinstance(extractor, RadialCurveExtractor):
            return settings._replace(curve_extractor=clone(extractor).set_params(mm_per_unit=unit))
        return settings

    @property
    def mesh_extractor(self) -> FaceMeshExtractor:
        """The extractor of the meshes."""
        template, unit, radius, refine, _ = self
        return FaceMeshExtractor(template=template, refine=refine, radius=radius, mm_per_unit=unit)

    @property
    def mesh_key(self) -> str:
        """A hash of the settings that the meshes depend on."""
        return self.mesh_extractor.compute_settings_key()

    @property
    def key(self) -> str:
        """A hash of all the settings."""
        extractor = self.curve_extractor
        return compute_hash(self.mesh_key, extractor and extractor.build_measure().keywords)


class Inspection(NamedTuple):
    """Each scan's metrics, mesh and curves. An array holds zeros where its measure failed."""

    metrics: pd.DataFrame
    meshes: np.ndarray
    measured: np.ndarray
    curves: np.ndarray | None

    def drop_curves(self) -> Inspection:
        """Return the inspection as it would be if no curves had been extracted."""
        metrics = self.metrics.drop(columns=[*CURVE_COLUMNS, "curve_error"], errors="ignore")
        return self._replace(metrics=metrics, curves=None)


def inspect_scans(
    scans: Sequence[Any],
    settings: Settings,
    memory: CacheLocation,
    n_jobs: int | None,
    progress: bool,
    mesh_inspection: Inspection | None = None,
) -> Inspection:
    """Measure each scan with `settings`, reusing the meshes of `mesh_inspection` if it is given."""
    template, unit, radius, _, extractor = settings
    if isinstance(scans[0], RegisteredMesh):
        return _inspect_registered(scans, settings, mesh_inspection)
    if unit and all(getattr(scan, "mm_per_unit", None) not in (None, unit) for scan in scans):
        raise ValueError(
            f"mm_per_unit is {unit:g}, but the quality table gives every scan another unit. "
            "Run the check again with this mm_per_unit (--mm-per-unit), or omit it."
        )
    measures: dict[str, Measure] = {}
    curves = None
    if extractor is not None:
        measures["curves"] = extractor.build_measure()
        curves = np.zeros((len(scans), extractor.n_curves, extractor.n_points, 3), np.float32)
    if mesh_inspection is None:
        measures["mesh"] = settings.mesh_extractor.build_measure()
        measures["capture"] = functools.partial(_measure_cropped_capture, radius=radius)
        rows: list[dict] = [{} for _ in scans]
        meshes = np.zeros((len(scans), *template.vertices.shape), np.float32)
        measured = np.zeros(meshes.shape[:2], bool)
    elif extractor is None:
        return mesh_inspection
    else:
        rows = mesh_inspection.metrics.to_dict("records")
        meshes, measured = mesh_inspection.meshes, mesh_inspection.measured

    results = measure_scans(scans, list(measures.values()), unit, memory, n_jobs)
    for index, result in tqdm(results, "Checking", len(scans), disable=not progress, unit="scan"):
        row, records = rows[index], dict(zip(measures, result.records, strict=True))
        if curves is not None:
            row["curve_error"] = get_error(records["curves"])
            if not row["curve_error"]:
                curves[index] = records["curves"]["points"]
                row |= {name: float(records["curves"][name]) for name in CURVE_COLUMNS}
        if mesh_inspection is not None:
            continue
        mesh, capture = records["mesh"], records["capture"]
        row["error"] = get_error(mesh) or get_error(capture)
        row["excluded"] = bool(getattr(scans[index], "exclusion", None))
        row["cropped"] = radius is not None
        row["content"] = result.digest and shorten_digest(result.digest)
        if frame := result.frame:
            row |= _describe_pose(frame)
        if not get_error(mesh):
            meshes[index], measured[index] = mesh["points"], mesh["measured"]
            row |= _describe_mesh(mesh["points"], mesh["measured"], template)
            row["unexplained"] = float(mesh["unexplained"])
            row["mesh_residual_mm"] = float(mesh["residual"])
        if not get_error(capture):
            row |= {name: value.item() for name, value in capture.items()}
    return Inspection(pd.DataFrame(rows), meshes, measured, curves)


def list_frames(quality: pd.DataFrame) -> list[FaceFrame]:
    """Return the frame in each row of a quality table."""
    poses = quality[[*POSE_COLUMNS[:9], "mm_per_unit"]].to_numpy(float)
    return [FaceFrame(pose[:3], pose[3:6], pose[6:9], pose[9]) for pose in poses]


def _inspect_registered(
    scans: Sequence[RegisteredMesh], settings: Settings, previous: Inspection | None
) -> Inspection:
    template = next((scan.template for scan in scans if scan.template), settings.template)
    if settings.curve_extractor or settings.mesh_radius or not settings.refine:
        raise ValueError(
            "Radial curves, radius (--radius) and models of an earlier registration need the "
            "original scans, but these meshes are registered (--registered)."
        )
    if settings.template != template:
        raise ValueError(f"The meshes were registered with {template}, not {settings.template}.")
    if previous is not None:
        return previous
    meshes = np.zeros((len(scans), *template.vertices.shape), np.float32)
    measured, rows = np.zeros(meshes.shape[:2], bool), []
    for index, scan in enumerate(scans):
        row = {"error": scan.error, "excluded": False, "cropped": False}
        if not scan.error:
            meshes[index], measured[index] = scan.points, scan.measured
            row |= {name: scan.metrics[name] for name in SCAN_METRICS if name in scan.metrics}
            row |= _describe_mesh(meshes[index], measured[index], template)
        rows.append(row)
    return Inspection(pd.DataFrame(rows), meshes, measured, None)


def _describe_mesh(mesh: np.ndarray, measured: np.ndarray, template: FaceTemplate) -> dict:
    """Return the size of a mesh, and the estimated fractions of it and of its central face."""
    return {
        "size": compute_size(mesh, measured, template),
        "estimated": float(np.average(~measured, weights=template.areas)),
        "core_estimated": float(np.average(~measured, weights=get_core_weights(template))),
    }


def _measure_cropped_capture(scan: Scan, radius: float | None) -> dict[str, Any]:
    assert scan.frame is not None
    cropped = scan if radius is None else crop_scan(scan, scan.frame, radius)
    return measure_capture(cropped, scan.frame)._asdict()


def _describe_pose(frame: FaceFrame) -> dict[str, float]:
    # A tiny extra rotation avoids gimbal lock for a face that looks exactly along an axis.
    rotation = Rotation.from_matrix(frame.axes.T) * Rotation.from_rotvec([1e-6, 0, 0])
    angles = rotation.as_euler("YXZ", degrees=True).round(2) + 0.0  # adding 0 converts -0 to 0
    vectors = np.concatenate([frame.nose_tip, frame.forward, frame.up, angles])
    return dict(zip(POSE_COLUMNS, [*vectors, frame.mm_per_unit, frame.residual], strict=True))
