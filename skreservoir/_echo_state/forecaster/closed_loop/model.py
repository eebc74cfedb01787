"""The recursive strategy: learn one step ahead, then feed each prediction back."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from skreservoir._data.history import Changes
from skreservoir._data.limits import check_size
from skreservoir._data.panel import Panel
from skreservoir._data.selection import rows_up_to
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
from skreservoir._echo_state.forecaster.settings import Settings
from skreservoir._features.covariates import Encoding
from skreservoir._features.outliers import without_outliers
from skreservoir._features.scaling import Scaling, deviation, fit_scaling, from_scaled, to_scaled
from skreservoir._forecasting.model import Context
from skreservoir._forecasting.paths import Shocks
from skreservoir._limits import MAX_HORIZON
from skreservoir._reservoir import Readout, Reservoir
from skreservoir._saving.records import record
from skreservoir._typing import Floats, Ints

_WIDTHS_FOR_GROWTH = 1e6
# Until a series has this many rows, each update scales it anew and runs it from its start.
_ROWS_TO_SETTLE_SCALE = 30


def fit_recursive(settings: Settings, history: Panel, context: Context) -> RecursiveModel:
    encoding = Encoding.fit(history, context.columns)
    history = without_outliers(encoding.dense(history), context.season_lengths)
    scaling = fit_scaling(history)
    panel = _scaled(history, scaling, settings.scale_inputs)
    choice = choose(settings, panel)
    warn_unless_start_is_forgotten(choice.reservoir, lagged_inputs(panel.shard(0, 1)))
    widths = _WIDTHS_FOR_GROWTH if follows_growth(choice, panel) else 1.0
    limits, start = fenced(panel, widths), Position.at_rest(choice.reservoir, panel)
    return RecursiveModel(
        reservoir=choice.reservoir,
        readout=choice.readout,
        alpha=choice.alpha,
        errors=FreeRunErrors.fit(
            held_out_errors(choice, panel) / deviation(fit_scaling(panel)).mean(axis=0)
        ),
        encoding=encoding,
        seasons=context.season_lengths,
        standardised=bool(settings.scale_inputs),
        widths=widths,
        scaling=scaling,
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
    scaling : ndarray of shape (n_series, n_targets)
        The loop works on the scaled y if `standardised`. Its deviation is the unit of `errors`.
    limits : ndarray of shape (n_series, 2, n_targets)
        The bounds on the scaled forecast.
    position : Position
        The loop after the last row of each series.
    """

    reservoir: Reservoir
    readout: Readout
    alpha: float
    errors: FreeRunErrors
    encoding: Encoding
    seasons: tuple[float, ...]
    standardised: bool
    widths: float
    scaling: Scaling
    limits: Floats
    position: Position

    def updated(self, history: Panel, changes: Changes) -> RecursiveModel:
        history = without_outliers(self.encoding.dense(history), self.seasons)
        n_seen = rows_up_to(history, np.arange(history.n_series), changes.end) - history.bounds[:-1]
        old = np.flatnonzero((changes.previous >= 0) & (n_seen >= _ROWS_TO_SETTLE_SCALE))
        scaling, position = fit_scaling(history), Position.at_rest(self.reservoir, history)
        scaling[old] = self.scaling[changes.previous[old]]
        # The others are run again from their start.
        old = old[~changes.revised[old]]
        n_seen[np.isin(np.arange(history.n_series), old, invert=True)] = 0
        kept = self.position.of(changes.previous[old])
        position.states[old], position.latest[old] = kept.states, kept.latest

        panel = _scaled(history, scaling, self.standardised)
        limits = fenced(panel, self.widths)
        if len(moved := np.flatnonzero(panel.lengths > n_seen)):
            later = panel.stretches(
                (panel.bounds[:-1] + n_seen)[moved], (panel.lengths - n_seen)[moved]
            )
            end = run(self.reservoir, self.readout, later, position.of(moved), limits[moved])[1]
            position.states[moved], position.latest[moved] = end.states, end.latest
        return replace(self, scaling=scaling, limits=limits, position=position)

    def predict(self, history: Panel, query: Panel) -> Floats:
        series, X = query.series, self.encoding.dense(query).X
        leads = (query.time - history.last_time[series]).astype(np.int64)
        ahead, before = leads > 0, query.time < history.first_time[series]
        values = np.zeros((len(series), history.y.shape[1]))
        if ahead.any():
            values[ahead] = self._free_run(history, series[ahead], leads[ahead], X[ahead])
        if (among := ~ahead & ~before).any():
            values[among] = self._fitted(history, series[among], leads[among])
        # The loop runs forwards only, so all it knows of the past is the mean.
        in_units = from_scaled(self.scaling, series, values)
        return np.where(self.standardised | before[:, None], in_units, values)

    def predictive(self, history: Panel, query: Panel) -> RecursivePredictive:
        """A fitted value looks one step ahead, and before the first row the forecast is lost."""
        series = query.series
        leads = np.maximum(query.time - history.last_time[series], 1).astype(np.int64)
        leads[query.time < history.first_time[series]] = MAX_HORIZON
        points, unit = self.predict(history, query), deviation(self.scaling)[series]
        return RecursivePredictive(self.errors, points, unit, series, leads)

    def _free_run(self, history: Panel, series: Ints, leads: Ints, X: Floats) -> Floats:
        asked, run_of, counts = np.unique(series, return_inverse=True, return_counts=True)
        horizons = leads[counts.cumsum() - 1]
        check_size(horizons.sum(), "Running these series up to the asked times")
        future = unobserved(horizons, history.y.shape[1], X.shape[1])
        rows = future.bounds[run_of] + leads - 1
        future.X[rows] = X
        start = self.position.of(asked)
        return run(self.reservoir, self.readout, future, start, self.limits[asked])[0][rows]

    def _fitted(self, history: Panel, series: Ints, leads: Ints) -> Floats:
        asked, run_of = np.unique(series, return_inverse=True)
        past = without_outliers(self.encoding.dense(history.select(asked)), self.seasons)
        past = _scaled(past, self.scaling[asked], self.standardised)
        start = Position.at_rest(self.reservoir, past)
        outputs = run(self.reservoir, self.readout, past, start, self.limits[asked])[0]
        return outputs[past.bounds[run_of + 1] - 1 + leads]


@dataclass(frozen=True)
class RecursivePredictive:
    errors: FreeRunErrors
    points: Floats
    unit: Floats
    series: Ints
    leads: Ints

    def values(self, scores: Floats) -> Floats:
        return self.points + self.unit * self.errors.at(self.leads, scores)

    def scores(self, shocks: Shocks) -> Floats:
        return self.errors.draw_scores(self.series, self.leads, shocks.n_paths, shocks.rng)


def _scaled(panel: Panel, scaling: Scaling, standardised: bool) -> Panel:
    return replace(panel, y=to_scaled(scaling, panel.series, panel.y)) if standardised else panel
