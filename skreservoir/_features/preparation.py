"""What is settled about each series before any model: events, closures, outliers and scale."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import softmax

from skreservoir._data.panel import Panel
from skreservoir._features.closures import Closures
from skreservoir._features.covariates import Encoding
from skreservoir._features.events import EventRows, Events
from skreservoir._features.intermittency import is_intermittent
from skreservoir._features.isolation import Isolation
from skreservoir._features.level_shifts import LASTING
from skreservoir._features.outliers import has_rare_value, without_outliers
from skreservoir._features.scaling import POWERS, Scaling, fit_scaling, power_evidence, to_scaled
from skreservoir._features.seasons import Cycle, Seasons
from skreservoir._features.tuning import TUNING
from skreservoir._saving.records import record
from skreservoir._smoothing.averages import moving_median
from skreservoir._time.dates import weekday
from skreservoir._typing import Bools, Floats, Ints

# Log prior weights of the powers 1, 1/2 and 0, for fine steps and for coarse: see `power_rows`.
_POWER_PRIOR = {False: (0.0, 0.5, 0.5), True: (0.0, 1.5, 0.0)}

# How often a business closes at a place in the week, on an event, and under anything else.
_CLOSED_WEEKLY, _CLOSED_ON_EVENT, _CLOSED_OTHERWISE = 0.05, 0.3, 0.02


@dataclass(frozen=True)
class Prepared:
    """The rows of one target. Each property is worked out when it is first needed.

    The rows in `ordinary` are taken to have no event.
    """

    preparation: Preparation
    panel: Panel
    ordinary: Ints | None = None

    @property
    def seasons(self) -> Seasons:
        return self.preparation.seasons

    @cached_property
    def X(self) -> Floats:
        """The known covariates, relative to their own series."""
        return self.preparation.encoding.relative(self.panel)

    @cached_property
    def events(self) -> EventRows:
        events = self.preparation.events.at(self.panel)
        return events if self.ordinary is None else events.without(self.ordinary)

    @cached_property
    def cycles(self) -> list[Cycle]:
        return self.seasons.at(self.panel.time)

    @cached_property
    def closures(self) -> Closures:
        keys, prior = self.ways_to_close
        prior = prior if self.preparation.closed_prior is None else self.preparation.closed_prior
        return Closures.of(self.panel, keys, prior, 7 * self.seasons.day, self.seasons.calendar)

    def closed_if(self, rows: Ints, X: Floats, with_events: bool) -> Floats:
        """The chance of closure at unobserved `rows`, with other covariates and maybe no events."""
        chance, flags = self.closures.chance[rows], self.preparation.encoding.flags
        differs = (flags(X) != flags(self.panel.X[rows])).any(axis=1)
        if not with_events:
            differs |= (self.events.keys[rows] >= 0) | (self.events.is_holiday[rows] > 0)
        if not (differs & (chance > 0)).any():
            return chance
        panel = replace(self.panel, X=self.panel.X.copy())
        panel.X[rows] = X
        other = Prepared(self.preparation, panel, None if with_events else rows)
        return np.where(chance > 0, other.closures.chance[rows], 0)

    @cached_property
    def ways_to_close(self) -> tuple[Ints, Floats]:
        """Each row's place in the week, event, any holiday and flags; and the prior of each key."""
        events = self.events
        week = Isolation.of(self.panel, np.isfinite(self.panel.time), self.cycles)
        is_same_day = np.arange(events.n_specific) < self.preparation.events.n_same_day
        flags = self.preparation.encoding.flags(self.panel.X)
        ways = [
            (week.places, np.full(week.n_places, _CLOSED_WEEKLY * (week.n_places > 1))),
            (events.keys, np.where(is_same_day, _CLOSED_ON_EVENT, _CLOSED_OTHERWISE)),
            (events.is_holiday.astype(np.int64) - 1, np.array([_CLOSED_WEEKLY])),
            *((flag, np.full(2, _CLOSED_OTHERWISE)) for flag in flags.T),
        ]
        keys = np.column_stack([key for key, _ in ways])
        starts = np.cumsum([0, *(len(prior) for _, prior in ways[:-1])])
        return np.where(keys < 0, -1, keys + starts), np.concatenate([prior for _, prior in ways])

    @cached_property
    def opened(self) -> Panel:
        """With NaN where a series was closed, unless it has never had a sale."""
        panel = self.panel
        has_sold = panel.by_row(panel.reduce(np.fmax, panel.y[:, 0]) > 0)
        return replace(
            panel, y=np.where((self.closures.was_closed & has_sold)[:, None], np.nan, panel.y)
        )

    @cached_property
    def is_intermittent(self) -> Bools:
        return is_intermittent(self.opened)

    @cached_property
    def usual(self) -> Panel:
        """Without outliers too, save those that an event or a rare covariate explains."""
        explained = has_rare_value(self.X) | (self.events.keys >= 0)
        return without_outliers(self.opened, self.seasons.lengths, explained)

    @cached_property
    def scaling(self) -> Scaling:
        return power_scaling(self.usual, self.seasons, self.is_intermittent)

    @cached_property
    def actual(self) -> Floats:
        """y on its scale, with NaN where it was sure to be closed."""
        y = self.panel.y[:, 0]
        return np.where((self.closures.chance > 0.5) & (y == 0), np.nan, self._scaled)

    @cached_property
    def known(self) -> Bools:
        return ~np.isnan(self.usual.y[:, 0])

    @cached_property
    def values(self) -> Floats:
        """The usual y on its scale."""
        return np.where(self.known, self._scaled, np.nan)

    @cached_property
    def isolation(self) -> Isolation:
        return Isolation.of(self.panel, self.known, self.cycles)

    @cached_property
    def seasonal(self) -> Floats:
        """Each row's part of a plain profile of the longest evolving season."""
        return self._profile[self.panel.series, self.isolation.places]

    @cached_property
    def to_rest(self) -> Floats:
        return to_rest(self._profile, self.seasons, self.panel, self.isolation)

    @cached_property
    def _scaled(self) -> Floats:
        return to_scaled(self.scaling, self.panel.series, self.panel.y[:, 0])

    @cached_property
    def _profile(self) -> Floats:
        return self.isolation.profiles(self.values[:, None])[..., 0]


