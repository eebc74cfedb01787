"""A reservoir whose readout is fed back to it, and running it through panels."""

from __future__ import annotations

from dataclasses import replace
from typing import Protocol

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
        The value that is fed in next: the last observation, or the estimate that stands for it.
    """

    states: Floats
    latest: Floats

    def of(self, runs: Ints) -> Position:
        return Position(self.states[runs], self.latest[runs])


class Loop(Protocol):
    """Predicts each row of a scaled panel from the rows before it, and from its own regressors."""

    @property
    def reservoir(self) -> Reservoir: ...

    def at_rest(self, n_runs: int) -> Position: ...

    def run(self, panel: Panel, start: Position, limits: Floats) -> tuple[Floats, Position]:
        """The predictions, which are fed back where y is NaN, and the end of each series."""

    def reaching(self, panel: Panel, series: Ints, rows: Ints) -> Position:
        """The position just before each of `rows`, which are sorted, of a panel without gaps."""


@record("plain_loop")
class PlainLoop:
    """Observations are fed in as they are, and the reservoir's memory averages their noise."""

    reservoir: Reservoir
    readout: Readout

    def at_rest(self, n_runs: int) -> Position:
        sizes = self.reservoir.n_states, len(self.readout.coef)
        return Position(*(np.zeros((n_runs, size)) for size in sizes))

    def run(self, panel: Panel, start: Position, limits: Floats) -> tuple[Floats, Position]:
        outputs, states = self.reservoir.predict(
            lagged_inputs(panel, start.latest),
            self.readout,
            panel.bounds,
            start.states,
            limits=limits,
        )
        last = panel.bounds[1:] - 1
        latest = np.where(np.isnan(panel.y[last]), outputs[last], panel.y[last])
        return outputs, Position(states, latest)

    def reaching(self, panel: Panel, series: Ints, rows: Ints) -> Position:
        inputs, states = lagged_inputs(panel), np.empty((len(rows), self.reservoir.n_states))
        for i, row in enumerate(rows):
            if i and series[i] == series[i - 1]:
                states[i] = self.reservoir.advance(inputs[rows[i - 1] : row], None, states[i - 1])
            else:
                states[i] = self.reservoir.advance(inputs[panel.bounds[series[i]] : row])
        return Position(states, panel.y[rows - 1])


def from_rest(loop: Loop, panel: Panel, limits: Floats) -> tuple[Floats, Position]:
    return loop.run(panel, loop.at_rest(panel.n_series), limits)


def filled(loop: Loop, panel: Panel) -> Panel:
    """Each gap holds the loop's own predictions, as it will in use."""
    gaps = np.isnan(panel.y)
    if not gaps.any():
        return panel
    return replace(panel, y=np.where(gaps, from_rest(loop, panel, fenced(panel))[0], panel.y))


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


def extents(panel: Panel) -> Floats:
    """The lowest and the highest value of each series, shaped (n_series, 2, n_targets)."""
    return np.nan_to_num(np.stack([panel.reduce(f, panel.y) for f in (np.fmin, np.fmax)], axis=1))


def whole_extent(panel: Panel) -> Floats:
    """The same for all series together, shaped (2, n_targets)."""
    return extents(panel.pooled())[0]


def widened(extent: Floats, widths: float = 1.0) -> Floats:
    """Ranges along the last axis but one, with `widths` more on either side."""
    return extent + widths * np.diff(extent, axis=-2) * np.array([[-1], [1]])


def fenced(panel: Panel) -> Floats:
    """Limits for a loop: each series' range, and as much again on either side."""
    return widened(extents(panel))
