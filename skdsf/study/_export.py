"""Export of a study's curves, fields, meshes or landmarks for other programs."""

import copy
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from tqdm.auto import trange

from skdsf.extraction import Cache, CacheLocation
from skdsf.feature_extraction import MODES, DSFTransformer, RadialCurveExtractor
from skdsf.io import (
    LANDMARK_SUFFIXES,
    OutputTransaction,
    check_export,
    check_outputs,
    write_csv,
    write_features,
)
from skdsf.study._export_directory import (
    INDEX_NAME,
    check_unedited,
    iter_exported_files,
    list_file_names,
    stage_landmarks,
    stage_meshes,
)
from skdsf.study._study import Study
from skdsf.surface import (
    FaceTemplate,
    TemplateLike,
    compute_measurements,
    place_measured_landmarks,
    resolve_template,
)

_FIELD_MODES = {"fields": MODES} | {mode: (mode,) for mode in MODES}
CURVE_FEATURES = ("curves", *_FIELD_MODES)
MESH_FEATURES = ("mesh", "landmarks", "distances")
_BATCH_SIZE = 64  # 20 MB of fields on the default grid


def extract(
    study: Study,
    path: str | os.PathLike[str],
    features: str = "curves",
    *,
    extractor: RadialCurveExtractor | None = None,
    template: TemplateLike = None,
    landmarks: Mapping[str, ArrayLike] | None = None,
    file_format: str | None = None,
    memory: CacheLocation = None,
    n_jobs: int | None = None,
    progress: bool = False,
) -> tuple[int, ...]:
    """Check a study's scans, and write their features for R, MATLAB, Python or a spreadsheet.

    No labels are used. Estimated landmarks, and the distances to them, are missing values. Any
    exclusions are listed beside the output, in ``PATH.excluded.csv``. The format's limits and the
    output paths are checked before any scan is measured.

    Parameters
    ----------
    study : Study
        Such as ``load_scans(folder, target=None)``.
    path : str or path-like
        A file for `skdsf.io.write_features` or a directory with a file for each scan: its mesh as
        PLY, or its landmarks in its own coordinates and unit. A previous export is replaced as a
        whole, but an input of `study` or an edited file of landmarks never is. A directory of
        meshes must be outside the scan directory.
    features : str, default="curves"
        "curves"; "fields", or one of "avg", "sym", "grad" and "spat"; "mesh"; "landmarks"; or the
        "distances", angles and ratios of those.
    extractor : RadialCurveExtractor, optional
        The grid of the curves and fields.
    template : {"face", "full"}, path or Scan, optional
        The face mesh, instead of the study's.
    landmarks : dict of str to array-like of shape (3,), optional
        Additional landmarks, each placed once on `skdsf.surface.face_template`.
    file_format : {"mrk.json", "pp"}, optional
        Of a directory of landmarks: for 3D Slicer, which is the default, or for MeshLab.
    memory, n_jobs, progress
        As for `Study.check`.

    Returns
    -------
    tuple of int
        The shape of the values that were written, with scans first.

    Examples
    --------
    >>> from skdsf.datasets import make_faces
    >>> study = Study(make_faces(2, random_state=0).scans)
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     extract(study, f"{directory}/landmarks.tps", "landmarks")
    (2, 20, 3)
    """
    path, slicer = Path(path), extractor or RadialCurveExtractor()
    if (template := template or getattr(extractor, "template", None)) is not None:
        study = copy.copy(study)
        study.template, study.inputs = (
            resolve_template(template),
            study.inputs.add_files(template=template),
        )
    check_extraction(study, path, features, slicer, landmarks, file_format)
    extractor = slicer if features in CURVE_FEATURES else extractor
    measured = study.measure(extractor, memory=memory, n_jobs=n_jobs, progress=progress)
    template, scan_names, excluded = measured.template, measured.names, measured.excluded
    path.parent.mkdir(parents=True, exist_ok=True)
    values: Any = measured.curves if features in CURVE_FEATURES else measured.meshes
    details: dict[str, Any] = {}
    if features == "mesh":
        details = {"triangles": template.triangles, "measured": measured.measured}
    elif features in MESH_FEATURES:
        mask = measured.measured
        values, details["names"] = _compute_landmarks(values, mask, template, features, landmarks)
    elif features != "curves":
        cache = Cache(memory, retain=False)  # each field is used once
        steps = [DSFTransformer(m, memory=cache, n_jobs=n_jobs) for m in _FIELD_MODES[features]]
        # Fields are as large as the curves, so they are spooled until the curves are freed.
        with tempfile.TemporaryFile(dir=path.parent) as spool:
            details["names"] = _write_fields(spool, values, steps, progress)
            del measured, values
            study.clear_cache()
            spool.seek(0)
            values = np.fromfile(spool, np.float32).reshape(len(scan_names), -1)

    primary, *previous = _list_previous_export(path, template)
    with OutputTransaction(primary, previous, study.inputs) as transaction:
        if not is_directory_path(path):
            write_features(transaction.stage(path), values, scan_names, **details)
        elif features == "mesh":
            stage_meshes(transaction, path, measured)
        else:
            stage_landmarks(transaction, path, measured, _get_suffix(file_format), landmarks)
        stage_exclusions(transaction, path, excluded)
    return values.shape


