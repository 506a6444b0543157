"""Each scan's results are computed once, and caching never changes them."""

import copy
import dataclasses
import os
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
from sklearn.pipeline import make_pipeline

from skdsf import (
    DSFTransformer,
    FaceMeshExtractor,
    RadialCurveExtractor,
    Scan,
    ScanError,
    check_scans,
    io,
)
from skdsf.extraction import _cache, _measure, _sources
from skdsf.feature_extraction import _curves, _dsf
from skdsf.runtime import process_cache
from skdsf.surface import slice_face

pytestmark = pytest.mark.compiled


@pytest.fixture(autouse=True)
def clear_cache():
    """Start with an empty cache; call it to simulate a new process."""
    process_cache.clear()
    return process_cache.clear


def record_calls(monkeypatch, module, name):
    calls, original = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *a, **k: calls.append(a) or original(*a, **k))
    return calls


@pytest.fixture
def slice_calls(monkeypatch):
    return record_calls(monkeypatch, _curves, "slice_face")


@pytest.fixture
def field_templates(monkeypatch):
    """The template of each face whose fields are computed."""
    templates, original = [], _dsf._compute_fields

    def _compute_fields(mode, outputs, template, noise_floor, faces):
        templates.extend([template] * len(faces))
        return original(mode, outputs, template, noise_floor, faces)

    monkeypatch.setattr(_dsf, "_compute_fields", _compute_fields)
    return templates


def test_cross_validation_computes_once_per_scan_and_template(
    paths, faces, slice_calls, field_templates, monkeypatch
):
    model = make_pipeline(RadialCurveExtractor(8, 12), DSFTransformer(), RidgeClassifier())

    def compute_scores():
        options = {"cv": LeaveOneGroupOut(), "method": "decision_function"}
        return cross_val_predict(model, paths, faces.sex, groups=np.arange(12) // 3, **options)

    cached_scores = compute_scores()
    templates = {template.tobytes() for template in field_templates}
    assert (len(slice_calls), len(field_templates)) == (12, 12 * len(templates))
    monkeypatch.setenv("SKDSF_CACHE_MB", "0")
    assert_array_equal(compute_scores(), cached_scores)
    assert len(slice_calls) == 12 + 4 * 12


@pytest.mark.parametrize("resolution_ns", [_sources._TIMESTAMP_RESOLUTION_NS, 0])
def test_cache_rereads_modified_file(paths, monkeypatch, resolution_ns):
    monkeypatch.setattr(_sources, "_TIMESTAMP_RESOLUTION_NS", resolution_ns)
    extractor = RadialCurveExtractor(8, 12)
    before, status = extractor.transform(paths[:2]), paths[0].stat()
    paths[0].write_bytes(paths[1].read_bytes())
    os.utime(paths[0], ns=(status.st_atime_ns, status.st_mtime_ns))
    assert_array_equal(extractor.transform(paths[:1]), before[1:])


def test_cache_key_covers_parameters_frame_and_array(faces, curves, slice_calls, field_templates):
    scan = faces.scans[0]
    for change in [{}, {"radius": 80}, {"smoothing": 2}, {"mm_per_unit": 1}, {"n_jobs": 2}]:
        RadialCurveExtractor(8, 12, **change).transform([scan])
    for overrides in [
        {"frame": faces.frames[0]},
        {"nose_tip": faces.frames[0].nose_tip},
        {"name": "x"},
    ]:
        RadialCurveExtractor(8, 12).transform([dataclasses.replace(scan, **overrides)])
    assert len(slice_calls) == 4 + 2
    face = curves[:1].copy()
    DSFTransformer("sym").fit_transform(face)[:] = -1
    assert (DSFTransformer("sym").fit_transform(face) >= 0).all()
    face[0, 3, 30, 2] += 1
    DSFTransformer("sym").fit_transform(face)
    assert len(field_templates) == 2


def test_undersized_cache_gives_partial_hits(curves, field_templates, monkeypatch):
    monkeypatch.setenv("SKDSF_CACHE_MB", "0.05")  # 8 of the 12 faces
    for _ in range(3):
        DSFTransformer("sym").fit_transform(curves)
    assert len(field_templates) == 12 + 4 + 4


def test_threads_compute_each_scan_once(faces, slice_calls):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(RadialCurveExtractor(8, 12).transform, [faces.scans] * 4))
    assert len(slice_calls) == 12
    assert_array_equal(results[0], results[3])


def test_cache_retains_results_of_check_and_failed_call(faces, slice_calls):
    check_scans(faces.scans[:2], n_curves=8)
    with pytest.raises(ScanError):
        RadialCurveExtractor(8).transform([*faces.scans[:3], "absent.ply"])
    RadialCurveExtractor(8).transform(faces.scans[:3])
    assert len(slice_calls) == 3


def test_disk_cache_survives_restart_and_corruption(faces, tmp_path, slice_calls, clear_cache):
    expected = RadialCurveExtractor(8, 12).transform(faces.scans[:3])
    RadialCurveExtractor(8, 12, memory=tmp_path).transform(faces.scans[:3])
    stored = sorted(tmp_path.iterdir())
    assert (len(stored), len(slice_calls)) == (9, 3)  # a frame, curves and a check for each
    largest = max(stored, key=lambda path: path.stat().st_size)
    largest.write_bytes(largest.read_bytes()[:500])
    clear_cache()
    resumed = RadialCurveExtractor(8, 12, memory=str(tmp_path)).transform(faces.scans[:3])
    assert_array_equal(resumed, expected)
    assert len(slice_calls) == 4


