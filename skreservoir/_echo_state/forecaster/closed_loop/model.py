"""The recursive strategy: learn one step ahead, then feed each prediction back."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from skreservoir._data.history import Changes
from skreservoir._data.limits import check_size
from skreservoir._data.panel import Panel, ranges
from skreservoir._data.selection import rows_up_to
from skreservoir._echo_state.base import warn_unless_start_is_forgotten
from skreservoir._echo_state.forecaster.closed_loop.errors import FreeRunErrors
from skreservoir._echo_state.forecaster.closed_loop.free_runs import FreeRuns
from skreservoir._echo_state.forecaster.closed_loop.loop import (
    Loop,
    Position,
    extents,
    filled,
    from_rest,
    lagged_inputs,
    unobserved,
    whole_extent,
    widened,
)
from skreservoir._echo_state.forecaster.closed_loop.regressors import regressor_limits
from skreservoir._echo_state.forecaster.closed_loop.search import choose
from skreservoir._echo_state.forecaster.closed_loop.units import (
    fit_common_units,
    pooled_scaling,
    scaled,
    share_units,
)
from skreservoir._echo_state.forecaster.settings import Settings
from skreservoir._features.covariates import Encoding
from skreservoir._features.outliers import without_outliers
from skreservoir._features.scaling import Scaling, deviation, fit_scaling, from_scaled
from skreservoir._forecasting.backtest import Folds
from skreservoir._forecasting.model import Context
from skreservoir._forecasting.paths import Shocks
from skreservoir._limits import MAX_HORIZON
from skreservoir._saving.records import record
from skreservoir._typing import Bools, Floats, Ints

_CALIBRATION_RUNS = 48
# Until a series has so many rows, in training or at all, each update scales and runs it anew.
_TRAINED_ROWS_TO_SETTLE, _ROWS_TO_SETTLE = 30, 200
# Later one-step errors are averaged over about so many rows. They show that the series has changed
# if they are this many times those of the backtest, and over this share of a typical step.
_WATCHED_ROWS, _MOST_GROWTH, _LEAST_SHARE_OF_STEP = 20, 4.0, 0.1
# No row adds more than this, so that a brief visit to a rare part of the attractor does not count.
_MOST_MISFIT = 3.0


def fit_recursive(
    settings: Settings, history: Panel, context: Context
) -> tuple[RecursiveModel, Folds, Floats]:
    """The model, the held-out folds, and its errors on them in the user's units."""
    encoding = Encoding.fit(history, context.columns)
    history = without_outliers(encoding.dense(history), context.season_lengths)
    scaling, pooled = fit_scaling(history), pooled_scaling(history)
    reach = regressor_limits(scaled(history, scaling))
    history = replace(history, X=np.clip(history.X, *reach))
    in_common = settings.scale_inputs and share_units(settings, history, scaling, pooled)
    if in_common:
        scaling[:] = pooled
    panel = scaled(history, scaling) if settings.scale_inputs else history
    choice = choose(settings, panel)
    warn_unless_start_is_forgotten(choice.loop.reservoir, lagged_inputs(panel.shard(0, 1)))

    extent, is_common = whole_extent(panel), np.full(panel.n_series, in_common)
    limits = _limits(panel, extent, is_common, choice.widths)
    runs = FreeRuns(panel, _CALIBRATION_RUNS)
    start = runs.start(choice.held_out_loop, filled(choice.loop, panel))
    errors = runs.errors(choice.held_out_loop, start, limits[runs.folds.series])
    units = deviation(scaling)[runs.folds.series]
    errors /= 1.0 if settings.scale_inputs else units[:, None]
    free_run_errors = FreeRunErrors.fit(errors)
    steps = np.abs(np.diff(scaled(history, scaling).y, axis=0, append=np.nan))
    step = np.median(history.mean(steps), axis=0)
    model = RecursiveModel(
        loop=choice.loop,
        alpha=choice.alpha,
        errors=free_run_errors,
        encoding=encoding,
        regressor_limits=reach,
        seasons=context.season_lengths,
        standardised=bool(settings.scale_inputs),
        pooled=pooled,
        extent=extent,
        widths=choice.widths,
        tolerance=np.maximum(_MOST_GROWTH * free_run_errors.sizes[0], _LEAST_SHARE_OF_STEP * step),
        scaling=scaling,
        is_common=is_common,
        is_settled=panel.lengths >= _TRAINED_ROWS_TO_SETTLE,
        limits=limits,
        position=from_rest(choice.loop, panel, limits)[1],
        misfit=np.zeros(panel.n_series),
    )
    return model, runs.folds, errors * units[:, None]