def check_extraction(
    study: Study,
    path: Path,
    features: str,
    slicer: RadialCurveExtractor,
    landmarks: Mapping[str, ArrayLike] | None,
    file_format: str | None = None,
) -> list[Path]:
    """Validate the arguments of `extract` without opening a scan, and return its output paths."""
    if features not in CURVE_FEATURES + MESH_FEATURES:
        raise ValueError(
            f"features must be one of {CURVE_FEATURES + MESH_FEATURES}, not {features!r}."
        )
    if landmarks and features != "landmarks":
        raise ValueError(f"landmarks is set, but the features are {features}, not landmarks.")
    if file_format and not (features == "landmarks" and is_directory_path(path)):
        raise ValueError("file_format (--format) applies only to a directory of landmarks.")
    if features == "mesh" and not len(study.template.triangles):
        raise ValueError("The study has landmarks, and no meshes to export.")
    paths = _list_previous_export(path, study.template)
    shape = _get_feature_shape(study.template, features, slicer, landmarks)
    if not is_directory_path(path):
        check_export(path, (len(study.scans), *shape))
    elif features == "mesh":
        paths += [path / name for name in list_file_names(study.names, ".ply")]
    elif features == "landmarks" and not study.registered:
        files = [path / name for name in list_file_names(study.names, _get_suffix(file_format))]
        check_unedited(files, paths)
        paths += files
    else:
        raise ValueError(
            f"{path}: only meshes, and landmarks on original scans, go to a directory. Name a "
            "file, such as f.rds."
        )
    check_outputs(paths, study.inputs)
    return paths


def is_directory_path(path: Path) -> bool:
    """Return whether an output path names a directory instead of a file."""
    return path.is_dir() or not path.suffix


def get_exclusions_path(output: Path) -> Path:
    """Return the path of the table of scans that were excluded from `output`."""
    output = output.resolve() if output.is_dir() else output  # "." has no name to add a suffix to
    return output.with_name(f"{output.name}.excluded.csv")


def stage_exclusions(transaction: OutputTransaction, output: Path, excluded: pd.DataFrame) -> None:
    """Write the exclusions of `output`, if there are any."""
    if len(excluded):
        write_csv(transaction.stage(get_exclusions_path(output)), excluded[["name", "reason"]])


def _list_previous_export(path: Path, template: FaceTemplate) -> list[Path]:
    """Return the paths that a previous export to `path` may have written, the primary first."""
    if not is_directory_path(path):
        return [path, get_exclusions_path(path)]
    return [path / INDEX_NAME, get_exclusions_path(path), *iter_exported_files(path, template)]


def _get_suffix(file_format: str | None) -> str:
    suffix = f".{file_format or 'mrk.json'}"
    if suffix not in LANDMARK_SUFFIXES:
        raise ValueError(f"file_format must be 'mrk.json' or 'pp', not {file_format!r}.")
    return suffix


def _get_feature_shape(
    template: FaceTemplate,
    features: str,
    slicer: RadialCurveExtractor,
    landmarks: Mapping[str, ArrayLike] | None,
) -> tuple[int, ...]:
    """Return the shape of one scan's features."""
    if features == "mesh":
        return template.vertices.shape
    if features in MESH_FEATURES:
        meshes, mask = template.vertices[None], np.ones((1, len(template.vertices)), bool)
        return _compute_landmarks(meshes, mask, template, features, landmarks)[0].shape[1:]
    slicer.build_measure()  # validates the grid
    if features == "curves":
        return slicer.n_curves, slicer.n_points, 3
    return (len(_FIELD_MODES[features]) * slicer.n_curves * (slicer.n_points - 1),)


def _compute_landmarks(
    meshes: np.ndarray,
    measured: np.ndarray,
    template: FaceTemplate,
    features: str,
    extra: Mapping[str, ArrayLike] | None,
) -> tuple[np.ndarray, list[str]]:
    """Return the landmarks or their distances, with scans first, and their names."""
    if features == "distances":
        by_name = compute_measurements(meshes, measured, template=template)
    else:
        by_name = place_measured_landmarks(meshes, measured, template, extra)
    if not by_name:
        raise ValueError(f"The study has no {features}: none of its landmarks is recognised.")
    return np.stack(list(by_name.values()), axis=1).astype(np.float32), list(by_name)


def _write_fields(
    file: IO[bytes], curves: np.ndarray, steps: list[DSFTransformer], progress: bool
) -> list[str]:
    """Write the concatenated fields of each face to `file`, and return the feature names."""
    names = [name for step in steps for name in step.fit(curves).get_feature_names_out()]
    for start in trange(0, len(curves), _BATCH_SIZE, desc="Fields", disable=not progress):
        batch = curves[start : start + _BATCH_SIZE]
        file.write(np.hstack([step.transform(batch) for step in steps]).tobytes())
    return names
