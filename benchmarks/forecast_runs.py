"""Which model runs on which data set, and the saved forecasts of each run."""

import pickle
from dataclasses import asdict
from functools import cache
from pathlib import Path

from benchmarks.forecast_data import Cut, load, series_of
from benchmarks.forecast_models import OURS, PEERS, Forecasts

CACHE = Path(__file__).parents[1] / ".benchmark_cache"

PANELS = ("m3_monthly", "m3_quarterly", "m3_yearly", "tourism_monthly", "nn5", "m4_hourly")
WITH_INTERVALS = ("m3_monthly", "nn5")
LEVELS = (0.025, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.975)
SAMPLE_SIZE = 12
"""About this many series of a panel get a latent ODE of their own: each takes seconds."""

_VARIANTS = ("echo", "echo_off", "latent", "latent_linear")
_REGRESSION = (*_VARIANTS, "naive", "arima", "trees_recursive", "trees_direct")
PLAN = dict.fromkeys(PANELS, (*OURS, "naive", "ets", "theta", "chronos")) | {
    "m4_hourly": (*OURS, "naive", "ets", "theta", "chronos", "mstl"),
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
    forecasts = (OURS | PEERS)[model](cuts_of(name, validation, model == "latent_each"), levels)
    path = _path(name, model, validation)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(pickle.dumps(asdict(forecasts)))


def saved(name: str, model: str, validation: bool) -> Forecasts | None:
    path = _path(name, model, validation)
    return Forecasts(**pickle.loads(path.read_bytes())) if path.exists() else None


def _path(name: str, model: str, validation: bool) -> Path:
    return CACHE / ("validation" if validation else "test") / f"{name}.{model}.pickle"
