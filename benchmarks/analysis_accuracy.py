"""Accuracy of the analysis against ground truth, and its false positive rate.

    python -m benchmarks.analysis_accuracy maps [FOLDER ...]
    python -m benchmarks.analysis_accuracy scores [FOLDER ...]
    python -m benchmarks.analysis_accuracy false-alarms --simulations 300

All use make_faces, unless a FOLDER gives other scans and their labels.csv. For maps, its scans must
share their vertices; for scores, its table needs true_masculinity.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import trimesh
from scipy.spatial import KDTree

import skdsf
from benchmarks.analysis import MeshStudy
from skdsf.geometry import superimpose
from skdsf.morphometrics._scores import SCORES
from skdsf.surface import face_template, locate_face, place_landmarks

N_SUBJECTS = 60  # per simulation of the null hypothesis
ALPHA = 0.05
BROW_MM = 10.0  # radius of the brow ridge region around the glabella


def simulate_study(n_subjects: int, scans_per_subject: int, seed: int) -> skdsf.Study:
    faces = skdsf.datasets.make_faces(n_subjects, scans_per_subject, seed)
    table = pd.DataFrame({"subject": faces.subjects, "sex": faces.sex, "age": faces.age})
    table["true_masculinity"] = faces.masculinity
    return skdsf.Study(faces.scans, table, target="sex", skip_bad=True)


def compute_null_p_values(cohort: skdsf.Study, seed: int) -> dict[str, float]:
    """Return the p-values of null terms that are correlated with age, which has an effect."""
    rng = np.random.default_rng(seed)
    subjects = cohort.table.groupby("subject")[["age"]].first().sample(N_SUBJECTS, random_state=rng)
    age_rank = (subjects["age"] + rng.normal(0, 15, N_SUBJECTS)).rank(pct=True)
    subjects["status"] = np.where(age_rank > 2 / 3, "patient", "control")
    subjects["weight"] = subjects["age"] + rng.normal(0, 15, N_SUBJECTS)
    subjects["site"] = np.where(age_rank.rank() % 2, "north", "south")
    # Keep each subject's first scan, and each repeat with probability 0.5.
    keep_mask = ~cohort.table["subject"].duplicated() | (rng.random(len(cohort.table)) < 0.5)
    table = cohort.table.loc[keep_mask, ["subject"]].join(subjects, on="subject", how="inner")
    study = MeshStudy(cohort.meshes[table.index], cohort.measured[table.index], table)

    analysis = skdsf.analyze(
        study, "status * site + weight + age", n_permutations=99, random_state=seed
    )
    p_values = {}
    for term in "status", "weight", "status:site":
        p_values[f"{term}, whole face"] = analysis.terms.set_index("term")["p"][term]
        p_values[f"{term}, anywhere on its map"] = analysis.maps[term]["p"].min()
    return p_values | {
        "ratio of sizes": analysis.dimorphism.size["p"],
        "total difference": analysis.dimorphism.differences["p"][0],
        "non-allometric difference": analysis.dimorphism.differences["p"][2],
        "two groups' differences": analysis.dimorphism.angles["p"][0],
        "any landmark distance": analysis.distances["p"].min(),
    }


def compute_score_correlations(study: skdsf.Study) -> pd.DataFrame:
    """Return each score's correlation with true masculinity, within each sex."""
    paper = skdsf.evaluate(skdsf.make_dsf_classifier("paper", random_state=0), study).predictions
    table = skdsf.analyze(study, "sex", n_permutations=1).subjects.set_index("subject")
    table["vote ratio"] = paper.groupby("subject")["vote_M"].mean()
    columns = ["size", *SCORES, "distinctiveness_mm", "asymmetry_mm", "vote ratio"]
    by_sex = table.groupby("sex")
    return pd.DataFrame(
        {sex: group[columns].corrwith(group["true_masculinity"]) for sex, group in by_sex}
    )


def compute_true_meshes(study: skdsf.Study) -> np.ndarray:
    """Return meshes with perfect correspondence, from scans that share their vertices."""
    scans = [s if isinstance(s, skdsf.Scan) else skdsf.io.read_scan(s) for s in study.scans]
    vertices = np.array([locate_face(scan).to_face(scan.vertices) for scan in scans])
    _, nearest = KDTree(vertices.mean(axis=0)).query(study.meshes.mean(axis=0))
    return vertices[:, nearest]


def score_sex_map(study: skdsf.Study) -> pd.Series:
    """Compare the sex map with that of the true vertices, adjusted for age if available."""
    covariates = ["age"] if "age" in study.table else []
    analysis = skdsf.analyze(study, " + ".join(["sex", *covariates]), n_permutations=1)
    face, estimated = analysis.face, analysis.maps["sex"]["effect_mm"].to_numpy()

    shapes = superimpose(compute_true_meshes(study), face).reshape(len(study.scans), -1)
    design = np.column_stack([study.sex == "M", np.ones(len(shapes)), study.table[covariates]])
    difference = np.linalg.lstsq(design, shapes)[0][0].reshape(face.shape)
    normals = trimesh.Trimesh(face, face_template().triangles, process=False).vertex_normals
    expected = np.vecdot(difference, normals)

    is_brow = np.linalg.norm(face - place_landmarks(face)["glabella"], axis=1) < BROW_MM
    metrics = {
        "correlation": np.corrcoef(estimated, expected)[0, 1],
        "brow ridge, mm": estimated[is_brow].mean(),
        "true brow ridge, mm": expected[is_brow].mean(),
    }
    return pd.Series(metrics)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("case", choices=["maps", "scores", "false-alarms"])
    parser.add_argument("directories", nargs="*", type=Path, metavar="FOLDER")
    parser.add_argument("--simulations", type=int, default=300)
    args = parser.parse_args()
    if args.case == "false-alarms":
        cohort = simulate_study(200, 3, seed=100).check(audit=[])
        runs = pd.DataFrame(compute_null_p_values(cohort, seed) for seed in range(args.simulations))
        print((100 * (runs <= ALPHA).mean()).round(1).to_string())
        return
    load = skdsf.datasets.load_scans
    studies = (
        load(directory, directory / "labels.csv", skip_bad=True) for directory in args.directories
    )
    if not args.directories:
        studies = (simulate_study(200, 1, seed) for seed in (101, 102, 103))
    measure = score_sex_map if args.case == "maps" else compute_score_correlations
    table = pd.concat(map(measure, studies), axis=1)
    print(table.assign(mean=table.mean(axis=1)).round(3).to_string())


if __name__ == "__main__":
    main()
