"""The default dynamics: an exact linear part, and a learned nonlinear state beside it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag

from skreservoir._data.history import Changes
from skreservoir._data.panel import Panel
from skreservoir._data.selection import observed
from skreservoir._forecasting.paths import Shocks
from skreservoir._latent_ode.batching import chunks
from skreservoir._latent_ode.learning import fit_linear_part, updated_linear_part
from skreservoir._latent_ode.linear import LinearPart
from skreservoir._latent_ode.network import TrainedNetwork
from skreservoir._latent_ode.network_inputs import NetworkInputs, Origins, network_inputs
from skreservoir._latent_ode.profiles import Profiles
from skreservoir._saving.records import record
from skreservoir._typing import Floats, Ints

_CORRECTION_REACH = 2.0
_OSCILLATION_REACH = 8.0
"""Windows ahead at which the network has faded out. For half of the way it counts in full."""


@record("ode_structured")
class Structured:
    """`weight` is the weight of the network's correction, from its record on held-out windows."""

    parts: tuple[LinearPart, ...]
    network: TrainedNetwork | None = None
    weight: float = 0.0

    @property
    def profiles(self) -> list[Profiles]:
        return [part.profiles for part in self.parts]

    def updated(self, known: Panel, changes: Changes) -> Structured:
        parts = (
            updated_linear_part(p, observed(known, i), changes) for i, p in enumerate(self.parts)
        )
        return replace(self, parts=tuple(parts))

    def relearned(self, known: Panel, series: Ints) -> Structured:
        """With the linear parts learned again, from earlier rows of the given series alone."""
        parts = (
            fit_linear_part(
                observed(known, i), p.calendar, p.system, p.forcing, p.common is not None
            )
            for i, p in enumerate(self.parts)
        )
        return replace(self, parts=tuple(parts))

    def rewound(self, known: Panel, series: Ints) -> Structured:
        """For shorter copies of the given series."""
        parts = (p.only(series).advanced(observed(known, i)) for i, p in enumerate(self.parts))
        return replace(self, parts=tuple(parts))

    def mean(self, known: Panel, query: Panel) -> Floats:
        linear = [p.mean(observed(known, i), query) for i, p in enumerate(self.parts)]
        return np.column_stack(linear) + self.change(known, query)

    def change(self, known: Panel, query: Panel) -> Floats:
        """What the network adds to the linear forecast."""
        change = np.zeros((len(query.time), len(self.parts)))
        if network := self.network:
            for places, view, weight in self._ahead(known, query, network):
                change[places] = weight * (view.unit * network.mean(view.windows) - view.replaced)
        return change

    def sd(self, known: Panel, query: Panel) -> Floats:
        variances = [p.moments(observed(known, i), query)[1] for i, p in enumerate(self.parts)]
        return np.sqrt(np.column_stack(variances))

    def scores(self, known: Panel, query: Panel, shocks: Shocks) -> Floats:
        """Joint paths about the mean, each row with unit variance."""
        innovations, rng, n_paths = shocks.by_row(), shocks.rng, shocks.n_paths
        drawn = [
            p.scores(observed(known, i), query, innovations[..., i].T).T
            for i, p in enumerate(self.parts)
        ]
        scores = np.stack(drawn, axis=2)
        if self.network:
            sd = self.sd(known, query)
            for places, view, weight in self._ahead(known, query, self.network):
                draws = self.network.draws(view.windows, rng) * weight * view.unit / sd[places]
                draws -= draws.mean(axis=0)
                scores[:, places] += draws[np.arange(n_paths) % len(draws)]
                scores[:, places] /= np.sqrt(1 + draws.var(axis=0))
        return scores

    def names(self) -> list[str]:
        labels = [""] if len(self.parts) == 1 else [f"y{i} " for i in range(len(self.parts))]
        linear = [label + name for label in labels for name in self.parts[0].system.names()]
        size = self.network.architecture.latent_dim if self.network else 0
        return [*linear, *(f"h{i}" for i in range(size))]

    def leading_pair(self) -> list[int]:
        """The two coordinates that show most of the motion."""
        part, system = self.parts[0], self.parts[0].system
        network = self.network
        if network and self.weight > 0.5 and not network.is_correction:
            loudness = (network.loadings[0] ** 2).sum(axis=1)
            return (len(self.parts) * system.size + np.argsort(-loudness)[:2]).tolist()
        if not len(system.frequencies):
            return [system.level, system.level + 1]
        strongest = int(part.typical[system.groups[system.cosines]].argmax())
        return [system.cosines.start + strongest, system.sines.start + strongest]

    def path(self, known: Panel, query: Panel) -> Floats:
        states = [p.states(observed(known, i), query) for i, p in enumerate(self.parts)]
        path = [p.at_rest(query, state) for p, state in zip(self.parts, states, strict=True)]
        if self.network:
            # Among the data, the nonlinear state is encoded afresh at each time.
            predictor, size = self.network.predictor(), self.network.architecture.latent_dim
            path.append(np.empty((len(query.time), size)))
            for series, rows, places in chunks(query, np.ones(len(query.time), bool)):
                here = [(state[places], rows.time) for state in states]
                origins = Origins(series[rows.series], rows.time, here)
                singly = replace(rows, bounds=np.arange(len(places) + 1))
                windows = network_inputs(self.parts, known, origins, singly, self.network).windows
                path[-1][places] = predictor.states(windows)[0]
            for places, view, _ in self._ahead(known, query, self.network):
                path[-1][places] = predictor.states(view.windows)[0]
        return np.hstack(path)

    def velocity(self, states: Floats) -> Floats:
        A = block_diag(*(part.system.matrix() for part in self.parts))
        nonlinear = [self.network.velocity(states[:, len(A) :])] if self.network else []
        return np.hstack([states[:, : len(A)] @ A.T, *nonlinear])

    def _ahead(
        self, known: Panel, query: Panel, network: TrainedNetwork
    ) -> Iterator[tuple[Ints, NetworkInputs, Floats]]:
        """The rows within the network's reach, and its weight in each."""
        reach = network.window * (
            _CORRECTION_REACH if network.is_correction else _OSCILLATION_REACH
        )
        way = (query.time - known.last_time[query.series]) / reach
        for series, rows, places in chunks(query, (way > 0) & (way < 1)):
            states = [(p["state"][series], p["last_time"][series]) for p in self.profiles]
            origins = Origins(series, known.last_time[series], states)
            fade = np.cos(np.pi * np.maximum(way[places, None] - 0.5, 0)) ** 2
            yield (
                places,
                network_inputs(self.parts, known, origins, rows, network),
                self.weight * fade,
            )
