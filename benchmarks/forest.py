"""`SubjectForestClassifier` compared with scikit-learn's forest, on one thread and on two."""

from collections.abc import Iterator
from functools import partial

from sklearn.ensemble import RandomForestClassifier

from benchmarks.harness import Row, measure_peak_mb, measure_time
from benchmarks.selection import make_smooth_fields
from skdsf import SDGroupedForest, SubjectForestClassifier
from skdsf.model_selection._lookalikes import group_lookalikes

REFERENCE = "RandomForestClassifier"


def run_benchmarks() -> Iterator[Row]:
    for n_rows, n_features in (100, 20), (466, 300), (4000, 300), (466, 20_000):
        X, y = make_smooth_fields(n_rows, n_features)
        shape = f"{n_rows:,} x {n_features:,}"
        model, reference = (
            SubjectForestClassifier(random_state=0),
            RandomForestClassifier(random_state=0),
        )
        fit = partial(model.fit, X, y)
        seconds = measure_time(fit)
        reference_seconds = measure_time(partial(reference.fit, X, y), 2, warm_up=False)
        yield Row(
            f"Forest fit, {shape}", seconds, REFERENCE, reference_seconds, measure_peak_mb(fit)
        )
        times = [measure_time(partial(forest.predict, X)) for forest in (model, reference)]
        yield Row(f"Forest predict, {shape}", times[0], REFERENCE, times[1])
        if X.size > 10**6:
            model.set_params(n_jobs=2)
            yield Row(f"Forest fit, {shape}, two threads", measure_time(fit), "one thread", seconds)

    for n_rows in 466, 4000:
        X, y = make_smooth_fields(n_rows, 300)
        for groups, qualifier in (range(n_rows), "with"), (None, "without"):
            fit = partial(SDGroupedForest(random_state=0).fit, X, y, groups)
            case = f"SDGroupedForest fit, {n_rows:,} x 300, {qualifier} groups"
            yield Row(case, measure_time(fit, 3), peak_mb=measure_peak_mb(fit))

    for n_rows in 4000, 100_000:
        X, y = make_smooth_fields(n_rows, 100)
        group = partial(group_lookalikes, X, y)
        case = f"Grouping lookalikes, {n_rows:,} x 100"
        yield Row(case, measure_time(group, 1, warm_up=False), peak_mb=measure_peak_mb(group))

    X, y = make_smooth_fields(466, 20_000)
    # 272 trees leave each subject out of about 100.
    seconds = measure_time(partial(SubjectForestClassifier(272).fit, X, y), 3)
    fold_seconds = measure_time(
        partial(RandomForestClassifier().fit, X[1:], y[1:]), 2, warm_up=False
    )
    yield Row(
        "Leave-one-person-out votes, 466 x 20,000",
        seconds,
        f"refitting {REFERENCE}",
        466 * fold_seconds,
        note="reference time is extrapolated from one of 466 folds",
    )
