"""One person: assessing a scan, measuring a change, and the memory that norms need."""

import tempfile
from collections.abc import Iterator

import numpy as np
import pandas as pd

import skdsf
from benchmarks.harness import Row, measure_peak_mb, measure_time
from skdsf.surface import downsample_surface

N_SCANS, N_MESHES = 40, 5000
FORMULA = "sex + spline(age, 3)"


def draw_meshes(study: skdsf.Study, n_meshes: int) -> skdsf.Study:
    """Return a study of meshes with the mean and covariance of those of `study`, plus noise."""
    rng, mean = np.random.default_rng(0), study.meshes.mean(axis=0)
    weights = rng.standard_normal((n_meshes, len(study.meshes)), np.float32)
    meshes = np.tensordot(weights / len(study.meshes) ** 0.5, study.meshes - mean, 1)
    for mesh in meshes:
        mesh += mean + 0.05 * rng.standard_normal(mean.shape, np.float32)
    columns = {"sex": rng.choice(["F", "M"], n_meshes), "age": rng.uniform(20, 60, n_meshes)}
    table = pd.DataFrame({"subject": range(n_meshes)} | columns)
    return skdsf.Study.from_meshes(meshes, study.template.triangles, table)


def run_benchmarks() -> Iterator[Row]:
    faces = skdsf.datasets.make_faces(N_SCANS, random_state=0)
    table = pd.DataFrame({"subject": faces.subjects, "sex": faces.sex, "age": faces.age})
    study = skdsf.Study(faces.scans, table).check()
    norms, people = skdsf.NormativeModel(FORMULA).fit(study), table.assign(scan=faces.scans)
    note = "registration is cached"
    yield Row("Assess one scan", measure_time(lambda: norms.assess(people[:1])), note=note)
    seconds = measure_time(lambda: norms.assess(people), 2) / N_SCANS
    yield Row(f"Assess a scan in a batch of {N_SCANS}", seconds, note=note)

    before, frame = faces.scans[0], faces.frames[0]
    points = frame.to_face(before.vertices)
    points[:, 2] += 4 * np.exp(-np.square(points - [35, -10, -30]).sum(axis=1) / 300)
    after = skdsf.Scan(points, before.triangles)
    sampling = 2 * measure_time(lambda: downsample_surface(points, before.triangles))
    seconds = measure_time(lambda: skdsf.measure_change(before, after)) + sampling
    yield Row(f"Change, {len(before.triangles):,} triangles", seconds, note=note)

    durations, model = [], skdsf.NormativeModel(FORMULA)

    def fit_and_save() -> None:
        reference = draw_meshes(study, N_MESHES)
        durations.append(measure_time(lambda: model.fit(reference), 1, warm_up=False))
        with tempfile.TemporaryDirectory() as directory:
            skdsf.save_model(model, f"{directory}/norms.skdsf")

    peak = measure_peak_mb(fit_and_save)
    note = "with the meshes and the study's checks"
    yield Row(f"Norms from {N_MESHES:,} meshes", durations[0], peak_mb=peak, note=note)
