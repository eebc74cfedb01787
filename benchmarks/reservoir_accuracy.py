"""Accuracy on the standard reservoir tasks, beside a tuned reservoirpy.

python -m benchmarks.reservoir_accuracy                       # write the tables
python -m benchmarks.reservoir_accuracy --validation narma    # try settings on validation data
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from benchmarks import reservoir_tasks as tasks
from benchmarks import reservoirpy_models as peer
from benchmarks.report import write_table
from skreservoir import (
    EchoStateClassifier,
    EchoStateForecaster,
    EchoStateRegressor,
    NVARTransformer,
)

N_SEEDS = 10


@dataclass(frozen=True)
class Row:
    title: str
    task: Callable
    ours: partial
    theirs: partial | None = None


def regressor(n_units, leak_rate, spectral_radius, input_scaling, bias_scaling, **settings):
    return partial(
        EchoStateRegressor,
        n_units=n_units,
        leak_rate=leak_rate,
        spectral_radius=spectral_radius,
        input_scaling=input_scaling,
        bias_scaling=bias_scaling,
        **settings,
    )


def reservoirpy(units, lr, sr, input_scaling, bias, kind=peer.Regressor, **settings):
    return partial(
        kind, units=units, lr=lr, sr=sr, input_scaling=input_scaling, bias=bias, **settings
    )


STATES_ALONE = {"alpha": 0, "washout": 500, "include_inputs": False}
ROWS = [
    Row(
        "Sine, RMSE",
        tasks.sine,
        partial(EchoStateForecaster),
        reservoirpy(200, 0.3, 0.9, 0.6, 0.5, peer.Forecaster, ridge=1e-26, warmup=200),
    ),
    Row(
        "Sine by the tutorial recipe, RMSE",
        tasks.sine,
        partial(
            EchoStateForecaster,
            strategy="recursive",
            n_units=150,
            leak_rate=0.02,
            alpha=0.1,
            spectral_radius=0.9,
            input_scaling=0.1,
            bias_scaling=0,
            leak_inside=True,
            input_weights="sign",
            reservoir_weights="dense",
            washout=0,
            scale_inputs=False,
            include_inputs=False,
            fit_intercept=False,
        ),
    ),
    Row(
        "Mackey-Glass, NRMSE at step 84",
        tasks.mackey_glass,
        regressor(1000, 0.56, 1, 0.3, 1, alpha=1e-15, washout=300, start="fresh"),
        reservoirpy(1000, 0.849, 1.29, 0.15, 1, ridge=1e-16, warmup=300),
    ),
    Row(
        "Lorenz-63, valid Lyapunov times",
        tasks.lorenz,
        regressor(800, 1, 0.02, 0.45, 0.6, alpha=1e-26, washout=500, start="fresh"),
        reservoirpy(800, 0.66, 0.05, 0.15, 0.6, ridge=1e-27, warmup=500),
    ),
    Row(
        "NARMA-10, NMSE",
        tasks.narma,
        regressor(
            200,
            [[1], [0.4]],
            0.65,
            3e-4,
            0.15,
            n_layers=2,
            squared_states=True,
            alpha=1e-17,
            washout=100,
        ),
        reservoirpy(400, 0.812, 0.784, 2.35e-5, 0.2, ridge=1e-26, warmup=100),
    ),
    Row(
        "Santa Fe laser, NMSE",
        tasks.laser,
        regressor(
            400,
            1,
            0.94,
            0.5,
            1.22,
            input_weights="sign",
            squared_states=True,
            alpha=0.01,
            washout=100,
        ),
        reservoirpy(400, 0.812, 0.536, 0.5, 0.0039, ridge=1e-7, warmup=100),
    ),
    Row(
        "Memory capacity, linear ring",
        tasks.memory,
        regressor(
            100, 1, 0.9, 1, 0, reservoir_weights="ring", activation="identity", **STATES_ALONE
        ),
        reservoirpy(
            100,
            1,
            0.9,
            1,
            0,
            ring=True,
            activation="identity",
            ridge=1e-20,
            warmup=500,
            inputs=False,
        ),
    ),
    Row(
        "Memory capacity, default matrix",
        tasks.memory,
        regressor(100, 1, 0.9, 1e-6, 0, **STATES_ALONE),
        reservoirpy(100, 1, 0.99, 1e-9, 0, ridge=1e-48, warmup=500, inputs=False),
    ),
    Row(
        "Japanese Vowels, % correct",
        tasks.vowels,
        partial(
            EchoStateClassifier,
            n_units=2000,
            leak_rate=1,
            spectral_radius=0.9,
            input_scaling=1.5,
            activation="relu",
        ),
        reservoirpy(2000, 0.3, 0.9, 0.1, 0.5, peer.Classifier, ridge=0.4),
    ),
    Row("Japanese Vowels with defaults, % correct", tasks.vowels, partial(EchoStateClassifier)),
    Row("Lorenz-63 by NVAR, NRMSE", tasks.nvar_lorenz, partial(NVARTransformer)),
]


def scores(task, model, validation):
    seeds = [{} if model.func is NVARTransformer else {"random_state": s} for s in range(N_SEEDS)]
    return [task(model(**seeded), seed, validation) for seed, seeded in enumerate(seeds)]


def measure(row, validation):
    ours = scores(row.task, row.ours, validation)
    theirs = np.median(scores(row.task, row.theirs, validation)) if row.theirs else None
    result = {
        "Task": row.title,
        "skreservoir": np.median(ours),
        "Range over seeds": f"{min(ours):.4g} to {max(ours):.4g}",
        "reservoirpy": theirs,
    }
    print(*result.values(), sep=" | ", flush=True)
    return result


def listed(model):
    if model is None:
        return ""
    settings = ", ".join(f"{name}={value!r}" for name, value in model.keywords.items())
    return f"`{model.func.__name__}({settings})`"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tasks", nargs="*", help="run only these, and write no table")
    parser.add_argument("--validation", action="store_true", help="score on validation data")
    args = parser.parse_args()
    rows = [row for row in ROWS if not args.tasks or row.task.__name__ in args.tasks]
    results = [measure(row, args.validation) for row in rows]
    if args.tasks or args.validation:
        return
    note = f"Medians over the seeds 0 to {N_SEEDS - 1}."
    write_table("reservoir_accuracy", pd.DataFrame(results), ["scipy", "reservoirpy"], note)
    settings = [(row.title, listed(row.ours), listed(row.theirs)) for row in rows]
    columns = ["Task", "skreservoir", "reservoirpy"]
    write_table("reservoir_settings", pd.DataFrame(settings, columns=columns), ["reservoirpy"])


if __name__ == "__main__":
    main()
