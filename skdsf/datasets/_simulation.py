"""Simulated face scans, sampled from a parametric face model."""

from functools import lru_cache
from importlib.resources import files
from numbers import Integral
from typing import NamedTuple

import numpy as np
from scipy.interpolate import RBFInterpolator
from scipy.spatial.transform import Rotation
from sklearn.utils import Bunch, check_random_state, check_scalar

from skdsf.geometry import centroid_size
from skdsf.io import ColoredScan
from skdsf.surface import (
    FaceFrame,
    Scan,
    build_mean_mesh,
    compute_expression_modes,
    compute_trait_modes,
)

# In ANSUR II men's faces are 6.4% broader and 8.1% longer than women's, and within one sex
# these measures vary by 4.3% and 5.4%. Scale models their common part, and traits the remainder.
_LOG_SCALE_EFFECT, _LOG_SCALE_SD = 0.066, 0.032
# Set by hand, so that the sexes overlap slightly and shape predicts age only approximately.
_MASCULINITY_SD = 0.3  # the female mean is 0 and the male mean is 1
_ALLOMETRY = 0.06  # masculinity for each standard deviation of scale within a sex
_APPARENT_AGE_SD = 5.0  # years
_MIN_AGE, _MAX_AGE = 18, 70

# Per-subject random sinusoids keep the faces out of any low-dimensional shape space.
_N_WAVES = 24
_SYMMETRIC_MM, _SYMMETRIC_WIDTH_MM = 0.5, 14.0
_ASYMMETRIC_MM, _ASYMMETRIC_WIDTH_MM = 0.35, 25.0

_TIP = (0, 2, 0)  # the centre of the nose tip
_FACE_RADIUS_MM = 87.0  # from the nose tip; approximately the extent of the face mesh
_REFLECTION = np.array([-1, 1, 1], np.float32)
_EXPRESSION_PROBABILITY = 0.5  # of the scans after a subject's first
_POSE_DEGREES, _SHIFT_MM = 6.0, 30.0  # standard deviations about and along each axis

_LIGHT_SKIN, _DARK_SKIN = np.array([0.93, 0.77, 0.67]), np.array([0.48, 0.32, 0.24])
# Ellipses on the left half of the mean face, in painting order: centre and semi-axes in mm,
# opacity, and RGB.
_COLOR_PATCHES = (
    ((0, -33), (24, 8), 0.6, (0.66, 0.25, 0.28)),  # lips
    ((32, 49), (20, 3.5), 0.8, (0.22, 0.15, 0.11)),  # brow
    ((31, 32), (13, 4.5), 0.9, (0.93, 0.91, 0.89)),  # sclera
    ((31, 32), (5, 5), 1.0, (0.24, 0.19, 0.14)),  # iris
)


class _Model(NamedTuple):
    mean: np.ndarray
    triangles: np.ndarray
    tip: int
    face_areas: np.ndarray  # per vertex; zero outside _FACE_RADIUS_MM
    traits: np.ndarray  # (n_traits, n_vertices, 3)
    sex_effect: np.ndarray
    age_effect: np.ndarray  # per year
    expressions: dict[str, np.ndarray]


class _Subject(NamedTuple):
    face: np.ndarray
    age: int
    size: float
    masculinity: float


