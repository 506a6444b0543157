"""Morphs of simulated scans, and mean colours."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

import skdsf
from skdsf import Scan, morph_scan
from skdsf.datasets import make_faces
from skdsf.geometry import superimpose
from skdsf.io import ColoredScan
from skdsf.morphometrics._space_warp import SUPPORT_MM, SpaceWarp
from skdsf.surface import ScanError, face_template, reflect_meshes, register_face

pytestmark = pytest.mark.compiled
TEMPLATE = face_template()


@pytest.fixture(scope="module")
def analysis(mesh_study, draw_meshes):
    meshes, is_male = draw_meshes(12), np.arange(12) % 2 == 1
    meshes[is_male] *= [1.05, 1.0, 1.12]
    meshes *= np.linspace(0.95, 1.05, 12)[:, None, None]
    study = mesh_study(meshes, {"sex": np.where(is_male, "M", "F")})
    return skdsf.analyze(study, "sex", n_permutations=1)


@pytest.fixture(scope="module")
def scan():
    return make_faces(1, random_state=3, color=True).scans[0]


def measure_shape(scan, analysis):
    return superimpose(register_face(scan).vertices, analysis.face, TEMPLATE.areas)


def compute_rms(displacement):
    return np.sqrt(TEMPLATE.areas @ np.square(displacement).sum(axis=1))


def test_make_faces_color_keeps_geometry(scan):
    assert np.array_equal(scan.vertices, make_faces(1, random_state=3).scans[0].vertices)


def test_space_warp_matches_formula():
    centres, coefficients, points = np.random.default_rng(0).normal(0, 30, (3, 300, 3))
    radii = np.linalg.norm(points[:, None] - centres, axis=2) / SUPPORT_MM
    expected = (1 - radii).clip(0) ** 4 * (4 * radii + 1) @ coefficients
    actual = SpaceWarp(centres, coefficients).evaluate(points)
    np.testing.assert_allclose(actual, expected, atol=1e-2)


def test_morph_scan_moves_by_amount(scan):
    faces = make_faces(6, random_state=0, n_triangles=5000)
    study = skdsf.Study(faces.scans, pd.DataFrame({"subject": range(6), "sex": faces.sex}))
    analysis = skdsf.analyze(study, "sex", n_permutations=1)
    unchanged, *morphs = morph_scan(scan, analysis, "sex", [0, -1, 0.5])
    assert np.array_equal(unchanged.vertices, scan.vertices)
    effect, start = analysis.model.effects["sex"].displacement, measure_shape(scan, analysis)
    for amount, morph in zip([-1, 0.5], morphs, strict=True):
        change = measure_shape(morph, analysis) - start
        score = TEMPLATE.areas @ (change * effect).sum(axis=1) / compute_rms(effect) ** 2
        assert score == pytest.approx(amount, rel=0.25)
        assert morph.triangles is scan.triangles
        assert morph.colors is scan.colors


def test_morph_scan_is_equivariant_to_pose_and_unit(scan, analysis):
    transform = Rotation.from_rotvec([0.3, 1.2, -2]).as_matrix() / 1000
    moved = morph_scan(Scan(scan.vertices @ transform + 1, scan.triangles), analysis, "sex")
    expected = morph_scan(scan, analysis, "sex").vertices
    assert np.abs((moved.vertices - 1) @ np.linalg.inv(transform) - expected).mean() < 0.1


def test_morph_scan_fades_out_smoothly(scan, analysis):
    mesh = register_face(scan)
    path = mesh.frame.to_scan(np.linspace([70, 0, -70], [70, 0, -200], 131))
    morph = morph_scan(Scan(np.vstack([scan.vertices, path]), scan.triangles), analysis, "sex")
    displacement = morph.vertices[-len(path) :] - path
    is_far = KDTree(mesh.vertices).query(path)[0] > SUPPORT_MM + 1
    assert is_far.sum() > 30
    assert not displacement[is_far].any()
    assert np.linalg.norm(displacement[0]) > 1
    assert np.abs(np.diff(displacement, 2, axis=0)).max() < 0.05  # per square mm


def test_morph_scan_refuses_fold(scan, analysis):
    with pytest.raises(ScanError, match=r"amount 50 would fold .* to [\d.]+\.$") as error:
        morph_scan(scan, analysis, "sex", 50)
    limit = float(error.value.reason.split()[-1].rstrip("."))
    before, after = (
        np.cross(*np.diff(s.vertices[s.triangles], axis=1).swapaxes(0, 1))
        for s in (scan, morph_scan(scan, analysis, "sex", limit))
    )
    assert limit > 2
    assert ((before * after).sum(axis=1) > 0).mean() > 0.999  # slivers may flip


def test_morph_scan_towards_mean_and_symmetry(scan, analysis):
    def measure_asymmetry(shape):
        mirrored = superimpose(reflect_meshes(shape, TEMPLATE), shape, TEMPLATE.areas)
        return compute_rms(mirrored - shape)

    start = measure_shape(scan, analysis)
    average = measure_shape(morph_scan(scan, analysis, towards="mean"), analysis)
    assert compute_rms(average - analysis.face) < 0.5 * compute_rms(start - analysis.face)
    symmetric = measure_shape(morph_scan(scan, towards="symmetry"), analysis)
    assert measure_asymmetry(symmetric) < 0.6 * measure_asymmetry(start)


def test_morph_scan_applies_nonallometric_effect(scan, analysis):
    effect = analysis.model.effects["sex"]
    doubled = effect._replace(nonallometric=2 * effect.displacement)
    model = type(analysis.model)(**vars(analysis.model) | {"effects": {"sex": doubled}})
    actual = morph_scan(scan, model, "sex", nonallometric=True).vertices
    np.testing.assert_allclose(actual, morph_scan(scan, model, "sex", 2).vertices, atol=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"term": "age"}, r"no effect 'age'.*\['sex'\]"),
        ({}, r"one of \['sex'\]"),
        ({"term": "sex", "towards": "mean"}, "excludes term"),
        ({"towards": "male"}, "towards must be"),
        ({"term": "sex", "amount": np.nan}, "finite numbers"),
        ({"term": "sex", "template": "full"}, "differs from the analysis"),
        ({"analysis": None, "towards": "mean"}, "is required"),
    ],
)
def test_morph_scan_rejects_invalid_parameters(scan, analysis, options, message):
    with pytest.raises(ValueError, match=message):
        morph_scan(scan, **{"analysis": analysis} | options)


def test_analyze_color_averages_by_subject():
    scans = make_faces(6, 2, random_state=0, n_triangles=5000).scans
    levels = {0: 40, 1: 40, 2: 100, 4: 100, 6: 200, 8: 160}  # by scan; scan 10 has no colour
    scans = [
        ColoredScan(scans[k], np.full(scans[k].vertices.shape, level))
        for k, level in levels.items()
    ] + [scans[10]]
    table = pd.DataFrame({"subject": [0, 0, 1, 2, 3, 4, 5], "sex": list("FFFFMMM")})
    study = skdsf.Study(scans, table, allow_confounds=True)
    with pytest.warns(UserWarning, match="face_0005_0: it has no colour"):
        composites = skdsf.analyze(study, "sex", n_permutations=1, color=True).composites
    for key, expected in {None: 120, "F": 80, "M": 180}.items():
        composite = composites[key]
        assert np.median(composite.colors) == pytest.approx(expected, abs=1)
        assert 255 * composite.sample_colors([[0, 0, 0]]) == pytest.approx(expected, abs=1)
