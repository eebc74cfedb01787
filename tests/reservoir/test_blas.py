"""Fits leave BLAS as they found it, and under the user's control."""

import os
import subprocess
import sys

import pytest

# In a new process, where no thread has limited BLAS yet.
SCRIPT = """
from concurrent.futures import ThreadPoolExecutor
import numpy as np
from threadpoolctl import threadpool_info, threadpool_limits
from skreservoir import EchoStateRegressor
from skreservoir._reservoir.blas import one_blas_thread

def counts():
    return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}

start = counts()
if start != {2}:
    raise SystemExit(5)
first, second = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
holds = [(thread, one_blas_thread()) for thread in (first, second)]
for thread, hold in holds:
    thread.submit(hold.__enter__).result()
    assert thread.submit(counts).result() == {1}
for thread, hold in holds:
    thread.submit(hold.__exit__, None, None, None).result()
assert counts() == first.submit(counts).result() == start, "the last to leave did not restore"

X = np.arange(50.0)[:, None]
EchoStateRegressor(n_units=4).fit(X, X)
limited = threadpool_limits.wrap(1)(counts)
assert second.submit(limited).result() == {1}, "another thread cannot set a limit"
assert counts() == start
"""


def test_overlapping_holds_restore_the_counts_and_any_thread_may_then_set_a_limit():
    env = os.environ | dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "2")
    status = subprocess.run([sys.executable, "-c", SCRIPT], env=env).returncode
    if status == 5:
        pytest.skip("No BLAS here can be set to two threads")
    assert status == 0
