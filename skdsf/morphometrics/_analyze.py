"""The analysis of a study's size and shape under a model formula."""

from collections.abc import Mapping, Sequence
from numbers import Integral

import numpy as np
import pandas as pd
from sklearn.utils import check_scalar

from skdsf.geometry import centroid_size
from skdsf.morphometrics._asymmetry import Asymmetry, measure_asymmetry
from skdsf.morphometrics._composites import compute_composites
from skdsf.morphometrics._design import Design
from skdsf.morphometrics._dimorphism import compare_classes
from skdsf.morphometrics._effects import choose_values, describe_term, estimate_effects
from skdsf.morphometrics._linear_model import Permutations
from skdsf.morphometrics._maps import has_mirror
from skdsf.morphometrics._measures import measure_distances, summarise_measures
from skdsf.morphometrics._methods import describe_methods, describe_superimposition
from skdsf.morphometrics._model_fit import ModelFit
from skdsf.morphometrics._precision import sum_squares
from skdsf.morphometrics._regions import Region, get_regions, select_vertices
from skdsf.morphometrics._result import Analysis
from skdsf.morphometrics._scores import SCORES, compute_distinctiveness, score_scans
from skdsf.morphometrics._shape_only import remove_size
from skdsf.morphometrics._shapes import Sample, build_sample
from skdsf.morphometrics._superimposition import (
    compute_scales,
    compute_weights,
    superimpose_scans,
    superimpose_visits,
)
from skdsf.morphometrics._variables import SIZE, describe_subjects
from skdsf.study import AuditScope, Study

#: The columns that `analyze` adds to the table of subjects.
MEASURES = ("n_scans", SIZE, *SCORES, "distinctiveness_mm", "asymmetry_mm")


