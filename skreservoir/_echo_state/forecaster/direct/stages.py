"""Forecasts of one target that take in one part after another, for `explain`."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from skreservoir._data.panel import Panel
from skreservoir._echo_state.forecaster.direct.effects import Effects
from skreservoir._echo_state.forecaster.direct.features import COVARIATES, EVENTS, YEAR, Ahead
from skreservoir._echo_state.forecaster.direct.forecasts import TargetModel, TileBatch
from skreservoir._echo_state.forecaster.direct.local import LocalForecast
from skreservoir._forecasting.components import Scenarios
from skreservoir._typing import Floats


def stages(
    model: TargetModel, history: Panel, query: Panel, scenarios: Scenarios, n_past: int
) -> Floats:
    """Those of `Components`, with the year as a season. Other targets count as dynamics."""
    has_year, is_asked = bool(model.featuriser.year), scenarios.is_asked(query)
    result = np.zeros((2 + has_year + n_past + len(scenarios.keeps), len(query.time)))
    for asked, batch in model.batches(history, query):
        rows, target = batch.adjusted.rows, batch.queries.target
        regressors = list(scenarios.regressors(query.series[asked], query.X[asked]))
        # The usual regressors on a day without events, and then each scenario with its events.
        variants = [(regressors[0], False), *((X, True) for X in regressors)]
        known = Ahead.stack(_known_in(variants, model.featuriser.effects, batch))
        marginals, local = model.variants(batch, known, is_asked[asked])
        marginals["closed"] = np.column_stack([rows.closed_if(target, *v) for v in variants])

        year = known.parts[:, 0, YEAR] if has_year else None
        locations = _up_to_ordinary(marginals["location"][:, 0], local, year, n_past)
        early = np.repeat(marginals[:, :1], len(locations), axis=1)
        early["location"] = np.column_stack(locations)
        marginals = np.hstack([early, marginals[:, 1:]])
        points = model.uncertainty.points(marginals.ravel()).reshape(marginals.shape)
        result[:, asked] = points.T * batch.has_values
    return result


def _up_to_ordinary(
    ordinary: Floats, local: LocalForecast, year: Floats | None, n_past: int
) -> list[Floats]:
    """The steady location; then with the year, the dynamics, and each past covariate in turn.

    The last is `ordinary`, the forecast at the usual regressors and without events.
    """
    led = np.zeros((len(ordinary), n_past)) if local.led is None else local.led
    steady = local.forecast - local.departures["fading_error"] - led.sum(axis=1)
    yet_to_add = np.cumsum(led[:, :n_past][:, ::-1], axis=1)[:, ::-1]
    without_year = [] if year is None else [steady - year]
    return [*without_year, steady, *(ordinary - yet_to_add.T), ordinary]


def _known_in(
    variants: Sequence[tuple[Floats, bool]], effects: Effects | None, batch: TileBatch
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
