"""The shared readout, through which the reservoir's state sets the weight of each departure."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from skreservoir._data.panel import bounds_of, ranges
from skreservoir._echo_state.forecaster.direct.local import DEPARTURES, N_TRAITS, LocalForecast
from skreservoir._echo_state.forecaster.direct.windows import Queries, Windows
from skreservoir._reservoir import Reservoir
from skreservoir._typing import Floats, Ints

N_INPUTS = 1 + N_TRAITS

_GATED = ("drift", "even", "recent_growth", "slope", "damped_trend")
_MAX_DEPARTURE = 6.0
_WARM_UP_ROWS = 96
_STATE_NORM = 9.0
_INNOVATION_WEIGHT = 1.5


@dataclass(frozen=True)
class Features:
    """Each departure in spreads, and each state times the departure that it steers.

    `states` has a row for each distinct origin, and `origin` is that row for each query.
    """

    departures: Floats
    states: Floats
    origin: Ints

    @classmethod
    def of(
        cls,
        reservoir: Reservoir | None,
        windows: Windows,
        queries: Queries,
        local: LocalForecast,
        first_origins: Ints,
    ) -> Features:
        """`first_origins` holds the earliest row of each window that could be an origin."""
        departures = local.departures / (_MAX_DEPARTURE * local.spread[:, None])
        departures = _MAX_DEPARTURE * np.tanh(departures)
        origins, origin = np.unique(queries.origin, return_inverse=True)
        if reservoir is None:
            return cls(departures, np.empty((len(origins), 0)), origin)
        window = windows.owner[origins]
        starts = np.maximum(first_origins - _WARM_UP_ROWS, windows.panel.bounds[:-1])
        lengths = np.zeros_like(starts)
        np.maximum.at(lengths, window, origins + 1 - starts[window])
        innovations = _INNOVATION_WEIGHT * local.innovations[ranges(starts, lengths)]
        inputs = np.column_stack([innovations, np.repeat(local.traits, lengths, axis=0)])
        bounds = bounds_of(lengths)
        states = reservoir.features(inputs, bounds)[0][bounds[window] + origins - starts[window]]
        return cls(departures, states * (_STATE_NORM / np.sqrt(states.shape[1])), origin)

    @property
    def _steered(self) -> Ints:
        """The departure of each state."""
        columns = [DEPARTURES.index(name) for name in _GATED]
        return np.resize(columns, self.states.shape[1]).astype(np.int64)

    def matrix(self) -> Floats:
        gated = self.states[self.origin] * self.departures[:, self._steered]
        return np.hstack([self.departures, gated])

    def times(self, coef: Floats) -> Floats:
        """``matrix() @ coef``, with one product for each origin and not for each query."""
        n_departures = self.departures.shape[1]
        routes = np.eye(n_departures)[self._steered] * coef[n_departures:, None]
        weights = coef[:n_departures] + self.states @ routes
        return np.einsum("ij,ij->i", self.departures, weights[self.origin])


def n_features(reservoir: Reservoir | None) -> int:
    return len(DEPARTURES) + (reservoir.n_features if reservoir else 0)
