"""One pass over scans: read each once, locate its face once, and apply each measure."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from skdsf.extraction import _sources
from skdsf.extraction._cache import Cache, CacheLocation, Record, compute_hash
from skdsf.extraction._jobs import lock_keys, run_shuffled
from skdsf.messages import format_problems
from skdsf.surface import FaceFrame, Scan, ScanError, locate_face, register_face

type Measure = functools.partial[dict[str, Any]]
"""A function of a located scan that returns named arrays, with its settings bound as keywords."""

_ERROR = "error"  # the only entry in the record of a rejected scan


class ScanRecords(NamedTuple):
    """The results for one scan."""

    digest: str | None  # a hash of its content; None if it could not be read
    location: Record  # the fields of its FaceFrame
    records: list[Record]  # one for each measure; each repeats an error of `location`

    @property
    def frame(self) -> FaceFrame | None:
        """The pose of the face, or None if none was located."""
        return None if get_error(self.location) else _to_frame(self.location)


def measure_scans(
    scans: Sequence[Any],
    measures: Sequence[Measure],
    mm_per_unit: float | None,
    memory: CacheLocation,
    n_jobs: int | None,
) -> Iterator[tuple[int, ScanRecords]]:
    """Yield each scan's index and results, in any order.

    A `ScanError` is returned and cached as a result. Any other exception propagates.
    """
    cache, jobs = Cache(memory), {}
    measure_keys = [hash_measure(measure) for measure in measures]
    for index, scan in enumerate(scans):
        try:
            source = _sources.resolve_source(scan)
        except ScanError as error:
            yield index, _build_read_failure(error, len(measures))
            continue
        unit = getattr(source, "mm_per_unit", None) or mm_per_unit
        if digest := _sources.get_cached_digest(source):
            hits = [cache.peek(key) for key in _compute_keys(source, digest, unit, measure_keys)]
            if all(hits):
                yield index, ScanRecords(digest, hits[0], hits[1:])  # type: ignore[arg-type]
                continue
        jobs[index] = source, unit, measures, measure_keys, cache

    for index, (result, stamp, records) in run_shuffled(_measure_scan, jobs, n_jobs):
        # A worker in another process has filled its own cache, not this one.
        for key, record in records.items():
            cache.put_in_process(key, record)
        if stamp and result.digest:
            _sources.cache_digest(stamp, result.digest)
        yield index, result


def hash_measure(measure: Measure) -> str:
    """Return a hash of a measure's function and settings."""
    return compute_hash(measure.func.__qualname__, *measure.args, measure.keywords)


def get_error(record: Record) -> str:
    """Return the error message that a record holds instead of measurements, or ""."""
    return str(record.get(_ERROR, ""))


def build_scan_error(errors: Sequence[Sequence[str]], n_scans: int, advice: str) -> ScanError:
    """Return one exception that lists the name and reason of each rejected scan."""
    heading = f"{len(errors)} of {n_scans} scans cannot be used"
    return ScanError(heading, f"\n{format_problems(errors)}\n{advice}")


def _measure_scan(
    source: Scan | _sources.ScanFile,
    unit: float | None,
    measures: Sequence[Measure],
    measure_keys: list[str],
    cache: Cache,
) -> tuple[ScanRecords, tuple | None, dict[str, Record]]:
    """Return one scan's results, the stamp of its file, and its records by key."""
    try:
        content = _sources.read_source(source)
    except ScanError as error:
        return _build_read_failure(error, len(measures)), None, {}
    load_scan = functools.cache(content.load)
    keys = _compute_keys(source, content.digest, unit, measure_keys)

    def get_or_compute(key: str, compute: Callable[[], dict[str, Any]]) -> Record:
        if record := cache.get(key):
            return record
        try:
            record = {name: np.asarray(value) for name, value in compute().items()}
        except ScanError as error:
            record = {_ERROR: np.asarray(error.reason)}
        except Exception as error:
            name = source.name if isinstance(source, Scan) else source.path
            error.add_note(f"This happened while working on {name or 'an unnamed scan'}.")
            raise
        cache.put(key, record)
        return record

    def apply_measure(measure: Measure) -> dict[str, Any]:
        if get_error(location):
            return location
        if source.guides and _is_registration(measure):  # it compares them with an unguided fit
            return measure(load_scan(), mm_per_unit=unit)
        return measure(load_scan().with_face(_to_frame(location)))

    with lock_keys(keys[:1]):
        location = get_or_compute(keys[0], lambda: vars(_locate_face(load_scan(), unit, measures)))
        records = [
            get_or_compute(key, functools.partial(apply_measure, measure))
            for key, measure in zip(keys[1:], measures, strict=True)
        ]
    records_by_key = dict(zip(keys, [location, *records], strict=True))
    return ScanRecords(content.digest, location, records), content.stamp, records_by_key


def _locate_face(scan: Scan, unit: float | None, measures: Sequence[Measure]) -> FaceFrame:
    if not scan.guides:
        return locate_face(scan, mm_per_unit=unit)
    # Only a fit shows whether the guides contradict the location. "full" has every landmark.
    options = next((m.keywords for m in measures if _is_registration(m)), {"template": "full"})
    return register_face(scan, guides=scan.guides, mm_per_unit=unit, **options).frame


def _is_registration(measure: Measure) -> bool:
    return "template" in measure.keywords


def _compute_keys(
    source: Scan | _sources.ScanFile, digest: str, unit: float | None, measure_keys: list[str]
) -> list[str]:
    """Return the cache key of the scan's location, followed by that of each measure."""
    nose_tip = None if source.nose_tip is None else np.asarray(source.nose_tip, float)
    guidance = [source.guides, measure_keys] if source.guides else None  # see `_locate_face`
    location_key = compute_hash("frame", digest, unit, nose_tip, source.frame, guidance)
    return [location_key, *(location_key + key for key in measure_keys)]


def _to_frame(location: Record) -> FaceFrame:
    fields: dict[str, Any] = {name: value[()] for name, value in location.items()}
    return FaceFrame(**fields)


def _build_read_failure(error: ScanError, n_measures: int) -> ScanRecords:
    record = {_ERROR: np.asarray(error.reason)}
    return ScanRecords(None, record, [record] * n_measures)
