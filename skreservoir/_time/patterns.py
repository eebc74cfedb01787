"""Schedules whose slots are not evenly spaced: days of the month, and working weeks.

A pattern numbers its slots. `count` turns clock readings into slot numbers, with a fraction
between two slots, and `reading` is its inverse.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from skreservoir._saving.records import record
from skreservoir._time.clock import DAY, WEEK
from skreservoir._typing import Bools, Floats, Ints

_EVERY_DAY = "1111111"
_WORKING_DAYS = "1111100"
_MONTH_END = 31

# Absent slots are read as closed when chance would empty them less often than this.
_CHANCE_OF_CLOSURE = 1e-4
_CHANCE_OF_WEEKEND = 0.15
_DAYS_TO_SHOW_HOURS = 3
_WEEKS_TO_SHOW_SHORT_DAYS = 3


@record("month_pattern")
class MonthPattern:
    """The same `days` of each month, each moved by `roll` to a weekday in `weekmask`."""

    origin: int
    time_of_day: float
    days: tuple[int, ...]
    roll: str = "forward"
    weekmask: str = _EVERY_DAY

    @property
    def slots_per_year(self) -> float:
        return 12 * len(self.days)

    def count(self, readings: Floats) -> Floats:
        return np.interp(readings, *self._table(self._month(readings) * len(self.days)))

    def reading(self, counts: Floats) -> Floats:
        readings, slots = self._table(counts)
        return np.interp(counts, slots, readings)

    def _month(self, readings: Floats) -> Ints:
        return civil_days(readings + self.origin).astype("M8[M]").astype(np.int64)

    def _table(self, near: np.ndarray) -> tuple[Floats, Ints]:
        margin = 2 * len(self.days)
        slots = np.arange(int(near.min()) - margin, int(near.max()) + margin + 1)
        months, which = np.divmod(slots, len(self.days))
        first = months.astype("M8[M]").astype("M8[D]")
        last = (months + 1).astype("M8[M]").astype("M8[D]") - 1
        dates = np.minimum(first + np.take(self.days, which) - 1, last)
        dates = np.busday_offset(dates, 0, self.roll, self.weekmask)  # type: ignore[call-overload]
        return dates.astype(np.int64) * DAY - self.origin + self.time_of_day, slots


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
        return weeks * WEEK + self.slots[0] + np.interp(rest, slots, readings)

    def _table(self) -> tuple[Floats, Ints]:
        return np.append(self.slots - self.slots[0], WEEK), np.arange(len(self.slots) + 1)


def civil_days(epoch_seconds: Floats) -> np.ndarray:
    return (epoch_seconds // DAY).astype(np.int64).astype("M8[D]")


def month_position(epoch_seconds: Floats) -> tuple[Ints, Ints]:
    """The day of the month from 1, and the number of days in that month."""
    days = civil_days(epoch_seconds)
    months = days.astype("M8[M]")
    first = months.astype("M8[D]")
    return (days - first).astype(np.int64) + 1, ((months + 1) - first).astype(np.int64)


def fixed_day_patterns(readings: Floats, origin: int) -> Iterator[MonthPattern]:
    """Candidates that win over even spacing: 1 February and 1 March are not a 28-day step."""
    time_of_day = float(readings[0] % DAY)
    latest_day = int(month_position(readings + origin)[0].max())
    yield MonthPattern(origin, time_of_day, (_MONTH_END,))
    yield MonthPattern(origin, time_of_day, (latest_day,))
    yield MonthPattern(origin, time_of_day, (1,), "forward", _WORKING_DAYS)
    yield MonthPattern(origin, time_of_day, (_MONTH_END,), "backward", _WORKING_DAYS)


def rarer_month_patterns(readings: Floats, origin: int) -> Iterator[MonthPattern]:
    """Twice a month, and days such as the second Tuesday."""
    time_of_day = float(readings[0] % DAY)
    for days in ((1, 15), (1, 16), (15, _MONTH_END)):
        yield MonthPattern(origin, time_of_day, days)
    weekday = int(readings[0] % WEEK // DAY)
    weekmask = "".join("01"[day == weekday] for day in range(7))
    for day in (1, 8, 15, 22):
        yield MonthPattern(origin, time_of_day, (day,), "forward", weekmask)
    yield MonthPattern(origin, time_of_day, (_MONTH_END,), "backward", weekmask)


def working_week(readings: Floats) -> WeekPattern | None:
    """The open slots of the week, if sorted `readings` show closed days or hours."""
    seconds = readings.astype(np.int64)
    if (seconds != readings).any():
        return None
    step = int(np.gcd.reduce(np.diff(seconds), initial=DAY))
    ticks, per_day = seconds // step, DAY // step

    seen, passed = _tally(np.unique(ticks // per_day), 7)
    weekend = np.arange(7) >= 5
    closed_days = _closed(seen, passed, weekend, _CHANCE_OF_WEEKEND)
    closed_days |= _closed(seen, passed, ~weekend)

    seen, passed = (tally.reshape(7, per_day) for tally in _tally(ticks, 7 * per_day))
    passed[closed_days] = 0
    closed_hours = _closed(seen.sum(0), passed.sum(0), passed.sum(0).max() >= _DAYS_TO_SHOW_HOURS)
    closed = closed_days[:, None] | closed_hours
    if not closed.any():
        return None
    closed |= _closed(seen, passed, passed >= _WEEKS_TO_SHOW_SHORT_DAYS)
    return WeekPattern(np.flatnonzero(~closed) * float(step) + seconds[0] % step)


def _tally(ticks: Ints, cycle: int) -> tuple[Ints, Ints]:
    """How often each slot of the cycle holds a row, and how often the data's span passes it."""
    slots = np.arange(cycle)
    passed = (ticks[-1] - slots) // cycle - (ticks[0] - 1 - slots) // cycle
    return np.bincount(ticks % cycle, minlength=cycle), passed


def _closed(
    seen: Ints, passed: Ints, eligible: Bools | bool = True, chance: float = _CHANCE_OF_CLOSURE
) -> Bools:
    """The slots never seen, unless the rate at which open slots are missed explains them."""
    is_open = seen > 0
    miss_rate = ((passed - seen)[is_open].sum() + 1) / ((passed - 1)[is_open].sum() + 2)
    empty = ~is_open & (passed > 0) & eligible
    return empty & (miss_rate < 0.5 and miss_rate ** passed[empty].sum() < chance)
