"""The seasonal random walk: the model behind the seasonal naive forecast."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from skreservoir._data.history import Changes
from skreservoir._data.panel import Panel, bounds_of, ranges
from skreservoir._forecasting.components import Components, Scenarios
from skreservoir._forecasting.paths import Shocks
from skreservoir._jit import kernel
from skreservoir._saving.records import record
from skreservoir._typing import Floats, Ints


@record("seasonal_walk")
class SeasonalWalk:
    """``y[t] = y[t - lag] + noise``, on a history with a row at every step.

    Where no other season has an observation at the same place, the lag is 1.
    """

    lag: int

    def updated(self, history: Panel, changes: Changes) -> Self:
        return self

    def predict(self, history: Panel, query: Panel) -> Floats:
        return _repeated(history, self._sources(history, query)[0])

    def components(self, history: Panel, query: Panel, scenarios: Scenarios) -> Components:
        """The level is the mean of the season that is repeated."""
        lengths = self.lag * np.sign(query.lengths)
        season = replace(
            query, bounds=bounds_of(lengths), time=ranges(history.last_time + 1, lengths)
        )
        level = query.by_row(season.mean(self.predict(history, season)))
        seasons = (float(self.lag),) if self.lag > 1 else ()
        n_stages = len(seasons) + 1 + history.past.shape[1] + len(scenarios.keeps)
        return Components(np.array([level, *[self.predict(history, query)] * n_stages]), seasons)

    def predictive(self, history: Panel, query: Panel) -> WalkPredictive:
        sources, is_seasonal = self._sources(history, query)
        points = _repeated(history, sources)
        steps = np.abs(query.time[:, None] - history.time[sources])
        n_moves = np.maximum(np.where(is_seasonal, steps / self.lag, steps), 1)

        asked = np.flatnonzero(query.lengths)
        seasonal = _variances(history.bounds, history.y, asked, self.lag)
        variances = query.by_row(seasonal)
        if not is_seasonal.all() or np.isnan(variances).any():
            stepwise = query.by_row(_variances(history.bounds, history.y, asked, 1))
            variances = np.where(np.isnan(variances), self.lag * stepwise, variances)
            variances = np.where(is_seasonal, variances, stepwise)
            # A lone observation says nothing of the noise, which may be as large as itself.
            variances = np.where(np.isnan(variances), np.where(points, points**2, 1), variances)
        walks = 2 * sources + is_seasonal
        return WalkPredictive(points, np.sqrt(n_moves * variances), walks, n_moves)

    def _sources(self, history: Panel, query: Panel) -> tuple[Ints, np.ndarray]:
        """The row whose value is repeated, and whether it lies whole seasons away."""
        places = (query.time - query.by_row(history.first_time)).astype(np.int64)
        arrays = history.bounds, history.y, query.bounds, places
        sources = _nearest(*arrays, self.lag)
        is_seasonal = sources >= 0
        if not is_seasonal.all():
            sources = np.where(is_seasonal, sources, _nearest(*arrays, 1))
            # What is left is the only observation of its series, or a target with none.
            own = query.by_row(history.bounds[:-1]) + places.clip(
                0, query.by_row(history.lengths - 1)
            )
            sources = np.where(sources >= 0, sources, own[:, None])
        return sources, is_seasonal


@dataclass(frozen=True)
class WalkPredictive:
    """Normal errors. All arrays have the shape (n_rows, n_targets).

    Rows with the same number in `walks` go on from one observation, by `n_moves` equal moves.
    """

    points: Floats
    deviations: Floats
    walks: Ints
    n_moves: Floats

    def values(self, scores: Floats) -> Floats:
        return self.points + self.deviations * scores

    def scores(self, shocks: Shocks) -> Floats:
        draws = np.ascontiguousarray(np.moveaxis(shocks.by_row(), 0, -1))
        _accumulate(draws, np.argsort(self.walks, axis=0, kind="stable"), self.walks, self.n_moves)
        return np.moveaxis(draws, -1, 0)


def _repeated(history: Panel, sources: Ints) -> Floats:
    return np.take_along_axis(history.y, sources, axis=0)


@kernel()
def _nearest(bounds: Ints, y: Floats, query_bounds: Ints, places: Ints, lag: int) -> Ints:
    """The last observed row a multiple of `lag` before each place, else the first after, or -1.

    `places` count from the first row of their series, and rise within it.
    """
    sources = np.full((len(places), y.shape[1]), -1)
    for series in range(len(bounds) - 1):
        if query_bounds[series] == query_bounds[series + 1]:
            continue
        start, n_rows = bounds[series], bounds[series + 1] - bounds[series]
        for target in range(y.shape[1]):
            values = y[start : start + n_rows, target]
            # What each phase has found so far, so that a long gap is crossed only once.
            found = np.full((3, min(lag, n_rows)), -1)
            searched, earlier, later = found[0], found[1], found[2]
            for row in range(query_bounds[series], query_bounds[series + 1]):
                place, phase = places[row], places[row] % lag
                if phase >= n_rows:
                    continue
                back = top = min(place - lag, n_rows - 1 - (n_rows - 1 - phase) % lag)
                while back > searched[phase] and np.isnan(values[back]):
                    back -= lag
                if back > searched[phase]:
                    earlier[phase] = back
                searched[phase] = max(top, -1)
                if earlier[phase] >= 0:
                    sources[row, target] = start + earlier[phase]
                    continue
                ahead = max(place + lag, phase, later[phase])
                while ahead < n_rows and np.isnan(values[ahead]):
                    ahead += lag
                later[phase] = ahead
                if ahead < n_rows:
                    sources[row, target] = start + ahead
    return sources


@kernel()
def _variances(bounds: Ints, y: Floats, asked: Ints, lag: int) -> Floats:
    """Each series' mean squared move over `lag` steps, or NaN. A gap spans several moves."""
    variances = np.full((len(bounds) - 1, y.shape[1]), np.nan)
    for series in asked:
        for target in range(y.shape[1]):
            values, total, count = y[bounds[series] : bounds[series + 1], target], 0.0, 0
            for phase in range(min(lag, len(values))):
                last, n_moves = np.nan, 0
                for value in values[phase::lag]:
                    n_moves += 1
                    if not np.isnan(value):
                        if not np.isnan(last):
                            total, count = total + (value - last) ** 2 / n_moves, count + 1
                        last, n_moves = value, 0
            if count:
                variances[series, target] = total / count
    return variances


@kernel()
def _accumulate(draws: Floats, order: Ints, walks: Ints, n_moves: Floats) -> None:
    """Sum `draws` of shape (n_rows, n_targets, n_paths) along each walk, to a variance of 1."""
    for target in range(walks.shape[1]):
        for i in range(1, len(walks)):
            before, row = order[i - 1, target], order[i, target]
            if walks[before, target] == walks[row, target]:
                share = n_moves[before, target] / n_moves[row, target]
                kept, fresh = np.sqrt(share), np.sqrt(1 - share)
                for path in range(draws.shape[2]):
                    draws[row, target, path] *= fresh
                    draws[row, target, path] += kept * draws[before, target, path]
