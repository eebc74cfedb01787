"""Many series in flat arrays: the form in which forecasting models see all data."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from skreservoir._saving.records import record
from skreservoir._typing import Floats, Ints


@record("panel")
class Panel:
    """Series laid end to end, each in time order. A single series is a panel of one.

    Attributes
    ----------
    bounds : ndarray of shape (n_series + 1,)
        Series ``i`` holds the rows ``bounds[i]:bounds[i + 1]``.
    time : ndarray of shape (n_rows,)
        In steps of the calendar, from an origin that all series share.
    y : ndarray of shape (n_rows, n_targets)
        In the user's units, NaN where unobserved. It has no columns in a query.
    X : ndarray of shape (n_rows, n_regressors)
        Standardised regressors. Where they are unknown they are 0, their training mean.
    """

    bounds: Ints
    time: Floats
    y: Floats
    X: Floats

    @property
    def n_series(self) -> int:
        return len(self.bounds) - 1

    @property
    def lengths(self) -> Ints:
        return np.diff(self.bounds)

    @property
    def series(self) -> Ints:
        """The series of each row."""
        return np.repeat(np.arange(self.n_series), self.lengths)

    @property
    def first_time(self) -> Floats:
        return self.time[self.bounds[:-1]]

    @property
    def last_time(self) -> Floats:
        """The forecast origin of each series."""
        return self.time[self.bounds[1:] - 1]

    def shard(self, start: int, stop: int) -> Panel:
        """A view of the series from `start` up to `stop`."""
        bounds = self.bounds[start : stop + 1]
        rows = slice(bounds[0], bounds[-1])
        return Panel(bounds - bounds[0], self.time[rows], self.y[rows], self.X[rows])

    def select(self, series: Ints, lengths: Ints | None = None) -> Panel:
        """A copy of the given series, each cut to its first `lengths` rows."""
        lengths = self.lengths[series] if lengths is None else lengths
        return self.stretches(self.bounds[series], lengths)

    def recent(self, n_rows: int) -> Panel:
        """A copy of the last `n_rows` of each series."""
        lengths = np.minimum(self.lengths, n_rows)
        return self.stretches(self.bounds[1:] - lengths, lengths)

    def stretches(self, starts: Ints, lengths: Ints) -> Panel:
        """The `lengths` rows from each of the rows `starts`, as series of their own."""
        rows = ranges(starts, lengths)
        return Panel(bounds_of(lengths), self.time[rows], self.y[rows], self.X[rows])


def bounds_of(lengths: Ints) -> Ints:
    return np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64)


def batches(costs: np.ndarray, size: int) -> Iterator[slice]:
    """Runs of consecutive items, each of which costs about `size` or is one item."""
    firsts = np.flatnonzero(np.diff((np.cumsum(costs) - costs) // size, prepend=-1))
    return (slice(start, stop) for start, stop in pairwise([*firsts, len(costs)]))


def ranges(starts: np.ndarray, lengths: Ints) -> np.ndarray:
    """``start, start + 1, ...`` for each start and length, end to end."""
    values = np.repeat(starts - bounds_of(lengths)[:-1], lengths)
    values += np.arange(len(values))
    return values
