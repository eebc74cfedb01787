"""Forecasts of one target: its series are cut into windows, and the readout corrects each."""

from __future__ import annotations

import numpy as np

from skreservoir._data.panel import Panel, batches, bounds_of, ranges
from skreservoir._echo_state.forecaster.direct.local import DEPARTURES, local_forecast
from skreservoir._echo_state.forecaster.direct.readout import Features
from skreservoir._echo_state.forecaster.direct.regressors import Response
from skreservoir._echo_state.forecaster.direct.seasonality import Seasonality
from skreservoir._echo_state.forecaster.direct.uncertainty import N_ANSWER_COLUMNS, Uncertainty
from skreservoir._echo_state.forecaster.direct.windows import BATCH_ROWS, TINY, Queries, Windows
from skreservoir._features.outliers import without_outliers
from skreservoir._reservoir import Reservoir
from skreservoir._saving.records import record
from skreservoir._typing import Floats, Ints

_MIN_WINDOW = 2048
_WINDOW_SEASONS = 4
_MAX_CORRECTION = 4.0
_HEDGE_SHARE = 0.1


@record("direct_setup")
class Setup:
    """All that turns windows into features. `response` is None without regressors."""

    cycles: Seasonality
    reservoir: Reservoir | None
    response: Response | None

    @property
    def window_rows(self) -> int:
        """The most history that one forecast draws on."""
        return max(_MIN_WINDOW, int(_WINDOW_SEASONS * max(self.cycles.seasons, default=0)))


@record("direct_target")
class TargetModel:
    """`coef` has a row for smooth series, and then one for intermittent ones."""

    setup: Setup
    coef: Floats
    uncertainty: Uncertainty

    def answer(self, history: Panel, query: Panel, with_errors: bool) -> Floats:
        """A row for each query row: the forecast, then if asked the columns of `Predictive`."""
        history = without_outliers(history, self.setup.cycles.seasons)
        answers = np.zeros((len(query.time), N_ANSWER_COLUMNS if with_errors else 1))
        plan = _Plan(history, query, self.setup.window_rows)
        for batch in batches(plan.lengths + np.diff(plan.bounds), BATCH_ROWS):
            rows, windows, queries, first_origins = plan.cut(batch)
            local = local_forecast(windows, queries, self.setup.cycles, self.setup.response)
            features = Features.of(self.setup.reservoir, windows, queries, local, first_origins)
            window = windows.owner[queries.origin]
            intermittent, size = (
                windows.intermittent[window],
                (windows.size * (windows.zeros < 1))[window],
            )
            correction = features.times(self.coef[0])
            if intermittent.any():
                correction[intermittent] = features.times(self.coef[1])[intermittent]
            correction = np.clip(correction, -_MAX_CORRECTION, _MAX_CORRECTION)
            answers[rows, 0] = size * (local.forecast + local.spread * correction)
            if with_errors:
                order_size = intermittent * size / np.maximum(1 - windows.zeros[window], TINY)
                # Damping hedges against a trend that may go on, however exact the fit so far.
                hedge = _HEDGE_SHARE * np.abs(local.departures[:, DEPARTURES.index("slope")])
                spread = np.maximum(local.spread, hedge)
                columns = size * spread, order_size, queries.lead, local.process[window]
                answers[rows, 1:] = np.column_stack(columns)
        return answers


class _Plan:
    """The window from which each query row is answered, whichever other rows are asked for.

    Rows after the last observation share a window that ends there. Other rows are forecast from
    the observation before them, in blocks that are counted back from the end.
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
        self._origin = np.where(self._target > first, np.minimum(previous, last), first)

        block = np.where(self._target > last, -1, (last - self._origin) // max_rows)
        changes = (np.diff(series, prepend=-1) != 0) | (np.diff(block, prepend=-1) != 0)
        heads = np.flatnonzero(changes)
        self.bounds, self._ahead = np.append(heads, len(rows)), block[heads] < 0
        self._stop = last[heads] + 1 - max_rows * np.maximum(block[heads], 0)
        warm_up = np.where(self._ahead, 0, max_rows // 4)
        self.lengths = np.minimum(self._stop - first[heads], max_rows + warm_up)

    def cut(self, batch: slice) -> tuple[Ints, Windows, Queries, Ints]:
        """The query rows of some windows, those windows and queries, and their first origins.

        A row that its window does not hold is added after the cut, as an unobserved row.
        """
        history, query, n_known = self._history, self._query, self.lengths[batch]
        asked = slice(self.bounds[batch.start], self.bounds[batch.stop])
        window = np.repeat(np.arange(len(n_known)), np.diff(self.bounds)[batch])
        rows, starts = self._rows[asked], self._stop[batch] - n_known
        origin, target = self._origin[asked] - starts[window], self._target[asked] - starts[window]
        lead = np.maximum(np.abs(target - origin), 1)
        added = (target < 0) | (target >= n_known[window])
        n_added = np.bincount(window[added], minlength=len(n_known))
        bounds = bounds_of(n_known + n_added)
        target += bounds[window]
        target[added] = ranges(bounds[:-1] + n_known, n_added)

        source = np.minimum(ranges(starts, n_known + n_added), len(history.time) - 1)
        time, y, X = history.time[source], history.y[source], history.X[source]
        new = target[added]
        time[new], y[new], X[new] = query.time[rows[added]], np.nan, query.X[rows[added]]
        queries = Queries(origin + bounds[window], target, lead, query.X[rows])
        first_origins = bounds[:-1] + self._ahead[batch] * (n_known - 1)
        return rows, Windows(Panel(bounds, time, y, X), n_known), queries, first_origins
