"""A fixed bank of exponential smoothers, run side by side, in place of a search for the best."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from skreservoir._jit import kernel
from skreservoir._typing import Bools, Floats, Ints

_LEVEL_GAINS = (0.004, 0.02, 0.07, 0.16, 0.32, 0.52, 0.77, 1.0)
# The share of the window's slope that is kept, and the gain of a damped trend over the level's.
_TRENDS = ((0.0, 0.0), (0.5, 0.0), (1.0, 0.0), (0.25, 0.25))
_SEASON_GAINS = (
    ((0.0, 0.0),),
    ((0.0, 0.0), (0.12, 0.0), (0.3, 0.0), (0.8, 0.0)),
    ((0.0, 0.0), (0.1, 0.1), (0.3, 0.0), (0.1, 0.4), (0.9, 0.0)),
)
_PERSISTENCES = (0.0, 0.6, 0.95)
_MAX_GAIN_WITH_PERSISTENCE = 0.4
_DAMPING = 0.9
_SETTLED_LEAD = 256
_TINY = 1e-9
_MOST_SMOOTHERS = 192
_FASTMATH = {"reassoc", "contract", "nsz"}


@dataclass(frozen=True)
class Bank:
    """The settings of each smoother, as arrays of shape (n_smoothers,).

    `persistence` is the share of an error that is still there a step later.
    """

    level_gain: Floats
    drift: Floats
    trend_gain: Floats
    first_gain: Floats
    second_gain: Floats
    persistence: Floats

    @property
    def size(self) -> int:
        return len(self.drift)

    @cached_property
    def settings(self) -> Floats:
        return np.array([getattr(self, name) for name in self.__dataclass_fields__])

    @cached_property
    def prior(self) -> Floats:
        """Log weights before any data.

        They favour a constant mean, the simplest account of a short noisy series, and otherwise
        half the slope, as the Theta method does.
        """
        drift = 0.6 * (self.drift == 0.5) - 0.7 * (self.drift == 1)
        still = (self.level_gain < 0.03) & (self.persistence == 0)
        steady = still * (1.5 + 3.0 * (self.drift == 0))
        return steady + drift + 0.5 * (self.first_gain > 0) - 0.3 * (self.persistence > 0)

    @cached_property
    def intermittent_prior(self) -> Floats:
        """One sale says little about a rate, so these favour smoothers that move slowly."""
        gains = self.level_gain + self.first_gain + self.persistence
        return -15.0 * gains - 3.0 * (self.drift > 0)

    def mean(self, weights: Floats) -> Bank:
        """The mean settings under each row of `weights`."""
        return Bank(*(self.settings @ weights.T / weights.sum(axis=1)))

    @cached_property
    def remaining(self) -> Floats:
        """The share of an error that is left at each lead."""
        return self.persistence ** np.arange(_SETTLED_LEAD + 1.0)[:, None]


@cache
def bank_for(n_cycles: int) -> Bank:
    choices = _LEVEL_GAINS, _TRENDS, _SEASON_GAINS[n_cycles], _PERSISTENCES
    rows = []
    for choice in product(*map(enumerate, choices)):
        places, (gain, (drift, trend), seasons, persistence) = zip(*choice, strict=True)
        # The forecast averages its neighbours, so every other point of a large grid is enough.
        thinned = n_cycles and sum(places) % 2
        if not thinned and not (persistence and gain > _MAX_GAIN_WITH_PERSISTENCE):
            rows.append((gain, drift, gain * trend, *seasons, persistence))
    return Bank(*np.array(rows).T)


class Smoothing:
    """The bank at work on series that lie end to end, less their fixed seasonal profiles.

    Parameters
    ----------
    values : ndarray of shape (n_rows,)
    bounds : ndarray of shape (n_series + 1,)
    n_known : ndarray of shape (n_series,)
        The rows before each series' cut, on which the smoothers are scored.
    slope, limits : ndarray of shape (n_series,)
        The drift for each step, and the size at which errors are clipped.
    squared : ndarray of shape (n_series,)
        Whether errors count squared, and not absolute.
    seasons : list of (n_bins, bins)
        For up to two seasons that evolve, the position of each row.
    """

    def __init__(
        self,
        values: Floats,
        bounds: Ints,
        n_known: Ints,
        slope: Floats,
        limits: Floats,
        squared: Bools,
        seasons: list[tuple[int, Ints]],
    ) -> None:
        self.bank, self.slope, self._squared = bank_for(len(seasons)), slope, squared
        # A season that is absent has one bin, which stays 0.
        seasons = [*seasons, *[(1, np.zeros(len(values), np.int64))] * (2 - len(seasons))]
        self._n_bins, (first, second) = zip(*seasons, strict=True)
        self._rows = _Rows(values, first, second, bounds.copy(), n_known, squared, slope, limits)

    def losses(self, far: int, weights: Floats) -> tuple[Floats, Floats]:
        """Each smoother's weighted mean error before the cut, and the weight behind it.

        They are for the leads 1 and `far`: (n_series, 2, n_smoothers) and (n_series, 2).
        """
        sums, counts = (
            np.zeros((len(self.slope), 2, self.bank.size)),
            np.zeros((len(self.slope), 2)),
        )
        _score(self._rows, *self._memory(), far, weights, sums, counts)
        means = sums / np.maximum(counts, _TINY)[:, :, None]
        means[self._squared] **= 0.5
        return means + _TINY, counts

    def forecasts(
        self, origins: Ints, targets: Ints, leads: Ints, blends: Floats
    ) -> tuple[Floats, Floats]:
        """Weighted means of the smoothers' forecasts, without their drift. `origins` are sorted.

        `blends` has the shape (n_series, n_blends, n_smoothers). The result has a column for
        each blend, and a last one for the fading error within the first blend. Also returned
        are the first blend's one-step errors.
        """
        queries = origins, targets, leads
        return _forecast(self._rows, *self._memory(), self.bank.remaining, *queries, blends)

    def _memory(self) -> tuple[np.ndarray, Floats, Floats]:
        """A state with the bank's settings, and the bins of both seasons."""
        state = np.zeros(1, _STATE)
        for name, values in zip(_FIELDS, self.bank.settings, strict=False):
            state[name][0, : len(values)] = values
        first, second = (np.empty((n_bins, _MOST_SMOOTHERS)) for n_bins in self._n_bins)
        return state, first, second


