import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from skdsf import Scan, check_scans

pytestmark = pytest.mark.compiled


def remove_vertices(scan, mask, name):
    return Scan(scan.vertices, scan.triangles[~mask[scan.triangles].any(axis=1)], name=name)


@pytest.fixture(scope="module")
def table(faces):
    frontal = Scan(faces.frames[0].to_face(faces.scans[0].vertices), faces.scans[0].triangles)
    x, y, _ = frontal.vertices.T
    rotated = Rotation.from_euler("YXZ", [50, -20, 10], degrees=True).apply(frontal.vertices.copy())
    scans = [
        Scan(frontal.vertices, frontal.triangles, name="clean"),
        Scan(rotated / 1000 + [1, 2, 3], frontal.triangles, name="metres"),
        remove_vertices(frontal, np.hypot(np.abs(x) - 38, y + 8) < 17, "holes"),
        remove_vertices(frontal, y > 66, "short"),
        remove_vertices(frontal, x > 30, "half"),
        Scan(np.random.default_rng(0).normal(0, 50, (3000, 3)), name="noise"),
        "absent.ply",
        faces.scans[1],
    ]
    return check_scans(scans).set_index("scan")


def test_check_scans_gives_verdict_and_reason(table):
    assert list(table.verdict) == ["ok", *3 * ["warning"], *3 * ["refused"], "ok"]
    assert list(table.reason != "") == list(table.verdict != "ok")
    assert "holes" in table.reason["holes"]
    assert "beyond the scan" in table.reason["short"]


def test_check_scans_reports_pose_and_unit(table):
    row = table.loc["metres"]
    assert_allclose(row[["tip_x", "tip_y", "tip_z"]].astype(float), [1, 2, 3], atol=0.004)
    assert_allclose(row[["yaw", "pitch", "roll"]].astype(float), [50, -20, 10], atol=6)
    assert row.mm_per_unit == 1000


def test_check_scans_detects_transformed_duplicate(table):
    assert table.duplicate_of.dropna().to_dict() == {"metres": "clean"}


def test_check_scans_reports_pose_of_rejected_face(table):
    assert abs(table.tip_x["half"]) < 5
    assert np.isnan(table.tip_x["noise"])


def test_check_scans_handles_only_rejected_scans():
    assert list(check_scans(["absent.ply"]).verdict) == ["refused"]
