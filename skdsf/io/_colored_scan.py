"""Scans with colour, and the colour at a point of their surface."""

import copy
import io
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from skdsf.surface import Scan

GREY = 190  # the level of a surface that has no colour
NO_TEXTURE = -1
MAX_TEXTURE_SIDE = 8192
JPEG_MAGIC, _PNG_MAGIC = b"\xff\xd8\xff", b"\x89PNG"
_N_CANDIDATES = 6  # triangles, by the distance of their centroids from a query point


@dataclass(frozen=True, eq=False, init=False, repr=False, kw_only=True)
class ColoredScan(Scan):
    """A `Scan` with vertex colours or textures, as `read_colored_scan` returns it.

    Parameters
    ----------
    scan : Scan
        The geometry, which is not copied.
    colors : array-like of shape (n_vertices, 3) or (n_vertices, 4), optional
        RGB or RGBA: floats from 0 to 1, or integers from 0 to 255. Textures take precedence.
    uv : array-like of shape (n_triangles, 3, 2), optional
        The texture coordinates of each corner. (0, 0) is the bottom left of an image.
    textures : sequence of bytes, optional
        The contents of JPEG or PNG files.
    texture_indices : array-like of shape (n_triangles,), optional
        Each triangle's index into `textures`, or -1 for none. By default, the first.

    Examples
    --------
    >>> scan = ColoredScan(Scan(np.eye(3), [[0, 1, 2]]), colors=255 * np.eye(3, dtype=int))
    >>> scan.sample_colors([[0.6, 0.4, 0]]).round(2).tolist()
    [[0.6, 0.4, 0.0]]
    """

    colors: np.ndarray | None
    uv: np.ndarray | None
    textures: tuple[bytes, ...]
    texture_indices: np.ndarray

    def __init__(
        self,
        scan: Scan,
        colors: ArrayLike | None = None,
        *,
        uv: ArrayLike | None = None,
        textures: Sequence[bytes] = (),
        texture_indices: ArrayLike | None = None,
    ) -> None:
        n_triangles = 0 if scan.triangles is None else len(scan.triangles)
        if uv is not None:
            uv = np.asarray(uv, float)
            if uv.shape != (n_triangles, 3, 2) or not np.isfinite(uv).all():
                raise ValueError(f"uv must be finite, of shape ({n_triangles}, 3, 2).")
        if textures and uv is None:
            raise ValueError("textures need uv, their coordinates.")
        if not all(texture.startswith((JPEG_MAGIC, _PNG_MAGIC)) for texture in textures):
            raise ValueError("textures must be the bytes of JPEG or PNG files.")
        if texture_indices is None:
            texture_indices = np.full(n_triangles, 0 if textures else NO_TEXTURE)
        indices = np.asarray(texture_indices)
        is_valid = np.isin(indices, range(NO_TEXTURE, len(textures)))
        if indices.shape != (n_triangles,) or not is_valid.all():
            raise ValueError(f"texture_indices must be {n_triangles} indices into textures, or -1.")
        vars(self).update(
            vars(scan),
            colors=None if colors is None else _convert_colors(colors, len(scan.vertices)),
            uv=uv,
            textures=tuple(textures),
            texture_indices=indices.astype(np.int32),
        )

    @property
    def has_color(self) -> bool:
        """Whether the scan has vertex colours or a texture."""
        return self.colors is not None or bool(self.textures)

    def with_vertices(self, vertices: ArrayLike) -> ColoredScan:
        """Return this scan with moved vertices, and without its `nose_tip` and `guides`."""
        moved = Scan(vertices, name=self.name, frame=self.frame)
        if moved.vertices.shape != self.vertices.shape:
            raise ValueError(f"vertices must have shape {self.vertices.shape}.")
        scan = copy.copy(self)
        vars(scan).update(vars(moved), triangles=self.triangles, guides=None)
        return scan

    def sample_colors(self, points: ArrayLike) -> np.ndarray:
        """Return the RGB, from 0 to 1, of the surface nearest to each point; NaN if it has none."""
        from scipy.spatial import KDTree

        points = np.asarray(points, float)
        if not self.has_color:
            return np.full(points.shape, np.nan)
        if self.triangles is None:
            assert self.colors is not None
            return self.colors[KDTree(self.vertices).query(points)[1], :3] / 255
        corners = self.vertices[self.triangles]
        tree = KDTree(corners.mean(axis=1), balanced_tree=False)
        _, candidates = tree.query(points, range(1, min(_N_CANDIDATES, len(corners)) + 1))
        indices, weights = candidates[:, 0].copy(), np.full(points.shape, 1 / 3)
        min_distances = np.full(len(points), np.inf)
        for column in candidates.T:
            new_weights, distances = _project_on_triangles(points, corners[column])
            mask = distances < min_distances
            indices[mask], weights[mask] = column[mask], new_weights[mask]
            min_distances[mask] = distances[mask]
        return self.interpolate_colors(indices, weights)

    def interpolate_colors(self, triangle_indices: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return RGB from 0 to 1, or NaN, at barycentric `weights` of shape (n, 3)."""
        assert self.triangles is not None
        rgb = np.full(weights.shape, np.nan)
        if self.colors is not None:
            corner_colors = self.colors[self.triangles[triangle_indices], :3]
            rgb = np.einsum("nk,nkc->nc", weights, corner_colors) / 255
        for index, texture in enumerate(self.textures):
            assert self.uv is not None
            mask = self.texture_indices[triangle_indices] == index
            if mask.any():
                uv = np.einsum("nk,nkc->nc", weights[mask], self.uv[triangle_indices[mask]])
                rgb[mask] = _sample_texture(texture, uv)
        return rgb.clip(0, 1)


def _project_on_triangles(points: np.ndarray, corners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return barycentric weights, clamped to each triangle, and the squared distances or NaN."""
    a, b, c = np.moveaxis(corners - points[:, None], 1, 0)
    normals = np.array([np.cross(b, c), np.cross(c, a), np.cross(a, b)])
    weights = np.einsum("knc,nc->nk", normals, normals.sum(axis=0)).clip(0)
    with np.errstate(invalid="ignore"):  # a degenerate triangle
        weights /= weights.sum(axis=1, keepdims=True)
    return weights, np.square(np.einsum("nk,nkc->nc", weights, corners) - points).sum(axis=1)


def _sample_texture(texture: bytes, uv: np.ndarray) -> np.ndarray:
    """Return bilinear samples of an image, which repeats outside the unit square."""
    from PIL import Image
    from scipy.ndimage import map_coordinates

    with Image.open(io.BytesIO(texture), formats=["JPEG", "PNG"]) as image:
        channels = image.convert("RGB").split()
    u, v = np.where(np.abs(uv - 0.5) <= 0.5 + 1e-6, uv, uv % 1).T
    indices = [(1 - v) * image.height - 0.5, u * image.width - 0.5]
    samples = [map_coordinates(np.asarray(c), indices, float, 1, "nearest") for c in channels]
    return np.column_stack(samples) / 255


def _convert_colors(colors: ArrayLike, n_vertices: int) -> np.ndarray:
    colors = np.asarray(colors)
    if colors.shape not in ((n_vertices, 3), (n_vertices, 4)):
        raise ValueError(f"colors must have shape ({n_vertices}, 3 or 4), not {colors.shape}.")
    levels = np.round(255 * colors) if colors.dtype.kind == "f" else colors
    if not ((levels >= 0) & (levels <= 255)).all():
        raise ValueError("colors must be floats from 0 to 1, or integers from 0 to 255.")
    return levels.astype(np.uint8)
