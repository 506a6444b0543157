import json
import pickle
import runpy
import zipfile
from pathlib import Path

import numpy as np
import pytest
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import cluster, config_context, ensemble, linear_model, neighbors, svm, tree
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_selection import SelectKBest
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.impute import SimpleImputer
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import skdsf
from skdsf import SubjectForestClassifier, load_model, save_model
from skdsf.model_selection import fit_with_groups, iter_estimators
from skdsf.persistence import _file
from skdsf.persistence._file import FORMAT_VERSION
from skdsf.persistence._names import normalize_archive

pytestmark = pytest.mark.compiled

MODEL_DIRECTORY = Path(__file__).parents[1] / "models"
MAKE_SCRIPT = runpy.run_path(str(MODEL_DIRECTORY / "make.py"))
STORED_PATHS = sorted(MODEL_DIRECTORY.glob("*/*.skdsf"))
X, Y = [[0], [1], [8], [9]], list("FFMM")


@pytest.fixture
def forest():
    return SubjectForestClassifier(random_state=0).fit(X, Y)


def write_unchecked_model(path, model, version=FORMAT_VERSION):
    """Write a model file without save_model's checks."""
    path.write_bytes(normalize_archive(skops.io.dumps(model), zipfile.ZIP_STORED))
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("skdsf.json", json.dumps({"format": version, "by": "9.9"}))
    return path


@pytest.fixture(scope="module")
def refitted_models():
    """The stored models, refitted with the current version."""
    faces = skdsf.datasets.make_faces(24, random_state=0, n_triangles=3000)
    models = [
        MAKE_SCRIPT["fit_model"](name, model, faces)
        for name, model in MAKE_SCRIPT["make_models"]().items()
    ]
    return models, faces.scans[:4]


def get_attributes(model):
    """Return the attributes of each skdsf estimator in `model`, except the optional range_."""
    estimators = [
        estimator
        for estimator in iter_estimators(model)
        if type(estimator).__module__.startswith("skdsf")
    ]
    return {
        (type(estimator).__name__, *sorted(vars(estimator).keys() - {"range_"}))
        for estimator in estimators
    }


ignore_version_warning = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.InconsistentVersionWarning"
)
parametrize_stored_models = pytest.mark.parametrize(
    "path", STORED_PATHS, ids=lambda path: f"{path.parent.name}-{path.stem}"
)
# Rounding on another processor can change a few of a forest's votes, or a step of the registration.
TOLERANCES = {"best": 0.03, "paper": 0.031, "views": 0.11, "forest": 0.11, "grouped": 0.11}


@ignore_version_warning
@parametrize_stored_models
def test_stored_model_reproduces_predictions(path):
    model, name = load_model(path), path.stem
    with np.load(path.with_name("expected.npz")) as expected:
        scans = [skdsf.Scan(vertices, expected["triangles"]) for vertices in expected["vertices"]]
        tolerance = TOLERANCES.get(name, 0.002)
        if MAKE_SCRIPT["uses_curves"](model):
            actual = MAKE_SCRIPT["compute_outputs"](model[1:], expected["curves"])
            assert_allclose(actual, expected[name], atol=tolerance)
        # 0.1.0's "paper" splits on the rounding error of a curve compared with itself, so its
        # votes match the stored ones only for identical curves.
        if (path.parent.name, name) != ("0.1.0", "paper"):
            actual = MAKE_SCRIPT["compute_outputs"](model, scans)
            assert_allclose(actual, expected[f"{name} of scans"], atol=tolerance)


@ignore_version_warning
@parametrize_stored_models
def test_stored_model_has_current_attributes(path, refitted_models, tmp_path):
    """If this fails, an estimator has gained an attribute: list it in _migrations.py."""
    model = load_model(path)
    assert get_attributes(model) <= get_attributes(refitted_models[0])
    assert repr(clone(model)) == repr(model)
    save_model(model, tmp_path / "again.skdsf")
    assert get_attributes(load_model(tmp_path / "again.skdsf")) == get_attributes(model)


@ignore_version_warning
@pytest.mark.parametrize(
    "path",
    sorted(MODEL_DIRECTORY.glob("0.1.0/scikit-learn-1.9/*.skdsf")),
    ids=lambda path: path.stem,
)
def test_stored_sklearn_1_9_model_reproduces_predictions(path, tmp_path):
    """0.1.0 saved these with skops 0.14, which still trusted trees."""
    model = load_model(path)
    save_model(model, tmp_path / "again.skdsf")
    with np.load(path.with_name("expected.npz")) as expected:
        for loaded in model, load_model(tmp_path / "again.skdsf"):
            assert_allclose(
                MAKE_SCRIPT["compute_outputs"](loaded, expected["X"]), expected[path.stem]
            )
    assert repr(clone(model)) == repr(model)


