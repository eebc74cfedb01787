"""The structural model: an exact linear part for each target."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag

from skreservoir._data.history import Changes
from skreservoir._data.panel import Panel
from skreservoir._data.selection import observed
from skreservoir._forecasting.paths import Shocks
from skreservoir._latent_ode.learning import fit_linear_part, updated_linear_part
from skreservoir._latent_ode.linear import LinearPart
from skreservoir._latent_ode.profiles import Profiles
from skreservoir._saving.records import record
from skreservoir._typing import Floats, Ints


@record("ode_structured")
class Structured:
    parts: tuple[LinearPart, ...]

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
        return np.column_stack(linear)

    def sd(self, known: Panel, query: Panel) -> Floats:
        variances = [p.moments(observed(known, i), query)[1] for i, p in enumerate(self.parts)]
        return np.sqrt(np.column_stack(variances))

    def scores(self, known: Panel, query: Panel, shocks: Shocks) -> Floats:
        """Joint paths about the mean, each row with unit variance."""
        innovations = shocks.by_row()
        drawn = [
            p.scores(observed(known, i), query, innovations[..., i].T).T
            for i, p in enumerate(self.parts)
        ]
        return np.stack(drawn, axis=2)

    def names(self) -> list[str]:
        labels = [""] if len(self.parts) == 1 else [f"y{i} " for i in range(len(self.parts))]
        return [label + name for label in labels for name in self.parts[0].system.names()]

    def leading_pair(self) -> list[int]:
        """The two coordinates that show most of the motion."""
        part, system = self.parts[0], self.parts[0].system
        if not len(system.frequencies):
            return [system.level, system.level + 1]
        strongest = int(part.typical[system.groups[system.cosines]].argmax())
        return [system.cosines.start + strongest, system.sines.start + strongest]

    def path(self, known: Panel, query: Panel) -> Floats:
        states = [p.states(observed(known, i), query) for i, p in enumerate(self.parts)]
        path = [p.at_rest(query, state) for p, state in zip(self.parts, states, strict=True)]
        return np.hstack(path)

    def velocity(self, states: Floats) -> Floats:
        A = block_diag(*(part.system.matrix() for part in self.parts))
        return np.asarray(states @ A.T)
