"""The forecast accuracy tables, made from saved forecasts. A run that is missing leaves a blank."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from benchmarks.forecast_data import Cut, series_of
from benchmarks.forecast_runs import LEVELS, PANELS, WITH_INTERVALS, cuts_of, sample_step, saved

TITLES = {
    "m3_monthly": "M3 monthly",
    "m3_quarterly": "M3 quarterly",
    "m3_yearly": "M3 yearly",
    "tourism_monthly": "Tourism monthly",
    "nn5": "NN5 daily",
    "m4_hourly": "M4 hourly",
    "bike_days": "Bike days",
    "victoria": "Victoria",
    "orders": "Orders",
    "car_parts": "Car parts",
    "echo": "Echo state",
    "echo_each": "Echo state, series by series",
    "echo_off": "Echo state, reservoir off",
    "latent": "Latent ODE",
    "latent_each": "Latent ODE, series by series",
    "latent_linear": "Latent ODE, g off",
    "naive": "Seasonal naive",
    "ets": "AutoETS",
    "theta": "AutoTheta",
    "mstl": "MSTL",
    "arima": "AutoARIMA",
    "chronos": "Chronos-2",
    "lightgbm": "LightGBM",
    "croston": "Croston",
    "adida": "ADIDA",
    "trees_recursive": "Boosted trees, recursive",
    "trees_direct": "Boosted trees, direct",
}
STATISTICAL = ("ets", "theta", "mstl")


@dataclass(frozen=True)
class Tables:
    validation: bool

    def all(self) -> dict[str, pd.DataFrame]:
        variants = ("echo", "echo_off", "latent", "latent_linear")
        rolling = (*variants, "naive", "arima", "ets", "trees_recursive", "trees_direct")
        return {
            "forecast_panels": self.by_set(("echo", "latent", "chronos", *STATISTICAL, "naive")),
            "forecast_variants": self.by_set(
                ("echo", "echo_each", "echo_off", "latent", "latent_linear")
            ),
            "forecast_sample": self.sample(),
            "forecast_rolling": self.by_model(
                rolling, ("bike_days", "victoria", "orders"), Cut.mae, "MAE", "{:,.0f}"
            ),
            "forecast_intervals": self.intervals(),
            "forecast_intermittent": self.by_model(
                (*variants, "croston", "adida"), ("car_parts",), Cut.rmsse, "scaled RMSE", "{:.4f}"
            ),
        }

    def score(self, name: str, model: str, metric: Callable = Cut.mase) -> float:
        """The mean of `metric` over the folds."""
        if (forecasts := saved(name, model, self.validation)) is None:
            return np.nan
        cuts = cuts_of(name, self.validation)
        return np.mean(list(map(metric, cuts, np.split(forecasts.mean, len(cuts)))))

    def by_set(self, models: tuple[str, ...]) -> pd.DataFrame:
        return pd.DataFrame(
            {"Set": TITLES[name]} | {TITLES[m]: _text(self.score(name, m)) for m in models}
            for name in PANELS
        )

    def by_model(self, models, names, metric: Callable, label: str, form: str) -> pd.DataFrame:
        return pd.DataFrame(
            {"Model": TITLES[model]}
            | {f"{TITLES[n]}, {label}": _text(self.score(n, model, metric), form) for n in names}
            for model in models
        )

    def sample(self) -> pd.DataFrame:
        rows = []
        for name in PANELS:
            (cut,) = cuts_of(name, self.validation, sample=True)
            in_sample = series_of(cuts_of(name, self.validation)[0].test) % sample_step(name) == 0
            row = {"Set": TITLES[name], "Series": len(cut.scale)}
            for model in ("latent_each", "latent", *STATISTICAL):
                row[TITLES[model]] = ""
                if forecasts := saved(name, model, self.validation):
                    mean = forecasts.mean if model == "latent_each" else forecasts.mean[in_sample]
                    row[TITLES[model]] = _text(cut.mase(mean))
            rows.append(row)
        return pd.DataFrame(rows)

    def intervals(self) -> pd.DataFrame:
        rows = []
        for name in WITH_INTERVALS:
            (cut,) = cuts_of(name, self.validation)
            for model in ("ets", "echo", "latent"):
                if (forecasts := saved(name, model, self.validation)) is None:
                    continue
                at = dict(zip(LEVELS, forecasts.quantiles.T, strict=True))
                narrow, wide = cut.coverage(at[0.1], at[0.9]), cut.coverage(at[0.025], at[0.975])
                loss = cut.quantile_loss(forecasts.quantiles, LEVELS)
                rows.append(
                    {
                        "Set": TITLES[name],
                        "Model": TITLES[model],
                        "80% interval covers": f"{narrow:.1%}",
                        "95% interval covers": f"{wide:.1%}",
                        "Quantile loss": _text(loss),
                    }
                )
        return pd.DataFrame(rows)


def _text(score: float, form: str = "{:.3f}") -> str:
    return "" if np.isnan(score) else form.format(score)
