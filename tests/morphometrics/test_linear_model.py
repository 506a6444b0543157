from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from skdsf import Study
from skdsf.morphometrics import _shapes
from skdsf.morphometrics._design import Design
from skdsf.morphometrics._linear_model import Hypothesis, Permutations, _build_pointwise_statistic
from skdsf.morphometrics._model_fit import ModelFit
from skdsf.morphometrics._shapes import build_sample, compute_principal_components

# An unbalanced design, and closed-form coordinates that R can reproduce.
ROWS = np.arange(23)
TABLE = pd.DataFrame(
    {
        "sex": np.where(ROWS % 5 < 2, "F", "M"),
        "group": np.array(list("aabcabc"))[ROWS % 7],
        "age": 20 + ROWS**2 % 37,
    }
)
COORDINATES = np.sin(np.outer(ROWS + 1, np.arange(1, 7)) ** 1.5) + (ROWS % 5 < 2)[:, None]


def fit_formula(formula, table=TABLE, coordinates=COORDINATES):
    """Return the table of terms for two points that are not superimposed."""
    n_rows = len(table)
    table = table if "subject" in table else table.assign(subject=range(n_rows))
    design = Design(
        Study([f"{k}.ply" for k in range(n_rows)], table), formula, None, np.ones(n_rows)
    )
    points, measured = coordinates.reshape(n_rows, 2, 3).copy(), np.ones((n_rows, 2), bool)
    template = SimpleNamespace(triangles=[])
    sample = build_sample(
        points, points[0], np.ones(n_rows), measured, measured[0], design, template
    )
    return ModelFit(design, sample, Permutations(9), {}).test_terms().set_index("term")


def test_fit_terms_matches_vegan():
    # From R: adonis2(dist(COORDINATES) ~ sex + group + age, TABLE, by = "margin")
    expected = [
        [1, 29.4461733, 0.3030549682, 8.505000961],
        [2, 1.882082187, 0.01937006725, 0.2718029036],
        [1, 1.892343729, 0.01947567729, 0.5465696703],
    ]
    actual = fit_formula("sex + group + age")[["df", "sum_of_squares", "r2", "f"]]
    assert_allclose(actual, expected, rtol=1e-8)


@pytest.mark.parametrize("formula", ["sex * group + age", "sex * age + I(age**2)", "sex / age"])
def test_fit_terms_matches_statsmodels(formula):
    api = pytest.importorskip("statsmodels.formula.api")
    from statsmodels.stats.anova import anova_lm

    fits = [api.ols(f"y ~ {formula}", TABLE.assign(y=y)).fit() for y in COORDINATES.T]
    tables = [anova_lm(fit, typ=2).rename({"I(age ** 2)": "age^2"}) for fit in fits]
    squares, df = sum(table["sum_sq"] for table in tables), tables[0]["df"]
    actual = fit_formula(formula)
    assert_allclose(actual["sum_of_squares"], squares[actual.index])
    assert_allclose(actual["f"], (squares / df)[actual.index] / (squares / df)["Residual"])


def test_pointwise_statistic_matches_hc2_regression():
    rng = np.random.default_rng(0)
    values, tested = rng.normal(size=(30, 5)), (np.arange(30) < 9)[:, None] * 1.0
    nuisance = np.c_[np.ones(30), rng.normal(size=30)]
    order, signs = rng.permutation(30), rng.choice([-1, 1], 30)
    actual = _build_pointwise_statistic(Hypothesis(tested, nuisance), values)(
        order[None], signs[None]
    )[0]

    design = np.c_[tested, nuisance][order] * signs[:, None]
    residuals, solver = (
        values - nuisance @ np.linalg.pinv(nuisance) @ values,
        np.linalg.pinv(design),
    )
    errors = residuals - design @ solver @ residuals
    variance = solver[0] ** 2 / (1 - np.diag(design @ solver)) @ errors**2
    assert_allclose(actual, (solver[0] @ residuals) ** 2 / variance, rtol=1e-3)


def test_permutation_p_value_matches_t_test():
    values = np.random.default_rng(0).normal(size=(80, 1))
    class_codes = np.arange(80)[:, None] % 2
    values += class_codes * (0.4 - values[1::2].mean() + values[::2].mean())
    hypothesis, permutations = Hypothesis(class_codes, np.ones((80, 1))), Permutations(4999)
    expected = stats.ttest_ind(values[::2, 0], values[1::2, 0]).pvalue
    assert permutations.test_global(hypothesis, values) == pytest.approx(expected, abs=0.02)
    assert permutations.test_pointwise(hypothesis, values)[0] == pytest.approx(expected, abs=0.02)
    threaded = Permutations(4999, n_jobs=2).test_pointwise(hypothesis, values)
    assert_array_equal(threaded, permutations.test_pointwise(hypothesis, values))


