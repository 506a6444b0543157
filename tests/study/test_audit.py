import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from skdsf import (
    ConfoundError,
    FaceMeshExtractor,
    RadialCurveExtractor,
    Scan,
    Study,
    make_dsf_classifier,
    train,
)
from skdsf.datasets import make_faces
from skdsf.study._audit import find_confounds
from skdsf.study._splits import find_proxies


def make_quality_table(n, rng):
    """Return the metrics of `n` scans, with the typical variance of one scanner."""
    typical = {"size": 60, "spacing_mm": 1.5, "short_edge_mm": 1.0, "roughness_mm": 0.2}
    return pd.DataFrame(
        {name: value * rng.lognormal(0, 0.03, n) for name, value in typical.items()}
    ).assign(
        scan="a.ply",
        kind="mesh",
        mm_per_unit=1.0,
        view_yaw=np.nan,
        view_pitch=np.nan,
        reach_mm=115.0,
        least_reach_mm=115.0,
        estimated=rng.uniform(0, 0.02, n),
        unexplained=rng.uniform(0, 0.01, n),
    )


def run_audit(quality, labels, kind="classes", subjects=None):
    subjects = np.arange(len(quality)) if subjects is None else subjects
    return "\n".join(find_confounds(quality, pd.Series(labels, name="y"), kind, subjects))


@pytest.fixture
def quality():
    return make_quality_table(60, np.random.default_rng(0))


IS_EVEN = np.arange(60) % 2 == 0


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"kind": "cloud"}, "Kind of scan"),
        ({"mm_per_unit": 1000.0}, "Unit"),
        ({"scan": "b.OBJ"}, "File format"),
        (
            {"spacing_mm": 2.0},
            r"Point spacing: over 1\.\d+ mm in 100% of scans with y True, and 0%",
        ),
        ({"roughness_mm": 0.1}, "Roughness: .* 100% of scans with y False(.|\n)*recorded alike"),
        (
            {"reach_mm": 85, "least_reach_mm": 84, "estimated": 0.2},
            "cropped(.|\n)*radius=79 .--radius 79",
        ),
        ({"least_reach_mm": 50, "estimated": 0.2}, "cropped(.|\n)*exclude"),
        ({"unexplained": 0.1}, "hand or hair"),
    ],
)
def test_audit_names_each_cause(quality, changes, message):
    assert not run_audit(quality, IS_EVEN)
    quality.loc[IS_EVEN, list(changes)] = list(changes.values())
    assert re.search(message, run_audit(quality, IS_EVEN))


@pytest.mark.parametrize("changes", [{"estimated": 0.2}, {"reach_mm": 105.0}])
def test_audit_ignores_open_mouth_and_crop_outside_face(quality, changes):
    quality.loc[IS_EVEN, list(changes)] = list(changes.values())
    assert not run_audit(quality, IS_EVEN)


@pytest.mark.parametrize("power", [0, 1])
@pytest.mark.parametrize("ratio", [1.07, 1.4])
def test_audit_tolerates_face_size_difference(ratio, power):
    quality, is_large = make_quality_table(1000, np.random.default_rng(0)), np.arange(1000) < 500
    quality.loc[is_large, "size"] *= ratio
    quality.loc[is_large, ["spacing_mm", "short_edge_mm", "roughness_mm"]] *= ratio**power
    assert not run_audit(quality, is_large)
    assert not run_audit(quality, quality["size"], "number")
    quality.loc[~is_large, "spacing_mm"] *= 1.2 * ratio**power
    assert "spacing" in run_audit(quality, is_large)


