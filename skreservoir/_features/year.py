"""The smooth shape of the year, as a memory of the same season in the other years.

A series is split into bands of time scale. In each band the other years are weighted by the
correlation between consecutive years, and what one year alone had is cut down to the next largest.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.special import softmax

from skreservoir._data.panel import Panel
from skreservoir._data.selection import distinct, mean_by_time
from skreservoir._features.level_shifts import find_shifts
from skreservoir._features.tuning import TUNING
from skreservoir._jit import kernel
from skreservoir._saving.records import record
from skreservoir._smoothing.averages import moving_average, moving_median
from skreservoir._typing import Floats, Ints

_CORRELATIONS = np.array([0, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.95, 0.98])
_PRIOR = np.log(1 - _CORRELATIONS) / 2 - (_CORRELATIONS == 0)
_FEWEST_SERIES, _MOST_YEARS = 4, 6


@record("year")
class Year:
    """What a panel knows of the year.

    Attributes
    ----------
    length : float
        In steps.
    prior : ndarray of shape (n_bands, n_correlations)
        Log weights for a series' correlation between years.
    first : float
    common : ndarray of shape (n_steps, n_bands)
        The bands of the panel's mean from the time `first` on. It has no rows for a few series.
    common_correlation : ndarray of shape (1, n_bands)
    """

    length: float
    prior: Floats
    first: float
    common: Floats
    common_correlation: Floats

    @classmethod
    def fit(cls, panel: Panel, values: Floats, length: float) -> Year:
        """`values` are free of the shorter seasons, and of a like size in each series."""
        n_bands = len(TUNING.year_bands) - 1
        year = cls(
            length,
            np.tile(_PRIOR, (n_bands, 1)),
            0.0,
            np.empty((0, n_bands)),
            np.zeros((1, n_bands)),
        )
        if panel.n_series == 1 or panel.lengths.max() <= length:
            return year
        bands = year._bands(panel, year._without_episodes(panel, values))
        if panel.n_series >= _FEWEST_SERIES:
            mean = mean_by_time(panel, bands, int(_MOST_YEARS * length))
            year = replace(
                year,
                first=mean.time[0],
                common=mean.y,
                common_correlation=year._correlation(mean, mean.y),
            )
            bands = year._less_common(panel, bands)[0]
        shares = softmax(year._evidence(panel, bands)[0] + year.prior, axis=2)
        return replace(year, prior=np.log(shares.sum(axis=0) + _FEWEST_SERIES * softmax(_PRIOR)))

    def shape(self, panel: Panel, values: Floats) -> Floats:
        """Rows lie on consecutive steps up to the last observation, and at any times after it."""
        if not len(self.common) and panel.lengths.max() <= self.length:
            return np.zeros(len(values))
        bands, shared = self._less_common(
            panel, self._bands(panel, self._without_episodes(panel, values))
        )
        correlation = self._correlation(panel, bands)
        steps = panel.time - panel.by_row(panel.first_time)
        own = _other_years(bands, panel.bounds, steps, panel.bounds, self.length, correlation)
        return own + shared

    @property
    def _widths(self) -> Ints:
        return np.maximum(np.rint(np.array(TUNING.year_bands) * self.length / 365.25), 1).astype(
            np.int64
        )

    def _without_episodes(self, panel: Panel, values: Floats) -> Floats:
        steps = unrepeated_shifts(panel, values, max(self._widths[0], 3), self.length)
        if not steps.any():
            return values
        return values - np.cumsum(steps) + panel.by_row(np.cumsum(steps)[panel.bounds[:-1]])

    def _bands(self, panel: Panel, values: Floats) -> Floats:
        """Each band is contiguous, which makes sums over bands and over rows quick."""
        known, rows = ~np.isnan(values), np.arange(len(values))
        means = np.array([moving_average(values, known, panel.bounds, w) for w in self._widths])
        seen = np.concatenate([[-1], rows[known], [len(rows)]])
        places = np.searchsorted(seen, panel.bounds)
        first, last = seen[places[:-1]], seen[places[1:] - 1]
        bands = means[:-1] - means[1:]
        bands[:, (rows < panel.by_row(first)) | (rows > panel.by_row(last))] = np.nan
        return bands.T

    def _less_common(self, panel: Panel, bands: Floats) -> tuple[Floats, Floats]:
        """What a series has beside its share of the panel's bands, and that share's shape."""
        if not len(self.common):
            return bands, np.zeros(1)
        times, rows = distinct(panel.time.astype(np.int64) - int(self.first))
        whole, asked = np.array([0, len(self.common)]), np.array([0, len(times)])
        shape = _other_years(
            np.asfortranarray(self.common),
            whole,
            times.astype(float),
            asked,
            self.length,
            self.common_correlation,
        )
        inside = (times >= 0) & (times < len(self.common))
        common = np.where(inside, self.common.T.take(times, axis=1, mode="clip"), np.nan)
        own, theirs = bands.sum(axis=1), common.sum(axis=0)[rows]
        theirs[np.isnan(own)] = np.nan
        n_seen = panel.reduce(np.add, ~np.isnan(theirs)) / self.length
        power, product = panel.mean(theirs**2), panel.mean(own * theirs)
        noise = panel.mean((own - theirs) ** 2) / 3 + 1e-30
        loading = panel.by_row((n_seen * product + noise) / (n_seen * power + noise))
        return bands - (loading * np.nan_to_num(common).take(rows, axis=1)).T, loading * shape[rows]

    def _evidence(self, panel: Panel, bands: Floats) -> tuple[Floats, Floats]:
        """The log likelihood of each correlation, (n_series, n_bands, n_correlations); the overlap.

        It compares the changes from one year to the next with all the variation of the series.
        """
        values, lag, widths = bands.sum(axis=1), round(self.length), self._widths
        changes = values - np.roll(values, lag)
        changes[panel.row_numbers < lag] = np.nan
        overlap = panel.reduce(np.add, ~np.isnan(changes))[:, None]
        n_independent = TUNING.year_keenness * overlap / np.sqrt(widths[1:] * widths[:-1])
        ratio = panel.mean(self._bands(panel, changes) ** 2) / (2 * panel.mean(bands**2) + 1e-30)
        misfit = np.log(1 - _CORRELATIONS) + ratio[..., None] / (1 - _CORRELATIONS)
        return -n_independent[..., None] * misfit / 2, overlap

    def _correlation(self, panel: Panel, bands: Floats) -> Floats:
        """The year comes in gradually over the first eight weeks in which two years overlap."""
        evidence, overlap = self._evidence(panel, bands)
        ramp = np.minimum(overlap / self.length * 52 / 8, 1)
        return softmax(evidence + self.prior, axis=2) @ _CORRELATIONS * ramp


def unrepeated_shifts(panel: Panel, values: Floats, lasting: int, length: float | None) -> Floats:
    """The sudden change of level at each row, unless one like it lies a year of `length` away."""
    steps = np.diff(find_shifts(values, panel.bounds, panel.lengths, lasting).offsets, prepend=0)
    steps[panel.bounds[:-1]] = 0
    rows = np.flatnonzero(steps)
    if not len(rows) or not length:
        return steps
    series, width = panel.series[rows], max(round(TUNING.year_bands[0] * length / 365.25), 1)
    means = moving_average(values, ~np.isnan(values), panel.bounds, width)
    near = np.add.outer(np.rint([-length, length]), np.arange(-width, width + 1))
    others = rows[:, None] + near.ravel().astype(np.int64)
    before, after = others - width // 2 - 1, others + width // 2
    inside = (before >= panel.bounds[series, None]) & (after < panel.bounds[series + 1, None])
    rises = means.take(after, mode="clip") - means.take(before, mode="clip")
    steps[rows[(inside & (rises / steps[rows, None] > 0.5)).any(axis=1)]] = 0
    return steps


def seen_once(panel: Panel, values: Floats, series: Ints, time: Floats, length: float) -> Floats:
    """How far the only earlier year lay below and above its usual level at `time`: (2, n_times).

    One year cannot tell an episode from a season, so a band has to allow for both.
    """
    result, steps = np.zeros((2, len(time))), time - panel.first_time[series]
    once = np.flatnonzero((steps >= length) & (steps < 2 * length))
    if len(once) and length < 400:
        departures = values - moving_median(values, panel.bounds, round(length / 6))
        # A day may keep its date or its weekday.
        lags = np.rint(length * np.array([364, 365, 366]) / 365.25)[:, None]
        earlier = panel.bounds[series[once]] + np.maximum(steps[once] - lags, 0).astype(np.int64)
        near = np.nan_to_num(departures[np.minimum(earlier, panel.bounds[series[once] + 1] - 1)])
        result[:, once] = near.min(axis=0), near.max(axis=0)
    return result


@kernel()
def _other_years(
    bands: Floats, bounds: Ints, steps: Floats, asked: Ints, length: float, correlation: Floats
) -> Floats:
    """The expected shape at `steps` from the first row of each series."""
    result, values = np.zeros(len(steps)), np.empty(64)
    for series in range(len(bounds) - 1):
        own = bands[bounds[series] : bounds[series + 1]]
        for row in range(asked[series], asked[series + 1]):
            turns = int(np.floor(steps[row] / length))
            for band in range(bands.shape[1]):
                n, largest, second = 0, 0.0, 0.0
                for year in range(min(int(len(own) / length) + 1, len(values))):
                    place = int(steps[row] + (year - turns) * length + 0.5)
                    if year != turns and place < len(own) and not np.isnan(own[place, band]):
                        values[n], n = own[place, band], n + 1
                        size = abs(values[n - 1])
                        largest, second = max(largest, size), max(second, min(largest, size))
                limit, total = 2 * second if n > 1 else largest, 0.0
                for i in range(n):
                    total += min(max(values[i], -limit), limit)
                # A time that only its own year has seen keeps the slow shape of that year.
                if (
                    not n
                    and band
                    and 0 <= steps[row] < len(own)
                    and not np.isnan(own[int(steps[row]), band])
                ):
                    total, n = own[int(steps[row]), band], 1
                agreement = correlation[series, band]
                result[row] += total * agreement / (1 + (n - 1) * agreement)
    return result
