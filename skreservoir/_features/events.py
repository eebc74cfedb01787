"""Dated events: named holidays, the days around them, and days that recur by date or by rule."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from skreservoir._data.panel import Panel
from skreservoir._data.selection import distinct
from skreservoir._features.tuning import TUNING
from skreservoir._jit import kernel
from skreservoir._saving.records import record
from skreservoir._time import dates
from skreservoir._time.calendar import Calendar
from skreservoir._typing import Bools, Floats, Ints

# What `Events.groups` calls the columns that are no one rule's.
_HOLIDAY, _NEARBY, _YEAR_END, _ANY_HOLIDAY, _N_GROUPS = 0, 1, 2, 3, 8
_AROUND = (-1, 1, -2, 2, -3)
_CHRISTMAS = dates.date_code(12, 25)
_YEAR_END_DATES = [*range(dates.date_code(12, 20), dates.date_code(12, 31) + 1), *range(7)]
# Days that are events almost everywhere, so that one year is evidence enough.
_FEASTS = [*_YEAR_END_DATES, *(1000 * dates.EASTER + dates.EASTER_CODE + np.arange(-3, 2))]
_FEAST_BONUS = 2.0
_FEWEST_DAYS, _MOST_RULES = 40, 64


def days_covered(calendar: Calendar) -> int:
    """The days that a row covers, or 0 if it has no date or is too long for an event."""
    if not (calendar.clock.dated and calendar.year and calendar.regular):
        return 0
    days = 365.25 / calendar.year
    return 1 if days < 4 else 7 if days < 8 else 0


@dataclass(frozen=True)
class EventRows:
    """The events of some rows: ``table[rows]`` has a column for each, and is 1 where it is on."""

    table: Floats
    rows: Ints
    n_specific: int

    @cached_property
    def keys(self) -> Ints:
        """The most specific event of each row, or -1."""
        specific = self.table[:, : self.n_specific] > 0
        first = specific.argmax(axis=1) if self.n_specific else 0
        return np.where(specific.any(axis=1), first, -1)[self.rows]

    @cached_property
    def is_holiday(self) -> Floats:
        any_holiday = self.table[:, self.n_specific : self.n_specific + 1]
        return any_holiday.sum(axis=1)[self.rows]

    def without(self, rows: Ints) -> EventRows:
        """With no event on the given rows."""
        places = self.rows.copy()
        places[rows] = len(self.table)
        return EventRows(np.pad(self.table, ((0, 1), (0, 0))), places, self.n_specific)


@record("events")
class Events:
    """The columns are: named holidays, rules, the days around each holiday, and any holiday.

    Attributes
    ----------
    regions : tuple of str
        The codes of the holidays package: one for all series, or one for each category of the
        static column `region_column`.
    rules : ndarray of shape (n_rules, 2)
        A family of `rule_codes`, and a code in it. The first `n_found` were found in the data.
    """

    calendar: Calendar
    regions: tuple[str, ...]
    region_column: int | None
    names: tuple[str, ...]
    rules: Ints
    n_found: int

    @classmethod
    def named(
        cls, calendar: Calendar, regions: tuple[str, ...], region_column: int | None, panel: Panel
    ) -> Events:
        """With the holidays that `panel` has seen."""
        blank = cls(calendar, regions, region_column, (), np.empty((0, 2), np.int64), 0)
        if not regions:
            return blank
        if not blank.span:
            raise ValueError(
                "holidays needs dates with a step of at most a week. Leave it unset for this data."
            )
        days = calendar.days(np.array([panel.time.min(), panel.time.max()]))
        days = np.arange(days[0], days[1] + blank.span)
        holidays = [pair for code in regions for pair in dates.public_holidays(code, days)]
        names = sorted({name for day, name in holidays if days[0] <= day <= days[-1]})
        rules = [(dates.DATE, code) for code in _YEAR_END_DATES if blank.span == 1]
        return replace(blank, names=tuple(names), rules=np.array(rules, np.int64).reshape(-1, 2))

    @property
    def span(self) -> int:
        return days_covered(self.calendar)

    @property
    def n_same_day(self) -> int:
        """The leading columns, which are events in their own right."""
        return len(self.names) + self.n_found

    @property
    def on_day(self) -> Ints:
        """The columns that may turn their day into a day of rest."""
        columns, n_specific = np.arange(len(self.groups)), self._n_specific
        return columns[(columns < self.n_same_day) | (columns >= n_specific)]

    @property
    def kinds(self) -> Ints:
        """`groups`, with all rules that were found in one."""
        return np.minimum(self.groups, _N_GROUPS)

    @property
    def groups(self) -> Ints:
        """Columns of one group have effects of like size."""
        n_listed, n_any = len(self.rules) - self.n_found, len(self._around) + 2
        return np.concatenate(
            [
                np.full(len(self.names), _HOLIDAY),
                _N_GROUPS + np.arange(self.n_found),
                np.full(n_listed, _YEAR_END),
                np.full(len(self.names) * len(self._around), _NEARBY),
                _ANY_HOLIDAY + np.minimum(np.arange(n_any * bool(self.regions)), 4),
            ]
        ).astype(np.int64)

    def region_codes(self, panel: Panel) -> Ints:
        """Each series' place in `regions`, or the place after the last if it has no known one."""
        if self.region_column is None:
            return np.zeros(panel.n_series, np.int64)
        return np.fmin(panel.static[:, self.region_column], len(self.regions)).astype(np.int64)

    def at(self, panel: Panel) -> EventRows:
        return self.on(panel.time, panel.by_row(self.region_codes(panel)))

    def on(self, time: Floats, region_codes: Ints) -> EventRows:
        n_specific = self._n_specific
        if not self.regions and not len(self.rules):
            return EventRows(np.empty((1, 0)), np.zeros(len(time), np.int64), 0)
        days, rows = distinct(self.calendar.days(time))
        covered = days[:, None] + np.arange(self.span)
        codes = dates.rule_codes(covered.ravel())
        rules = (
            (self.rules[:, 1] == codes[self.rules[:, 0]].T).reshape(*covered.shape, -1).any(axis=1)
        )
        if not self.regions:
            return EventRows(rules.astype(np.float64), rows, n_specific)
        present, region = distinct(region_codes)
        tables = [self._table((*self.regions, None)[code], covered, rules) for code in present]
        return EventRows(np.vstack(tables), rows + len(days) * region, n_specific)

    def with_rules_found(self, panel: Panel, residuals: Floats, is_flagged: Bools) -> Events:
        """Add the rules whose days stand out in the standardised `residuals`, year after year.

        `is_flagged` marks rows on which a rare column of X is on: one such day is evidence enough.
        """
        known = ~np.isnan(residuals)
        if not self.span or not known.any():
            return self
        days, rows = distinct(self.calendar.days(panel.time))
        is_named = self.at(panel).is_holiday > 0
        counts, sums, flags, named = (
            np.bincount(rows[known], values[known], len(days))
            for values in (np.ones(len(rows)), residuals, 1.0 * is_flagged, 1.0 * is_named)
        )
        seen = (counts > 0) & (2 * named <= counts)
        if seen.sum() < _FEWEST_DAYS:
            return self
        # Series share shocks, so the mean of many is not much steadier than that of a few.
        means = sums[seen] / np.sqrt(counts[seen] * (counts[seen] + 4))
        scores = means / max(1.48 * np.median(np.abs(means)), 1e-3)
        codes = dates.rule_codes((days[seen, None] + np.arange(self.span)).ravel())
        codes = codes[: None if self.span == 1 else dates.WEEKDAY]
        family, place = np.nonzero(codes != dates.NO_RULE)
        rules, candidate = np.unique(1000 * family + codes[family, place], return_inverse=True)
        order = np.argsort(candidate, kind="stable")
        bounds = np.searchsorted(candidate[order], np.arange(len(rules) + 1))
        rules = np.column_stack(np.divmod(rules, 1000))
        arrays = scores, (2 * flags > counts)[seen], bounds, place[order] // self.span
        is_feast = np.isin(1000 * rules[:, 0] + rules[:, 1], _FEASTS) & (self.span == 1)
        found = rules[
            _pursuit(
                *arrays,
                self._costs(rules) - _FEAST_BONUS * is_feast,
                is_feast,
                TUNING.variation,
                _MOST_RULES,
            )
        ]
        # If one day at the year's end stands out, the others may too, and a ramp may end there.
        year_end = [[dates.DATE, code] for code in _YEAR_END_DATES if self.span == 1]
        is_listed = self.regions or any(rule in year_end for rule in found.tolist())
        listed = [rule for rule in year_end if is_listed and rule not in found.tolist()]
        rules = np.array([*found, *listed], np.int64).reshape(-1, 2)
        return replace(self, rules=rules, n_found=len(found))

    @property
    def _n_specific(self) -> int:
        return len(self.names) * (1 + len(self._around)) + len(self.rules)

    @property
    def _around(self) -> tuple[int, ...]:
        return _AROUND if self.span == 1 else (-7, 7)

    def _costs(self, rules: Ints) -> Floats:
        """Minus the log prior odds of each rule. Few years fit many rules, so this picks one."""
        family, code = rules.T
        costs = np.array(TUNING.rule_costs)[family]
        # A weekly stamp may be the first or the last day of its week.
        feasts = [
            (dates.DATE, _CHRISTMAS),
            (dates.EASTER, dates.EASTER_CODE - 1),
            (dates.THANKSGIVING, dates.THANKSGIVING_CODE + 1),
        ]
        for kind, feast in feasts:
            distance = np.minimum(np.abs(code - feast), np.abs(code - feast - self.span + 1) + 0.1)
            costs -= (family == kind) * 2 / (1 + distance / 3)
        return costs

    def _table(self, code: str | None, covered: Ints, rules: Bools) -> Floats:
        shifts = np.array([0, *self._around])
        near = covered[:, :, None] - shifts
        holidays = dates.public_holidays(code, near.ravel()) if code else []
        named = np.zeros((len(covered), len(shifts), len(self.names) + 1), bool)
        for column, name in enumerate([*self.names, None]):
            days = [day for day, each in holidays if name in (each, None)]
            named[:, :, column] = np.isin(near, days).any(axis=1)
        any_holiday, weekday = named[:, :, -1], dates.weekday(covered[:, 0])
        is_bridge = ((weekday == 0) & any_holiday[:, 1]) | ((weekday == 4) & any_holiday[:, 2])
        nearby = named[:, 1:, :-1] & ~any_holiday[:, :1, None]
        others = (
            np.column_stack([is_bridge & (self.span == 1), any_holiday[:, 1:]])
            & ~any_holiday[:, :1]
        )
        columns = (
            named[:, 0, :-1],
            rules,
            nearby.reshape(len(covered), -1),
            any_holiday[:, :1],
            others,
        )
        return np.hstack(columns, dtype=np.float64)


