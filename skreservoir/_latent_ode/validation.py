"""Forecasts of the last rows of the training data, made as if those rows were unknown."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from skreservoir._data.panel import Panel
from skreservoir._data.selection import spread_sample, thinned
from skreservoir._features.periods.periodogram import Periods
from skreservoir._forecasting.backtest import independent_forecasts, rolling_origins
from skreservoir._forecasting.calibration import Calibration
from skreservoir._latent_ode.profiles import scaled_targets
from skreservoir._latent_ode.structured import Structured
from skreservoir._latent_ode.textbook import Textbook
from skreservoir._typing import Bools, Floats

HELD_OUT_SHARE = 0.2
WILD_SCORE = 8.0
"""Deviations at which an error is cut off, so that no single one sets the calibration."""

MOST_CUTS = 600

_SHORTEST_HORIZON = 24
_OSCILLATIONS_PER_WINDOW = 1.5
_ROWS_PER_SERIES = 6_000
_RELEARNED_ROWS = 30_000
_CUT_ROWS = 60_000
_CUTS_PER_SERIES = 16
_ROWS_BEFORE_CUT = 1_500
_ROWS_AFTER_CUT = 100
_FORECASTS_TO_SHOW_SKEW = 10
_PRIOR_ERRORS = 50
_GAIN_FROM_LAST_ROWS = 0.94
"""The real linear part learns from the last rows too, so its errors are a little smaller."""


@dataclass(frozen=True)
class Validation:
    """Each series of `before` and `query` is one cut. Errors and deviations are scaled.

    `n_independent` is about how many unrelated forecasts the cuts amount to.
    """

    dynamics: Structured | Textbook
    before: Panel
    query: Panel
    errors: Floats
    sd: Floats
    n_independent: float

    @classmethod
    def of(
        cls,
        dynamics: Structured | Textbook,
        known: Panel,
        window: float,
        most_cuts: int = MOST_CUTS,
    ) -> Validation | None:
        """The linear part is learned again without the last rows. None if all series are short."""
        lengths = np.minimum(known.lengths, _ROWS_PER_SERIES)
        n_later = (lengths * HELD_OUT_SHARE).astype(np.int64)
        firsts, splits = known.bounds[1:] - lengths, known.bounds[1:] - n_later
        n_seen = np.vstack([np.zeros(known.y.shape[1]), np.cumsum(~np.isnan(known.y), axis=0)])
        lengths *= (n_seen[splits] - n_seen[firsts] >= 3).all(axis=1) & (n_later > 0)
        if not lengths.any():
            return None
        sample = spread_sample(lengths, _RELEARNED_ROWS)
        firsts, splits, n_later = firsts[sample], splits[sample], n_later[sample]
        dynamics = dynamics.relearned(known.stretches(firsts, splits - firsts), sample)

        horizon = max(window, _SHORTEST_HORIZON)
        affordable = _CUT_ROWS // min(lengths.max(), _ROWS_BEFORE_CUT)
        n_folds = min(affordable, _CUTS_PER_SERIES * len(sample), most_cuts)
        folds = rolling_origins(known, sample, n_later, n_folds, horizon, _ROWS_BEFORE_CUT)
        before, owner = folds.before(known), np.searchsorted(sample, folds.series)
        after = thinned(known, folds.cuts, folds.stops, _ROWS_AFTER_CUT)
        dynamics, query = dynamics.rewound(before, owner), replace(after, y=after.y[:, :0])
        errors = scaled_targets(dynamics.profiles, after) - dynamics.mean(before, query)
        horizons = np.mean(known.last_time[sample] - known.time[splits]) / horizon
        n_independent = independent_forecasts(horizons, len(sample))
        return cls(dynamics, before, query, errors, dynamics.sd(before, query), n_independent)

    def calibrations(self) -> tuple[Calibration, ...]:
        """Few forecasts cannot tell a lasting skew from a run of bad luck, so half are mirrored."""
        leads = self.query.time - self.before.last_time[self.query.series]
        scores, series = self._scores, self.query.series
        if isinstance(self.dynamics, Structured):
            scores = np.where(self._is_robust, scores * _GAIN_FROM_LAST_ROWS, np.nan)
        if self.n_independent < _FORECASTS_TO_SHOW_SKEW:
            scores = np.where(self._is_robust & (series[:, None] % 2 == 1), -scores, scores)
        return tuple(Calibration.fit(leads, column) for column in scores.T)

    def intermittent_deviations(self) -> Floats:
        """For each target, the root mean square of its intermittent series' errors over `sd`."""
        used = ~self._is_robust & ~np.isnan(self._scores)
        squares = np.where(used, self._scores**2, 0)
        return np.sqrt((squares.sum(axis=0) + _PRIOR_ERRORS) / (used.sum(axis=0) + _PRIOR_ERRORS))

    @property
    def _scores(self) -> Floats:
        scores = self.errors / self.sd
        # A cut across a break dwarfs a deviation that the real fit has long since corrected.
        n_wild = np.add.reduceat(np.abs(scores) > WILD_SCORE, self.query.bounds[:-1])
        is_broken = self.query.by_row(2 * n_wild > self.query.lengths[:, None])
        return np.where(is_broken, np.nan, np.clip(scores, -WILD_SCORE, WILD_SCORE))

    @property
    def _is_robust(self) -> Bools:
        return np.column_stack([p["is_robust"][self.query.series] for p in self.dynamics.profiles])


def calibrations(validation: Validation | None, known: Panel) -> tuple[Calibration, ...]:
    if validation:
        return validation.calibrations()
    return tuple(map(Calibration.unchecked, np.isfinite(known.y).sum(axis=0)))


def usual_window(known: Panel, cycles: Periods) -> float:
    """A few cycles, if the series are long enough."""
    span = np.quantile(known.last_time - known.first_time, 0.75)
    if cycles.stochastic:
        return max(min(_OSCILLATIONS_PER_WINDOW * cycles.stochastic, span / 2), 1.0)
    season = min(cycles.seasons, default=7.0)
    return max(min((8 if season <= 7 else 2) * season, span / 3), 1.0)
