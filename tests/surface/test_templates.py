from dataclasses import replace

import numpy as np
import pytest
import trimesh
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import Delaunay, KDTree
from scipy.spatial.transform import Rotation

from skdsf.io import write_mesh
from skdsf.surface import (
    LANDMARKS,
    Scan,
    ScanError,
    build_resampling_matrix,
    build_template,
    compute_vertex_normals,
    face_template,
    place_landmarks,
    reflect_meshes,
    register_face,
    resample_meshes,
    resolve_template,
)

pytestmark = pytest.mark.compiled

FACE, FULL = face_template(), face_template("full")
N_CORE = len(FACE.vertices)
NORMALS = compute_vertex_normals(FULL.vertices, FULL)


def widen_sides(vertices):
    """Return `vertices` with up to 4 mm added on each side, behind the rim of "face" alone."""
    x, _, z = vertices.T
    return vertices + np.outer(4 * np.sign(x) * np.clip((-z - 70) / 40, 0, 1) ** 2, [1, 0, 0])


@pytest.fixture(scope="module")
def head():
    return Scan(widen_sides(FULL.vertices), FULL.triangles)


@pytest.fixture(scope="module")
def full_mesh(head):
    return register_face(head, template="full")


@pytest.fixture(scope="module")
def user_mesh():
    """An irregular, asymmetric triangulation of the mean face, in another pose and unit."""
    indices = np.random.default_rng(0).permutation(np.flatnonzero(FULL.rings <= 48))[:5000]
    triangles = Delaunay(FULL.lattice_coordinates[indices] * [np.sqrt(3) / 2, 1]).simplices
    corners = FULL.vertices[indices][triangles]
    triangles = triangles[np.ptp(corners, axis=1).max(axis=1) < 12]  # slivers on the hull
    rotation = Rotation.from_euler("xy", [100, 40], degrees=True)
    return Scan(rotation.apply(FULL.vertices[indices]) / 137 + 3, triangles), indices


def test_full_template_starts_with_face_template():
    assert_array_equal(FULL.vertices[:N_CORE], FACE.vertices)
    assert_array_equal(FULL.triangles[: len(FACE.triangles)], FACE.triangles)
    assert_array_equal(FULL.vertices[FULL.mirror] * [-1, 1, 1], FULL.vertices)
    assert FULL.landmark_names[:20] == LANDMARKS
    assert len(FULL.landmark_names) == 38
    positions = list(place_landmarks(FULL.vertices, template="full").values())
    assert_allclose(positions, FULL.landmark_positions, atol=0.15)


def test_register_full_keeps_face_vertices(head, full_mesh):
    mesh = register_face(head)
    assert_allclose(full_mesh.vertices[:N_CORE], mesh.vertices, atol=1e-9)
    assert_array_equal(full_mesh.measured[:N_CORE], mesh.measured)


def test_register_full_measures_sides(head, full_mesh):
    expected = place_landmarks(head.vertices, template="full")
    for name in "zygion_left", "gonion_right", "tragion_left":
        assert abs(full_mesh.landmarks[name][0] - expected[name][0]) < 1
    assert full_mesh.measured.mean() > 0.95


def test_register_full_estimates_beyond_scan():
    mesh = register_face(Scan(FACE.vertices, FACE.triangles), template="full")
    assert not mesh.measured[FULL.rings > 47].any()
    assert np.linalg.norm(mesh.vertices - FULL.vertices, axis=1).max() < 5


@pytest.mark.parametrize("thickness", [5, 15])
def test_register_full_estimates_under_hair(thickness):
    x, y, _ = FULL.vertices.T
    is_hair = (x > 0) & (y > 20) & (y < 80) & (FULL.rings > 49)
    scan = Scan(FULL.vertices + thickness * is_hair[:, None] * NORMALS, FULL.triangles)
    mesh = register_face(scan, template="full")
    assert mesh.measured[is_hair].mean() < 0.15
    assert mesh.measured[FULL.mirror[is_hair]].mean() > 0.9


