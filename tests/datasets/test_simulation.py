import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import RidgeCV

from skdsf.datasets import make_faces
from skdsf.geometry import centroid_size, procrustes_mean, superimpose


@pytest.fixture(scope="module")
def faces():
    return make_faces(200, 2, random_state=0, n_triangles=2000, noise=0)


@pytest.fixture(scope="module")
def shapes(faces):
    pairs = zip(faces.scans, faces.frames, strict=True)
    return np.array([frame.to_face(scan.vertices) for scan, frame in pairs])


def test_make_faces_returns_consistent_labels(faces):
    assert_array_equal(faces.subjects, np.arange(400) // 2)
    assert_array_equal(faces.sex[::2], faces.sex[1::2])
    assert (faces.sex == "F").sum() == (faces.sex == "M").sum() == 200
    assert set(faces.expression[::2]) == {"neutral"}
    assert set(faces.expression) == {"neutral", "smile", "surprise", "frown", "pout"}
    assert len({scan.name for scan in faces.scans}) == 400


def test_repeat_scans_differ_only_by_expression(faces, shapes):
    change = np.abs(shapes[1::2] - shapes[::2]).max(axis=(1, 2))
    is_neutral = faces.expression[1::2] == "neutral"
    assert change[is_neutral].max() < 1e-3 < 1 < change[~is_neutral].min()


def test_frames_match_scan_poses(shapes):
    assert_allclose(np.linalg.norm(shapes, axis=2).min(axis=1), 0, atol=1e-3)
    assert shapes[::2, :, 2].max() < 2
    assert np.abs(shapes[..., 0].mean(axis=1)).max() < 2


def test_breadth_differs_by_sex_with_overlap(faces, shapes):
    breadth = np.ptp(shapes[::2, :, 0], axis=1)
    male_breadth, female_breadth = breadth[faces.sex[::2] == "M"], breadth[faces.sex[::2] == "F"]
    assert male_breadth.mean() / female_breadth.mean() == pytest.approx(1.064, abs=0.02)
    assert female_breadth.std() / female_breadth.mean() == pytest.approx(0.043, abs=0.01)
    assert male_breadth.min() < female_breadth.mean() < male_breadth.mean() < female_breadth.max()


def test_labels_are_recoverable_from_shape(faces, shapes):
    neutral = shapes[::2, np.linalg.norm(shapes.mean(axis=0), axis=1) < 90]
    assert np.corrcoef(centroid_size(neutral), faces.size[::2])[0, 1] > 0.97
    table = superimpose(neutral, procrustes_mean(neutral)).reshape(200, -1)
    for expected in faces.age[::2], faces.masculinity[::2]:
        predicted = RidgeCV([10, 100, 1000]).fit(table[:150], expected[:150]).predict(table[150:])
        assert np.corrcoef(predicted, expected[150:])[0, 1] > 0.6
    assert_allclose([faces.masculinity[faces.sex == sex].mean() for sex in "FM"], [0, 1], atol=0.12)
    assert 18 <= faces.age.min() < faces.age.max() <= 70


def test_sex_effect_raises_brows_and_flattens_cheeks(faces, shapes):
    mean = procrustes_mean(shapes[::2])
    fitted, is_male = superimpose(shapes[::2], mean), faces.sex[::2] == "M"
    forward = (fitted[is_male].mean(axis=0) - fitted[~is_male].mean(axis=0))[:, 2]
    brow, cheek = (np.linalg.norm(mean[:, :2] - xy, axis=1) < 8 for xy in [(20, 48), (45, 0)])
    assert forward[brow].mean() > 1 > -1 > forward[cheek].mean()


def test_random_state_is_independent_of_noise():
    first, repeated, noiseless, other_seed = (
        make_faces(2, random_state=seed, n_triangles=2000, noise=noise).scans[1].vertices
        for seed, noise in [(0, 0.5), (0, 0.5), (0, 0), (1, 0.5)]
    )
    assert_array_equal(first, repeated)
    assert (first - noiseless)[:, 2].std() == pytest.approx(0.5, rel=0.1)
    assert np.abs(first - other_seed).max() > 1


@pytest.mark.parametrize(
    "invalid_params",
    [{"n_subjects": 0}, {"scans_per_subject": 0}, {"n_triangles": 9}, {"noise": np.nan}],
)
def test_make_faces_rejects_invalid_parameters(invalid_params):
    with pytest.raises(ValueError, match=next(iter(invalid_params))):
        make_faces(**{"n_subjects": 1} | invalid_params)
