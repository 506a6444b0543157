import pickle
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from skdsf import (
    ConfoundError,
    FaceMeshExtractor,
    RadialCurveExtractor,
    Scan,
    ScanError,
    Study,
    evaluate,
    io,
    make_dsf_classifier,
    train,
)
from skdsf.datasets import make_faces
from skdsf.evaluation import paper_protocol, permutation_test
from skdsf.study import _findings
from skdsf.study._identity import find_duplicate_subjects
from skdsf.surface import face_template
from skdsf.surface.registration._residuals import compute_vertex_normals

pytestmark = pytest.mark.compiled


def make_coarse_model():
    return make_dsf_classifier("baseline", random_state=0).set_params(
        radialcurveextractor__n_curves=12, radialcurveextractor__n_points=12
    )


@pytest.fixture
def table(faces):
    return pd.DataFrame({"subject": faces.subjects, "sex": faces.sex, "age": 20 + faces.subjects})


def test_study_reads_each_file_once_without_cache(paths, table, monkeypatch):
    monkeypatch.setenv("SKDSF_CACHE_MB", "0")
    reads, read = [], io.read_bytes
    monkeypatch.setattr(io, "read_bytes", lambda path: reads.append(path) or read(path))
    study = Study(paths, table, target="SEX")
    assert not reads
    evaluate(make_coarse_model(), study, cv=2)
    permutation_test(make_coarse_model(), study, cv=2, n_permutations=1)
    train(make_coarse_model(), study)
    assert study.check(make_coarse_model()[0]).curves.shape == (12, 12, 12, 3)
    assert len(reads) == 12
    assert_array_equal(study.meshes[:1], FaceMeshExtractor().transform(paths[:1]))
    assert_array_equal(pickle.loads(pickle.dumps(study)).sex, table["sex"])


def test_study_raises_or_records_invalid_scans(faces, table):
    scans = [*faces.scans[:10], "absent.ply", Scan(np.eye(3), name="speck")]
    study = Study(scans, table, target="sex")
    with pytest.raises(ScanError, match=r"(?s)2 of 12 scans.*absent.ply.*speck.*skip_bad"):
        evaluate(make_coarse_model(), study)
    assert len(study.scans) == 12
    study.skip_bad = True
    result = evaluate(make_coarse_model(), study, cv=2)
    assert study.excluded["name"].tolist() == ["absent.ply", "speck"]
    assert result.predictions["scan"].tolist() == study.names.tolist()
    assert len(study.meshes) == len(study.quality) == len(study.sex) == 10


@pytest.mark.parametrize("run", [evaluate, permutation_test, lambda _, *d: paper_protocol(*d)])
def test_study_rejects_duplicate_scans_across_subjects(faces, run):
    with pytest.raises(ScanError, match=r"face_0003_0, which .* subject 3, not 15"):
        run(make_coarse_model(), faces.scans * 2, [*faces.sex] * 2, range(24))


def test_study_rejects_duplicate_subject_unless_twins():
    faces = make_faces(20, 4, random_state=0, n_triangles=5000)
    repeats = [k for k in range(80) if k % 4 and faces.expression[k] == "neutral"]
    scans = [*faces.scans[::4], faces.scans[repeats[0]]]
    subject = faces.subjects[repeats[0]]
    table = pd.DataFrame({"subject": range(21), "pair": None})
    with pytest.raises(ScanError, match=f"Subject 20 looks like .* as subject {subject}: compare"):
        Study(scans, table).check()
    assert Study(scans, table, skip_bad=True).check().subjects.tolist() == [*range(20)]
    table.loc[[subject, 20], "pair"] = "a"
    assert len(Study(scans, table, twins="pair").check().scans) == 21


def test_find_duplicate_subjects_ignores_tangential_displacement(draw_meshes):
    meshes, face = draw_meshes(31), face_template().vertices
    normals = compute_vertex_normals(face, face_template())
    displacement = np.sin(face[:, ::-1] / 8)  # up to 1 mm, with no rigid part
    meshes[30] = meshes[4] + displacement - np.vecdot(displacement, normals)[:, None] * normals
    ids = np.arange(31)
    identities = pd.DataFrame({"file": ids, "subject": ids, "group": ids})
    assert list(find_duplicate_subjects(meshes, identities, face_template())) == [30]


def test_evaluate_rejects_duplicate_curves_across_subjects(faces, curves):
    with pytest.raises(ValueError, match="Rows 0 and 12 are the same face"):
        evaluate(
            make_coarse_model()[1:], np.concatenate([curves, curves]), [*faces.sex] * 2, range(24)
        )


