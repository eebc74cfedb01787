"""Many series in flat arrays: the form in which forecasting models see all data."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import field
from itertools import pairwise
from math import prod

import numpy as np

from skreservoir._jit import kernel
from skreservoir._saving.records import record
from skreservoir._typing import Floats, Ints

Index = np.ndarray | slice

_NO_COLUMNS = np.empty((0, 0))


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
    X : ndarray of shape (n_rows, n_known)
        Covariates that are known ahead.
    past : ndarray of shape (n_rows, n_past)
        Covariates that are known up to the forecast origin. A query has none.
    static : ndarray of shape (n_series, n_static)
        Covariates that describe a series.

    Covariates are in the user's units, with a code for each category and NaN where unknown.
    """

    bounds: Ints
    time: Floats
    y: Floats
    X: Floats
    past: Floats = field(default_factory=lambda: _NO_COLUMNS)
    static: Floats = field(default_factory=lambda: _NO_COLUMNS)

    @classmethod
    def of_rows(cls, series: np.ndarray, n_series: int, *columns: Floats) -> Panel:
        """From rows that are sorted by series and time."""
        first_rows = np.searchsorted(series, np.arange(n_series, dtype=series.dtype))
        return cls(np.append(first_rows, len(series)), *columns)

    @property
    def n_series(self) -> int:
        return len(self.bounds) - 1

    @property
    def lengths(self) -> Ints:
        return self.bounds[1:] - self.bounds[:-1]

    @property
    def series(self) -> Ints:
        """The series of each row."""
        return np.repeat(np.arange(self.n_series), self.lengths)

    @property
    def row_numbers(self) -> Ints:
        """Of each row within its series, from 0."""
        return ranges(np.zeros(self.n_series, np.int64), self.lengths)

    @property
    def first_time(self) -> Floats:
        return self.time[self.bounds[:-1]]

    @property
    def last_time(self) -> Floats:
        """The forecast origin of each series."""
        return self.time[self.bounds[1:] - 1]

    def pooled(self) -> Panel:
        """All rows as one series, for what the series share."""
        return Panel(self.bounds[[0, -1]], self.time, self.y, self.X)

    def shard(self, start: int, stop: int) -> Panel:
        """A view of the series from `start` up to `stop`."""
        bounds = self.bounds[start : stop + 1]
        return self.take(bounds - bounds[0], slice(bounds[0], bounds[-1]), slice(start, stop))

    def select(self, series: Ints, lengths: Ints | None = None) -> Panel:
        """A copy of the given series, each cut to its first `lengths` rows."""
        lengths = self.lengths[series] if lengths is None else lengths
        return self.take(bounds_of(lengths), ranges(self.bounds[series], lengths), series)

    def recent(self, n_rows: int) -> Panel:
        """A copy of the last `n_rows` of each series."""
        lengths = np.minimum(self.lengths, n_rows)
        return self.take(bounds_of(lengths), ranges(self.bounds[1:] - lengths, lengths))

    def stretches(self, starts: Ints, lengths: Ints) -> Panel:
        """The `lengths` rows from each of the rows `starts`, as series of their own."""
        owners = np.searchsorted(self.bounds[:-1], starts, side="right") - 1
        return self.take(bounds_of(lengths), ranges(starts, lengths), owners)

    def take(self, bounds: Ints, rows: Index, series: Index = slice(None)) -> Panel:
        """The given `rows`, cut at `bounds` into series that are described like `series`."""
        past = self.past[rows] if self.past.shape[1] else _NO_COLUMNS
        static = self.static[series] if self.static.shape[1] else _NO_COLUMNS
        return Panel(bounds, self.time[rows], self.y[rows], self.X[rows], past, static)

    def by_row(self, values: np.ndarray) -> np.ndarray:
        """A value for each series, repeated over its rows."""
        return np.repeat(values, self.lengths, axis=0)

    def reduce(self, function: np.ufunc, values: np.ndarray, empty: float = np.nan) -> Floats:
        """Reduce `values` over the rows of each series. One without rows gets `empty`."""
        result, filled = np.full((self.n_series, *values.shape[1:]), empty), self.lengths > 0
        result[filled] = function.reduceat(values, self.bounds[:-1][filled], dtype=result.dtype)
        return result

    def mean(self, values: np.ndarray) -> Floats:
        """Each series' mean of the `values` that are not NaN, or 0."""
        columns = np.asarray(values, np.float64).reshape(len(values), prod(values.shape[1:])).T
        means = _means(np.require(columns, requirements=["C", "W"]), self.bounds.astype(np.int64))
        return means.reshape(self.n_series, *values.shape[1:])


@kernel(fastmath={"reassoc"})
def _means(columns: Floats, bounds: Ints) -> Floats:
    means = np.empty((len(bounds) - 1, len(columns)))
    for j in range(len(columns)):
        for series in range(len(means)):
            total, count = 0.0, 0
            for row in range(np.uintp(bounds[series]), np.uintp(bounds[series + 1])):
                is_known = not np.isnan(columns[j, row])
                total += columns[j, row] if is_known else 0.0
                count += is_known
            means[series, j] = total / max(count, 1)
    return means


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
