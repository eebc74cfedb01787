"""What a rolling-origin backtest of items and totals shows: weights, and shared errors."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from skreservoir._data.history import Changes
from skreservoir._data.panel import Panel
from skreservoir._data.selection import rows_up_to
from skreservoir._forecasting.backtest import Folds, independent_forecasts, rolling_origins
from skreservoir._forecasting.base import BaseForecaster
from skreservoir._forecasting.model import Model
from skreservoir._forecasting.paths import Shocks
from skreservoir._hierarchy.dependence import shared_variances
from skreservoir._hierarchy.reconciliation import limited, sizes_of, variances_of
from skreservoir._hierarchy.structure import Hierarchy
from skreservoir._hierarchy.totals import ratio, totals_history
from skreservoir._typing import Bools, Floats, Ints

PRIOR_WEIGHT, PRIOR_DEVIATION = 0.25, 0.25
"""What is expected of a level's weight before the backtest."""

_LARGEST_WEIGHT = 0.8
# These bound the work, whatever the size of the panel.
_N_FOLDS, _LONGEST_LEAD = 6, 28
_MOST_ROWS, _MOST_ROWS_BEFORE, _FEWEST_ITEMS, _MOST_ITEMS = 300_000, 4096, 16, 256
_FEWEST_OBSERVED = 4