def test_cache_recreates_deleted_directory(tmp_path):
    cache = _cache.Cache(tmp_path / "cache")
    (tmp_path / "cache").rmdir()
    cache.put("key", {"points": np.arange(4.0)})
    assert (tmp_path / "cache" / "key.npz").exists()


def test_read_record_detects_bit_flip_and_wrong_key(tmp_path):
    record = {"points": np.arange(4.0), "filled": np.array(0.5)}
    _cache.Cache(tmp_path).put("key", record)
    path = tmp_path / "key.npz"
    assert _cache._read_record(path, "other key") is None
    data = path.read_bytes()
    for index in range(len(data)):
        flipped = bytearray(data)
        flipped[index] ^= 1 << index % 8
        path.write_bytes(flipped)
        actual = _cache._read_record(path, "key")
        assert actual is None or {k: v.tolist() for k, v in actual.items()} == {
            k: v.tolist() for k, v in record.items()
        }


def test_cache_handles_file_replaced_during_read(paths, monkeypatch):
    monkeypatch.setattr(_sources, "_TIMESTAMP_RESOLUTION_NS", 0)
    first, second = (path.read_bytes() for path in paths[:2])
    expected = [slice_face(io.read_scan(p), n_curves=8, n_points=12).curves for p in paths[:2]]
    read = io.read_bytes
    with monkeypatch.context() as patch:
        patch.setattr(io, "read_bytes", lambda path: paths[0].write_bytes(second) and read(path))
        assert_array_equal(RadialCurveExtractor(8, 12).transform(paths[:1]), expected[1:])
    paths[0].write_bytes(first)
    assert_array_equal(RadialCurveExtractor(8, 12).transform(paths[:2]), expected)


def test_cache_misses_for_modified_scan_copy(faces):
    extractor, edited = RadialCurveExtractor(8, 12), copy.deepcopy(faces.scans[0])
    before = extractor.transform([edited, faces.scans[1]])
    edited.vertices[:] = faces.scans[1].vertices
    assert_array_equal(extractor.transform([edited]), before[1:])


def test_workers_resolve_paths_in_caller_directory(faces, tmp_path, monkeypatch):
    extractor = RadialCurveExtractor(8, 12, n_jobs=2)
    for name, scan in zip("ab", faces.scans, strict=False):
        (tmp_path / name).mkdir()
        io.write_mesh(tmp_path / name / "scan.ply", scan)
        monkeypatch.chdir(tmp_path / name)
        with joblib.parallel_config(backend="loky"):  # its workers keep their initial directory
            actual = extractor.transform(["scan.ply"])[0]
        assert_allclose(actual, slice_face(scan, n_curves=8, n_points=12).curves, atol=0.05)


def test_cache_reuses_location_and_rejection(faces, monkeypatch):
    locate_calls = record_calls(monkeypatch, _measure, "locate_face")
    RadialCurveExtractor(8, 12).transform(faces.scans[:2])
    FaceMeshExtractor().transform(faces.scans[:2])
    assert len(locate_calls) == 2
    for name in "first", "second":
        with pytest.raises(ScanError, match=f"{name}: no face"):
            FaceMeshExtractor().transform([Scan(np.eye(3), name=name)])
    assert len(locate_calls) == 3


def test_worker_processes_share_disk_cache(curves, tmp_path, field_templates, clear_cache):
    model = DSFTransformer("sym", memory=joblib.Memory(tmp_path, verbose=0), n_jobs=2)
    with joblib.parallel_config(backend="loky"):
        from_workers = model.fit_transform(curves)
    clear_cache()
    assert_array_equal(model.transform(curves), from_workers)
    assert not field_templates


def test_hash_covers_arrays_inside_containers():
    first, second = np.zeros(5000), np.zeros(5000)
    second[2500] = 1  # not visible in the repr
    assert _cache.compute_hash({"a": [first]}) != _cache.compute_hash({"a": [second]})
    with pytest.raises(TypeError, match="cache key"):
        _cache.compute_hash(object())


def test_cache_without_retention_does_not_affect_other_callers(curves, field_templates):
    DSFTransformer("sym", memory=_cache.Cache(None, retain=False)).fit_transform(curves)
    for _ in range(2):
        DSFTransformer("sym").fit_transform(curves)
    assert len(field_templates) == 2 * len(curves)


def test_file_digest_matches_released_quality_tables(tmp_path):
    (tmp_path / "a.xyz").write_text("0 0 0\n1 0 0\n0 1 0\n", newline="")
    assert check_scans([tmp_path / "a.xyz"])["content"][0] == "h39d61f8164"


@pytest.mark.parametrize("extractor", [RadialCurveExtractor(8, 12), FaceMeshExtractor()])
def test_fit_learns_same_range_as_fit_transform(extractor, faces):
    extractor.fit_transform(faces.scans)
    np.testing.assert_equal(dict(clone(extractor).fit(faces.scans).range_), dict(extractor.range_))
