"""The structural model: an exact linear part for each target."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag

from skreservoir._data.history import Changes
from skreservoir._data.panel import Panel
from skreservoir._data.selection import kept
from skreservoir._features.leading import Leading
from skreservoir._features.scaling import from_scaled, to_scaled
from skreservoir._forecasting.paths import Shocks
from skreservoir._latent_ode.batching import batches, recent
from skreservoir._latent_ode.cokriging import from_partners, has_partner
from skreservoir._latent_ode.forcing import Forcing
from skreservoir._latent_ode.jumps import Adjusted
from skreservoir._latent_ode.leaders import fit_leading, led, unled
from skreservoir._latent_ode.learning import fit_linear_part, updated_linear_part
from skreservoir._latent_ode.linear import LinearPart
from skreservoir._latent_ode.profiles import Profiles
from skreservoir._saving.records import record
from skreservoir._state_space.structural import System
from skreservoir._typing import Floats, Ints


@record("ode_structured")
class Structured:
    """Each part models its target less the effect of its `leaders`. Results are scaled."""

    parts: tuple[LinearPart, ...]
    leaders: tuple[Leading, ...]

    @classmethod
    def fit(
        cls, known: Panel, system: System, forcing: Forcing, shared_scale: bool, may_lead: bool
    ) -> Structured:
        parts, leaders = [], []
        for i in range(known.y.shape[1]):
            rows = unled(Leading.blank(), known, i, forcing.seasons)
            part = fit_linear_part(rows, system, forcing, shared_scale)
            leaders.append(fit_leading(part, known, i) if may_lead else Leading.blank())
            if len(leaders[i].coef):
                rows = unled(leaders[i], known, i, forcing.seasons)
                part = fit_linear_part(rows, system, forcing, shared_scale)
            parts.append(part)
        return cls(tuple(parts), tuple(leaders))

    @property
    def profiles(self) -> list[Profiles]:
        return [part.profiles for part in self.parts]

    def updated(self, known: Panel, changes: Changes) -> Structured:
        parts = (updated_linear_part(part, rows, changes) for part, rows in self._each(known))
        return replace(self, parts=tuple(parts))

    def relearned(self, known: Panel, series: Ints) -> Structured:
        """With the linear parts learned again, from earlier rows of the given series alone."""
        parts = (
            fit_linear_part(rows, part.system, part.forcing, part.common is not None)
            for part, rows in self._each(known)
        )
        return replace(self, parts=tuple(parts))

    def rewound(self, known: Panel, series: Ints) -> Structured:
        """For shorter copies of the given series."""
        parts = (part.only(series).advanced(rows) for part, rows in self._each(known))
        return replace(self, parts=tuple(parts))

    def mean(self, known: Panel, query: Panel) -> Floats:
        means = []
        for i, (part, rows) in enumerate(self._each(known)):
            moments = np.zeros((2, len(query.time)))
            moments[0] = part.mean(rows, query)
            means.append(self._with_leaders(known, i, query, moments)[0])
            if (some := has_partner(known, i, query)).any():
                means[i][some] = self._moments(known, i, rows, kept(query, some))[0]
        return np.column_stack(means)

    def ordinary(
        self, known: Panel, query: Panel, mean: Floats, periods: tuple[float, ...]
    ) -> Floats:
        """The stages of `Components` that lack events, in the user's units, from the `mean`."""
        stages, series, n_past = [], query.series, known.past.shape[1]
        for i, (part, rows) in enumerate(self._each(known)):
            own, effects = mean[:, i], np.zeros((len(series), n_past))
            if len(self.leaders[i].coef):
                effects = led(self.leaders[i], known, i, part.forcing.seasons, query)[0]
                own = part.mean(rows, query)
            to_come = np.cumsum(part.parts(rows, query, periods)[::-1], axis=0)[::-1]
            values = from_scaled(part.profiles, series, own - to_come)
            # The other targets count as dynamics.
            values[-1] += effects[:, n_past:].sum(axis=1)
            stages.append(np.vstack([values, values[-1] + np.cumsum(effects.T[:n_past], axis=0)]))
        return np.stack(stages, axis=-1)

    def sd(self, known: Panel, query: Panel) -> Floats:
        each = enumerate(self._each(known))
        return np.sqrt([self._moments(known, i, rows, query)[1] for i, (_, rows) in each]).T

    def alternatives(self, known: Panel, query: Panel, mean: Floats, sd: Floats) -> Floats:
        """The fields of `Alternatives`: (3, n_rows, n_targets)."""
        found, asked = np.zeros((3, *mean.shape)), np.flatnonzero(query.lengths)
        if not self.parts[0].forcing.seasons.calendar.regular:
            return found
        for i, (part, known_rows) in enumerate(self._each(recent(known))):
            for a, b in batches(known.lengths[asked]):
                own = part.only(asked[a:b])
                rows, later = known_rows.select(asked[a:b]), query.select(asked[a:b])
                places = slice(query.bounds[asked[a]], query.bounds[asked[b - 1] + 1])
                adjusted = Adjusted.of(own, rows, own.forced(rows).sum(axis=1))
                forecast = mean[places, i] - own.forced(later).sum(axis=1)
                found[:, places, i] = adjusted.alternatives(later, forecast, sd[places, i])
        return found

    def scores(self, known: Panel, query: Panel, shocks: Shocks) -> Floats:
        """Joint paths about the mean, each row with unit variance."""
        innovations = shocks.by_row()
        drawn = [
            part.scores(rows, query, innovations[..., i].T).T
            for i, (part, rows) in enumerate(self._each(known))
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
        states = [part.states(rows, query) for part, rows in self._each(known)]
        path = [p.at_rest(query, state) for p, state in zip(self.parts, states, strict=True)]
        return np.hstack(path)

    def velocity(self, states: Floats) -> Floats:
        A = block_diag(*(part.system.matrix() for part in self.parts))
        return np.asarray(states @ A.T)

    def _each(self, known: Panel) -> Iterator[tuple[LinearPart, Panel]]:
        for i, part in enumerate(self.parts):
            yield part, unled(self.leaders[i], known, i, part.forcing.seasons)

    def _moments(self, known: Panel, target: int, rows: Panel, query: Panel) -> Floats:
        part = self.parts[target]
        moments, profiles = part.moments(rows, query), part.profiles[query.series]
        moments[1] *= np.where(query.time > profiles["last_time"], profiles["volatility"] ** 2, 1)
        moments[1] = np.maximum(moments[1], part.damping(query) ** 2)
        moments = self._with_leaders(known, target, query, moments)
        return from_partners(self.parts, known, target, query, moments)

    def _with_leaders(self, known: Panel, target: int, query: Panel, moments: Floats) -> Floats:
        part, leading, series = self.parts[target], self.leaders[target], query.series
        if not len(leading.coef):
            return moments
        effects, sd = led(leading, known, target, part.forcing.seasons, query)
        y = from_scaled(part.profiles, series, moments[0]) + effects.sum(axis=1)
        mean, above = (to_scaled(part.profiles, series, values) for values in (y, y + sd))
        return np.array([mean, moments[1] + (above - mean) ** 2])
