"""Schedules whose slots are not evenly spaced: days of the month, fiscal periods, working weeks.

A pattern numbers its slots. `count` turns clock readings into slot numbers, with a fraction
between two slots, and `reading` is its inverse.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from scipy.special import bdtr

from skreservoir._saving.records import record
from skreservoir._time.clock import DAY, WEEK, Clock
from skreservoir._time.dates import first_day
from skreservoir._typing import Bools, Floats, Ints

_EVERY_DAY = "1111111"
WORKING_DAYS = "1111100"
_MONTH_END = 31
_FISCAL_WEEKS = (4 * (4, 4, 5), 4 * (4, 5, 4), 4 * (5, 4, 4), 13 * (4,))

# Absent slots are read as closed when chance would empty them less often than this.
_CHANCE_OF_CLOSURE = 1e-4
_CHANCE_OF_WEEKEND = 0.15
_DAYS_TO_SHOW_HOURS = 3
_WEEKS_TO_SHOW_SHORT_DAYS = 3
_WEEKS_TO_SHOW_STRAY = 4
# Rows in a slot are strays if they fill it at most once in so many passes, and never twice running.
_PASSES_PER_STRAY = 10


class _YearlyPattern:
    """Slots on dates that a rule gives, at one time of day."""

    origin: int
    time_of_day: float

    def count(self, readings: Floats) -> Floats:
        return np.interp(readings, *self._table(self._near(civil_days(readings + self.origin))))

    def reading(self, counts: Floats) -> Floats:
        readings, slots = self._table(counts)
        return np.interp(counts, slots, readings)

    def _table(self, near: np.ndarray) -> tuple[Floats, Ints]:
        slots = np.arange(int(near.min()) - 4, int(near.max()) + 5, dtype=np.int64)
        seconds = self._dates(slots).astype(np.float64) * DAY
        return seconds - self.origin + self.time_of_day, slots

    def _near(self, dates: np.ndarray) -> np.ndarray:
        """The slot of each date, to within a few."""
        raise NotImplementedError

    def _dates(self, slots: Ints) -> np.ndarray:
        raise NotImplementedError


@record("month_pattern")
class MonthPattern(_YearlyPattern):
    """The same `days` of each month, each moved by `roll` to a weekday in `weekmask`."""

    origin: int
    time_of_day: float
    days: tuple[int, ...]
    roll: str = "forward"
    weekmask: str = _EVERY_DAY
    holidays: tuple[int, ...] = ()

    @property
    def slots_per_year(self) -> float:
        return 12 * len(self.days)

    def _near(self, dates: np.ndarray) -> np.ndarray:
        return dates.astype("M8[M]").astype(np.int64) * len(self.days)

    def _dates(self, slots: Ints) -> np.ndarray:
        months, which = np.divmod(slots, len(self.days))
        first, following = (first_day(month) for month in (months, months + 1))
        dates = np.minimum(first + np.take(self.days, which), following) - 1
        return _rolled(dates, self.roll, self.weekmask, self.holidays)


@record("fiscal_pattern")
class FiscalPattern(_YearlyPattern):
    """Periods of whole `weeks`, such as 4-4-5, counted from the day `anchor` after 1970.

    Without a `month`, every year has 52 weeks. With one, counted from 0, a year begins on the last
    of the anchor's weekdays up to `slack` days after that month, and any 53rd week goes to the
    period `long_period`.
    """

    origin: int
    time_of_day: float
    anchor: int
    weeks: tuple[int, ...]
    month: int | None = None
    slack: int = 0
    long_period: int = 0

    @property
    def slots_per_year(self) -> float:
        return len(self.weeks)

    def _near(self, dates: np.ndarray) -> np.ndarray:
        days = dates.astype(np.int64)
        if self.month is None:
            return (days - self.anchor) / 364 * len(self.weeks)
        return (days / 365.2425 - (self.month + 1) / 12) * len(self.weeks)

    def _dates(self, slots: Ints) -> np.ndarray:
        years, period = np.divmod(slots, len(self.weeks))
        start, extra = self._start(years), self._start(years + 1) - self._start(years) - 364
        return start + 7 * np.cumsum([0, *self.weeks])[period] + extra * (period > self.long_period)

    def _start(self, years: Ints) -> Ints:
        if self.month is None:
            return self.anchor + 364 * years
        latest = first_day(12 * years + self.month + 1) - 1 + self.slack
        return latest - (latest - self.anchor) % 7


@record("week_pattern")
class WeekPattern:
    """The same `slots` of each week, in seconds from Monday midnight."""

    slots: Floats

    @property
    def slots_per_year(self) -> float:
        return len(self.slots) * 365.25 / 7

    @property
    def slots_per_day(self) -> float:
        """0 where open days differ in length, since no daily cycle then stays in phase."""
        counts = np.unique(self.slots // DAY, return_counts=True)[1]
        return float(counts[0]) if (counts == counts[0]).all() else 0.0

    def count(self, readings: Floats) -> Floats:
        weeks, rest = np.divmod(readings - self.slots[0], WEEK)
        return weeks * len(self.slots) + np.interp(rest, *self._table())

    def reading(self, counts: Floats) -> Floats:
        weeks, rest = np.divmod(counts, len(self.slots))
        readings, slots = self._table()
        # A closed day lies at a fraction of a step, and must not come back just short of midnight.
        return weeks * WEEK + self.slots[0] + np.interp(rest, slots, readings).round(3)

    def is_closed(self, readings: Floats) -> Bools:
        """Whether each reading falls on a whole day or hour, as the slots do, that is no slot."""
        tick = np.gcd.reduce(np.diff(self.slots).astype(np.int64), initial=DAY)
        return ((readings - self.slots[0]) % tick == 0) & ~np.isin(readings % WEEK, self.slots)

    def _table(self) -> tuple[Floats, Ints]:
        return np.append(self.slots - self.slots[0], WEEK), np.arange(len(self.slots) + 1)


Pattern = MonthPattern | FiscalPattern | WeekPattern


def civil_days(epoch_seconds: Floats) -> np.ndarray:
    return (epoch_seconds // DAY).astype(np.int64).astype("M8[D]")


def month_position(epoch_seconds: Floats) -> tuple[Ints, Ints]:
    """The day of the month from 1, and the number of days in that month."""
    days = civil_days(epoch_seconds)
    months = days.astype("M8[M]").astype(np.int64)
    first = first_day(months)
    return days.astype(np.int64) - first + 1, first_day(months + 1) - first


def fixed_day_patterns(readings: Floats, clock: Clock) -> Iterator[Pattern]:
    """Candidates that win over even spacing: 1 February and 1 March are not a 28-day step."""
    origin, time_of_day = clock.origin, float(readings[0] % DAY)
    latest_day = int(month_position(readings + origin)[0].max())
    yield MonthPattern(origin, time_of_day, (_MONTH_END,))
    yield MonthPattern(origin, time_of_day, (latest_day,))
    yield MonthPattern(origin, time_of_day, (1,), "forward", WORKING_DAYS, clock.holidays)
    yield MonthPattern(origin, time_of_day, (_MONTH_END,), "backward", WORKING_DAYS, clock.holidays)


def rarer_month_patterns(readings: Floats, origin: int) -> Iterator[Pattern]:
    """Twice a month, and days such as the second Tuesday."""
    time_of_day = float(readings[0] % DAY)
    for days in ((1, 15), (1, 16), (15, _MONTH_END)):
        yield MonthPattern(origin, time_of_day, days)
    weekday = int(readings[0] % WEEK // DAY)
    weekmask = "".join("01"[day == weekday] for day in range(7))
    for day in (1, 8, 15, 22):
        yield MonthPattern(origin, time_of_day, (day,), "forward", weekmask)
    yield MonthPattern(origin, time_of_day, (_MONTH_END,), "backward", weekmask)


def fiscal_patterns(readings: Floats, origin: int) -> Iterator[Pattern]:
    """Retail calendars, stamped at the ends or the starts of their periods. Plain years first."""
    if np.ptp(readings % WEEK):
        return
    start = origin, float(readings[0] % DAY), int((readings[0] + origin) // DAY)
    yield from (FiscalPattern(*start, weeks) for weeks in _FISCAL_WEEKS)
    # A year ends on the last such weekday of a month, or on the one nearest to the month's end.
    for quarter, slack, month, weeks in product(range(4), (3, 4, 0, 1), range(12), _FISCAL_WEEKS):
        yield FiscalPattern(*start, weeks, month, slack, len(weeks) - 1 - 3 * quarter)


def business_days(weekmask: str, time_of_day: float) -> WeekPattern:
    return WeekPattern(np.array([i * DAY + time_of_day for i in range(7) if weekmask[i] == "1"]))


def working_week(readings: Floats) -> WeekPattern | None:
    """The open slots of the week, if sorted `readings` show closed days or hours."""
    seconds = readings.astype(np.int64)
    if (seconds != readings).any():
        return None
    step = int(np.gcd.reduce(np.diff(seconds), initial=DAY))
    ticks, per_day = seconds // step, DAY // step

    days = _Tally.of(np.unique(ticks // per_day), 7)
    weekend = np.arange(7) >= 5
    closed_days = days.closed(weekend, _CHANCE_OF_WEEKEND) | days.closed(~weekend)
    closed_days |= days.closed(strays=days.passed >= _WEEKS_TO_SHOW_STRAY)

    ticks = ticks[~closed_days[ticks // per_day % 7]]
    slots = _Tally.of(ticks, 7 * per_day)
    slots.passed[np.repeat(closed_days, per_day)] = 0
    hours = _Tally(*(part.reshape(7, per_day).sum(axis=0) for part in vars(slots).values()))
    closed_hours = hours.closed(hours.passed.max() >= _DAYS_TO_SHOW_HOURS)
    if closed_hours.any():
        closed_hours |= hours.closed(strays=hours.passed >= _PASSES_PER_STRAY)
    closed = (closed_days[:, None] | closed_hours).ravel()
    if not closed.any():
        return None
    slots.passed[closed] = slots.seen[closed] = 0
    closed |= slots.closed(slots.passed >= _WEEKS_TO_SHOW_SHORT_DAYS)
    return WeekPattern(np.flatnonzero(~closed) * float(step) + seconds[0] % step)


@dataclass(frozen=True)
class _Tally:
    """How often each slot of a cycle holds a row, holds one twice running, and is passed."""

    seen: Ints
    running: Ints
    passed: Ints

    @classmethod
    def of(cls, ticks: Ints, cycle: int) -> _Tally:
        slots, again = np.arange(cycle), ticks[np.isin(ticks - cycle, ticks, assume_unique=True)]
        passed = (ticks[-1] - slots) // cycle - (ticks[0] - 1 - slots) // cycle
        seen, running = (np.bincount(each % cycle, minlength=cycle) for each in (ticks, again))
        return cls(seen, running, passed)

    def closed(
        self,
        eligible: Bools | bool = True,
        chance: float = _CHANCE_OF_CLOSURE,
        strays: Bools | bool = False,
    ) -> Bools:
        """The empty slots, unless the rate at which open slots are missed explains them.

        Where `strays` are allowed, a slot with a few isolated rows counts as empty.
        """
        seen, passed = self.seen, self.passed
        allowed = strays * (self.running == 0) * np.maximum(passed // _PASSES_PER_STRAY, 1)
        is_open = seen > allowed
        miss_rate = ((passed - seen)[is_open].sum() + 1) / ((passed - 1)[is_open].sum() + 2)
        empty = ~is_open & (passed > 0) & eligible
        by_chance = bdtr(seen[empty].sum(), passed[empty].sum(), 1 - miss_rate)
        return empty & (is_open.any() and miss_rate < 0.5 and by_chance < chance)


def _rolled(days: Ints, roll: Any, weekmask: str, holidays: tuple[int, ...]) -> np.ndarray:
    return np.busday_offset(days.astype("M8[D]"), 0, roll, weekmask, np.array(holidays, "M8[D]"))
