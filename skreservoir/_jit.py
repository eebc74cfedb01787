"""The one way in which kernels are compiled and cached."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from numba import config
from numba.core.caching import FunctionCache
from numba.core.registry import CPUDispatcher

_OPTIONS = {"nopython": True, "nogil": True, "error_model": "numpy"}


def kernel(signature: Any = None, **options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Compile a function on first use, to run without the GIL. `options` go to numba.

    Given a `signature`, it is compiled at once, and arguments are converted to it.
    """

    def decorate(function: Callable[..., Any]) -> Any:
        if config.DISABLE_JIT:
            return function
        compiled = _Kernel(function, _OPTIONS | options)
        if signature:
            compiled.compile(signature)
            compiled.disable_compile()
        return compiled

    return decorate


class _Kernel(CPUDispatcher):
    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        super().__init__(function, targetoptions=dict(options))
        # If numba finds nowhere to write its cache, each process compiles for itself.
        with suppress(RuntimeError):
            self._cache = _Cache(function, options)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().__call__(*args, **kwargs)
        except SystemError as error:
            # A signal is handled while numba hands back arrays, and each one wraps its exception.
            cause: BaseException = error
            while isinstance(cause, SystemError) and cause.__cause__:
                cause = cause.__cause__
            raise cause from None


class _Cache(FunctionCache):
    """A cache whose faults cost a compilation, and never a result."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        super().__init__(function)
        # numba watches only the function's own file, but compiles in all of these.
        self.stamp = self._cache_file._source_stamp, options, _imported(function)
        self._cache_file._source_stamp = self.stamp

    def load_overload(self, *args: Any) -> Any:
        return self._or_emptied(super().load_overload, *args)

    def save_overload(self, *args: Any) -> None:
        self._or_emptied(super().save_overload, *args)

    def _or_emptied(self, method: Callable[..., Any], *args: Any) -> Any:
        try:
            return method(*args)
        except Exception:
            # Unpickling a damaged file can raise anything. The index must not point to that file.
            with suppress(OSError):
                self.flush()
            return None


def _imported(function: Callable[..., Any]) -> dict[str, Any]:
    """The numbers in the function's module, and the stamps of its kernels from other modules."""
    found = {}
    for name, value in function.__globals__.items():
        if isinstance(value, int | float):
            found[name] = repr(value)
        elif isinstance(value, _Kernel) and value.py_func.__module__ != function.__module__:
            found[name] = getattr(value._cache, "stamp", "")
    return found
