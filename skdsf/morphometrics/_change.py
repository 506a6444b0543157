"""The change between two scans of one person."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from skdsf.extraction import CacheLocation, get_error, get_scan_name, measure_scans
from skdsf.feature_extraction import FaceMeshExtractor
from skdsf.io import Inputs
from skdsf.morphometrics._regions import Region, describe_region, get_regions, select_vertices
from skdsf.morphometrics._surface_comparison import (
    Comparison,
    FaceSurface,
    compare_surfaces,
    compute_volumes,
    estimate_stable_sd,
    find_border,
    measure_dissimilarity,
)
from skdsf.surface import (
    FaceTemplate,
    Scan,
    ScanError,
    TemplateLike,
    downsample_surface,
    place_measured_landmarks,
    resolve_template,
)

_ALPHA = 0.05  # the chance that noise exceeds the limit anywhere on the face
_MIN_AREA_FRACTION = 0.02  # of the face, to superimpose on
_MIN_SHARED_FRACTION = 0.25  # of the face, to be measured in both scans
# Two faces are of different people if both results of `measure_dissimilarity` exceed these.
_MAX_SURFACE_MM, _MAX_RELIEF_MM = 0.55, 0.10
_MIN_NOISE_MM = 0.02  # remeshing alone moves a surface by this much
_MAX_STABLE_SD_MM = 0.5  # above the noise of a scanner that is fit for this purpose
_MIN_BORDER_MM, _MIN_BORDER_VERTICES = 0.5, 5  # of a change that is cut off by a border
_MAX_UNMEASURED_FRACTION = 0.03  # of the face, in one scan alone
_PAIRED_REGIONS = ("eyes", "cheeks", "jaw")


@dataclass(frozen=True, eq=False, repr=False)
class Change:
    """The result of `measure_change`, in mm and in the frame of the first scan's face.

    Attributes
    ----------
    map : DataFrame
        For each vertex: its ``x``, ``y`` and ``z`` on the first scan; ``change_mm``, outwards;
        whether it is ``measured`` in both scans; and ``limit_mm``, the smallest change there that
        noise does not explain, corrected over the face.
    regions : DataFrame
        For each ``region``: ``mean_change_mm``, the net ``volume_ml``, and the fractions of its
        area that are measured, and changed beyond the limit. ``face`` is the whole.
    landmarks : DataFrame
        Each ``landmark``'s displacement ``dx``, ``dy``, ``dz`` and ``distance_mm``. Along the
        surface it is only as accurate as the registration.
    detection_limit_mm : float
        The median of ``limit_mm``.
    after : ndarray of shape (n_vertices, 3)
        The points of the second scan that `map` measures to.
    names : tuple of str
        The two scans.
    superimposition : str
        What they were superimposed on.
    findings : list of str
        The caveats on the result.
    template : FaceTemplate
        The mesh whose vertices `map` has.
    inputs : Inputs
        The files that no output may replace.

    Examples
    --------
    >>> from skdsf.datasets import make_faces
    >>> scan = make_faces(1, random_state=0).scans[0]
    >>> measure_change(scan, scan).regions["region"].tolist()[:4]
    ['face', 'forehead', 'eyes', 'nose']
    """

    map: pd.DataFrame
    regions: pd.DataFrame
    landmarks: pd.DataFrame
    detection_limit_mm: float
    after: np.ndarray
    names: tuple[str, str]
    superimposition: str
    findings: list[str]
    template: FaceTemplate
    inputs: Inputs

    def __repr__(self) -> str:
        face = self.regions.iloc[0]
        return (
            f"<Change of {face['volume_ml']:+z.2f} ml. {face['changed_fraction']:.0%} of the face "
            f"changed beyond the detection limit, about {self.detection_limit_mm:.2f} mm>"
        )


def measure_change(
    before: Any,
    after: Any,
    *,
    superimpose_on: Region | None = None,
    same_person: bool = False,
    template: TemplateLike = None,
    mm_per_unit: float | None = None,
    memory: CacheLocation = None,
    n_jobs: int | None = None,
) -> Change:
    """Measure where, and by how much, one person's face changed between two scans.

    The second scan is moved rigidly onto the skin that did not change. The change is then the
    distance between the two scans' own surfaces, along the normal at each vertex of the face mesh.

    Parameters
    ----------
    before, after : path, Scan or trimesh object
        Meshes or point clouds, in any poses.
    superimpose_on : str, list of str, array of int or bool, or Path, optional
        The region that is known not to have changed, as for `select_vertices`, such as
        ``["forehead", "nose"]``. By default, the 40% or more of the face that changed least.
    same_person : bool, default=False
        Skip the check that the scans are of one person, which years of growth can also fail.
    template, mm_per_unit, memory, n_jobs
        As for `FaceMeshExtractor`. ``template="full"`` includes the sides of the face and the jaw.

    Returns
    -------
    Change
        Write it out with `skdsf.report.write_change`.

    Raises
    ------
    ScanError
        If a scan cannot be used.
    ValueError
        If the scans look like two different people, or have too little of the face in common.

    Examples
    --------
    >>> from skdsf.datasets import make_faces
    >>> faces = make_faces(1, random_state=0)
    >>> scan, frame = faces.scans[0], faces.frames[0]
    >>> points = frame.to_face(scan.vertices)
    >>> squares = np.square(points - [35, -10, -30]).sum(axis=1)
    >>> points[:, 2] += 4 * np.exp(-squares / 300)
    >>> regions = measure_change(scan, Scan(points, scan.triangles)).regions.set_index("region")
    >>> regions["volume_ml"][["cheeks_left", "cheeks_right"]].gt(1).tolist()
    [True, False]
    """
    template, scans = resolve_template(template), [before, after]
    region = select_vertices("face" if superimpose_on is None else superimpose_on, template)
    names = get_scan_name(before, 0), get_scan_name(after, 1)
    measures = [
        FaceMeshExtractor(template=template).build_measure(),
        functools.partial(_sample_scan),
    ]
    surfaces = {}
    for index, result in measure_scans(scans, measures, mm_per_unit, memory, n_jobs):
        mesh, samples = result.records
        if error := get_error(mesh) or get_error(samples):
            raise ScanError(names[index], error)
        surfaces[index] = FaceSurface(
            mesh["points"].astype(float), mesh["measured"], samples["points"]
        )
    first, second = surfaces[0], surfaces[1]
    _check_overlap(first.measured & second.measured, region, names, template)
    if not same_person:
        _check_identity(first, second, names, template)

    comparison = compare_surfaces(first, second, template, region)
    distances, is_measured = comparison.distances, np.isfinite(comparison.distances)
    noise = max(estimate_stable_sd(distances[region & is_measured]), _MIN_NOISE_MM)
    limits = stats.norm.isf(_ALPHA / 2 / is_measured.sum()) * np.hypot(comparison.errors, noise)
    table = pd.DataFrame(comparison.vertices, columns=["x", "y", "z"])
    table = table.assign(change_mm=distances, measured=is_measured, limit_mm=limits)
    stable = "the skin that changed least"
    return Change(
        map=table,
        regions=_summarise_regions(table, compute_volumes(comparison, template), template),
        landmarks=_measure_landmarks(first, second, comparison, template),
        detection_limit_mm=float(np.nanmedian(limits)),
        after=comparison.vertices + np.nan_to_num(distances)[:, None] * comparison.normals,
        names=names,
        superimposition=stable
        if superimpose_on is None
        else describe_region(superimpose_on, template),
        findings=_list_findings(table, noise, first.measured | second.measured, template),
        template=template,
        inputs=Inputs.from_scans(scans),
    )


def _sample_scan(scan: Scan) -> dict[str, np.ndarray]:
    assert scan.frame is not None
    return {"points": downsample_surface(scan.frame.to_face(scan.vertices), scan.triangles)}


def _check_overlap(
    is_shared: np.ndarray, region: np.ndarray, names: tuple[str, str], template: FaceTemplate
) -> None:
    if (fraction := template.areas @ is_shared) < _MIN_SHARED_FRACTION:
        raise ValueError(
            f"Only {fraction:.0%} of the face is measured in both {names[0]} and {names[1]}, and "
            f"the minimum is {_MIN_SHARED_FRACTION:.0%}. Use scans that cover the same part of it."
        )
    if (fraction := template.areas @ (is_shared & region)) < _MIN_AREA_FRACTION:
        raise ValueError(
            f"Within superimpose_on (--superimpose-on), both scans cover {fraction:.1%} "
            f"of the face, and the minimum is {_MIN_AREA_FRACTION:.0%}. Choose a larger region."
        )


def _check_identity(
    first: FaceSurface, second: FaceSurface, names: tuple[str, str], template: FaceTemplate
) -> None:
    surface_mm, relief_mm = measure_dissimilarity(first, second, template)
    if surface_mm > _MAX_SURFACE_MM and relief_mm > _MAX_RELIEF_MM:
        raise ValueError(
            f"{names[0]} and {names[1]} look like two different people: at equal size, their most "
            f"similar parts differ by {surface_mm:.2f} mm, and the maximum is {_MAX_SURFACE_MM} "
            "mm. Check the files. If they are of one person, such as after years of growth, pass "
            "same_person=True (--same-person)."
        )


def _summarise_regions(
    table: pd.DataFrame, volumes: np.ndarray, template: FaceTemplate
) -> pd.DataFrame:
    regions = {"face": np.ones(len(table), bool)} | get_regions(template)
    for name in filter(regions.__contains__, _PAIRED_REGIONS):
        for side, sign in ("left", 1), ("right", -1):
            regions[f"{name}_{side}"] = regions[name] & (sign * template.vertices[:, 0] > 0)
    regions = {name: mask for name, mask in regions.items() if mask.any()}
    masks = np.array(list(regions.values()))
    weights = masks * template.areas * table["measured"].to_numpy()
    totals = np.where(weights.any(axis=1), weights.sum(axis=1), np.nan)
    return pd.DataFrame(
        {
            "region": list(regions),
            "mean_change_mm": weights @ table["change_mm"].fillna(0) / totals,
            "volume_ml": np.where(np.isnan(totals), np.nan, masks @ volumes / 1000),
            "measured_fraction": weights.sum(axis=1) / (masks @ template.areas),
            "changed_fraction": weights @ (table["change_mm"].abs() > table["limit_mm"]) / totals,
        }
    )


def _measure_landmarks(
    first: FaceSurface, second: FaceSurface, comparison: Comparison, template: FaceTemplate
) -> pd.DataFrame:
    offsets = comparison.after_mesh - first.mesh
    landmarks = place_measured_landmarks(offsets, first.measured & second.measured, template)
    displacements = np.reshape(list(landmarks.values()), (-1, 3))
    table = pd.DataFrame(displacements, columns=["dx", "dy", "dz"])
    table.insert(0, "landmark", list(landmarks))
    return table.assign(distance_mm=np.linalg.norm(displacements, axis=1))


def _list_findings(
    table: pd.DataFrame, noise: float, is_in_either: np.ndarray, template: FaceTemplate
) -> list[str]:
    findings, is_measured = [], table["measured"].to_numpy()
    if noise > _MAX_STABLE_SD_MM:
        findings.append(
            f"Even the skin that the scans are superimposed on differs by {noise:.1f} mm, through "
            "growth, expression or noise, and the detection limit includes that. If a region is "
            "known to be stable, name it with superimpose_on (--superimpose-on)."
        )
    if (fraction := template.areas @ (is_in_either & ~is_measured)) > _MAX_UNMEASURED_FRACTION:
        findings.append(
            f"{fraction:.0%} of the face is measured in only one scan, because of a hole, the "
            "scan's edge, or something that covers it. The volumes leave it out."
        )
    is_changed = table["change_mm"].abs() > table["limit_mm"].clip(lower=_MIN_BORDER_MM)
    if (is_changed & find_border(is_measured, template)).sum() >= _MIN_BORDER_VERTICES:
        advice = ' To reach further, pass template="full" (--template full).'
        findings.append(
            "The change reaches the edge of the measured area, so the volumes are of a part of it."
            + advice * (template == resolve_template("face"))
        )
    return findings