@pytest.mark.parametrize(("sd_ratio", "power"), [(1, 1), (1.8, 1), (1, 2)])
def test_permutations_control_error_rate_with_confounder(sd_ratio, power):
    in_small_class, p_values = np.arange(48) < 12, []
    for seed in range(250):
        rng = np.random.default_rng(seed)
        age, noise = in_small_class + rng.normal(size=48), rng.normal(size=(48, 30)) ** power
        values = noise * np.where(in_small_class, sd_ratio, 1)[:, None] + age[:, None]
        hypothesis = Hypothesis(in_small_class[:, None] * 1.0, np.c_[np.ones(48), age])
        permutations = Permutations(19, seed)
        p_values.append(
            [
                permutations.test_global(hypothesis, values),
                permutations.test_pointwise(hypothesis, values).min(),
            ]
        )
    assert (np.mean(np.array(p_values) <= 0.05, axis=0) < 0.11).all()
    assert_allclose(np.mean(p_values, axis=0), 0.525, atol=0.12)


def test_global_test_controls_error_rate_with_class_of_three():
    in_small_class, rejections = np.arange(60)[:, None] < 3, []
    hypothesis = Hypothesis(in_small_class * 1.0, np.ones((60, 1)))
    for seed in range(600):
        values = np.random.default_rng(seed).normal(size=(60, 30)) * np.where(
            in_small_class, 1.6, 1
        )
        rejections.append(Permutations(19, seed).test_global(hypothesis, values) <= 0.05)
    assert np.mean(rejections) < 0.09  # flips alone give 0.15
    assert Permutations(199).test_global(hypothesis, values + 3 * in_small_class) < 0.05


def test_welch_p_value_matches_welch_t_test():
    in_small_class = np.arange(400) < 4
    values = (
        np.random.default_rng(0).normal(size=400) * np.where(in_small_class, 10, 1)
        + 12 * in_small_class
    )
    expected = stats.ttest_ind(
        values[in_small_class], values[~in_small_class], equal_var=False
    ).pvalue
    actual = Hypothesis(in_small_class[:, None] * 1.0, np.ones((400, 1))).compute_welch_p_value(
        values[:, None]
    )
    assert actual == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize("max_components", [500, 20])
def test_principal_components_reconstruct_table(max_components, monkeypatch):
    monkeypatch.setattr(_shapes, "MAX_COMPONENTS", max_components)
    rng = np.random.default_rng(0)
    table = rng.normal(size=(40, 12)) @ rng.normal(size=(12, 300))
    table -= table.mean(axis=0)
    scores, axes = compute_principal_components(table)
    assert_allclose(scores @ axes, table, atol=1e-3)
    assert_allclose(table @ axes.T, scores, atol=1e-3)


@pytest.mark.parametrize("time", ["month", "C(month)"])
@pytest.mark.parametrize("has_dropouts", [False, True])
def test_repeated_measures_match_statsmodels(time, has_dropouts):
    api = pytest.importorskip("statsmodels.formula.api")
    subject, visit = np.divmod(np.arange(36), 3)
    table = pd.DataFrame(
        {"subject": subject, "month": 6 * visit, "arm": np.where(subject < 5, "a", "b")}
    )
    table = table.drop([1, 2, 5, 19, 35] if has_dropouts else [])
    coordinates = np.random.default_rng(0).normal(size=(len(table), 6))

    def compute_residual_squares(formula):
        return sum(api.ols(f"y ~ {formula}", table.assign(y=y)).fit().ssr for y in coordinates.T)

    slopes = " + ".join(
        f"I((arm == 'b') * ({x}))"
        for x in (["month"] if time == "month" else ["1 * (month == 6)", "1 * (month == 12)"])
    )
    models = ["1", "arm", "C(subject)", f"C(subject) + {time}", f"C(subject) + {time} + {slopes}"]
    residuals = list(map(compute_residual_squares, models))
    arm, subjects, *within = -np.diff(residuals)
    actual = fit_formula(f"arm * {time}", table, coordinates)
    assert_allclose(actual["sum_of_squares"][1:], within)
    df = actual["df"].iloc[1]
    assert_allclose(
        actual["f"][1:], np.array(within) / df / residuals[-1] * (len(table) - 12 - 2 * df)
    )
    if not has_dropouts:
        assert_allclose(
            actual.loc["arm", ["sum_of_squares", "f"]].tolist(), [arm, 10 * arm / subjects]
        )
