import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation
from sklearn import clone
from sklearn.exceptions import NotFittedError

from skdsf import DSFTransformer
from skdsf.feature_extraction import CurveCoordinates, face_geodesic, mean_face
from skdsf.feature_extraction._dsf import MODES
from skdsf.geometry import align_curves, curve_length

pytestmark = pytest.mark.compiled

INVERTIBLE_OUTPUTS = ("vector", "size", "rotation", "warp")
ANGLES = 2 * np.pi * np.arange(24) / 24


def compute_rms(a, b):
    return np.sqrt(((a - b) ** 2).sum(axis=-1).mean())


def make_face(heights):
    """Return a face whose curve i has the profile heights[i]."""
    radii = np.linspace(0, 80, heights.shape[1])
    return np.dstack([np.outer(np.sin(ANGLES), radii), np.outer(np.cos(ANGLES), radii), heights])


@pytest.mark.parametrize("mode", MODES)
def test_modes_compare_published_curve_pairs(curves, mode):
    face, template = curves[0], curves[1]
    a, b = {
        "avg": (template[5], face[5]),
        "sym": (face[5], face[19] * [-1, 1, 1]),
        "grad": (face[5], face[6]),
        "spat": (face[5], face[0]),
    }[mode]
    alignment = align_curves(
        a, b, sides=(np.cross(a[-1], [0, 0, 1]), np.cross(b[-1], [0, 0, 1])), symmetric=False
    )
    model = DSFTransformer(mode, ("magnitude", *INVERTIBLE_OUTPUTS), template).fit(curves)
    row = model.set_output(transform="pandas").transform(curves[:1]).iloc[0]
    vector = alignment.shooting_vector[30]
    assert_allclose(row[f"{mode}_curve5_point30"], np.linalg.norm(vector), rtol=1e-4)
    assert_allclose(row[f"{mode}_curve5_point30_z"], vector[2], rtol=1e-4)
    assert_allclose(row[f"{mode}_curve5_point30_warp"], alignment.warp[30] - 30 / 59, atol=1e-6)
    assert_allclose(row[f"{mode}_curve5_rotation_xz"], alignment.rotation[0, 2], atol=1e-6)
    assert_allclose(np.exp(row[f"{mode}_curve5_size"]), curve_length(b) / curve_length(a))


def test_fields_are_zero_for_identical_partners(curves):
    symmetric = (curves[0] + curves[0, -np.arange(24)] * [-1, 1, 1]) / 2
    round_face = make_face(np.tile(-(np.linspace(0, 7, 30) ** 2), (24, 1)))
    for mode, face in zip(MODES, [curves[0], symmetric, round_face, round_face], strict=True):
        assert_allclose(DSFTransformer(mode).fit_transform([face]), 0, atol=1e-5)


@pytest.mark.parametrize("mode", MODES)
def test_fields_ignore_rigid_motion_and_scale(curves, mode):
    model = DSFTransformer(mode, template=curves[1])
    moved = 1.3 * curves[:1] @ Rotation.from_rotvec([2, 1, -1]).as_matrix() + 9
    assert_allclose(model.fit_transform(moved), model.fit_transform(curves[:1]), atol=2e-3)


@pytest.mark.parametrize("mode", MODES)
def test_alignment_distinguishes_concave_from_convex(mode):
    convex_heights = np.tile(15 * np.sin(np.linspace(0, np.pi, 30)), (24, 1))
    heights = convex_heights.copy()
    heights[5] *= -1
    fields = DSFTransformer(mode, template=make_face(convex_heights)).fit_transform(
        [make_face(heights)]
    )
    assert np.linalg.norm(fields.reshape(24, -1)[5]) > 0.5


def test_template_is_midpoint_of_class_medoids(curves):
    a, b = curves[0], curves[1]
    faces = [0.9 * a, a, 1.1 * a, 1.1 * b, 0.9 * b, b]
    template = DSFTransformer().fit(faces, list("FFFMMM")).template_
    assert compute_rms(template, face_geodesic(a, b, 3)[1]) < 0.1 < 1 < compute_rms(a, b)
    assert_array_equal(DSFTransformer().fit(faces, [1, 1, 1, 0, 0, 0]).template_, template)


