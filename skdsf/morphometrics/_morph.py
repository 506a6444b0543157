"""An effect of an analysis, applied to one person's scan at its full resolution."""

import math
import os
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from skdsf.extraction import CacheLocation, get_error, measure_scans, read_source, resolve_source
from skdsf.feature_extraction import FaceMeshExtractor, lies_on_mean_face
from skdsf.geometry import superimpose
from skdsf.io import ColoredScan, add_colors, read_bytes
from skdsf.morphometrics._model import ShapeModel, read_shape_model
from skdsf.morphometrics._result import Analysis
from skdsf.morphometrics._space_warp import fit_space_warp
from skdsf.runtime import limit_library_threads
from skdsf.surface import (
    FaceFrame,
    FaceTemplate,
    Scan,
    ScanError,
    TemplateLike,
    reflect_meshes,
    resolve_template,
)

type AnalysisLike = Analysis | ShapeModel | str | os.PathLike[str]
type Target = Literal["mean", "symmetry"]


class MorphEffect(NamedTuple):
    """What an amount of 1 does to a registered face."""

    name: str
    meaning: str
    template: FaceTemplate
    face: np.ndarray  # the mean face
    displacement: np.ndarray | None  # on `face`; None if it depends on the person

    def compute_displacement(self, mesh: np.ndarray) -> np.ndarray:
        """Return the displacement of the vertices of `mesh`, in its pose and at its size."""
        areas = self.template.areas
        if self.displacement is not None:
            posed = superimpose(self.face, mesh, areas)
            transform = np.linalg.lstsq(self.face - areas @ self.face, posed - areas @ posed)[0]
            return self.displacement @ transform
        if self.name == "mean":
            return superimpose(self.face, mesh, areas) - mesh
        return (superimpose(reflect_meshes(mesh, self.template), mesh, areas) - mesh) / 2


class Morph(NamedTuple):
    """A scan, with the displacement of each of its vertices for an amount of 1."""

    scan: ColoredScan
    displacement: np.ndarray
    amount_range: tuple[float, float]
    frame: FaceFrame  # in which the face best fits the template

    def check_amount(self, amount: float) -> None:
        """Raise `ScanError` if `amount` would fold the surface."""
        low, high = self.amount_range
        if not low <= amount <= high:
            raise ScanError(
                self.scan.name,
                f"amount {amount:g} would fold the surface. Choose an amount (--amount) from "
                f"{math.ceil(100 * low) / 100:g} to {math.floor(100 * high) / 100:g}.",
            )

    def apply_amount(self, amount: float) -> ColoredScan:
        """Return the morphed scan, which shares its triangles and colours with the original."""
        self.check_amount(amount)
        return self.scan.with_vertices(self.scan.vertices + amount * self.displacement)


def morph_scan(
    scan: Any,
    analysis: AnalysisLike | None = None,
    term: str | None = None,
    amount: float | Sequence[float] = 1.0,
    *,
    nonallometric: bool = False,
    towards: Target | None = None,
    template: TemplateLike = None,
    mm_per_unit: float | None = None,
) -> Any:
    """Apply a term of an analysis to one person's scan, or make it more average or symmetric.

    The scan is registered, and the effect on its face mesh is extended to a smooth field in space,
    which fades to zero 60 mm from the mesh. Only the vertices change: triangles, colours, pose,
    unit and the size of the face stay. A morph identifies its subject, as the scan does.

    Parameters
    ----------
    scan : path or Scan
        A mesh or a point cloud. A file is read with its colours.
    analysis : Analysis or path, optional
        From `skdsf.analyze`, or the directory that it was written to. Its template is used.
        Only ``towards="symmetry"`` needs none.
    term : str, optional
        A key of ``analysis.model.effects``, such as "sex" or "age".
    amount : float or sequence of float, default=1.0
        1 is the whole difference in shape between the classes, or one unit of a number. Negative
        amounts reverse it. A sequence costs little more than one amount.
    nonallometric : bool, default=False
        Apply the term's effect at equal size.
    towards : {"mean", "symmetry"}, optional
        In place of `term`. An amount of 1 gives the face the analysis' mean shape, or makes its
        shape symmetric. -1 doubles its distinctiveness or its asymmetry.
    template : str, path or FaceTemplate, optional
        The extent of the face to make symmetric, such as "full". An analysis has its own.
    mm_per_unit : float, optional
        The scan's unit, if it is not mm, cm, inches or metres.

    Returns
    -------
    ColoredScan or list of ColoredScan
        A list if `amount` is a sequence. Write one with `skdsf.io.write_mesh`.

    Raises
    ------
    ScanError
        If no face is found, or an amount would fold the surface. The message gives the limits.

    Examples
    --------
    >>> import pandas as pd
    >>> import skdsf
    >>> faces = skdsf.datasets.make_faces(6, random_state=0, n_triangles=5000)
    >>> study = skdsf.Study(faces.scans, pd.DataFrame({"subject": range(6), "sex": faces.sex}))
    >>> analysis = skdsf.analyze(study, "sex", n_permutations=19)
    >>> feminine, masculine = morph_scan(faces.scans[0], analysis, "sex", [-0.5, 0.5])
    >>> np.allclose((feminine.vertices + masculine.vertices) / 2, faces.scans[0].vertices)
    True
    """
    amounts = check_amounts(amount)
    effect = select_effect(analysis, term, nonallometric, towards, template)
    morph = fit_morph(scan, effect, mm_per_unit)
    scans = [morph.apply_amount(value) for value in amounts]
    return scans if np.ndim(amount) else scans[0]


