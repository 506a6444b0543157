"""Inference of each scan's subject from its path, for tables without a file column."""

import pandas as pd
import pytest

from skdsf.datasets import LabelError
from skdsf.labels._subject_matching import match_subjects


def make_paths(pattern, n_subjects, n_scans):
    """Map each generated path to its subject. In `pattern`, s is subject, k scan and d day."""
    return {
        pattern.format(s=s, k=k, d=(7 * s + 3 * k) % 28 + 1): str(s)
        for s in range(1, n_subjects + 1)
        for k in range(1, n_scans + 1)
    }


def make_subject_ids(n):
    return [str(number) for number in range(1, n + 1)]


UNAMBIGUOUS = [
    "{d:02}-01-2024_{s:03}.ply",
    "{d}.1.2024 {s}.ply",
    "01_{d:02}_2024/{s}.ply",
    "2024-01-{d:02}_10-{d:02}-15_{s:03}.ply",
    "202401{d:02}_{s}.ply",
    "{d}Jan2024_{s}.ply",
    "{d}mar_{s}.ply",
    "{d}y_{s}.ply",
    "{s}_{d:02}-01-2024.ply",
    "lab 2/subject{s}/{k}.ply",
    "visit{k}/{s}.ply",
    "session_{k}_{s:03}.ply",
    "{k}/sub-{s:02}.ply",
    "sub-{s:02}/ses-{k}/sub-{s:02}_ses-{k}.ply",
]
# These patterns do not mark which number is the subject.
SUBJECT_FIRST = ["{s:03}/{k}.ply", "{s}/{k}.obj.gz", "{s:03}/scan_{k}.ply", "{s}_{k}.ply"]
VISIT_FIRST = ["{k}/{s:03}.ply", "{k}_{s}.ply", "{k:02}-{s:02}_smile.ply", "{k}/{s}/face.ply"]
AMBIGUOUS = ["s{s}/{k}.ply", "scan_{k}_{s}.ply", "{d:02}-01-24_{s:03}.ply"]
AMBIGUOUS += ["24-{k:02}-{d:02}_{s}.ply", "{d:02}-{k:02}_{s}.ply", "2024/{k:02}/{d:02}/{s:03}.ply"]


@pytest.mark.parametrize("pattern", UNAMBIGUOUS)
@pytest.mark.parametrize(("n_subjects", "n_scans"), [(40, 1), (4, 4), (12, 3), (3, 10)])
def test_match_subjects_ignores_dates_and_visit_numbers(pattern, n_subjects, n_scans):
    expected = make_paths(pattern, n_subjects, n_scans)
    assert match_subjects(list(expected), make_subject_ids(n_subjects)) == expected


@pytest.mark.parametrize("pattern", UNAMBIGUOUS + SUBJECT_FIRST + AMBIGUOUS)
@pytest.mark.parametrize(
    ("n_subjects", "n_scans", "n_listed"), [(40, 2, 40), (4, 4, 4), (4, 10, 40), (40, 4, 4)]
)
def test_match_subjects_never_misassigns_with_partial_table(pattern, n_subjects, n_scans, n_listed):
    expected = make_paths(pattern, n_subjects, n_scans)
    try:
        actual = match_subjects(list(expected), make_subject_ids(n_listed))
    except ValueError:
        actual = {}
    assert actual.items() <= expected.items()


@pytest.mark.parametrize("pattern", SUBJECT_FIRST)
@pytest.mark.parametrize(
    ("n_subjects", "n_scans", "n_listed"), [(40, 1, 40), (12, 3, 12), (8, 4, 8), (30, 3, 40)]
)
def test_match_subjects_prefers_leading_number(pattern, n_subjects, n_scans, n_listed):
    expected = make_paths(pattern, n_subjects, n_scans)
    assert match_subjects(list(expected), make_subject_ids(n_listed)) == expected


@pytest.mark.parametrize("pattern", VISIT_FIRST)
def test_match_subjects_detects_leading_visit_number(pattern):
    expected = make_paths(pattern, 40, 2)
    assert match_subjects(list(expected), make_subject_ids(40)) == expected


