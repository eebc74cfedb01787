"""Judging a closed loop: by free runs from rolling origins, and by where a long run goes."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from skreservoir._data.panel import Panel, ranges
from skreservoir._echo_state.forecaster.closed_loop.loop import (
    Loop,
    Position,
    from_rest,
    unobserved,
    whole_extent,
    widened,
)
from skreservoir._forecasting.backtest import Folds, rolling_origins
from skreservoir._typing import Floats, Ints

# A run that has lost a chaotic series has a squared error of two variances, and up to so many.
_LOST = 3.0
_MOST_HELD_OUT = 1000
_LONGEST_LEAD = 200
_RUN_UP = 100
_LONG_RUN, _N_PARTS, _MOST_ROWS_BEFORE = 9000, 3, 20_000
# Among loops that are exact to rounding, what matters is the last error and how fast it grows.
_ROUNDING_SCORE, _GROWTH_WEIGHT = -11.0, 3.0
# Penalties are in decades of error, as scores are.
_FADING_PENALTY = 0.3
_ESCAPE_PENALTY = 2.0
_DERAILMENT_PENALTY = 20.0
# Close limits turn a stray run back, so it may touch them on this share of its steps.
_MOST_TOUCHES = 0.02
# The deviation of such a part varies by this factor on the true attractor too.
_CHANCE_DEVIATION = 1.15


def n_held_out(panel: Panel) -> Ints:
    return np.minimum(panel.lengths // 4, _MOST_HELD_OUT)


def held_out_folds(panel: Panel, n_folds: int, n_before: int) -> tuple[Folds, int]:
    """Origins that are spread evenly over the held-out rows, and the longest lead."""
    held_out, everyone = n_held_out(panel), np.arange(panel.n_series)
    n_leads = int(np.clip(held_out.max() * 2 // 3, 1, _LONGEST_LEAD))
    folds = rolling_origins(panel, everyone, held_out, n_folds, n_leads, n_before, n_leads // 2)
    return folds, n_leads


def by_lead(errors: Floats, folds: Folds, n_leads: int) -> Floats:
    """The `errors` of all folds, end to end, as (n_folds, n_leads, n_targets) with NaN to spare."""
    table = np.full((len(folds.cuts), n_leads, errors.shape[1]), np.nan)
    table[np.arange(n_leads) < (folds.stops - folds.cuts)[:, None]] = errors
    return table


class FreeRuns:
    """Runs over the held-out rows. Where there are gaps, each first bridges those before it."""

    def __init__(self, panel: Panel, n_runs: int) -> None:
        run_up = _RUN_UP if np.isnan(panel.y).any() else 0
        self.folds, self._n_leads = held_out_folds(panel, n_runs, run_up)
        series, stops = self.folds.series, self.folds.stops
        self._starts = np.maximum(self.folds.starts, panel.bounds[series] + 1)
        self._rows = panel.stretches(self._starts, stops - self._starts)
        self._free = ranges(self._starts - self.folds.cuts, stops - self._starts) >= 0
        self._runs = replace(self._rows, y=np.where(self._free[:, None], np.nan, self._rows.y))

    def start(self, loop: Loop, filled: Panel) -> Position:
        """From the panel with stand-ins for its gaps. Plain loops on one reservoir share it."""
        return loop.reaching(filled, self.folds.series, self._starts)

    def errors(self, loop: Loop, start: Position, limits: Floats, is_free: bool = True) -> Floats:
        """Of shape (n_runs, n_leads, n_targets), NaN past the data.

        Unless the run `is_free`, it is fed the observations, and each error is of one step.
        """
        limits = np.broadcast_to(limits, (len(self._starts), *limits.shape[-2:]))
        outputs = loop.run(self._runs if is_free else self._rows, start, limits)[0]
        return by_lead((self._rows.y - outputs)[self._free], self.folds, self._n_leads)


def forgiven(squares: Floats) -> Floats:
    """Squared errors in variances of the series, with those of a lost run counted as the mean's.

    Otherwise a forecast that fades to the mean would beat one that stays on a chaotic attractor.
    """
    return np.minimum(squares, np.maximum(squares / _LOST, 1))


def score(errors: Floats) -> float:
    """The mean log10 of each run's error up to each lead, so that no one run or lead decides."""
    counts = np.isfinite(errors).sum(axis=2)
    if not counts.any():
        return 0.0
    squares = np.nansum(errors**2, axis=2).cumsum(axis=1) / np.maximum(counts.cumsum(axis=1), 1)
    # Early leads count more, since a run may be lost within ten steps.
    weights = (counts > 0) / np.sqrt(np.arange(1, counts.shape[1] + 1))
    value = float(np.average(np.log10(forgiven(squares) + 1e-28) / 2, weights=weights))
    quarters = np.array_split(errors, 4, axis=1)[1::2]
    if value > _ROUNDING_SCORE or not all(np.isfinite(each).any() for each in quarters):
        return value
    early, late = (np.log10(np.nanmean(each**2) + 1e-32) / 2 for each in quarters)
    return float(late + _GROWTH_WEIGHT * max(late - early, 0))


class LongRun:
    """A run through the longest series of a panel and far beyond it, with its regressors again."""

    def __init__(self, panel: Panel) -> None:
        past = panel.select(panel.lengths.argmax(axis=0, keepdims=True)).recent(_MOST_ROWS_BEFORE)
        ahead = unobserved(np.array([_LONG_RUN]), panel.y.shape[1], 0)
        self._past, self._ahead = past, replace(ahead, X=past.X[np.arange(_LONG_RUN) % len(past.X)])
        self._extent = whole_extent(panel)
        self._varies = self._extent[0] < self._extent[1]
        self._deviations = np.nanstd(panel.y[:, self._varies], axis=0)

    def penalty(self, loop: Loop, widths: float, may_fade: bool) -> float:
        """For reaching the limits, or losing the series' deviation unless the run `may_fade`."""
        limits, varies = widened(self._extent, widths)[None], self._varies
        if not varies.any():
            return 0.0

        def strays(outputs: Floats) -> bool:
            touches = (outputs == limits.swapaxes(0, 1))[..., varies].any(axis=(0, 2))
            return bool(touches.mean() > _MOST_TOUCHES * (widths < 1))

        fitted, end = from_rest(loop, self._past, limits)
        if strays(fitted[len(fitted) // 2 :]):
            return _DERAILMENT_PENALTY
        future = loop.run(self._ahead, end, limits)[0]
        if strays(future):
            return _ESCAPE_PENALTY
        deviations = future.reshape(_N_PARTS, -1, len(varies))[..., varies].std(axis=1)
        mismatch = np.abs(np.log(deviations / self._deviations + 1e-9)).max(axis=1)
        penalties = np.clip(mismatch - np.log(_CHANCE_DEVIATION), 0, _FADING_PENALTY)
        return 0.0 if may_fade else float(penalties.mean())
