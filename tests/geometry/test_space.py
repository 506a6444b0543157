"""geomstats' learners on SRVFSpace, compared with numpy and scikit-learn."""

import importlib
import pickle
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.decomposition import PCA

from skdsf.geometry import SRVFSpace, align_curves, curve_length, karcher_mean, srvf

# isort: split
from geomstats import learning
from geomstats.geometry.hypersphere import Hypersphere
from geomstats.learning.frechet_mean import FrechetMean
from geomstats.learning.kmeans import RiemannianKMeans
from geomstats.learning.pca import TangentPCA

SPACE = SRVFSpace(60)


@pytest.fixture(scope="module")
def points(curves):
    """Each face's profile above the nose tip, and then each face's profile below it."""
    return SPACE.from_curves(np.concatenate([curves[:, 0], curves[:, 12]]))


def compute_logs(points, base):
    cosines = (points @ base).clip(-1, 1)[:, None]
    return (points - cosines * base) / np.sinc(np.arccos(cosines) / np.pi)


def test_every_learner_module_imports():
    names = [module.name for module in pkgutil.iter_modules(learning.__path__)]
    assert len([importlib.import_module(f"geomstats.learning.{name}") for name in names]) > 10


def test_frechet_mean_has_zero_gradient(points):
    mean = FrechetMean(SPACE).fit(points).estimate_
    assert SPACE.belongs(mean)
    assert np.linalg.norm(compute_logs(points, mean).mean(axis=0)) < 1e-7


def test_frechet_mean_keeps_tolerance_of_user_and_of_other_spaces(points):
    for learner in FrechetMean(SPACE).set(epsilon=1e-3), FrechetMean(Hypersphere(SPACE.dim)):
        mean = learner.fit(points).estimate_
        assert np.linalg.norm(compute_logs(points, mean).mean(axis=0)) > 1e-4


def test_tangent_pca_matches_pca_of_logs(points):
    pca = TangentPCA(SPACE, n_components=0.99).fit(points)
    logs = compute_logs(points, FrechetMean(SPACE).fit(points).estimate_)
    expected = PCA(0.99).fit(logs)
    assert_allclose(pca.explained_variance_, expected.explained_variance_)
    assert_allclose(abs(pca.transform(points)), abs(expected.transform(logs)), atol=1e-9)
    full = TangentPCA(SPACE).fit(points)
    assert_allclose(full.inverse_transform(full.transform(points)), points, atol=1e-9)


def test_kmeans_separates_upper_and_lower_profiles(points):
    kmeans = RiemannianKMeans(SPACE, 2, init=points[[0, -1]], tol=1e-9).fit(points)
    assert_array_equal(kmeans.labels_, np.repeat([0, 1], len(points) // 2))
    for label, centre in enumerate(kmeans.cluster_centers_):
        assert_allclose(compute_logs(points[kmeans.labels_ == label], centre).mean(0), 0, atol=1e-7)


def test_from_curves_aligns_to_template(curves):
    profiles = curves[:, 0]
    template = karcher_mean(profiles)
    distances = SPACE.metric.dist(
        SPACE.from_curves(template), SPACE.from_curves(profiles, template)
    )
    assert_allclose(distances, align_curves(template, profiles).distance, atol=1e-9)


def test_to_curves_inverts_from_curves(curves):
    rebuilt = SPACE.to_curves(SPACE.from_curves(curves), curve_length(curves))
    assert_allclose(rebuilt, curves - curves[:, :, :1], atol=1e-4)


def test_learners_reject_points_outside_space(curves, points):
    for invalid in curves[:, 0], srvf(curves[:, 0]), 2 * points, points * np.nan:
        for learner in FrechetMean(SPACE), TangentPCA(SPACE), RiemannianKMeans(SPACE, 2):
            with pytest.raises(ValueError, match=r"point.*from_curves"):
                learner.fit(invalid)
    with pytest.raises(ValueError, match="point is antipodal"):
        SPACE.metric.log(-points[0], points[0])
    with pytest.raises(ValueError, match="curves must have 60 points"):
        SPACE.from_curves(curves[:, :, :20])


@pytest.mark.parametrize("n_points", [1, 2001, 20.0, "20"])
def test_space_rejects_invalid_n_points(n_points):
    with pytest.raises(ValueError, match="n_points"):
        SRVFSpace(n_points)


def test_space_and_learners_clone(points):
    assert repr(clone(SPACE)) == repr(pickle.loads(pickle.dumps(SPACE))) == "SRVFSpace(n_points=60)"
    for learner in FrechetMean(SPACE), TangentPCA(SPACE), RiemannianKMeans(SPACE, 1):
        assert clone(learner).fit(points).space.n_points == 60


@pytest.mark.compiled
def test_fitted_learners_unpickle_in_new_process(points):
    pca, kmeans = TangentPCA(SPACE, 2).fit(points), RiemannianKMeans(SPACE, 2).fit(points)
    program = """
import pickle, sys
pca, kmeans, points = pickle.load(sys.stdin.buffer)
pickle.dump((pca.transform(points), kmeans.predict(points)), sys.stdout.buffer)
"""
    command, data = [sys.executable, "-c", program], pickle.dumps((pca, kmeans, points))
    scores, labels = pickle.loads(subprocess.check_output(command, input=data))
    assert_allclose(scores, pca.transform(points), atol=1e-12)
    assert_array_equal(labels, kmeans.labels_)


@pytest.mark.compiled
def test_method_page_snippets_run():
    page = (Path(__file__).parents[2] / "docs/method.md").read_text("utf-8")
    namespace = {}
    for snippet in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(snippet, namespace)
    assert namespace["scores"].shape == (20, 3)
    assert namespace["fields"].shape == (20, 200 * 99)
    namespace["test_distance_is_symmetric"]()
