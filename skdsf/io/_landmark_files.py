"""The landmarks of one scan, in the files of 3D Slicer and MeshLab."""

import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from numpy.typing import ArrayLike

from skdsf.io.writers import write_atomically

LANDMARK_SUFFIXES = (".mrk.json", ".pp")
# Slicer reads the format's version from this identifier. Nothing is downloaded.
_SLICER_SCHEMA = (
    "https://raw.githubusercontent.com/slicer/slicer/master/Modules/Loadable/Markups/Resources/"
    "Schema/markups-schema-v1.0.3.json#"
)
_HEADER_BYTES = 1024
_LPS_RAS_SIGNS = np.array([-1.0, -1.0, 1.0])

type _Path = str | os.PathLike[str]


def write_landmarks(
    path: _Path, landmarks: Mapping[str, ArrayLike], scan: _Path | None = None
) -> None:
    """Write one scan's landmarks for 3D Slicer or MeshLab, which show them on that scan.

    Parameters
    ----------
    path : str or path-like
        Ends in ``.mrk.json`` for Slicer, or ``.pp`` for MeshLab. The file is replaced atomically.
    landmarks : dict of str to array-like of shape (3,)
        In the scan's own coordinates and unit. One that is NaN is listed, but not placed.
    scan : str or path-like, optional
        The scan's file. Slicer takes a mesh to be in LPS coordinates unless its header says
        ``SPACE=RAS``, and the landmarks are declared to be in the same.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     write_landmarks(f"{directory}/a.pp", {"pronasale": [1, 2, 3]})
    ...     read_landmarks(f"{directory}/a.pp")
    {'pronasale': array([1., 2., 3.])}
    """
    points = {name: np.asarray(point, float).reshape(3) for name, point in landmarks.items()}
    if _get_suffix(path) == ".pp":
        text = _format_picked_points(points)
    else:
        text = _format_markups(points, _get_coordinate_system(scan))
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, "utf-8")


def read_landmarks(path: _Path, scan: _Path | None = None) -> dict[str, np.ndarray]:
    """Read the placed landmarks in a file of 3D Slicer or MeshLab.

    Parameters
    ----------
    path, scan
        As for `write_landmarks`. Slicer's points are converted to the scan's system, LPS or RAS.

    Returns
    -------
    dict of str to ndarray of shape (3,)
        In the scan's own coordinates, as `skdsf.surface.register_face` takes its `guides`.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     write_landmarks(f"{directory}/a.mrk.json", {"nasion": [np.nan] * 3, "stomion": [0, 1, 2]})
    ...     list(read_landmarks(f"{directory}/a.mrk.json"))
    ['stomion']
    """  # noqa: E501
    is_meshlab, data = _get_suffix(path) == ".pp", Path(path).read_bytes()
    points = _iter_picked_points(data) if is_meshlab else _iter_markups(data, scan)
    try:
        items = [(name.strip(), point.reshape(3)) for name, point in points]
    except (ElementTree.ParseError, AttributeError, LookupError, TypeError, ValueError) as error:
        program = "MeshLab" if is_meshlab else "3D Slicer"
        message = f"{os.fspath(path)}: not a list of points from {program} ({error!r})."
        raise ValueError(f"{message} Save it again.") from None
    names = [name for name, _ in items]
    for name, point in items:
        if names.count(name) > 1 or not np.isfinite(point).all():
            raise ValueError(f"{os.fspath(path)}: {name!r} must have one, finite position.")
    return dict(items)


def _get_suffix(path: _Path) -> str:
    name = os.fspath(path)
    if suffix := next((s for s in LANDMARK_SUFFIXES if name.lower().endswith(s)), None):
        return suffix
    raise ValueError(f"{name}: a file of landmarks must end in {' or '.join(LANDMARK_SUFFIXES)}.")


def _get_coordinate_system(scan: _Path | None) -> str:
    """Return the system in which 3D Slicer takes the coordinates of the file `scan` to be."""
    if scan is None or not Path(scan).is_file():
        return "LPS"
    with Path(scan).open("rb") as file:
        return "RAS" if b"SPACE=RAS" in file.read(_HEADER_BYTES) else "LPS"


def _format_markups(points: dict[str, np.ndarray], coordinate_system: str) -> str:
    control_points = [
        {
            "label": name,
            "position": np.nan_to_num(point).tolist(),
            "positionStatus": "undefined" if np.isnan(point).any() else "defined",
        }
        for name, point in points.items()
    ]
    # Without coordinateUnits, Slicer takes the points to be in the unit of the mesh.
    markup = {"type": "Fiducial", "coordinateSystem": coordinate_system}
    document = {"@schema": _SLICER_SCHEMA, "markups": [markup | {"controlPoints": control_points}]}
    return json.dumps(document, indent=2) + "\n"


def _iter_markups(data: bytes, scan: _Path | None) -> Iterator[tuple[str, np.ndarray]]:
    for markup in json.loads(data)["markups"]:
        system = markup.get("coordinateSystem", "LPS")
        if system not in ("LPS", "RAS"):
            raise ValueError(f"coordinateSystem is {system}")
        signs = 1.0 if system == _get_coordinate_system(scan) else _LPS_RAS_SIGNS
        for point in markup.get("controlPoints", []):
            if point.get("positionStatus", "defined") == "defined":
                yield point["label"], signs * np.array(point["position"], float)


def _format_picked_points(points: dict[str, np.ndarray]) -> str:
    root = ElementTree.Element("PickedPoints")
    for name, point in points.items():
        coordinates = dict(zip("xyz", map(str, np.nan_to_num(point).tolist()), strict=True))
        is_active = not np.isnan(point).any()
        ElementTree.SubElement(root, "point", coordinates, active=str(int(is_active)), name=name)
    ElementTree.indent(root, " ")
    return f"<!DOCTYPE PickedPoints>\n{ElementTree.tostring(root, 'unicode')}\n"


def _iter_picked_points(data: bytes) -> Iterator[tuple[str, np.ndarray]]:
    root = ElementTree.fromstring(data)
    if root.tag != "PickedPoints":
        raise ValueError(f"the root element is {root.tag}")
    for point in root.iter("point"):
        if point.get("active", "1") != "0":
            yield point.attrib["name"], np.array([float(point.attrib[axis]) for axis in "xyz"])
