"""The change between two scans, against planted swellings whose volume is known."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from skdsf import Scan, ScanError, measure_change
from skdsf.morphometrics._surface_distance import SampledSurface

pytestmark = pytest.mark.compiled

CHEEK = np.array([36.0, -12.0])


@pytest.fixture(scope="module")
def upright(faces):
    """The vertices and triangles of one scan, in the frame of its face."""
    return faces.frames[0].to_face(faces.scans[0].vertices), faces.scans[0].triangles


def move(vertices, triangles):
    noise = np.random.default_rng(0).normal(0, 0.05, vertices.shape)
    return Scan(Rotation.random(rng=1).apply(vertices + noise) + 40, triangles)


def swell(vertices, volume_ml, centre=CHEEK, radius=24):
    """Raise z by a squared cosine over a disc, which adds its integral to the volume."""
    height = 1000 * volume_ml / (radius**2 * (np.pi / 2 - 2 / np.pi))
    fractions = np.minimum(np.linalg.norm(vertices[:, :2] - centre, axis=1) / radius, 1)
    heights = height * np.cos(np.pi / 2 * fractions) ** 2 * (vertices[:, 2] > -80)
    return vertices + np.outer(heights, [0, 0, 1])


def test_intersect_rays_finds_sphere_and_misses_beyond_edge():
    directions = Rotation.random(30_000, rng=0).apply([0, 0, 1])
    surface = SampledSurface(30 * directions[directions[:, 2] > 0])
    rays = directions[:500]
    distances, _ = surface.intersect_rays(0 * rays, rays, np.full(500, 29.7), np.ones(500, bool))
    np.testing.assert_allclose(distances[rays[:, 2] > 0.05], 30, atol=0.005)
    assert np.isnan(distances[rays[:, 2] < -0.05]).all()


@pytest.mark.parametrize(("volume_ml", "is_reversed"), [(2, False), (9, False), (9, True)])
def test_measure_change_recovers_swelling(upright, volume_ml, is_reversed):
    scans = Scan(*upright), move(swell(upright[0], volume_ml), upright[1])
    change = measure_change(*scans[:: -1 if is_reversed else 1])
    volumes = change.regions.set_index("region")["volume_ml"] * (-1 if is_reversed else 1)
    assert volumes["face"] == pytest.approx(volume_ml, rel=0.07)
    assert volumes["cheeks_left"] > 0.6 * volume_ml > 10 * abs(volumes["cheeks_right"])
    assert change.map.query("x < -10")["change_mm"].abs().mean() < 0.05


@pytest.mark.parametrize("is_cloud", [False, True])
def test_measure_change_finds_none_in_moved_scan(upright, is_cloud):
    change = measure_change(Scan(*upright), move(upright[0], None if is_cloud else upright[1]))
    face = change.regions.iloc[0]
    assert abs(face["volume_ml"]) < 0.4
    assert face["changed_fraction"] < 0.005
    assert change.landmarks["distance_mm"].median() < 0.5


def test_measure_change_superimposes_on_named_region(upright):
    vertices, triangles = upright
    # Everything below the eyes moves forward, so the default takes that for the stable part.
    shifted = vertices + np.outer(np.interp(vertices[:, 1], [30, 45], [2, 0]), [0, 0, 1])
    change = measure_change(Scan(*upright), move(shifted, triangles), superimpose_on="forehead")
    assert change.superimposition == "the forehead"
    assert abs(change.regions.set_index("region")["mean_change_mm"]["forehead"]) < 0.05
    assert change.landmarks.set_index("landmark")["dz"]["pronasale"] == pytest.approx(2, abs=0.6)
    assert "reaches the edge" in change.findings[-1]


def test_measure_change_leaves_out_hole(upright):
    vertices, triangles = upright
    is_outside = np.linalg.norm(vertices[:, :2] - CHEEK, axis=1) > 20
    change = measure_change(Scan(*upright), move(vertices, triangles[is_outside[triangles].all(1)]))
    hole = change.map[np.linalg.norm(change.map[["x", "y"]] - CHEEK, axis=1) < 12]
    assert not hole["measured"].any()
    assert hole["change_mm"].isna().all()
    assert "only one scan" in change.findings[0]


def test_measure_change_rejects_two_people(faces):
    with pytest.raises(ValueError, match="two different people"):
        measure_change(faces.scans[0], faces.scans[1])
    assert measure_change(faces.scans[0], faces.scans[1], same_person=True).findings


def test_measure_change_names_bad_input(faces):
    with pytest.raises(ScanError, match=r"absent\.ply"):
        measure_change(faces.scans[0], "absent.ply")
    with pytest.raises(ValueError, match="Choose a larger region"):
        measure_change(faces.scans[0], faces.scans[0], superimpose_on=[0, 1, 2, 3, 4])
