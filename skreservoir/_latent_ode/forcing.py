"""What is known ahead, and acts on all series alike: regressors and the calendar."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from skreservoir._data.panel import Panel
from skreservoir._features.events import Events
from skreservoir._features.seasons import Seasons
from skreservoir._latent_ode.grid import season_places
from skreservoir._latent_ode.profiles import Profiles
from skreservoir._latent_ode.regressors import Regressors
from skreservoir._saving.records import record
from skreservoir._state_space.structural import SEASON_HARMONICS
from skreservoir._typing import Bools, Floats, Ints

REGRESSORS, SEASON, CALENDAR, EVENTS, REST = range(5)
"""The kinds of terms. Each has a gain in the state, which REST shares with EVENTS."""

BY_DATE = -1.0
"""The `period` of events and of the days of the month."""

_KNOTS = (0.08, 0.3, 0.5, 0.7, 0.92)
_MOST_FEATURES = 400
_MOST_INTERACTIONS = 160
_ROWS_PER_FEATURE = 5
_YEAR_HARMONICS = 32
_WEEK_HARMONICS = 84
_MONTH_HARMONICS = 8
_SHAPE_HARMONICS = 4


class Term(NamedTuple):
    """Features of one `kind`: the columns of ``table[rows]``, times `weight`.

    The effects of columns with the same label in `groups` have one prior variance. `period` is
    that of the long season to which the features belong, or `BY_DATE`.
    """

    kind: int
    table: Floats
    groups: Ints | int = 0
    rows: Ints | slice = slice(None)
    weight: Floats | float = 1.0
    period: float = 0.0


@record("ode_forcing")
class Forcing:
    """Features of the inputs and the date. Richer ones come in as the rows allow.

    Attributes
    ----------
    low, high : ndarray of shape (n_inputs,)
        The range seen in training. Only straight lines continue beyond it.
    curved : ndarray of shape (n_curved,)
        The inputs that get a spline.
    knots : ndarray of shape (n_curved, n_knots)
    n_paired, n_varied : int
        So many leading inputs are multiplied in pairs, and by the features of the static columns.
    trait_groups : ndarray of shape (n_traits,)
        The static column behind each of those features.
    day, year : float
        A short season whose shape depends on the inputs, and a long one. 0 for none.
    year_weight : float
        From 0 to 1, as the rows come to show the year twice.
    is_panel, has_months : bool
    events : tuple of Events
        Those of each target.
    """

    seasons: Seasons
    regressors: Regressors
    low: Floats
    high: Floats
    curved: Ints
    knots: Floats
    n_paired: int
    n_varied: int
    trait_groups: Ints
    day: float
    year: float
    year_weight: float
    is_panel: bool
    has_months: bool
    events: tuple[Events, ...]

    @classmethod
    def of(
        cls,
        rows: Panel,
        regressors: Regressors,
        seasons: Seasons,
        periods: tuple[float, ...],
        events: tuple[Events, ...],
        year_weight: float,
    ) -> Forcing:
        X, n_features = rows.X[:, : regressors.n_plain], regressors.n_features
        budget = min(len(X) // _ROWS_PER_FEATURE, _MOST_FEATURES) - X.shape[1]
        is_number = ~regressors.encoding.is_flag
        varied = [
            j
            for j in range(X.shape[1])
            if is_number[j % n_features] and len(np.unique(X[:, j % n_features])) > 8
        ]
        curved = np.array(varied[: max(budget, 0) // len(_KNOTS)], dtype=np.int64)
        budget -= len(curved) * len(_KNOTS)
        n_paired = n_features if n_features * (n_features - 1) // 2 <= budget else 0
        n_shaped = (X.shape[1] + len(curved) * len(_KNOTS) + 4) * 2 * _SHAPE_HARMONICS
        day = periods[0] if periods and periods[0] > 6 and n_shaped <= budget else 0.0
        year = periods[-1] if len(periods) > 1 and periods[-1] > 8 * periods[-2] else 0.0
        dates = seasons.calendar.month_position(rows.time)
        has_months = (
            dates is not None and np.bincount(dates[0].astype(int), minlength=29)[1:29].min() >= 3
        )
        knots = np.quantile(X[:, curved], _KNOTS, axis=0).T.reshape(len(curved), len(_KNOTS))
        trait_groups = regressors.encoding.described(rows)[1][1:]
        n_varied = min(n_features, _MOST_INTERACTIONS // max(len(trait_groups), 1))
        return cls(
            seasons,
            regressors,
            X.min(axis=0),
            X.max(axis=0),
            curved,
            knots,
            n_paired,
            n_varied * bool(len(trait_groups)),
            trait_groups[: len(trait_groups) * bool(n_varied)],
            day,
            year,
            year_weight,
            rows.n_series > 1,
            bool(has_months),
            events,
        )

    @property
    def kinds(self) -> list[int]:
        """Those that it has terms of."""
        has_dates = self.year or self.has_months or self.week
        has = self.regressors.n_features, self.season, has_dates, self.events
        return [kind for kind in (REGRESSORS, SEASON, CALENDAR, EVENTS) if has[kind]]

    @property
    def season(self) -> int:
        """The rows of the longest short season, if several series share its dates. Otherwise 0."""
        is_shared = self.is_panel and self.is_dated and self.seasons.longest > 1
        return self.seasons.longest * is_shared

    @property
    def is_dated(self) -> bool:
        return self.seasons.calendar.has_regular_dates

    @property
    def week(self) -> int:
        """The rows in a week of dated series, if they are too many for the state. Otherwise 0."""
        longest = self.seasons.longest
        is_week = self.is_dated and longest == 7 * self.seasons.day
        return longest * (is_week and longest // 2 > SEASON_HARMONICS)

    @property
    def has_rest(self) -> bool:
        """Whether some terms depend on how far a row's day is from a day of rest."""
        is_weekly = self.seasons.calendar.regular and self.seasons.longest > 1
        return is_weekly and bool(self.year or self.events)

    def is_ordinary(self, rows: Panel, profiles: Profiles) -> Bools:
        """Whether each row is free of events."""
        regions = profiles["region"][rows.series]
        return np.all([events.on(rows.time, regions).keys < 0 for events in self.events], axis=0)

    def forced(self, rows: Panel, profiles: Profiles, effects: Floats) -> Floats:
        """What each of the `kinds` adds to each row, for a series of the reference's scale."""
        forced = np.zeros((len(rows.time), len(self.kinds)))
        for column, _, values in self.by_term(rows, profiles, effects):
            forced[:, column] += values
        return forced

    def by_term(
        self, rows: Panel, profiles: Profiles, effects: Floats
    ) -> Iterator[tuple[int, float, Floats]]:
        """Each term's place in `kinds`, its period, and what it adds."""
        start = 0
        for term in self._terms(rows, profiles) if len(effects) and len(rows.time) else ():
            own = effects[start : (start := start + term.table.shape[1])]
            values = np.einsum("ij,j->i", term.table, own)[term.rows] * term.weight
            yield self.kinds.index(min(term.kind, EVENTS)), term.period, values

    def features(
        self, rows: Panel, profiles: Profiles, exposure: Floats
    ) -> tuple[Floats, Ints, Ints]:
        """The matrix of all terms times `exposure`; and the group and the kind of each column."""
        terms = list(self._terms(rows, profiles))
        widths = [term.table.shape[1] for term in terms]
        matrix, groups, start = np.empty((len(rows.time), sum(widths))), np.empty(sum(widths)), 0
        for term, width in zip(terms, widths, strict=True):
            own = slice(start, start + width)
            groups[own], start = start + np.unique(term.groups, return_inverse=True)[1], own.stop
            weight = exposure * np.reshape(term.weight, (-1, 1))
            np.multiply(term.table[term.rows], weight, out=matrix[:, own])
        kinds = np.repeat([term.kind for term in terms], widths)
        return matrix, np.unique(groups, return_inverse=True)[1], kinds

    def _terms(self, rows: Panel, profiles: Profiles) -> Iterator[Term]:
        X, calendar = rows.X, self.seasons.calendar
        times, places = np.unique(rows.time, return_inverse=True)
        wall_time = calendar.wall_time(times)
        inside = np.clip(X[:, : len(self.low)], self.low, self.high)
        splines = [
            np.abs(inside[:, [j]] - knots) - np.abs(knots)
            for j, knots in zip(self.curved, self.knots, strict=True)
        ]
        if X.shape[1]:
            yield Term(REGRESSORS, X, np.arange(X.shape[1]))
        yield from (Term(REGRESSORS, spline) for spline in splines)
        if self.day:
            shape = _waves(wall_time / self.day, 1, min(_SHAPE_HARMONICS, int(self.day / 2)))
            for columns in [*X.T[: len(self.low), :, None], *splines]:
                yield Term(REGRESSORS, _products(columns, shape[places]))
            if self.year:
                year = self.year_weight * _waves(wall_time / self.year, 1, 2)
                yield Term(CALENDAR, _products(year, shape), rows=places, period=self.year)
        if self.n_paired > 1:
            first, second = np.triu_indices(self.n_paired, 1)
            yield Term(REGRESSORS, inside[:, first] * inside[:, second])
        for column in X.T[: self.n_varied]:
            yield Term(REGRESSORS, profiles["traits"], self.trait_groups, rows.series, column)
        octaves = _octaves(wall_time / self.year, _YEAR_HARMONICS) if self.year else []
        dated = [(self.year_weight * octave, self.year) for octave in octaves]
        if self.has_rest:
            rest = profiles["to_rest"][rows.series, season_places(self.seasons, rows.time)]
            yield from (Term(CALENDAR, waves, 0, places, rest, period) for waves, period in dated)
        if self.has_months and (dates := calendar.month_position(times)):
            months = _octaves((dates[0] - 1) / dates[1], _MONTH_HARMONICS)
            dated += [(octave, BY_DATE) for octave in months]
        if self.season:
            top = min(self.season // 2, SEASON_HARMONICS)
            yield Term(SEASON, _waves(wall_time / self.season, 1, top), rows=places)
        if self.week:
            # The state has the harmonics below these, and those of the day.
            top = min(self.week // 2, _WEEK_HARMONICS)
            dated.append((_waves(wall_time / self.week, SEASON_HARMONICS + 1, top), 0.0))
        yield from (Term(CALENDAR, waves, rows=places, period=period) for waves, period in dated)
        for events in self.events:
            on, days = events.on(rows.time, profiles["region"][rows.series]), events.on_day
            yield Term(EVENTS, on.table, events.groups, on.rows, period=BY_DATE)
            if self.has_rest:
                yield Term(REST, on.table[:, days], events.kinds[days], on.rows, rest, BY_DATE)


def _products(first: Floats, second: Floats) -> Floats:
    return (first[:, :, None] * second[:, None]).reshape(len(first), -1)


def _waves(turns: Floats, first: int, last: int) -> Floats:
    phases = 2 * np.pi * turns[:, None] * np.arange(first, last + 1)
    return np.hstack([np.cos(phases), np.sin(phases)])


def _octaves(turns: Floats, n_harmonics: int) -> list[Floats]:
    tops = [2**octave for octave in range(1, n_harmonics.bit_length())]
    return [_waves(turns, 1 if top == 2 else top // 2 + 1, top) for top in tops]
