"""Cutting each series into the stretches of bounded length from which queries are answered."""

import numpy as np

from skreservoir._data.panel import Panel, bounds_of, ranges
from skreservoir._echo_state.forecaster.direct.windows import Queries
from skreservoir._features.seasons import Seasons
from skreservoir._features.tuning import TUNING
from skreservoir._forecasting.backtest import Folds
from skreservoir._typing import Ints

WINDOW_ROWS = 2048
"""The most rows from which profiles, smoothers and own effects are estimated."""

_LONGEST_SEASONS = 4.5


def history_rows(seasons: Seasons) -> int:
    """The most history that one forecast draws on, for its year, events and closures."""
    return max(WINDOW_ROWS, int(_LONGEST_SEASONS * max([*seasons.lengths, seasons.year or 0])))


class Tiles:
    """The tile from which each query row is answered, whichever other rows are asked for.

    Rows after the last observation share a tile that ends there. Other rows are forecast from
    the observation before them, in tiles that are counted back from the end.
    """

    def __init__(self, history: Panel, query: Panel, max_rows: int) -> None:
        self._history, self._query = history, query
        observed = np.flatnonzero(~np.isnan(history.y[:, 0]))
        n_before = np.searchsorted(observed, history.bounds)
        self._rows = rows = np.flatnonzero(np.diff(n_before)[query.series])
        series = query.series[rows]
        first, last = observed[n_before[series]], observed[n_before[series + 1] - 1]
        self._target = last + (query.time[rows] - history.time[last]).astype(np.int64)
        previous = observed[np.searchsorted(observed, self._target) - 1]
        # What lies before the first row is forecast backwards, once the smoothers have settled.
        settled = observed[
            np.minimum(n_before[series] + TUNING.level_rows, n_before[series + 1] - 1)
        ]
        self._origin = np.where(self._target > first, np.minimum(previous, last), settled)

        # Blocks of `max_rows` are numbered back from the last observation, and -1 lies after it.
        anchor = np.where(self._target > first, self._origin, first)
        block = np.where(self._target > last, -1, (last - anchor) // max_rows)
        changes = (np.diff(series, prepend=-1) != 0) | (np.diff(block, prepend=-1) != 0)
        heads = np.flatnonzero(changes)
        self.bounds = np.append(heads, len(rows))
        self._ahead, self._series = block[heads] < 0, series[heads]
        self._stop = last[heads] + 1 - max_rows * np.maximum(block[heads], 0)
        warm_up = np.where(self._ahead, 0, max_rows // 4)
        self.lengths = np.minimum(self._stop - first[heads], max_rows + warm_up)

    def cut(self, batch: slice) -> tuple[Ints, Panel, Folds, Ints, Queries]:
        """The query rows of some tiles; those tiles; and the folds, tile and queries.

        A row that its tile does not hold is added after the cut, as an unobserved row.
        """
        history, query, n_known = self._history, self._query, self.lengths[batch]
        asked = slice(self.bounds[batch.start], self.bounds[batch.stop])
        tile = np.repeat(np.arange(len(n_known)), np.diff(self.bounds)[batch])
        rows, starts = self._rows[asked], self._stop[batch] - n_known
        origin, target = self._origin[asked] - starts[tile], self._target[asked] - starts[tile]
        origin = np.minimum(origin, n_known[tile] - 1)
        lead = np.where(target == origin, -1, target - origin)
        added = (target < 0) | (target >= n_known[tile])
        n_added = np.bincount(tile[added], minlength=len(n_known))
        bounds = bounds_of(n_known + n_added)
        target += bounds[tile]
        target[added] = ranges(bounds[:-1] + n_known, n_added)

        source = np.minimum(ranges(starts, n_known + n_added), len(history.time) - 1)
        panel, new = history.take(bounds, source, self._series[batch]), target[added]
        panel.time[new], panel.X[new] = query.time[rows[added]], query.X[rows[added]]
        panel.y[new] = np.nan
        if panel.past.shape[1]:
            panel.past[new] = np.nan
        cuts = bounds[:-1] + n_known
        firsts = np.where(
            self._ahead[batch], np.maximum(cuts - WINDOW_ROWS, bounds[:-1]), bounds[:-1]
        )
        folds = Folds(np.arange(len(cuts)), firsts, cuts, bounds[1:])
        return rows, panel, folds, tile, Queries(origin + bounds[tile], target, lead)