def test_evaluate_keeps_twins_in_one_fold(faces, table):
    table["pair"] = ["a", "b", "a", "b", *[None] * 8]
    result = evaluate(make_coarse_model(), Study(faces.scans, table, target="sex", twins="pair"))
    folds = result.predictions["fold"]
    assert (folds[0], folds[1], folds.nunique()) == (folds[2], folds[3], 10)
    assert result.predictions["subject"].nunique() == 12


def test_study_metadata_requires_no_scan():
    table = pd.DataFrame({"subject": np.arange(32) // 2, "sex": list("FFMM") * 8})
    table = table.assign(
        mood=["calm", "glad"] * 16, age=20 + table["subject"], grade=[6, 7, 8, 9] * 8
    )
    scans = [f"{k}.ply" for k in range(32)]
    kinds = {
        name: (study.target_kind, study.design)
        for name in ("sex", "mood", "age", "grade")
        for study in [Study(scans, table, target=name)]
    }
    assert kinds == {
        "sex": ("classes", "between"),
        "mood": ("classes", "paired"),
        "age": ("number", "between"),
        "grade": (None, "paired"),
    }
    assert Study(scans, table, target="age", target_kind="classes").target_kind == "classes"
    subgroups = Study(scans, table, target="sex").subgroups
    assert list(subgroups) == ["mood", "age", "grade"]
    assert subgroups["age"].unique().tolist() == ["20 to 23", "24 to 27", "28 to 31", "32 to 35"]
    with pytest.raises(ValueError, match="age is a continuous number"):
        evaluate(make_coarse_model(), Study(scans, table, target="age"))
    with pytest.raises(ValueError, match=r"call study\.check"):
        Study(scans, table).meshes  # noqa: B018


def test_subgroups_distinguish_long_numbers():
    table = pd.DataFrame({"subject": range(28), "scanned": 20240101 + np.arange(28)})
    bins = Study([f"{k}.ply" for k in range(28)], table).subgroups["scanned"]
    assert bins.iloc[[0, -1]].tolist() == ["20240101 to 20240107", "20240122 to 20240128"]


@pytest.mark.parametrize("name", ["quality", "groups", "twins", "body mass"])
def test_getitem_prefers_column_to_attribute(name):
    study = Study(["a.ply", "b.ply"], pd.DataFrame({"subject": [1, 2], name: ["x", "y"]}))
    assert study[name].tolist() == ["x", "y"]
    assert study["subjects"].tolist() == [1, 2]


def test_audit_reruns_only_after_table_change(faces, table, monkeypatch):
    monkeypatch.setattr(_findings, "find_confounds", spy := Mock(wraps=_findings.find_confounds))
    study = Study(faces.scans, table.drop(columns="age"), target="sex")
    (finding,) = study.check().check().findings
    assert "too small to audit" in finding
    assert spy.call_count == 1
    study.table["site"] = study.sex
    assert "column site" in study.check().findings[-1]


@pytest.fixture(scope="module")
def cropped():
    """Scans in which only the female faces are cropped inside the default radius."""
    faces, scans = make_faces(24, random_state=0), []
    for scan, frame, sex in zip(faces.scans, faces.frames, faces.sex, strict=True):
        is_near = np.linalg.norm(frame.to_face(scan.vertices), axis=1) < (87 if sex == "F" else 200)
        scans.append(Scan(scan.vertices, scan.triangles[is_near[scan.triangles].all(axis=1)]))
    return scans, pd.DataFrame({"subject": faces.subjects, "sex": faces.sex})


def test_audit_rejects_crop_confound(cropped):
    scans, table = cropped
    with pytest.raises(ConfoundError, match="allow_confounds"):
        evaluate(make_coarse_model(), scans, table["sex"], table["subject"])
    unrelated = table.assign(sex=np.argsort(np.argsort(table["sex"])) % 2)
    assert not Study(scans, unrelated, target="sex").check(RadialCurveExtractor(12, 12)).findings
    allowed = Study(scans, table, target="sex", allow_confounds=True)
    (finding,) = allowed.check(RadialCurveExtractor(12, 12)).findings
    assert str(evaluate(make_coarse_model(), allowed, cv=2)).startswith(finding)


def test_audit_handles_subject_with_both_labels(cropped):
    scans, table = cropped
    other = {"subject": [0], "sex": ["F" if table["sex"][0] == "M" else "M"]}
    study = Study([*scans, scans[0]], pd.concat([table, pd.DataFrame(other)]), target="sex")
    with pytest.raises(ConfoundError):
        study.check(RadialCurveExtractor(12, 12))
