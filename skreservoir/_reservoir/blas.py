"""The readout's two hot BLAS calls, made without the GIL, and who threads them."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from threading import Lock
from typing import Any

import numpy as np
from numba.extending import get_cython_function_address
from threadpoolctl import ThreadpoolController

from skreservoir._typing import Floats

WIDE = 1024
"""Columns from which BLAS gains by threads. Well below, they slow it up to fivefold."""

_lock = Lock()
_holders: list[list[int]] = []


@contextmanager
def one_blas_thread(wanted: bool = True) -> Iterator[None]:
    """Hold BLAS to one thread. The last holder to leave, in any thread, restores the counts."""
    if not wanted:
        yield
        return
    with _lock:
        _holders.append([library.num_threads for library in _shared_pools()])
        _set_threads([1] * len(_shared_pools()))
    own_counts = [(set_own, set_own(1)) for set_own in _mkl_setters()]
    try:
        yield
    finally:
        for set_own, count in own_counts:
            set_own(count)
        with _lock:
            counts = _holders.pop()
            if not _holders:
                _set_threads(counts)


def allowed_threads() -> int:
    """The threads that the user, or a joblib worker, has left to BLAS."""
    with _lock:
        return min((library.num_threads for library in _libraries()), default=1)


def add_to_gram(gram: Floats, rows: Floats) -> None:
    """Add ``rows.T @ rows`` to the upper half of `gram`. Both are in C order."""
    n_rows, size = rows.shape
    _call("blas", "dsyrk", b"L", b"N", size, n_rows, 1.0, rows, size, 1.0, gram, size)


def add_to_factor(factor: Floats, rows: Floats) -> None:
    """Replace `factor`, in Fortran order, by the R of itself stacked on `rows`."""
    n_rows, size = rows.shape
    step = min(32 if size > 128 else 16, size)
    rows, (reflectors, work) = np.array(rows, order="F"), np.empty((2, step * size))
    sizes, status = (n_rows, size, 0, step), 0
    _call("lapack", "dtpqrt", *sizes, factor, size, rows, n_rows, reflectors, step, work, status)


def _call(library: str, name: str, *arguments: Any) -> None:
    """SciPy's Python wrappers hold the GIL; the routines behind them, called by ctypes, do not."""
    address = get_cython_function_address(f"scipy.linalg.cython_{library}", name)
    ctypes.CFUNCTYPE(None)(address)(*map(_pointer, arguments))


def _pointer(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.ctypes
    if isinstance(value, bytes):
        return value
    return ctypes.byref(ctypes.c_double(value) if isinstance(value, float) else ctypes.c_int(value))


@cache
def _libraries() -> list[Any]:
    # Under OpenMP each thread has a count of its own, which another thread could not restore.
    found = ThreadpoolController().select(user_api="blas").lib_controllers
    return [library for library in found if getattr(library, "threading_layer", "") != "openmp"]


@cache
def _shared_pools() -> list[Any]:
    return [library for library in _libraries() if library.internal_api != "mkl"]


@cache
def _mkl_setters() -> list[Any]:
    """Each sets the count of the calling thread alone, and returns the one that it replaced."""
    mkl = [library for library in _libraries() if library not in _shared_pools()]
    return [library.dynlib.MKL_Set_Num_Threads_Local for library in mkl]


def _set_threads(counts: list[int]) -> None:
    for library, count in zip(_shared_pools(), counts, strict=True):
        # Since threadpoolctl 3.8, the public method hands OpenBLAS to the first thread that calls
        # it, and does nothing in any other: neither for the last holder, nor for the user.
        getattr(library, "_real_set_num_threads", library.set_num_threads)(count)
