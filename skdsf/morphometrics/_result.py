"""The result types of `analyze`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from skdsf.io import ColoredScan, Inputs
from skdsf.morphometrics._model import ShapeModel
from skdsf.surface import FaceTemplate


@dataclass(frozen=True, eq=False, repr=False)
class Dimorphism:
    """How the two classes of an `Analysis` differ.

    Differences are the positive class minus the negative, adjusted for terms that involve neither
    the classes nor size. A length is a root mean square over the vertices, in mm. Sampling error
    lengthens every vector and widens every angle; the ``corrected`` columns remove that bias.

    Attributes
    ----------
    column : str
        The column that holds the classes.
    classes : tuple of str
        The negative class and the positive one, such as ``("F", "M")``.
    size : Series
        The ``ratio`` of centroid sizes, the ``low`` and ``high`` of its 95% interval, and ``p``.
    differences : DataFrame
        The total, allometric and non-allometric ``difference`` in shape, with its ``length_mm``,
        ``corrected_mm`` and ``p``. The two parts add up to the total as vectors. If their corrected
        lengths cannot form a triangle with the total, they move to the nearest lengths that can.
    maps : DataFrame
        ``x``, ``y`` and ``z`` of the mean face, each of those differences along its normal, and
        whether the vertex was ``measured`` often enough.
    groups : DataFrame
        Within each ``group`` of the model's other categories: the length of the total difference,
        and the ``size_ratio`` with its ``size_low`` and ``size_high``.
    angles : DataFrame
        The angle between each pair of groups' differences. ``p_length`` tests that their lengths
        are equal, ``p_direction`` that they are parallel, and ``p`` both at once.
    group_maps : dict of str to dict of str to DataFrame
        The difference by column and group, as in ``Analysis.maps``.
    trajectories : DataFrame
        The difference at each ``value`` of a numeric ``column`` that interacts with the classes:
        ``size_ratio``, ``length_mm`` and ``corrected_mm``, and the pointwise 95% bands
        ``size_low`` to ``size_high`` and ``low_mm`` to ``high_mm``.
    trajectory_maps : dict of str to dict of str to DataFrame
        The difference by column and chosen value, as in ``Analysis.maps``.
    means : ndarray of shape (2, n_vertices, 3)
        Each class's mean shape, at the mean of the covariates and the size of the mean face. Their
        rms distance is the total ``length_mm``.
    sizes_overlap : bool
        Whether the modelled classes overlap in size. If not, the split by allometry is an
        extrapolation.

    Examples
    --------
    >>> import pandas as pd
    >>> import skdsf
    >>> faces = skdsf.datasets.make_faces(6, random_state=0, n_triangles=5000)
    >>> study = skdsf.Study(faces.scans, pd.DataFrame({"subject": range(6), "sex": faces.sex}))
    >>> dimorphism = skdsf.analyze(study, "sex", n_permutations=19).dimorphism
    >>> dimorphism.classes, dimorphism.differences["difference"].tolist()
    (('F', 'M'), ['total', 'allometric', 'non-allometric'])
    """

    column: str
    classes: tuple[str, str]
    size: pd.Series
    differences: pd.DataFrame
    maps: pd.DataFrame
    groups: pd.DataFrame
    angles: pd.DataFrame
    group_maps: dict[str, dict[str, pd.DataFrame]]
    trajectories: pd.DataFrame
    trajectory_maps: dict[str, dict[str, pd.DataFrame]]
    means: np.ndarray
    sizes_overlap: bool

    def face_at(self, score: float) -> np.ndarray:
        """Return the mesh at a vector score: 0 and 1 are the class means, -1 and 2 exaggerate."""
        return (1 - score) * self.means[0] + score * self.means[1]

    def __repr__(self) -> str:
        first, second = self.classes
        total, _, nonallometric = (
            f"{row.corrected_mm:.2f} mm rms (p = {row.p:.3g})"
            for row in self.differences.itertuples()
        )
        if self.size.isna().all():  # the scans have no true scale
            return f"Difference in shape, on a face of the standard size: {total}"
        return (
            f"Size of {second} over {first}: {self.size['ratio']:.3f} "
            f"(95% interval {self.size['low']:.3f} to {self.size['high']:.3f})\n"
            f"Difference in shape: {total}; at equal size, {nonallometric}"
        )


@dataclass(frozen=True, eq=False, repr=False)
class Analysis:
    """The result of `analyze`. Printing it gives the main results.

    Attributes
    ----------
    formula : str
        The model, with its terms expanded.
    terms : DataFrame
        For each ``term``: ``df``, ``r2``, ``f``, ``p``, ``sum_of_squares``, ``residual_df``,
        and its ``stratum``: "between" or "within" subjects. ``r2`` is a fraction of that stratum.
    maps : dict of str to DataFrame
        For each term, a row for each vertex of the mean face: ``x``, ``y``, ``z``, ``effect_mm``
        along the outward normal, ``p`` corrected over the face, and ``measured``. Where that is
        false the vertex was estimated too often to be tested, and ``p`` is 1. A term with several
        coefficients has its unsigned rms effect. Landmarks without triangles have no normals, so
        their ``effect_mm`` is the length of ``dx``, ``dy``, ``dz``.
    effects : dict of str to str
        What each term's ``effect_mm`` is, such as "per unit of age".
    effect_maps : dict of str to dict of str to DataFrame
        For each term with several coefficients, its signed maps, such as from one age to the next.
    r2_maps : DataFrame
        A column for each term: its ``r2`` at each vertex.
    regions : DataFrame
        For each ``term`` and ``region``: ``r2``, and the ``significant`` fraction of the vertices.
    model : ShapeModel
        The coefficients and each term's effect, as 3D displacements.
    region : ndarray of bool of shape (n_vertices,)
        The vertices that were analysed.
    stable : ndarray of bool of shape (n_vertices,) or None
        The vertices that changed least, if each subject's visits were superimposed on them.
    covariates : list of str
        The terms that involve neither the classes nor size, for which the classes are adjusted.
    face : ndarray of shape (n_vertices, 3)
        The mean face in mm, with its nose tip at the origin, +x to its own left, +y up and +z
        forward.
    template : FaceTemplate
        The study's template, whose triangles connect the vertices of `face`.
    subjects : DataFrame
        A row for each subject: the table's columns, ``n_scans``, ``size``, ``vector_score``,
        ``vector_score_nonallometric``, ``discriminant_score``, ``distinctiveness_mm`` and
        ``asymmetry_mm``. The three scores are blank if the formula has no classes. They are
        adjusted as `Dimorphism` is, and distinctiveness for the whole formula.
    scans : DataFrame
        A row for each scan: the table's columns, whether it is ``modelled``, the same six measures
        and the principal components.
    classes : Series
        Each subject's class, if it is one of the two that are contrasted.
    scores : DataFrame
        A row for each of those six measures: its mean and SD in each class, ``cohens_d``, and
        its ``repeatability`` from scan to scan. The three scores' d has no 95% interval. With
        classes, every figure is adjusted as `Dimorphism` is.
    scan_distances, subject_distances, distances : DataFrame
        The distances, angles and ratios between landmarks: each scan's, each subject's, and their
        summary as in `scores`, with the ``difference`` of the two means, its interval, and ``p``
        by Holm's correction.
    dimorphism : Dimorphism or None
        How the two classes differ, if the formula has any.
    asymmetry : DataFrame or None
        The directional and the fluctuating asymmetry, and the noise between repeat scans: each as
        ``rms_mm`` between a face and its mirror image. None if left and right are unknown.
    asymmetry_map : DataFrame or None
        The directional asymmetry, as in `maps`.
    components : DataFrame
        Each subject's first principal components of shape, in mm rms.
    explained : Series
        The fraction of the shape variance that each component explains.
    loadings : ndarray of shape (n_components, n_vertices, 3)
        Each component's displacement for a score of 1: a face is ``face + score * loadings[k]``.
    unmodelled : DataFrame
        The ``name`` of each subject who is scored but is not in the model, and the ``reason``.
    excluded, warnings, findings, scan_folder
        Those of the `Study`.
    composites : dict of ColoredScan
        With ``color=True``, the mean face (key None) and each class's, with their mean colours.
    methods : str
        A paragraph on how these results were made, to paste into a paper.

    Examples
    --------
    >>> import pandas as pd
    >>> import skdsf
    >>> faces = skdsf.datasets.make_faces(6, random_state=0, n_triangles=5000)
    >>> study = skdsf.Study(faces.scans, pd.DataFrame({"subject": range(6), "sex": faces.sex}))
    >>> analysis = skdsf.analyze(study, "sex", n_permutations=19)
    >>> analysis.n_modelled, analysis.effects
    (6, {'sex': 'M \N{MINUS SIGN} F'})
    """

    formula: str
    terms: pd.DataFrame
    maps: dict[str, pd.DataFrame]
    effects: dict[str, str]
    effect_maps: dict[str, dict[str, pd.DataFrame]]
    r2_maps: pd.DataFrame
    regions: pd.DataFrame
    model: ShapeModel
    region: np.ndarray
    stable: np.ndarray | None
    covariates: list[str]
    face: np.ndarray
    template: FaceTemplate
    subjects: pd.DataFrame
    scans: pd.DataFrame
    classes: pd.Series
    scores: pd.DataFrame
    scan_distances: pd.DataFrame
    subject_distances: pd.DataFrame
    distances: pd.DataFrame
    dimorphism: Dimorphism | None
    asymmetry: pd.DataFrame | None
    asymmetry_map: pd.DataFrame | None
    components: pd.DataFrame
    explained: pd.Series
    loadings: np.ndarray
    unmodelled: pd.DataFrame
    excluded: pd.DataFrame
    warnings: pd.DataFrame
    findings: list[str]
    scan_folder: Path | None
    inputs: Inputs
    composites: dict[str | None, ColoredScan]
    methods: str

    @property
    def has_size(self) -> bool:
        """False for a `shape_only` study: sizes are blank, and distances are percentages."""
        return bool(self.subjects["size"].notna().any())

    @property
    def n_modelled(self) -> int:
        """The number of subjects in the model."""
        return len(self.subjects) - len(self.unmodelled)

    def compute_significant_fraction(self, term: str, alpha: float = 0.05) -> float:
        """Return the fraction of the vertices at which `term` has a corrected p <= `alpha`."""
        return float((self.maps[term]["p"] <= alpha)[self.region].mean())

    def predict_face(self, /, **values: Any) -> np.ndarray:
        """Return the expected mesh in mm, such as for ``sex="F", age=12``: see `ShapeModel`."""
        return self.model.predict_face(**values)

    def __repr__(self) -> str:
        formats = {"r2": "{:.3f}".format, "f": "{:.2f}".format, "p": "{:.3g}".format}
        has_strata = (self.terms["stratum"] == "within").any()
        table = self.terms[["term", *["stratum"] * int(has_strata), "df", "r2", "f", "p"]]
        lines = [
            *self.findings,
            f"Shape ~ {self.formula}, on {self.n_modelled:,} of {len(self.subjects):,} subjects",
            table.to_string(index=False, formatters=formats),
        ]
        if self.dimorphism:
            lines.append(repr(self.dimorphism))
        return "\n".join(lines)