def make_faces(
    n_subjects: int,
    scans_per_subject: int = 1,
    random_state: int | np.random.RandomState | None = None,
    *,
    n_triangles: int = 20_000,
    noise: float = 0.15,
    color: bool = False,
) -> Bunch:
    """Simulate face scans of women and men.

    Each subject has their own proportions, features and asymmetry. Size differs between the sexes
    as in the ANSUR II survey. Shape changes with sex and age as in composites of 120 real adults,
    from Iris Holzleitner's facefuns. The sexes overlap: true masculinity classifies them with 95%
    accuracy. A subject's first scan is neutral; half of the others show an expression. Every scan
    has its own roughly frontal pose, and noise.

    Parameters
    ----------
    n_subjects : int
        Half are women, in random order.
    scans_per_subject : int, default=1
        A subject's scans are adjacent.
    random_state : int, RandomState or None, default=None
        An int gives the same faces each time, whatever `n_triangles`, `noise` and `color` are.
    n_triangles : int, default=20_000
        Approximate number of triangles per mesh.
    noise : float, default=0.15
        Standard deviation of the scanner's depth noise, in mm.
    color : bool, default=False
        Give each scan vertex colours, as a `skdsf.io.ColoredScan`: a skin tone that is unrelated
        to shape and labels, with lips, eyes and brows.

    Returns
    -------
    faces : Bunch
        With one entry for each scan in:

        - ``scans``, a list of :class:`~skdsf.Scan` in mm;
        - ``sex``, an array of "F" and "M";
        - ``subjects``, an array of integers;
        - ``age``, an array of whole years from 18 to 70;
        - ``size``, the true centroid size of the neutral face, in mm;
        - ``masculinity``, the true amount of the sex effect: on average 0 in women and 1 in men;
        - ``expression``, an array of "neutral", "smile", "surprise", "frown" and "pout";
        - ``frames``, a list of the true :class:`~skdsf.surface.FaceFrame`, for scoring.

    Examples
    --------
    >>> faces = make_faces(4, scans_per_subject=2, random_state=0)
    >>> len(faces.scans), faces.subjects.tolist()
    (8, [0, 0, 1, 1, 2, 2, 3, 3])
    """
    check_scalar(n_subjects, "n_subjects", Integral, min_val=1)
    check_scalar(scans_per_subject, "scans_per_subject", Integral, min_val=1)
    check_scalar(n_triangles, "n_triangles", Integral, min_val=500)
    if not 0 <= noise < np.inf:
        raise ValueError(f"noise must be a length in mm, 0 or more, not {noise!r}.")
    seed = check_random_state(random_state).randint(2**31, size=4, dtype=np.int64)
    rng, noise_rng, color_rng = np.random.default_rng(seed).spawn(3)
    model = _build_model(n_triangles)
    is_male = rng.permutation(n_subjects) % 2
    scans, frames, expressions, ground_truth = [], [], [], []
    for index in range(n_subjects):
        subject = _sample_subject(model, is_male[index], rng)
        ground_truth.append((subject.age, subject.size, subject.masculinity))
        colors = _sample_colors(model.mean, color_rng) if color else None
        for repeat in range(scans_per_subject):
            vertices, expression = subject.face, "neutral"
            if repeat and rng.random() < _EXPRESSION_PROBABILITY:
                expression = str(rng.choice(list(model.expressions)))
                vertices = subject.face + rng.uniform(0.5, 1) * model.expressions[expression]
            rotation = Rotation.from_rotvec(rng.normal(0, _POSE_DEGREES, 3), degrees=True)
            _, up, forward = rotation.as_matrix()
            frame = FaceFrame(rng.normal(0, _SHIFT_MM, 3), forward, up)
            vertices = frame.to_scan(vertices - vertices[model.tip])
            vertices[:, 2] += noise_rng.normal(0, noise, len(vertices))
            scan = Scan(vertices, model.triangles, name=f"face_{index:04d}_{repeat}")
            scans.append(ColoredScan(scan, colors) if color else scan)
            frames.append(frame)
            expressions.append(expression)
    subjects = np.repeat(np.arange(n_subjects), scans_per_subject)
    age, size, masculinity = np.array(ground_truth)[subjects].T
    return Bunch(
        scans=scans,
        sex=np.array(["F", "M"])[is_male[subjects]],
        subjects=subjects,
        age=age.astype(int),
        size=size,
        masculinity=masculinity,
        expression=np.array(expressions),
        frames=frames,
    )


