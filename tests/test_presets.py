import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV, GroupKFold

from skdsf import FaceMeshExtractor, RadialCurveExtractor, make_dsf_classifier, make_dsf_regressor
from skdsf.datasets import make_faces
from skdsf.model_selection import fit_with_groups
from skdsf.presets import PRESETS

pytestmark = pytest.mark.compiled

N_FACES, N_TRAIN = 60, 40
LABELS = np.arange(N_FACES) % 2


@pytest.fixture(scope="module")
def faces():
    return make_faces(N_FACES, random_state=5, n_triangles=5000)


@pytest.fixture(scope="module")
def features(faces):
    curves = RadialCurveExtractor(24, 30).transform(faces.scans)
    return {"paper": curves, "baseline": curves, "best": FaceMeshExtractor().transform(faces.scans)}


def add_cheek_bump(points, heights, side=1):
    """Return `points` with a Gaussian bump of `heights` mm on the cheek at x = 40 `side`."""
    squared_distances = (points[..., 0] - 40 * side) ** 2 + (points[..., 1] + 10) ** 2
    result = points.copy()
    result[..., 2] += (heights * np.exp(-squared_distances / (2 * 12**2)).T).T
    return result


@pytest.mark.parametrize(
    ("preset", "n_train"),
    [*((preset, N_TRAIN) for preset in PRESETS), ("best", 16), ("baseline", 16)],
)
def test_preset_detects_planted_effect(features, preset, n_train):
    X = add_cheek_bump(features[preset], 20 * LABELS)
    model = make_dsf_classifier(preset, random_state=0)[1:].fit(X[:n_train], LABELS[:n_train])
    assert model.score(X[n_train:], LABELS[n_train:]) > 0.8


def test_best_preset_distinguishes_left_from_right(features):
    X = add_cheek_bump(add_cheek_bump(features["best"], 10 * LABELS), 10 * (1 - LABELS), side=-1)
    model = make_dsf_classifier("best")[1:].fit(X[:N_TRAIN], LABELS[:N_TRAIN])
    assert model.score(X[N_TRAIN:], LABELS[N_TRAIN:]) > 0.8


def test_regressor_recovers_planted_size_and_shape(features):
    meshes, y = features["best"], np.random.default_rng(0).uniform(size=N_FACES)
    for X in meshes * (1 + y)[:, None, None], add_cheek_bump(meshes, 30 * y):
        model = make_dsf_regressor()[1:].fit(X[:N_TRAIN], y[:N_TRAIN])
        assert model.score(X[N_TRAIN:], y[N_TRAIN:]) > 0.8


@pytest.mark.filterwarnings("ignore:No feature")
@pytest.mark.parametrize("preset", PRESETS)
def test_preset_supports_grid_search(faces, preset):
    grid = {"radialcurveextractor__n_curves": [6, 8], "radialcurveextractor__n_points": [12]}
    grid = {"meshfeatures__size": [True, False]} if preset == "best" else grid
    model = make_dsf_classifier(preset, random_state=0)
    search = GridSearchCV(model, grid, cv=GroupKFold(3), error_score="raise")
    fit_with_groups(search, faces.scans[:30], faces.sex[:30], np.arange(30) // 2)
    assert np.isfinite(search.cv_results_["mean_test_score"]).all()


def test_make_dsf_classifier_rejects_unknown_preset():
    with pytest.raises(ValueError, match=r"preset must be one of .* not 'worst'"):
        make_dsf_classifier("worst")


def test_baseline_is_not_confident_on_random_labels(features):
    X, model = features["baseline"], make_dsf_classifier("baseline", random_state=0)[1:]
    confidences = []
    for seed in range(6):
        y = np.random.default_rng(seed).permutation(LABELS[:30])
        fit_with_groups(model, X[:30], y, range(30))
        confidences.append(model.predict_proba(X[30:]).max(axis=1).mean())
    assert np.mean(confidences) < 0.68
