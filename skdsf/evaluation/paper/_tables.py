"""The results of the paper's protocol in the paper's layout, and the figures that it published."""

import textwrap
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from skdsf.evaluation._result import Evaluation
from skdsf.feature_extraction import MODES

EXPERIMENTS = ("lopo", "intra", "inter", "low")
SETTINGS = {"earliest": "Expression-Dependent", "all": "Expression-Independent"}
_GROUPS = ["Low-SD", "High-SD", "All"]
_COUNT_LABEL = "# of scans"

# Accuracy in % on FRGCv2. For each description: Low-SD, High-SD and all scans in the Intra-Group,
# Inter-Group and LOPO experiments, then all scans when training on the Low-SD group alone.
_PUBLISHED = {
    "earliest": {
        "avg": [(75.32, 98.70, 90.77), (60.76, 92.21, 81.54), (70.25, 98.70, 89.06), 86.48],
        "sym": [(77.78, 98.13, 89.48), (70.71, 97.39, 86.05), (73.23, 98.51, 87.77), 89.06],
        "grad": [(80.60, 99.49, 88.62), (69.03, 98.99, 81.76), (75.75, 98.99, 85.62), 88.41],
        "spat": [(81.96, 97.95, 86.70), (71.56, 98.63, 80.04), (77.50, 98.63, 84.12), 87.18],
    },
    "all": {
        "avg": [(79.03, 98.31, 92.96), (68.05, 98.06, 89.74), (72.55, 98.38, 91.21), 92.78],
        "sym": [(75.89, 97.43, 90.76), (70.16, 96.75, 88.51), (75.00, 97.43, 90.49), 90.29],
        "grad": [(79.04, 97.38, 86.72), (69.07, 97.20, 80.85), (76.50, 97.50, 85.29), 88.07],
        "spat": [(79.39, 98.24, 88.76), (73.63, 97.74, 85.62), (77.46, 98.24, 87.79), 87.32],
    },
}
_PUBLISHED_FUSION = {"earliest": 97.42, "all": 97.18}


def published_accuracies() -> pd.DataFrame:
    """Return the accuracies that the paper reports on FRGCv2.

    Returns
    -------
    DataFrame
        Laid out like `PaperResults.accuracies`, and NaN where the paper gives no figure.

    Examples
    --------
    >>> published_accuracies().loc["earliest", "avg", "lopo"].to_dict()
    {'Low-SD': 0.7025, 'High-SD': 0.987, 'All': 0.8906}
    """
    rows: dict[tuple, object] = {}
    for setting, views in _PUBLISHED.items():
        for view, (*by_group, low) in views.items():
            for experiment, row in zip(("intra", "inter", "lopo"), by_group, strict=True):
                rows[setting, view, experiment] = row
            rows[setting, view, "low"] = (np.nan, np.nan, low)
        rows[setting, "fusion", "intra"] = (np.nan, np.nan, _PUBLISHED_FUSION[setting])
    return (_build_accuracy_frame(rows) / 100).round(4)


