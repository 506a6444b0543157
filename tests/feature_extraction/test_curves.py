import pickle
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import trimesh
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import clone, config_context
from sklearn.pipeline import make_pipeline

from skdsf import (
    CurveCoordinates,
    DSFTransformer,
    FaceMeshExtractor,
    RadialCurveExtractor,
    Scan,
    ScanError,
    check_scans,
)
from skdsf.feature_extraction import _curves
from skdsf.surface import register_face, slice_face

pytestmark = pytest.mark.compiled


def test_extractor_forwards_parameters(faces):
    settings = {"n_curves": 7, "n_points": 9, "radius": 70, "smoothing": 3, "mm_per_unit": 1.02}
    extractor = pickle.loads(pickle.dumps(clone(RadialCurveExtractor(**settings, n_jobs=2))))
    expected = [slice_face(scan, **settings).curves for scan in faces.scans[:3]]
    assert_array_equal(extractor.transform(faces.scans[:3]), expected)


@pytest.mark.parametrize(
    "container",
    [list, tuple, iter, np.array, pd.Series, pd.DataFrame, lambda items: [[x] for x in items]],
)
def test_extractor_accepts_containers(container, faces, paths, curves):
    actual = RadialCurveExtractor(24, 60).fit_transform(container([str(paths[0]), faces.scans[1]]))
    assert_allclose(actual, curves[:2], atol=0.05)


def test_extractor_accepts_trimesh_objects(faces, curves):
    mesh = trimesh.Trimesh(faces.scans[0].vertices, faces.scans[0].triangles, process=False)
    objects = [mesh, trimesh.Scene(mesh), trimesh.PointCloud(mesh.vertices)]
    errors = RadialCurveExtractor(24, 60).transform(objects) - curves[0]
    assert (np.sqrt((errors**2).sum(axis=-1).mean(axis=(1, 2))) < [0.01, 0.01, 1]).all()


def test_pipeline_supports_pandas_output(faces):
    model = make_pipeline(RadialCurveExtractor(24, 60), DSFTransformer("sym"))
    with config_context(transform_output="pandas"):
        table = clone(model).fit_transform(faces.scans[:2])
    assert table.equals(model.set_output(transform="pandas").fit_transform(faces.scans[:2]))
    assert list(table.columns) == list(model.get_feature_names_out())


@pytest.mark.parametrize(
    ("scans", "message"),
    [
        ([], "at least one scan"),
        ("face.ply", r"pass \[scan\]"),
        (np.zeros((4, 3)), r"shape \(4, 3\)"),
        (["absent.ply"], "absent.ply: "),
        ([np.nan], "scan 0: expected a path"),
        ([Scan(np.eye(3), name="speck")], "speck: "),
    ],
)
def test_extractor_rejects_invalid_input(scans, message):
    with pytest.raises(ValueError, match=message):
        RadialCurveExtractor().transform(scans)


@pytest.mark.parametrize(
    ("name", "value"),
    [("n_curves", 0), ("n_points", 1), ("radius", np.nan), ("smoothing", -1), ("mm_per_unit", 0)],
)
def test_extractor_rejects_invalid_parameters(faces, name, value):
    with pytest.raises(ValueError, match=name):
        RadialCurveExtractor(**{name: value}).fit(faces.scans)


def test_extractor_lists_all_invalid_scans(faces, tmp_path):
    with pytest.raises(ScanError, match=r"(?s)3 of 4 scans.*absent.ply.*scan 2"):
        RadialCurveExtractor(24, 60).transform(["absent.ply", faces.scans[0], None, tmp_path])


@pytest.mark.parametrize("error", [MemoryError, OSError(28, "No space left"), ZeroDivisionError])
def test_unexpected_exception_propagates_uncached(faces, monkeypatch, error):
    scan = Scan(faces.scans[0].vertices + np.random.default_rng().random(), name="new.ply")
    monkeypatch.setattr(_curves, "slice_face", Mock(side_effect=error))
    with pytest.raises((MemoryError, OSError, ZeroDivisionError)) as raised:
        check_scans([scan], n_curves=11)
    assert "new.ply" in raised.value.__notes__[0]
    monkeypatch.undo()
    assert check_scans([scan], n_curves=11)["verdict"][0] != "refused"


@pytest.mark.parametrize("step", [DSFTransformer("sym"), DSFTransformer(), CurveCoordinates()])
def test_transform_rejects_different_radius(faces, curves, step):
    model = make_pipeline(RadialCurveExtractor(24, 60), clone(step)).fit(faces.scans[:3])
    shorter = RadialCurveExtractor(24, 60, radius=80).transform(faces.scans[:1])
    with pytest.raises(ValueError, match=r"end 90 mm .* scan 1 end at 80 mm.*--radius 90"):
        model[1].transform(np.concatenate([curves[:1], shorter]))
    assert np.isfinite(model[1].transform(curves.mean(axis=0, keepdims=True))).all()


def test_mesh_extractor_matches_register_face(faces):
    mesh = register_face(faces.scans[0])
    in_metres = Scan(faces.scans[0].vertices / 1000, faces.scans[0].triangles)
    actual = FaceMeshExtractor().fit_transform([faces.scans[0], in_metres])
    assert_allclose(actual[0], mesh.frame.to_face(mesh.vertices), atol=1e-3)
    assert np.sqrt(np.mean((actual[1] - actual[0]) ** 2)) < 0.2
