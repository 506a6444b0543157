"""Reproduce the paper's tables and figures from your own licensed copy of FRGCv2.

    python examples/reproduce_frgc.py FRGC-2.0-dist/nd1 sexes.csv --out results --jobs 4

sexes.csv has the columns subject and sex, because FRGC's file names do not give the sex.
The output directory receives the leak-free results and those of the published order of steps.
"""

import argparse
from pathlib import Path

from matplotlib.figure import Figure

from skdsf import RadialCurveExtractor
from skdsf.datasets import load_frgc
from skdsf.evaluation import paper_protocol
from skdsf.io import write_csv
from skdsf.plotting import plot_accuracy_by_sd, plot_fusion

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("directory", type=Path, help="contains Fall2003range and Spring2004range")
parser.add_argument("labels", type=Path, help="a table of subject and sex")
parser.add_argument("--out", type=Path, required=True, help="a new directory for the results")
parser.add_argument("--cache", type=Path, help="cache directory for the curves")
parser.add_argument("--folds", type=int, default=10)
parser.add_argument("--jobs", type=int, default=-1)
args = parser.parse_args()
if args.out.exists():
    parser.error(f"{args.out} exists. Set --out to a new directory.")

frgc = load_frgc(args.directory, args.labels, skip_bad=True)
frgc.check(RadialCurveExtractor(), memory=args.cache, n_jobs=args.jobs, progress=True)
args.out.mkdir(parents=True)
write_csv(args.out / "excluded.csv", frgc.excluded)
print(f"{len(frgc.scans)} scans are usable (see excluded.csv). The paper used 4005.")

# The loader lists each subject's scans in order, so the first usable one counts as the earliest.
for order in "nested", "published":
    results = paper_protocol(frgc, order=order, n_folds=args.folds, n_jobs=args.jobs, progress=True)
    text = results.to_text(published=True)
    (args.out / f"tables_{order}.txt").write_text(text + "\n", encoding="utf-8")
    print(text, end="\n\n")

    figure = Figure(figsize=(12, 8), layout="constrained")
    rows = figure.subplots(2, 2)
    for (left, right), (setting, evaluations) in zip(
        rows, results.evaluations.items(), strict=True
    ):
        plot_accuracy_by_sd(evaluations["lopo"], ax=left).set_title(
            f"Figure 2, {setting} scans", pad=24
        )
        plot_fusion(evaluations["intra"], ax=right).set_title(f"Figure 3, {setting} scans", pad=24)
    figure.suptitle(results.notes[0], size="medium")
    figure.savefig(args.out / f"figures_{order}.png", dpi=200)
