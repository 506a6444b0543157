"""Removal of size from the analysis of scans that have no true scale."""

from dataclasses import replace

import numpy as np

from skdsf.morphometrics._differences import SIZE_COLUMNS
from skdsf.morphometrics._result import Analysis
from skdsf.morphometrics._variables import SIZE

_SIZE_MEASURES = [SIZE, "vector_score_nonallometric"]
_LENGTH_COLUMNS = r"^(?:(?:mean|sd)(?:_.*)?|difference|low|high)$"


def remove_size(analysis: Analysis) -> Analysis:
    """Blank each result that depends on size, and give distances as percentages of size.

    The faces of `analysis` were all scaled to one size, so its sizes are registration error.
    """
    factor = 100 / analysis.subjects[SIZE].mean()
    distances, is_length = analysis.distances.copy(), analysis.distances["unit"] == "mm"
    distances.loc[is_length, distances.filter(regex=_LENGTH_COLUMNS).columns] *= factor
    distances.loc[is_length, "unit"] = "% of size"
    subject_distances, scan_distances = (
        table.assign(**table[distances["measure"][is_length]] * factor)
        for table in (analysis.subject_distances, analysis.scan_distances)
    )
    if dimorphism := analysis.dimorphism:
        differences = dimorphism.differences.copy()
        differences.iloc[1:, 1:] = np.nan  # all but the total
        maps = dimorphism.maps.assign(allometric_mm=np.nan, nonallometric_mm=np.nan)
        blanks = dict.fromkeys(SIZE_COLUMNS, np.nan)
        dimorphism = replace(
            dimorphism,
            size=dimorphism.size * np.nan,
            differences=differences,
            maps=maps,
            groups=dimorphism.groups.assign(**blanks),
            trajectories=dimorphism.trajectories.assign(**blanks),
        )
    scores = analysis.scores[~analysis.scores["measure"].isin(_SIZE_MEASURES)]
    return replace(
        analysis,
        subjects=analysis.subjects.assign(**dict.fromkeys(_SIZE_MEASURES, np.nan)),
        scans=analysis.scans.assign(**dict.fromkeys(_SIZE_MEASURES, np.nan)),
        scan_distances=scan_distances,
        scores=scores.reset_index(drop=True),
        subject_distances=subject_distances,
        distances=distances,
        dimorphism=dimorphism,
    )
