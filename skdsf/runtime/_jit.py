"""Compilation and caching of numba kernels."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.extending import intrinsic, overload

_caches: list[_KernelCache] = []


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` on first call, releasing the GIL and caching on disk."""
    if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
        return function
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    compiled: Any = numba.njit(**options)(function)
    with suppress(RuntimeError):  # neither the install nor the home directory is writable
        compiled._cache = _KernelCache(function)  # as numba's own cache=True does
        _caches.append(compiled._cache)
    compiled.compile = _pause_garbage_collection()(compiled.compile)
    return compiled


def is_kernel_cache_empty() -> bool:
    """Return whether the imported kernels have a cache on disk, but none is in it."""
    return bool(_caches) and not any(cache.has_entries() for cache in _caches)


@contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """Pause the collector, which would take a sixth of the time that compiling does."""
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


class _KernelCache(FunctionCache):
    """numba's cache, except that a corrupt entry or a full disk costs only a compilation."""

    def has_entries(self) -> bool:
        try:
            return bool(self._cache_file._load_index())
        except Exception:  # a corrupt pickle can fail in any way
            return False

    def load_overload(self, *arguments: Any) -> Any:
        try:
            return super().load_overload(*arguments)
        except Exception:  # a corrupt pickle can fail in any way
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, *arguments: Any) -> None:
        with suppress(Exception):  # saving first reads the index, which may be the corrupt part
            super().save_overload(*arguments)


def count_bits(word: Any) -> int:
    """Return the number of set bits in `word`; kernels use the popcount instruction."""
    return int(word).bit_count()


@intrinsic
def _popcount(typing_context: Any, word: Any) -> Any:
    return word(word), lambda context, builder, signature, args: builder.ctpop(args[0])


@overload(count_bits)
def _compile_count_bits(word):  # type: ignore[no-untyped-def]
    return lambda word: numba.int64(_popcount(word))