@record("recursive")
class RecursiveModel:
    """One loop for all series. A row's inputs are the previous y, then its X.

    Attributes
    ----------
    alpha : float
        The ridge penalty that was given or chosen.
    regressor_limits : ndarray of shape (2, n_regressors)
    pooled : ndarray of shape (1, n_targets)
        The scaling of all training rows together, which series in common units share.
    extent : ndarray of shape (2, n_targets)
        The range of the scaled training rows, over which those series may move.
    widths : float
        How far a forecast may leave the range of its series, in widths of that range.
    tolerance : ndarray of shape (n_targets,)
        The size of one-step errors at which the loop no longer describes the series.
    scaling : ndarray of shape (n_series, n_targets)
        The loop works on the scaled y if `standardised`. Its deviation is the unit of `errors`.
    is_common, is_settled : ndarray of shape (n_series,)
        Whether the scaling is the pooled one, and whether it is final.
    limits : ndarray of shape (n_series, 2, n_targets)
        The bounds on the scaled forecast.
    position : Position
        The loop after the last row of each series.
    misfit : ndarray of shape (n_series,)
        A fading mean of the squared one-step errors since training, over `tolerance` squared.
    """

    loop: Loop
    alpha: float
    errors: FreeRunErrors
    encoding: Encoding
    regressor_limits: Floats
    seasons: tuple[float, ...]
    standardised: bool
    pooled: Scaling
    extent: Floats
    widths: float
    tolerance: Floats
    scaling: Scaling
    is_common: Bools
    is_settled: Bools
    limits: Floats
    position: Position
    misfit: Floats

    @property
    def is_outgrown(self) -> bool:
        return bool(self.misfit.mean() > 1)

    def updated(self, history: Panel, changes: Changes) -> RecursiveModel:
        history, previous = self._prepared(history), changes.previous
        is_old = (previous >= 0) & self.is_settled[previous]
        scaling, is_common = self.scaling[previous], self.is_common[previous]
        if len(new := np.flatnonzero(~is_old)):
            scaling[new], is_common[new] = self._scaling_of(history.select(new))
        panel = self._scaled(history, scaling)
        limits = _limits(panel, self.extent, is_common, self.widths)

        # The other series are run again from their start.
        goes_on = is_old & ~changes.revised
        n_seen = rows_up_to(history, np.arange(history.n_series), changes.end) - history.bounds[:-1]
        n_seen, misfit = n_seen * goes_on, self.misfit[previous] * goes_on
        position, kept = self.loop.at_rest(panel.n_series), self.position.of(previous[goes_on])
        position.states[goes_on], position.latest[goes_on] = kept.states, kept.latest
        if len(moved := np.flatnonzero(panel.lengths > n_seen)):
            lengths = (panel.lengths - n_seen)[moved]
            later = panel.stretches((panel.bounds[:-1] + n_seen)[moved], lengths)
            outputs, end = self.loop.run(later, position.of(moved), limits[moved])
            position.states[moved], position.latest[moved] = end.states, end.latest
            errors = later.y - outputs
            errors /= 1.0 if self.standardised else later.by_row(deviation(scaling)[moved])
            # A series that starts from rest is given time to catch up.
            first = np.where(is_old, _TRAINED_ROWS_TO_SETTLE, _ROWS_TO_SETTLE // 2) - n_seen
            errors[ranges(-first[moved], lengths) < 0] = np.nan
            misfit[moved] = _faded(
                misfit[moved], later, np.minimum((errors / self.tolerance) ** 2, _MOST_MISFIT)
            )
        return replace(
            self,
            scaling=scaling,
            is_common=is_common,
            is_settled=is_old | (panel.lengths >= _ROWS_TO_SETTLE),
            limits=limits,
            position=position,
            misfit=misfit,
        )

    def predict(self, history: Panel, query: Panel) -> Floats:
        series, X = query.series, np.clip(self.encoding.dense(query).X, *self.regressor_limits)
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
        return RecursivePredictive(self.errors, points, unit, leads)

    def _prepared(self, history: Panel) -> Panel:
        history = without_outliers(self.encoding.dense(history), self.seasons)
        return replace(history, X=np.clip(history.X, *self.regressor_limits))

    def _scaled(self, history: Panel, scaling: Scaling) -> Panel:
        return scaled(history, scaling) if self.standardised else history

    def _scaling_of(self, history: Panel) -> tuple[Scaling, Bools]:
        """For series that training did not settle; and whether it is the pooled one."""
        scaling, is_common = fit_scaling(history), np.ones(history.n_series, bool)
        if self.standardised:
            limits = widened(self.extent, max(self.widths, 1))
            is_common = fit_common_units(self.loop, history, scaling, self.pooled, limits)
            scaling[is_common] = self.pooled
        return scaling, is_common

    def _free_run(self, history: Panel, series: Ints, leads: Ints, X: Floats) -> Floats:
        asked, run_of, counts = np.unique(series, return_inverse=True, return_counts=True)
        horizons = leads[counts.cumsum() - 1]
        check_size(horizons.sum(), "Running these series up to the asked times")
        future = unobserved(horizons, history.y.shape[1], X.shape[1])
        rows = future.bounds[run_of] + leads - 1
        future.X[rows] = X
        return self.loop.run(future, self.position.of(asked), self.limits[asked])[0][rows]

    def _fitted(self, history: Panel, series: Ints, leads: Ints) -> Floats:
        asked, run_of = np.unique(series, return_inverse=True)
        past = self._scaled(self._prepared(history.select(asked)), self.scaling[asked])
        outputs = from_rest(self.loop, past, self.limits[asked])[0]
        return outputs[past.bounds[run_of + 1] - 1 + leads]


@dataclass(frozen=True)
class RecursivePredictive:
    errors: FreeRunErrors
    points: Floats
    unit: Floats
    leads: Ints

    def values(self, scores: Floats) -> Floats:
        return self.points + self.unit * self.errors.at(self.leads, scores)

    def scores(self, shocks: Shocks) -> Floats:
        return self.errors.correlated(shocks.by_row(), shocks.query.lengths)


def _limits(panel: Panel, extent: Floats, is_common: Bools, widths: float) -> Floats:
    own = extents(panel)
    own[is_common, 0] = np.minimum(own[is_common, 0], extent[0])
    own[is_common, 1] = np.maximum(own[is_common, 1], extent[1])
    return widened(own, widths)


def _faded(before: Floats, panel: Panel, squares: Floats) -> Floats:
    """Each series' fading mean after its rows of `squares`, in which NaN counts as 0."""
    keep = 1 - 1 / _WATCHED_ROWS
    weights = (1 - keep) * keep ** -ranges(1 - panel.lengths, panel.lengths)
    added = panel.reduce(np.add, weights * np.nan_to_num(squares).mean(axis=1))
    return before * keep**panel.lengths + added
