"""Sudden changes of level and brief episodes, which no Gaussian state would follow."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from skreservoir._data.panel import Panel
from skreservoir._features.level_shifts import LASTING, find_shifts, has_shifted, shift_times
from skreservoir._features.outliers import find_anomalies
from skreservoir._features.tuning import TUNING
from skreservoir._features.year import seen_once, unrepeated_shifts
from skreservoir._latent_ode.grid import StepGrid, season_places
from skreservoir._latent_ode.linear import LinearPart
from skreservoir._latent_ode.profiles import MOST_BREAKS, scaled
from skreservoir._smoothing.averages import moving_median
from skreservoir._typing import Bools, Floats

_ROWS_SEARCHED = 400
_OVER_NOISE = 3.0
"""Median changes from row to row around it, which a shift must exceed."""
_SETTLED = 3
"""On a coarse calendar, the steps after which an odd row counts as part of a past episode."""


class Alternatives(NamedTuple):
    """With the probability `doubt` each, a row lies `lower` or `upper` from its forecast."""

    doubt: Floats
    lower: Floats
    upper: Floats


class Breaks(NamedTuple):
    """Of each series, latest first and then NaN: its shifts, and the ends of its episodes."""

    shifts: Floats
    episode_starts: Floats
    episode_ends: Floats


@dataclass(frozen=True)
class Adjusted:
    """The `values` of series on a calendar, less their forcing and their plain `season`."""

    grid: StepGrid
    values: Floats
    season: Floats

    @classmethod
    def of(cls, part: LinearPart, rows: Panel, forced: Floats) -> Adjusted:
        """Intermittent series count as unobserved, since any of their orders is a jump."""
        grid, values = StepGrid.of(rows, part.forcing.seasons), scaled(part.profiles, rows) - forced
        values = grid.spread(np.where(rows.by_row(part.profiles["is_robust"]), values, np.nan))
        season = np.nan_to_num(grid.season(values))
        return cls(grid, values - season[grid.panel.series, grid.isolation.places], season)

    @property
    def _week(self) -> int:
        return LASTING * self.grid.seasons.day

    def breaks(self) -> Breaks:
        panel, seasons = self.grid.panel, self.grid.seasons
        steps = unrepeated_shifts(panel, self.values, self._week, seasons.calendar.year)
        if steps.any():
            # Where the noise itself has grown, a week may lie to one side by chance.
            changes = np.abs(np.diff(self.values, prepend=np.nan))
            noise = moving_median(changes, panel.bounds, self._week)
            steps[np.abs(steps) < _OVER_NOISE * noise] = 0

        level, known = self.values - np.cumsum(steps), ~np.isnan(self.values)
        is_odd = find_anomalies(level, known, panel.bounds, seasons.longest)
        # The last rows may be the start of a new level.
        age = panel.by_row(panel.last_time) - panel.time
        is_odd &= age >= (_SETTLED if seasons.is_coarse else self._week)
        # The filter finds a lone outlier by itself.
        follows, leads = is_odd & np.roll(is_odd, 1), is_odd & np.roll(is_odd, -1)
        edges = steps != 0, leads & ~follows, follows & ~leads
        return Breaks(*(_latest_times(panel, is_edge) for is_edge in edges))

    def alternatives(self, query: Panel, forecast: Floats, sd: Floats) -> Alternatives:
        """The other side of a recent shift, or an episode of the only earlier year.

        `forecast` is free of forcing.
        """
        panel, seasons, series = self.grid.panel, self.grid.seasons, query.series
        level = forecast - self.season[series, season_places(seasons, query.time)]
        shifts = find_shifts(self.values, panel.bounds, panel.lengths, self._week)
        since = panel.last_time - np.minimum(shifts.age, self._week)
        latest = panel.mean(np.where(panel.time > panel.by_row(since), self.values, np.nan))
        is_ahead = query.time > panel.last_time[series]
        doubt = shifts.doubt(seasons.day)[series] * is_ahead
        others = (np.array([latest, latest - shifts.jump])[:, series] - level) * (doubt > 0)
        if seasons.year:
            once = seen_once(panel, self.values, series, query.time, seasons.year) * is_ahead
            once *= np.abs(once) > TUNING.least_jump * sd
            others = np.vstack([others, once])
            doubt = np.maximum(doubt, TUNING.seen_once * once.any(axis=0))
        return Alternatives(doubt, others.min(axis=0, initial=0), others.max(axis=0, initial=0))


def _latest_times(panel: Panel, is_on: Bools) -> Floats:
    found, times = np.flatnonzero(is_on), np.full((panel.n_series, MOST_BREAKS), np.nan)
    series = panel.series[found]
    n_later = np.searchsorted(series, series, "right") - 1 - np.arange(len(found))
    fits = n_later < MOST_BREAKS
    times[series[fits], n_later[fits]] = panel.time[found[fits]]
    return times


def missed_jumps(part: LinearPart, rows: Panel) -> Floats:
    """For each series, the time since which it has lain to one side of its path, or NaN."""
    rows = rows.recent(_ROWS_SEARCHED)
    last = rows.recent(LASTING)
    times = np.full(rows.n_series, np.nan)
    errors = _errors(part, rows, last)
    # Where the noise itself has grown, a week may lie to one side by chance.
    scatter = np.sqrt(last.mean((errors - last.by_row(last.mean(errors))) ** 2))
    errors /= last.by_row(np.maximum(scatter, 1))
    suspects = np.flatnonzero(has_shifted(last, errors) & (rows.lengths > 2 * LASTING))
    if len(suspects):
        rows = rows.select(suspects)
        times[suspects] = shift_times(rows, _errors(part.only(suspects), rows, rows))
    return times


def _errors(part: LinearPart, rows: Panel, asked: Panel) -> Floats:
    """How far the `asked` rows lie from the smoothed path, in deviations."""
    mean, variance = part.moments(rows, asked)
    return (scaled(part.profiles, asked) - mean) / np.sqrt(variance)
