"""Random heads with known correspondence, drawn from public face models, for fit_correction.py."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import trimesh
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist

from benchmarks import styles
from skdsf.surface import Scan, locate_face

EXPRESSION_FRACTION, DEFORMITY_FRACTION = 0.2, 0.15
MAX_MODE_MM = 10.0  # MakeHuman's larger modes are caricatures
# Random warps. Each row has a centre on the left side of an adult, in mm from the nose tip, the
# range of the Gaussian's width, and the displacement's standard deviation.
WARPS = [
    ((17, 29, -36), (6, 14), 1.3),  # inner eye corner
    ((43, 29, -41), (6, 16), 1.7),  # outer eye corner
    ((30, 29, -34), (12, 22), 1.3),  # eye
    ((30, 33, -33), (3, 7), 0.8),  # eyelid
    ((25, -37, -28), (6, 16), 2.0),  # mouth corner
    ((0, -35, -18), (9, 20), 1.8),  # mouth
    ((12, -35, -20), (7, 13), 1.3),  # half of the lips
    ((0, -14, -15), (5, 10), 0.8),  # base of the nose
    ((3, -28, -15), (4, 9), 0.9),  # upper lip
    ((3, -43, -18), (4, 9), 0.9),  # lower lip
    ((16, -5, -18), (6, 12), 0.8),  # ala
]
N_BROAD_WARPS, BROAD_WIDTHS, BROAD_SD = 2, (12, 35), 1.5  # anywhere, and on one side only
DEFORMITY_WIDTHS, DEFORMITY_SD = (15, 40), 5.5
N_WAVES, DETAIL_WIDTHS, MAX_DETAIL_MM = 40, (5, 14), 0.45
MIRROR = np.array([-1, 1, 1])


class FaceModel(NamedTuple):
    """A linear model of heads, in mm, that face +z and have their nose tip near the origin."""

    mean: np.ndarray  # (n_vertices, 3)
    triangles: np.ndarray
    modes: np.ndarray  # (n_modes, n_vertices, 3)
    draw_identity: Callable[[np.random.Generator], np.ndarray]  # the weights of `modes`
    expressions: np.ndarray  # (n_expressions, n_vertices, 3)


def load_ict(directory: Path) -> FaceModel:
    """Return ICT FaceKit, with the composites' effects of sex and age."""
    data, effects = np.load(directory / "ict_facekit.npz"), np.load(directory / "adult_effects.npz")
    modes = np.array([*data["identity_basis"], 0.6 * effects["sex"], 15 * effects["age"]], "f4")
    return FaceModel(
        data["mean"] - data["mean"][data["nose_tip"]],
        data["faces"],
        modes,
        lambda rng: rng.normal(0, rng.uniform(0.75, 1.1), len(modes)),
        data["expression_basis"].astype("f4"),
    )


def load_gnm(directory: Path) -> FaceModel:
    """Return Google's GNM Head."""
    data = np.load(directory / "gnm_population.npz")
    mean, covariance = data["identity"].mean(axis=0), np.cov(data["identity"].T)
    return FaceModel(
        data["mean"] - data["mean"][data["nose_tip"]],
        data["faces"],
        data["identity_basis"].astype("f4"),
        lambda rng: rng.multivariate_normal(mean, 1.5 * covariance),
        0.6 * np.tensordot(data["expression"][::20], data["expression_basis"].astype("f4"), 1),
    )


def load_makehuman(directory: Path) -> FaceModel:
    """Return the head of MakeHuman, from infants to the old, with every head at an adult's size."""
    data = np.load(directory / "makehuman_heads.npz")
    is_visible = data["visible_triangles"].reshape(-1, 8).any(axis=1)
    coarse = data["quads"][:, [[0, 1, 2], [0, 2, 3]]].reshape(-1, 3)

    def subdivide(fields: np.ndarray) -> np.ndarray:
        return np.array([trimesh.remesh.subdivide_loop(f, coarse)[0] for f in fields], "f4")

    types = data["macro"].astype(float)  # by ancestry, sex and age
    mean = types[:, :, 2].mean(axis=(0, 1))
    is_face, types = np.linalg.norm(mean, axis=1) < 85, types.reshape(-1, *mean.shape)
    spreads = np.sqrt(np.array([mean, *types])[:, is_face].var(axis=1).sum(axis=1))
    traits = np.r_[data["identity_basis"], data["asymmetry_basis"]].astype(float)
    traits /= np.maximum(np.linalg.norm(traits, axis=2).max(axis=1) / MAX_MODE_MM, 1)[:, None, None]
    modes = np.r_[types * (spreads[0] / spreads[1:, None, None]) - mean, traits]

    def draw_identity(rng: np.random.Generator) -> np.ndarray:
        ages = np.maximum(1 - np.abs(np.arange(4) - rng.uniform(0, 2.8)), 0)
        weights = np.kron(np.kron(rng.dirichlet([0.5] * 3), rng.dirichlet([0.3] * 2)), ages)
        return np.r_[weights, rng.normal(0, rng.uniform(0.15, 0.3), len(traits))]

    vertices, triangles = trimesh.remesh.subdivide_loop(mean, coarse)
    expressions = subdivide(data["expression_basis"].astype(float))
    return FaceModel(
        vertices, triangles[is_visible.repeat(8)], subdivide(modes), draw_identity, expressions
    )


