"""Runs of known systems, and modules that describe them."""

import numpy as np
import pandas as pd
import torch
from scipy.integrate import solve_ivp
from torch import nn


def predators(_, z):
    return [1.5 * z[0] - z[0] * z[1], z[0] * z[1] - 1.5 * z[1]]


def pendulum(_, z):
    return [z[1], -2 * np.sin(z[0]) - 0.05 * z[1]]


def van_der_pol(_, z):
    return [z[1], 2 * (1 - z[0] ** 2) * z[1] - z[0]]


def epidemic(_, z):
    return [-z[0] * z[1], z[0] * z[1] - 0.3 * z[1]]


def runs(field, low, high, n_runs=20, n_rows=42, end=14.0, seed=0):
    """Clean values at random times, from starts between `low` and `high`."""
    rng, frames = np.random.default_rng(seed), {}
    for run in range(n_runs):
        time = np.sort(rng.uniform(0, end, n_rows))
        path = solve_ivp(field, (0, end), rng.uniform(low, high), t_eval=time, rtol=1e-7).y
        frames[run] = pd.DataFrame(path.T, time, ["x", "y"])
    return pd.concat(frames, names=["run", "time"])


def noisy(clean, seed=1):
    noise = np.random.default_rng(seed).normal(size=clean.shape)
    return clean + 0.05 * np.asarray(clean.std()) * noise


def levels(frame):
    return (frame.index.get_level_values(level).to_numpy() for level in (0, 1))


def rmse(forecast, actual):
    """In deviations of the actual values."""
    return np.sqrt(np.mean(((forecast - np.asarray(actual)) / np.asarray(actual.std())) ** 2))


class SIR(nn.Module):
    def __init__(self, contact=0.4, recovery=0.1):
        super().__init__()
        self.contact = nn.Parameter(torch.tensor(contact))
        self.recovery = nn.Parameter(torch.tensor(recovery))

    def forward(self, t, z):
        infections = self.contact * z[:, 0] * z[:, 1]
        return torch.stack([-infections, infections - self.recovery * z[:, 1]], dim=1)


class Spring(nn.Module):
    def __init__(self):
        super().__init__()
        self.stiffness = nn.Parameter(torch.tensor(0.2))

    def forward(self, t, z):
        return torch.stack([z[:, 1], -self.stiffness * z[:, 0]], dim=1)


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        with torch.random.fork_rng():
            torch.manual_seed(0)
            self.layers = nn.Sequential(nn.Linear(2, 16), nn.Tanh(), nn.Linear(16, 2))

    def forward(self, t, z):
        return self.layers(z)