@dataclass(frozen=True)
class Backtest:
    """Arrays have a row for each item or total, a column for each fold and lead, and the targets.

    Attributes
    ----------
    actual, points, spreads : ndarray
        Of the items, NaN where a fold has no forecast.
    usual, usual_totals : ndarray
        The points of items and totals with their regressors at the usual values.
    loadings : ndarray of shape (n_items, n_targets, n_factors)
        Of the forecaster's own paths.
    n_horizons : float
        How many forecasts would fit end to end in the times that were forecast.
    """

    hierarchy: Hierarchy
    actual: Floats
    points: Floats
    spreads: Floats
    usual: Floats
    usual_totals: Floats
    sizes: Floats
    is_floored: Bools
    loadings: Floats
    n_horizons: float

    @classmethod
    def of(cls, items: BaseForecaster, totals: BaseForecaster, hierarchy: Hierarchy) -> Backtest:
        """Of a block of the items, if there are many. Shared weights have seen the outcomes."""
        history = items.history_
        hierarchy = hierarchy.only(np.flatnonzero(history.is_started[hierarchy.items]))
        n_rows = np.minimum(history.modelled.lengths[hierarchy.items], _MOST_ROWS_BEFORE).mean()
        n_items = np.clip(_MOST_ROWS // (_N_FOLDS * n_rows), _FEWEST_ITEMS, _MOST_ITEMS)
        hierarchy = hierarchy.block(int(n_items))
        panel = history.modelled.select(hierarchy.items)
        summed = totals_history(history, hierarchy, items.holidays).modelled

        origins, horizon = _origins(panel)
        shown = np.cumsum(history.is_started)[hierarchy.items] - 1
        own = _Forecasts(items.model_, panel, shown, origins, horizon)
        above = _Forecasts(totals.model_, summed, np.full(summed.n_series, -1), origins, horizon)
        low, high = items.bounds_[:, hierarchy.items, None]
        points = np.clip(own.points(), low, high)
        usual = np.clip(own.points(usual=True), low, high) if panel.X.shape[1] else points
        model = _moved(items.model_, panel, shown)
        loadings = Shocks.of(model, panel, panel, 0, np.random.default_rng(0)).loadings
        return cls(
            hierarchy,
            own.actual(),
            points,
            np.diff(np.clip(own.band(), low, high), axis=0)[0] / 2 / 1.2816,
            usual,
            above.points(usual=True),
            sizes_of(panel)[:, None],
            low >= 0,
            loadings,
            1 + np.ptp(origins) / horizon,
        )

    def weights(self) -> Floats:
        """Of shape (n_levels, n_targets): how far the errors of summed items follow the gaps.

        Each is the slope of a regression of the one on the other, drawn towards a prior.
        """
        hierarchy, summing = self.hierarchy, self.hierarchy.summing
        weights = np.full((len(hierarchy.levels), self.actual.shape[2]), PRIOR_WEIGHT)
        errors = np.nan_to_num(self.actual - self.points)
        is_scored = np.isfinite(self.actual - self.points)
        variances = variances_of(self.usual, self.sizes, self.is_floored)
        moved = variances_of(self.points, self.sizes, self.is_floored) * is_scored
        for target in range(weights.shape[1]):
            sums = summing @ variances[..., target]
            gaps = limited(self.usual_totals[..., target] - summing @ self.usual[..., target], sums)
            gaps = ratio(gaps, sums) * (summing @ moved[..., target])
            misses = summing @ errors[..., target]
            typical = np.abs(misses).mean(axis=1, keepdims=True)
            gaps, misses = ratio(gaps, typical), np.clip(ratio(misses, typical), -3, 3)
            for level in range(len(weights)):
                gap, miss = (each[hierarchy.level_of_total == level] for each in (gaps, misses))
                if miss.any():
                    worth = independent_forecasts(self.n_horizons, len(gap)) / np.mean(miss**2)
                    prior = PRIOR_DEVIATION**-2
                    weights[level, target] = (
                        worth * np.mean(gap * miss) + prior * PRIOR_WEIGHT
                    ) / (worth * np.mean(gap**2) + prior)
        return np.clip(weights, 0, _LARGEST_WEIGHT)

    def shares(self) -> Floats:
        """Of shape (n_levels, n_targets), for `SharedShocks`."""
        is_scored = np.isfinite(self.actual - self.points)
        errors, spreads = (
            np.where(is_scored, a, 0) for a in (self.actual - self.points, self.spreads)
        )
        parts = (
            np.moveaxis(errors, 2, 0),
            np.moveaxis(spreads, 2, 0),
            self.loadings.swapaxes(0, 1),
        )
        return np.column_stack(
            [shared_variances(self.hierarchy, *each) for each in zip(*parts, strict=True)]
        )


def _origins(panel: Panel) -> tuple[Floats, int]:
    """The times from which all series are forecast, and for how many steps."""
    time = np.arange(np.floor(panel.first_time.min()), np.floor(panel.last_time.max()) + 1)
    axis = Panel(np.array([0, len(time)]), time, *np.empty((2, len(time), 0)))
    horizon = min(_LONGEST_LEAD, len(time) // 4 + 1)
    n_held_out = np.array([np.clip(len(time) // 2, 1, 2 * _N_FOLDS * horizon)])
    folds = rolling_origins(
        axis, np.zeros(1, np.int64), n_held_out, _N_FOLDS, horizon, 1, horizon - 1
    )
    return time[folds.cuts - 1], horizon


def _moved(model: Model, panel: Panel, previous: Ints) -> Model:
    """With the same weights, for series that are cut from those at `previous`, or new at -1."""
    return model.updated(
        panel, Changes(previous, np.where(previous < 0, -np.inf, panel.last_time), panel)
    )


class _Forecasts:
    """Of each series from each origin, as arrays of shape (n_series, n_origins * horizon, ...)."""

    def __init__(
        self, model: Model, panel: Panel, previous: Ints, origins: Floats, horizon: int
    ) -> None:
        series, fold = np.divmod(np.arange(panel.n_series * len(origins)), len(origins))
        cuts, stops = (rows_up_to(panel, series, origins[fold] + lead) for lead in (0, horizon))
        starts = np.maximum(cuts - _MOST_ROWS_BEFORE, panel.bounds[series])
        n_seen = np.append(0, np.cumsum(~np.isnan(panel.y).any(axis=1)))
        used = np.flatnonzero((n_seen[cuts] - n_seen[starts] >= _FEWEST_OBSERVED) & (stops > cuts))
        folds = Folds(series[used], starts[used], cuts[used], stops[used])
        self._before = folds.before(panel)
        self._after = after = panel.stretches(folds.cuts, folds.stops - folds.cuts)
        self._query = Panel(after.bounds, after.time, after.y[:, :0], after.X, static=after.static)
        self._model = _moved(model, self._before, previous[folds.series]) if len(used) else None
        lead = np.ceil(after.time - after.by_row(origins[fold[used]])).astype(np.int64)
        self._cells = after.by_row(used) * horizon + lead - 1
        self._shape = panel.n_series, len(origins) * horizon, panel.y.shape[1]

    def actual(self) -> Floats:
        return self._table(self._after.y)

    def points(self, usual: bool = False) -> Floats:
        query = replace(self._query, X=self._query.X * np.nan) if usual else self._query
        return self._table(self._model.predict(self._before, query) if self._model else np.nan)

    def band(self) -> Floats:
        """One deviation below and above, along a first axis."""
        ends = np.full((2, *self._after.y.shape), np.nan)
        if self._model:
            scores = np.broadcast_to([[[-1.2816]], [[1.2816]]], ends.shape)
            ends = self._model.predictive(self._before, self._query).values(scores)
        return np.stack([self._table(end) for end in ends])

    def _table(self, values: Floats | float) -> Floats:
        table = np.full(self._shape, np.nan)
        table.reshape(-1, self._shape[2])[self._cells] = values
        return table
