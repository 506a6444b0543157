"""Reporting of fit tasks to scikit-learn's callbacks."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from sklearn.callback import CallbackContext


@contextmanager
def report_fit(
    estimator: Any, X: Any, y: Any, max_subtasks: int, task_name: str = "fit"
) -> Iterator[CallbackContext]:
    """Report the root task of a function that `with_callbacks` decorates, and yield its context."""
    context = estimator._init_callback_context(task_name, max_subtasks=max_subtasks)
    context.call_on_fit_task_begin(estimator=estimator, X=X, y=y)
    yield context
    context.call_on_fit_task_end(estimator=estimator, X=X, y=y, reconstruction_attributes={})


@contextmanager
def report_subtask(
    context: CallbackContext, estimator: Any, X: Any, y: Any, member: Any = None
) -> Iterator[None]:
    """Report a subtask of `estimator`, and propagate the callbacks to the `member` that it fits."""
    with nullcontext() if member is None else context.propagate_callback_context(member):
        context.call_on_fit_task_begin(estimator=estimator, X=X, y=y)
        yield
        context.call_on_fit_task_end(estimator=estimator, X=X, y=y)
