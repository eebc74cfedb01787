"""A fitted latent ODE as the base forecaster sees it: in the user's units, and calibrated."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from skreservoir._data.panel import Panel
from skreservoir._data.selection import observed
from skreservoir._features.outliers import without_outliers
from skreservoir._forecasting.calibration import Calibration
from skreservoir._latent_ode.batching import distance_to_data
from skreservoir._latent_ode.forcing import with_lags
from skreservoir._latent_ode.profiles import unscaled
from skreservoir._latent_ode.structured import Structured
from skreservoir._latent_ode.textbook import Textbook
from skreservoir._saving.records import record
from skreservoir._typing import Floats, Ints


def known_rows(history: Panel, seasons: tuple[float, ...]) -> Panel:
    """The rows to learn from. One with no observation counts as absent."""
    rows = observed(without_outliers(history, seasons))
    return with_lags(rows, rows, seasons)


@record("latent_ode")
class LatentModel:
    """`dynamics` works on scaled values. There is a calibration for each target."""

    seasons: tuple[float, ...]
    dynamics: Structured | Textbook
    calibrations: tuple[Calibration, ...]

    def updated(self, history: Panel, n_seen: Ints) -> LatentModel:
        known, changed = known_rows(history, self.seasons), np.flatnonzero(history.lengths > n_seen)
        return replace(self, dynamics=self.dynamics.updated(known, changed))

    def predict(self, history: Panel, query: Panel) -> Floats:
        return self._unscaled(query, self.dynamics.mean(*self._rows(history, query)))

    def quantiles(self, history: Panel, query: Panel, levels: Floats) -> Floats:
        shape = len(levels), len(query.time), len(self.calibrations)
        scores = np.broadcast_to(ndtri(levels)[:, None, None], shape)
        return self._at_scores(*self._rows(history, query), scores)

    def sample(
        self, history: Panel, query: Panel, n_paths: int, rng: np.random.Generator
    ) -> Floats:
        known, query = self._rows(history, query)
        return self._at_scores(known, query, self.dynamics.scores(known, query, n_paths, rng))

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
        known = observed(without_outliers(history, self.seasons))
        return with_lags(known, known, self.seasons), with_lags(known, query, self.seasons)

    def _at_scores(self, known: Panel, query: Panel, scores: Floats) -> Floats:
        errors = [
            calibration.warp(distance_to_data(observed(known, i), query), scores[..., i])
            for i, calibration in enumerate(self.calibrations)
        ]
        mean, sd = self.dynamics.mean(known, query), self.dynamics.sd(known, query)
        return self._unscaled(query, mean + sd * np.stack(errors, axis=-1))

    def _unscaled(self, query: Panel, values: Floats) -> Floats:
        profiles = enumerate(self.dynamics.profiles)
        return np.stack([unscaled(p, query.series, values[..., i]) for i, p in profiles], axis=-1)
