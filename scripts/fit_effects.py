"""Fit the effects of sex and age to composite faces, and write skdsf/datasets/effects.csv.

    python scripts/fit_effects.py DIRECTORY

DIRECTORY holds the twelve composites of Iris Holzleitner's facefuns, as PLY meshes in mm that share
their vertices. Each is named by its sex and the start of its age band, such as f18.ply.
"""

import sys
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

import skdsf.datasets
from skdsf.geometry import procrustes_mean, superimpose
from skdsf.io import read_scan
from skdsf.surface import Scan, build_mean_mesh, face_template, register_face

N_SITES = 200  # on one half of the face, about 7 mm apart
HALF_BAND_YEARS = 4.5
MIRROR_SIGNS = np.array([-1, 1, 1])
HEADER = """Places on the left half of the parametric face, and how they move, in mm:
x, y, z; from the mean woman to the mean man of the same size; in ten years.
Fitted by scripts/fit_effects.py to the composite faces in facefuns
(Iris Holzleitner, MIT licence; KINSHIP project)."""


def fit_effects(paths: list[Path]) -> np.ndarray:
    """Return the effects of sex and of ten years at the template's vertices, made symmetric."""
    scans, template = [read_scan(path) for path in paths], face_template()
    mean = np.mean([scan.vertices for scan in scans], axis=0)
    mesh = register_face(Scan(mean, scans[0].triangles))
    # The composites' own vertices correspond, so the registration only chooses among them.
    nearest = KDTree(mean).query(mesh.vertices, 4)[1]
    faces = np.array([mesh.frame.to_face(scan.vertices[nearest].mean(axis=1)) for scan in scans])
    shapes = superimpose(faces, procrustes_mean(faces)).reshape(len(faces), -1)
    design = [(p.stem[0] == "m", (int(p.stem[1:]) + HALF_BAND_YEARS) / 10, 1) for p in paths]
    effects = np.linalg.lstsq(np.array(design), shapes)[0][:2].reshape(2, -1, 3)
    return (effects + effects[:, template.mirror] * MIRROR_SIGNS) / 2


def sample_farthest_points(points: np.ndarray) -> list[int]:
    """Return the indices of `N_SITES` points, each the furthest from those before it."""
    indices, distances = [], np.full(len(points), np.inf)
    for _ in range(N_SITES):
        indices.append(int(distances.argmax()))
        distances = np.minimum(distances, np.linalg.norm(points - points[indices[-1]], axis=1))
    return indices


if __name__ == "__main__":
    sex, age = fit_effects(sorted(Path(sys.argv[1]).glob("*.ply")))
    sites = register_face(Scan(*build_mean_mesh(40_000))).vertices
    rows = np.hstack([sites, sex, age])[sites[:, 0] > 2]
    output_path = Path(skdsf.datasets.__file__).with_name("effects.csv")
    np.savetxt(output_path, rows[sample_farthest_points(rows[:, :3])], "%.2f", ",", header=HEADER)
