"""Tests of curves, repeated visits, regions and groups, on a coarse template for speed."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import Delaunay
from scipy.spatial.transform import Rotation

import skdsf
from skdsf.geometry import centroid_size, superimpose
from skdsf.morphometrics import MODEL_FILE, effect_map, get_regions, read_shape_model
from skdsf.surface import build_template, compute_vertex_normals, face_template

FACE = face_template().vertices[::13]
TEMPLATE = build_template(FACE, Delaunay(FACE[:, :2]).simplices)
NORMALS, REGIONS = compute_vertex_normals(FACE, TEMPLATE), get_regions(TEMPLATE)
UPPER_FACE = FACE[:, 1] > 0


def make_bump(x, y):
    """Return an outward displacement of 1 mm at a point, and the vertex nearest to it."""
    squares = np.square(FACE[:, :2] - [x, y]).sum(axis=1)
    return np.exp((squares.min() - squares) / 400)[:, None] * NORMALS, squares.argmin()


CHIN, CHIN_PEAK = make_bump(0, -65)
CHEEK, CHEEK_PEAK = make_bump(45, -10)
BROW, BROW_PEAK = make_bump(0, 50)


def draw_faces(n_faces, sd=0.15, seed=0):
    rng = np.random.default_rng(seed)
    waves = np.sin(FACE @ rng.normal(0, 1 / 15, (3, 40)) + rng.uniform(0, 2 * np.pi, 40))
    return FACE + waves @ rng.normal(0, sd, (n_faces, 40, 3))


def add_noise_and_pose(meshes):
    rng = np.random.default_rng(1)
    rotations = Rotation.from_rotvec(rng.normal(0, 0.05, (len(meshes), 3))).as_matrix()
    return (meshes + rng.normal(0, 0.1, meshes.shape)) @ rotations


@pytest.fixture(scope="module")
def analyze(mesh_study):
    def analyze(meshes, columns, formula, measured=None, twins=None, **options):
        study = mesh_study(meshes, dict(columns), measured, twins=twins)
        study.template = TEMPLATE
        return skdsf.analyze(study, formula, **{"n_permutations": 99} | options)

    return analyze


def compute_mean_face(is_male, age):
    """The sexes are alike until 12, and then males' brows and sizes grow more."""
    puberty = is_male / (1 + np.exp((15 - age) / 1.5))
    shape = FACE + 4 * np.log(age / 12) * CHIN + 4 * puberty * BROW
    return shape * (age / 20) ** 0.15 * (1 + 0.06 * puberty)


@pytest.fixture(scope="module")
def growth(analyze):
    is_male, age = np.arange(160) % 2, np.linspace(3, 25, 160)
    meshes = (
        np.array(list(map(compute_mean_face, is_male, age, strict=True)))
        + draw_faces(160, 0.05)
        - FACE
    )
    columns = {"sex": np.array(["F", "M"])[is_male], "age": age}
    return analyze(meshes, columns, "sex * spline(age, 5)", at={"age": [6, 12, 21]})


def test_predict_face_recovers_size_and_shape(growth):
    for is_male, age in (0, 5), (1, 10), (1, 21):
        actual, expected = (
            growth.predict_face(sex="FM"[is_male], age=age),
            compute_mean_face(is_male, age),
        )
        assert_allclose(superimpose(actual, expected, scale=False), expected, atol=0.6)
    mean = (growth.predict_face(sex="F", age=21) + growth.predict_face(sex="M", age=21)) / 2
    assert_allclose(growth.predict_face(age=21), mean, atol=0.1)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"age": 30}, "age is 30, outside the range of the model's data, 3 to 25"),
        ({"sex": "X"}, "must be one of"),
        ({"weight": 3}, "no column 'weight'"),
        ({"age": [5, 6]}, "must be one value"),
    ],
)
def test_predict_face_rejects_invalid_values(growth, values, message):
    with pytest.raises(ValueError, match=message):
        growth.predict_face(**values)


def test_predict_face_rejects_empty_cell(analyze):
    columns = {"sex": list("FMF") * 8, "site": list("aab") * 8}
    analysis = analyze(draw_faces(24), columns, "sex + sex:site", n_permutations=1)
    assert analysis.predict_face(sex="F", site="b").shape == FACE.shape
    with pytest.raises(ValueError, match="too few subjects"):
        analysis.predict_face(sex="M", site="b")


