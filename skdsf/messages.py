"""The format of a list of problems, for errors and warnings."""

from collections.abc import Iterable, Sequence

_MAX_LINES = 50
_N_LAST_LINES = 10


def format_problems(problems: Iterable[Sequence[str]], max_lines: int | None = _MAX_LINES) -> str:
    """Return an indented line for each ``(name, reason)``, omitting the middle of a long list.

    Both ends are shown because problems are grouped by kind, with scans first and table rows last.
    """
    lines = [f"  {name}: {reason}" for name, reason in problems]
    if max_lines is not None and len(lines) > max_lines:
        ellipsis = f"  ... and {len(lines) - max_lines} more"
        lines[max_lines - _N_LAST_LINES : -_N_LAST_LINES] = [ellipsis]
    return "\n".join(lines)
