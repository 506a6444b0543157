"""explore.html: one offline page on which a face is turned, and its maps are chosen."""

import base64
import json
import os
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from skdsf.plotting import PLOTLY_CONFIG, SurfaceMap, build_figure_spec
from skdsf.report._html import write_page

_MAX_DATA_BYTES = 9_000_000  # with plotly.js, the page stays under 15 MB
_MAX_INT16 = 32_767


def write_explorer(
    path: str | os.PathLike[str],
    maps: Iterable[SurfaceMap],
    triangles: ArrayLike,
    *,
    title: str = "Face shape",
) -> None:
    """Write a page on which to turn a face, choose a map, slide its shape and hover for values.

    It is one file of under 15 MB, which includes plotly.js and makes no request.

    Parameters
    ----------
    path : str or path-like
        The file is replaced atomically.
    maps : iterable of SurfaceMap
        The entries of the menu. The page counts any that exceed the size limit and are omitted.
    triangles : array-like of shape (n_triangles, 3)
        Those of every map's meshes.
    title : str, default="Face shape"

    Examples
    --------
    >>> import tempfile
    >>> from skdsf.surface import face_template
    >>> face = face_template()
    >>> depth = SurfaceMap("depth", face.vertices, face.vertices[:, 2], "mm")
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     write_explorer(f"{directory}/explore.html", [depth], face.triangles)
    """
    from plotly.offline import get_plotlyjs

    corners = np.asarray(triangles, np.uint32).T
    topology = _encode_json(dict(zip("ijk", corners, strict=True)))
    entries: list[str] = []
    names, labels, n_bytes, n_omitted = [], [title], len(topology), 0
    for surface_map in maps:
        if corners.max() >= len(surface_map.values):
            raise ValueError(f"triangles index more vertices than {surface_map.name!r} has.")
        entry = _encode_map(surface_map)
        if entries and n_bytes + len(entry) > _MAX_DATA_BYTES:
            n_omitted += 1
            continue
        names.append(surface_map.name)
        labels += [surface_map.name, surface_map.value_label, surface_map.position_label]
        entries.append(entry)
        n_bytes += len(entry)
    if not entries:
        raise ValueError("maps is empty.")
    data = f'{{"topology":{topology},"config":{_encode_json(PLOTLY_CONFIG)},'
    data += f'"maps":[{",".join(entries)}]}}'
    context = {"title": title, "names": names, "n_omitted": n_omitted, "labels": str(labels)}
    write_page(path, "explorer.html", data=data, plotly=get_plotlyjs(), **context)


def _encode_map(surface_map: SurfaceMap) -> str:
    step = np.abs(surface_map.meshes).max() / _MAX_INT16 or 1.0  # about 0.004 mm
    return _encode_json(
        build_figure_spec(surface_map)
        | {
            "meshes": np.round(surface_map.meshes / step).astype(np.int16).swapaxes(1, 2),
            "step": step,
            "positions": surface_map.positions.tolist(),
            "positionLabel": str(surface_map.position_label),
            "start": surface_map.start,
            "alpha": None if surface_map.p_values is None else surface_map.alpha,
        }
    )


def _encode_json(value: Any) -> str:
    """Return JSON that cannot end a script element, with arrays in Base64."""

    def encode_array(array: np.ndarray) -> dict[str, Any]:
        data = base64.b64encode(array.astype(array.dtype.newbyteorder("<")).tobytes()).decode()
        return {"dtype": array.dtype.name, "shape": array.shape, "base64": data}

    return json.dumps(value, default=encode_array, separators=(",", ":")).replace("<", r"\u003c")
