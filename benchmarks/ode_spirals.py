"""Extrapolating new windows of the two spirals, beside the textbook latent ODE."""

import numpy as np
import pandas as pd

import skreservoir
from benchmarks import scores
from benchmarks.ode_run import Run, listed, one_thread, rmse
from skreservoir.datasets import make_spirals

TEXTBOOK = {
    "dynamics": "mlp",
    "encoder": "rnn",
    "latent_dim": 4,
    "hidden_units": 20,
    "encoder_units": 25,
    "window": 100,
    "scaling": "shared",
    "n_members": 1,
    "method": "dopri5",
    "learning_rate": 0.01,
    "max_iter": 2000,
    "batch_size": 1000,
    "early_stopping": False,
    "season_length": None,
}


def spirals(run: Run) -> tuple[pd.DataFrame, str]:
    rows = []
    if run.peers:
        if not (textbook := scores.saved("spirals/textbook")):
            textbook = {"RMSE": _trial(TEXTBOOK, 100, 0, False)[0], "seconds": _textbook_seconds()}
            scores.save("spirals/textbook", textbook, of_peer=True)
        rows.append(["Textbook", 100, textbook["RMSE"], None, textbook["seconds"]])
    for n_observed in (30, 50, 100):
        trials = [
            _trial(run.changes, n_observed, seed, run.validation) for seed in range(run.n_seeds)
        ]
        errors, times = np.transpose(trials)
        rows.append(["Default", n_observed, np.median(errors), errors.max(), np.median(times)])
    columns = ["Model", "Observed of 100", "RMSE", "Worst seed", "Seconds"]
    return pd.DataFrame(rows, columns=columns), (
        f"Default: median of {run.n_seeds} seeds. Textbook: {listed(TEXTBOOK)}; one seed, trained "
        "in full for its error, with its time scaled up from 100 steps. Processor seconds on one "
        "thread, to fit."
    )


def _textbook_seconds() -> float:
    """From the cost of early steps, which understates it: the solver's work grows in training."""
    train, seconds = make_spirals(), []
    for n_steps in (1, 5, 105):
        with one_thread() as clock:
            skreservoir.LatentODEForecaster(**TEXTBOOK | {"max_iter": n_steps}).fit(
                train.data, train.target
            )
        seconds.append(clock.seconds)
    return (seconds[2] - seconds[1]) / 100 * TEXTBOOK["max_iter"]


def _trial(settings: dict, n_observed: int, seed: int, validation: bool) -> tuple[float, float]:
    train = make_spirals(1000, n_observed=n_observed, random_state=seed)
    new_seed = seed + (2000 if validation else 1000)
    new = make_spirals(500, n_observed=n_observed, last_start=300, random_state=new_seed)
    seen, future = (
        frame.rename(lambda series: series + 1000, level="series")
        for frame in (new.target, new.future)
    )
    with one_thread() as clock:
        model = skreservoir.LatentODEForecaster(**settings, random_state=seed).fit(
            train.data, train.target
        )
    return rmse(future, model.update(seen.index, seen).predict(future.index)), clock.seconds