def test_trajectory_recovers_dimorphism_by_age(growth):
    table = growth.dimorphism.trajectories.set_index("value")
    assert_allclose(table.loc[[6, 21], "size_ratio"], [1, 1.06], atol=0.01)
    female, male = (
        superimpose(compute_mean_face(k, 21), growth.face, TEMPLATE.areas) for k in (0, 1)
    )
    length = np.sqrt(np.square(male - female).sum(axis=1).mean())
    assert table.loc[21, "corrected_mm"] == pytest.approx(length, rel=0.15)
    assert table.loc[6, "high_mm"] < table.loc[21, "low_mm"] < table.loc[21, "corrected_mm"]
    maps = growth.dimorphism.trajectory_maps["age"]
    assert list(maps) == ["age 6", "age 12", "age 21"]
    assert maps["age 21"]["p"][BROW_PEAK] == 0.01
    assert (
        maps["age 21"]["effect_mm"][BROW_PEAK] > 2.5 > 0.5 > maps["age 6"]["effect_mm"][BROW_PEAK]
    )
    assert growth.effect_maps["spline(age, 5)"]["age 6 to 12"]["effect_mm"][CHIN_PEAK] > 1.5


def test_shape_model_survives_file(growth, tmp_path):
    (tmp_path / MODEL_FILE).parent.mkdir()
    growth.model.write(tmp_path / MODEL_FILE)
    model = read_shape_model(tmp_path)
    assert model.template == TEMPLATE
    assert_array_equal(model.predict_face(age=9), growth.predict_face(age=9))
    heights = np.vecdot(
        model.get_effect("sex").displacement, compute_vertex_normals(model.face, TEMPLATE)
    )
    assert_allclose(heights, growth.maps["sex"]["effect_mm"], atol=1e-4)
    (tmp_path / MODEL_FILE).write_bytes(b"PK\x03\x04")
    with pytest.raises(ValueError, match="not a valid model"):
        read_shape_model(tmp_path)


def test_components_reconstruct_subjects(analyze):
    meshes = draw_faces(12)
    analysis = analyze(meshes, {"age": 20 + np.arange(12)}, "age", n_components=30)
    faces = analysis.face + np.tensordot(analysis.components.iloc[:, 1:], analysis.loadings, 1)
    assert_allclose(faces, superimpose(meshes, analysis.face, TEMPLATE.areas), atol=0.05)
    assert analysis.explained.sum() == pytest.approx(1, abs=1e-4)


