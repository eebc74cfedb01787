"""The recursive strategy: learn one step ahead, then feed each prediction back."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import ndtri

from skreservoir._data.assembly import check_size
from skreservoir._data.panel import Panel
from skreservoir._echo_state.base import warn_unless_start_is_forgotten
from skreservoir._echo_state.forecaster.closed_loop.errors import FreeRunErrors
from skreservoir._echo_state.forecaster.closed_loop.loop import (
    Position,
    fenced,
    lagged_inputs,
    run,
    unobserved,
)
from skreservoir._echo_state.forecaster.closed_loop.search import (
    choose,
    follows_growth,
    held_out_errors,
)
from skreservoir._features.outliers import without_outliers
from skreservoir._reservoir import Readout, Reservoir
from skreservoir._saving.records import record
from skreservoir._typing import Floats, Ints

_WIDTHS_FOR_GROWTH = 1e6
# Until a series has this many rows, each update scales it anew and runs it from its start.
_ROWS_TO_SETTLE_SCALE = 30


def fit_recursive(estimator: Any, history: Panel, seasons: tuple[float, ...]) -> RecursiveModel:
    """Fit the closed loop that the estimator's parameters describe."""
    history = without_outliers(history, seasons)
    center, scale = _scaling(history, estimator.scale_inputs)
    panel = _scaled(history, center, scale)
    choice = choose(estimator, panel)
    warn_unless_start_is_forgotten(choice.reservoir, lagged_inputs(panel.shard(0, 1)))
    widths = _WIDTHS_FOR_GROWTH if follows_growth(choice, panel) else 1.0
    limits, start = fenced(panel, widths), Position.at_rest(choice.reservoir, panel)
    return RecursiveModel(
        reservoir=choice.reservoir,
        readout=choice.readout,
        alpha=choice.alpha,
        errors=FreeRunErrors.fit(held_out_errors(choice, panel) / _deviation(panel).mean(axis=0)),
        seasons=seasons,
        standardised=bool(estimator.scale_inputs),
        widths=widths,
        center=center,
        scale=scale,
        deviation=_deviation(history),
        limits=limits,
        position=run(choice.reservoir, choice.readout, panel, start, limits)[1],
    )


