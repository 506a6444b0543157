import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from skdsf import Scan, ScanError, Study, check_scans
from skdsf.datasets import copy_user_columns, correct_scans, find_scans, load_scans, make_faces
from skdsf.io import write_csv, write_mesh

pytestmark = pytest.mark.compiled

TIP = ["tip_x", "tip_y", "tip_z"]
AXES = [f"{vector}_{axis}" for vector in ("forward", "up") for axis in "xyz"]


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("scans")
    names = ["=a.ply", "b.ply", "José.ply"]
    for name, scan in zip(
        names, make_faces(3, random_state=0, n_triangles=5000).scans, strict=True
    ):
        write_mesh(directory / name, scan)
    return directory


@pytest.fixture
def checks(directory):
    paths = find_scans(directory)
    return check_scans(paths).assign(scan=[path.rsplit("/", 1)[-1] for path in paths])


def check_corrected_scans(directory, quality):
    return check_scans(correct_scans(find_scans(directory), quality))


@pytest.mark.parametrize("csv_options", [{}, {"sep": ";", "decimal": ",", "encoding": "cp1252"}])
def test_unedited_quality_table_preserves_results(directory, checks, tmp_path, csv_options):
    if csv_options:
        checks.rename(columns=str.upper).to_csv(tmp_path / "q.csv", index=False, **csv_options)
    else:
        write_csv(tmp_path / "q.csv", checks)
    rechecked = check_corrected_scans(directory, tmp_path / "q.csv")
    assert rechecked["verdict"].tolist() == checks["verdict"].tolist()
    assert_allclose(rechecked[[*TIP, *AXES, "size"]], checks[[*TIP, *AXES, "size"]], atol=0.01)


def test_correct_scans_applies_tip_frame_and_unit(directory, checks):
    checks.loc[0, "tip_y"] += 2
    checks.loc[1, "tip_x"] += 2
    checks.loc[1, AXES] = np.nan
    checks.loc[2, [*TIP, *AXES]] = np.nan
    checks.loc[2, "mm_per_unit"] = 1.1
    rechecked = check_corrected_scans(directory, checks)
    assert_allclose(rechecked.loc[:1, TIP], checks.loc[:1, TIP], atol=1e-3)
    assert rechecked["size"][2] == pytest.approx(1.1 * checks["size"][2], rel=0.02)


@pytest.mark.parametrize("verdict", ["Exclude", "excluded", "refused"])
def test_excluded_scan_is_recorded_without_skip_bad(directory, checks, verdict):
    checks.loc[1, "verdict"] = verdict
    labels = pd.DataFrame({"file": checks["scan"], "subject": [1, 2, 3], "sex": list("FMM")})
    study = load_scans(directory, labels, quality=checks).check()
    assert len(study.scans) == 2
    assert study.excluded[["kind", "name"]].to_numpy().tolist() == [["choice", checks["scan"][1]]]
    assert check_corrected_scans(directory, checks)["verdict"][1] == "excluded"


def test_correction_rejects_modified_file(tmp_path):
    scan = make_faces(1, random_state=0, n_triangles=5000).scans[0]
    write_mesh(tmp_path / "a.ply", scan)
    checks = check_scans([tmp_path / "a.ply"])
    write_mesh(tmp_path / "a.ply", Scan(scan.vertices + 3, scan.triangles))
    with pytest.raises(ScanError, match="has changed since"):
        Study(correct_scans([tmp_path / "a.ply"], checks)).check()


def test_check_scans_rejects_conflicting_unit(directory, checks):
    with pytest.raises(ValueError, match=r"mm_per_unit is 1\.25, but the quality table"):
        check_scans(correct_scans(find_scans(directory), checks), mm_per_unit=1.25)


@pytest.mark.parametrize(
    "cells",
    [
        ["1,030.5", "\N{MINUS SIGN}2.25", "3", "1,000", "NA"],
        ["1.030,5", "-2,25", "3", "1.000", "-"],
        ["1\N{NO-BREAK SPACE}030,5", "-2,25", "3", "1 000", ""],
    ],
)
def test_correct_scans_parses_localized_numbers(cells):
    *numbers, blank = cells
    row = dict(zip([*TIP, "mm_per_unit"], numbers, strict=True)) | dict.fromkeys(AXES, blank)
    (scan,) = correct_scans(["a.ply"], pd.DataFrame({"scan": ["a.ply"]} | row))
    assert (scan.nose_tip, scan.mm_per_unit) == ([1030.5, -2.25, 3], 1000)


