import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from skdsf import MeshFeatures
from skdsf.surface import face_template, place_landmarks

TEMPLATE = face_template()
VECTORS = st.tuples(*[st.floats(-2, 2)] * 3)


def compute_features(meshes):
    return MeshFeatures().set_output(transform="pandas").fit_transform(np.array(meshes))


@given(rotation=VECTORS, shift=VECTORS, factor=st.floats(0.5, 2))
def test_shape_features_ignore_pose_and_scale(draw_meshes, rotation, shift, factor):
    [mesh] = draw_meshes(1)
    moved = factor * Rotation.from_rotvec(rotation).apply(mesh) + 50 * np.array(shift)
    before, after = MeshFeatures().transform([mesh, moved])
    assert_allclose(after[:-1], before[:-1], atol=1e-5)
    assert after[-1] - before[-1] == pytest.approx(6 * np.log(factor), rel=0.1, abs=1e-5)
    assert_allclose(MeshFeatures(size=False).transform([moved])[0], after[:-1])


def test_mirroring_negates_only_asymmetry(draw_meshes):
    [mesh] = draw_meshes(1)
    table = compute_features([mesh, mesh[TEMPLATE.mirror] * [-1, 1, 1]])
    signs = np.where(table.columns.str.startswith("asymmetry"), -1, 1)
    assert_allclose(table.iloc[1], signs * table.iloc[0], atol=1e-5)
    assert table.filter(like="asymmetry").abs().to_numpy().max() > 1e-3


def test_relief_locates_bump_and_ignores_eyes():
    face, landmarks = TEMPLATE.vertices, place_landmarks(TEMPLATE.vertices)
    eye = (landmarks["endocanthion_left"] + landmarks["exocanthion_left"]) / 2
    bump = np.exp(-0.5 * (np.linalg.norm(face[:, :2] - [20, 60], axis=1) / 4) ** 2)
    hollow = np.linalg.norm(face - eye, axis=1) < 7
    assert hollow.any()
    table = compute_features([face + np.outer(bump, [0, 0, 1]), face - np.outer(hollow, [0, 0, 5])])
    peak = int(table.iloc[0].idxmax().removeprefix("relief"))
    assert np.linalg.norm(face[peak, :2] - [20, 60]) < 4
    assert_allclose(table.iloc[1], 0, atol=1e-5)


def test_mesh_features_reject_curves():
    with pytest.raises(ValueError, match="FaceMeshExtractor makes them"):
        MeshFeatures().fit(np.ones((2, 24, 30, 3)))
