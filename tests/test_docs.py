"""The documentation's Python snippets run as written, each page's in order."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
import pytest

from skdsf.datasets import make_faces
from skdsf.io import write_mesh

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def study_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("study")
    (directory / "scans").mkdir()
    faces = make_faces(20, 2, random_state=0, n_triangles=5000)
    files = [f"{scan.name}.ply" for scan in faces.scans]
    for file, scan in zip(files, faces.scans, strict=True):
        write_mesh(directory / "scans" / file, scan)
    write_mesh(directory / "new.ply", faces.scans[0])
    table = {"file": files, "subject": faces.subjects, "sex": faces.sex}
    table["age"] = 20 + faces.subjects
    pd.DataFrame(table).to_csv(directory / "labels.csv", index=False)
    return directory


@pytest.mark.compiled
@pytest.mark.parametrize(
    ("page", "assertion"),
    [
        ("README.md", "len(scores) == 60 and scores.mean() > 0.5"),
        (
            "docs/getting-started.md",
            "result.accuracy == (result.predictions['predicted'] == study.table['sex']).mean()",
        ),
        ("docs/study.md", "scan.frame is frame"),
        ("docs/evaluation.md", "baseline.n_scans == 40"),
        ("docs/analysis.md", "analysis.dimorphism.size.ratio > 1 and effect.n_subjects == 20"),
        ("docs/growth.md", "face.shape == (5941, 3) and len(curve) > 10"),
        ("docs/individual.md", "norms.n_subjects_ == 20"),
        ("docs/morphs.md", "len(masculine.vertices) == len(feminine.vertices) > 2000"),
        ("docs/mesh.md", "mesh.residual < 0.3"),
        ("docs/templates.md", "len(corrected.landmarks) == 38"),
        ("docs/exports.md", "len(study.scans) == 40"),
        ("docs/models.md", "model.classes_.tolist() == ['F', 'M']"),
    ],
)
@pytest.mark.usefixtures("no_saved_figures")
def test_page_snippets_run(page, assertion, study_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path if page == "README.md" else study_directory)  # it writes its own
    plt.switch_backend("agg")
    namespace = {}
    for snippet in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL):
        exec(snippet, namespace)
    plt.close("all")
    assert eval(assertion, namespace)
