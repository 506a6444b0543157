"""The accuracy metrics of docs/forests.md.

    python -m benchmarks.forest_accuracy FOLDER [CASE ...] --seeds 2

FOLDER contains several scans per subject, and labels.csv. Each seed splits the subjects into two
halves, trains on each and tests on the other. Tables give means over seeds, and standard errors.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import datasets
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import LeaveOneOut, StratifiedGroupKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.utils import Bunch

import skdsf
from benchmarks.accuracy import compute_calibration_error
from skdsf import CFSSelector, DimorphismScore, SDGroupedForest, SubjectForestClassifier
from skdsf.ensemble import fuse_votes, intraclass_correlation
from skdsf.feature_extraction._dsf import MODES
from skdsf.model_selection import fit_with_groups

Metrics = Iterator[tuple[str, dict[str, float]]]


def load_cohort(directory: Path, memory: Path | None) -> Bunch:
    data = skdsf.datasets.load_scans(directory, directory / "labels.csv")
    usable = (skdsf.check_scans(data.scans, memory=memory)["verdict"] != "refused").to_numpy()
    curves = skdsf.RadialCurveExtractor(memory=memory).transform(np.asarray(data.scans)[usable])
    subjects = pd.factorize(np.asarray(data.subjects)[usable])[0]
    print(f"{usable.sum()} of {len(usable)} scans, of {subjects.max() + 1} subjects")
    return Bunch(
        # The template is learnt without labels, so one set of fields serves every split.
        fields={m: skdsf.DSFTransformer(m, memory=memory).fit_transform(curves) for m in MODES},
        coordinates=curves[:, ::8, 4::5].reshape(len(curves), -1),
        y=(np.asarray(data.sex)[usable] == "M").astype(int),
        subjects=subjects,
        repeat_index=pd.Series(subjects).groupby(subjects).cumcount().to_numpy(),
    )


def split_subjects(
    y: np.ndarray, subjects: np.ndarray, seed: int
) -> list[tuple[np.ndarray, np.ndarray]]:
    return list(StratifiedGroupKFold(2, shuffle=True, random_state=seed).split(y, y, subjects))


def to_percent(mask: np.ndarray) -> float:
    return 100 * float(np.mean(mask))


def compare_with_sklearn(data: Bunch, seed: int) -> Metrics:
    """Accuracy compared with RandomForestClassifier, trained on one scan per subject."""

    def compare_accuracy(X: np.ndarray, y: np.ndarray, train: np.ndarray, test: np.ndarray) -> dict:
        accuracy, reference_accuracy = (
            100 * forest(random_state=seed).fit(X[train], y[train]).score(X[test], y[test])
            for forest in (SubjectForestClassifier, RandomForestClassifier)
        )
        return {
            "skdsf": accuracy,
            "scikit-learn": reference_accuracy,
            "difference": accuracy - reference_accuracy,
        }

    for name in "iris", "wine", "breast_cancer", "digits":
        X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
        for train, test in split_subjects(y, np.arange(len(y)), seed):
            yield name, compare_accuracy(X, y, train, test)
    for train, test in split_subjects(data.y, data.subjects, seed):
        train = train[data.repeat_index[train] == 0]
        for X in data.fields.values():
            yield "fields", compare_accuracy(X, data.y, train, test)
            support = CFSSelector().fit(X[train], data.y[train]).support_
            yield "fields after CFS", compare_accuracy(X[:, support], data.y, train, test)


def compare_with_refitting(data: Bunch, seed: int) -> Metrics:
    """Leave-one-person-out accuracy on first scans, from one fit and from refitting."""
    X, y = data.fields["avg"][data.repeat_index == 0], data.y[data.repeat_index == 0]
    forest = SubjectForestClassifier(random_state=seed)
    votes = {
        "refitting": cross_val_predict(forest, X, y, cv=LeaveOneOut(), method="predict_proba"),
        # 272 trees leave each subject out of about 100.
        "one fit": forest.set_params(n_estimators=272).fit(X, y).oob_votes_,
    }
    for name, vote_fractions in votes.items():
        is_correct = vote_fractions.argmax(axis=1) == y
        is_high_sd = vote_fractions.max(axis=1) > 0.8
        yield name, {"accuracy": to_percent(is_correct), "High-SD": to_percent(is_high_sd)}


def compare_groupings(data: Bunch, seed: int) -> Metrics:
    """SDGroupedForest with the true groups, with none, and with each scan as its own subject."""
    for label, max_scans in ("1 scan", 1), ("all scans", np.inf):
        for train, test in split_subjects(data.y, data.subjects, seed):
            train = train[data.repeat_index[train] < max_scans]
            y, y_test = data.y[train], data.y[test]
            groupings = {
                "groups": data.subjects[train],
                "none": None,
                "scans": np.arange(len(train)),
            }
            votes: dict[str, list[np.ndarray]] = {grouping: [] for grouping in groupings}
            for mode, field in data.fields.items():
                X = field[:, CFSSelector().fit(field[train], y).support_]
                for grouping, groups in groupings.items():
                    model = SDGroupedForest(random_state=seed).fit(X[train], y, groups)
                    votes[grouping].append(model.predict_proba(X[test]))
                    metrics = {
                        "accuracy": to_percent(votes[grouping][-1].argmax(axis=1) == y_test),
                        "one forest": 100 * model.estimator_.score(X[test], y_test),
                        "out-of-bag accuracy": to_percent(model.oob_votes_.argmax(axis=1) == y),
                        "High-SD": to_percent(model.high_sd_),
                    }
                    yield f"{label}, {grouping}, {mode}", metrics
                    yield f"{label}, {grouping}, mean of views", metrics
            for grouping, rule in ("groups", "max"), ("groups", "mean"), ("none", "max"):
                is_correct = fuse_votes(votes[grouping], rule).argmax(axis=1) == y_test
                yield f"{label}, {grouping}, fusion by {rule}", {"accuracy": to_percent(is_correct)}


def evaluate_dimorphism_score(data: Bunch, seed: int) -> Metrics:
    """Calibration and repeatability of DimorphismScore on held-out subjects."""
    forest = make_pipeline(CFSSelector(), SubjectForestClassifier(random_state=seed))
    models = {
        "CFS and forest on avg": (forest, data.fields["avg"]),
        "ridge on coordinates": (skdsf.SubjectRidgeClassifier(), data.coordinates),
    }
    for name, (classifier, X) in models.items():
        for grouping in "groups", "none":
            scores, probability = np.empty((2, len(X)))
            for train, test in split_subjects(data.y, data.subjects, seed):
                groups = data.subjects[train] if grouping == "groups" else None
                model = fit_with_groups(
                    DimorphismScore(classifier), X[train], data.y[train], groups
                )
                scores[test] = model.decision_function(X[test])
                probability[test] = model.predict_proba(X[test])[:, 1]
            metrics = {
                "accuracy": to_percent((scores > 0) == data.y),
                "calibration error": compute_calibration_error(probability, data.y),
                "repeatability": intraclass_correlation(scores, data.subjects),
            }
            yield f"{name}, {grouping}", metrics


CASES = {
    "peer": compare_with_sklearn,
    "one_fit": compare_with_refitting,
    "grouping": compare_groupings,
    "score": evaluate_dimorphism_score,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directory", metavar="FOLDER", type=Path)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--memory", type=Path, help="cache directory for curves and fields")
    args = parser.parse_args()
    cases = [CASES[name] for name in args.cases or CASES]
    data = load_cohort(args.directory, args.memory)
    for case in cases:
        rows = [
            {"case": name, "seed": seed, **metrics}
            for seed in range(args.seeds)
            for name, metrics in case(data, seed)
        ]
        by_seed = pd.DataFrame(rows).groupby(["case", "seed"]).mean()
        summary = by_seed.groupby("case").agg(["mean", "sem"])
        print(f"\n{case.__doc__}\n{summary.round(3).to_string(na_rep='')}", flush=True)


if __name__ == "__main__":
    main()
