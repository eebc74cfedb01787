"""Every model of the forecasting tables, as a function from a data set's cuts to forecasts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor

import skreservoir
from benchmarks.demand_peers import chronos_pipeline
from benchmarks.forecast_data import Cut, series_of
from benchmarks.statsforecast_worker import in_own_python

Levels = Sequence[float]

ARIMA_SUBDAILY_DAYS = 28
"""AutoARIMA takes minutes for each fit to years of half-hours, so it sees the last weeks only."""


@dataclass(frozen=True)
class Forecasts:
    """The test rows of all cuts, end to end."""

    mean: np.ndarray
    quantiles: np.ndarray | None = None
    seconds: float | None = None
    version: str | None = None


def echo_state(**params):
    return skreservoir.EchoStateForecaster(**params)


def latent_ode(**params):
    return skreservoir.LatentODEForecaster(**params)


def as_panel(make: Callable, cuts: list[Cut], levels: Levels) -> Forecasts:
    means, quantiles = [], []
    for cut in cuts:
        model = make().fit(cut.X_train, cut.train)
        means.append(model.predict(cut.X_test))
        if levels:
            quantiles.append(model.predict_quantiles(cut.X_test, quantiles=levels))
    return Forecasts(np.concatenate(means), np.concatenate(quantiles) if levels else None)


def series_by_series(make: Callable, cuts: list[Cut], levels: Levels) -> Forecasts:
    means = []
    for cut in cuts:
        for _, y in cut.train.droplevel(0).groupby(series_of(cut.train)):
            means.append(make().fit(y.index, y).forecast(cut.horizon))
    return Forecasts(np.concatenate(means))


def seasonal_naive(cuts: list[Cut], levels: Levels) -> Forecasts:
    make = partial(skreservoir.SeasonalNaiveForecaster, season_length=cuts[0].season)
    return as_panel(make, cuts, levels)


def gradient_boosting(recursive: bool, cuts: list[Cut], levels: Levels) -> Forecasts:
    """Trees on lags, calendar features and regressors, fed their own forecasts or only old lags."""
    means = []
    for cut in cuts:
        X = pd.concat([cut.X_train, cut.X_test])
        times, n_train = X.index, len(cut.train)
        calendar = [
            times.hour + times.minute / 60,
            times.day_of_week,
            times.month,
            times.day_of_year,
        ]
        known = np.column_stack([X.to_numpy(dtype=float), *calendar])
        week = 7 * _rows_a_day(cut)
        first = 1 if recursive else cut.horizon
        lags = np.unique([*range(first, first + 7), cut.season, 2 * cut.season])
        lags = np.union1d(lags, week * np.arange(1, 5))
        lags = lags[lags >= first]
        y = np.concatenate([cut.train, np.full(cut.horizon, np.nan)])

        rows = np.arange(lags[-1], n_train)
        trees = HistGradientBoostingRegressor(random_state=0)
        trees.fit(np.hstack([known[rows], y[rows[:, None] - lags]]), y[rows])
        for row in range(n_train, len(y)):
            y[row] = trees.predict([[*known[row], *y[row - lags]]])[0]
        means.append(y[n_train:])
    return Forecasts(np.concatenate(means))


def chronos(cuts: list[Cut], levels: Levels) -> Forecasts:
    """Its median, from the whole of each series."""
    (cut,) = cuts
    medians, _ = chronos_pipeline().predict_quantiles(
        [y.astype(np.float32) for y in _arrays(cut)],
        prediction_length=cut.horizon,
        quantile_levels=[0.5],
    )
    mean = np.concatenate([each.numpy().ravel() for each in medians])
    return Forecasts(mean, version=f"chronos-forecasting {version('chronos-forecasting')}")


def univariate_peer(model: str, seasons: Callable | None, cuts: list[Cut], levels: Levels):
    settings = {"season_length": seasons(cuts[0].season)} if seasons else {}
    series = [(y, None, None) for cut in cuts for y in _arrays(cut)]
    return _statsforecast(model, settings, series, cuts[0].horizon, levels)


def auto_arima(cuts: list[Cut], levels: Levels) -> Forecasts:
    if cuts[0].X_train.columns.empty:
        return univariate_peer("AutoARIMA", int, cuts, levels)
    subdaily = _rows_a_day(cuts[0]) > 1
    settings = {"season_length": 1 if subdaily else cuts[0].season, "approximation": True}
    series = [_arima_inputs(cut, subdaily) for cut in cuts]
    return _statsforecast("AutoARIMA", settings, series, cuts[0].horizon, levels)


def _arima_inputs(cut: Cut, subdaily: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A linear model gets the help an analyst would give: a curved temperature, Fourier terms."""
    n_train = ARIMA_SUBDAILY_DAYS * _rows_a_day(cut) if subdaily else len(cut.train)
    X = pd.concat([cut.X_train.iloc[-n_train:], cut.X_test]).astype(float)
    columns = [X.to_numpy(), X.filter(regex="(?i)^temp").to_numpy() ** 2]
    if subdaily:
        day = (X.index.hour + X.index.minute / 60).to_numpy() / 24
        week = (X.index.day_of_week.to_numpy() + day) / 7
        angles = 2 * np.pi * np.hstack([np.outer(day, range(1, 7)), np.outer(week, range(1, 7))])
        columns += [np.sin(angles), np.cos(angles)]
    design = np.hstack(columns)
    design = design[:, design[:n_train].std(axis=0) > 0]
    design = (design - design[:n_train].mean(axis=0)) / design[:n_train].std(axis=0)
    return cut.train.to_numpy()[-n_train:], design[:n_train], design[n_train:]


def _statsforecast(model: str, settings: dict, series: list, horizon: int, levels: Levels):
    return Forecasts(**in_own_python(model, settings, series, horizon, levels))


def _arrays(cut: Cut) -> list[np.ndarray]:
    return np.split(cut.train.to_numpy(), np.flatnonzero(np.diff(series_of(cut.train))) + 1)


def _rows_a_day(cut: Cut) -> int:
    return pd.Timedelta(days=1) // (cut.train.index[1] - cut.train.index[0])


OURS = {
    "echo": partial(as_panel, echo_state),
    "echo_each": partial(series_by_series, echo_state),
    "echo_off": partial(as_panel, partial(echo_state, n_units=0)),
    "latent": partial(as_panel, latent_ode),
    "latent_each": partial(series_by_series, latent_ode),
    "latent_linear": partial(as_panel, partial(latent_ode, dynamics="linear")),
    "naive": seasonal_naive,
}

PEERS = {
    "chronos": chronos,
    "ets": partial(univariate_peer, "AutoETS", int),
    "theta": partial(univariate_peer, "AutoTheta", int),
    "mstl": partial(univariate_peer, "MSTL", lambda day: [day, 7 * day]),
    "arima": auto_arima,
    "croston": partial(univariate_peer, "CrostonClassic", None),
    "adida": partial(univariate_peer, "ADIDA", None),
    "trees_recursive": partial(gradient_boosting, True),
    "trees_direct": partial(gradient_boosting, False),
}
