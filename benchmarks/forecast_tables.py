"""The forecast accuracy tables, made from saved scores. A run that is missing leaves a blank."""

from dataclasses import dataclass

import pandas as pd

from benchmarks.forecast_runs import PANELS, WITH_INTERVALS, cuts_of, saved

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
    "latent_linear": "Latent ODE, field off",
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
                rolling, ("bike_days", "victoria", "orders"), "MAE", "{:,.0f}"
            ),
            "forecast_intervals": self.intervals(),
            "forecast_intermittent": self.by_model(
                (*variants, "croston", "adida"), ("car_parts",), "scaled RMSE", "{:.4f}"
            ),
        }

    def cell(self, name: str, model: str, score: str = "MASE", form: str = "{:.3f}") -> str:
        found = saved(name, model, self.validation)
        return form.format(found[score]) if score in found else ""

    def by_set(self, models: tuple[str, ...], score: str = "MASE") -> pd.DataFrame:
        return pd.DataFrame(
            {"Set": TITLES[name]} | {TITLES[m]: self.cell(name, m, score) for m in models}
            for name in PANELS
        )

    def by_model(self, models, names, score: str, form: str) -> pd.DataFrame:
        return pd.DataFrame(
            {"Model": TITLES[model]}
            | {f"{TITLES[n]}, {score}": self.cell(n, model, score, form) for n in names}
            for model in models
        )

    def sample(self) -> pd.DataFrame:
        table = self.by_set(("latent_each", "latent", *STATISTICAL), "MASE of sample")
        sizes = [len(cuts_of(name, self.validation, sample=True)[0].scale) for name in PANELS]
        table.insert(1, "Series", sizes)
        return table

    def intervals(self) -> pd.DataFrame:
        forms = {f"{level}% interval covers": "{:.1%}" for level in (80, 95)}
        forms["Quantile loss"] = "{:.3f}"
        return pd.DataFrame(
            {"Set": TITLES[name], "Model": TITLES[model]}
            | {score: self.cell(name, model, score, form) for score, form in forms.items()}
            for name in WITH_INTERVALS
            for model in ("ets", "echo", "latent")
        )
