"""Trace minimisation with a diagonal covariance, in time and memory linear in the items.

With the items' forecasts b, the totals' forecasts t and the summing matrix A, the items become

    b + V A' (A V A' + U)^-1 (t - A b),    V = diag(v),    U = diag(A v (1 - w) / w).

This is MinT for errors with the variances V and U. An item's v is its forecast, as for counts. The
weight w of a level is the share of a gap that its totals would close if there were no other level.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from skreservoir._data.history import History
from skreservoir._data.panel import Panel, batches, bounds_of
from skreservoir._forecasting.base import BaseForecaster
from skreservoir._hierarchy.structure import Hierarchy, indicator
from skreservoir._hierarchy.totals import ratio
from skreservoir._typing import Bools, Floats, Ints

LARGEST_GAP = 0.15
"""A total's forecast counts as at most this share away from the sum of its items'."""

_TOLERANCE, _MOST_SWEEPS = 1e-13, 500
_BATCH_ROWS = 2**21
_ROWS_OF_SIZE = 364


def relative_changes(
    groups: list[Ints], variances: Floats, gaps: list[Floats], weights: Floats
) -> Floats:
    """A' (A V A' + U)^-1 (t - A b) for each column, given the `gaps` t - A b of each level.

    The totals of one level share no item, so Gauss-Seidel solves for a whole level at a time.
    """
    summing = [indicator(each) for each in groups]
    sums = [matrix @ variances for matrix in summing]
    multipliers, changes = [np.zeros(gap.shape) for gap in gaps], np.zeros(variances.shape)
    for _ in range(_MOST_SWEEPS):
        largest = 0.0
        for i, weight in enumerate(weights):
            left = ratio(gaps[i] - summing[i] @ (variances * changes), sums[i])
            step = weight * left - (1 - weight) * multipliers[i]
            multipliers[i] += step
            changes += step[groups[i]]
            largest = max(largest, np.abs(step).max())
        if largest < _TOLERANCE:
            break
    return changes


def limited(gaps: Floats, variances: Floats) -> Floats:
    """A wide gap means that one model has missed a closure or a jump, and not that both err."""
    return np.clip(np.nan_to_num(gaps), -LARGEST_GAP * variances, LARGEST_GAP * variances)


def variances_of(points: Floats, sizes: Floats, is_floored: Bools) -> Floats:
    """Up to a factor. A series that may be negative has its usual size, unless it is closed."""
    return np.nan_to_num(np.where(is_floored | (points == 0), points, sizes + 0 * points))


def sizes_of(panel: Panel) -> Floats:
    recent = panel.recent(_ROWS_OF_SIZE)
    return recent.mean(np.abs(recent.y))


def on_grid(history: History, series: Ints, times: Floats) -> Panel:
    """A query of the sorted `series` at all of `times`, with unknown regressors."""
    panel, lengths = history.modelled, np.zeros(history.panel.n_series, np.int64)
    lengths[series] = len(times)
    X = np.full((lengths.sum(), panel.X.shape[1]), np.nan)
    return Panel(bounds_of(lengths), np.tile(times, len(series)), X[:, :0], X, static=panel.static)


@dataclass(frozen=True)
class Adjustment:
    """What reconciliation does to each row of a query: the same to its point, quantiles and paths.

    All fields have the shape (n_rows, n_targets, 1).
    """

    factor: Floats
    shift: Floats
    low: Floats
    high: Floats

    def __call__(self, values: Floats) -> Floats:
        values *= self.factor
        values += self.shift
        return np.clip(values, self.low, self.high, out=values)

    def take(self, rows: Ints | slice) -> Adjustment:
        return Adjustment(*(values[rows] for values in vars(self).values()))


@dataclass(frozen=True)
class Reconciler:
    """Compares the forecasts of items and totals with all regressors at their usual values.

    So the regressors of one item move no other item, and move its totals by its own lift.
    """

    items: BaseForecaster
    totals: BaseForecaster
    hierarchy: Hierarchy
    weights: Floats

    def adjusted_points(self, query: Panel) -> tuple[Adjustment, Floats]:
        """For any rows of the items' history; and their points before the adjustment."""
        history, hierarchy = self.items.history_, self.hierarchy
        place = np.full(history.panel.n_series, -1)
        place[hierarchy.items] = np.arange(len(hierarchy.items))
        place = query.by_row(place)
        rows = np.flatnonzero((place >= 0) & (query.time > history.panel.last_time.max()))
        times, moment = np.unique(query.time[rows], return_inverse=True)
        low, high = self.items.bounds_
        sizes = sizes_of(history.modelled) if (low < 0).any() else np.zeros(low.shape)

        changes, points = np.zeros((2, len(query.time), low.shape[1]))
        for batch in batches(np.full(len(times), len(hierarchy.items)), _BATCH_ROWS):
            usual = _points(self.items, hierarchy.items, times[batch])
            found = self._changes(usual, times[batch], sizes, low >= 0)
            inside = (moment >= batch.start) & (moment < batch.stop)
            cells = place[rows[inside]], moment[inside] - batch.start
            changes[rows[inside]], points[rows[inside]] = found[cells], usual[cells]
        if query.X.shape[1] or len(rows) < len(query.time):
            points = self.items._points(query)
        low, high, sizes = map(query.by_row, (low, high, sizes))
        factor = np.where(low >= 0, np.maximum(1 + changes, 0), 1)
        shift = np.where((low >= 0) | (points == 0), 0, sizes * changes)
        return Adjustment(*(each[..., None] for each in (factor, shift, low, high))), points

    def _changes(self, points: Floats, times: Floats, sizes: Floats, is_floored: Bools) -> Floats:
        """Of shape (n_items, n_times, n_targets), like `points`."""
        hierarchy, items = self.hierarchy, self.hierarchy.items
        observed = self.items.history_.observed[items, None]
        points = points * observed
        totals = _points(self.totals, np.arange(hierarchy.n_totals), times)
        totals = np.where(self.totals.history_.observed[:, None], totals, np.nan)
        variances = variances_of(points, sizes[items, None], is_floored[items, None])
        changes = np.empty(points.shape)
        for i, weights in enumerate(self.weights.T):
            gaps = totals[..., i] - hierarchy.summing @ points[..., i]
            gaps = limited(gaps, hierarchy.summing @ variances[..., i])
            by_level = [gaps[hierarchy.level_of_total == level] for level in range(len(weights))]
            changes[..., i] = relative_changes(
                hierarchy.groups, variances[..., i], by_level, weights
            )
        return changes * observed


def _points(forecaster: BaseForecaster, series: Ints, times: Floats) -> Floats:
    points = forecaster._points(on_grid(forecaster.history_, series, times))
    return points.reshape(len(series), len(times), -1)