def load_composites(directory: Path) -> FaceModel:
    """Return the span of facefuns' twelve composites of real adults."""
    meshes = [trimesh.load(path, process=False) for path in sorted(directory.glob("*.ply"))]
    heads, triangles = np.array([mesh.vertices for mesh in meshes]), meshes[0].faces
    frame = locate_face(Scan(heads.mean(axis=0), triangles))
    heads = np.array([frame.to_face(head) for head in heads])
    modes = (heads - heads.mean(axis=0)).astype("f4")
    return FaceModel(
        heads.mean(axis=0), triangles, modes, lambda rng: rng.normal(0, 0.45, len(modes)), modes[:0]
    )


def draw_head(model: FaceModel, rng: np.random.Generator) -> np.ndarray:
    """Return the vertices of a random head. Some have an expression, or a deformity."""
    head = model.mean + np.tensordot(model.draw_identity(rng).astype("f4"), model.modes, 1)
    if len(model.expressions) and rng.random() < EXPRESSION_FRACTION:
        for expression in model.expressions[rng.choice(len(model.expressions), 3)]:
            head += rng.uniform(0.2, 0.9) * expression
    if rng.random() < DEFORMITY_FRACTION:
        centre = rng.choice(head[np.linalg.norm(head, axis=1) < 85], 1)
        weights = evaluate_gaussians(head, centre, rng.uniform(*DEFORMITY_WIDTHS))
        head += weights * rng.normal(0, DEFORMITY_SD, 3)
    return head


def draw_warp(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return displacements that no face model has, so that the fit cannot rely on a model."""
    centres, ranges, deviations = map(np.array, zip(*WARPS, strict=True))
    centres, widths = centres + rng.normal(0, 2, centres.shape), rng.uniform(*ranges.T)
    left = rng.normal(size=centres.shape) * deviations[:, None] * [1, 0.85, 0.5]
    right = (left + 0.25 * deviations[:, None] * rng.normal(size=left.shape)) * MIRROR
    on_face = points[np.linalg.norm(points, axis=1) < 90]
    centres = np.r_[centres, centres * MIRROR, rng.choice(on_face, N_BROAD_WARPS)]
    widths = np.r_[widths, widths, rng.uniform(*BROAD_WIDTHS, N_BROAD_WARPS)]
    moves = np.r_[left, right, rng.normal(0, BROAD_SD, (N_BROAD_WARPS, 3))]
    moves[np.abs(centres[:, 0]) < 10] /= 2  # a warp near the midline overlaps its mirror image
    return evaluate_gaussians(points, centres, widths) @ moves


def draw_detail(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the small undulations that a person has and a face model lacks: a sum of waves."""
    frequencies = rng.normal(size=(3, N_WAVES)) / rng.uniform(*DETAIL_WIDTHS)
    waves = np.cos(np.float32(points @ frequencies + rng.uniform(0, 2 * np.pi, N_WAVES)))
    amplitudes = rng.normal(size=(N_WAVES, 3)) * rng.uniform(0, MAX_DETAIL_MM)
    return waves @ np.float32(amplitudes * np.sqrt(2 / N_WAVES))


def evaluate_gaussians(points: np.ndarray, centres: np.ndarray, widths: ArrayLike) -> np.ndarray:
    """Return the weight of each of `centres` at each of `points`."""
    return np.exp(-cdist(points, centres, "sqeuclidean") / (2 * np.square(widths)))


def simulate_scan(
    head: np.ndarray, triangles: np.ndarray, rng: np.random.Generator, is_degraded: bool
) -> Scan:
    """Return a studio scan of `head` or, if `is_degraded`, that of a random other scanner."""
    used, corners = np.unique(triangles, return_inverse=True)
    scan = Scan(head[used], corners.reshape(-1, 3))
    if not is_degraded:
        return styles.add_noise(scan, rng.uniform(0, 0.15))
    draw = rng.random()
    if draw < 0.15:
        return styles.smooth_mesh(scan, int(rng.integers(2, 8)))
    if draw < 0.35:
        return styles.decimate_mesh(scan, rng.uniform(2.5, 5))
    if draw < 0.55:
        return styles.add_noise(scan, rng.uniform(0.3, 0.7))
    if draw < 0.7:  # a consumer depth camera
        scan, step = styles.decimate_mesh(scan, 2.5), rng.uniform(1, 4)
        x, y, z = scan.vertices.T
        depth = step * np.round(rng.normal(z, rng.uniform(0.5, 1.6)) / step)
        return Scan(np.c_[x, y, depth], scan.triangles)
    if draw < 0.85:  # a single view
        yaw, mesh = rng.uniform(-0.5, 0.5), trimesh.Trimesh(head, triangles, process=False)
        return Scan(head, triangles[mesh.face_normals @ [np.sin(yaw), 0, np.cos(yaw)] > 0.2])
    if draw < 0.93:
        return styles.crop_mesh(scan, rng.uniform(75, 95))
    return styles.to_point_cloud(scan)
