"""Hypothesis strategies that draw curves, warps and similarity transforms.

This module needs the `hypothesis` package, which skdsf does not install. Each size is an integer,
or a strategy that draws one.
"""

from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.spatial.transform import Rotation

__all__ = ["Similarity", "polylines", "similarities", "smooth_curves", "warps"]

type Size = int | st.SearchStrategy[int]


class Similarity(NamedTuple):
    """A rotation, scaling and translation; call it on curves to apply it."""

    rotation: np.ndarray
    scale: float
    translation: np.ndarray

    def __call__(self, curves: np.ndarray) -> np.ndarray:
        """Return the transformed curves."""
        return self.scale * curves @ self.rotation.T + self.translation


@st.composite
def polylines(draw: st.DrawFn, n_curves: Size, n_points: Size) -> np.ndarray:
    """Draw arbitrary polylines of nonzero length from the origin, (n_curves, n_points, 3).

    They include collinear, planar and reversing curves, and curves with repeated points.

    Examples
    --------
    >>> from hypothesis import find
    >>> find(polylines(2, 5), lambda curves: True).shape
    (2, 5, 3)
    """
    shape = _draw_size(draw, n_points, "n_points", 2) - 1, 3
    steps = _hundredths(shape, 1).filter(np.any)
    batch = [draw(steps) for _ in range(_draw_size(draw, n_curves, "n_curves", 1))]
    return np.pad(np.cumsum(batch, axis=1), [(0, 0), (1, 0), (0, 0)])


@st.composite
def smooth_curves(
    draw: st.DrawFn, n_curves: Size, n_points: Size = 100, *, warped: bool = False
) -> np.ndarray:
    """Draw smooth curves from the origin, of shape (n_curves, n_points, 3).

    A curve's velocity is a unit vector along x, plus three cosines of amplitude up to 0.3 along
    each axis. If `warped`, the shape is (2, n_curves, n_points, 3): the curves, and then the same
    curves sampled at a draw of `warps` each, with no interpolation error.

    Examples
    --------
    >>> from hypothesis import find
    >>> find(smooth_curves(3, st.integers(20, 30)), lambda curves: True).shape
    (3, 20, 3)
    """
    count = _draw_size(draw, n_curves, "n_curves", 1)
    n_points = _draw_size(draw, n_points, "n_points", 2)
    t = np.tile(np.linspace(0, 1, n_points), (count, 1))
    if warped:
        t = np.array([t, [draw(warps(n_points)) for _ in range(count)]])
    frequencies = np.pi * np.arange(1, 4)
    sines = np.sin(t[..., None] * frequencies) / frequencies
    return t[..., None] * [1, 0, 0] + sines @ draw(_hundredths((count, 3, 3), 0.3))


@st.composite
def warps(draw: st.DrawFn, n_points: Size = 100) -> np.ndarray:
    """Draw a smooth warp from 0 to 1, of shape (n_points,), with slopes from 0.37 to 1.63.

    Examples
    --------
    >>> from hypothesis import find
    >>> find(warps(3), lambda warp: True)
    array([0. , 0.5, 1. ])
    """
    t = np.linspace(0, 1, _draw_size(draw, n_points, "n_points", 2))
    amplitudes = draw(_hundredths((2,), 1)) * [0.1, 0.05]
    return t + np.sin(np.pi * np.outer(t, [1, 2])) @ amplitudes


@st.composite
def similarities(draw: st.DrawFn) -> Similarity:
    """Draw a callable with a proper `rotation`, a `scale` of 0.001 to 1,000 and a `translation`.

    Examples
    --------
    >>> from hypothesis import find
    >>> find(similarities(), lambda transform: True)(np.ones(3))
    array([1., 1., 1.])
    """
    rotation = Rotation.from_rotvec(draw(_hundredths((3,), np.pi))).as_matrix()
    return Similarity(rotation, 10.0 ** draw(st.integers(-3, 3)), draw(_hundredths((3,), 1)))


def _hundredths(shape: tuple[int, ...], limit: float) -> st.SearchStrategy[np.ndarray]:
    """Return arrays of multiples of 0.01, in which zeros, ties and exact opposites are common."""
    elements = st.integers(-round(100 * limit), round(100 * limit))
    return arrays(np.int64, shape, elements=elements, fill=st.nothing()).map(lambda x: x / 100)


def _draw_size(draw: st.DrawFn, size: Size, name: str, minimum: int) -> int:
    value = draw(size) if isinstance(size, st.SearchStrategy) else size
    if value < minimum:
        raise ValueError(f"{name} must be at least {minimum}, not {value}.")
    return value
