"""Time and memory of EchoStateForecaster on large panels of daily series.

python -m benchmarks.scale [--series 10000 100000] [--jobs 2]
"""

import argparse
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pandas as pd

from benchmarks.report import write_table
from skreservoir import EchoStateForecaster

N_DAYS, HORIZON = 730, 28
_BLOCK = 1000


def make_panel(n_series: int) -> tuple[pd.Series, np.ndarray]:
    """Sales with a wandering level, a week and a year, and the days that follow them."""
    rng, days = np.random.default_rng(0), np.arange(N_DAYS + HORIZON)
    past, future = np.empty((n_series, N_DAYS)), np.empty((n_series, HORIZON))
    for start in range(0, n_series, _BLOCK):
        n = min(_BLOCK, n_series - start)
        logs = rng.normal(4, 1, (n, 1)) + rng.normal(0, 0.01, (n, len(days))).cumsum(axis=1)
        logs += rng.normal(0, 0.2, (n, 7))[:, days % 7]
        logs += rng.uniform(0, 0.3, (n, 1)) * np.sin(2 * np.pi * days / 365.25)
        past[start : start + n], future[start : start + n] = np.hsplit(
            rng.poisson(np.exp(logs)), [N_DAYS]
        )
    dates = pd.date_range("2022-01-01", periods=N_DAYS)
    index = pd.MultiIndex.from_product([np.arange(n_series), dates], names=["item", "date"])
    return pd.Series(past.ravel(), index, copy=False), future


def measure(n_series: int, n_jobs: int) -> dict[str, object]:
    """To be run in a fresh process, whose peak memory then belongs to this panel alone."""
    small, _ = make_panel(10)
    EchoStateForecaster().fit(small.index, small).explain(HORIZON)
    y, future = make_panel(n_series)
    model, row = EchoStateForecaster(n_jobs=n_jobs), {"Series": f"{n_series:,}"}

    def timed(column: str, work: Callable[[], object]):
        start = time.perf_counter()
        result = work()
        row[column] = round(time.perf_counter() - start, 1)
        return result

    timed("Fit, s", lambda: model.fit(y.index, y))
    forecast = timed("Forecast, s", lambda: model.forecast(HORIZON))
    row["Peak memory, GB"] = round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 976_562, 2)
    night = pd.Series(future[:, 0], forecast.index[::HORIZON])
    timed("Update and forecast, s", lambda: model.update(night.index, night).forecast(HORIZON))
    timed("Explain, s", lambda: model.explain(HORIZON))

    naive = np.tile(y.to_numpy().reshape(n_series, N_DAYS)[:, -7:], HORIZON // 7)
    errors = (np.abs(np.ravel(each) - future.ravel()).mean() for each in (forecast, naive))
    return row | {"MAE over seasonal naive's": round(np.divide(*errors), 3)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--series", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--jobs", type=int, default=2)
    options = parser.parse_args()
    rows = []
    for n_series in options.series:
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            rows.append(pool.submit(measure, n_series, options.jobs).result())
        print(rows[-1], flush=True)
    write_table(
        "scale", pd.DataFrame(rows), ["pandas", "joblib"], f"Seed 0, n_jobs={options.jobs}."
    )


if __name__ == "__main__":
    main()
