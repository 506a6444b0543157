"""The template, the landmarks, and the registration kernels against reference implementations."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
import trimesh
from scipy.linalg import solve_triangular
from scipy.spatial import KDTree

from skdsf.geometry import superimpose
from skdsf.surface import LANDMARKS, face_template, landmark_distances, place_landmarks
from skdsf.surface._template import (
    build_neighbour_mean_matrix,
    compute_triangle_normals,
    compute_vertex_normals,
)
from skdsf.surface.registration import _deformation, _prior
from skdsf.surface.registration._residuals import Residuals, initialize_matches, measure_residuals
from skdsf.surface.registration._sampling import _FACE_GRID, downsample_surface
from skdsf.surface.registration._superimposition import superimpose_on_template
from skdsf.surface.registration._unfolding import unfold_mesh

MIRROR_SIGNS = np.array([-1, 1, 1])


@pytest.fixture
def template():
    return face_template()


@pytest.fixture
def vertices(template):
    return template.vertices.copy()


def test_template_is_uniform_symmetric_disc(template, vertices):
    surface = trimesh.Trimesh(vertices, template.triangles, process=False)
    assert surface.euler_number == 1
    assert surface.is_winding_consistent
    assert surface.face_normals[:, 2].mean() > 0.5
    assert np.ptp(np.quantile(template.areas, [0.1, 0.9])) < 0.5 * template.areas.mean()
    np.testing.assert_array_equal(vertices[template.mirror] * MIRROR_SIGNS, vertices)


def test_unpickled_template_shares_cached_tables(template):
    restored = pickle.loads(pickle.dumps(template))
    assert build_neighbour_mean_matrix(restored) is build_neighbour_mean_matrix(template)
    assert replace(template, vertices=2 * template.vertices) != template


def test_template_stores_read_only_copies(template, vertices):
    copy = replace(template, vertices=vertices)
    vertices += 1
    np.testing.assert_array_equal(copy.vertices, template.vertices)
    assert not any(a.flags.writeable for a in vars(copy).values() if isinstance(a, np.ndarray))


def test_place_landmarks_uses_supplied_template(template, vertices, select_vertices):
    indices = np.flatnonzero(template.rings <= 38)[::-1]
    subset, extra = select_vertices(indices), {"metopion": (0, 70, -29)}
    actual = place_landmarks(vertices[indices], extra, template=subset)
    for name, expected in place_landmarks(vertices, extra).items():
        np.testing.assert_allclose(actual[name], expected, atol=1e-9)
    with pytest.raises(ValueError, match=rf"shape \(..., {len(indices)}, 3\)"):
        place_landmarks(vertices, template=subset)


def test_landmarks_are_equivariant_and_symmetric(vertices):
    landmarks, moved = place_landmarks(vertices), place_landmarks([vertices, 2 * vertices + 5])
    assert tuple(landmarks) == LANDMARKS
    assert len(LANDMARKS) == 20
    for name, point in landmarks.items():
        np.testing.assert_allclose(moved[name], [point, 2 * point + 5])
        mirror_name = name.replace("_left", "_right") if "_left" in name else name
        if "_right" not in name:
            np.testing.assert_allclose(landmarks[mirror_name], point * MIRROR_SIGNS, atol=0.05)
    widths = landmark_distances(moved)["mouth_width"]
    np.testing.assert_allclose(
        widths, 2 * landmarks["cheilion_left"][0] * np.array([1, 2]), rtol=1e-3
    )


def test_extra_landmark_follows_vertex(vertices):
    warped = vertices + np.sin(vertices / 20)
    np.testing.assert_allclose(
        place_landmarks(warped, {"mine": vertices[900]})["mine"], warped[900]
    )


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ({"nasion": (0, 36, -25)}, "is already a landmark"),
        ({"far": (0, 0, 40)}, "40 mm off the template"),
        ({"short": (0, 0)}, "three finite numbers"),
    ],
)
def test_place_landmarks_rejects_invalid_extra(vertices, extra, message):
    with pytest.raises(ValueError, match=message):
        place_landmarks(vertices, extra)


def test_vertex_normals_are_area_weighted(template, vertices):
    triangles, expected = template.triangles, np.zeros_like(vertices)
    np.add.at(expected, triangles, compute_triangle_normals(vertices, triangles)[:, None])
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    np.testing.assert_allclose(compute_vertex_normals(vertices, template), expected, atol=1e-9)


@pytest.mark.compiled
def test_residuals_match_kdtree(template, vertices):
    rng, normals = np.random.default_rng(0), compute_vertex_normals(vertices, template)
    points = vertices.repeat(3, axis=0) + rng.normal(0, 0.4, (3 * len(vertices), 3))
    nearest = KDTree(vertices).query(points)[1]
    distances = np.vecdot(points - vertices[nearest], normals[nearest])
    weights = 1 / (1 + (distances / 2) ** 2) ** 2
    total = np.bincount(nearest, weights, len(vertices)) + 1e-12
    residuals = measure_residuals(
        vertices, template, points, initialize_matches(points, template), 2.0
    )
    # Greedy descent may stop at a local minimum on the far side of a crease.
    assert (
        np.isclose(residuals.distances, np.bincount(nearest, weights * distances) / total).mean()
        > 0.95
    )
    assert np.isclose(residuals.weights, np.bincount(nearest, weights**2) / total).mean() > 0.95


@pytest.mark.compiled
def test_downsample_returns_voxel_means():
    points = np.random.default_rng(0).uniform(-6, 6, (3000, 3))
    cells = np.unique(np.floor(points / _FACE_GRID.cell), axis=0, return_inverse=True)[1].ravel()
    means = np.column_stack([np.bincount(cells, axis) for axis in points.T])
    means /= np.bincount(cells)[:, None]
    samples = downsample_surface(points, None, _FACE_GRID)
    np.testing.assert_allclose(samples[samples[:, 0].argsort()], means[means[:, 0].argsort()])


@pytest.mark.compiled
def test_regression_matches_dense_gaussian_process(template, vertices, monkeypatch):
    monkeypatch.setattr(_deformation, "_N_REWEIGHTINGS", 1)  # every mode then has unit variance
    prior, mirror = (
        _deformation.tabulate_prior(template, _deformation.COARSE, True),
        template.mirror,
    )
    sites, all_indices, rng = prior.sites, np.arange(len(vertices)), np.random.default_rng(0)
    normals = compute_vertex_normals(vertices, template)[sites]
    outward = _prior.compute_smoothed_normals(template)
    heights, variances = rng.normal(0, 2, len(sites)), rng.uniform(0.5, 2, len(sites))

    # The covariance of each coordinate of each vertex with each observation.
    isotropic, normal = (
        _prior.compute_covariance(vertices, fields, all_indices, np.r_[sites, mirror[sites]])
        for fields in (
            _prior.build_isotropic_fields(vertices),
            _prior.build_normal_fields(vertices),
        )
    )
    (isotropic, isotropic_mirrored), (normal, normal_mirrored) = (
        np.hsplit(isotropic, 2),
        np.hsplit(normal, 2),
    )
    cross = (
        isotropic[:, None] + _prior.SYMMETRY * MIRROR_SIGNS[:, None] * isotropic_mirrored[:, None]
    ) / 2
    cross *= normals.T
    normal_part = (
        (normal + _prior.SYMMETRY * normal_mirrored) / 2 * np.vecdot(normals, outward[sites])
    )
    cross += outward[:, :, None] * normal_part[:, None]
    modes = _prior.stack_modes(template).mT.astype(float)
    cross += np.tensordot(modes, np.vecdot(modes[:, sites], normals), (0, 0))
    system = np.einsum("sx,sxt->st", normals, cross[sites]) + np.diag(variances)

    displacements = _deformation._predict_displacements(
        prior, normals.astype(np.float32), heights, variances
    )
    np.testing.assert_allclose(displacements.T, cross @ np.linalg.solve(system, heights), atol=0.02)


@pytest.mark.compiled
def test_pool_residuals_returns_weighted_means(template, vertices):
    distances, weights = np.random.default_rng(0).uniform(0.1, 1, (2, len(vertices)))
    residuals = Residuals(compute_vertex_normals(vertices, template), distances, weights)
    patches = _deformation.tabulate_prior(template, _deformation.COARSE, True).patches
    normals, means, totals = _deformation._pool_residuals(residuals, patches)
    np.testing.assert_allclose(totals, patches @ weights)
    np.testing.assert_allclose(means * totals, patches @ (weights * distances))
    np.testing.assert_allclose(
        normals * totals[:, None], patches @ (weights[:, None] * residuals.normals)
    )


def test_back_substitution_matches_scipy():
    rng = np.random.default_rng(0)
    factor = (np.tril(rng.normal(size=(9, 9))) + 5 * np.eye(9)).astype(np.float32)
    values = rng.normal(size=7).astype(np.float32)
    expected = solve_triangular(factor[:7, :7], values, lower=True, trans="T")
    _deformation._substitute_back(factor, values)
    np.testing.assert_allclose(values, expected, atol=1e-5)


def test_superimposition_matches_procrustes(template, vertices):
    warped = 3 * (vertices + np.sin(vertices / 20))[:, [1, 2, 0]] + 7
    linear, shift, _ = superimpose_on_template(warped, template)
    np.testing.assert_allclose(warped @ linear + shift, superimpose(warped, vertices), atol=1e-6)


@pytest.mark.compiled
def test_unfold_changes_only_folded_region(template, vertices):
    triangles = template.triangles
    reference_normals = compute_triangle_normals(vertices, triangles)
    distance = np.linalg.norm(vertices - [40, -10, -30], axis=1)
    folded = vertices + np.outer(9 * np.exp(-((distance / 5) ** 2)), [0, 1, 0])
    assert (np.vecdot(compute_triangle_normals(folded, triangles), reference_normals) < 0).any()
    unfolded = unfold_mesh(folded, template)
    assert (np.vecdot(compute_triangle_normals(unfolded, triangles), reference_normals) > 0).all()
    np.testing.assert_allclose(unfolded[distance > 20], folded[distance > 20], atol=1e-9)


@pytest.mark.compiled
def test_unfold_rejects_degenerate_mesh(template, vertices):
    is_inner = template.rings < template.rings.max() / 2
    vertices[is_inner, :2] *= -1
    vertices[is_inner, 0] *= -3
    assert unfold_mesh(vertices, template) is None
