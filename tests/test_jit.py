"""A kernel's result does not depend on the state of its cache."""

import importlib
import os
import signal
import sys
from threading import Timer

import numba
import numpy as np
import pytest

from skreservoir import _jit

HEADER = "from skreservoir._jit import kernel\n"
INNER = HEADER + "OFFSET = {}\n@kernel()\ndef half(x):\n    return x / {}\n"
OUTER = HEADER + "from jit_inner import {}\n@kernel()\ndef f(x):\n    return {}\n"


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Writes modules, and imports the kernel `f` afresh, as a new process would."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))

    def load(**sources):
        for name, source in sources.items():
            (tmp_path / f"jit_{name}.py").write_text(source)
        for name in ("jit_inner", "jit_outer"):
            sys.modules.pop(name, None)
        importlib.invalidate_caches()
        return importlib.import_module("jit_outer").f

    load(inner=INNER.format(0, 2), outer=OUTER.format("half", "half(1 / x)"))
    return load


def is_cached(f):
    f(1.0)
    return bool(f.stats.cache_hits)


@pytest.mark.parametrize("content", [b"", b"no pickle"])
@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_damaged_file_is_replaced(load, tmp_path, suffix, content):
    assert not is_cached(load())
    for path in tmp_path.rglob(f"*.{suffix}"):
        path.write_bytes(content)
    assert load()(1.0) == 0.5
    assert is_cached(load())


def test_a_cache_may_become_unwritable_after_the_import(load, tmp_path):
    f = load()
    (folder,) = (tmp_path / "cache").iterdir()
    # Permissions do not stop root, but a file in the place of the folder does.
    folder.rmdir()
    folder.touch()
    assert f(1.0) == 0.5


def test_a_change_of_the_shared_options_compiles_again(load, monkeypatch):
    assert load()(0.0) == np.inf
    monkeypatch.setitem(_jit._OPTIONS, "error_model", "python")
    with pytest.raises(ZeroDivisionError):
        load()(0.0)


def test_a_change_of_a_kernel_in_another_file_compiles_its_caller_again(load):
    assert load()(1.0) == 0.5
    assert load(inner=INNER.format(0, 10))(1.0) == 0.1


def test_a_change_of_an_imported_number_compiles_again(load):
    assert load(outer=OUTER.format("OFFSET", "x + OFFSET"))(1.0) == 1
    assert load(inner=INNER.format(10, 2))(1.0) == 11


@_jit.kernel()
def busy(n_steps):
    x = 0.0
    for _ in range(n_steps):
        x = np.cos(x)
    return np.full(1, x), np.empty(1)


@pytest.mark.skipif(sys.platform == "win32", reason="There the signal ends the process")
def test_an_interrupt_in_a_kernel_that_returns_arrays_stays_an_interrupt():
    def keep_busy():
        Timer(0.02, os.kill, (os.getpid(), signal.SIGUSR1)).start()
        while True:
            busy(10**7)

    busy(1)
    # A job in the background ignores SIGINT.
    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            keep_busy()
    finally:
        signal.signal(signal.SIGUSR1, before)
