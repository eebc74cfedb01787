"""Reservoir speed against other libraries, and the cost in memory and start-up time.

python -m benchmarks.reservoir_speed [speed] [default] [search] [footprint]
"""

import os
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial

import numpy as np
import pandas as pd
from scipy.linalg.blas import dsyrk
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit

from benchmarks.report import median_seconds, write_table
from benchmarks.reservoir_peers import PEERS, Skreservoir
from skreservoir import EchoStateRegressor, EchoStateRegressorCV

OURS = Skreservoir()
PACKAGES = ("scipy", "rclib", "echoes", "reservoirpy", "jax", "PyRCN")
SETTINGS = {"leak_rate": 0.5, "alpha": 1e-6}
SIZES = [(100, 1_000), (100, 20_000), (500, 20_000), (2_000, 20_000)]
# Units, rows, and columns of which only the first is of use.
DEFAULT_SIZES = [
    (200, 100, 1),
    (100, 1_000, 1),
    (200, 1_000, 1),
    (200, 1_000, 3),
    (200, 20_000, 1),
    (200, 20_000, 3),
    (500, 20_000, 1),
    (200, 1_000_000, 1),
]
LEAK_RATES, ALPHAS = [0.1, 0.3, 0.5, 0.7, 1.0], np.logspace(-6, 3, 10)
# A peer that takes this many times the fastest one's time is not run at the larger sizes.
OUT_OF_THE_RACE = 2


def task(n_rows, n_columns=1):
    X = np.random.default_rng(0).uniform(-1, 1, (n_rows, n_columns))
    return X, np.roll(X[:, :1], 1) * np.roll(X[:, :1], 2)


def seconds(work):
    """The median of up to 15 warm runs that fit in two seconds; one run if it takes over five."""
    # Idle BLAS threads spin for a moment, which would be charged to the next library.
    time.sleep(0.2)
    first = median_seconds(work, 1, warm_up=False)
    return first if first > 5 else median_seconds(work, min(15, 1 + int(2 / first)), warm_up=False)


def figure(value):
    return np.format_float_positional(value, 3, fractional=False, trim="-")


def row(work, times):
    fastest = min(times[peer.name] for peer in PEERS if peer.name in times)
    ratio = fastest / times[OURS.name]
    cells = {library.name: times.get(library.name) for library in (OURS, *PEERS)}
    cells = {name: figure(value) if value else "" for name, value in cells.items()}
    return {"Work": work, **cells, "Against the fastest": f"{ratio:.1f}x"}


def fit(models, library, n_units, X, y, **settings):
    models[library] = library.estimator(n_units, **SETTINGS | settings).fit(X, y)


def speed():
    fits, automatic, predictions, peers = [], [], [], PEERS
    # A peer that compiles for over five seconds would have that taken for its time.
    for library in PEERS:
        fit({}, library, 100, *task(500))
    for n_units, n_rows in SIZES:
        X, y = task(n_rows)
        size, models = f"{n_units:,} units x {n_rows:,} rows", {}
        auto = seconds(partial(fit, models, OURS, n_units, X, y, alpha="evidence"))
        times = {
            library.name: seconds(partial(fit, models, library, n_units, X, y))
            for library in (OURS, *peers)
        }
        fits.append(row(f"fit, {size}", times))
        automatic.append(row(f'fit, alpha="evidence", {size}', times | {OURS.name: auto}))
        calls = {lib.name: seconds(partial(model.predict, X)) for lib, model in models.items()}
        predictions.append(row(f"predict, {size}", calls))
        if n_units >= 500:
            limit = OUT_OF_THE_RACE * min(times[peer.name] for peer in peers)
            peers = [peer for peer in peers if times[peer.name] <= limit]

    states = np.random.default_rng(0).uniform(-1, 1, (n_rows, n_units))
    bare = seconds(partial(dsyrk, 1.0, states.T))
    wave = np.sin(np.arange(2_000) / 5)[:, None]
    loops = {
        lib.name: lib.closed_loop(wave, 10_000, n_units=100, **SETTINGS) for lib in (OURS, *PEERS)
    }
    loop = {name: seconds(run) for name, run in loops.items() if run}
    rows = [*fits, *automatic, *predictions, row("closed loop, 100 units x 10,000 steps", loop)]
    note = (
        f"Seconds; seed 0. A bare `dsyrk` of the largest size takes {bare:.3g} s, so that fit "
        f"runs at {bare / times[OURS.name]:.0%} of its rate."
    )
    write_table("reservoir_speed", pd.DataFrame(rows), PACKAGES, note)


