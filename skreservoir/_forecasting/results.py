"""Points, quantiles and paths for a query, from any model: complete, and within bounds."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from skreservoir._data.history import History
from skreservoir._data.limits import check_size
from skreservoir._data.panel import Panel
from skreservoir._forecasting.cold_start import cold_starts, observed_only
from skreservoir._forecasting.components import Components, Scenarios, components_of, named_parts
from skreservoir._forecasting.model import Model, Predictive, is_population
from skreservoir._forecasting.paths import Shocks
from skreservoir._typing import Bools, Floats


@dataclass(frozen=True)
class Results:
    """Each result has the shape (n_rows, n_targets), and then any axis of its own."""

    model: Model
    history: History
    bounds: Floats
    query: Panel

    def points(self) -> Floats:
        values = self._empty(1)
        if self.is_shown.any():
            values[0, self.is_shown] = self.model.predict(*self.panels)
        return self._completed(values, np.zeros(values.shape))[..., 0]

    def quantiles(self, levels: Floats) -> Floats:
        values = self._empty(len(levels))
        scores = np.broadcast_to(ndtri(levels)[:, None, None], values.shape)
        if self.is_shown.any():
            predictive = self.model.predictive(*self.panels)
            values[:, self.is_shown] = predictive.values(scores[:, : self.is_shown.sum()])
        return self._completed(values, scores)

    def paths(
        self,
        n_paths: int,
        rng: np.random.Generator,
        scores: Callable[["Results", Predictive, np.random.Generator], Floats] | None = None,
    ) -> Floats:
        """`scores` may draw the standard normal paths in the model's place."""
        values, (rng, for_new) = self._empty(n_paths), rng.spawn(2)
        if self.is_shown.any():
            predictive = self.model.predictive(*self.panels)
            if scores is None:
                normal = predictive.scores(Shocks.of(self.model, *self.panels, n_paths, rng))
            else:
                normal = scores(self, predictive, rng)
            values[:, self.is_shown] = predictive.values(normal)
        if self.history.observed.all():
            return self._completed(values, values)
        # What is unknown about a new series is mostly its level, which lasts.
        n_targets = values.shape[2]
        unrelated = np.zeros((self.query.n_series, n_targets, 0)), np.eye(n_targets)
        return self._completed(values, Shocks(self.query, *unrelated, n_paths, for_new).by_series())

    def parts(self, seasons: tuple[float, ...]) -> dict[str, Floats]:
        """Of the points, for a query of next steps. Moving averages find the short `seasons`."""
        scenarios = Scenarios.of(self.history, self.query, seasons)
        longer = replace(self, query=scenarios.extended(self.history, self.query))
        components = longer._components(scenarios)
        return named_parts(components, longer.query, scenarios, self.history.columns)

    def _components(self, scenarios: Scenarios) -> Components:
        """A series with no observation has only the level and the seasons of its donors."""
        past = self.history.panel.past
        found = Components(self._empty(2 + past.shape[1] + len(scenarios.keeps))[:, :0])
        if self.is_shown.any():
            shown = np.flatnonzero(self.history.is_started | is_population(self.model))
            found = components_of(self.model, *self.panels, scenarios.select(shown))
        stages = self._empty(len(found.stages))
        stages[:, self.is_shown] = found.stages
        stages = np.moveaxis(self._completed(stages, np.zeros(stages.shape)), -1, 0)
        if found.level is None:
            return replace(found, stages=stages)
        level = np.full(stages.shape[1:], np.nan)
        level[self.is_shown] = found.level
        level[~self.query.by_row(self.history.observed)] = np.nan
        return replace(found, stages=stages, level=level)

    @cached_property
    def panels(self) -> tuple[Panel, Panel]:
        if is_population(self.model):
            return self.history.modelled, self.query
        history, query = observed_only(self.history, self.query)
        return history, query

    @cached_property
    def is_shown(self) -> Bools:
        return self.query.by_row(self.history.is_started | is_population(self.model))

    def _empty(self, n: int) -> Floats:
        shape = n, len(self.query.time), self.history.targets.n_targets
        check_size(n * shape[1] * shape[2], "This forecast")
        return np.empty(shape)

    def _completed(self, values: Floats, scores: Floats) -> Floats:
        starts = (
            [] if is_population(self.model) else cold_starts(self.model, self.history, self.query)
        )
        for start in starts:
            values[:, start.rows, start.target] = start.values(scores[:, start.rows, start.target])
        return np.moveaxis(np.clip(values, *self.bounds[:, self.query.series], out=values), 0, -1)