def power_scaling(usual: Panel, seasons: Seasons, is_intermittent: Bools) -> Scaling:
    """For one target on consecutive steps, with the Box-Cox power that steadies its changes."""
    known, is_coarse = ~np.isnan(usual.y[:, 0]), seasons.is_coarse
    count = np.minimum(usual.reduce(np.add, known) / 2, TUNING.power_rows if is_coarse else np.inf)
    evidence = count[:, None] * power_evidence(usual, seasons.longest)
    power = softmax(evidence + _POWER_PRIOR[is_coarse], axis=1) @ POWERS
    power[is_intermittent | (usual.reduce(np.fmin, usual.y[:, 0]) < 0)] = 1
    scaling = fit_scaling(usual, power[:, None], standardise=False)[:, 0]
    # Small values that are common have noise which logs would blow up. Rare ones are events.
    y = usual.y[:, 0] / usual.by_row(scaling["unit"])
    share = usual.mean(np.where(known, y < TUNING.least_log, np.nan))
    low = np.clip(2 * share, TUNING.least_rare_log, TUNING.least_log)
    # Small is relative to the present level, if that has fallen to under half the mean.
    last = usual.reduce(np.fmax, np.where(known, usual.time, np.nan))
    is_recent = usual.time > usual.by_row(last) - LASTING * seasons.day
    level = usual.mean(np.where(is_recent, y, np.nan))
    low *= np.where(level > 0, np.clip(2 * level, 0.1, 1), 1)
    scaling["low"] = np.maximum(scaling["low"], low)
    return scaling


def to_rest(profile: Floats, seasons: Seasons, panel: Panel, isolation: Isolation) -> Floats:
    """What would be added to each row if its day were a Sunday or, without those, average.

    `profile` is each series' season, by place.
    """
    calendar, day, seasonal = seasons.calendar, seasons.day, profile[panel.series, isolation.places]
    if calendar.pattern or not calendar.clock.dated or isolation.n_places != 7 * day:
        return -seasonal
    sunday = isolation.places + (6 - weekday(calendar.days(panel.time))) * day
    return profile[panel.series, sunday % (7 * day)] - seasonal


@record("preparation")
class Preparation:
    """`closed_prior` is the probability of closure under each key, as the panel shows it."""

    encoding: Encoding
    seasons: Seasons
    events: Events
    closed_prior: Floats | None = None

    def fitted(self, panel: Panel) -> Prepared:
        """The rows of `panel`, with the dated events and the closures that it shows."""
        rows = Prepared(self, panel)
        if self.events.span:
            # Days that were closed without a known cause stay in: the rules they follow are wanted.
            width, values = rows.isolation.width, rows.actual - rows.seasonal
            rest = values - moving_median(values, panel.bounds, width // 2)
            # At the end of a series, an event cannot be told from the start of a new level.
            rest[panel.time > panel.by_row(panel.last_time) - width // 2] = np.nan
            size = panel.mean(np.abs(rest))
            rest /= panel.by_row(np.where(size > 0, size, np.nan))
            events = self.events.with_rules_found(panel, rest, has_rare_value(rows.X))
            rows = Prepared(replace(self, events=events), panel) if events.n_found else rows
        if not (panel.y == 0).any():
            return rows
        prior = rows.closures.pooled(rows.ways_to_close[1])
        return Prepared(replace(rows.preparation, closed_prior=prior), panel)
