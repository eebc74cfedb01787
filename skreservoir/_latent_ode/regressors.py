"""The regressors of the structural model: relative to their series, and with their lags."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from skreservoir._data.columns import Columns
from skreservoir._data.panel import Panel
from skreservoir._features.covariates import Encoding
from skreservoir._jit import kernel
from skreservoir._saving.records import record
from skreservoir._typing import Floats, Ints

_SLOW_LAGS = (3.0, 9.0, 27.0)
"""Multiples of the longest plain lag. Decays this close add up to any in between."""


@record("ode_regressors")
class Regressors:
    """The columns are the features, their plain lags, and the slow lags of those that are numbers.

    Every row of a history drives the lags, whether or not it has an observation.
    """

    encoding: Encoding
    seasons: tuple[float, ...]

    @classmethod
    def fit(cls, history: Panel, columns: Columns, seasons: tuple[float, ...]) -> Regressors:
        return cls(Encoding.fit(_all_counted(history), columns), seasons)

    @property
    def n_features(self) -> int:
        return len(self.encoding.source)

    @property
    def n_plain(self) -> int:
        """The columns before the slow lags."""
        return self.n_features * (1 + len(_lags(self.seasons)))

    def columns(self, history: Panel, query: Panel) -> tuple[Floats, Floats]:
        """For the rows of each."""
        if not self.n_features:
            return history.X[:, :0], query.X[:, :0]
        means = self.encoding.means(_all_counted(history))
        known, query = (self._relative(means, each) for each in (history, query))
        return self._with_lags(known, known), self._with_lags(known, query)

    def changes(self, history: Panel, query: Panel, others: list[Panel]) -> Iterator[Floats]:
        """How the query's columns differ in `others` like it. Lags are linear, so need no past."""
        means, nothing = self.encoding.means(_all_counted(history)), query.recent(0)
        own = self._relative(means, query).X
        for other in others:
            change = replace(query, X=self._relative(means, other).X - own)
            yield self._with_lags(replace(nothing, X=own[:0]), change)

    def _relative(self, means: Floats, rows: Panel) -> Panel:
        return replace(rows, X=self.encoding.relative_to(rows.by_row(means), rows.X))

    def _with_lags(self, known: Panel, rows: Panel) -> Floats:
        past, now = (replace(p, X=p.X[:, np.isnan(self.encoding.category)]) for p in (known, rows))
        longest = _lags(self.seasons)[-1]
        # Averaging shrinks a column by the root of its time, which must not shrink its prior.
        slow = [np.sqrt(k) * _lag_states(past, now, k * longest) for k in _SLOW_LAGS]
        return np.hstack([with_lags(known, rows, self.seasons).X, *slow])


def _all_counted(history: Panel) -> Panel:
    """With an observation in each row that has any value, so that the encoding counts it."""
    is_blank = np.isnan(history.y).all(axis=1) & np.isnan(history.X).all(axis=1)
    return replace(history, y=np.where(is_blank, np.nan, 0.0)[:, None])


def with_lags(known: Panel, rows: Panel, seasons: tuple[float, ...]) -> Panel:
    """`rows` with further regressors: states ``dx/dt = (u - x) / lag`` that remember the first."""
    if not rows.X.shape[1]:
        return rows
    states = (_lag_states(known, rows, lag) for lag in _lags(seasons))
    return replace(rows, X=np.hstack([rows.X, *states]))


def _lags(seasons: tuple[float, ...]) -> tuple[float, ...]:
    day = seasons[0] if seasons else 0
    return (day / 10, day) if 20 < day < 300 else (2.0,)


def _lag_states(known: Panel, rows: Panel, lag: float) -> Floats:
    arrays = known.bounds, known.time, known.X, rows.bounds, rows.time, rows.X
    return _lagged(*(np.array(array, order="C") for array in arrays), lag)


@kernel()
def _lagged(
    known_bounds: Ints,
    known_time: Floats,
    known: Floats,
    bounds: Ints,
    time: Floats,
    asked: Floats,
    lag: float,
) -> Floats:
    """A row's regressors act for the step that it ends, and between rows they are average."""
    out = np.empty(asked.shape)
    for s in range(len(bounds) - 1):
        state, now, i, t = np.zeros(asked.shape[1]), -np.inf, known_bounds[s], bounds[s]
        while t < bounds[s + 1]:
            is_known = i < known_bounds[s + 1] and known_time[i] <= time[t]
            gap = (known_time[i] if is_known else time[t]) - now
            now = known_time[i] if is_known else time[t]
            kept, gained = np.exp(-gap / lag), 1 - np.exp(-min(gap, 1.0) / lag)
            for j in range(len(state)):
                state[j] = kept * state[j] + gained * (known[i, j] if is_known else asked[t, j])
                out[t, j] = state[j]
            i, t = (i + 1, t) if is_known else (i, t + 1)
    return out
