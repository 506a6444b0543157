import numpy as np
import pandas as pd
import pytest

import skdsf
from skdsf.morphometrics._design import Design
from skdsf.morphometrics._formula import parse_formula

ROWS = np.arange(24)
NAMES = [f"x{k}" for k in range(40)]
COLUMNS = {
    "sex": np.array(["F", "M"])[ROWS % 2],
    "age": 20.0 + ROWS**2 % 37,
    "site": np.array(["x", "y", "z"])[ROWS % 3],
}


def make_study(columns, **options):
    """Return a study of files that do not exist: an invalid model is rejected before reading."""
    table = pd.DataFrame({"subject": ROWS} | COLUMNS | columns)
    return skdsf.Study([f"{row}.ply" for row in ROWS], table, **options)


def make_design(formula, columns=None, contrast=None, **options):
    return Design(make_study(columns or {}, **options), formula, contrast, 55 + np.sin(ROWS))


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("shape ~ Sex * site + size", "sex + site + size + sex:site"),
        ("(sex + site + age)^2 - site:age", "sex + site + age + sex:site + sex:age"),
        ("poly(age, 2) + C(site)", "poly(age, 2) + site"),
        ("log(age) + I(age^2)", "log(age) + age^2"),
    ],
)
def test_formula_expands_terms(formula, expected):
    assert str(make_design(formula).formula) == expected


@pytest.mark.parametrize("name", ["body mass", "<b>BMI</b>", "age (years)", "a+b", "größe", "$x$"])
@pytest.mark.parametrize("quote", ["", "`"])
def test_formula_accepts_any_column_name(name, quote):
    design = make_design(f"sex + {quote}{name}{quote}", {name: np.cos(ROWS)})
    assert str(design.formula) == f"sex + {name}"
    assert design.values.iloc[:, 1].tolist() == np.cos(ROWS).tolist()


@pytest.mark.parametrize(
    "formula",
    [
        f"(({' + '.join(NAMES[:16])})^3)^3",
        f"((({' + '.join(NAMES)})**2)^2)^2",
        f"({' + '.join(NAMES[:16])})^3",
        " * ".join(NAMES[:10]),
        ":".join(f"({a} + {b})" for a, b in zip(NAMES[::2], NAMES[1::2], strict=True)),
        ":".join(f"poly({name}, 5)" for name in NAMES),
        "(" * 9999 + "x0" + ")" * 9999,
    ],
    ids=range(7),
)
def test_formula_rejects_too_many_terms(formula):
    with pytest.raises(ValueError, match="at most 512 terms"):
        parse_formula(formula, NAMES)


def test_formula_accepts_terms_up_to_limit():
    assert len(parse_formula(" * ".join(NAMES[:9]), NAMES).terms) == 511
    assert len(parse_formula(" + ".join(f"x0 * {name}" for name in NAMES[1:]), NAMES).terms) == 79


def test_formula_resolves_gender_column(tmp_path):
    for row in ROWS:
        (tmp_path / f"{row}.ply").touch()
    labels = pd.DataFrame({"subject": ROWS, "Gender": COLUMNS["sex"]})
    study = skdsf.datasets.load_scans(tmp_path, labels, target=None, by="Gender")
    assert list(study.subgroups) == ["sex"]
    assert Design(study, "Gender", None, 55 + np.sin(ROWS)).contrast == ("F", "M")
    assert str(make_design("Gender", {"gender": np.cos(ROWS)}).formula) == "gender"


def test_formula_does_not_execute_code(tmp_path):
    code = f"open({str(tmp_path / 'created')!r}, 'w')"
    for formula in code, f"I({code})", f"{{{code}}}", f"C(sex, {code})", f"`{code}`":
        with pytest.raises(ValueError, match="formula"):
            make_design(formula)
    assert str(make_design(f"`{code}`", {code: np.cos(ROWS)}).formula) == code
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("formula", "columns", "message"),
    [
        ("sex + agee", {}, "no column 'agee'. Did you mean 'age'"),
        ("sex +", {}, "lacks a name"),
        ("", {}, "no terms"),
        ("sex + age + months", {"months": 12 * COLUMNS["age"]}, "age is determined by months"),
        ("sex + room", {"room": np.array(["A", "B"])[ROWS % 2]}, "sex is determined by room"),
        ("sex + age", {"age": [*map(str, range(20, 43)), "4o"]}, "also '4o'"),
        ("sex + age", {"age": [np.nan] * 24}, "'age' has no values"),
        ("sex + age", {"age": np.where(ROWS % 2, np.nan, ROWS)}, "12 because age is blank"),
        ("sex + log(age)", {"age": ROWS}, "subject 0, whose 'age' is 0"),
        ("sex + site", {"site": ROWS % 3 + 1}, r"Write C\(site\)"),
        ("sex + site", {"site": ["x"] * 24}, "'site' is the same for all"),
        ("sex + file", {}, "24 categories for 24 subjects"),
        ("sex", {"subject": ROWS // 2}, "'sex' differs between the scans of subject 0"),
        ("site", {"subject": np.maximum(ROWS, 1)}, "'site' differs between the scans of subject 1"),
        ("sex + subject", {}, "'subject' identifies subjects"),
        ("sex + PatientID", {"PatientID": 900 - ROWS}, "'PatientID' identifies subjects"),
        (
            "spline(dose, 4)",
            {"dose": ROWS % 4},
            "needs 5 distinct values or more, but 'dose' has 4",
        ),
        (
            "age + month",
            {"subject": ROWS // 2, "age": ROWS // 2 + 5 * (ROWS % 2), "month": ROWS % 2 * 12},
            "collinear within",
        ),
        ("sex + size", {"size": ROWS}, "Rename the column"),
    ],
)
def test_analyze_rejects_invalid_model(formula, columns, message):
    with pytest.raises(ValueError, match=message):
        skdsf.analyze(make_study(columns), formula)


def test_analyze_audits_formula_columns(monkeypatch):
    def raise_confound_error(study, extractor, *, audit, **options):
        raise skdsf.ConfoundError(f"audited {list(dict(audit.columns))}")

    monkeypatch.setattr(skdsf.Study, "check", raise_confound_error)
    with pytest.raises(skdsf.ConfoundError, match=r"\['site', 'age'\]"):
        skdsf.analyze(make_study({}, target="sex"), "site * log(age) + size")


def test_design_records_exclusion_reasons():
    sex, age = COLUMNS["sex"].astype(object), COLUMNS["age"].copy()
    sex[0], sex[1], age[2] = "other", None, np.nan
    design = make_design("sex + age", {"sex": sex, "age": age})
    assert design.reasons.to_dict() == {0: "sex is other", 1: "sex is blank", 2: "age is blank"}
    assert design.contrast == ("F", "M")


def test_design_clusters_twins():
    design = make_design("sex", {"pair": ROWS // 2}, twins="pair")
    assert design.hypotheses["v0",].clusters.tolist() == (ROWS // 2).tolist()


def test_contrast_selects_positive_class():
    assert make_design("sex", contrast=("male", "female")).contrast == ("M", "F")
    assert make_design("sex + site", contrast=("z", "x")).class_column == "site"
    with pytest.raises(ValueError, match="contrast must be two classes"):
        make_design("sex", contrast=("F", "x"))
