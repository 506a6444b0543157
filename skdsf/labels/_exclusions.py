"""The record of a scan, file or table row that a study excludes."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

import pandas as pd


class Exclusion(NamedTuple):
    """A row of `Study.excluded`, which documents `kind`. Only the kind "scan" is an error."""

    kind: Literal["scan", "row", "file", "choice"]
    name: str
    reason: str


def tabulate_exclusions(
    exclusions: Iterable[Exclusion], previous: pd.DataFrame | None = None
) -> pd.DataFrame:
    """Return a table like `Study.excluded`, with `exclusions` appended to `previous`."""
    rows = [] if previous is None else list(previous.to_numpy())
    return pd.DataFrame([*rows, *map(list, exclusions)], columns=Exclusion._fields)