def analyze(
    study: Study,
    formula: str,
    *,
    contrast: Sequence | None = None,
    at: Mapping[str, Sequence[float]] | None = None,
    region: Region | None = None,
    superimpose_on: Region | None = None,
    extra_regions: Mapping[str, Region] | None = None,
    n_components: int = 10,
    color: bool = False,
    n_permutations: int = 999,
    random_state: int | None = 0,
    n_jobs: int | None = None,
    progress: bool = False,
) -> Analysis:
    """Describe how the size and shape of faces depend on sex, age or any other columns.

    The faces' meshes are superimposed by Procrustes analysis. Each term of the linear model is
    tested against those that do not contain it (sums of squares of type II), over the whole face
    and at each vertex :footcite:p:`winkler2014`. A term that varies within subjects is estimated
    from their changes, and any other from their means. Two classes are also compared in size and
    in allometry :footcite:p:`mitteroecker2015`, and every scan gets scores and an asymmetry
    :footcite:p:`klingenberg2015`. :doc:`/analysis` and :doc:`/growth` define each result.

    Parameters
    ----------
    study : Study
        Such as `skdsf.datasets.load_scans` returns. It is checked here, and rejected if a column of
        the formula is confounded with the acquisition of the scans.
    formula : str
        The terms, such as ``"sex * group + age + size"``. ``size`` is measured, and needs no
        column. ``C(site)`` declares a numeric column categorical, and ``spline(age, 4)``,
        ``poly(age, 2)`` or ``log(age)`` gives a curve. The formula is never evaluated as code.
        The Notes give its syntax.
    contrast : pair of classes, optional
        The negative class and the positive one. By default F and M, or else the first term with
        two categories. Subjects of any other class are scored, but are not in the model.
    at : dict of str to list of float, optional
        The values of a numeric column between which its curve is mapped, and at which the classes
        are, such as ``{"age": [6, 12, 18]}``. By default, five that span its range.
    region : str, list or array, optional
        Analyse the size and shape of this region alone, such as ``"nose"``. See `select_vertices`.
    superimpose_on : str, list or array, optional
        The region to superimpose on. By default `region` or the whole face, and for change within
        subjects the part of it that changed least.
    extra_regions : dict of str to region, optional
        Further regions for ``Analysis.regions``, by name.
    n_components : int, default=10
        The number of principal components to return, if the subjects have that many.
    color : bool, default=False
        Read the scans again with their colours, for ``Analysis.composites``.
    n_permutations : int, default=999
        The minimum p-value is ``1 / (1 + n_permutations)``.
    random_state : int, default=0
        Seeds the permutations. Nothing else is random.
    n_jobs : int, optional
        Threads; -1 means all. They do not change the result.
    progress : bool, default=False
        Show progress bars on stderr.

    Returns
    -------
    Analysis
        Write it out with `skdsf.report.write_analysis`.

    Raises
    ------
    ValueError
        If a column is unknown, terms are collinear, or a label differs within a few subjects.

    Notes
    -----
    **Formula.** Terms combine with ``+``, ``*``, ``:``, ``/``, ``-``, ``^`` and parentheses, after
    an optional ``shape ~``. A column is named as it is, even with spaces, or in backticks. The
    transforms are ``log(x)``, ``sqrt(x)``, ``I(x^2)`` and ``poly(x, 2)`` up to degree 5, and
    ``spline(x, 4)``, as R's ``ns``, up to 12 degrees of freedom. Each degree counts towards the
    limit of 512 terms. A numeric column is categorical if it has two values, and otherwise
    continuous. Three or more integers that start at 0 or 1 and stay below 10 are ambiguous, and
    require ``C(x)`` or ``I(x)``.

    **Sums of squares** are added over all coordinates. Without interactions, the table equals that
    of ``adonis2(by = "margin")`` in R's vegan, on Euclidean distances. A within-subject term's
    equals that of least squares with an intercept for each subject. A between-subject term's is
    that of the subjects' means, times the mean number of visits: without dropouts, that of R's
    ``aov`` with ``Error(subject)``.

    **Visits.** A number varies within a subject if its values span over 0.2 of its standard
    deviation between subjects; an age must also span over a tenth of its value. A number that
    varies in under a quarter of the subjects is usually fitted between them. A column that varies
    in only a few subjects is rejected as an error in the table.

    **Tests** resample the residuals of the model without the term, with each set of twins as one
    cluster. The whole-face test flips their signs, which allows unequal variances. A class of under
    8 subjects has too few sign flips, so its p-value is the maximum of theirs and that of Welch's F
    test, with Huynh and Feldt's degrees of freedom. Maps use the more conservative of sign flips
    and permutations, since sign flips fail on skewed vertices. A vertex is not tested if it was
    estimated in over 20% of the subjects, each weighted by its influence on the term.

    **Class comparisons** report means at the mean of the covariates, and residual standard
    deviations. A distance that a class has in under 3 subjects gets unadjusted means and no test.
    The allometric difference is the within-class slope of shape on size, times the classes'
    difference in size.

    **Scores** come from 40-fold cross-validation, which also refits the adjustment for covariates.
    A subject with a blank value is not adjusted for that column. ``discriminant_score`` uses the
    normals averaged over the two sides. Repeatability is the intraclass correlation of single scans
    within the classes. The variance between repeat scans is subtracted from asymmetry as noise;
    a subject with one scan gets the median of that variance.

    References
    ----------
    .. footbibliography::

    Examples
    --------
    >>> from skdsf.datasets import make_faces
    >>> faces = make_faces(8, random_state=0, n_triangles=5000)
    >>> table = pd.DataFrame({"subject": faces.subjects, "sex": faces.sex, "age": faces.age})
    >>> analysis = analyze(Study(faces.scans, table), "sex + age", n_permutations=19)
    >>> analysis.terms["term"].tolist(), analysis.dimorphism.classes
    (['sex', 'age'], ('F', 'M'))
    >>> analysis.maps["sex"].columns.tolist()
    ['x', 'y', 'z', 'effect_mm', 'p', 'measured']
    """
    if not isinstance(study, Study):
        raise TypeError(f"study must be a Study, such as load_scans returns, not {type(study)}.")
    permutations = Permutations(n_permutations, random_state, n_jobs)
    check_scalar(n_components, "n_components", Integral, min_val=2)
    audit_scope = check_model(study, formula, contrast, at)
    template = study.template
    mask = select_vertices("face" if region is None else region, template)
    fixed = None if superimpose_on is None else select_vertices(superimpose_on, template)
    regions = get_regions(template)
    regions |= {name: select_vertices(r, template) for name, r in (extra_regions or {}).items()}
    study = study.measure(audit=audit_scope, n_jobs=n_jobs, progress=progress)

    design, sample, scales, stable = _superimpose_study(study, formula, contrast, mask, fixed)
    asymmetry = None  # first, so that its arrays are freed before the model allocates its own
    if has_mirror(template):
        asymmetry = measure_asymmetry(
            study.meshes, study.measured, sample, design.families, permutations
        )
    fit = ModelFit(design, sample, permutations, choose_values(design, at))
    maps = fit.map_terms(progress)
    r2_maps, region_table = fit.compute_r2(regions, maps)
    effects, effect_maps = estimate_effects(fit, has_size=not study.shape_only)
    scan_scores, scores, score_summary = _compute_scores(design, sample, asymmetry, n_jobs)
    scan_distances, distances, distance_summary = measure_distances(study, design)
    scan_components, components, explained, loadings = _get_components(sample, n_components)

    names = pd.unique(study.subjects)
    name_column = pd.DataFrame({"subject": names})
    scan_scores.insert(0, "modelled", design.is_modelled_scan)
    superimposition = describe_superimposition(template, region, superimpose_on, stable is not None)
    analysis = Analysis(
        formula=str(design.formula),
        terms=fit.test_terms(),
        maps=maps,
        effects={
            design.formula.format_term(t): describe_term(design, t) for t in design.hypotheses
        },
        effect_maps=effect_maps,
        r2_maps=r2_maps,
        regions=region_table,
        covariates=[design.formula.format_term(term) for term in design.covariates],
        model=fit.build_model(effects, np.ones(len(scales)) if study.shape_only else scales),
        face=sample.face,
        template=template,
        region=mask,
        stable=stable,
        subjects=_build_subject_table(study, design.subjects, scores),
        scans=_join_results(study.table, scan_scores.join(scan_components)),
        classes=pd.Series(design.class_codes).map(dict(enumerate(design.contrast or ()))),
        scores=score_summary,
        subject_distances=name_column.join(distances),
        scan_distances=study.table[["file", "subject"]].join(scan_distances),
        distances=distance_summary,
        dimorphism=compare_classes(fit),
        asymmetry=asymmetry and asymmetry.summary,
        asymmetry_map=asymmetry and asymmetry.map,
        components=name_column.join(components),
        explained=explained,
        loadings=loadings,
        unmodelled=pd.DataFrame({"name": names[design.reasons.index], "reason": design.reasons}),
        excluded=study.excluded,
        warnings=study.warnings,
        findings=list(study.findings),
        scan_folder=study.scan_folder,
        inputs=study.inputs,
        composites={},
        methods=describe_methods(study, design, n_permutations, superimposition),
    )
    if color:
        analysis.composites.update(compute_composites(study, analysis, n_jobs, progress))
    return remove_size(analysis) if study.shape_only else analysis


