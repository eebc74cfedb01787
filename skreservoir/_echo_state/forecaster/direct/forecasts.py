"""Forecasts of one target, as the marginal distribution of each query row."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from skreservoir._data.panel import Panel, batches
from skreservoir._echo_state.forecaster.direct.effects import Effects
from skreservoir._echo_state.forecaster.direct.features import (
    COVARIATES,
    EVENTS,
    YEAR,
    Adjusted,
    Ahead,
    Featuriser,
)
from skreservoir._echo_state.forecaster.direct.local import LocalForecast
from skreservoir._echo_state.forecaster.direct.readout import Readout, bounded
from skreservoir._echo_state.forecaster.direct.tiles import Tiles, history_rows
from skreservoir._echo_state.forecaster.direct.uncertainty import MARGINALS, Uncertainty
from skreservoir._echo_state.forecaster.direct.windows import BATCH_ROWS, Queries
from skreservoir._features.intermittency import is_count, is_whole
from skreservoir._features.preparation import Preparation, Prepared
from skreservoir._features.scaling import SCALING
from skreservoir._features.tuning import TUNING
from skreservoir._features.year import seen_once
from skreservoir._forecasting.backtest import Folds
from skreservoir._forecasting.components import Scenarios
from skreservoir._saving.records import record
from skreservoir._typing import Bools, Floats, Ints


@dataclass(frozen=True)
class Batch:
    """Some tiles as `folds` of adjusted rows; and their queries, sorted by `tile` and origin."""

    adjusted: Adjusted
    folds: Folds
    tile: Ints
    queries: Queries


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
        for asked, batch in self._batches(history, query):
            known = Ahead.stack([self._as_asked(batch, query.X[asked])])
            marginals, local = self._variants(batch, known, np.ones(len(asked), bool))
            if with_bands:
                _add_bands(marginals[:, 0], batch, local)
            result[asked] = marginals[:, 0]
        return result

    def stages(self, history: Panel, query: Panel, scenarios: Scenarios, n_past: int) -> Floats:
        """Those of `Components`, with the year as a season. Other targets count as dynamics."""
        has_year, series = bool(self.featuriser.year), query.series
        result = np.zeros((2 + has_year + n_past + len(scenarios.keeps), len(query.time)))
        is_asked = scenarios.is_asked(query)
        for asked, batch in self._batches(history, query):
            rows, target = batch.adjusted.rows, batch.queries.target
            regressors = list(scenarios.regressors(series[asked], query.X[asked]))
            variants = [(regressors[0], False), *((X, True) for X in regressors)]
            known = Ahead.stack(_in_scenarios(self.featuriser.effects, batch, variants))
            marginals, local = self._variants(batch, known, is_asked[asked])
            marginals["closed"] = np.column_stack([rows.closed_if(target, *v) for v in variants])

            led = np.zeros((len(asked), n_past)) if local.led is None else local.led
            year, ordinary = known.parts[:, 0, YEAR], marginals["location"][:, 0]
            steady = local.forecast - local.departures["fading_error"] - led.sum(axis=1)
            to_come = np.cumsum(led[:, :n_past][:, ::-1], axis=1)[:, ::-1]
            locations = *[steady - year] * has_year, steady, *(ordinary - to_come.T), ordinary
            early = np.repeat(marginals[:, :1], len(locations), axis=1)
            early["location"] = np.column_stack(locations)
            stages = np.hstack([early, marginals[:, 1:]])
            result[:, asked] = self.uncertainty.points(stages.ravel()).reshape(stages.shape).T
            result[:, asked] *= _has_values(rows.panel)[batch.tile]
        return result

    def _batches(self, history: Panel, query: Panel) -> Iterator[tuple[Ints, Batch]]:
        """With the query rows that each answers."""
        tiles = Tiles(history, query, history_rows(self.preparation.seasons))
        for run in batches(tiles.lengths + np.diff(tiles.bounds), BATCH_ROWS):
            rows, panel, folds, tile, queries = tiles.cut(run)
            order = np.lexsort((queries.origin, tile))
            adjusted = self.featuriser.adjusted(Prepared(self.preparation, panel))
            yield rows[order], Batch(adjusted, folds, tile[order], queries.take(order))

    def _as_asked(self, batch: Batch, X: Floats) -> Ahead:
        """Fitted values may be asked for with other covariates than those of the history."""
        rows, target, effects = batch.adjusted.rows, batch.queries.target, self.featuriser.effects
        known = batch.adjusted.at(target)
        if not effects or np.array_equal(rows.panel.X[target], X, equal_nan=True):
            return known
        asked = rows.panel.X.copy()
        asked[target] = X
        asked = self.preparation.encoding.relative(rows.panel, asked)
        known.parts[:, :YEAR] = effects.parts(rows, asked)[target]
        return replace(known, X=asked[target])

    def _variants(
        self, batch: Batch, known: Ahead, is_asked: Bools
    ) -> tuple[np.ndarray, LocalForecast]:
        """Marginals of shape (n_queries, n_variants); and the first variant's local forecast.

        The costly readouts by time of day serve only the queries that are asked about.
        """
        adjusted, folds, tile, queries = vars(batch).values()
        # Where a variant is the same as the last one, they share their work.
        is_own = np.zeros(known.is_event.shape, bool)
        is_own[:, -1] = True
        for values in map(np.atleast_3d, vars(known).values()):
            is_own[:, :-1] |= (values[:, :-1] != values[:, -1:]).any(axis=2)
        query, places = is_own.nonzero()[0], is_own.cumsum().reshape(is_own.shape) - 1
        places = np.where(is_own, places, places[:, -1:])
        local, features = self.featuriser.features(
            adjusted, adjusted.values, folds, tile[query], queries.take(query), known.take(is_own)
        )
        location, spread = local.forecast.copy(), local.spread.copy()
        is_intermittent = adjusted.rows.is_intermittent[tile]
        for kind, readout in self.readouts.items():
            (correction, factor), used = readout(features), is_intermittent[query] == kind
            location += used * (queries.lead[query] > 0) * local.spread * correction
            spread[used] *= factor[used]
        location, spread = location[places], spread[places]
        if self.hourly_weight:
            is_ahead = (queries.origin == folds.cuts[tile] - 1) & ~is_intermittent & is_asked
            is_near = (queries.lead > 0) & (queries.lead <= self.featuriser.longest_lead)
            some = np.flatnonzero(is_ahead & is_near)
            asked = queries.take(some), known.take(some)
            change = self.featuriser.hourly(adjusted, *asked, self.alpha) - location[some]
            change = bounded(np.nan_to_num(change) / spread[some])
            location[some] += self.hourly_weight * spread[some] * change

        local = local if places.shape[1] == 1 else local.take(places[:, 0])
        result = np.repeat(_blank_marginals(batch)[:, None], places.shape[1], axis=1)
        # Damping hedges against a trend that may go on, however exact the fit so far.
        result["spread"] = np.maximum(spread, 0.1 * np.abs(local.departures["slope"])[:, None])
        result["location"] = location
        return result, local


def _has_values(panel: Panel) -> Bools:
    return panel.reduce(np.fmax, np.abs(panel.y[:, 0])) > 0


def _blank_marginals(batch: Batch) -> np.ndarray:
    """With the fields that the history and the calendar settle."""
    rows, tile, queries = batch.adjusted.rows, batch.tile, batch.queries
    panel, result = rows.panel, np.zeros(len(tile), MARGINALS)
    for name, _ in SCALING:
        result[name] = rows.scaling[name][tile]
    result["closed"] = np.where(_has_values(panel)[tile], rows.closures.chance[queries.target], 1)
    result["is_whole"] = is_whole(panel)[tile]
    result["is_count"] = (is_count(rows.usual) & ~rows.is_intermittent)[tile]
    result["lead"] = np.abs(queries.lead)
    return result


def _add_bands(marginals: np.ndarray, batch: Batch, local: LocalForecast) -> None:
    rows, y = batch.adjusted.rows, batch.adjusted.rows.panel.y[:, 0]
    sizes = rows.panel.mean(np.where(y > 0, y, np.nan)) * rows.is_intermittent
    marginals["order_size"], marginals["process"] = sizes[batch.tile], local.process
    marginals["doubt"], marginals["lower"], marginals["upper"] = _alternatives(
        batch.adjusted, local, batch.queries
    )


def _in_scenarios(
    effects: Effects | None, batch: Batch, variants: list[tuple[Floats, bool]]
) -> list[Ahead]:
    """For queries of the next steps, with each variant's regressors, and with or without events.

    The last variant is the batch's own.
    """
    rows, own = batch.adjusted.rows, batch.adjusted.at(batch.queries.target)
    if not effects:
        return [own] * len(variants)
    encoding, found = rows.preparation.encoding, []
    means = encoding.means(rows.panel)[batch.tile]
    for X, has_events in variants[:-1]:
        parts, X = own.parts.copy(), encoding.relative_to(means, X)
        parts[:, EVENTS] *= has_events
        found.append(Ahead(parts, X, own.is_event & has_events, own.is_holiday * has_events))
    if effects.has_covariates:
        known = [(each.X, each.is_holiday) for each in (*found, own)]
        *others, as_asked = effects.of_covariates(rows, batch.folds, known)
        for each, effect in zip(found, others, strict=True):
            each.parts[:, COVARIATES] += effect - as_asked
    return [*found, own]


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
