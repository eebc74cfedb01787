"""A fitted latent ODE as the base forecaster sees it: in the user's units, and calibrated."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from skreservoir._data.history import Changes
from skreservoir._data.panel import Panel
from skreservoir._data.selection import observed
from skreservoir._features.closures import scores_if_open, zero_if_closed
from skreservoir._features.intermittency import is_whole, order_quantiles
from skreservoir._features.level_shifts import other_outcomes
from skreservoir._features.scaling import deviation, from_scaled
from skreservoir._forecasting.calibration import Calibration
from skreservoir._forecasting.components import Components, Scenarios
from skreservoir._forecasting.paths import Shocks
from skreservoir._latent_ode.batching import distance_to_data
from skreservoir._latent_ode.inputs import Inputs
from skreservoir._latent_ode.structured import Structured
from skreservoir._latent_ode.textbook import Textbook
from skreservoir._reservoir.blas import one_blas_thread
from skreservoir._saving.records import record
from skreservoir._typing import Floats


@record("latent_ode")
class LatentModel:
    """`dynamics` works on scaled values. There is a calibration for each target.

    The structural model has for each also the size of intermittent series' errors, in deviations.
    """

    inputs: Inputs
    dynamics: Structured | Textbook
    calibrations: tuple[Calibration, ...]
    intermittent_deviations: tuple[float, ...] = ()

    @one_blas_thread()
    def updated(self, history: Panel, changes: Changes) -> LatentModel:
        known = self.inputs.rows(history)[0]
        return replace(self, dynamics=self.dynamics.updated(known, changes))

    @one_blas_thread()
    def predict(self, history: Panel, query: Panel) -> Floats:
        points = self.unscaled(query, self.dynamics.mean(*self.inputs.rows(history, query)))
        return zero_if_closed(self.inputs.closed(history, query), points * self._to_mean(query))

    def predictive(self, history: Panel, query: Panel) -> LatentPredictive:
        return LatentPredictive(
            self, *self.inputs.rows(history, query), self.inputs.closed(history, query)
        )

    @one_blas_thread()
    def components(self, history: Panel, query: Panel, scenarios: Scenarios) -> Components | None:
        """None for the textbook model, which has a single state."""
        dynamics, regressors = self.dynamics, self.inputs.regressors
        if not isinstance(dynamics, Structured) or regressors is None:
            return None
        others, (known, asked) = list(scenarios.queries(query)), self.inputs.rows(history, query)
        changes = regressors.changes(history, query, others[:-1]) if len(others) > 1 else ()
        X = np.stack([*(asked.X + change for change in changes), asked.X], axis=1)
        # One query with each row once for each scenario shares the work on the dates.
        together = asked.take(len(others) * asked.bounds, np.arange(len(X)).repeat(len(others)))
        means = dynamics.mean(known, replace(together, X=X.reshape(len(together.time), X.shape[2])))
        means = means.reshape(len(X), len(others), -1).swapaxes(0, 1)
        periods = tuple(p for p in dynamics.parts[0].system.periods if p not in scenarios.seasons)
        ordinary = dynamics.ordinary(known, replace(asked, X=X[:, 0]), means[0], periods)
        variants = [(others[0].X, False), *((each.X, True) for each in others)]
        closed = self.inputs.closed_if(history, query, variants)
        stages = (
            zero_if_closed(closed[0], ordinary),
            zero_if_closed(closed[1:], self.unscaled(query, means)),
        )
        return Components(np.concatenate(stages) * self._to_mean(query), periods)

    def names(self) -> tuple[str, ...]:
        return tuple(self.dynamics.names()[i] for i in self._order())

    def path(self, history: Panel, query: Panel) -> Floats:
        return self.dynamics.path(*self.inputs.rows(history, query))[:, self._order()]

    def velocity(self, states: Floats) -> Floats:
        order = self._order()
        return self.dynamics.velocity(states[:, np.argsort(order)])[:, order]

    def _to_mean(self, query: Panel) -> Floats:
        return np.column_stack([each["to_mean"][query.series] for each in self.dynamics.profiles])

    def _order(self) -> list[int]:
        pair = self.dynamics.leading_pair()
        return pair + [i for i in range(len(self.dynamics.names())) if i not in pair]

    def unscaled(self, query: Panel, values: Floats) -> Floats:
        profiles = enumerate(self.dynamics.profiles)
        return np.stack([from_scaled(p, query.series, values[..., i]) for i, p in profiles], -1)


@dataclass(frozen=True)
class LatentPredictive:
    model: LatentModel
    known: Panel
    query: Panel
    closed: Floats

    @one_blas_thread()
    def values(self, scores: Floats) -> Floats:
        known, query, dynamics = self.known, self.query, self.model.dynamics
        scores, is_closed = scores_if_open(self.closed, scores)
        errors = [
            calibration.warp(distance_to_data(observed(known, i), query), scores[..., i])
            for i, calibration in enumerate(self.model.calibrations)
        ]
        mean, sd = dynamics.mean(known, query), dynamics.sd(known, query)
        values = mean + sd * np.stack(errors, axis=-1)
        if isinstance(dynamics, Structured):
            doubt, lower, upper = dynamics.alternatives(known, query, mean, sd)
            values += other_outcomes(doubt, lower, upper, scores)
        values = self.model.unscaled(query, values)
        self._write_orders(mean, sd, scores, values)
        return np.where(is_closed, 0, values)

    def _write_orders(self, mean: Floats, sd: Floats, scores: Floats, values: Floats) -> None:
        """Intermittent demand is zero, or an order of a size like those seen."""
        known, series, points = self.known, self.query.series, self.model.unscaled(self.query, mean)
        for i, factor in enumerate(self.model.intermittent_deviations):
            profiles, y = self.model.dynamics.profiles[i], known.y[:, i]
            sizes = known.mean(np.where(y > 0, y, np.nan))
            has_orders = ~profiles["is_robust"] & (sizes > 0) & (known.reduce(np.fmin, y) >= 0)
            if len(rows := np.flatnonzero(has_orders[series])):
                own, point = series[rows], np.maximum(points[rows, i], 0)
                spread = factor * sd[rows, i] * deviation(profiles)[own]
                # The variance of a count grows with its mean.
                spread *= np.sqrt(point / profiles["unit"][own])
                orders = order_quantiles(point, spread, sizes[own], scores[:, rows, i])
                whole = is_whole(replace(known, y=y[:, None]))[own]
                values[:, rows, i] = np.where(whole, np.rint(orders), orders)

    @one_blas_thread()
    def scores(self, shocks: Shocks) -> Floats:
        return self.model.dynamics.scores(self.known, self.query, shocks)
