"""How often honest studies are stopped, and how often a planted fault is detected.

    python -m benchmarks.outliers [DIRECTORY] [--studies 100]

DIRECTORY contains a pool of scans, some of them repeats, and labels.csv with file, subject and
expression, and optionally sex and age. A subject's first scan is neutral. Without it, the faces are
simulated by make_faces. Studies are resampled from the pool, and get every check of `Study.check`.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import skdsf
from skdsf.model_selection import find_lookalikes
from skdsf.study import AuditScope, measure_quality
from skdsf.study._descriptors import FacePoints
from skdsf.study._findings import Audit, Findings
from skdsf.study._repeats import find_repeated_captures
from skdsf.surface import face_template

SIZES = (12, 24, 40, 100, 200, 1000)


def draw_covariates(n: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
    return {
        "income": rng.lognormal(10.5, 1.0, n).round(-2),
        "bmi": (15 + rng.lognormal(2.3, 0.45, n)).round(1),
        "visits": rng.negative_binomial(1, 0.25, n),
        "pack_years": (rng.random(n) < 0.4) * rng.gamma(1, 15, n).round(1),
    }


class Pool:
    """Measured scans, from which studies are drawn."""

    def __init__(self, meshes: np.ndarray, quality: pd.DataFrame, table: pd.DataFrame) -> None:
        self.points = FacePoints(meshes, np.arange(len(meshes)), face_template())
        self.quality = quality
        self.table = table.dropna(axis=1).assign(subject=pd.factorize(table["subject"])[0])
        self.table = self.table.loc[:, self.table.nunique() > 1]
        self.first_rows = np.flatnonzero(~self.table["subject"].duplicated())

    def draw_table(self, n_subjects: int, rng: np.random.Generator) -> pd.DataFrame:
        """Return all the scans of random subjects, indexed by their rows in the pool."""
        subjects = rng.choice(len(self.first_rows), n_subjects, replace=False)
        covariates = pd.DataFrame(draw_covariates(n_subjects, rng), subjects)
        covariates["group"] = np.resize(["case", "control"], n_subjects)
        return self.table.join(covariates, on="subject", how="inner")

    def run_audit(self, table: pd.DataFrame, names: list[str], scale: float = 1.0) -> Findings:
        """Audit the columns `names`, with the first scan's size multiplied by `scale`."""
        rows, table = table.index.to_numpy(), table.reset_index(drop=True)
        quality = self.quality.iloc[rows].reset_index(drop=True)
        quality.loc[0, "size"] *= scale
        kinds = [(name, "classes" if name in ("sex", "group") else "number") for name in names]
        audit = Audit(quality, self.points.select_rows(rows))
        return audit.get_findings(table, table["subject"].to_numpy(), AuditScope(tuple(kinds)))

    def iter_false_positives(self, table: pd.DataFrame) -> Iterator[tuple[str, bool]]:
        rows, subjects = table.index.to_numpy(), table["subject"].to_numpy()
        names = table.columns.intersection(["sex", "age", "income", "bmi", "visits", "pack_years"])
        outliers, confounds, _ = self.run_audit(table, list(names))
        points = self.points.select_rows(rows)
        causes = {
            "scale": any("mm per unit" in outlier.reason for outlier in outliers),
            "repeat": any("same person" in outlier.reason for outlier in outliers),
            "cell": any(":" in outlier.name for outlier in outliers),
            "confound": bool(confounds),
            "lookalike": bool(find_lookalikes(points.compute_heights(), subjects)),
        }
        yield "stopped", any(causes.values())
        yield from ((f"stopped for {cause}", is_stopped) for cause, is_stopped in causes.items())
        quality = self.quality.iloc[rows].reset_index(drop=True)
        yield "repeats merged", bool(find_repeated_captures(points, quality, subjects))
        if "age" in table and table["age"].min() < 18:
            outliers = self.run_audit(table.drop(columns="age"), []).outliers
            yield "stopped without ages", bool(outliers)

    def iter_detections(
        self, table: pd.DataFrame, rng: np.random.Generator
    ) -> Iterator[tuple[str, bool]]:
        def is_named(table: pd.DataFrame, names: list[str], scale: float = 1.0) -> bool:
            name = ":".join([table["file"].iloc[0], *names])
            return any(o.is_confirmed([name]) for o in self.run_audit(table, names, scale).outliers)

        table = table.sample(frac=1, random_state=rng)
        for scale in 0.72, 0.8, 1.25:
            yield f"detected scale {scale}", is_named(table, [], scale)
        if "age" in table and table["age"].iloc[0] >= 18:
            yield "detected scale 0.72 without ages", is_named(table.drop(columns="age"), [], 0.72)
        for name, value in ("age", 190), ("age", 1987), ("bmi", 250):
            if name in table:
                edited = table.astype({name: float})
                edited.loc[edited.index[0], name] = value
                yield f"detected {name} {value}", is_named(edited, [name])
        edited = table.iloc[:1]
        others = table[table["subject"] != edited["subject"].iloc[0]]
        labels = others.iloc[0].drop("file").to_dict()
        yield "detected other person", is_named(pd.concat([edited.assign(**labels), others]), [])

        smiles = self.table.query("expression == 'smile'").drop_duplicates("subject")
        neutral = self.table.iloc[self.first_rows].query("subject not in @smiles.subject")
        if (n := table["subject"].nunique() // 2) <= min(len(smiles), len(neutral)):
            groups = [rows.sample(n, random_state=rng) for rows in (smiles, neutral)]
            edited = pd.concat(groups).drop(columns="expression").assign(group=np.repeat([0, 1], n))
            yield "detected smiling class", bool(self.run_audit(edited, ["group"]).confounds)


def measure_rates(pool: Pool, n_studies: int, seed: int = 0) -> pd.DataFrame:
    """Return the number of studies with each outcome, for each number of subjects."""
    rng, results = np.random.default_rng(seed), []
    for size in np.unique(np.minimum(SIZES, len(pool.first_rows))):
        for index in range(n_studies if size < 100 else n_studies // 4):
            table = pool.draw_table(size, rng)
            results += [(size, *outcome) for outcome in pool.iter_false_positives(table)]
            if index % 2:
                results += [(size, *outcome) for outcome in pool.iter_detections(table, rng)]
    table = pd.DataFrame(results, columns=["subjects", "outcome", "is_flagged"])
    counts = table.groupby(["outcome", "subjects"])["is_flagged"]
    return counts.apply(lambda flags: f"{flags.sum()} of {len(flags)}").unstack(fill_value="")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directory", type=Path, nargs="?")
    parser.add_argument(
        "--studies", type=int, default=100, help="a quarter of it from 100 subjects"
    )
    args = parser.parse_args()
    if args.directory is None:
        faces = skdsf.datasets.make_faces(200, 2, random_state=0)
        scans, table = (
            faces.scans,
            pd.DataFrame({k: faces[k] for k in ("sex", "age", "expression")}),
        )
        table = table.assign(subject=faces.subjects, file=[scan.name for scan in scans])
    else:
        table = pd.read_csv(args.directory / "labels.csv")
        table = table.filter(["file", "subject", "sex", "age", "expression"])
        scans = [args.directory / name for name in table["file"]]
    extractor = skdsf.FaceMeshExtractor(n_jobs=-1)
    quality, inspection = measure_quality(scans, list(table["file"]), extractor, progress=True)
    is_usable = (quality["verdict"] != "refused").to_numpy()
    quality, table = (rows[is_usable].reset_index(drop=True) for rows in (quality, table))
    pool = Pool(inspection.meshes[is_usable], quality, table)
    print(measure_rates(pool, args.studies).to_string())


if __name__ == "__main__":
    main()