@record("recursive")
class RecursiveModel:
    """One reservoir and readout for all series. A row's inputs are the previous y, then its X.

    Attributes
    ----------
    alpha : float
        The ridge penalty that was given or chosen.
    widths : float
        How far a forecast may leave the range of its series, in widths of that range.
    center, scale : ndarray of shape (n_series, n_targets)
        The loop works on ``(y - center) / scale``.
    deviation : ndarray of shape (n_series, n_targets)
        The standard deviation of y, which is the unit of `errors`.
    limits : ndarray of shape (n_series, 2, n_targets)
        The bounds on the scaled forecast.
    position : Position
        The loop after the last row of each series.
    """

    reservoir: Reservoir
    readout: Readout
    alpha: float
    errors: FreeRunErrors
    seasons: tuple[float, ...]
    standardised: bool
    widths: float
    center: Floats
    scale: Floats
    deviation: Floats
    limits: Floats
    position: Position

    def updated(self, history: Panel, n_seen: Ints) -> RecursiveModel:
        history = without_outliers(history, self.seasons)
        n_seen = np.where(n_seen < _ROWS_TO_SETTLE_SCALE, 0, n_seen)
        old = np.flatnonzero(n_seen)
        center, scale = _scaling(history, self.standardised)
        center[old], scale[old] = self.center[old], self.scale[old]
        deviation, position = _deviation(history), Position.at_rest(self.reservoir, history)
        deviation[old], kept = self.deviation[old], self.position.of(old)
        position.states[old], position.latest[old] = kept.states, kept.latest

        panel = _scaled(history, center, scale)
        limits = fenced(panel, self.widths)
        moved = np.flatnonzero(panel.lengths > n_seen)
        later = panel.stretches(
            (panel.bounds[:-1] + n_seen)[moved], (panel.lengths - n_seen)[moved]
        )
        end = run(self.reservoir, self.readout, later, position.of(moved), limits[moved])[1]
        position.states[moved], position.latest[moved] = end.states, end.latest
        return replace(
            self, center=center, scale=scale, deviation=deviation, limits=limits, position=position
        )

    def predict(self, history: Panel, query: Panel) -> Floats:
        series = query.series
        leads = (query.time - history.last_time[series]).astype(np.int64)
        ahead, values = leads > 0, np.empty((len(series), history.y.shape[1]))
        if ahead.any():
            values[ahead] = self._free_run(history, series[ahead], leads[ahead], query.X[ahead])
        if not ahead.all():
            values[~ahead] = self._fitted(history, series[~ahead], leads[~ahead])
        return self.center[series] + self.scale[series] * values

    def quantiles(self, history: Panel, query: Panel, levels: Floats) -> Floats:
        return self._around_forecast(history, query, ndtri(levels)[:, None, None])

    def sample(
        self, history: Panel, query: Panel, n_paths: int, rng: np.random.Generator
    ) -> Floats:
        scores = self.errors.draw_scores(query.series, _leads(history, query), n_paths, rng)
        return self._around_forecast(history, query, scores)

    def _around_forecast(self, history: Panel, query: Panel, scores: Floats) -> Floats:
        errors = self.errors.at(_leads(history, query), scores)
        return self.predict(history, query) + self.deviation[query.series] * errors

    def _free_run(self, history: Panel, series: Ints, leads: Ints, X: Floats) -> Floats:
        asked, run_of, counts = np.unique(series, return_inverse=True, return_counts=True)
        horizons = leads[counts.cumsum() - 1]
        check_size(horizons.sum(), "Running these series up to the asked times")
        future = unobserved(horizons, history)
        rows = future.bounds[run_of] + leads - 1
        future.X[rows] = X
        start = self.position.of(asked)
        return run(self.reservoir, self.readout, future, start, self.limits[asked])[0][rows]

    def _fitted(self, history: Panel, series: Ints, leads: Ints) -> Floats:
        asked, run_of = np.unique(series, return_inverse=True)
        past = without_outliers(history.select(asked), self.seasons)
        past = _scaled(past, self.center[asked], self.scale[asked])
        start = Position.at_rest(self.reservoir, past)
        outputs = run(self.reservoir, self.readout, past, start, self.limits[asked])[0]
        return outputs[past.bounds[run_of + 1] - 1 + leads]


def _leads(history: Panel, query: Panel) -> Ints:
    """Steps past the end of the series. A fitted value looks one step ahead."""
    return np.maximum(query.time - history.last_time[query.series], 1).astype(np.int64)


def _mean(panel: Panel, values: Floats) -> Floats:
    counts = np.add.reduceat(~np.isnan(values), panel.bounds[:-1], dtype=np.int64)
    return np.add.reduceat(np.nan_to_num(values), panel.bounds[:-1]) / np.maximum(counts, 1)


def _deviation(panel: Panel) -> Floats:
    """The standard deviation of each series, or its size if it is constant."""
    mean = _mean(panel, panel.y)
    deviation = np.sqrt(_mean(panel, (panel.y - mean[panel.series]) ** 2))
    return np.where(deviation > 1e-14 * np.abs(mean), deviation, np.where(mean, np.abs(mean), 1.0))


def _scaling(panel: Panel, standardised: bool) -> tuple[Floats, Floats]:
    mean = _mean(panel, panel.y)
    return (mean, _deviation(panel)) if standardised else (np.zeros_like(mean), np.ones_like(mean))


def _scaled(panel: Panel, center: Floats, scale: Floats) -> Panel:
    series = panel.series
    return replace(panel, y=(panel.y - center[series]) / scale[series])
