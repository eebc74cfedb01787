"""Every model of the demand tables, as a function from a window to its deciles."""

from functools import partial

import numpy as np

from benchmarks.demand_data import DECILES, Window
from benchmarks.demand_peers import auto_ets, chronos, lightgbm
from skreservoir import EchoStateForecaster, LatentODEForecaster, SeasonalNaiveForecaster

SETTINGS = {"leak_rate": (0.01, 0.1, 0.3, 1.0), "alpha": (0.01, 0.1, 10.0, 1000.0)}


def forecaster(kind: type, window: Window, **params) -> np.ndarray:
    task = window.task
    model = kind(
        series_columns="series",
        past_features=list(task.past) or None,
        holidays=task.holidays,
        **params,
    )
    model.fit(window.train.drop(columns="y"), window.train["y"])
    return model.predict_quantiles(window.test.drop(columns="y"), DECILES)


def seasonal_naive(window: Window) -> np.ndarray:
    model = SeasonalNaiveForecaster(season_length=window.task.lag, series_columns="series")
    model.fit(window.train.drop(columns="y"), window.train["y"])
    return model.predict_quantiles(window.test.drop(columns="y"), DECILES)


echo_state = partial(forecaster, EchoStateForecaster)

OURS = {
    "echo": echo_state,
    "echo_off": partial(echo_state, n_units=0),
    "latent": partial(forecaster, LatentODEForecaster),
    "naive": seasonal_naive,
}
VARIANTS = {
    f"{name}={value:g}": partial(echo_state, **{name: value})
    for name, values in SETTINGS.items()
    for value in values
}
PEERS = {"chronos": chronos, "lightgbm": lightgbm, "ets": auto_ets}
