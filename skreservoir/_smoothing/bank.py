"""A fixed bank of exponential smoothers, run side by side, in place of a search for the best."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from skreservoir._jit import kernel
from skreservoir._typing import Bools, Floats, Ints

_LEVEL_GAINS = (0.004, 0.02, 0.07, 0.16, 0.32, 0.52, 0.77, 1.0)
# The share of the window's slope that is kept, and the gain of a damped trend over the level's.
_TRENDS = ((0.0, 0.0), (0.5, 0.0), (1.0, 0.0), (0.25, 0.25))
# The gains of the first and the second season, for series with no, one and two seasons.
_SEASON_GAINS = (
    ((0.0, 0.0),),
    ((0.0, 0.0), (0.12, 0.0), (0.3, 0.0), (0.8, 0.0)),
    ((0.0, 0.0), (0.1, 0.1), (0.3, 0.0), (0.1, 0.4), (0.9, 0.0)),
)
_PERSISTENCES = (0.0, 0.6, 0.95)
_MAX_GAIN_WITH_PERSISTENCE = 0.4
DAMPING = 0.9
# By this lead, trends and fading errors have died away.
_SETTLED_LEAD = 256
_TINY = 1e-9
# The largest bank, rounded up to whole vectors of 16.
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


class BankRows(NamedTuple):
    """Series that lie end to end, less their fixed seasonal profiles.

    Attributes
    ----------
    values, weights : ndarray of shape (n_rows,)
        The weight of a row in the losses is 0 if it is NaN, or after its series' cut.
    bounds : ndarray of shape (n_series + 1,)
    slopes, limits : ndarray of shape (n_series,)
        The drift for each step, and the size at which errors are clipped.
    squared : ndarray of shape (n_series,)
        Whether errors count squared, and not absolute.
    """

    values: Floats
    weights: Floats
    bounds: Ints
    slopes: Floats
    limits: Floats
    squared: Bools


class BankResult(NamedTuple):
    """What each smoother made of the rows. The smoothers are the last axis.

    Attributes
    ----------
    losses : ndarray of shape (n_series, 2, n_smoothers)
        Weighted mean errors at the lead 1 and at a far one, with `counts` for the weights' sums.
    errors : ndarray of shape (n_rows, n_smoothers)
        One step ahead.
    forecasts, fading : ndarray of shape (n_queries, n_smoothers)
        The forecasts without their drift, and the part of them that is a fading error.
    """

    losses: Floats
    counts: Floats
    errors: np.ndarray
    forecasts: Floats
    fading: np.ndarray


def smooth(
    rows: BankRows, seasons: list[tuple[int, Ints]], far: int, queries: tuple[Ints, Ints, Ints]
) -> BankResult:
    """Run ``bank_for(len(seasons))`` over the rows, in one pass.

    Each of up to two seasons has its number of bins, and the bin of each row. The queries are
    sorted origins, their target rows, and their leads.
    """
    bank, n_series, n_queries = bank_for(len(seasons)), len(rows.slopes), len(queries[0])
    state = np.zeros(1, _STATE)
    for name in Bank.__dataclass_fields__:
        state[name][0, : bank.size] = getattr(bank, name)
    # A season that is absent has one bin, which stays 0.
    seasons = [*seasons, *[(1, np.zeros(len(rows.values), np.int64))] * (2 - len(seasons))]
    first, second = ((np.empty((n_bins, _MOST_SMOOTHERS)), bins) for n_bins, bins in seasons)
    result = BankResult(
        np.empty((n_series, 2, bank.size)),
        np.zeros((n_series, 2)),
        np.empty((len(rows.values), bank.size), np.float32),
        np.empty((n_queries, bank.size)),
        np.empty((n_queries, bank.size), np.float32),
    )
    _smooth(rows, state, *first, *second, bank.remaining, far, queries, result)
    losses = result.losses / np.maximum(result.counts, _TINY)[:, :, None]
    losses[rows.squared] **= 0.5
    return result._replace(losses=losses + _TINY)


@kernel(fastmath=_FASTMATH)
def blended(values: np.ndarray, series: Ints, blends: Floats) -> Floats:
    """Weighted means of each row of `values`, by `blends` of shape (n_series, n, n_smoothers)."""
    means = np.empty((len(values), blends.shape[1]))
    for row in range(len(values)):
        for blend in range(blends.shape[1]):
            total = 0.0
            for k in range(blends.shape[2]):
                total += blends[series[row], blend, k] * values[row, k]
            means[row, blend] = total
    return means


# In one record the compiler sees that no two fields overlap, which doubles the speed.
_FIELDS = (*Bank.__dataclass_fields__, "level", "trend", "fading", "error", "near", "far", "left")
_STATE = np.dtype([(name, float, (_MOST_SMOOTHERS,)) for name in _FIELDS], align=True)


@kernel(fastmath=_FASTMATH)
def _smooth(
    rows: BankRows,
    state: np.ndarray,
    first: Floats,
    first_bins: Ints,
    second: Floats,
    second_bins: Ints,
    remaining: Floats,
    far: int,
    queries: tuple[Ints, Ints, Ints],
    result: BankResult,
) -> None:
    """`first` and `second` are room for the seasons' states, of shape (n_bins, n_smoothers).

    At each row, the smoothers take in its value, are scored on the row `far` steps on, and answer
    the queries that start there.
    """
    values, weights, bounds, slopes, limits, is_squared = rows
    (origins, targets, leads), (losses, counts, errors, forecasts, fading) = queries, result
    s, size, query = state[0], errors.shape[1], 0
    # Whole vectors, since the few smoothers after the last one would take as long as the rest.
    n, far_reach = -(-size // 16) * 16, _reach(far)
    for k in range(size):
        s.left[k] = remaining[far, k]
    for series in range(len(slopes)):
        first[:], second[:] = 0, 0
        for k in range(n):
            s.level[k] = s.trend[k] = s.fading[k] = s.near[k] = s.far[k] = 0
        slope, limit, squared, n_seen = slopes[series], limits[series], 1.0 * is_squared[series], 0
        for row in range(bounds[series], bounds[series + 1]):
            value, weight, i, j = values[row], weights[row], first_bins[row], second_bins[row]
            n_seen += not np.isnan(value)
            if np.isnan(value) or n_seen == 1:
                for k in range(n):
                    s.trend[k] *= DAMPING
                    moved = s.level[k] + s.trend[k] + s.drift[k] * slope
                    s.level[k] = moved if np.isnan(value) else value
                    s.fading[k] *= s.persistence[k]
                    s.error[k] = 0
            else:
                least = 1 / n_seen
                for k in range(n):
                    expected = s.level[k] + DAMPING * s.trend[k] + s.drift[k] * slope
                    error = value - expected - first[i, k] - second[j, k]
                    # An error is trusted further when the one before it was large too.
                    room = limit + abs(s.fading[k])
                    clipped, gain = min(max(error, -room), room), max(s.level_gain[k], least)
                    s.error[k] = error - s.persistence[k] * s.fading[k]
                    s.near[k] += weight * _loss(s.error[k], squared)
                    s.level[k] = expected + gain * clipped
                    s.trend[k] = DAMPING * s.trend[k] + s.trend_gain[k] * clipped
                    s.fading[k] = error - gain * clipped
                    rest = (1 - gain) * clipped
                    first[i, k] += s.first_gain[k] * rest
                    second[j, k] += s.second_gain[k] * rest
                counts[series, 0] += weight
            for k in range(size):
                errors[row, k] = s.error[k]

            if n_seen and row + far < bounds[series + 1] and weights[row + far] > 0:
                value, weight = values[row + far], weights[row + far]
                i, j = first_bins[row + far], second_bins[row + far]
                for k in range(n):
                    moved = far_reach * s.trend[k] + far * slope * s.drift[k]
                    moved += s.left[k] * s.fading[k] + first[i, k] + second[j, k]
                    s.far[k] += weight * _loss(value - s.level[k] - moved, squared)
                counts[series, 1] += weight

            while query < len(origins) and origins[query] == row:
                i, j = first_bins[targets[query]], second_bins[targets[query]]
                lead, reach = min(leads[query], _SETTLED_LEAD), _reach(leads[query])
                for k in range(size):
                    fading[query, k] = left = remaining[lead, k] * s.fading[k]
                    moved = reach * s.trend[k] + left + first[i, k] + second[j, k]
                    forecasts[query, k] = s.level[k] + moved
                query += 1
        for k in range(size):
            losses[series, 0, k], losses[series, 1, k] = s.near[k], s.far[k]


@kernel(inline="always")
def _loss(error: float, squared: float) -> float:
    return abs(error) * (1 - squared + squared * abs(error))


@kernel(inline="always")
def _reach(lead: int) -> float:
    """How many steps' worth of a damped trend add up over `lead` steps."""
    return DAMPING * (1 - DAMPING ** min(lead, _SETTLED_LEAD)) / (1 - DAMPING)
