"""The fitted linear part of one target, and its exact posterior at any time."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from skreservoir._data.panel import Panel
from skreservoir._data.selection import kept
from skreservoir._features.intermittency import is_count
from skreservoir._features.level_shifts import LASTING
from skreservoir._features.scaling import Scaling, from_scaled
from skreservoir._latent_ode.batching import batches, chunks, interleaved, recent, segments
from skreservoir._latent_ode.forcing import BY_DATE, EVENTS, REGRESSORS, Forcing
from skreservoir._latent_ode.profiles import Profiles, scaled, trend, with_ends
from skreservoir._latent_ode.volatility import log_sizes, volatility
from skreservoir._saving.records import record
from skreservoir._state_space import kalman
from skreservoir._state_space.inference import Design, Filter, robust_filter
from skreservoir._state_space.structural import System
from skreservoir._typing import Bools, Floats, Ints

_EPISODE_VARIANCE = 10.0
"""So far above that of a standardised series that such a row hardly moves the state."""
_MOST_TO_MEAN = 2.0
"""Geometric counts, the most skewed that are not intermittent, need 1.6."""
_MOST_EXPOSURE = 20.0
"""A series that hardly varies for its size must not decide the effects alone."""


@record("ode_linear_part")
class LinearPart:
    """Panels given to it hold one target, at its observed rows, and results are scaled.

    Attributes
    ----------
    effects : ndarray of shape (n_features,)
        Of the forcing's features.
    reference : ndarray of shape (1,)
        The power and the scale of the typical series.
    typical : ndarray of shape (n_groups,)
        The log variances towards which those of each series are drawn.
    common : ndarray of shape (1,) or None
        The profile whose scale all series share.
    profiles, trained : ndarray of shape (n_series,)
        As they are now, and as the fit left them.
    loss_curve : tuple of float
        The negative log likelihood for each value, in each round on the shared variances.
    variation : float
        How much an effect of regressors or events varies between its occurrences, over its size.
    """

    system: System
    forcing: Forcing
    effects: Floats
    reference: Scaling
    typical: Floats
    common: Profiles | None
    profiles: Profiles
    trained: Profiles
    loss_curve: tuple[float, ...] = ()
    variation: float = 0.0

    def only(self, series: Ints | slice) -> LinearPart:
        return replace(self, profiles=self.profiles[series])

    @property
    def shifts(self) -> Floats:
        return np.column_stack([self.profiles["jump"], self.profiles["shifts"]])

    def phases(self, time: Floats) -> Floats:
        return self.system.phases(time, self.forcing.seasons.calendar.wall_time(time))

    def basis(self, rows: Panel, forced: Floats) -> Floats:
        shape = trend(self.profiles, rows.series, rows.time)
        frequency = self.profiles["frequency"][rows.series]
        own_phase = np.where(frequency > 0, frequency * rows.time, np.nan)
        times, places = np.unique(rows.time, return_inverse=True)
        phases = self.phases(times)
        waves = np.hstack([np.cos(phases), np.sin(phases)])[places]
        return self.system.basis(shape, waves, forced, own_phase, rows.X)

    def exposure(self, rows: Panel) -> Floats:
        """A column that makes an effect the same share of each series' size."""
        ratio = self.reference["scale"] / self.profiles["scale"]
        return np.clip(ratio, 1 / _MOST_EXPOSURE, _MOST_EXPOSURE)[rows.series, None]

    def forced(self, rows: Panel) -> Floats:
        """What regressors, the calendar and events each add to each row."""
        return self.forcing.forced(rows, self.profiles, self.effects) * self.exposure(rows)

    def effect(self, rows: Panel, forced: Floats) -> Floats:
        """Of the regressors and the events, with each series' own gains on them."""
        gains, n_features = self.profiles["gains"], self.forcing.regressors.n_features
        shared = forced * (1 + gains[rows.series, : forced.shape[1]])
        own = rows.X[:, :n_features] * gains[rows.series, gains.shape[1] - n_features :]
        return shared @ np.isin(self.forcing.kinds, (REGRESSORS, EVENTS)) + own.sum(axis=1)

    def own_noise(self, rows: Panel, forced: Floats) -> Floats:
        """No two promotions or holidays are alike, so their rows are noisier."""
        unusual = self.effect(rows, forced) - self.profiles["usual_effect"][rows.series]
        return (self.variation * unusual) ** 2

    def design(self, rows: Panel) -> Design:
        forced, profiles = self.forced(rows), self.profiles
        y = scaled(profiles, rows) - forced.sum(axis=1)
        times = profiles["first_time"], self.shifts
        design = Design(self.system, rows.bounds, rows.time, self.basis(rows, forced), y, *times)
        design.own_noise = self.own_noise(rows, forced)
        return design

    def filter(self, rows: Panel) -> Filter:
        log_variances, is_robust = self.profiles["log_variances"], self.profiles["is_robust"]
        return robust_filter(self.design(rows), log_variances, is_robust, self.set_aside(rows))

    def set_aside(self, rows: Panel) -> Floats:
        """A further noise for the rows of episodes, which would otherwise vouch for each other."""
        is_inside, series = np.zeros(len(rows.time), bool), rows.series
        starts, ends = self.profiles["episode_starts"].T, self.profiles["episode_ends"].T
        for i in np.flatnonzero(~np.isnan(starts).all(axis=1)):
            is_inside |= (starts[i, series] <= rows.time) & (rows.time <= ends[i, series])
        if is_inside.any():
            is_inside &= self.forcing.is_ordinary(rows, self.profiles)
        return _EPISODE_VARIANCE * is_inside

    def advanced(self, known: Panel) -> LinearPart:
        """With each series' state at its last observation, and what its innovations show."""
        profiles, known = with_ends(self.profiles, known), recent(known)
        for a, b in batches(known.lengths):
            rows = known.shard(a, b)
            own = profiles[a:b]  # a view
            filtered = replace(self, profiles=own).filter(rows)
            own["state"], sizes = filtered.last_states, log_sizes(filtered)
            is_new = np.isnan(own["usual_size"])
            own["usual_size"][is_new] = rows.mean(sizes)[is_new]
            ratio = volatility(rows, sizes - rows.by_row(own["usual_size"]))
            own["volatility"] = np.where(own["is_robust"], ratio, 1)
            own["is_astray"] = _is_astray(rows, filtered)
            own["to_mean"] = _to_mean(own, rows, filtered)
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
            mean[places] = shares.sum(axis=1) + forced.sum(axis=1)
        return mean

    def parts(self, known: Panel, query: Panel, periods: tuple[float, ...]) -> Floats:
        """What each of the `periods`, the transients and the events add to the mean, as rows."""
        system, origins = self.system, self.profiles["last_time"][query.series]
        lead, blocks = query.time - origins, system.blocks.copy()
        states = kalman.flow(blocks, self.profiles["state"][query.series], np.maximum(lead, 0))
        if (lead <= 0).any():
            states[lead <= 0] = self.states(known, kept(query, lead <= 0))
        shares = states * self.basis(query, np.zeros((len(lead), system.n_forced)))
        waves, owners = shares[:, system.cosines] + shares[:, system.sines], system.owners
        parts = {period: waves[:, owners == period].sum(axis=1) for period in (*periods, BY_DATE)}
        gains = (1 + states[:, system.forcing]) * self.exposure(query)
        for column, period, values in self.forcing.by_term(query, self.profiles, self.effects):
            if period in parts:
                parts[period] += values * gains[:, column]
        own_cycle = shares[:, system.forcing.stop :][:, : 2 * system.n_own]
        transients = shares[:, : system.level].sum(axis=1) + own_cycle.sum(axis=1)
        return np.array([*map(parts.get, periods), transients, parts[BY_DATE]])

    def moments(self, known: Panel, query: Panel) -> Floats:
        """The mean and the variance, of shape (2, n_rows)."""
        found = [np.empty((2, 0))]
        for part, rows, filtered, asked in self._filtered(known, query):
            mean, variance = filtered.smoothed().moments()
            found.append(np.stack([mean[asked] + part.forced(rows).sum(axis=1), variance[asked]]))
        return np.hstack(found)

    def damping(self, query: Panel) -> Floats:
        """How far the line has levelled off within its reach. However exact the fit, it may not."""
        names = "span", "reach", "last_time"
        span, reach, last = (self.profiles[name][query.series] for name in names)
        share = np.clip((query.time - last) / reach, 0, 1)
        slope = self.profiles["state"][query.series, self.system.level + 1] / span
        return np.abs(slope) * reach * (share - np.tanh(share))

    def states(self, known: Panel, query: Panel) -> Floats:
        """The mean state at each row."""
        pieces = self._filtered(known, query)
        return np.vstack([f.smoothed(with_states=True).states()[asked] for *_, f, asked in pieces])

    def at_rest(self, query: Panel, states: Floats) -> Floats:
        """`states` in the coordinates of `System.matrix`."""
        states, level = self.system.turned(states, self.phases(query.time)), self.system.level
        slope_and_bend = states[:, level + 1 : level + 3]
        half_step_back, now, half_step_on = (
            (slope_and_bend * trend(self.profiles, query.series, time)).sum(axis=1)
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


def _is_astray(rows: Panel, filtered: Filter) -> Bools:
    """Whether each series' last innovations lie a deviation to one side."""
    is_last = rows.row_numbers >= rows.by_row(rows.lengths) - LASTING
    scores = filtered.innovations / np.sqrt(filtered.variance)
    return np.abs(rows.mean(np.where(is_last, scores, np.nan))) > 1


def _to_mean(profiles: Profiles, rows: Panel, filtered: Filter) -> Floats:
    """A robust fit of small counts lies near their median. This factor restores their total."""
    is_low = is_count(rows) & profiles["is_robust"]
    if not is_low.any():
        return np.ones(rows.n_series)
    fitted = from_scaled(profiles, rows.series, scaled(profiles, rows) - filtered.innovations)
    ratio = rows.mean(rows.y[:, 0]) / (rows.mean(np.maximum(fitted, 0)) + 1e-300)
    return np.where(is_low, np.clip(ratio, 1, _MOST_TO_MEAN), 1)
