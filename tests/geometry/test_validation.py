"""Every public function gives its documented value, or a ValueError that names the argument."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from skdsf import geometry

A = np.array([[0, 0, 0], [1, 0, 0], [2, 1, 0], [2, 2, 1], [3, 3, 3]])
B = np.array([[0, 0, 0], [2, 0, 1], [3, 1, 1], [3, 3, 2], [4, 3, 4]])
Q = np.array([[1, 0, 0], [0, 0, 0], [0, 0, 0], [0, 0, 0]])
V = np.array([[0, 1, 0], [0, 0, 0], [0, 0, 0], [0, 0, 0]])
TANGENT_AT_A = np.array([[0, 0, 1], [0, 0, 0], [0, 0, 0], [0, 0, 0]])
WARP, SIDE, WEIGHTS = np.array([0, 0, 0, 1, 1]), np.array([0, 0, 1]), np.arange(1, 6)
# Valid arguments, all of an integer dtype.
CALLS = {
    "align_curves": {"a": A, "b": B},
    "centroid_size": {"meshes": A, "weights": WEIGHTS},
    "curve_length": {"curves": A},
    "geodesic": {"a": A, "b": B, "t": np.array(1), "sides": SIDE},
    "inverse_srvf": {"q": Q, "length": np.array(2)},
    "invert_warp": {"warp": WARP},
    "karcher_mean": {"curves": np.array([A, B]), "sides": SIDE},
    "procrustes_mean": {"meshes": np.array([A, B]), "weights": WEIGHTS},
    "shoot": {
        "a": A,
        "vector": TANGENT_AT_A,
        "length": np.array(2),
        "rotation": np.eye(3, dtype=int),
        "warp": WARP,
    },
    "space_equally": {"curves": A},
    "sphere_exp": {"vector": V, "base": Q},
    "sphere_log": {"q": V, "base": Q},
    "srvf": {"curves": A},
    "superimpose": {"meshes": A, "target": B, "weights": WEIGHTS},
    "warp_curves": {"curves": A, "warp": WARP},
}
BROADCAST_PAIRS = [
    ("align_curves", "a", "b"),
    ("geodesic", "a", "b"),
    ("inverse_srvf", "q", "length"),
    ("shoot", "a", "vector"),
    ("shoot", "a", "length"),
    ("shoot", "rotation", "warp"),
    ("sphere_exp", "vector", "base"),
    ("sphere_log", "q", "base"),
    ("warp_curves", "curves", "warp"),
]
CORRUPTIONS = {
    "nan": lambda x: x * np.nan,
    "infinite": lambda x: x + np.inf,
    "complex": lambda x: x + 1j,
    "ragged": lambda x: [x.tolist(), [[1], [2, 3]]],
    "text": lambda x: "face.ply",
    "empty": lambda x: np.empty((0, *x.shape)),
}


def call_function(name, **overrides):
    result = getattr(geometry, name)(**CALLS[name] | overrides)
    return result.shooting_vector if name == "align_curves" else result


def test_calls_cover_public_functions():
    assert set(geometry.__all__) - set(CALLS) == {"Alignment", "SRVFSpace", "check_curves"}


@pytest.mark.parametrize("convert", [np.ndarray.tolist, np.asarray, np.float32, np.uint8])
@pytest.mark.parametrize("name", CALLS)
def test_function_accepts_lists_and_any_real_dtype(name, convert):
    expected = call_function(name, **{key: x.astype(float) for key, x in CALLS[name].items()})
    result = call_function(name, **{key: convert(x) for key, x in CALLS[name].items()})
    assert_allclose(result, expected, atol=1e-5, equal_nan=False)


@pytest.mark.parametrize(("name", "argument"), [(n, a) for n in CALLS for a in CALLS[n]])
def test_function_names_invalid_argument(name, argument):
    value = CALLS[name][argument]
    invalid_values = [corrupt(value) for corrupt in CORRUPTIONS.values()]
    if value.ndim:
        invalid_values += [1.0] if argument == "warp" else [1.0, value[..., :2]]
    for invalid in invalid_values:
        with pytest.raises(ValueError, match=rf"^{argument}\b|in {argument}\.$"):
            call_function(name, **{argument: invalid})


@pytest.mark.parametrize(("name", "first", "second"), BROADCAST_PAIRS)
def test_function_broadcasts_leading_axes(name, first, second):
    def call_with_batches(first_shape, second_shape):
        shapes = {first: first_shape, second: second_shape}
        values = CALLS[name]
        return call_function(
            name, **{k: np.broadcast_to(values[k], s + values[k].shape) for k, s in shapes.items()}
        )

    expected = call_function(name)
    for shapes in [((2, 1), (3,)), ((), (2, 3)), ((2, 3), ())]:
        result = call_with_batches(*shapes)
        assert_allclose(result, np.broadcast_to(expected, (2, 3, *expected.shape)), atol=1e-9)
    with pytest.raises(ValueError, match=rf"\b{first} \(2,\).* do not broadcast"):
        call_with_batches((2,), (3,))


@pytest.mark.parametrize(
    ("name", "overrides", "message"),
    [
        ("sphere_log", {"q": -Q}, "q is antipodal to base"),
        ("sphere_log", {"q": [V, 1e-9 * V - Q]}, "q, curve 1, is antipodal"),
        ("sphere_log", {"q": 2 * V}, "q is not a unit SRVF"),
        ("sphere_log", {"base": 0 * Q}, "base is not a unit SRVF"),
        ("sphere_log", {"base": Q[:3]}, r"base must have shape \(\.\.\., 4, 3\)"),
        ("sphere_exp", {"base": 2 * Q}, "base is not a unit SRVF"),
        ("sphere_exp", {"vector": V + Q}, "vector is not tangent at base"),
        ("sphere_exp", {"vector": V[:3]}, "vector must have shape"),
        ("inverse_srvf", {"q": 2 * Q}, "q is not a unit SRVF"),
        ("inverse_srvf", {"length": -1}, "length must be positive"),
        ("shoot", {"vector": Q}, "vector is not tangent at a"),
        ("shoot", {"rotation": -np.eye(3)}, "rotation must be orthogonal"),
        ("shoot", {"rotation": 2 * np.eye(3)}, "rotation must be orthogonal"),
        ("shoot", {"warp": [0, 1]}, "warp must have shape"),
        ("invert_warp", {"warp": [0, 0.7, 0.3, 1]}, "warp must increase"),
        ("invert_warp", {"warp": [0, 1, 2]}, "warp must increase"),
        ("warp_curves", {"warp": [0, 1.5]}, "warp has values outside"),
        ("warp_curves", {"curves": A[:1]}, "curves must have at least 2 points"),
        ("space_equally", {"curves": [A, 0 * A]}, "curves, curve 1, has zero length"),
        ("geodesic", {"t": -50}, "t=-50 is too far"),
        ("align_curves", {"sides": SIDE}, "sides must be a pair"),
        ("align_curves", {"sides": (SIDE, [SIDE, SIDE])}, "sides must broadcast"),
        ("superimpose", {"target": 0 * B}, "degenerate.* in target"),
        ("superimpose", {"target": B * np.nan, "scale": False}, "NaN.* in target"),
    ],
)
def test_function_rejects_value_outside_domain(name, overrides, message):
    with pytest.raises(ValueError, match=message):
        call_function(name, **overrides)


@pytest.mark.parametrize("angle", [1e-9, 1.0, np.pi - 1e-3])
def test_sphere_log_of_float32_input_has_expected_angle(angle):
    q = np.float32(np.cos(angle) * Q + np.sin(angle) * V)
    assert_allclose(geometry.sphere_log(q, Q), angle * V, rtol=1e-6, atol=1e-7 * angle)
