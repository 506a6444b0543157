"""A design fitted to a sample: the tests and maps of its terms, and its coefficients."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from tqdm.auto import tqdm

from skdsf.morphometrics._design import Design
from skdsf.morphometrics._linear_model import Contrast, Hypothesis, Permutations
from skdsf.morphometrics._maps import MIN_COVERAGE, map_term, project_on_normals
from skdsf.morphometrics._model import Effect, ShapeModel
from skdsf.morphometrics._precision import combine_rows, sum_squares
from skdsf.morphometrics._shapes import Sample, Shapes, select_region
from skdsf.morphometrics._terms import Term
from skdsf.morphometrics._variables import SIZE

_TERM_COLUMNS = ["term", "df", "r2", "f", "p", "sum_of_squares", "residual_df", "stratum"]
_REGION_COLUMNS = ["term", "region", "r2", "significant"]
_RANK_TOLERANCE = 1e-8  # relative, for columns that are scaled to a maximum of 1
_ALPHA = 0.05


class Stratum(NamedTuple):
    """The rows between or within subjects, and how they are resampled."""

    shapes: Shapes
    heights: np.ndarray  # from project_on_normals
    permutations: Permutations


class ModelFit:
    """The linear model of `design` for `sample`. `chosen_values` are each number's mapped values.

    The rows of the whole model are the modelled subjects' means and then their changes.
    """

    def __init__(
        self,
        design: Design,
        sample: Sample,
        permutations: Permutations,
        chosen_values: dict[str, np.ndarray],
    ) -> None:
        self.design, self.sample, self.chosen_values = design, sample, chosen_values
        means = sample.subject_means.select_rows(design.is_modelled)
        self.between = self._build_stratum(means, permutations)
        self.pooling, self.clusters = design.pooling[design.is_modelled], design.clusters
        self.matrix = design.build_matrix(design.formula.terms)
        if sample.changes:
            # Subjects with the same visits have the same design, so exchanging them tests nothing.
            self.within = self._build_stratum(sample.changes, replace(permutations, paired=True))
            self.pooling = sparse.vstack([self.pooling, design.changes])
            self.clusters = np.r_[self.clusters, design.families[design.change_subjects]]
            self.matrix = np.vstack([self.matrix, design.build_matrix(design.formula.terms, True)])
        self.clusters = np.unique(self.clusters, return_inverse=True)[1]
        self.solver = self.build_solver(design.formula.terms)
        scans = sample.scans.coordinates
        self.coefficients = (self.solver @ self.pooling).astype(scans.dtype) @ scans
        # Size is not a predictor of itself.
        self.size_solver = self.build_solver(
            [term for term in design.formula.terms if SIZE not in design.formula.get_columns(term)]
        )
        self.inestimable = (np.eye(len(self.solver)) - self.solver @ self.matrix) / self._scales

    def _build_stratum(self, shapes: Shapes, permutations: Permutations) -> Stratum:
        heights = project_on_normals(shapes.displacements, self.sample.face, self.sample.template)
        return Stratum(shapes, heights, permutations)

    def get_stratum(self, term: Term) -> Stratum:
        """Return the rows that `term` is estimated from."""
        return self.within if term in self.design.within_terms else self.between

    @property
    def _scales(self) -> np.ndarray:
        return np.where(self.matrix.any(axis=0), np.abs(self.matrix).max(axis=0), 1)

    def build_solver(self, terms: list[Term]) -> np.ndarray:
        """Return the (n_columns, n_rows) matrix from values to the coefficients of `terms`.

        Within-subject terms are fitted to the changes, and the others to what those leave of the
        subjects' means. The coefficients of the formula's other terms are zero.
        """
        design, matrix, n = self.design, self.matrix / self._scales, len(self.between.heights)
        owners = [t for t, block in design.subject_blocks.items() for _ in range(block.shape[1])]
        is_used = np.array([True, *(term in terms for term in owners)])
        is_within = np.array([False, *(term in design.within_terms for term in owners)])
        is_within &= matrix[n:].any(axis=0)
        solver = np.zeros(matrix.T.shape)
        if is_within.any():
            solver[:, n:] = (
                np.linalg.pinv(matrix[n:] * is_used, _RANK_TOLERANCE) * is_within[:, None]
            )
        inverse = np.linalg.pinv(matrix[:n] * (is_used & ~is_within), _RANK_TOLERANCE)
        solver -= inverse @ matrix[:n] @ solver
        solver[:, :n] = inverse
        return solver / self._scales[:, None]

    def build_contrast(self, combination: np.ndarray, solver: np.ndarray) -> Contrast:
        """Return a linear `combination` of the coefficients that `solver` gives."""
        return Contrast(combination @ solver, self.matrix, solver.T, self.clusters)

    def map_effect(self, effect: Hypothesis | Contrast, stratum: Stratum) -> pd.DataFrame:
        """Return the map of an effect on the rows of `stratum`."""
        shapes, heights, permutations = stratum
        return map_term(effect, self.sample.face, heights, shapes.coverage, permutations)

    def map_terms(self, progress: bool) -> dict[str, pd.DataFrame]:
        """Return each term's map, by name."""
        items = tqdm(self.design.hypotheses.items(), "Maps", disable=not progress)
        format_term = self.design.formula.format_term
        return {format_term(t): self.map_effect(h, self.get_stratum(t)) for t, h in items}

    def test_terms(self) -> pd.DataFrame:
        """Return each term's fraction of its stratum's variance, and its whole-face test."""
        design, rows = self.design, []
        for term, hypothesis in design.hypotheses.items():
            shapes, _, permutations = self.get_stratum(term)
            table = select_region(shapes.coordinates, shapes.region)
            explained, residual = hypothesis.compute_sums_of_squares(table)
            df, residual_df = hypothesis.df, hypothesis.residual_df
            f = (explained / df) / max(residual / residual_df, np.finfo(float).tiny)
            r2 = explained / self._compute_totals(term)[shapes.region].sum()
            p = permutations.test_global(hypothesis, shapes.components)
            stratum = "within" if term in design.within_terms else "between"
            if stratum == "between" and design.within_terms:  # each mean stands for its visits
                explained *= len(design.values) / len(table)
            name = design.formula.format_term(term)
            rows.append((name, df, r2, f, p, explained, residual_df, stratum))
        return pd.DataFrame(rows, columns=_TERM_COLUMNS)

    def compute_r2(
        self, regions: dict[str, np.ndarray], maps: dict[str, pd.DataFrame]
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Return each term's R2 at each vertex, and in each of `regions`."""
        columns, rows = {}, []
        for (name, table), (term, hypothesis) in zip(
            maps.items(), self.design.hypotheses.items(), strict=True
        ):
            shapes, totals = self.get_stratum(term).shapes, self._compute_totals(term)
            fitted = combine_rows(hypothesis.basis[:, : hypothesis.df].T, shapes.coordinates)
            explained = np.square(fitted).reshape(hypothesis.df, -1, 3).sum(axis=(0, 2))
            columns[name] = explained / np.where(shapes.region & (totals > 0), totals, np.nan)
            for region, mask in regions.items():
                if (mask := mask & shapes.region).any():
                    r2 = explained[mask].sum() / totals[mask].sum()
                    rows.append((name, region, r2, (table["p"][mask] <= _ALPHA).mean()))
        return pd.DataFrame(columns), pd.DataFrame(rows, columns=_REGION_COLUMNS)

    def _compute_totals(self, term: Term) -> np.ndarray:
        """Return each vertex's total sum of squares in the stratum of `term`."""
        table = self.get_stratum(term).shapes.coordinates
        totals = sum_squares(table)
        if term not in self.design.within_terms:
            totals -= len(table) * np.square(table.mean(axis=0, dtype=float))
        return totals.reshape(-1, 3).sum(axis=1)

    @property
    def visit_weights(self) -> np.ndarray:
        """The weight of each row of ``design.values`` in an average over subjects."""
        subjects = self.design.visit_subjects
        return 1 / np.bincount(subjects)[subjects] / len(self.between.heights)

    def build_model(self, effects: dict[str, Effect], scales: np.ndarray) -> ShapeModel:
        """Return the model. `scales` holds each scan's size over that of its superimposed shape."""
        sample, scans = self.sample, self.sample.scans
        coefficients = self.coefficients.reshape(len(self.solver), -1, 3).copy()
        coefficients[0] += sample.mean - sample.face
        return ShapeModel(
            template=sample.template,
            face=sample.face,
            measured=self.between.shapes.coverage.mean(axis=0) >= MIN_COVERAGE,
            effects=effects,
            encoding=self.design.encoding,
            coefficients=coefficients,
            scale_coefficients=self.size_solver @ self.pooling @ np.log(scales),
            inestimable=self.inestimable,
            values=self.design.values,
            weights=self.visit_weights,
            mean_size=float(np.mean(scans.sizes / scales)),
        )
