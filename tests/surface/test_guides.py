import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation

from skdsf.surface import (
    FaceFrame,
    Scan,
    ScanError,
    face_template,
    place_landmarks,
    register_face,
)
from skdsf.surface._interpolation import find_anchors
from skdsf.surface._template import compute_triangle_normals

pytestmark = pytest.mark.compiled

FULL = face_template("full")
# The scans are the mean face, turned and in metres.
LINEAR = Rotation.from_euler("xyz", [20, 130, 70], degrees=True).as_matrix() / 1000
SCAN = Scan(FULL.vertices @ LINEAR, FULL.triangles)
TRUE_LANDMARKS = place_landmarks(SCAN.vertices, template="full")
CORNERS = {
    name: TRUE_LANDMARKS[name] for name in ("exocanthion_left", "exocanthion_right", "subnasale")
}


def project_to_skin(points):
    return find_anchors(np.atleast_2d(points), FULL).interpolate(FULL.vertices)


@pytest.fixture(scope="module")
def mesh():
    return register_face(SCAN)


@pytest.mark.parametrize("template", ["face", "full", Scan(FULL.vertices, FULL.triangles)])
def test_guide_moves_mesh_locally_on_skin(template):
    before = register_face(SCAN, template=template)
    guide = project_to_skin([30, -38, -33])[0] @ LINEAR
    guides = before.landmarks | {"cheilion_left": guide}
    after = register_face(SCAN, template=template, guides=guides)
    assert_allclose(list(after.landmarks.values()), list(guides.values()), atol=1e-4)
    start, end = (m.vertices @ np.linalg.inv(LINEAR) for m in (before, after))
    shifts = np.linalg.norm(end - start, axis=1)
    assert shifts.max() > 4
    assert shifts[np.linalg.norm(before.vertices - guide, axis=1) > 0.05].max() < 0.05
    assert (
        np.linalg.norm(project_to_skin(end[shifts > 0.5]) - end[shifts > 0.5], axis=1).max() < 0.8
    )
    normals = (compute_triangle_normals(vertices, after.triangles) for vertices in (start, end))
    assert (np.vecdot(*normals) > 0).all()


def test_unchanged_guides_change_nothing(mesh):
    guides = {name: point.round(6) for name, point in mesh.landmarks.items()}
    assert_array_equal(register_face(SCAN, guides=guides).vertices, mesh.vertices)


def test_guides_of_full_template_serve_face_template(mesh):
    guides = register_face(SCAN, template="full").landmarks
    assert_allclose(register_face(SCAN, guides=guides).vertices, mesh.vertices, atol=1e-9)
    guides["menton"] = project_to_skin([3, -82, -37])[0] @ LINEAR
    guided = register_face(SCAN, guides=guides)
    expected = register_face(SCAN, template="full", guides=guides)
    assert_allclose(guided.vertices, expected.vertices[: len(mesh.vertices)], atol=1e-5)
    assert_array_equal(guided.measured, expected.measured[: len(mesh.vertices)])
    assert list(guided.landmarks) == list(mesh.landmarks)


def test_guides_select_one_of_two_faces(mesh):
    vertices = np.r_[SCAN.vertices, (FULL.vertices + np.array([250, 0, 0])) @ LINEAR]
    pair = Scan(vertices, np.r_[FULL.triangles, FULL.triangles + len(FULL.vertices)])
    with pytest.raises(ScanError, match="two faces"):
        register_face(pair)
    guided = register_face(pair.with_guides(CORNERS))
    assert guided.frame.mm_per_unit == 1000
    assert np.linalg.norm(guided.vertices - mesh.vertices, axis=1).mean() < 0.001
    with pytest.raises(ScanError, match="Three guides that are not collinear"):
        register_face(pair, guides={"subnasale": CORNERS["subnasale"]})


def test_guides_replace_wrong_frame(mesh):
    _, up, forward = LINEAR
    scan = SCAN.with_face(FaceFrame(TRUE_LANDMARKS["pogonion"], forward, -up, 1000))
    guided = register_face(scan, guides=CORNERS)
    assert np.linalg.norm(guided.vertices - mesh.vertices, axis=1).mean() < 0.001


@pytest.mark.parametrize(
    ("guides", "message"),
    [
        ({"nose": (0, 0, 0)}, "unknown landmark 'nose'"),
        ({"nasion": (0, np.nan, 0)}, "three finite numbers"),
        ({"pronasale": [0, 0, 12] @ LINEAR}, "pronasale are over 5 mm from its surface"),
        ({name: 1000 * point for name, point in CORNERS.items()}, "own coordinates and unit"),
        ({"cheilion_left": TRUE_LANDMARKS["cheilion_right"]}, "left and right are swapped"),
        ({"nasion": TRUE_LANDMARKS["pogonion"]}, "over 20 mm from the fitted landmarks"),
        (
            {
                "labiale_superius": TRUE_LANDMARKS["labiale_inferius"],
                "stomion": TRUE_LANDMARKS["stomion"],
                "labiale_inferius": TRUE_LANDMARKS["labiale_superius"],
            },
            "without folding",
        ),
    ],
)
def test_register_rejects_invalid_guides(guides, message):
    with pytest.raises(ValueError, match=message):
        register_face(SCAN, guides=guides)
