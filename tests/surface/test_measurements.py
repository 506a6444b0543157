import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from skdsf.io import read_scan
from skdsf.surface import (
    MEASUREMENT_UNITS,
    compute_measurements,
    compute_surface_distance,
    face_template,
    place_landmarks,
    register_face,
)

FACE, FULL = face_template(), face_template("full")


def test_measurements_scale_by_their_unit():
    moved = 2 * Rotation.from_rotvec([1, 2, 3]).apply(FULL.vertices.copy()) + 50
    values = compute_measurements([FULL.vertices, moved], template="full")
    assert list(values) == list(MEASUREMENT_UNITS)
    for name, (first, second) in values.items():
        assert second == pytest.approx(first * (2 if MEASUREMENT_UNITS[name] == "mm" else 1))


def test_measurements_follow_their_definitions():
    values = compute_measurements(FULL.vertices, template="full")
    points = place_landmarks(FULL.vertices, template="full")
    assert values["face_width"] == pytest.approx(2 * points["zygion_left"][0])
    height = np.linalg.norm(points["nasion"] - points["labiale_superius"])
    assert values["width_to_height_ratio"] == pytest.approx(values["face_width"] / height)
    (_, y1, z1), (_, y2, z2) = (points[k] - points["pronasale"] for k in ("glabella", "pogonion"))
    expected = np.degrees(np.arctan2(y1, -z1) - np.arctan2(y2, -z2))
    assert values["total_facial_convexity_angle"] == pytest.approx(expected)


def test_measurements_agree_between_templates():
    full, face = (compute_measurements(t.vertices, template=t) for t in (FULL, FACE))
    assert "face_width" not in face
    assert_allclose([full[name] for name in face], list(face.values()), atol=0.05)


def test_measurements_are_nan_where_estimated():
    measured = np.ones((2, len(FULL.vertices)), bool)
    measured[1, FULL.rings > 44] = False
    values = compute_measurements([FULL.vertices] * 2, measured, template="full")
    assert not np.isnan([pair[0] for pair in values.values()]).any()
    missing = {name for name, pair in values.items() if np.isnan(pair[1])}
    assert missing.isdisjoint(compute_measurements(FACE.vertices))
    assert {"face_width", "jaw_width", "width_to_height_ratio"} <= missing


def test_surface_distance_follows_profile():
    _, y, _ = FACE.landmark_positions[FACE.landmark_names.index("nasion")]
    midline = FACE.vertices[FACE.vertices[:, 0] == 0]
    lengths = np.r_[0, np.linalg.norm(np.diff(midline, axis=0), axis=1).cumsum()]
    expected = np.ptp(np.interp([0, y], midline[:, 1], lengths))
    actual = compute_surface_distance(FACE.vertices, ["nasion", "pronasale"])
    assert actual == pytest.approx(expected, abs=0.3)


def test_measurements_reject_invalid_input():
    with pytest.raises(ValueError, match="template that they were registered with"):
        compute_measurements(FULL.vertices)
    with pytest.raises(ValueError, match="measured must have shape"):
        compute_measurements(FACE.vertices, [True])
    with pytest.raises(ValueError, match="two or more of glabella"):
        compute_surface_distance(FACE.vertices, ["nasion", "zygion_left"])


@pytest.mark.compiled
def test_landmarks_match_face3d(shared):
    names = {"pn": "pronasale", "sn": "subnasale", "se": "sellion", "ls": "labiale_superius"}
    names |= {"li": "labiale_inferius", "exL": "exocanthion_left", "chR": "cheilion_right"}
    directory = shared / "data/scans/face3d"
    table = pd.read_csv(directory / "landmarks.csv", index_col=["file", "landmark"])
    mesh = register_face(read_scan(directory / "template_male.ply"), template="full")
    offsets = table.loc["template_male.ply"].loc[list(names)] - np.array(
        [mesh.landmarks[name] for name in names.values()]
    )
    assert np.linalg.norm(offsets, axis=1).mean() < 1.8