def test_save_model_round_trips_with_public_names(refitted_models, tmp_path):
    models, scans = refitted_models
    for model in models:
        save_model(model, tmp_path / "m.skdsf")
        with zipfile.ZipFile(tmp_path / "m.skdsf") as archive:
            assert b'"__module__": "skdsf"' in archive.read("schema.json")
            assert b"skdsf." not in archive.read("schema.json")
        actual = MAKE_SCRIPT["compute_outputs"](load_model(tmp_path / "m.skdsf"), scans)
        assert_allclose(actual, MAKE_SCRIPT["compute_outputs"](model, scans), atol=1e-5)


def test_save_model_omits_cache_directory(tmp_path, forest):
    model = make_pipeline(skdsf.RadialCurveExtractor(memory=tmp_path / "secret"), forest)
    save_model(model, tmp_path / "m.skdsf")
    with zipfile.ZipFile(tmp_path / "m.skdsf") as archive:
        assert b"secret" not in archive.read("schema.json")
    assert model[0].memory == tmp_path / "secret"


def test_save_model_supports_metadata_routing(tmp_path):
    with config_context(enable_metadata_routing=True):
        forest = SubjectForestClassifier(random_state=0).set_fit_request(groups=True)
    model = ensemble.VotingClassifier([("forest", forest)])
    save_model(fit_with_groups(model, X, Y, range(4)), tmp_path / "m.skdsf")
    assert load_model(tmp_path / "m.skdsf").predict(X).tolist() == Y


@pytest.mark.parametrize(
    ("model", "can_be_saved"),
    [
        (make_pipeline(StandardScaler(), PCA(2), linear_model.LogisticRegression()), True),
        (linear_model.ElasticNet(), True),
        (LinearDiscriminantAnalysis(), True),
        (PLSRegression(), True),
        (GaussianNB(), True),
        (KernelRidge(), True),
        (svm.SVC(), True),
        (svm.SVC(kernel="linear"), True),
        (svm.NuSVR(), True),
        (svm.OneClassSVM(), True),
        (cluster.KMeans(2), True),
        (neighbors.KNeighborsClassifier(algorithm="brute"), True),
        (neighbors.KNeighborsClassifier(), False),
        (ensemble.RandomForestClassifier(2), True),
        (ensemble.BaggingRegressor(n_estimators=2, max_features=2), True),
        (ensemble.GradientBoostingClassifier(n_estimators=2), True),
        (ensemble.HistGradientBoostingClassifier(max_iter=2, min_samples_leaf=3), True),
        (tree.DecisionTreeRegressor(categorical_features=[0]), False),
        (ensemble.HistGradientBoostingClassifier(max_iter=1, categorical_features=[0]), False),
        (CalibratedClassifierCV(GaussianNB()), False),
        (GaussianProcessClassifier(optimizer=None), False),
        (GridSearchCV(GaussianNB(), {}), False),
        (SelectKBest(k=1), False),
        (SimpleImputer(), False),
    ],
    ids=lambda value: type(value).__name__,
)
def test_save_model_supports_only_documented_estimators(model, can_be_saved, tmp_path):
    table, labels = np.random.default_rng(0).normal(size=(30, 3)), np.arange(30) % 3
    table[:, 0] = np.arange(30) % 4
    model.fit(table, labels)
    if can_be_saved:
        save_model(model, tmp_path / "m")
        assert_array_equal(load_model(tmp_path / "m").predict(table), model.predict(table))
    else:
        with pytest.raises(ValueError, match="cannot be saved safely"):
            save_model(model, tmp_path / "m")


ROOTS, FEATURE, THRESHOLD, CHILD = range(4)


@pytest.mark.parametrize("version", [1, FORMAT_VERSION])
@pytest.mark.parametrize(
    ("array", "node", "value"),
    [
        (FEATURE, "inner", 1),
        (FEATURE, "inner", -1),
        (FEATURE, "leaf", 2),
        (CHILD, "inner", 2),
        (CHILD, "inner", -1),
        (CHILD, "inner", 2**31 - 1),
        (CHILD, "leaf", 1),  # a cycle
        (ROOTS, -1, 10**9),
        (ROOTS, 1, 0),
        (ROOTS, 0, -1),
    ],
)
def test_load_model_rejects_invalid_forest_index(tmp_path, forest, version, array, node, value):
    inner = np.flatnonzero(forest.trees_[CHILD])[0]  # a root with two leaves
    forest.trees_[array][{"inner": inner, "leaf": inner + 1}.get(node, node)] = value
    with pytest.raises(ValueError, match="m: SubjectForestClassifier is corrupt"):
        load_model(write_unchecked_model(tmp_path / "m", make_pipeline(forest), version))


