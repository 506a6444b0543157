"""Reading of 3D landmarks from a TPS file, as tpsDig, geomorph and MorphoJ write it."""

import os
import re
from pathlib import Path, PureWindowsPath
from urllib.parse import unquote

import numpy as np

_KEYWORD_LINE = re.compile(r"([A-Za-z][A-Za-z0-9]*)\s*=\s*(.*)")
_MISSING_CODES = (-1, -999, 999, -9999, 9999)  # in all three coordinates
_MISSING_WORDS = ("na", "nan")


def read_tps(path: str | os.PathLike[str]) -> dict[str, np.ndarray]:
    """Return each specimen's landmarks times its SCALE, by its ID or else its IMAGE.

    A missing landmark is NaN. The points of curves and outlines are not landmarks, and are skipped.
    """
    import charset_normalizer

    encodings = ["utf_8", "utf_16", "cp1252"]
    text = charset_normalizer.from_path(
        Path(path), steps=1, chunk_size=1, cp_isolation=encodings, preemptive_behaviour=False
    ).best()
    try:
        return _assemble_specimens(_parse_records(str(text or "")))
    except ValueError as error:
        raise ValueError(f"{os.fspath(path)}: {error}") from None


def _parse_records(text: str) -> list[tuple[dict[str, str], list[list[float]]]]:
    """Return the keywords and the landmarks of each specimen."""
    records: list[tuple[dict[str, str], list[list[float]]]] = []
    keyword = ""
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        if match := _KEYWORD_LINE.fullmatch(line):
            keyword = match[1].upper().replace("LM3", "LM")
            if keyword == "LM":
                records.append(({"line": str(number)}, []))
            if records:
                records[-1][0][keyword] = match[2]
        elif line and keyword == "LM":
            point = [_parse_number(cell, number) for cell in line.split()]
            if len(point) != 3:
                raise ValueError(f"line {number} has {len(point)} numbers. Landmarks must be 3D.")
            is_code = point[0] in _MISSING_CODES and len(set(point)) == 1
            records[-1][1].append([np.nan] * 3 if is_code else point)
    if not records:
        raise ValueError("it has no line such as LM3=20, so it is not a TPS file of landmarks.")
    return records


def _assemble_specimens(records: list[tuple[dict, list]]) -> dict[str, np.ndarray]:
    specimens, has_scales = {}, any(keywords.get("SCALE", "1") != "1" for keywords, _ in records)
    for keywords, points in records:
        specimen = f"the specimen at line {keywords['line']}"
        name = unquote(keywords.get("ID") or PureWindowsPath(keywords.get("IMAGE", "")).name)
        if not name or name in specimens:
            raise ValueError(f"{specimen} needs an ID of its own, but has {name!r}.")
        if keywords["LM"] != str(len(points)):
            raise ValueError(f"{specimen} has {len(points)} landmarks, not {keywords['LM']}.")
        scale = _parse_number(keywords.get("SCALE", "1"), int(keywords["line"]))
        if not scale > 0 or (has_scales and "SCALE" not in keywords):
            raise ValueError(f"{specimen} has no positive SCALE. Give each specimen one, or none.")
        specimens[name] = scale * np.reshape(points, (-1, 3))
    return specimens


def _parse_number(cell: str, line_number: int) -> float:
    try:  # tpsDig writes the decimal mark of the computer's locale
        return np.nan if cell.lower() in _MISSING_WORDS else float(cell.replace(",", "."))
    except ValueError:
        raise ValueError(f"near line {line_number}, {cell[:40]!r} is not a number.") from None
