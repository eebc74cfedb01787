"""Inferring the calendar from the times at which data was observed."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from skreservoir._time.axis import Axis
from skreservoir._time.calendar import GRID_TOLERANCE, Calendar
from skreservoir._time.clock import DAY, Clock
from skreservoir._time.patterns import (
    WORKING_DAYS,
    Pattern,
    WeekPattern,
    business_days,
    fiscal_patterns,
    fixed_day_patterns,
    rarer_month_patterns,
    working_week,
)
from skreservoir._typing import Floats

# Times on a grid that they hardly ever fill are irregular times that were rounded.
_MIN_SHARE_OF_SINGLE_STEPS = 0.2
_SHORTEST_HALF_MONTH = 13 * DAY
_HOUR = 3600
_FISCAL_PERIODS_AHEAD = 30
_ROWS_READ = 2_000_000

Candidate = tuple[Clock, Pattern | None, Floats]


def infer_calendar(axis: Axis) -> Calendar:
    """The calendar that leaves the fewest holes. Each series' rows are together and in order."""
    sample = axis.take(slice(_ROWS_READ))
    earlier, later = _neighbours(sample)
    if not len(earlier):
        raise ValueError(
            "No series has more than 1 sample, so the step between times is unknown. "
            "Pass at least two rows of one series."
        )
    clock = Clock.of(axis.times)
    readings = clock.read(axis.times)
    gaps = readings[later] - readings[earlier]

    best: Calendar | None = None
    best_fit: tuple = (_MIN_SHARE_OF_SINGLE_STEPS, True)
    for reader, pattern, counts in _candidates(axis, clock, readings, gaps.min()):
        first, second, start = earlier, later, counts[0]
        if isinstance(pattern, WeekPattern) and (strays := counts % 1 != 0).any():
            first, second = _neighbours(sample.take(~strays[sample.codes]))
            start = np.floor(start)
        step, *fit = _common_step(counts[second] - counts[first])
        if tuple(fit) > best_fit:
            best, best_fit = Calendar(reader, pattern, float(start), step, True), tuple(fit)
        if best_fit == (1, True):
            break
    return best or Calendar(clock, None, float(readings[0]), float(np.median(gaps)), False)


def _neighbours(axis: Axis) -> tuple[np.ndarray, np.ndarray]:
    """The codes of each row and of the next, within a series."""
    follows = np.flatnonzero(axis.series[1:] == axis.series[:-1])
    return axis.codes[follows], axis.codes[follows + 1]


def _candidates(axis: Axis, clock: Clock, readings: Floats, min_gap: float) -> Iterator[Candidate]:
    """Ways to count the times. Of two that fit equally well, the earlier wins."""
    if not clock.dated:
        yield clock, None, readings
        return
    wall = replace(clock, wall=True)
    local = wall.read(axis.times) if clock.zone else readings

    def matching(patterns: Iterator[Pattern], dates: Floats = local) -> Iterator[Candidate]:
        for pattern in patterns if min_gap >= _SHORTEST_HALF_MONTH else ():
            if (pattern.count(dates) % 1 == 0).all():
                yield wall, pattern, pattern.count(local)

    # What the index says of itself comes first.
    freq = getattr(axis.times, "freq", None) if clock.kind == "datetime" else None
    if isinstance(freq, pd.offsets.FY5253 | pd.offsets.FY5253Quarter):
        ahead = pd.date_range(axis.times[-1], periods=_FISCAL_PERIODS_AHEAD, freq=freq)
        yield from matching(
            fiscal_patterns(local, clock.origin), np.append(local, wall.read(ahead))
        )
    elif isinstance(freq, pd.offsets.Hour | pd.offsets.Minute | pd.offsets.Second):
        yield clock, None, readings
    elif clock.weekmask:
        days = business_days(clock.weekmask, local[0] % DAY)
        yield wall, days, days.count(local)

    yield from matching(fixed_day_patterns(local, clock))
    # Days and shifts stay at their hour when the clocks change; hours stay 60 minutes long, and
    # so do days that were stamped in UTC.
    shifts = min_gap > _HOUR and clock.freq is None and not (local % min_gap).any()
    stamped_in_utc = (local % DAY).any() and not (readings % DAY).any() and freq is None
    even = [(wall, None, local), (clock, None, readings)] if clock.zone else [(clock, None, local)]
    yield from even if (min_gap > DAY / 2 and not stamped_in_utc) or shifts else even[::-1]
    yield from matching(rarer_month_patterns(local, clock.origin))
    yield from matching(fiscal_patterns(local, clock.origin))
    if week := working_week(np.unique(local)):
        yield wall, week, week.count(local)
    # Every second or third working day fills too few days to show the weekend.
    days = business_days(WORKING_DAYS, local[0] % DAY)
    if min_gap > DAY and not (days.count(local) % 1).any():
        yield wall, days, days.count(local)


def _common_step(gaps: Floats) -> tuple[float, float, bool]:
    """The step that gaps are multiples of, the share of single steps, and whether it is exact."""
    shortest = gaps.min() if len(gaps) else 0
    if shortest <= 0:
        return 0.0, 0.0, False
    if shortest == gaps.max():
        return float(shortest), 1.0, True
    single = gaps < 1.5 * shortest
    multiples = np.rint(gaps / gaps[single].mean())
    exact = (gaps == multiples * shortest).all()
    step = shortest if exact else gaps.sum() / multiples.sum()
    if np.abs(gaps / step - multiples).max() > GRID_TOLERANCE:
        return 0.0, 0.0, False
    return float(step), float(single.mean()), bool(exact)
