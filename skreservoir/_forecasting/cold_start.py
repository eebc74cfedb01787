"""Series and targets with no observation yet, which are forecast from the series most like them."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from skreservoir._data.history import Changes, History
from skreservoir._data.panel import Panel
from skreservoir._data.selection import spaced
from skreservoir._forecasting.model import Model
from skreservoir._typing import Bools, Floats, Ints

_FEWEST_DONORS, _MOST_DONORS = 3, 30
# Before any donor is seen, a new series may well be a third, or three times, their size.
_PRIOR_SPREAD = 0.7


def observed_only(history: History, *queries: Panel) -> tuple[Panel, ...]:
    """The modelled panel and `queries`, with only the series that a model is shown."""
    panels, is_shown = (history.modelled, *queries), history.is_started
    return panels if is_shown.all() else tuple(p.select(np.flatnonzero(is_shown)) for p in panels)


def changes_to_observed(before: History, after: History, changes: Changes) -> Changes:
    """`changes` between the panels that `observed_only` gives."""
    was_shown, is_shown = before.is_started, after.is_started
    positions = np.append(np.where(was_shown, np.cumsum(was_shown) - 1, -1), -1)
    previous = positions[changes.previous[is_shown]]
    return Changes(
        previous,
        np.where(previous < 0, -np.inf, changes.end[is_shown]),
        changes.rows.select(np.flatnonzero(is_shown)),
    )


@dataclass(frozen=True)
class ColdStart:
    """The rows of a query that lack `target`, and their forecast from donors.

    `spread` is the deviation of a new series' level from `points`: of its logarithm, where
    `in_logs`. The donors' own errors come on top of that.
    """

    target: int
    rows: Ints
    points: Floats
    spread: Floats
    in_logs: Bools

    def values(self, scores: Floats) -> Floats:
        moves = self.spread * scores
        return np.where(
            self.in_logs, self.points * np.exp(moves * self.in_logs), self.points + moves
        )


def cold_starts(model: Model, history: History, query: Panel) -> list[ColdStart]:
    starts = []
    for target, observed in enumerate(history.observed.T):
        if len(series := np.flatnonzero(~observed & (query.lengths > 0))):
            donors = [_donors(history, int(one), np.flatnonzero(observed)) for one in series]
            starts.append(_borrowed(model, history, query, target, series, donors))
    return starts


def _donors(history: History, series: int, candidates: Ints) -> Ints:
    """The series that share the most categories, and lie nearest in the static numbers."""
    static, distance = history.modelled.static, np.zeros(len(candidates))
    for values, column in zip(static.T, history.columns.static, strict=True):
        gaps = np.abs(values[candidates] - values[series])
        if not np.isnan(gaps).all():
            unit = 1.0 if column.categories is not None else 2 * np.nanstd(values) or 1.0
            distance += np.fmin(gaps / unit, 1)
    nearest = candidates[distance <= np.sort(distance)[:_FEWEST_DONORS][-1]]
    return nearest[spaced(len(nearest), _MOST_DONORS)]


def _borrowed(
    model: Model, history: History, query: Panel, target: int, series: Ints, donors: list[Ints]
) -> ColdStart:
    """Each donor is asked once for a time, with its regressors unknown."""
    rows = [np.arange(*query.bounds[one : one + 2]) for one in series]
    pairs = [np.add.outer(d, 1j * query.time[r]) for d, r in zip(donors, rows, strict=True)]
    distinct = np.unique(np.concatenate(pairs, axis=None))
    X = np.full((len(distinct), query.X.shape[1]), np.nan)
    asked = Panel.of_rows(distinct.real, query.n_series, distinct.imag.copy(), X[:, :0], X)
    panels = observed_only(history, replace(asked, static=query.static))
    points = model.predict(*panels)[:, target]
    one_deviation = np.broadcast_to(
        [[[-1.0]], [[1.0]]], (2, len(distinct), history.observed.shape[1])
    )
    noise = np.diff(model.predictive(*panels).values(one_deviation)[..., target], axis=0)[0] / 2

    parts = []
    for pair in pairs:
        forecasts, errors = (values[np.searchsorted(distinct, pair)] for values in (points, noise))
        center, in_logs = np.median(forecasts, axis=0), (forecasts > 0).all(axis=0)
        size = np.where(in_logs, 1, np.abs(forecasts).mean(axis=0))
        ratios = np.where(in_logs, forecasts, 1)
        levels, errors = np.where(in_logs, np.log(ratios), forecasts), errors / ratios
        between = levels.var(axis=0) * (len(pair) + 1) + (_PRIOR_SPREAD * size) ** 2
        within = np.median(np.where(in_logs, np.log1p(errors), errors), axis=0) ** 2
        parts.append((center, np.sqrt(between / len(pair) + within), in_logs))
    return ColdStart(target, np.concatenate(rows), *map(np.concatenate, zip(*parts, strict=True)))
