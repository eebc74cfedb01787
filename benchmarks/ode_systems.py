"""Four systems from 40 noisy runs: ahead, in a gap and in the past, beside plain torchdiffeq."""

import numpy as np
import pandas as pd
import torch
from scipy.integrate import solve_ivp
from scipy.stats import gmean
from torch import nn
from torchdiffeq import odeint

from benchmarks.ode_run import Run, cached, one_thread, rmse

SYSTEMS = {
    "Predator and prey": (
        lambda x, y: (1.5 * x - x * y, x * y - 1.5 * y),
        lambda rng: rng.uniform(0.4, 3, 2),
    ),
    "Pendulum": (
        lambda x, y: (y, -2 * np.sin(x) - 0.05 * y),
        lambda rng: rng.uniform([-2.7, -0.5], [2.7, 0.5]),
    ),
    "SIR": (
        lambda x, y: (-x * y, x * y - 0.3 * y),
        lambda rng: (rng.uniform(0.7, 1), 10 ** rng.uniform(-2.5, -1)),
    ),
    "Logistic": (lambda x: (0.5 * x * (1 - x),), lambda rng: (10 ** rng.uniform(-2.3, -0.7),)),
}
REGIONS = {
    "Ahead": (range(20, 40), np.linspace(10.2, 14, 20)),
    "Gap": (range(10), np.linspace(4.1, 6.9, 15)),
    "Past": (range(10, 20), np.linspace(0, 2.4, 13)),
    "Far": (range(40), np.array([30.0])),
}
SCORED = ["Ahead", "Gap", "Past"]
NOISE = 0.05


def systems(run: Run) -> tuple[pd.DataFrame, str]:
    seeds, rows = [100 * (not run.validation) + seed for seed in range(run.n_seeds)], []
    for name, n_targets in [*((name, None) for name in SYSTEMS), ("Pendulum", 1)]:
        errors, covered, seconds, excess = map(
            np.array, zip(*(_ours(run, name, seed, n_targets) for seed in seeds), strict=True)
        )
        coverage = " / ".join(f"{share:.0%}" for share in covered.mean(axis=0))
        label = f"{name}, x alone" if n_targets else name
        rows.append(
            [
                label,
                "Default",
                *np.median(errors, axis=0),
                np.median(seconds),
                coverage,
                excess.max(),
            ]
        )
        if run.peers and not n_targets:
            plain = np.median([cached(_plain)(name, seed) for seed in seeds[:3]], axis=0)
            rows.append([None, "Plain torchdiffeq", *plain, None, None])
    columns = ["System", "Model", *SCORED, "Seconds", "90% band", "Beyond the range"]
    table = pd.DataFrame(rows, columns=columns)
    for model, part in table.iloc[:-1].groupby("Model"):
        table.loc[len(table)] = ["Geometric mean", model, *gmean(part[columns[2:6]]), None, None]
    return table, (
        f"Median of {run.n_seeds} data sets, and of the first three for plain torchdiffeq. "
        "Processor seconds on one thread, to fit."
    )


def _runs(name: str, seed: int, n_targets: int | None = None):
    """The noisy rows, and the clean values of each region, in deviations of the clean rows."""
    (field, start), rng = SYSTEMS[name], np.random.default_rng(seed)
    parts = {region: {} for region in ("Seen", *REGIONS)}
    for run in range(40):
        path = solve_ivp(
            lambda _, z: field(*z), (0, 30), start(rng), dense_output=True, rtol=1e-8, atol=1e-10
        ).sol
        time = np.sort(rng.uniform(0, 10, 40))
        time = time[(time <= 4) | (time >= 7)] if run < 10 else time[(time >= 2.5) | (run >= 20)]
        for region, (members, times) in ({"Seen": ([run], time)} | REGIONS).items():
            if run in members:
                parts[region][run] = pd.DataFrame(path(times).T[:, :n_targets], times)
    clean = {region: pd.concat(frames, names=["run", "time"]) for region, frames in parts.items()}
    clean = {region: frame / clean["Seen"].std() for region, frame in clean.items()}
    return clean["Seen"] + rng.normal(0, NOISE, clean["Seen"].shape), clean


def _ours(run: Run, name: str, seed: int, n_targets: int | None):
    (y, clean), rng = _runs(name, seed, n_targets), np.random.default_rng([seed, 1])
    with one_thread() as clock:
        model = run.forecaster().fit(y.index, y)
    errors, covered = [], []
    for actual in map(clean.get, SCORED):
        errors.append(rmse(actual, model.predict(actual.index)))
        low, high = np.moveaxis(model.predict_quantiles(actual.index, (0.05, 0.95)), -1, 0)
        draws = actual.to_numpy() + rng.normal(0, NOISE, (20, *actual.shape))
        covered.append(np.mean((low <= draws) & (draws <= high)))
    far, (low, high) = model.predict(clean["Far"].index), np.quantile(y, [0, 1], axis=0)
    return (
        errors,
        covered,
        clock.seconds,
        max(np.max(np.maximum(far - high, low - far) / (high - low)), 0),
    )


class _Plain(nn.Module):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(size, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, size)
        )

    def moved(self, states, gaps, n_steps: int):
        """Each row by its own gap, in a time that runs from 0 to 1."""
        times = torch.linspace(0, 1, n_steps + 1)
        return odeint(lambda _, z: gaps[:, None] * self.layers(z), states, times, method="rk4")[-1]


def _plain(name: str, seed: int) -> list[float]:
    """Adam on pairs of nearby rows. A query averages the solutions from its five nearest rows."""
    (y, clean), rng = _runs(name, seed), np.random.default_rng(seed)
    runs, time = (y.index.get_level_values(level).to_numpy() for level in (0, 1))
    center = y.mean().to_numpy()
    values, times = (torch.tensor(a, dtype=torch.float32) for a in (y.to_numpy() - center, time))
    pairs = np.argwhere((runs[:, None] == runs) & (np.abs(time - time[:, None] - 0.75) < 0.75))
    with one_thread() as clock, torch.random.fork_rng():
        torch.manual_seed(seed)
        model = _Plain(y.shape[1])
        optimizer = torch.optim.Adam(model.parameters(), 0.01)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 800)
        for _ in range(800):
            first, later = rng.choice(pairs, 256).T
            optimizer.zero_grad()
            forecast = model.moved(values[first], times[later] - times[first], 4)
            (forecast - values[later]).square().mean().backward()
            optimizer.step()
            schedule.step()
    errors = []
    for actual in map(clean.get, SCORED):
        run, asked = (actual.index.get_level_values(level).to_numpy()[:, None] for level in (0, 1))
        nearest = np.where(runs == run, np.abs(time - asked), np.inf).argsort(axis=1)[:, :5]
        gaps = torch.tensor((asked - time[nearest]).ravel(), dtype=torch.float32)
        with torch.no_grad():
            found = model.moved(values[nearest.ravel()], gaps, 40).numpy()
        errors.append(rmse(actual, center + found.reshape(*nearest.shape, -1).mean(axis=1)))
    return [*errors, clock.seconds]
