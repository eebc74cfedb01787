"""Runs of zeros in one series: which are closures, which return each year, and when they end."""

import numpy as np

from skreservoir._features.tuning import ClosureTuning
from skreservoir._jit import kernel
from skreservoir._typing import Bools, Floats, Ints


@kernel()
def mark_spells(
    values: Floats, shortest: int, rate: float, by_chance: float, closed: Bools
) -> None:
    """Mark the runs of zeros that are too long for chance."""
    start, length = 0, 0
    for row in range(len(values) + 1):
        if row < len(values) and not abs(values[row]) > 0:
            length += values[row] == 0
            continue
        if length >= shortest and rate**length < by_chance:
            for place in range(start, row):
                closed[place] = values[place] == 0
        start, length = row + 1, 0


@kernel()
def yearly_chance(
    values: Floats, dates: Ints, reach: float, closed: Bools, end: int, seen_once: float
) -> Floats:
    """For the rows from `end`, which follow the last sale: whether their date was always closed.

    A spell in every earlier year will return. One in the only earlier year may, and has if the
    series is in a spell again. A row stands for the `dates` within its `reach`.
    """
    chance, seen = np.zeros(len(values) - end), np.flatnonzero(~np.isnan(values[:end]))
    if not closed[:end].any():
        return chance
    seen_dates, until = dates[seen], dates.min()
    if closed[end:].any():
        sold = dates[values > 0]
        later = sold[sold > dates[closed][-1] - 365]
        until = later[0] + 365 if len(later) else until
    for row in range(end, len(values)):
        n_years, n_closed = 0, 0
        for date in range(dates[row] - 365, int(seen_dates[0] - reach) - 1, -365):
            low = np.searchsorted(seen_dates, date - reach)
            same = seen[low : np.searchsorted(seen_dates, date + reach, "right")]
            n_years += len(same) > 0
            n_closed += len(same) > 0 and bool(closed[same].all())
        if n_closed == n_years > 0:
            chance[row - end] = 1 - seen_once if n_years > 1 or dates[row] < until else seen_once
    return chance


@kernel()
def lasting_chance(days: float, leads: Floats, tuning: ClosureTuning) -> Floats:
    """That `days` of zeros with no known cause are a closure, and one that lasts `leads` more."""
    return days**2 / (days**2 + tuning.even_days**2) / (1 + leads / (tuning.half_life * days))
