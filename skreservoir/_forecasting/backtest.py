"""The rolling-origin backtest: forecasts from earlier origins, whose outcomes are known."""

from dataclasses import dataclass

import numpy as np

from skreservoir._data.panel import Panel, bounds_of
from skreservoir._data.selection import rows_up_to, spaced
from skreservoir._typing import Ints


@dataclass(frozen=True)
class Folds:
    """In rows of a panel: each fold knows `starts` up to `cuts`, and forecasts on to `stops`."""

    series: Ints
    starts: Ints
    cuts: Ints
    stops: Ints

    def before(self, panel: Panel) -> Panel:
        return panel.stretches(self.starts, self.cuts - self.starts)


def rolling_origins(
    panel: Panel,
    series: Ints,
    n_held_out: Ints,
    n_folds: int,
    horizon: float,
    n_before: int,
    n_last: int = 0,
) -> Folds:
    """Up to `n_folds` cuts, spread over the last `n_held_out` rows of each of `series`.

    A fold knows up to `n_before` rows, and forecasts `horizon` steps or at least one row. Cuts
    keep out of the `n_last` rows if they can.
    """
    n_cuts = np.maximum(n_held_out - n_last, np.minimum(n_held_out, 1))
    firsts, chosen = bounds_of(n_cuts), spaced(n_cuts.sum(), n_folds)
    owner = np.searchsorted(firsts, chosen, side="right") - 1
    cuts = (panel.bounds[series + 1] - n_held_out - firsts[:-1])[owner] + chosen
    series = series[owner]
    stops = np.maximum(rows_up_to(panel, series, panel.time[cuts - 1] + horizon), cuts + 1)
    return Folds(series, np.maximum(cuts - n_before, panel.bounds[series]), cuts, stops)


def independent_forecasts(n_horizons: float, n_series: int) -> float:
    """What a backtest is worth: forecasts that overlap share errors, and series share shocks."""
    return float(max(n_horizons, 1) * np.sqrt(n_series))
