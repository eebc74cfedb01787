"""Cheap stand-ins for both strategies, which tell whether a closed loop is worth its search.

A regression on a small reservoir stands in for the loop, and moving averages of the level and of
each season for the direct strategy. Both forecast the later half of a few series.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import numpy as np

from skreservoir._data.panel import Panel, ranges
from skreservoir._data.selection import spaced
from skreservoir._features.covariates import Encoding
from skreservoir._forecasting.backtest import Folds, rolling_origins
from skreservoir._forecasting.model import Context
from skreservoir._reservoir import Accumulator, Reservoir, make_reservoir
from skreservoir._typing import Bools, Floats, Ints

LEADS = 2 ** np.arange(7)

_N_UNITS, _N_LAGS, _WHOLE_LAGS, _WASHOUT = 32, 8, 3, 20
_ALPHAS = 1e-9, 1e-4, 0.1, 10.0
_AVERAGED = np.array([1, 4, 12])
# Working weeks, fortnights, quarters and months; then the usual steps in a day or a year.
_LONGEST_SHORT_SEASON, _USUAL_SEASONS = 14, (24, 48, 52, 96, 144, 288, 365)
# The regression needs so many rows. A series that is too short to check would get the narrow
# intervals of the others.
_FEWEST_ROWS, _FEWEST_IN_SERIES = 64, 25
# These bound the work.
_MOST_SERIES, _MOST_ROWS, _MOST_ORIGINS = 8, 2400, 96


@dataclass(frozen=True)
class Screen:
    """Errors in the user's units, shaped (n_forecasters, n_folds, n_leads, n_targets)."""

    folds: Folds
    leads: Ints
    regressions: Floats
    averages: Floats

    @property
    def levels(self) -> Floats:
        """The `averages` that know no season."""
        return self.averages[: 1 + len(_AVERAGED)]

    @classmethod
    def of(cls, history: Panel, context: Context) -> Screen | None:
        """None if there are too few rows."""
        if history.lengths.min() < _FEWEST_IN_SERIES:
            return None
        chosen = spaced(history.n_series, _MOST_SERIES)
        lengths = np.minimum(history.lengths[chosen], _MOST_ROWS // len(chosen))
        firsts = history.bounds[chosen + 1] - lengths
        panel = history.stretches(firsts, lengths)
        if np.sum(~np.isnan(panel.y).any(axis=1)) < _FEWEST_ROWS:
            return None
        y = panel.y - panel.by_row(panel.mean(panel.y))
        units = np.sqrt(panel.mean(y**2))
        y /= panel.by_row(np.where(units > 0, units, 1))
        X = Encoding.fit(panel, context.columns).dense(panel).X if panel.X.shape[1] else panel.X

        leads = LEADS[lengths.max() // 8 >= LEADS]
        # The outcomes that the regressions learn reach into the later half.
        held_out = np.maximum(lengths // 2 - leads[-1], 1)
        folds = rolling_origins(history, chosen, held_out, _MOST_ORIGINS, leads[-1], 0, leads[-1])
        series = np.searchsorted(chosen, folds.series)
        origins = folds.cuts - 1 + (panel.bounds[:-1] - firsts)[series]
        actual = y.take(origins[:, None] + leads, axis=0, mode="clip")
        actual[leads > (folds.stops - folds.cuts)[:, None]] = np.nan
        known = _carried_forward(y)
        seasons = [
            round(length)
            for length in context.season_lengths
            if length < lengths.max() / 2 and not is_estimated(length, context)
        ]
        forecasts = (
            _regressions(Panel(panel.bounds, panel.time, y, X), known, origins, leads),
            _averages(known, origins, panel.bounds[series], leads, seasons),
        )
        return cls(folds, leads, *((actual - f) * units[series, None] for f in forecasts))


def _regressions(panel: Panel, known: Floats, origins: Ints, leads: Ints) -> Floats:
    """For each penalty, from a readout for each lead that is fitted to the earlier half.

    `known` is y without gaps. Origins just after a gap are left out, and get NaN.
    """
    inputs = np.hstack([known, np.roll(panel.X, -1, axis=0)])
    states = _reservoir(inputs.shape[1]).features(inputs, panel.bounds)[0]
    is_gap = np.isnan(panel.y).sum(axis=1) > 0

    def features(rows: Ints) -> tuple[Floats, Bools]:
        recent = rows[:, None] - np.arange(_N_LAGS)
        lags = known[recent[:, 1:]].reshape(len(rows), -1)
        return np.hstack([states[rows], lags]), ~is_gap[recent[:, :_WHOLE_LAGS]].any(axis=1)

    skipped = np.clip(panel.lengths // 8, _N_LAGS, _WASHOUT)
    rows = ranges(panel.bounds[:-1] + skipped, panel.lengths // 2 - skipped)
    (learned, is_whole), (asked, is_asked) = features(rows), features(origins)
    targets = np.minimum(rows[:, None] + leads, len(known) - 1)
    # The leads share one decomposition, unless that would lose most rows to their gaps.
    n_groups = len(leads) if is_gap[targets].any(axis=1).mean() > 0.5 else 1
    forecasts = []
    for group in np.split(targets, n_groups, axis=1):
        accumulator = Accumulator(asked.shape[1], group.shape[1] * known.shape[1])
        is_used = is_whole & ~is_gap[group].any(axis=1)
        accumulator.add(learned[is_used], known[group].reshape(len(rows), -1)[is_used])
        forecasts.append([readout(asked) for readout in accumulator.moments().solve_path(_ALPHAS)])
    table = np.concatenate(forecasts, axis=2).reshape(len(_ALPHAS), len(origins), len(leads), -1)
    return np.where(is_asked[:, None, None], table, np.nan)


def _averages(y: Floats, origins: Ints, firsts: Ints, leads: Ints, seasons: list[int]) -> Floats:
    """The mean; means of the last turns of each season; and those, moved to the last value."""
    steps, firsts = np.append(0, leads), firsts[:, None, None]
    forecasts = [np.zeros((len(origins), len(leads), y.shape[1]))]
    for season in (1, *seasons):
        back = season * np.maximum(-(-steps // season), 1)
        rows = (origins[:, None] + steps - back)[..., None] - season * np.arange(_AVERAGED[-1])
        rows = np.where(rows < firsts, np.maximum(rows[..., :1], firsts), rows)
        means = np.moveaxis(y[rows].cumsum(axis=2)[:, :, _AVERAGED - 1] / _AVERAGED[:, None], 2, 0)
        forecasts += [*means[:, :, 1:]]
        if season > 1:
            forecasts += [*(means[:, :, 1:] - means[:, :, :1] + y[origins, None])]
    return np.array(forecasts)


def is_estimated(length: float, context: Context) -> bool:
    """Whether a season is a long one from the periodogram, which fits its few turns too well."""
    calendar = context.calendar
    known = *calendar.short_cycles, calendar.year, 7 * context.season_lengths[0]
    return not (context.seasons_given or length <= LEADS[-1] or length in known)


def is_free(length: float, context: Context) -> bool:
    """Whether a season was not given and belongs to no calendar, even one without dates."""
    known = np.array([*context.calendar.short_cycles, context.calendar.year or 0, *_USUAL_SEASONS])
    # The periodogram may miss a length by a step, and a long one by a hundredth.
    is_near = np.abs(known - length) <= max(1, length / 100)
    return not (context.seasons_given or length <= _LONGEST_SHORT_SEASON or is_near.any())


def _carried_forward(y: Floats) -> Floats:
    if not np.isnan(y).any():
        return y
    latest = np.maximum.accumulate(np.where(np.isnan(y), 0, np.arange(len(y))[:, None]))
    return np.take_along_axis(np.nan_to_num(y), latest, axis=0)


@cache
def _reservoir(n_inputs: int) -> Reservoir:
    """The same whatever the settings and the seed, so that these do not change the verdict."""
    return make_reservoir(
        n_inputs,
        n_units=_N_UNITS,
        leak_rate=np.geomspace(0.1, 1, _N_UNITS),
        spectral_radius=0.95,
        input_scaling=0.5,
        bias_scaling=1.0,
        include_inputs=True,
    )
