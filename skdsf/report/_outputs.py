"""The files that belong to the report in an output directory, whichever command wrote it."""

import re
from pathlib import Path

ANALYSIS_INDEX = "tables/files.csv"
_INDEXED_FILE = re.compile(
    r"explore\.html|(?:subjects|terms)\.csv|(?:maps|tables|faces|figures)/\w[\w.-]*"
)
_COMMAND = re.compile(r"<code>skdsf (evaluate|demo) ")  # in a report's settings


def list_report_files(directory: Path) -> list[Path]:
    """Return the report in `directory` and the files that were written with it, if they exist."""
    names = [*filter(_INDEXED_FILE.fullmatch, _read_text(directory / ANALYSIS_INDEX).split())]
    paths = [directory / name for name in sorted(names, key=ANALYSIS_INDEX.__ne__)]
    command = _find_command(directory)
    # `skdsf predict` may have written predictions.csv since, without folds.
    if command and "fold" in _read_text(directory / "predictions.csv").partition("\n")[0]:
        paths.append(directory / "predictions.csv")
    if command == "demo" and _find_command(directory / "analysis") == "demo":
        paths += [directory / "fields.png", *list_report_files(directory / "analysis")]
    return [path for path in [*paths, directory / "report.html"] if path.is_file()]


def _find_command(directory: Path) -> str | None:
    match = _COMMAND.search(_read_text(directory / "report.html"))
    return match[1] if match else None


def _read_text(path: Path) -> str:
    return path.read_text("utf-8-sig", errors="replace") if path.is_file() else ""
