"""The rolling-origin backtest: forecasts from earlier origins, whose outcomes are known."""

from dataclasses import dataclass

import numpy as np

from skreservoir._data.panel import Panel, bounds_of
from skreservoir._data.selection import rows_up_to, spaced
from skreservoir._typing import Ints

_FEWEST_ROWS = 4
_FEWEST_CUTS, _CUTS_OF_SHORT_SERIES = 3, 8


@dataclass(frozen=True)
class Folds:
    """In rows of a panel: each fold knows `starts` up to `cuts`, and forecasts on to `stops`."""

    series: Ints
    starts: Ints
    cuts: Ints
    stops: Ints

    def take(self, folds: slice | Ints) -> "Folds":
        return Folds(*(values[folds] for values in vars(self).values()))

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


def expanding_folds(
    panel: Panel, n_before: int, horizon: int, most_rows: int, freshness: float
) -> tuple[Folds, Ints]:
    """Cuts from 30% of each series on, and the row up to which each serves as origin.

    A model that is estimated before a cut serves the origins up to the next, or for the share
    `freshness` of its rows if that is less. The folds have about `most_rows` rows in all.
    """
    lengths = panel.lengths
    earliest = np.minimum(0.3 * lengths, n_before).clip(_FEWEST_ROWS, lengths)
    n_cuts = max(int(most_rows // np.minimum(lengths, n_before).sum()), _FEWEST_CUTS)
    n_cuts = min(n_cuts, max(int(lengths.max()) // 12, _CUTS_OF_SHORT_SERIES))
    geometric = earliest[:, None] * (lengths / earliest)[:, None] ** np.linspace(0, 1, n_cuts + 1)
    edges = np.where(
        earliest[:, None] < n_before, geometric, np.linspace(earliest, lengths, n_cuts + 1).T
    )
    edges = panel.bounds[:-1, None] + np.rint(edges).astype(np.int64)
    series, place = np.nonzero(np.diff(edges))
    cuts = edges[series, place]
    starts = np.maximum(cuts - n_before, panel.bounds[series])
    ends = np.minimum(
        edges[series, place + 1], cuts + np.ceil(freshness * (cuts - starts)).astype(np.int64)
    )
    return Folds(series, starts, cuts, np.minimum(ends + horizon, panel.bounds[series + 1])), ends


def independent_forecasts(n_horizons: float, n_series: int) -> float:
    """What a backtest is worth: forecasts that overlap share errors, and series share shocks."""
    return float(max(n_horizons, 1) * np.sqrt(n_series))
