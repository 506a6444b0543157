"""Fit the descriptors of expression, growth and identity, and write skdsf/study/descriptors.csv.

    python scripts/fit_descriptors.py DIRECTORY...

Each DIRECTORY holds scans of one population, and labels.csv with file, subject, expression and,
unless all are adults, age. A subject's first scan is neutral. The others have any expression;
"smile", "open_mouth" and "pout" name those at full intensity.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.linalg import eigh
from sklearn.linear_model import Ridge

import skdsf.study
from skdsf import FaceMeshExtractor
from skdsf.study._descriptors import EXPRESSIONS, N_POINTS, FacePoints
from skdsf.study._sizes import compute_growth
from skdsf.surface import face_template

N_IDENTITY_AXES = 24
NOISE_MM2 = 0.02  # the variance that is added to each height, as a regulariser
MAX_VARIANCE_RATIO = 8.0  # caps an axis's between-subject variance, so that none dominates
HEADER = """Weights of the heights at 400 points of the face mesh: scores of a smile, an open mouth,
a pout and growth, then 24 axes of identity. Fitted by scripts/fit_descriptors.py to simulated
faces from make_faces, GNM Head (Google, Apache-2.0), ICT FaceKit (USC, MIT) and MakeHuman (CC0)."""


def fit_descriptors(populations: list[tuple[np.ndarray, pd.DataFrame]]) -> np.ndarray:
    """Return Fisher's discriminants, from each population's meshes and labels."""
    neutrals, changes, expressions, all_heights, growth = [], [], [], [], []
    for meshes, table in populations:
        points = FacePoints(meshes, np.arange(len(meshes)), face_template())
        heights = pd.DataFrame(points.compute_shape_heights())
        is_repeat = table["subject"].duplicated()
        all_heights.append(heights)
        growth.append(compute_growth(table.reindex(columns=["age"])["age"]).fillna(0))
        neutrals.append(heights[~is_repeat])
        changes.append((heights - heights.groupby(table["subject"]).transform("first"))[is_repeat])
        expressions.append(table["expression"][is_repeat])
    noise = NOISE_MM2 * np.eye(N_POINTS)
    between = np.mean([heights.cov() for heights in neutrals], axis=0)
    within = np.mean([rows.T @ rows / len(rows) for rows in changes], axis=0)
    ratios, axes = eigh(between, within + noise)
    identity = (axes / np.sqrt(1 + ratios.clip(0) / MAX_VARIANCE_RATIO))[:, -N_IDENTITY_AXES:]

    between += np.cov([heights.mean() for heights in neutrals], rowvar=False, bias=True)
    scores = []
    for name in EXPRESSIONS:
        rows = pd.concat(changes)[pd.concat(expressions).to_numpy() == name]
        weights = np.linalg.solve(between + rows.cov() + noise, rows.mean())
        scores.append(weights / (weights @ rows.mean()))
    ridge = Ridge(NOISE_MM2 * sum(map(len, growth)), fit_intercept=False)
    ridge.fit(pd.concat(all_heights), pd.concat(growth))
    return np.column_stack([*scores, ridge.coef_, identity])


def write_descriptors(weights: np.ndarray) -> None:
    """Write `weights` into the package."""
    path = Path(skdsf.study.__file__).with_name("descriptors.csv")
    np.savetxt(path, weights, "%.3g", ",", header=HEADER)


if __name__ == "__main__":
    populations = []
    for directory in map(Path, sys.argv[1:]):
        table = pd.read_csv(directory / "labels.csv")
        paths = [directory / name for name in table["file"]]
        populations.append((FaceMeshExtractor(n_jobs=-1).transform(paths), table))
    write_descriptors(fit_descriptors(populations))
