"""The steps that commands share: validating output paths, loading a study, and printing."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
import pandas as pd
from sklearn.pipeline import Pipeline

from skdsf.cli._messages import print_warning
from skdsf.datasets import add_guides, correct_scans, load_scans
from skdsf.feature_extraction import FaceMeshExtractor, RadialCurveExtractor, ScanExtractor
from skdsf.io import Inputs, check_outputs
from skdsf.messages import format_problems
from skdsf.prediction import encode_outcome, get_target_kind
from skdsf.study import Study

_MAX_WARNING_LINES = 20
_MAX_LISTED_PATHS = 5  # in the error about existing output


@dataclass(frozen=True)
class Context:
    """The values of the options that commands share."""

    jobs: int | None
    force: bool
    quiet: bool
    skip_bad: bool = False
    cache: Path | None = None
    mm_per_unit: float | None = None
    quality: Path | None = None
    guides: Path | None = None
    template: str | None = None
    n_curves: int = 200
    n_points: int = 100
    radius: float | None = None

    @property
    def n_jobs(self) -> int:
        """The thread count, in scikit-learn's convention."""
        return self.jobs or -1

    @property
    def progress(self) -> bool:
        """Whether to draw progress bars, which are omitted from log files."""
        return not self.quiet and sys.stderr.isatty()

    @property
    def resources(self) -> dict[str, Any]:
        """The `memory` and `n_jobs` parameters of a transformer."""
        return {"memory": self.cache, "n_jobs": self.n_jobs}

    @property
    def curve_extractor(self) -> RadialCurveExtractor:
        """The extractor of radial curves that the options specify."""
        grid: dict[str, Any] = {"n_curves": self.n_curves, "n_points": self.n_points}
        if self.radius is not None:
            grid["radius"] = self.radius
        return RadialCurveExtractor(**grid, mm_per_unit=self.mm_per_unit, **self.resources)

    @property
    def mesh_extractor(self) -> FaceMeshExtractor:
        """The extractor of face meshes that the options specify."""
        return FaceMeshExtractor(
            template=self.template,
            radius=self.radius,
            mm_per_unit=self.mm_per_unit,
            **self.resources,
        )

    def apply_corrections(self, paths: list[str]) -> list:
        """Return `paths` with the corrections of --quality and --guides, if they are set."""
        scans: list = correct_scans(paths, self.quality) if self.quality else paths
        return add_guides(scans, self.guides) if self.guides else scans

    def load_study(self, directory: Path, **options: Any) -> Study:
        """Call `load_scans`, but defer label errors, so that the check lists all errors at once."""
        options.update(mm_per_unit=self.mm_per_unit, quality=self.quality, skip_bad=True)
        study = load_scans(directory, template=self.template, guides=self.guides, **options)
        study.skip_bad = self.skip_bad
        warn_problems("These files are not used", study.excluded.query("kind == 'file'"))
        warn_problems("These rows of the table are not used", study.excluded.query("kind == 'row'"))
        return study

    def prepare_model(self, study: Study, preset: str, seed: int) -> Pipeline:
        """Return the unfitted preset, after checking the labels and then the scans for it."""
        from skdsf.presets import make_preset  # `skdsf predict` does not need this import

        kind, uses_curves = get_target_kind(study), preset != "best"
        extractor = self.curve_extractor if uses_curves else self.mesh_extractor
        model = make_preset(preset, kind, extractor, seed)
        is_default_grid = (self.n_curves, self.n_points) == (Context.n_curves, Context.n_points)
        if not (uses_curves or is_default_grid):
            print_warning(f"The {preset} preset has no curves: --curves and --points are ignored.")
        encode_outcome(study, kind)
        self.check_study(study, extractor)
        return model

    def check_study(self, study: Study, extractor: ScanExtractor, **options: Any) -> None:
        """Run `Study.check`, and print its outcome."""
        self.print_study(
            study.check(extractor, progress=self.progress, **self.resources, **options)
        )

    def print_study(self, study: Study) -> None:
        """Print the exclusions, warnings and findings of a checked study."""
        skipped = study.excluded.query("kind == 'scan'")
        n_scans = len(skipped) + len(study.scans)
        warn_problems(f"Continuing without {len(skipped)} of {n_scans} scans", skipped)
        heading = "These scans are used, but have warnings (skdsf check lists them all)"
        warn_problems(heading, study.warnings, _MAX_WARNING_LINES)
        for finding in study.findings:
            print_warning(finding)
        self.print_status(f"{repr(study).removeprefix('<').removesuffix('>')}.")

    def print_result(self, text: str) -> None:
        """Print to stdout, unless --quiet is set."""
        if not self.quiet:
            click.echo(text)

    def print_status(self, text: str) -> None:
        """Print to stderr, unless --quiet is set."""
        if not self.quiet:
            click.echo(text, err=True)

    def check_writable(self, paths: Sequence[Path], inputs: Inputs) -> None:
        """Raise if one of `paths` is an input, cannot be written, or exists without --force."""
        check_outputs(paths, inputs)
        self.check_force(paths)

    def check_force(self, paths: Sequence[Path]) -> None:
        """Raise if one of `paths` exists without --force."""
        if not self.force and (existing := [str(p) for p in dict.fromkeys(paths) if p.exists()]):
            names = ", ".join(existing[:_MAX_LISTED_PATHS])
            raise ValueError(f"{names} would be replaced. Choose another --out, or add --force.")


def warn_problems(heading: str, problems: pd.DataFrame, max_lines: int | None = None) -> None:
    """Print a warning with each ``name`` and ``reason`` in `problems`, unless it is empty."""
    if len(problems):
        details = format_problems(problems[["name", "reason"]].to_numpy(), max_lines)
        print_warning(f"{heading}:\n{details}")
