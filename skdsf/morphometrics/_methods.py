"""The methods paragraph of an analysis."""

import numpy as np

from skdsf import __version__
from skdsf.morphometrics._design import Design
from skdsf.morphometrics._maps import MIN_COVERAGE, has_mirror
from skdsf.morphometrics._regions import Region, describe_region
from skdsf.morphometrics._scores import N_FOLDS
from skdsf.morphometrics._shapes import MAX_COMPONENTS
from skdsf.morphometrics._superimposition import STABLE_FRACTION
from skdsf.study import Study
from skdsf.surface import FaceTemplate


def describe_methods(
    study: Study, design: Design, n_permutations: int, superimposition: str
) -> str:
    """Return the methods paragraph for `study`, in the past tense."""
    sentences = [
        *_describe_sample(study, design),
        superimposition,
        *_describe_visits(design),
        *_describe_model(study, design, n_permutations),
    ]
    if design.contrast:
        sentences += _describe_classes(study, design)
    if not has_mirror(study.template):
        return " ".join(sentences)
    sentences.append(
        "Asymmetry was the root mean square distance between a face and its superimposed mirror "
        "image, and was split into directional and fluctuating parts (Klingenberg, 2015)."
    )
    if len(study.scans) > len(design.is_modelled):
        sentences.append(
            "The variance between a subject's scans was subtracted from it, and repeatability was "
            "the intraclass correlation of single scans."
        )
    return " ".join(sentences)


def _describe_sample(study: Study, design: Design) -> list[str]:
    n_scans, n_subjects = len(study.scans), len(design.is_modelled)
    n_excluded = study.excluded["kind"].isin(["scan", "choice"]).sum()
    excluded = f", after {n_excluded:,} had been left out" if n_excluded else ""
    cropped = ""
    if study.mesh_radius is not None:
        cropped = f" Scans had first been cropped to {study.mesh_radius:g} mm from the nose tip."
    n_vertices, has_surface = study.meshes.shape[1], len(study.template.triangles) > 0
    registration = (
        f"A template of {n_vertices:,} vertices was registered to each scan automatically, and "
        "landmarks were carried over from it."
    )
    if study.registered:
        points = "corresponding vertices" if has_surface else "landmarks"
        registration = f"Each had been registered beforehand, as {n_vertices:,} {points}."
    scale = " The scans had no true scale, so size was not analysed." if study.shape_only else ""
    return [
        f"We analysed {n_scans:,} scans of {n_subjects:,} subjects with skdsf {__version__}"
        f"{excluded}.",
        registration + cropped,
        "Size was centroid size: the root mean square distance of the vertices from their "
        f"centroid{', weighted by area' if has_surface else ''}." + scale,
    ]


def describe_superimposition(
    template: FaceTemplate, region: Region | None, superimpose_on: Region | None, is_stable: bool
) -> str:
    """Return the sentences on which vertices were analysed, and which were superimposed."""
    text = "Position, pose and size were removed by generalised Procrustes analysis"
    if superimpose_on is not None:
        text += f" of {describe_region(superimpose_on, template)}"
    text += ", without the vertices that a scan had not measured."
    if region is not None:
        text = f"Only {describe_region(region, template)} entered the analysis. {text}"
    if is_stable:
        text += (
            f" Each subject's scans were then superimposed on the {STABLE_FRACTION:.0%} of the "
            "area that changed least in the sample, by least trimmed squares."
        )
    return text


