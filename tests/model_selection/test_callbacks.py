import re
from collections import Counter

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.callback import AutoPropagatedCallbackMixin, FitCallback
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skdsf import MaxVoteFusion, SDGroupedForest, SubjectForestClassifier, load_model, save_model
from skdsf.model_selection import fit_with_groups

SUBJECTS = np.arange(16) // 2
X, Y = SUBJECTS[:, None] * 1.0, SUBJECTS % 2


class TaskRecorder(AutoPropagatedCallbackMixin, FitCallback):
    """Callback that counts each hook, by the path of its task."""

    max_propagation_depth = None

    def __init__(self):
        self.events = []

    def record_event(self, hook, context):
        path = []
        while context is not None:
            path.append((context.estimator_name, context.task_name, context.task_id))
            context = context.parent
        self.events.append((hook, *path))

    def setup(self, estimator, context):
        self.record_event("setup", context)

    def on_fit_task_begin(self, estimator, context):
        self.record_event("begin", context)

    def on_fit_task_end(self, estimator, context):
        self.record_event("end", context)

    def teardown(self, estimator, context):
        self.record_event("teardown", context)


def make_model(**options):
    forests = SDGroupedForest(SubjectForestClassifier(20), random_state=0)
    view = make_pipeline(StandardScaler(), forests)
    fusion = MaxVoteFusion([("a", view), ("b", clone(view))], n_jobs=2)
    return make_pipeline(StandardScaler(), "passthrough", fusion, **options)


@pytest.mark.parametrize("in_search", [False, True])
def test_fit_with_groups_reports_same_tasks_as_fit(in_search):
    folds = list(GroupKFold(2).split(X, Y, SUBJECTS))
    model = GridSearchCV(make_model(), {}, cv=folds) if in_search else make_model()
    expected, actual = TaskRecorder(), TaskRecorder()
    clone(model).set_callbacks(expected).fit(X, Y)
    fit_with_groups(clone(model).set_callbacks(actual), X, Y, SUBJECTS)
    assert Counter(actual.events) == Counter(expected.events)
    tasks = Counter(event[1][:2] for event in actual.events if event[0] == "end")
    n_fits = 3 if in_search else 1
    assert tasks["MaxVoteFusion", "fit"] == n_fits
    assert tasks["SDGroupedForest", "fit"] == 2 * n_fits
    assert tasks["SubjectForestClassifier", "grow-trees"] == 4 * n_fits


def test_fit_with_groups_prints_verbose_messages(capsys, tmp_path):
    fit_with_groups(make_model(verbose=True, memory=str(tmp_path)), X, Y, SUBJECTS)
    names = re.findall(r"\(step \d of 3\) Processing (\w+)", capsys.readouterr().out)
    assert names == ["standardscaler", "passthrough", "maxvotefusion"]


def test_save_model_omits_callbacks(tmp_path):
    recorder = TaskRecorder()
    model = fit_with_groups(make_model().set_callbacks(recorder), X, Y, SUBJECTS)
    save_model(model, tmp_path / "m.skdsf")
    assert load_model(tmp_path / "m.skdsf").predict(X).tolist() == model.predict(X).tolist()
