"""Forecasts of one target, as the marginal distribution of each query row."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from skreservoir._data.panel import Panel, batches
from skreservoir._echo_state.forecaster.direct.features import (
    YEAR,
    AdjustedRows,
    Ahead,
    Featuriser,
)
from skreservoir._echo_state.forecaster.direct.local import LocalForecast
from skreservoir._echo_state.forecaster.direct.readout import SharedReadout, departure
from skreservoir._echo_state.forecaster.direct.tiles import Tiles, history_rows
from skreservoir._echo_state.forecaster.direct.uncertainty import MARGINALS, Uncertainty
from skreservoir._echo_state.forecaster.direct.windows import BATCH_ROWS, Queries
from skreservoir._features.intermittency import is_count, is_whole
from skreservoir._features.preparation import Preparation, Prepared
from skreservoir._features.scaling import SCALING
from skreservoir._features.tuning import TUNING
from skreservoir._features.year import seen_once
from skreservoir._forecasting.backtest import Folds
from skreservoir._saving.records import record
from skreservoir._typing import Bools, Floats, Ints

# However exact the fit so far, the spread is at least this share of what a damped trend may add.
_SLOPE_DOUBT = 0.1


@dataclass(frozen=True)
class TileBatch:
    """Some tiles as `folds` of adjusted rows; and their queries, sorted by `tile` and origin."""

    adjusted: AdjustedRows
    folds: Folds
    tile: Ints
    queries: Queries

    @property
    def has_values(self) -> Bools:
        """For each query, whether its tile holds anything but zeros."""
        panel = self.adjusted.rows.panel
        return (panel.reduce(np.fmax, np.abs(panel.y[:, 0])) > 0)[self.tile]


@record("direct_target")
class TargetModel:
    """`readouts` are by whether a series is intermittent, for the kinds that training had.

    `hourly_weight` is that of the readouts by time of day, which are fitted with `alpha` as each
    forecast needs them.
    """

    preparation: Preparation
    featuriser: Featuriser
    readouts: dict[bool, SharedReadout]
    uncertainty: Uncertainty
    hourly_weight: float
    alpha: float

    def marginals(self, history: Panel, query: Panel, with_bands: bool) -> np.ndarray:
        """An entry with the fields of `MARGINALS` for each query row."""
        result = np.zeros(len(query.time), MARGINALS)
        result["unit"] = result["power"] = result["scale"] = result["lead"] = 1
        for asked, batch in self.batches(history, query):
            known = Ahead.stack([self._as_asked(batch, query.X[asked])])
            marginals, local = self.variants(batch, known, np.ones(len(asked), bool))
            if with_bands:
                _add_bands(marginals[:, 0], batch, local)
            result[asked] = marginals[:, 0]
        return result

    def batches(self, history: Panel, query: Panel) -> Iterator[tuple[Ints, TileBatch]]:
        """With the query rows that each answers."""
        tiles = Tiles(history, query, history_rows(self.preparation.seasons))
        for run in batches(tiles.lengths + np.diff(tiles.bounds), BATCH_ROWS):
            rows, panel, folds, tile, queries = tiles.cut(run)
            order = np.lexsort((queries.origin, tile))
            adjusted = self.featuriser.adjusted(Prepared(self.preparation, panel))
            yield rows[order], TileBatch(adjusted, folds, tile[order], queries.take(order))

    def variants(
        self, batch: TileBatch, known: Ahead, is_asked: Bools
    ) -> tuple[np.ndarray, LocalForecast]:
        """Marginals of shape (n_queries, n_variants); and the first variant's local forecast.

        The costly readouts by time of day serve only the queries that are asked about.
        """
        adjusted, folds, tile, queries = batch.adjusted, batch.folds, batch.tile, batch.queries
        is_own, places = _distinct(known)
        query = is_own.nonzero()[0]
        local, features = self.featuriser.features(
            adjusted, folds, tile[query], queries.take(query), known.take(is_own)
        )
        location, spread = local.forecast.copy(), local.spread.copy()
        is_intermittent = adjusted.rows.is_intermittent[tile]
        for kind, readout in self.readouts.items():
            correction, factor = readout(features)
            used = is_intermittent[query] == kind
            location += used * (queries.lead[query] > 0) * local.spread * correction
            spread[used] *= factor[used]
        location, spread = location[places], spread[places]
        if self.hourly_weight:
            is_ahead = (queries.origin == folds.cuts[tile] - 1) & ~is_intermittent & is_asked
            is_near = (queries.lead > 0) & (queries.lead <= self.featuriser.longest_lead)
            some = np.flatnonzero(is_ahead & is_near)
            hourly = self.featuriser.hourly(
                adjusted, queries.take(some), known.take(some), self.alpha
            )
            change = departure(hourly, location[some], spread[some])
            location[some] += self.hourly_weight * spread[some] * change

        local = local if places.shape[1] == 1 else local.take(places[:, 0])
        result = np.repeat(_blank_marginals(batch)[:, None], places.shape[1], axis=1)
        result["spread"] = np.maximum(
            spread, _SLOPE_DOUBT * np.abs(local.departures["slope"])[:, None]
        )
        result["location"] = location
        return result, local

    def _as_asked(self, batch: TileBatch, X: Floats) -> Ahead:
        """Fitted values may be asked for with other covariates than those of the history."""
        rows, target, effects = batch.adjusted.rows, batch.queries.target, self.featuriser.effects
        known = batch.adjusted.at(target)
        if not effects or np.array_equal(rows.panel.X[target], X, equal_nan=True):
            return known
        changed = rows.panel.X.copy()
        changed[target] = X
        relative = self.preparation.encoding.relative(rows.panel, changed)
        known.parts[:, :YEAR] = effects.parts(rows, relative)[target]
        return replace(known, X=relative[target])


def _distinct(known: Ahead) -> tuple[Bools, Ints]:
    """Which variants need a forecast of their own, and where among those each one finds its own.

    A variant that is the same as the last one shares that forecast.
    """
    is_own = np.zeros(known.is_event.shape, bool)
    is_own[:, -1] = True
    for values in map(np.atleast_3d, vars(known).values()):
        is_own[:, :-1] |= (values[:, :-1] != values[:, -1:]).any(axis=2)
    places = is_own.cumsum().reshape(is_own.shape) - 1
    return is_own, np.where(is_own, places, places[:, -1:])


def _blank_marginals(batch: TileBatch) -> np.ndarray:
    """With the fields that the history and the calendar settle."""
    rows, tile, queries = batch.adjusted.rows, batch.tile, batch.queries
    panel, result = rows.panel, np.zeros(len(tile), MARGINALS)
    for name, _ in SCALING:
        result[name] = rows.scaling[name][tile]
    result["closed"] = np.where(batch.has_values, rows.closures.chance[queries.target], 1)
    result["is_whole"] = is_whole(panel)[tile]
    result["is_count"] = (is_count(rows.usual) & ~rows.is_intermittent)[tile]
    result["lead"] = np.abs(queries.lead)
    return result


def _add_bands(marginals: np.ndarray, batch: TileBatch, local: LocalForecast) -> None:
    rows, y = batch.adjusted.rows, batch.adjusted.rows.panel.y[:, 0]
    sizes = rows.panel.mean(np.where(y > 0, y, np.nan)) * rows.is_intermittent
    marginals["order_size"], marginals["process"] = sizes[batch.tile], local.process
    marginals["doubt"], marginals["lower"], marginals["upper"] = _alternatives(
        batch.adjusted, local, batch.queries
    )


def _alternatives(
    adjusted: AdjustedRows, local: LocalForecast, queries: Queries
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
