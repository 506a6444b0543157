import gzip
import runpy
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.interpolate import griddata

from skdsf.datasets import make_faces

SCRIPT = Path(__file__).parents[2] / "examples" / "reproduce_frgc.py"


def write_range_image(path, points):
    """Save the front of a face as FRGC does: flags, then x, y and z, from the top row down."""
    y, x = np.mgrid[110:-110:-1.5, -90:90:1.5]
    z = griddata(points[:, :2], points[:, 2] - 1500, (x, y))
    valid = np.isfinite(z)
    with gzip.open(path, "wt", compresslevel=1) as file:
        file.write(f"{len(x)} rows\n{x.shape[1]} columns\npixels (flag X Y Z):\n")
        np.savetxt(file, valid.reshape(1, -1), "%d")
        np.savetxt(file, np.where(valid, [x, y, z], -999999).reshape(3, -1), "%.6f")


@pytest.mark.compiled
def test_script_writes_tables_and_figures_for_simulated_data(tmp_path, monkeypatch):
    faces = make_faces(6, 2, random_state=0, n_triangles=8000)
    for k, (scan, frame) in enumerate(zip(faces.scans, faces.frames, strict=True)):
        directory = tmp_path / "nd1" / ["Fall2003range", "Spring2004range"][k % 2]
        directory.mkdir(parents=True, exist_ok=True)
        name = f"0420{k // 2}d{[92, 452][k % 2]}.abs.gz"
        write_range_image(directory / name, frame.to_face(scan.vertices))
    (directory / "04200d10.abs.gz").write_bytes(b"damaged")
    labels = pd.DataFrame({"subject": [f"nd1S0420{k}" for k in range(6)], "sex": faces.sex[::2]})
    labels.to_csv(tmp_path / "sexes.csv", index=False)

    monkeypatch.chdir(tmp_path)
    command = "reproduce_frgc.py nd1 sexes.csv --out results --folds 2 --jobs 1"
    monkeypatch.setattr(sys, "argv", command.split())
    evaluations = runpy.run_path(str(SCRIPT))["results"].evaluations
    assert (evaluations["earliest"]["lopo"].n_scans, evaluations["all"]["lopo"].n_scans) == (6, 12)
    assert "[97.42%]" in Path("results/tables_nested.txt").read_text()
    assert "optimistic" in Path("results/tables_published.txt").read_text()
    assert pd.read_csv("results/excluded.csv")["kind"].tolist() == ["scan"]
    assert len(list(Path("results").glob("figures_*.png"))) == 2
    with pytest.raises(SystemExit):
        runpy.run_path(str(SCRIPT))