@pytest.mark.parametrize("y", [None, np.arange(12) + 0.5, np.arange(20, 32), np.eye(12)])
def test_template_without_classes_creates_no_outlier(curves, y):
    sizes = np.linalg.norm(DSFTransformer().fit_transform(curves[:12], y), axis=1)
    assert sizes.min() > 0.4 * np.median(sizes)


@pytest.mark.parametrize(
    ("output", "limit"),
    [
        (INVERTIBLE_OUTPUTS, 0.1),
        (INVERTIBLE_OUTPUTS[:3], 0.1),
        (("rotation", "vector"), 0.5),
        ("vector", 4),
    ],
)
def test_inverse_transform_reconstructs_faces(curves, faces, output, limit):
    model = DSFTransformer(output=output).fit(curves, faces.sex)
    assert compute_rms(model.inverse_transform(model.transform(curves)), curves) < limit


def test_inverse_transform_requires_avg_vectors(curves):
    with pytest.raises(ValueError, match="needs mode"):
        DSFTransformer().fit(curves).inverse_transform([[0]])
    with pytest.raises(ValueError, match="Expected 4248 features"):
        DSFTransformer(output="vector").fit(curves).inverse_transform([[0]])


def test_mean_face_and_geodesic(curves):
    assert compute_rms(mean_face(curves), curves.mean(axis=0)) < 1
    assert_allclose(mean_face(curves, n_jobs=2), mean_face(curves), atol=1e-4)
    path = face_geodesic(curves[0], curves[1], 3)
    assert max(compute_rms(path[0], curves[0]), compute_rms(path[2], curves[1])) < 0.1
    with pytest.raises(ValueError, match="n_steps"):
        face_geodesic(curves[0], curves[1], 1)


@pytest.mark.parametrize(
    "model",
    [
        CurveCoordinates(),
        CurveCoordinates((7, 9), elastic=True, asymmetry=0.5),
        *map(DSFTransformer, MODES),
    ],
    ids=repr,
)
def test_transformer_conventions(model, curves, faces):
    with pytest.raises(NotFittedError):
        model.transform(curves)
    fitted = clone(model)
    features = fitted.fit_transform(curves, faces.sex)
    state = pickle.dumps(fitted)
    assert_array_equal(fitted.transform(curves[::-2]), features[::-2])
    assert pickle.dumps(fitted) == state
    assert_array_equal(pickle.loads(state).transform(curves[:2].tolist()), features[:2])
    assert len(set(fitted.get_feature_names_out())) == features.shape[1]
    with pytest.raises(ValueError, match="Fitted on 24 curves of 60 points, but got 12 of 60"):
        fitted.transform(curves[:, ::2])


@pytest.mark.parametrize(
    ("value", "message"), [(np.nan, "has NaN"), (np.inf, "has NaN"), (0, "has zero length")]
)
@pytest.mark.parametrize("mode", ["avg", "grad"])
def test_dsf_names_invalid_curve(curves, value, message, mode):
    invalid = curves.copy()
    invalid[3, 7] = value
    with pytest.raises(ValueError, match=f"scan 3, curve 7, {message}"):
        DSFTransformer(mode).fit_transform(invalid)


@pytest.mark.parametrize("X", [[], np.zeros((0, 8, 9, 3)), np.zeros((8, 9, 3)), ["face.ply"]])
def test_dsf_rejects_non_curve_input(X):
    with pytest.raises(ValueError, match="Expected radial curves"):
        DSFTransformer().fit(X)


@pytest.mark.parametrize(
    ("name", "value"),
    [("mode", "mean"), ("output", "norm"), ("output", ()), ("template", np.eye(3)), ("memory", 1)],
)
def test_dsf_rejects_invalid_parameters(curves, name, value):
    with pytest.raises(ValueError, match=f"{name} must"):
        DSFTransformer(**{name: value}).fit_transform(curves)


@pytest.mark.parametrize("mode", ["sym", "spat"])
def test_self_comparison_is_exactly_zero(curves, mode):
    model = DSFTransformer(mode, ("magnitude", "warp")).fit(curves)
    is_first = np.array(["_curve0_" in name for name in model.get_feature_names_out()])
    assert_array_equal(model.transform(curves)[:, is_first], 0)
    assert model.transform(curves)[:, ~is_first].any()
