"""Named regions of the face, and the user's own sets of vertices."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from skdsf.surface import FaceTemplate

#: The named regions, which partition the face.
REGIONS = ("forehead", "eyes", "nose", "cheeks", "mouth", "chin", "jaw")
MIN_REGION_VERTICES = 4  # superimposition leaves three points no relief
_SIDE_SIGNS = {"left": 1, "right": -1}

type Region = str | os.PathLike[str] | Sequence[str] | Sequence[int] | np.ndarray


def get_regions(template: FaceTemplate) -> dict[str, np.ndarray]:
    """Return the vertex mask of each of the `REGIONS` that `template` covers.

    The boundaries are lines on the frontal view of the mean face: through the brows, subnasale,
    the mouth's corners and sublabiale.

    Parameters
    ----------
    template : FaceTemplate
        Such as ``study.template``. One without landmarks has no known anatomy, and no regions.

    Returns
    -------
    dict of str to ndarray of bool of shape (n_vertices,)

    Examples
    --------
    >>> from skdsf.surface import face_template
    >>> list(get_regions(face_template()))
    ['forehead', 'eyes', 'nose', 'cheeks', 'mouth', 'chin', 'jaw']
    """
    if not template.landmark_names or not len(template.triangles):
        return {}
    x, y = np.abs(template.vertices[:, 0]), template.vertices[:, 1]
    conditions = {  # in mm from the nose tip; the first that holds applies
        "forehead": y > 46,
        "nose": (y > -14) & (x < np.interp(y, [2, 28], [21, 10])),
        "eyes": (y > 16) & (x < 54),
        "mouth": (y <= -14) & (y > -51) & (x < 31),
        "chin": (y <= -51) & (x < 31),
        "jaw": y < -37,
    }
    names = np.select(list(conditions.values()), list(conditions), "cheeks")
    return {name: names == name for name in REGIONS if name in names}


def select_vertices(region: Region, template: FaceTemplate) -> np.ndarray:
    """Return the vertex mask of a region.

    Parameters
    ----------
    region : str, list of str, array of int or bool, or Path
        One or more of `REGIONS`, each optionally with ``_left`` or ``_right``; ``"face"`` for all
        vertices; vertex indices from 0; a mask; or a text file of indices.
    template : FaceTemplate
        Such as ``study.template``.

    Returns
    -------
    ndarray of bool of shape (n_vertices,)

    Examples
    --------
    >>> from skdsf.surface import face_template
    >>> mask = select_vertices(["cheeks_left", "jaw_left"], face_template())
    >>> bool(face_template().vertices[mask, 0].min() > 0)
    True
    """
    n_vertices = len(template.vertices)
    items = _read_indices(Path(region)) if isinstance(region, os.PathLike) else np.ravel(region)
    if items.dtype.kind == "U":
        mask = np.any([_select_named(name, template) for name in items.tolist()], axis=0)
    elif items.dtype == bool and len(items) == n_vertices:
        mask = items
    elif items.dtype.kind in "iu" and ((items >= 0) & (items < n_vertices)).all():
        mask = np.isin(np.arange(n_vertices), items)
    else:
        raise ValueError(
            f"A region must be names, vertex indices from 0 to {n_vertices - 1}, or a mask of "
            f"{n_vertices} booleans, not {np.array2string(items, threshold=6)}."
        )
    if mask.sum() < MIN_REGION_VERTICES:
        raise ValueError(
            f"A region needs {MIN_REGION_VERTICES} vertices or more, and this has {mask.sum()}."
        )
    return mask


def describe_region(region: Region, template: FaceTemplate) -> str:
    """Return a region's names, or its number of vertices."""
    if not isinstance(region, os.PathLike) and np.asarray(region).dtype.kind == "U":
        return f"the {' and '.join(np.ravel(region))}"
    return f"{select_vertices(region, template).sum():,} chosen vertices"


def _select_named(name: str, template: FaceTemplate) -> np.ndarray:
    regions = {"face": np.ones(len(template.vertices), bool)} | get_regions(template)
    base, separator, side = name.partition("_")
    if base not in regions or (separator and side not in _SIDE_SIGNS):
        raise ValueError(
            f"There is no region {name!r}. This template has {', '.join(regions)}, each optionally "
            "with _left or _right. Or give vertex indices."
        )
    return regions[base] & (template.vertices[:, 0] * _SIDE_SIGNS[side] > 0 if side else True)


def _read_indices(path: Path) -> np.ndarray:
    try:
        return np.array(path.read_text("utf-8-sig").replace(",", " ").split(), int)
    except ValueError, OverflowError:
        raise ValueError(
            f"{path} must hold only vertex indices from 0, separated by spaces, commas or lines."
        ) from None
