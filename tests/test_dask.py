"""Extraction and evaluation on a two-worker cluster on this machine."""

import joblib
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

from skdsf import FaceMeshExtractor, RadialCurveExtractor, io, make_dsf_classifier
from skdsf.datasets import make_faces
from skdsf.evaluation import evaluate

pytestmark = pytest.mark.compiled

distributed = pytest.importorskip("dask.distributed", reason="Dask is an optional extra")


@pytest.fixture
def client(monkeypatch):
    monkeypatch.setenv("SKDSF_CACHE_MB", "0")  # so that local results cannot stand in for remote
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def test_cluster_matches_local_results_after_worker_failure(client, tmp_path, monkeypatch):
    class ExitOnce(distributed.WorkerPlugin):
        def transition(self, key, start, finish, **_):
            if finish == "executing" and (tmp_path / "kill").exists():
                import os

                (tmp_path / "kill").unlink()
                os._exit(1)

    faces = make_faces(12, random_state=0, n_triangles=5000)
    paths = [tmp_path / f"{number}.ply" for number in range(12)]
    for path, scan in zip(paths, faces.scans, strict=True):
        io.write_mesh(path, scan)
    model = make_dsf_classifier("best")

    def compute_results():
        yield RadialCurveExtractor(16, 20, n_jobs=-1).transform(paths)
        yield evaluate(model, paths, faces.sex, faces.subjects, cv=3, n_jobs=-1).predictions
        yield FaceMeshExtractor(template="full", n_jobs=-1).transform(paths[:3])

    curves, predictions, full_meshes = compute_results()
    monkeypatch.delattr(io, "read_bytes")  # from here on, only workers can open a scan
    client.register_plugin(ExitOnce())
    with joblib.parallel_config(backend="dask"):
        remote = compute_results()
        (tmp_path / "kill").touch()
        assert_array_equal(next(remote), curves)
        assert not (tmp_path / "kill").exists()
        assert_frame_equal(next(remote), predictions, atol=1e-4)  # computed from meshes
        assert_allclose(next(remote), full_meshes, atol=0.01)
