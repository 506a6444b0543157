"""Every estimator, the extractors and evaluate on joblib's multiprocessing backend."""

import multiprocessing

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from sklearn.pipeline import make_pipeline

import skdsf

pytestmark = [pytest.mark.compiled, pytest.mark.filterwarnings("ignore:No feature")]


def make_model(n_jobs):
    """Return a pipeline from scans that contains both extractors and every classifier."""
    forest = skdsf.SubjectForestClassifier(20, random_state=0, n_jobs=n_jobs)
    fields = make_pipeline(
        skdsf.DSFTransformer(n_jobs=n_jobs),
        skdsf.CFSSelector(n_jobs=n_jobs),
        skdsf.SDGroupedForest(forest),
    )
    points = make_pipeline(
        skdsf.CurveCoordinates((3, 3)), skdsf.DimorphismScore(skdsf.SubjectLDAClassifier())
    )
    curves = make_pipeline(
        skdsf.RadialCurveExtractor(8, 30, n_jobs=n_jobs),
        skdsf.MaxVoteFusion([("fields", fields), ("points", points)], n_jobs=n_jobs),
    )
    meshes = make_pipeline(
        skdsf.FaceMeshExtractor(n_jobs=n_jobs), skdsf.MeshFeatures(), skdsf.SubjectRidgeClassifier()
    )
    return skdsf.MaxVoteFusion([("curves", curves), ("meshes", meshes)], "mean")


def test_multiprocessing_backend_matches_serial_results(faces, paths, monkeypatch):
    monkeypatch.setenv("SKDSF_CACHE_MB", "0")  # so that each run computes its own results
    multiprocessing.set_forkserver_preload(["skdsf.evaluation"])  # imported once, not per worker
    y = np.arange(len(paths)) % 2

    def compute_results(n_jobs):
        model = make_model(n_jobs)
        votes = model.fit(paths, y, faces.subjects).predict_proba(paths[:2])
        result = skdsf.evaluate(model, paths, y, faces.subjects, cv=2, n_jobs=n_jobs)
        return votes, result.predictions

    expected_votes, expected_predictions = compute_results(None)
    with joblib.parallel_config(backend="multiprocessing"):
        votes, predictions = compute_results(2)
    assert_allclose(votes, expected_votes, atol=1e-3)
    assert_frame_equal(predictions, expected_predictions, atol=1e-3)
