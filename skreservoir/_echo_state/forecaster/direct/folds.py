"""Earlier cuts of the history, with forecasts to make after them whose answers are known."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from skreservoir._data.panel import Panel, batches, ranges
from skreservoir._echo_state.forecaster.direct.forecasts import Setup
from skreservoir._echo_state.forecaster.direct.windows import BATCH_ROWS, Queries, Windows
from skreservoir._features.outliers import without_outliers
from skreservoir._typing import Floats, Ints

# These bound the work, whatever the size of the history.
_MAX_ROWS = 1_000_000
_MAX_ROWS_OF_SERIES = 150_000
_MAX_ORIGINS = 25_000
_MAX_ORIGINS_OF_CUT = 40
_MIN_CUTS, _MAX_CUTS = 3, 8

_LEADS_OF_ORIGIN = 6
_LONGEST_LEAD = 64
_FIRST_CUT = 0.3
_FIRST_TYPICAL_CUT = 0.5
_MIN_KNOWN = 4
_FEW_SERIES = 100
# Chosen so that alpha=1 is a good penalty.
_WEIGHT = 0.04


@dataclass(frozen=True)
class Folds:
    """A shard of windows and their queries.

    Each query has a weight, and is `typical` if its window is long enough for its error to be
    like those of real forecasts.
    """

    windows: Windows
    queries: Queries
    weights: Floats
    typical: np.ndarray


def backtest_folds(history: Panel, setup: Setup) -> Iterator[Folds]:
    series, n_before, n_later = _cuts(history.lengths, setup.window_rows)
    chosen, series = np.unique(series, return_inverse=True)
    history = without_outliers(history.select(chosen), setup.cycles.seasons)
    whole, n_known = history.lengths[series], np.minimum(n_before, setup.window_rows)
    starts = history.bounds[series] + n_before - n_known
    reach = np.minimum(max(_LONGEST_LEAD, 2 * setup.cycles.first), whole // 3 + 1)
    lengths = n_known + np.minimum(n_later + reach, whole - n_before)
    most_origins = np.clip(_MAX_ORIGINS // max(len(series), 1), 1, _MAX_ORIGINS_OF_CUT)
    n_origins = np.minimum(n_later, most_origins)
    # Series of a panel share their shocks, so they count for less than their number.
    weights = _WEIGHT * np.exp(n_before / whole - 1) / np.sqrt(len(chosen) + _FEW_SERIES)

    rng = np.random.default_rng(0)
    for batch in batches(lengths + _LEADS_OF_ORIGIN * n_origins, BATCH_ROWS):
        windows = Windows(history.stretches(starts[batch], lengths[batch]), n_known[batch])
        strides = n_later[batch] / n_origins[batch]
        window, queries = _queries(windows, n_origins[batch], strides, reach[batch], rng)
        if len(window):
            # Forecasts that overlap in time share their errors.
            overlap = np.minimum(1, strides[window] / queries.lead)
            typical = (n_before >= _FIRST_TYPICAL_CUT * whole)[batch][window]
            yield Folds(windows, queries, weights[batch][window] * overlap, typical)


def sampled(n: int, share: float) -> np.ndarray:
    """A mask of about `share` of `n` items, spread evenly and in step with no period."""
    return np.arange(n) * (5**0.5 - 1) / 2 % 1 < share


def _cuts(lengths: Ints, max_rows: int) -> tuple[Ints, Ints, Ints]:
    """The series of each cut, the rows before it, and the rows from it to the next."""
    earliest = np.maximum(_FIRST_CUT * lengths, lengths - 2 * max_rows).clip(_MIN_KNOWN, lengths)
    cost = np.minimum(lengths, max_rows)
    n_cuts = int(np.clip(_MAX_ROWS_OF_SERIES // cost.max(), _MIN_CUTS, _MAX_CUTS))
    shares = np.linspace(0, 1, n_cuts + 1)
    edges = np.rint(earliest[:, None] * (lengths / earliest)[:, None] ** shares).astype(np.int64)
    series, place = np.nonzero(np.diff(edges))
    kept = sampled(len(series), _MAX_ROWS / max(0.75 * cost[series].sum(), 1))
    series, place = series[kept], place[kept]
    return series, edges[series, place], np.diff(edges)[series, place]


def _queries(
    windows: Windows, n_origins: Ints, strides: Floats, reach: Ints, rng: np.random.Generator
) -> tuple[Ints, Queries]:
    """Origins about `strides` apart from each cut on, with leads spread evenly in their log."""
    bounds, window = windows.panel.bounds, np.repeat(np.arange(len(n_origins)), n_origins)
    later = (ranges(0 * n_origins, n_origins) + rng.random(len(window))) * strides[window]
    origin = (bounds[:-1] + windows.n_known - 1)[window] + later.astype(np.int64)
    strata = np.arange(_LEADS_OF_ORIGIN) + rng.random((len(window), _LEADS_OF_ORIGIN))
    lead = ((reach[window, None] + 1) ** (strata / _LEADS_OF_ORIGIN)).astype(np.int64)

    observed, target = ~np.isnan(windows.y), origin[:, None] + lead
    usable = (target < bounds[window + 1, None]) & observed.take(target, mode="clip")
    usable &= (observed[origin] & (windows.count[window] >= _MIN_KNOWN))[:, None]
    row, target = usable.nonzero()[0], target[usable]
    return window[row], Queries(origin[row], target, lead[usable], windows.panel.X[target])
