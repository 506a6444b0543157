import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from PIL import Image

from skdsf import RadialCurveExtractor, io
from skdsf.datasets import load_scans, make_faces

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The directory of reference data, which is not part of the project."""
    directory = Path(__file__).resolve().parents[2] / "shared"
    if not (directory / "data").is_dir():
        pytest.skip("the reference data is not beside the checkout")
    return directory


def pytest_runtest_setup(item):
    if os.environ.get("NUMBA_DISABLE_JIT") == "1" and item.get_closest_marker("compiled"):
        pytest.skip("too slow with the JIT off")


@pytest.fixture(scope="session")
def make_cohort():
    def make_cohort(n_subjects, n_scans, *, effect=0.5, noise=0.3, n_features=20, seed=0):
        """Return X, sex and subjects; a subject's scans differ only by `noise`."""
        rng = np.random.default_rng(seed)
        subjects = rng.permutation(np.repeat(np.arange(n_subjects), n_scans))
        identity = rng.normal(size=(n_subjects, n_features))
        identity[1::2] += effect
        X = identity[subjects] + rng.normal(0, noise, (len(subjects), n_features))
        return X, np.array(["F", "M"])[subjects % 2], subjects

    return make_cohort


@pytest.fixture(scope="session")
def draw_meshes():
    def draw_meshes(n_meshes, seed=0):
        """Return copies of the face template that differ by smooth waves, of about 1 mm rms."""
        from skdsf.surface import face_template

        face, rng = face_template().vertices, np.random.default_rng(seed)
        waves = np.sin(face @ rng.normal(0, 1 / 25, (3, 40)) + rng.uniform(0, 2 * np.pi, 40))
        return face + waves @ rng.normal(0, 0.15, (n_meshes, 40, 3))

    return draw_meshes


@pytest.fixture(scope="session")
def mesh_study():
    import pandas as pd

    from skdsf import Study

    class MeshStudy(Study):
        """A study whose meshes are given, so the ground truth is known and no scan is fitted."""

        meshes = measured = None
        warnings = pd.DataFrame(columns=["name", "reason"])

        def measure(self, *args, **options):
            return self

    def make_study(meshes, columns, measured=None, **options):
        table = pd.DataFrame({"subject": range(len(meshes))} | columns)
        study = MeshStudy([f"{k}.ply" for k in range(len(meshes))], table, **options)
        study.meshes = meshes.astype(np.float32)
        study.measured = np.ones(meshes.shape[:2], bool) if measured is None else measured
        return study

    return make_study


@pytest.fixture
def no_saved_figures(monkeypatch):
    """Write blank images instead of figures, which are slow to render."""

    def save_blank_image(figure, file, **options):
        if options.get("format") == "pdf":
            file.infodict()  # opens the document
        else:
            Image.new("RGB", (2, 2)).save(file, "png")

    monkeypatch.setattr("matplotlib.figure.Figure.savefig", save_blank_image)


@pytest.fixture(scope="session")
def faces():
    return make_faces(12, random_state=0)


@pytest.fixture(scope="session")
def curves(faces):
    curves = RadialCurveExtractor(24, 60).transform(faces.scans)
    curves.flags.writeable = False
    return curves


@pytest.fixture
def paths(faces, tmp_path):
    paths = [tmp_path / f"face{number}.ply" for number in range(len(faces.scans))]
    for path, scan in zip(paths, faces.scans, strict=True):
        io.write_mesh(path, scan)
    return paths


@pytest.fixture
def load(tmp_path):
    """Make empty scans and a table, and load them."""

    def load_study(
        table, files=("007.ply", "José M.obj", "b/c.abs.gz"), loader=load_scans, **options
    ):
        for name in files:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).touch()
        if isinstance(table, str | bytes):
            (tmp_path / "t.csv").write_bytes(table.encode() if isinstance(table, str) else table)
            table = tmp_path / "t.csv"
        return loader(tmp_path, *([] if table is None else [table]), **options)

    return load_study


@pytest.fixture
def make_table():
    """Return a factory of rows that identify their subject, with a sex effect of `signal`."""

    def make_table(n_subjects=40, repeats=3, signal=1.0, n_features=12, seed=0):
        rng = np.random.default_rng(seed)
        subjects = np.arange(n_subjects).repeat(repeats)
        male = rng.permutation(n_subjects) % 2
        centroids = rng.normal(size=(n_subjects, n_features))
        centroids[:, :4] += signal * male[:, None]
        X = centroids[subjects] + 0.2 * rng.normal(size=(len(subjects), n_features))
        return X, np.array(["F", "M"])[male[subjects]], subjects

    return make_table
