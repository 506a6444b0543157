import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn import config_context

from skdsf import DSFTransformer
from skdsf.evaluation import paper_protocol, published_accuracies
from skdsf.evaluation.paper import _protocol
from skdsf.model_selection._outcome import check_outcome


def compute_fold_votes(template, X, y, subjects, config):
    """Return subject 0's votes when subjects 0 to 3 are the fold."""
    test, train = np.flatnonzero(subjects < 4), np.flatnonzero(subjects >= 4)
    fold = (train, test) if config.leak_free else (np.arange(len(y)),) * 2
    study = check_outcome(y, subjects, len(y))
    votes, fallback_flags = _protocol._run_fold(template, X, study, fold, config)
    return votes[:, subjects[fold[1]] == 0], fallback_flags


def flip_labels(y, subjects):
    return np.where(subjects == 0, np.where(y == "F", "M", "F"), y)


@pytest.mark.parametrize("use_cfs", [False, True])
@pytest.mark.parametrize("leak_free", [True, False])
@pytest.mark.compiled
def test_run_fold_leaks_labels_only_in_published_order(make_table, use_cfs, leak_free):
    X, y, subjects = make_table(80, signal=1.2)
    config = _protocol._FoldConfig(use_cfs, 0.8, leak_free, seed=0)
    votes, fallback_flags = compute_fold_votes(None, X, y, subjects, config)
    relabelled, _ = compute_fold_votes(None, X, flip_labels(y, subjects), subjects, config)
    assert fallback_flags == [False, False]
    assert np.array_equal(votes, relabelled) == leak_free


def test_run_fold_fits_template_on_training_scans(repeat_faces):
    sizes = []

    class Spy(DSFTransformer):
        def fit(self, X, y):
            sizes.append(len(X))
            return super().fit(X, y)

    subjects, config = np.arange(24) // 2, _protocol._FoldConfig(False, 0.8, True, seed=0)
    compute_fold_votes(Spy(), repeat_faces.curves, np.array(repeat_faces.sex), subjects, config)
    assert sizes == [16]


@pytest.mark.compiled
def test_experiments_use_correct_sd_group():
    """The class effect is strong in half of the rows, and weak and reversed in the others."""
    rng = np.random.default_rng(0)
    y, is_strong = np.arange(300) % 2, np.arange(300) < 150
    X = rng.normal(size=(300, 9))
    X[:, :3] += np.where(is_strong, 8, -0.6)[:, None] * (2 * y[:, None] - 1)
    results = paper_protocol(X, y, range(300), settings="earliest", n_folds=2)
    accuracies = results.accuracies.loc["earliest", "features"]
    assert accuracies.loc[["lopo", "intra"], "High-SD"].min() > 0.9
    assert accuracies.loc[["inter", "low"], "High-SD"].max() < 0.4
    assert accuracies.loc["intra", "Low-SD"] == accuracies.loc["low", "Low-SD"] > 0.6
    assert accuracies.loc["intra", "Low-SD"] != accuracies.loc["inter", "Low-SD"]


@pytest.mark.compiled
def test_protocol_scores_chance_on_noise_unless_cfs_leaks(make_table):
    X, y, subjects = make_table(60, repeats=2, signal=0, n_features=1500)
    nested, published = (
        paper_protocol(X, y, subjects, settings=["all"], order=order, n_folds=3)
        for order in ("nested", "published")
    )
    assert nested.accuracies["All"].max() < 0.62
    assert published.accuracies["All"].min() > 0.7
    assert "optimistic" in str(published)
    assert "optimistic" not in str(nested)


def test_protocol_builds_nine_tables(repeat_faces, capsys):
    results = paper_protocol(
        repeat_faces.curves, repeat_faces.sex, repeat_faces.subjects, n_folds=2, progress=True
    )
    assert "all scans, spat" in capsys.readouterr().err
    tables = results.tables(published=True)
    assert [title[:8] for title in tables][:9] == [f"Table {k}." for k in range(1, 10)]
    first = tables["Table 1. Leave-one-person-out results"]
    assert list(first) == ["3D-avg.", "3D-sym.", "3D-grad.", "3D-spat.", "# of scans"]
    assert list(first["# of scans"]) == ["12", "24"]
    accuracy = results.accuracies.loc[("all", "grad", "lopo"), "All"]
    assert first.loc["Expression-Independent", "3D-grad."] == f"{accuracy:.2%} [85.29%]"
    eighth = tables["Table 8. Results of 3D-grad., Expression-Independent"]
    assert list(eighth.index) == ["Intra-Group", "Inter-Group", "LOPO-EI", "# of scans"]
    assert eighth.loc["Inter-Group", "Low-SD"].endswith("[69.07%]")
    assert "FRGCv2" in results.to_text(published=True)
    assert "[" not in str(results)
    assert "High-SD group was too small to train on in 100% of the folds" in results.notes[2]
    assert (results.figure_2("all")["n_scans"].groupby("view").sum() == 24).all()
    assert results.figure_3("earliest")["n_scans"].sum() == 12


