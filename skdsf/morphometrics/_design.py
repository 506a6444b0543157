"""The design of a formula for a study, with a hypothesis for each term.

There are two error strata, as in R's ``aov(y ~ ... + Error(subject))``. A term that varies within
subjects is fitted to contrasts among each subject's visits, and any other to the subjects' means.
"""

import re
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
from scipy import sparse

from skdsf.model_selection import TargetKind
from skdsf.morphometrics._encoding import Encoding, pool_columns
from skdsf.morphometrics._formula import parse_formula
from skdsf.morphometrics._linear_model import Hypothesis
from skdsf.morphometrics._maps import build_averaging_matrix
from skdsf.morphometrics._terms import Term
from skdsf.morphometrics._variables import MIN_CLASS_SIZE, SIZE, choose_classes, read_variable
from skdsf.morphometrics._visits import (
    aggregate_cells,
    assign_visits,
    build_contrast_matrix,
    classify_variation,
)
from skdsf.study import AuditScope, Study, is_age_column

MAX_COLUMNS = 200  # per term of the design matrix
_MIN_RESIDUAL_DF = 2  # the non-allometric comparison uses one for size
_IDENTIFIER = re.compile(r"(?i:subject|participant|patient|person|(?:.*[\W_])?id)|.*[a-z]I[dD]")


def fit_encoding(formula: str, table: pd.DataFrame) -> Encoding:
    """Return the encoding of `formula` for the rows of `table` that have no blank in it."""
    parsed = parse_formula(formula, table := table.rename(columns=str))
    values = {key: read_variable(variable, table) for key, variable in parsed.variables.items()}
    if (complete := pd.DataFrame(values).dropna()).empty:
        raise ValueError(f"No row has a value in all of {parsed.columns}.")
    return Encoding.from_values(parsed, complete)


