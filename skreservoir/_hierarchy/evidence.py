"""What a rolling-origin backtest of items and totals shows: weights, and shared errors."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.sparse import vstack
from scipy.special import ndtri

from skreservoir._data.history import Changes
from skreservoir._data.panel import Panel
from skreservoir._data.selection import rows_up_to, spaced
from skreservoir._forecasting.backtest import Folds, independent_forecasts, rolling_origins
from skreservoir._forecasting.base import BaseForecaster
from skreservoir._forecasting.combination import earned_weight
from skreservoir._forecasting.model import Model
from skreservoir._forecasting.paths import Shocks
from skreservoir._hierarchy.dependence import shared_variances
from skreservoir._hierarchy.reconciliation import limited, sizes_of, variances_of
from skreservoir._hierarchy.structure import Hierarchy, indicator
from skreservoir._hierarchy.totals import ratio, totals_history
from skreservoir._typing import Floats, Ints

# A short history leaves the items' forecasts noisy, and its backtest can show neither that totals
# help nor that items err together. So both are assumed, by half as much after this many steps.
# On validation panels, 0.4 for the weight gained up to 6% at a level but lost up to 2%; 0.1 loses
# under 1%. Widening by 0, 0.6 and 1.2 gave a quarterly total a coverage of 64, 79 and 86%.
_STEPS_OF_PRIOR = 50
_PRIOR_WEIGHT, _PRIOR_WIDENING = 0.1, 0.6
# At 1 the totals of two levels could not both be met, and the sweeps would not converge.
_LARGEST_WEIGHT = 0.8
# These bound the work, whatever the size of the panel.
_N_FOLDS, _LONGEST_LEAD = 6, 28
_MOST_ROWS, _MOST_ROWS_BEFORE = 300_000, 4096
_FEWEST_ITEMS, _MOST_ITEMS, _MOST_TOTALS_OF_LEVEL = 40, 256, 12
_FEWEST_OBSERVED = 4
_EVEN_SCORES = ndtri((np.arange(16) + 0.5) / 16)


class Backtest:
    """Forecasts from common origins, of a block of the items if there are many.

    Arrays have a row for each item or total, a column for each fold and lead, and the targets. The
    model's shared weights have seen the outcomes.
    """

    def __init__(self, items: BaseForecaster, totals: BaseForecaster, hierarchy: Hierarchy) -> None:
        history, self._items, self._totals, self._whole = items.history_, items, totals, hierarchy
        started = hierarchy.only(np.flatnonzero(history.is_started[hierarchy.items]))
        lengths = history.modelled.lengths[started.items]
        n_items = _MOST_ROWS // (_N_FOLDS * np.minimum(lengths, _MOST_ROWS_BEFORE).mean())
        self._block = started.block(int(np.clip(n_items, _FEWEST_ITEMS, _MOST_ITEMS)))
        self.has_all_items = len(self._block.items) == len(started.items)
        self._doubt = _STEPS_OF_PRIOR / (_STEPS_OF_PRIOR + float(np.median(lengths)))

        self._panel = history.modelled.select(self._block.items)
        self._shown = np.cumsum(history.is_started)[self._block.items] - 1
        self._origins, self._horizon = _origins(self._panel)
        self._bounds = items.bounds_[:, self._block.items, None]
        self._own = _Forecasts(items.model_, self._panel, self._shown, self._origins, self._horizon)
        self._points = np.clip(self._own.points(), *self._bounds)
        errors = self._own.actual() - self._points
        self._errors, self._is_scored = np.nan_to_num(errors), np.isfinite(errors)

    def weights(self) -> Floats:
        """Of shape (n_levels, n_targets): what each level earns, or the prior if that is more."""
        block, summing, usual = self._block, self._block.summing, self._points
        if self._panel.X.shape[1]:
            usual = np.clip(self._own.points(usual=True), *self._bounds)
        summed = totals_history(self._items.history_, block, self._items.holidays).modelled
        totals = self._of_totals(summed).points(usual=True)
        traits = sizes_of(self._panel)[:, None], self._bounds[0] >= 0
        variances = variances_of(usual, *traits)
        moved = variances_of(self._points, *traits) * self._is_scored

        # A weight is judged by its effect on all levels and on the items, which count alike.
        n_items = len(block.items)
        parts = map(indicator, [*block.groups, np.arange(n_items)])
        judged = vstack([part[np.arange(n_items) % part.shape[0]] for part in parts])
        weights = np.zeros((len(block.levels), usual.shape[2]))
        n_horizons = 1 + np.ptp(self._origins) / self._horizon
        for target in range(weights.shape[1]):
            sums = summing @ variances[..., target]
            gaps = limited(totals[..., target] - summing @ np.nan_to_num(usual[..., target]), sums)
            # A total stands for all its items, so it says nothing where some have no forecast.
            gaps = ratio(gaps, sums) * (summing @ np.isnan(usual[..., target]) == 0)
            errors = judged @ self._errors[..., target]
            typical = np.abs(errors).mean(axis=1, keepdims=True)
            errors = ratio(errors, typical)
            for level, groups in enumerate(block.groups):
                own = gaps[block.level_of_total == level]
                change = ratio(judged @ (own[groups] * moved[..., target]), typical)
                worth = independent_forecasts(n_horizons, len(own))
                weights[level, target] = earned_weight(errors, change, worth)
                errors -= weights[level, target] * change
        return np.clip(weights, _PRIOR_WEIGHT * self._doubt, _LARGEST_WEIGHT)

    def shares(self) -> Floats:
        """Of shape (n_levels, n_targets), for `SharedShocks`."""
        spreads = np.where(self._is_scored, self._own.spreads(self._bounds), 0)
        if self.has_all_items:
            hierarchy, panel = self._block, self._panel
            errors = (hierarchy.summing @ self._errors.reshape(len(spreads), -1)).reshape(
                -1, *spreads.shape[1:]
            )
            model = _moved(self._items.model_, panel, self._shown)
            loadings = Shocks.of(model, panel, panel, 0, np.random.default_rng(0)).loadings
        else:
            hierarchy, (errors, spreads) = self._whole, self._of_whole(spreads)
            loadings = np.empty((len(spreads), spreads.shape[2], 0))
        least = _PRIOR_WIDENING * self._doubt
        return np.column_stack(
            [
                shared_variances(hierarchy, errors[..., i], spreads[..., i], loadings[:, i], least)
                for i in range(spreads.shape[2])
            ]
        )

    def _of_whole(self, spreads: Floats) -> tuple[Floats, Floats]:
        """The errors of some real totals, and a spread for every item in the same units.

        A correlation too slight for a block to show can still rule a total of thousands. An item's
        spread is its usual change over a season, times the block's ratio of the two.
        """
        whole, history = self._whole, self._items.history_
        lag = round(min(self._items.season_lengths_, default=1))
        changes = _usual_changes(history.modelled, lag)
        scale = ratio(
            spreads.sum(axis=0), np.sum(changes[self._block.items, None] * self._is_scored, axis=0)
        )
        levels = [np.flatnonzero(whole.level_of_total == i) for i in range(len(whole.levels))]
        some = np.concatenate([each[spaced(len(each), _MOST_TOTALS_OF_LEVEL)] for each in levels])
        forecasts = self._of_totals(self._totals.history_.modelled.select(some))
        errors = np.full((whole.n_totals, *spreads.shape[1:]), np.nan)
        errors[some] = ratio(forecasts.actual() - forecasts.points(), scale)
        return errors, changes[whole.items, None]

    def _of_totals(self, panel: Panel) -> _Forecasts:
        new = np.full(panel.n_series, -1)
        return _Forecasts(self._totals.model_, panel, new, self._origins, self._horizon)


def _usual_changes(panel: Panel, lag: int) -> Floats:
    """The root mean square of each series' recent changes over `lag` rows."""
    recent = panel.recent(lag + _N_FOLDS * _LONGEST_LEAD)
    changes = recent.y - np.roll(recent.y, lag, axis=0)
    changes[recent.row_numbers < lag] = np.nan
    return np.sqrt(recent.mean(changes**2))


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

    def spreads(self, bounds: Floats) -> Floats:
        """Standard deviations, without the far tails."""
        values = np.full((len(_EVEN_SCORES), *self._after.y.shape), np.nan)
        if self._model:
            scores = np.broadcast_to(_EVEN_SCORES[:, None, None], values.shape)
            values = self._model.predictive(self._before, self._query).values(scores)
        values = np.clip([self._table(each) for each in values], *bounds)
        return np.asarray(values.std(axis=0) / _EVEN_SCORES.std())

    def _table(self, values: Floats | float) -> Floats:
        table = np.full(self._shape, np.nan)
        table.reshape(-1, self._shape[2])[self._cells] = values
        return table