@pytest.mark.parametrize("pattern", SUBJECT_FIRST + VISIT_FIRST)
@pytest.mark.parametrize(
    ("n_subjects", "n_visits", "n_listed"),
    [(2, 2, 2), (12, 12, 12), (3, 10, 3), (10, 3, 3), (6, 6, 40), (4, 10, 40), (9, 10, 12)],
)
def test_match_subjects_rejects_ambiguous_numbers(pattern, n_subjects, n_visits, n_listed):
    with pytest.raises(ValueError, match=r"ambiguous.*may be a visit.*column of file names"):
        match_subjects(list(make_paths(pattern, n_subjects, n_visits)), make_subject_ids(n_listed))


@pytest.mark.parametrize("pattern", [*VISIT_FIRST, "v{k}_{s}.ply"])
@pytest.mark.parametrize("n_listed", [3, 5, 20])
def test_match_subjects_rejects_visits_that_match_unscanned_subject(pattern, n_listed):
    paths = make_paths(pattern, n_listed - 1, n_listed)
    with pytest.raises(ValueError, match="ambiguous"):
        match_subjects(list(paths), make_subject_ids(n_listed))


def test_file_column_padding_or_prefix_resolves_ambiguity(load):
    expected = make_paths("{k}_{s:03}.ply", 3, 3)
    by_file = pd.DataFrame({"file": list(expected), "subject": list(expected.values()), "sex": "F"})
    study = load(by_file, expected)
    assert dict(zip(study.names, study.subjects, strict=True)) == expected
    padded = match_subjects(list(expected), ["001", "002", "003"])
    assert padded == {path: subject.zfill(3) for path, subject in expected.items()}
    prefixed = make_paths("{k}_sub-{s:02}.ply", 3, 3)
    assert match_subjects(list(prefixed), make_subject_ids(3)) == prefixed


def test_match_subjects_rejects_visits_with_sparse_scans():
    with pytest.raises(ValueError, match="ambiguous"):
        match_subjects(list(make_paths("{k}_{s:03}.ply", 15, 2)), make_subject_ids(40))


def test_ambiguity_error_describes_both_rules(load):
    table = pd.DataFrame({"subject": make_subject_ids(4), "sex": "F"})
    message = r"s1/2\.ply is subject 2 by .* its name.*s1/2\.ply is subject 1 by .* its directory"
    with pytest.raises(ValueError, match=message):
        load(table, make_paths("s{s}/{k}.ply", 4, 4))


@pytest.mark.parametrize(
    ("files", "subjects"),
    [
        (["10_1.ply", "1_a.ply", "2.ply"], ["10", "1", "2"]),
        (["s1/2.ply", "s10/1.ply", "s2/1.ply"], ["s1", "s10", "s2"]),
        (["lab/scan_001.ply", "lab/scan_002.ply", "lab/scan_010b.ply"], ["1", "2", "10"]),
        (["Ann Lee 2.ply", "Ann.ply", "Anna-1.ply"], ["Ann Lee", "ann", "Anna"]),
        (["007_smile.ply", "scan_008.ply"], ["007", "008"]),
        (["1/a.ply", "old/2/a.ply"], ["1", "2"]),
        (["big_smile_P01.ply", "neutral_P02.ply"], ["P01", "P02"]),
        (["007.ply", "7.ply"], ["007", "7"]),
        (["20240112_a.ply", "20240113_a.ply"], ["20240112", "20240113"]),
        (["site1-01.ply", "site2-01.ply"], ["site1-01", "site2-01"]),
    ],
)
def test_load_scans_joins_rows_by_subject(load, files, subjects):
    study = load(pd.DataFrame({"subject": subjects, "sex": "F"}), files)
    assert study.subjects.tolist() == subjects


@pytest.mark.parametrize("unlisted", ["99/1.ply", "phantom_1.ply"])
def test_load_scans_rejects_unlisted_subject(load, unlisted):
    with pytest.raises(LabelError, match=f"{unlisted}: no row"):
        load("subject,sex\n1,F\n2,M\n", ["1/1.ply", "2/1.ply", unlisted])


def test_match_subjects_ignores_date_only_names():
    assert match_subjects(["12-01-2024.ply", "13-01-2024.ply"], make_subject_ids(40)) == {}