def _describe_visits(design: Design) -> list[str]:
    sentences, n_subjects = [], design.is_modelled.sum()
    if design.is_modelled_scan.sum() > len(design.values):
        unit = "scans of one visit" if design.varying_keys else "scans"
        sentences.append(f"Each subject's {unit} were averaged.")
    if design.within_terms:
        names = " and ".join(map(design.formula.format_term, design.within_terms))
        n_repeated = len(np.unique(design.change_subjects))
        sentences.append(
            f"There were {len(design.values):,} visits, and {n_repeated:,} subjects had more than "
            f"one. The effects of {names} were estimated within subjects, with an intercept for "
            "each, and tested by flipping the signs of whole subjects. Any other term was fitted "
            "to the subjects' means."
        )
    elif design.varying_keys:
        sentences.append("Few subjects had several visits, so each subject's were averaged.")
    if n_blank := (design.is_modelled[design.subjects] & ~design.is_modelled_scan).sum():
        sentences.append(
            f"Of these subjects' scans, {n_blank:,} had a blank or another class, and were omitted."
        )
    if (n_families := len(np.unique(design.clusters))) < n_subjects:
        sentences.append(
            f"The subjects formed {n_families:,} families, which were resampled whole and had "
            "cluster-robust errors."
        )
    return sentences


def _describe_model(study: Study, design: Design, n_permutations: int) -> list[str]:
    caveats = ""
    if (
        max(len(design.is_modelled), len(design.change_subjects) * bool(design.within_terms))
        > MAX_COMPONENTS
    ):
        caveats = f" Whole-face p-values used the first {MAX_COMPONENTS} principal components."
    has_spline = any(v.transform == "spline" for v in design.formula.variables.values())
    shown = "effects along the mean face's outward normal"
    if not len(study.template.triangles):
        shown = "the landmarks' displacements"
    low_df_terms = [term for term, hypothesis in design.hypotheses.items() if hypothesis.has_low_df]
    if low_df_terms:
        names = ", ".join(map(design.formula.format_term, low_df_terms))
        caveats += (
            f" Few subjects inform {names}, so the larger of that p-value and the one "
            "from Welch's F test, with Huynh-Feldt degrees of freedom, is reported."
        )
    return [
        f"The coordinates of {design.is_modelled.sum():,} subjects were fitted by the linear model "
        f"shape ~ {design.formula}, with type II sums of squares added over all coordinates."
        + (" Splines were natural and cubic, with knots at equal quantiles." if has_spline else "")
        + design.describe_exclusions(),
        f"Each term had a permutation test, with {n_permutations:,} random sign flips of the "
        "reduced model's residuals (the Freedman-Lane procedure; Winkler et al., 2014)." + caveats,
        f"Maps show {shown}, with p-values corrected over the "
        "face by the maximum of a heteroscedasticity-consistent (HC2) statistic, under sign flips "
        "or, between subjects, their exchanges, whichever was the stricter.",
        f"Vertices that were measured in under {MIN_COVERAGE:.0%} of the subjects, each "
        "weighted by their influence on the term, were not tested.",
    ]


def _describe_classes(study: Study, design: Design) -> list[str]:
    assert design.contrast
    (first, second), shape_only = design.contrast, study.shape_only
    features = "surface normals" if len(study.template.triangles) else "coordinates"
    n_first, n_second = (int((design.modelled_codes == code).sum()) for code in (0, 1))
    n_folds = min(N_FOLDS, len(np.unique(design.families)))
    covariates = " and ".join(map(design.formula.format_term, design.covariates))
    adjusted = f", adjusted for {covariates}" if covariates else ""
    allometry = (
        "The difference in shape was split into allometric and non-allometric parts by regressing "
        "shape on both class and size (Mitteroecker et al., 2015)."
    )
    slope = ", and its non-allometric form had the within-class slope on size removed"
    return [
        f"Differences by {design.class_column} are {second} (n = {n_second:,}) minus {first} "
        f"(n = {n_first:,}){adjusted}.",
        *([] if shape_only else [allometry]),
        f"The vector score was a face's projection on the line from the mean of {first} (0) to "
        f"that of {second} (1){'' if shape_only else slope}.",
        "The discriminant score, on the same scale, came from a ridge regression of class on the "
        f"{features}.",
        f"The scores came from {n_folds}-fold cross-validation by subject"
        + (f", and were adjusted for {covariates} within each fold." if covariates else "."),
        "Measurements between landmarks were compared by t tests with HC2 errors and Holm's "
        "correction, and bands are pointwise 95% intervals from the same errors.",
    ]