def _sample_subject(model: _Model, is_male: int, rng: np.random.Generator) -> _Subject:
    age, stature = int(rng.integers(_MIN_AGE, _MAX_AGE + 1)), rng.normal()
    masculinity = is_male + _ALLOMETRY * stature + rng.normal(0, _MASCULINITY_SD)
    years = age - (_MIN_AGE + _MAX_AGE) / 2 + rng.normal(0, _APPARENT_AGE_SD)
    weights = rng.standard_normal(len(model.traits), np.float32)

    face = model.mean + np.tensordot(weights, model.traits, 1)
    face += (masculinity - 0.5) * model.sex_effect + years * model.age_effect
    both_sides = np.array([model.mean, model.mean * _REFLECTION])
    direct, mirrored = _sample_displacement(both_sides, _SYMMETRIC_WIDTH_MM, rng)
    face += _SYMMETRIC_MM * (direct + mirrored * _REFLECTION) / np.sqrt(2)
    face += _ASYMMETRIC_MM * _sample_displacement(model.mean, _ASYMMETRIC_WIDTH_MM, rng)
    face *= np.exp(_LOG_SCALE_EFFECT * (is_male - 0.5) + _LOG_SCALE_SD * stature)
    return _Subject(face, age, float(centroid_size(face, model.face_areas)), masculinity)


def _sample_colors(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the RGB of one subject at `points` of the mean face."""
    colors = _LIGHT_SKIN + rng.random() * (_DARK_SKIN - _LIGHT_SKIN)
    half_face = np.column_stack([np.abs(points[:, 0]), points[:, 1]])
    for centre, semi_axes, opacity, rgb in _COLOR_PATCHES:
        radii = np.linalg.norm((half_face - centre) / semi_axes, axis=1, keepdims=True)
        colors = colors + opacity * np.clip(2.5 * (1.2 - radii), 0, 1) * (rgb - colors)
    return colors


def _sample_displacement(points: np.ndarray, width: float, rng: np.random.Generator) -> np.ndarray:
    """Return a smooth random displacement of `points`, of 1 mm rms along each axis."""
    directions = rng.standard_normal((3, _N_WAVES), np.float32) / width
    phases = 2 * np.pi * rng.random(_N_WAVES, np.float32)
    amplitudes = rng.standard_normal((_N_WAVES, 3), np.float32)
    waves = np.sin(points.astype(np.float32) @ directions + phases)
    return waves @ amplitudes * np.sqrt(2 / _N_WAVES)


@lru_cache(maxsize=1)
def _build_model(n_triangles: int) -> _Model:
    mean, triangles = build_mean_mesh(n_triangles)
    tip = int(np.linalg.norm(mean - _TIP, axis=1).argmin())
    a, b, c = np.moveaxis(mean[triangles], 1, 0)
    areas = np.bincount(triangles.ravel(), np.linalg.norm(np.cross(b - a, c - a), axis=1).repeat(3))
    areas[np.linalg.norm(mean, axis=1) > _FACE_RADIUS_MM] = 0
    modes = np.array(list(compute_trait_modes(mean).values()), np.float32)
    sex_effect, decade_effect = _interpolate_effects(mean)
    expressions = compute_expression_modes(mean)
    return _Model(mean, triangles, tip, areas, modes, sex_effect, decade_effect / 10, expressions)


def _interpolate_effects(points: np.ndarray) -> np.ndarray:
    """Return the displacements of `points` from female to male, and per decade of age."""
    with files(__package__).joinpath("effects.csv").open(encoding="utf-8") as file:
        left = np.loadtxt(file, delimiter=",").reshape(-1, 3, 3)
    rows = np.concatenate([left, left * _REFLECTION])
    # A linear kernel extrapolates to a constant, whereas a thin-plate spline would diverge.
    interpolate = RBFInterpolator(rows[:, 0], rows[:, 1:], kernel="linear", smoothing=1.0)
    return np.moveaxis(interpolate(points), 1, 0)
