import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

from skdsf.surface import FaceFrame, Scan, ScanError, _scan


@pytest.mark.parametrize(
    ("vertices", "triangles", "message"),
    [
        ([], None, "no vertices"),
        (np.zeros((4, 2)), None, r"shape \(n_vertices, 3\)"),
        ([[0, 0, np.nan]], None, "NaN"),
        (np.eye(3), [[0, 1]], "triangles must be"),
        (np.eye(3), [[0.0, 1.0, 2.0]], "triangles must be"),
        (np.eye(3), [[0, 1, 3]], "not among its 3"),
        (np.eye(3), [[0, 1, -1]], "not among its 3"),
    ],
)
def test_scan_rejects_invalid_geometry(vertices, triangles, message):
    with pytest.raises(ScanError, match=f"^anna: .*{message}"):
        Scan(vertices, triangles, name="anna")


def test_scan_rejects_too_many_vertices(monkeypatch):
    monkeypatch.setattr(_scan, "MAX_VERTICES", 2)
    with pytest.raises(ScanError, match="more than 2 vertices"):
        Scan(np.eye(3))


def test_scan_is_immutable_and_copies_arrays():
    vertices = np.eye(3)
    scan = Scan(vertices, [])
    vertices[0, 0] = 9
    assert scan.vertices[0, 0] == 1
    assert repr(scan) == "<Scan None: 3 vertices, 0 triangles>"
    with pytest.raises(ValueError, match="read-only"):
        scan.vertices[0, 0] = 9
    with pytest.raises(AttributeError):
        scan.name = "other"
    with pytest.raises(TypeError, match="FaceFrame"):
        Scan(vertices, frame=np.eye(3))


def test_scan_error_pickle_round_trip():
    assert str(pickle.loads(pickle.dumps(ScanError("anna", "too small.")))) == "anna: too small."


def test_frame_is_orthonormal_and_invertible():
    frame = FaceFrame([1, 2, 3], [2, 0, 0], [1, 0, 1], mm_per_unit=10)
    assert_allclose(frame.axes, [[0, 1, 0], [0, 0, 1], [1, 0, 0]], atol=1e-12)
    assert_allclose(frame.to_face([2, 2, 5]), [0, 20, 10], atol=1e-12)
    assert_allclose(frame.to_scan([0, 20, 10]), [2, 2, 5])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0, 0], [0, 0, 1], [0, 1, 0]), "nose_tip"),
        (([0, 0, 0], [0, 0, np.inf], [0, 1, 0]), "forward"),
        (([0, 0, 0], [0, 0, 1], [0, 0, -2]), "different"),
        (([0, 0, 0], [0, 0, 1], [0, 1, 0], 0), "mm_per_unit"),
    ],
)
def test_frame_rejects_invalid_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        FaceFrame(*arguments)
