"""Time each stage against a reference implementation, on one thread by default.

python -m benchmarks              # every stage
python -m benchmarks alignment    # selected stages
"""

import argparse
import importlib
import math

from threadpoolctl import threadpool_limits

from benchmarks.harness import Row

STAGES = [
    "alignment",
    "reading",
    "surface",
    "registration",
    "selection",
    "forest",
    "folds",
    "pipeline",
    "analysis",
    "individual",
    "morphs",
    "command_line",
]


def format_number(value: float) -> str:
    return f"{value:,.{max(0, 2 - math.floor(math.log10(value)))}f}" if value > 0 else "0"


def format_duration(seconds: float) -> str:
    unit, scale = ("µs", 1e6) if seconds < 1e-3 else ("ms", 1e3) if seconds < 1 else ("s", 1)
    return f"{format_number(seconds * scale)} {unit}"


def format_row(row: Row) -> str:
    comparison = ["", ""]
    if row.reference_seconds is not None:
        comparison = [
            format_duration(row.reference_seconds),
            format_number(row.reference_seconds / row.seconds),
        ]
    peak = "" if row.peak_mb is None else f"{row.peak_mb:,.0f}"
    cells = [row.case, format_duration(row.seconds), row.reference, *comparison, peak, row.note]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("stages", nargs="*", help=", ".join(STAGES))
    for stage in parser.parse_args().stages or STAGES:
        module = importlib.import_module(f"benchmarks.{stage}")
        print(f"\n## {stage.replace('_', ' ').capitalize()}\n")
        print("| Case | skdsf | Reference | Reference time | Ratio | Peak MB | Note |")
        print("|---|--:|---|--:|--:|--:|---|")
        # The pipeline stage uses the default BLAS thread count, to expose oversubscription.
        with threadpool_limits(None if stage == "pipeline" else 1):
            for row in module.run_benchmarks():
                print(format_row(row), flush=True)


if __name__ == "__main__":
    main()
