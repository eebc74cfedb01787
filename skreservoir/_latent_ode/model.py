"""A fitted latent ODE as the base forecaster sees it: in the user's units, and calibrated."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from skreservoir._data.history import Changes
from skreservoir._data.panel import Panel
from skreservoir._data.selection import observed
from skreservoir._features.covariates import Encoding
from skreservoir._features.outliers import without_outliers
from skreservoir._features.scaling import from_scaled
from skreservoir._forecasting.calibration import Calibration
from skreservoir._forecasting.paths import Shocks
from skreservoir._latent_ode.batching import distance_to_data
from skreservoir._latent_ode.forcing import with_lags
from skreservoir._latent_ode.structured import Structured
from skreservoir._latent_ode.textbook import Textbook
from skreservoir._saving.records import record
from skreservoir._typing import Floats


def known_rows(history: Panel, encoding: Encoding, seasons: tuple[float, ...]) -> Panel:
    """The rows to learn from. One with no observation counts as absent."""
    return observed(without_outliers(encoding.dense(history), seasons))


@record("latent_ode")
class LatentModel:
    """`dynamics` works on scaled values. There is a calibration for each target."""

    encoding: Encoding
    seasons: tuple[float, ...]
    dynamics: Structured | Textbook
    calibrations: tuple[Calibration, ...]

    def updated(self, history: Panel, changes: Changes) -> LatentModel:
        known = known_rows(history, self.encoding, self.seasons)
        known = with_lags(known, known, self.seasons)
        return replace(self, dynamics=self.dynamics.updated(known, changes))

    def predict(self, history: Panel, query: Panel) -> Floats:
        return self.unscaled(query, self.dynamics.mean(*self._rows(history, query)))

    def predictive(self, history: Panel, query: Panel) -> LatentPredictive:
        return LatentPredictive(self, *self._rows(history, query))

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
        known, query = known_rows(history, self.encoding, self.seasons), self.encoding.dense(query)
        return with_lags(known, known, self.seasons), with_lags(known, query, self.seasons)

    def unscaled(self, query: Panel, values: Floats) -> Floats:
        profiles = enumerate(self.dynamics.profiles)
        return np.stack([from_scaled(p, query.series, values[..., i]) for i, p in profiles], -1)


@dataclass(frozen=True)
class LatentPredictive:
    model: LatentModel
    known: Panel
    query: Panel

    def values(self, scores: Floats) -> Floats:
        known, query, dynamics = self.known, self.query, self.model.dynamics
        errors = [
            calibration.warp(distance_to_data(observed(known, i), query), scores[..., i])
            for i, calibration in enumerate(self.model.calibrations)
        ]
        mean, sd = dynamics.mean(known, query), dynamics.sd(known, query)
        return self.model.unscaled(query, mean + sd * np.stack(errors, axis=-1))

    def scores(self, shocks: Shocks) -> Floats:
        return self.model.dynamics.scores(self.known, self.query, shocks)
