"""A face that can be turned, with a map and a slider, as a plotly figure."""

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.colors import to_hex
from numpy.typing import ArrayLike

from skdsf.plotting import _render
from skdsf.plotting._canvas import SEQUENTIAL_CMAP

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_N_SLIDER_STEPS = 21
_N_COLOR_STOPS = 17
_MARKUP = re.compile(r"[<>&%$]")  # of plotly's tags, entities, templates and MathJax
_MATTE = {"ambient": 0.4, "diffuse": 0.6, "specular": 0, "roughness": 1, "fresnel": 0}
# plotly's default epsilons would zero the normals of small triangles.
_LIGHTING = _MATTE | {"vertexnormalsepsilon": 0, "facenormalsepsilon": 0}
#: Without a logo, and without any button that opens a connection.
PLOTLY_CONFIG = {
    "displaylogo": False,
    "responsive": True,
    "modeBarButtons": [["toImage", "resetCameraLastSave3d"]],
}


@dataclass(frozen=True, eq=False, repr=False)
class SurfaceMap:
    """Values on a face, and the shapes that a slider moves the face through.

    Parameters
    ----------
    name : str
        The map's entry in a menu.
    meshes : array-like of shape (n_vertices, 3) or (n_positions, n_vertices, 3)
        The face in mm, looking along +z, at each of `positions`. It is interpolated linearly.
    values : array-like of shape (n_vertices,)
        Drawn as colours. NaN is grey.
    value_label : str
        What the values are, with their unit.
    p_values : array-like of shape (n_vertices,), optional
        Shown on hover. The colour is paler where p is above `alpha`.
    positions : array-like of shape (n_positions,), default=(0,)
        Increasing amounts or ages. With one, there is no slider.
    position_label : str, default="amount"
    start : float, optional
        The slider's initial position. By default, the middle.
    alpha : float, default=0.05
    limit : float, optional
        The colours run from ``-limit`` to `limit`. By default, they cover most of the values.

    Examples
    --------
    >>> SurfaceMap("size", [np.eye(3), 2 * np.eye(3)], [0, 1, 2], "mm", positions=[5, 10]).start
    7.5
    """

    name: str
    meshes: Any
    values: Any
    value_label: str
    p_values: Any = None
    positions: Any = (0,)
    position_label: str = "amount"
    start: Any = None
    alpha: float = 0.05
    limit: float | None = None

    def __post_init__(self) -> None:
        meshes, positions = np.array(self.meshes, float, ndmin=3), np.array(self.positions, float)
        values = np.array(self.values, float)
        p_values = None if self.p_values is None else np.array(self.p_values, float)
        shape = (positions.size, values.size, 3)
        if meshes.shape != shape or not np.isfinite(meshes).all():
            raise ValueError(f"meshes must be finite and of shape {shape}, not {meshes.shape}.")
        if positions.ndim != 1 or not (np.diff(positions) > 0).all():
            raise ValueError(f"positions must be increasing numbers, not {self.positions!r}.")
        if values.ndim != 1 or (p_values is not None and p_values.shape != values.shape):
            raise ValueError(f"values and p_values must have shape ({values.size},).")
        start = (positions[0] + positions[-1]) / 2 if self.start is None else self.start
        vars(self).update(meshes=meshes, positions=positions, values=values, p_values=p_values)
        vars(self).update(start=float(np.clip(start, positions[0], positions[-1])))

    def interpolate_mesh(self, position: float) -> np.ndarray:
        """Return the face at a position of the slider."""
        weights = [np.interp(position, self.positions, row) for row in np.eye(len(self.positions))]
        return np.tensordot(weights, self.meshes, 1)


