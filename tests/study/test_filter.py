import numpy as np
import pandas as pd
import pytest

from skdsf import Study

TABLE = pd.DataFrame(
    {
        "subject": ["007", "7", "8", "9"],
        "sex": ["F", "M", "F", None],
        "age (y)": [17.5, 18, np.nan, 40],
        "site": ["Leeds and York", "Côte d'Or", "a,b", "Leeds and York"],
        "date": ["2023-12-31", "2024-01-01", "2024-06-01", None],
    }
)


def select(where):
    return Study([f"{k}.ply" for k in range(4)], TABLE).select(where)


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("sex=F", [0, 2]),
        ("Sex == 'f'", [0, 2]),
        ("sex != F", [1]),
        ("subject = 007, 9", [0, 3]),
        ("age (y) >= 18", [1, 3]),
        ("`age (y)` != 18", [0, 3]),
        (["sex = F", "age (y)<18"], [0]),
        ('site = "Leeds and York" AND sex = F', [0]),
        ("site = Côte d'Or, 'a,b'", [1, 2]),
        ("date >= 2024-01-01", [1, 2]),
    ],
)
def test_select_keeps_matching_rows(where, expected):
    study = select(where)
    assert list(study.scans) == [f"{k}.ply" for k in expected]
    assert study.excluded["kind"].tolist() == ["choice"] * (4 - len(expected))


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("sex != female", r"no scan has 'female'.*\['F', 'M'\]"),
        ("sx = F", "Did you mean 'sex'"),
        ("age (y) > old", "'old' is not one"),
        ("age (y) > 17,5", "decimal point"),
        ("site > a", "needs numbers"),
        ("sex = F or sex = M", "one operator"),
        ("age (y) > 90", "No scan meets"),
        ("sex == print('F')", "no scan has"),
    ],
)
def test_select_rejects_invalid_condition(where, message):
    with pytest.raises(ValueError, match=message):
        select(where)


def test_load_scans_needs_no_target_for_filtered_scans(load):
    table = "file,subject,group,score\n007.ply,1,case,3.5\nJosé M.obj,2,control,\nc,3,case,1.5\n"
    study = load(table, target="score", where="group = case")
    assert list(study.names) == ["007.ply", "b/c.abs.gz"]
    assert study.excluded.to_numpy().tolist() == [
        ["choice", "José M.obj", "It does not meet the filter: group = case."]
    ]
