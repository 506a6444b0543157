"""Size and shape analysis: whole-face tests compared with R's vegan, and scaling.

The comparison needs Rscript on the PATH, with vegan installed.
"""

import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from click.testing import CliRunner

import skdsf
from benchmarks.cohort import write_cohort
from benchmarks.harness import Row, measure_peak_mb, measure_time
from skdsf.cli import main
from skdsf.morphometrics._analyze import _superimpose_study
from skdsf.morphometrics._linear_model import Permutations
from skdsf.morphometrics._model_fit import ModelFit

N_SUBJECTS = 466
MODEL = "sex + age + size"
VEGAN = f"""
suppressMessages(library(vegan))
labels <- read.csv("labels.csv")
shapes <- matrix(readBin("shapes.bin", "double", 1e8), nrow(labels), byrow = TRUE)
time <- system.time(fit <- adonis2(dist(shapes) ~ {MODEL}, labels, 999, by = "margin"))
cat(format(c(time[["elapsed"]], unlist(fit[1:3, c("SumOfSqs", "R2", "F")])), digits = 15))
"""


class MeshStudy(skdsf.Study):
    """A study of meshes that are already registered."""

    meshes = measured = None
    warnings = pd.DataFrame(columns=["name", "reason"])

    def __init__(self, meshes: np.ndarray, measured: np.ndarray, table: pd.DataFrame) -> None:
        super().__init__([f"{row}.ply" for row in range(len(table))], table)
        self.meshes, self.measured = meshes, measured

    def check(self, *args, **options):
        return self


def interpolate_subjects(study: skdsf.Study, n_subjects: int) -> MeshStudy:
    """Return `n_subjects` synthetic subjects, each the mean of two meshes of `study` plus noise."""
    rng = np.random.default_rng(0)
    first, second = rng.integers(len(study.scans), size=(2, n_subjects))
    meshes = (study.meshes[first] + study.meshes[second]) / 2
    meshes += 0.1 * rng.standard_normal(meshes.shape, np.float32)
    table = study.table.iloc[first].assign(subject=range(n_subjects))
    return MeshStudy(meshes, study.measured[first], table)


def add_visits(study: MeshStudy) -> MeshStudy:
    """Return `study` at 0, 6 and 12 months, with new noise at each visit."""
    rows = np.arange(len(study.meshes)).repeat(3)
    meshes = study.meshes[rows]
    meshes += 0.1 * np.random.default_rng(1).standard_normal(meshes.shape, np.float32)
    table = study.table.iloc[rows].assign(month=np.tile([0, 6, 12], len(study.meshes)))
    return MeshStudy(meshes, study.measured[rows], table)


def compare_with_vegan(study: skdsf.Study, directory: Path) -> Row:
    whole_face = np.ones(study.meshes.shape[1], bool)
    superimpose = partial(_superimpose_study, study, MODEL, None, whole_face, None)

    def run_whole_face_tests() -> pd.DataFrame:
        return ModelFit(*superimpose()[:2], Permutations(999), {}).test_terms()

    row = Row(
        f"Procrustes and whole-face tests, {len(study.scans)} scans",
        measure_time(run_whole_face_tests),
    )
    if not shutil.which("Rscript"):
        return row._replace(note="R is not installed")
    shapes = superimpose()[1].subject_means
    shapes.coordinates.tofile(directory / "shapes.bin")
    study.table.assign(size=shapes.sizes).to_csv(directory / "labels.csv")
    output = subprocess.check_output(["Rscript", "-e", VEGAN], cwd=directory, text=True)
    seconds, *expected = map(float, output.split())
    actual = run_whole_face_tests()[["sum_of_squares", "r2", "f"]].to_numpy().T.ravel()
    note = f"sums of squares, R2 and F agree to {np.abs(actual / expected - 1).max():.0e}"
    return row._replace(reference="vegan: dist and adonis2", reference_seconds=seconds, note=note)


def run_benchmarks() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        scans, labels = directory / "scans", directory / "scans" / "labels.csv"
        write_cohort(scans, N_SUBJECTS, 1)
        arguments = [
            "analyze",
            scans,
            "--labels",
            labels,
            "--model",
            MODEL,
            "--out",
            directory / "out",
        ]

        def run_command() -> None:
            result = CliRunner().invoke(main, [*map(str, arguments), "--jobs", "1"])
            assert result.exit_code == 0, result.output

        yield Row(f"skdsf analyze, {N_SUBJECTS} scans", measure_time(run_command, 1, warm_up=False))
        study = skdsf.datasets.load_scans(scans, labels).check()
        yield compare_with_vegan(study, directory)
    for n_subjects in N_SUBJECTS // 10, N_SUBJECTS, 10 * N_SUBJECTS:
        call = partial(skdsf.analyze, interpolate_subjects(study, n_subjects), MODEL)
        seconds = measure_time(call, 1, warm_up=False)
        peak = measure_peak_mb(partial(call, n_permutations=32))
        yield Row(f"analyze, from the meshes of {n_subjects:,} subjects", seconds, peak_mb=peak)
    for n_subjects in N_SUBJECTS, 10 * N_SUBJECTS:
        visits = add_visits(interpolate_subjects(study, n_subjects))
        call = partial(skdsf.analyze, visits, "sex * month", n_jobs=2)
        name = f"analyze sex * month, {n_subjects:,} subjects with three visits, two threads"
        yield Row(name, measure_time(call, 1, warm_up=False))
