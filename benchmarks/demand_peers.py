"""Chronos-2, LightGBM and AutoETS, as functions from a window of a demand task to its deciles."""

from functools import cache

import holidays
import numpy as np
import pandas as pd

from benchmarks.demand_data import DECILES, Window
from benchmarks.statsforecast_worker import in_own_python

CONTEXT = {"D": 1152, "h": 8192}
"""The rows that Chronos-2 is shown, by frequency. It sees all rows of other tasks."""

_TRAINING_ROWS = 200_000
_ETS_ROWS = 1152


@cache
def chronos_pipeline():
    from chronos import Chronos2Pipeline

    return Chronos2Pipeline.from_pretrained("amazon/chronos-2", device_map="cpu")


def chronos(window: Window) -> np.ndarray:
    """With the known columns, and a holiday flag where they have none."""
    task, inputs = window.task, []
    for (_, past), (_, ahead) in zip(
        window.train.groupby("series"), window.ahead.groupby("series"), strict=True
    ):
        past = past.tail(CONTEXT.get(task.freq, len(past)))
        columns = [_chronos_columns(rows, window) for rows in (past, ahead)]
        inputs.append({"target": past["y"].to_numpy(np.float32)})
        if columns[0]:
            inputs[-1] |= {"past_covariates": columns[0], "future_covariates": columns[1]}
    quantiles, _ = chronos_pipeline().predict_quantiles(
        inputs, prediction_length=task.horizon, quantile_levels=list(DECILES)
    )
    return np.vstack([each[0].numpy() for each in quantiles])[window.is_scored]


def _chronos_columns(rows: pd.DataFrame, window: Window) -> dict[str, np.ndarray]:
    task = window.task
    columns = {
        name: rows[name].to_numpy(np.float32)
        if rows[name].dtype.kind in "biuf"
        else rows[name].fillna("none").to_numpy(str)
        for name in task.known
    }
    if task.holidays and not {"is_holiday", "event"} & set(columns):
        columns["holiday"] = (
            _holiday_names(rows["time"], task.holidays).notna().to_numpy(np.float32)
        )
    return columns


def lightgbm(window: Window) -> np.ndarray:
    """One untuned direct model of the median, so all its deciles are that."""
    from lightgbm import LGBMRegressor

    task = window.task
    table = pd.concat([window.train, window.ahead.assign(y=np.nan)]).sort_index()
    is_ahead = table.index.isin(window.ahead.index)
    size = table["y"].abs().groupby(table["series"]).transform("mean").clip(lower=1e-9)
    y = (table["y"] / size).groupby(table["series"])
    times = table["time"].dt
    known = table[[*task.known, *task.static]].assign(
        hour=times.hour, weekday=times.day_of_week, day=times.day, day_of_year=times.day_of_year
    )
    if task.holidays:
        known["holiday"] = _holiday_names(table["time"], task.holidays)
    known = known.astype(dict.fromkeys(known.select_dtypes(exclude="number"), "category"))

    # Each training row is forecast from one random lead, and each later row from its own.
    lead = np.random.default_rng(0).integers(1, task.horizon + 1, len(table))
    lead[is_ahead] = window.ahead.groupby("series").cumcount() + 1
    place, rows = y.cumcount().to_numpy(), np.arange(len(table))

    def earlier(values: pd.Series, lag: np.ndarray) -> np.ndarray:
        return np.where(lag <= place, values.to_numpy()[np.maximum(rows - lag, 0)], np.nan)

    lags = {f"lag {k}": earlier(y.obj, lead + k) for k in range(7)}
    same_phase = task.lag * -(-lead // task.lag)
    lags |= {f"season {k}": earlier(y.obj, same_phase + k * task.lag) for k in range(4)}
    for width in (max(task.lag, 2) * n for n in (1, 4, 13)):
        lags[f"mean {width}"] = earlier(y.rolling(width, 1).mean().droplevel(0), lead)
    X = known.assign(lead=lead, **lags)
    train = np.flatnonzero(y.obj.notna())
    train = np.random.default_rng(0).permutation(train)[:_TRAINING_ROWS]
    trees = LGBMRegressor(objective="l1", n_estimators=300, n_jobs=1, verbose=-1)
    medians = trees.fit(X.iloc[train], y.obj.iloc[train]).predict(X[is_ahead]) * size[is_ahead]
    return np.tile(medians.to_numpy()[window.is_scored, None], len(DECILES))


def auto_ets(window: Window) -> np.ndarray:
    """It takes no covariates and no gaps, so gaps are interpolated."""
    task, recent = window.task, window.train.groupby("series").tail(_ETS_ROWS)
    filled = (y.interpolate().dropna().to_numpy() for _, y in recent.groupby("series")["y"])
    job = (
        {"season_length": task.lag},
        [(y, None, None) for y in filled],
        task.horizon,
        list(DECILES),
    )
    return in_own_python("AutoETS", *job)["quantiles"][window.is_scored]


def _holiday_names(times: pd.Series, code: str) -> pd.Series:
    country, _, region = code.partition("-")
    calendar = holidays.country_holidays(country, region or None, set(times.dt.year))
    return times.dt.date.map(dict(calendar))