@pytest.mark.parametrize(
    ("labels", "kind", "subjects"),
    [
        (IS_EVEN, "classes", np.arange(60) // 2),
        (IS_EVEN, "classes", np.r_[0, 0, 1:59]),
        (np.where(IS_EVEN, "a", np.where(np.arange(60) < 30, "b", "c")), "classes", None),
        (np.arange(60) + 60 * IS_EVEN, "number", None),
        (np.arange(60) + 200 * IS_EVEN * np.sign(np.arange(60) - 29), "number", None),
    ],
    ids=["paired", "mixed", "three classes", "number", "both ends of a number"],
)
def test_audit_covers_every_design(quality, labels, kind, subjects):
    assert not run_audit(quality, labels, kind, subjects)
    quality.loc[IS_EVEN, "roughness_mm"] *= 2
    assert "Roughness" in run_audit(quality, labels, kind, subjects)


def test_audit_false_positive_rate_is_low():
    rng, n_rejected = np.random.default_rng(0), 0
    for _ in range(50):
        # Repeat scans share their subject's scanner, and so are not independent samples.
        metrics = make_quality_table(40, rng)
        metrics.loc[rng.random(40) < 0.5, ["kind", "spacing_mm"]] = "cloud", 4.0
        subjects = np.repeat(np.arange(40), rng.integers(1, 30, 40))
        n_rejected += bool(run_audit(metrics.loc[subjects], subjects % 2, subjects=subjects))
    assert n_rejected <= 2


def test_find_proxies_reports_predictive_columns():
    rng = np.random.default_rng(0)
    columns = pd.DataFrame(
        {
            "site": np.where(IS_EVEN ^ (np.arange(60) < 3), "north", "south"),
            "day": 100 * IS_EVEN + rng.random(60),
            "room": rng.integers(4, size=60),
            "code": [f"p{k}" for k in range(60)],
            "blank": np.nan,
        }
    )
    site, day = find_proxies(columns, pd.Series(IS_EVEN, name="y"), "classes", np.arange(60))
    assert "site alone tells y False from y True in 95%" in site
    assert "day" in day


@pytest.fixture(scope="module")
def cohort():
    faces = make_faces(20, random_state=0, n_triangles=8000)
    groups = ["a", "b"] * 10
    return faces, pd.DataFrame({"subject": faces.subjects, "group": groups, "site": groups})


@pytest.mark.compiled
def test_check_rejects_noise_confound_and_reports_site(cohort):
    faces, table = cohort
    (finding,) = Study(faces.scans, table, target="group").check().findings
    assert "column site" in finding
    rng, scans = np.random.default_rng(0), list(faces.scans)
    scans[::2] = [Scan(rng.normal(scan.vertices, 0.4), scan.triangles) for scan in scans[::2]]
    with pytest.raises(ConfoundError, match=r"Roughness.* 100% of scans with group a"):
        Study(scans, table, target="group").check()


@pytest.mark.compiled
def test_common_radius_removes_crop_confound(cohort):
    faces, table = cohort
    scans = list(faces.scans)
    for k in range(0, 20, 2):
        is_near = np.linalg.norm(faces.frames[k].to_face(scans[k].vertices), axis=1) < 86
        scans[k] = Scan(scans[k].vertices, scans[k].triangles[is_near[scans[k].triangles].all(1)])
    study = Study(scans, table.drop(columns="site"), target="group")
    with pytest.raises(ConfoundError, match="radius=7"):
        study.check()

    model = train(make_dsf_classifier("best").set_params(facemeshextractor__radius=78), study)
    assert not study.check(model[0]).findings
    assert_array_equal(model[0].transform(scans[:2]), study.meshes[:2])
    from_full_scan = FaceMeshExtractor(radius=78).transform(faces.scans[:1])
    assert np.linalg.norm(from_full_scan - study.meshes[:1], axis=-1).mean() < 0.6

    (finding,) = study.check(RadialCurveExtractor(12, 12, 78)).check().findings
    assert "Beyond the curves" in finding


@pytest.mark.parametrize("radius", [40, np.nan, "80"])
def test_mesh_extractor_rejects_invalid_radius(radius):
    with pytest.raises(ValueError, match="radius must be a length in mm from 70"):
        FaceMeshExtractor(radius=radius).fit(["a.ply"])