def test_protocol_uses_default_extractor(repeat_faces, monkeypatch):
    extractor = _protocol.RadialCurveExtractor(12, 12)
    monkeypatch.setattr(_protocol, "RadialCurveExtractor", lambda **_: extractor)
    options = {"settings": ["earliest"], "order": "published"}
    one, other = (
        paper_protocol(X, repeat_faces.sex, repeat_faces.subjects, **options)
        for X in (repeat_faces.scans, repeat_faces.curves)
    )
    assert one.accuracies.equals(other.accuracies)
    assert one.evaluations["earliest"]["low"].predictions["scan"][1] == repeat_faces.scans[2].name


def test_fusion_selects_most_confident_view(make_table):
    X, y, subjects = make_table()
    views = {"one": pd.DataFrame(X[:, ::2]), "other": X[:, 1::2]}
    options = {"earliest": np.arange(120) % 3 == 2, "settings": ["earliest"], "n_folds": 2}
    results = paper_protocol(views, y, subjects, **options)
    table = results.evaluations["earliest"]["intra"].predictions
    assert_array_equal(table["scan"], range(2, 120, 3))
    lopo = results.evaluations["earliest"]["lopo"].predictions
    assert table.filter(like="sd_magnitude").equals(lopo.filter(like="sd_magnitude"))
    first_view_rows = lopo[lopo["sd_magnitude_one"] > lopo["sd_magnitude_other"]]
    assert 0 < len(first_view_rows) < 40
    assert_array_equal(
        first_view_rows[["vote_F", "vote_M"]].max(axis=1), first_view_rows["sd_magnitude_one"]
    )
    assert_array_equal(first_view_rows["predicted"], first_view_rows["predicted_one"])
    assert str(results) == str(paper_protocol(views, y, subjects, n_jobs=2, **options))


def test_published_accuracies_are_consistent():
    """One fraction of Low-SD scans must explain every row of a table, and Low-SD training too."""
    published = published_accuracies().drop("fusion", level="view")
    for key, rows in published.groupby(["setting", "view"]):
        table = rows.droplevel([0, 1])
        low, high, overall = table.drop("low").to_numpy().T
        fraction = (high - overall) / (high - low)
        assert np.ptp(fraction) < 0.02
        trained_low = np.array([table.loc["intra", "Low-SD"], table.loc["inter", "High-SD"]])
        weights = [np.median(fraction), 1 - np.median(fraction)]
        agrees = table.loc["low", "All"] == pytest.approx(trained_low @ weights, abs=0.001)
        assert agrees != (key in {("all", "grad"), ("all", "spat")})  # inconsistent in the paper


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"settings": ["first"]}, "settings must be"),
        ({"order": "paper"}, "order must be"),
        ({"n_folds": 1}, "n_folds"),
        ({"threshold": 80}, "threshold"),
        ({"earliest": [True] * 12}, "earliest must be"),
        ({"earliest": range(12)}, "earliest must be"),
        ({"scans": {"a": np.eye(12), "b": np.eye(3)}}, "a row for every scan"),
    ],
)
def test_protocol_rejects_invalid_input(overrides, message):
    valid_arguments = {
        "scans": np.eye(12),
        "y": ["F"] * 6 + ["M"] * 6,
        "groups": np.arange(12) // 2,
    }
    with pytest.raises(ValueError, match=message):
        paper_protocol(**valid_arguments | overrides)


@pytest.mark.compiled
@pytest.mark.filterwarnings("ignore:No feature")
@pytest.mark.parametrize("container", ["pandas", "polars"])
def test_paper_protocol_ignores_transform_output(repeat_faces, container):
    arguments = repeat_faces.curves[:, ::4, ::2], repeat_faces.sex, repeat_faces.subjects
    expected = paper_protocol(*arguments, settings=["all"], n_folds=2)
    with config_context(transform_output=container):
        assert str(paper_protocol(*arguments, settings=["all"], n_folds=2)) == str(expected)
