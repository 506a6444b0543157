import numpy as np
import pandas as pd
import pytest

from skdsf.study._cells import describe_rare_classes, find_cell_outliers

AGES = np.linspace(18, 70, 39).round()


def find_values(name, values, kind="number"):
    table = pd.DataFrame({name: values}).assign(subject=lambda t: t.index, file=lambda t: t.index)
    return [values[int(o.name.split(":")[0])] for o in find_cell_outliers(table, name, kind)]


@pytest.mark.parametrize(
    ("name", "values", "errors"),
    [
        ("age", AGES, [190]),
        ("AgeAtScan", np.linspace(2, 80, 11), [190]),
        ("age", AGES, [1987, 1990, 190]),
        ("age", AGES[::4], list(range(1970, 1980))),
        ("age_months", 12 * AGES, [12 * 190]),
        ("y", AGES, [1987]),
        ("height", np.linspace(150, 195, 39), [1.72]),
        ("bmi", np.geomspace(18, 42, 39), [254]),
        ("change", np.linspace(-2, 2, 39), [-99]),
    ],
)
def test_cell_outliers_include_each_error(name, values, errors):
    assert not find_values(name, list(values))
    assert find_values(name, [*values, *errors]) == errors


@pytest.mark.parametrize("n", [12, 40, 1000])
def test_cell_outliers_tolerate_skewed_columns(n):
    rng, n_rejected = np.random.default_rng(0), 0
    for _ in range(15):
        columns = {
            "income": rng.lognormal(10, 1, n),
            "visits": rng.negative_binomial(1, 0.25, n),
            "pack_years": (rng.random(n) < 0.3) * rng.gamma(1, 15, n),
            "age_days": rng.uniform(10, 700, n),
        }
        n_rejected += sum(bool(find_values(*item)) for item in columns.items())
    assert n_rejected <= 2


@pytest.mark.parametrize("label", ["contorl", "Control", "control ", "contrl", "controls", "csae"])
def test_cell_outliers_include_misspelt_class(label):
    assert find_values("status", [*["case", "control"] * 8, label], "classes") == [label]


@pytest.mark.parametrize(
    "labels",
    [
        ("class II", "class III"),
        ("site1", "site2"),
        ("affected", "unaffected"),
        ("male", "female"),
        ("AA", "Aa"),
        ("HER2+", "HER2-"),
        ("type A", "type B"),
        ("对照", "病例"),
    ],
)
def test_cell_outliers_exclude_similar_classes(labels):
    assert not find_values("status", [*[labels[0]] * 12, labels[1]], "classes")


def test_describe_rare_classes_names_third_class():
    labels = pd.Series([*["case", "control"] * 4, "ctrl"], name="status")
    (remark,) = describe_rare_classes(labels, np.arange(9))
    assert "status 'ctrl'" in remark
    assert not describe_rare_classes(labels[:8], np.arange(8))