def plot_interactive(surface_map: SurfaceMap, triangles: ArrayLike) -> Figure:
    """Return a plotly figure of a map: drag to turn it, hover for values, and slide its shape.

    Parameters
    ----------
    surface_map : SurfaceMap
    triangles : array-like of shape (n_triangles, 3)
        Those of its meshes, such as ``face_template().triangles``.

    Examples
    --------
    >>> from skdsf.surface import face_template
    >>> face = face_template()
    >>> depth = SurfaceMap("depth", face.vertices, face.vertices[:, 2], "mm")
    >>> plot_interactive(depth, face.triangles).data[0].type
    'mesh3d'
    """
    from plotly.graph_objects import Figure

    def get_coordinates(position: float) -> dict[str, np.ndarray]:
        mesh = surface_map.interpolate_mesh(position).astype(np.float32)
        return dict(zip("xyz", mesh.T, strict=True))

    spec = build_figure_spec(surface_map)
    first, last = surface_map.positions[[0, -1]]
    positions = np.unique(np.linspace(first, last, _N_SLIDER_STEPS))
    active = int(np.abs(positions - surface_map.start).argmin())
    spec["data"][0] |= get_coordinates(positions[active])
    spec["data"][0] |= dict(zip("ijk", np.transpose(triangles), strict=True))
    if len(positions) > 1:
        # Frames, unlike a step's arguments, hold their arrays in binary.
        spec["frames"] = [
            {"name": str(k), "data": [{"type": "mesh3d", **get_coordinates(position)}]}
            for k, position in enumerate(positions)
        ]
        options = {"mode": "immediate", "frame": {"duration": 0}, "transition": {"duration": 0}}
        steps = [
            {"label": f"{position:.4g}", "method": "animate", "args": [[str(k)], options]}
            for k, position in enumerate(positions)
        ]
        prefix = {"prefix": f"{_escape_markup(surface_map.position_label)}: "}
        spec["layout"]["sliders"] = [{"steps": steps, "active": active, "currentvalue": prefix}]
    return Figure(spec).update_layout(height=600, margin_b=90, template="none")


def build_figure_spec(surface_map: SurfaceMap) -> dict[str, Any]:
    """Return plotly's data and layout, but for the first trace's coordinates and triangles."""
    values, p_values = surface_map.values, surface_map.p_values
    limit = surface_map.limit
    cmap = None if limit or (values < 0).any() else SEQUENTIAL_CMAP
    scale = _render.build_color_scale(values, cmap, -limit if limit else None, limit)
    colors = _render.map_colors(scale, values)
    label = _escape_markup(surface_map.value_label)
    columns, hover = [values], f"{label}: %{{customdata[0]:.3~g}}"
    if p_values is not None:
        colors += (
            _render.FADE * (p_values > surface_map.alpha)[:, None] * (_render.BASE_COLOR - colors)
        )
        columns, hover = [values, p_values], hover + "<br>p = %{customdata[1]:.2~g}"
    colors[np.isnan(values)] = _render.ESTIMATED_COLOR
    face = {
        "type": "mesh3d",
        "vertexcolor": np.round(255 * colors).astype(np.uint8),
        "customdata": np.column_stack(columns).astype(np.float32),
        "hovertemplate": hover + "<extra></extra>",
        "hoverlabel": {"bgcolor": "white"},
        "lighting": _LIGHTING,
        # In clip coordinates, where a unit of z is 500 of x or y: above the camera.
        "lightposition": {"x": 0, "y": 4e4, "z": -200},
    }
    # plotly draws no colour bar for vertex colours, so an empty trace carries it.
    stops = np.linspace(0, 1, _N_COLOR_STOPS).tolist()
    marker = {
        "color": [0],
        "cmin": scale.norm.vmin,
        "cmax": scale.norm.vmax,
        "colorscale": [[stop, to_hex(scale.cmap(stop))] for stop in stops],
        "colorbar": {"title": {"text": label, "side": "right"}, "len": 0.6, "thickness": 16},
    }
    no_points = {axis: [None] for axis in "xyz"}
    color_bar = {"type": "scatter3d", "mode": "markers", "marker": marker, **no_points}
    return {"data": [face, color_bar], "layout": _build_layout(surface_map.meshes)}


def _build_layout(meshes: np.ndarray) -> dict[str, Any]:
    """Return a layout with fixed limits, so that a growing face is seen to grow."""
    lower, upper = meshes.min(axis=(0, 1)), meshes.max(axis=(0, 1))
    centre, radius = ((lower + upper) / 2).tolist(), 0.52 * float((upper - lower).max())
    scene: dict[str, Any] = {
        f"{axis}axis": {"visible": False, "showspikes": False, "range": [c - radius, c + radius]}
        for axis, c in zip("xyz", centre, strict=True)
    }
    camera = {"eye": {"x": 0, "y": 0, "z": 2}, "up": {"x": 0, "y": 1, "z": 0}}
    scene |= {
        "camera": camera | {"projection": {"type": "orthographic"}},
        "aspectmode": "manual",
        "aspectratio": dict.fromkeys("xyz", 1.9),
        "dragmode": "orbit",
    }
    margin = dict.fromkeys("lrtb", 0)
    return {"scene": scene, "margin": margin, "showlegend": False}


def _escape_markup(text: str) -> str:
    return _MARKUP.sub(lambda match: f"&#{ord(match[0])};", str(text))
