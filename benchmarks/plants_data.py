"""Plants to identify: three measured ones, and simulated ones on which designs are chosen."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.signal import butter, lfilter

from benchmarks.report import data_path
from skreservoir.datasets import make_narma


class Plant(NamedTuple):
    """If `skip` is not 0, the test rows are another recording, whose first rows are not scored."""

    X: np.ndarray
    y: np.ndarray
    X_test: np.ndarray
    y_test: np.ndarray
    skip: int = 0

    def rmse(self, prediction):
        return np.sqrt(np.nanmean((prediction - self.y_test)[self.skip :] ** 2))


def cut(X, y, n_train, clean=None):
    X, truth = X.reshape(len(X), -1), y if clean is None else clean
    return Plant(X[:n_train], y[:n_train], X[n_train:], truth[n_train:])


def cascaded_tanks(validation=False):
    table = pd.read_csv(data_path("dynamics/cascaded_tanks.csv"))
    X, y = table[["uEst"]].to_numpy(), table["yEst"].to_numpy()
    if validation:
        return cut(X, y, 700)
    return Plant(X, y, table[["uVal"]].to_numpy(), table["yVal"].to_numpy(), skip=50)


def silverbox(validation=False):
    millivolts = 1000 * pd.read_csv(data_path("dynamics/silverbox.csv.gz")).to_numpy()
    train = millivolts[40_650:70_650]
    test = millivolts[75_000:85_000] if validation else millivolts[105_712:115_712]
    return Plant(train[:, :1], train[:, 1], test[:, :1], test[:, 1], skip=200)


def groundwater(validation=False):
    table = pd.read_csv(data_path("dynamics/groundwater.csv"))
    table, end = (table[table["date"] < "2008"], "2001") if validation else (table, "2008")
    X, y = table[["rain", "evap"]].to_numpy(), table["head"].to_numpy()
    return cut(X, y, (table["date"] < end).sum())


MEASURED = {
    "Cascaded tanks": cascaded_tanks,
    "Silverbox, mV": silverbox,
    "Groundwater": groundwater,
}


def simulated(seed):
    """Plants by name. Each is scored against its output without the measurement noise."""
    rng, n = np.random.default_rng(seed), 5000

    def low(signal, cutoff, order=2):
        filtered = lfilter(*butter(order, cutoff), signal)
        return filtered / filtered.std()

    def white(*shape):
        return rng.normal(size=(n, *shape))

    def steps(length):
        return np.repeat(rng.uniform(-1.7, 1.7, n), rng.integers(1, 2 * length, n))[:n]

    def plant(X, clean, n_train, noise=0.05, colour=None, observed=1.0, top=np.inf):
        errors = white() if colour is None else low(white(), colour, 1)
        y = np.where(rng.random(n) < observed, clean + noise * clean.std() * errors, np.nan)
        return cut(X[500:], y[500:].clip(max=top), n_train, clean[500:].clip(max=top))

    u, v, smooth, held, many = white(), white(), low(white(), 0.03), steps(30), white(8)
    rain = rng.exponential(size=n) * (rng.random(n) < 0.3)
    season = np.sin(np.arange(n) / 58) + 0.3 * white()
    drifts = np.column_stack([low(white(), 0.02) for _ in range(3)])
    return {
        "Wiener": plant(u, np.tanh(1.5 * low(u, 0.1) + 0.5), 2000),
        "Hammerstein": plant(held, low(held + 0.7 * held**2, 0.03), 1500),
        "Wiener-Hammerstein": plant(u, low(np.minimum(low(u, 0.2, 3), 0.5), 0.15, 3), 3000, 0.01),
        "Resonant": plant(u, lfilter([1], [1, -1.8, 0.94], u), 2000),
        "Duffing": plant(u, _duffing(u), 3000, 0.002),
        "Slow": plant(held, low(held, 0.002, 1), 2500, 0.1, 0.05),
        "Fast and slow": plant(np.c_[u, held], low(u, 0.4) + low(held, 0.005, 1), 2000),
        "Tanks": plant(smooth, _tanks(smooth), 1000, 0.01, top=1.6),
        "Well": plant(
            np.c_[rain, season], low(rain - 0.2 * season, 0.004, 1), 3000, 0.2, 0.03, 0.1
        ),
        "Dead time": plant(held, low(np.roll(held, 20), 0.1, 1), 1000),
        "Product": plant(np.c_[u, v], np.roll(u, 2) + 0.5 * u * np.roll(v, 1), 1000),
        "Static": plant(np.c_[u, v], np.sin(2 * u) + np.abs(v), 1000),
        "Noisy": plant(smooth, np.tanh(low(smooth, 0.05)), 1000, 0.5, 0.1),
        "Short": plant(held, low(held, 0.1, 1), 150, 0.1),
        "Useless inputs": plant(np.c_[many, drifts], np.tanh(low(many[:, 0], 0.1)), 1000, 0.1),
        "NARMA-10": cut(*make_narma(4000, random_state=seed), 2000),
    }


def _duffing(force):
    position = np.zeros(len(force))
    for t in range(2, len(force)):
        now = position[t - 1]
        position[t] = 1.5 * now - 0.92 * position[t - 2] - 0.05 * now**3 + 0.15 * force[t - 1]
    return position


def _tanks(pump):
    upper, lower, levels = 1.0, 1.0, []
    for flow in np.maximum(1 + 0.35 * pump, 0):
        upper = max(upper + 0.07 * (flow - np.sqrt(upper)), 0)
        spilled, upper = max(upper - 1.8, 0), min(upper, 1.8)
        lower = np.clip(lower + 0.07 * (np.sqrt(upper) - np.sqrt(lower)) + spilled / 2, 0, 1.7)
        levels.append(lower)
    return np.array(levels)
