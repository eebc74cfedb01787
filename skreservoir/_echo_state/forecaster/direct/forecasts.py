"""Forecasts of one target, as the marginal distribution of each query row."""

from __future__ import annotations

import numpy as np

from skreservoir._data.panel import Panel, batches
from skreservoir._echo_state.forecaster.direct.features import YEAR, Adjusted, Featuriser
from skreservoir._echo_state.forecaster.direct.local import LocalForecast
from skreservoir._echo_state.forecaster.direct.readout import Readout, bounded
from skreservoir._echo_state.forecaster.direct.tiles import Tiles, history_rows
from skreservoir._echo_state.forecaster.direct.uncertainty import MARGINALS, Uncertainty
from skreservoir._echo_state.forecaster.direct.windows import BATCH_ROWS, Queries
from skreservoir._features.preparation import Preparation, Prepared
from skreservoir._features.scaling import SCALING
from skreservoir._features.tuning import TUNING
from skreservoir._features.year import seen_once
from skreservoir._forecasting.backtest import Folds
from skreservoir._saving.records import record
from skreservoir._typing import Floats, Ints

# Whole numbers that often come this near zero are counts, whose median is well under their mean.
_SMALL_COUNT, _SMALL_SHARE = 3, 0.01


@record("direct_target")
class TargetModel:
    """`readouts` are by whether a series is intermittent, for the kinds that training had.

    `hourly_weight` is that of the readouts by time of day, which are fitted with `alpha` as each
    forecast needs them.
    """

    preparation: Preparation
    featuriser: Featuriser
    readouts: dict[bool, Readout]
    uncertainty: Uncertainty
    hourly_weight: float
    alpha: float

    def marginals(self, history: Panel, query: Panel, with_bands: bool) -> np.ndarray:
        """An entry with the fields of `MARGINALS` for each query row."""
        result = np.zeros(len(query.time), MARGINALS)
        result["unit"] = result["power"] = result["scale"] = result["lead"] = 1
        tiles = Tiles(history, query, history_rows(self.preparation.seasons))
        for batch in batches(tiles.lengths + np.diff(tiles.bounds), BATCH_ROWS):
            rows, panel, X, folds, tile, queries = tiles.cut(batch)
            order = np.lexsort((queries.origin, tile))
            parts = panel, X[order], folds, tile[order], queries.take(order)
            result[rows[order]] = self._marginals(*parts, with_bands)
        return result

    def _marginals(
        self, panel: Panel, X: Floats, folds: Folds, tile: Ints, queries: Queries, with_bands: bool
    ) -> np.ndarray:
        rows, asked = Prepared(self.preparation, panel), None
        if not np.array_equal(panel.X[queries.target], X, equal_nan=True):
            asked = panel.X.copy()
            asked[queries.target] = X
            asked = self.preparation.encoding.relative(panel, asked)
        adjusted = self.featuriser.adjusted(rows, asked)
        local, features = self.featuriser.features(adjusted, adjusted.values, folds, tile, queries)

        result, y = np.zeros(len(tile), MARGINALS), panel.y[:, 0]
        location, spread = local.forecast.copy(), local.spread.copy()
        for kind, readout in self.readouts.items():
            (correction, factor), used = readout(features), rows.is_intermittent[tile] == kind
            location += used * (queries.lead > 0) * local.spread * correction
            spread[used] *= factor[used]
        if self.hourly_weight:
            is_ahead = (queries.origin == folds.cuts[tile] - 1) & ~rows.is_intermittent[tile]
            is_near = (queries.lead > 0) & (queries.lead <= self.featuriser.longest_lead)
            some = np.flatnonzero(is_ahead & is_near)
            forecasts = self.featuriser.hourly(adjusted, queries.take(some), self.alpha)
            change = np.nan_to_num(forecasts - location[some]) / spread[some]
            location[some] += self.hourly_weight * spread[some] * bounded(change)
        for name, _ in SCALING:
            result[name] = rows.scaling[name][tile]
        has_values = (panel.reduce(np.fmax, np.abs(y)) > 0)[tile]
        result["location"] = location
        result["closed"] = np.where(has_values, rows.closures.chance[queries.target], 1)
        result["is_whole"] = (panel.reduce(np.fmax, y % 1) == 0)[tile]
        is_small = panel.mean(np.where(rows.known, y <= _SMALL_COUNT, np.nan)) > _SMALL_SHARE
        is_count = is_small & ~rows.is_intermittent & (panel.reduce(np.fmin, y) >= 0)
        result["is_count"] = result["is_whole"] & is_count[tile]
        # Damping hedges against a trend that may go on, however exact the fit so far.
        result["spread"] = np.maximum(spread, 0.1 * np.abs(local.departures["slope"]))
        result["lead"] = np.abs(queries.lead)
        if with_bands:
            result["order_size"] = (panel.mean(np.where(y > 0, y, np.nan)) * rows.is_intermittent)[
                tile
            ]
            result["process"] = local.process
            result["doubt"], result["lower"], result["upper"] = _alternatives(
                adjusted, local, queries
            )
        return result


def _alternatives(
    adjusted: Adjusted, local: LocalForecast, queries: Queries
) -> tuple[Floats, Floats, Floats]:
    """The chance of another outcome than the forecast's, and how far below and above it lies.

    That is the other side of a recent shift, or an episode of the only earlier year.
    """
    rows, others, doubt = adjusted.rows, local.regimes * (local.doubt > 0), local.doubt
    if rows.seasons.year:
        values = rows.actual - adjusted.parts[:, :YEAR].sum(axis=1) - rows.seasonal
        asked = rows.panel.series[queries.target], rows.panel.time[queries.target]
        once = seen_once(rows.panel, values, *asked, rows.seasons.year)
        once *= np.abs(once) > TUNING.least_jump * local.spread
        expected, is_once = adjusted.parts[queries.target, YEAR], once.any(axis=0)
        others = np.vstack([others, (np.vstack([once, 0 * expected]) - expected) * is_once])
        doubt = np.maximum(doubt, TUNING.seen_once * is_once)
    return doubt, np.minimum(others.min(axis=0), 0), np.maximum(others.max(axis=0), 0)
