"""Infants and facial conditions are fitted, and occluders are told apart from them."""

from unittest.mock import Mock

import numpy as np
import pytest

from skdsf import RadialCurveExtractor, check_scans
from skdsf.datasets._corrections import _CHECK_REASON
from skdsf.surface import (
    OCCLUDED_SHARE,
    Scan,
    ScanError,
    check_occlusion,
    compute_trait_modes,
    locate_face,
    register_face,
)
from skdsf.surface.registration import _screening

pytestmark = pytest.mark.compiled


def add_bump(vertices, centre, widths, displacement):
    weights = np.exp(-(((vertices[:, :2] - centre) / widths) ** 2).sum(axis=1))
    return vertices + weights[:, None] * displacement


def add_plate(vertices, centre, radii, thickness):
    """Raise an ellipse of the surface by `thickness` mm, with an edge 5 mm wide."""
    radius = np.linalg.norm((vertices[:, :2] - centre) / radii, axis=1)
    return vertices + np.clip((1 - radius) * min(radii) / 5, 0, 1)[:, None] * [0, 0, thickness]


def make_infant(vertices):
    modes = compute_trait_modes(vertices)
    return 0.58 * (vertices + 2 * modes["cheeks"] - 3 * modes["nose projection"])


def add_hand(vertices):
    x, y, z = vertices.T
    squared = (x / 55) ** 2 + ((y + 45) / 30) ** 2
    return np.column_stack([x, y, np.where(squared < 1, np.maximum(z, -14 * squared), z)])


ATYPICAL_FACES = {
    "infant": make_infant,
    "flat midface": lambda vertices: add_bump(vertices, (0, 2), (50, 26), [0, 0, -16]),
    "asymmetric forehead": lambda vertices: add_bump(vertices, (38, 62), (35, 35), [0, 0, -19]),
}
OCCLUDED_FACES = {
    "hand": add_hand,
    "fringe": lambda vertices: add_plate(vertices, (38, 62), (36, 30), 13),
}


@pytest.mark.parametrize("name", ATYPICAL_FACES)
def test_register_fits_atypical_face(face, name):
    vertices = ATYPICAL_FACES[name](face.vertices)
    tip = vertices[np.linalg.norm(face.vertices, axis=1).argmin()]
    mesh = register_face(Scan(vertices / 10, face.triangles))
    assert mesh.frame.mm_per_unit == 10
    assert np.linalg.norm(10 * mesh.landmarks["pronasale"] - tip) < 6
    assert mesh.unexplained < OCCLUDED_SHARE
    assert mesh.measured.mean() > 0.9
    check_occlusion(Scan(vertices / 10, face.triangles, frame=mesh.frame))


def test_locate_rejects_adult_of_infant_size(face):
    with pytest.raises(ScanError, match=r"0\.6 times the size.*mm_per_unit"):
        locate_face(Scan(0.58 * face.vertices, face.triangles))


@pytest.mark.parametrize("name", OCCLUDED_FACES)
def test_extractor_rejects_occluded_face_as_check_does(face, name):
    scan = Scan(OCCLUDED_FACES[name](face.vertices), face.triangles, name=name)
    assert "covered" in check_scans([scan], n_curves=8)["reason"][0]
    with pytest.raises(ScanError, match=f"{name}: .* covered .* hand or hair") as raised:
        RadialCurveExtractor(8).transform([scan])
    assert _CHECK_REASON.fullmatch(raised.value.reason)


def test_check_occlusion_decides_clear_cases_without_registration(face, monkeypatch):
    monkeypatch.setattr(_screening, "fit_skin", Mock(side_effect=AssertionError))
    check_occlusion(face)
    with pytest.raises(ScanError, match="covered"):
        check_occlusion(Scan(add_hand(face.vertices), face.triangles, frame=face.frame))


def test_check_scans_skips_extractor_check(face, monkeypatch):
    monkeypatch.setattr(_screening, "fit_mean_face", Mock(side_effect=AssertionError))
    assert check_scans([Scan(face.vertices + 1, face.triangles)], n_curves=8)["verdict"][0] == "ok"