def test_correct_scans_keeps_unlisted_scan():
    with pytest.warns(UserWarning, match="no row for 1 scans, such as y/a.ply"):
        scans = correct_scans(["x/a.ply", "y/a.ply"], pd.DataFrame({"scan": ["x\\a.ply"]}))
    assert [scan.exclusion for scan in scans] == [None, None]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"verdict": "bad"}, "use 'exclude'"),
        ({"tip_x": 1}, "all be numbers or all blank"),
        ({"mm_per_unit": "one"}, "all be numbers"),
        ({"mm_per_unit": "1,000"}, r"mm_per_unit must .* not \['1,000'\]"),
        ({"mm_per_unit": -1}, "mm_per_unit"),
        (dict.fromkeys(AXES, 1), "set all of forward, up, tip and mm_per_unit"),
        ({"scan": ["a.ply", "A.PLY"]}, "several rows"),
        ({"scan": ["b.ply"]}, "none of these scans"),
    ],
)
def test_correct_scans_rejects_invalid_edit(cells, message):
    with pytest.raises(ValueError, match=message):
        correct_scans(["a.ply"], pd.DataFrame({"scan": ["a.ply"]} | cells))


def get_exclusion(**cells):
    quality = pd.DataFrame({"scan": ["a.ply"], "verdict": "refused"} | cells)
    return correct_scans(["a.ply"], quality)[0].exclusion


@pytest.mark.parametrize(
    "reason",
    [
        "blinked",
        "Subject moved. Rescan it.",
        "withdrew. Do not use.",
        "no face. Rescan it. Withdrew.",
    ],
)
def test_refusal_with_user_reason_excludes_scan(reason):
    assert get_exclusion(reason=reason) == reason


def test_refusal_of_measured_scan_excludes_it():
    reason, metrics = "it is blurred. Rescan it.", {"size": 60, "filled": 0}
    assert get_exclusion(reason=reason, **metrics, unexplained=0) == reason
    assert get_exclusion(reason=reason, **metrics, unexplained=0.3) is None


@pytest.mark.parametrize(
    "reason",
    [
        "less than half of a face could be fitted to it. Rescan it.",
        "it is cut short in its face list. Copy or export it again.",
        "VTK cannot read it ('Error. No data'). Export it again.",
        "it holds a nose, but not a whole face. Rescan it, or crop it less. Check mm_per_unit.",
        "12% of the face is covered by something else, such as a hand or hair, which radial curves "
        "would take for skin. Rescan it, or use the face mesh, which leaves that part out.",
    ],
)
def test_stored_check_refusal_is_not_user_exclusion(reason):
    assert get_exclusion(reason=reason) is None


def test_check_refusal_is_not_user_exclusion(tmp_path):
    contents = {"a.ply": "", "b.obj": "v 1", "c.off": "x", "d.fbx": "x", "e.xyz": "1 2 3"}
    for name, content in contents.items():
        (tmp_path / name).write_text(content)
    paths = [tmp_path / name for name in [*contents, "absent.ply"]]
    checks = check_scans(paths)
    assert set(checks["verdict"]) == {"refused"}
    assert {scan.exclusion for scan in correct_scans(paths, checks)} == {None}


def test_copy_user_columns_matches_rows_by_scan():
    checks = pd.DataFrame({"scan": ["a.ply", "b.ply", "c.ply"], "reason": "", "yaw": 1.0})
    edited = {
        "Scan": ["x/c.ply", "a.ply"],
        "reason": "",
        "YAW": 5,
        "reason (rater)": ["007", "hat"],
    }
    expected = checks.assign(**{"reason (rater)": ["hat", "", "007"]})
    actual = copy_user_columns(checks, "x/" + checks["scan"], pd.DataFrame(edited))
    assert actual.to_dict() == expected.to_dict()
