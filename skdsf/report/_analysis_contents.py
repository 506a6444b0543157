"""The tables, meshes and figures of an analysis, by file name."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from skdsf import plotting
from skdsf.io import mesh_file_names
from skdsf.morphometrics import Analysis
from skdsf.plotting import EXAGGERATED, compute_component_shapes, compute_map_colors, plot_map_table
from skdsf.report._html import ALPHA

_MINUS = "\N{MINUS SIGN}"


def make_file_stems(names: Iterable[str]) -> dict[str, str]:
    """Return a safe and distinct file name, without a suffix, for each of the user's names."""
    names = list(names)
    files = mesh_file_names(f"{name}.ply" for name in names)
    return {name: file.removesuffix(".ply") for name, file in zip(names, files, strict=True)}


def iter_tables(analysis: Analysis) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield each table that the analysis has."""
    yield "subjects.csv", analysis.subjects
    yield "terms.csv", analysis.terms
    for term, stem in make_file_stems(analysis.maps).items():
        yield f"maps/{stem}.csv", analysis.maps[term]
    unmodelled = analysis.unmodelled.assign(kind="subject")
    yield "tables/left_out.csv", pd.concat([analysis.excluded, unmodelled])
    names = ["scans", "scores", "distances", "subject_distances", "scan_distances", "regions"]
    names += ["r2_maps", "asymmetry", "asymmetry_map", "components"]
    tables = {name: getattr(analysis, name) for name in names}
    effects = analysis.model.effects
    tables["effects"] = pd.DataFrame(
        [
            (name, e.term, e.meaning, e.size_ratio if analysis.has_size else np.nan)
            for name, e in effects.items()
        ],
        columns=["effect", "term", "meaning", "size_ratio"],
    )
    tables["displacements"] = _stack_vectors(
        {k: e.displacement for k, e in effects.items()}, "effect"
    )
    tables["effect_maps"] = _stack_maps(analysis.effect_maps, ["term", "effect"])
    tables["explained"] = analysis.explained.rename_axis("component").reset_index(name="fraction")
    loadings = dict(zip(analysis.explained.index, analysis.loadings, strict=True))
    tables["loadings"] = _stack_vectors(loadings, "component")
    if analysis.stable is not None:
        tables["stable"] = pd.DataFrame({"vertex": np.flatnonzero(analysis.stable)})
    if dimorphism := analysis.dimorphism:
        tables["size"] = dimorphism.size.to_frame().T if analysis.has_size else None
        tables |= {"allometry": dimorphism.differences, "allometry_maps": dimorphism.maps}
        tables |= {"groups": dimorphism.groups, "trajectories": dimorphism.trajectories}
        tables["group_maps"] = _stack_maps(dimorphism.group_maps, ["column", "group"])
        tables["trajectory_maps"] = _stack_maps(dimorphism.trajectory_maps, ["column", "at"])
        if len(dimorphism.groups):
            yield "tables/angles.csv", dimorphism.angles
    yield from ((f"tables/{k}.csv", t) for k, t in tables.items() if t is not None and len(t))


def _stack_vectors(vectors: Mapping[str, np.ndarray], key: str) -> pd.DataFrame | None:
    tables = {name: pd.DataFrame(v, columns=["dx", "dy", "dz"]) for name, v in vectors.items()}
    return _stack_tables(tables, [key])


def _stack_maps(
    strips: Mapping[str, dict[str, pd.DataFrame]], keys: list[str]
) -> pd.DataFrame | None:
    tables = {(name, title): t for name, maps in strips.items() for title, t in maps.items()}
    return _stack_tables(tables, keys)


def _stack_tables(tables: dict, keys: list[str]) -> pd.DataFrame | None:
    """Return tables of vertices as one, in single precision, which halves the file."""
    if not tables:
        return None
    stacked = pd.concat(tables, names=[*keys, "vertex"])
    lengths = stacked.filter(regex="^(d?[xyz]|effect_mm)$")
    return stacked.assign(**lengths.astype(np.float32)).reset_index()


def iter_meshes(analysis: Analysis) -> Iterator[tuple[str, Any, Any]]:
    """Yield the name, the vertices and the colours, if any, of each mesh."""
    for term, stem in make_file_stems(analysis.maps).items():
        colors = compute_map_colors(analysis.maps[term], template=analysis.template)
        yield f"maps/{stem}.ply", analysis.face, colors
    skins = {key: composite.colors for key, composite in analysis.composites.items()}
    yield "faces/mean.ply", analysis.face, skins.get(None)
    for (name, sds), face in compute_component_shapes(analysis).items():
        yield f"faces/{name}_{'plus' if sds > 0 else 'minus'}.ply", face, None
    if dimorphism := analysis.dimorphism:
        for code, (name, stem) in enumerate(make_file_stems(dimorphism.classes).items()):
            skin = skins.get(name)
            yield f"faces/mean_{stem}.ply", dimorphism.face_at(code), skin
            yield f"faces/exaggerated_{stem}.ply", dimorphism.face_at(EXAGGERATED[code]), skin


def iter_figures(analysis: Analysis, color_by: str | None) -> Iterator[tuple[str, Figure]]:
    """Yield each figure of the report."""
    template = analysis.template

    def plot_strip(maps: dict[str, pd.DataFrame], label: str) -> Figure:
        return plotting.plot_map_strip(
            maps, label=label, alpha=ALPHA, template=template, fig=Figure()
        )

    figure = Figure((5.2, 4.2), layout="constrained")
    plotting.plot_components(analysis, color_by=color_by, ax=figure.add_subplot())
    yield "components", figure
    yield "component_shapes", plotting.plot_component_shapes(analysis, fig=Figure())
    for term, stem in make_file_stems(analysis.maps).items():
        yield f"map_{stem}", plotting.plot_term(analysis, term, alpha=ALPHA, fig=Figure())
        if term in analysis.effect_maps:
            yield f"effects_{stem}", plot_strip(analysis.effect_maps[term], "effect")
    yield "r2", plotting.plot_r2(analysis, fig=Figure())
    if (table := analysis.asymmetry_map) is not None:
        label = f"face {_MINUS} mirror image"
        yield "asymmetry", plot_map_table(table, label, ALPHA, Figure(), template=template)
    if dimorphism := analysis.dimorphism:
        if analysis.has_size:
            yield "allometry", plotting.plot_allometry(analysis, fig=Figure())
        yield "class_means", plotting.plot_class_means(analysis, fig=Figure())
        yield "scores", _plot_scores(analysis)
        label = f" {_MINUS} ".join(dimorphism.classes[::-1])
        for column, stem in make_file_stems(dimorphism.group_maps).items():
            yield f"groups_{stem}", plot_strip(dimorphism.group_maps[column], label)
        for column, stem in make_file_stems(dimorphism.trajectory_maps).items():
            yield f"trajectory_{stem}", plotting.plot_trajectory(analysis, column, fig=Figure())
            yield f"strip_{stem}", plot_strip(dimorphism.trajectory_maps[column], label)


def _plot_scores(analysis: Analysis) -> Figure:
    labels = {
        "size": "centroid size (mm)",
        "vector_score": "vector score",
        "discriminant_score": "discriminant score",
    }
    if not analysis.has_size:
        del labels["size"]
    figure = Figure((3.0 * len(labels), 3.0), layout="constrained")
    modelled = ~analysis.subjects["subject"].isin(analysis.unmodelled["name"])
    for ax, (column, label) in zip(figure.subplots(1, len(labels)), labels.items(), strict=True):
        values = analysis.subjects.loc[modelled, column]
        plotting.plot_scores(values, analysis.classes[modelled], label=label, ax=ax)
        ax.set_ylabel("number of subjects")
    return figure
