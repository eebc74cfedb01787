"""Series and targets with no observation yet, which are forecast from the series most like them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.stats import rankdata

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
            donors = list(_donors(history, target, series, np.flatnonzero(observed)))
            starts.append(_borrowed(model, history, query, target, series, donors))
    return starts


def _donors(history: History, target: int, series: Ints, candidates: Ints) -> Iterator[Ints]:
    """For each series, the candidates that lie nearest in the static columns that set a level."""
    panel = history.modelled
    # Ranks serve levels of any sign and size, and no giant series decides the weights.
    levels = rankdata(panel.mean(panel.y[:, target])[candidates])
    is_number = np.array([column.categories is None for column in history.columns.static], bool)
    static = panel.static if len(is_number) else np.empty((panel.n_series, 0))
    known = static[candidates]
    spread = np.ma.masked_invalid(known).std(axis=0).filled(0)
    units = np.where(is_number & (spread > 0), 2 * spread, 1)
    weights: dict[bytes, Floats] = {}
    for own in static[series]:
        gaps = np.fmin(np.abs(known - own) / units, 1)
        # A new store's own key says nothing, and must not take the credit from its format.
        usable = (gaps < 1).any(axis=0) | (is_number & ~np.isnan(own))
        if (key := usable.tobytes()) not in weights:
            weights[key] = _explained_shares(levels, known, is_number, usable)
        distance = gaps @ weights[key]
        closest = np.sort(distance)[:_FEWEST_DONORS]
        # One more donor only averages away what is unexplained, so it may not differ by more.
        unexplained = max(1 - weights[key].sum(), 0)
        nearest = candidates[distance <= min(closest[-1], closest[0] + unexplained)]
        yield nearest[spaced(len(nearest), _MOST_DONORS)]


def _explained_shares(levels: Floats, static: Floats, is_number: Bools, usable: Bools) -> Floats:
    """The share of the levels' variance that each column explains, beyond the better columns."""
    groups = {}
    for i in np.flatnonzero(usable).tolist():
        distinct, codes = np.unique(static[:, i], return_inverse=True)
        n_bins = int(np.ceil(np.sqrt(len(levels)))) if is_number[i] else len(distinct)
        groups[i] = codes * n_bins // len(distinct)
    shares, rest = np.zeros(len(usable)), levels - levels.mean()
    while groups and rest.any():
        best = min(groups, key=lambda i: _left_out_error(rest, groups[i]))
        codes = groups.pop(best)
        gain = 1 - _left_out_error(rest, codes) / _left_out_error(rest, 0 * codes)
        if gain <= 0:
            break
        shares[best] = gain * (1 - shares.sum())
        rest = rest - np.bincount(codes, rest)[codes] / np.bincount(codes)[codes]
    return shares


def _left_out_error(values: Floats, groups: Ints) -> float:
    """Of each centred value from the mean of the others in its group, or else of all others."""
    others = np.bincount(groups)[groups] - 1
    sums = np.where(others, np.bincount(groups, values)[groups], 0) - values
    return float(np.sum((values - sums / np.where(others, others, len(values) - 1)) ** 2))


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
