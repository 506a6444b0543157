"""The metrics of docs/accuracy.md: train on a cohort's first subjects, and test on the rest.

python -m benchmarks.accuracy                  # three cohorts from make_faces
python -m benchmarks.accuracy FOLDER ...       # directories with scans and labels.csv in each
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline, make_pipeline

import skdsf
from skdsf import CurveCoordinates, DSFTransformer, Study, SubjectRidgeClassifier
from skdsf.datasets import load_scans, make_faces
from skdsf.ensemble import intraclass_correlation
from skdsf.model_selection import fit_with_groups

SEEDS = (101, 102, 103)  # not used in model selection
N_TEST_SUBJECTS = 700


def make_preset(name: str) -> Pipeline:
    return skdsf.make_dsf_classifier(name, random_state=0)[1:]


def make_ridge(*steps: object) -> Pipeline:
    return make_pipeline(*steps, SubjectRidgeClassifier())


def make_curve_models() -> dict[str, Pipeline]:
    return {
        "paper": make_preset("paper"),
        "avg field, ridge": make_ridge(DSFTransformer()),
        "avg vector, ridge": make_ridge(DSFTransformer(output="vector")),
        "baseline": make_preset("baseline"),
        "curve coordinates, ridge": make_ridge(CurveCoordinates((40, 10))),
    }


def compute_calibration_error(probability: np.ndarray, y_true: np.ndarray) -> float:
    """Return the expected calibration error over ten equal-width bins."""
    bins = np.minimum(probability * 10, 9).astype(int)
    return float(np.abs(np.bincount(bins, probability - y_true)).sum() / len(y_true))


def compute_metrics(study: Study, args: argparse.Namespace) -> Iterator[tuple[str, float]]:
    extractor = None if args.mesh_only else skdsf.RadialCurveExtractor()
    study.check(extractor, memory=args.memory, n_jobs=args.jobs)
    yield "scans excluded", len(study.excluded)
    sex, subjects = study.target, pd.factorize(study.subjects)[0]
    train, test = subjects < args.train, subjects >= args.train

    def predict(model: Pipeline, X: np.ndarray, y: np.ndarray) -> pd.DataFrame:
        fitted = fit_with_groups(model, X[train], y[train], subjects[train])
        return skdsf.predict_table(fitted, X[test])

    cases = (
        [] if args.mesh_only else [(*case, study.curves) for case in make_curve_models().items()]
    )
    cases += [
        ("size alone", make_ridge(), np.log(study.quality[["size"]].to_numpy())),
        ("shape alone", make_preset("best").set_params(meshfeatures__size=False), study.meshes),
        ("Procrustes coordinates, ridge", make_ridge(skdsf.Procrustes(scale=False)), study.meshes),
        ("best", make_preset("best"), study.meshes),
    ]
    for name, model, X in cases:
        table = predict(model, X, sex)
        for column, predicted in table.filter(like="predicted").items():
            yield column.replace("predicted", name), 100 * np.mean(predicted == sex[test])
    yield "best: calibration error", compute_calibration_error(table["vote_M"], sex[test] == "M")
    if len(set(subjects)) < len(subjects):
        yield "best: repeatability", intraclass_correlation(table["score"], subjects[test])
    if "true_size" in study.table:
        yield "size: correlation with the truth", study.quality["size"].corr(study.table.true_size)
    if "age" in study.table and study.table["age"].notna().all():
        age = study.table["age"].to_numpy(float)
        predicted = predict(skdsf.make_dsf_regressor()[1:], study.meshes, age)["predicted"]
        yield "age: mean absolute error", np.abs(predicted - age[test]).mean()


def load_cohorts(args: argparse.Namespace) -> Iterator[tuple[str, Study]]:
    for directory in args.directories:
        yield directory.name, load_scans(directory, directory / "labels.csv", skip_bad=True)
    for seed in () if args.directories else args.seeds:
        faces = make_faces(args.train + N_TEST_SUBJECTS, args.scans_per_subject, random_state=seed)
        table = pd.DataFrame({"subject": faces.subjects, "sex": faces.sex, "age": faces.age})
        table["true_size"] = faces.size
        yield f"seed {seed}", Study(faces.scans, table, target="sex", skip_bad=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directories", metavar="FOLDER", nargs="*", type=Path)
    parser.add_argument("--train", type=int, default=466, help="subjects to train on")
    parser.add_argument("--scans-per-subject", type=int, default=1, help="for make_faces")
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS, help="for make_faces")
    parser.add_argument("--mesh-only", action="store_true", help="skip the models on curves")
    parser.add_argument("--memory", type=Path, help="cache directory for per-scan results")
    parser.add_argument("--jobs", type=int, default=-1)
    args = parser.parse_args()
    table = pd.DataFrame(
        {name: dict(compute_metrics(study, args)) for name, study in load_cohorts(args)}
    )
    print(table.assign(mean=table.mean(axis=1)).round(3).to_string())


if __name__ == "__main__":
    main()
