"""Write simulated scans and their labels.csv, for the benchmarks that take a directory.

python -m benchmarks.cohort FOLDER --subjects 466 --scans-per-subject 3
"""

import argparse
from pathlib import Path

import pandas as pd

from skdsf.datasets import make_faces
from skdsf.io import write_mesh


def write_cohort(
    directory: Path,
    n_subjects: int,
    scans_per_subject: int,
    seed: int = 0,
    n_triangles: int = 20_000,
) -> None:
    faces = make_faces(n_subjects, scans_per_subject, seed, n_triangles=n_triangles)
    files = [f"{scan.name}.ply" for scan in faces.scans]
    directory.mkdir(parents=True, exist_ok=True)
    for file, scan in zip(files, faces.scans, strict=True):
        write_mesh(directory / file, scan)
    labels = {"file": files, "subject": faces.subjects, "sex": faces.sex, "age": faces.age}
    labels["expression"] = faces.expression
    pd.DataFrame(labels).to_csv(directory / "labels.csv", index=False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directory", metavar="FOLDER", type=Path)
    parser.add_argument("--subjects", type=int, default=466)
    parser.add_argument("--scans-per-subject", type=int, default=3)
    parser.add_argument("--seed", type=int, default=101)
    args = parser.parse_args()
    write_cohort(args.directory, args.subjects, args.scans_per_subject, args.seed)
