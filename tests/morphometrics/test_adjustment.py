"""Tests that faces, scores and lengths agree with a model whose covariate is confounded."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import skdsf
from skdsf.geometry import superimpose
from skdsf.morphometrics._dimorphism import reconcile_lengths
from skdsf.morphometrics._scores import SCORES
from skdsf.surface import face_template

FACE, AREAS = face_template().vertices, face_template().areas
N_SUBJECTS = 60
IS_MALE = np.arange(N_SUBJECTS) % 2
AGE = np.random.default_rng(0).uniform(20, 50, N_SUBJECTS) + 20 * IS_MALE
COLUMNS = {"sex": np.array(["F", "M"])[IS_MALE], "age": AGE}
# Ageing partly resembles the sex effect, so a score that ignores age follows it.
SEX_EFFECT = 2 * np.cos(FACE[:, :1] / 4) * [0, 0, 1]
AGE_EFFECT = 0.03 * SEX_EFFECT + 0.1 * np.cos(FACE[:, 1:2] / 4) * [0, 0, 1]


def compute_rms(displacements):
    return np.sqrt(np.square(displacements).sum(axis=-1).mean(axis=-1))


@pytest.fixture(scope="module")
def meshes(draw_meshes):
    effects = np.multiply.outer(IS_MALE, SEX_EFFECT) + np.multiply.outer(AGE - 45, AGE_EFFECT)
    return draw_meshes(N_SUBJECTS) + effects


@pytest.fixture(scope="module")
def analysis(mesh_study, meshes):
    return skdsf.analyze(mesh_study(meshes, COLUMNS), "sex + age", n_permutations=1)


def test_class_means_differ_by_adjusted_effect(analysis):
    dimorphism = analysis.dimorphism
    difference = dimorphism.means[1] - dimorphism.means[0]
    length = dimorphism.differences["length_mm"][0]
    assert compute_rms(difference) == pytest.approx(length)
    assert compute_rms(difference - SEX_EFFECT) < 0.4 * compute_rms(20 * AGE_EFFECT)
    assert compute_rms(dimorphism.face_at(2) - dimorphism.face_at(-1)) == pytest.approx(3 * length)
    assert compute_rms(dimorphism.face_at(0.5) - analysis.face) < 0.02


def test_scores_do_not_follow_covariate(analysis):
    table = analysis.subjects
    for score in "vector_score", "discriminant_score":
        assert_allclose(table.groupby("sex")[score].mean(), [0, 1], atol=0.08)
    for _, one_sex in table.groupby("sex"):
        assert np.abs(np.polyfit(one_sex["age"], one_sex[list(SCORES)], 1)[0]).max() < 0.006
    summary = analysis.scores.set_index("measure").loc[list(SCORES), ["mean_F", "mean_M"]]
    assert_allclose(summary.T, table.groupby("sex")[list(SCORES)].mean())


def test_adjusted_scores_do_not_separate_equal_classes(mesh_study):
    # Slopes fitted on in-sample scores would add the classes' gap in age, for a d near 2.
    effect_sizes = []
    for noise in np.random.default_rng(0).normal(0, 0.3, (3, N_SUBJECTS, *FACE.shape)):
        study = mesh_study(FACE + noise + np.multiply.outer(AGE - 45, AGE_EFFECT), COLUMNS)
        scores = skdsf.analyze(study, "sex + age", n_permutations=1).scores.set_index("measure")
        effect_sizes.append(scores.loc[list(SCORES), "cohens_d"])
    assert np.mean(effect_sizes) < 1


def test_distinctiveness_matches_leave_one_out_regression(mesh_study, meshes):
    study = mesh_study(meshes, COLUMNS)
    result = skdsf.analyze(study, "sex * poly(age, 2)", n_permutations=1)
    shapes = superimpose(study.meshes, result.face, AREAS).reshape(N_SUBJECTS, -1)
    powers = np.vander(AGE - 45, 3)
    design = np.c_[powers, powers * IS_MALE[:, None]]
    for k in range(0, N_SUBJECTS, 13):
        others = np.arange(N_SUBJECTS) != k
        error = shapes[k] - design[k] @ np.linalg.lstsq(design[others], shapes[others])[0]
        expected = compute_rms(error.reshape(-1, 3))
        assert result.subjects["distinctiveness_mm"][k] == pytest.approx(expected, rel=1e-3)


def test_analyze_scores_blank_values_and_rare_categories(mesh_study, meshes, analysis):
    site = np.array(["alone", "unmodelled", None, *["a", "a", "b"] * 19])
    columns = COLUMNS | {"site": site, "sex": np.where(site == "unmodelled", "X", COLUMNS["sex"])}
    study = mesh_study(meshes, columns)
    table = skdsf.analyze(study, "sex + age + site", n_permutations=1).subjects
    assert_allclose(table["vector_score"], analysis.subjects["vector_score"], atol=0.2)
    assert_allclose(table["distinctiveness_mm"], analysis.subjects["distinctiveness_mm"], rtol=0.5)


def test_reconcile_lengths_satisfies_triangle_inequality():
    assert_allclose(reconcile_lengths([1.5, 0.3, 1.03], [1.6, 0.9, 1.4]), [1.5, 0.385, 1.115])
    assert_allclose(reconcile_lengths([1.5, 0.9, 1.2], [1.6, 1, 1.4]), [1.5, 0.9, 1.2])
    rng = np.random.default_rng(0)
    for first, second in rng.normal(size=(200, 2, 2)):
        lengths = np.linalg.norm([first + second, first, second], axis=1)
        corrected = lengths * rng.uniform(-0.3, 1, 3).clip(0)
        result = reconcile_lengths(corrected, lengths)
        assert result[0] == corrected[0]
        assert 2 * result.max() <= result.sum() + 1e-12
        assert ((result >= 0) & (result <= lengths + 1e-12)).all()


def test_dimorphism_flags_disjoint_sizes(mesh_study, meshes, analysis):
    study = mesh_study(meshes[:12] * (1 + 0.2 * IS_MALE[:12, None, None]), {"sex": ["F", "M"] * 6})
    dimorphism = skdsf.analyze(study, "sex", n_permutations=1).dimorphism
    assert analysis.dimorphism.sizes_overlap
    assert not dimorphism.sizes_overlap
    corrected = dimorphism.differences["corrected_mm"]
    assert 2 * corrected.max() <= corrected.sum() + 1e-12