def check_model(
    study: Study, formula: str, contrast: Sequence | None, at: Mapping | None = None
) -> AuditScope:
    """Validate the arguments without reading any scan, and return what to audit."""
    placeholder_sizes = np.random.default_rng(0).uniform(50, 60, len(study.scans))
    design = Design(study, formula, contrast, placeholder_sizes)
    choose_values(design, at)
    columns = design.formula.columns
    if SIZE in columns and study.shape_only:
        raise ValueError(
            f"With shape_only=True (--shape-only), {SIZE} is not measured. Remove that term."
        )
    if SIZE in columns and SIZE in study.table:
        raise ValueError(
            f"{SIZE!r} in a formula is the face's measured size, but the table also has a column "
            "of that name. Rename the column."
        )
    return design.audit_scope


def _superimpose_study(
    study: Study,
    formula: str,
    contrast: Sequence | None,
    region: np.ndarray,
    fixed: np.ndarray | None,
) -> tuple[Design, Sample, np.ndarray, np.ndarray | None]:
    """Return the design, the shapes, each scan's scale over its shape's, and the stable mask."""
    meshes, measured, template = study.meshes, study.measured, study.template
    subjects, weights = pd.factorize(study.subjects)[0], compute_weights(template, measured, region)
    basis = region if fixed is None else fixed
    aligned, face = superimpose_scans(meshes, subjects, template, measured, basis)
    sizes = compute_scales(meshes, face, weights, measured) * centroid_size(face, weights)
    design, stable = Design(study, formula, contrast, sizes), None
    if design.within_terms and fixed is None:
        stable = superimpose_visits(aligned, subjects, template, measured, region)
    scales = centroid_size(meshes, weights) / centroid_size(aligned, weights)
    sample = build_sample(aligned, face, sizes, measured, region, design, template)
    return design, sample, scales, stable


