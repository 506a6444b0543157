"""Parsing of the file naming conventions of FRGCv2, Bosphorus and BU-3DFE."""

import re
from collections.abc import Callable
from typing import NamedTuple

import pandas as pd

_FRGC = r"(?P<subject>\d{5})d(?P<recording>\d+)\.abs(?:\.gz)?"
_BOSPHORUS = r"(?P<subject>bs\d{3})_(?P<kind>[a-z]+)_(?P<code>\w+)_(?P<repeat>\d+)\.bnt(?:\.gz)?"
_BU3DFE = (
    r"(?P<subject>(?P<sex>[fm])\d{4})_(?P<expression>[a-z]{2})(?P<level>\d\d)(?P<group>[a-z]{2})"
    r"_(?P<form>f3d|raw)\.wrl(?:\.gz)?"
)
_EXPRESSIONS = {
    "NE": "neutral",
    "AN": "anger",
    "DI": "disgust",
    "FE": "fear",
    "HA": "happiness",
    "SA": "sadness",
    "SU": "surprise",
}


class Layout(NamedTuple):
    """The files of one data set, with the metadata that their names encode."""

    files: pd.DataFrame  # one row per scan: ``file``, ``subject`` and the other name fields
    excluded: dict[str, str]  # the reason for each file of the data set that is not in `files`
    subject_key: Callable[[str], object]  # maps equivalent subject IDs to one key


def detect_layout(names: list[str]) -> Layout | None:
    """Return the layout that matches more than half of the relative paths `names`, if any."""
    for parse in parse_frgc_names, parse_bosphorus_names, parse_bu3dfe_names:
        layout = parse(names)
        if 2 * (len(layout.files) + len(layout.excluded)) > len(names):
            return layout
    return None


def parse_frgc_names(names: list[str], *, earliest: bool = False) -> Layout:
    """Return the range images of FRGCv2, sorted, or only each subject's `earliest` one."""
    files = _extract_fields(names, _FRGC).astype({"recording": int})
    files = files.sort_values(["subject", "recording", "file"])
    is_training = files["file"].str.contains("Spring2003range", case=False)
    is_excluded = is_training & (not is_training.all())
    reason = "Spring2003range is the training partition, and not part of FRGCv2"
    excluded = dict.fromkeys(files["file"][is_excluded], reason)
    files, duplicates = _drop_duplicates(files[~is_excluded])
    files = files.assign(earliest=~files["subject"].duplicated())
    files = files[files["earliest"]] if earliest else files
    return Layout(files, excluded | duplicates, _parse_trailing_number)


def parse_bosphorus_names(names: list[str]) -> Layout:
    """Return the range images of the Bosphorus database."""
    files, duplicates = _drop_duplicates(_extract_fields(names, _BOSPHORUS).astype({"repeat": int}))
    return Layout(files, duplicates, _parse_trailing_number)


def parse_bu3dfe_names(names: list[str], *, raw: bool = False) -> Layout:
    """Return the cropped meshes of BU-3DFE, or the uncropped ones if `raw` is true."""
    files = _extract_fields(names, _BU3DFE).astype({"level": int})
    for column in "subject", "sex", "expression", "group", "form":
        files[column] = files[column].str.upper()
    files["expression"] = files["expression"].replace(_EXPRESSIONS)
    form = "RAW" if raw else "F3D"
    is_selected = files.pop("form") == form
    reason = f"RAW and F3D are two forms of one scan, and {form} is used"
    other_form = dict.fromkeys(files["file"][~is_selected], reason)
    files, duplicates = _drop_duplicates(files[is_selected])
    return Layout(files, other_form | duplicates, str.upper)


def _drop_duplicates(files: pd.DataFrame) -> tuple[pd.DataFrame, dict[str, str]]:
    """Return one file per recording (a.abs duplicates a.abs.gz), and a reason for each other."""
    is_duplicate = files.duplicated(files.columns.drop("file"))
    reason = "it duplicates another file of the same recording"
    return files[~is_duplicate], dict.fromkeys(files["file"][is_duplicate], reason)


def _extract_fields(names: list[str], pattern: str) -> pd.DataFrame:
    """Return a row for each name that matches `pattern`, with a column for each named group."""
    return pd.Series(names, dtype=object).str.extract(f"(?i)^(?P<file>(?:.*/)?{pattern})$").dropna()


def _parse_trailing_number(subject: str) -> int | None:
    """Return 2463 for 02463 and for nd1S02463."""
    number = re.search(r"\d{1,9}$", subject)
    return int(number[0]) if number else None
