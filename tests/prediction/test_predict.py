import numpy as np
import pandas as pd
import pytest

import skdsf
from skdsf import Scan, ScanError, Study, predict_table
from skdsf.datasets import make_faces

pytestmark = pytest.mark.compiled

N_TRAINING = 40


@pytest.fixture(scope="module")
def cohort():
    return make_faces(N_TRAINING + 12, random_state=5, n_triangles=5000)


@pytest.fixture(scope="module", params=["best", "baseline"])
def model(request, cohort):
    model = skdsf.make_dsf_classifier(request.param)
    return model.fit(cohort.scans[:N_TRAINING], cohort.sex[:N_TRAINING])


def transform_scans(cohort, transform, n=6):
    """Return held-out scans in the face frame, with `transform` applied to their vertices."""
    pairs = list(zip(cohort.scans, cohort.frames, strict=True))[N_TRAINING : N_TRAINING + n]
    return [Scan(transform(frame.to_face(scan.vertices)), scan.triangles) for scan, frame in pairs]


def occlude_mouth(vertices):
    x, y, z = vertices.T
    dome = np.sqrt(np.maximum(1 - (x / 55) ** 2 - ((y + 48) / 32) ** 2, 0))
    return np.column_stack([x, y, np.where(dome > 0, np.maximum(z, 16 * dome - 10), z)])


def test_predict_table_checks_nested_model(cohort):
    model = skdsf.DimorphismScore(skdsf.make_dsf_classifier("best"))
    model.fit(cohort.scans[:N_TRAINING], cohort.sex[:N_TRAINING], groups=range(N_TRAINING))
    new_scans = cohort.scans[N_TRAINING:][:1]
    new_scans = [
        *new_scans,
        *transform_scans(cohort, lambda v: 0.7 * v, 1),
        *transform_scans(cohort, occlude_mouth, 1),
    ]
    table = predict_table(model, [*new_scans, "absent.ply"], skip_bad=True)
    assert table["predicted"].notna().tolist() == [True, False, False, False]
    assert table["score"][0] == pytest.approx(model.decision_function(new_scans[:1])[0])


def test_predict_table_matches_predict_in_range(model, cohort):
    new_scans = cohort.scans[N_TRAINING:]
    table = predict_table(model, new_scans).dropna(subset="predicted")
    assert len(table) >= 11
    assert table["predicted"].tolist() == model.predict(new_scans)[table.index].tolist()
    assert 1 < table["range_distance"].median() < 3.5


@pytest.mark.parametrize("factors", [(0.7, 0.7, 0.7), (0.72, 1, 1)])
def test_predict_table_warns_once_for_shifted_batch(model, cohort, factors):
    scans = transform_scans(cohort, lambda vertices: vertices * factors)
    with pytest.warns(UserWarning, match="As a whole") as records:
        table = predict_table(model, scans, skip_bad=True)
    assert len(records) == 1
    assert table[["predicted", "vote_F"]].isna().all(axis=1).sum() >= 5
    assert table["note"].str.contains("standard deviations").sum() >= 4


def test_predict_table_omits_only_outlier(model, cohort):
    scans = [
        *cohort.scans[:5],
        *transform_scans(cohort, lambda vertices: vertices * [0.7, 1, 1], n=1),
    ]
    table = predict_table(model, scans, skip_bad=True)
    assert table["predicted"].isna().tolist() == [False] * 5 + [True]


def test_predict_table_omits_occluded_faces(model, cohort):
    table = predict_table(
        model, [cohort.scans[0], *transform_scans(cohort, occlude_mouth, n=3)], skip_bad=True
    )
    assert table["predicted"].isna().tolist() == [False, True, True, True]
    assert table["note"][1:].ne("").all()


def test_predict_table_raises_or_skips_invalid_scan(model, cohort):
    scans = ["absent.ply", cohort.scans[0]]
    with pytest.raises(ScanError, match=r"(?s)absent\.ply.*skip_bad"):
        predict_table(model, scans)
    table = predict_table(model, scans, skip_bad=True)
    assert table["predicted"].notna().tolist() == [False, True]
    assert "no such file" in table["note"][0]


def test_saved_model_preserves_unit_and_range(cohort, tmp_path):
    scans = [Scan(scan.vertices / 1.25, scan.triangles) for scan in cohort.scans[:12]]
    table = pd.DataFrame({"subject": range(12), "male": (cohort.sex[:12] == "M").astype(int)})
    study = Study(scans, table, target="male", mm_per_unit=1.25)
    skdsf.save_model(skdsf.train(skdsf.make_dsf_classifier("best"), study), tmp_path / "m")
    model = skdsf.load_model(tmp_path / "m")
    assert predict_table(model, scans)["range_distance"].max() < 4.5

    mixed = predict_table(model, [scans[0], Scan(scans[0].vertices * 1.4, scans[0].triangles)])
    assert mixed["predicted"][0] in (0, 1)
    assert not isinstance(mixed["predicted"][0], float)
    assert "as wide as their mean" in mixed["note"][1]
