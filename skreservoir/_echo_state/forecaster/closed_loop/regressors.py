"""The range over which each regressor may act on the closed loop."""

import numpy as np

from skreservoir._data.panel import Panel, ranges
from skreservoir._echo_state.forecaster.closed_loop.loop import widened
from skreservoir._reservoir import Accumulator
from skreservoir._typing import Floats

# A regressor acts for this share of its range beyond that range.
_WIDTHS = 0.25
# One that has a single value on this share of the rows gives free runs little to judge it by.
_MOSTLY = 0.9
# It has to show in the errors of an autoregression instead, by so many standard errors.
_N_LAGS, _LONGEST_DELAY, _LEAST_EVIDENCE = 8, 3, 3.0


def regressor_limits(panel: Panel) -> Floats:
    """Of shape (2, n_regressors). Both are its usual value for a rare one that shows no effect."""
    X, usual = panel.X, np.median(panel.X, axis=0)
    limits = widened(np.array([X.min(axis=0), X.max(axis=0)]), _WIDTHS)
    if len(rare := np.flatnonzero(np.mean(usual == X, axis=0) >= _MOSTLY)):
        idle = rare[_evidence(panel, X[:, rare] - usual[rare]) < _LEAST_EVIDENCE]
        limits[:, idle] = usual[idle]
    return limits


def _evidence(panel: Panel, columns: Floats) -> Floats:
    """Each column's largest t statistic, over delays and targets; infinite without enough rows."""
    rows = np.flatnonzero(ranges(0 * panel.lengths, panel.lengths) >= _N_LAGS)
    windows = panel.y[rows[:, None] - np.arange(_N_LAGS + 1)]
    is_whole = np.isnan(windows).sum(axis=(1, 2)) == 0
    rows, windows = rows[is_whole], windows[is_whole]
    if len(rows) < 2 * _N_LAGS * panel.y.shape[1]:
        return np.full(columns.shape[1], np.inf)
    y, lags = windows[:, 0], windows[:, 1:].reshape(len(rows), -1)
    accumulator = Accumulator(lags.shape[1], y.shape[1])
    accumulator.add(lags, y)
    errors = y - accumulator.moments().solve_likeliest()[1](lags)
    errors /= errors.std(axis=0) + 1e-300
    delayed = (columns[rows - delay] for delay in range(_LONGEST_DELAY + 1))
    scores = [np.abs(errors.T @ x) / (np.linalg.norm(x, axis=0) + 1e-300) for x in delayed]
    return np.asarray(np.max(scores, axis=(0, 1)))
