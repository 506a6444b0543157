import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from skdsf.evaluation import effect_map
from skdsf.surface import face_template


def compute_distances(face, point):
    return np.linalg.norm(face[:, :2] - point, axis=1)


def test_effect_map_locates_bump_despite_scale_and_translation(draw_meshes):
    meshes, labels = draw_meshes(60), np.arange(60) % 2
    distances = compute_distances(face_template().vertices, [28, 48])
    meshes[..., 2] += 8 * labels[:, None] * np.exp(-(distances**2) / 128)
    meshes = meshes * (1 + 0.2 * labels[:, None, None]) + 9 * labels[:, None, None]
    effect = effect_map(meshes, labels, range(60), n_permutations=99)
    peak = effect.difference.argmax()
    assert distances[peak] < 4
    assert effect.difference[peak] == pytest.approx(1.1 * 8, rel=0.15)
    assert effect.significant()[distances < 5].all()
    assert effect.significant()[distances > 25].mean() < 0.02
    assert np.linalg.norm(effect.face, axis=1).min() == 0
    with_size = effect_map(meshes, labels, range(60), scale=False, n_permutations=19)
    assert np.median(with_size.difference) > 5


def test_effect_map_skips_vertices_estimated_in_small_class(draw_meshes):
    meshes, in_small_class = draw_meshes(60), np.arange(60) < 9
    forehead = compute_distances(face_template().vertices, [0, 65]) < 15
    measured = ~(in_small_class[:, None] & forehead)
    meshes[~measured, 2] += 8
    assert (
        effect_map(meshes, in_small_class, range(60), n_permutations=99)
        .significant()[forehead]
        .any()
    )
    effect = effect_map(meshes, in_small_class, range(60), measured=measured, n_permutations=99)
    assert_array_equal(effect.measured, ~forehead)
    assert (effect.p_values[forehead] == 1).all()


def test_effect_size_matches_cohens_d_of_subject_means(make_table):
    X, y, subjects = make_table(signal=2)
    X[:, -1] = 3
    effect = effect_map(X, y, subjects)
    women, men = (X[y == sex].reshape(20, 3, -1).mean(axis=1)[:, :-1] for sex in "FM")
    assert_allclose(effect.difference[:-1], men.mean(axis=0) - women.mean(axis=0))
    assert_allclose(effect.effect_size[:-1], stats.ttest_ind(men, women).statistic / np.sqrt(10))
    assert (effect.effect_size[-1], effect.p_values[-1]) == (0, 1)
    assert_array_equal(np.flatnonzero(effect.significant()), range(4))
    assert "M minus F, 40 subjects: 33.3%" in repr(effect)
    assert_array_equal(effect.p_values, effect_map(X, y, subjects, n_jobs=2).p_values)


def test_effect_map_controls_error_rate_with_repeat_scans(make_table):
    maps = [
        effect_map(*make_table(20, 4, signal=0, n_features=50, seed=seed), n_permutations=99)
        for seed in range(100)
    ]
    assert 1 <= sum(effect.significant().any() for effect in maps) <= 10


def test_effect_map_controls_error_rate_with_unequal_variances():
    rng, in_small_class = np.random.default_rng(0), np.arange(60) < 6
    studies = rng.normal(size=(300, 60, 100)) * np.where(in_small_class, 3, 1)[:, None]
    maps = [effect_map(X, in_small_class, range(60), n_permutations=99) for X in studies]
    assert sum(effect.significant().any() for effect in maps) <= 26  # 5%, and 3 standard errors


def test_effect_map_adjusts_for_covariates(make_table):
    X, y, subjects = make_table(80, repeats=1, signal=2)
    rng = np.random.default_rng(1)
    age = 30 + 10 * (y == "M") + 8 * rng.normal(size=80)
    site = np.where((y == "M") ^ (rng.random(80) < 0.2), "north", "south")
    X[:, 5] += age
    X[:, 6] += 9 * (site == "north")
    assert effect_map(X, y, subjects).significant()[[5, 6]].all()
    adjusted = effect_map(X, y, subjects, covariates=pd.DataFrame({"age": age, "site": site}))
    assert_array_equal(np.flatnonzero(adjusted.significant()), range(4))
    design = np.c_[y == "M", np.ones(80), age, site == "north"]
    assert_allclose(adjusted.difference, np.linalg.lstsq(design, X)[0][0])


def test_effect_map_pairs_within_subject_contrast():
    rng = np.random.default_rng(0)
    subjects, y = np.arange(60) // 3, np.tile(["smile", "neutral", "frown"], 20)
    X = 50 * rng.normal(size=(20, 8))[subjects] + rng.normal(size=(60, 8))
    X[y == "smile", 2] += 3
    effect = effect_map(X, y, subjects, contrast=("neutral", "smile"))
    change = X[y == "smile"] - X[y == "neutral"]
    assert_allclose(effect.effect_size, change.mean(axis=0) / change.std(axis=0, ddof=1))
    assert_array_equal(np.flatnonzero(effect.significant()), [2])


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"X": np.ones((12, 4, 3))}, "face meshes"),
        ({"X": np.ones((12, 8, 4, 3))}, "Pass FaceMeshExtractor"),
        ({"y": np.arange(12) // 4}, "contrast must name two"),
        ({"contrast": ("F", "X")}, "contrast must name two"),
        ({"y": ["F"] * 5 + ["M"] * 7}, "Subject 2 has scans in both classes"),
        ({"covariates": [1, 2]}, "2 rows for 12 scans"),
        ({"covariates": ["a"] * 11 + [None]}, "missing values"),
        ({"covariates": [0] * 6 + [1] * 6}, "determine the class"),
        ({"n_permutations": 0}, "n_permutations"),
    ],
)
def test_effect_map_rejects_invalid_input(overrides, message):
    valid_arguments = {"X": np.eye(12), "y": ["F"] * 6 + ["M"] * 6, "groups": np.arange(12) // 2}
    with pytest.raises(ValueError, match=message):
        effect_map(**valid_arguments | overrides)
