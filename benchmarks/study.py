"""Wall time and peak memory of a whole study, from scan files to its result.

    python -m benchmarks.study FOLDER TASK [TASK ...] --jobs 2

FOLDER contains scans and labels.csv. Each task runs in a fresh process, so it reuses no curves or
fields. Kernels that are not yet in numba's cache are compiled within its time.
"""

import argparse
import contextlib
import multiprocessing
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from joblib.externals.loky import get_reusable_executor
from sklearn.model_selection import GroupKFold, LeaveOneGroupOut, cross_val_score
from sklearn.pipeline import make_pipeline

import skdsf
from skdsf import Study
from skdsf.cli import main as command_line
from skdsf.evaluation import Evaluation, compare
from skdsf.feature_extraction._dsf import MODES

GROUPED_EXPERIMENTS = "intra", "inter", "low"


def run_snippet(study: Study, args: argparse.Namespace) -> object:
    """Run the README's pipeline under scikit-learn's own cross-validation."""
    views = [
        (
            mode,
            make_pipeline(skdsf.DSFTransformer(mode), skdsf.CFSSelector(), skdsf.SDGroupedForest()),
        )
        for mode in MODES
    ]
    model = make_pipeline(skdsf.RadialCurveExtractor(), skdsf.MaxVoteFusion(views))
    cv = GroupKFold(args.folds) if args.folds else LeaveOneGroupOut()
    scores = cross_val_score(
        model, study.scans, study.sex, groups=study.subjects, cv=cv, n_jobs=args.jobs
    )
    return f"mean accuracy of {len(scores)} folds: {scores.mean():.2%}"


def run_evaluation(study: Study, args: argparse.Namespace) -> object:
    model = skdsf.make_dsf_classifier(args.preset, random_state=0)
    return skdsf.evaluate(model, study, cv=args.folds, n_jobs=args.jobs)


def run_command(study: Study, args: argparse.Namespace) -> object:
    """Run `skdsf evaluate`, including its report."""
    options = {"labels": args.directory / "labels.csv", "preset": args.preset, "jobs": args.jobs}
    with tempfile.TemporaryDirectory() as output_directory:
        arguments = [
            f"--{name}={value}" for name, value in (options | {"out": output_directory}).items()
        ]
        command_line(
            ["evaluate", str(args.directory), "--skip-bad", *arguments], standalone_mode=False
        )
    return ""


def run_protocol(study: Study, args: argparse.Namespace) -> object:
    options = {"order": args.order, "n_folds": args.folds or 10, "n_jobs": args.jobs}
    results = skdsf.evaluation.paper_protocol(study, **options)
    tables = [results]
    for setting, experiments in results.evaluations.items():
        tables += [
            setting,
            format_paired_differences(experiments),
            results.figure_2(setting),
            results.figure_3(setting),
        ]
        tables += [experiments["intra"].error_correlation()]
    return "\n\n".join(map(str, tables))


def format_paired_differences(experiments: dict[str, Evaluation]) -> str:
    """Return the paired differences behind the paper's findings, in points, with intervals."""

    def select_view(experiment: str, view: str) -> Evaluation:
        table = experiments[experiment].predictions
        table = table.assign(predicted=table[f"predicted_{view}"])
        return replace(experiments[experiment], predictions=table)

    rows = {}
    for view in experiments["lopo"].views:
        pairs = {
            f"{k} - lopo": (select_view(k, view), select_view("lopo", view))
            for k in GROUPED_EXPERIMENTS
        }
        pairs["fusion - intra"] = experiments["intra"], select_view("intra", view)
        rows[view] = {
            name: "{:+.1f} ({:+.1f} to {:+.1f})".format(*100 * np.array(compare(*pair)))
            for name, pair in pairs.items()
        }
    return pd.DataFrame(rows).to_string()


def compute_fields(study: Study, args: argparse.Namespace) -> object:
    curves = skdsf.RadialCurveExtractor(n_jobs=args.jobs).transform(study.scans)
    transformers = [skdsf.DSFTransformer(mode, n_jobs=args.jobs) for mode in MODES]
    tables = [transformer.fit_transform(curves, study.sex) for transformer in transformers]
    return f"{len(tables)} fields of shape {tables[0].shape}"


TASKS = {
    "snippet": run_snippet,
    "evaluate": run_evaluation,
    "command": run_command,
    "protocol": run_protocol,
    "fields": compute_fields,
}


def run_task(name: str, args: argparse.Namespace) -> None:
    study = skdsf.datasets.load_scans(args.directory, args.directory / "labels.csv", skip_bad=True)
    print(TASKS[name](study, args), flush=True)
    get_reusable_executor().shutdown()  # otherwise the process blocks on its idle workers


def measure_task(name: str, args: argparse.Namespace) -> str:
    """Run a task, sampling its whole process tree ten times a second."""
    process = multiprocessing.get_context("spawn").Process(target=run_task, args=(name, args))
    start, peak, cpu = time.perf_counter(), 0, {}
    process.start()
    root = psutil.Process(process.pid)
    while process.is_alive():
        with contextlib.suppress(psutil.NoSuchProcess):
            tree = [root, *root.children(recursive=True)]
            peak = max(peak, sum(member.memory_info().rss for member in tree))
            cpu |= {member.pid: sum(member.cpu_times()[:2]) for member in tree}
        process.join(0.1)
    if process.exitcode:
        sys.exit(f"{name} failed")
    wall = time.perf_counter() - start
    return f"{name}: {wall:.0f} s wall, {sum(cpu.values()):.0f} s CPU, {peak / 1e9:.2f} GB at peak"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directory", metavar="FOLDER", type=Path)
    parser.add_argument("tasks", nargs="+", choices=TASKS)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--folds", type=int, help="default: one per subject; 10 for protocol")
    parser.add_argument("--preset", default="paper", help="the model of evaluate and command")
    parser.add_argument("--order", default="nested", help="the order of protocol")
    args = parser.parse_args()
    for name in args.tasks:
        print(measure_task(name, args), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