class _Rows(NamedTuple):
    values: Floats
    first_bins: Ints
    second_bins: Ints
    bounds: Ints
    n_known: Ints
    squared: Bools
    slopes: Floats
    limits: Floats


# In one record the compiler sees that no two fields overlap, which doubles the speed.
_FIELDS = (*Bank.__dataclass_fields__, "level", "trend", "fading", "error", "near", "far", "left")
_STATE = np.dtype([(name, float, (_MOST_SMOOTHERS,)) for name in _FIELDS], align=True)


@kernel(fastmath=_FASTMATH)
def _score(
    rows: _Rows,
    state: np.ndarray,
    first: Floats,
    second: Floats,
    far: int,
    weights: Floats,
    sums: Floats,
    counts: Floats,
) -> None:
    values, size = rows.values, sums.shape[2]
    s, n, reach = state[0], _padded(size), _reach(far)
    s.left[:] = s.persistence**far
    for window in range(len(rows.n_known)):
        _start(s, first, second)
        slope, limit, n_seen = rows.slopes[window], rows.limits[window], 0
        start, squared = rows.bounds[window], 1.0 * rows.squared[window]
        cut = start + rows.n_known[window]
        for row in range(start, cut):
            n_seen += not np.isnan(values[row])
            i, j = rows.first_bins[row], rows.second_bins[row]
            weight = weights[row] * (n_seen > 1)
            _step(s, first, second, i, j, n, values[row], n_seen, slope, limit, weight, squared)
            counts[window, 0] += weight
            if n_seen and row + far < cut and weights[row + far] > 0:
                i, j = rows.first_bins[row + far], rows.second_bins[row + far]
                weight, value = weights[row + far], values[row + far]
                for k in range(n):
                    moved = reach * s.trend[k] + far * slope * s.drift[k] + s.left[k] * s.fading[k]
                    error = abs(value - s.level[k] - moved - first[i, k] - second[j, k])
                    s.far[k] += weight * error * (1 - squared + squared * error)
                counts[window, 1] += weight
        for k in range(size):
            sums[window, 0, k], sums[window, 1, k] = s.near[k], s.far[k]


