"""Where rows fall in the seasons of a model."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from skreservoir._saving.records import record
from skreservoir._time.calendar import Calendar
from skreservoir._typing import Floats, Ints

N_CLOCK_HANDS = 6

_MAX_BINS = 2016
_BINS_OF_LONG_CYCLE = 365
_FEWEST_STEPS_IN_FINE_YEAR = 40


@dataclass(frozen=True)
class Cycle:
    """Where some rows fall in a cycle.

    `between` is each row's distance from the middle of its bin, where steps and bins do not line
    up. `turn` counts repeats. An `evolving` cycle repeats often enough to follow as it changes.
    """

    length: float
    n_bins: int
    bins: Ints
    between: Floats | None = None
    turn: Ints | None = None
    evolving: bool = False

    @classmethod
    def of_length(cls, length: float, time: Floats, rank: int) -> Cycle:
        n_bins = max(round(length), 2) if length <= _MAX_BINS else _BINS_OF_LONG_CYCLE
        position = time * (n_bins / length)
        nearest = np.floor(position + 0.5).astype(np.int64)
        turn = nearest // n_bins
        bins = nearest - n_bins * turn  # Several times as fast as divmod.
        if n_bins == length:
            return cls(length, n_bins, bins, evolving=rank < 2)
        return cls(length, n_bins, bins, position - nearest, turn, rank == 0 and length < 60)


@record("seasons")
class Seasons:
    """Cycle `lengths` in steps, shortest first. A `year` of weeks or finer steps stands apart."""

    lengths: tuple[float, ...]
    calendar: Calendar
    year: float | None

    @classmethod
    def of(cls, lengths: tuple[float, ...], calendar: Calendar, are_given: bool) -> Seasons:
        year = calendar.year
        if not year or year < _FEWEST_STEPS_IN_FINE_YEAR:
            return cls(lengths, calendar, None)
        others = tuple(length for length in lengths if abs(length / year - 1) > 0.02)
        return cls(others, calendar, year if others != lengths or not are_given else None)

    @property
    def is_coarse(self) -> bool:
        """Whether steps are half months or longer."""
        return 0 < (self.calendar.year or 0) < _FEWEST_STEPS_IN_FINE_YEAR

    @property
    def first(self) -> int:
        """The shortest season in whole steps, or 1."""
        return round(self.lengths[0]) if self.lengths else 1

    @cached_property
    def longest(self) -> int:
        """The longest evolving season, or 1."""
        return max((cycle.n_bins for cycle in self.at(np.zeros(1)) if cycle.evolving), default=1)

    @property
    def day(self) -> int:
        """Rows in a day, or 1. Without dates, a first season of 24 rows or more is the day."""
        if self.calendar.year:
            return max(round(self.calendar.year / 365.25), 1)
        return self.first if self.first >= 24 else 1

    def at(self, time: Floats) -> list[Cycle]:
        wall = self.calendar.wall_time(time) if self.lengths else time
        return [Cycle.of_length(length, wall, rank) for rank, length in enumerate(self.lengths)]


def clock(cycles: list[Cycle], rows: Ints) -> Floats:
    """The hands of two harmonics of the shortest cycle, and of one of the next."""
    hands = np.zeros((len(rows), N_CLOCK_HANDS // 2), np.complex128)
    evolving = [cycle for cycle in cycles if cycle.evolving]
    for column, (rank, harmonic) in enumerate([(0, 1), (0, 2), (1, 1)]):
        if rank < len(evolving):
            cycle = evolving[rank]
            hand = np.exp(2j * np.pi * harmonic * np.arange(cycle.n_bins) / cycle.n_bins)
            hands[:, column] = hand[cycle.bins[rows]]
    return hands.view(np.float64)