class Design:
    """The design of formula `text` for a study, with the scans' `sizes` as its size column."""

    subjects: np.ndarray  # (n_scans,): each scan's subject index
    families: np.ndarray  # (n_subjects,): twins have the same code
    contrast: tuple[str, str] | None  # the negative and the positive class
    class_key: str | None  # the safe name of the contrasted variable, constant within subjects
    class_codes: np.ndarray  # (n_subjects,): 0 for the negative class, 1 for the positive, or NaN
    is_modelled: np.ndarray  # (n_subjects,): has a visit with no blank, and a contrasted class
    is_modelled_scan: np.ndarray  # (n_scans,): belongs to such a visit
    reasons: pd.Series  # the exclusion reason of each unmodelled subject, by subject index
    values: pd.DataFrame  # the modelled visits' variables, by the formula's safe names
    visit_subjects: np.ndarray  # the subject index of each row of `values`
    varying_keys: list[str]  # the variables that differ between a subject's visits
    within_terms: list[Term]  # the terms that are estimated within subjects
    pooling: sparse.csr_array  # (n_subjects, n_scans): averages scans by visit, then the visits
    changes: sparse.csr_array  # (n_changes, n_scans): contrasts among each subject's visits
    change_subjects: np.ndarray  # (n_changes,): each contrast's subject index
    subject_blocks: dict[Term, np.ndarray]  # each term's columns, pooled for every subject
    change_blocks: dict[Term, np.ndarray]  # and for every contrast
    hypotheses: dict[Term, Hypothesis]  # each term against all that do not contain it (type II)

    def __init__(self, study: Study, text: str, contrast: Sequence | None, sizes: np.ndarray):
        table = study.table.rename(columns=str).assign(**{SIZE: sizes})
        self.formula = parse_formula(text, table)
        self.subjects, names = pd.factorize(study.subjects)
        first_scans = np.unique(self.subjects, return_index=True)[1]
        self.families = pd.factorize(study.groups)[0][first_scans]
        values, visits, within_keys = self._read_visits(table, names, study.twins)
        subjects = self.subjects[np.unique(visits, return_index=True)[1]]
        reasons = self._choose_classes(values, subjects, contrast)

        is_used = (reasons == "").to_numpy()
        self.is_modelled = np.bincount(subjects, is_used) > 0
        self.is_modelled_scan = is_used[visits]
        self.reasons = reasons.groupby(subjects).first()[~self.is_modelled]
        self._modelled_names = frozenset(names[self.is_modelled])
        self.values, self.visit_subjects = values[is_used].reset_index(drop=True), subjects[is_used]
        self._check_classes()
        for key in self.factors:
            self.values[key] = self.values[key].cat.remove_unused_categories()
        self._check_variables()

        self.encoding = Encoding.from_values(self.formula, self.values)
        averaging = build_averaging_matrix(subjects, is_used | ~self.is_modelled[subjects])
        contrasts, self.change_subjects = build_contrast_matrix(subjects, is_used)
        by_visit, blocks = build_averaging_matrix(visits), self.encoding.build_blocks(values)
        self.pooling, self.changes = averaging @ by_visit, contrasts @ by_visit
        self.subject_blocks = {term: pool_columns(averaging, blocks[term]) for term in blocks}
        self.change_blocks = {term: pool_columns(contrasts, blocks[term]) for term in blocks}
        self.within_terms = [term for term in blocks if not within_keys.isdisjoint(term)]
        self.hypotheses = {term: self.build_hypothesis(term) for term in blocks}
        for term in blocks:
            self._check_hypothesis(term)

    def _read_visits(
        self, table: pd.DataFrame, names: np.ndarray, twins: str | None
    ) -> tuple[pd.DataFrame, np.ndarray, set[str]]:
        """Return each visit's values, each scan's visit, and the within-subject variables."""
        variables = self.formula.variables
        cells = {key: read_variable(variable, table) for key, variable in variables.items()}
        varies, is_within, size_keys = {}, {}, self.formula.get_keys(SIZE)
        for key, variable in variables.items():
            _check_identifier(cells[key], table["subject"], twins)
            varies[key], is_within[key] = classify_variation(
                variable, cells[key], self.subjects, names
            )
        # Size differs between any two scans, so it is averaged over the visits that others define.
        defining = [cells[key] for key in cells if varies[key] and key not in size_keys]
        self.varying_keys = [key for key in cells if varies[key] and defining]
        visits = assign_visits(self.subjects, defining)
        subjects = self.subjects[np.unique(visits, return_index=True)[1]]
        values = {
            key: aggregate_cells(cells[key], visits)
            if key in self.varying_keys
            else aggregate_cells(cells[key], self.subjects)[subjects].reset_index(drop=True)
            for key in cells
        }
        return pd.DataFrame(values), visits, {key for key in self.varying_keys if is_within[key]}

    def _choose_classes(
        self, values: pd.DataFrame, subjects: np.ndarray, contrast: Sequence | None
    ) -> pd.Series:
        """Restrict `values` to two classes, and return why each visit is excluded, or ""."""
        reasons = pd.Series("", index=values.index, dtype=object)
        for key, variable in self.formula.variables.items():
            reasons[values[key].isna()] = f"{variable.column} is blank"
        candidates = values.drop(columns=self.varying_keys) if contrast is None else values
        self.class_key, self.contrast = choose_classes(self.formula, candidates, contrast)
        self.class_codes = np.full(len(self.families), np.nan)
        if self.contrast:
            labels = values[self.class_key]
            values[self.class_key] = labels.cat.set_categories(self.contrast)
            codes = values[self.class_key].cat.codes.replace(-1, np.nan)
            for visit in np.flatnonzero(labels.notna() & codes.isna()):
                reasons[visit] = f"{self.class_column} is {labels[visit]}"
            if self.class_key in self.varying_keys:  # the contrast only selects and orders levels
                self.class_key = self.contrast = None
            else:
                self.class_codes[subjects] = codes
        return reasons

    @property
    def class_column(self) -> str | None:
        """The name of the column whose classes are contrasted."""
        return self.class_key and self.formula.variables[self.class_key].column

    @property
    def audit_scope(self) -> AuditScope:
        """The table's columns in the formula, and the modelled subjects."""
        kinds: dict[str, TargetKind] = {
            variable.column: "classes" if key in self.factors else "number"
            for key, variable in self.formula.variables.items()
            if variable.column != SIZE
        }
        return AuditScope(tuple(kinds.items()), self._modelled_names)

    @property
    def factors(self) -> list[str]:
        """The variables that are categorical."""
        return list(self.values.select_dtypes("category"))

    @property
    def modelled_codes(self) -> np.ndarray:
        """The class, 0 or 1, of each subject in the model."""
        return self.class_codes[self.is_modelled]

    @property
    def clusters(self) -> np.ndarray:
        """The family of each subject in the model."""
        return self.families[self.is_modelled]

    def build_matrix(self, terms: Iterable[Term], within: bool = False) -> np.ndarray:
        """Return the intercept and the columns of `terms`, for the rows of one stratum."""
        if within:
            intercept = np.zeros((len(self.change_subjects), 1))
            return np.hstack([intercept, *(self.change_blocks[term] for term in terms)])
        intercept = np.ones((len(self.is_modelled), 1))
        return np.hstack([intercept, *(self.subject_blocks[t] for t in terms)])[self.is_modelled]

    def build_hypothesis(self, term: Term, sizes: np.ndarray | None = None) -> Hypothesis:
        """Return the hypothesis of `term`, also adjusted for the `sizes` of its stratum's rows."""
        within, terms = term in self.within_terms, self.formula.terms
        nuisance = self.build_matrix((t for t in terms if not set(t) >= set(term)), within)
        return Hypothesis(
            self.build_matrix([term], within)[:, 1:],
            nuisance if sizes is None else np.column_stack([nuisance, sizes]),
            self.build_matrix((t for t in terms if set(t) > set(term)), within),
            self.families[self.change_subjects] if within else self.clusters,
        )

    def build_class_hypothesis(self, rows: np.ndarray) -> Hypothesis | None:
        """Return the adjusted class effect in modelled subjects `rows`, or None if untestable."""
        codes = self.modelled_codes[rows]
        if min(codes.sum(), (1 - codes).sum()) < MIN_CLASS_SIZE:
            return None
        covariates = self.build_matrix(self.covariates)[rows]
        hypothesis = Hypothesis(codes[:, None], covariates, clusters=self.clusters[rows])
        return hypothesis if hypothesis.df and hypothesis.residual_df else None

    def average_scans(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return each subject's mean of a table of scans, as `pooling` does, skipping blanks."""
        sums, weights = (self.pooling @ t.to_numpy(float) for t in (table.fillna(0), table.notna()))
        return pd.DataFrame(sums / np.where(weights > 0, weights, np.nan), columns=table.columns)

    @property
    def covariates(self) -> list[Term]:
        """The terms that involve neither the classes nor size."""
        variables = self.formula.variables
        excluded = {self.class_key, *(key for key in variables if variables[key].column == SIZE)}
        return [term for term in self.formula.terms if excluded.isdisjoint(term)]

    def _check_classes(self) -> None:
        for code, label in enumerate(self.contrast or ()):
            count = (self.modelled_codes == code).sum()
            if count < MIN_CLASS_SIZE:
                raise ValueError(
                    f"{self.class_column} {label!r} needs {MIN_CLASS_SIZE} subjects or more, and "
                    f"has {count}.{self.describe_exclusions()}"
                )

    def _check_variables(self) -> None:
        n_subjects = self.is_modelled.sum()
        for key, variable in self.formula.variables.items():
            count = self.values[key].nunique()
            if count < 2:
                raise ValueError(
                    f"{variable.column!r} is the same for all {n_subjects} subjects in the "
                    f"model. Remove it from the formula.{self.describe_exclusions()}"
                )
            if key in self.factors and count > max(len(self.values) / 2, 2):
                raise ValueError(
                    f"{variable.column!r} has {count} categories for {n_subjects} subjects. "
                    "Merge some, or store it as a number."
                )
        for term in self.formula.terms:
            n_cells = self.values[[key for key in term if key in self.factors]].nunique().prod()
            if n_cells > MAX_COLUMNS:
                raise ValueError(
                    f"{self.formula.format_term(term)} has {n_cells} categories, and at most "
                    f"{MAX_COLUMNS} are allowed. Merge some."
                )

    def describe_exclusions(self) -> str:
        """Return a sentence, with a leading space, that counts the unmodelled subjects, or ""."""
        counts = self.reasons.value_counts()
        causes = "; ".join(f"{count:,} because {reason}" for reason, count in counts.items())
        return f" Subjects excluded from the model: {causes}." if causes else ""

    def _check_hypothesis(self, term: Term) -> None:
        hypothesis, within = self.hypotheses[term], term in self.within_terms
        if hypothesis.residual_df < _MIN_RESIDUAL_DF:
            rows = "repeat visits" if within else "subjects"
            raise ValueError(
                f"{len(hypothesis.basis)} {rows} are too few for this formula. Use fewer terms, or "
                f"add {rows}.{self.describe_exclusions()}"
            )
        if hypothesis.df == 0:
            tested = self.build_matrix([term], within)[:, 1:]
            others = [other for other in self.formula.terms if not set(other) >= set(term)]
            for other in list(others):  # reduce to a minimal collinear set
                rest = [remaining for remaining in others if remaining != other]
                if Hypothesis(tested, self.build_matrix(rest, within)).df == 0:
                    others = rest
            causes = " and ".join(map(self.formula.format_term, others)) or "a constant"
            advice = ", or give it its value at the first visit" if within else ""
            raise ValueError(
                f"The terms are collinear{' within subjects' if within else ''}: "
                f"{self.formula.format_term(term)} is determined by {causes}, so their effects "
                f"cannot be separated. Remove one from the formula{advice}."
            )


def _check_identifier(cells: pd.Series, subjects: pd.Series, twins: str | None) -> None:
    """Raise if `cells` identifies subjects, or numbers families."""
    is_identifier = cells.name == "subject"
    if cells.dtype == float and not is_age_column(cells.name):
        n_pairs = len(pd.concat([cells, subjects], axis=1).drop_duplicates())
        is_one_to_one = n_pairs == cells.nunique() == subjects.nunique()
        is_identifier |= cells.name == twins
        is_identifier |= is_one_to_one and bool(_IDENTIFIER.fullmatch(cells.name))
        is_identifier |= cells.equals(pd.to_numeric(subjects, errors="coerce").astype(float))
    if is_identifier:
        raise ValueError(
            f"{cells.name!r} identifies subjects or families, so it is not a term. Remove it: a "
            "term that varies within subjects is estimated within them, and twins are clusters."
        )
