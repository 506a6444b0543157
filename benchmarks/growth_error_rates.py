"""False positive rates of the tests of curves, repeated visits, groups and relatives.

    python -m benchmarks.growth_error_rates --simulations 1000

The faces are simulated: 229 vertices of the template plus smooth modes of decreasing variance.
"""

import argparse

import numpy as np
import pandas as pd
from scipy.spatial import Delaunay

from benchmarks.analysis import MeshStudy
from skdsf.geometry import superimpose
from skdsf.morphometrics._analyze import _superimpose_study
from skdsf.morphometrics._effects import choose_values, estimate_effects
from skdsf.morphometrics._groups import compare_groups
from skdsf.morphometrics._linear_model import Permutations
from skdsf.morphometrics._model_fit import ModelFit
from skdsf.morphometrics._trajectories import compute_trajectories
from skdsf.surface import build_template, face_template

FACE = face_template().vertices[::26]
TEMPLATE = build_template(FACE, Delaunay(FACE[:, :2]).simplices)
N_MODES = 60
ALPHA = 0.05


def build_modes() -> np.ndarray:
    """Return smooth displacements of 1 mm rms."""
    rng = np.random.default_rng(0)
    phases = rng.normal(0, 1 / 25, (N_MODES, 3)) @ FACE.T + rng.uniform(0, 7, (N_MODES, 1))
    modes = np.sin(phases)[..., None] * rng.normal(size=(N_MODES, 1, 3))
    return modes / np.sqrt(3 * np.square(modes).mean(axis=(1, 2), keepdims=True))


MODES = build_modes()


def draw_variation(count: int, rng: np.random.Generator) -> np.ndarray:
    """Return displacements of about 2 mm rms, with a quarter of the variance in the first mode."""
    scores = rng.normal(size=(count, N_MODES)) * np.arange(1, N_MODES + 1) ** -0.6
    return np.tensordot(scores, MODES, 1)


def fit_model(offsets: np.ndarray, table: dict, formula: str, rng: np.random.Generator) -> ModelFit:
    meshes = FACE + offsets + rng.normal(0, 0.1, offsets.shape)
    labels = pd.DataFrame({"subject": range(len(meshes))} | table)
    study = MeshStudy(meshes, np.ones(meshes.shape[:2], bool), labels)
    study.template, study.twins = TEMPLATE, "family" if "family" in table else None
    design, sample, *_ = _superimpose_study(study, formula, None, np.ones(len(FACE), bool), None)
    permutations = Permutations(99, int(rng.integers(2**31)))
    return ModelFit(design, sample, permutations, choose_values(design, None))


def collect_p_values(fit: ModelFit, names: list[str]) -> dict[str, float]:
    terms, maps = fit.test_terms().set_index("term")["p"], fit.map_terms(progress=False)
    p_values = {f"{name}, whole face": terms[name] for name in names}
    return p_values | {f"{name}, anywhere on its map": maps[name]["p"].min() for name in names}


def simulate_visits(rng: np.random.Generator) -> dict[str, float]:
    """16 treated and 32 controls, each with a slope of their own; a quarter drop out."""
    is_treated, n_visits = np.arange(48) < 16, np.where(rng.random(48) < 0.25, [1, 2] * 24, 4)
    subjects = np.arange(48).repeat(n_visits)
    months = np.concatenate([4 * np.arange(n) + rng.uniform(0, 1, n) for n in n_visits])
    slopes = 0.02 * draw_variation(48, rng) * np.where(is_treated, 1.5, 1)[:, None, None]
    offsets = draw_variation(48, rng)[subjects] + months[:, None, None] * slopes[subjects]
    offsets += 0.15 * draw_variation(len(subjects), rng)
    table = {"subject": subjects, "treatment": is_treated[subjects], "month": months}
    fit = fit_model(offsets, table, "treatment * month", rng)
    return collect_p_values(fit, ["treatment", "month", "treatment:month"])


def simulate_relatives(rng: np.random.Generator) -> dict[str, float]:
    """40 families of 1 to 4 share 70% of the variance. Site is a family's, and status is not."""
    families = np.arange(40).repeat([1, 2, 2, 4] * 10)
    offsets = 0.84 * draw_variation(40, rng)[families] + 0.55 * draw_variation(len(families), rng)
    table = {"family": families + 1, "site": rng.permutation(np.arange(40) < 14)[families]}
    table["status"] = rng.random(len(families)) < 0.4
    return collect_p_values(fit_model(offsets, table, "site + status", rng), ["site", "status"])


def simulate_groups(rng: np.random.Generator) -> dict[str, float]:
    """Two groups of 40 and 100 have sex effects that differ only in length, or in direction."""
    is_male, is_second = np.arange(140) % 2, np.arange(140) >= 40
    table = {"sex": np.where(is_male, "M", "F"), "group": is_second}
    first, other = draw_variation(2, rng)
    first, other = (2 * v / np.sqrt(3 * np.square(v).mean()) for v in remove_motion(first, other))
    p_values = {}
    for name, second in ("direction", 0.6 * first), ("length", other):
        effects = np.where(is_second[:, None, None], second, first) * is_male[:, None, None]
        fit = fit_model(draw_variation(140, rng) + effects, table, "sex + group", rng)
        p_values[f"equal {name}"] = compare_groups(fit)[1][f"p_{name}"][0]
    return p_values


def remove_motion(*displacements: np.ndarray) -> list[np.ndarray]:
    """Return the displacements as Procrustes analysis leaves them."""
    small = 1e-3 * np.array(displacements)
    return list(superimpose(FACE + small, FACE, TEMPLATE.areas) - FACE)


def simulate_curves(rng: np.random.Generator) -> dict[str, float]:
    """30 males and 70 females, on whom age has no effect."""
    table = {"sex": np.where(np.arange(100) < 30, "M", "F"), "age": rng.uniform(3, 25, 100)}
    fit = fit_model(draw_variation(100, rng), table, "sex * spline(age, 3)", rng)
    growth = next(iter(estimate_effects(fit, has_size=False)[1]["spline(age, 3)"].values()))
    first, _, middle, *_ = compute_trajectories(fit)[1]["age"].values()
    return collect_p_values(fit, ["spline(age, 3)", "sex:spline(age, 3)"]) | {
        "map between two ages": growth["p"].min(),
        "sex map at the youngest age": first["p"].min(),
        "sex map at the middle age": middle["p"].min(),
    }


def main() -> None:
    cases = {
        "visits": simulate_visits,
        "relatives": simulate_relatives,
        "groups": simulate_groups,
        "curves": simulate_curves,
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", choices=list(cases))
    parser.add_argument("--simulations", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    for name in args.cases or cases:
        generators = np.random.default_rng(args.seed).spawn(args.simulations)
        runs = pd.DataFrame(map(cases[name], generators))
        print(name, (100 * (runs <= ALPHA).mean()).round(1).to_string(), sep="\n", flush=True)


if __name__ == "__main__":
    main()
