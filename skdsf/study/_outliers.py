"""Scans and cells that may be errors, and that the user must correct, exclude or confirm."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from skdsf.messages import format_problems


class Outlier(NamedTuple):
    """A scan or a cell. `confirm` accepts it by its `name`, or by one of `other_names`."""

    name: str
    reason: str
    other_names: tuple[str, ...] = ()

    def is_confirmed(self, confirm: Collection[str]) -> bool:
        """Return whether `confirm` has one of its names."""
        return any(name in confirm for name in (self.name, *self.other_names))


def check_outliers(outliers: Sequence[Outlier], confirm: Collection[str]) -> None:
    """Raise with each of `outliers` that `confirm` does not name."""
    if problems := [outlier[:2] for outlier in outliers if not outlier.is_confirmed(confirm)]:
        name = problems[0][0]
        raise ValueError(
            f"These scans or cells are outliers, and could change the result:\n"
            f"{format_problems(problems)}\n"
            "Correct each, or exclude its scan in the quality table (--quality). If one is right, "
            f'name it in load_scans or Study, as in confirm=[{name!r}] (--confirm "{name}"). '
            "skip_bad does not exclude an outlier."
        )


def describe_confirmed(outliers: Sequence[Outlier], confirm: Collection[str]) -> list[str]:
    """Return the finding that records which of `outliers` were confirmed, if any were."""
    lines = format_problems((o[:2] for o in outliers if o.is_confirmed(confirm)), None)
    return [f"These outliers were confirmed as right, and are used:\n{lines}"] if lines else []