@kernel(fastmath=_FASTMATH)
def _forecast(
    rows: _Rows,
    state: np.ndarray,
    first: Floats,
    second: Floats,
    remaining: Floats,
    origins: Ints,
    targets: Ints,
    leads: Ints,
    blends: Floats,
) -> tuple[Floats, Floats]:
    values, size = rows.values, blends.shape[2]
    s, n, n_blends, query = state[0], _padded(size), blends.shape[1], 0
    answers, errors = np.empty((len(origins), n_blends + 1)), np.zeros(len(values))
    for window in range(len(rows.n_known)):
        _start(s, first, second)
        slope, limit, n_seen = rows.slopes[window], rows.limits[window], 0
        for row in range(rows.bounds[window], rows.bounds[window + 1]):
            if query == len(origins) or origins[query] >= rows.bounds[window + 1]:
                break
            n_seen += not np.isnan(values[row])
            i, j = rows.first_bins[row], rows.second_bins[row]
            _step(s, first, second, i, j, n, values[row], n_seen, slope, limit, 0.0, 0.0)
            if n_seen > 1 and not np.isnan(values[row]):
                errors[row] = _blended(s, blends, window, 0)
            while query < len(origins) and origins[query] == row:
                i, j = rows.first_bins[targets[query]], rows.second_bins[targets[query]]
                lead, reach = min(leads[query], _SETTLED_LEAD), _reach(leads[query])
                for k in range(size):
                    s.error[k] = remaining[lead, k] * s.fading[k]
                answers[query, n_blends] = _blended(s, blends, window, 0)
                for k in range(size):
                    s.error[k] += s.level[k] + reach * s.trend[k] + first[i, k] + second[j, k]
                for blend in range(n_blends):
                    answers[query, blend] = _blended(s, blends, window, blend)
                query += 1
    return answers, errors


@kernel(inline="always")
def _step(
    s: Any,
    first: Floats,
    second: Floats,
    i: int,
    j: int,
    n: int,
    value: float,
    n_seen: int,
    slope: float,
    limit: float,
    weight: float,
    squared: float,
) -> None:
    """Take in a row in the bins `i` and `j`, and add its one-step loss with this `weight`."""
    if np.isnan(value):
        for k in range(n):
            s.trend[k] *= _DAMPING
            s.level[k] += s.trend[k] + s.drift[k] * slope
            s.fading[k] *= s.persistence[k]
    elif n_seen == 1:
        for k in range(n):
            s.level[k] = value
    else:
        least = 1 / n_seen
        for k in range(n):
            expected = s.level[k] + _DAMPING * s.trend[k] + s.drift[k] * slope
            error = value - expected - first[i, k] - second[j, k]
            # An error is trusted further when the one before it was large too.
            room = limit + abs(s.fading[k])
            clipped, gain = min(max(error, -room), room), max(s.level_gain[k], least)
            s.error[k] = error - s.persistence[k] * s.fading[k]
            loss = abs(s.error[k])
            s.near[k] += weight * loss * (1 - squared + squared * loss)
            s.level[k] = expected + gain * clipped
            s.trend[k] = _DAMPING * s.trend[k] + s.trend_gain[k] * clipped
            s.fading[k] = error - gain * clipped
            rest = (1 - gain) * clipped
            first[i, k] += s.first_gain[k] * rest
            second[j, k] += s.second_gain[k] * rest


@kernel(inline="always")
def _start(s: Any, first: Floats, second: Floats) -> None:
    first[:], second[:] = 0, 0
    for k in range(_MOST_SMOOTHERS):
        s.level[k] = s.trend[k] = s.fading[k] = s.near[k] = s.far[k] = 0


@kernel(inline="always")
def _padded(size: int) -> int:
    """Whole vectors, since the few smoothers after the last one would take as long as the rest."""
    return -(-size // 16) * 16


@kernel(inline="always")
def _blended(s: Any, blends: Floats, window: int, blend: int) -> float:
    total = 0.0
    for k in range(blends.shape[2]):
        total += blends[window, blend, k] * s.error[k]
    return total


@kernel(inline="always")
def _reach(lead: int) -> float:
    """How many steps' worth of a damped trend add up over `lead` steps."""
    return _DAMPING * (1 - _DAMPING ** min(lead, _SETTLED_LEAD)) / (1 - _DAMPING)
