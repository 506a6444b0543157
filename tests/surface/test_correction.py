import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skdsf.datasets import make_faces
from skdsf.surface import FaceFrame, Scan, face_template, register_face
from skdsf.surface.registration._correction import load_cascade, predict_offsets
from skdsf.surface.registration._correction_features import find_lattice_anchors, slide_vertices

IDENTITY_FRAME = FaceFrame([0, 0, 0], [0, 0, 1], [0, 1, 0])


@given(st.floats(-60, 60), st.floats(-60, 60))
def test_lattice_anchors_reproduce_coordinates(column, row):
    coordinates = np.array([[column, row]])
    anchors, excess = find_lattice_anchors(coordinates)
    interpolated = anchors.interpolate(face_template().lattice_coordinates)
    np.testing.assert_allclose(interpolated + excess, coordinates, atol=1e-4)
    assert anchors.weights.min() >= 0


def test_slide_by_zero_is_identity():
    vertices = face_template().vertices
    slid = slide_vertices(vertices, np.zeros((len(vertices), 2)))
    np.testing.assert_allclose(slid, vertices, atol=1e-4)


def test_offsets_undo_known_slide():
    template, cascade = face_template(), load_cascade()
    x, y, _ = template.vertices.T
    measured, known = np.ones(len(x), bool), np.zeros((len(x), 2))
    known[:, 1] = np.exp(-(np.square(x / 40) + np.square((y + 35) / 20)))  # a row, at the mouth
    slid = slide_vertices(template.vertices, known)
    offsets = predict_offsets(slid, measured, cascade)
    offsets -= predict_offsets(template.vertices, measured, cascade)
    is_mouth = known[:, 1] > 0.7
    assert np.mean(offsets[is_mouth, 1] / known[is_mouth, 1]) == pytest.approx(-1, abs=0.3)


@pytest.mark.compiled
@pytest.mark.parametrize("stem", ["cheilion", "exocanthion"])
def test_register_recovers_widening(stem):
    template, fractions = face_template(), {}
    names = [f"{stem}_left", f"{stem}_right"]
    corners = template.landmark_positions[[template.landmark_names.index(name) for name in names]]
    weights = np.exp(-np.square((template.vertices[:, None] - corners) / 16).sum(axis=2))
    widened = template.vertices + weights @ [[3, 0, 0], [-3, 0, 0]]
    for refine in False, True:
        before, after = (
            register_face(
                Scan(v, template.triangles, frame=IDENTITY_FRAME), refine=refine
            ).landmarks
            for v in (template.vertices, widened)
        )
        fractions[refine] = np.subtract(*(after[name] - before[name] for name in names))[0] / 6
    assert fractions[False] < 0.65
    assert fractions[True] == pytest.approx(1, abs=0.3)


@pytest.mark.compiled
def test_correction_keeps_fit_quality():
    scan = make_faces(1, random_state=5, n_triangles=8000).scans[0]
    plain, refined = (register_face(scan, refine=refine) for refine in (False, True))
    assert refined.residual == pytest.approx(plain.residual, rel=0.3)
    assert refined.unexplained == plain.unexplained == 0
    assert 0.2 < np.linalg.norm(refined.vertices - plain.vertices, axis=1).mean() < 3