def default():
    rows = []
    for n_units, n_rows, n_columns in DEFAULT_SIZES:
        data = task(n_rows, n_columns)
        fixed, searched = (
            seconds(partial(EchoStateRegressor(n_units=n_units, **given).fit, *data))
            for given in (SETTINGS, {})
        )
        sizes = f"{n_units:,}", f"{n_rows:,}", n_columns
        rows.append((*sizes, figure(fixed), figure(searched), f"{searched / fixed:.1f}"))
    columns = ["Units", "Rows", "Columns", "Settings given", "Default", "Ratio"]
    write_table("reservoir_default", pd.DataFrame(rows, columns=columns), note="Seconds; seed 0.")


def search():
    X, y = task(5_000)
    cv, searches = TimeSeriesSplit(5), {}

    def grid_search(library):
        grid = dict(zip(library.search_names, (LEAK_RATES, ALPHAS), strict=True))
        model = library.estimator(200, **SETTINGS)
        searches[library] = GridSearchCV(model, grid, cv=cv, error_score="raise").fit(X, y)

    # The JAX back end compiles anew for each model, which rules it out of a search.
    libraries = [library for library in (OURS, *PEERS) if "JAX" not in library.name]
    for library in libraries:
        fit({}, library, 200, X[:500], y[:500])
    times = {library.name: seconds(partial(grid_search, library)) for library in libraries}
    shared = EchoStateRegressorCV(n_units=200, leak_rates=LEAK_RATES, alphas=ALPHAS, cv=cv)
    rows = [
        row("`GridSearchCV`", times),
        row("`EchoStateRegressorCV`", times | {OURS.name: seconds(partial(shared.fit, X, y))}),
    ]
    scores = [each.cv_results_["mean_test_score"] for each in (shared, searches[OURS])]
    note = (
        f"Seconds; seed 0. The two searches' scores differ by {np.ptp(scores, axis=0).max():.1g}."
    )
    write_table("reservoir_search", pd.DataFrame(rows), PACKAGES, note)


FIRST_FIT = """
import sys, time, numpy as np
start = time.perf_counter()
from skreservoir import EchoStateRegressor
imported = time.perf_counter()
heavy = len({"torch", "matplotlib"} & set(sys.modules))
X = np.random.default_rng(0).random((100, 1))
EchoStateRegressor().fit(X, X).predict(X)
print(imported - start, heavy, time.perf_counter() - imported)
"""
# A child inherits getrusage's peak from its parent, so the peak is read from /proc instead.
LONG_FIT = """
import re, time, numpy as np
from skreservoir import EchoStateRegressor
def megabytes(field):
    return int(re.search(field + r":\\s+(\\d+)", open("/proc/self/status").read())[1]) / 1024
X, y = np.random.default_rng(0).random((2, 10_000_000, 1))
EchoStateRegressor().fit(X[:100], y[:100])
before, start = megabytes("VmRSS"), time.perf_counter()
EchoStateRegressor(n_units=200).fit(X, y)
print(megabytes("VmHWM") - before, time.perf_counter() - start)
"""


def in_new_process(code, cache):
    environment = os.environ | {"NUMBA_CACHE_DIR": cache}
    return map(
        float, subprocess.check_output([sys.executable, "-c", code], env=environment).split()
    )


def footprint():
    with tempfile.TemporaryDirectory() as cache:
        *_, cold = in_new_process(FIRST_FIT, cache)
        importing, heavy, cached = in_new_process(FIRST_FIT, cache)
        megabytes, long_fit = in_new_process(LONG_FIT, cache)
    X, y = task(1_000)
    model = EchoStateRegressor(n_units=100).fit(X, y)

    def microseconds(method, *data):
        return 1e6 * median_seconds(partial(method, *(part[:1] for part in data)), 2_000)

    measures = [
        ("`import skreservoir`, s", importing),
        ("The first fit ever, which compiles, s", cold),
        ("The first fit of a later process, s", cached),
        ("fit, 200 units x 10 million rows, s", long_fit),
        ("Its peak memory beyond the inputs, MB", megabytes),
        ("`predict` of one row, 100 units, µs", microseconds(model.predict, X)),
        ("`update` with one row, µs", microseconds(model.update, X)),
        ("`partial_fit` with one row, µs", microseconds(model.partial_fit, X, y)),
    ]
    rows = [(name, figure(value)) for name, value in measures]
    table = pd.DataFrame(rows, columns=["Measure", "Result"])
    loaded = "torch or matplotlib" if heavy else "neither torch nor matplotlib"
    write_table("reservoir_footprint", table, note=f"The import loads {loaded}.")


if __name__ == "__main__":
    # Some peers warn of their own ill-conditioned solves at every fit.
    warnings.simplefilter("ignore")
    parts = {part.__name__: part for part in (speed, default, search, footprint)}
    for name in sys.argv[1:] or parts:
        parts[name]()
