"""Whether the latent ODE keeps cycles alive, learns a nonlinear field, and is repeatable."""

import numpy as np
import pandas as pd
from scipy.integrate import solve_ivp

from benchmarks.forecast_data import load
from benchmarks.ode_run import Run, one_thread, rmse

PERIODS, AMPLITUDES = np.array([12.3, 31.7]), np.array([1.0, 0.7])


def cycles(run: Run) -> tuple[pd.DataFrame, str]:
    times = pd.Index(np.arange(400.0), name="time")
    # The last two of ten long cycles: enough to tell the two periods apart.
    beyond = np.arange(8 * PERIODS[1], 10 * PERIODS[1]).round()
    asked = {"future": times[-1] + beyond, "past": -beyond}
    gains = {side: [] for side in asked}
    for seed in range(run.n_seeds):
        rng = np.random.default_rng([seed, run.validation])
        phases = rng.uniform(0, 2 * np.pi, 2)
        y = pd.Series(_waves(times, phases).real.sum(axis=1) + rng.normal(0, 0.3, 400), times)
        model = run.forecaster().fit(times, y)
        for side, at in asked.items():
            waves = _waves(at, phases)
            design = np.c_[waves.real, waves.imag, np.ones(len(at))]
            gains[side].append(np.linalg.lstsq(design, model.predict(pd.Index(at)))[0][:2])
    rows = [
        [f"Into the {side}", period, np.median(kept), kept.min()]
        for side in asked
        for period, kept in zip(PERIODS, np.transpose(gains[side]), strict=True)
    ]
    columns = ["", "Period", "Amplitude in phase, median", "Lowest"]
    return pd.DataFrame(rows, columns=columns), f"Defaults. {run.n_seeds} series."


def _waves(times, phases: np.ndarray) -> np.ndarray:
    return AMPLITUDES * np.exp(1j * (2 * np.pi * np.asarray(times)[:, None] / PERIODS + phases))


def van_der_pol(run: Run) -> tuple[pd.DataFrame, str]:
    train, future = _van_der_pol_panel(seed=int(run.validation))
    results = {}
    for dynamics in ("linear", "structured"):
        trials = []
        for seed in range(run.n_seeds):
            model = run.forecaster(dynamics=dynamics, random_state=seed)
            with one_thread() as clock:
                forecast = model.fit(train.index, train).predict(future.index)
            trials.append([rmse(future, forecast), clock.seconds])
        results[dynamics] = np.median(trials, axis=0)
    rows = [[f"`{dynamics}`", *result] for dynamics, result in results.items()]
    table = pd.DataFrame(rows, columns=["`dynamics`", "RMSE", "Seconds"])
    return table, f"Median of {run.n_seeds} seeds; processor seconds on one thread."


def _van_der_pol_panel(seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """100 oscillators at mu = 2 from random starts: 60 noisy points each, and 30 clean ones."""
    rng = np.random.default_rng(seed)
    times = 0.25 * np.arange(90)

    def field(_, state):
        x, speed = state.reshape(2, -1)
        return np.r_[speed, 2 * (1 - x**2) * speed - x]

    paths = solve_ivp(field, times[[0, -1]], rng.uniform(-2, 2, 200), t_eval=times, rtol=1e-9).y
    index = pd.MultiIndex.from_product([range(100), times], names=["series", "time"])
    clean = pd.DataFrame(paths.reshape(2, -1).T, index, ["x", "speed"])
    is_seen = index.get_level_values("time") < times[60]
    return clean[is_seen] + rng.normal(0, 0.1, (is_seen.sum(), 2)), clean[~is_seen]


def steadiness(run: Run) -> tuple[pd.DataFrame, str]:
    cut = load("bike_days").cuts(run.validation)[-1]
    models = [
        run.forecaster(random_state=seed).fit(cut.X_train, cut.train) for seed in range(run.n_seeds)
    ]
    by_seed = np.array([model.predict(cut.X_test) for model in models])
    train, future = _van_der_pol_panel(seed=int(run.validation))
    by_field = [
        run.forecaster(random_state=seed).fit(train.index, train).predict(future.index)
        for seed in range(run.n_seeds)
    ]
    changes = {
        f"{run.n_seeds} seeds, bike days": np.ptp(by_seed, axis=0) / cut.train.std(),
        f"{run.n_seeds} seeds, Van der Pol": np.ptp(by_field, axis=0) / train.std().to_numpy(),
        "Half the step, Van der Pol": _halving(run, train.index, train, future.index),
    }
    rows = [[name, 100 * rmse(each, 0), 100 * np.abs(each).max()] for name, each in changes.items()]
    columns = ["Change in the forecast, % of the sd", "RMS", "Largest"]
    return pd.DataFrame(rows, columns=columns), "Each forecast is from a fit of its own."


def _halving(run: Run, X, y, X_asked) -> np.ndarray:
    model = run.forecaster()
    whole = model.fit(X, y).predict(X_asked)
    half = model.set_params(step_size=model.step_size_ / 2).fit(X, y).predict(X_asked)
    return (half - whole) / np.asarray(y.std())
