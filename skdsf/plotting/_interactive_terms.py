"""The terms of an analysis as interactive maps."""

import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from skdsf.morphometrics import Analysis
from skdsf.plotting._interactive import SurfaceMap, plot_interactive

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_N_SERIES_FACES = 11
_MAX_SERIES = 6  # of one term, each for a combination of its categories
_CLASS_AMOUNT = 2.0
_MAX_RMS_MM = 3.0  # at the end of the slider of an effect that is per unit of a number


def plot_interactive_term(analysis: Analysis, term: str) -> Figure:
    """Return a plotly figure of a term's map, with a slider for its amount or its number.

    Parameters
    ----------
    analysis : Analysis
        From `skdsf.analyze`.
    term : str
        An entry of the menu in ``explore.html``, such as "sex", "age" or "sex:age[sex = F]".

    Examples
    --------
    >>> import skdsf
    >>> faces = skdsf.datasets.make_faces(6, random_state=0, n_triangles=5000)
    >>> study = skdsf.Study(faces.scans, pd.DataFrame({"subject": range(6), "sex": faces.sex}))
    >>> figure = plot_interactive_term(skdsf.analyze(study, "sex", n_permutations=19), "sex")
    >>> figure.layout.sliders[0].steps[-1].label
    '2'
    """
    if not len(analysis.template.triangles):
        raise ValueError("analysis is of landmarks, so it has no surface to draw.")
    maps = {surface_map.name: surface_map for surface_map in iter_surface_maps(analysis)}
    if term not in maps:
        raise ValueError(f"term must be one of {list(maps)}, not {term!r}.")
    return plot_interactive(maps[term], analysis.template.triangles)


def iter_surface_maps(analysis: Analysis) -> Iterator[SurfaceMap]:
    """Yield each term's maps, and then the directional asymmetry."""
    encoding = analysis.model.encoding
    for term in encoding.formula.terms:
        name, columns = encoding.formula.format_term(term), encoding.formula.get_columns(term)
        numbers = [column for column in columns if encoding.get_range(column)]
        series = list(_iter_series(analysis, name, columns, *numbers)) if len(numbers) == 1 else []
        yield from series
        if not series or name in analysis.effect_maps:
            yield from _iter_effects(analysis, name, is_per_unit=bool(numbers))
    if (table := analysis.asymmetry_map) is not None:
        label = "face \N{MINUS SIGN} mirror image"
        yield _build_map("directional asymmetry", analysis.face, table, label)


def _iter_series(
    analysis: Analysis, term: str, columns: list[str], number: str
) -> Iterator[SurfaceMap]:
    """Yield the expected face over the range of `number`, in each category of the term."""
    encoding = analysis.model.encoding
    low, high = encoding.get_range(number) or (0, 0)
    positions = np.linspace(low, high, _N_SERIES_FACES)
    levels = {column: encoding.get_levels(column) or [] for column in columns if column != number}
    for cells in itertools.islice(itertools.product(*levels.values()), _MAX_SERIES):
        values = dict(zip(levels, cells, strict=True))
        try:
            meshes = [analysis.predict_face(**values, **{number: x}) for x in positions]
        except ValueError:  # too few subjects have these categories
            continue
        suffix = ", ".join(f"{column} = {cell}" for column, cell in values.items())
        name, table = f"{term}[{suffix}]" if suffix else term, analysis.maps[term]
        slider = {"positions": positions, "position_label": number}
        yield _build_map(name, meshes, table, analysis.effects[term], **slider)


def _iter_effects(analysis: Analysis, term: str, *, is_per_unit: bool) -> Iterator[SurfaceMap]:
    """Yield the mean face plus an amount of each of the term's effects, as a morph applies it."""
    for name, effect in analysis.model.effects.items():
        if effect.term != term:
            continue
        table, label = analysis.effect_maps.get(term, {}).get(effect.meaning), effect.meaning
        if table is None:
            table, label = analysis.maps[term], analysis.effects[term]
        rms_mm = np.sqrt(np.square(effect.displacement).sum(axis=1).mean())
        limit = float(f"{_MAX_RMS_MM / rms_mm:.1g}") if is_per_unit and rms_mm else _CLASS_AMOUNT
        meshes = [analysis.face + amount * effect.displacement for amount in (-limit, limit)]
        yield _build_map(name, meshes, table, label, positions=[-limit, limit])


def _build_map(
    name: str, meshes: Any, table: pd.DataFrame, label: str, **slider: Any
) -> SurfaceMap:
    values, p_values = (table[column].where(table["measured"]) for column in ("effect_mm", "p"))
    return SurfaceMap(name, meshes, values, f"{label} (mm)", p_values, **slider)
