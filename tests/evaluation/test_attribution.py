import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from skdsf import FaceMeshExtractor, Scan, Study, evaluate, make_dsf_classifier
from skdsf.datasets import make_faces
from skdsf.evaluation import score_map, size_and_shape
from skdsf.linear_model import SubjectRidgeClassifier
from skdsf.surface import face_template, place_landmarks

pytestmark = pytest.mark.compiled

TEMPLATE = face_template()
N_SUBJECTS = 40
CHEEK = np.array([38, -5])


@pytest.fixture(scope="module")
def dataset():
    return make_faces(N_SUBJECTS, random_state=5, n_triangles=5000)


def make_study(dataset, transform):
    """Return a study in which `transform` was applied to every other upright face."""
    scans = list(dataset.scans)
    for k in range(1, N_SUBJECTS, 2):
        scans[k] = Scan(transform(dataset.frames[k].to_face(scans[k].vertices)), scans[k].triangles)
    table = pd.DataFrame(
        {"subject": range(N_SUBJECTS), "changed": ["no", "yes"] * (N_SUBJECTS // 2)}
    )
    return Study(scans, table, target="changed", allow_confounds=True)


def test_size_and_shape_attributes_scaling_to_size(dataset):
    results = size_and_shape(make_study(dataset, lambda vertices: 1.2 * vertices), cv=4)
    assert min(results["size"].accuracy, results["both"].accuracy) > 0.85
    assert results["shape"].accuracy < 0.75


@pytest.fixture(scope="module")
def sex_study(dataset):
    table = pd.DataFrame({"subject": dataset.subjects, "sex": dataset.sex})
    return Study(dataset.scans, table, target="sex")


def test_score_map_locates_planted_bump(dataset):
    def add_bump(vertices):
        distances = np.linalg.norm(vertices[:, :2] - CHEEK, axis=1)
        return vertices + np.outer(8 * np.exp(-0.5 * (distances / 9) ** 2), [0, 0, 1])

    study = make_study(dataset, add_bump)
    results = size_and_shape(study, cv=4)
    assert results["size"].accuracy < 0.75 < 0.85 < results["shape"].accuracy
    is_near = np.linalg.norm(study.meshes.mean(axis=0)[:, :2] - CHEEK, axis=1) < 20
    for result in results["both"], evaluate(make_dsf_classifier("baseline"), study, cv=4):
        fractions = score_map(result, study)
        assert is_near[fractions.argmax()]
        assert fractions[is_near].sum() > 3 * is_near.mean()


def test_score_map_is_symmetric_and_skips_unused_vertices(sex_study, monkeypatch):
    result = evaluate(make_dsf_classifier("best"), sex_study, cv=4)
    fractions = score_map(result, sex_study)
    assert np.corrcoef(fractions, fractions[TEMPLATE.mirror])[0, 1] > 0.97
    assert 0.5 < fractions.sum() <= 1
    landmarks = place_landmarks(TEMPLATE.vertices)
    for name in "stomion", "endocanthion_left", "exocanthion_right", "subnasale":
        assert fractions[np.linalg.norm(TEMPLATE.vertices - landmarks[name], axis=1).argmin()] == 0

    is_forehead = TEMPLATE.vertices[:, 1] > 50
    measured = sex_study.measured & ~is_forehead
    monkeypatch.setattr(Study, "measured", measured)
    assert fractions[is_forehead].any()
    assert not score_map(result, sex_study)[is_forehead].any()


@pytest.mark.parametrize("target", ["age", "age_band"])
def test_score_map_supports_numbers_and_three_classes(dataset, target):
    bands = pd.qcut(dataset.age, 3, labels=list("abc")).astype(str)
    table = pd.DataFrame({"subject": dataset.subjects, "age": dataset.age, "age_band": bands})
    study = Study(dataset.scans, table, target=target, allow_confounds=True)
    fractions = score_map(size_and_shape(study, cv=4)["both"], study)
    assert np.corrcoef(fractions, fractions[TEMPLATE.mirror])[0, 1] > 0.9
    assert 0.1 < fractions.sum() <= 1


def test_score_map_skips_correlated_side_that_model_ignores(sex_study):
    is_left = TEMPLATE.vertices[:, 0] > 10
    select_left = FunctionTransformer(lambda meshes: meshes[:, is_left, 2])
    model = make_pipeline(FaceMeshExtractor(), select_left, SubjectRidgeClassifier())
    magnitudes = np.abs(score_map(evaluate(model, sex_study, cv=4), sex_study))
    assert magnitudes[is_left[TEMPLATE.mirror]].sum() < 0.15 * magnitudes[is_left].sum()


def test_size_and_shape_rejects_ambiguous_target_kind():
    table = pd.DataFrame({"subject": range(6), "age": [6, 7, 9] * 2})
    with pytest.raises(ValueError, match=r"3 whole numbers from 6 to 9.*target_kind"):
        size_and_shape(Study([f"{k}.ply" for k in range(6)], table, target="age"))
