"""Which model runs on which data set, and the scores of each run."""

from functools import cache

import numpy as np

from benchmarks import scores
from benchmarks.forecast_data import Cut, load, series_of
from benchmarks.forecast_models import OURS, PEERS, Forecasts

PANELS = ("m3_monthly", "m3_quarterly", "m3_yearly", "tourism_monthly", "nn5", "m4_hourly")
WITH_INTERVALS = ("m3_monthly", "nn5")
LEVELS = (0.025, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.975)
SAMPLE_SIZE = 12
"""About this many series of a panel get a latent ODE of their own: each takes seconds."""

_VARIANTS = ("echo", "echo_off", "latent", "latent_linear")
_REGRESSION = (*_VARIANTS, "naive", "arima", "trees_recursive", "trees_direct")
PLAN = dict.fromkeys(PANELS, (*OURS, "ets", "theta", "chronos")) | {
    "m4_hourly": (*OURS, "ets", "theta", "chronos", "mstl"),
    "bike_days": _REGRESSION,
    "victoria": _REGRESSION,
    "orders": (*_VARIANTS, "naive", "arima", "ets"),
    "car_parts": (*_VARIANTS, "croston", "adida"),
}


def sample_step(name: str) -> int:
    return (series_of(load(name).y).max() + 1) // SAMPLE_SIZE


@cache
def cuts_of(name: str, validation: bool, sample: bool = False) -> list[Cut]:
    data = load(name).every(sample_step(name)) if sample else load(name)
    if validation and name == "orders":
        return [data.cut(rows) for rows in (45, 40, 35, 30)]  # No rows are left for six folds.
    return data.cuts(validation)


def run(name: str, model: str, validation: bool) -> None:
    levels = LEVELS if name in WITH_INTERVALS and model in ("echo", "latent", "ets") else ()
    cuts = cuts_of(name, validation, model == "latent_each")
    forecasts = (OURS | PEERS)[model](cuts, levels)
    found = _scores(cuts, forecasts)
    if name in PANELS:
        is_in = series_of(cuts[0].test) % sample_step(name) == 0
        sampled = forecasts.mean if model == "latent_each" else forecasts.mean[is_in]
        found["MASE of sample"] = cuts_of(name, validation, sample=True)[0].mase(sampled)
    scores.save(_run(name, model, validation), found, model in PEERS and not validation)


def saved(name: str, model: str, validation: bool) -> dict:
    return scores.saved(_run(name, model, validation))


def _scores(cuts: list[Cut], forecasts: Forecasts) -> dict:
    parts = np.split(forecasts.mean, len(cuts))
    metrics = {"MASE": Cut.mase, "MAE": Cut.mae, "scaled RMSE": Cut.rmsse}
    found = {name: np.mean(list(map(metric, cuts, parts))) for name, metric in metrics.items()}
    if forecasts.quantiles is not None:
        (cut,), at = cuts, dict(zip(LEVELS, forecasts.quantiles.T, strict=True))
        found["80% interval covers"] = cut.coverage(at[0.1], at[0.9])
        found["95% interval covers"] = cut.coverage(at[0.025], at[0.975])
        found["Quantile loss"] = cut.quantile_loss(forecasts.quantiles, LEVELS)
    others = {"seconds": forecasts.seconds, "version": forecasts.version}
    return found | {name: value for name, value in others.items() if value}


def _run(name: str, model: str, validation: bool) -> str:
    return f"{'validation/' * validation}{name}/{model}"
