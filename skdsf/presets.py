"""Preset pipelines from scans to labels and numbers."""

import os
from typing import Any

from sklearn.decomposition import TruncatedSVD
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from skdsf.ensemble import MaxVoteFusion, SDGroupedForest
from skdsf.feature_extraction import (
    MODES,
    CurveCoordinates,
    DSFTransformer,
    FaceMeshExtractor,
    MeshFeatures,
    RadialCurveExtractor,
    ScanExtractor,
)
from skdsf.feature_selection import CFSSelector
from skdsf.linear_model import SubjectLDAClassifier, SubjectRidgeClassifier, SubjectRidgeRegressor
from skdsf.model_selection import TargetKind
from skdsf.surface import TemplateLike

PRESETS = ("paper", "best", "baseline")
_BASELINE_GRID = (40, 10)  # curves, and points on each
_BASELINE_COMPONENTS = 20


def make_dsf_classifier(
    preset: str = "paper",
    *,
    template: TemplateLike = None,
    random_state: int | None = None,
    memory: str | os.PathLike[str] | None = None,
    n_jobs: int | None = None,
) -> Pipeline:
    """Return an unfitted Pipeline from scans to labels.

    Parameters
    ----------
    preset : {"paper", "best", "baseline"}, default="paper"
        - "paper": the four fields, each with CFS and Intra-Group forests, under max-vote fusion.
        - "best": the relief, proportions and size of the face mesh, and a ridge classifier that is
          tuned and calibrated on held-out subjects.
        - "baseline": plain coordinates, 20 principal components and shrunken LDA, which is
          calibrated on held-out subjects.
    template : {"face", "full"}, path or Scan, optional
        The face mesh of "best", as for `FaceMeshExtractor`.
    random_state : int, optional
        Seeds the forests and the components. "best" is deterministic.
    memory : path, optional
        A directory in which to cache each scan's results between runs.
    n_jobs : int, optional
        Threads for the work on scans; -1 means all cores.

    Returns
    -------
    Pipeline
        Its first step takes scans, so ``model[1:]`` takes face meshes for "best", and radial
        curves for the others.

    Examples
    --------
    >>> from skdsf.datasets import make_faces
    >>> faces = make_faces(40, random_state=0, n_triangles=5000)
    >>> model = make_dsf_classifier("best").fit(faces.scans[:30], faces.sex[:30])
    >>> model.predict_proba(faces.scans[30:]).shape
    (10, 2)
    """
    resources: dict[str, Any] = {"memory": memory, "n_jobs": n_jobs}

    def make_view(mode: str) -> tuple[str, Pipeline]:
        forests = SDGroupedForest(random_state=random_state)
        return mode, make_pipeline(DSFTransformer(mode, **resources), CFSSelector(), forests)

    if template is not None and preset != "best":
        raise ValueError(f'template is set, but only "best" uses a face mesh, not {preset!r}.')
    match preset:
        case "paper":
            steps = [MaxVoteFusion([make_view(mode) for mode in MODES])]
        case "best":
            extractor = FaceMeshExtractor(template=template, **resources)
            features = MeshFeatures(template=template)
            return make_pipeline(extractor, features, SubjectRidgeClassifier())
        case "baseline":
            # Equivalent to PCA, but it accepts fewer than 20 scans.
            scaler = StandardScaler(with_std=False)
            svd = TruncatedSVD(_BASELINE_COMPONENTS, random_state=random_state)
            steps = [CurveCoordinates(_BASELINE_GRID), scaler, svd, SubjectLDAClassifier()]
        case _:
            raise ValueError(f"preset must be one of {PRESETS}, not {preset!r}.")
    return make_pipeline(RadialCurveExtractor(**resources), *steps)


def make_dsf_regressor(
    *,
    template: TemplateLike = None,
    memory: str | os.PathLike[str] | None = None,
    n_jobs: int | None = None,
) -> Pipeline:
    """Return an unfitted Pipeline from scans to a number, such as age.

    It has the features of the "best" classifier, and a ridge that is tuned on held-out subjects.

    Parameters
    ----------
    template : {"face", "full"}, path or Scan, optional
        The face mesh, as for `FaceMeshExtractor`.
    memory : path, optional
        A directory in which to cache each scan's results between runs.
    n_jobs : int, optional
        Threads for the work on scans; -1 means all cores.

    Returns
    -------
    Pipeline
        Its first step is a `FaceMeshExtractor`, so ``model[1:]`` takes face meshes.

    Examples
    --------
    >>> from skdsf.datasets import make_faces
    >>> faces = make_faces(12, random_state=0)
    >>> make_dsf_regressor().fit(faces.scans[:10], faces.age[:10]).predict(faces.scans[10:]).shape
    (2,)
    """
    extractor = FaceMeshExtractor(template=template, memory=memory, n_jobs=n_jobs)
    return make_pipeline(extractor, MeshFeatures(template=template), SubjectRidgeRegressor())


def make_preset(preset: str, kind: TargetKind, extractor: ScanExtractor, seed: int) -> Pipeline:
    """Return the preset for a target of this `kind`, with the parameters of `extractor`."""
    resources: dict[str, Any] = {"memory": extractor.memory, "n_jobs": extractor.n_jobs}
    resources["template"] = getattr(extractor, "template", None)
    if kind == "classes":
        model = make_dsf_classifier(preset, random_state=seed, **resources)
    elif preset == "best":
        model = make_dsf_regressor(**resources)
    else:
        raise ValueError(
            f"The target is a number, but the {preset} preset is a classifier. Use the best preset "
            "or, if the numbers are class codes, set target_kind (--target-kind) to classes."
        )
    model[0].set_params(**extractor.get_params())
    return model
