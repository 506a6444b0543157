"""Coverage of confidence intervals and false positive rate of tests, on faces.

    python -m benchmarks.error_rates FOLDER CASE [CASE ...] --simulations 200

FOLDER contains several scans per subject, and labels.csv. Each simulation draws a small study
from it. Sex is shuffled among the subjects, except in the cases named "true-*".
"""

import argparse
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from skdsf import RadialCurveExtractor, make_dsf_classifier
from skdsf.datasets import load_scans
from skdsf.evaluation import compare, effect_map, evaluate, paper_protocol, permutation_test
from skdsf.feature_extraction import CurveCoordinates
from skdsf.model_selection import fit_with_groups

SCANS_PER_SUBJECT = 3
COARSE = {"n_curves": 24, "n_points": 16}


class Sample(NamedTuple):
    curves: np.ndarray
    meshes: np.ndarray
    sex: np.ndarray
    subjects: np.ndarray

    def select_rows(self, mask: np.ndarray) -> Sample:
        return Sample(*(part[mask] for part in self))

    def get_arrays(self, preset: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.meshes if preset == "best" else self.curves, self.sex, self.subjects


Case = Callable[[Sample, Sample, int], dict[str, float]]


def make_model(preset: str, seed: int):
    return make_dsf_classifier(preset, random_state=seed)[1:]


def score_coverage(
    result, true_value: float, names: tuple[str, ...] = ("accuracy", "auc")
) -> dict[str, float]:
    covered = (result.scores["low"] <= true_value) & (true_value <= result.scores["high"])
    return {"accuracy": result.accuracy} | {f"{name} covered": covered[name] for name in names}


def make_shuffled_case(preset: str, cv: int | None) -> Case:
    return lambda study, _, seed: score_coverage(
        evaluate(make_model(preset, seed), *study.get_arrays(preset), cv=cv), 0.5
    )


def make_true_label_case(preset: str) -> Case:
    def run_case(study: Sample, holdout: Sample, seed: int) -> dict[str, float]:
        fitted = fit_with_groups(make_model(preset, seed), *study.get_arrays(preset))
        true_value = fitted.score(*holdout.get_arrays(preset)[:2])
        result = evaluate(make_model(preset, seed), *study.get_arrays(preset), cv=10)
        return score_coverage(result, true_value, ("accuracy",)) | {"truth": true_value}

    return run_case


def run_cross_val_predict(study: Sample, _: Sample, seed: int) -> dict[str, float]:
    curves, sex, subjects = study.get_arrays("paper")
    cv = LeaveOneGroupOut()
    predicted = cross_val_predict(make_model("paper", seed), curves, sex, groups=subjects, cv=cv)
    return {"accuracy": np.mean(predicted == sex)}


def make_protocol_case(order: str) -> Case:
    def run_case(study: Sample, _: Sample, seed: int) -> dict[str, float]:
        results = paper_protocol(*study.get_arrays("paper"), order=order, random_state=seed)
        return {
            f"{setting}, {experiment}: {name}": value
            for setting, experiments in results.evaluations.items()
            for experiment, result in experiments.items()
            for name, value in score_coverage(result, 0.5, ("accuracy",)).items()
        }

    return run_case


def run_comparison(study: Sample, _: Sample, seed: int) -> dict[str, float]:
    models = make_model("baseline", seed), make_pipeline(CurveCoordinates(), KNeighborsClassifier())
    results = [evaluate(estimator, *study.get_arrays("baseline"), cv=10) for estimator in models]
    return {"false positive": compare(*results).p_value <= 0.05}


def run_permutation_test(study: Sample, _: Sample, seed: int) -> dict[str, float]:
    test = permutation_test(
        make_model("baseline", seed),
        *study.get_arrays("baseline"),
        n_permutations=19,
        random_state=seed,
    )
    return {"false positive": test.p_value <= 0.05}


def run_effect_map(study: Sample, holdout: Sample, seed: int) -> dict[str, float]:
    def is_significant(*data: np.ndarray, **options: np.ndarray) -> bool:
        result = effect_map(*data, n_permutations=199, random_state=seed, **options)
        return result.significant().any()

    meshes, sex, subjects = study.get_arrays("best")
    rng, codes = np.random.default_rng(seed), pd.factorize(subjects)[0]
    age = (rng.normal(size=codes.max() + 1)[codes] + (sex == sex[0])).astype(np.float32)
    # Age scales the x axis.
    confounded = meshes * (1 + np.float32([0.03, 0, 0]) * age[:, None, None])
    is_minority = rng.permutation(codes.max() + 1)[codes] < codes.max() / 4
    scale = np.where(is_minority, np.float32(1.5), np.float32(1))[:, None, None]
    heteroscedastic = holdout.meshes.mean(axis=0) * (1 - scale) + meshes * scale
    state = rng.permutation(len(sex)) % 2
    paired = study._replace(sex=state).select_rows(
        pd.Series(state).groupby(codes).transform("nunique") == 2
    )
    return {
        "false positive": is_significant(meshes, sex, subjects),
        "false positive, confounded by a covariate": is_significant(
            confounded, sex, subjects, covariates=age
        ),
        "false positive, small group varies more": is_significant(
            heteroscedastic, is_minority, subjects
        ),
        "false positive, paired": is_significant(*paired.get_arrays("best")),
    }


CASES: dict[str, Case] = {
    "effect-map": run_effect_map,
    "compare": run_comparison,
    "permutation": run_permutation_test,
    "plain-call": run_cross_val_predict,
    "protocol": make_protocol_case("nested"),
    "protocol-published": make_protocol_case("published"),
}
for preset in "baseline", "paper", "best":
    CASES |= {
        preset: make_shuffled_case(preset, None),
        f"{preset}-10": make_shuffled_case(preset, 10),
    }
    CASES[f"true-{preset}"] = make_true_label_case(preset)


def load_cohort(directory: Path, memory: Path | None) -> Sample:
    study = load_scans(directory, directory / "labels.csv", skip_bad=True)
    study.check(RadialCurveExtractor(**COARSE), memory=memory)
    cohort = Sample(study.curves, study.meshes, study.sex.astype(str), study.subjects.astype(str))
    return cohort.select_rows(
        study.table.groupby("subject").cumcount().to_numpy() < SCANS_PER_SUBJECT
    )


def simulate_study(name: str, cohort: Sample, n_subjects: int, seed: int) -> dict[str, float]:
    rng = np.random.default_rng(seed)
    # Half of each sex, so that chance is exactly 50%.
    pools = (np.unique(cohort.subjects[cohort.sex == sex]) for sex in np.unique(cohort.sex))
    sample_mask = np.isin(
        cohort.subjects, [rng.choice(pool, n_subjects // 2, False) for pool in pools]
    )
    study = cohort.select_rows(sample_mask)
    if not name.startswith("true-"):
        _, first, codes = np.unique(study.subjects, return_index=True, return_inverse=True)
        study = study._replace(sex=rng.permutation(study.sex[first])[codes])
    return CASES[name](study, cohort.select_rows(~sample_mask), seed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directory", metavar="FOLDER", type=Path)
    parser.add_argument("cases", nargs="+", choices=CASES, metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--simulations", type=int, default=200)
    parser.add_argument("--subjects", type=int, default=60)
    parser.add_argument("--memory", type=Path, help="cache directory for curves and meshes")
    args = parser.parse_args()
    warnings.filterwarnings("ignore", "No feature is informative")  # expected with shuffled labels
    cohort = load_cohort(args.directory, args.memory)
    for name in args.cases:
        runs = [
            simulate_study(name, cohort, args.subjects, seed) for seed in range(args.simulations)
        ]
        summary = 100 * pd.DataFrame(runs, dtype=float).agg(["mean", "sem"]).T
        print(f"\n{name}: {len(runs)} studies of {args.subjects} subjects, in %")
        print(summary.round(1).to_string(), flush=True)


if __name__ == "__main__":
    main()
