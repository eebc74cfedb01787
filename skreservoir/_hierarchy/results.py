"""Coherent points, quantiles, paths and parts: those of the items, adjusted and then summed."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from skreservoir._data import queries
from skreservoir._data.limits import check_size
from skreservoir._data.selection import rows_up_to
from skreservoir._forecasting.components import usual_values
from skreservoir._forecasting.model import Predictive, is_population
from skreservoir._forecasting.paths import Shocks
from skreservoir._forecasting.results import Results
from skreservoir._hierarchy.dependence import SharedShocks
from skreservoir._hierarchy.reconciliation import Adjustment, Reconciler
from skreservoir._hierarchy.requests import Request
from skreservoir._typing import Floats, Ints

# These bound the memory of the draws, and the time that the quantiles of totals take.
_BATCH_VALUES = 2**23
_DRAWS_OF_ALL_ITEMS, _FEWEST_DRAWS, _MOST_DRAWS = 2**20, 256, 4096


@dataclass(frozen=True)
class CoherentResults:
    """Each result has the shape (n_rows, n_targets), and then any axis of its own."""

    reconciler: Reconciler
    shares: Floats
    keeps_factors: bool
    request: Request

    def points(self) -> Floats:
        adjustment, points = self._adjusted
        return self.request.summed(adjustment(points[..., None].copy()))[..., 0]

    def quantiles(self, levels: Floats) -> Floats:
        """Exact for an item. Those of a total come from draws that are the same in every call."""
        items, adjustment = self.reconciler.items, self._adjusted[0]
        is_item = np.diff(self.request.summing.indptr) == 1
        values = np.empty((len(is_item), self.shares.shape[1], len(levels)))
        if is_item.any():
            used, request = self.request.take(np.flatnonzero(is_item))
            own = items._results(request.query).quantiles(levels)
            values[is_item] = request.summed(adjustment.take(used)(own))
        if not is_item.all():
            used, request = self.request.take(np.flatnonzero(~is_item))
            n_draws = _DRAWS_OF_ALL_ITEMS // len(self.reconciler.hierarchy.items)
            n_draws = int(np.clip(n_draws, _FEWEST_DRAWS, _MOST_DRAWS)) // 2 * 2
            draws = self._sums(request, adjustment.take(used), n_draws, 0, are_paths=False)
            values[~is_item] = np.moveaxis(np.quantile(draws, levels, axis=-1), 0, -1)
        return values

    def paths(self, n_paths: int, seed: int) -> Floats:
        return self._sums(self.request, self._adjusted[0], n_paths, seed, are_paths=True)

    def parts(self) -> dict[str, Floats]:
        """For a request of next steps. Late series are explained from their own last rows."""
        items, query = self.reconciler.items, self.request.query
        history, parts = items.history_, dict[str, Floats]()
        ends = np.where(query.lengths > 0, np.floor(history.panel.last_time), np.nan)
        for end in np.unique(ends[query.lengths > 0]):
            n_steps = int(query.time.max() - end)
            steps = queries.next_steps(history, n_steps, np.flatnonzero(ends == end)).panel
            rows = np.flatnonzero(query.by_row(ends == end))
            places = rows_up_to(steps, query.series[rows], query.time[rows]) - 1
            X = steps.by_row(usual_values(history, steps))
            X[places] = query.X[rows]
            for name, values in items._parts(replace(steps, X=X)).items():
                parts.setdefault(name, np.zeros((len(query.time), values.shape[1])))[rows] = values[
                    places
                ]
        parts = {
            name + "_regressor" if name == "reconciliation" else name: self.request.summed(values)
            for name, values in parts.items()
        }
        return parts | {"reconciliation": self.points() - sum(parts.values())}

    @cached_property
    def _adjusted(self) -> tuple[Adjustment, Floats]:
        return self.reconciler.adjusted_points(self.request.query)

    def _sums(
        self, request: Request, adjustment: Adjustment, n: int, seed: int, are_paths: bool
    ) -> Floats:
        """Of `n` draws. Each series has a stream of its own, so batches change nothing."""
        shape = request.summing.shape[0], self.shares.shape[1], n
        check_size(int(np.prod(shape)), "This forecast")

        def scores(results: Results, predictive: Predictive, rng: np.random.Generator) -> Floats:
            shocks = self._shocks(results, n, rng)
            if are_paths:
                return predictive.scores(shocks)
            # Mirrored pairs take most of the noise out of the middle quantiles.
            half = replace(shocks, n_paths=n // 2).by_series()
            return np.concatenate([half, -half])

        sums = np.zeros(shape)
        for rows, part in request.parts(_BATCH_VALUES // (n * shape[1]) + 1):
            results = self.reconciler.items._results(part.query)
            draws = adjustment.take(rows)(results.paths(n, np.random.default_rng(seed), scores))
            reached = np.flatnonzero(np.diff(part.summing.indptr))
            sums[reached] += replace(part, summing=part.summing[reached]).summed(draws)
        return sums

    def _shocks(self, results: Results, n: int, rng: np.random.Generator) -> SharedShocks:
        history, query = results.panels
        own = Shocks(query, np.empty((history.n_series, 1, 0)), np.eye(1), n, rng)
        if self.keeps_factors or history.y.shape[1] > 1:
            own = Shocks.of(results.model, history, query, n, rng)
        if not self.keeps_factors:
            own = replace(own, loadings=own.loadings[..., :0])
        return SharedShocks(**vars(own), groups=self._groups, shares=self.shares)

    @cached_property
    def _groups(self) -> Ints:
        """For each level, the total of each series that the model is shown."""
        items, hierarchy = self.reconciler.items, self.reconciler.hierarchy
        groups = np.zeros((len(hierarchy.levels), items.history_.panel.n_series), np.int64)
        groups[:, hierarchy.items] = hierarchy.groups
        return groups[:, items.history_.is_started | is_population(items.model_)]