def _compute_scores(
    design: Design, sample: Sample, asymmetry: Asymmetry | None, n_jobs: int | None
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Return each scan's and each subject's size and scores, and their summary."""
    per_scan = pd.DataFrame({SIZE: sample.scans.sizes} | dict.fromkeys(SCORES, np.nan))
    if design.contrast:
        per_scan[list(SCORES)] = score_scans(sample, design, n_jobs)
    per_subject = design.average_scans(per_scan)
    # These two are norms, and the norm of a subject's mean is not the mean of the scans' norms.
    norms = {
        "distinctiveness_mm": compute_distinctiveness(sample, design),
        "asymmetry_mm": asymmetry[:2] if asymmetry else (np.nan, np.nan),
    }
    for name, pair in norms.items():
        per_scan[name], per_subject[name] = pair
    summary = summarise_measures(design, per_subject.dropna(axis=1), per_scan, SCORES)
    if design.contrast:
        # Cross-validated scores are not independent, so the interval of d would be too narrow.
        summary.loc[summary["measure"].isin(SCORES), ["d_low", "d_high"]] = np.nan
    return per_scan, per_subject, summary


def _build_subject_table(study: Study, subjects: np.ndarray, scores: pd.DataFrame) -> pd.DataFrame:
    labels = describe_subjects(study.table, subjects)
    labels.insert(0, "subject", labels.pop("subject"))
    return _join_results(labels, pd.DataFrame({"n_scans": np.bincount(subjects)}).join(scores))


def _join_results(labels: pd.DataFrame, results: pd.DataFrame) -> pd.DataFrame:
    # The table may be a previous subjects.csv, whose clashing columns are preserved with a suffix.
    return labels.merge(results, left_index=True, right_index=True, suffixes=("_in_table", ""))


def _get_components(
    sample: Sample, n_components: int
) -> tuple[pd.DataFrame, pd.DataFrame, pd.Series, np.ndarray]:
    """Return the scans' and subjects' scores in mm rms, the variance ratios, and the loadings."""
    shapes, axes = sample.subject_means, sample.axes[:n_components]
    names, root = [f"PC{k + 1}" for k in range(len(axes))], np.sqrt(shapes.region.sum())
    per_scan, per_subject = (
        pd.DataFrame(rows.components[:, :n_components] / root, columns=names)
        for rows in (sample.scans, shapes)
    )
    total = sum_squares(shapes.displacements)[shapes.region].sum(axis=1).mean()
    loadings = np.zeros((len(axes), *sample.face.shape), np.float32)
    loadings[:, shapes.region] = root * axes.reshape(len(axes), -1, 3)
    return per_scan, per_subject, np.square(per_subject).sum() / total, loadings