def check_amounts(amount: float | Sequence[float]) -> list[float]:
    """Return `amount` as a list of finite floats."""
    amounts = np.atleast_1d(amount)
    is_numeric = amounts.ndim == 1 and len(amounts) and amounts.dtype.kind in "iuf"
    if not (is_numeric and np.isfinite(amounts).all()):
        raise ValueError(f"amount (--amount) must be one or more finite numbers, not {amount!r}.")
    return (amounts + 0.0).tolist()  # adding 0 converts -0 to 0


def select_effect(
    analysis: AnalysisLike | None,
    term: str | None,
    nonallometric: bool,
    towards: Target | None,
    template: TemplateLike,
) -> MorphEffect:
    """Validate the parameters of `morph_scan` that choose the effect, and return it."""
    if towards not in (None, "mean", "symmetry"):
        raise ValueError(f"towards must be 'mean' or 'symmetry', not {towards!r}.")
    if towards and (term is not None or nonallometric):
        raise ValueError("towards (--towards) excludes term (--term) and --nonallometric.")
    if analysis is None:
        if towards != "symmetry":
            raise ValueError("analysis (--analysis) is required, except towards symmetry.")
        template = resolve_template(template)
        face = template.vertices
    else:
        source = analysis.model if isinstance(analysis, Analysis) else analysis
        model = source if isinstance(source, ShapeModel) else read_shape_model(source)
        if template is not None and resolve_template(template) != model.template:
            raise ValueError("template (--template) differs from the analysis' own. Omit it.")
        template, face = model.template, model.face
    if not lies_on_mean_face(template):
        raise ValueError(
            "A morph needs an analysis of face meshes, not of landmarks or other meshes."
        )
    if towards:
        return MorphEffect(towards, f"towards {towards}", template, face, None)
    if term is None:
        raise ValueError(
            f"Give term (--term), one of {list(model.effects)}, or towards (--towards)."
        )
    effect = model.get_effect(term)
    if not nonallometric:
        return MorphEffect(term, effect.meaning, template, face, effect.displacement)
    if effect.nonallometric is None:
        raise ValueError(
            f"{term!r} has no effect at equal size: it involves size, or the analysis has no true "
            "scale. Omit nonallometric (--nonallometric)."
        )
    meaning = f"{effect.meaning}, at equal size"
    return MorphEffect(f"{term} nonallometric", meaning, template, face, effect.nonallometric)


@limit_library_threads()
def fit_morph(
    source: Any, effect: MorphEffect, mm_per_unit: float | None, memory: CacheLocation = None
) -> Morph:
    """Read and register a scan, and compute the displacement of its vertices."""
    scan, template = load_colored_scan(source), effect.template
    unit = getattr(source, "mm_per_unit", None) or mm_per_unit  # a quality table's comes first
    measure = FaceMeshExtractor(template=template).build_measure()
    [(_, result)] = measure_scans([scan], [measure], unit, memory, 1)
    if error := get_error(result.records[0]):
        raise ScanError(scan.name, error)
    assert result.frame is not None
    mesh = result.records[0]["points"].astype(float)
    # A fit of the whole face gives steadier renders than the frame at the nose tip.
    upright = superimpose(mesh, template.vertices, template.areas, scale=False)
    affine = np.linalg.lstsq(np.c_[upright, np.ones(len(mesh))], result.frame.to_scan(mesh))[0]
    _, up, forward, origin = affine
    frame = FaceFrame(origin, forward, up, result.frame.mm_per_unit)

    warp = fit_space_warp(upright, effect.compute_displacement(upright), template.areas)
    points = frame.to_face(scan.vertices)
    displacement = warp.evaluate(points) @ (frame.axes / frame.mm_per_unit)
    return Morph(scan, displacement, warp.compute_amount_range(np.vstack([upright, points])), frame)


def load_colored_scan(source: Any) -> ColoredScan:
    """Return a scan source with its colours, and with any corrections of a quality table."""
    resolved = resolve_source(source)
    if isinstance(resolved, Scan):
        return resolved if isinstance(resolved, ColoredScan) else ColoredScan(resolved)
    return add_colors(read_source(resolved).load(), read_bytes(resolved), resolved)
