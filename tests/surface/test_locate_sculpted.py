"""Location on heads built from ellipsoids, independently of the package's mean face."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from skdsf.surface import FaceFrame, Scan, ScanError, locate_face, slice_face
from skdsf.surface._face_model import triangulate_grid

pytestmark = pytest.mark.compiled

# The centre and semi-axes of each part in mm, from the middle of the head. x is mirrored.
PARTS = {
    "skull": [(0, 35, 0), (74, 85, 92)],
    "jaw": [(0, -25, 22), (58, 72, 68)],
    "cheekbone": [(40, -2, 58), (22, 20, 22)],
    "brow": [(24, 42, 80), (26, 9, 12)],
    "nose bridge": [(0, 6, 88), (8, 28, 15)],
    "nose tip": [(0, -10, 100), (10, 11, 13)],
    "nose wing": [(11, -13, 92), (8, 7, 9)],
    "upper lip": [(0, -37, 84), (23, 7, 11)],
    "lower lip": [(0, -48, 82), (20, 6, 11)],
    "chin": [(0, -76, 68), (21, 16, 16)],
}
SOCKET = [(31, 23, 92), (19, 13, 17)]
EYE = [(31, 22, 68), (14, 11, 12)]


def make_head(seed, pixel=1.5):
    """Return a head's front as a range image, with its foremost point at the origin."""
    rng = np.random.default_rng(seed)
    parts = np.array([*PARTS.values(), SOCKET, EYE], float)
    parts[:, 0, 1:] += rng.normal(0, 1, (len(parts), 2))
    parts[:, 1] *= rng.normal(1, 0.02, (len(parts), 3))
    parts *= rng.normal(1, 0.04, 3)
    y, x = np.mgrid[-105:115:pixel, -78:78:pixel]

    def is_inside(z):
        point = np.stack([np.abs(x), y, z], axis=-1)
        *added, socket, eye = (
            (np.linalg.norm((point - centre) / axes, axis=-1) - 1) * axes.min()
            for centre, axes in parts
        )
        head = -2 * np.logaddexp.reduce(-np.array(added) / 2)  # a smooth union
        return np.minimum(2 * np.logaddexp(head / 2, -socket / 2), eye) < 0

    back, front = np.full(x.shape, 15.0), np.full(x.shape, 135.0)
    is_head = is_inside(back).ravel()
    for _ in range(11):
        middle = (back + front) / 2
        inside = is_inside(middle)
        back, front = np.where(inside, middle, back), np.where(inside, front, middle)
    vertices = np.stack([x, y, back], axis=-1).reshape(-1, 3)
    triangles = triangulate_grid(*x.shape)
    return vertices - vertices[back.argmax()], triangles[is_head[triangles].all(axis=1)]


@pytest.fixture(scope="module")
def heads():
    return [make_head(seed) for seed in range(4)]


def assert_frame_close(frame, truth):
    assert frame.mm_per_unit == truth.mm_per_unit
    assert np.linalg.norm(truth.to_face(frame.nose_tip)) < 5
    assert min(frame.forward @ truth.forward, frame.up @ truth.up) > np.cos(np.radians(12))


@pytest.mark.parametrize(("seed", "unit"), list(enumerate([1, 10, 25.4, 1000])))
def test_locate_handles_any_pose_and_unit(heads, seed, unit):
    rng = np.random.default_rng(seed)
    _, up, forward = Rotation.from_quat(rng.normal(size=4)).as_matrix()
    truth = FaceFrame(rng.normal(0, 500, 3) / unit, forward, up, unit)
    vertices, triangles = heads[seed]
    assert_frame_close(slice_face(Scan(truth.to_scan(vertices), triangles)).frame, truth)
    assert_frame_close(locate_face(Scan(truth.to_scan(vertices[np.unique(triangles)]))), truth)


def test_locate_tolerates_depth_noise_and_quantization():
    vertices, triangles = make_head(3, pixel=2.5)
    for seed in range(8):
        depth = vertices[:, 2] + np.random.default_rng(seed).normal(0, 1.5, len(vertices))
        scan = Scan(np.column_stack([vertices[:, :2], 4 * np.round(depth / 4)]), triangles)
        assert_frame_close(locate_face(scan), FaceFrame([0, 0, 0], [0, 0, 1], [0, 1, 0]))


@pytest.mark.parametrize("distance", [170, 600])
def test_locate_rejects_two_faces_without_nose_tip(heads, distance):
    (first, first_triangles), (second, second_triangles) = heads[:2]
    truths = [
        FaceFrame([0, 0, 0], [0, 0, 1], [0, 1, 0]),
        FaceFrame([distance, 20, -30], [-0.3, 0, 1], [0.1, 1, 0]),
    ]
    vertices = np.r_[first, truths[1].to_scan(second)]
    triangles = np.r_[first_triangles, second_triangles + len(first)]
    with pytest.raises(ScanError, match=r"couple: it contains two faces.*nose_tip"):
        locate_face(Scan(vertices, triangles, name="couple"))
    for truth in truths:
        assert_frame_close(locate_face(Scan(vertices, triangles, nose_tip=truth.nose_tip)), truth)
