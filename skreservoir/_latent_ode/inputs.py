"""From a history to the rows that a latent ODE learns from, less closures and outliers."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from skreservoir._data.panel import Panel
from skreservoir._data.selection import kept, observed, recent_sample
from skreservoir._features.covariates import Encoding
from skreservoir._features.events import Events
from skreservoir._features.outliers import has_rare_value, without_outliers
from skreservoir._features.preparation import Preparation, Prepared
from skreservoir._forecasting.model import Context
from skreservoir._latent_ode.batching import CONTEXT_ROWS, interleaved
from skreservoir._latent_ode.regressors import Regressors, with_lags
from skreservoir._saving.records import record
from skreservoir._typing import Floats

_MOST_ROWS = 100_000


@record("ode_inputs")
class Inputs:
    """There is a preparation for each target, or none if events and closures do not apply.

    Only the structural model has `regressors`.
    """

    encoding: Encoding
    seasons: tuple[float, ...]
    preparations: tuple[Preparation, ...]
    regressors: Regressors | None

    @classmethod
    def fit(cls, history: Panel, context: Context, has_forcing: bool) -> Inputs:
        blank, calendar = context.preparation(history), context.calendar
        # Off a calendar, a zero is a measurement like any other.
        has_calendar = has_forcing and calendar.has_regular_dates
        targets = range(history.y.shape[1] * has_calendar)
        samples = (recent_sample(observed(history, i), CONTEXT_ROWS, _MOST_ROWS) for i in targets)
        preparations = tuple(blank.fitted(sample).preparation for sample in samples)
        seasons = context.season_lengths
        regressors = Regressors.fit(history, context.columns, seasons) if has_forcing else None
        return cls(blank.encoding, seasons, preparations, regressors)

    @property
    def events(self) -> tuple[Events, ...]:
        return tuple(each.events for each in self.preparations if len(each.events.groups))

    def known(self, history: Panel) -> Panel:
        """With standardised regressors. A row with no observation counts as absent."""
        return observed(self._usual(history))

    def rows(self, history: Panel, query: Panel | None = None) -> tuple[Panel, Panel]:
        """The known rows and the query, with the columns that the dynamics read."""
        query = kept(history, np.zeros(len(history.time), bool)) if query is None else query
        if self.regressors is None:
            known, query = self.known(history), self.encoding.dense(query)
            return with_lags(known, known, self.seasons), with_lags(known, query, self.seasons)
        X, asked = self.regressors.columns(history, query)
        known = observed(replace(self._usual(history), X=X, past=history.past))
        return known, replace(query, X=asked)

    def _usual(self, history: Panel) -> Panel:
        rows = replace(self.encoding.dense(history), static=history.static)
        explained = has_rare_value(rows.X)
        for events in self.events:
            explained |= events.at(history).keys >= 0
        for target, _, prepared in self._with_zeros(history):
            y = rows.y.copy()
            y[~np.isnan(y[:, target]), target] = prepared.opened.y[:, 0]
            rows = replace(rows, y=y)
        return without_outliers(rows, self.seasons, explained)

    def closed(self, history: Panel, query: Panel) -> Floats:
        """The probability that each target is closed at each row of the query."""
        return self.closed_if(history, query, [(query.X, True)])[0]

    def closed_if(
        self, history: Panel, query: Panel, variants: list[tuple[Floats, bool]]
    ) -> Floats:
        """The same for each of some regressors, with or without events."""
        chance = np.zeros((len(variants), len(query.time), history.y.shape[1]))
        for target, series, prepared in self._with_zeros(history):
            rows, asked = interleaved(prepared.panel, query.select(np.flatnonzero(series)))
            prepared, some = replace(prepared, panel=rows), query.by_row(series)
            for own, (X, with_events) in zip(chance, variants, strict=True):
                own[some, target] = prepared.closed_if(asked, X[some], with_events)
        return chance

    def _with_zeros(self, history: Panel) -> list[tuple[int, np.ndarray, Prepared]]:
        """Each target that has a zero, which series observe it, and their observed rows."""
        found = []
        for target, preparation in enumerate(self.preparations):
            if (history.y[:, target] == 0).any():
                rows = observed(history, target)
                some = rows.select(np.flatnonzero(rows.lengths))
                found.append((target, rows.lengths > 0, Prepared(preparation, some)))
        return found
