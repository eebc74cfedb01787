"""Simulating plants from their inputs, with the regressor's defaults.

python -m benchmarks.plants [measured] [simulated] [ablations]
"""

import sys
from contextlib import nullcontext
from functools import partial
from unittest.mock import patch

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit

from benchmarks import plants_data
from benchmarks.report import write_table
from skreservoir import EchoStateRegressor, EchoStateRegressorCV
from skreservoir._echo_state import design
from skreservoir._reservoir import search, validation

N_SEEDS = 5
N_LAGS = 10, 30, 100, 300
MODELS = {
    "Default": EchoStateRegressor,
    "`feedback=True`": partial(EchoStateRegressor, feedback=True),
    "`EchoStateRegressorCV`": EchoStateRegressorCV,
    '`leak_rate=1, alpha="evidence"`': partial(EchoStateRegressor, leak_rate=1, alpha="evidence"),
}
ABLATIONS = {
    "One stage": (search, "LEAST_SPLIT_UNITS", np.inf),
    "One drive in the first stage": (search, "FIRST_DRIVES", search.FIRST_DRIVES[:1]),
    "One drive in the second stage": (search, "SECOND_DRIVES", search.SECOND_DRIVES[:1]),
    "No margin for the first drive": (search, "CHALLENGE", 0),
    "One leak rate in a stage": (search, "LEAK_SPREAD", 1),
    "Leak rates by factors of 2": (search, "LEAK_STEP", 2.0),
    "Leak rates by factors of 5": (search, "LEAK_STEP", 5.0),
    "No cost of memory": (search, "MEMORY_COST", 0),
    "All columns kept": (
        search.Search,
        "_gains",
        lambda self, _: np.full(self.inputs.shape[1], np.inf),
    ),
    "Probes of half the size": (search, "PROBE_UNITS", 0.1),
    "Probes of twice the size": (search, "PROBE_UNITS", 0.4),
    "3 folds": (validation, "N_FOLDS", 3),
    "8 folds": (validation, "N_FOLDS", 8),
    "No tolerance": (validation, "STANDARD_ERRORS", 0),
    "Twice the tolerance": (validation, "STANDARD_ERRORS", 2),
    "No trial sequence": (validation, "FRAGILITY_COST", 0),
    "No saturation": (design, "MOVEMENT", np.inf),
}


def rmse(make, plant, seed):
    model = make(start="fresh" if plant.skip else "continue", random_state=seed)
    return plant.rmse(model.fit(plant.X, plant.y).predict(plant.X_test))


def ridge_on_lags(plant):
    """The number of lags and the penalty are chosen on the training rows."""

    def lagged(X, n_lags):
        X = np.pad((X - plant.X.mean(axis=0)) / plant.X.std(axis=0), ((n_lags - 1, 0), (0, 0)))
        return sliding_window_view(X, n_lags, axis=0).reshape(len(X) - n_lags + 1, -1)

    def fitted(n_lags):
        rows = ~np.isnan(plant.y) & (np.arange(len(plant.y)) >= min(n_lags, len(plant.y) // 10))
        grid, scoring = {"alpha": np.logspace(-3, 4, 8)}, "neg_mean_squared_error"
        model = GridSearchCV(Ridge(), grid, cv=TimeSeriesSplit(3), scoring=scoring)
        return n_lags, model.fit(lagged(plant.X, n_lags)[rows], plant.y[rows])

    n_lags, model = max(map(fitted, N_LAGS), key=lambda pair: pair[1].best_score_)
    X = plant.X_test if plant.skip else np.vstack([plant.X, plant.X_test])
    return plant.rmse(model.predict(lagged(X, n_lags)[-len(plant.X_test) :]))


def measured():
    rows = []
    for name, read in plants_data.MEASURED.items():
        plant, row = read(), {"Plant": name}
        for title, make in MODELS.items():
            if make is EchoStateRegressorCV:
                row[title] = f"{rmse(make, plant, 0):.3g}"
                continue
            errors = [rmse(make, plant, seed) for seed in range(N_SEEDS)]
            row[title] = f"{errors[0]:.3g} ({min(errors):.3g} to {max(errors):.3g})"
        rows.append(row | {"Ridge on lags": f"{ridge_on_lags(plant):.3g}"})
    note = f"RMSE with seed 0, and in brackets its range over the seeds 0 to {N_SEEDS - 1}."
    write_table("plants_measured", pd.DataFrame(rows), note=note)


def simulated():
    # Designs were chosen on lower seeds.
    rows = {
        name: {title: rmse(make, plant, 0) for title, make in MODELS.items()}
        | {"Ridge on lags": ridge_on_lags(plant), "size": np.nanstd(plant.y)}
        for name, plant in plants_data.simulated(100).items()
    }
    table = pd.DataFrame(rows).T
    table = table.div(table.pop("size"), axis=0)
    table.loc["Geometric mean"] = np.exp(np.log(table).mean())
    note = (
        "RMSE over the deviation of the training targets; data from seed 100, models from seed 0."
    )
    write_table("plants_simulated", table.round(3).reset_index(names="Plant"), note=note)


def ablations():
    measured = {name: read(validation=True) for name, read in plants_data.MEASURED.items()}
    cases = [
        (name, plant, seed)
        for seed in range(N_SEEDS)
        for name, plant in (plants_data.simulated(seed) | measured).items()
    ]

    def errors(change):
        with patch.object(*change) if change else nullcontext():
            logs = [np.log(rmse(EchoStateRegressor, plant, seed)) for _, plant, seed in cases]
        return pd.Series(logs).groupby([name for name, *_ in cases]).mean()

    base, rows = errors(None), []
    for title, change in ABLATIONS.items():
        rise = errors(change) - base
        worst = f"{rise.idxmax()}, {np.expm1(rise.max()):+.0%}"
        rows.append((title, f"{np.expm1(rise.mean()):+.1%}", worst))
    table = pd.DataFrame(rows, columns=["Change", "Geometric mean of the RMSE", "Largest rise"])
    write_table("plants_ablations", table, note=f"Seeds 0 to {N_SEEDS - 1}.")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (measured, simulated, ablations)}
    for name in sys.argv[1:] or parts:
        parts[name]()
