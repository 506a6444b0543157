from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import skdsf
from skdsf import FaceMeshExtractor, MeshFeatures, Procrustes, Scan, Study
from skdsf.io import write_mesh
from skdsf.surface import face_template

pytestmark = pytest.mark.compiled

FACE, FULL = face_template(), face_template("full")
N_CENTRAL = len(FACE.vertices)


@pytest.fixture
def table(faces):
    return pd.DataFrame({"subject": faces.subjects, "sex": faces.sex})


def test_full_template_features_ignore_outer_vertices(draw_meshes):
    central, rng = draw_meshes(8), np.random.default_rng(0)
    outer = FULL.vertices[N_CENTRAL:] + rng.normal(0, 5, (8, 1, 3))
    meshes = np.concatenate([central, outer], axis=1)
    assert_allclose(MeshFeatures().transform(meshes), MeshFeatures().transform(central), atol=1e-4)
    coordinates = Procrustes().fit_transform(meshes)[:, : 3 * N_CENTRAL]
    assert_allclose(coordinates, Procrustes().fit_transform(central), atol=1e-3)
    training = FaceMeshExtractor(template="full")._learn_range(meshes)
    assert training.points.max() < N_CENTRAL


def test_model_stores_user_template(faces, table, tmp_path):
    order = np.arange(N_CENTRAL)[::-1]
    write_mesh(tmp_path / "own.ply", Scan(FACE.vertices[order], order[FACE.triangles]))
    study = Study(faces.scans, table, target="sex", template=tmp_path / "own.ply")
    model = skdsf.train(skdsf.make_dsf_classifier("best"), study)
    assert model[0].template == model[1].template == study.template != FACE
    skdsf.save_model(model, tmp_path / "m.skdsf")
    (tmp_path / "own.ply").unlink()
    loaded = skdsf.load_model(tmp_path / "m.skdsf")
    assert loaded[0].template == study.template
    assert_array_equal(loaded.predict_proba(faces.scans), model.predict_proba(faces.scans))
    with pytest.raises(ValueError, match="another template"):
        skdsf.predict_table(loaded, Study(faces.scans, template="full"))
    with pytest.raises(ValueError, match="another template"):
        skdsf.train(loaded, study, template="face")


def test_model_file_cannot_name_template_file(tmp_path, monkeypatch):
    monkeypatch.setattr("skdsf.persistence._file.encode_templates", lambda estimator: None)
    skdsf.save_model(MeshFeatures(template="own.ply"), tmp_path / "m.skdsf")
    with pytest.raises(ValueError, match="corrupt"):
        skdsf.load_model(tmp_path / "m.skdsf")


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("version", ["0.2.0", "0.3.0"])
def test_earlier_model_is_checked_without_refinement(version, faces, monkeypatch):
    model = skdsf.load_model(Path(__file__).parents[1] / "models" / version / "best.skdsf")
    assert (model[0].template, model[0].refine) == ("face", False)
    scan, calls = Scan(faces.scans[0].vertices + int(version[2]), faces.scans[0].triangles), []

    def register_face(scan, **options):
        calls.append(options["refine"])
        return skdsf.surface.register_face(scan, **options)

    monkeypatch.setattr("skdsf.feature_extraction._meshes.register_face", register_face)
    predictions = skdsf.predict_table(model, [scan])
    assert_allclose(predictions["score"], model.decision_function([scan]))
    assert calls == [False]
