"""Decision-level fusion of several descriptions of a face."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn import config_context, get_config
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin, clone
from sklearn.callback import CallbackContext, CallbackSupportMixin, with_callbacks
from sklearn.pipeline import Pipeline
from sklearn.utils import Bunch
from sklearn.utils._repr_html.estimator import _VisualBlock
from sklearn.utils.validation import check_is_fitted

from skdsf.model_selection import (
    ClassWeight,
    GroupsConsumerMixin,
    check_labels,
    fit_with_groups,
    iter_estimators,
    merge_class_weight,
    report_fit,
    report_subtask,
    unwrap_estimator,
)
from skdsf.runtime import is_parallel_configured, run_jobs, run_ordered_jobs


class MaxVoteFusion(
    GroupsConsumerMixin, CallbackSupportMixin, ClassifierMixin, TransformerMixin, BaseEstimator
):
    """Predict each face's label with the most confident of several classifiers.

    Every classifier receives `X` unchanged, so it may be a table, curves or a list of scans.
    `set_output` reaches the classifiers' steps. Callbacks get a task for each classifier, each
    forest and each ten trees. They cannot stop the fit early, and receive no routed metadata.

    Parameters
    ----------
    estimators : list of (str, classifier)
        Named classifiers with `predict_proba`. As in `VotingClassifier`, `set_params` reaches
        them by name, and ``"drop"`` excludes one.
    rule : {"max", "mean"}, default="max"
        ``"max"``, the rule of :footcite:t:`xia`, takes the votes with the highest fraction for any
        class; ties go to the class with the highest mean fraction. ``"mean"`` averages the votes.
    class_weight : dict or "balanced", optional
        A factor for each class's rows; "balanced" gives the classes equal weight, by subjects.
    n_jobs : int, optional
        Classifiers fitted at once, on threads; -1 means all cores. None also means all cores if
        every step is skdsf's and has no `n_jobs` of its own, and otherwise one. Forests without a
        `random_state` then take turns, so that ``numpy.random.seed`` still fixes the result.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, in the order of every column of votes.
    named_estimators_ : Bunch
        The fitted classifiers, by name.

    References
    ----------
    .. footbibliography::

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from skdsf import SDGroupedForest
    >>> X, y = load_iris(return_X_y=True)
    >>> fusion = MaxVoteFusion([("forest", SDGroupedForest()), ("bayes", GaussianNB())])
    >>> fusion.fit(X, y).predict(X[[0, 60, 120]])
    array([0, 1, 2])
    """

    def __init__(
        self,
        estimators: list[tuple[str, Any]],
        rule: str = "max",
        *,
        class_weight: ClassWeight = None,
        n_jobs: int | None = None,
    ) -> None:
        self.estimators = estimators
        self.rule = rule
        self.class_weight = class_weight
        self.n_jobs = n_jobs

    @with_callbacks
    def fit(
        self,
        X: Any,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Fit a clone of each classifier, and return self.

        Parameters
        ----------
        X : array-like or list of scans
            Any input that the classifiers accept.
        y : array-like of shape (n_samples,)
            Class labels.
        groups : array-like of shape (n_samples,), optional
            Each row's subject, passed to every step that takes groups.
        sample_weight : array-like of shape (n_samples,), optional
            Passed to every step that takes it. Each classifier's last step must.
        """
        _check_rule(self.rule)
        members = self._check_members()
        labels = check_labels(y)
        weights = merge_class_weight(sample_weight, self.class_weight, labels, groups)
        config = get_config()

        def fit_member(member: BaseEstimator, context: CallbackContext) -> BaseEstimator:
            # scikit-learn's configuration is thread-local.
            with config_context(**config), report_subtask(context, self, X, labels, member):
                return fit_with_groups(member, X, labels, groups, sample_weight=weights)

        with report_fit(self, X, labels, len(members)) as root:
            tasks = [(clone(members[name]), root.subcontext(f"fit-{name}")) for name in members]
            if self.n_jobs is None:
                fitted = run_ordered_jobs(fit_member, tasks, _choose_default_n_jobs(members))
            else:
                fitted = list(run_jobs(fit_member, tasks, self.n_jobs, use_backend=False))
            self.named_estimators_ = Bunch(**dict(zip(members, fitted, strict=True)))
            self.classes_ = np.unique(labels)
        return self

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Return the fused vote fractions, as (n_samples, n_classes)."""
        return fuse_votes(self._predict_member_votes(X), self.rule)

    def predict(self, X: Any) -> np.ndarray:
        """Return the class with the highest fused vote fraction."""
        indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[indices]

    def sd_magnitude(self, X: Any) -> NDArray[np.float64]:
        """Return the winning class's fraction of the classifiers' mean votes, under either `rule`.

        An `SDGroupedForest` contributes the votes of its pooled forest. The maximum over the
        classifiers, which ``rule="max"`` uses for the label, is high even on random labels.
        """
        return self._predict_pooled_votes(X).max(axis=1)

    def transform(self, X: Any) -> NDArray[np.float64]:
        """Return every classifier's vote fractions, as (n_samples, n_classifiers * n_classes)."""
        return np.hstack(self._predict_member_votes(X), dtype=np.float64)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the columns of `transform`, as ``vote_<class>_<classifier>``."""
        check_is_fitted(self)
        names = [
            f"vote_{label}_{name}" for name in self.named_estimators_ for label in self.classes_
        ]
        return np.array(names, dtype=object)

    def set_output(self, *, transform: str | None = None) -> Self:
        """Set the output container of `transform`, and of the transformers in every classifier."""
        fitted = getattr(self, "named_estimators_", {})
        for member in *self._get_members().values(), *fitted.values():
            if hasattr(member, "set_output"):
                member.set_output(transform=transform)
        return super().set_output(transform=transform)

    @property
    def n_features_in_(self) -> int:
        """Number of features seen in `fit`, if `X` was a table."""
        return next(iter(self.named_estimators_.values())).n_features_in_

    @property
    def feature_names_in_(self) -> np.ndarray:
        """Names of the features seen in `fit`, if `X` was a table that had names."""
        return next(iter(self.named_estimators_.values())).feature_names_in_

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters; if `deep`, each classifier and its own as well, by name."""
        params = super().get_params(deep=False)
        for name, member in self._get_members().items() if deep else ():
            params[name] = member
            if hasattr(member, "get_params"):
                params |= {f"{name}__{key}": value for key, value in member.get_params().items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Set parameters, replace a classifier by its name, or set ``name__parameter``."""
        self.estimators = params.pop("estimators", self.estimators)
        if params.keys() & self._get_members().keys():
            self.estimators = [(name, params.pop(name, old)) for name, old in self.estimators]
        return super().set_params(**params)

    def _predict_member_votes(self, X: Any) -> list[np.ndarray]:
        check_is_fitted(self)
        return [member.predict_proba(X) for member in self.named_estimators_.values()]

    def _predict_pooled_votes(self, X: Any) -> NDArray[np.float64]:
        check_is_fitted(self)
        votes = [predict_pooled_votes(member, X) for member in self.named_estimators_.values()]
        return fuse_votes(votes, "mean")

    def _sk_visual_block_(self) -> _VisualBlock:
        members = getattr(self, "named_estimators_", None) or self._get_members()
        return _VisualBlock("parallel", list(members.values()), names=list(members))

    def _get_members(self) -> dict[str, Any]:
        try:
            return dict(self.estimators)
        except TypeError, ValueError:  # parameters are validated only in fit
            return {}

    def _check_members(self) -> dict[str, BaseEstimator]:
        members = self._get_members()
        active = {name: member for name, member in members.items() if member != "drop"}
        if not active or isinstance(self.estimators, dict) or len(members) < len(self.estimators):
            raise ValueError(
                "estimators must be a list of (name, classifier) pairs with distinct names, "
                f"not all dropped; got {self.estimators!r}."
            )
        for name, member in active.items():
            if not isinstance(name, str) or "__" in name or name in self.get_params(deep=False):
                raise ValueError(
                    f"estimators cannot use the name {name!r}: a name is a string that has no "
                    "'__' and is not a parameter of MaxVoteFusion."
                )
            if not hasattr(member, "predict_proba"):
                raise TypeError(f"estimators: {name!r} has no predict_proba.")
        return active


def fuse_votes(votes: ArrayLike, rule: str = "max") -> NDArray[np.float64]:
    """Fuse several classifiers' vote fractions, as `MaxVoteFusion` does.

    Parameters
    ----------
    votes : array-like of shape (n_classifiers, n_samples, n_classes)
        Vote fractions.
    rule : {"max", "mean"}, default="max"
        See `MaxVoteFusion`.

    Returns
    -------
    ndarray of shape (n_samples, n_classes)

    Examples
    --------
    >>> fuse_votes([[[0.7, 0.3]], [[0.6, 0.4]], [[0.2, 0.8]]])
    array([[0.2, 0.8]])
    """
    _check_rule(rule)
    fractions = np.asarray(votes, dtype=np.float64)
    mean = fractions.mean(axis=0)
    if rule == "mean":
        return mean
    rows = np.arange(len(mean))
    support = mean[rows, fractions.argmax(axis=2)]
    most_confident = np.lexsort((-support, -fractions.max(axis=2)), axis=0)[0]
    return fractions[most_confident, rows]


def predict_pooled_votes(model: Any, X: Any) -> NDArray[np.float64]:
    """Return the votes whose maximum is the SD magnitude: those trained on all subjects."""
    classifier, X = unwrap_estimator(model, X)
    return getattr(classifier, "_predict_pooled_votes", classifier.predict_proba)(X)


def _choose_default_n_jobs(members: dict[str, BaseEstimator]) -> int | None:
    """Return -1, unless parallel work is configured elsewhere or a step is not skdsf's."""
    # Another library's estimator may not be thread-safe, or not reproducible on threads.
    steps = [s for s in iter_estimators(members, fitted=False) if type(s) is not Pipeline]
    is_builtin = all(type(step).__module__.startswith("skdsf.") for step in steps)
    is_configured = is_parallel_configured() or any(getattr(s, "n_jobs", None) for s in steps)
    return -1 if is_builtin and not is_configured else None


def _check_rule(rule: str) -> None:
    if rule not in ("max", "mean"):
        raise ValueError(f"rule must be 'max' or 'mean'; got {rule!r}.")
