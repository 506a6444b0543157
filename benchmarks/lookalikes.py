"""False positive and detection rates of the check for one person under two subject IDs.

    python -m benchmarks.lookalikes [FOLDER]

FOLDER contains scans, some of them repeats, and labels.csv with subject and expression. Without it,
the faces are simulated by make_faces.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import skdsf
from skdsf.model_selection import find_lookalikes
from skdsf.study._descriptors import FacePoints
from skdsf.surface import face_template

SIZES = {
    12: 300,
    40: 300,
    200: 30,
    1000: 8,
    4000: 2,
}  # number of subjects: number of sampled studies


def compute_detection_rates(
    meshes: np.ndarray, subjects: np.ndarray, is_neutral: np.ndarray
) -> pd.DataFrame:
    """Return the detection counts in sampled studies, with and without duplicated subjects."""
    rng = np.random.default_rng(0)
    scans = pd.Series(np.arange(len(subjects))).groupby(subjects)
    first = scans.first()
    repeats = np.setdiff1d(np.arange(len(subjects)), first)

    def find_pairs(rows: np.ndarray, ids: np.ndarray) -> list[tuple]:
        return find_lookalikes(FacePoints(meshes, rows, face_template()).compute_heights(), ids)

    results = []
    for size, n_studies in SIZES.items():
        for _ in range(n_studies if size <= len(first) else 0):
            sampled = rng.choice(first.index, size, replace=False)
            null_samples = {
                "false positive, first scans": first[sampled].to_numpy(),
                "false positive, any one scan": scans.sample(random_state=rng).set_axis(
                    first.index
                )[sampled],
                "false positive, all scans": np.flatnonzero(np.isin(subjects, sampled)),
            }
            for name, rows in null_samples.items():
                results.append((size, name, bool(find_pairs(np.asarray(rows), subjects[rows]))))

            duplicates = rng.choice(repeats, max(size // 40, 1), replace=False)
            duplicates = duplicates[np.unique(subjects[duplicates], return_index=True)[1]]
            originals = first[subjects[duplicates]].to_numpy()
            rows = np.r_[pd.unique(np.r_[originals, first[sampled]])[:size], duplicates]
            pairs = find_pairs(rows, rows)
            for original, repeat in zip(originals, duplicates, strict=True):
                name = "detected, neutral" if is_neutral[repeat] else "detected, with an expression"
                results.append((size, name, (original, repeat) in pairs))
    table = pd.DataFrame(results, columns=["subjects", "outcome", "is_flagged"])
    counts = table.groupby(["subjects", "outcome"])["is_flagged"]
    return counts.apply(lambda flags: f"{flags.sum()} of {len(flags)}").unstack()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directory", metavar="FOLDER", type=Path, nargs="?")
    directory = parser.parse_args().directory
    if directory is None:
        faces = skdsf.datasets.make_faces(200, 2, random_state=0)
        meshes = skdsf.FaceMeshExtractor().transform(faces.scans)
        subjects, expression = faces.subjects, faces.expression
    else:
        table = pd.read_csv(directory / "labels.csv")
        # Rename the subject column, so that `Study.check` does not itself reject duplicates.
        table = table.rename(columns={"subject": "person"})
        study = skdsf.Study([directory / name for name in table["file"]], table, skip_bad=True)
        meshes, subjects, expression = study.check().meshes, study["person"], study["expression"]
    print(compute_detection_rates(meshes, subjects, expression == "neutral").to_string())


if __name__ == "__main__":
    main()
