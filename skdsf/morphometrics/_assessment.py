"""The assessments of a batch of scans against norms."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from skdsf.io import Inputs
from skdsf.morphometrics._norm_design import NormDesign
from skdsf.morphometrics._norm_fit import Deviations, Norms
from skdsf.surface import MEASUREMENT_UNITS, FaceTemplate

ALPHA = 0.05
CHART_PERCENTILES = (2.5, 16, 50, 84, 97.5)
SUMMARY_COLUMNS = ["size_z", "shape_percentile", "asymmetry_z", "dimorphism_z"]
_N_CHART_POINTS = 60


@dataclass(frozen=True, eq=False, repr=False)
class Assessment:
    """One scan compared with norms. Without figures, the last four attributes are None.

    Attributes
    ----------
    name : str
        The scan's name.
    covariates : dict
        The person's value in each column of the formula.
    note : str
        Why there are no figures, or a caveat on them.
    template : FaceTemplate
        The mesh whose vertices `map` and `expected` have.
    scores : dict of str to float
        The figures in the scan's row of `Assessments.table`.
    map : DataFrame
        For each vertex: the person's ``x``, ``y`` and ``z``, scaled and moved onto `expected`;
        ``deviation_mm``, outwards from it; its ``z_score``; ``p``, corrected over the face; and
        whether it is ``measured``, in the scan and in the reference. If not, it has no figures.
    expected : ndarray of shape (n_vertices, 3)
        The expected face for the `covariates`, in mm.
    measures : DataFrame
        For each ``measure``: its ``unit``, ``value``, ``expected`` value, ``z`` and ``percentile``.

    Examples
    --------
    >>> from skdsf import NormativeModel, datasets
    >>> faces = datasets.make_faces(14, random_state=0, n_triangles=5000)
    >>> table = pd.DataFrame({"scan": faces.scans, "age": faces.age})
    >>> assessment = NormativeModel("age").fit(table).assess(table[:1])[0]
    >>> assessment.map.columns.tolist()
    ['x', 'y', 'z', 'deviation_mm', 'z_score', 'p', 'measured']
    """

    name: str
    covariates: dict[str, Any]
    note: str
    template: FaceTemplate
    scores: dict[str, float] | None = None
    map: pd.DataFrame | None = None
    expected: np.ndarray | None = None
    measures: pd.DataFrame | None = None

    def __repr__(self) -> str:
        return f"<Assessment of {self.name!r}{': no figures' if self.map is None else ''}>"


@dataclass(frozen=True, eq=False, repr=False)
class Assessments(Sequence[Assessment]):
    """The result of `NormativeModel.assess`: a sequence with an `Assessment` for each scan.

    Attributes
    ----------
    table : DataFrame
        A row for each ``scan``, as :doc:`/individual` describes ``assessment.csv``.
        ``shape_percentile`` allows for the covariance of the vertices. ``dimorphism_score`` is
        blank where the expected female and male are under 1 standard deviation apart.
    findings : list of str
        The caveats on every result.
    reference : str
        A description of the norms.
    inputs : Inputs
        The files that no output may replace.

    Examples
    --------
    >>> from skdsf import NormativeModel, datasets
    >>> faces = datasets.make_faces(14, random_state=0, n_triangles=5000)
    >>> table = pd.DataFrame({"scan": faces.scans, "age": faces.age})
    >>> NormativeModel("age").fit(table).assess(table[:1].assign(age=None)).table["note"][0]
    'No figures: age is blank.'
    """

    _items: list[Assessment]
    _norms: Norms
    _design: NormDesign
    reference: str
    findings: list[str]
    inputs: Inputs = field(default_factory=Inputs)

    @property
    def table(self) -> pd.DataFrame:
        """A row for each scan."""
        names = [f"{name}_z" for name in self._norms.state.measures.names]
        columns = [*SUMMARY_COLUMNS, "dimorphism_score", "significant_fraction", *names]
        rows = [item.scores or {} for item in self]
        table = pd.DataFrame(rows, columns=list(dict.fromkeys(columns)), dtype=float)
        table.insert(0, "scan", [item.name for item in self])
        table.insert(1 + len(SUMMARY_COLUMNS), "note", [item.note for item in self])
        return table

    def compute_charts(self, assessment: Assessment) -> dict[float, pd.DataFrame]:
        """Return, for each of five percentiles, every measure's curve for this person's covariates.

        The index is the age, or else the formula's first number. Without one, the dict is empty.
        """
        if (axis := self._design.axis) is None:
            return {}
        low, high = np.array(self._design.encoding.get_range(axis))
        grid = pd.Index(np.linspace(low, high, _N_CHART_POINTS), name=axis)
        rows = self._design.build_rows(pd.DataFrame(assessment.covariates | {axis: grid}))
        return {
            percentile: self._norms.predict_measures(rows, z).set_axis(grid)
            for percentile in CHART_PERCENTILES
            for z in [special.ndtri(percentile / 100)]
        }

    def __getitem__(self, index: Any) -> Any:
        return self._items[index]

    def __len__(self) -> int:
        return len(self._items)

    def __repr__(self) -> str:
        count = sum(item.map is not None for item in self)
        return f"<Assessments of {len(self):,} scans, {count:,} with figures>"


def tabulate_deviations(deviations: Deviations, row: int, template: FaceTemplate) -> dict[str, Any]:
    """Return the figures of one `Assessment`."""
    vertex_map = pd.DataFrame(deviations.faces[row], columns=["x", "y", "z"]).assign(
        deviation_mm=deviations.heights[row],
        z_score=deviations.z_scores[row],
        p=deviations.p_values[row],
        measured=np.isfinite(deviations.z_scores[row]),
    )
    z_scores = deviations.measure_z_scores.iloc[row]
    measures = {
        "measure": z_scores.index,
        "unit": [MEASUREMENT_UNITS.get(name, "mm") for name in z_scores.index],
        "value": deviations.measures.to_numpy()[row],
        "expected": deviations.expected_measures.to_numpy()[row],
        "z": z_scores.to_numpy(),
        "percentile": 100 * special.ndtr(z_scores.to_numpy()),
    }
    areas = template.areas
    scores = z_scores.add_suffix("_z").to_dict() | {
        "shape_percentile": deviations.shape_percentiles[row],
        "dimorphism_z": deviations.dimorphism_z_scores[row],
        "dimorphism_score": deviations.dimorphism_scores[row],
        "significant_fraction": areas
        @ (vertex_map["p"] <= ALPHA)
        / (areas @ vertex_map["measured"]),
    }
    return {
        "scores": scores,
        "map": vertex_map,
        "expected": deviations.expected[row],
        "measures": pd.DataFrame(measures),
    }
