"""The calendar of a data set: the map between its times and a count of steps."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from skreservoir._saving.records import record
from skreservoir._time.clock import DAY, WEEK, YEAR, Clock
from skreservoir._time.patterns import Pattern, WeekPattern, month_position
from skreservoir._typing import Bools, Floats, Ints

GRID_TOLERANCE = 0.01
"""How far from a whole step, in steps, a time may lie: rounded floats and timer jitter."""


@record("calendar")
class Calendar:
    """Counts steps of size `step` from `start`, in slots of `pattern` or else on the clock.

    If the data has no common step, `regular` is False and `step` is its median gap.
    """

    clock: Clock
    pattern: Pattern | None
    start: float
    step: float
    regular: bool

    @property
    def has_regular_dates(self) -> bool:
        return self.regular and self.clock.dated

    def offsets(self, times: pd.Index) -> Floats:
        """The distance of `times` from the start, in the unit of `step`."""
        readings = self.clock.read(times)
        return (self.pattern.count(readings) if self.pattern else readings) - self.start

    def times(self, offsets: Floats) -> pd.Index:
        return self.clock.write(self._readings(offsets))

    def is_closed(self, times: pd.Index) -> Bools:
        """Whether each time falls on a day or an hour that the working week lacks."""
        if isinstance(self.pattern, WeekPattern):
            return self.pattern.is_closed(self.clock.read(times))
        return np.zeros(len(times), bool)

    def steps_after(self, last: Floats, horizon: int) -> Floats:
        """The next steps after each of `last`, less the holidays that the index's `freq` lists."""
        starts = np.floor(last)
        if not self.clock.holidays or not isinstance(self.pattern, WeekPattern):
            return starts[:, None] + np.arange(1, horizon + 1)
        spare = len(self.clock.holidays) * len(self.pattern.slots)
        steps = np.arange(starts.min() + 1, starts.max() + 1 + horizon + spare)
        steps = steps[~np.isin(self.days(steps), self.clock.holidays)]
        return steps[np.searchsorted(steps, starts, "right")[:, None] + np.arange(horizon)]

    def days(self, time: Floats) -> Ints:
        """The local date of each step, in days since 1970."""

        def of_steps(steps: Floats) -> Ints:
            return ((self._local_readings(steps) + self.clock.origin) // DAY).astype(np.int64)

        return _by_whole_step(of_steps, time)

    @property
    def short_cycles(self) -> tuple[float, ...]:
        """The day and the week in steps, where they are longer than one step."""
        if isinstance(self.pattern, WeekPattern):
            lengths = [self.pattern.slots_per_day, len(self.pattern.slots)]
        else:
            lengths = [DAY, WEEK] if self.clock.in_seconds and not self.pattern else []
        return tuple(length / self.step for length in lengths if length >= 2 * self.step)

    @property
    def year(self) -> float | None:
        """The year in steps."""
        if not self.clock.in_seconds:
            return None
        return (self.pattern.slots_per_year if self.pattern else YEAR) / self.step

    def wall_time(self, time: Floats) -> Floats:
        """`time`, in steps, moved by clock changes so that daily cycles keep their phase."""
        if self.clock.zone is None or self.clock.wall:
            return time
        shift_at_start = self._local_readings(np.zeros(1))[0] - self.start
        steps = _by_whole_step(self._local_readings, time) - self.start - shift_at_start
        return steps / self.step

    def month_position(self, time: Floats) -> tuple[Ints, Ints] | None:
        """The day of the month from 1 and the days in that month, or None without dates."""
        if not self.clock.dated:
            return None

        def of_steps(steps: Floats) -> np.ndarray:
            return np.stack(month_position(self._local_readings(steps) + self.clock.origin))

        day, days_in_month = _by_whole_step(of_steps, time)
        return day, days_in_month

    def _readings(self, offsets: Floats) -> Floats:
        counts = offsets + self.start
        return self.pattern.reading(counts) if self.pattern else counts

    def _local_readings(self, time: Floats) -> Floats:
        readings = self._readings(time * self.step)
        if self.clock.zone is None or self.clock.wall:
            return readings
        clock = replace(self.clock, unit="us")
        return replace(clock, wall=True).read(clock.write(readings))


def _by_whole_step(function: Callable[[Floats], np.ndarray], time: Floats) -> np.ndarray:
    """Evaluate once a step where many series share the same steps."""
    if len(time) > 2 * (np.ptp(time) + 1 if len(time) else 0):
        steps = time.astype(np.int64)
        if (steps == time).all():
            first = steps.min()
            return function(np.arange(first, steps.max() + 1.0))[..., steps - first]
    return function(time)
