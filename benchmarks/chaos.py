"""The default echo state forecaster on chaotic systems and on the sunspots.

python -m benchmarks.chaos                  # write the tables
python -m benchmarks.chaos --validation     # score within the first training rows, and only print
"""

import argparse
import time

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks.report import data_path, write_table
from skreservoir import EchoStateForecaster, LatentODEForecaster

# The noise, in deviations, and the number of coordinates that are observed.
VARIANTS = {
    "Clean": (0.0, None),
    "Clean, x alone": (0.0, 1),
    "1% noise": (0.01, None),
    "5% noise": (0.05, None),
    "1% noise, x alone": (0.01, 1),
}
HORIZON, LONG_RUN, TOLERANCE = 600, 3000, 0.4
MATCHED_ROWS = 10
SUNSPOT_HORIZON, SUNSPOT_LAGS = 60, 130


def systems():
    """Each system's name, its standardised path, and its Lyapunov exponent for a row."""
    with np.load(data_path("dynamics/chaos.npz")) as file:
        for name in (name for name in file if not name.endswith("_lyapunov")):
            path = file[name]
            yield name, (path - path.mean(axis=0)) / path.std(axis=0), file[f"{name}_lyapunov"]


def valid_steps(forecast, actual):
    errors = np.sqrt(np.mean((forecast[: len(actual)] - actual) ** 2, axis=1))
    return np.append(errors < TOLERANCE, False).argmin()


def nearest_past(y):
    """What followed the earlier rows that are most like the last ones."""
    windows = sliding_window_view(y[:-HORIZON], MATCHED_ROWS, axis=0)
    start = np.sum((windows - y[-MATCHED_ROWS:].T) ** 2, axis=(1, 2)).argmin() + MATCHED_ROWS
    return y[start : start + HORIZON]


def runs(variant, validation):
    noise, n_observed = VARIANTS[variant]
    origins = np.arange(2000, 2401, 100) if validation else np.arange(3000, 4601, 400)
    for name, path, exponent in systems():
        path = path[:, :n_observed]
        y = path + noise * np.random.default_rng(0).normal(size=path.shape)
        started = time.process_time()
        model = EchoStateForecaster().fit(None, y[: origins[0]])
        seconds = time.process_time() - started
        for before, origin in zip([origins[0], *origins], origins, strict=False):
            if origin > before:
                model.update(None, y[before:origin])
            forecast = model.forecast(LONG_RUN).reshape(LONG_RUN, -1)
            band = model.forecast_quantiles(HORIZON, quantiles=[0.1, 0.9]).to_numpy()
            low, high = np.moveaxis(band.reshape(HORIZON, -1, 2), -1, 0)
            actual, seen = (values[origin : origin + HORIZON] for values in (path, y))
            yield {
                "Data": variant,
                "System": name,
                "Valid time": exponent * valid_steps(forecast, actual),
                "Copying the nearest past": exponent
                * valid_steps(nearest_past(y[:origin]), actual),
                "Runs that keep the deviation, %": 100 * all(abs(forecast.std(axis=0) - 1) < 0.25),
                "80% band covers, %": 100 * np.mean((low < seen) & (seen < high)),
                "Fit, s": seconds,
            }


def chaos_tables(validation):
    rows = pd.DataFrame(run for variant in VARIANTS for run in runs(variant, validation))
    summaries = {name: "mean" if "%" in name else "median" for name in rows.columns[2:]}
    overall = rows.groupby("Data", sort=False).agg(summaries)
    each = rows.pivot_table("Valid time", "Data", "System", "median", sort=False)
    decimals = {name: 0 if "%" in name else 2 for name in overall}
    return overall.round(decimals).reset_index(), each.round(2).reset_index()


def autoregression(y):
    windows = sliding_window_view(y.to_numpy(), SUNSPOT_LAGS + 1)
    lags = np.column_stack([windows[:, :-1], np.ones(len(windows))])
    coef, values = np.linalg.lstsq(lags, windows[:, -1])[0], list(y)
    for _ in range(SUNSPOT_HORIZON):
        values.append(coef[:-1] @ values[-SUNSPOT_LAGS:] + coef[-1])
    return np.array(values[len(y) :])


def sunspot_table(validation):
    y = pd.read_csv(data_path("dynamics/sunspots.csv"), index_col=0, parse_dates=True).squeeze()
    origins = range(1275, 1941, 95) if validation else range(2000, 2666, 95)

    def echo(**settings):
        return lambda y: EchoStateForecaster(**settings).fit(y.index, y).forecast(SUNSPOT_HORIZON)

    models = {
        "`EchoStateForecaster()`": echo(),
        '`EchoStateForecaster(strategy="direct")`': echo(strategy="direct"),
        "`LatentODEForecaster()`": lambda y: (
            LatentODEForecaster().fit(y.index, y).forecast(SUNSPOT_HORIZON)
        ),
        f"Autoregression on {SUNSPOT_LAGS} months": autoregression,
        "The mean": lambda y: y.mean(),
    }
    actual = np.array([y.iloc[origin : origin + SUNSPOT_HORIZON] for origin in origins])
    rows = []
    for name, model in models.items():
        forecasts = np.array([np.atleast_1d(model(y.iloc[:origin])) for origin in origins])
        rows.append({"Model": name, "RMSE": round(np.sqrt(np.mean((forecasts - actual) ** 2)), 1)})
    return pd.DataFrame(rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--validation", action="store_true", help="score on earlier rows")
    validation = parser.parse_args().validation
    names = "chaos_sunspots", "chaos", "chaos_systems"
    for name, table in zip(
        names, (sunspot_table(validation), *chaos_tables(validation)), strict=True
    ):
        if validation:
            print(table.to_string(index=False), end="\n\n")
        else:
            write_table(name, table, ["scipy"], "Seed 0.")


if __name__ == "__main__":
    main()