def test_register_user_template_keeps_its_topology(head, user_mesh):
    scan, indices = user_mesh
    mesh = register_face(head, template=scan)
    assert_array_equal(mesh.triangles, scan.triangles)
    assert np.linalg.norm(mesh.vertices - head.vertices[indices], axis=1).mean() < 1
    nearest = KDTree(head.vertices).query(mesh.vertices)[1]
    normals = compute_vertex_normals(head.vertices, FULL)[nearest]
    assert np.abs(np.vecdot(mesh.vertices - head.vertices[nearest], normals)).mean() < 0.15
    assert mesh.measured.mean() > 0.95
    assert set(LANDMARKS) <= set(mesh.landmarks)
    assert "tragion_left" not in mesh.landmarks


def test_user_template_is_rebuilt_from_arrays(user_mesh):
    template = resolve_template(user_mesh[0])
    assert build_template(template.vertices.tolist(), template.triangles.tolist()) == template
    assert resolve_template(Scan(user_mesh[0].vertices, user_mesh[0].triangles)) is template


def test_resolve_template_reads_symmetric_clockwise_file(tmp_path):
    write_mesh(tmp_path / "lab.ply", Scan(FACE.vertices * [1.05, 1, 1], FACE.triangles[:, ::-1]))
    template = resolve_template(str(tmp_path / "lab.ply"))
    assert_array_equal(template.mirror, FACE.mirror)
    assert_array_equal(template.triangles, FACE.triangles)
    normals = compute_vertex_normals(template.vertices, template)
    assert np.vecdot(normals, NORMALS[:N_CORE]).mean() > 0.98


def test_user_template_estimates_vertices_off_skin(head):
    is_ear = (FULL.rings == 56) & (np.abs(FULL.vertices[:, 1]) < 15)
    offsets = is_ear[:, None] * (12 * NORMALS - [0, 0, 12])
    mesh = register_face(head, template=Scan(FULL.vertices + offsets, FULL.triangles))
    assert not mesh.measured[is_ear].any()
    assert np.linalg.norm(mesh.vertices - head.vertices - offsets, axis=1)[is_ear].mean() < 5


def test_resolve_template_rejects_invalid_templates():
    ball = trimesh.creation.icosphere(3, radius=90)
    body = np.r_[FULL.vertices, ball.vertices - [0, 200, 100]]
    with pytest.raises(ValueError, match="'face', 'full' or the path of a mesh file, not 'ful'"):
        resolve_template("ful")
    with pytest.raises(ScanError, match="needs triangles"):
        resolve_template(Scan(FACE.vertices))
    with pytest.raises(ScanError, match="cannot be a template: no face was found"):
        resolve_template(Scan(ball.vertices, ball.faces))
    with pytest.raises(ScanError, match="of its area lies off the face"):
        resolve_template(Scan(body, np.r_[FULL.triangles, ball.faces + len(FULL.vertices)]))


def test_resample_and_reflect_meshes_interpolate(user_mesh):
    template = resolve_template(user_mesh[0])
    linear = np.array([[1, 0.1, 0], [0, 1, 0.2], [0.1, 0, 1]])
    meshes = resample_meshes(FULL.vertices[None] @ linear, FULL, template)
    assert_allclose(meshes[0], template.vertices @ linear, atol=0.2)
    assert_allclose(build_resampling_matrix(FULL, template) @ FULL.vertices @ linear, meshes[0])
    expected = template.vertices * [-1, 1, 1] @ linear * [-1, 1, 1]
    assert np.linalg.norm(reflect_meshes(meshes, template)[0] - expected, axis=1).mean() < 0.15


def test_register_full_places_added_landmark(head, full_mesh):
    template = replace(FULL, landmark_names=("a",), landmark_positions=FULL.vertices[[8000]])
    landmark = register_face(head, template=template).landmarks["a"]
    assert_allclose(landmark, full_mesh.vertices[8000], atol=1e-6)
