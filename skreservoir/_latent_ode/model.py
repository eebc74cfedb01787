"""A fitted latent ODE as the base forecaster sees it: in the user's units, and calibrated."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from skreservoir._data.history import Changes
from skreservoir._data.panel import Panel
from skreservoir._data.selection import observed
from skreservoir._features.closures import scores_if_open, zero_if_closed
from skreservoir._features.scaling import from_scaled
from skreservoir._forecasting.calibration import Calibration
from skreservoir._forecasting.paths import Shocks
from skreservoir._latent_ode.batching import distance_to_data
from skreservoir._latent_ode.forcing import with_lags
from skreservoir._latent_ode.inputs import Inputs
from skreservoir._latent_ode.structured import Structured
from skreservoir._latent_ode.textbook import Textbook
from skreservoir._saving.records import record
from skreservoir._typing import Floats


@record("latent_ode")
class LatentModel:
    """`dynamics` works on scaled values. There is a calibration for each target."""

    inputs: Inputs
    dynamics: Structured | Textbook
    calibrations: tuple[Calibration, ...]

    def updated(self, history: Panel, changes: Changes) -> LatentModel:
        known = self.inputs.known(history)
        known = with_lags(known, known, self.inputs.seasons)
        return replace(self, dynamics=self.dynamics.updated(known, changes))

    def predict(self, history: Panel, query: Panel) -> Floats:
        points = self.unscaled(query, self.dynamics.mean(*self._rows(history, query)))
        return zero_if_closed(self.inputs.closed(history, query), points)

    def predictive(self, history: Panel, query: Panel) -> LatentPredictive:
        return LatentPredictive(
            self, *self._rows(history, query), self.inputs.closed(history, query)
        )

    def names(self) -> tuple[str, ...]:
        return tuple(self.dynamics.names()[i] for i in self._order())

    def path(self, history: Panel, query: Panel) -> Floats:
        return self.dynamics.path(*self._rows(history, query))[:, self._order()]

    def velocity(self, states: Floats) -> Floats:
        order = self._order()
        return self.dynamics.velocity(states[:, np.argsort(order)])[:, order]

    def _order(self) -> list[int]:
        pair = self.dynamics.leading_pair()
        return pair + [i for i in range(len(self.dynamics.names())) if i not in pair]

    def _rows(self, history: Panel, query: Panel) -> tuple[Panel, Panel]:
        known, query = self.inputs.known(history), self.inputs.encoding.dense(query)
        seasons = self.inputs.seasons
        return with_lags(known, known, seasons), with_lags(known, query, seasons)

    def unscaled(self, query: Panel, values: Floats) -> Floats:
        profiles = enumerate(self.dynamics.profiles)
        return np.stack([from_scaled(p, query.series, values[..., i]) for i, p in profiles], -1)


@dataclass(frozen=True)
class LatentPredictive:
    model: LatentModel
    known: Panel
    query: Panel
    closed: Floats

    def values(self, scores: Floats) -> Floats:
        known, query, dynamics = self.known, self.query, self.model.dynamics
        scores, is_closed = scores_if_open(self.closed, scores)
        errors = [
            calibration.warp(distance_to_data(observed(known, i), query), scores[..., i])
            for i, calibration in enumerate(self.model.calibrations)
        ]
        mean, sd = dynamics.mean(known, query), dynamics.sd(known, query)
        values = self.model.unscaled(query, mean + sd * np.stack(errors, axis=-1))
        return np.where(is_closed, 0, values)

    def scores(self, shocks: Shocks) -> Floats:
        return self.model.dynamics.scores(self.known, self.query, shocks)
