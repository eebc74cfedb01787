"""A fixed bank of exponential smoothers, run side by side, in place of a search for the best."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, cached_property
from itertools import product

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
        # All bins of both seasons, and one that stays 0, are rows of one table.
        table, n_rows = np.zeros((len(values), 2), np.int64), 1
        for column, (n_bins, bins) in enumerate(seasons):
            table[:, column] = n_rows + bins
            n_rows += n_bins
        self._data = values, table, bounds.copy(), n_known, squared, slope, limits, n_rows

    def losses(self, leads: Ints, weights: Floats) -> tuple[Floats, Floats]:
        """Each smoother's weighted mean error before the cut, and the weight behind it.

        The shapes are (n_series, n_leads, n_smoothers) and (n_series, n_leads).
        """
        n_series, n_smoothers = len(self.slope), len(self.bank.drift)
        sums, nothing = np.zeros((n_series, len(leads), n_smoothers + 1)), np.empty(0, np.int64)
        self._run(leads, weights, sums, (nothing,) * 3, np.empty((n_series, 0, n_smoothers)))
        counts = sums[:, :, -1]
        means = sums[:, :, :-1] / np.maximum(counts, _TINY)[:, :, None]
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
        unscored = np.empty(0, np.int64), np.empty(0), np.empty((0, 0, 0))
        return self._run(*unscored, (origins, targets, leads), blends)

    def _run(
        self, leads: Ints, weights: Floats, sums: Floats, queries: tuple[Ints, ...], blends: Floats
    ) -> tuple[Floats, Floats]:
        forecasts = np.empty((len(queries[0]), blends.shape[1] + 1))
        errors = np.zeros(len(self._data[0]))
        _smooth(
            *self._data,
            *(self.bank.settings, self.bank.remaining, leads, weights, sums),
            *(*queries, blends, forecasts, errors),
        )
        return forecasts, errors


@kernel(fastmath={"reassoc", "contract", "nsz"})
def _smooth(
    values: Floats,
    bins: Ints,
    bounds: Ints,
    n_known: Ints,
    intermittent: np.ndarray,
    slopes: Floats,
    limits: Floats,
    n_bins: int,
    settings: Floats,
    remaining: Floats,
    scored_leads: Ints,
    row_weights: Floats,
    sums: Floats,
    origins: Ints,
    targets: Ints,
    leads: Ints,
    blends: Floats,
    answers: Floats,
    errors: Floats,
) -> None:
    """One pass that scores the smoothers into `sums`, or answers queries, or both."""
    size, n_blends, query = settings.shape[1], blends.shape[1], 0
    level_gain, drift, trend_gain = settings[0], settings[1], settings[2]
    first_gain, second_gain, persistence = settings[3], settings[4], settings[5]
    work = np.zeros(size)
    for window in range(len(n_known)):
        level, trend, fading = np.zeros(size), np.zeros(size), np.zeros(size)
        season, n_seen = np.zeros((n_bins, size)), 0
        slope, limit, cut = slopes[window], limits[window], bounds[window] + n_known[window]
        squared = 1.0 * intermittent[window]
        for row in range(bounds[window], bounds[window + 1] if n_blends else cut):
            if n_blends and (query == len(origins) or origins[query] >= bounds[window + 1]):
                break
            value = values[row]
            if np.isnan(value):
                for k in range(size):
                    trend[k] *= _DAMPING
                    level[k] += trend[k] + drift[k] * slope
                    fading[k] *= persistence[k]
            elif n_seen == 0:
                n_seen = 1
                for k in range(size):
                    level[k] = value
            else:
                n_seen += 1
                first, second, least = season[bins[row, 0]], season[bins[row, 1]], 1 / n_seen
                for k in range(size):
                    expected = level[k] + _DAMPING * trend[k] + drift[k] * slope
                    error = value - expected - first[k] - second[k]
                    # An error is trusted further when the one before it was large too.
                    room = limit + abs(fading[k])
                    clipped, gain = min(max(error, -room), room), max(level_gain[k], least)
                    work[k] = error - persistence[k] * fading[k]
                    level[k] = expected + gain * clipped
                    trend[k] = _DAMPING * trend[k] + trend_gain[k] * clipped
                    fading[k] = error - gain * clipped
                    answer = (1 - gain) * clipped
                    first[k] += first_gain[k] * answer
                    second[k] += second_gain[k] * answer
                if n_blends:
                    errors[row] = _dot(blends[window, 0], work)

            for j in range(len(scored_leads) if n_seen else 0):
                lead = scored_leads[j]
                if row + lead < cut and row_weights[row + lead] > 0:
                    first, second = season[bins[row + lead, 0]], season[bins[row + lead, 1]]
                    left, reach = remaining[min(lead, _SETTLED_LEAD)], _reach(lead)
                    total, weight, value = (
                        sums[window, j],
                        row_weights[row + lead],
                        values[row + lead],
                    )
                    for k in range(size):
                        moved = reach * trend[k] + lead * slope * drift[k] + left[k] * fading[k]
                        error = abs(value - level[k] - moved - first[k] - second[k])
                        total[k] += weight * error * (1 - squared + squared * error)
                    total[size] += weight

            while query < len(origins) and origins[query] == row:
                target, lead = targets[query], leads[query]
                first, second = season[bins[target, 0]], season[bins[target, 1]]
                left, reach = remaining[min(lead, _SETTLED_LEAD)], _reach(lead)
                for k in range(size):
                    work[k] = left[k] * fading[k]
                answers[query, n_blends] = _dot(blends[window, 0], work)
                for k in range(size):
                    work[k] += level[k] + reach * trend[k] + first[k] + second[k]
                for blend in range(n_blends):
                    answers[query, blend] = _dot(blends[window, blend], work)
                query += 1


@kernel(inline="always")
def _reach(lead: int) -> float:
    """How many steps' worth of a damped trend add up over `lead` steps."""
    return _DAMPING * (1 - _DAMPING ** min(lead, _SETTLED_LEAD)) / (1 - _DAMPING)


@kernel(fastmath={"reassoc", "contract", "nsz"})
def _dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for k in range(len(a)):
        total += a[k] * b[k]
    return total
