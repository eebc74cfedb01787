"""Time to fit the latent ODE on one short series: python -m benchmarks.latent_fits."""

from functools import partial

import pandas as pd

from benchmarks.forecast_data import load
from benchmarks.ode_run import one_thread
from benchmarks.report import median_seconds, write_table
from skreservoir import LatentODEForecaster, datasets


def main() -> None:
    demand, bikes, orders = datasets.make_daily_demand(), load("bike_days"), load("orders")
    spirals = datasets.make_spirals(40, n_observed=30)
    series = {
        "Made demand, 730 days": (demand.target.index, demand.target),
        "Bike days with regressors, 731 days": (bikes.X, bikes.y),
        "Real orders, 60 days": (orders.X, orders.y),
        "Two spirals, 40 runs of 30 rows": (spirals.data, spirals.target),
    }
    rows = []
    for name, (X, y) in series.items():
        with one_thread():
            whole, linear = (
                median_seconds(partial(LatentODEForecaster(dynamics=dynamics).fit, X, y), repeats=3)
                for dynamics in ("structured", "linear")
            )
        rows.append([name, round(whole, 2), round(linear, 2)])
    columns = ["Series", "Defaults, s", "`linear`, s"]
    note = "One thread, warm, median of 3."
    write_table("latent_fits", pd.DataFrame(rows, columns=columns), ["torch", "torchdiffeq"], note)


if __name__ == "__main__":
    main()
