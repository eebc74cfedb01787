"""Demand with calendars and covariates: accuracy and CPU time beside Chronos-2 and LightGBM.

The tables are made from all saved scores. A peer that has some runs only when --models names it.
"""

import argparse
import time
import warnings

import numpy as np
import pandas as pd
import torch
from scipy.stats import gmean
from threadpoolctl import threadpool_limits

from benchmarks import scores
from benchmarks.demand_data import TASKS, Window, lockdown_window, windows
from benchmarks.demand_models import OURS, PEERS, VARIANTS
from benchmarks.forecast_tables import TITLES
from benchmarks.report import write_table
from skreservoir.exceptions import UnseenValueWarning

MODELS = OURS | PEERS | VARIANTS
RETAIL_AND_TRANSPORT = list(TASKS)[:4]


def run(name: str, model: str) -> None:
    parts = windows(name)
    few = (
        rows[rows["series"] == rows["series"].iloc[0]] for rows in (parts[0].train, parts[0].ahead)
    )
    MODELS[model](Window(TASKS[name], *few))  # The clock must not see first-call costs.
    start = time.process_time()
    forecasts = [MODELS[model](window) for window in parts]
    seconds = time.process_time() - start
    found = pd.DataFrame(map(Window.scores, parts, forecasts)).mean()
    # AutoETS runs in another process, whose time this clock does not see.
    found = found if model == "ets" else pd.concat([found, pd.Series({"seconds": seconds})])
    print(name, model, found.round(3).to_dict(), flush=True)
    scores.save(f"{name}/{model}", found.to_dict(), of_peer=model in PEERS)


def saved(score: str, models, names=TASKS) -> pd.DataFrame:
    """One score by task and model. A run that is missing is NaN."""
    columns = {
        TITLES.get(model, model): [scores.score(f"{n}/{model}", score) for n in names]
        for model in models
    }
    return pd.DataFrame(columns, pd.Index([TASKS[name].title for name in names], name="Task"))


def tables() -> dict[str, pd.DataFrame]:
    accuracy = saved("MASE", ["echo", "echo_off", "latent", *PEERS, "naive"])
    accuracy.loc["Geometric mean"] = gmean(accuracy)

    banded = "echo", "latent", "chronos", "ets"
    losses = saved("SQL", banded).map("{:.3f}".format).add_suffix(", SQL")
    coverage = saved("coverage", banded).map("{:.0%}".format).add_suffix(", coverage")

    speed = saved("seconds", ["echo", "lightgbm", "chronos"])
    speed.loc["The first four"] = speed[: len(RETAIL_AND_TRANSPORT)].sum()
    speed.loc["All"] = speed[: len(TASKS)].sum()
    ratios = speed.iloc[:, 1:].div(speed.iloc[:, 0], axis=0).add_suffix(" over ours")

    settings = saved("MASE", ["echo", *VARIANTS])
    settings.loc["Geometric mean"] = gmean(settings)
    settings = settings.rename(columns={TITLES["echo"]: "Defaults"}).T.rename_axis("Setting")
    return {
        "demand_accuracy": accuracy.map("{:.3f}".format),
        "demand_quantiles": losses.join(coverage),
        "demand_speed": speed.add_suffix(", s").join(ratios).round(1),
        "demand_settings": settings.map("{:.3f}".format),
    }


def lockdown() -> pd.DataFrame:
    window = lockdown_window()
    errors = {
        TITLES[model]: np.abs(MODELS[model](window)[:, 4] - window.test["y"]).mean()
        for model in ("echo", "latent", "chronos", "naive")
    }
    return pd.DataFrame([errors]).map("{:,.0f}".format)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument(
        "--models", nargs="*", choices=MODELS, help="with no names, only make the tables"
    )
    args = parser.parse_args()
    warnings.simplefilter("ignore", UnseenValueWarning)
    torch.set_num_threads(1)
    with threadpool_limits(1):
        for name in args.tasks:
            unsaved = [model for model in PEERS if not scores.saved(f"{name}/{model}")]
            for model in [*OURS, *VARIANTS, *unsaved] if args.models is None else args.models:
                run(name, model)
    packages = "pandas", "torch", "holidays", "chronos-forecasting", "lightgbm"
    for name, table in tables().items():
        write_table(name, table.reset_index(), packages, "One thread, seed 0.")
    if not args.models:
        write_table("demand_lockdown", lockdown(), packages, "Seed 0.")


if __name__ == "__main__":
    main()
