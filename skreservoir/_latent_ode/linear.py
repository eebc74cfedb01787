"""The fitted linear part of one target, and its exact posterior at any time."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from skreservoir._data.panel import Panel
from skreservoir._data.selection import kept
from skreservoir._latent_ode.batching import batches, chunks, interleaved, recent, segments
from skreservoir._latent_ode.forcing import Forcing
from skreservoir._latent_ode.profiles import Profiles, scaled, trend, with_ends
from skreservoir._saving.records import record
from skreservoir._state_space import kalman
from skreservoir._state_space.inference import Design, Filter, robust_filter
from skreservoir._state_space.structural import System
from skreservoir._time.calendar import Calendar
from skreservoir._typing import Floats, Ints


@record("ode_linear_part")
class LinearPart:
    """Panels given to it hold one target, at its observed rows, and results are scaled.

    Attributes
    ----------
    effects : ndarray of shape (n_features,)
        Of the forcing's features.
    typical : ndarray of shape (n_groups,)
        The log variances towards which those of each series are drawn.
    common : ndarray of shape (1,) or None
        The profile whose scale all series share.
    profiles, trained : ndarray of shape (n_series,)
        As they are now, and as the fit left them.
    """

    calendar: Calendar
    system: System
    forcing: Forcing
    effects: Floats
    typical: Floats
    common: Profiles | None
    profiles: Profiles
    trained: Profiles

    def only(self, series: Ints | slice) -> LinearPart:
        return replace(self, profiles=self.profiles[series])

    def phases(self, time: Floats) -> Floats:
        return self.system.phases(time, self.calendar.wall_time(time))

    def basis(self, rows: Panel, forced: Floats) -> Floats:
        shape = trend(self.profiles, rows.series, rows.time)
        frequency = self.profiles["frequency"][rows.series]
        own_phase = np.where(frequency > 0, frequency * rows.time, np.nan)
        times, places = np.unique(rows.time, return_inverse=True)
        phases = self.phases(times)
        waves = np.hstack([np.cos(phases), np.sin(phases)])[places]
        return self.system.basis(shape, waves, forced, own_phase, rows.X)

    def features(self, rows: Panel) -> list[Floats]:
        regions = self.profiles["region"][rows.series]
        return self.forcing.features(self.calendar, rows.time, rows.X, regions)

    def forced(self, rows: Panel) -> Floats:
        """What regressors and the calendar add to each row."""
        if not len(self.effects) or not len(rows.time):
            return np.zeros(len(rows.time))
        return np.einsum("ij,j->i", np.hstack(self.features(rows)), self.effects)

    def design(self, rows: Panel) -> Design:
        forced = self.forced(rows)
        y, first = scaled(self.profiles, rows) - forced, self.profiles["first_time"]
        return Design(self.system, rows.bounds, rows.time, self.basis(rows, forced), y, first)

    def filter(self, rows: Panel) -> Filter:
        profiles = self.profiles
        return robust_filter(self.design(rows), profiles["log_variances"], profiles["is_robust"])

    def advanced(self, known: Panel) -> LinearPart:
        """With each series' state at its last observation."""
        profiles, known = with_ends(self.profiles, known), recent(known)
        for a, b in batches(known.lengths):
            rows = known.shard(a, b)
            filtered = replace(self, profiles=profiles[a:b]).filter(rows)
            profiles["state"][a:b] = filtered.last_states()
        return replace(self, profiles=profiles)

    def contributions(
        self, query: Panel, forced: Floats, states: Floats, origins: Floats
    ) -> Floats:
        """Each coordinate's part of the forecast from one state and origin for each series."""
        lead = query.time - origins[query.series]
        moved = kalman.flow(self.system.blocks.copy(), states[query.series], lead)
        return moved * self.basis(query, forced)

    def mean(self, known: Panel, query: Panel) -> Floats:
        """Forecasts need only the last states. Other times need a pass over the history."""
        origins = self.profiles["last_time"]
        is_ahead = query.time > origins[query.series]
        mean = np.empty(len(query.time))
        mean[~is_ahead] = self.moments(known, kept(query, ~is_ahead))[0]
        for series, rows, places in chunks(query, is_ahead):
            part = self.only(series)
            forced = part.forced(rows)
            shares = part.contributions(rows, forced, part.profiles["state"], origins[series])
            mean[places] = shares.sum(axis=1) + forced
        return mean

    def moments(self, known: Panel, query: Panel) -> Floats:
        """The mean and the variance, of shape (2, n_rows)."""
        found = [np.empty((2, 0))]
        for part, rows, filtered, asked in self._filtered(known, query):
            mean, variance = filtered.smoothed().moments()
            found.append(np.stack([mean[asked] + part.forced(rows), variance[asked]]))
        return np.hstack(found)

    def states(self, known: Panel, query: Panel) -> Floats:
        """The mean state at each row."""
        pieces = self._filtered(known, query)
        return np.vstack([f.smoothed(with_states=True).states()[asked] for *_, f, asked in pieces])

    def at_rest(self, query: Panel, states: Floats) -> Floats:
        """`states` in the coordinates of `System.matrix`."""
        states, level = self.system.turned(states, self.phases(query.time)), self.system.level
        half_step_back, now, half_step_on = (
            (states[:, level + 1 : level + 3] * trend(self.profiles, query.series, time)).sum(
                axis=1
            )
            for time in (query.time - 0.5, query.time, query.time + 0.5)
        )
        states[:, level] += now
        states[:, level + 1] = half_step_on - half_step_back
        return states

    def scores(self, known: Panel, query: Panel, shocks: Floats) -> Floats:
        """Joint draws of unit variance about the mean at later times, shaped like `shocks`."""
        found, known = [], recent(known)
        for a, b in batches(known.lengths + query.lengths):
            rows, asked = interleaved(known.shard(a, b), query.shard(a, b))
            part = self.only(slice(a, b))
            design = part.design(rows)
            variances = part.profiles["log_variances"]
            sd = np.sqrt(Filter(design, variances).variance[asked])
            # Had the later rows been observed, their one-step errors would be independent.
            design.y = np.zeros(len(rows.time))
            filtered = Filter(design, variances)
            found.append(
                filtered.simulated(asked, shocks[query.bounds[a] : query.bounds[b]]) / sd[:, None]
            )
        return np.vstack(found)

    def _filtered(
        self, known: Panel, query: Panel
    ) -> Iterator[tuple[LinearPart, Panel, Filter, Ints]]:
        for series, context, rows in segments(known, query):
            part = self.only(series)
            merged, asked = interleaved(context, rows)
            yield part, rows, part.filter(merged), asked