@dataclass(frozen=True, eq=False, repr=False)
class PaperResults:
    """The result of `paper_protocol`. Print it for the paper's tables.

    Attributes
    ----------
    evaluations : dict of dict of Evaluation
        ``evaluations[setting][experiment]`` holds each description's predictions and their
        max-vote fusion. The experiments train on all subjects (``"lopo"``), on a scan's own SD
        group (``"intra"``), on the other group (``"inter"``), and on the Low-SD group (``"low"``).
        The SD magnitudes are those of ``"lopo"`` in every experiment.
    order : {"nested", "published"}
        The order of the steps.
    threshold : float
        The maximum SD magnitude that is Low-SD.
    stand_ins : DataFrame
        For each setting and description, the fraction of folds in which a group had under five
        subjects of some class, so that the full forest was used instead.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from skdsf.evaluation import paper_protocol
    >>> X, y = load_wine(return_X_y=True)
    >>> results = paper_protocol(X, y, range(len(y)), settings=["earliest"], n_folds=2)
    >>> sorted(results.evaluations["earliest"])
    ['inter', 'intra', 'lopo', 'low']
    """

    evaluations: dict[str, dict[str, Evaluation]]
    order: str
    threshold: float
    stand_ins: pd.DataFrame

    @cached_property
    def accuracies(self) -> pd.DataFrame:
        """The accuracies on the ``Low-SD``, ``High-SD`` and ``All`` test scans.

        Rows are indexed by setting, view (or ``"fusion"``) and experiment.
        """
        rows: dict[tuple, object] = {}
        for setting, experiments in self.evaluations.items():
            for experiment, result in experiments.items():
                table = result.predictions
                for view in result.views:
                    is_correct = table[f"predicted_{view}"] == table["label"]
                    high = self._is_high(setting, view)
                    fractions = is_correct[~high].mean(), is_correct[high].mean(), is_correct.mean()
                    rows[setting, view, experiment] = fractions
                rows[setting, "fusion", experiment] = (np.nan, np.nan, result.accuracy)
        return _build_accuracy_frame(rows)

    @property
    def notes(self) -> list[str]:
        """The caveats that apply to the tables."""
        notes = [
            "Leak-free order: no scan's group or prediction depends on its own subject's label."
            if self.order == "nested"
            else "Published order: these figures are optimistic. The template, CFS and the SD "
            "groups saw the test labels, and the Inter-Group test shares subjects."
        ]
        for (setting, view, group), fraction in self.stand_ins.stack().items():
            if fraction:
                notes.append(
                    f"{SETTINGS[setting]}, {_format_title(view)}: the {group} group was too small "
                    f"to train on in {fraction:.0%} of the folds; the full forest was used."
                )
        return notes

    def figure_2(self, setting: str) -> pd.DataFrame:
        """Return each description's LOPO accuracy by SD magnitude, indexed by view and band."""
        lopo = self.evaluations[setting]["lopo"]
        return pd.concat({view: lopo.accuracy_by_sd(view) for view in lopo.views}, names=["view"])

    def figure_3(self, setting: str) -> pd.DataFrame:
        """Return the fusion's accuracy and number of scans by SD magnitude."""
        return self.evaluations[setting]["intra"].accuracy_by_sd()

    def tables(self, *, published: bool = False) -> dict[str, pd.DataFrame]:
        """Return the paper's tables by title, with their cells as text.

        Parameters
        ----------
        published : bool, default=False
            Whether each cell also gives the paper's FRGCv2 figure, in brackets.
        """
        cells = self.accuracies.map(
            lambda fraction: "-" if np.isnan(fraction) else f"{fraction:.2%}"
        )
        if published:
            reference = published_accuracies().reindex(cells.index)
            cells += reference.map(
                lambda fraction: "" if np.isnan(fraction) else f" [{fraction:.2%}]"
            )
        settings = [setting for setting in SETTINGS if setting in self.evaluations]
        views = self.evaluations[settings[0]]["lopo"].views

        def build_summary(experiment: str, columns: tuple[str, ...]) -> pd.DataFrame:
            rows = {
                SETTINGS[setting]: [cells.loc[(setting, v, experiment), "All"] for v in columns]
                + [str(self.evaluations[setting][experiment].n_scans)]
                for setting in settings
            }
            return pd.DataFrame(rows, [*map(_format_title, columns), _COUNT_LABEL]).T

        tables = {"Table 1. Leave-one-person-out results": build_summary("lopo", views)}
        for setting in settings:
            first, lopo = (2, "LOPO-ED") if setting == "earliest" else (2 + len(views), "LOPO-EI")
            for number, view in enumerate(views, first):
                table = cells.loc[setting, view].loc[["intra", "inter", "lopo"]]
                table.index = pd.Index(["Intra-Group", "Inter-Group", lopo])
                high = self._is_high(setting, view)
                table.loc[_COUNT_LABEL] = [
                    str(count) for count in (sum(~high), sum(high), len(high))
                ]
                tables[f"Table {number}. Results of {_format_title(view)}, {SETTINGS[setting]}"] = (
                    table
                )
        tables["Training on the Low-SD group alone"] = build_summary("low", views)
        tables["Max-vote fusion of the Intra-Group results"] = build_summary(
            "intra", (*views, "fusion")
        )
        return tables

    def to_text(self, *, published: bool = False) -> str:
        """Return the notes and `tables` as text."""
        notes = self.notes
        if published:
            notes.append("In brackets: the paper's figures, on FRGCv2.")
        tables = self.tables(published=published).items()
        header = "\n".join(textwrap.fill(note, 100) for note in notes)
        return "\n\n".join([header, *(f"{title}\n{table.to_string()}" for title, table in tables)])

    def _is_high(self, setting: str, view: str) -> pd.Series:
        lopo = self.evaluations[setting]["lopo"].predictions
        return lopo[f"sd_magnitude_{view}"] > self.threshold

    def __repr__(self) -> str:
        return self.to_text()


def _build_accuracy_frame(rows: dict[tuple, object]) -> pd.DataFrame:
    index = pd.MultiIndex.from_tuples(rows, names=["setting", "view", "experiment"])
    return pd.DataFrame(list(rows.values()), index, _GROUPS).sort_index()


def _format_title(view: str) -> str:
    if view == "fusion":
        return "Fusion"
    return f"3D-{view}." if view in MODES else view
