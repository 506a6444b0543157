import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skdsf.morphometrics import REGIONS, Encoding, fit_encoding, get_regions, select_vertices
from skdsf.surface import face_template

ROWS = np.arange(40)
TABLE = pd.DataFrame({"sex": np.array(["F", "M"])[ROWS % 2], "age": 3 + 22 * (ROWS / 39) ** 1.5})


def test_spline_spans_natural_cubic_splines():
    # The truncated power basis of Hastie, Tibshirani and Friedman's equation 5.4.
    age, knots = (
        TABLE["age"].to_numpy()[:, None],
        TABLE["age"].quantile(np.arange(5) / 4).to_numpy(),
    )
    cubes = np.maximum(age - knots, 0) ** 3
    ratios = (cubes[:, :-1] - cubes[:, -1:]) / (knots[-1] - knots[:-1])
    expected = np.c_[np.ones(40), age, ratios[:, :-1] - ratios[:, -1:]]
    actual = fit_encoding("spline(age, 4)", TABLE).encode(TABLE)
    assert_allclose(*(basis @ np.linalg.pinv(basis) for basis in (actual, expected)), atol=1e-9)


def test_encoding_survives_json_and_applies_to_new_rows():
    encoding = fit_encoding("sex * spline(age, 3) + sex:poly(age, 2)", TABLE)
    restored = Encoding.from_dict(json.loads(json.dumps(encoding.to_dict())))
    row = pd.DataFrame({"Sex": ["male"], "age": [str(TABLE["age"][7])]})
    assert_allclose(restored.encode(row), encoding.encode(TABLE)[[7]])
    assert len(restored.column_names) == restored.encode(row).shape[1]


def test_encoding_names_cause_for_each_invalid_row():
    encoding = fit_encoding("sex + spline(age, 3)", TABLE)
    table = pd.DataFrame({"sex": ["F", "X", None, "M", "M"], "age": [25, 9, 9, 26, "4o"]})
    assert encoding.find_problems(table) == [
        "",
        "sex is 'X', but must be one of ['F', 'M']",
        "sex is blank",
        "age is 26, outside the range of the model's data, 3 to 25",
        "age is '4o', but must be a number",
    ]
    with pytest.raises(ValueError, match="sex is 'X'"):
        encoding.encode(table, extrapolate=True)
    beyond = encoding.encode(pd.DataFrame({"sex": "F", "age": [25, 30, 35]}), extrapolate=True)
    assert_allclose(np.diff(beyond, 2, axis=0), 0, atol=1e-12)


@pytest.mark.parametrize("name", ["face", "full"])
def test_regions_partition_template_and_contain_landmarks(name):
    template = face_template(name)
    regions = get_regions(template)
    assert tuple(regions) == REGIONS
    assert_array_equal(sum(regions.values()), 1)
    positions = dict(zip(template.landmark_names, template.landmark_positions, strict=True))
    expected = {"glabella": "forehead", "exocanthion_left": "eyes", "alare_right": "nose"}
    for landmark, region in (expected | {"cheilion_left": "mouth", "pogonion": "chin"}).items():
        distances = np.linalg.norm(template.vertices - positions[landmark], axis=1)
        assert regions[region][distances.argmin()]


def test_select_vertices_reads_indices_and_rejects_invalid_regions(tmp_path):
    template, path = face_template(), tmp_path / "region.txt"
    path.write_text("5, 1\n2 9\n")
    assert np.flatnonzero(select_vertices(path, template)).tolist() == [1, 2, 5, 9]
    cases = [("ear", "no region 'ear'"), ([0, 1, 2, -1], "from 0 to 5940"), ([1, 2], "has 2")]
    for region, message in cases:
        with pytest.raises(ValueError, match=message):
            select_vertices(region, template)
