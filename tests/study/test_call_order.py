"""The result of a call on a Study does not depend on the calls before it."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

import skdsf
from skdsf import FaceMeshExtractor, RadialCurveExtractor, Scan, Study
from skdsf.evaluation import compare, paper_protocol

pytestmark = pytest.mark.compiled


def make_model(preset, **extractor_parameters):
    model = skdsf.make_dsf_classifier(preset, random_state=0)
    model[0].set_params(**extractor_parameters)
    return model


def evaluate_preset(study, preset, **extractor_parameters):
    return skdsf.evaluate(make_model(preset, **extractor_parameters), study, cv=2)


def analyze_sex(study):
    analysis = skdsf.analyze(study, "sex", n_permutations=3)
    return pd.concat([analysis.maps["sex"], analysis.subjects, analysis.excluded])


def run_protocol(study):
    extractor = RadialCurveExtractor(8, 20)
    results = paper_protocol(study, extractor=extractor, settings=["earliest"], n_folds=2)
    return results.evaluations["earliest"]["intra"].predictions


def train_cropped(study):
    model = skdsf.train(make_model("best", radius=75), study)
    return pd.DataFrame(model[-1].coef_.T)


CALLS = {
    "check meshes": lambda study: study.check(study.mesh_extractor).quality,
    "check curves": lambda study: study.check(RadialCurveExtractor(10, 20)).quality,
    "evaluate meshes": lambda study: evaluate_preset(study, "best").predictions,
    "evaluate cropped": lambda study: evaluate_preset(study, "best", radius=75).predictions,
    "evaluate curves": lambda study: evaluate_preset(study, "baseline", n_curves=12).predictions,
    "analyze": analyze_sex,
    "train": train_cropped,
    "paper_protocol": run_protocol,
}


@pytest.fixture(scope="module")
def make_study(faces):
    """Scan 0 is absent, and scan 1 is occluded, which only the curves reject."""
    scans = [replace(s, frame=frame) for s, frame in zip(faces.scans, faces.frames, strict=True)]
    x, y, z = scans[0].frame.to_face(scans[0].vertices).T
    dome = np.sqrt(np.maximum(1 - (x / 55) ** 2 - ((y + 48) / 32) ** 2, 0))
    z = np.where(dome > 0, np.maximum(z, 16 * dome - 10), z)
    scans[0] = Scan(np.column_stack([x, y, z]), scans[0].triangles, name="occluded")
    table = pd.DataFrame({"subject": range(13), "sex": ["F", *faces.sex]})
    return lambda: Study(["absent.ply", *scans], table, target="sex", skip_bad=True)


@pytest.fixture(scope="module")
def expected(make_study):
    return {name: call(make_study()) for name, call in CALLS.items()}


@settings(max_examples=12)
@given(names=st.lists(st.sampled_from(list(CALLS)), min_size=2, max_size=5))
@example(names=["evaluate cropped", "analyze"])
@example(names=["check curves", "paper_protocol", "evaluate meshes", "analyze", "check meshes"])
def test_results_do_not_depend_on_call_order(make_study, expected, names):
    study = make_study()
    for name in names:
        assert_frame_equal(CALLS[name](study), expected[name], obj=name)


def test_explicit_crop_survives_other_calls(make_study, expected):
    study = make_study().check(FaceMeshExtractor(radius=75))
    meshes, cropped_analysis = study.meshes, analyze_sex(study)
    assert not cropped_analysis.equals(expected["analyze"])
    assert_frame_equal(CALLS["evaluate meshes"](study), expected["evaluate meshes"])
    assert study.meshes is meshes
    assert_frame_equal(analyze_sex(study), cropped_analysis)


def test_scans_excluded_by_one_model_are_recorded_in_its_result(make_study):
    study = make_study()
    curve_result = evaluate_preset(study, "baseline", n_curves=12)
    assert curve_result.excluded["name"].tolist() == ["absent.ply", "occluded"]
    assert study.excluded["name"].tolist() == ["absent.ply"]
    assert study.curves is None
    assert_frame_equal(
        curve_result.accuracy_by(study.sex), curve_result.accuracy_by("label"), check_names=False
    )
    mesh_result = evaluate_preset(study, "best")
    difference = mesh_result.predictions["correct"][1:].mean() - curve_result.accuracy
    assert compare(mesh_result, curve_result, score="accuracy")[0] == pytest.approx(difference)


def test_table_edits_reach_later_calls(make_study):
    study = make_study().check()
    study.table["site"] = [0, 1] * 6
    assert study.measure(RadialCurveExtractor(12)).site.tolist() == [1, *[0, 1] * 5]
