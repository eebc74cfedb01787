"""Stretches of one target's history, each with a cut after which nothing may be learned."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from skreservoir._data.panel import Panel
from skreservoir._jit import kernel
from skreservoir._typing import Floats, Ints

BATCH_ROWS = 2**15
TINY = 1e-9
"""Differences under this share of a series' size are rounding."""

_INTERMITTENT_ZEROS = 0.25
_LOG_FLOOR = 0.3
_MAX_LOG = 20.0


@dataclass(frozen=True)
class Windows:
    """Windows laid end to end. Estimates use only the first `n_known` rows of each."""

    panel: Panel
    n_known: Ints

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
        return self.by_row(self.panel.bounds[:-1] + self.n_known - 1.0) - np.arange(len(self.y))

    @cached_property
    def known(self) -> np.ndarray:
        return (self.age >= 0) & ~np.isnan(self.y)

    @cached_property
    def count(self) -> Floats:
        """Observations before the cut."""
        return np.maximum(self.total(self.known), 1)

    @cached_property
    def size(self) -> Floats:
        """The mean absolute value, and so the unit of each window."""
        return np.maximum(self.mean(np.abs(self.y)), 1e-100)

    @cached_property
    def lowest(self) -> Floats:
        return np.minimum.reduceat(np.where(self.known, self.y, np.inf), self.panel.bounds[:-1])

    @cached_property
    def zeros(self) -> Floats:
        """The share of observations that are zero."""
        return self.mean(self.y == 0)

    @cached_property
    def intermittent(self) -> np.ndarray:
        """Whether demand is intermittent, so that its mean is wanted and not its median."""
        return self.zeros >= _INTERMITTENT_ZEROS

    @cached_property
    def loggable(self) -> Floats:
        """From 1 for a positive series to 0 for an intermittent or negative one."""
        return np.maximum(1 - self.zeros / _INTERMITTENT_ZEROS, 0) * (self.lowest >= 0)

    def by_row(self, values: np.ndarray) -> np.ndarray:
        return np.repeat(values, self.panel.lengths, axis=0)

    def total(self, values: np.ndarray) -> Floats:
        return np.add.reduceat(values, self.panel.bounds[:-1], dtype=np.float64)

    def mean(self, values: np.ndarray) -> Floats:
        """Over the observations before the cut."""
        return self.total(np.where(self.known, values, 0)) / self.count

    def slope(self, values: Floats) -> Floats:
        """The least-squares rise of `values` a step."""
        time = self.by_row(self.mean(self.age)) - self.age
        return self.mean(time * values) / np.maximum(self.mean(time**2), TINY)

    def detrended(self, values: Floats, width: int) -> Floats:
        """`values` less their centred mean over `width` rows; 0 where y is not known."""
        columns = np.ascontiguousarray(values.reshape(len(values), -1))
        rest = np.zeros_like(columns)
        _detrend(columns, self.known, self.panel.bounds.copy(), self.n_known, width, rest)
        return rest.reshape(values.shape)


@dataclass(frozen=True)
class Scale:
    """Each window's y over its size, or the logarithm of that.

    A series that comes near zero is shifted first, so that small values do not rule its logs.
    """

    windows: Windows
    logged: bool

    @cached_property
    def shift(self) -> Floats:
        return np.maximum(_LOG_FLOOR - self.windows.lowest / self.windows.size, 0)

    @cached_property
    def values(self) -> Floats:
        windows = self.windows
        # After a cut, y may be any multiple of the size before it.
        size = windows.by_row(windows.size)
        relative = np.clip(windows.y, -1e12 * size, 1e12 * size) / size
        if not self.logged:
            return relative
        return np.log(np.maximum(relative + windows.by_row(self.shift), _LOG_FLOOR / 4))

    def restored(self, window: Ints, values: Floats, drift: Floats) -> tuple[Floats, Floats]:
        """``values + drift`` over the size of the window, and its derivative by `values`.

        Growth in logs is continued along its tangent, since it seldom compounds for long.
        """
        if not self.logged:
            return values + drift, np.ones_like(values)
        growth = np.where(drift > 0, 1 + drift, np.exp(np.minimum(drift, 0)))
        shifted = np.exp(np.minimum(values, _MAX_LOG)) * growth
        return shifted - self.shift[window], shifted

    def bounded(self, change: Floats) -> Floats:
        """A change on this scale, kept to where the derivative of `restored` describes it."""
        return np.tanh(change) if self.logged else change


@dataclass(frozen=True)
class Queries:
    """Rows of the windows to forecast, sorted by the row that each forecast starts from."""

    origin: Ints
    target: Ints
    lead: Ints
    X: Floats


@kernel()
def _detrend(
    values: Floats, known: np.ndarray, bounds: Ints, n_known: Ints, width: int, rest: Floats
) -> None:
    for window in range(len(n_known)):
        start, n = bounds[window], n_known[window]
        span = min(width, n)
        sums, counts = np.zeros(n + 1), np.zeros(n + 1)
        for column in range(values.shape[1]):
            for t in range(n):
                sums[t + 1] = sums[t] + (values[start + t, column] if known[start + t] else 0.0)
                counts[t + 1] = counts[t] + known[start + t]
            # Near the ends the mean is continued along the slope of the whole window.
            n_first, n_last, slope = counts[span], counts[n] - counts[n - span], 0.0
            if n > span and n_first * n_last > 0:
                slope = ((sums[n] - sums[n - span]) / n_last - sums[span] / n_first) / (n - span)
            for t in range(n):
                if known[start + t]:
                    a = min(max(t - span // 2, 0), n - span)
                    b = min(max(t - (span - 1) // 2, 0), n - span)
                    total = sums[a + span] - sums[a] + sums[b + span] - sums[b]
                    mean = total / (counts[a + span] - counts[a] + counts[b + span] - counts[b])
                    off_centre = t - (a + b + span - 1) / 2
                    rest[start + t, column] = values[start + t, column] - mean - slope * off_centre
