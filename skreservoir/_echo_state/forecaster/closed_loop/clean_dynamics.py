"""Telling noise-free dynamics, which can be run in closed loop, from everything else."""

import numpy as np

from skreservoir._data.panel import Panel
from skreservoir._typing import Floats

# Many lags resolve sums of cycles; few lags leave whole windows between frequent gaps.
_LAGS = (24, 12, 4)
_HIGHEST_POWER = 4
_FEWEST_WINDOWS = 60
_MOST_WINDOWS = 10_000
_MOST_SERIES = 8
# Chaotic flows leave under 0.02 of a step unexplained, and the smoothest real demand over 0.1.
_MOST_UNEXPLAINED = 0.05
# On a line or a season with noise, a rule leaves over half the squared error of a repeat.
_MOST_OF_REPEAT = 0.45
_ROUNDING = 1e-6


def is_clean(history: Panel) -> bool:
    """Whether one rule gives each step of the series, almost exactly, from the steps before it.

    Series with regressors never count: their past may only seem to explain them. Nor does a
    panel with a series too short to check, which would get the narrow intervals of the others.
    """
    if history.X.shape[1] or history.past.shape[1] or history.lengths.min() <= max(_LAGS):
        return False
    sample = np.unique(np.linspace(0, history.n_series - 1, _MOST_SERIES).astype(np.int64))
    series = [history.shard(i, i + 1).y[-_MOST_WINDOWS // len(sample) :] for i in sample]
    for n_lags in _LAGS:
        windows = np.concatenate([_whole_windows(y, n_lags + 1) for y in series])
        n_features = history.y.shape[1] * (n_lags + _HIGHEST_POWER)
        if len(windows) >= max(_FEWEST_WINDOWS, 3 * n_features):
            return _steps_follow(windows)
    return False


def _whole_windows(y: Floats, size: int) -> Floats:
    """The stretches of `y` without gaps, standardised: shape (n_windows, size, n_targets)."""
    windows = y[np.arange(len(y) - size + 1)[:, None] + np.arange(size)]
    windows = windows[~np.isnan(windows).any(axis=(1, 2))]
    if not len(windows):
        return windows
    spread = np.nanstd(y, axis=0)
    return (windows - np.nanmean(y, axis=0)) / np.where(spread > 0, spread, 1.0)


def _steps_follow(windows: Floats) -> bool:
    """Fit a small autoregression to two windows in three, and try it on the third."""
    latest = windows[:, -2]
    steps = windows[:, -1] - latest
    features = np.column_stack(
        [
            np.ones(len(windows)),
            windows[:, :-1].reshape(len(windows), -1),
            *(latest**power for power in range(2, _HIGHEST_POWER + 1)),
        ]
    )
    learned = np.arange(len(windows)) % 3 > 0
    coef = np.linalg.lstsq(features[learned], steps[learned], rcond=1e-10)[0]
    errors = steps - features @ coef
    misses = np.maximum((errors[learned] ** 2).mean(axis=0), (errors[~learned] ** 2).mean(axis=0))
    size = (steps**2).mean(axis=0)
    # A steep trend or a strong season dwarfs its noise, but smoothers follow those better.
    beats_repeats = misses < np.maximum(
        _MOST_OF_REPEAT * _repeat_error(windows), _ROUNDING**2 * size
    )
    return bool(((misses < _MOST_UNEXPLAINED**2 * size) & beats_repeats).all())


def _repeat_error(windows: Floats) -> Floats:
    """The least variance that is left by repeating the value, or the step, of some lag ago."""
    changes = [(y[:, -1:] - y[:, :-1]).var(axis=0) for y in (windows, np.diff(windows, axis=1))]
    return np.concatenate(changes).min(axis=0)
