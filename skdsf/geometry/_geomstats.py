"""The only module that imports geomstats, for its SRV transform, unit sphere and learners.

Importing geomstats 2.8 needs `numpy.trapz`, scikit-learn's `stable_cumsum` and an import protocol
that have all been removed, and reconfigures the root logger. Each is patched during the import,
and restored afterwards.

Three of its routines are not used. `SRVMetric.geodesic` follows the chord and leaves the sphere, so
the length at the midpoint is cos^2(theta / 2). The quotient by rotations and reparametrisations is
much slower than `align_curves`. `FrechetMean` does not realign the curves as the mean moves.
"""

import copy
import copyreg
import functools
import importlib
import logging
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import numpy as np

_BACKEND = "geomstats.backend"
_MEAN_TOLERANCE = 1e-8  # radians: the step at which FrechetMean stops on an SRVFSpace
_import_lock = threading.Lock()


@functools.cache
def get_srv_transform(n_points: int) -> Any:
    """Return the SRV transform of curves that start at the origin, omitting that first point."""
    transform, euclidean, _ = _import_classes()
    return transform(euclidean(3), n_points)


@functools.cache
def get_sphere_metric(n_points: int) -> Any:
    """Return the metric of the sphere on which flattened unit SRVFs lie."""
    *_, hypersphere = _import_classes()
    return hypersphere(3 * (n_points - 1) - 1).metric


def import_sphere_classes() -> tuple[Any, Any]:
    """Return `Hypersphere` and its metric class, which the user's geomstats then shares."""
    if (backend := os.environ.get("GEOMSTATS_BACKEND", "numpy")) != "numpy":
        raise ImportError(f'SRVFSpace needs GEOMSTATS_BACKEND="numpy", not {backend!r}.')
    *_, hypersphere = _import_classes()
    return hypersphere, hypersphere.default_metric()


def patch_learners(space_class: type) -> None:
    """Make geomstats' learners import and pickle, and their means converge on `space_class`."""
    from sklearn.utils import extmath

    with ExitStack() as cleanup:
        if "stable_cumsum" not in vars(extmath):
            vars(extmath)["stable_cumsum"] = np.cumsum
            cleanup.callback(vars(extmath).pop, "stable_cumsum")
        from geomstats.learning.frechet_mean import FrechetMean, GradientDescent
        from geomstats.learning.kmeans import RiemannianKMeans
        from geomstats.learning.pca import TangentPCA

    minimize, default_epsilon = GradientDescent.minimize, GradientDescent().epsilon

    @functools.wraps(minimize)
    def minimize_to_tolerance(self: Any, space: Any, points: Any, weights: Any = None) -> Any:
        # It stops at a squared step of `epsilon * dim`: by default 0.17 rad at 100 points.
        if isinstance(space, space_class) and self.epsilon == default_epsilon:
            self = copy.copy(self)
            self.epsilon = _MEAN_TOLERANCE**2 / space.dim  # type: ignore[attr-defined]
        return minimize(self, space, points, weights)

    GradientDescent.minimize = minimize_to_tolerance
    for learner_class in (FrechetMean, RiemannianKMeans, TangentPCA):
        copyreg.pickle(learner_class, _reduce_learner)


def _reduce_learner(learner: Any) -> tuple[Any, ...]:
    """Pickle a learner by name: a new process cannot import its class before `patch_learners`."""
    return _allocate_learner, (type(learner).__module__, type(learner).__name__), vars(learner)


def _allocate_learner(module_name: str, class_name: str) -> Any:
    """Return an empty learner, bypassing `FrechetMean.__new__`, which requires a space."""
    importlib.import_module("skdsf.geometry._space")
    return object.__new__(getattr(importlib.import_module(module_name), class_name))


@functools.cache
def _import_classes() -> tuple[Any, Any, Any]:
    with _import_lock, ExitStack() as cleanup:
        root = logging.getLogger()
        cleanup.callback(root.setLevel, root.level)
        root.addHandler(placeholder := logging.NullHandler())  # basicConfig then adds none
        cleanup.callback(root.removeHandler, placeholder)
        if "trapz" not in vars(np):
            vars(np)["trapz"] = np.trapezoid
            cleanup.callback(vars(np).pop, "trapz")
        if os.environ.get("GEOMSTATS_BACKEND", "numpy") != "numpy":
            cleanup.enter_context(_isolate_numpy_backend())
        finder: Any = _BackendFinder()
        sys.meta_path.insert(0, finder)
        cleanup.callback(sys.meta_path.remove, finder)

        from geomstats.geometry.discrete_curves import SRVTransform
        from geomstats.geometry.euclidean import Euclidean
        from geomstats.geometry.hypersphere import Hypersphere

    return SRVTransform, Euclidean, Hypersphere


@contextmanager
def _isolate_numpy_backend() -> Iterator[None]:
    """Import geomstats with the numpy backend, then restore the user's modules and backend."""

    def pop_modules() -> dict[str, ModuleType]:
        names = [name for name in list(sys.modules) if name.partition(".")[0] == "geomstats"]
        return {name: sys.modules.pop(name) for name in names}

    modules, finders, backend = pop_modules(), sys.meta_path[:], os.environ["GEOMSTATS_BACKEND"]
    os.environ["GEOMSTATS_BACKEND"] = "numpy"
    try:
        yield
    finally:
        pop_modules()
        sys.modules.update(modules)
        sys.meta_path[:], os.environ["GEOMSTATS_BACKEND"] = finders, backend


class _BackendFinder:
    """Builds geomstats' backend module through the current import protocol."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name == _BACKEND else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        importer = sys.modules["geomstats._backend"].BackendImporter(_BACKEND)
        return importer._create_backend_module("numpy")

    def exec_module(self, module: ModuleType) -> None:
        module.set_default_dtype("float64")