@kernel()
def _pursuit(
    scores: Floats,
    is_flagged: Bools,
    bounds: Ints,
    days: Ints,
    costs: Floats,
    is_feast: Bools,
    variation: float,
    most: int,
) -> Ints:
    """Take the rule with the greatest posterior odds, and its effect out, until none is likely.

    Rule ``i`` has the `days` from ``bounds[i]``. Noise has Student tails, and a rule's best day
    does not count, so that what happened once is an anomaly.
    """
    scores, found = scores.copy(), np.empty(most, np.int64)
    for n_found in range(most):
        best, best_odds, best_effect = -1, 0.0, 0.0
        for rule in range(len(costs)):
            own = days[bounds[rule] : bounds[rule + 1]]
            effect = np.median(scores[own])
            if abs(effect) * np.sqrt(len(own)) < 2:
                continue
            spread, total, most_gain, all_flagged = np.hypot(1, variation * effect), 0.0, 0.0, True
            for day in own:
                misfit = ((scores[day] - effect) / spread) ** 2
                gain = 2.5 * np.log((4 + scores[day] ** 2) / (4 + misfit)) - np.log(spread)
                total, most_gain = total + gain, max(most_gain, gain)
                all_flagged &= is_flagged[day]
            odds = (
                total
                - costs[rule]
                - (0 if all_flagged or (is_feast[rule] and len(own) == 1) else most_gain)
                - np.log(len(own)) / 2
            )
            if odds > best_odds:
                best, best_odds, best_effect = rule, odds, effect
        if best < 0:
            return found[:n_found]
        own = days[bounds[best] : bounds[best + 1]]
        # What is left on those days has the noise of the event, which no other rule should fit.
        for day in own:
            scores[day] = (scores[day] - best_effect) / np.hypot(1, variation * best_effect)
        found[n_found] = best
    return found