@pytest.mark.parametrize(
    ("array", "value"),
    [("feature", 1), ("feature", -1), ("children_left", 0), ("children_right", 3)],
)
def test_load_model_rejects_invalid_sklearn_tree_index(tmp_path, array, value):
    model = ensemble.RandomForestClassifier(2, bootstrap=False).fit(X, Y)
    getattr(model[1].tree_, array)[0] = value
    with pytest.raises(ValueError, match="DecisionTreeClassifier is corrupt"):
        load_model(write_unchecked_model(tmp_path / "m", model))


@pytest.mark.parametrize(("field", "value"), [("feature_idx", 1), ("left", 0), ("right", 3)])
def test_load_model_rejects_invalid_boosted_tree_index(tmp_path, field, value):
    model = ensemble.HistGradientBoostingClassifier(max_iter=1, min_samples_leaf=2).fit(X, Y)
    model._predictors[0][0].nodes[field][0] = value
    with pytest.raises(ValueError, match="HistGradientBoostingClassifier is corrupt"):
        load_model(write_unchecked_model(tmp_path / "m", model))


@pytest.mark.parametrize(
    ("model", "name", "corrupt"),
    [
        (SubjectForestClassifier(), "classes_", lambda classes: classes[:1]),
        (SubjectForestClassifier(), "subject_weights_", lambda draws: draws[:1]),
        (SubjectForestClassifier(), "trees_", lambda t: (t[0], t[1], t[2][:1], t[3])),
        (svm.SVC(), "_dual_coef_", lambda coef: coef[:, :1]),
        (svm.SVC(), "_n_support", lambda counts: counts * 100),
        (svm.SVC(), "support_vectors_", lambda vectors: vectors[:1]),
        (tree.DecisionTreeClassifier(), "n_features_in_", lambda n: n - 1),
        (ensemble.GradientBoostingClassifier(), "estimators_", lambda trees: trees.reshape(-1, 2)),
        (cluster.KMeans(2), "cluster_centers_", lambda centres: centres[:, :0]),
        (neighbors.KNeighborsClassifier(algorithm="brute"), "_y", lambda labels: labels + 9),
    ],
)
def test_load_model_rejects_inconsistent_arrays(tmp_path, model, name, corrupt):
    setattr(model.fit(X, Y), name, corrupt(getattr(model, name)))
    with pytest.raises(ValueError, match=f"{type(model).__name__} is corrupt"):
        load_model(write_unchecked_model(tmp_path / "m", model))


def test_save_model_preserves_existing_file_on_error(tmp_path, forest):
    save_model(forest, path := tmp_path / "m.skdsf")
    with pytest.raises(ValueError, match="not fitted"):
        save_model(clone(forest), path)
    with pytest.raises(ValueError, match=r"contains builtins\.print"):
        save_model(make_pipeline(FunctionTransformer(print), forest), path)
    assert list(tmp_path.iterdir()) == [path]
    assert load_model(path).predict(X).tolist() == Y


def test_load_model_rejects_function_reference(tmp_path, forest):
    path = write_unchecked_model(tmp_path / "m", make_pipeline(FunctionTransformer(print), forest))
    with pytest.raises(ValueError, match=r"untrusted types: builtins\.print"):
        load_model(path)


def test_load_model_resets_memory_and_n_jobs(tmp_path, forest):
    forest.inner_ = np.array([{"a": skdsf.RadialCurveExtractor(memory="elsewhere", n_jobs=999)}])
    extractor = load_model(write_unchecked_model(tmp_path / "m", forest)).inner_[0]["a"]
    assert (extractor.memory, extractor.n_jobs) == (None, None)


def test_load_model_rejects_corrupt_newer_or_oversized_file(tmp_path, forest, monkeypatch):
    save_model(forest, path := tmp_path / "m.skdsf")
    for content in b"", path.read_bytes()[:-100], pickle.dumps(forest), skops.io.dumps(forest):
        (tmp_path / "bad").write_bytes(content)
        with pytest.raises(ValueError, match="bad: not a skdsf model"):
            load_model(tmp_path / "bad")
    with pytest.raises(ValueError, match=r"skdsf 9\.9, in a newer format"):
        load_model(write_unchecked_model(tmp_path / "later", forest, version=FORMAT_VERSION + 1))
    monkeypatch.setattr(_file, "MAX_MODEL_BYTES", 100)
    with pytest.raises(ValueError, match="uncompressed size exceeds"):
        load_model(path)
