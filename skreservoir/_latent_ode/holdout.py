"""The last observations of some series, held out to compare models and to calibrate a field."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from skreservoir._data.history import Changes
from skreservoir._data.panel import Panel
from skreservoir._data.selection import kept, observed, rows_up_to, spaced
from skreservoir._features.scaling import deviation, fit_scaling
from skreservoir._forecasting.backtest import rolling_origins
from skreservoir._forecasting.model import Model
from skreservoir._latent_ode.field.encoding import FEWEST_RUNS
from skreservoir._latent_ode.validation import HELD_OUT_SHARE
from skreservoir._typing import Floats, Ints

_SHARE_OF_A_RUN = 0.5
_MOST_TARGETS = 5
_MOST_FOLDS = 200
_FOLD_ROWS = 6_000
_ROWS_BEFORE_CUT = 400


@dataclass(frozen=True)
class Holdout:
    """Each series of `before` and `after` is one fold, from the series `owner` of `earlier`."""

    earlier: Panel
    owner: Ints
    before: Panel
    after: Panel

    @classmethod
    def of(cls, history: Panel, horizon: float) -> Holdout | None:
        """Most of many runs stay whole, so that late states are learned. None if too short."""
        seen = observed(history)
        series = np.flatnonzero(seen.lengths > 1)
        has_runs = len(series) >= FEWEST_RUNS
        series, share = series[:: 1 + 2 * has_runs], _SHARE_OF_A_RUN if has_runs else HELD_OUT_SHARE
        if not len(series):
            return None
        n_later = np.maximum(share * seen.lengths[series], 1).astype(np.int64)
        ends = history.last_time.copy()
        ends[series] = seen.time[seen.bounds[series + 1] - n_later - 1]
        earlier = kept(history, history.time <= history.by_row(ends))
        if np.isnan(earlier.y).all(axis=0).any():
            return None
        n_rows = min(np.median(history.lengths), _ROWS_BEFORE_CUT)
        folds = rolling_origins(
            seen,
            series,
            n_later,
            int(min(_FOLD_ROWS / n_rows, _MOST_FOLDS)),
            horizon,
            _ROWS_BEFORE_CUT,
        )
        cuts, stops = (
            rows_up_to(history, folds.series, seen.time[rows - 1])
            for rows in (folds.cuts, folds.stops)
        )
        starts = np.maximum(cuts - _ROWS_BEFORE_CUT, history.bounds[folds.series])
        return cls(
            earlier,
            folds.series,
            history.stretches(starts, cuts - starts),
            history.stretches(cuts, stops - cuts),
        )

    @property
    def query(self) -> Panel:
        return Panel(
            self.after.bounds,
            self.after.time,
            self.after.y[:, :0],
            self.after.X,
            static=self.after.static,
        )

    def of_some_targets(self) -> Holdout:
        """A rival that is fitted to each target apart need not be fitted to them all."""
        earlier, before, after = (
            replace(rows, y=rows.y[:, self._compared])
            for rows in (self.earlier, self.before, self.after)
        )
        return Holdout(earlier, self.owner, before, after)

    @property
    def _compared(self) -> Ints:
        return spaced(self.earlier.y.shape[1], _MOST_TARGETS)

    def _forecasts(self, model: Model) -> Floats:
        """Of the query, by a model that was fitted on `earlier`."""
        ends = self.earlier.last_time[self.owner]
        later = kept(self.before, self.before.time > self.before.by_row(ends))
        model = model.updated(self.before, Changes(self.owner, ends, later))
        return model.predict(self.before, self.query)

    def _errors(self, forecasts: Floats) -> Floats:
        """The RMS error of each fold, in deviations."""
        errors = self.after.y - forecasts
        errors /= deviation(fit_scaling(self.earlier.pooled()))
        return np.sqrt(self.after.mean(errors[:, self._compared] ** 2).sum(axis=1))

    def gain(self, forecasts: Floats, rival: Model) -> float:
        """The mean log ratio of the errors, in which no large series outweighs the others.

        `rival` has only the targets of `of_some_targets`.
        """
        some = self.of_some_targets()
        errors, rivals = self._errors(forecasts), some._errors(some._forecasts(rival))
        # Up to a fifth of the larger error counts as equal, so a lucky hit is no great win.
        floor = 0.2 * np.maximum(errors, rivals) + 1e-300
        return float(np.log((rivals + floor) / (errors + floor)).mean())
