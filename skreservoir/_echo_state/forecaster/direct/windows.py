"""Stretches of one target's history, each with a cut after which nothing may be learned."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from skreservoir._data.panel import Panel
from skreservoir._smoothing.averages import fading_means, moving_average
from skreservoir._typing import Floats, Ints

BATCH_ROWS = 2**15
"""About so many rows are smoothed at a time, which bounds the memory."""
_MANY_ROWS = 40
TINY = 1e-9
"""Differences under this share of a series' size are rounding."""


@dataclass(frozen=True)
class Windows:
    """Windows laid end to end. Estimates use only the first `n_known` rows of each."""

    panel: Panel
    n_known: Ints
    intermittent: np.ndarray

    @cached_property
    def y(self) -> Floats:
        return self.panel.y[:, 0]

    @cached_property
    def owner(self) -> Ints:
        """The window of each row."""
        return self.panel.series

    @cached_property
    def age(self) -> Floats:
        """Rows from each row to the cut, which is negative after it."""
        last = self.panel.bounds[:-1] + self.n_known - 1.0
        return self.panel.by_row(last) - np.arange(len(self.y))

    @cached_property
    def known(self) -> np.ndarray:
        return (self.age >= 0) & ~np.isnan(self.y)

    @cached_property
    def count(self) -> Floats:
        """Observations before the cut."""
        return np.maximum(self.total(self.known), 1)

    def with_y(self, y: Floats) -> Windows:
        return replace(self, panel=replace(self.panel, y=y[:, None]))

    def total(self, values: np.ndarray) -> Floats:
        return np.add.reduceat(values, self.panel.bounds[:-1], dtype=np.float64)

    def mean(self, values: np.ndarray) -> Floats:
        """Over the observations before the cut."""
        return self.total(np.where(self.known, values, 0)) / self.count

    def slope(self, values: Floats) -> Floats:
        """The least-squares rise of `values` a step."""
        time = self.panel.by_row(self.mean(self.age)) - self.age
        return self.mean(time * values) / np.maximum(self.mean(time**2), TINY)

    def fading_means(
        self, values: Floats, rates: Floats, queries: Queries, keys: Ints | None = None
    ) -> Floats:
        """Leaky averages of the observed rows up to each origin: all, or with its target's key."""
        values = np.where(np.isnan(self.y), np.nan, values)
        asked = None if keys is None else keys[queries.target]
        return fading_means(values, self.panel.bounds, rates, queries.origin, keys, asked)

    def detrended(self, values: Floats, width: int) -> Floats:
        """`values` less their centred mean over `width` rows; 0 where y is not known."""
        means = moving_average(values, self.known, self.panel.bounds, width)
        return np.where(self.known, values - means, 0)


@dataclass(frozen=True)
class Queries:
    """Rows of the windows to forecast, sorted by the row that each forecast starts from.

    The lead is negative for a time before the first observation.
    """

    origin: Ints
    target: Ints
    lead: Ints

    @property
    def worth(self) -> float:
        """In a short backtest, many forecasts of one row show the errors little better than one."""
        return min(len(np.unique(self.target)) / min(max(len(self.target), 1), _MANY_ROWS), 1)

    def take(self, rows: np.ndarray | slice) -> Queries:
        return Queries(self.origin[rows], self.target[rows], self.lead[rows])
