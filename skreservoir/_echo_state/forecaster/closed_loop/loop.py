"""A reservoir whose readout is fed back to it, and running it through panels."""

from __future__ import annotations

import numpy as np

from skreservoir._data.panel import Panel, bounds_of
from skreservoir._reservoir import Readout, Reservoir
from skreservoir._saving.records import record
from skreservoir._typing import Floats, Ints


@record("loop_position")
class Position:
    """Where each of several runs stands.

    Attributes
    ----------
    states : ndarray of shape (n_runs, n_states)
    latest : ndarray of shape (n_runs, n_targets)
        The value that is fed in next: the last observation, or the prediction that stands for it.
    """

    states: Floats
    latest: Floats

    @classmethod
    def at_rest(cls, reservoir: Reservoir, panel: Panel) -> Position:
        n_runs, n_targets = panel.n_series, panel.y.shape[1]
        return cls(np.zeros((n_runs, reservoir.n_states)), np.zeros((n_runs, n_targets)))

    def of(self, runs: Ints) -> Position:
        return Position(self.states[runs], self.latest[runs])


def lagged_inputs(panel: Panel, first: Floats | float = 0.0) -> Floats:
    """Each row's regressors, after the targets of the row before. No series may be empty."""
    inputs = np.hstack([np.roll(panel.y, 1, axis=0), panel.X])
    inputs[panel.bounds[:-1], : panel.y.shape[1]] = first
    return inputs


def unobserved(lengths: Ints, n_targets: int, n_regressors: int) -> Panel:
    """Series of `lengths` rows with no observations, and regressors at their mean."""
    n_rows = lengths.sum()
    y, X = np.full((n_rows, n_targets), np.nan), np.zeros((n_rows, n_regressors))
    return Panel(bounds_of(lengths), np.zeros(n_rows), y, X)


def fenced(panel: Panel, widths: float = 1.0) -> Floats:
    """Limits for a loop: each series' range and `widths` more, shaped (n_series, 2, n_targets)."""
    low = np.nan_to_num(np.fmin.reduceat(panel.y, panel.bounds[:-1]))
    high = np.nan_to_num(np.fmax.reduceat(panel.y, panel.bounds[:-1]))
    margin = widths * (high - low)
    return np.stack([low - margin, high + margin], axis=1)


def run(
    reservoir: Reservoir, readout: Readout, panel: Panel, start: Position, limits: Floats
) -> tuple[Floats, Position]:
    """Predict each row from the rows before it, feeding predictions back where y is NaN."""
    inputs = lagged_inputs(panel, start.latest)
    outputs, states = reservoir.predict(inputs, readout, panel.bounds, start.states, limits=limits)
    last = panel.bounds[1:] - 1
    latest = np.where(np.isnan(panel.y[last]), outputs[last], panel.y[last])
    return outputs, Position(states, latest)