@pytest.fixture(scope="module")
def visits():
    """Forty subjects at 0, 6 and 12 months, of whom a quarter drop out."""
    subject, visit = np.divmod(np.arange(120), 3)
    table = pd.DataFrame({"subject": subject, "month": 6.0 * visit})
    table["arm"] = np.array(["control", "treated"])[subject % 2]
    return table[(subject >= 10) | (visit <= subject % 3 // 2)].reset_index(drop=True)


def test_within_subject_slope_is_local_despite_dropouts(analyze, visits):
    growth = 0.25 * visits["month"] * (visits["arm"] == "treated")
    meshes = draw_faces(40)[visits["subject"]] + np.multiply.outer(growth.to_numpy(), CHEEK)
    analysis = analyze(add_noise_and_pose(meshes), visits, "arm * month")
    assert analysis.terms["stratum"].tolist() == ["between", "within", "within"]
    effect = analysis.maps["arm:month"]["effect_mm"]
    assert effect[CHEEK_PEAK] == pytest.approx(0.25, rel=0.1)
    assert effect[FACE[:, 0] < -10].abs().mean() < 0.005
    assert not analysis.stable[CHEEK_PEAK]
    regions = analysis.regions.query("term == 'arm:month'").set_index("region")
    assert regions["r2"].idxmax() == "cheeks"
    change = np.subtract(*(analysis.predict_face(arm="treated", month=month) for month in (12, 0)))
    assert_allclose(change, 3 * CHEEK, atol=0.3)
    assert analysis.scans.groupby("subject")["vector_score"].std().max() > 0.1


def test_chin_change_leaves_upper_face_insignificant(analyze):
    subjects, is_after = np.divmod(np.arange(60), 2)
    meshes = add_noise_and_pose(draw_faces(30)[subjects] + 5 * np.multiply.outer(is_after, CHIN))
    columns = {"subject": subjects, "time": np.array(["pre", "post"])[is_after]}
    table = analyze(meshes, columns, "time", contrast=("pre", "post")).maps["time"]
    effect = effect_map(meshes, is_after, subjects, template=TEMPLATE, n_permutations=99)
    for values, p in (table["effect_mm"], table["p"]), (effect.difference, effect.p_values):
        assert values[CHIN_PEAK] == pytest.approx(5, rel=0.05)
        assert (p[UPPER_FACE] <= 0.05).mean() < 0.05
    whole = analyze(meshes, columns, "time", superimpose_on="face").maps["time"]
    assert (whole["p"][UPPER_FACE] <= 0.05).mean() > 0.3


def test_region_analysis_ignores_other_vertices(analyze):
    meshes, columns = draw_faces(20), {"sex": ["F", "M"] * 10}
    changed = meshes + (draw_faces(20, 1, seed=2) - FACE) * ~REGIONS["nose"][:, None]
    first, second = (analyze(m, columns, "sex", region="nose") for m in (meshes, changed))
    pd.testing.assert_frame_equal(first.terms, second.terms, rtol=1e-3)
    for name in "size", "vector_score", "distinctiveness_mm":
        assert_allclose(first.subjects[name], second.subjects[name], atol=1e-3)
    assert_array_equal(first.maps["sex"]["measured"], REGIONS["nose"])
    assert first.regions["r2"].tolist() == pytest.approx(first.terms["r2"].tolist())


def test_estimated_vertices_change_neither_size_nor_superimposition(analyze):
    meshes, columns = draw_faces(20), {"sex": ["F", "M"] * 10}
    measured = ~((np.arange(20) < 3)[:, None] & REGIONS["forehead"]) & ~REGIONS["jaw"]
    changed = np.where(measured[..., None], meshes, 1.3 * meshes)
    first, second = (analyze(m, columns, "sex", measured) for m in (meshes, changed))
    assert_allclose(first.subjects["size"], second.subjects["size"], rtol=1e-3)
    assert_allclose(
        *(a.maps["sex"]["effect_mm"][REGIONS["nose"]] for a in (first, second)), atol=0.02
    )
    weights = TEMPLATE.areas * ~REGIONS["jaw"]
    assert_allclose(first.subjects["size"][3:], centroid_size(meshes[3:], weights), rtol=1e-5)


def test_groups_separate_length_from_direction(analyze):
    is_male, group = np.arange(120) % 2, np.arange(120) // 40
    effects = np.array([3 * BROW, 6 * BROW, 3 * CHEEK])[group] * is_male[:, None, None]
    meshes = (draw_faces(120, 0.07) + effects) * (1 + 0.05 * is_male * group)[:, None, None]
    columns = {"sex": np.array(["F", "M"])[is_male], "group": np.array(list("abc"))[group]}
    dimorphism = analyze(meshes, columns, "sex * group", n_permutations=999).dimorphism
    longer, turned, _ = dimorphism.angles.to_dict("records")
    assert longer["p_length"] < 1e-4 < 0.002 < longer["p_direction"]
    assert turned["p_direction"] == 0.001
    assert_allclose(dimorphism.groups["size_ratio"], [1, 1.05, 1.1], atol=0.01)
    peaks = [table["effect_mm"].idxmax() for table in dimorphism.group_maps["group"].values()]
    assert np.linalg.norm(FACE[peaks] - FACE[[BROW_PEAK, BROW_PEAK, CHEEK_PEAK]], axis=1).max() < 15


def test_identical_twins_add_no_precision(analyze):
    meshes, family, sex = draw_faces(20), np.arange(40) // 2, np.array(["F", "M"] * 10)
    singletons = analyze(meshes, {"sex": sex}, "sex")
    twins = analyze(meshes[family], {"sex": sex[family], "family": family}, "sex", twins="family")
    assert twins.n_modelled == 40
    assert twins.terms["p"][0] == pytest.approx(singletons.terms["p"][0], abs=0.02)
    assert_allclose(twins.dimorphism.size, singletons.dimorphism.size, rtol=1e-3)
